//! The change that a run's agent made in its workspace.

use serde_json::{Value, json};

use crate::pipeline::{Journal, RunId};
use crate::store::{Reader, StoredOutput};

pub struct RunDiff {
    pub patch: StoredOutput,
    pub commit: String,
    pub files: Vec<String>,
}

impl RunDiff {
    /// Returns the run's last recorded diff, whether or not it passed.
    pub fn of(db: &Reader, run: RunId, journal: &Journal) -> Option<Self> {
        let diff = journal.last_diff()?;
        let outcome = diff.data.outcome.as_ref()?;
        Some(Self {
            patch: db.stored_output(run, &journal.output(diff.seq)?),
            commit: outcome.commit.clone()?,
            files: outcome.changed.clone(),
        })
    }

    pub fn json(&self) -> Value {
        json!({
            "commit": self.commit,
            "files": self.files,
            "bytes": self.patch.blob.len,
            "sha256": self.patch.blob.sha256,
        })
    }
}
