//! The routines that the daemon serves, kept in step with their files. It holds little for each: runs parse their own.

use super::watch::Watcher;
use crate::check::preflight;
use crate::error::Result;
use crate::model::NO_MODEL;
use crate::routine::Trigger;
use crate::settings::project::Project;
use crate::settings::{Settings, routine_files};
use crate::store::{Db, Subject};
use crate::sys::clock;
use crate::sys::clock::{MINUTE, Millis};
use crate::sys::files::Stamp;
use crate::text;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::path::PathBuf;
use std::sync::Arc;
use tracing::{error, info, warn};

/// A file younger than this may be half saved.
const SETTLE: Millis = 150;
/// A file missing for less than this may be in the middle of a save or a checkout, and keeps its slots.
const GONE_AFTER: Millis = MINUTE;
/// Where the kernel reports changes, each poll still checks this many files, for those that it cannot see.
const SPOT_CHECKS: usize = 25;

pub struct Catalog {
    shelves: BTreeMap<String, Shelf>,
    watcher: Watcher,
    said_no_model: bool,
}

struct Shelf {
    project: Project,
    folder: PathBuf,
    /// `None` until the folder has been listed.
    listed: Option<Option<Stamp>>,
    watch: Option<i32>,
    entries: BTreeMap<String, Entry>,
    /// The names that have triggers, so that an event does not search them all.
    listening: BTreeSet<String>,
    last_checked: String,
}

struct Entry {
    stamps: [Option<Stamp>; 2],
    state: State,
    /// As it last was valid. An event that comes while the file is broken is recorded against this.
    last_valid: Option<(Arc<Subject>, Vec<Trigger>)>,
    /// When to look at it next: its next slot, or now if that must be worked out again.
    due: Option<Millis>,
}

enum State {
    Valid,
    Invalid(String),
    Missing { since: Millis },
    Unread,
}

pub struct Listener {
    pub subject: Arc<Subject>,
    pub triggers: Vec<Trigger>,
    pub root: PathBuf,
}

impl Entry {
    fn new(state: State) -> Self {
        Self {
            stamps: [None; 2],
            state,
            last_valid: None,
            due: None,
        }
    }
}

impl Catalog {
    pub fn new() -> Self {
        Self {
            shelves: BTreeMap::new(),
            watcher: Watcher::new(),
            said_no_model: false,
        }
    }

    pub fn projects(&self) -> HashSet<String> {
        self.shelves.keys().cloned().collect()
    }

    pub fn summary(&self) -> String {
        let valid = |shelf: &Shelf| {
            shelf
                .entries
                .values()
                .filter(|entry| matches!(entry.state, State::Valid | State::Unread))
                .count()
        };
        let names: Vec<&str> = self.shelves.keys().map(String::as_str).collect();
        format!(
            "{} in {}",
            text::count(self.shelves.values().map(valid).sum::<usize>(), "routine"),
            text::excerpt(&names.join(", "), 200)
        )
    }

    pub fn serve(&mut self, projects: Vec<Project>, db: &Db) -> Result<()> {
        self.shelves
            .retain(|_, shelf| projects.contains(&shelf.project));
        for project in projects {
            if !self.shelves.contains_key(&project.name) {
                // Those whose files went while no daemon was looking are found missing like any other.
                let owing = db.scheduled_routines(&project.name)?.into_iter();
                let entries = owing
                    .map(|name| {
                        (
                            name,
                            Entry::new(State::Missing {
                                since: clock::now(),
                            }),
                        )
                    })
                    .collect();
                let (folder, listening) = (project.routines(), BTreeSet::new());
                let shelf = Shelf {
                    folder,
                    project,
                    listed: None,
                    watch: None,
                    entries,
                    listening,
                    last_checked: String::new(),
                };
                self.shelves.insert(shelf.project.name.clone(), shelf);
            }
        }
        self.reconsider_all();
        Ok(())
    }

