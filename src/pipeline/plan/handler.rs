//! The handler, or its stages one after another, up to a draft that has passed its checks.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Flow, PlanInput, SoFar};
use crate::pipeline::entry::Verdict;
use crate::pipeline::{Attempt, Doubt, End, Entry, Event, Role, Ruling, Seq, Task};
use crate::routine::{Handler, ModelSpec, Stage, StepId};

/// The handler, or one of its stages, as the planner reaches it.
#[derive(Clone, Copy)]
pub(super) struct HandlerStep<'a> {
    pub id: &'a StepId,
    pub model: Option<&'a ModelSpec>,
    pub stage: Option<&'a Stage>,
    /// The previous stage, with its draft that passed the checks.
    pub previous: Option<(&'a Stage, Seq)>,
    /// The entry after which the agent started again on newer files, or 0.
    pub fresh_start: Seq,
    /// This is the last stage or the only handler, so its draft is the run's draft.
    pub is_last: bool,
}

impl HandlerStep<'_> {
    /// The entry after which this step's attempts count. Earlier ones built on outdated work.
    pub fn since(&self) -> Seq {
        self.previous.map_or(self.fresh_start, |(_, draft)| draft)
    }
}

impl<'a> PlanInput<'a> {
    pub(super) fn handler(self, pre_failed: bool, summary: &mut SoFar) -> Flow<'a> {
        match self
            .journal
            .handler_entries()
            .next_back()
            .map(|last| &last.data)
        {
            None => {
                if let Some(reason) = self.skip_reason(pre_failed) {
                    return Break(Action::Append(Event::HandlerSkipped {
                        reason: reason.into(),
                    }));
                }
            }
            Some(Event::HandlerSkipped { reason }) => {
                summary.skip(reason.clone());
                return Continue(());
            }
            Some(_) => {}
        }
        if self.routine.applies_its_change() {
            self.workspace(summary)?;
            if !summary.is_ok() {
                return Continue(());
            }
        }
        match self.checked_draft(summary)? {
            Some(draft) => self.release(draft, summary),
            None => Continue(()),
        }
    }

    /// Plans each stage and its checks, and returns the final draft. `None` if the run has come to
    /// an end without one.
    pub(super) fn checked_draft(self, summary: &mut SoFar) -> Flow<'a, Option<Seq>> {
        self.baseline(summary)?;
        let stages = &self.routine.stages;
        let mut previous = None;
        let mut passed = None;
        for place in 0..stages.len().max(1) {
            if !summary.is_ok() {
                return Continue(None);
            }
            let stage = stages.get(place);
            let id = stage.map_or(&StepId::Handler, |stage| &stage.id);
            let step = HandlerStep {
                id,
                model: self.routine.model_of(id),
                stage,
                previous,
                fresh_start: self.journal.last_fresh_start(),
                is_last: place + 1 >= stages.len(),
            };
            passed = self.draft_of(step, summary)?;
            if let Some(draft) = passed {
                self.check(step, draft, summary)?;
            }
            previous = stage.zip(passed);
        }
        Continue(if summary.is_ok() { passed } else { None })
    }

    fn draft_of(self, step: HandlerStep<'a>, summary: &mut SoFar) -> Flow<'a, Option<Seq>> {
        let is_its_own = |entry: &&Entry| match entry.attempt() {
            Some(attempt) => attempt.data.intent.id == *step.id,
            None => step.is_last,
        };
        let last = self
            .journal
            .handler_entries()
            .rfind(is_its_own)
            .filter(|last| last.seq > step.since());
        match last.map(|last| (last, last.attempt())) {
            None => self.run_handler(step, summary),
            Some((_, Some(attempt))) => self.after_attempt(step, attempt, summary),
            Some((edit, None)) => Continue(Some(edit.seq)),
        }
    }

    fn after_attempt(
        self,
        step: HandlerStep<'a>,
        last: Entry<&'a Attempt>,
        summary: &mut SoFar,
    ) -> Flow<'a, Option<Seq>> {
        let Some(outcome) = &last.data.outcome else {
            return self.run_handler(step, summary);
        };
        let own = self
            .journal
            .last_own_attempt(step.id)
            .map_or(last.seq, |own| own.seq);
        match (&outcome.end, self.journal.verdict(last.seq)) {
            (End::Ok | End::Previewed, _) => return Continue(Some(own)),
            (End::Skipped, _) => {
                return Continue(
                    self.after_skip(step, last.seq, summary)?
                        .then_some(last.seq),
                );
            }
            (End::Failed(_), Some(Verdict::Person(resolved)))
                if resolved.data.ruling == Ruling::Done =>
            {
                return Continue(Some(resolved.seq));
            }
            (End::Failed(_), _) if last.manual_retries == self.manual_retries => {
                // A failed agent's changes are recorded as evidence, and are not used.
                self.record_diff(step, last.seq, &mut summary.clone())?;
                summary.fail(last.data.failure());
            }
            (End::Failed(_) | End::Interrupted(_), _) => return self.run_handler(step, summary),
            (End::Unknown(_), Some(Verdict::Person(resolved))) => match resolved.data.ruling {
                Ruling::Done if own != last.seq => return Continue(Some(own)),
                Ruling::Done => return Continue(Some(resolved.seq)),
                Ruling::RunAgain => return self.run_handler(step, summary),
                Ruling::AskAgain => summary.doubt(Doubt::about(last), resolved.data.note.clone()),
            },
            (End::Unknown(_), _) if last.data.is_cut_off_send() => {
                return self.run_handler(step, summary);
            }
            (End::Unknown(_), _) => summary.doubt(Doubt::about(last), last.data.failure().text),
        }
        Continue(None)
    }

    pub(super) fn run_handler<T>(self, step: HandlerStep<'a>, summary: &SoFar) -> Flow<'a, T> {
        self.check_previous_again(step, summary)?;
        let task = match (step.stage, &self.routine.handler) {
            (Some(stage), _) => Task::Model(&stage.spec),
            (None, Handler::Shell(command))
                if self.journal.attempt_with_unsent_messages(step.id).is_some() =>
            {
                Task::Resend(command)
            }
            (None, handler) => Task::of_handler(handler),
        };
        summary.run(step.id, Role::Handler, task)
    }

    /// After a retry, repeats the previous stage's checks. Without a workspace a retry restores no
    /// files, so what that stage left may be gone.
    fn check_previous_again(self, step: HandlerStep<'a>, summary: &SoFar) -> Flow<'a> {
        if self.routine.workspace.is_some() {
            return Continue(());
        }
        let Some((stage, draft)) = step.previous else {
            return Continue(());
        };
        let is_since_retry =
            |attempt: Entry<&Attempt>| attempt.manual_retries == self.manual_retries;
        if self.journal.handler_attempts().any(is_since_retry) {
            return Continue(());
        }
        let mut as_then = summary.clone();
        as_then.results.draft = Some(draft);
        match stage
            .verify
            .iter()
            .find(|check| !self.journal.attempts_of(check.id()).any(is_since_retry))
        {
            Some(check) => as_then.run(check.id(), Role::Check { draft }, Task::of_step(check)),
            None => Continue(()),
        }
    }

    /// Whether a check refused this stage's draft before the last retry, so that the stage starts
    /// over.
    pub(super) fn was_refused_before_retry(self, step: HandlerStep<'a>, draft: Seq) -> bool {
        let is_vouched_for = self.journal.verdict(draft).and_then(Verdict::happened) == Some(true);
        let refusal = self.journal.refusal_of(draft);
        step.stage.is_some()
            && !is_vouched_for
            && !self.journal.has_released_a_draft()
            && refusal.is_some_and(|check| check.manual_retries < self.manual_retries)
    }
}
