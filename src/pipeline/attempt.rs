//! Where one command stands, and whether it may run again. Every repeat of a command is decided here.

use super::{Action, Flow, Outcome, Phase, State, Step, StepStatus, Task, run};
use crate::routine::Command;
use crate::sys::clock::{MINUTE, SECOND};
use std::ops::ControlFlow::{Break, Continue};

pub enum Standing<'a> {
    Done,
    Failed(&'a Step, String),
    Unknown(&'a Step, String),
}

impl<'a> State<'a> {
    /// The latest word on whether a step's effect happened: its `confirm`'s or a person's.
    pub(super) fn verdict(self, about: &Step) -> Option<&'a Step> {
        let is_verdict = |step: &&Step| {
            matches!(step.phase, Phase::Confirm | Phase::Resolve) && step.basis == about.seq
        };
        self.steps
            .iter()
            .filter(is_verdict)
            .rfind(|step| step.status != StepStatus::Interrupted)
    }

    pub(super) fn attempt(
        self,
        command: &'a Command,
        phase: Phase,
        basis: u32,
        outcome: &Outcome,
    ) -> Flow<'a, Standing<'a>> {
        let start = |wait| match self
            .steps
            .iter()
            .filter_map(|step| step.finished_at)
            .max()
            .map(|at| at + wait)
        {
            // A clock that came back from the future must not stretch the wait.
            Some(until)
                if wait > 0 && (1..=wait + MINUTE).contains(&(until - self.now)) && !self.dry =>
            {
                Break(Action::Sleep(until))
            }
            _ => run(&command.id, phase, basis, Task::Command(command), outcome),
        };
        // A post command is the same step whatever draft it was given. A check or an alert is about one draft or ending.
        let is_row = |step: &&Step| {
            step.id == command.id
                && step.phase == phase
                && (phase == Phase::Post || step.basis == basis)
                && (phase != Phase::OnFailure || step.epoch == self.epoch)
        };
        let Some(last) = self.steps.iter().rfind(is_row) else {
            return match self.steps.is_empty() && command.delay > 0 && !self.dry {
                // A delay counts from the end of the step before, so the first step needs one.
                true => Break(Action::Note(Box::new(Step::new(
                    "start",
                    Phase::Trigger,
                    StepStatus::Ok,
                    self.now,
                )))),
                false => start(command.delay),
            };
        };
        let verdict = self.verdict(last);
        let tries = self
            .steps
            .iter()
            .filter(is_row)
            .filter(|step| step.epoch == self.epoch);
        let tries = tries
            .filter(|step| step.status != StepStatus::Interrupted)
            .count() as u32;
        let retried_by_hand = last.epoch != self.epoch;
        let has_retries = (1..=command.retries).contains(&tries);
        let again = || {
            start(if has_retries {
                (SECOND << (tries - 1).min(6)).min(MINUTE)
            } else {
                0
            })
        };
        let done = || {
            // It ran for a failure that is now mended, and would have acted otherwise.
            let minds = command.run.contains("APX_STATUS")
                || self
                    .steps
                    .iter()
                    .any(|step| step.phase == Phase::Verify && step.seq > last.seq);
            let is_stale = last.basis != basis
                || (last.detail.after_failure && outcome.status == super::Status::Ok && minds);
            if !is_stale
                || verdict.is_some_and(|step| step.phase == Phase::Resolve && step.seq >= basis)
            {
                Continue(Standing::Done)
            } else if crate::routine::only_sends(&command.run) || command.retries > 0 {
                start(0)
            } else {
                // Passing over it would report a delivery that never was; running it might deliver twice.
                let cause = format!(
                    "{} already ran when this run had failed, so it has not acted on the finished work",
                    command.id
                );
                Continue(Standing::Unknown(last, cause))
            }
        };

        match verdict.map(|step| (step.phase, step.status, step)) {
            Some((_, StepStatus::Ok, _)) => return done(),
            Some((Phase::Resolve, StepStatus::Unknown, open)) => {
                return Continue(Standing::Unknown(last, open.detail.notes.join("; ")));
            }
            Some((Phase::Resolve, ..)) => return start(0),
            _ => {}
        }
        match last.status {
            StepStatus::Held => return Continue(Standing::Done),
            StepStatus::Interrupted => return start(0),
            StepStatus::Error if !retried_by_hand && !has_retries => {
                return Continue(Standing::Failed(last, last.cause()));
            }
            StepStatus::Error if command.confirm.is_none() || last.detail.blocked => {
                return again();
            }
            StepStatus::Ok if command.confirm.is_none() => return done(),
            _ if command.confirm.is_none() => {
                return if has_retries {
                    again()
                } else {
                    Continue(Standing::Unknown(last, last.cause()))
                };
            }
            _ => {}
        }
        // Even a command that failed may have had its effect, so the world is read back before any repeat.
        let Some(verdict) = verdict.filter(|step| step.epoch == self.epoch) else {
            return run(
                &format!("{}.confirm", command.id),
                Phase::Confirm,
                last.seq,
                Task::Confirm(command),
                outcome,
            );
        };
        let what = if last.status == StepStatus::Ok {
            format!("{} exited with 0", command.id)
        } else {
            last.cause()
        };
        if verdict.status != StepStatus::Error {
            let why = verdict.error.as_deref().unwrap_or("failed");
            Continue(Standing::Unknown(
                last,
                format!("{what}, and its confirm cannot tell: it {why}"),
            ))
        } else if retried_by_hand || has_retries || last.detail.cut {
            again()
        } else {
            Continue(Standing::Failed(
                last,
                format!("{what}, and its confirm says that it did not happen"),
            ))
        }
    }
}
