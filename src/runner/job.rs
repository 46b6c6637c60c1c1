//! One run in a runner's hands: asks the pipeline what is next, and does it.

use super::{Dry, HEAD_START, Halt, Runner, approval, finish, recover};
use crate::error::{Result, failed};
use crate::pipeline;
use crate::pipeline::{Action, Outcome, Phase, State, Status, Step, StepStatus, Work};
use crate::routine::{Routine, SkipOn};
use crate::settings::Settings;
use crate::settings::project::Project;
use crate::store::{Db, Run, RunId, Store, Usage};
use crate::sys::clock;
use crate::sys::clock::Millis;
use crate::text::mask::Mask;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

pub struct Job<'a> {
    pub runner: &'a Runner,
    /// Where its steps are written: the store, or a scratch one for a dry run.
    pub journal: &'a Store,
    pub dry: Option<&'a Dry>,
    pub id: RunId,
    pub run: RefCell<Run>,
    pub routine: Routine,
    pub project: Project,
    pub settings: Rc<Settings>,
    pub mask: Rc<Mask>,
    pub folder: PathBuf,
    pub usage: Cell<Usage>,
    /// The files behind `_FILE` variables, as this runner left them. One that a command has changed is written again.
    pub twins: RefCell<HashMap<PathBuf, crate::sys::files::Stamp>>,
    /// The project's one place for a writing agent, once this run has it.
    pub agent_turn: RefCell<Option<std::fs::File>>,
}

pub async fn drive(runner: &Runner, journal: &Store, run: Run, dry: Option<&Dry>) -> Result<Run> {
    match Job::open(runner, journal, run.clone(), dry) {
        Ok(job) => job.carry().await.inspect(|_| job.drop_large_twins()),
        Err(error) => {
            let (id, outcome) = (run.id, Outcome::new(Status::Error, Some(error.to_string())));
            runner
                .record(journal, &run, move |db| {
                    finish::finish(db, id, &outcome, &finish::Context::default())
                })
                .await
        }
    }
}

/// The definition that a run keeps to.
pub fn definition(db: &Db, run: &Run, mask: &Mask) -> Result<Routine> {
    let unreadable = |cause: String| {
        failed!(
            "the definition of run {} cannot be read: {cause}; use `apx run retry {} --current`",
            run.id,
            run.id
        )
    };
    let sealed = db.definition(run)?.ok_or_else(|| {
        failed!(
            "run {} never began; start the routine with `apx routine run`",
            run.id
        )
    })?;
    Routine::parse(&mask.unseal(&sealed).map_err(unreadable)?)
        .map_err(|problem| unreadable(problem.message))
}

impl<'a> Job<'a> {
    fn open(
        runner: &'a Runner,
        journal: &'a Store,
        run: Run,
        dry: Option<&'a Dry>,
    ) -> Result<Self> {
        let settings = runner.settings();
        let routine = definition(journal.read(), &run, &settings.mask)?;
        let project = Project::named(&runner.home, runner.store.read(), &run.project)?;
        let of_servers = routine
            .agent()
            .map(|agent| crate::agent::mcp::secret_names(&project.root, agent))
            .unwrap_or_default();
        let listed: Vec<&str> = routine
            .secret_names()
            .chain(of_servers.iter().map(String::as_str))
            .collect();
        let mask = Rc::new(if listed.is_empty() {
            settings.mask.clone()
        } else {
            settings.mask_with(listed)
        });
        Ok(Self {
            runner,
            journal,
            dry,
            id: run.id,
            folder: journal.read().run_dir(run.id),
            usage: Cell::new(run.usage),
            run: RefCell::new(run),
            routine,
            project,
            settings,
            mask,
            twins: RefCell::default(),
            agent_turn: RefCell::default(),
        })
    }

    async fn carry(&self) -> Result<Run> {
        let (id, history) = (self.id, self.runner.store.read());
        let Run {
            project,
            routine: name,
            epoch,
            crashes,
            ..
        } = self.run.borrow().clone();
        let compares = self.routine.skip_prompt_on == SkipOn::Unchanged;
        let previous_pre = if compares {
            history
                .last_ok(&project, &name)?
                .and_then(|run| run.pre_digest)
        } else {
            None
        };
        let on_failure = self
            .routine
            .on_failure
            .as_ref()
            .unwrap_or(&self.settings.config.on_failure);
        let mut steps = self.journal.read().steps(id)?;
        loop {
            let now = clock::now();
            let may_alert =
                !on_failure.is_empty() && history.routine(&project, &name)?.may_alert(now);
            let dry = self.dry.is_some();
            let state = State {
                routine: &self.routine,
                steps: &steps,
                now,
                epoch,
                crashes,
                dry,
                previous_pre: previous_pre.as_deref(),
                on_failure,
                may_alert,
            };
            match pipeline::next(state) {
                Action::Run(work) => {
                    let so_far = work.so_far.clone();
                    let (step, halt) = self.run_step(state, work).await?;
                    if let Some(halt) = halt {
                        return self.stop(halt, step.map(|step| step.id), so_far).await;
                    }
                    steps.extend(step);
                    continue;
                }
                Action::Note(step) => {
                    let step = self
                        .record(move |db| db.add_step(id, (*step).clone()))
                        .await?;
                    self.report(&step);
                }
                Action::Amend(step) => {
                    self.report(&step);
                    self.record(move |db| approval::amend(db, id, &step))
                        .await?;
                }
                Action::Ask { digest, draft } => {
                    let expires = self
                        .routine
                        .approval
                        .as_ref()
                        .map_or(0, |approval| approval.expires);
                    self.report(
                        &self
                            .record(move |db| approval::ask(db, id, &digest, draft, expires))
                            .await?,
                    );
                }
                Action::Await { seq, until } => {
                    let verified = self.routine.has_checks().then_some(true);
                    if let Some(run) = self
                        .record(move |db| approval::rest(db, id, seq, until, verified))
                        .await?
                    {
                        return Ok(run);
                    }
                }
                Action::Sleep(until) => return self.sleep(until).await,
                Action::Finish(outcome) => {
                    return self.finish(outcome, Some(state.pre_digest())).await;
                }
            }
            steps = self.journal.read().steps(id)?;
        }
    }

