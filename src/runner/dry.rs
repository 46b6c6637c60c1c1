//! A dry run: the same runner on a scratch store, with every effect previewed and not done.

use super::{RoutineSnapshot, Runner, intake, job};
use crate::error::Result;
use crate::pipeline::{Attempt, Effect, End, Entry, PlanInput, Role, Run, RunId, Task, Work};
use crate::routine::{Command, Routine, StepId};
use crate::settings::home::Home;
use crate::steps::dry::{DryRunStep, Preview, Replies};
use crate::store::Store;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc;

/// The substitutes that a dry run uses for real models and commands.
#[derive(Default)]
pub struct StandIns {
    /// Replaces the models' replies. No model is asked.
    pub replies: Option<Rc<Replies>>,
    /// Replaces the routine's own model.
    pub model: Option<String>,
    /// Replaces the combined output of all pre commands.
    pub pre_output: Option<String>,
    /// Replaces the output of the pre commands with these ids.
    pub pre_outputs: HashMap<StepId, String>,
    /// The exit code of the last pre command that is replaced.
    pub pre_exit: i32,
    /// The earlier run that is replayed, whose folder has its attachments and its `{{changes}}`.
    pub replayed_run: Option<RunId>,
    /// Replaces what `items.from` lists, or the values of `for_each`.
    pub items: Option<Vec<String>>,
    /// Replaces what a `shell` handler prints.
    pub handler_output: Option<String>,
    pub handler_exit: i32,
}

impl StandIns {
    pub(super) fn may_lack_attachments(&self) -> bool {
        self.replies.is_some() && (self.pre_output.is_some() || !self.pre_outputs.is_empty())
    }
}

pub struct Dry {
    pub stand_ins: StandIns,
    /// The empty home of a test. Such a run knows no runs, items or notes but those in `store`.
    pub(super) test_home: Option<Home>,
    previews: (mpsc::Sender<Preview>, mpsc::Receiver<Preview>),
    pub store: Rc<Store>,
    /// Declared after `store`, so that the database is closed before its folder is removed.
    folder: Scratch,
}

struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

impl Dry {
    pub fn new(runner: &Runner, stand_ins: StandIns) -> Result<Self> {
        let folder = Scratch(runner.home.state.join("dry").join(&runner.owner.token));
        Ok(Self {
            stand_ins,
            test_home: None,
            previews: mpsc::channel(),
            store: Rc::new(Store::open(&folder.0)?),
            folder,
        })
    }

    pub fn for_test(runner: &Runner) -> Result<Self> {
        let mut dry = Self::new(runner, StandIns::default())?;
        dry.test_home = Some(Home::within(dry.folder.0.join("home")));
        Ok(dry)
    }

    pub(super) fn is_a_test(&self) -> bool {
        self.test_home.is_some()
    }

    pub async fn run(
        &self,
        runner: &Runner,
        routine: RoutineSnapshot,
        manual: intake::Manual,
    ) -> Result<Run> {
        let lease = runner.leases.issue();
        let begun = self
            .store
            .write(move |db| intake::start(db, &routine, &manual, lease));
        job::drive(runner, begun.await?, Some(self)).await
    }

    /// Carries the runs that a test's first run has queued for its other items.
    pub async fn run_further_items(&self, runner: &Runner, first: &Run) -> Result<Vec<Run>> {
        let mut queued = self
            .store
            .read()
            .unfinished(&first.project, &first.routine)?;
        queued.sort_by_key(|run| run.id);
        let mut runs = Vec::new();
        for run in queued {
            let lease = runner.leases.issue();
            let taken = self.store.write(move |db| intake::take(db, run, lease));
            runs.push(job::drive(runner, taken.await?, Some(self)).await?);
        }
        Ok(runs)
    }

    pub fn previews(&self) -> Vec<Preview> {
        self.previews.1.try_iter().collect()
    }

    /// Whether the dry run uses an earlier run's inputs, as with `--from`.
    pub(super) fn is_replay(&self) -> bool {
        self.stand_ins.replayed_run.is_some()
    }

    /// Returns the substitute for a step's output.
    pub(super) fn stand_in(&self, routine: &Routine, work: &Work) -> Option<String> {
        match (work.role, &work.id) {
            (Role::Items, _) => Some(self.stand_ins.items.as_ref()?.join("\n")),
            (_, StepId::Handler) => self.stand_ins.handler_output.clone(),
            (_, id) => self.pre_stand_in(routine, id),
        }
    }

    pub(super) fn exit_code_of(&self, routine: &Routine, id: &StepId) -> i32 {
        let is_replaced = |command: &&Command| self.pre_stand_in(routine, &command.id).is_some();
        match routine.shell_pre_commands().filter(is_replaced).last() {
            Some(last) if last.id == *id => self.stand_ins.pre_exit,
            _ if *id == StepId::Handler => self.stand_ins.handler_exit,
            _ => 0,
        }
    }

    /// Returns the substitute for a pre command's output. With `--pre-output`, the last command
    /// gets the whole text and the others get an empty one.
    fn pre_stand_in(&self, routine: &Routine, id: &StepId) -> Option<String> {
        let mut commands = routine.shell_pre_commands();
        commands.find(|command| command.id == *id)?;
        match &self.stand_ins.pre_output {
            Some(output) => Some(if commands.next().is_none() {
                output.clone()
            } else {
                String::new()
            }),
            None => self.stand_ins.pre_outputs.get(id).cloned(),
        }
    }

    pub(super) fn dry_run_step(&self, plan_input: PlanInput, work: &Work) -> DryRunStep {
        let was_previewed = |attempt: &Entry<&Attempt>| attempt.data.end() == Some(&End::Previewed);
        let replies = self.stand_ins.replies.as_deref();
        let is_preview = match (work.role, work.task) {
            (_, Task::Model(_)) if replies.is_some() => false,
            (_, Task::ModelStep(_)) if replies.is_some() => {
                matches!(replies, Some(Replies::Handler(_)))
            }
            (_, Task::Apply) => true,
            (_, Task::Model(spec)) if spec.runtime().is_some() => true,
            _ if work.effect() != Effect::None => true,
            // Do not pay for a prompt that lacks the output of a previewed pre command.
            (_, Task::Model(_)) | (Role::Pre, Task::ModelStep(_)) => {
                let lacks_output = |attempt: Entry<&Attempt>| {
                    was_previewed(&attempt)
                        && self
                            .pre_stand_in(plan_input.routine, &attempt.data.intent.id)
                            .is_none()
                };
                plan_input.pre_attempts().any(lacks_output)
            }
            (Role::Diff { draft } | Role::Check { draft } | Role::Show { draft }, _) => plan_input
                .journal
                .attempt(draft)
                .is_some_and(|draft| was_previewed(&draft)),
            _ => false,
        };
        DryRunStep {
            is_preview,
            is_a_test: self.is_a_test(),
            previews: self.previews.0.clone(),
        }
    }
}
