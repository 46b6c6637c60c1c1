//! One routine: its file, and this machine's state for it.

use super::{brief, time};
use crate::error::Result;
use crate::routine::{Budget, Kind};
use crate::settings::project::Project;
use crate::settings::routine_files::Loaded;
use crate::settings::{Settings, project, routine_files};
use crate::store::{Db, RoutineState, Run};
use crate::sys::clock;
use crate::sys::clock::Millis;
use crate::text::words;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

words!(Standing {
    Active = "active",
    Disabled = "disabled",
    Paused = "paused",
    OtherHost = "other_host",
    /// A `once:` that is over.
    Done = "done",
    Invalid = "invalid",
});

pub struct RoutineRow {
    pub project: String,
    pub name: String,
    pub standing: Standing,
    /// `None` for an invalid file.
    pub summary: Option<Summary>,
    pub error: Option<String>,
    pub next: Option<Millis>,
    pub failures: u32,
    pub last: Option<Box<Run>>,
}

pub struct Summary {
    pub path: std::path::PathBuf,
    pub kind: Kind,
    pub description: Option<String>,
    pub schedule: String,
    pub zone: TimeZone,
    pub has_triggers: bool,
    pub budget: Budget,
}

pub fn rows(db: &Db, project: &Project, settings: &Settings) -> Result<Vec<RoutineRow>> {
    let (states, zone, unseen) = (
        db.routines(&project.name)?,
        settings.zone(),
        RoutineState::default(),
    );
    let row = |name: &str, loaded| {
        build(
            project,
            settings,
            &zone,
            states.get(name).unwrap_or(&unseen),
            name,
            loaded,
        )
    };
    let mut rows = routine_files::load_all(&project.routines(), row)?;
    db.snapshot(|| {
        rows.iter_mut()
            .try_for_each(|row| row.add_last_run(db, states.get(&row.name).unwrap_or(&unseen)))
    })?;
    Ok(rows)
}

pub fn row_of(db: &Db, project: &Project, settings: &Settings, name: &str) -> Result<RoutineRow> {
    let state = db.routine(&project.name, name)?;
    let mut row = build(
        project,
        settings,
        &settings.zone(),
        &state,
        name,
        routine_files::load(&project.routines(), name),
    );
    row.add_last_run(db, &state).map(|()| row)
}

fn build(
    project: &Project,
    settings: &Settings,
    zone: &TimeZone,
    state: &RoutineState,
    name: &str,
    loaded: Result<Loaded>,
) -> RoutineRow {
    let mut row = RoutineRow {
        project: project.name.clone(),
        name: name.into(),
        standing: Standing::Invalid,
        summary: None,
        error: None,
        next: None,
        failures: state.failures,
        last: None,
    };
    let Loaded { path, routine, .. } = match loaded {
        Ok(loaded) => loaded,
        Err(error) => {
            return RoutineRow {
                error: Some(settings.mask.text(&error.to_string())),
                ..row
            };
        }
    };
    let (timing, has_triggers) = (&routine.timing, !routine.triggers.is_empty());
    let next = state
        .cursor
        .peek(&timing.schedule, timing.zone(zone), clock::now());
    row.standing = match next {
        _ if !state.is_enabled(timing) => Standing::Disabled,
        _ if state.paused => Standing::Paused,
        _ if !timing.hosts.is_empty() && !timing.runs_on(&project::host_name()) => {
            Standing::OtherHost
        }
        None if !timing.schedule.is_manual() && !has_triggers => Standing::Done,
        _ => Standing::Active,
    };
    row.next = next.filter(|_| row.standing == Standing::Active);
    row.summary = Some(Summary {
        path,
        kind: routine.kind,
        description: routine
            .description
            .as_ref()
            .map(|text| settings.mask.text(text)),
        schedule: timing.schedule.text.clone(),
        zone: timing.zone(zone).clone(),
        has_triggers,
        budget: routine.budget,
    });
    row
}

impl RoutineRow {
    fn add_last_run(&mut self, db: &Db, state: &RoutineState) -> Result<()> {
        self.last = state
            .last_run
            .map(|id| db.find_run(id))
            .transpose()?
            .flatten()
            .map(Box::new);
        Ok(())
    }

    /// Its next run in words, or why there is none.
    pub fn next_in_words(&self, now: Millis, zone: &TimeZone) -> String {
        match (self.standing, self.next) {
            (Standing::Active, Some(at)) if at <= now => "due now".into(),
            (Standing::Active, Some(at)) => format!(
                "{} ({})",
                clock::short(at, now, zone),
                clock::relative(at, now)
            ),
            (Standing::Active, None)
                if self
                    .summary
                    .as_ref()
                    .is_some_and(|summary| summary.has_triggers) =>
            {
                "on a trigger".into()
            }
            (Standing::Active, None) => "by hand".into(),
            (standing, _) => standing.as_str().replace('_', " "),
        }
    }

    pub fn json(&self) -> Value {
        let summary = self.summary.as_ref();
        json!({
            "name": self.name,
            "project": self.project,
            "path": summary.map(|summary| summary.path.to_string_lossy()),
            "state": self.standing,
            "valid": summary.is_some(),
            "enabled": !matches!(self.standing, Standing::Disabled | Standing::Paused | Standing::Invalid),
            "error": self.error,
            "kind": summary.map(|summary| summary.kind),
            "description": summary.map(|summary| &summary.description),
            "schedule": summary.map(|summary| &summary.schedule),
            "timezone": summary.map(|summary| clock::zone_name(&summary.zone)),
            "next_run": time(self.next),
            "last_run": self.last.as_deref().map(brief),
        })
    }
}
