//! A dry run: the same runner on a scratch record, with every effect held back and described.

use super::{RoutineSnapshot, Runner, intake, job};
use crate::error::Result;
use crate::pipeline::{Attempt, Effect, End, Entry, Role, Run, Situation, Task, Work};
use crate::routine::Routine;
use crate::steps::dry::{Preview, Rehearsal};
use crate::store::{Store, StoredOutput};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc;

pub struct Dry {
    /// Stands in for the model.
    pub(super) reply: Option<String>,
    /// Stands in for the pre commands.
    pre_output: Option<String>,
    previews: (mpsc::Sender<Preview>, mpsc::Receiver<Preview>),
    pub store: Rc<Store>,
    /// Stands after `store`, so that the database is closed before its folder is removed.
    _folder: Scratch,
}

struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

impl Dry {
    pub fn new(runner: &Runner, reply: Option<String>, pre_output: Option<String>) -> Result<Self> {
        let folder = Scratch(runner.home.state.join("dry").join(&runner.owner.token));
        Ok(Self {
            reply,
            pre_output,
            previews: mpsc::channel(),
            store: Rc::new(Store::open(&folder.0)?),
            _folder: folder,
        })
    }

    pub async fn run(
        &self,
        runner: &Runner,
        routine: RoutineSnapshot,
        payload: Option<StoredOutput>,
    ) -> Result<Run> {
        let lease = runner.leases.issue();
        let begun = self
            .store
            .write(move |db| intake::start(db, &routine, payload.as_ref(), lease));
        job::drive(runner, begun.await?, Some(self)).await
    }

    pub fn previews(&self) -> Vec<Preview> {
        self.previews.1.try_iter().collect()
    }

    /// What `--pre-output` gives for a pre command: all of it for the last, and nothing for others.
    pub(super) fn stand_in(&self, routine: &Routine, work: &Work) -> Option<String> {
        let output = self
            .pre_output
            .as_ref()
            .filter(|_| work.role == Role::Pre)?;
        let is_last = routine
            .pre_commands
            .last()
            .is_some_and(|last| last.id == work.id);
        Some(if is_last {
            output.clone()
        } else {
            String::new()
        })
    }

    pub(super) fn rehearsal(&self, situation: Situation, work: &Work) -> Rehearsal {
        let was_held = |attempt: &Entry<&Attempt>| attempt.data.end() == Some(&End::Held);
        let holds = match (work.role, work.task) {
            (_, Task::Model(_)) if self.reply.is_some() => false,
            _ if work.effect() != Effect::None => true,
            // A model is not paid for a prompt that lacks what a held pre command would have given.
            (_, Task::Model(_)) => {
                self.pre_output.is_none()
                    && situation.pre_attempts().any(|attempt| was_held(&attempt))
            }
            (Role::Check { draft }, _) => situation
                .journal
                .attempt(draft)
                .is_some_and(|draft| was_held(&draft)),
            _ => false,
        };
        Rehearsal {
            holds,
            previews: self.previews.0.clone(),
        }
    }
}
