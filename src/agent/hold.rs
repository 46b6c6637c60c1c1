//! A routine whose agent has changed a protected file is held until that file is as it was.
//!
//! The hold is written before the agent starts, and lifted once apx has seen the files unchanged.
//! So a crash between the two cannot make a changed file the next run's starting point.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::protected::{fingerprint, protected_files};
use super::{Guard, bounds};
use crate::error::{At, Result};
use crate::pipeline::RunId;
use crate::sys::{files, tree};

#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub run: RunId,
    /// The run's own record of the protected files. While that is in use, it does the guarding.
    pub baseline: PathBuf,
    pub root: PathBuf,
    /// The fingerprint that each file must have again. `None` for one that was not there.
    pub files: BTreeMap<String, Option<String>>,
    /// `files` are all that were protected before the agent, so any other is new.
    #[serde(default)]
    pub lists_all: bool,
}

impl Hold {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        files::read_json(path)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        if self.files.is_empty() && !self.lists_all {
            return lift(path);
        }
        files::write_atomic(path, serde_json::json!(self).to_string().as_bytes(), 0o600)
    }

    pub fn still_changed(&self, guard: &Guard) -> Vec<PathBuf> {
        let differs = |(name, print): &(&String, &Option<String>)| {
            let path = self.root.join(name);
            path.symlink_metadata()
                .ok()
                .map(|metadata| fingerprint(&path, &metadata))
                != **print
        };
        let changed = self.files.iter().filter(differs);
        let mut changed: Vec<PathBuf> = changed.map(|(name, _)| name.into()).collect();
        if self.lists_all && guard.root == self.root {
            let is_new = |name: &String| can_hold(name) && !self.files.contains_key(name);
            changed.extend(
                protected_files(guard)
                    .into_keys()
                    .filter(is_new)
                    .map(Into::into),
            );
        }
        changed
    }

    /// Why a step is refused, worded to follow that step's id.
    pub fn in_words(&self, changed: &[PathBuf], routine: &str) -> String {
        format!(
            "was not started: protected files differ since the agent of run {} began: {}; put \
             them back, or accept them with `apx routine enable {routine}`",
            self.run,
            bounds::some_of(changed)
        )
    }
}

/// Commits come and go, so of `.git` only what runs programs can hold a routine.
pub(super) fn can_hold(path: &str) -> bool {
    !path.starts_with(".git/") || path == ".git/config" || path.starts_with(".git/hooks/")
}

pub fn lift(path: &Path) -> Result<()> {
    tree::remove(path).at("remove", path)
}
