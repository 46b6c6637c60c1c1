//! The whole machine at a glance, with what needs a person first.

use super::{Activity, RoutineRow, RunDetail, brief, json_time, rows, usage_json};
use crate::error::Result;
use crate::pipeline::{Advice, CauseKind, Run, Usage};
use crate::text::time::{self, DAY, HOUR};
use jiff::Timestamp;

use super::advice;
use crate::pipeline::Status;
use crate::routine::Budget;
use crate::schedule::MISSED_AFTER;
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::presence::Presence;
use crate::store::{Db, Filter, presence};
use crate::sys::clock;
use crate::text::{self, words};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

/// Of each status. More than this are summed up in one line.
const MAX_OPEN_RUNS: usize = 200;

words!(NeedKind {
    Unknown = "unknown",
    Waiting = "waiting",
    Daemon = "daemon",
    Budget = "budget",
    Paused = "paused",
    Failed = "failed",
    Invalid = "invalid",
});

pub struct Need {
    pub kind: NeedKind,
    pub routine: Option<(String, String)>,
    pub run: Option<i64>,
    pub message: String,
    /// Any one of them settles it.
    pub commands: Vec<String>,
}

pub struct Overview {
    pub now: Timestamp,
    pub zone: TimeZone,
    pub daemon: Option<Presence>,
    pub needs: Vec<Need>,
    pub running: Vec<RunDetail>,
    pub queued: i64,
    pub routines: Vec<RoutineRow>,
    /// The projects whose schedules count: those that the daemon serves, or would.
    served: Vec<String>,
    pub today: Vec<(Status, i64)>,
    pub usage: Usage,
}

fn with_status(db: &Db, status: Status) -> Result<Vec<Run>> {
    db.runs(
        Filter {
            status: Some(status),
            ..Filter::default()
        },
        MAX_OPEN_RUNS,
    )
}

fn is_spent(budget: Budget, usage: Usage) -> bool {
    budget
        .daily_tokens
        .is_some_and(|limit| usage.charged_tokens >= limit as i64)
        || budget
            .daily_usd
            .is_some_and(|limit| usage.charged_usd >= limit && usage.calls > 0)
}

impl Need {
    pub fn subject(&self) -> Option<String> {
        let (project, routine) = self.routine.as_ref()?;
        Some(format!(
            "{project}/{routine}{}",
            self.run.map_or(String::new(), |id| format!(", run {id}"))
        ))
    }

    fn about(kind: NeedKind, run: &Run, message: String, commands: Vec<String>) -> Self {
        Self {
            kind,
            routine: Some((run.project.clone(), run.routine.clone())),
            run: Some(run.id),
            message,
            commands,
        }
    }

    fn advised(kind: NeedKind, db: &Db, run: &Run, mut message: String) -> Result<Self> {
        let advice = advice(db, run)?;
        if let Some(later) = advice.later_success {
            message = format!("(run {later} has since succeeded) {message}");
        }
        Ok(Self::about(kind, run, message, advice.lines()))
    }

    fn general(kind: NeedKind, message: String, command: &str) -> Self {
        Self {
            kind,
            routine: None,
            run: None,
            message,
            commands: vec![command.into()],
        }
    }
}

impl Overview {
    pub fn gather(home: &Home, db: &Db, settings: &Settings) -> Result<Self> {
        let now = clock::now();
        let zone = settings.zone();
        let midnight = time::start_of_day(now, &zone);
        db.snapshot(|| {
            let mut overview = Self {
                now,
                daemon: Presence::find(db)?,
                needs: Vec::new(),
                running: Vec::new(),
                queued: db.count_with_status(Status::Queued)?,
                routines: Vec::new(),
                served: Vec::new(),
                today: db.count_between(midnight, midnight + DAY + HOUR)?,
                usage: db.room(&time::day(now, &zone))?.spent,
                zone: zone.clone(),
            };
            for project in db.projects(home)? {
                overview.add_project(db, &project, settings)?;
            }
            overview.add_runs(db)?;
            overview.add_machine(home, db, settings)?;
            overview.needs.sort_by_key(|need| need.kind as u8);
            Ok(overview)
        })
    }

