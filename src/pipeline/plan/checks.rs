//! The checks of a draft: `output_schema`, `check_links` and `verify`.

use super::handler::HandlerStep;
use super::{Action, Flow, OwnStep, PlanInput, SoFar};
use crate::pipeline::{Attempt, Cause, Edit, End, Entry, Event, Role, Seq, Task};
use crate::routine::StepId;
use std::ops::ControlFlow::{Break, Continue};

impl<'a> PlanInput<'a> {
    /// Plans a draft's checks. If one refuses the draft, the handler runs again or the run fails.
    pub(super) fn check(self, step: HandlerStep<'a>, draft: Seq, summary: &mut SoFar) -> Flow<'a> {
        if self
            .journal
            .sent_back()
            .any(|(refused, _)| refused == draft)
        {
            summary.diff = self.journal.diff_of(draft).or(summary.diff);
            return self.run_handler(step, summary);
        }
        if self.was_refused_before_retry(step, draft) || self.has_lost_its_files(draft) {
            return self.run_handler(step, summary);
        }
        summary.results.draft = Some(draft);

        if self.edit(draft).is_some() {
            summary.diff = self.journal.diff_of(draft);
        } else if let Some(cause) = self.record_diff(step, draft, summary)? {
            summary.fail(cause);
            return Continue(());
        }
        match self.failed_check(step, draft, summary)? {
            Some(cause) => self.after_failed_check(step, draft, cause, summary),
            None => Continue(()),
        }
    }

    /// Releases a checked draft to the post commands, after its approval if the routine needs one.
    pub(super) fn release(self, draft: Seq, summary: &mut SoFar) -> Flow<'a> {
        summary.results.verified = self
            .routine
            .can_be_verified()
            .then(|| !self.is_previewed(draft));
        match &self.routine.approval {
            Some(approval) => self.approval(approval, draft, summary),
            None => {
                summary.released = Some(draft);
                Continue(())
            }
        }
    }

    pub(super) fn edit(self, draft: Seq) -> Option<&'a Edit> {
        match &self.journal.entry(draft)?.data {
            Event::DraftEdited(edit) => Some(edit),
            _ => None,
        }
    }

    /// Whether a dry run only previewed the draft or one of its checks, so nothing was verified.
    fn is_previewed(self, draft: Seq) -> bool {
        let concerns_draft = |attempt: &Entry<&Attempt>| {
            attempt.seq == draft || attempt.data.intent.role == Role::Check { draft }
        };
        self.dry
            && self
                .journal
                .attempts()
                .filter(concerns_draft)
                .any(|attempt| attempt.data.end() == Some(&End::Previewed))
    }

    fn failed_check(
        self,
        step: HandlerStep<'a>,
        draft: Seq,
        summary: &SoFar,
    ) -> Flow<'a, Option<Cause>> {
        let role = Role::Check { draft };
        let has_text = self.journal.reason_to_skip(draft).is_none();
        if let Some(spec) = step
            .model
            .filter(|spec| has_text && spec.output_schema.is_some())
        {
            let schema = OwnStep {
                id: step.id.schema(),
                role,
                task: Task::Schema(spec),
                since: 0,
            };
            if let Err(cause) = self.own_step(schema, summary)? {
                return Continue(Some(cause));
            }
        }
        // Skip the link check for a person's own text, whose sources apx does not know.
        let is_a_models = self.journal.attempt(draft).is_some();
        if is_a_models && step.model.is_some_and(|spec| spec.check_links) {
            let links = OwnStep {
                id: StepId::Links,
                role,
                task: Task::Links,
                since: 0,
            };
            if let Err(cause) = self.own_step(links, summary)? {
                return Continue(Some(cause));
            }
        }
        let of_stage = step.stage.iter().flat_map(|stage| &stage.verify);
        let of_routine = if step.is_last {
            &self.routine.verify[..]
        } else {
            &[]
        };
        for check in of_stage.chain(of_routine) {
            if let Some(cause) = self.step(check, role, summary)?.failure() {
                return Continue(Some(cause));
            }
        }
        Continue(None)
    }

    fn after_failed_check(
        self,
        step: HandlerStep<'a>,
        draft: Seq,
        mut cause: Cause,
        summary: &mut SoFar,
    ) -> Flow<'a> {
        // An unapproved edit that fails is only withdrawn. An approved one fails like any draft.
        if self.edit(draft).is_some()
            && self
                .journal
                .open_question()
                .is_some_and(|asked| asked.seq < draft)
        {
            return Break(Action::Append(Event::EditWithdrawn {
                edit: draft,
                cause: cause.text,
            }));
        }
        // The count towards `attempts` restarts when a person sends a draft back, and for a stage
        // when the run is retried.
        let sent_back = self
            .journal
            .sent_back()
            .next_back()
            .map_or(0, |(draft, _)| draft);
        let retried = step
            .stage
            .map_or(0, |_| self.journal.last_before_retry(self.manual_retries));
        let since = sent_back.max(retried).max(step.since());
        let drafts = self.journal.attempts_of(step.id).filter(|attempt| {
            attempt.seq > since && matches!(attempt.data.end(), Some(End::Ok | End::Skipped))
        });
        let allowed = step.model.map_or(1, |spec| spec.attempts) as usize;
        let outcome = self
            .journal
            .attempt(draft)
            .and_then(|attempt| attempt.data.outcome.as_ref());
        let is_a_models = outcome.is_some_and(|outcome| outcome.model.is_some());
        if is_a_models && cause.is_the_steps_own() && drafts.count() < allowed {
            if !self.journal.has_released_a_draft() {
                return self.run_handler(step, summary);
            }
            cause.text += "; no new draft was made, since a post command has already had this one";
        }
        summary.fail(cause);
        Continue(())
    }
}
