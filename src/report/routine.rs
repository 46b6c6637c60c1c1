//! One routine: its file, and this machine's state for it.

use super::remote::{RemoteRoutine, RemoteRun, SharedView};
use super::{brief, json_time};
use crate::error::Result;
use crate::pipeline::RoutineName;
use crate::pipeline::problem::wording::Owner;
use crate::pipeline::{KnownFile, Pause, PauseOrder, RoutineState, Run, admit};
use crate::routine::{Budget, Kind, Timing, TriggerSpec};
use crate::runner::{RoutineSnapshot, rename};
use crate::schedule::Cursor;
use crate::settings::project::Project;
use crate::settings::routine_files::Loaded;
use crate::settings::{Settings, project, routine_files};
use crate::store::Reader;
use crate::sys::clock;
use crate::text::{self, string_enum, time};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use std::sync::Mutex;

string_enum!(Activity {
    Active = "active",
    Disabled = "disabled",
    Paused = "paused",
    OtherHost = "other_host",
    /// The routine's `once:` time has passed.
    Done = "done",
    Invalid = "invalid",
    /// The routine has `runs_on`, but this machine is in no cluster.
    Refused = "refused",
});

pub struct RoutineRow {
    pub project: String,
    pub name: String,
    pub activity: Activity,
    /// What the routine's file says. `None` if the file is invalid.
    pub summary: Option<Box<FileSummary>>,
    pub error: Option<String>,
    pub next: Option<Timestamp>,
    pub state: Box<RoutineState>,
    pub pause: Pause,
    /// The last run on this machine. A shared routine has one only if no other machine ran it
    /// later.
    pub last: Option<Box<Run>>,
    /// What the cluster knows of a shared routine, if it was asked.
    pub remote: Option<Box<RemoteRoutine>>,
}

pub struct FileSummary {
    pub path: std::path::PathBuf,
    pub kind: Kind,
    pub description: Option<String>,
    pub schedule: String,
    pub timing: Timing,
    pub zone: TimeZone,
    pub triggers: Vec<TriggerSpec>,

    pub budget: Budget,
    /// The digest of the routine's source, if this machine shares the routine.
    pub shared_digest: Option<String>,
}

pub fn rows(
    db: &Reader,
    project: &Project,
    settings: &Settings,
    shared: &SharedView,
) -> Result<Vec<RoutineRow>> {
    let states = Mutex::new(db.routines(&project.name)?);
    let zone = settings.zone();
    let orders = db.pause_orders()?;
    let build =
        |name: &str, state, loaded| build(project, settings, &zone, &orders, state, name, loaded);
    let row = |name: &str, loaded| {
        let state = states
            .lock()
            .ok()
            .and_then(|mut states| states.remove(name));
        build(name, state.unwrap_or_default(), loaded)
    };
    let mut rows = routine_files::load_all(&project.routines(), row)?;
    // Give a renamed file the state stored under its old name, even if no runner has noticed the
    // rename yet.
    let without_a_file = states.into_inner().unwrap_or_default();
    if without_a_file
        .values()
        .any(|state| state.file != KnownFile::default())
    {
        for row in rows
            .iter_mut()
            .filter(|row| *row.state == RoutineState::default())
        {
            let state = state_of(db, project, settings, &row.name)?;
            *row = build(
                &row.name,
                state.into(),
                routine_files::load(&project.routines(), &row.name),
            );
        }
    }
    db.snapshot(|| rows.iter_mut().try_for_each(|row| row.complete(db, shared)))?;
    Ok(rows)
}

pub fn state_of(
    db: &Reader,
    project: &Project,
    settings: &Settings,
    name: &str,
) -> Result<RoutineState> {
    let state = db.routine(&project.name, name)?;
    let load = || routine_files::load(&project.routines(), name).ok();
    let Some(loaded) = (state == RoutineState::default()).then(load).flatten() else {
        return Ok(state);
    };
    let file = RoutineSnapshot::new(project.clone().into(), &loaded, &settings.mask).known_file();
    match rename::former_name(db, project, &file)? {
        Some(former) => db.routine(&project.name, &former),
        None => Ok(state),
    }
}

