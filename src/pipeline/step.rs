//! A step as the record holds it.

use crate::sys::clock::Millis;
use crate::text::blob::Blob;
use crate::text::words;
use serde::{Deserialize, Serialize};

words!(Phase {
    Trigger = "trigger",
    Pre = "pre",
    Handler = "handler",
    Verify = "verify",
    Approval = "approval",
    Notify = "notify",
    Post = "post",
    Confirm = "confirm",
    Resolve = "resolve",
    OnFailure = "on_failure",
});

words!(StepStatus {
    Running = "running",
    Ok = "ok",
    Error = "error",
    Skipped = "skipped",
    Unknown = "unknown",
    /// Cut off, and safe to run again.
    Interrupted = "interrupted",
    /// Not run, because the run is dry.
    Held = "held",
    Waiting = "waiting",
    Rejected = "rejected",
    Expired = "expired",
    Cancelled = "cancelled",
});

words!(Status {
    Queued = "queued",
    Running = "running",
    Waiting = "waiting",
    Ok = "ok",
    Skipped = "skipped",
    Error = "error",
    Unknown = "unknown",
    Rejected = "rejected",
    Expired = "expired",
    Cancelled = "cancelled",
    Missed = "missed",
});

impl Status {
    /// Whether it calls for `on_failure` and counts towards `pause_after`.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Unknown | Self::Expired)
    }

    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Ok | Self::Skipped | Self::Queued | Self::Running => 0,
            Self::Waiting | Self::Unknown => 3,
            Self::Error | Self::Rejected | Self::Expired | Self::Cancelled | Self::Missed => 1,
        }
    }
}

/// One attempt at one step. Trying again adds a row and leaves this one as it ended.
#[derive(Clone, Debug)]
pub struct Step {
    pub seq: u32,
    pub id: String,
    pub phase: Phase,
    pub status: StepStatus,
    /// How often a person had retried the run when this started.
    pub epoch: u32,
    /// The row that this one is about: the draft that it checks or delivers, or the step that it confirms. 0 is none.
    pub basis: u32,
    /// Whether cutting it off leaves the world in an unknown state.
    pub effects: bool,
    pub started_at: Millis,
    pub finished_at: Option<Millis>,
    pub exit_code: Option<i32>,
    pub error: Option<String>,
    pub output: Option<Blob>,
    pub log: Option<Blob>,
    pub detail: Detail,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// When it times out, or when an approval expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Millis>,
    /// A line of its output starts with `APX_SKIP`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub signal: bool,
    /// apx could not start it or keep its output, so the failure says nothing about the command's subject.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub blocked: bool,
    /// Its runner crashed or shut down under it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// It changed a file that was out of its bounds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trespassed: bool,
    /// It was given `APX_STATUS=error`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub after_failure: bool,
    /// The model that answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// What an approval is bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Who decided: on an approval, on an edited draft, or on an unknown step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided: Option<Decider>,
    /// Files that differed after the step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decider {
    pub by: String,
    pub via: String,
}

impl Step {
    pub fn new(id: impl Into<String>, phase: Phase, status: StepStatus, now: Millis) -> Self {
        Self {
            seq: 0,
            id: id.into(),
            phase,
            status,
            epoch: 0,
            basis: 0,
            effects: false,
            started_at: now,
            finished_at: (!matches!(status, StepStatus::Running | StepStatus::Waiting))
                .then_some(now),
            exit_code: None,
            error: None,
            output: None,
            log: None,
            detail: Detail::default(),
        }
    }

    /// Ends a step whose runner went away under it.
    pub fn cut_off(&mut self, now: Millis) {
        self.status = if self.effects {
            StepStatus::Unknown
        } else {
            StepStatus::Interrupted
        };
        self.error = Some("was cut off when apx stopped".into());
        self.detail.cut = true;
        self.finished_at = Some(now);
    }

    /// What went wrong, with the step as the subject.
    pub fn cause(&self) -> String {
        match (&self.error, self.phase) {
            (Some(error), Phase::Handler) if self.detail.command.is_none() && !self.detail.cut => {
                error.clone()
            }
            (error, _) => format!("{} {}", self.id, error.as_deref().unwrap_or("failed")),
        }
    }
}
