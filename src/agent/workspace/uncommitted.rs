//! Handles the user's uncommitted work, in a workspace whose change apx applies.
//!
//! The agent must see that work: its input may be a pre command's file, an inbox or last night's
//! change. But git has no copy of it, so a change that would lose any of it is refused.

use super::patch::FileChange;
use super::{LFS, Workspace, copy, lfs};
use crate::agent::Guard;
use crate::error::{At, Result};
use crate::sys::git::Git;
use crate::sys::{files, tree};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// The file in apx's state folder that lists the object ids of files that only agents have written,
/// one per line.
const WRITTEN_BY_AGENTS: &str = "written-by-agents";
const MAX_REMEMBERED: usize = 20_000;

impl Workspace {
    /// Commits the project's files on top of HEAD, in the run's own repository. If they equal HEAD,
    /// no such repository is left behind.
    pub(super) fn commit_uncommitted_work(&self, guard: &Guard) -> Result<()> {
        let project = Git::within(&guard.source);
        let repository = self.copy();
        let format = project.line(&["rev-parse", "--show-object-format"])?;
        let own = copy::empty_repository(&repository, &format)?;
        let objects = project.path_of("objects")?;
        files::write_atomic(
            &repository.join("objects/info/alternates"),
            objects.as_os_str().as_encoded_bytes(),
            0o600,
        )?;
        // Start from the user's index, so that git need not read unchanged files.
        let index = repository.join("index");
        let users_index = project.path_of("index")?;
        if users_index.exists() {
            tree::copy(&users_index, &index).at("write", &index)?;
        }
        let git = project
            .with("GIT_INDEX_FILE", &index)
            .with("GIT_OBJECT_DIRECTORY", repository.join("objects"))
            .with_setting(lfs::STORAGE, &self.run_folder.join(LFS));

        let mut paths = git.paths(&[
            "ls-files",
            "-z",
            "--modified",
            "--others",
            "--exclude-standard",
        ])?;
        paths.extend(self.named_ignored_files(&git)?);
        paths.retain(|path| !guard.is_private(path));
        let (present, gone): (Vec<PathBuf>, Vec<PathBuf>) = paths
            .into_iter()
            .partition(|path| guard.source.join(path).symlink_metadata().is_ok());
        // If git lists a folder here, it is a nested repository, which is skipped.
        let present: Vec<PathBuf> = present
            .into_iter()
            .filter(|path| copy::is_a_file(&guard.source.join(path)))
            .collect();
        copy::require_within_limits(&guard.source, &present, copy::MAX_FILES)?;
        git.stage(&present, &gone)?;

        let tree = git.line(&["write-tree"])?;
        let head = project.line(&["rev-parse", "HEAD"])?;
        tree::remove(&index).at("remove", &index)?;
        if tree == project.line(&["rev-parse", &format!("{head}^{{tree}}")])? {
            return tree::remove(&repository).at("remove", &repository);
        }
        copy::commit_tree(&own, &tree, Some(&head))
    }

    /// Whether the run's repository holds uncommitted work on top of the user's HEAD, as opposed to
    /// a snapshot of an untracked project, or nothing.
    pub(super) fn has_uncommitted_work(&self) -> bool {
        self.copy().join("objects/info/alternates").exists()
    }

    /// Returns the files in which `changes` would lose a line that the user has not committed.
    pub(super) fn lost_work(
        &self,
        git: &Git,
        changes: &[FileChange],
        guard: &Guard,
    ) -> Result<Vec<PathBuf>> {
        if !self.has_uncommitted_work() {
            return Ok(Vec::new());
        }
        let unsaved =
            Git::within(&self.source).missing(changes.iter().filter_map(|change| change.before))?;
        let by_agents = written_by_agents(self.state_folder());
        let by_agents: HashSet<&str> = by_agents.lines().collect();
        let content = |id: &str| git.run(&["cat-file", "blob", id]);
        // A file that was only moved keeps its object id, so it is in this set.
        let results: HashSet<&str> = changes.iter().filter_map(|change| change.after).collect();
        let mut lost = Vec::new();
        for change in changes {
            let Some(before) = change
                .before
                .filter(|id| unsaved.contains(*id) && !by_agents.contains(id))
            else {
                continue;
            };
            let committed = content(&format!("HEAD^:{}", change.path.display())).ok();
            let path = self.seen_from_project(&change.path);
            // The routine may replace a never-committed file that `write_paths` names.
            let is_its_own =
                committed.is_none() && guard.is_named_for_writing(&path) && !change.deletes();
            if is_its_own || results.contains(before) {
                continue;
            }
            let keeps_it = match change.after {
                Some(after) => keeps_new_lines(
                    &committed.unwrap_or_default(),
                    &content(before)?,
                    &content(after)?,
                ),
                None => false,
            };
            if !keeps_it {
                lost.push(path);
            }
        }
        Ok(lost)
    }

    fn state_folder(&self) -> &Path {
        self.folder.ancestors().nth(2).unwrap_or(&self.folder)
    }
}

/// Whether `after` still has every line that `before` added to `committed`.
fn keeps_new_lines(committed: &[u8], before: &[u8], after: &[u8]) -> bool {
    fn count(text: &[u8]) -> HashMap<&[u8], usize> {
        let mut counts = HashMap::new();
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            *counts.entry(line.trim_ascii_end()).or_default() += 1;
        }
        counts
    }
    let (committed, after) = (count(committed), count(after));
    count(before).into_iter().all(|(line, times)| {
        let times_in = |counts: &HashMap<&[u8], usize>| counts.get(line).copied().unwrap_or(0);
        times_in(&after) + times_in(&committed) >= times
    })
}

fn written_by_agents(state: &Path) -> String {
    std::fs::read_to_string(state.join(WRITTEN_BY_AGENTS)).unwrap_or_default()
}

/// Remembers which changed files contain none of the user's uncommitted lines, so that a later run
/// may replace them.
pub fn remember_applied(state: &Path, project: &Git, changes: &[FileChange]) -> Result<()> {
    let unsaved = project.missing(changes.iter().filter_map(|change| change.before))?;
    let turn = std::fs::File::open(state).at("open", state)?;
    turn.lock().at("lock", state)?;
    let earlier = written_by_agents(state);
    let known: HashSet<&str> = earlier.lines().collect();
    let has_none = |change: &&FileChange| {
        change
            .before
            .is_none_or(|id| !unsaved.contains(id) || known.contains(id))
    };
    let newest_first = changes
        .iter()
        .filter(has_none)
        .filter_map(|change| change.after)
        .chain(earlier.lines());
    let lines: String = newest_first
        .take(MAX_REMEMBERED)
        .flat_map(|id| [id, "\n"])
        .collect();
    files::write_atomic(&state.join(WRITTEN_BY_AGENTS), lines.as_bytes(), 0o600)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_committed_line_may_go() {
        for (committed, before, after, is_kept) in [
            ("a\nb\n", "a\nb\nmine\n", "fixed\nb\nmine\n", true),
            ("a\nb\n", "a\nb\nmine\n", "a\nb\n", false),
            ("a\n", "a\nmine\n", "a\nmine, reworded\n", false),
            ("", "mine", "mine\nmore\n", true),
            ("", "mine\nmine\n", "mine\n", false),
            ("", "mine\n", "", false),
        ] {
            assert_eq!(
                keeps_new_lines(committed.as_bytes(), before.as_bytes(), after.as_bytes()),
                is_kept,
                "{after}"
            );
        }
    }
}
