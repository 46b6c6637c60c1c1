//! Does one step, within its time, and says what was seen.

use super::Halt;
use super::environment::Input;
use super::job::Job;
use crate::agent;
use crate::error::{At, Result};
use crate::pipeline::{Phase, State, Step, StepStatus, Task, Work};
use crate::routine::{Command, Handler};
use crate::store::{SendStatus, Stream};
use crate::sys::clock;
use crate::sys::clock::{Millis, SECOND};
use crate::sys::process::{Exit, GRACE, Scope, Trace};
use std::cell::RefCell;

/// A step in progress.
pub struct Doing<'a> {
    pub job: &'a Job<'a>,
    pub state: State<'a>,
    pub work: &'a Work<'a>,
    pub scope: Scope,
    pub step: RefCell<Step>,
    pub deadline: tokio::time::Instant,
}

/// Why a step did not succeed. Each text follows the step's id, as in "post-1 exited with 7".
pub enum Fail {
    /// It ran to its end and failed.
    Error(String),
    /// apx could not start it.
    Blocked(String),
    /// It was cut short, or its answer was lost.
    Cut(String),
}

impl From<crate::error::Error> for Fail {
    fn from(error: crate::error::Error) -> Self {
        Self::Blocked(error.to_string())
    }
}

impl Job<'_> {
    /// The command that a task runs, and the line of shell.
    pub fn command<'t>(&'t self, task: Task<'t>) -> Option<(&'t Command, &'t str)> {
        match (task, &self.routine.handler) {
            (Task::Command(command), _) | (Task::Handler, Handler::Shell(command)) => {
                Some((command, &command.run))
            }
            (Task::Confirm(command), _) => Some((command, command.confirm.as_deref()?)),
            _ => None,
        }
    }

    fn timeout(&self, task: Task) -> Millis {
        self.command(task)
            .and_then(|(command, _)| command.timeout)
            .unwrap_or(self.routine.timeout)
    }

    pub fn intent(&self, state: State, work: &Work) -> Step {
        let mut step = Step::new(&work.id, work.phase, StepStatus::Running, clock::now());
        step.seq = state.steps.last().map_or(1, |last| last.seq + 1);
        (step.epoch, step.basis) = (state.epoch, work.basis);
        step.effects = match (work.phase, &self.routine.handler) {
            (Phase::Post | Phase::Notify | Phase::OnFailure, _)
            | (Phase::Handler, Handler::Shell(_) | Handler::Telegram { .. }) => true,
            (Phase::Handler, _) => self
                .routine
                .agent()
                .is_some_and(|agent| agent.runtime.is_some()),
            _ => false,
        };
        step.detail.command = self
            .command(work.task)
            .map(|(_, line)| self.mask.text(line));
        step.detail.after_failure =
            work.phase == Phase::Post && work.so_far.status == crate::pipeline::Status::Error;
        step.detail.deadline = Some(step.started_at + self.timeout(work.task));
        step
    }

    /// Waits until nothing that this step could collide with is running. Says whether that came about.
    pub async fn make_way(&self, state: State<'_>, work: &Work<'_>) -> Result<bool> {
        let stray = self
            .run
            .borrow()
            .stray
            .and_then(|seq| state.steps.iter().find(|step| step.seq == seq));
        if let Some(step) = stray.filter(|_| work.phase != Phase::OnFailure) {
            let trace = Trace::new(&self.folder, step.seq);
            // One with effects gets the rest of its time, since it may be about to finish them.
            let is_entitled = || {
                step.effects && clock::now() < step.detail.deadline.unwrap_or(0) && trace.is_alive()
            };
            if is_entitled() {
                self.runner.host.waiting(
                    &self.run.borrow(),
                    &format!("a process of {} is still running", step.id),
                );
            }
            while is_entitled() {
                clock::sleep(50).await;
            }
            if !trace.end().await && step.effects {
                return Ok(false);
            }
            let id = self.id;
            self.run.replace(
                self.record(move |db| db.update_run(id, |run| run.stray = None))
                    .await?,
            );
            trace.remove();
        }
        if self.watches_files(work) && self.agent_turn.borrow().is_none() {
            self.agent_turn.replace(Some(self.take_agent_turn().await?));
        }
        Ok(true)
    }

    fn watches_files(&self, work: &Work) -> bool {
        let checks = work.phase == Phase::Verify && matches!(work.task, Task::Command(_));
        (work.phase == Phase::Handler || checks)
            && self
                .routine
                .agent()
                .is_some_and(|agent| agent.may_write() || !agent.own.is_empty())
    }

    async fn take_agent_turn(&self) -> Result<std::fs::File> {
        let path = self
            .runner
            .home
            .state
            .join("locks")
            .join(format!("{}.agent", self.project.name));
        let file = std::fs::File::create(&path).at("create", &path)?;
        if !self.routine.agent().is_some_and(|agent| agent.may_write()) {
            return Ok(file);
        }
        let db = self.runner.store.read();
        let is_stray_agent = |run: &crate::store::Run| {
            let step = run
                .stray
                .and_then(|seq| db.step(run.id, seq).ok()?)
                .filter(|step| step.phase == Phase::Handler && step.detail.command.is_none());
            run.project == self.project.name
                && step.is_some_and(|step| Trace::new(&db.run_dir(run.id), step.seq).is_alive())
        };
        let mut said = false;
        while db.strays()?.iter().any(is_stray_agent) || file.try_lock().is_err() {
            if !std::mem::replace(&mut said, true) {
                self.runner.host.waiting(
                    &self.run.borrow(),
                    "another agent is writing in this project",
                );
            }
            clock::sleep(100).await;
        }
        Ok(file)
    }

    /// Gives the finished step, what halted it if anything did, and whether some of its processes would not end.
    pub async fn execute(
        &self,
        state: State<'_>,
        work: &Work<'_>,
        intent: Step,
        clear: bool,
    ) -> (Step, Option<Halt>, bool) {
        let watched = self.watches_files(work).then(|| self.guard());
        let before = match &watched {
            Some(guard) => Some(
                agent::audit::Snapshot::take(
                    guard.clone(),
                    self.folder.join(format!(
                        "protected.{}",
                        self.run.borrow().definition.as_deref().unwrap_or_default()
                    )),
                )
                .await,
            ),
            None => None,
        };
        let limit = self.timeout(work.task);
        let scope = Scope::new(self.folder.clone(), intent.seq, self.mask.clone());
        let doing = Doing {
            job: self,
            state,
            work,
            scope,
            step: RefCell::new(intent),
            deadline: tokio::time::Instant::now() + clock::std(limit),
        };
        let perform = async {
            match &before {
                _ if !clear => Err(Fail::Cut(
                    "was not started, because a process of an earlier try is still running and cannot be ended".into(),
                )),
                Some(Err(error)) => Err(Fail::Blocked(error.to_string())),
                // The model's and the agent's futures are large; a shell step should not carry them.
                _ => Box::pin(doing.perform()).await,
            }
        };
        let (result, halt) = tokio::select! {
            biased;
            result = perform => (result, None),
            halt = self.interruption() => (Err(Fail::Cut("was cancelled".into())), Some(halt)),
            () = tokio::time::sleep_until(doing.deadline) => (Err(doing.timed_out(limit)), None),
        };
        // A command that ended by itself may leave a background child. Nothing that a model started may stay.
        let gone = match (&result, self.command(work.task)) {
            (Err(Fail::Cut(_)), _) => doing.scope.end(GRACE).await,
            (_, None) => doing.scope.end(2 * SECOND).await,
            // Its `confirm` would look while that child may still be delivering.
            (_, Some((command, _))) if work.phase == Phase::Post && command.confirm.is_some() => {
                doing.scope.is_over()
            }
            _ => true,
        };
        let mut step = doing.conclude(result, halt).await;
        if let Some(Ok(before)) = before {
            before.judge(&mut step, self.routine.agent()).await;
        }
        step.error = step.error.map(|error| self.mask.text(&error));
        step.finished_at = Some(clock::now());
        (step, halt, !gone)
    }

    pub fn guard(&self) -> agent::Guard {
        agent::Guard::new(
            &self.project.root,
            &self.cwd(),
            &self.routine,
            &self.settings.config.on_failure,
            &self.runner.home,
        )
    }
}

