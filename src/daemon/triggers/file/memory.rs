//! What a routine's file triggers have seen.

use super::scan::{Files, MAX_VISITED, Mark, Pattern, Scan};
use crate::error::{Result, failed};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::path::Path;

/// After this many runs in a row that were started only by changes made during the run before, the
/// routine is stopped. Timing is the only evidence of a loop, since the OS does not report who
/// wrote a file.
const MAX_CHAIN: u32 = 3;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    globs: Vec<String>,
    /// For each glob, the id of the device that its folder was last found on.
    devices: Vec<Option<u64>>,
    files: Files,
    /// Changes for which store format 2 started no run, as it took them for the routine's own.
    #[serde(skip_serializing)]
    held: Vec<String>,
    /// How many runs in a row were started only by changes made during the run before.
    chain: u32,
    /// This memory came from a backup, and has not been compared with the files since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_restored: bool,
}

/// The result of `Memory::record_changes`.
pub enum Sorted {
    /// One payload for each run to start, with one path on each line.
    Payloads(Vec<String>),
    /// The routine seems to trigger itself and must be stopped. The changes were not recorded.
    KeepsStartingItself,
}

impl Memory {
    /// Parses a stored memory, or returns an empty one if none was stored. A damaged memory is an
    /// error, since starting afresh would skip every file that has arrived since.
    pub fn read(stored: Option<&str>) -> Result<Self> {
        let Some(json) = stored else {
            return Ok(Self::default());
        };
        let mut memory: Self = serde_json::from_str(json).map_err(|error| {
            failed!(
                "the record of the files that it has seen is damaged ({error}); to start afresh, \
             use `apx routine remove`, and put the file back"
            )
        })?;
        for path in std::mem::take(&mut memory.held) {
            memory.files.remove(&path);
        }
        Ok(memory)
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    /// Switches to `globs`, and returns true if they changed. Files that only a new glob matches
    /// are remembered without starting a run.
    pub fn adopt_globs(&mut self, globs: Vec<String>, scan: &Scan) -> Result<bool> {
        if self.globs == globs {
            return Ok(false);
        }
        let old = self
            .globs
            .iter()
            .map(|glob| Pattern::new(glob))
            .collect::<Result<Vec<_>>>()?;
        let was_watched = |path: &str| old.iter().any(|pattern| pattern.covers(Path::new(path)));
        let baseline = scan.files.iter().filter(|(path, _)| !was_watched(path));
        self.files
            .extend(baseline.map(|(path, mark)| (path.clone(), *mark)));
        self.devices.clone_from(&scan.devices);
        self.globs = globs;
        Ok(true)
    }

    /// Returns a message if a watched folder has disappeared. An empty folder on a different device
    /// counts too, as it is the mount point of an unmounted disk.
    pub fn missing_folder(&self, scan: &Scan) -> Option<String> {
        // A restored home may be on another disk, where a folder that was empty is simply empty.
        let was_restored_empty = self.is_restored && self.files.is_empty();
        let is_suspiciously_empty = scan.visited == 0 && !was_restored_empty;
        let is_away = |(then, now): (&Option<u64>, &Option<u64>)| {
            then.is_some() && (now.is_none() || (then != now && is_suspiciously_empty))
        };
        let place = self.devices.iter().zip(&scan.devices).position(is_away)?;
        Some(format!(
            "the folder of `{}` is away",
            self.globs.get(place)?
        ))
    }

    /// Forgets deleted files, and returns true if the memory changed. Unless the memory has grown
    /// too large, a file counts as deleted only if its folder was read and lacks it, so that
    /// nothing fires again when a folder comes back.
    pub fn forget_what_went(&mut self, scan: &Scan) -> bool {
        if self.missing_folder(scan).is_some() {
            return false;
        }
        let before = self.files.len();
        let is_crowded = before > 2 * MAX_VISITED;
        let was_listed = |path: &str| {
            Path::new(path)
                .parent()
                .is_some_and(|folder| scan.listed.contains(folder))
        };
        self.files
            .retain(|path, _| scan.files.contains_key(path) || !(is_crowded || was_listed(path)));
        let has_moved = std::mem::replace(&mut self.devices, scan.devices.clone()) != scan.devices;
        has_moved || self.files.len() < before
    }

    pub fn knows(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub fn remember(&mut self, files: Files) {
        self.files.extend(files);
    }

    pub fn changes_in(&self, mut files: Files) -> Files {
        files.retain(|path, now| {
            !self
                .files
                .get(path)
                .is_some_and(|known| known.is_same_content(now))
        });
        files
    }

    /// Remembers the changed files, and groups them into payloads. `working` holds the times at
    /// which the routine's steps ran, to detect a routine that triggers itself.
    pub fn record_changes(
        &mut self,
        changed: Files,
        rules: &super::rules::Rules,
        working: &[RangeInclusive<Timestamp>],
    ) -> Sorted {
        if changed.is_empty() {
            return Sorted::Payloads(Vec::new());
        }
        let is_from_a_run =
            |mark: &Mark| working.iter().any(|span| span.contains(&mark.changed_at()));
        if !changed.values().all(is_from_a_run) {
            self.chain = 0;
        } else if self.chain < MAX_CHAIN {
            self.chain += 1;
        } else {
            self.chain = 0;
            return Sorted::KeepsStartingItself;
        }
        let mut together = String::new();
        let mut payloads = Vec::new();
        for path in changed.keys() {
            if rules.runs_alone(path) {
                payloads.push(format!("{path}\n"));
            } else {
                together += &format!("{path}\n");
            }
        }
        if !together.is_empty() {
            payloads.insert(0, together);
        }
        self.files.extend(changed);
        Sorted::Payloads(payloads)
    }
}
