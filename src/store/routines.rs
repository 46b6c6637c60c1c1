//! Each routine's state on this machine: everything that is not in its file.

use super::Reader;
use super::Tx;
use super::db::to_json;
use super::row::{Row, Time, only_column};
use crate::error::Result;
use crate::pipeline::{KnownFile, RoutineState};
use rusqlite::named_params;
use std::collections::HashMap;

fn read(row: &Row) -> rusqlite::Result<RoutineState> {
    Ok(RoutineState {
        enabled: row.get("enabled")?,
        paused: row.get("paused")?,
        cursor: row.json("cursor")?,
        failures: row.get("failures")?,
        failed_run: row.get("failed_run")?,
        alerted_at: row.optional_time("alerted_at")?,
        last_run: row.get("last_run")?,
        file: KnownFile {
            digest: row.get("file_digest")?,
            identity: row.get("file_identity")?,
            follows: row.json::<Option<_>>("file_follows")?.unwrap_or_default(),
            enabled: row.get("file_enabled")?,
            runs_by_itself: row.get("file_runs_by_itself")?,
        },
        health: row.json("health")?,
    })
}

/// The key in `meta` under which a routine's file triggers keep what they last saw.
pub fn seen_files_key(project: &str, routine: &str) -> String {
    format!("files.{project}/{routine}")
}

impl Reader {
    pub fn routine(&self, project: &str, name: &str) -> Result<RoutineState> {
        let sql = "SELECT * FROM routines WHERE project = ? AND name = ?";
        Ok(self.one(sql, [project, name], read)?.unwrap_or_default())
    }

    pub fn routines(&self, project: &str) -> Result<HashMap<String, Box<RoutineState>>> {
        let sql = "SELECT * FROM routines WHERE project = ?";
        let mut states = HashMap::new();
        let read = |row: &Row| Ok((row.get("name")?, Box::new(read(row)?)));
        self.each(sql, [project], read, |(name, state)| {
            states.insert(name, state);
            Ok(true)
        })?;
        Ok(states)
    }

    /// Returns the routines that are scheduled, have triggers or have queued runs, whether or not
    /// their files still exist.
    pub fn expected_routines(&self, project: &str) -> Result<Vec<String>> {
        let sql = "SELECT name FROM routines WHERE project = ?1
                   AND (cursor ->> 'schedule' IS NOT NULL OR file_runs_by_itself)
                   UNION SELECT routine FROM runs
                   WHERE status = 'queued' AND project = ?1 AND trigger != 'notice'";
        self.all(sql, [project], only_column)
    }

    /// The routines whose files ran `after` this one when they were last valid.
    pub fn known_followers(&self, project: &str, leader: &str) -> Result<Vec<String>> {
        let sql = "SELECT name FROM routines INDEXED BY routines_following
                   WHERE project = ? AND file_follows IS NOT NULL
                   AND ? IN (SELECT value FROM json_each(file_follows))";
        self.all(sql, [project, leader], only_column)
    }

    pub fn routines_with_identity(&self, project: &str, identity: &str) -> Result<Vec<String>> {
        let sql = "SELECT name FROM routines WHERE project = ? AND file_identity = ?";
        self.all(sql, [project, identity], only_column)
    }

    pub fn routines_with_digest(
        &self,
        project: &str,
        digest: &str,
        limit: u32,
    ) -> Result<Vec<String>> {
        let sql = "SELECT name FROM routines WHERE project = ? AND file_digest = ? LIMIT ?";
        self.all(sql, (project, digest, limit), only_column)
    }
}

