//! The steps that make a run's workspace and record what it holds.

use crate::pipeline::Event;
use crate::routine::Command;
use std::ops::ControlFlow::Continue;

use super::handler::HandlerStep;
use super::{Flow, OwnStep, Situation, Summary};
use crate::pipeline::workspace::{APPLY, BASELINE, CHECKOUT};
use crate::pipeline::{Cause, End, Role, Seq, Task};

impl<'a> Situation<'a> {
    /// Each retry gets a new workspace, unless a post command has begun in the old one.
    pub(super) fn workspace(self, summary: &mut Summary) -> Flow<'a> {
        let Some(workspace) = &self.routine.workspace else {
            return Continue(());
        };
        if self.journal.has_begun_delivery() {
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

    /// A draft speaks of its change, so it is held back if that cannot be applied.
    pub(super) fn apply(self, summary: &mut Summary) -> Flow<'a> {
        let diff = summary.diff.and_then(|diff| self.journal.output(diff));
        let has_change = diff.is_some_and(|diff| diff.blob.len > 0);
        if !self.routine.applies_its_change() || summary.released.is_none() || !has_change {
            return Continue(());
        }
        let step = OwnStep {
            id: APPLY,
            role: Role::Workspace,
            task: Task::Apply,
            since: 0,
        };
        if let Err(cause) = self.own_step(step, summary)? {
            summary.released = None;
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

    /// Only a check's tries after this entry count. What it built went with an earlier workspace,
    /// and may be what is delivered. An earlier stage's check stands while work is left to do.
    pub(super) fn checks_count_since(self, check: &Command) -> Seq {
        let checkout = self.journal.last_checkout();
        let mut of_earlier_stages = self
            .routine
            .stages
            .iter()
            .rev()
            .skip(1)
            .flat_map(|stage| &stage.verify);
        let had_passed_all = self
            .journal
            .entries()
            .iter()
            .any(|entry| entry.seq < checkout && matches!(entry.data, Event::ApprovalAsked(_)));
        let stands = check.model.is_some()
            || (!had_passed_all && of_earlier_stages.any(|earlier| earlier.id == check.id));
        if stands { 0 } else { checkout }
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
