//! The next step of a run, from its definition and its past steps. No I/O and no clock of its own.

mod attempt;
mod gates;
#[cfg(test)]
mod simulation;
mod step;

use crate::routine::{Command, Routine, SkipOn, When};
use crate::sys::clock::Millis;
use attempt::Standing;
use std::ops::ControlFlow::{self, Break, Continue};
pub use step::{Decider, Phase, Status, Step, StepStatus};

/// Everything that the next step depends on.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub routine: &'a Routine,
    pub steps: &'a [Step],
    pub now: Millis,
    pub epoch: u32,
    /// How often the run's runner has died since a person last touched the run.
    pub crashes: u32,
    pub dry: bool,
    /// `pre_digest` of the last `ok` run.
    pub previous_pre: Option<&'a str>,
    pub on_failure: &'a [Command],
    /// False during the cooldown of `on_failure`.
    pub may_alert: bool,
}

#[derive(Debug)]
pub enum Action<'a> {
    Run(Work<'a>),
    /// Add this finished row to the record.
    Note(Box<Step>),
    /// Replace this row: an approval is decided, or an edited draft withdrawn.
    Amend(Box<Step>),
    /// Open an approval bound to this digest.
    Ask {
        digest: String,
        draft: u32,
    },
    /// Rest as `waiting` on this approval.
    Await {
        seq: u32,
        until: Millis,
    },
    /// Rest until a delay or a backoff is over.
    Sleep(Millis),
    Finish(Outcome),
}

#[derive(Debug)]
pub struct Work<'a> {
    pub id: String,
    pub phase: Phase,
    pub basis: u32,
    pub task: Task<'a>,
    pub so_far: Outcome,
}

#[derive(Clone, Copy, Debug)]
pub enum Task<'a> {
    Command(&'a Command),
    Confirm(&'a Command),
    Handler,
    Schema,
    /// Send the draft to Telegram, with buttons.
    Buttons,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub status: Status,
    pub error: Option<String>,
    /// Why the handler was skipped.
    pub skipped: Option<String>,
    /// The row that holds the handler's output.
    pub draft: Option<u32>,
    /// The same row, unless an approval holds it back from the post commands.
    pub released: Option<u32>,
    pub verified: Option<bool>,
    /// The row that a person must settle.
    pub unsettled: Option<u32>,
}

/// `Break` carries the next action; `Continue` means that this part of the run is over.
type Flow<'a, T = ()> = ControlFlow<Action<'a>, T>;

pub fn next<'a>(state: State<'a>) -> Action<'a> {
    let mut outcome = Outcome {
        verified: state.routine.has_checks().then_some(false),
        ..Outcome::new(Status::Ok, None)
    };
    match state.main(&mut outcome) {
        Break(Action::Run(work)) if state.crashes > 1 => match work.task {
            Task::Confirm(command) => outcome.unknown(
                work.basis,
                format!("{} was cut off, and so was its confirm", command.id),
            ),
            _ => outcome.fail(format!(
                "apx stopped twice during this run, so it gave up before {}",
                work.id
            )),
        },
        Break(action) => return action,
        Continue(()) => {}
    }
    state
        .alert(&outcome)
        .break_value()
        .unwrap_or(Action::Finish(outcome))
}

/// The last step with effects, if nobody has seen or said whether they happened.
pub fn in_doubt(steps: &[Step]) -> Option<&Step> {
    let last = steps
        .iter()
        .rfind(|step| matches!(step.phase, Phase::Handler | Phase::Post))?;
    let is_verdict = |step: &Step| {
        matches!(step.phase, Phase::Confirm | Phase::Resolve)
            && step.basis == last.seq
            && matches!(step.status, StepStatus::Ok | StepStatus::Error)
    };
    (last.status == StepStatus::Unknown && !steps.iter().any(is_verdict)).then_some(last)
}

impl Outcome {
    pub fn new(status: Status, error: Option<String>) -> Self {
        Self {
            status,
            error,
            skipped: None,
            draft: None,
            released: None,
            verified: None,
            unsettled: None,
        }
    }

