//! What machines and people say to a book, and what it answers.

use super::{ANY, Alert, Occasion, RoutineName, TaskId};
use crate::pipeline::{Run, RunId, RunState, Status, Trigger};
use crate::routine::{Overlap, Timing};
use crate::text::time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Each may be sent again when its answer was lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterMessage {
    Offer(Offer),
    /// The machine no longer has the routine.
    Withdraw {
        node: String,
    },
    /// A machine that was given a task asks for its run, before it pays for anything.
    Begin {
        task: TaskId,
        node: String,
        nonce: String,
        digest: String,
    },
    /// A machine asks for leave to go on.
    #[serde(rename = "gate")]
    AskPermit {
        claim: CopyId,
        occasion: Occasion,
    },
    Report(CopyReport),
    /// A machine asks to be the one that sends an alert.
    TakeAlert {
        task: TaskId,
        token: String,
    },
    /// A person's command. `token` is random, and tells a repeated message from a second command.
    Order {
        order: Order,
        token: String,
        /// The person has been told by then that nothing was done.
        expires: Timestamp,
    },
}

/// A machine says what its file asks for, and which slots its calendar has passed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub node: String,
    pub has_label: bool,
    pub terms: Terms,
    pub past: LocalPast,
    pub due: Option<DueSlots>,
}

/// What a machine did with a routine by itself, which still counts once it shares it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LocalPast {
    /// `None` leaves it to the file.
    pub switch: Option<bool>,
    /// The end of a pause that goes on. One with no end has the latest time there is.
    pub paused_until: Option<Timestamp>,
    pub last_slot: Option<Timestamp>,
}

/// What a book needs of a routine's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub digest: String,
    pub calendar: Calendar,
    /// The slot of a `once:`.
    pub once: Option<Timestamp>,
    pub label: String,
    pub enabled: bool,
    pub overlap: Overlap,
    pub pause_after: Option<u32>,
    pub expect_ok_within: Option<SignedDuration>,
    pub lost_after: SignedDuration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calendar {
    pub schedule: String,
    pub zone: String,
}

/// The slots between a book's mark and a machine's present.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DueSlots {
    /// The mark that they were counted from.
    pub after: Timestamp,
    /// The mark once they are taken.
    pub until: Timestamp,
    pub passed: Option<Passed>,
    /// The slot to run.
    pub slot: Option<Timestamp>,
    pub jitter: SignedDuration,
}

/// Slots that are not run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Passed {
    pub first: Timestamp,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Run {
        digest: String,
    },
    Enable,
    Disable,
    Pause {
        until: Option<Timestamp>,
    },
    Resume,
    Adopt(Terms),
    /// Gives up on the machine that holds a run.
    Release {
        key: String,
        rerun: bool,
    },
}

/// Which copy of which run is speaking.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyId {
    pub key: String,
    pub node: String,
    /// The copy's own. A machine's name would not do, since a cloned machine has it too.
    pub nonce: String,
    pub run: RunId,
    pub is_holder: bool,
    pub trigger: Trigger,
    pub slot: Option<Timestamp>,
    /// Grows with each write on its machine, so that a message that comes late changes nothing.
    pub version: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyReport {
    pub claim: CopyId,
    pub progress: CopyProgress,
    /// Set once the run counts for `unchanged`.
    pub pre_digest: Option<String>,
    /// When that machine alerted for this run, if it has.
    pub alerted_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyProgress {
    Running,
    Resting {
        status: Status,
        until: Timestamp,
        /// Later slots wait for it, as they do for a delay and not for an approval.
        #[serde(rename = "holds_up")]
        blocks_later_runs: bool,
    },
    Ended(Status),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterAnswer {
    Done,
    /// To an offer: every slot up to here is accounted for.
    Mark(Timestamp),
    /// To a machine that withdraws.
    Withdrawn {
        was_active: bool,
    },
    #[serde(rename = "go")]
    StartGrant(StartGrant),
    #[serde(rename = "leave")]
    Permit(LastAlert),
    Alert(Alert),
    /// To an order that made a run: its key.
    Started(String),
    Denied(Denial),
}

/// The run that a machine is to begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartGrant {
    pub key: String,
    pub trigger: Trigger,
    pub slot: Option<Timestamp>,
    pub previous_pre: Option<String>,
    pub last_alert: LastAlert,
}

/// The last alert of any machine, which keeps the others quiet too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastAlert {
    /// When the quiet after an alert began.
    pub alerted_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Denial {
    #[error("the run was given to another machine, or started anew, before it had any effect")]
    Moved,
    #[error("a person released it from this machine, or a newer draft took its place")]
    Shut,

    #[error("another run of the routine is at work")]
    Busy,
    #[error("this machine's file differs from the one that the other machines go by")]
    OtherFile,
    #[error("this machine's schedule or zone differs from the one that is in force")]
    OtherCalendar,
    #[error("this machine's clock is ahead of Temporal's")]
    ClockAhead,
    #[error("the command reached Temporal too late, or this machine's clock is behind")]
    Expired,
    #[error("no daemon has shared the routine yet")]
    NotShared,
    #[error("there was nothing to change")]
    NothingToDo,
}

impl Calendar {
    pub fn of(timing: &Timing) -> Self {
        Self {
            schedule: timing.schedule.identity(),
            zone: time::zone_identity(timing.zone(&TimeZone::UTC)),
        }
    }
}

impl Terms {
    pub fn new(
        timing: &Timing,
        digest: String,
        pause_after: Option<u32>,
        lost_after: SignedDuration,
    ) -> Self {
        Self {
            digest,
            calendar: Calendar::of(timing),
            once: timing.schedule.once(timing.zone(&TimeZone::UTC)),
            label: timing.runs_on.clone().unwrap_or_else(|| ANY.into()),
            enabled: timing.enabled,
            overlap: timing.overlap,
            pause_after,
            expect_ok_within: timing.expect_ok_within,
            lost_after,
        }
    }
}

impl CopyProgress {
    pub fn of(run: &Run) -> Self {
        let status = run.status();
        match run.wake_at() {
            Some(until) => Self::Resting {
                status,
                until,
                blocks_later_runs: !run.awaits_window()
                    && !matches!(run.state, RunState::AwaitingApproval { .. }),
            },
            None if run.ending().is_some() => Self::Ended(status),
            None => Self::Running,
        }
    }
}

/// A rerun's key is that of the first run, a `+` and a token.
pub(super) fn first_key(key: &str) -> &str {
    key.split('+').next().unwrap_or_default()
}

/// What a run is on every machine, and for a rerun after a release too.
pub fn origin(shared_name: &RoutineName, key: &str) -> String {
    format!("{shared_name}/{}", first_key(key))
}
