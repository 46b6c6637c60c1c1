//! Where workspaces lie, what a step is told about its own, and when they go.

use std::path::PathBuf;

use super::setup::Setup;
use crate::agent::workspace::{COPY, Restore};
use crate::error::Result;
use crate::pipeline::workspace::{Files, is_needed};
use crate::pipeline::{Journal, Role, Run, RunId, Seq, Status, Task, Work};
use crate::steps::workspace::{Preparation, Request};
use crate::store::{Db, StoredOutput};
use crate::sys::{files, task, tree};

fn all(db: &Db) -> PathBuf {
    files::real(db.folder()).join("workspaces")
}

pub fn folder(db: &Db, run: RunId) -> PathBuf {
    all(db).join(run.to_string())
}

/// Removes each workspace that its run no longer needs, and any that a crash left.
pub async fn sweep(db: &Db) -> Result<()> {
    let mut unneeded = Vec::new();
    for entry in std::fs::read_dir(all(db)).into_iter().flatten().flatten() {
        let Ok(id) = entry.file_name().to_string_lossy().parse() else {
            unneeded.push(entry.path());
            continue;
        };
        if let Some(run) = db.find_run(id)? {
            if is_needed(&db.record(id)?, !db.problems_of_run(id)?.is_empty()) {
                continue;
            }
            if matches!(run.status(), Status::Ok | Status::Skipped) {
                unneeded.push(db.run_dir(id).join(COPY));
            }
        }
        // A retry may make a new one under the same name while this one is being removed.
        let aside = entry.path().with_extension(crate::sys::random::token()?);
        unneeded.extend(std::fs::rename(entry.path(), &aside).ok().map(|()| aside));
    }
    if unneeded.is_empty() {
        return Ok(());
    }
    task::off_thread(move || {
        for folder in unneeded {
            let _ = tree::remove(&folder);
        }
        Ok(())
    })
    .await
}

impl Setup<'_> {
    fn stored_diff(&self, journal: &Journal, run: &Run, diff: Option<Seq>) -> StoredOutput {
        match diff.and_then(|diff| journal.output(diff)) {
            Some(diff) => self.store.read().stored_output(run.id, &diff),
            None => StoredOutput::inline(""),
        }
    }

    pub fn preparation(&self, journal: &Journal, work: &Work, run: &Run) -> Option<Preparation> {
        let workspace = self
            .workspace_of(work.role)
            .filter(|_| !matches!(work.task, Task::Checkout))?;
        let restore = match journal.files_for(work) {
            Files::AsTheyAre => None,
            Files::Restored {
                diff,
                keeps_new_files,
            } => {
                let without_remotes =
                    matches!(work.task, Task::Model(spec) if spec.runtime().is_none());
                Some((
                    self.stored_diff(journal, run, Some(diff)),
                    Restore {
                        keeps_new_files,
                        without_remotes,
                    },
                ))
            }
        };
        let last_shell = journal.attempts().rfind(|attempt| {
            attempt.data.intent.command.is_some() || attempt.data.intent.role == Role::Handler
        });
        let follows_a_check =
            last_shell.is_some_and(|last| matches!(last.data.intent.role, Role::Check { .. }));
        Some(Preparation {
            workspace: workspace.clone(),
            restore,
            follows_a_check,
        })
    }

    /// `None` if the task is not one of a workspace's own.
    pub fn workspace_request(&self, journal: &Journal, work: &Work, run: &Run) -> Option<Request> {
        let workspace = self.workspace.clone()?;
        match work.task {
            Task::Checkout => Some(Request::Checkout {
                workspace,
                pinned: journal
                    .baseline_in_use()
                    .and_then(|baseline| baseline.data.outcome.as_ref()?.commit.clone()),
                copy: self.folder.join(COPY),
                guard: self.guard(Role::Items, None),
            }),
            Task::Baseline => Some(Request::Baseline(workspace)),
            Task::Diff(spec) => Some(Request::Diff {
                workspace,
                before: self.stored_diff(journal, run, work.so_far.diff),
                guard: self.guard(work.role, spec.tools.as_ref()),
                project: self.project.clone(),
                routine: run.routine.clone(),
            }),
            _ => None,
        }
    }
}
