//! One project's `routines/` folder, and which of its files need to be checked.

use super::Listener;
use super::entries::Entries;
use super::entry::{CatalogEntry, Place, State};
use super::watch::Watcher;
use crate::routine::{TriggerSpec, check_name};
use crate::runner::{FileState, RoutineSnapshot};
use crate::settings::project::Project;
use crate::settings::routine_files::Chains;
use crate::settings::{Settings, routine_files};
use crate::sys::clock;
use crate::sys::files::Stamp;
use crate::text::time::MINUTE;
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::Path;
use std::sync::Arc;
use tracing::error;

/// A file missing for less than this may be in the middle of a save or a checkout, and keeps its
/// slots and its events.
const GONE_AFTER: SignedDuration = MINUTE;
const INVALID_AFTER: SignedDuration = SignedDuration::from_millis(1500);
/// If the kernel reports changes, each refresh still checks this many files, to catch changes that
/// the kernel cannot see.
const SPOT_CHECKS: usize = 25;

pub struct Folder {
    pub project: Arc<Project>,
    entries: Entries,
    listing: ListingState,
    watch: Option<i32>,
    last_spot_checked: String,
}

#[derive(Clone, Copy, PartialEq)]
enum ListingState {
    Never,
    Forgotten,
    /// The folder was listed. This holds its stamp at that time, or `None` if it was missing.
    Done(Option<Stamp>),
}

impl Folder {
    /// `expected` names the routines that the store knows. They start as missing, so a file that
    /// was removed while no daemon ran is noticed like any other.
    pub fn new(project: Project, expected: Vec<String>) -> Self {
        Self {
            project: Arc::new(project),
            entries: Entries::new(
                expected
                    .into_iter()
                    .map(|name| (name.into(), CatalogEntry::missing()))
                    .collect(),
            ),
            listing: ListingState::Never,
            watch: None,

            last_spot_checked: String::new(),
        }
    }