    fn entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.shelves
            .values_mut()
            .flat_map(|shelf| shelf.entries.values_mut())
    }

    /// Has every routine's next slot worked out again.
    pub fn reconsider_all(&mut self) {
        self.entries()
            .filter(|entry| matches!(entry.state, State::Valid | State::Unread))
            .for_each(|entry| entry.due = Some(0));
    }

    pub fn forget_files(&mut self) {
        self.entries().for_each(|entry| entry.stamps = [None; 2]);
        self.shelves.values_mut().for_each(|shelf| {
            shelf.listed = Some(Some(Stamp {
                inode: 0,
                len: 0,
                changed: 0,
            }))
        });
    }

    /// Picks up added, edited and removed files. Gives the routines that are gone for good.
    pub fn refresh(&mut self, settings: &Settings) -> Vec<(String, String)> {
        let (events, mut gone) = (self.watcher.changes(), Vec::new());
        for shelf in self.shelves.values_mut() {
            let stamp = Stamp::of(&shelf.folder);
            let mut names = BTreeSet::new();
            let moved =
                shelf.listed.flatten().map(|stamp| stamp.inode) != stamp.map(|stamp| stamp.inode);
            if moved || shelf.watch.is_none() || events.is_none() {
                shelf.watch = self.watcher.watch(&shelf.folder);
            }
            let events = events.as_ref().filter(|_| shelf.watch.is_some() && !moved);
            let reported: Vec<&str> = events
                .into_iter()
                .flatten()
                .filter(|(watch, _)| Some(*watch) == shelf.watch)
                .map(|(_, file)| &**file)
                .collect();
            if events.is_none() || (shelf.listed != Some(stamp) && reported.is_empty()) {
                names = routine_files::names(&shelf.folder)
                    .inspect_err(|error| error!(project = shelf.project.name, "{error}"))
                    .unwrap_or_default();
                names.extend(shelf.entries.keys().cloned());
            }
            names.extend(
                reported
                    .into_iter()
                    .filter_map(routine_files::name_of)
                    .map(Into::into),
            );
            let rest = shelf
                .entries
                .range::<String, _>((Excluded(&shelf.last_checked), Unbounded));
            let spots: Vec<String> = rest
                .chain(&shelf.entries)
                .take(SPOT_CHECKS.min(shelf.entries.len()))
                .map(|(name, _)| name.clone())
                .collect();
            shelf.last_checked = spots.last().cloned().unwrap_or_default();
            names.extend(spots);

            let mut changed = false;
            for name in &names {
                changed |= shelf.check(name, settings, &mut self.said_no_model);
            }
            // An edit to one file can end a cycle that made another invalid.
            let entries = shelf.entries.iter().take_while(|_| changed);
            let in_cycles =
                entries.filter(|(_, entry)| matches!(&entry.state, State::Invalid(error) if error.contains("cycle")));
            for name in in_cycles.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                shelf.load(&name, settings, &mut self.said_no_model);
            }
            shelf.listed = Some(stamp);
            // A missing folder may be a disk that is not mounted yet, so its routines go on owing their slots.
            let is_gone = |name: &String| {
                stamp.is_some()
                    && shelf.entries.get(name).is_some_and(
                        |entry| matches!(entry.state, State::Missing { since } if clock::now() - since > GONE_AFTER),
                    )
            };
            for name in names.into_iter().filter(is_gone).collect::<Vec<_>>() {
                shelf.entries.remove(&name);
                gone.push((shelf.project.name.clone(), name));
            }
        }
        gone
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.shelves
            .values()
            .flat_map(|shelf| shelf.entries.values())
            .filter_map(|entry| entry.due)
            .min()
    }

    /// The routines to claim for, each checked against its file first: an edit counts from the moment it is saved.
    pub fn due(&mut self, now: Millis, limit: usize, settings: &Settings) -> Vec<Arc<Subject>> {
        let is_due = |entry: &Entry| entry.due.is_some_and(|at| at <= now);
        let mut subjects = Vec::new();
        for shelf in self.shelves.values_mut() {
            let names = shelf
                .entries
                .iter()
                .filter(|(_, entry)| is_due(entry))
                .map(|(name, _)| name.clone());
            for name in names.take(limit - subjects.len()).collect::<Vec<_>>() {
                shelf.check(&name, settings, &mut self.said_no_model);
                if let Some(Entry {
                    state: State::Valid,
                    last_valid: Some((subject, _)),
                    ..
                }) = shelf.entries.get(&name)
                {
                    subjects.push(subject.clone());
                }
            }
        }
        subjects
    }

    pub fn set_next(&mut self, subject: &Arc<Subject>, next: Option<Millis>) {
        let entry = self
            .shelves
            .get_mut(&subject.project)
            .and_then(|shelf| shelf.entries.get_mut(&subject.name));
        if let Some(entry) =
            entry.filter(|entry| matches!((&entry.state, &entry.last_valid), (State::Valid, Some((current, _))) if Arc::ptr_eq(current, subject)))
        {
            entry.due = next;
        }
    }

    /// The routines with a trigger that `wanted` accepts, each with those triggers.
    pub fn listeners(&self, wanted: impl Fn(&Trigger) -> bool) -> Vec<Listener> {
        let listener = |shelf: &Shelf, name: &String| {
            let (subject, triggers) = shelf.entries.get(name)?.last_valid.as_ref()?;
            let triggers: Vec<Trigger> = triggers
                .iter()
                .filter(|trigger| wanted(trigger))
                .cloned()
                .collect();
            (!triggers.is_empty()).then(|| Listener {
                subject: subject.clone(),
                triggers,
                root: shelf.project.root.clone(),
            })
        };
        self.shelves
            .values()
            .flat_map(|shelf| {
                shelf
                    .listening
                    .iter()
                    .filter_map(|name| listener(shelf, name))
            })
            .collect()
    }

    /// Whether the routine's file is there but cannot be used just now.
    pub fn is_unusable(&self, project: &str, name: &str) -> bool {
        let entry = self
            .shelves
            .get(project)
            .and_then(|shelf| shelf.entries.get(name));
        entry.is_some_and(|entry| matches!(entry.state, State::Invalid(_) | State::Unread))
    }
}

