//! Handles the files in a workspace that git ignores. They are not part of the change, so the final
//! checks must see them as they were before the agent ran.

use super::Workspace;
use crate::agent::Guard;
use crate::error::{At, Result};
use crate::sys::git::{self, Git};
use crate::sys::{files, tree};
use crate::text::glob::{self, Paths};
use std::path::{Path, PathBuf};

impl Workspace {
    fn prepared(&self) -> PathBuf {
        self.folder.join("prepared")
    }

    /// Lists the files in ignored locations that `write_paths` names, such as `drafts`. Ignored
    /// build output in a tracked folder such as `src` is not listed. `git` must run in the
    /// project's root.
    pub(super) fn named_ignored_files(&self, git: &Git) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for pattern in self
            .write_paths
            .iter()
            .filter(|pattern| !glob::is_everything(pattern))
        {
            let example = pattern.replace(['*', '?'], "x");
            let examples = [PathBuf::from(&example), Path::new(&example).join("x")];
            let check = ["check-ignore", "--no-index", "-z", "--stdin"];
            if git.feed(&check, &git::path_list(&examples)).is_err() {
                continue;
            }
            let place = Path::new(".").join(glob::fixed_part(pattern));
            let listed = git.paths(&[
                "ls-files",
                "-z",
                "--others",
                "--ignored",
                "--exclude-standard",
                "--",
                &place.to_string_lossy(),
            ])?;
            let named = Paths::new([pattern.as_str()]);
            found.extend(listed.into_iter().filter(|path| {
                named.covers(path)
                    && path
                        .iter()
                        .all(|part| !crate::agent::build_products::is_tool_folder(part.as_ref()))
            }));
        }
        Ok(found)
    }

    /// Adds a symlink to the checkout for each project file that `read_paths` names and the
    /// checkout lacks. The sandbox mounts the targets read-only.
    pub(super) fn link_readable_files(&self, guard: &Guard) -> Result<()> {
        let mut links = Vec::new();
        for path in guard
            .readable
            .iter()
            .filter(|path| path.starts_with(&self.source))
        {
            self.link_what_is_missing(path, guard, &mut links)?;
        }
        if links.is_empty() {
            return Ok(());
        }
        let info = self.checkout().join(".git/info");
        files::private_dir(&info)?;
        let rules: String = links
            .iter()
            .map(|link| format!("\n/{}\n", as_ignore_rule(link)))
            .collect();
        files::append(&info.join("exclude"), &rules)
    }

    fn link_what_is_missing(
        &self,
        path: &Path,
        guard: &Guard,
        links: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let inner = path.strip_prefix(&self.source).unwrap_or(path);
        let place = self.checkout().join(inner);
        if guard.is_private_under(&self.source, inner) || self.is_behind_a_link(inner) {
            return Ok(());
        }
        match place.symlink_metadata() {
            Err(_) => {
                files::private_dir(place.parent().unwrap_or(&place))?;
                std::os::unix::fs::symlink(path, &place).at("create", &place)?;
                links.push(inner.into());
            }
            Ok(metadata) if metadata.is_dir() => {
                for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
                    self.link_what_is_missing(&entry.path(), guard, links)?;
                }
            }
            Ok(_) => {}
        }
        Ok(())
    }

    /// Whether an ancestor of this checkout path is a symlink or a file.
    pub(super) fn is_behind_a_link(&self, path: &Path) -> bool {
        let is_no_folder = |above: &Path| {
            self.checkout()
                .join(above)
                .symlink_metadata()
                .is_ok_and(|metadata| !metadata.is_dir())
        };
        path.ancestors().skip(1).any(is_no_folder)
    }

    /// Returns those `paths` that are symlinks and would point to ignored files in the user's
    /// folder.
    pub(super) fn links_to_ignored_files(
        &self,
        git: &Git,
        paths: &[PathBuf],
        guard: &Guard,
    ) -> Vec<PathBuf> {
        let leads_there = |path: &&PathBuf| {
            let link = self.checkout().join(path).read_link().ok();
            let Some(target) = link.and_then(|link| glob::normal(&path.parent()?.join(link)))
            else {
                return false;
            };
            let check = ["check-ignore", "-z", "--stdin"];
            !guard.is_named_for_writing(&self.seen_from_project(&target))
                && git
                    .feed(&check, &git::path_list(&[target.join("x"), target]))
                    .is_ok()
        };
        paths.iter().filter(leads_there).cloned().collect()
    }

    /// Keeps a copy of the ignored files that `setup` has made.
    pub(super) fn keep_prepared_files(&self, ignored: &[PathBuf]) -> Result<()> {
        let prepared = self.prepared();
        tree::remove(&prepared).at("remove", &prepared)?;
        files::private_dir(&prepared)?;
        for path in ignored {
            // Drop the trailing `/` that git adds to a folder, which would make a link be followed.
            let path: PathBuf = path.components().collect();
            let copy = prepared.join(&path);
            files::private_dir(copy.parent().unwrap_or(&prepared))?;
            if copy.symlink_metadata().is_err() {
                tree::copy(&self.checkout().join(path), &copy).at("write", &copy)?;
            }
        }
        Ok(())
    }

    /// Removes every file that is not part of the change, and restores the prepared files.
    pub(super) fn restore_prepared_files(&self, git: &Git) -> Result<()> {
        let prepared = self.prepared();
        // A workspace that an earlier release made has no such copy.
        if !prepared.exists() {
            return git.run(&["clean", "-ffdq"]).map(drop);
        }
        // `git clean` would fail on a folder that an agent has made read-only.
        for path in git.paths(&["ls-files", "-z", "--others", "--directory"])? {
            let path: PathBuf = self.checkout().join(path).components().collect();
            tree::remove(&path).at("remove", &path)?;
        }
        // git does not list a pipe or a socket.
        tree::walk(&self.checkout(), Path::new(""), &mut |path, metadata| {
            if !(metadata.is_dir() || metadata.is_file() || metadata.is_symlink()) {
                let _ = std::fs::remove_file(self.checkout().join(path));
            }
            path != Path::new(".git")
        });
        let mut copied = Ok(());
        tree::walk(&prepared, Path::new(""), &mut |path, _| {
            let place = self.checkout().join(path);
            match place.symlink_metadata() {
                Ok(metadata) => return metadata.is_dir(),
                Err(_) if copied.is_ok() => {
                    copied = tree::copy(&prepared.join(path), &place).at("write", &place)
                }
                Err(_) => {}
            }
            false
        });
        copied
    }
}

fn as_ignore_rule(path: &Path) -> String {
    let escape = |c: char| match c {
        '\n' => "?".into(),
        '*' | '?' | '[' | '\\' | ' ' => format!("\\{c}"),
        _ => c.to_string(),
    };
    path.to_string_lossy().chars().map(escape).collect()
}
