//! A dry run: the same runner on a scratch store, with every effect previewed and not done.

use super::{RoutineSnapshot, Runner, intake, job};
use crate::error::Result;
use crate::pipeline::{Attempt, Effect, End, Entry, PlanInput, Role, Run, Task, Work};
use crate::routine::{Routine, StepId};
use crate::steps::dry::{DryRunStep, Preview};
use crate::store::Store;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc;

/// The substitutes that a dry run uses for real models and pre commands.
#[derive(Default)]
pub struct StandIns {
    /// Replaces the reply of the handler's model. No other model is asked either.
    pub reply: Option<String>,
    /// Replaces the routine's own model.
    pub model: Option<String>,
    /// Replaces the combined output of all pre commands.
    pub pre_output: Option<String>,
    /// Replaces each pre command's output, by its id, with that of an earlier run.
    pub replayed: Option<std::collections::HashMap<StepId, String>>,
    /// That run, whose folder has its attachments and its `{{changes}}`.
    pub replayed_run: Option<crate::pipeline::RunId>,
}

pub struct Dry {
    pub(super) stand_ins: StandIns,
    previews: (mpsc::Sender<Preview>, mpsc::Receiver<Preview>),
    pub store: Rc<Store>,
    /// Declared after `store`, so that the database is closed before its folder is removed.
    _folder: Scratch,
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
            previews: mpsc::channel(),
            store: Rc::new(Store::open(&folder.0)?),
            _folder: folder,
        })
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

    pub fn previews(&self) -> Vec<Preview> {
        self.previews.1.try_iter().collect()
    }

    /// Whether the dry run uses an earlier run's inputs, as with `--from`.
    pub(super) fn is_replay(&self) -> bool {
        self.stand_ins.replayed.is_some()
    }

    /// Returns the substitute for a pre command's output. With `--pre-output`, the last command
    /// gets the whole text and the others get an empty one.
    pub(super) fn stand_in(&self, routine: &Routine, id: &StepId) -> Option<String> {
        let mut commands = routine.shell_pre_commands();
        commands.find(|command| command.id == *id)?;
        match &self.stand_ins.pre_output {
            Some(output) => Some(if commands.next().is_none() {
                output.clone()
            } else {
                String::new()
            }),
            None => self.stand_ins.replayed.as_ref()?.get(id).cloned(),
        }
    }

    pub(super) fn dry_run_step(&self, plan_input: PlanInput, work: &Work) -> DryRunStep {
        let was_previewed = |attempt: &Entry<&Attempt>| attempt.data.end() == Some(&End::Previewed);
        let is_preview = match (work.role, work.task) {
            (_, Task::Model(_)) if self.stand_ins.reply.is_some() => false,
            (_, Task::ModelStep(_)) if self.stand_ins.reply.is_some() => true,
            (_, Task::Apply) => true,
            (_, Task::Model(spec)) if spec.runtime().is_some() => true,
            _ if work.effect() != Effect::None => true,
            // Do not pay for a prompt that lacks the output of a previewed pre command.
            (_, Task::Model(_)) | (Role::Pre, Task::ModelStep(_)) => {
                let lacks_output = |attempt: Entry<&Attempt>| {
                    was_previewed(&attempt)
                        && self
                            .stand_in(plan_input.routine, &attempt.data.intent.id)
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
            previews: self.previews.0.clone(),
        }
    }
}
