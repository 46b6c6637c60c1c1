//! How runs come to exist and to have a runner. Each function is meant to be called inside one transaction.

use super::runs::run;
use super::{Db, Filter, RoutineState, Run, RunId, Stream, Trigger};
use crate::error::{At, Result};
use crate::pipeline::{Phase, Status, Step, StepStatus};
use crate::routine::{Overlap, Timing};
use crate::schedule::Decision;
use crate::sys::clock;
use crate::sys::clock::{MINUTE, Millis};
use crate::text::blob::Blob;
use crate::{schedule, text};
use jiff::tz::TimeZone;
use rusqlite::params;
use std::path::PathBuf;

/// How many events may wait for one routine.
pub const MAX_QUEUED: usize = 100;

/// As much of a routine as it takes to start a run.
#[derive(Clone, Debug)]
pub struct Subject {
    pub project: String,
    pub name: String,
    pub timing: Timing,
    /// Whether `hosts` allows this machine.
    pub here: bool,
    /// Its file has become invalid since this was read.
    pub is_broken: bool,
    pub sealed_source: String,
}

impl Subject {
    pub fn is_active(&self, state: &RoutineState) -> bool {
        self.here && state.is_enabled(&self.timing) && !state.paused
    }
}

#[derive(Debug, Default)]
pub struct Claimed {
    /// The new rows: a run, queued or skipped, and a `missed` one.
    pub rows: Vec<Run>,
    pub set_back: Option<Millis>,
    pub next: Option<Millis>,
}

#[derive(Clone)]
pub struct Event {
    pub trigger: Trigger,
    pub payload: Blob,
    /// Where the payload's bytes are, when they are not inline.
    pub file: Option<PathBuf>,
    /// An event with a key that was seen before starts nothing.
    pub key: Option<String>,
}

pub enum Enqueued {
    Started(Run),
    Repeated(RunId),
    /// The routine is disabled, paused or for another host.
    Inactive,
    /// It cannot be run now. The row says why, unless the sender is to be told instead.
    Refused(Option<Run>),
}

impl Db {
    /// Moves a routine's cursor to `now`, and writes a row for every slot that it passes.
    /// `back_at` is when the daemon last started or woke.
    pub fn claim(
        &self,
        subject: &Subject,
        default_zone: &TimeZone,
        back_at: Millis,
        now: Millis,
    ) -> Result<Claimed> {
        let Subject {
            project,
            name,
            timing,
            ..
        } = subject;
        let (active, decision, next) = self.update_routine(project, name, |state| {
            let active = subject.is_active(state);
            if !active || timing.schedule.is_manual() {
                state.cursor.rest();
                return (active, Decision::default(), None);
            }
            (
                true,
                state.cursor.advance(
                    &timing.schedule,
                    timing.zone(default_zone),
                    timing.catch_up,
                    now,
                ),
                state.cursor.next,
            )
        })?;
        if !active {
            self.cancel_unbegun(project, name, "disabled", now)?;
        }
        let mut claimed = Claimed {
            rows: Vec::new(),
            set_back: decision.set_back,
            next,
        };
        let row = |slot| {
            Ok::<_, crate::error::Error>(Run {
                scheduled_for: Some(slot),
                ..Run::new(project, name, Trigger::Schedule, now)?
            })
        };
        // A slot that was claimed and had not begun when the daemon went away is missed like any other.
        for old in self
            .in_progress(project, name)?
            .into_iter()
            .filter(|old| old.trigger == Trigger::Schedule && old.started_at.is_none())
        {
            let age = back_at - old.wake_at.unwrap_or(back_at);
            if age >= schedule::MISSED_AFTER
                && (decision.run.is_some() || !timing.catch_up.allows(age))
            {
                claimed.rows.push(self.update_run(old.id, |old| {
                    old.end(Status::Missed, now);
                    (old.missed, old.reason) = (
                        Some(1),
                        Some("it was still queued when apx stopped or slept".into()),
                    );
                })?);
            }
        }
        if let Some(missed) = decision.missed {
            let mut run = Run {
                missed: Some(missed.count as i64),
                ..row(missed.first)?
            };
            let slots = format!(
                "{}{}",
                if missed.at_least { "at least " } else { "" },
                text::count(missed.count, "slot")
            );
            let why = if decision.run.is_some() {
                "only the latest is run"
            } else {
                "catch_up does not run them"
            };
            let is_once = timing.schedule.once(timing.zone(default_zone)).is_some();
            run.reason = Some(match is_once && timing.catch_up.allows(now - missed.first) {
                true => {
                    "its time had passed before apx first saw it; use `apx routine run` if it is still wanted".into()
                }
                false => format!("{slots} passed while apx was stopped, asleep or unable to run it; {why}"),
            });
            run.end(Status::Missed, now);
            claimed.rows.push(self.insert_run(run)?);
        }
        let sql = "SELECT id FROM runs WHERE project = ? AND routine = ? AND scheduled_for = ? AND trigger = 'schedule' AND status != 'missed'";
        if let Some(slot) = decision.run
            && self
                .one(sql, params![project, name, slot], |_| Ok(()))?
                .is_none()
        {
            let mut run = row(slot)?;
            let others = self.in_progress(project, name)?;
            let obstacle = match timing.overlap {
                // A run that was cut off may need only a moment to be closed, and must not cost this slot.
                Overlap::Skip => others.iter().find(|other| {
                    let is_recovered =
                        other.crashes > 0 || other.wake_at.is_some_and(|at| at <= now);
                    !(is_recovered && other.started_at.is_some() && other.stray.is_none())
                }),
                Overlap::Queue => others
                    .iter()
                    .find(|other| other.trigger == Trigger::Schedule && other.started_at.is_none()),
            };
            if let Some(other) = obstacle {
                run.reason = Some(format!("overlap: {}", other.in_the_way()));
                run.end(Status::Skipped, now);
            } else {
                let delay = schedule::jitter(project, name, slot, timing.jitter);
                let behind = others
                    .first()
                    .map(|other| format!("overlap: {}", other.in_the_way()));
                run.rest(
                    Status::Queued,
                    slot + delay,
                    behind.or((delay > 0).then(|| format!("jitter of {}", clock::span(delay)))),
                );
                run.definition = Some(self.save_definition(&subject.sealed_source)?);
            }
            claimed.rows.push(self.insert_run(run)?);
        }
        Ok(claimed)
    }

