//! The idempotency keys of events, which outlive their runs.

use super::Reader;
use super::Tx;
use super::row::{Time, only_column};
use crate::error::Result;
use crate::pipeline::{Run, RunId};

impl Reader {
    pub fn run_of_event(&self, project: &str, routine: &str, key: &str) -> Result<Option<RunId>> {
        let sql = "SELECT run FROM events WHERE project = ? AND routine = ? AND key = ?";
        self.one(sql, [project, routine, key], only_column)
    }

    pub fn event_key(&self, run: RunId) -> Result<Option<String>> {
        self.one("SELECT key FROM events WHERE run = ?", [run], only_column)
    }
}

impl Tx {
    pub fn save_event(&self, key: &str, run: &Run) -> Result<()> {
        let sql = "INSERT INTO events (project, routine, key, run, at) VALUES (?, ?, ?, ?, ?)";
        self.execute(
            sql,
            (
                &run.project,
                &run.routine,
                key,
                run.id,
                Time(run.created_at),
            ),
        )
        .map(drop)
    }
}
