//! What a routine's file triggers have seen.
//!
//! The system does not say who wrote a file, so a change made during one of the routine's own runs
//! is judged here.

use super::scan::{Files, MAX_VISITED, Pattern, Scan};
use crate::error::Result;
use crate::text;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

/// No more runs than this in a row are started only by changes made during the run before.
const MAX_CHAIN: u32 = 5;
/// With the long form, which guesses nothing, the routine is stopped after this many.
const MAX_LONG_CHAIN: u32 = 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    globs: Vec<String>,
    /// For each glob, the disk that its folder was last found on.
    devices: Vec<Option<u64>>,
    files: Files,
    /// The last run's paths.
    payload: BTreeSet<String>,
    /// Taken for the routine's own writes. They ride along with the next event, in case they were
    /// not.
    held: BTreeSet<String>,
    /// How many runs in a row were started only by changes made during the run before.
    chain: u32,
    /// The routine has had a run that changed no watched file, so it is no habitual writer there.
    quiet: bool,
}

/// What has come of some changes.
#[derive(Default)]
pub struct Sorted {
    /// For each run that is to start, its paths, one a line.
    pub payloads: Vec<String>,
    /// Some of all that wait for the next event.
    pub held_back: Option<String>,
    /// Nothing was taken in, and the routine is to be stopped.
    pub keeps_starting_itself: bool,
    /// Some of those that were taken for the routine's own writes.
    pub own: String,
}

impl Memory {
    pub fn len(&self) -> usize {
        self.files.len()
    }

    /// What is there when a glob is first seen is no event. Says whether the globs were new.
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

    /// A folder that was once there and is not now. An empty folder on another disk is the mount
    /// point of one that is away.
    pub fn missing_folder(&self, scan: &Scan) -> Option<String> {
        let is_away = |(then, now): (&Option<u64>, &Option<u64>)| {
            then.is_some() && (now.is_none() || (then != now && scan.visited == 0))
        };
        let place = self.devices.iter().zip(&scan.devices).position(is_away)?;
        Some(format!(
            "the folder of `{}` is away",
            self.globs.get(place)?
        ))
    }

    /// A file counts as gone only if its folder was read and lacks it, so that nothing fires again
    /// when a folder comes back. Says whether the memory has changed.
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

    /// `working` is when the routine's steps ran, and `source` is its text and that of its scripts.
    pub fn take_in(
        &mut self,
        changed: Files,
        rules: &super::rules::Rules,
        working: &[RangeInclusive<Timestamp>],
        source: &str,
    ) -> Sorted {
        let mut new = BTreeSet::new();
        let mut own = BTreeSet::new();
        let during_a_run = |path: &String| {
            working
                .iter()
                .any(|span| span.contains(&changed[path].changed_at()))
        };
        let inside = changed.keys().filter(|path| during_a_run(path)).count();
        if inside == changed.len()
            && self.chain >= MAX_LONG_CHAIN
            && changed.keys().any(|path| !rules.guesses_for(path))
        {
            self.chain = 0;
            return Sorted {
                keeps_starting_itself: true,
                ..Sorted::default()
            };
        }
        self.quiet |= !self.payload.is_empty() && inside == 0;
        let stems = self
            .payload
            .iter()
            .map(|path| path.rsplit_once('.').map_or(&**path, |(stem, _)| stem))
            .collect();
        for path in changed.keys() {
            match during_a_run(path)
                && rules.guesses_for(path)
                && self.seems_its_own(path, &stems, source)
            {
                true => own.insert(path.clone()),
                false => new.insert(path.clone()),
            };
        }
        let has_outside_change = inside < changed.len();
        self.files.extend(changed);
        self.held.extend(own.iter().cloned());
        self.held.retain(|path| self.files.contains_key(path));
        if !new.is_empty() {
            self.chain = if has_outside_change {
                0
            } else {
                self.chain + 1
            };
            new.append(&mut self.held);
            self.payload.clone_from(&new);
        }
        let (alone, together): (Vec<_>, Vec<_>) =
            new.iter().partition(|path| rules.runs_alone(path));
        let lines = |paths: &[&String]| {
            paths
                .iter()
                .map(|path| format!("{path}\n"))
                .collect::<String>()
        };
        let payloads = std::iter::once(lines(&together)).chain(alone.chunks(1).map(lines));
        let some_of = |paths: &BTreeSet<String>| {
            text::excerpt(
                &Vec::from_iter(paths.iter().take(50).cloned()).join(", "),
                200,
            )
        };
        Sorted {
            payloads: payloads.filter(|payload| !payload.is_empty()).collect(),
            own: some_of(&own),
            held_back: (!self.held.is_empty()).then(|| some_of(&self.held)),
            keeps_starting_itself: false,
        }
    }

    /// `stems` are the last run's paths without their endings.
    fn seems_its_own(&self, path: &str, stems: &HashSet<&str>, source: &str) -> bool {
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        let verbs = [">", "> ", "> \"", ">\"", "tee ", "touch "];
        let writes_there = verbs
            .iter()
            .any(|verb| source.contains(&format!("{verb}{folder}/")));
        let is_derived = path
            .match_indices('.')
            .any(|(at, _)| stems.contains(&path[..at]));
        let is_known =
            source.contains(name) || self.payload.contains(path) || self.held.contains(path);
        // Its trigger names the folder once. A routine that never names it again hardly writes
        // there.
        let is_suspect = !self.quiet && source.matches(folder).count() > 1;
        writes_there
            || is_derived
            || is_known
            || self.chain >= if is_suspect { 1 } else { MAX_CHAIN }
    }
}
