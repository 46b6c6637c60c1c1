//! The whole machine at a glance, with what needs a person first.

use super::needs::{self, Line, Need, NeedsBuilder};
use super::remote::{RemoteRun, SharedView};
use super::{RoutineRow, RunDetail, brief, json_time, rows, usage_json};
use crate::error::Result;
use crate::pipeline::{Status, Usage};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::presence::Presence;
use crate::store::{Filter, Reader};
use crate::sys::clock;
use crate::text::time::{self, DAY, HOUR};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

pub struct Overview {
    pub now: Timestamp,
    pub zone: TimeZone,
    pub daemon: Option<Presence>,
    pub needs: Vec<Line>,
    pub running: Vec<RunDetail>,
    /// The recent shared runs that this machine has no record of, newest first.
    pub elsewhere: Vec<RemoteRun>,
    pub queued: i64,
    pub routines: Vec<RoutineRow>,
    /// The projects whose schedules count: those that the daemon serves, or would serve if it ran.
    served: Vec<String>,
    pub today: Vec<(Status, i64)>,
    pub usage: Usage,
    /// Notes that are worth knowing but need no action, as (project, text).
    pub remarks: Vec<(String, String)>,
}

impl Overview {
    /// Builds the overview. `current` is the project of the working folder, which may not be in the
    /// store yet.
    pub fn gather(
        home: &Home,
        db: &Reader,
        settings: &Settings,
        current: Option<&Project>,
        shared: &SharedView,
    ) -> Result<Self> {
        let now = clock::now();
        let zone = settings.zone();
        let midnight = time::start_of_day(now, &zone);
        db.snapshot(|| {
            let daemon = Presence::find(db)?;
            let mut survey = NeedsBuilder {
                home,
                db,
                settings,
                daemon: daemon.as_ref(),
                shared,
                now,
                zone: &zone,
                problems: needs::stored_problems(db)?,
                needs: Vec::new(),
            };
            let mut projects = db.projects(home)?;
            let current = current.filter(|current| current.root.is_dir());
            let is_current =
                |project: &Project| current.is_some_and(|current| current.base == project.base);
            if !projects.iter().any(is_current) {
                projects.extend(current.cloned());
            }
            let mut routines = Vec::new();
            let mut served = Vec::new();
            for project in &projects {
                let is_served = project.registered
                    || daemon.as_ref().is_some_and(|daemon| daemon.serves(project));
                if is_served || is_current(project) || has_runs(db, project)? {
                    let listed = rows(db, project, settings, shared);
                    routines.extend(survey.project(
                        project,
                        listed,
                        is_served,
                        is_current(project),
                    )?);
                }
                served.extend(is_served.then(|| project.name.clone()));
            }
            let running = survey.runs()?;
            let queued = db.count_with_status(Status::Queued)?;
            let scheduled: Vec<&RoutineRow> = routines
                .iter()
                .filter(|row| served.contains(&row.project))
                .collect();
            survey.machine(&scheduled, queued)?;
            Ok(Self {
                now,
                remarks: remarks(db, &routines)?,
                needs: survey.into_lines(),
                running,
                elsewhere: shared.runs_elsewhere(),
                queued,
                routines,
                served,
                today: db.count_between(midnight, midnight + DAY + HOUR)?,
                usage: db.room(&time::day(now, &zone))?.spent,
                zone: zone.clone(),
                daemon,
            })
        })
    }

    /// Keeps only one project's routines and runs. The daemon, the budget and today's totals still
    /// cover the whole machine.
    pub fn narrow(&mut self, project: &str) {
        self.needs
            .retain(|line| line.routine().is_none_or(|(owner, _)| owner == project));
        self.running.retain(|detail| detail.run.project == project);
        self.elsewhere
            .retain(|found| found.routine.project == project);
        self.routines.retain(|row| row.project == project);
        self.remarks.retain(|(owner, _)| owner == project);
    }

    /// Returns the runs in `elsewhere` that are queued or running.
    pub fn active_elsewhere(&self) -> impl Iterator<Item = &RemoteRun> {
        self.elsewhere
            .iter()
            .filter(|found| found.status.is_active())
    }

