//! Secrets that stand in files of their own, as Docker and systemd hand them over.

use crate::sys::files::{self, Stamp};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The variable in which systemd names the folder of a service's credentials.
pub const CREDENTIALS: &str = "CREDENTIALS_DIRECTORY";
const MAX_BYTES: u64 = 64 << 10;

/// The files that have been read. Each is read once, so that a step gets the very value that is
/// masked.
#[derive(Default)]
pub struct SecretFiles(Mutex<BTreeMap<PathBuf, Reading>>);

struct Reading {
    stamp: Option<Stamp>,
    value: Result<String, String>,
}

impl SecretFiles {
    fn readings(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Reading>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a file's text, without the line break at its end.
    pub fn value(&self, path: &Path) -> Result<String, String> {
        let mut readings = self.readings();
        let reading = readings.entry(path.into()).or_insert_with(|| Reading {
            stamp: Stamp::of(path),
            value: read(path),
        });
        reading.value.clone()
    }

    /// Keeps the values that were read, and stops reporting today's files as changed.
    pub fn note_as_current(&self) {
        for (path, reading) in self.readings().iter_mut() {
            reading.stamp = Stamp::of(path);
        }
    }

    pub fn have_changed(&self) -> bool {
        let readings = self.readings();
        readings
            .iter()
            .any(|(path, reading)| Stamp::of(path) != reading.stamp)
    }
}

fn read(path: &Path) -> Result<String, String> {
    let text = files::read_text_within(path, MAX_BYTES).map_err(|error| error.to_string())?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(format!("{} is empty", path.display())),
        value => Ok(value.into()),
    }
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}
