//! Where workspaces lie, what a step is told about its own, and when they go.

use crate::agent::sandbox::Limits;
use crate::routine::Runtime;
use crate::settings::sources;
use crate::text::shell;
use std::path::PathBuf;

use super::setup::Setup;
use crate::agent::workspace::{COPY, Restore};
use crate::error::Result;
use crate::pipeline::workspace::{Files, is_needed};
use crate::pipeline::{Journal, Role, Run, RunId, Seq, Status, Task, Work};
use crate::steps::workspace::{Application, Preparation, Request};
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

/// `diff` is the entry of a change that has passed its checks, and `root` the agent's folder.
pub fn application(
    db: &Db,
    journal: &Journal,
    run: RunId,
    diff: Seq,
    root: PathBuf,
) -> Option<Application> {
    let outcome = journal.attempt(diff)?.data.outcome.as_ref()?;
    Some(Application {
        diff: db.stored_output(run, &journal.output(diff)?),
        commit: outcome.commit.clone()?,
        files: outcome.changed.clone(),
        root,
        run_folder: db.run_dir(run),
        state: db.folder().into(),
    })
}

impl Setup<'_> {
    /// For a step that runs an agent's commands or its code, unless the routine does without.
    pub fn sandbox_limits(&self, work: &Work, run: &Run) -> Option<Limits> {
        let (agent, line) = match (work.role, work.task) {
            (Role::Handler, Task::Model(spec)) => {
                let agent = spec.tools.as_ref().filter(|agent| agent.runs_commands())?;
                let line = match &agent.runtime {
                    Some(Runtime::Command(line)) => line,
                    _ => "",
                };
                (agent, line)
            }
            (Role::Check { .. }, Task::Shell { line, .. }) if self.routine.has_writing_agent() => {
                (self.routine.agents().last()?, line)
            }
            _ => return None,
        };
        if !agent.sandbox {
            return None;
        }
        let cwd = sources::cwd(&self.project, &self.routine);
        let mut guard = self.guard(Some(agent));
        // A check may look at what any stage wrote.
        guard.write_paths = self
            .routine
            .agents()
            .flat_map(|agent| agent.write_paths.clone())
            .collect();
        Some(Limits {
            folder: folder(self.store.read(), run.id).join("sandbox"),
            guard,
            workspace: self.workspace.clone(),
            hosts: agent.hosts.clone(),
            scripts: shell::scripts(line)
                .iter()
                .map(|script| cwd.join(script))
                .collect(),
            shared_folder: self.folder.join("work"),
            apx: self.runner.binary.folder.join("apx"),
        })
    }

    fn stored_diff(&self, journal: &Journal, run: &Run, diff: Option<Seq>) -> StoredOutput {
        match diff.and_then(|diff| journal.output(diff)) {
            Some(diff) => self.store.read().stored_output(run.id, &diff),
            None => StoredOutput::inline(""),
        }
    }

    pub fn preparation(&self, journal: &Journal, work: &Work, run: &Run) -> Option<Preparation> {
        if matches!(work.task, Task::Checkout | Task::Apply) {
            return None;
        }
        let workspace = self.workspace_of(work.role)?;
        let restore = match journal.files_for(work, &self.routine) {
            Files::AsTheyAre => None,
            Files::Restored { diff, leftovers } => {
                let without_remotes = matches!(work.role, Role::Handler | Role::Check { .. });
                Some((
                    self.stored_diff(journal, run, Some(diff)),
                    Restore {
                        leftovers,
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
                guard: self.guard_in_place(None),
            }),
            Task::Baseline => Some(Request::Baseline {
                workspace,
                guard: self.guard(self.routine.agents().next()),
            }),
            Task::Diff(spec) => Some(Request::Diff {
                workspace,
                before: self.stored_diff(journal, run, work.so_far.diff),
                guard: self.guard(spec.tools.as_ref()),
            }),
            _ => None,
        }
    }
}