    /// Intent, execution, outcome. No step comes back if the run was halted before its intent.
    async fn run_step(
        &self,
        state: State<'_>,
        work: Work<'_>,
    ) -> Result<(Option<Step>, Option<Halt>)> {
        let id = self.id;
        let clear = tokio::select! {
            biased;
            halt = self.interruption() => return Ok((None, Some(halt))),
            clear = self.make_way(state, &work) => clear?,
        };
        let intent = self.intent(state, &work);
        let written = intent.clone();
        let cancelled = self.record(move |db| {
            let run = db.run(id)?;
            if !run.cancel {
                db.save_step(id, &written)?;
            }
            // Stamped with the intent, so that an alert that fails or crashes is still held to the cooldown.
            if written.phase == Phase::OnFailure {
                db.update_routine(&run.project, &run.routine, |state| {
                    state.alerted_at = Some(written.started_at)
                })?;
            }
            Ok(run.cancel)
        });
        if cancelled.await? {
            return Ok((None, Some(Halt::Cancel)));
        }
        self.report(&intent);

        let (step, halt, lingers) = self.execute(state, &work, intent, clear).await;
        let outcome = step.clone();
        let recorded = self.record(move |db| {
            db.save_step(id, &outcome)?;
            if outcome.phase == Phase::Handler {
                db.close_step(id)?;
            }
            if outcome.phase == Phase::Confirm
                && matches!(outcome.status, StepStatus::Ok | StepStatus::Error)
            {
                db.settle_sends(id, outcome.basis, outcome.status == StepStatus::Ok)?;
            }
            lingers
                .then(|| db.update_run(id, |run| run.stray = Some(outcome.seq)))
                .transpose()
        });
        match recorded.await? {
            Some(run) => drop(self.run.replace(run)),
            None => crate::sys::process::Trace::new(&self.folder, step.seq).remove(),
        }
        self.report(&step);
        Ok((Some(step), halt))
    }

    async fn stop(&self, halt: Halt, during: Option<String>, mut outcome: Outcome) -> Result<Run> {
        let id = self.id;
        if halt == Halt::Shutdown {
            return self
                .record(move |db| recover::abandon(db, id, recover::Cause::Shutdown))
                .await;
        }
        let stray = self.run.borrow().stray;
        if let Some(seq) = stray {
            crate::sys::process::Trace::new(&self.folder, seq)
                .end()
                .await;
        }
        let steps = self.journal.read().steps(id)?;
        let doubtful = pipeline::in_doubt(&steps);
        outcome.unsettled = doubtful.map(|step| step.seq);
        // Stopping work is what the person asked for. Whether a delivery went out is still an open question.
        let delivering = doubtful.is_some_and(|step| {
            step.phase == Phase::Post || self.routine.kind == crate::routine::Kind::Telegram
        });
        outcome.status = if delivering {
            Status::Unknown
        } else {
            Status::Cancelled
        };
        let during = doubtful.map(|step| step.id.clone()).or(during);
        outcome.error = Some(during.map_or("cancelled between steps".into(), |step| {
            format!("cancelled during {step}")
        }));
        self.finish(outcome, None).await
    }

    async fn sleep(&self, until: Millis) -> Result<Run> {
        let (id, wake_at) = (
            self.id,
            until
                + if self.runner.host.is_daemon() {
                    0
                } else {
                    HEAD_START
                },
        );
        let reason = format!(
            "its next step is due at {}",
            clock::local(until, &self.settings.zone())
        );
        self.record(move |db| {
            let run = db.update_run(id, |run| {
                run.rest(Status::Queued, wake_at, Some(reason.clone()))
            })?;
            if run.cancel {
                super::control::cancel_resting(db, id)
            } else {
                Ok(run)
            }
        })
        .await
    }

    async fn finish(&self, outcome: Outcome, pre_digest: Option<String>) -> Result<Run> {
        let (id, leads) = (self.id, outcome.status == Status::Ok && self.dry.is_none());
        let followers = || {
            self.runner
                .host
                .followers(&self.project, &self.run.borrow().routine, &self.settings)
        };
        let context = finish::Context {
            pre_digest: pre_digest.filter(|_| !self.routine.pre_commands.is_empty()),
            pause_after: self.routine.pause_after,
            followers: if leads { followers() } else { Vec::new() },
        };
        let run = self
            .record(move |db| finish::finish(db, id, &outcome, &context))
            .await?;
        Ok(Run {
            usage: self.usage.get(),
            ..run
        })
    }

    pub async fn record<T: Send + 'static>(
        &self,
        change: impl Fn(&Db) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let run = self.run.borrow().clone();
        self.runner.record(self.journal, &run, change).await
    }

    fn report(&self, step: &Step) {
        self.runner.host.step(&self.run.borrow(), step);
    }

    /// Resolves when the runner is halted, or another process asks to cancel this run.
    pub async fn interruption(&self) -> Halt {
        let cancelled = async {
            loop {
                clock::sleep(400).await;
                if self.journal.read().run(self.id).is_ok_and(|run| run.cancel) {
                    return Halt::Cancel;
                }
            }
        };
        tokio::select! { halt = self.runner.halted() => halt, halt = cancelled => halt }
    }
}
