//! Enabling, disabling, renaming and removing a routine.

use crate::error::{At, Result, failed, invalid};
use crate::pipeline::RoutineName;
use crate::pipeline::problem::{Dismissal, Fact, Subject};
use crate::routine::check_name;
use crate::runner::{RoutineSnapshot, commit, problems, rename};
use crate::schedule::Cursor;
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::routine_files::{self, Loaded};
use crate::store::Tx;
use crate::store::{Store, presence};
use crate::sys::{clock, files};
use futures_util::future::LocalBoxFuture;
use jiff::tz::TimeZone;
use std::path::{Path, PathBuf};

/// Enables and disables routines that have `runs_on`, for all machines at once.
pub trait SharedSwitches {
    fn set_enabled<'a>(&'a self, name: &'a RoutineName, on: bool)
    -> LocalBoxFuture<'a, Result<()>>;

    /// Whether some machine shares a routine of this name.
    fn is_shared<'a>(&'a self, name: &'a RoutineName) -> LocalBoxFuture<'a, Result<bool>>;
}

/// The project whose routines are to be changed.
pub struct Routines<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub project: &'a Project,
}

pub struct Removed {
    pub path: PathBuf,
    pub copy: PathBuf,
}

pub struct Renamed {
    pub path: PathBuf,
    /// The routines whose `after` still has the old name.
    pub followers: Vec<String>,
}

