//! The steps that make a run's workspace and record what it holds.

use std::ops::ControlFlow::Continue;

use super::handler::HandlerStep;
use super::{Flow, OwnStep, Situation, Summary};
use crate::pipeline::workspace::{BASELINE, CHECKOUT};
use crate::pipeline::{Cause, End, Role, Seq, Task};

impl<'a> Situation<'a> {
    /// Each retry gets a new workspace, unless post commands have begun to build on the old one.
    pub(super) fn workspace(self, summary: &mut Summary) -> Flow<'a> {
        let Some(workspace) = &self.routine.workspace else {
            return Continue(());
        };
        if self.journal.delivery_builds_on_workspace() {
            return Continue(());
        }
        let since = self.journal.last_before_retry(self.manual_retries);
        let checkout = OwnStep {
            id: CHECKOUT,
            role: Role::Workspace,
            task: Task::Checkout,
            since,
        };
        let mut failure = self.own_step(checkout, summary)?.err();
        if let (None, Some(setup)) = (&failure, &workspace.setup) {
            failure = self.command(setup, Role::Workspace, summary)?.failure();
        }
        if let Some(cause) = failure {
            summary.fail(cause);
        }
        Continue(())
    }

    pub(super) fn baseline(self, summary: &mut Summary) -> Flow<'a> {
        if self.routine.workspace.is_none() {
            return Continue(());
        }
        let step = OwnStep {
            id: BASELINE,
            role: Role::Workspace,
            task: Task::Baseline,
            since: self.journal.last_checkout(),
        };
        match self.own_step(step, summary)? {
            Ok(latest) => summary.diff = Some(self.journal.baseline_in_use().unwrap_or(latest).seq),
            Err(cause) => summary.fail(cause),
        }
        Continue(())
    }

    /// Gives the cause if the change is out of bounds or could not be recorded.
    pub(super) fn record_diff(
        self,
        step: HandlerStep<'a>,
        draft: Seq,
        summary: &mut Summary,
    ) -> Flow<'a, Option<Cause>> {
        let Some(spec) = step.model.filter(|_| self.routine.workspace.is_some()) else {
            return Continue(None);
        };
        let id = format!("{}.diff", step.id);
        let diff = OwnStep {
            id: &id,
            role: Role::Diff { draft },
            task: Task::Diff(spec),
            since: 0,
        };
        Continue(match self.own_step(diff, summary)? {
            Ok(diff) => {
                if diff.data.end() == Some(&End::Ok) {
                    summary.diff = Some(diff.seq);
                }
                None
            }
            Err(cause) => Some(cause),
        })
    }

    /// Whether the draft's files went with an earlier workspace before they were accepted.
    pub(super) fn has_lost_its_files(self, draft: Seq) -> bool {
        draft < self.journal.last_checkout() && self.journal.diff_of(draft).is_none()
    }

    /// The diff of the run's change, if that has passed every check.
    pub fn checked_diff(self) -> Option<Seq> {
        let mut summary = self.first_summary();
        match self.checked_draft(&mut summary) {
            Continue(Some(_)) => summary.diff,
            _ => None,
        }
    }
}
