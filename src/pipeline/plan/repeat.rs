//! Where one command stands, and whether it may run again. Every repeat of a command is decided
//! here.

use super::{Action, Flow, OwnStep, PlanInput, SoFar};
use crate::pipeline::entry::{NOT_THERE, Verdict};
use crate::pipeline::outbox::may_run_for_new_inputs;
use crate::pipeline::{
    Attempt, Cause, CauseKind, Doubt, End, Entry, Event, PostInputs, Role, Ruling, Seq, Task,
};
use crate::routine::{Command, ModelStep, Step};
use crate::text::time::{self, MINUTE};
use jiff::SignedDuration;
use std::ops::ControlFlow::{Break, Continue};

/// How often a notice's bare send is retried. The waits double up to 17 minutes, so this lasts
/// about a day.
const MAX_RESENDS: u32 = 95;

/// The final state of a command for which the planner has nothing more to do.
pub(super) enum CommandState {
    Done,
    Failed(Cause),
    InDoubt(Doubt, String),
}

impl CommandState {
    /// Returns the cause, treating a doubt as a failure. This suits commands with no effects.
    pub(super) fn failure(self) -> Option<Cause> {
        match self {
            Self::Done => None,
            Self::Failed(cause) => Some(cause),
            Self::InDoubt(_, cause) => Some(cause.into()),
        }
    }
}

/// Plans one command, when the walk reaches it.
struct CommandPlanner<'a, 's> {
    plan_input: PlanInput<'a>,
    command: &'a Command,
    role: Role,
    summary: &'s SoFar,
}

impl<'a> PlanInput<'a> {
    pub(super) fn step(
        self,
        step: &'a Step,
        role: Role,
        summary: &SoFar,
    ) -> Flow<'a, CommandState> {
        match step {
            Step::Command(command) => self.command(command, role, summary),
            Step::Model(step) => self.model_step(step, role, summary),
        }
    }

    /// A model step has no effects, so it runs again whenever it was cut off or its run is retried.
    fn model_step(
        self,
        step: &'a ModelStep,
        role: Role,
        summary: &SoFar,
    ) -> Flow<'a, CommandState> {
        let since = if role == Role::Pre {
            self.pre_steps_count_since()
        } else {
            0
        };
        let own = OwnStep {
            id: step.id.clone(),
            role,
            task: Task::ModelStep(step),
            since,
        };
        Continue(match self.own_step(own, summary)? {
            Ok(_) => CommandState::Done,
            Err(cause) => CommandState::Failed(cause),
        })
    }

    /// The entry after which attempts of pre steps count. If they ran in a workspace, their work
    /// was lost when that was replaced.
    fn pre_steps_count_since(self) -> Seq {
        if self.routine.applies_its_change() {
            0
        } else {
            self.journal.last_checkout()
        }
    }

    pub(super) fn command(
        self,
        command: &'a Command,
        role: Role,
        summary: &SoFar,
    ) -> Flow<'a, CommandState> {
        let turn = CommandPlanner {
            plan_input: self,
            command,
            role,
            summary,
        };
        match turn.attempts().next_back() {
            Some(last) => turn.after(last),
            None if self.journal.entries().is_empty()
                && command.delay.is_positive()
                && !self.dry =>
            {
                Break(Action::Append(Event::Began))
            }
            None => turn.start_after(command.delay),
        }
    }
}