impl Tx {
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
            self.save_progress(project, name, &state)?;
        }
        if state.file != before.file {
            self.save_file(project, name, &state.file)?;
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

    /// Saves everything but the `file_*` columns. Those are saved separately, because each run
    /// would otherwise rewrite their indexes.
    fn save_progress(&self, project: &str, name: &str, state: &RoutineState) -> Result<()> {
        let sql = "INSERT INTO routines
                       (project, name, enabled, paused, cursor, failures, failed_run, alerted_at,
                       last_run, health, owes_notices)
                   VALUES (:project, :name, :enabled, :paused, :cursor, :failures, :failed_run,
                       :alerted_at, :last_run, :health, :owes_notices)
                   ON CONFLICT DO UPDATE SET enabled = :enabled, paused = :paused, cursor = :cursor,
                       failures = :failures, failed_run = :failed_run, alerted_at = :alerted_at,
                       last_run = :last_run, health = :health, owes_notices = :owes_notices";
        let values = named_params! {
            ":project": project,
            ":name": name,
            ":enabled": state.enabled,
            ":paused": state.paused,
            ":cursor": to_json(&state.cursor)?,
            ":failures": state.failures,
            ":failed_run": state.failed_run,
            ":alerted_at": state.alerted_at.map(Time),
            ":last_run": state.last_run,
            ":health": to_json(&state.health)?,
            ":owes_notices": state.health.recovery.is_some(),
        };
        self.execute(sql, values).map(drop)
    }

    /// Saves the `file_*` columns. The routine's row must already exist.
    fn save_file(&self, project: &str, name: &str, file: &KnownFile) -> Result<()> {
        let follows = Some(&file.follows).filter(|follows| !follows.is_empty());
        let sql = "UPDATE routines SET file_digest = :digest, file_identity = :identity,
                       file_enabled = :enabled, file_follows = :follows,
                       file_runs_by_itself = :runs_by_itself
                   WHERE project = :project AND name = :name";
        let values = named_params! {
            ":project": project,
            ":name": name,
            ":digest": file.digest,
            ":identity": file.identity,
            ":enabled": file.enabled,
            ":runs_by_itself": file.runs_by_itself,
            ":follows": follows.map(to_json).transpose()?,
        };
        self.execute(sql, values).map(drop)
    }

    /// Forgets a routine's own pause, and what its file triggers have seen.
    pub fn forget_pause_and_files(&self, project: &str, name: &str) -> Result<()> {
        self.execute(
            "DELETE FROM pauses WHERE project = ? AND routine = ?",
            [project, name],
        )?;
        self.execute(
            "DELETE FROM meta WHERE key = ?",
            [seen_files_key(project, name)],
        )
        .map(drop)
    }

    /// Moves everything stored under the name `from` to the name `to`. If an earlier routine had
    /// the name `to`, only its runs and their problems are kept.
    pub fn rename_routine(&self, project: &str, from: &str, to: &str) -> Result<()> {
        self.forget_pause_and_files(project, to)?;
        for sql in [
            "DELETE FROM items WHERE source IN
                 (SELECT id FROM item_sources WHERE project = ? AND routine = ?)",
            "DELETE FROM item_sources WHERE project = ? AND routine = ?",
            "DELETE FROM problems WHERE project = ? AND routine = ?
             AND (run IS NULL OR subject ->> 'item' IS NOT NULL)",
        ] {
            self.execute(sql, [project, to])?;
        }
        for sql in [
            "UPDATE OR REPLACE routines SET name = ?3 WHERE project = ?1 AND name = ?2",
            // OR IGNORE leaves a run under the old name if the new name has a run for the same
            // slot.
            "UPDATE OR IGNORE runs SET routine = ?3, original_name = coalesce(original_name, ?2)
             WHERE project = ?1 AND routine = ?2",
            "UPDATE runs SET routine = ?3 || '/notice',
             original_name = coalesce(original_name, routine)
             WHERE project = ?1 AND routine = ?2 || '/notice'",
            "UPDATE OR REPLACE item_sources SET routine = ?3 WHERE project = ?1 AND routine = ?2",
            "UPDATE OR REPLACE problems SET routine = ?3 WHERE project = ?1 AND routine = ?2",
            "UPDATE OR REPLACE pauses SET routine = ?3 WHERE project = ?1 AND routine = ?2",
            "UPDATE OR REPLACE events SET routine = ?3 WHERE project = ?1 AND routine = ?2",
        ] {
            self.execute(sql, [project, from, to])?;
        }
        self.move_spend(project, from, to)?;
        let keys = [seen_files_key(project, to), seen_files_key(project, from)];
        self.execute("UPDATE OR REPLACE meta SET key = ? WHERE key = ?", keys)?;
        self.note("routine", 0, &format!("{project}/{from} renamed to {to}"))?;
        self.new_generation()
    }
}