    pub fn today_in_words(&self) -> String {
        let midnight = time::start_of_day(self.now, &self.zone);
        let began_today = |detail: &&RunDetail| detail.run.created_at >= midnight;
        let alive = self.running.iter().filter(began_today).count() as i64;
        let mut parts = Vec::new();
        for &(status, count) in &self.today {
            // The store still says `running` for a run whose runner has died.
            let cut_off = match status {
                Status::Running => count - alive,
                _ => 0,
            };
            parts.extend((count > cut_off).then(|| format!("{} {status}", count - cut_off)));
            parts.extend((cut_off > 0).then(|| format!("{cut_off} cut off")));
        }
        if parts.is_empty() {
            "no runs".into()
        } else {
            parts.join(", ")
        }
    }

    pub fn daemon_in_words(&self) -> String {
        match self.daemon.as_ref().map(|daemon| daemon.started_at) {
            Some(Some(at)) => format!("running since {}", time::short(at, self.now, &self.zone)),
            Some(None) => "starting".into(),
            None => "not running".into(),
        }
    }

    /// Returns the scheduled routines, soonest first.
    pub fn upcoming(&self, limit: usize) -> Vec<&RoutineRow> {
        let mut rows: Vec<_> = self
            .routines
            .iter()
            .filter(|row| row.next.is_some() && self.served.contains(&row.project))
            .collect();
        rows.sort_by_key(|row| row.next);
        rows.truncate(limit);
        rows
    }

    pub fn json(&self, db: &Reader) -> Result<Value> {
        let running = |detail: &RunDetail| {
            let mut run = brief(&detail.run);
            run["progress"] = detail.progress(self.now).into();
            run
        };
        let next = |row: &RoutineRow| {
            json!({
                "project": row.project,
                "routine": row.name,
                "at": json_time(row.next),
            })
        };
        let by_status = self
            .today
            .iter()
            .map(|(status, count)| (status.as_str(), *count));
        let needs = needs::in_words(db, &self.needs)?;
        Ok(json!({
            "needs_you": needs.iter().map(Need::json).collect::<Value>(),
            "daemon": {
                "running": self.daemon.is_some(),
                "pid": self.daemon.as_ref().and_then(|daemon| daemon.pid),
            },
            "running": self.running.iter().map(running).collect::<Value>(),
            "elsewhere": self.active_elsewhere().map(RemoteRun::json).collect::<Value>(),
            "queued": self.queued,
            "remarks": self.remarks.iter().map(|(_, remark)| &**remark).collect::<Value>(),
            "next": self.upcoming(10).into_iter().map(next).collect::<Value>(),
            "routines": self.routines.len(),
            "by_routine": self.routines.iter().map(routine_json).collect::<Value>(),
            "today": {
                "runs": self.today.iter().map(|(_, count)| count).sum::<i64>(),
                "by_status": by_status.collect::<Value>(),
                "usage": usage_json(&self.usage),
            },
        }))
    }
}

fn routine_json(row: &RoutineRow) -> Value {
    json!({
        "project": row.project,
        "routine": row.name,
        "state": row.activity,
        "last_ok_at": json_time(row.state.health.last_ok_at),
    })
}

fn has_runs(db: &Reader, project: &Project) -> Result<bool> {
    let filter = Filter {
        project: Some(&project.name),
        ..Filter::default()
    };
    Ok(!db.runs(filter, 1)?.is_empty())
}

fn remarks(db: &Reader, rows: &[RoutineRow]) -> Result<Vec<(String, String)>> {
    let mut remarks = Vec::new();
    for row in rows {
        let RoutineRow { project, name, .. } = row;
        let mut add =
            |words: String| remarks.push((project.clone(), format!("{project}/{name}{words}")));
        if let Some(run) = row.last.as_deref().filter(|run| run.usage.calls > 0)
            && let denied @ [_, ..] = &db.denied_tools(run.id)?[..]
        {
            add(format!(
                ", run {}: Claude Code's settings denied its model the use of {}",
                run.id,
                denied.join(", ")
            ));
        }
    }
    Ok(remarks)
}
