//! The messages that machines and people send to a shared state, and its answers.

use super::{ANY, Alert, Occasion, RoutineName, TaskId};
use crate::pipeline::{Run, RunId, RunState, Status, Trigger};
use crate::routine::{Overlap, Timing};
use crate::text::time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A request to a shared state. Each is safe to send again if its answer was lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterMessage {
    Offer(Offer),
    /// The machine no longer has the routine.
    Withdraw {
        node: String,
    },
    /// A machine that was given a task asks to begin its run, before it does any costly work.
    Begin {
        task: TaskId,
        node: String,
        nonce: String,
        digest: String,
    },
    /// A machine asks for a permit to go on with its copy.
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
    /// A person's command. The random `token` distinguishes a repeated message from a second
    /// command.
    Order {
        order: Order,
        token: String,
        /// The order is refused after this time, because the person was told that it would take
        /// effect by then or never.
        expires: Timestamp,
    },
}

/// A machine's description of its routine file, with the slots that are due by its calendar.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub node: String,
    pub has_label: bool,
    pub terms: Terms,
    pub past: LocalPast,
    pub due: Option<DueSlots>,
}

/// A routine's local history on one machine, which still counts once the routine is shared.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LocalPast {
    /// Whether the routine was enabled or disabled locally. With `None`, the file decides.
    pub switch: Option<bool>,
    /// When the active pause ends, or `Timestamp::MAX` if it has no end.
    pub paused_until: Option<Timestamp>,
    pub last_slot: Option<Timestamp>,
}

/// The parts of a routine's file that the shared state needs.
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

/// The slots between `SharedState::mark` and a machine's current time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DueSlots {
    /// The mark that these slots were counted from.
    pub after: Timestamp,
    /// The new mark, once these slots are taken.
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

/// Identifies the copy of a run that sends a message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyId {
    pub key: String,
    pub node: String,
    /// The copy's random id. The machine's name is not enough, since a cloned machine has the same
    /// name.
    pub nonce: String,
    pub run: RunId,
    pub is_holder: bool,
    pub trigger: Trigger,
    pub slot: Option<Timestamp>,
    /// Grows with each write to the sender's store, so that a late message can be ignored.
    pub version: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyReport {
    pub claim: CopyId,
    pub progress: CopyProgress,
    /// The digest of the run's input, for `skip_prompt_on: unchanged`. It is set once the run has
    /// dealt with that input.
    pub pre_digest: Option<String>,
    /// When the copy's machine alerted for this run, if it has.
    pub alerted_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyProgress {
    Running,
    Resting {
        status: Status,
        until: Timestamp,
        /// Whether later slots wait for this run. They do during a delay, but not during an
        /// approval.
        #[serde(rename = "holds_up")]
        blocks_later_runs: bool,
    },
    Ended(Status),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterAnswer {
    Done,
    /// Answers an offer: every slot up to this time is accounted for.
    Mark(Timestamp),
    /// Answers `Withdraw`.
    Withdrawn {
        was_active: bool,
    },
    #[serde(rename = "go")]
    StartGrant(StartGrant),
    #[serde(rename = "leave")]
    Permit(LastAlert),
    Alert(Alert),
    /// Answers an order that started a run, with that run's key.
    Started(String),
    Denied(Denial),
}

/// The run that a machine is to begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartGrant {
    pub key: String,
    pub trigger: Trigger,
    pub slot: Option<Timestamp>,
    #[serde(rename = "previous_pre")]
    pub previous_input_digest: Option<String>,
    pub last_alert: LastAlert,
}

/// The last alert from any machine. Its quiet hour applies to all machines.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastAlert {
    /// When the quiet hour began.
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

/// Returns the key of the original run. A rerun's key is that key, a `+` and a token.
pub(super) fn first_key(key: &str) -> &str {
    key.split('+').next().unwrap_or_default()
}

/// Returns an id for the run that is the same on every machine, and for a rerun after a release.
pub fn origin(shared_name: &RoutineName, key: &str) -> String {
    format!("{shared_name}/{}", first_key(key))
}