pub fn row_of(
    db: &Reader,
    project: &Project,
    settings: &Settings,
    name: &str,
    shared: &SharedView,
) -> Result<RoutineRow> {
    let state = state_of(db, project, settings, name)?.into();
    let mut row = build(
        project,
        settings,
        &settings.zone(),
        &db.pause_orders()?,
        state,
        name,
        routine_files::load(&project.routines(), name),
    );
    row.complete(db, shared).map(|()| row)
}

fn build(
    project: &Project,
    settings: &Settings,
    zone: &TimeZone,
    orders: &[PauseOrder],
    state: Box<RoutineState>,
    name: &str,
    loaded: Result<Loaded>,
) -> RoutineRow {
    let now = clock::now();
    let mut row = RoutineRow {
        project: project.name.clone(),
        name: name.into(),
        activity: Activity::Invalid,
        summary: None,
        error: None,
        next: None,
        pause: Pause::of(orders, &project.name, name, now),
        state,
        last: None,
        remote: None,
    };
    let Loaded {
        path,
        routine,
        source,
        ..
    } = match loaded {
        Ok(loaded) => loaded,
        Err(error) => {
            return RoutineRow {
                error: Some(settings.mask.text(&error.to_string())),
                ..row
            };
        }
    };
    let timing = &routine.timing;
    let is_shared_here = timing.runs_on.is_some() && settings.cluster().is_ok();
    let shared_digest =
        is_shared_here.then(|| text::sha256(settings.mask.tokenize_secrets(&source)));
    row.summary = Some(Box::new(FileSummary {
        path,
        kind: routine.kind,
        description: routine
            .description
            .as_ref()
            .map(|text| settings.mask.text(text)),
        schedule: timing.schedule.text.clone(),
        zone: timing.zone(zone).clone(),
        timing: timing.clone(),

        triggers: routine.triggers,
        budget: routine.budget,
        shared_digest,
    }));
    row.look_ahead(now);
    row
}

impl RoutineRow {
    /// Computes `activity` and `next` from the routine's state. The first arm that matches wins, so
    /// a disabled routine is never shown as paused or done.
    fn look_ahead(&mut self, now: Timestamp) {
        let Some(FileSummary {
            timing,
            zone,
            triggers,
            shared_digest,
            ..
        }) = self.summary.as_deref()
        else {
            return;
        };
        let state = &self.state;
        let mut cursor = state.cursor.clone();
        admit::pass_pause(self.pause, timing, zone, &mut cursor, now);
        let next = cursor.peek(&timing.schedule, zone, now);
        self.activity = match next {
            _ if timing.runs_on.is_some() && shared_digest.is_none() => Activity::Refused,
            _ if !state.is_enabled(timing.enabled) => Activity::Disabled,
            _ if state.paused => Activity::Paused,
            _ if !timing.hosts.is_empty() && !timing.allows_host(&project::host_name()) => {
                Activity::OtherHost
            }
            None if !timing.schedule.is_manual() && triggers.is_empty() => Activity::Done,
            _ if self.pause.is_active() => Activity::Paused,
            _ => Activity::Active,
        };
        self.next = if self.activity == Activity::Active {
            next
        } else {
            None
        };
    }

    fn complete(&mut self, db: &Reader, shared: &SharedView) -> Result<()> {
        if self.is_shared() {
            self.take_remote_state(shared);
        }
        self.add_last_run(db)
    }

    /// Replaces the local state with the cluster's, since local state means nothing for a shared
    /// routine.
    fn take_remote_state(&mut self, shared: &SharedView) {
        let Some(FileSummary { timing, zone, .. }) = self.summary.as_deref() else {
            return;
        };
        let now = clock::now();
        let found = shared
            .cluster()
            .and_then(|cluster| cluster.routine(&self.full_name(), timing, now));
        self.remote = found.clone().map(Box::new);
        let remote = found.unwrap_or_default();
        let mark = remote.slots_taken_until.map_or(now, |mark| mark.min(now));
        self.state.cursor = Cursor::shared(&timing.schedule, zone, mark);
        self.state.enabled = remote.enabled;
        self.state.paused = remote.is_stopped;
        self.state.failures = remote.failures;
        self.state.health.last_ok_at = remote.last_ok_at;
        self.pause = remote.pause;
        if shared.cluster().is_some() {
            self.state.last_run = remote.own_last_run;
        }
        self.look_ahead(now);
    }

    pub fn is_shared(&self) -> bool {
        self.summary
            .as_ref()
            .is_some_and(|summary| summary.timing.runs_on.is_some())
    }

