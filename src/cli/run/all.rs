//! `retry`, `resolve` and `cancel` with `--routine`: all of a routine's problems at once.

use super::decide::warn_of_later_success;
use crate::cli::{Code, Context, foreground};
use crate::error::{Error, Result};
use crate::ops::items::Keys;
use crate::ops::routines::Routines;
use crate::ops::runs::{self, PersonsAnswer, WhichDefinition};
use crate::pipeline::problem::wording::{self, Owner};
use crate::pipeline::problem::{Problem, ProblemKind, Subject, needs_a_new_run};
use crate::pipeline::{Run, RunId};
use crate::report;
use crate::runner::{RoutineSnapshot, Runner, problems};
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::store::{Reader, presence};
use crate::sys::term::hint;
use crate::text::{self, time::SECOND};
use std::rc::Rc;

/// How many of the remaining problems are listed at the end.
const MAX_NAMED: usize = 5;

pub struct BulkAction<'a> {
    context: &'a Context,
    runner: Rc<Runner>,
    project: Project,
    routine: &'a str,
    /// The runs that this action has continued or cancelled, in their resulting state.
    settled: Vec<Run>,
}

impl<'a> BulkAction<'a> {
    pub async fn begin(context: &'a Context, routine: &'a str) -> Result<Self> {
        let project = context.project()?;
        let runner = foreground::runner(context).await?;
        if !runner.store.read().has_problems(&project.name, routine)? {
            routine_files::require(&project.routines(), routine)?;
        }
        Ok(Self {
            context,
            runner,
            project,
            routine,
            settled: Vec::new(),
        })
    }

    fn db(&self) -> &Reader {
        self.runner.store.read()
    }

