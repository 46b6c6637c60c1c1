//! An alert or a recovery, as a run.
//!
//! A notice is a run, so it has a journal and an outbox. It is kept under a name of its own, so
//! that it is no part of its routine's history and never holds up a slot.

use super::problem::{Dismissal, Fact, Subject};
use super::{End, Ending, Journal, Role, Run, RunId, Trigger};
use crate::routine::StepId;
use crate::text::words;
use serde::{Deserialize, Serialize};

/// No routine's name holds a slash.
const SUFFIX: &str = "/notice";

words!(NoticeKind {
    Failure = "failure",
    Invalid = "invalid",
    /// By `pause_after`.
    Paused = "paused",
    /// By `expect_ok_within`.
    Overdue = "overdue",
    /// An event was turned away.
    Refused = "refused",
    Missed = "missed",
    Late = "late",
    Source = "source",
    Trigger = "trigger",
    Ping = "ping",
    /// A draft waits for approval.
    Waiting = "waiting",
    Recovery = "recovery",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: NoticeKind,
    /// Its commands' `APX_ERROR`.
    pub cause: String,
    /// Its commands' standard input. Store format 2 kept none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Its commands get this run's variables.
    pub about: Option<RunId>,
    /// The ids of the commands to run, if not all.
    pub only: Option<Vec<StepId>>,
}

impl Notice {
    pub fn includes(&self, command: &StepId) -> bool {
        self.only
            .as_ref()
            .is_none_or(|only| only.iter().any(|id| id == command))
    }

    pub fn text(&self) -> &str {
        self.text.as_deref().unwrap_or(&self.cause)
    }
}

/// The name under which a routine's notices are kept.
pub fn notices_of(routine: &str) -> String {
    format!("{routine}{SUFFIX}")
}

/// The routine that a run with this name is of, or is a notice about.
pub fn subject_of(name: &str) -> &str {
    name.strip_suffix(SUFFIX).unwrap_or(name)
}

impl Run {
    pub fn is_notice(&self) -> bool {
        self.trigger == Trigger::Notice
    }

    /// The routine that it is a run of, or a notice about.
    pub fn subject(&self) -> &str {
        subject_of(&self.routine)
    }
}

/// What a notice that rests or has ended says about each of its commands.
pub fn facts_of_notice(run: &Run, journal: &Journal) -> Vec<Fact> {
    if matches!(run.ending(), Some(Ending::Cancelled { .. })) {
        return vec![Fact::Dismissed(Dismissal::Run(run.id))];
    }
    let is_an_alert = journal
        .notice()
        .is_some_and(|notice| notice.kind != NoticeKind::Recovery);
    let mut commands: Vec<&StepId> = Vec::new();
    let mut facts = Vec::new();
    for attempt in journal.attempts().rev() {
        let intent = &attempt.data.intent;
        if commands.contains(&&intent.id) || attempt.data.is_interrupted() {
            continue;
        }
        commands.push(&intent.id);
        let has_failed = match attempt.data.end() {
            Some(End::Ok) => {
                facts.push(Fact::Lapsed(Subject::AlertCommand(intent.id.to_string())));
                continue;
            }
            end => matches!(end, Some(End::Failed(_))),
        };
        facts.push(Fact::AlertFailed {
            command: intent.id.to_string(),
            notice: run.id,
            cause: attempt.data.failure().text,
            // A bare send is repeated within its own notice.
            may_run_again: is_an_alert
                && has_failed
                && !intent.only_sends
                && run.ending().is_some(),
        });
    }
    // It could not even be planned.
    if let (true, Some(cause)) = (facts.is_empty(), run.cause()) {
        facts.push(Fact::AlertFailed {
            command: String::new(),
            notice: run.id,
            cause: cause.into(),
            may_run_again: false,
        });
    }
    facts
}

impl Journal {
    /// Whether the run's last step is an alert of its own, as runs had before store format 3.
    pub fn ends_with_an_alert(&self, manual_retries: u32) -> bool {
        self.attempts().next_back().is_some_and(|last| {
            matches!(last.data.intent.role, Role::Alert { .. })
                && last.manual_retries == manual_retries
        })
    }
}
