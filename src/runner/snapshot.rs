//! A routine's file as it was at one moment: as much of it as it takes to start a run.

use crate::error::Result;

use crate::pipeline::{self, KnownFile, Origin, RoutineState, Run};
use crate::routine::{Timing, TriggerSpec};

use crate::settings::project::{Project, host_name};
use crate::settings::routine_files::Loaded;
use crate::sys::{clock, files, random};
use crate::text;
use crate::text::mask::Mask;
use std::sync::Arc;

#[derive(Debug)]
pub struct RoutineSnapshot {
    pub project: Arc<Project>,
    pub name: String,
    pub timing: Timing,
    pub triggers: Vec<TriggerSpec>,
    /// Whether `hosts` allows this machine.
    pub here: bool,
    #[cfg(feature = "cluster")]
    pub pause_after: Option<u32>,
    pub(super) has_ping: bool,
    pub tokenized_source: String,
    pub identity: Option<String>,
    /// The routine's notices depend on its file, so a copy is stored for when the file is invalid.
    pub(super) shapes_notices: bool,
}

/// A routine that is to get an event.
#[derive(Clone)]
pub struct EventTarget {
    pub project: Arc<Project>,
    pub name: String,
    pub file: FileState,
}

#[derive(Clone)]
pub enum FileState {
    Valid(Arc<RoutineSnapshot>),
    Invalid,
    /// The file is absent, perhaps only in the middle of a save or a checkout.
    Missing,
}

impl EventTarget {
    /// Whether the routine still has a trigger that `wanted` accepts. An unreadable or missing file
    /// is assumed to have one.
    pub fn listens(&self, wanted: impl Fn(&TriggerSpec) -> bool) -> bool {
        match &self.file {
            FileState::Valid(routine) => routine.triggers.iter().any(wanted),
            FileState::Invalid | FileState::Missing => true,
        }
    }
}

impl RoutineSnapshot {
    pub fn new(project: Arc<Project>, loaded: &Loaded, mask: &Mask) -> Self {
        let routine = &loaded.routine;
        let timing = routine.timing.clone();
        let has_own_commands = routine.on_failure.is_some() || routine.on_recovery.is_some();
        Self {
            project,
            name: loaded.name.clone(),
            here: timing.hosts.is_empty() || timing.allows_host(&host_name()),
            timing,
            triggers: loaded.routine.triggers.clone(),
            #[cfg(feature = "cluster")]
            pause_after: routine.pause_after,
            has_ping: routine.ping.is_some(),
            tokenized_source: mask.tokenize_secrets(&loaded.source),
            identity: files::identity(&loaded.path),
            shapes_notices: has_own_commands
                || !routine.env.is_empty()
                || !routine.secrets.is_empty()
                || routine.cwd.is_some(),
        }
    }

    pub fn is_active(&self, state: &RoutineState) -> bool {
        self.here && state.is_active(self.timing.enabled)
    }

    /// Whether the routine is enabled on this machine. Unlike `is_active`, it ignores
    /// `pause_after`.
    pub fn is_enabled(&self, state: &RoutineState) -> bool {
        self.here && state.is_enabled(self.timing.enabled)
    }

    pub fn digest(&self) -> String {
        text::sha256(&self.tokenized_source)
    }

    pub fn known_file(&self) -> KnownFile {
        let leaders = self.triggers.iter().filter_map(TriggerSpec::leader);
        KnownFile {
            digest: Some(self.digest()),
            identity: self.identity.clone(),
            follows: if self.here {
                leaders.map(Into::into).collect()
            } else {
                Vec::new()
            },
            enabled: self.timing.enabled,
            runs_by_itself: self.here
                && !(self.timing.schedule.is_manual() && self.triggers.is_empty()),
        }
    }
}

/// A run that is not stored yet.
pub fn new_run(project: &Project, routine: &str, trigger: pipeline::Trigger) -> Result<Run> {
    let origin = Origin {
        project: project.name.clone(),
        root: (!project.is_personal()).then(|| project.root.clone()),
        routine: routine.into(),
        trigger,
        nonce: random::token()?,
    };
    Ok(Run::new(origin, clock::now()))
}