    fn owner(&self) -> Owner<'_> {
        Owner {
            project: &self.project.name,
            routine: self.routine,
        }
    }

    fn has(&self, subject: &Subject) -> Result<bool> {
        Ok(self
            .db()
            .problem(&self.project.name, self.routine, subject)?
            .is_some())
    }

    async fn drive_in_foreground(&mut self, run: Run) -> Result<()> {
        let run = self.runner.drive_in_foreground(run).await?;
        if !self.context.json {
            foreground::conclude(&run, &format!("run {}", run.id));
        }
        self.settled.push(run);
        Ok(())
    }

    /// Whether the run still needs this action. An earlier run in the batch may have fixed its
    /// problems, or the user may have pressed Ctrl-C.
    fn is_still_wanted(&self, id: RunId) -> Result<bool> {
        Ok(!self.runner.is_halted() && !self.db().problems_of_run(id)?.is_empty())
    }

    /// Resolves every run in doubt with the same verdict.
    pub async fn resolve(mut self, verdict: PersonsAnswer) -> Result<Code> {
        let is_in_doubt = |problem: &Problem| problem.kind == ProblemKind::Unknown;
        let ids = runs::with_problems(self.db(), self.owner(), is_in_doubt)?;
        if let Some(first) = ids.first() {
            warn_of_later_success(self.context, *first).await?;
        }
        for id in ids {
            if self.is_still_wanted(id)? {
                let runner = &self.runner;
                let resolve =
                    async || runs::resolve(runner, id, verdict.clone(), foreground::who()).await;
                self.drive_in_foreground(runs::in_turn(runner, resolve).await?)
                    .await?;
            }
        }
        let code = self.worst_code();
        self.finish().await.map(|_| code)
    }

    pub async fn cancel(mut self) -> Result<Code> {
        for id in runs::with_problems(self.db(), self.owner(), |_| true)? {
            if self.is_still_wanted(id)? {
                self.settled
                    .push(runs::cancel(&self.runner.store, id).await?);
                if !self.context.json {
                    hint!("run {id} is given up");
                }
            }
        }
        runs::dismiss_the_rest(&self.runner.store, self.owner()).await?;
        let left = self.finish().await?;
        Ok(if left > 0 { 3 } else { 0 })
    }

    /// Retries the failed runs, and starts a new run for any work that they do not cover. If none
    /// of that fails, it re-enables a routine that `pause_after` stopped. Runs in doubt are left
    /// alone.
    pub async fn retry(mut self, definition: WhichDefinition, force: bool) -> Result<Code> {
        let has_failed = |problem: &Problem| problem.kind.is_a_failed_run();
        for id in runs::with_problems(self.db(), self.owner(), has_failed)? {
            if self.is_still_wanted(id)? {
                self.retry_one(id, definition, force).await?;
            }
        }
        if !self.runner.is_halted() {
            self.run_the_rest().await?;
        }
        let code = self.worst_code();
        if code == 0 && self.has(&Subject::Stopped)? {
            let routines = Routines {
                home: &self.context.home,
                store: &self.runner.store,
                project: &self.project,
            };
            routines
                .enable(
                    self.routine,
                    &self.runner.settings(),
                    &**self.context.link()?,
                )
                .await?;
            hint!("{} is enabled again", self.routine);
        }
        let left = self.finish().await?;
        Ok(if code == 0 && left > 0 { 3 } else { code })
    }

    /// Retries one run. If the retry is refused, the batch goes on, and the run's problem remains.
    async fn retry_one(
        &mut self,
        id: RunId,
        mut definition: WhichDefinition,
        force: bool,
    ) -> Result<()> {
        let run = self.db().run(id)?;
        if run.definition.is_none() && !run.is_notice() {
            definition = WhichDefinition::Current;
        }
        let runner = &self.runner;
        match runs::in_turn(runner, async || {
            runs::retry(runner, id, definition, force).await
        })
        .await
        {
            Ok(run) => self.drive_in_foreground(run).await,
            Err(error @ (Error::Failed(_) | Error::NeedsPerson(_))) => {
                hint!(
                    "run {id} is not retried: {}",
                    text::printable(&error.to_string())
                );
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Starts a new run for a missed slot, or for items that no failed run can take.
    async fn run_the_rest(&mut self) -> Result<()> {
        let runner = self.runner.clone();
        let left = self.db().problems(&self.project.name, self.routine)?;
        if !needs_a_new_run(&left, false, true) {
            return Ok(());
        }
        let loaded = routine_files::load(&self.project.routines(), self.routine)?;
        if loaded.routine.timing.runs_on.is_some() {
            return Ok(());
        }
        let start = async || {
            let routine = RoutineSnapshot::new(
                self.project.clone().into(),
                &loaded,
                &runner.settings().mask,
            );
            runs::start_for_the_rest(&runner, routine).await
        };
        let Some(first) = runs::in_turn(&runner, start).await? else {
            hint!(
                "no new run is started, since one is under way, or the routine is paused or waits \
 for events"
            );
            return Ok(());
        };
        if let Some(keys) = Keys::of(self.db(), &self.project, self.routine)? {
            keys.retry(&runner.store).await?;
        }
        self.drive_in_foreground(first.clone()).await?;
        for id in runs::of_further_items(self.db(), &first)? {
            self.drive_in_foreground(self.db().run(id)?).await?;
        }
        Ok(())
    }

    fn worst_code(&self) -> Code {
        let codes = self.settled.iter().map(|run| run.status().exit_code());
        codes.max().unwrap_or(0)
    }

    /// Reports what was done, and returns the number of remaining problems.
    async fn finish(self) -> Result<usize> {
        if let Some(last) = self.settled.last() {
            self.runner.send_notices(last).await?;
        }
        presence::nudge(&self.context.home);
        self.runner.pings.finish(SECOND * 2).await;
        let left = self.db().problems(&self.project.name, self.routine)?;
        let mut lines = Vec::new();
        for problem in left.iter().take(MAX_NAMED) {
            let run = problem.run.map_or(Ok(None), |id| self.db().find_run(id))?;
            let advice = run
                .map(|run| problems::advice(self.db(), &run))
                .transpose()?;
            let commands = wording::commands(problem, self.owner(), advice.as_ref());
            lines.push(format!(
                "  {}: {}",
                wording::headline(problem, self.owner()),
                commands.join("   or   ")
            ));
        }
        self.context
            .report(self.settled.iter().map(report::brief).collect(), || {
                hint!(
                    "{} has {} left",
                    self.routine,
                    text::count(left.len(), "problem")
                );
                for line in lines.iter() {
                    hint!("{}", text::printable(line));
                }
            })?;
        Ok(left.len())
    }
}
