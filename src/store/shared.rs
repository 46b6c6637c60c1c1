//! This machine's copies of shared runs.

use super::Reader;
use super::Tx;
use super::db::to_json;
use super::problems::read_name;
use super::row::{Time, only_column};
use crate::error::Result;
use crate::pipeline::ClusterRun;
use crate::pipeline::{Run, RunId};
use jiff::Timestamp;

impl Reader {
    /// Returns the project and name of each shared routine that has an open problem.
    pub fn shared_routines_with_problems(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT project, name AS routine FROM routines
                   WHERE (project, name) IN (SELECT project, routine FROM problems)
                     AND health ->> 'was_shared'";
        self.all(sql, [], read_name)
    }

    /// Returns the latest slot up to `now` that this machine claimed locally, outside the cluster.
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
        let holder = |cluster_run: &ClusterRun| ClusterRun {
            is_holder: true,
            ..cluster_run.clone()
        };
        let cluster_run = run.cluster_run.as_deref().map(holder);
        let sql = "UPDATE runs SET ticket = ?, lacks_leave = 0 WHERE id = ? AND ticket IS NOT NULL";
        self.execute(sql, (to_json(&cluster_run)?, run.id))
            .map(drop)
    }

    pub fn mark_reported(&self, id: RunId) -> Result<()> {
        self.execute("UPDATE runs SET is_unreported = 0 WHERE id = ?", [id])
            .map(drop)
    }
}
