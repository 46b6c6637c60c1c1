//! The steps that make a workspace, record its diffs and apply its change. Also prepares the
//! workspace before any other step.

use std::io::Read;
use std::path::PathBuf;

use super::{RunningStep, StepNotes};
use crate::agent::workspace::apply::{self, PatchToApply};
use crate::agent::workspace::{Diff, Restore, Workspace};
use crate::agent::{Guard, bounds};
use crate::error::{At, Result, failed};
use crate::pipeline::{Cause, RawResult};
use crate::store::StoredOutput;
use crate::sys::task;

/// A Git LFS file larger than this is not searched for secrets.
const MAX_SEARCHED_FILE: u64 = 32 << 20;

#[derive(Clone)]
pub enum WorkspaceRequest {
    Checkout {
        workspace: Workspace,
        /// The commit on which the run's agent has already worked.
        pinned: Option<String>,
        /// The limits for the user's own folder, not for the workspace.
        guard: Guard,
    },
    Baseline {
        workspace: Workspace,
        guard: Guard,
    },
    Diff {
        workspace: Workspace,
        /// The diff on which the stage began.
        before: StoredOutput,
        guard: Guard,
    },
}

/// A recorded change, and where it goes.
#[derive(Clone)]
pub struct Application {
    pub diff: StoredOutput,
    /// The commit that the diff starts from.
    pub commit: String,
    pub files: Vec<String>,
    /// The agent's folder.
    pub root: PathBuf,
    pub run_folder: PathBuf,
    /// apx's state folder.
    pub state: PathBuf,
}

impl Application {
    /// Applies the change, and returns whether any of the project's files had to change.
    pub fn carry_out(&self) -> Result<bool> {
        let patch = read_patch(&self.diff)?;
        if patch.is_empty() {
            return Ok(false);
        }
        apply::apply(&PatchToApply {
            top: crate::agent::workspace::top_of(&self.root),
            root: &self.root,
            commit: &self.commit,
            patch: &patch,
            run_folder: &self.run_folder,
            state: &self.state,
        })
    }

    pub(super) async fn perform(
        &self,
        step: &RunningStep,
        findings: &mut StepNotes,
    ) -> Result<RawResult, Cause> {
        if step.is_previewed() {
            return Ok(RawResult::Previewed);
        }
        let application = self.clone();
        let applied = task::off_thread(move || application.carry_out()).await;
        if !applied.map_err(|error| Cause::from(error).after("failed: "))? {
            findings
                .notes
                .push("the project already had this change".into());
        }
        findings.changed.clone_from(&self.files);
        Ok(RawResult::Done)
    }
}

/// What a step that works in a workspace needs done first.
pub struct Preparation {
    pub workspace: Workspace,
    pub restore: Option<(StoredOutput, Restore)>,
    /// The previous step was a check, so any files that the restore puts back get a warning.
    pub follows_a_check: bool,
}

/// Reads a stored diff. Fails if it has changed, so that only the checked bytes are ever used.
pub fn read_patch(diff: &StoredOutput) -> Result<Vec<u8>> {
    if !diff.is_intact()? {
        return Err(failed!(
            "the diff is no longer what was recorded; start a new run"
        ));
    }
    let mut patch = Vec::new();
    diff.open()?
        .read_to_end(&mut patch)
        .at("read", &diff.path)?;
    Ok(patch)
}

impl Preparation {
    /// Restores the workspace's files if needed, and returns any warning for the step's record.
    pub(super) fn carry_out(self) -> Result<Option<String>> {
        self.workspace.require_present()?;
        let Some((diff, how)) = &self.restore else {
            return Ok(None);
        };
        let changed = self.workspace.restore(&read_patch(diff)?, *how)?;
        let is_notable = self.follows_a_check && !changed.is_empty();
        Ok(is_notable.then(|| {
            format!(
                "warning: a check had changed files, which were put back: {}",
                bounds::list_paths(&changed)
            )
        }))
    }
}

impl WorkspaceRequest {
    pub(super) async fn perform(
        &self,
        step: &RunningStep,
        findings: &mut StepNotes,
    ) -> Result<RawResult, Cause> {
        if step.is_previewed() {
            return Ok(RawResult::Previewed);
        }
        let request = self.clone();
        let done = task::off_thread(move || request.carry_out()).await;
        let diff = done.map_err(|error| Cause::from(error).after("failed: "))?;
        let mask = &step.context.mask;
        step.scope.output.write(&diff.patch);
        findings.changed = diff
            .paths
            .iter()
            .map(|path| mask.text(&path.to_string_lossy()))
            .collect();
        findings.notes.extend(diff.notes);
        findings.commit = Some(diff.commit);
        // Refuse a change that holds a secret. The stored diff would be masked, and so would no
        // longer match the change.
        let small_lfs_files = diff.lfs_files.iter().filter(|path| {
            path.metadata()
                .is_ok_and(|file| file.len() <= MAX_SEARCHED_FILE)
        });
        let contents = small_lfs_files.filter_map(|path| std::fs::read(path).ok());
        let secret = std::iter::once(diff.unencoded.unwrap_or(diff.patch))
            .chain(contents)
            .find_map(|bytes| mask.found_in(String::from_utf8_lossy(&bytes).as_ref()))
            .map(|name| {
                format!("holds the value of the secret {name}, so the change goes no further")
            });
        match diff
            .violation
            .map(|violation| format!("shows that the agent {violation}"))
            .or(secret)
        {
            Some(violation) => Err(Cause::new(
                crate::pipeline::CauseKind::ProtectedChange,
                violation,
            )),
            None => Ok(RawResult::Done),
        }
    }

    fn carry_out(self) -> Result<Diff> {
        match self {
            Self::Checkout {
                workspace,
                pinned,
                guard,
            } => {
                let commit = workspace.make(pinned.as_deref(), &guard)?;
                Ok(Diff {
                    notes: vec![format!("on commit {commit:.12}")],
                    commit,
                    patch: Vec::new(),
                    unencoded: None,
                    lfs_files: Vec::new(),
                    paths: Vec::new(),
                    violation: None,
                })
            }
            Self::Baseline { workspace, guard } => workspace.take_baseline(&guard.complete()?),
            Self::Diff {
                workspace,
                before,
                mut guard,
            } => {
                guard.protect_all_routines();
                workspace.take_diff(&read_patch(&before)?, &guard)
            }
        }
    }
}