    fn add_project(&mut self, db: &Db, project: &Project, settings: &Settings) -> Result<()> {
        let is_served = project.registered
            || self
                .daemon
                .as_ref()
                .is_some_and(|daemon| daemon.serves(project));
        if is_served {
            self.served.push(project.name.clone());
        } else if db
            .runs(
                Filter {
                    project: Some(&project.name),
                    ..Filter::default()
                },
                1,
            )?
            .is_empty()
        {
            return Ok(());
        }
        let listed = rows(db, project, settings).map_err(|error| error.to_string());
        let missing = (!project.root.is_dir()).then(|| {
            format!(
                "its folder {} is missing; if it has moved, run `apx project add DIR --name {}`",
                project.root.display(),
                project.name
            )
        });
        if let Some(problem) = missing
            .or(listed.as_ref().err().cloned())
            .filter(|_| is_served)
        {
            self.needs.push(Need::general(
                NeedKind::Invalid,
                format!("project {}: {problem}", project.name),
                &format!("apx project remove {}", project.name),
            ));
        }
        for row in listed.unwrap_or_default() {
            let spent = match row.summary.as_ref().map(|summary| summary.budget) {
                Some(budget) if budget.daily_tokens.is_some() || budget.daily_usd.is_some() => {
                    is_spent(
                        budget,
                        db.spend_of(&time::day(self.now, &self.zone), &row.project, &row.name)?,
                    )
                }
                _ => false,
            };
            self.needs.extend(need_of(&row, spent));
            self.routines.push(row);
        }
        Ok(())
    }

    fn add_runs(&mut self, db: &Db) -> Result<()> {
        for run in with_status(db, Status::Unknown)? {
            let message = format!(
                "may or may not have had its effect: {}",
                run.cause().unwrap_or_default()
            );
            self.needs
                .push(Need::advised(NeedKind::Unknown, db, &run, message)?);
        }
        for run in with_status(db, Status::Waiting)? {
            let until = run.wake_at().unwrap_or_default();
            let expiry = format!(
                "{} {}",
                if until > self.now {
                    "expires"
                } else {
                    "expired"
                },
                time::relative(until, self.now)
            );
            let notice = run
                .reason()
                .map_or(String::new(), |reason| format!("; {reason}"));
            let message = format!("a draft waits for approval ({expiry}){notice}");
            self.needs
                .push(Need::advised(NeedKind::Waiting, db, &run, message)?);
        }
        for (status, kind) in [
            (Status::Unknown, NeedKind::Unknown),
            (Status::Waiting, NeedKind::Waiting),
        ] {
            if let more @ 1.. = db.count_with_status(status)? - MAX_OPEN_RUNS as i64 {
                self.needs.push(Need::general(
                    kind,
                    format!("{more} more runs are {status}"),
                    &format!("apx run list --all --status {status}"),
                ));
            }
        }
        for run in with_status(db, Status::Running)? {
            // A reader that changes nothing must still not call a dead run running.
            if run
                .lease()
                .is_some_and(|lease| presence::is_alive(db, lease))
            {
                self.running.push(RunDetail::load(db, run)?);
            } else {
                self.needs.push(Need::about(
                    NeedKind::Unknown,
                    &run,
                    "was cut off: its runner is gone".into(),
                    vec![format!("apx run show {}", run.id)],
                ));
            }
        }
        Ok(())
    }

    fn add_machine(&mut self, home: &Home, db: &Db, settings: &Settings) -> Result<()> {
        let room = db.room(&time::day(self.now, &self.zone))?;
        let settled = Usage {
            charged_tokens: room.spent.charged_tokens - room.held_tokens,
            charged_usd: room.spent.charged_usd - room.held_usd,
            ..room.spent
        };
        if is_spent(settings.config.budget, settled) {
            let message = format!(
                "today's budget is spent; it renews at midnight, or raise `budget` in {}",
                home.config_file().display()
            );
            self.needs
                .push(Need::general(NeedKind::Budget, message, "apx usage"));
        }
        let scheduled = || {
            self.routines.iter().filter(|row| {
                row.activity == Activity::Active && self.served.contains(&row.project)
            })
        };
        let waiting = scheduled()
            .filter(|row| {
                row.next.is_some()
                    || row
                        .summary
                        .as_ref()
                        .is_some_and(|summary| summary.has_triggers)
            })
            .count();
        let overdue: Vec<_> = scheduled()
            .filter(|row| {
                row.next
                    .is_some_and(|at| self.now.duration_since(at) > MISSED_AFTER)
            })
            .collect();
        let need = match (&self.daemon, overdue.first()) {
            (None, _) if waiting > 0 || self.queued > 0 => {
                let what = if waiting > 0 {
                    text::count(waiting, "routine")
                } else {
                    text::count(self.queued, "queued run")
                };
                Need::general(
                    NeedKind::Daemon,
                    format!("the daemon is not running, so {what} will not run"),
                    "apx daemon start",
                )
            }
            (Some(daemon), Some(row)) => {
                let only = daemon
                    .only
                    .as_ref()
                    .map_or(String::new(), |only| format!(" (it serves only {only})"));
                let message = format!(
                    "the daemon is overdue{only}: {}/{} was due {}",
                    row.project,
                    row.name,
                    time::relative(row.next.unwrap_or_default(), self.now)
                );
                Need::general(NeedKind::Daemon, message, "apx daemon restart")
            }
            _ => return Ok(()),
        };
        self.needs.push(need);
        Ok(())
    }

