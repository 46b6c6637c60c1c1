//! The routines that the daemon serves, kept in step with their files. The catalog holds little for
//! each, since every run parses its routine again.

mod entries;
mod entry;
mod folder;
mod watch;

use crate::error::Result;
use crate::routine::TriggerSpec;
use crate::runner::followers::Leader;
use crate::runner::intake::AdmittedSlots;
use crate::runner::{EventTarget, FileState, RoutineSnapshot};
use crate::settings::Settings;
use crate::settings::project::Project;
use crate::store::Reader;
use crate::sys::clock;
use crate::text::{self};
use entry::SETTLE;
use folder::Folder;
use jiff::Timestamp;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use watch::Watcher;

/// How many times an event waits for a file that is being saved, before the file counts as invalid.
const SETTLE_TRIES: u32 = 10;

pub struct Catalog {
    folders: BTreeMap<String, Folder>,
    watcher: Watcher,
    /// When the last `refresh` began.
    looked_at: Instant,
    /// The least time from `looked_at` to a refresh for an event, so that refreshing takes a small
    /// share of the time.
    look_spacing: Duration,
}

/// A routine with some of its triggers.
#[derive(PartialEq)]
pub struct Listener {
    pub project: Arc<Project>,
    pub name: String,
    pub triggers: Vec<TriggerSpec>,
}

#[derive(Clone)]
pub struct Unusable {
    pub project: Arc<Project>,
    pub name: String,
    pub cause: String,
}

impl Catalog {
    pub fn new() -> Self {
        Self {
            folders: BTreeMap::new(),
            watcher: Watcher::new(),
            looked_at: Instant::now(),
            look_spacing: Duration::ZERO,
        }
    }

    pub fn projects(&self) -> HashSet<String> {
        self.folders.keys().cloned().collect()
    }

    pub fn serves(&self, project: &Project) -> bool {
        self.folders
            .get(&project.name)
            .is_some_and(|folder| folder.project.root == project.root)
    }

    pub fn is_away(&self, project: &str) -> bool {
        self.folders
            .get(project)
            .is_some_and(|folder| !folder.project.routines().is_dir())
    }

    /// Whether the routine has a file, or had one a moment ago.
    pub fn knows(&self, project: &str, name: &str) -> bool {
        self.folders
            .get(project)
            .is_some_and(|folder| folder.knows(name))
    }

    pub fn summary(&self) -> String {
        let routines = self
            .folders
            .values()
            .map(Folder::count_valid)
            .sum::<usize>();
        let names: Vec<&str> = self.folders.keys().map(String::as_str).collect();
        format!(
            "{} in {}",
            text::count(routines, "routine"),
            text::excerpt(&names.join(", "), 200)
        )
    }

    pub fn serve(&mut self, projects: Vec<Project>, db: &Reader) -> Result<()> {
        self.folders
            .retain(|_, folder| projects.contains(&folder.project));
        for project in projects {
            if !self.folders.contains_key(&project.name) {
                let expected = db.expected_routines(&project.name)?;
                self.folders
                    .insert(project.name.clone(), Folder::new(project, expected));
            }
        }
        self.reconsider_all();
        Ok(())
    }

    /// Forces every routine's next slot to be recomputed.
    pub fn reconsider_all(&mut self) {
        self.folders.values_mut().for_each(Folder::reconsider_all);
    }

    /// Forces every file to be reloaded at the next refresh.
    pub fn forget_files(&mut self) {
        self.folders.values_mut().for_each(Folder::forget_files);
    }

    /// Picks up added, edited and removed files.
    pub fn refresh(&mut self, settings: &Settings) {
        let began = Instant::now();
        let changes = self.watcher.changes();
        for folder in self.folders.values_mut() {
            folder.refresh(&self.watcher, changes.as_deref(), settings);
        }
        self.looked_at = began;
        self.look_spacing = (began.elapsed() * 4).min(Duration::from_secs(1));
    }

    /// Forgets the routines that are gone for good, and returns their projects and names.
    pub fn take_gone(&mut self) -> Vec<(String, String)> {
        let of_folder = |(project, folder): (&String, &mut Folder)| {
            let project = project.clone();
            folder
                .take_gone()
                .into_iter()
                .map(move |name| (project.clone(), name))
        };
        self.folders.iter_mut().flat_map(of_folder).collect()
    }

