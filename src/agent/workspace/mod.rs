//! A run's own checkout. Its folder holds:
//!
//! - `checkout/`, where the run's steps work, with a `.git` that is theirs to spoil;
//! - `baseline.git`, that `.git` as it was before the agent, which is put back before later steps;
//! - `apx.git`, through which apx reads and writes the checkout's files. So apx never runs git on
//!   settings that an agent could have written;
//! - `prepared/`, the ignored files as they were before the agent, for the last checks;
//! - `hooks/` and `lfs/`, by which a push takes its Git LFS files along.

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

/// In `apx.git`: the starting commit's tree, with each submodule as plain files.
const BASE: &str = "refs/apx/base";
/// In `baseline.git`: its settings without remotes or credentials.
const PLAIN_CONFIG: &str = "config.plain";
/// In a run's folder: the repository that has the project's files as the run found them, where the
/// user's own has not.
pub const COPY: &str = "project.git";
/// In a run's folder: the Git LFS files of its change.
pub const LFS: &str = "lfs";

const COMMIT_IS_GONE: &str =
    "the commit that this run began on is not in the project; start a new run";

#[derive(Clone)]
pub struct Workspace {
    folder: PathBuf,
    /// The top of the user's repository, or else their project.
    source: PathBuf,
    /// From the top to the project.
    prefix: PathBuf,
    /// The run's own folder, which outlasts the workspace.
    run_folder: PathBuf,
    /// It stands in for the project, to which apx applies its change. So it has the user's
    /// uncommitted work, which the change must not lose.
    applies: bool,
    /// The `write_paths` of all stages. What git ignores in a place that they name is a part of a
    /// change that apx applies.
    write_paths: Vec<String>,
    /// A check or an approval follows the agent, so the ignored files will be put back.
    is_judged: bool,
}

/// The folder from which the paths in a project's diffs start.
pub fn top_of(root: &Path) -> &Path {
    git::top_of(root).unwrap_or(root)
}

impl Workspace {
    /// `root` is the folder of the user's that it stands for. Nothing is made yet.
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
            is_judged: routine.has_shell_checks()
                || (routine.approval.is_some() && !routine.applies_its_change()),
        }
    }

    fn copy(&self) -> PathBuf {
        self.run_folder.join(COPY)
    }

    /// The folders of the user's and of the run's from which the checkout's git reads.
    pub fn borrowed_folders(&self) -> Vec<PathBuf> {
        // The agent can rewrite the checkout's own list of them.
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

    /// The place in the checkout that stands for one of the user's.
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

    /// apx's own view of the checkout, which is made a folder again if a step took it away.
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
        // A kill may have left them. Only the run's own runner works here.
        for lock in ["index.lock", "scratch.lock"] {
            let _ = std::fs::remove_file(repository.join(lock));
        }
        Ok(Git::apart(&repository, &checkout))
    }

    /// The same repository, for building a tree without touching the files.
    fn scratch_git(&self) -> Result<Git> {
        Ok(self
            .own_git()?
            .with("GIT_INDEX_FILE", self.folder.join("apx.git/scratch")))
    }

    /// The tree that a recorded diff stands for.
    fn tree_of(&self, patch: &[u8]) -> Result<String> {
        let git = self.scratch_git()?;
        git.run(&["read-tree", BASE])?;
        if !patch.is_empty() {
            git.feed(&["apply", "--cached", "--whitespace=nowarn"], patch)?;
        }
        git.line(&["write-tree"])
    }

    /// The folders that hold a file of the index, the top among them. Any repository that a step
    /// has made in one is removed, since a later command would run its hooks.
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
