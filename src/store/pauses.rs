//! The pauses and resumes that `apx pause` and `apx resume` record.

use super::Reader;
use super::Tx;
use super::row::{Row, Time};
use crate::error::Result;
use crate::pipeline::{Pause, PauseOrder};
use jiff::Timestamp;

/// What a pause covers: one routine, one project, or the whole machine if both fields are `None`.
#[derive(Clone, Default)]
pub struct PauseScope {
    pub project: Option<String>,
    pub routine: Option<String>,
}

impl PauseScope {
    fn key(&self) -> [&str; 2] {
        [&self.project, &self.routine].map(|name| name.as_deref().unwrap_or_default())
    }
}

impl std::fmt::Display for PauseScope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.project, &self.routine) {
            (Some(project), Some(routine)) => write!(f, "{project}/{routine}"),
            (Some(project), None) => write!(f, "every routine of {project}"),
            (None, _) => write!(f, "every routine"),
        }
    }
}

fn read(row: &Row) -> rusqlite::Result<PauseOrder> {
    let name = |column| {
        row.get(column)
            .map(|name: String| Some(name).filter(|name| !name.is_empty()))
    };
    Ok(PauseOrder {
        project: name("project")?,
        routine: name("routine")?,
        paused_at: row.optional_time("paused_at")?,
        until: row.optional_time("until")?,
        resumed_at: row.optional_time("resumed_at")?,
    })
}

impl Reader {
    pub fn pause_orders(&self) -> Result<Vec<PauseOrder>> {
        self.all("SELECT * FROM pauses", [], read)
    }

    pub fn pause_of(&self, project: &str, routine: &str, now: Timestamp) -> Result<Pause> {
        let sql = "SELECT * FROM pauses WHERE project IN ('', ?) AND routine IN ('', ?)";
        Ok(Pause::of(
            &self.all(sql, [project, routine], read)?,
            project,
            routine,
            now,
        ))
    }
}

impl Tx {
    pub fn save_pause(
        &self,
        scope: &PauseScope,
        at: Timestamp,
        until: Option<Timestamp>,
    ) -> Result<()> {
        // If the clock was set back, an earlier resume would seem to come after this pause. Move
        // such resumes to just before it.
        self.execute(
            "UPDATE pauses SET resumed_at = ?1 - 1, paused_at = min(paused_at, ?1 - 1) WHERE \
             resumed_at >= ?1",
            [Time(at)],
        )?;
        let sql = "INSERT INTO pauses (project, routine, paused_at, until) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT DO UPDATE SET paused_at = ?3, until = ?4";
        let [project, routine] = scope.key();
        self.execute(sql, (project, routine, Time(at), until.map(Time)))?;
        self.note("pause", 0, &format!("{scope} paused"))?;
        self.new_generation()
    }

    pub fn save_resume(&self, scope: &PauseScope, at: Timestamp) -> Result<()> {
        self.execute(
            "UPDATE pauses SET paused_at = ?1 WHERE paused_at > ?1",
            [Time(at)],
        )?;
        let sql = "INSERT INTO pauses (project, routine, resumed_at) VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET resumed_at = ?3";
        let [project, routine] = scope.key();
        self.execute(sql, (project, routine, Time(at)))?;
        self.note("pause", 0, &format!("{scope} resumed"))?;
        self.new_generation()
    }
}