impl<'a> CommandPlanner<'a, '_> {
    fn attempts(&self) -> impl DoubleEndedIterator<Item = Entry<&'a Attempt>> {
        let all = self.plan_input.journal.attempts_of(&self.command.id);
        all.filter(|attempt| match (attempt.data.intent.role, self.role) {
            // A post command is the same step whatever it is given.
            (Role::Post(_), Role::Post(_)) => true,
            (Role::Pre, Role::Pre) => attempt.seq > self.plan_input.pre_steps_count_since(),
            (Role::Workspace, Role::Workspace) => {
                attempt.seq > self.plan_input.journal.last_checkout()
            }
            (role @ Role::Check { .. }, _) => {
                role == self.role
                    && attempt.seq > self.plan_input.checks_count_since(&self.command.id)
            }
            (role, _) => role == self.role,
        })
    }

    fn is_in_a_notice(&self) -> bool {
        self.plan_input.journal.notice().is_some()
    }

    fn is_since_last_retry(&self, attempt: Entry<&Attempt>) -> bool {
        attempt.manual_retries == self.plan_input.manual_retries
    }

    /// The wait before the command's next automatic retry. `None` if it has no retries left.
    fn backoff(&self) -> Option<SignedDuration> {
        let counts = |attempt: &Entry<&Attempt>| {
            self.is_since_last_retry(*attempt) && !attempt.data.is_interrupted()
        };
        let tries = self.attempts().filter(counts).count() as u32;
        let was_not_sent = |last: Entry<&Attempt>| matches!(last.data.end(), Some(End::Failed(_)));
        let is_resent = self.is_in_a_notice()
            && self.command.is_bare_send
            && self.attempts().next_back().is_some_and(was_not_sent);
        if is_resent {
            let wait = SignedDuration::from_secs(1 << tries.min(10));
            return (1..=MAX_RESENDS).contains(&tries).then_some(wait);
        }
        (1..=self.command.retries)
            .contains(&tries)
            .then(|| time::backoff(tries).min(MINUTE))
    }

    fn start(&self) -> Flow<'a, CommandState> {
        let PlanInput { now, zone, dry, .. } = self.plan_input;
        if !dry
            && let Some(window) = self.command.between
            && let Some(until) = window.opens_after(now, zone)
        {
            let ready_at = self.plan_input.journal.last_activity();
            return Break(Action::AwaitWindow {
                since: ready_at.map_or(now, |at| at + self.command.delay),
                until,
                results: self.summary.results.clone(),
            });
        }
        match self.attempt_with_unsent_messages() {
            Some(worked) => self.summary.run(
                &self.command.id,
                worked.data.intent.role,
                Task::Resend(self.command),
            ),
            None => self
                .summary
                .run(&self.command.id, self.role, Task::of_command(self.command)),
        }
    }

    /// Returns the attempt whose messages a resend should send. Only post commands get resends,
    /// since the other commands are safe to repeat.
    fn attempt_with_unsent_messages(&self) -> Option<Entry<&'a Attempt>> {
        if matches!(self.role, Role::Post(_)) {
            self.plan_input
                .journal
                .attempt_with_unsent_messages(&self.command.id)
        } else {
            None
        }
    }

    fn start_after(&self, wait: SignedDuration) -> Flow<'a, CommandState> {
        let PlanInput {
            journal, now, dry, ..
        } = self.plan_input;
        if dry || !wait.is_positive() {
            return self.start();
        }
        let Some(since) = journal.last_activity() else {
            return self.start();
        };
        // The clock went back while no daemon saw it, so nobody knows how much of the wait is over.
        if since > now + MINUTE {
            return Break(Action::Append(Event::RestsUntil(now + wait)));
        }
        let until = journal.rests_until().unwrap_or(since + wait);
        if until > now {
            return Break(Action::Sleep(until));
        }
        self.start()
    }

    fn start_again(&self) -> Flow<'a, CommandState> {
        self.start_after(self.backoff().unwrap_or_default())
    }

    /// Decides what follows the command's last attempt. Precedence: a person's resolution, the
    /// `confirm` result, the attempt's own end. The order of the match arms matters.
    fn after(&self, last: Entry<&'a Attempt>) -> Flow<'a, CommandState> {
        let in_doubt = |cause| Continue(CommandState::InDoubt(Doubt::about(last), cause));
        let verdict = self.plan_input.journal.verdict(last.seq);
        if let Some(Verdict::Person(resolved)) = verdict {
            return match resolved.data.ruling {
                Ruling::Done => self.done(last, verdict),
                Ruling::RunAgain => self.start(),
                Ruling::AskAgain => in_doubt(resolved.data.note.clone()),
            };
        }
        let attempt_with_unsent_messages = self.attempt_with_unsent_messages().is_some();
        if verdict.and_then(Verdict::happened) == Some(true) {
            return if attempt_with_unsent_messages {
                self.start()
            } else {
                self.done(last, verdict)
            };
        }
        let has_retries = self.backoff().is_some();
        let may_repeat = has_retries || !self.is_since_last_retry(last);
        match (last.data.end(), self.command.confirm.as_deref()) {
            (Some(End::Previewed), _) => Continue(CommandState::Done),
            (Some(End::Interrupted(_)), _) => self.start(),
            (Some(End::Failed(_)), _) if !may_repeat => {
                Continue(CommandState::Failed(last.data.failure()))
            }
            (Some(End::Failed(cause)), _)
                if cause.kind == CauseKind::Blocked || attempt_with_unsent_messages =>
            {
                self.start_again()
            }
            _ if last.data.is_cut_off_send() && verdict.is_none() => self.start(),
            _ if attempt_with_unsent_messages => in_doubt(last.data.failure().text),
            // Even a command that failed may have had its effect, so its `confirm` runs first.
            (_, Some(line)) => self.confirm(last, line, verdict),
            // `retry --current` may have removed the `confirm`, which does not resolve the doubt.
            (_, None) if verdict.and_then(Verdict::happened) == Some(false) => self.start_again(),
            (_, None) if last.data.intent.has_confirm || verdict.is_some() => in_doubt(format!(
                "{} lost its confirm before that could tell",
                self.command.id
            )),
            (Some(End::Ok | End::Skipped), None) => self.done(last, verdict),
            (Some(End::Failed(_)), None) => self.start_again(),
            (Some(End::Unknown(_)) | None, None) if has_retries => self.start_again(),
            (Some(End::Unknown(_)) | None, None) => in_doubt(last.data.failure().text),
        }
    }

    fn confirm(
        &self,
        last: Entry<&'a Attempt>,
        line: &'a str,
        verdict: Option<Verdict>,
    ) -> Flow<'a, CommandState> {
        let id = &self.command.id;
        let confirm = match verdict {
            Some(Verdict::Confirm(confirm)) if self.is_since_last_retry(confirm) => confirm.data,
            _ => {
                let task = Task::Shell {
                    command: self.command,
                    line,
                };
                return self
                    .summary
                    .run(&id.confirm(), Role::Confirm { attempt: last.seq }, task);
            }
        };
        let what = match last.data.end() {
            Some(End::Ok) => format!("{id} exited with 0"),
            _ => last.data.failure().text,
        };
        if confirm.exit_code() != Some(NOT_THERE) {
            let mut why = confirm
                .end()
                .and_then(End::cause)
                .map_or("failed", |cause| &cause.text)
                .to_owned();
            if confirm.exit_code() == Some(1) {
                why += " (a confirm says \"not there\" with exit code 100)";
                // Exit code 1 fails a step that seemed to succeed, but it does not allow a repeat.
                if last.data.end() == Some(&End::Ok) {
                    let cause = format!("{what}, and its confirm {why}");
                    return Continue(CommandState::Failed(cause.into()));
                }
            }
            let cause = format!("{what}, and its confirm cannot tell: it {why}");
            return Continue(CommandState::InDoubt(Doubt::about(last), cause));
        }
        let was_cut_off = last.data.cause_kind() == Some(CauseKind::CutOff);
        if was_cut_off || self.backoff().is_some() || !self.is_since_last_retry(last) {
            return self.start_again();
        }
        Continue(CommandState::Failed(
            format!("{what}, and its confirm says that it did not happen").into(),
        ))
    }

    /// Decides what follows an attempt that had its effect. A post command is done only if its
    /// inputs are still current: one that ran for a failure has not delivered a retry's draft.
    fn done(&self, last: Entry<&Attempt>, verdict: Option<Verdict>) -> Flow<'a, CommandState> {
        let (Role::Post(then), Role::Post(now)) = (last.data.intent.role, self.role) else {
            return Continue(CommandState::Done);
        };
        if !acted_on(then, now, verdict).is_outdated_by(now) {
            return Continue(CommandState::Done);
        }
        if may_run_for_new_inputs(self.command, then, now) {
            return self.start();
        }
        // Skipping the command would report a delivery that never happened, and running it might
        // deliver twice.
        let cause = format!(
            "{} already ran when this run had failed, so it has not acted on the finished work",
            self.command.id
        );
        Continue(CommandState::InDoubt(
            Doubt {
                attempt: last.seq,
                given: Some(now),
            },
            cause,
        ))
    }
}

/// Returns the inputs that an attempt counts as having acted on: those that it really got, or those
/// that a person's resolution vouched for.
fn acted_on(then: PostInputs, now: PostInputs, verdict: Option<Verdict>) -> PostInputs {
    let Some(Verdict::Person(resolved)) = verdict else {
        return then;
    };
    match resolved.data.given {
        Some(vouched) => vouched,
        // An answer that names no inputs covers whatever draft the run had by then.
        None if now.draft <= Some(resolved.seq) => now,
        None => then,
    }
}
