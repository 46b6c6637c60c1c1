//! Computes the diff between a workspace and the commit that it started from.

use crate::agent::build_products::is_built;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::patch::{self, FileChange};
use super::{BASE, Workspace, copy, submodules, support};
use crate::agent::Guard;
use crate::agent::bounds;
use crate::error::{At, Result};
use crate::sys::git::{self, Git};
use crate::sys::tree;

const MAX_CHANGED_FILES: usize = 10_000;
/// The file in the workspace's folder that lists what git ignored before the agent's work.
const IGNORED_BEFORE: &str = "ignored";

pub struct Diff {
    pub commit: String,
    pub patch: Vec<u8>,
    /// The same patch with raw bytes, if `patch` contains an encoded binary file.
    pub unencoded: Option<Vec<u8>>,
    /// The Git LFS files that the patch points to.
    pub lfs_files: Vec<PathBuf>,
    /// The changed paths, relative to the project's root.
    pub paths: Vec<PathBuf>,
    /// A message, if the agent changed something that it was not allowed to.
    pub violation: Option<String>,
    pub notes: Vec<String>,
}

impl Workspace {
    /// Records the workspace, as `setup` and the pre commands left it, as the agent's starting
    /// point.
    pub fn take_baseline(&self, guard: &Guard) -> Result<Diff> {
        let checkout = self.checkout();
        self.link_readable_files(guard)?;
        for name in ["baseline.git", "apx.git"] {
            let copy = self.folder.join(name);
            tree::remove(&copy)
                .and_then(|()| tree::copy(&checkout.join(".git"), &copy))
                .at("write", &copy)?;
            // A setup such as husky's may have turned hooks on again.
            self.disable_user_hooks(&copy.join("config"))?;
        }
        let git = self.own_git()?;
        let submodules: Vec<PathBuf> = submodules(&git, "HEAD")?
            .into_iter()
            .map(|(path, _)| path)
            .collect();
        git.stage(&[], &submodules)?;
        let found = self.read_files(&git, &submodules)?;

        let scratch = self.scratch_git()?;
        scratch.run(&["read-tree", "HEAD"])?;
        scratch.stage(&[], &submodules)?;
        for path in submodules.iter().map(|path| path.display()) {
            if let Ok(files) = git.line(&["rev-parse", "--verify", &format!("{found}:{path}")]) {
                scratch.run(&["read-tree", &format!("--prefix={path}/"), &files])?;
            }
        }
        git.run(&["update-ref", BASE, &scratch.line(&["write-tree"])?])?;
        let ignored = git.ignored()?;
        self.note_ignored(&ignored)?;
        if self.has_check_or_approval {
            self.keep_prepared_files(&ignored)?;
        }
        self.diff_to(&git, &found)
    }

    /// Returns the run's whole change. `before` is the diff that the agent started from, and only
    /// what it has changed since then is checked against `guard`.
    pub fn take_diff(&self, before: &[u8], guard: &Guard) -> Result<Diff> {
        let git = self.own_git()?;
        let found = self.read_files(&git, &[])?;
        let mut diff = self.diff_to(&git, &found)?;
        diff.violation = self.violation(&git, &self.tree_of(before)?, &found, &diff, guard)?;
        let ignored = self.newly_ignored(&git)?;
        // Ignored files are not in the diff, but a post command in the workspace would see them.
        let mut protected: Vec<PathBuf> = ignored
            .iter()
            .map(|path| self.seen_from_project(path))
            .collect();
        protected.retain(|path| guard.is_protected(path) && !is_built(path));
        if !self.applies && diff.violation.is_none() && !protected.is_empty() {
            diff.violation = guard.violation(&protected);
        }
        if !ignored.is_empty() {
            diff.notes.push(format!(
                "new files that git ignores are no part of the change: {}",
                bounds::list_paths(&ignored)
            ));
        }
        Ok(diff)
    }

    /// Returns a message if the change from tree `from` to tree `to` is not allowed. `whole` is the
    /// run's change so far.
    fn violation(
        &self,
        git: &Git,
        from: &str,
        to: &str,
        whole: &Diff,
        guard: &Guard,
    ) -> Result<Option<String>> {
        let changed = git.paths(&["diff-tree", "-r", "-z", "--name-only", from, to])?;
        if changed.is_empty() {
            return Ok(None);
        }
        let named = |words: &str, paths: Vec<PathBuf>| {
            (!paths.is_empty()).then(|| format!("{words}: {}", bounds::list_paths(&paths)))
        };
        let from_project: Vec<PathBuf> = changed
            .iter()
            .map(|path| self.seen_from_project(path))
            .collect();
        let submodules = submodules(git, "HEAD")?;
        let is_in_submodule = |path: &&PathBuf| {
            submodules
                .iter()
                .any(|(submodule, _)| path.starts_with(submodule))
        };
        let in_submodules = changed.iter().filter(is_in_submodule).cloned().collect();
        let mut changes = patch::files(git, whole.unencoded.as_ref().unwrap_or(&whole.patch))?;
        let own: BTreeSet<&PathBuf> = changed.iter().collect();
        changes.retain(|change| own.contains(&change.path));
        let those = |is_one: fn(&FileChange) -> bool| {
            changes
                .iter()
                .filter(|change| is_one(change))
                .map(|change| change.path.clone())
                .collect()
        };
        let unignoring = if self.applies {
            those(ignores_less)
        } else {
            Vec::new()
        };
        let lost = named(
            "would lose work that is not committed",
            self.lost_work(git, &changes, guard)?,
        );
        Ok(named("changed files in a submodule", in_submodules)
            .or_else(|| guard.violation(&from_project))
            .or(named(
                "made a link to what git ignores",
                self.links_to_ignored_files(git, &changed, guard),
            ))
            .or(named(
                "changed files that git keeps encrypted",
                support::encrypted(git, &changed)?,
            ))
            .or(named(
                "set a filter or an encoding, which can hide a change",
                those(sets_a_filter),
            ))
            .or(named(
                "made git ignore less, which would show the next run your ignored files",
                unignoring,
            ))
            .or(lost.map(|words| words + "; commit that work first")))
    }