    pub fn enqueue(&self, subject: &Subject, event: Event, now: Millis) -> Result<Enqueued> {
        let Subject { project, name, .. } = subject;
        let sql = "SELECT run FROM events WHERE project = ? AND routine = ? AND key = ?";
        if let Some(id) = self.one(sql, params![project, name, event.key], |row| row.get(0))? {
            return Ok(Enqueued::Repeated(id));
        }
        if !subject.is_active(&self.routine(project, name)?) {
            return Ok(Enqueued::Inactive);
        }
        let mut run = Run::new(project, name, event.trigger, now)?;
        let is_full = self
            .in_progress(project, name)?
            .iter()
            .filter(|other| other.started_at.is_none())
            .count()
            >= MAX_QUEUED;
        let is_lost = event.file.as_ref().is_some_and(|file| !file.exists());
        let hindrance = [
            (is_full, format!("{MAX_QUEUED} were already waiting")),
            (
                subject.is_broken,
                "the routine's file is invalid; mend it, and retry with --current".into(),
            ),
            (is_lost, "the output that it was to get is gone".into()),
        ];
        if let Some((_, why)) = hindrance.into_iter().find(|(applies, _)| *applies) {
            if event.trigger == Trigger::Webhook {
                return Ok(Enqueued::Refused(None));
            }
            run.error = Some(format!("the event was not run, because {why}"));
            run.end(Status::Error, now);
            let run = self.add_run(run, subject, Some(event).filter(|_| !is_lost))?;
            self.update_routine(project, name, |state| state.last_run = Some(run.id))?;
            return Ok(Enqueued::Refused(Some(run)));
        }
        run.rest(Status::Queued, now, None);
        let key = event.key.clone();
        let run = self.add_run(run, subject, Some(event))?;
        if let Some(key) = key {
            self.execute(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?)",
                params![project, name, key, run.id, now],
            )?;
        }
        Ok(Enqueued::Started(run))
    }

    /// Stores a run with its definition and its payload.
    pub fn add_run(&self, run: Run, subject: &Subject, event: Option<Event>) -> Result<Run> {
        let run = self.insert_run(Run {
            definition: Some(self.save_definition(&subject.sealed_source)?),
            ..run
        })?;
        let Some(event) = event else { return Ok(run) };
        let payload = Step {
            output: Some(event.payload),
            ..Step::new("payload", Phase::Trigger, StepStatus::Ok, run.created_at)
        };
        let payload = self.add_step(run.id, payload)?;
        if let Some(from) = event.file {
            let (folder, to) = (
                self.run_dir(run.id),
                self.blob_path(run.id, payload.seq, Stream::Output),
            );
            crate::sys::files::private_dir(&folder)?;
            let _ = std::fs::remove_file(&to);
            std::fs::hard_link(&from, &to)
                .and_then(|()| std::fs::File::open(&folder)?.sync_all())
                .at("link", &to)?;
        }
        Ok(run)
    }

    /// A routine's runs that are running or queued, or whose cut-off step may still have processes.
    pub fn in_progress(&self, project: &str, routine: &str) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs INDEXED BY runs_status WHERE status IN ('running', 'queued') AND project = ?1 AND routine = ?2
                   UNION ALL SELECT * FROM runs INDEXED BY runs_stray
                   WHERE stray IS NOT NULL AND status NOT IN ('running', 'queued') AND project = ?1 AND routine = ?2";
        let mut runs = self.all(sql, [project, routine], run)?;
        runs.sort_by_key(|run| (run.status != Status::Running, run.id));
        Ok(runs)
    }

    /// The run that must end before this one may go on. A run that rests in a delay holds up only new runs.
    pub fn obstacle(&self, run: &Run) -> Result<Option<Run>> {
        let blocks = |other: &Run| {
            other.status == Status::Running
                || other.stray.is_some()
                || (run.started_at.is_none() && other.started_at.is_some())
        };
        Ok(self
            .in_progress(&run.project, &run.routine)?
            .into_iter()
            .find(|other| other.id != run.id && blocks(other)))
    }

    /// Up to `limit` resting runs whose time has come and that nothing holds up, oldest first.
    pub fn due(
        &self,
        now: Millis,
        limit: usize,
        wanted: impl Fn(&Run) -> bool,
    ) -> Result<Vec<Run>> {
        let mut due: Vec<Run> = Vec::new();
        // A run queued by a clock that was far ahead is due now, and not in a year.
        let sql = "SELECT * FROM runs INDEXED BY runs_wake WHERE wake_at IS NOT NULL
                   AND (wake_at <= ?1 OR (status = 'queued' AND created_at > ?1 + ?2)) ORDER BY wake_at, id";
        if limit > 0 {
            self.each(sql, [now, MINUTE], run, |run| {
                let is_sibling =
                    |other: &Run| other.project == run.project && other.routine == run.routine;
                if wanted(&run) && !due.iter().any(is_sibling) && self.obstacle(&run)?.is_none() {
                    due.push(run);
                }
                Ok(due.len() < limit)
            })?;
        }
        Ok(due)
    }

    pub fn next_wake(&self, after: Millis) -> Result<Option<Millis>> {
        self.one(
            "SELECT wake_at FROM runs WHERE wake_at > ? ORDER BY wake_at LIMIT 1",
            [after],
            |row| row.get(0),
        )
    }

    /// Gives a run to the runner that holds the lock `owner`.
    pub fn take(&self, id: RunId, owner: &str, now: Millis) -> Result<Run> {
        let run = self.update_run(id, |run| {
            (run.status, run.owner, run.wake_at) = (Status::Running, Some(owner.into()), None);
            (run.finished_at, run.error, run.reason, run.unsettled) = (None, None, None, None);
            run.started_at.get_or_insert(now);
        })?;
        self.update_routine(&run.project, &run.routine, |state| {
            state.last_run = state.last_run.max(Some(id))
        })?;
        Ok(run)
    }

    /// Cancels the runs of a routine that have not begun, and stops its cursor.
    pub fn stand_down(&self, project: &str, routine: &str, why: &str, now: Millis) -> Result<()> {
        self.cancel_unbegun(project, routine, why, now)?;
        self.update_routine(project, routine, |state| state.cursor.rest())?;
        self.new_generation()
    }

    fn cancel_unbegun(&self, project: &str, routine: &str, why: &str, now: Millis) -> Result<()> {
        let filter = Filter {
            project: Some(project),
            routine: Some(routine),
            status: Some(Status::Queued),
            before: None,
        };
        for run in self
            .runs(filter, usize::MAX)?
            .into_iter()
            .filter(|run| run.started_at.is_none())
        {
            self.update_run(run.id, |run| {
                run.end(Status::Cancelled, now);
                (run.error, run.reason) = (
                    Some(format!("the routine was {why} before this run began")),
                    None,
                );
            })?;
        }
        Ok(())
    }
}

impl Run {
    /// Why this run keeps another from starting.
    pub fn in_the_way(&self) -> String {
        match self.status {
            Status::Running | Status::Queued => format!("run {} is still {}", self.id, self.status),
            _ => format!(
                "a process of run {} outlived apx and is still running",
                self.id
            ),
        }
    }
}
