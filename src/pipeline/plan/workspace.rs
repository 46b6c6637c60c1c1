//! The steps that make a run's workspace and record what it holds.

use crate::pipeline::Event;
use crate::routine::StepId;
use std::ops::ControlFlow::Continue;

use super::handler::HandlerStep;
use super::{Flow, OwnStep, PlanInput, SoFar};

use crate::pipeline::{Cause, End, Role, Seq, Task};

impl<'a> PlanInput<'a> {
    /// Plans the checkout and its setup. Each retry and each restore gets a new workspace, unless a
    /// post command has begun in the old one.
    pub(super) fn workspace(self, summary: &mut SoFar) -> Flow<'a> {
        let Some(workspace) = &self.routine.workspace else {
            return Continue(());
        };
        if self.journal.has_begun_delivery() {
            return Continue(());
        }
        let since = self
            .journal
            .last_before_retry(self.manual_retries)
            .max(self.journal.last_fresh_start())
            .max(self.journal.last_restore().unwrap_or(0));
        let checkout = OwnStep {
            id: StepId::Checkout,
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

    /// Plans applying the agent's change. The draft describes that change, so it is withheld if the
    /// change cannot be applied.
    pub(super) fn apply(self, summary: &mut SoFar) -> Flow<'a> {
        let Some(draft) = summary.released else {
            return Continue(());
        };
        if !self.has_a_change_to_apply(summary) {
            return Continue(());
        }
        let step = OwnStep {
            id: StepId::Apply,
            role: Role::Workspace,
            task: Task::Apply,
            since: self.journal.last_fresh_start(),
        };
        if let Err(cause) = self.own_step(step, summary)? {
            summary.released = None;
            summary.fail(cause);
        } else if let Some(reason) = self.journal.reason_to_skip(draft) {
            summary.released = None;
            summary.skip(reason);
        }
        Continue(())
    }

    pub(super) fn has_a_change_to_apply(self, summary: &SoFar) -> bool {
        let diff = summary.diff.and_then(|diff| self.journal.output(diff));
        self.routine.applies_its_change() && diff.is_some_and(|diff| diff.blob.len > 0)
    }

    /// Handles a reply that there is nothing to deliver. The agent may still have changed files, so
    /// the last stage's change goes on to its checks. Returns whether it does.
    pub(super) fn after_skip(
        self,
        step: HandlerStep<'a>,
        reply: Seq,
        summary: &mut SoFar,
    ) -> Flow<'a, bool> {
        let mut reason = self.journal.reason_to_skip(reply).unwrap_or_default();
        if self.routine.applies_its_change() {
            if self.has_lost_its_files(reply) {
                return self.run_handler(step, summary);
            }
            let mut after = summary.clone();
            let is_refused = self.record_diff(step, reply, &mut after)?.is_some();
            let has_changed_files = is_refused || self.has_a_change_to_apply(&after);
            if has_changed_files && step.is_last {
                return Continue(true);
            } else if has_changed_files {
                reason += "; the change so far was not applied, and `apx run diff` shows it";
            }
        }
        summary.skip(reason);
        Continue(false)
    }

    pub(super) fn baseline(self, summary: &mut SoFar) -> Flow<'a> {
        if self.routine.workspace.is_none() {
            return Continue(());
        }
        let step = OwnStep {
            id: StepId::Baseline,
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

    /// Plans recording the diff. Returns a cause if the change is not allowed or was not recorded.
    pub(super) fn record_diff(
        self,
        step: HandlerStep<'a>,
        draft: Seq,
        summary: &mut SoFar,
    ) -> Flow<'a, Option<Cause>> {
        if self.routine.workspace.is_none() {
            return Continue(None);
        }
        let Some(spec) = step.model else {
            return Continue(None);
        };

        let diff = OwnStep {
            id: step.id.diff(),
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

    /// Whether the draft's files were lost with an earlier workspace, before their diff was
    /// accepted.
    pub(super) fn has_lost_its_files(self, draft: Seq) -> bool {
        draft < self.journal.last_checkout() && self.journal.diff_of(draft).is_none()
    }

    /// The entry after which a check's attempts count. A check runs again in a new workspace, since
    /// what it built is gone and may be what is delivered. An earlier stage's check does not,
    /// unless the run had already reached its approval.
    pub(super) fn checks_count_since(self, check: &StepId) -> Seq {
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
        let stands = !had_passed_all && of_earlier_stages.any(|earlier| earlier.id() == check);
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
