//! The planner: the next action of a run, from its definition and its journal.
//!
//! It keeps no position. Each call walks the run from its first step, passes over what the journal
//! shows as done, and stops at the first thing that is not. So resuming, retrying, resolving and
//! approving are all "add an entry, and ask again".

mod approval;
mod checks;
mod handler;
mod notices;
mod post;
mod repeat;
mod workspace;

use super::{
    Attempt, Cause, CauseKind, Doubt, End, Ending, Entry, Event, Journal, Question, Results, Role,
    Seq, Task, Work, unchanged,
};
use crate::routine::items::Items;
use crate::routine::{Command, Routine, SkipOn, StepId, WhenEmpty};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::ops::ControlFlow::{self, Break, Continue};

/// Everything that the next action depends on.
#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub routine: &'a Routine,
    pub journal: &'a Journal,
    pub now: Timestamp,
    /// The time zone in which a `between` is read.
    pub zone: &'a TimeZone,
    pub manual_retries: u32,
    pub crashes: u32,
    pub dry: bool,
    /// The pre output and the items equal those of the last run that dealt with its input.
    pub is_input_unchanged: bool,
    /// The commands that a notice runs, such as those of `on_failure` or `on_recovery`.
    pub notice_commands: &'a [Command],
    /// The channel on which an approval is asked: `approval.via`, or the settings' default.
    pub via: Option<&'a str>,
}

#[derive(Debug)]
pub enum Action<'a> {
    Run(Work<'a>),
    /// Add this to the journal, and ask again.
    Append(Event),
    /// Start one run for each value of `for_each`.
    ShareOut(&'a [String]),
    /// Open an approval.
    Ask(Question),
    /// Rest until a person answers.
    Await {
        expires: Timestamp,
        failed_notification: Option<String>,
        results: Results,
    },
    /// Rest until a delay or a backoff is over.
    Sleep(Timestamp),
    /// Rest until the time of day that a post command's `between` names.
    AwaitWindow {
        since: Timestamp,
        until: Timestamp,
        results: Results,
    },
    Finish(Ending, Results),
}

/// The planner's state during its walk, including how the run would end if it stopped here.
#[derive(Clone, Debug, PartialEq)]
pub struct SoFar {
    pub ending: Ending,
    pub results: Results,
    /// The draft that post commands get, once it has passed its checks and any approval.
    pub released: Option<Seq>,
    /// The diff that describes the workspace's files at this point.
    pub diff: Option<Seq>,
}

/// `Break` carries the next action; `Continue` means that this part of the run is over.
type Flow<'a, T = ()> = ControlFlow<Action<'a>, T>;

struct OwnStep<'a> {
    id: StepId,
    role: Role,
    task: Task<'a>,
    since: Seq,
}

pub fn next(plan_input: PlanInput<'_>) -> Action<'_> {
    if let Some(notice) = plan_input.journal.notice() {
        return plan_input.plan_notice(notice);
    }
    let mut summary = plan_input.first_summary();
    match plan_input.walk(&mut summary) {
        Break(Action::Run(work)) if plan_input.keeps_crashing(&work) => {
            plan_input.give_up(&work, &mut summary)
        }
        Break(Action::AwaitWindow {
            since,
            until,
            results,
        }) => {
            return Action::AwaitWindow {
                since,
                until,
                results: plan_input.with_pre_digest(results),
            };
        }
        Break(action) => return action,
        Continue(()) => {}
    }

    Action::Finish(summary.ending, plan_input.with_pre_digest(summary.results))
}

impl SoFar {
    fn is_ok(&self) -> bool {
        self.ending == Ending::Ok
    }

    /// Whether commands get `APX_STATUS=error`.
    pub fn has_failed(&self) -> bool {
        !matches!(self.ending, Ending::Ok | Ending::Skipped { .. })
    }

    fn after_earlier_cause(&self, text: String) -> String {
        match self.ending.cause() {
            Some(earlier) => format!("{earlier}; then {text}"),
            None => text,
        }
    }

    /// A run that has already failed keeps the kind of its first cause.
    fn fail(&mut self, cause: Cause) {
        let kind = match &self.ending {
            Ending::Failed(first) => first.kind,
            _ => cause.kind,
        };
        self.ending = Ending::Failed(Cause::new(kind, self.after_earlier_cause(cause.text)));
    }

    fn doubt(&mut self, doubt: Doubt, cause: String) {
        self.ending = Ending::Unknown {
            cause: self.after_earlier_cause(cause),
            doubt,
        };
    }

    fn skip(&mut self, reason: String) {
        self.results.skip_reason = Some(reason.clone());
        self.ending = Ending::Skipped { reason };
    }

    /// Stops the walk with the action that runs this step.
    fn run<'a, T>(&self, id: &StepId, role: Role, task: Task<'a>) -> Flow<'a, T> {
        Break(Action::Run(Work {
            id: id.clone(),
            role,
            task,
            so_far: self.clone(),
        }))
    }
}