impl Shelf {
    /// Reads the file again if it has changed, and says whether it had.
    fn check(&mut self, name: &str, settings: &Settings, said_no_model: &mut bool) -> bool {
        let (stamps, now) = (
            routine_files::candidates(&self.folder, name).map(|path| Stamp::of(&path)),
            clock::now(),
        );
        let entry = self
            .entries
            .entry(name.into())
            .or_insert_with(|| Entry::new(State::Missing { since: now }));
        let is_missing = stamps == [None; 2];
        if entry.stamps == stamps
            && !matches!(entry.state, State::Unread)
            && is_missing == matches!(entry.state, State::Missing { .. })
        {
            return false;
        }
        entry.stamps = stamps;
        if is_missing {
            info!(
                project = self.project.name,
                routine = name,
                "its file is gone"
            );
            (entry.state, entry.due, entry.last_valid) =
                (State::Missing { since: now }, None, None);
            self.listening.remove(name);
        } else if self.listed.is_some()
            && stamps
                .iter()
                .flatten()
                .any(|stamp| (now - stamp.changed / 1_000_000).abs() < SETTLE)
        {
            (entry.state, entry.due) = (State::Unread, Some(now + SETTLE));
        } else {
            self.load(name, settings, said_no_model);
        }
        true
    }

    fn load(&mut self, name: &str, settings: &Settings, said_no_model: &mut bool) {
        let (project, Some(entry)) = (&self.project, self.entries.get_mut(name)) else {
            return;
        };
        let loaded = match entry.stamps {
            [Some(_), None] => {
                routine_files::load_file(&routine_files::candidates(&self.folder, name)[0])
            }
            _ => routine_files::load(&self.folder, name),
        };
        let loaded = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                let error = error.to_string();
                if !matches!(&entry.state, State::Invalid(earlier) if *earlier == error) {
                    error!(
                        project = project.name,
                        routine = name,
                        "invalid, and not run until it is mended: {error}"
                    );
                }
                if let Some((subject, _)) = &mut entry.last_valid {
                    *subject = Arc::new(Subject {
                        is_broken: true,
                        ..Subject::clone(subject)
                    });
                }
                (entry.state, entry.due) = (State::Invalid(error), None);
                return;
            }
        };
        let subject = project.subject(&loaded, &settings.mask);
        if self.listed.is_some()
            && entry
                .last_valid
                .as_ref()
                .is_none_or(|(old, _)| old.is_broken || old.sealed_source != subject.sealed_source)
        {
            info!(
                project = project.name,
                routine = name,
                "loaded: {}",
                subject.timing.schedule.text
            );
        }
        if !subject.here {
            info!(
                project = project.name,
                routine = name,
                "not scheduled here: `hosts` does not name this machine"
            );
        }
        if !*said_no_model && preflight::lacks_model(project, &loaded.routine, settings) {
            warn!(project = project.name, routine = name, "{NO_MODEL}");
            *said_no_model = true;
        }
        self.listening.remove(name);
        self.listening
            .extend((!loaded.routine.triggers.is_empty()).then(|| name.to_owned()));
        (entry.state, entry.due, entry.last_valid) = (
            State::Valid,
            Some(0),
            Some((Arc::new(subject), loaded.routine.triggers)),
        );
    }
}