    /// Stages the checkout's files in apx's index, and returns their tree. `git add` is unsafe
    /// here, because it runs git inside any nested repository, with that repository's settings.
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
        let project = git.clone().in_folder(&checkout.join(&self.prefix));
        if checkout
            .join(&self.prefix)
            .canonicalize()
            .is_ok_and(|real| real == checkout.join(&self.prefix))
        {
            paths.extend(
                self.named_ignored_files(&project)?
                    .into_iter()
                    .map(|path| self.prefix.join(path)),
            );
        }
        // Always stage `.gitignore` and `.gitattributes`. One that ignores itself could hide new
        // files among the tracked ones, or hide a file's text.
        let mut folders = BTreeSet::from_iter(self.clear_tracked_folders(git)?);
        folders.extend(
            paths
                .iter()
                .flat_map(|path| path.ancestors().skip(1).map(PathBuf::from)),
        );
        let rules = folders
            .iter()
            .flat_map(|folder| [".gitignore", ".gitattributes"].map(|name| folder.join(name)));
        paths.extend(
            rules.filter(|rules| {
                checkout.join(rules).is_file() && !checkout.join(rules).is_symlink()
            }),
        );
        let counted: Vec<PathBuf> = paths
            .iter()
            .filter(|path| !uncounted.iter().any(|folder| path.starts_with(folder)))
            .cloned()
            .collect();
        copy::require_within_limits(&checkout, &counted, MAX_CHANGED_FILES)?;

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
        git.stage(&present, &gone)?;
        git.line(&["write-tree"])
    }

    fn diff_to(&self, git: &Git, tree: &str) -> Result<Diff> {
        let paths = git.paths(&["diff-tree", "-r", "-z", "--name-only", BASE, tree])?;
        // Use an empty work tree and index, so that no attribute can make git treat a text file as
        // binary.
        let nowhere = self.folder.join("empty");
        crate::sys::files::private_dir(&nowhere)?;
        let plain = Git::apart(&self.folder.join("apx.git"), &nowhere)
            .with("GIT_INDEX_FILE", nowhere.join("index"));
        let patch_as = |form| {
            plain.run(&[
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
            lfs_files: self.keep_lfs_files(&patch)?,
            commit: git.line(&["rev-parse", "HEAD"])?,
            patch,
            unencoded: is_encoded.then(|| patch_as("--text")).transpose()?,
            paths: paths
                .iter()
                .map(|path| self.seen_from_project(path))
                .collect(),
            violation: None,
            notes: Vec::new(),
        })
    }

    /// Returns the paths that have become ignored since the list was last saved, and saves it
    /// again.
    fn newly_ignored(&self, git: &Git) -> Result<Vec<PathBuf>> {
        let path = self.folder.join(IGNORED_BEFORE);
        let before = std::fs::read(&path).unwrap_or_default();
        let before: BTreeSet<&[u8]> = git::fields(&before).collect();
        let mut now = git.ignored()?;
        self.note_ignored(&now)?;
        now.retain(|path| !before.contains(path.as_os_str().as_encoded_bytes()));
        Ok(now)
    }

    fn note_ignored(&self, ignored: &[PathBuf]) -> Result<()> {
        let path = self.folder.join(IGNORED_BEFORE);
        std::fs::write(&path, git::path_list(ignored)).at("write", &path)
    }

    /// Makes a checkout path relative to the project. A path outside the project starts with `..`.
    pub(super) fn seen_from_project(&self, path: &Path) -> PathBuf {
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

fn sets_a_filter(change: &FileChange) -> bool {
    let converts =
        |line: &String| line.contains("filter") || line.contains("working-tree-encoding");
    change.path.ends_with(".gitattributes") && change.lines('+').iter().any(converts)
}

fn ignores_less(change: &FileChange) -> bool {
    if !change.path.ends_with(".gitignore") {
        return false;
    }
    let (added, removed) = (change.lines('+'), change.lines('-'));
    let is_a_rule = |line: &String| !line.trim().is_empty() && !line.starts_with(['#', '!']);
    added
        .iter()
        .any(|line| line.starts_with('!') && !removed.contains(line))
        || removed
            .iter()
            .any(|line| is_a_rule(line) && !added.contains(line))
}
