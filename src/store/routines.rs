//! What this machine knows about a routine beside its file.

use super::{Db, RunId, from_json, to_json};
use crate::error::Result;
use crate::routine::Timing;
use crate::schedule::Cursor;
use crate::sys::clock::{HOUR, Millis};
use rusqlite::{Row, params};
use std::collections::HashMap;

const ALERT_COOLDOWN: Millis = HOUR;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoutineState {
    pub enabled: Option<bool>,
    pub paused: bool,
    pub cursor: Cursor,
    pub failures: u32,
    pub failed_run: Option<RunId>,
    pub alerted_at: Option<Millis>,
    pub last_run: Option<RunId>,
}

impl RoutineState {
    pub fn is_enabled(&self, timing: &Timing) -> bool {
        self.enabled.unwrap_or(timing.enabled)
    }

    pub fn may_alert(&self, now: Millis) -> bool {
        self.alerted_at
            .is_none_or(|at| (now - at).abs() >= ALERT_COOLDOWN)
    }
}

fn state(row: &Row) -> rusqlite::Result<RoutineState> {
    Ok(RoutineState {
        enabled: row.get(2)?,
        paused: row.get(3)?,
        cursor: from_json(row, 4)?,
        failures: row.get(5)?,
        failed_run: row.get(6)?,
        alerted_at: row.get(7)?,
        last_run: row.get(8)?,
    })
}

impl Db {
    pub fn routine(&self, project: &str, name: &str) -> Result<RoutineState> {
        Ok(self
            .one(
                "SELECT * FROM routines WHERE project = ? AND name = ?",
                [project, name],
                state,
            )?
            .unwrap_or_default())
    }

    pub fn routines(&self, project: &str) -> Result<HashMap<String, RoutineState>> {
        let rows = self.all(
            "SELECT * FROM routines WHERE project = ?",
            [project],
            |row| Ok((row.get(1)?, state(row)?)),
        )?;
        Ok(rows.into_iter().collect())
    }

    /// The routines that owe slots, whether or not their files still exist.
    pub fn scheduled_routines(&self, project: &str) -> Result<Vec<String>> {
        self.all(
            "SELECT name FROM routines WHERE project = ? AND cursor ->> 'schedule' IS NOT NULL",
            [project],
            |row| row.get(0),
        )
    }

    pub fn update_routine<T>(
        &self,
        project: &str,
        name: &str,
        change: impl FnOnce(&mut RoutineState) -> T,
    ) -> Result<T> {
        let before = self.routine(project, name)?;
        let mut state = before.clone();
        let result = change(&mut state);
        if state != before {
            let RoutineState {
                enabled,
                paused,
                cursor,
                failures,
                failed_run,
                alerted_at,
                last_run,
            } = &state;
            self.execute(
                "INSERT OR REPLACE INTO routines VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![
                    project,
                    name,
                    enabled,
                    paused,
                    to_json(cursor)?,
                    failures,
                    failed_run,
                    alerted_at,
                    last_run
                ],
            )?;
        }
        if (state.enabled, state.paused) != (before.enabled, before.paused) {
            let now = match state.enabled {
                _ if state.paused => "paused",
                Some(true) => "enabled",
                Some(false) => "disabled",
                None => "follows its file",
            };
            self.note("routine", 0, &format!("{project}/{name} {now}"))?;
            self.new_generation()?;
        }
        Ok(result)
    }
}
