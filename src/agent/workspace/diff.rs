//! What a workspace holds, against the commit that it began on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::checkout::QUIET;
use super::{BASE, Workspace, copy, submodules};
use crate::agent::Guard;
use crate::agent::bounds::{self, Bounds};
use crate::error::{At, Result};
use crate::sys::git::{self, Git};
use crate::sys::tree;

const MAX_CHANGED_FILES: usize = 10_000;
/// In the workspace's folder: what git ignored before the agent's work.
const IGNORED_BEFORE: &str = "ignored";

pub struct Diff {
    pub commit: String,
    pub patch: Vec<u8>,
    /// If the patch has a binary file, which it encodes: the same with every byte as it is.
    pub unencoded: Option<Vec<u8>>,
    /// From the project's root.
    pub paths: Vec<PathBuf>,
    /// What the agent changed that it was not allowed to.
    pub offence: Option<String>,
    pub notes: Vec<String>,
}

impl Workspace {
    /// Takes the workspace, as `setup` and the pre commands left it, for where the agent begins.
    pub fn take_baseline(&self) -> Result<Diff> {
        let checkout = self.checkout();
        for name in ["baseline.git", "apx.git"] {
            let copy = self.folder.join(name);
            tree::remove(&copy)
                .and_then(|()| tree::copy(&checkout.join(".git"), &copy))
                .at("write", &copy)?;
            // A setup such as husky's may have turned hooks on again.
            for (key, value) in QUIET {
                Git::within(&self.folder).run(&[
                    "config",
                    "--file",
                    &format!("{name}/config"),
                    key,
                    value,
                ])?;
            }
        }
        let git = self.own_git()?;
        let submodules: Vec<PathBuf> = submodules(&git, "HEAD")?
            .into_iter()
            .map(|(path, _)| path)
            .collect();
        let forget_submodules = |git: &Git| {
            git.feed(
                &["update-index", "--force-remove", "-z", "--stdin"],
                &git::path_list(&submodules),
            )
        };
        forget_submodules(&git)?;
        let found = self.read_files(&git, &submodules)?;

        let scratch = self.scratch_git()?;
        scratch.run(&["read-tree", "HEAD"])?;
        forget_submodules(&scratch)?;
        for path in submodules.iter().map(|path| path.display()) {
            if let Ok(files) = git.line(&["rev-parse", "--verify", &format!("{found}:{path}")]) {
                scratch.run(&["read-tree", &format!("--prefix={path}/"), &files])?;
            }
        }
        git.run(&["update-ref", BASE, &scratch.line(&["write-tree"])?])?;
        self.newly_ignored(&git)?;
        self.diff_to(&git, &found)
    }

    /// `before` is the diff on which the agent began. The bounds are for what it has changed since.
    pub fn take_diff(&self, before: &[u8], guard: &Guard) -> Result<Diff> {
        let git = self.own_git()?;
        let found = self.read_files(&git, &[])?;
        let mut diff = self.diff_to(&git, &found)?;
        let own = git.paths(&[
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            &self.tree_of(before)?,
            &found,
        ])?;
        let submodules = submodules(&git, "HEAD")?;
        let is_in_submodule = |path: &&PathBuf| {
            submodules
                .iter()
                .any(|(submodule, _)| path.starts_with(submodule))
        };
        let in_submodules: Vec<PathBuf> = own.iter().filter(is_in_submodule).cloned().collect();
        let own: Vec<PathBuf> = own
            .iter()
            .map(|path| self.seen_from_project(path))
            .collect();
        diff.offence = match &in_submodules[..] {
            [] => guard.offence(&own, Bounds::of(guard)),
            paths => Some(format!(
                "changed files in a submodule: {}",
                bounds::some_of(paths)
            )),
        };
        if let ignored @ [_, ..] = &self.newly_ignored(&git)?[..] {
            diff.notes.push(format!(
                "new files that git ignores are no part of the change: {}",
                bounds::some_of(ignored)
            ));
        }
        Ok(diff)
    }

