//! Plans the commands that send an alert or a recovery. Each runs even if the others fail.

use super::{Action, PlanInput, SoFar};
use crate::pipeline::{Ending, Notice, NoticeKind, Results, Role};
use std::ops::ControlFlow::{Break, Continue};

impl<'a> PlanInput<'a> {
    /// Returns the next action of a notice. A command that waits for a retry blocks no other.
    pub(super) fn plan_notice(self, notice: &Notice) -> Action<'a> {
        let ending = match notice.kind {
            NoticeKind::Recovery => Ending::Ok,
            _ => Ending::Failed(notice.cause.clone().into()),
        };
        let summary = SoFar {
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
