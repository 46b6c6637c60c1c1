//! A run as the shared state records it.

use super::TaskId;
use crate::pipeline::{RunId, Status, Trigger};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedRun {
    pub key: String,
    pub trigger: Trigger,
    pub slot: Option<Timestamp>,
    pub created_at: Timestamp,
    /// The digest of the file that a machine must have to begin the run.
    pub digest: String,
    pub phase: SharedPhase,
    pub carrier: Option<Carrier>,
    /// The run's current task. Its earlier tasks are ignored.
    pub task: TaskId,
    /// The task is not handed out before this time.
    pub due: Timestamp,
    /// Since when the run has waited only for a machine to take it.
    pub ready_at: Timestamp,
    /// How many times a machine began the run and was then lost.
    pub losses: u32,
    /// How many times in a row the task came back with nothing done.
    pub returns: u32,
    /// When to hand the task out once more, if no machine has begun it. See `REISSUE_AFTER`.
    pub reissue_at: Option<Timestamp>,
    /// The run has already been counted as a failure.
    pub has_failed: bool,
}

/// The machine that has a copy of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carrier {
    pub node: String,
    pub nonce: String,
    /// The run's id on that machine, once it has been reported.
    pub run: Option<RunId>,
    pub is_holder: bool,
    pub version: i64,
    pub started_at: Timestamp,
    /// The latest steps that got a permit for an effect.
    pub steps: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedPhase {
    /// The run waits for a machine.
    Queued,
    Working,
    Resting {
        status: Status,
        #[serde(rename = "holds_up")]
        blocks_later_runs: bool,
    },
    /// The holder has stopped sending heartbeats.
    Lost,
    /// The run's machine has reported that it ended.
    Ended {
        status: Status,
        at: Timestamp,
    },
    /// The shared state ended the run itself, with no report from a machine.
    Closed(Closure),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closure {
    Overlap,
    Passed {
        slots: u64,
    },
    /// No machine took it before the next slot, or within `catch_up`.
    NotTaken,
    /// The slot was missed, and was skipped because the next one is near.
    NextIsNear,
    /// A machine's own record has a run for the slot.
    AlreadyRun,
    Disabled,
    /// No machine has the routine any more.
    Removed,
    Paused,
    /// Each machine that began it was lost.
    KeptDying,
    Released,
    Superseded,
}

impl SharedRun {
    pub fn status(&self) -> Status {
        match self.phase {
            SharedPhase::Queued => Status::Queued,
            SharedPhase::Working => Status::Running,
            SharedPhase::Resting { status, .. } | SharedPhase::Ended { status, .. } => status,
            SharedPhase::Lost => Status::Unknown,
            SharedPhase::Closed(
                Closure::Overlap | Closure::Paused | Closure::AlreadyRun | Closure::NextIsNear,
            ) => Status::Skipped,
            SharedPhase::Closed(Closure::Passed { .. } | Closure::NotTaken) => Status::Missed,
            SharedPhase::Closed(Closure::KeptDying) => Status::Error,
            SharedPhase::Closed(
                Closure::Disabled | Closure::Removed | Closure::Released | Closure::Superseded,
            ) => Status::Cancelled,
        }
    }

    /// Returns an id such as `laptop-12`, once the run's machine has reported its local id.
    pub fn id(&self) -> Option<String> {
        let carrier = self.carrier.as_ref()?;
        Some(format!("{}-{}", carrier.node, carrier.run?))
    }

    pub fn has_holder(&self) -> bool {
        self.carrier
            .as_ref()
            .is_some_and(|carrier| carrier.is_holder)
    }

    /// Whether the run still needs something from a machine or a person.
    pub fn is_open(&self) -> bool {
        use Status::{Queued, Running, Unknown, Waiting};
        matches!(self.status(), Queued | Running | Waiting | Unknown)
    }

    /// Whether runs that have not begun must wait for this one.
    pub(super) fn blocks_later_runs(&self) -> bool {
        matches!(
            self.phase,
            SharedPhase::Working
                | SharedPhase::Resting {
                    blocks_later_runs: true,
                    ..
                }
        )
    }

    pub(super) fn was_tried(&self) -> bool {
        self.carrier.is_some() || self.has_failed
    }
}
