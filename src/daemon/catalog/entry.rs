//! What the daemon remembers about one routine's file. There may be thousands, so it keeps little
//! more than is needed to decide when to read the file again.

use crate::check::preflight;
use crate::error::Error;
use crate::model::NO_MODEL;
use crate::routine::TriggerSpec;
use crate::runner::RoutineSnapshot;
use crate::settings::Settings;
use crate::settings::project::Project;
use crate::settings::routine_files::Chains;
use crate::settings::routine_files::{self, Loaded};
use crate::sys::clock;
use crate::sys::files::Stamp;
use crate::text::time::SECOND;
use jiff::{SignedDuration, Timestamp};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::{Arc, Once};
use tracing::{error, info, warn};

/// A file younger than this may be half saved.
pub const SETTLE: SignedDuration = SignedDuration::from_millis(150);

pub struct CatalogEntry {
    /// A hash of the files' metadata at the last check. `None` forces a reload.
    pub stamps: Option<Fingerprint>,
    pub state: State,
    /// When to look at the routine next: at its next slot, or at once if that must be recomputed.
    pub due: Option<Timestamp>,
    /// The problem with this file has been reported to the store.
    pub is_reported: bool,
}

/// The metadata of NAME.yaml and NAME.yml.
type Stamps = [Option<Stamp>; 2];
const NO_FILES: Stamps = [None; 2];

/// A hash that replaces a larger value which is only compared for equality. It is never zero, so
/// `Option<Fingerprint>` is no larger.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint(NonZeroU64);

impl Fingerprint {
    fn of(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(NonZeroU64::new(hasher.finish()).unwrap_or(NonZeroU64::MAX))
    }

    fn of_routine(routine: &RoutineSnapshot) -> Self {
        Self::of((&routine.tokenized_source, &routine.identity))
    }
}

/// The state of a routine's file. One that cannot be read keeps its last `triggers`, plus any
/// `after` that can be found in its text.
pub enum State {
    Valid {
        routine: Fingerprint,
        triggers: Box<[TriggerSpec]>,
    },
    Invalid(Box<Invalid>),
    Settling {
        triggers: Box<[TriggerSpec]>,
    },
    Missing {
        since: Timestamp,
    },
}

pub struct Invalid {
    pub error: String,
    pub in_cycle: bool,
    pub since: Timestamp,
    triggers: Box<[TriggerSpec]>,
}

/// Which file an entry is about.
pub struct Place<'a> {
    pub project: &'a Arc<Project>,
    pub name: &'a str,
    pub chains: &'a Chains,
    /// This is the daemon's first scan of the folder, so no file is logged as new or treated as
    /// half saved.
    pub is_first_look: bool,
}

impl CatalogEntry {
    pub fn missing() -> Self {
        Self {
            stamps: Some(Fingerprint::of(NO_FILES)),
            state: State::Missing {
                since: clock::now(),
            },
            due: None,
            is_reported: false,
        }
    }

    pub fn may_be_valid(&self) -> bool {
        matches!(self.state, State::Valid { .. } | State::Settling { .. })
    }

    pub fn is_settling(&self) -> bool {
        matches!(self.state, State::Settling { .. })
    }

    pub fn holds(&self, snapshot: &RoutineSnapshot) -> bool {
        let wanted = Fingerprint::of_routine(snapshot);
        matches!(self.state, State::Valid { routine, .. } if routine == wanted)
    }

    pub fn triggers(&self) -> &[TriggerSpec] {
        match &self.state {
            State::Valid { triggers, .. } | State::Settling { triggers } => triggers,
            State::Invalid(invalid) => &invalid.triggers,
            State::Missing { .. } => &[],
        }
    }

    /// Loads a valid file again. If it differs from what `check` saw, it is being saved: the entry
    /// becomes `Settling`, and this returns `None`.
    pub fn snapshot(&mut self, place: &Place, settings: &Settings) -> Option<RoutineSnapshot> {
        let loaded = routine_files::load_again(&place.project.routines(), place.name).ok();
        let snapshot = loaded
            .map(|loaded| RoutineSnapshot::new(place.project.clone(), &loaded, &settings.mask))
            .filter(|snapshot| self.holds(snapshot));
        if snapshot.is_none() {
            self.settle(self.triggers().into(), SETTLE);
        }
        snapshot
    }

