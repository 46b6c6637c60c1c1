//! What the daemon knows of one routine's file.

use crate::check::preflight;
use crate::error::Error;
use crate::model::NO_MODEL;
use crate::routine::Trigger;
use crate::runner::{FileState, RoutineSnapshot};
use crate::settings::Settings;
use crate::settings::chains::Chains;
use crate::settings::project::Project;
use crate::settings::routine_files::{self, Loaded};
use crate::sys::clock;
use crate::sys::files::Stamp;
use crate::text::time::SECOND;
use jiff::{SignedDuration, Timestamp};
use std::sync::{Arc, Once};
use tracing::{error, info, warn};

/// A file younger than this may be half saved.
pub const SETTLE: SignedDuration = SignedDuration::from_millis(150);

pub struct Entry {
    /// Of NAME.yaml and NAME.yml. `None` has the files read again.
    pub stamps: Option<[Option<Stamp>; 2]>,
    pub state: State,
    /// When to look at it next: its next slot, or at once if that must be worked out again.
    pub due: Option<Timestamp>,
    /// The store has been told that its file cannot be used.
    pub is_reported: bool,
}

/// `triggers` are those that it last had, and any `after` that its text shows.
pub enum State {
    Valid(Arc<RoutineSnapshot>),
    Invalid {
        error: String,
        in_cycle: bool,
        since: Timestamp,
        triggers: Vec<Trigger>,
    },
    Settling {
        triggers: Vec<Trigger>,
    },
    Missing {
        since: Timestamp,
    },
}

/// Which file an entry is about.
pub struct Place<'a> {
    pub project: &'a Arc<Project>,
    pub name: &'a str,
    pub chains: &'a Chains,
    /// This is the daemon's first look at the folder, so no file is news or is being saved.
    pub is_first_look: bool,
}

impl Entry {
    pub fn missing() -> Self {
        Self {
            stamps: Some([None; 2]),
            state: State::Missing {
                since: clock::now(),
            },
            due: None,
            is_reported: false,
        }
    }

    pub fn may_be_valid(&self) -> bool {
        matches!(self.state, State::Valid(_) | State::Settling { .. })
    }

    pub fn holds(&self, routine: &Arc<RoutineSnapshot>) -> bool {
        matches!(&self.state, State::Valid(own) if Arc::ptr_eq(own, routine))
    }

    pub fn triggers(&self) -> &[Trigger] {
        match &self.state {
            State::Valid(routine) => &routine.triggers,
            State::Invalid { triggers, .. } | State::Settling { triggers } => triggers,
            State::Missing { .. } => &[],
        }
    }

    pub fn file(&self) -> Option<FileState> {
        match &self.state {
            State::Valid(routine) => Some(FileState::Valid(routine.clone())),
            State::Invalid { .. } => Some(FileState::Invalid),
            State::Missing { .. } => Some(FileState::Missing),
            State::Settling { .. } => None,
        }
    }

    /// Reads the file again if it has changed, and says whether it had.
    pub fn check(&mut self, place: &Place, settings: &Settings) -> bool {
        let paths = routine_files::candidates(&place.project.routines(), place.name);
        let stamps = paths.map(|path| Stamp::of(&path));
        if self.stamps == Some(stamps) && !matches!(self.state, State::Settling { .. }) {
            return false;
        }
        self.stamps = Some(stamps);
        let is_young = |stamp: &Stamp| clock::since(stamp.changed_at()).abs() < SETTLE;
        if stamps == [None; 2] {
            self.lose(place);
        } else if !place.is_first_look && stamps.iter().flatten().any(is_young) {
            self.state = State::Settling {
                triggers: self.triggers_while_unreadable(place),
            };
            self.due = Some(clock::now() + SETTLE);
        } else {
            self.load(place, settings);
        }
        true
    }

    fn lose(&mut self, place: &Place) {
        if !matches!(self.state, State::Missing { .. }) {
            info!(
                project = place.project.name,
                routine = place.name,
                "its file is gone"
            );
            *self = Self::missing();
        }
    }

    fn triggers_while_unreadable(&self, place: &Place) -> Vec<Trigger> {
        let mut triggers = self.triggers().to_vec();
        for leader in routine_files::leaders_in_text(&place.project.routines(), place.name) {
            let trigger = Trigger::After(leader);
            if !triggers.contains(&trigger) {
                triggers.push(trigger);
            }
        }
        triggers
    }

    pub fn load(&mut self, place: &Place, settings: &Settings) {
        let folder = place.project.routines();
        let loaded = match self.stamps {
            // The stamps already say which of the two files it is.
            Some([Some(_), None]) => routine_files::load_among(
                &routine_files::candidates(&folder, place.name)[0],
                place.chains,
            ),
            _ => routine_files::load(&folder, place.name),
        };
        match loaded {
            Ok(loaded) => self.accept(place, &loaded, settings),
            // That says nothing about the file, so it is read again.
            Err(error) if error.is_shortage() => {
                self.state = State::Settling {
                    triggers: self.triggers().to_vec(),
                };
                self.due = Some(clock::now() + SECOND);
            }
            Err(error) => self.refuse(place, &error),
        }
    }

    fn refuse(&mut self, place: &Place, error: &Error) {
        let in_cycle = matches!(error, Error::Cycle { .. });
        let error = error.to_string();
        if !matches!(&self.state, State::Invalid { error: earlier, .. } if *earlier == error) {
            let project = &place.project.name;
            error!(
                project,
                routine = place.name,
                "invalid, and not run until it is mended: {error}"
            );
        }
        let triggers = self.triggers_while_unreadable(place);
        self.state = State::Invalid {
            error,
            in_cycle,
            since: clock::now(),
            triggers,
        };
        self.due = None;
    }

    fn accept(&mut self, place: &Place, loaded: &Loaded, settings: &Settings) {
        static SAID_NO_MODEL: Once = Once::new();
        let snapshot = RoutineSnapshot::new(place.project.clone(), loaded, &settings.mask);
        let project = &place.project.name;
        let routine = place.name;
        let is_same =
            matches!(&self.state, State::Valid(old) if old.sealed_source == snapshot.sealed_source);
        if !place.is_first_look && !is_same {
            info!(
                project,
                routine, "loaded: {}", snapshot.timing.schedule.text
            );
        }
        if !snapshot.here {
            info!(
                project,
                routine, "not scheduled here: `hosts` does not name this machine"
            );
        }
        if !SAID_NO_MODEL.is_completed()
            && preflight::lacks_model(place.project, &loaded.routine, settings)
        {
            SAID_NO_MODEL.call_once(|| warn!(project, routine, "{NO_MODEL}"));
        }
        self.state = State::Valid(Arc::new(snapshot));
        self.is_reported = false;
        self.due = Some(Timestamp::UNIX_EPOCH);
    }
}