impl<'a> PlanInput<'a> {
    fn walk(self, summary: &mut SoFar) -> Flow<'a> {
        self.items(summary)?;
        if summary.is_ok() && !self.routine.applies_its_change() {
            self.workspace(summary)?;
        }
        let pre_failed = summary.is_ok() && self.pre(summary)?;
        if summary.is_ok() {
            self.handler(pre_failed, summary)?;
        }
        self.apply(summary)?;
        self.post(summary)
    }

    fn first_summary(self) -> SoFar {
        let results = Results {
            verified: self.routine.has_checks().then_some(false),
            ..Results::default()
        };
        SoFar {
            ending: Ending::Ok,
            results,
            released: None,
            diff: None,
        }
    }

    /// Plans a built-in step that is safe to repeat. Only attempts after the entry `since` count.
    /// Returns the attempt that passed, or the cause of the failure.
    fn own_step(
        self,
        step: OwnStep<'a>,
        summary: &SoFar,
    ) -> Flow<'a, Result<Entry<&'a Attempt>, Cause>> {
        let OwnStep {
            id,
            role,
            task,
            since,
        } = step;
        let last = self
            .journal
            .attempts_of(&id)
            .rfind(|attempt| attempt.data.intent.role == role && attempt.seq > since);
        match last.map(|attempt| (attempt, attempt.data.end())) {
            Some((attempt, Some(End::Ok | End::Skipped | End::Previewed))) => Continue(Ok(attempt)),
            Some((attempt, Some(End::Failed(_))))
                if attempt.manual_retries == self.manual_retries =>
            {
                Continue(Err(attempt.data.failure()))
            }
            _ => summary.run(&id, role, task),
        }
    }

    fn with_pre_digest(self, results: Results) -> Results {
        Results {
            pre_digest: (!self.routine.pre_commands.is_empty())
                .then(|| unchanged::input_digest(self.routine, self.journal)),
            ..results
        }
    }

    /// Whether to give up on a step that keeps being cut off. The step may be what kills the
    /// runner, so it is resumed only once. A send or a plain text is exempt.
    fn keeps_crashing(self, work: &Work) -> bool {
        let cut_offs = self
            .journal
            .attempts_of(&work.id)
            .filter(|attempt| attempt.data.cause_kind() == Some(CauseKind::CutOff));
        self.crashes > 1
            && !work.only_sends()
            && !matches!(work.task, Task::Text(_))
            && cut_offs.count() > 1
    }

    fn give_up(self, work: &Work, summary: &mut SoFar) {
        let confirmed = match work.role {
            Role::Confirm { attempt } => self.journal.attempt(attempt),
            _ => None,
        };
        match confirmed.or(self.journal.in_doubt()) {
            Some(attempt) => {
                let cause = format!(
                    "{} was cut off, and apx stopped again before it could tell more",
                    attempt.data.intent.id
                );
                summary.doubt(Doubt::about(attempt), cause);
            }
            None => {
                let cause = format!(
                    "apx stopped twice during this run, so it gave up before {}",
                    work.id
                );
                summary.fail(cause.into());
            }
        }
    }

    /// Plans the listing. It is done once the run has a claim, which is written with its outcome.
    fn items(self, summary: &mut SoFar) -> Flow<'a> {
        let source = self.routine.source();
        let runs_when_empty = source.is_some_and(|source| source.when_empty == WhenEmpty::Run)
            || self.journal.has_reached_handler();
        match (self.journal.claim(), &self.routine.items) {
            (Some(claim), _) if claim.data.detail.count == 0 && !runs_when_empty => {
                summary.skip("no item is new".into())
            }
            (Some(_), _) | (None, None) => {}
            // `retry --current` has added `items` after the handler ran, so they are ignored.
            _ if self.journal.has_reached_handler() => {}
            (None, Some(Items::Fixed(values))) => return Break(Action::ShareOut(values)),
            (None, Some(Items::Listed(source))) => {
                let failure = self.command(&source.from, Role::Items, summary)?.failure();
                summary.fail(
                    failure.unwrap_or_else(|| "the items were listed, and not claimed".into()),
                );
            }
        }
        Continue(())
    }

    /// Plans the pre commands. Returns whether one failed, which `skip_prompt_on` may allow.
    fn pre(self, summary: &mut SoFar) -> Flow<'a, bool> {
        // Pre commands never run again once the handler has used their output.
        if self.journal.has_reached_handler() {
            return Continue(false);
        }
        let mode = self.routine.skip_prompt_on;
        let expects_failures = matches!(
            mode,
            SkipOn::PreFailure | SkipOn::PreSuccess | SkipOn::Never
        );
        let mut failed = false;
        let last_shell = self
            .routine
            .pre_commands
            .iter()
            .rposition(|step| step.command().is_some());
        for (place, step) in self.routine.pre_commands.iter().enumerate() {
            // Do not pay for a model call in a run that is sure to be skipped.
            if step.model().is_some()
                && (self.is_told_to_skip()
                    || (Some(place) > last_shell && self.skip_reason(failed).is_some()))
            {
                continue;
            }
            let Some(cause) = self.step(step, Role::Pre, summary)?.failure() else {
                continue;
            };
            failed = true;
            if !(expects_failures && cause.is_the_steps_own()) {
                summary.fail(cause);
            }
            if mode != SkipOn::Never || !summary.is_ok() {
                break;
            }
        }
        Continue(failed)
    }

    /// The latest attempt of each pre command, in order.
    pub fn pre_attempts(self) -> impl Iterator<Item = Entry<&'a Attempt>> {
        self.routine
            .pre_commands
            .iter()
            .filter_map(move |step| self.journal.last_pre_attempt(step.id()))
    }

    fn is_told_to_skip(self) -> bool {
        let mut outcomes = self
            .pre_attempts()
            .filter_map(|attempt| attempt.data.outcome.as_ref());
        matches!(
            self.routine.skip_prompt_on,
            SkipOn::Signal | SkipOn::Unchanged
        ) && outcomes.any(|outcome| outcome.asks_to_skip || outcome.end == End::Skipped)
    }

    fn skip_reason(self, pre_failed: bool) -> Option<&'static str> {
        match self.routine.skip_prompt_on {
            _ if self.is_told_to_skip() => Some("a pre command printed APX_SKIP"),
            SkipOn::Unchanged if self.is_input_unchanged => Some("the pre output is unchanged"),
            SkipOn::PreFailure if pre_failed => Some("a pre command failed"),
            SkipOn::PreSuccess if !pre_failed => Some("every pre command succeeded"),
            SkipOn::Always => Some("skip_prompt_on is always"),
            _ => None,
        }
    }
}
