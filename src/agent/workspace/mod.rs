//! A run's own checkout. Its folder holds:
//!
//! - `checkout/`, where the run's steps work, with a `.git` that they are free to change;
//! - `baseline.git`, that `.git` as it was before the agent, which is put back before later steps;
//! - `apx.git`, through which apx reads and writes the checkout's files. So apx never runs git on
//!   settings that an agent could have written;
//! - `prepared/`, the ignored files as they were before the agent, for the final checks;
//! - `hooks/` and `lfs/`, which let a push upload its Git LFS files.

pub mod apply;
mod checkout;
mod copy;
mod diff;
mod ignored_files;
mod lfs;
mod patch;
mod restore;
pub mod support;
mod uncommitted;

use crate::routine::Routine;
use std::path::{Path, PathBuf};

use crate::error::{At, Result, failed};
use crate::sys::git::{self, Git};
use crate::sys::tree;

pub use copy::plain_repository;
pub use diff::Diff;
pub use restore::Restore;

/// The ref in `apx.git` for the starting commit's tree, with each submodule as plain files.
const BASE: &str = "refs/apx/base";
/// The file in `baseline.git` that holds its settings without remotes or credentials.
const PLAIN_CONFIG: &str = "config.plain";
/// The repository in a run's folder that holds the project's files as the run found them. It exists
/// only if the run needs files that the user's repository lacks.
pub const COPY: &str = "project.git";
/// The folder in a run's folder that holds the Git LFS files of its change.
pub const LFS: &str = "lfs";

const COMMIT_IS_GONE: &str =
    "the commit that this run began on is not in the project; start a new run";

#[derive(Clone)]
pub struct Workspace {
    folder: PathBuf,
    /// The top level of the user's repository, or the project's root if there is no repository.
    source: PathBuf,
    /// The project's path relative to `source`.
    prefix: PathBuf,
    /// The run's own folder, which outlasts the workspace.
    run_folder: PathBuf,
    /// Whether apx applies the change to the project. If so, the workspace includes the user's
    /// uncommitted work, which the change must not lose.
    applies: bool,
    /// The `write_paths` of all stages, if apx applies the change. Files in ignored locations that
    /// they name are part of the change.
    write_paths: Vec<String>,
    /// Whether a check or an approval follows the agent. If so, the ignored files are saved, to be
    /// restored for it.
    has_check_or_approval: bool,
}

/// Returns the folder that the paths in a project's diffs are relative to.
pub fn top_of(root: &Path) -> &Path {
    git::top_of(root).unwrap_or(root)
}

impl Workspace {
    /// Describes a workspace for the user's folder `root`. Nothing is created on disk yet.
    pub fn new(folder: PathBuf, run_folder: PathBuf, root: &Path, routine: &Routine) -> Self {
        let source = top_of(root);
        let mut write_paths = Vec::new();
        if routine.applies_its_change() {
            write_paths.extend(routine.agents().flat_map(|agent| agent.write_paths.clone()));
        }
        Self {
            folder,
            source: source.into(),
            prefix: root.strip_prefix(source).unwrap_or(Path::new("")).into(),
            run_folder,
            applies: routine.applies_its_change(),
            write_paths,
            has_check_or_approval: routine.has_shell_checks()
                || (routine.approval.is_some() && !routine.applies_its_change()),
        }
    }

    fn copy(&self) -> PathBuf {
        self.run_folder.join(COPY)
    }

    /// Returns the object folders outside the checkout that its git needs to read.
    pub fn borrowed_folders(&self) -> Vec<PathBuf> {
        // Read the baseline's alternates file, because the agent can rewrite the checkout's.
        let list =
            std::fs::read_to_string(self.folder.join("baseline.git/objects/info/alternates"));
        let objects: Vec<PathBuf> = list
            .unwrap_or_default()
            .lines()
            .map(PathBuf::from)
            .collect();
        let of_lfs = objects
            .iter()
            .map(|folder| folder.with_file_name("lfs").join("objects"));
        of_lfs.chain(objects.clone()).collect()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn checkout(&self) -> PathBuf {
        self.folder.join("checkout")
    }

    /// Maps a path in the user's folder to the same path in the checkout.
    pub fn counterpart(&self, path: &Path) -> PathBuf {
        let inner = path.strip_prefix(&self.source).unwrap_or(&self.prefix);
        self.checkout()
            .components()
            .chain(inner.components())
            .collect()
    }

    pub fn require_present(&self) -> Result<()> {
        if self.folder.is_dir() {
            Ok(())
        } else {
            Err(failed!(
                "the run's workspace is gone; start a new run, or take its change with `apx run \
             apply`"
            ))
        }
    }

    /// Returns a git for `apx.git` and the checkout. Recreates the checkout's folder if a step
    /// removed or replaced it.
    fn own_git(&self) -> Result<Git> {
        let repository = self.folder.join("apx.git");
        let checkout = self.checkout();
        if !checkout
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_dir())
        {
            tree::remove(&checkout)
                .and_then(|()| std::fs::create_dir(&checkout))
                .at("create", &checkout)?;
        }
        // A killed git may have left stale locks. Removing them is safe, since only this run's
        // runner works here.
        for lock in ["index.lock", "scratch.lock"] {
            let _ = std::fs::remove_file(repository.join(lock));
        }
        Ok(Git::apart(&repository, &checkout))
    }

    /// Like `own_git`, but with a scratch index, for building a tree without touching the files.
    fn scratch_git(&self) -> Result<Git> {
        Ok(self
            .own_git()?
            .with("GIT_INDEX_FILE", self.folder.join("apx.git/scratch")))
    }

    /// Returns the tree that results from applying a recorded diff to the base.
    fn tree_of(&self, patch: &[u8]) -> Result<String> {
        let git = self.scratch_git()?;
        git.run(&["read-tree", BASE])?;
        if !patch.is_empty() {
            git.feed(&["apply", "--cached", "--whitespace=nowarn"], patch)?;
        }
        git.line(&["write-tree"])
    }

    /// Removes any nested `.git` from the folders that contain tracked files, since a later command
    /// would run its hooks. Returns those folders, including the top level.
    fn clear_tracked_folders(&self, git: &Git) -> Result<Vec<PathBuf>> {
        let files = git.paths(&["ls-files", "-z"])?;
        let mut folders: std::collections::BTreeSet<&Path> = files
            .iter()
            .flat_map(|file| file.ancestors().skip(1))
            .collect();
        folders.extend(self.prefix.ancestors());
        let checkout = self.checkout();
        folders.retain(|folder| {
            checkout
                .join(folder)
                .canonicalize()
                .is_ok_and(|real| real == checkout.join(folder))
        });
        for folder in folders.iter().filter(|folder| folder.parent().is_some()) {
            let inner = checkout.join(folder).join(".git");
            tree::remove(&inner).at("remove", &inner)?;
        }
        Ok(folders.into_iter().map(Into::into).collect())
    }
}

/// Each submodule of a commit, with the commit that it is at.
fn submodules(git: &Git, commit: &str) -> Result<Vec<(PathBuf, String)>> {
    let listed = git.run(&["ls-tree", "-r", "-z", "-d", "--full-tree", commit])?;
    let read = |entry: &[u8]| {
        let (commit, path) = str::from_utf8(entry)
            .ok()?
            .strip_prefix("160000 commit ")?
            .split_once('\t')?;
        Some((path.into(), commit.into()))
    };
    Ok(git::fields(&listed).filter_map(read).collect())
}