    /// Keeps one project's routines and runs. The daemon, the budget and today's sums stay the
    /// machine's.
    pub fn narrow(&mut self, project: &str) {
        self.needs.retain(|need| {
            need.routine
                .as_ref()
                .is_none_or(|(owner, _)| owner == project)
        });
        self.running.retain(|detail| detail.run.project == project);
        self.routines.retain(|row| row.project == project);
    }

    pub fn today_in_words(&self) -> String {
        let parts: Vec<String> = self
            .today
            .iter()
            .map(|(status, count)| format!("{count} {status}"))
            .collect();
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

    /// The scheduled routines, soonest first.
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

    pub fn json(&self) -> Value {
        let need = |need: &Need| {
            let (project, routine) = need.routine.clone().unzip();
            json!({
                "kind": need.kind,
                "project": project,
                "routine": routine,
                "run": need.run.map(|id| id.to_string()),
                "message": need.message,
                "commands": need.commands,
            })
        };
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
        json!({
            "needs_you": self.needs.iter().map(need).collect::<Vec<_>>(),
            "daemon": {
                "running": self.daemon.is_some(),
                "pid": self.daemon.as_ref().and_then(|daemon| daemon.pid),
            },
            "running": self.running.iter().map(running).collect::<Vec<_>>(),
            "queued": self.queued,
            "next": self.upcoming(10).into_iter().map(next).collect::<Vec<_>>(),
            "routines": self.routines.len(),
            "today": {
                "runs": self.today.iter().map(|(_, count)| count).sum::<i64>(),
                "by_status": self.today.iter().map(|(status, count)| (status.as_str(), *count)).collect::<Value>(),
                "usage": usage_json(&self.usage),
            },
        })
    }
}

fn need_of(row: &RoutineRow, budget_is_spent: bool) -> Option<Need> {
    let command = |verb: &str| {
        format!(
            "apx routine {verb} {} --project {}",
            text::shell_quote(&row.name),
            text::shell_quote(&row.project)
        )
    };
    let failed = row
        .last
        .as_deref()
        .filter(|run| matches!(run.status(), Status::Error | Status::Expired));
    let cause = failed.and_then(|run| run.error()).unwrap_or_default();
    let (kind, message, commands) = match row.activity {
        Activity::Invalid => (NeedKind::Invalid, row.error.clone()?, vec![command("edit")]),
        Activity::Disabled | Activity::OtherHost => return None,
        Activity::Paused => (
            NeedKind::Paused,
            format!(
                "paused after {} in a row. {cause}",
                text::count(row.failures, "failure")
            ),
            vec![command("enable")],
        ),
        _ if failed.and_then(Run::cause_kind) == Some(CauseKind::Budget) => {
            (NeedKind::Budget, cause, Advice::new(failed?, None).lines())
        }
        _ if failed.is_some() => (
            NeedKind::Failed,
            format!("its last run failed: {cause}"),
            Advice::new(failed?, None).lines(),
        ),
        _ if budget_is_spent => (
            NeedKind::Budget,
            "its budget for today is spent; it renews at midnight".into(),
            vec![command("edit")],
        ),
        _ => return None,
    };
    Some(Need {
        kind,
        routine: Some((row.project.clone(), row.name.clone())),
        run: failed.map(|run| run.id),
        message: message.trim_end().into(),
        commands,
    })
}
