//! What a step is told about its workspace, its sandbox and its agent's limits.

use crate::agent::Guard;
use crate::agent::sandbox::Limits;
use crate::agent::workspace::Restore;
use crate::pipeline::workspace::Files;
use crate::pipeline::{Journal, Role, Run, Seq, Task, Work};
use crate::routine::AgentSpec;
use crate::routine::Runtime;
use crate::runner::context::RunContext;
use crate::runner::workspace::folder;
use crate::settings::sources;
use crate::steps::workspace::{Preparation, WorkspaceRequest};
use crate::store::StoredOutput;
use crate::text::shell;

impl RunContext<'_> {
    /// Returns the agent's limits for the folder that it works in, which may be a workspace.
    pub fn guard(&self, agent: Option<&AgentSpec>) -> Guard {
        let guard = self.guard_in_place(agent);
        match &self.workspace {
            Some(workspace) => {
                let root = workspace.counterpart(&guard.source);
                guard.in_workspace(root)
            }
            None => guard,
        }
    }

    /// Returns the agent's limits for the user's own folder.
    pub fn guard_in_place(&self, agent: Option<&AgentSpec>) -> Guard {
        let home = &self.runner.home;
        let projects = self.runner.store.read().projects(home).unwrap_or_default();
        Guard::new(
            &self.project,
            &self.routine,
            agent,
            &self.settings.config,
            home,
        )
        .among(projects)
    }

    /// Returns the sandbox for a step that runs an agent's commands or its code. `None` for any
    /// other step, or if the routine turns the sandbox off.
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

    /// Builds the request for a checkout, a baseline or a diff. `None` for any other task.
    pub fn workspace_request(
        &self,
        journal: &Journal,
        work: &Work,
        run: &Run,
    ) -> Option<WorkspaceRequest> {
        let workspace = self.workspace.clone()?;
        match work.task {
            Task::Checkout => Some(WorkspaceRequest::Checkout {
                workspace,
                pinned: journal
                    .baseline_in_use()
                    .and_then(|baseline| baseline.data.outcome.as_ref()?.commit.clone()),
                guard: self.guard_in_place(None),
            }),
            Task::Baseline => Some(WorkspaceRequest::Baseline {
                workspace,
                guard: self.guard(self.routine.agents().next()),
            }),
            Task::Diff(spec) => Some(WorkspaceRequest::Diff {
                workspace,
                before: self.stored_diff(journal, run, work.so_far.diff),
                guard: self.guard(spec.tools.as_ref()),
            }),
            _ => None,
        }
    }
}
