//! The commands that tell a person of a failure or a recovery. Each has its turn, whatever becomes
//! of the others.

use super::{Action, Flow, Situation, Summary};
use crate::pipeline::{Ending, Entry, Event, Notice, NoticeKind, Results, Role};
use std::ops::ControlFlow::{Break, Continue};

impl<'a> Situation<'a> {
    /// Runs each `on_failure` command that is due, once for this ending.
    pub(super) fn alert(self, summary: &Summary) -> Flow<'a> {
        if !summary.ending.status().is_failure() || self.dry {
            return Continue(());
        }
        let is_alert = |entry: &&Entry| {
            entry
                .attempt()
                .is_some_and(|attempt| matches!(attempt.data.intent.role, Role::Alert { .. }))
        };
        let last_work = self
            .journal
            .entries()
            .iter()
            .rfind(|entry| !is_alert(entry) && !matches!(entry.data, Event::RestsUntil(_)));
        let role = Role::Alert {
            after: last_work.map_or(0, |entry| entry.seq),
        };
        for command in self.notice_commands {
            if self.alerts_due.is_none_or(|due| due.contains(&command.id)) {
                self.command(command, role, summary)?;
            }
        }
        Continue(())
    }

    /// The whole plan of a run that is a notice. A command that waits to be tried again holds up no
    /// other.
    pub(super) fn tell(self, notice: &Notice) -> Action<'a> {
        let ending = match notice.kind {
            NoticeKind::Recovery => Ending::Ok,
            _ => Ending::Failed(notice.cause.clone().into()),
        };
        let summary = Summary {
            ending,
            results: Results::default(),
            released: None,
            diff: None,
        };
        let mut ending = Ending::Ok;
        let mut wakes = Vec::new();
        for command in self
            .notice_commands
            .iter()
            .filter(|command| notice.includes(&command.id))
        {
            match self.command(command, Role::Alert { after: 1 }, &summary) {
                Break(Action::Sleep(until)) => wakes.push(until),
                Break(action) => return action,
                Continue(state) => ending = state.failure().map_or(ending, Ending::Failed),
            }
        }
        match wakes.into_iter().min() {
            Some(until) => Action::Sleep(until),
            None => Action::Finish(ending, Results::default()),
        }
    }
}