impl Doing<'_> {
    async fn perform(&self) -> Result<StepStatus, Fail> {
        crate::sys::files::private_dir(&self.job.folder.join("work"))?;
        if let Some(status) = self.rehearse()? {
            return Ok(status);
        }
        match (self.job.command(self.work.task), self.work.task) {
            (Some((command, line)), _) => self.run_command(command, line).await,
            (None, Task::Schema) => self.check_schema(),
            (None, Task::Buttons) => self.send_buttons().await,
            (None, _) => self.handle().await,
        }
    }

    async fn run_command(&self, command: &Command, line: &str) -> Result<StepStatus, Fail> {
        let blocked = |cause| Fail::Blocked(format!("could not start: {cause}"));
        let Input { launch, stdin } = self.input(command, line).map_err(blocked)?;
        let stdin = match stdin {
            Some(draft) => self.scope.main_input(self.job.journal.read().open_blob(
                self.job.id,
                draft,
                Stream::Output,
            )?)?,
            None => self.scope.main_input(std::io::empty())?,
        };
        let child = launch
            .shell(line)
            .and_then(|command| self.scope.spawn(command, stdin, &self.scope.log))
            .map_err(blocked)?;
        let exit = child.wait(&self.scope.output).await;
        let failure = exit.failure(&self.scope.log);
        if let Exit::Code(code) = exit {
            self.step.borrow_mut().exit_code = Some(code);
        }
        match (exit, failure) {
            (_, None) => Ok(StepStatus::Ok),
            // A shell reports its child's death by HUP, INT, QUIT, ABRT, BUS, KILL, SEGV, PIPE, ALRM or TERM so.
            (
                Exit::Code(129..=131 | 134 | 135 | 137 | 139 | 141..=143) | Exit::Signal(_),
                Some(cause),
            ) => Err(Fail::Cut(cause)),
            (Exit::Code(_), Some(cause)) => Err(Fail::Error(cause)),
            (Exit::Flooded(_), Some(cause)) => {
                self.step.borrow_mut().detail.blocked = self.work.phase != Phase::Post;
                Err(Fail::Cut(cause))
            }
        }
    }

    fn timed_out(&self, limit: Millis) -> Fail {
        let subject =
            if self.work.phase == Phase::Handler && self.job.command(self.work.task).is_none() {
                "the handler "
            } else {
                ""
            };
        Fail::Cut(format!("{subject}timed out after {}", clock::span(limit)))
    }

    async fn conclude(self, result: Result<StepStatus, Fail>, halt: Option<Halt>) -> Step {
        let (output, log) = (
            self.scope.output.close().await,
            self.scope.log.close().await,
        );
        let (job, mut step) = (self.job, self.step.into_inner());
        let result = match self.scope.output.fault().or(self.scope.log.fault()) {
            Some(fault) if result.is_ok() => Err(Fail::Cut(fault)),
            _ => result,
        };
        (step.output, step.log) = (Some(output), Some(log).filter(|log| log.len > 0));
        step.detail.signal = step.phase == Phase::Pre && self.scope.output.signal();
        let delivers = step.effects
            && (step.phase != Phase::Handler
                || matches!(job.routine.handler, Handler::Telegram { .. }));
        step.detail.blocked |= matches!(result, Err(Fail::Blocked(_)));
        (step.status, step.error) = match result {
            Ok(status) => (status, None),
            Err(Fail::Cut(cause)) if halt.is_some() => (
                if step.effects {
                    StepStatus::Unknown
                } else {
                    StepStatus::Interrupted
                },
                Some(cause),
            ),
            Err(Fail::Error(cause))
                if step.phase == Phase::Confirm && step.exit_code == Some(1) =>
            {
                (StepStatus::Error, Some(cause))
            }
            Err(Fail::Error(cause) | Fail::Blocked(cause) | Fail::Cut(cause))
                if step.phase == Phase::Confirm =>
            {
                (StepStatus::Unknown, Some(cause))
            }
            Err(Fail::Cut(cause)) if delivers => (StepStatus::Unknown, Some(cause)),
            Err(Fail::Error(cause) | Fail::Blocked(cause) | Fail::Cut(cause)) => {
                (StepStatus::Error, Some(cause))
            }
        };
        let has_written = step.phase == Phase::Handler
            && step.effects
            && job
                .routine
                .agent()
                .is_some_and(|agent| agent.runtime.is_none());
        if let Some(error) = step
            .error
            .as_mut()
            .filter(|_| has_written && step.status == StepStatus::Error)
        {
            *error +=
                "; the agent had already used a tool that writes, and a retry may use it again";
        }
        if halt == Some(Halt::Shutdown) {
            step.cut_off(clock::now());
        }
        // The ledger knows better than an exit code, which `|| true` can hide.
        let sends = if step.effects {
            job.journal.read().sends(job.id).unwrap_or_default()
        } else {
            Vec::new()
        };
        let lost = sends
            .iter()
            .find(|send| send.step == step.seq && send.status == SendStatus::Unknown);
        if let Some(send) = lost.filter(|_| step.status != StepStatus::Unknown) {
            let part = if send.parts > 1 {
                format!("part {} of {} of ", send.part, send.parts)
            } else {
                String::new()
            };
            (step.status, step.error) = (
                StepStatus::Unknown,
                Some(format!(
                    "sent {part}a Telegram message, and the answer was lost"
                )),
            );
        }
        step
    }
}