    fn settle(&mut self, triggers: Box<[TriggerSpec]>, wait: SignedDuration) {
        self.state = State::Settling { triggers };
        self.due = Some(clock::now() + wait);
    }

    /// A cheaper form of `check` that stats only NAME.yaml. Use it only if no file was added to or
    /// removed from the folder.
    pub fn is_valid_and_unchanged(&self, folder: &Path, name: &str) -> bool {
        let stamps: Stamps = [Stamp::of(&folder.join([name, ".yaml"].concat())), None];
        matches!(self.state, State::Valid { .. }) && self.stamps == Some(Fingerprint::of(stamps))
    }

    /// Reloads the file if it has changed or was settling, and returns true in that case.
    pub fn check(&mut self, place: &Place, settings: &Settings) -> bool {
        let paths = routine_files::candidates(&place.project.routines(), place.name);
        let stamps = paths.map(|path| Stamp::of(&path));
        let fingerprint = Some(Fingerprint::of(stamps));
        if self.stamps == fingerprint && !matches!(self.state, State::Settling { .. }) {
            return false;
        }
        self.stamps = fingerprint;
        let is_young = |stamp: &Stamp| clock::since(stamp.changed_at()).abs() < SETTLE;
        if stamps == NO_FILES {
            self.lose(place);
        } else if !place.is_first_look && stamps.iter().flatten().any(is_young) {
            self.settle(self.triggers_while_unreadable(place), SETTLE);
        } else {
            self.load(place, stamps, settings);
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

    fn triggers_while_unreadable(&self, place: &Place) -> Box<[TriggerSpec]> {
        let mut triggers = self.triggers().to_vec();
        for leader in routine_files::leaders_in_text(&place.project.routines(), place.name) {
            let trigger = TriggerSpec::After(leader);
            if !triggers.contains(&trigger) {
                triggers.push(trigger);
            }
        }
        triggers.into()
    }

    fn load(&mut self, place: &Place, stamps: Stamps, settings: &Settings) {
        let folder = place.project.routines();
        let loaded = match stamps {
            // The stamps show that only NAME.yaml exists, so there is no need to search.
            [Some(_), None] => routine_files::load_among(
                &routine_files::candidates(&folder, place.name)[0],
                place.chains,
            ),
            _ => routine_files::load(&folder, place.name),
        };
        match loaded {
            Ok(loaded) => self.accept(place, &loaded, settings),
            // A shortage of resources says nothing about the file, so try again in a second.
            Err(error) if error.is_shortage() => self.settle(self.triggers().into(), SECOND),
            Err(error) => self.refuse(place, &error),
        }
    }

    fn refuse(&mut self, place: &Place, error: &Error) {
        let in_cycle = matches!(error, Error::Cycle { .. });
        let error = error.to_string();
        if !matches!(&self.state, State::Invalid(earlier) if earlier.error == error) {
            let project = &place.project.name;
            error!(
                project,
                routine = place.name,
                "invalid, and not run until it is fixed: {error}"
            );
        }
        let triggers = self.triggers_while_unreadable(place);
        self.state = State::Invalid(Box::new(Invalid {
            error,
            in_cycle,
            since: clock::now(),
            triggers,
        }));
        self.due = None;
    }

    fn accept(&mut self, place: &Place, loaded: &Loaded, settings: &Settings) {
        static SAID_NO_MODEL: Once = Once::new();
        let snapshot = RoutineSnapshot::new(place.project.clone(), loaded, &settings.mask);
        let project = &place.project.name;
        let routine = place.name;
        if !place.is_first_look && !self.holds(&snapshot) {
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
        self.state = State::Valid {
            routine: Fingerprint::of_routine(&snapshot),
            triggers: snapshot.triggers.into(),
        };
        self.is_reported = false;
        self.due = Some(Timestamp::UNIX_EPOCH);
    }
}