    /// Brings apx's index up to the files, and gives their tree. `git add` would not do: it runs
    /// git inside any repository that it finds, on that one's settings.
    fn read_files(&self, git: &Git, uncounted: &[PathBuf]) -> Result<String> {
        let checkout = self.checkout();
        let list = || {
            git.paths(&[
                "ls-files",
                "-z",
                "--modified",
                "--others",
                "--exclude-standard",
            ])
        };
        let is_repository = |path: &&PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let mut paths = list()?;
        while let Some(repository) = paths.iter().find(is_repository) {
            let inner = checkout.join(repository).join(".git");
            inner
                .symlink_metadata()
                .and_then(|_| tree::remove(&inner))
                .at("remove", &inner)?;
            paths = list()?;
        }
        // A .gitignore that ignores itself could hide files among the tracked ones.
        let rules = self
            .clear_tracked_folders(git)?
            .into_iter()
            .map(|folder| folder.join(".gitignore"));
        paths.extend(rules.filter(|rules| checkout.join(rules).is_file()));
        let counted: Vec<PathBuf> = paths
            .iter()
            .filter(|path| !uncounted.iter().any(|folder| path.starts_with(folder)))
            .cloned()
            .collect();
        copy::require_within_limits(&checkout, &counted, MAX_CHANGED_FILES)?;

        // What is gone leaves first, since a file or a link may now stand where its folder was.
        let is_there = |path: &PathBuf| {
            let full = checkout.join(path);
            let is_behind_a_link = full
                .parent()
                .is_none_or(|folder| folder.canonicalize().ok().as_deref() != Some(folder));
            !is_behind_a_link
                && full
                    .symlink_metadata()
                    .is_ok_and(|metadata| metadata.is_file() || metadata.is_symlink())
        };
        let (present, gone): (Vec<PathBuf>, Vec<PathBuf>) = paths.into_iter().partition(is_there);
        git.feed(
            &["update-index", "--force-remove", "-z", "--stdin"],
            &git::path_list(&gone),
        )?;
        git.feed(
            &["update-index", "--add", "--replace", "-z", "--stdin"],
            &git::path_list(&present),
        )?;
        git.line(&["write-tree"])
    }

    fn diff_to(&self, git: &Git, tree: &str) -> Result<Diff> {
        let paths = git.paths(&["diff-tree", "-r", "-z", "--name-only", BASE, tree])?;
        let patch_as = |form| {
            git.run(&[
                "diff-tree",
                "-r",
                "--patch",
                form,
                "--full-index",
                BASE,
                tree,
            ])
        };
        let patch = patch_as("--binary")?;
        let is_encoded = patch
            .split(|byte| *byte == b'\n')
            .any(|line| line == b"GIT binary patch");
        Ok(Diff {
            commit: git.line(&["rev-parse", "HEAD"])?,
            patch,
            unencoded: is_encoded.then(|| patch_as("--text")).transpose()?,
            paths: paths
                .iter()
                .map(|path| self.seen_from_project(path))
                .collect(),
            offence: None,
            notes: Vec::new(),
        })
    }

    /// What git ignores now, and did not when this was last asked.
    fn newly_ignored(&self, git: &Git) -> Result<Vec<PathBuf>> {
        let path = self.folder.join(IGNORED_BEFORE);
        let before = std::fs::read(&path).unwrap_or_default();
        let before: BTreeSet<&[u8]> = git::fields(&before).collect();
        let mut now = git.ignored()?;
        std::fs::write(&path, git::path_list(&now)).at("write", &path)?;
        now.retain(|path| !before.contains(path.as_os_str().as_encoded_bytes()));
        Ok(now)
    }

    /// A path outside the project begins with `..`.
    fn seen_from_project(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.prefix) {
            Ok(inner) if inner != Path::new("") => inner.into(),
            _ => self
                .prefix
                .iter()
                .map(|_| Path::new(".."))
                .chain([path])
                .collect(),
        }
    }
}
