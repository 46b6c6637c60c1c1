//! A routine whose agent has changed a protected file is held until that file is as it was.
//!
//! The hold is written before the agent starts, and lifted once apx has seen the files unchanged.
//! So a crash between the two cannot make a changed file the next run's starting point.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{audit, bounds};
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
}

impl Hold {
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        if self.files.is_empty() {
            return lift(path);
        }
        files::write_atomic(path, serde_json::json!(self).to_string().as_bytes(), 0o600)
    }

    pub fn still_changed(&self) -> Vec<PathBuf> {
        let differs = |(name, print): &(&String, &Option<String>)| {
            let path = self.root.join(name);
            path.symlink_metadata()
                .ok()
                .map(|metadata| audit::fingerprint(&path, &metadata))
                != **print
        };
        self.files
            .iter()
            .filter(differs)
            .map(|(name, _)| name.into())
            .collect()
    }

    /// Follows a step's id.
    pub fn in_words(&self, changed: &[PathBuf], routine: &str) -> String {
        format!(
            "was not started: protected files differ since the agent of run {} began: {}; put \
             them back, or accept them with `apx routine enable {routine}`",
            self.run,
            bounds::some_of(changed)
        )
    }
}

pub fn lift(path: &Path) -> Result<()> {
    tree::remove(path).at("remove", path)
}