    /// Whether another machine that can run the routine is up.
    pub fn is_served_elsewhere(&self) -> bool {
        self.remote
            .as_ref()
            .is_some_and(|remote| remote.is_served_elsewhere)
    }

    pub fn owner(&self) -> Owner<'_> {
        Owner {
            project: &self.project,
            routine: &self.name,
        }
    }

    pub fn full_name(&self) -> RoutineName {
        RoutineName::new(&self.project, &self.name)
    }

    /// Returns a shared routine's last run, unless that run is local and so is in `last`.
    pub fn last_elsewhere(&self) -> Option<&RemoteRun> {
        if self.last.is_some() {
            return None;
        }
        self.remote.as_ref()?.last_run.as_ref()
    }

    fn add_last_run(&mut self, db: &Reader) -> Result<()> {
        self.last = self
            .state
            .last_run
            .map(|id| db.find_run(id))
            .transpose()?
            .flatten()
            .map(Box::new);
        Ok(())
    }

    /// Whether the routine is active and has a next slot or a trigger, and so needs a daemon.
    pub fn runs_by_itself(&self) -> bool {
        let has_triggers = self
            .summary
            .as_ref()
            .is_some_and(|summary| !summary.triggers.is_empty());
        self.activity == Activity::Active && (self.next.is_some() || has_triggers)
    }

    /// Returns the schedule's zone if its UTC offset at `at` differs from that of `zone`.
    pub fn other_zone(&self, at: Timestamp, zone: &TimeZone) -> Option<&TimeZone> {
        let own = &self.summary.as_ref()?.zone;
        (own.to_offset(at) != zone.to_offset(at)).then_some(own)
    }

    /// Formats a time in `zone`. It names the zone if the schedule uses another, since a bare time
    /// would seem to contradict the schedule.
    fn time_in_words(&self, at: Timestamp, now: Timestamp, zone: &TimeZone) -> String {
        match self.other_zone(at, zone) {
            Some(_) => time::short_with_zone(at, now, zone),
            None => time::short(at, now, zone),
        }
    }

    /// Describes the next run, or why there is none.
    pub fn next_in_words(&self, now: Timestamp, zone: &TimeZone) -> String {
        match (self.activity, self.next) {
            (Activity::Active, Some(at)) if at <= now => "due now".into(),
            (Activity::Active, Some(at)) => format!(
                "{} ({})",
                self.time_in_words(at, now, zone),
                time::relative(at, now)
            ),
            (Activity::Active, None)
                if self
                    .summary
                    .as_ref()
                    .is_some_and(|summary| !summary.triggers.is_empty()) =>
            {
                "on a trigger".into()
            }
            (Activity::Active, None) => "by hand".into(),
            (Activity::Paused, _) if !self.state.paused => match self.pause {
                Pause::Active {
                    until: Some(until), ..
                } => {
                    format!("paused until {}", time::short(until, now, zone))
                }
                _ => "paused until `apx resume`".into(),
            },
            (activity, _) => activity.as_str().replace('_', " "),
        }
    }

    pub fn json(&self) -> Value {
        let summary = self.summary.as_ref();
        let is_enabled = !self.state.paused
            && !matches!(
                self.activity,
                Activity::Disabled | Activity::Invalid | Activity::Refused
            );
        let pause = match self.pause {
            Pause::Active { until, .. } => json!({ "until": json_time(until) }),
            _ => Value::Null,
        };
        let last_run = self.last.as_deref().map(brief);
        let last_run = last_run.or_else(|| Some(self.last_elsewhere()?.json()));
        json!({
            "name": self.name,
            "project": self.project,
            "path": summary.map(|summary| summary.path.to_string_lossy()),
            "state": self.activity,
            "valid": summary.is_some(),
            "enabled": is_enabled,
            "error": self.error,
            "kind": summary.map(|summary| summary.kind),
            "description": summary.map(|summary| &summary.description),
            "schedule": summary.map(|summary| &summary.schedule),
            "timezone": summary.map(|summary| time::zone_name(&summary.zone)),
            "next_run": json_time(self.next),
            "pause": pause,
            "last_ok_at": json_time(self.state.health.last_ok_at),
            "runs_on": summary.map(|summary| &summary.timing.runs_on),
            "last_run": last_run,
        })
    }
}