    pub fn unusable(&self) -> Vec<Unusable> {
        let mut found = Vec::new();
        for folder in self.folders.values() {
            let unusable = |(name, cause)| Unusable {
                project: folder.project.clone(),
                name,
                cause,
            };
            found.extend(folder.unusable().into_iter().map(unusable));
        }
        found
    }

    pub fn reported(&mut self, routine: &Unusable) {
        if let Some(folder) = self.folders.get_mut(&routine.project.name) {
            folder.mark_reported(&routine.name);
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.folders.values().filter_map(Folder::next_due).min()
    }

    /// Returns up to `limit` routines that are due. Each is checked against its file first, so an
    /// edit counts from the moment that it is saved.
    pub fn due(&mut self, limit: usize, settings: &Settings) -> Vec<Arc<RoutineSnapshot>> {
        let now = clock::now();
        let mut routines = Vec::new();
        for folder in self.folders.values_mut() {
            let names: Vec<String> = folder.due_names(now).take(limit - routines.len()).collect();
            for name in names {
                if let Some(FileState::Valid(routine)) = folder.current(&name, settings) {
                    routines.push(routine);
                }
            }
        }
        routines
    }

    pub fn note_claim(&mut self, routine: &RoutineSnapshot, claimed: &AdmittedSlots) {
        if let Some(folder) = self.folders.get_mut(&routine.project.name) {
            folder.set_next(routine, claimed.next);
        }
    }

    /// Returns the routines with a trigger that `wanted` accepts, each with those triggers. An
    /// invalid file keeps the triggers that it last had.
    pub fn listeners(&self, wanted: impl Fn(&TriggerSpec) -> bool) -> Vec<Listener> {
        self.folders
            .values()
            .flat_map(|folder| folder.listeners(&wanted))
            .collect()
    }

    /// A routine's file as it is now. `None` while it is being saved, or if it is not served.
    pub fn current(&mut self, project: &str, name: &str, settings: &Settings) -> Option<FileState> {
        self.folders.get_mut(project)?.current(name, settings)
    }
}

/// The routine that an event is for, as its file is now. A file that is being saved is waited for.
/// `None` if its project is not served.
pub async fn target(
    catalog: &RefCell<Catalog>,
    project: &str,
    name: &str,
    settings: &Settings,
) -> Option<EventTarget> {
    let project = catalog.borrow().folders.get(project)?.project.clone();
    for _ in 0..SETTLE_TRIES {
        let current = catalog.borrow_mut().current(&project.name, name, settings);
        if let Some(file) = current {
            return Some(EventTarget {
                project,
                name: name.into(),
                file,
            });
        }
        clock::sleep(SETTLE).await;
    }
    Some(EventTarget {
        project,
        name: name.into(),
        file: FileState::Invalid,
    })
}

/// Returns once the folders have been refreshed since this call, and the files that were just saved
/// have been read. Use it before an event that any routine might listen to. Concurrent events share
/// one refresh.
pub async fn await_look(catalog: &RefCell<Catalog>, settings: &Settings) {
    let asked_at = Instant::now();
    let next_look = catalog.borrow().looked_at + catalog.borrow().look_spacing;
    if next_look > asked_at {
        tokio::time::sleep_until(next_look.into()).await;
    }
    if catalog.borrow().looked_at <= asked_at {
        catalog.borrow_mut().refresh(settings);
    }
    let mut settling = Vec::new();
    for (project, folder) in &catalog.borrow().folders {
        settling.extend(folder.settling().map(|name| (project.clone(), name)));
    }
    for (project, name) in settling {
        target(catalog, &project, &name, settings).await;
    }
}

/// The routines that run `after` the leader, as their files are now.
pub async fn followers(catalog: &RefCell<Catalog>, leader: &Leader<'_>) -> Vec<EventTarget> {
    let project = &leader.project.name;
    let follows = |trigger: &TriggerSpec| trigger.leader() == Some(leader.name);
    let mut names = BTreeSet::from_iter(leader.known_followers.iter().cloned());
    await_look(catalog, leader.settings).await;
    if let Some(folder) = catalog.borrow().folders.get(project) {
        names.extend(folder.listeners(&follows).map(|listener| listener.name));
    }
    let mut targets = Vec::new();
    for name in names {
        let found = target(catalog, project, &name, leader.settings).await;
        targets.extend(found.filter(|target| target.listens(follows)));
    }
    targets
}
