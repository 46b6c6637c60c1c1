//! Finds what git ignores in the user's folder. Ignored files often hold keys and local data, so an
//! agent sees them only if its routine names them.

use super::workspace::plain_repository;
use crate::error::Result;
use crate::sys::files::ScratchFolder;
use crate::sys::git::{self, Git};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub struct Ignored {
    root: PathBuf,
    /// A cache of the ignored paths in each folder that was looked up. Only the root and nested
    /// repositories have any.
    by_folder: Mutex<HashMap<PathBuf, BTreeSet<PathBuf>>>,
}

impl Ignored {
    pub fn under(root: &Path) -> Result<Self> {
        let of_root = (PathBuf::new(), list(root)?);
        Ok(Self {
            root: root.into(),
            by_folder: Mutex::new(HashMap::from([of_root])),
        })
    }

    /// Whether git ignores `path`, or would ignore it once it is created.
    pub fn would_contain(&self, path: &Path) -> bool {
        let check = ["check-ignore", "-z", "--stdin"];
        let ask = |git: &Git| Ok(git.feed(&check, &git::path_list(&[path.into()])).is_ok());
        self.contains(path) || with_git(&self.root, ask).map_or(true, |answer| answer == Some(true))
    }

    /// Whether git ignores `path`, which is relative to the root. If git cannot read a nested
    /// repository, everything in it counts as ignored.
    pub fn contains(&self, path: &Path) -> bool {
        let Ok(mut by_folder) = self.by_folder.lock() else {
            return true;
        };
        path.ancestors().skip(1).any(|folder| {
            let ignored = by_folder.entry(folder.into()).or_insert_with(|| {
                let folder = self.root.join(folder);
                if !folder.join(".git").exists() {
                    return BTreeSet::new();
                }
                list(&folder).unwrap_or_else(|_| BTreeSet::from([PathBuf::new()]))
            });
            let inner = path.strip_prefix(folder).unwrap_or(path);
            inner.ancestors().any(|part| ignored.contains(part))
        })
    }
}

fn list(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    Ok(with_git(folder, Git::ignored)?
        .into_iter()
        .flatten()
        .collect())
}

/// Runs `ask` with a git that knows the ignore rules of `folder`. If the folder is outside any
/// repository, or its repository ignores all of it, its own `.gitignore` is used. Returns `None` if
/// there is no such file either.
fn with_git<T>(folder: &Path, ask: impl FnOnce(&Git) -> Result<T>) -> Result<Option<T>> {
    if git::tracking_repository(folder).is_some() {
        return ask(&Git::within(folder)).map(Some);
    }
    if !folder.join(".gitignore").exists() {
        return Ok(None);
    }
    let scratch = ScratchFolder::within(&std::env::temp_dir())?;
    ask(&plain_repository(&scratch.join("git"), folder)?).map(Some)
}