impl Routines<'_> {
    fn snapshot(&self, loaded: &Loaded, settings: &Settings) -> RoutineSnapshot {
        RoutineSnapshot::new(self.project.clone().into(), loaded, &settings.mask)
    }

    async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let written = self.store.write(change).await?;
        presence::nudge(self.home);
        Ok(written)
    }

    /// Starts a new schedule's cursor now, so that the slot times that the command prints stay true
    /// whenever a daemon starts.
    pub async fn start_schedule(&self, loaded: &Loaded, settings: &Settings) -> Result<Cursor> {
        let routine = self.snapshot(loaded, settings);
        let zone = settings.zone();
        self.write(move |db| {
            rename::recognise(db, &routine)?;
            start_cursor(db, &routine, &zone)
        })
        .await
    }

    pub async fn enable(
        &self,
        name: &str,
        settings: &Settings,
        shared: &dyn SharedSwitches,
    ) -> Result<()> {
        let routine = self.snapshot(
            &routine_files::load(&self.project.routines(), name)?,
            settings,
        );
        if routine.timing.runs_on.is_some() {
            shared
                .set_enabled(&RoutineName::new(&self.project.name, name), true)
                .await?;
        } else {
            let zone = settings.zone();
            self.write(move |db| enable_here(db, &routine, &zone))
                .await?;
        }
        Ok(())
    }

    /// Disables a routine, even if its file is invalid.
    pub async fn disable(
        &self,
        name: &str,
        settings: &Settings,
        shared: &dyn SharedSwitches,
    ) -> Result<()> {
        let path = routine_files::require(&self.project.routines(), name)?;
        let routine = routine_files::load_file(&path)
            .ok()
            .map(|loaded| self.snapshot(&loaded, settings));
        let full_name = RoutineName::new(&self.project.name, name);
        let is_shared = match &routine {
            Some(routine) => routine.timing.runs_on.is_some(),
            // The file is invalid here, so ask the cluster: other machines may share a valid one.
            None => shared.is_shared(&full_name).await?,
        };
        if is_shared {
            return shared.set_enabled(&full_name, false).await;
        }
        let project = self.project.name.clone();
        let name = name.to_owned();
        self.write(move |db| {
            if let Some(routine) = &routine {
                rename::recognise(db, routine)?;
            }
            db.update_routine(&project, &name, |state| {
                state.file.identity = files::identity(&path);
                state.switch(Some(false), clock::now());
            })?;
            commit::cancel_pending(db, &project, &name, "disabled")
        })
        .await
    }

    /// Saves a copy of a routine's file before it is removed or replaced, and returns its path. A
    /// different earlier copy is never overwritten.
    pub fn keep_copy(&self, name: &str, path: &Path) -> Result<PathBuf> {
        let bytes = files::read_whole(path).map_err(|error| {
            failed!(
                "{error}; no copy can be kept, so nothing was changed. Fix that, or delete the \
             file yourself"
            )
        })?;
        let folder = self.home.state.join("removed").join(&self.project.name);
        let mut copy = folder.join(format!("{name}.yaml"));
        let mut number = 1;
        while copy.exists() && !files::read_whole(&copy).is_ok_and(|kept| kept == bytes) {
            number += 1;
            copy = folder.join(format!("{name}.{number}.yaml"));
        }
        files::write_atomic(&copy, &bytes, 0o600).map(|()| copy)
    }

    /// Removes a routine. Its file and its cases are deleted only once copies are saved. Returns
    /// `None` if the file was already gone.
    pub async fn remove(&self, name: &str) -> Result<Option<Removed>> {
        let (db, folder) = (self.store.read(), self.project.routines());
        let is_known = db.routine(&self.project.name, name)?.is_expected_to_run()
            || db.has_problems(&self.project.name, name)?;
        let mut removed = None;
        if !is_known || routine_files::exists(&folder, name) {
            let path = routine_files::require(&folder, name)?;
            let copy = self.keep_copy(name, &path)?;
            std::fs::remove_file(&path).at("remove", &path)?;
            removed = Some(Removed { path, copy });
            let cases = routine_files::cases_file(&folder, name);
            if cases.exists() {
                self.keep_copy(&format!("{name}.tests"), &cases)?;
                std::fs::remove_file(&cases).at("remove", &cases)?;
            }
        }
        let project = self.project.name.clone();
        let name = name.to_owned();
        self.write(move |db| {
            db.update_routine(&project, &name, |state| state.remove(clock::now()))?;
            db.forget_pause_and_files(&project, &name)?;
            commit::cancel_pending(db, &project, &name, "removed")?;
            problems::note(db, &project, &name, [Fact::Dismissed(Dismissal::Routine)])
        })
        .await?;
        Ok(removed)
    }

    /// Renames the file, unless that has been done, and moves the routine's state with it.
    pub async fn rename(&self, from: &str, to: &str) -> Result<Renamed> {
        let folder = self.project.routines();
        check_name(to).map_err(|problem| invalid!("{problem}"))?;
        if let Some(stem) = routine_files::name_of(to) {
            return Err(invalid!("a routine's name has no ending; use `{stem}`"));
        }
        let has_state = self.store.read().routine(&self.project.name, from)? != Default::default();
        let (old, new) = match (
            routine_files::find(&folder, from)?,
            routine_files::find(&folder, to)?,
        ) {
            (Some(_), Some(taken)) => {
                return Err(invalid!("{} exists; choose another name", taken.display()));
            }
            (None, Some(renamed)) if has_state => (None, renamed),
            _ => {
                let old = routine_files::require(&folder, from)?;
                let ending = old.extension().unwrap_or_default().to_string_lossy();
                (Some(old.clone()), folder.join(format!("{to}.{ending}")))
            }
        };
        let [cases, new_cases] = [from, to].map(|name| routine_files::cases_file(&folder, name));
        if cases.exists() && new_cases.exists() {
            return Err(invalid!(
                "{} exists; remove it, or choose another name",
                new_cases.display()
            ));
        }
        if cases.exists() {
            std::fs::rename(&cases, &new_cases).at("rename", &cases)?;
        }
        let [project, from, to] = [&self.project.name, from, to].map(str::to_owned);
        let followers = followers_of(self.project, &from)?;
        self.write(move |db| {
            // Rename the file inside the transaction, so that no daemon claims a slot for the new
            // name before the state has moved. If the commit is lost, the file is recognised as
            // after any other rename.
            if let Some(old) = old {
                db.update_routine(&project, &from, |state| {
                    state.file.identity = files::identity(&old)
                })?;
                std::fs::rename(&old, &new).at("rename", &old)?;
            }
            rename::move_state(db, &project, &from, &to)?;
            Ok(Renamed {
                path: new,
                followers,
            })
        })
        .await
    }
}

pub(super) fn enable_here(db: &Tx, routine: &RoutineSnapshot, zone: &TimeZone) -> Result<()> {
    let (project, name) = (&routine.project.name, &routine.name);
    rename::recognise(db, routine)?;
    db.update_routine(project, name, |state| {
        state.switch(Some(true), clock::now())
    })?;
    problems::note(db, project, name, [Fact::Lapsed(Subject::Stopped)])?;
    start_cursor(db, routine, zone).map(drop)
}

fn followers_of(project: &Project, leader: &str) -> Result<Vec<String>> {
    let follower = |name: &str, loaded: Result<Loaded>| {
        let triggers = loaded.ok()?.routine.triggers;
        triggers
            .iter()
            .any(|trigger| trigger.leader() == Some(leader))
            .then(|| name.to_owned())
    };
    Ok(routine_files::load_all(&project.routines(), follower)?
        .into_iter()
        .flatten()
        .collect())
}

fn start_cursor(db: &Tx, routine: &RoutineSnapshot, default_zone: &TimeZone) -> Result<Cursor> {
    let timing = &routine.timing;
    db.update_routine(&routine.project.name, &routine.name, |state| {
        if routine.is_active(state) {
            state
                .cursor
                .start(&timing.schedule, timing.zone(default_zone), clock::now());
        }
        state.cursor.clone()
    })
}
