//! One try at one step: what was about to be done, and what came of it.

use super::Seq;
use crate::routine::StepId;
use crate::text::blob::Blob;
use crate::text::string_enum;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub intent: Intent,
    /// `None` while the step runs. It is set once, and never changes.
    pub outcome: Option<Outcome>,
}

/// What is on disk before a step starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub id: StepId,
    pub role: Role,
    /// The shell command, with secrets masked. `None` for a step that apx does itself.
    pub command: Option<String>,
    pub effect: Effect,
    /// The step's only effects are messages in the outbox, which makes it safe to run again.
    pub only_sends: bool,
    /// The attempt does not run the command. It only sends what the command left in the outbox.
    pub is_resend: bool,
    /// The step has a `confirm`, so its exit code alone does not decide whether it had its effect.
    pub has_confirm: bool,
    /// When the attempt times out.
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
    pub deadline: Timestamp,
}

/// A step's place in the run, with the entry of the journal that the step is about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Lists the items.
    Items,
    /// Makes the workspace, prepares it, or applies its change.
    Workspace,
    Pre,
    /// The handler, or one of its stages.
    Handler,
    /// Records what the workspace holds after the agent's work.
    Diff {
        draft: Seq,
    },
    Check {
        draft: Seq,
    },
    /// Turns the draft into what a person is asked about.
    Show {
        draft: Seq,
    },
    /// Notifies a person that an approval is waiting.
    Notify {
        approval: Seq,
    },
    Post(PostInputs),
    /// Checks whether an earlier attempt had its effect.
    Confirm {
        attempt: Seq,
    },
    /// An `on_failure` or `on_recovery` command, for the ending that followed the entry `after`.
    Alert {
        after: Seq,
    },
}

/// The inputs that a post command got from its run. Whether it is up to date is judged by these and
/// never by its command line, which may be only the name of a script.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PostInputs {
    pub draft: Option<Seq>,
    /// The command's `APX_STATUS` was `error`.
    pub run_failed: bool,
}

impl PostInputs {
    /// Whether a command that ran with these inputs has missed the draft or the success in `now`.
    pub fn is_outdated_by(self, now: Self) -> bool {
        let missed_the_draft = now.draft.is_some() && now.draft != self.draft;
        missed_the_draft || (self.run_failed && !now.run_failed)
    }
}

/// The kind of effect that a step may have had if it is cut short.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// No effect, so the step is safe to repeat.
    None,
    /// A handler's work. A time-out counts as a failure, and a crash leaves the step in doubt.
    Work,
    /// Something that reaches people. Both a crash and a time-out leave the step in doubt.
    Delivery,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
    pub finished_at: Timestamp,
    pub end: End,
    pub exit_code: Option<i32>,
    #[serde(skip)]
    pub output: Option<Blob>,
    #[serde(skip)]
    pub log: Option<Blob>,
    /// The model that answered.
    pub model: Option<String>,
    /// The step printed a skip marker and nothing else.
    pub asks_to_skip: bool,
    /// The run has been given `{{changes}}`, in this step or an earlier one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub saw_changes: bool,
    /// The step left an unsent message in the outbox.
    pub left_messages: bool,
    /// Files that differed after the step.
    pub changed: Vec<String>,
    /// The base commit, if the step's output is a diff.
    pub commit: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Ok,
    /// The model said that there is nothing to deliver.
    Skipped,
    /// A dry run showed the step and did not do it.
    Previewed,
    Failed(Cause),
    /// The step's effect may or may not have happened.
    Unknown(Cause),
    /// The step was cut off, and is safe to run again.
    Interrupted(Cause),
}

/// Why something did not succeed. Code decides by `kind`; `text` is only for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub kind: CauseKind,
    pub text: String,
}

string_enum!(CauseKind {
    /// The step itself failed.
    Step = "step",
    /// apx could not start the step, finish it or store its output. This says nothing about what
    /// the step was to gather or check.
    Blocked = "blocked",
    /// The machine ran out of disk space, file descriptors or processes, so nothing was started.
    Shortage = "shortage",
    /// The runner crashed or shut down during the step.
    CutOff = "cut_off",
    Budget = "budget",
    /// The command succeeded, but a message that it sent was refused.
    Unsent = "unsent",
    /// An agent changed a file that it may not change.
    ProtectedChange = "protected_change",
});

impl Cause {
    pub fn new(kind: CauseKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            text: text.into(),
        }
    }

    /// Prefixes the text with `words`, and keeps the kind.
    pub fn after(self, words: &str) -> Self {
        Self::new(self.kind, format!("{words}{}", self.text))
    }

    /// Whether the failure is the step's own result, and not an outside fault. Only such a failure
    /// may lead to another draft or count for `skip_prompt_on`.
    pub fn is_the_steps_own(&self) -> bool {
        !matches!(
            self.kind,
            CauseKind::Blocked
                | CauseKind::Shortage
                | CauseKind::ProtectedChange
                | CauseKind::Unsent
        )
    }
}

impl From<String> for Cause {
    fn from(text: String) -> Self {
        Self::new(CauseKind::Step, text)
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Self {
        Self::new(CauseKind::Step, text)
    }
}

impl From<crate::error::Error> for Cause {
    /// An error in apx itself is not the step's own failure, so it counts as `Blocked`.
    fn from(error: crate::error::Error) -> Self {
        Self::new(CauseKind::Blocked, error.to_string())
    }
}

impl End {
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Failed(cause) | Self::Unknown(cause) | Self::Interrupted(cause) => Some(cause),
            Self::Ok | Self::Skipped | Self::Previewed => None,
        }
    }
}

impl Outcome {
    pub fn new(end: End, finished_at: Timestamp) -> Self {
        Self {
            finished_at,
            end,
            exit_code: None,
            output: None,
            log: None,
            model: None,
            asks_to_skip: false,
            saw_changes: false,
            left_messages: false,
            changed: Vec::new(),
            commit: None,
            notes: Vec::new(),
        }
    }
}

impl Intent {
    /// Whether the step is a handler that apx runs itself, and not a shell command.
    pub fn is_built_in_handler(&self) -> bool {
        self.role == Role::Handler && self.command.is_none()
    }
}

impl Attempt {
    pub fn end(&self) -> Option<&End> {
        self.outcome.as_ref().map(|outcome| &outcome.end)
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.outcome.as_ref()?.exit_code
    }

    pub fn cause_kind(&self) -> Option<CauseKind> {
        Some(self.end()?.cause()?.kind)
    }

    pub fn is_interrupted(&self) -> bool {
        matches!(self.end(), Some(End::Interrupted(_)))
    }

    /// What went wrong, as a sentence about the step: "post-1 exited with 7".
    pub fn failure(&self) -> Cause {
        let id = &self.intent.id;
        let Some(cause) = self.end().and_then(End::cause) else {
            return format!("{id} failed").into();
        };
        // The errors of a handler that apx runs itself are whole sentences already.
        if self.intent.is_built_in_handler() && cause.kind != CauseKind::CutOff {
            return match id {
                StepId::Handler => cause.clone(),
                stage => cause.clone().after(&format!("stage {stage}: ")),
            };
        }
        Cause::new(cause.kind, format!("{id} {}", cause.text))
    }
}
