//! Telling a person about a routine, where no failed run of its own does that.
//!
//! A notice is a run, so it has a journal and an outbox. It is kept under a name of its own, so
//! that it is no part of its routine's history and never holds up a slot.

use super::{Attempt, End, Entry, Event, Journal, Role, Run, RunId, Trigger};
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
    Recovery = "recovery",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: NoticeKind,
    /// Its commands' `APX_ERROR`.
    pub cause: String,
    /// Its commands get this run's variables.
    pub about: Option<RunId>,
    /// The ids of the commands to run, if not all.
    pub only: Option<Vec<String>>,
}

impl Notice {
    pub fn new(kind: NoticeKind, cause: impl Into<String>, about: Option<RunId>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            about,
            only: None,
        }
    }

    pub fn includes(&self, command: &str) -> bool {
        self.only
            .as_ref()
            .is_none_or(|only| only.iter().any(|id| id == command))
    }

    /// Whether a later notice of this kind would make it false.
    pub fn is_outdated_by(&self, later: NoticeKind) -> bool {
        match later {
            NoticeKind::Recovery => {
                !matches!(self.kind, NoticeKind::Refused | NoticeKind::Recovery)
            }
            _ => self.kind == NoticeKind::Recovery,
        }
    }

    /// A failure ends any news of a recovery, and its alerts stand in for an earlier one that waits
    /// to be resent with the same commands.
    pub fn is_outdated_by_failure(&self, told: &[Told]) -> bool {
        let went_out = |told: &Told| told.failure.is_none();
        let was_told = |command: &String| {
            told.iter()
                .any(|told| told.command == *command && went_out(told))
        };
        match (self.kind, &self.only) {
            (NoticeKind::Recovery, _) => true,
            (NoticeKind::Failure, Some(commands)) => commands.iter().all(was_told),
            (NoticeKind::Failure, None) => !told.is_empty() && told.iter().all(went_out),
            _ => false,
        }
    }
}

/// The name under which a routine's notices are kept.
pub fn notices_of(routine: &str) -> String {
    format!("{routine}{SUFFIX}")
}

impl Run {
    pub fn is_notice(&self) -> bool {
        self.trigger == Trigger::Notice
    }

    /// The routine that it is a run of, or a notice about.
    pub fn subject(&self) -> &str {
        self.routine.strip_suffix(SUFFIX).unwrap_or(&self.routine)
    }
}

/// How the last try of one `on_failure` or `on_recovery` command went.
#[derive(Clone, Debug)]
pub struct Told {
    pub command: String,
    pub failure: Option<String>,
    /// It is a bare send that provably did not go out.
    pub can_be_resent: bool,
}

impl Journal {
    /// Of the commands that ran since the run last did anything else.
    pub fn told(&self, manual_retries: u32) -> Vec<Told> {
        let is_notice = self.notice().is_some();
        let is_current = |attempt: &Entry<&Attempt>| {
            matches!(attempt.data.intent.role, Role::Alert { .. })
                && (is_notice || attempt.manual_retries == manual_retries)
        };
        let mut told: Vec<Told> = Vec::new();
        for attempt in self
            .entries()
            .iter()
            .rev()
            .filter(|entry| !matches!(entry.data, Event::RestsUntil(_)))
            .map_while(Entry::attempt)
            .take_while(is_current)
        {
            let Attempt { intent, .. } = attempt.data;
            if told.iter().all(|later| later.command != intent.id) {
                told.push(Told {
                    command: intent.id.clone(),
                    failure: (attempt.data.end() != Some(&End::Ok))
                        .then(|| attempt.data.failure().text),
                    can_be_resent: intent.only_sends
                        && matches!(attempt.data.end(), Some(End::Failed(_))),
                });
            }
        }
        told.reverse();
        told
    }
}
