//! The commands that tell a person of a failure or a recovery. Each has its turn, whatever becomes
//! of the others.

use super::{Action, PlanInput, SoFar};
use crate::pipeline::{Ending, Notice, NoticeKind, Results, Role};
use std::ops::ControlFlow::{Break, Continue};

impl<'a> PlanInput<'a> {
    /// The whole plan of a run that is a notice. A command that waits to be tried again holds up no
    /// other.
    pub(super) fn tell(self, notice: &Notice) -> Action<'a> {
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
