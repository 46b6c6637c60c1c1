//! This machine's copies of shared runs.

use super::Db;
use super::Tx;
use super::db::to_json;
use super::row::{Time, only_column};
use super::run_row::read;
use crate::error::Result;
use crate::pipeline::shared::Ticket;
use crate::pipeline::{Run, RunId};
use jiff::Timestamp;

impl Db {
    /// The copies whose books have not heard of their present state.
    pub fn unreported(&self) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs INDEXED BY runs_unreported WHERE is_unreported ORDER BY id";
        self.all(sql, [], read)
    }

    /// The latest slot up to `now` that this machine claimed for itself.
    pub fn last_local_slot(
        &self,
        project: &str,
        routine: &str,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let sql = "SELECT scheduled_for FROM runs INDEXED BY runs_slot
                   WHERE project = ? AND routine = ? AND scheduled_for <= ? AND ticket IS NULL
                   AND trigger = 'schedule' AND status != 'missed' AND NOT lacks_leave
                   ORDER BY scheduled_for DESC LIMIT 1";
        self.one(sql, (project, routine, Time(now)), |row| {
            row.time("scheduled_for")
        })
    }

    pub fn shared_run_with_nonce(&self, nonce: &str) -> Result<Option<RunId>> {
        let sql =
            "SELECT id FROM runs INDEXED BY runs_shared WHERE ticket IS NOT NULL AND nonce = ?";
        self.one(sql, [nonce], only_column)
    }
}

impl Tx {
    pub fn make_holder(&self, run: &Run) -> Result<()> {
        let holder = |ticket: &Ticket| Ticket {
            is_holder: true,
            ..ticket.clone()
        };
        let ticket = run.ticket.as_deref().map(holder);
        let sql = "UPDATE runs SET ticket = ?, lacks_leave = 0 WHERE id = ? AND ticket IS NOT NULL";
        self.execute(sql, (to_json(&ticket)?, run.id)).map(drop)
    }

    pub fn mark_reported(&self, id: RunId) -> Result<()> {
        self.execute("UPDATE runs SET is_unreported = 0 WHERE id = ?", [id])
            .map(drop)
    }
}
