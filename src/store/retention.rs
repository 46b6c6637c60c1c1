//! Pruning old runs. The slow reading is done apart from the writer, which then only deletes.

use super::verify::Checkpoint;
use super::{Db, RunId, to_json};
use crate::error::Result;
use crate::settings::config::Retention;
use crate::sys::clock;
use crate::sys::clock::{DAY, Millis};
use rusqlite::params;
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;

/// One pass deletes no more than this, so that it holds up no intent for long.
const BATCH: usize = 2000;
/// How long an event's idempotency key is remembered.
const KEYS_LAST: Millis = 30 * DAY;

pub struct Pruning {
    pub runs: BTreeSet<RunId>,
    before: Millis,
    checkpoint: Checkpoint,
}

impl Pruning {
    pub fn is_partial(&self) -> bool {
        self.runs.len() == BATCH
    }
}

impl Db {
    pub fn plan_pruning(&self, retention: Retention, now: Millis) -> Result<Option<Pruning>> {
        self.snapshot(|| {
            let before = now - Millis::from(retention.days) * DAY;
            let mut runs = BTreeSet::new();
            let groups = "SELECT project, routine, count(*), min(id) FROM runs INDEXED BY runs_routine GROUP BY project, routine";
            let group = |row: &rusqlite::Row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?, row.get::<_, u32>(2)?, row.get(3)?));
            self.each(groups, [], group, |(project, routine, count, oldest)| {
                if count <= retention.runs && self.run(oldest)?.created_at >= before {
                    return Ok(true);
                }
                // The last run says whether the routine is failing; the last ok one is what `unchanged` compares with.
                let spared = [self.routine(&project, &routine)?.last_run, self.last_ok(&project, &routine)?.map(|run| run.id)];
                let sql = "SELECT id FROM (SELECT *, row_number() OVER (ORDER BY id DESC) AS rank FROM runs WHERE project = ? AND routine = ?)
                           WHERE (rank > ? OR created_at < ?) AND finished_at IS NOT NULL AND status NOT IN ('unknown', 'waiting')
                           AND wake_at IS NULL AND stray IS NULL ORDER BY id";
                let old: Vec<RunId> = self.all(sql, params![project, routine, retention.runs, before], |row| row.get(0))?;
                runs.extend(old.into_iter().filter(|id| !spared.contains(&Some(*id))).take(BATCH - runs.len()));
                Ok(runs.len() < BATCH)
            })?;
            if runs.is_empty() {
                return Ok(None);
            }
            let (mut checkpoint, mut kept) = (Checkpoint::default(), Sha256::new());
            let mut head = Vec::new();
            let fault = self.walk_chain(|entry| {
                let goes = runs.contains(&entry.run) || (entry.run == 0 && (entry.kind == "checkpoint" || entry.at < before));
                if !goes {
                    kept.update(&entry.hash);
                }
                checkpoint.through = entry.seq;
                head.clone_from(&entry.hash);
            })?;
            let checkpoint = Checkpoint { head: hex::encode(head), kept: hex::encode(kept.finalize()), fault, ..checkpoint };
            Ok(Some(Pruning { runs, before, checkpoint }))
        })
    }

    /// Says whether it pruned. It does not if one of the runs has changed since the plan, as by a retry.
    pub fn prune(&self, plan: &Pruning) -> Result<bool> {
        let through = plan.checkpoint.through;
        let touched: Vec<RunId> =
            self.all("SELECT run FROM audit WHERE seq > ?", [through], |row| {
                row.get(0)
            })?;
        if touched.iter().any(|run| plan.runs.contains(run)) {
            return Ok(false);
        }
        self.note(
            "checkpoint",
            plan.runs.len() as i64,
            &to_json(&plan.checkpoint)?,
        )?;
        let ids = to_json(&plan.runs)?;
        for (table, column) in [
            ("runs", "id"),
            ("steps", "run"),
            ("tool_calls", "run"),
            ("sends", "run"),
            ("cards", "run"),
            ("audit", "run"),
        ] {
            self.execute(
                &format!("DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))"),
                [&ids],
            )?;
        }
        self.execute(
            "DELETE FROM audit WHERE run = 0 AND seq <= ? AND (kind = 'checkpoint' OR at < ?)",
            [through, plan.before],
        )?;
        self.execute(
            "DELETE FROM definitions WHERE digest NOT IN (SELECT definition FROM runs WHERE definition IS NOT NULL)",
            [],
        )?;
        self.execute(
            "DELETE FROM events WHERE at < ?",
            [clock::now() - KEYS_LAST],
        )?;
        self.execute(
            "DELETE FROM spend WHERE day < ?",
            [clock::day(plan.before - DAY, &jiff::tz::TimeZone::UTC)],
        )?;
        Ok(true)
    }
}