    fn fail(&mut self, cause: String) {
        self.status = Status::Error;
        self.error = Some(
            self.error
                .take()
                .map_or(cause.clone(), |first| format!("{first}; then {cause}")),
        );
    }

    fn unknown(&mut self, seq: u32, cause: String) {
        self.fail(cause);
        (self.status, self.unsettled) = (Status::Unknown, Some(seq));
    }
}

impl<'a> State<'a> {
    fn main(self, outcome: &mut Outcome) -> Flow<'a> {
        let pre_failed = self.pre(outcome)?;
        if outcome.status == Status::Ok {
            self.handler(pre_failed, outcome)?;
        }
        self.post(outcome)
    }

    /// Says whether a pre command failed in a way that `skip_prompt_on` allows.
    fn pre(self, outcome: &mut Outcome) -> Flow<'a, bool> {
        let mode = self.routine.skip_prompt_on;
        if self.steps.iter().any(|step| step.phase == Phase::Handler) {
            return Continue(false);
        }
        let mut failed = false;
        for command in &self.routine.pre_commands {
            if let Standing::Failed(step, cause) | Standing::Unknown(step, cause) =
                self.attempt(command, Phase::Pre, 0, outcome)?
            {
                if step.detail.blocked
                    || !matches!(
                        mode,
                        SkipOn::PreFailure | SkipOn::PreSuccess | SkipOn::Never
                    )
                {
                    outcome.fail(cause);
                }
                failed = true;
                if mode != SkipOn::Never || outcome.status != Status::Ok {
                    break;
                }
            }
        }
        Continue(failed)
    }

    fn skip_reason(self, pre_failed: bool) -> Option<&'static str> {
        match self.routine.skip_prompt_on {
            SkipOn::Signal | SkipOn::Unchanged
                if self.pre_rows().any(|step| step.detail.signal) =>
            {
                Some("a pre command printed APX_SKIP")
            }
            SkipOn::Unchanged if self.previous_pre == Some(&self.pre_digest()) => {
                Some("the pre output is unchanged")
            }
            SkipOn::PreFailure if pre_failed => Some("a pre command failed"),
            SkipOn::PreSuccess if !pre_failed => Some("every pre command succeeded"),
            SkipOn::Always => Some("skip_prompt_on is always"),
            _ => None,
        }
    }

    fn handler(self, pre_failed: bool, outcome: &mut Outcome) -> Flow<'a> {
        let last = self
            .steps
            .iter()
            .rfind(|step| step.phase == Phase::Handler && step.status != StepStatus::Rejected);
        let Some(last) = last else {
            let Some(reason) = self.skip_reason(pre_failed) else {
                return self.draft(outcome);
            };
            let mut skipped = Step::new("handler", Phase::Handler, StepStatus::Skipped, self.now);
            skipped.detail.notes.push(reason.into());
            return Break(Action::Note(Box::new(skipped)));
        };
        match (last.status, self.verdict(last)) {
            (StepStatus::Ok | StepStatus::Held, _) => return self.gates(last, outcome),
            (StepStatus::Unknown, Some(done)) if done.status == StepStatus::Ok => {
                return self.gates(done, outcome);
            }
            (StepStatus::Unknown, Some(open)) if open.status == StepStatus::Unknown => {
                outcome.unknown(last.seq, open.detail.notes.join("; "))
            }
            (StepStatus::Unknown, None) => outcome.unknown(last.seq, last.cause()),
            (StepStatus::Skipped, _) => {
                (outcome.status, outcome.skipped) =
                    (Status::Skipped, Some(last.detail.notes.join("; ")))
            }
            (StepStatus::Error, _) if last.epoch == self.epoch => outcome.fail(last.cause()),
            _ => return self.draft(outcome),
        }
        Continue(())
    }

    fn draft(self, outcome: &Outcome) -> Flow<'a> {
        run("handler", Phase::Handler, 0, Task::Handler, outcome)
    }

    fn post(self, outcome: &mut Outcome) -> Flow<'a> {
        let mut plain_runs = outcome.status == Status::Ok
            || !(self.routine.has_gates() || self.trespass().is_some());
        for command in &self.routine.post_commands {
            let wanted = match command.when {
                _ if outcome.status == Status::Unknown => false,
                None => plain_runs,
                Some(When::Ok) => outcome.status == Status::Ok,
                Some(When::Error) => outcome.status == Status::Error,
                Some(When::Skipped) => outcome.status == Status::Skipped,
                Some(When::Always) => true,
            };
            if !wanted {
                continue;
            }
            match self.attempt(command, Phase::Post, outcome.released.unwrap_or(0), outcome)? {
                Standing::Done => continue,
                Standing::Failed(_, cause) => outcome.fail(cause),
                Standing::Unknown(step, cause) => outcome.unknown(step.seq, cause),
            }
            plain_runs = false;
        }
        Continue(())
    }

    /// Runs each `on_failure` command once for this ending, whatever becomes of the others.
    fn alert(self, outcome: &Outcome) -> Flow<'a> {
        let since = self
            .steps
            .iter()
            .rfind(|step| step.phase != Phase::OnFailure)
            .map_or(0, |step| step.seq);
        let begun = self
            .steps
            .last()
            .is_some_and(|step| step.phase == Phase::OnFailure && step.epoch == self.epoch);
        if outcome.status.is_failure() && !self.dry && (begun || self.may_alert) {
            for command in self.on_failure {
                self.attempt(command, Phase::OnFailure, since, outcome)?;
            }
        }
        Continue(())
    }

    /// The agent's step or check that changed files out of its bounds, unless a later one found them as they were.
    pub fn trespass(self) -> Option<&'a Step> {
        self.steps
            .iter()
            .rfind(|step| matches!(step.phase, Phase::Handler | Phase::Verify))
            .filter(|step| step.detail.trespassed)
    }

    /// The latest attempt of each pre command, in order.
    pub fn pre_rows(self) -> impl Iterator<Item = &'a Step> {
        let latest = |command: &Command| {
            self.steps
                .iter()
                .rfind(|step| step.phase == Phase::Pre && step.id == command.id)
        };
        self.routine
            .pre_commands
            .iter()
            .filter_map(latest)
            .collect::<Vec<_>>()
            .into_iter()
    }

    pub fn pre_digest(self) -> String {
        let outputs = self
            .pre_rows()
            .filter_map(|step| step.output.as_ref())
            .filter(|blob| blob.len > 0);
        crate::text::sha256(outputs.map(|blob| blob.sha256.as_str()).collect::<String>())
    }

    /// The row that holds a named step's output. Where the step's own was lost, its `confirm` or a person gives one.
    pub fn output_of(self, id: &str) -> Option<&'a Step> {
        let step = self.steps.iter().rfind(|step| step.id == id)?;
        let stand_in = self
            .verdict(step)
            .filter(|verdict| verdict.status == StepStatus::Ok && step.status != StepStatus::Ok);
        stand_in.or(Some(step))
    }

    /// How many steps a run has if all goes well, and how many of them have begun.
    pub fn progress(self) -> (usize, usize) {
        let routine = self.routine;
        let posts = routine
            .post_commands
            .iter()
            .filter(|post| !matches!(post.when, Some(When::Error | When::Skipped)));
        let mut ids: Vec<&str> = routine
            .pre_commands
            .iter()
            .chain(&routine.verify)
            .chain(posts)
            .map(|c| &*c.id)
            .collect();
        ids.extend(
            [
                Some("handler"),
                routine.has_schema().then_some("schema"),
                routine.approval.as_ref().map(|_| "approval"),
            ]
            .into_iter()
            .flatten(),
        );
        (
            ids.iter()
                .filter(|id| self.steps.iter().any(|step| step.id == **id))
                .count(),
            ids.len(),
        )
    }
}

fn run<'a, T>(
    id: &str,
    phase: Phase,
    basis: u32,
    task: Task<'a>,
    outcome: &Outcome,
) -> Flow<'a, T> {
    Break(Action::Run(Work {
        id: id.to_owned(),
        phase,
        basis,
        task,
        so_far: outcome.clone(),
    }))
}