    pub fn knows(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub fn count_valid(&self) -> usize {
        self.entries
            .values()
            .filter(|entry| entry.may_be_valid())
            .count()
    }

    /// Returns the routines whose files changed too recently to be read.
    pub fn settling(&self) -> impl Iterator<Item = String> {
        let entries = self
            .entries
            .summary()
            .is_any_settling
            .then_some(&*self.entries);
        let settling = entries
            .into_iter()
            .flatten()
            .filter(|(_, entry)| entry.is_settling());
        settling.map(|(name, _)| name.to_string())
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.entries.summary().next_due
    }

    pub fn due_names(&self, now: Timestamp) -> impl Iterator<Item = String> {
        let entries = self.entries.iter();
        let due = entries.filter(move |(_, entry)| entry.due.is_some_and(|at| at <= now));
        due.map(|(name, _)| name.to_string())
    }

    /// Sets when the routine is next due, unless its file has changed since `routine` was read.
    pub fn set_next(&mut self, routine: &RoutineSnapshot, next: Option<Timestamp>) {
        let entry = self.entries.change().get_mut(&*routine.name);
        if let Some(entry) = entry.filter(|entry| entry.holds(routine)) {
            entry.due = next;
        }
    }

    pub fn reconsider_all(&mut self) {
        for entry in self
            .entries
            .change()
            .values_mut()
            .filter(|entry| entry.may_be_valid())
        {
            entry.due = Some(Timestamp::UNIX_EPOCH);
        }
    }

    pub fn mark_reported(&mut self, name: &str) {
        if let Some(entry) = self.entries.change().get_mut(name) {
            entry.is_reported = !entry.may_be_valid();
        }
    }

    pub fn forget_files(&mut self) {
        for entry in self.entries.change().values_mut() {
            entry.stamps = None;
        }
        if self.listing != ListingState::Never {
            self.listing = ListingState::Forgotten;
        }
    }

    /// Picks up added, edited and removed files. `changes` is what the watcher reported for all
    /// folders. If it is `None`, every file is checked.
    pub fn refresh(
        &mut self,
        watcher: &Watcher,
        changes: Option<&[(i32, String)]>,
        settings: &Settings,
    ) {
        let path = self.project.routines();
        let stamp = Stamp::of(&path);
        let inode = |stamp: Option<Stamp>| stamp.map(|stamp| stamp.inode);
        let is_same_folder =
            matches!(self.listing, ListingState::Done(old) if inode(old) == inode(stamp));
        let changes = if is_same_folder && self.watch.is_some() {
            changes
        } else {
            None
        };
        if changes.is_none() {
            self.watch = watcher.watch(&path);
        }
        let own = changes
            .into_iter()
            .flatten()
            .filter(|(watch, _)| Some(*watch) == self.watch);
        let reported: Vec<&str> = own.map(|(_, file)| &**file).collect();
        let has_unreported_change =
            reported.is_empty() && self.listing != ListingState::Done(stamp);
        let mut names = if changes.is_none() || has_unreported_change {
            self.all_names()
        } else {
            self.spot_checks(&path)
        };
        names.extend(
            reported
                .into_iter()
                .filter_map(routine_files::name_of)
                .map(Into::into),
        );

        let chains = Chains::default();
        let mut has_changed = false;
        for name in &names {
            has_changed |= self.check(name, &chains, settings);
        }
        if has_changed {
            self.reload_cycles(settings);
        }
        self.listing = ListingState::Done(stamp);
    }

    fn all_names(&self) -> BTreeSet<String> {
        let mut names = routine_files::names(&self.project.routines()).unwrap_or_else(|error| {
            error!(project = self.project.name, "{error}");
            BTreeSet::new()
        });
        names.extend(self.entries.keys().map(|name| name.to_string()));
        names
    }

    /// Stats the next `SPOT_CHECKS` files in turn, and returns those that changed or are not valid.
    fn spot_checks(&mut self, path: &Path) -> BTreeSet<String> {
        let after = self
            .entries
            .range::<str, _>((Excluded(&*self.last_spot_checked), Unbounded));
        let next = after
            .chain(self.entries.iter())
            .take(SPOT_CHECKS.min(self.entries.len()));
        let mut suspects = BTreeSet::new();
        for (name, entry) in next {
            if !entry.is_valid_and_unchanged(path, name) {
                suspects.insert(name.to_string());
            }
            self.last_spot_checked.replace_range(.., name);
        }
        suspects
    }

    /// Reloads the routines that are invalid because of an `after` cycle, since an edit to another
    /// file can break the cycle.
    fn reload_cycles(&mut self, settings: &Settings) {
        let mut names = Vec::new();
        for (name, entry) in self.entries.change() {
            if matches!(&entry.state, State::Invalid(invalid) if invalid.in_cycle) {
                entry.stamps = None;
                names.push(name.clone());
            }
        }
        let chains = Chains::default();
        for name in names {
            self.check(&name, &chains, settings);
        }
    }

    fn check(&mut self, name: &str, chains: &Chains, settings: &Settings) -> bool {
        let place = Place {
            project: &self.project,
            name,
            chains,
            is_first_look: self.listing == ListingState::Never,
        };
        let entry = self.entries.change().entry(name.into());
        entry
            .or_insert_with(CatalogEntry::missing)
            .check(&place, settings)
    }

    /// Returns the file's current state, or `None` while it is being saved. `name` may come from a
    /// webhook's URL, so a name with no file gets no entry.
    pub fn current(&mut self, name: &str, settings: &Settings) -> Option<FileState> {
        let has_file =
            || check_name(name).is_ok() && routine_files::exists(&self.project.routines(), name);
        if !self.entries.contains_key(name) && !has_file() {
            return Some(FileState::Missing);
        }
        self.check(name, &Chains::default(), settings);
        match self.entries.get(name)?.state {
            State::Valid { .. } => self.snapshot(name, settings).map(FileState::Valid),
            State::Invalid(_) => Some(FileState::Invalid),
            State::Missing { .. } => Some(FileState::Missing),
            State::Settling { .. } => None,
        }
    }

    fn snapshot(&mut self, name: &str, settings: &Settings) -> Option<Arc<RoutineSnapshot>> {
        let place = Place {
            project: &self.project,
            name,
            chains: &Chains::default(),
            is_first_look: false,
        };
        let entry = self.entries.change().get_mut(name)?;
        entry.snapshot(&place, settings).map(Arc::new)
    }

    /// Returns the routines that have been unusable for longer than a save or a checkout takes,
    /// each with the cause. Those passed to `mark_reported` are left out.
    pub fn unusable(&self) -> Vec<(String, String)> {
        if self.entries.summary().are_all_usable {
            return Vec::new();
        }
        let is_away = self.listing == ListingState::Done(None);
        let cause = |entry: &CatalogEntry| match &entry.state {
            State::Invalid(invalid) if clock::since(invalid.since) > INVALID_AFTER => {
                Some(invalid.error.clone())
            }
            State::Missing { since } if is_away && clock::since(*since) > GONE_AFTER => {
                Some(format!("{} is missing", self.project.routines().display()))
            }
            _ => None,
        };
        let unreported = self.entries.iter().filter(|(_, entry)| !entry.is_reported);
        unreported
            .filter_map(|(name, entry)| Some((name.to_string(), cause(entry)?)))
            .collect()
    }

    pub fn take_gone(&mut self) -> Vec<String> {
        // A missing folder may be a disk that is not mounted yet, so its routines do not count as
        // gone.
        if !matches!(self.listing, ListingState::Done(Some(_)))
            || self.entries.summary().are_all_usable
        {
            return Vec::new();
        }
        let is_gone = |entry: &CatalogEntry| match entry.state {
            State::Missing { since } => clock::since(since) > GONE_AFTER,
            _ => false,
        };
        self.entries
            .change()
            .extract_if(.., |_, entry| is_gone(entry))
            .map(|(name, _)| name.into())
            .collect()
    }

    pub fn listeners(
        &self,
        wanted: &impl Fn(&TriggerSpec) -> bool,
    ) -> impl Iterator<Item = Listener> {
        self.entries
            .summary()
            .with_triggers
            .iter()
            .filter_map(move |name| {
                let triggers = self.entries.get(&**name)?.triggers().iter();
                let triggers: Vec<TriggerSpec> = triggers
                    .filter(|trigger| wanted(trigger))
                    .cloned()
                    .collect();
                (!triggers.is_empty()).then(|| Listener {
                    project: self.project.clone(),
                    name: name.clone(),
                    triggers,
                })
            })
    }
}
