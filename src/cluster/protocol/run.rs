//! A run as its book has it.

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
    /// Of the file that a machine must have to begin it.
    pub digest: String,
    pub phase: SharedPhase,
    pub carrier: Option<Carrier>,
    /// The one task that stands for it now.
    pub task: TaskId,
    /// Its task is not given out before this.
    pub due: Timestamp,
    /// Since when it has waited for nothing but a machine.
    pub ready_at: Timestamp,
    /// How often a machine began it and was lost.
    pub losses: u32,
    /// How often in a row its task came back with nothing done.
    pub returns: u32,
    /// When to give its task out once more, if no machine has begun it.
    pub reissue_at: Option<Timestamp>,
    /// It has been counted as a failure.
    pub has_failed: bool,
}

/// The machine that has a copy of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carrier {
    pub node: String,
    pub nonce: String,
    /// Its id there.
    pub run: Option<RunId>,
    pub is_holder: bool,
    pub version: i64,
    pub started_at: Timestamp,
    /// The latest steps that were given leave for an effect.
    pub steps: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedPhase {
    /// It waits for a machine.
    Queued,
    Working,
    Resting {
        status: Status,
        #[serde(rename = "holds_up")]
        blocks_later_runs: bool,
    },
    /// Its holder has fallen silent.
    Lost,
    /// As its machine has reported.
    Ended {
        status: Status,
        at: Timestamp,
    },
    /// By the book.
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
    /// It was missed, and gave way to the next slot.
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

    /// As `laptop-12`, once its machine has named it.
    pub fn id(&self) -> Option<String> {
        let carrier = self.carrier.as_ref()?;
        Some(format!("{}-{}", carrier.node, carrier.run?))
    }

    pub fn has_holder(&self) -> bool {
        self.carrier
            .as_ref()
            .is_some_and(|carrier| carrier.is_holder)
    }

    /// Whether a machine or a person has yet to do something about it.
    pub fn is_open(&self) -> bool {
        use Status::{Queued, Running, Unknown, Waiting};
        matches!(self.status(), Queued | Running | Waiting | Unknown)
    }

    /// Whether a run that has not begun must wait for it.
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
