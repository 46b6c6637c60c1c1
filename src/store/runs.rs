//! Queries for runs. A run can be saved only in a state that `pipeline::transition` produced.

use super::Reader;
use super::Tx;
use super::audit::AuditKind;
use super::db::to_json;
use super::row::{Row, Time, only_column, only_word};
use super::run_row::{self, read};
use super::state_columns::StateDetail;
use crate::error::{At, Result, invalid};
use crate::pipeline::{Run, RunId, Seq, Status, Transitioned, Usage, unchanged};
use crate::text::time;
use jiff::Timestamp;
use rusqlite::{ToSql, named_params};
use std::path::Path;

#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub project: Option<&'a str>,
    pub routine: Option<&'a str>,
    pub status: Option<Status>,
    pub item: Option<&'a str>,
    /// Only runs older than this one.
    pub before: Option<RunId>,
    /// Only runs that were made at this time or later.
    pub since: Option<Timestamp>,
}

/// Runs and notices have separate concurrency limits, so that a busy daemon never delays an alert.
#[derive(Clone, Copy)]
pub enum Lane {
    Runs,
    Notices,
}

/// The few columns needed to skip a due run without loading it. A thousand runs may be queued
/// behind one that is running.
pub struct DueRun {
    pub id: RunId,
    pub project: String,
    pub routine: String,
    pub has_begun: bool,
}

impl<'a> Filter<'a> {
    pub fn routine(project: &'a str, routine: &'a str) -> Self {
        Self {
            project: Some(project),
            routine: Some(routine),
            ..Self::default()
        }
    }

    pub fn with_status(self, status: Status) -> Self {
        Self {
            status: Some(status),
            ..self
        }
    }
}

impl Reader {
    /// Returns this machine's copies of shared runs whose current state has not been reported to
    /// the cluster.
    pub fn unreported(&self) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs INDEXED BY runs_unreported WHERE is_unreported ORDER BY id";
        self.all(sql, [], run_row::read)
    }

    pub fn find_run(&self, id: RunId) -> Result<Option<Run>> {
        self.one("SELECT * FROM runs WHERE id = ?", [id], read)
    }

    pub fn run(&self, id: RunId) -> Result<Run> {
        self.find_run(id)?
            .ok_or_else(|| invalid!("there is no run {id}; see `apx run list --all`"))
    }

    /// Returns the runs that match `filter`, newest first.
    pub fn runs(&self, filter: Filter, limit: usize) -> Result<Vec<Run>> {
        let status = filter.status.map(Status::as_str);
        let before = filter.before.unwrap_or(RunId::MAX);
        let limit = i64::try_from(limit).unwrap_or(-1);
        let mut conditions = String::new();
        let mut values: Vec<&dyn ToSql> = Vec::new();
        // Only the conditions in use are written out, so that SQLite can choose an index.
        for (column, value) in [
            ("project", &filter.project),
            ("routine", &filter.routine),
            ("status", &status),
            ("item", &filter.item),
        ] {
            if value.is_some() {
                conditions += &format!("{column} = ? AND ");
                values.push(value);
            }
        }
        let since = filter.since.map(Time);
        if since.is_some() {
            conditions += "created_at >= ? AND ";
            values.push(&since);
        }
        values.extend([&before as &dyn ToSql, &limit]);
        let ids = format!("SELECT id FROM runs WHERE {conditions}id < ? ORDER BY id DESC LIMIT ?");
        self.all(
            &format!("SELECT * FROM runs WHERE id IN ({ids}) ORDER BY id DESC"),
            &*values,
            read,
        )
    }

    pub fn last_ok(&self, project: &str, routine: &str) -> Result<Option<Run>> {
        Ok(self
            .runs(Filter::routine(project, routine).with_status(Status::Ok), 1)?
            .pop())
    }

    /// Returns when the latest run began that matches `filter`, and that ended `ok` or has only to
    /// wait for its `between`. A run for another time does not count. Nor does one for a further
    /// item, since it began after its source was read.
    pub fn start_of_last_ok(&self, filter: Filter) -> Result<Option<Timestamp>> {
        let latest = |state: &str| {
            let sql = format!(
                "SELECT * FROM runs INDEXED BY runs_status
                 WHERE {state} AND project = ?1 AND routine = ?2 AND id < ?4
                   AND (item = ?3 OR (?3 IS NULL AND trigger != 'item'))
                   AND state_detail ->> 'as_of' IS NULL
                 ORDER BY id DESC LIMIT 1"
            );
            let before = filter.before.unwrap_or(RunId::MAX);
            self.one(
                &sql,
                (filter.project, filter.routine, filter.item, before),
                read,
            )
        };
        let held =
            latest("status = 'queued' AND state_detail ->> 'rest' = 'window' AND draft > 0")?;
        let runs = latest("status = 'ok'")?.into_iter().chain(held);
        Ok(runs.filter_map(|run| run.started_at).max())
    }

    /// Returns the run that listed the item of a run with the trigger `item`.
    pub fn lister_of(&self, run: &Run) -> Result<Option<RunId>> {
        let sql = "SELECT id FROM runs INDEXED BY runs_routine
                   WHERE project = ? AND routine = ? AND id < ? AND trigger != 'item'
                   ORDER BY id DESC LIMIT 1";
        self.one(sql, (&run.project, &run.routine, run.id), only_column)
    }

    /// Returns the first later `ok` run of the routine that did the same work: its payload, items
    /// and `--at` are equal, or absent in both. A run whose event has an idempotency key never
    /// matches another.
    pub fn later_success(&self, run: &Run) -> Result<Option<RunId>> {
        let given = |run: &str| {
            format!(
                "(SELECT group_concat(output_sha256) FROM steps WHERE run = {run} AND phase = \
                 'trigger' AND output_len > 0)"
            )
        };
        let sql = format!(
            "SELECT id FROM runs INDEXED BY runs_status
            WHERE status = 'ok' AND project = ?1 AND routine = ?2 AND id > ?3 AND item IS ?4
               AND state_detail ->> 'as_of'
                   IS (SELECT state_detail ->> 'as_of' FROM runs WHERE id = ?3)
               AND {} IS {}
               AND NOT EXISTS (SELECT 1 FROM events WHERE run IN (?3, runs.id))
            ORDER BY id LIMIT 1",
            given("runs.id"),
            given("?3")
        );
        let later = self.one(
            &sql,
            (&run.project, &run.routine, run.id, &run.item),
            only_column,
        )?;
        if later.is_some() && unchanged::has_changes_of_its_own(&self.record(run.id)?) {
            return Ok(None);
        }
        Ok(later)
    }

    /// Returns the latest run matching `filter` that ended `ok` or is marked `dealt_with_input`.
    pub fn last_to_deal_with_input(&self, filter: Filter) -> Result<Option<Run>> {
        let sql = "SELECT * FROM runs INDEXED BY runs_dealt_with_input
               WHERE dealt_with_input AND project = ?1 AND routine = ?2
                 AND (?3 IS NULL OR item = ?3) AND id < ?4
               ORDER BY id DESC LIMIT 1";
        let before = filter.before.unwrap_or(RunId::MAX);
        let other = self.one(
            sql,
            (filter.project, filter.routine, filter.item, before),
            read,
        )?;
        let last_ok = self.runs(filter.with_status(Status::Ok), 1)?;
        Ok(last_ok.into_iter().chain(other).max_by_key(|run| run.id))
    }

    pub fn has_slot(&self, project: &str, routine: &str, slot: Timestamp) -> Result<bool> {
        let sql = "SELECT 1 FROM runs WHERE project = ? AND routine = ? AND scheduled_for = ?
                   AND trigger = 'schedule' AND status != 'missed' AND NOT lacks_leave";
        Ok(self
            .one(sql, (project, routine, Time(slot)), |_| Ok(()))?
            .is_some())
    }

    /// A routine's runs that are running or queued, or that have left processes behind. Those that
    /// are running come first.
    pub fn unfinished(&self, project: &str, routine: &str) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs INDEXED BY runs_status
                   WHERE status IN ('running', 'queued') AND project = ?1 AND routine = ?2
                   UNION ALL SELECT * FROM runs INDEXED BY runs_orphaned
                   WHERE orphaned_step IS NOT NULL AND status NOT IN ('running', 'queued')
                   AND project = ?1 AND routine = ?2";
        self.running_first(sql, project, routine)
    }

    /// Like `unfinished`, but only the runs that have begun. Only these can block another run.
    pub fn begun(&self, project: &str, routine: &str) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs INDEXED BY runs_begun
               WHERE status IN ('running', 'queued') AND started_at IS NOT NULL
                 AND project = ?1 AND routine = ?2
               UNION ALL SELECT * FROM runs INDEXED BY runs_orphaned
               WHERE orphaned_step IS NOT NULL AND status NOT IN ('running', 'queued')
                 AND project = ?1 AND routine = ?2";
        self.running_first(sql, project, routine)
    }

    fn running_first(&self, sql: &str, project: &str, routine: &str) -> Result<Vec<Run>> {
        let mut runs = self.all(sql, [project, routine], read)?;
        runs.sort_by_key(|run| (run.status() != Status::Running, run.id));
        Ok(runs)
    }

    pub fn resting_notices(&self, due_by: Timestamp) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs INDEXED BY runs_waking_notices
                   WHERE trigger = 'notice' AND wake_at IS NOT NULL AND wake_at <= ?";
        self.all(sql, [Time(due_by)], read)
    }

    pub fn with_orphans(&self) -> Result<Vec<Run>> {
        self.all(
            "SELECT * FROM runs INDEXED BY runs_orphaned WHERE orphaned_step IS NOT NULL",
            [],
            read,
        )
    }

    /// Visits the resting runs whose time has come, oldest first, until `visit` returns false.
    /// `clock_seen_at` is when the daemon last checked the clock for a jump.
    pub fn each_due(
        &self,
        lane: Lane,
        now: Timestamp,
        clock_seen_at: Timestamp,
        visit: impl FnMut(DueRun) -> Result<bool>,
    ) -> Result<()> {
        let runs = match lane {
            Lane::Runs => "runs INDEXED BY runs_wake WHERE trigger != 'notice'",
            Lane::Notices => "runs INDEXED BY runs_waking_notices WHERE trigger = 'notice'",
        };
        // A queued run that was last changed in the future was timed by a wrong clock. Treat it as
        // due, so that it is planned again. That starts its delay afresh, so it must not happen
        // for a jump that the daemon has yet to notice: the daemon keeps what is left of a delay.
        let future = now.max(clock_seen_at) + time::MINUTE;
        let sql = &format!(
            "SELECT id, project, routine, started_at FROM {runs}
             AND wake_at IS NOT NULL AND (wake_at <= ?
                 OR (status = 'queued' AND coalesce(changed_at, created_at) > ?))
             ORDER BY wake_at, id"
        );
        let read = |row: &Row| {
            Ok(DueRun {
                id: row.get("id")?,
                project: row.get("project")?,
                routine: row.get("routine")?,
                has_begun: row.optional_time("started_at")?.is_some(),
            })
        };
        self.each(sql, [Time(now), Time(future)], read, visit)
    }

    /// Whether the daemon has nothing to do: no run is running, resting or has an orphan, and no
    /// notice is due. This one query saves an idle daemon five others.
    pub fn is_at_rest(&self, now: Timestamp) -> Result<bool> {
        let sql = "SELECT 1 FROM runs INDEXED BY runs_status WHERE status = 'running'
                   UNION ALL SELECT 1 FROM runs INDEXED BY runs_wake WHERE wake_at IS NOT NULL
                   UNION ALL SELECT 1 FROM runs INDEXED BY runs_orphaned WHERE orphaned_step IS \
                   NOT NULL
                   UNION ALL SELECT 1 FROM routines INDEXED BY routines_owing WHERE owes_notices
                   UNION ALL SELECT 1 FROM problems INDEXED BY problems_alert WHERE alert_at <= ?
                   UNION ALL SELECT 1 FROM problems INDEXED BY problems_alert WHERE alert_at > ?";
        Ok(self
            .one(sql, super::problems::due_range(now), |_| Ok(()))?
            .is_none())
    }

    pub fn next_wake(&self, after: Timestamp) -> Result<Option<Timestamp>> {
        let sql = "SELECT wake_at FROM runs WHERE wake_at > ? ORDER BY wake_at LIMIT 1";
        self.one(sql, [Time(after)], |row| row.time("wake_at"))
    }

    pub fn count_with_status(&self, status: Status) -> Result<i64> {
        let sql = "SELECT count(*) FROM runs WHERE status = ?";
        Ok(self.one(sql, [status.as_str()], only_column)?.unwrap_or(0))
    }

    /// Returns the notice run that alerted about this run.
    pub fn alert_of(&self, run: RunId) -> Result<Option<Run>> {
        let sql = "SELECT * FROM runs WHERE id = (SELECT alert FROM runs WHERE id = ?)";
        self.one(sql, [run], read)
    }

    /// How many runs with each status were created in this span.
    pub fn count_between(&self, from: Timestamp, until: Timestamp) -> Result<Vec<(Status, i64)>> {
        let mut counts: Vec<(Status, i64)> = Vec::new();
        let sql = "SELECT status FROM runs INDEXED BY runs_created
                   WHERE created_at >= ? AND created_at < ?";
        // Counting in Rust is several times faster than GROUP BY, which sorts.
        let count = |status| {
            match counts.iter_mut().find(|(known, _)| *known == status) {
                Some((_, count)) => *count += 1,
                None => counts.push((status, 1)),
            }
            Ok(true)
        };
        self.each(sql, [Time(from), Time(until)], only_word, count)?;
        counts.sort_by_key(|(status, _)| *status as u8);
        Ok(counts)
    }

    /// Renames any folder that already has the new run's id. It belongs to a database that was
    /// moved away or replaced by a restore, so its files are kept.
    fn move_stale_folder(&self, run: &Run) -> Result<()> {
        let folder = self.run_dir(run.id);
        if folder.symlink_metadata().is_err() {
            return Ok(());
        }
        let aside = folder.with_extension(format!("before-{}", run.created_at.as_millisecond()));
        std::fs::rename(&folder, aside).at("move", &folder)
    }
}

impl Tx {
    pub fn set_item(&self, id: RunId, key: Option<&str>) -> Result<()> {
        self.execute("UPDATE runs SET item = ? WHERE id = ?", (key, id))
            .map(drop)
    }

    pub fn set_dealt_with_input(&self, id: RunId, has_dealt: bool) -> Result<()> {
        let sql = "UPDATE runs SET dealt_with_input = ?1 WHERE id = ?2 AND dealt_with_input != ?1";
        self.execute(sql, (has_dealt, id)).map(drop)
    }

    pub fn set_alert(&self, run: RunId, notice: RunId) -> Result<()> {
        self.execute("UPDATE runs SET alert = ? WHERE id = ?", [notice, run])
            .map(drop)
    }

    /// Inserts a new run, and returns it with its id.
    pub fn insert_run(&self, run: Transitioned) -> Result<Run> {
        let mut run = run.into_run();
        self.execute(
            "INSERT INTO runs (project, root, routine, trigger, nonce, scheduled_for, created_at,
                 status, usage, manual_retries, crashes, cancel, ticket, lacks_leave)
             VALUES (:project, :root, :routine, :trigger, :nonce, :scheduled_for, :created_at,
                 :status, '{}', 0, 0, 0, :ticket, :lacks_leave)",
            named_params! {
                ":project": run.project,
                ":root": run.root.as_deref().map(Path::to_string_lossy),
                ":routine": run.routine,
                ":trigger": run.trigger.as_str(),
                ":nonce": run.nonce,
                ":scheduled_for": run.scheduled_for.map(Time),
                ":created_at": Time(run.created_at),
                ":status": run.status().as_str(),
                ":ticket": run.cluster_run.as_ref().map(to_json).transpose()?,
                ":lacks_leave": run.lacks_permit(),
            },
        )?;
        run.id = self.connection.last_insert_rowid();
        self.move_stale_folder(&run)?;
        self.write_state(&run).map(|()| run)
    }

    pub fn save_run(&self, run: Transitioned) -> Result<Run> {
        let run = run.into_run();
        self.write_state(&run).map(|()| run)
    }

    fn write_state(&self, run: &Run) -> Result<()> {
        self.execute(
            "UPDATE runs SET status = :status, state_detail = :state_detail, error = :error,
                 reason = :reason, unsettled = :unsettled, missed = :missed, owner = :owner,
                 cancel = :cancel, wake_at = :wake_at, started_at = :started_at,
                 finished_at = :finished_at, definition = :definition, draft = :draft,
                 verified = :verified, pre_digest = :pre_digest,
                 manual_retries = :manual_retries, crashes = :crashes, changed_at = :changed_at,
                    is_unreported = ticket IS NOT NULL
             WHERE id = :id",
            named_params! {
                ":id": run.id,
                ":status": run.status().as_str(),
                ":state_detail": to_json(&StateDetail::of(run))?,
                ":error": run.cause(),
                ":reason": run.reason(),
                ":unsettled": run.doubt().map(|doubt| doubt.attempt),
                ":missed": run.missed_slots().map(|slots| slots as i64),
                ":owner": run.lease().map(run_row::owner),
                ":cancel": run.is_cancel_requested(),
                ":wake_at": run.wake_at().map(Time),
                ":started_at": run.started_at.map(Time),
                ":finished_at": run.finished_at().map(Time),
                ":definition": run.definition.as_ref().map(|definition| &definition.digest),
                ":draft": run.results.draft,
                ":verified": run.results.verified,
                ":pre_digest": run.results.pre_digest,
                ":manual_retries": run.manual_retries,
                ":crashes": run.crashes, ":changed_at": Time(crate::sys::clock::now()),
            },
        )?;
        self.chain(AuditKind::Run, run.id, 0, run.status().as_str())
    }

    pub fn add_usage(&self, id: RunId, change: Usage) -> Result<()> {
        if change == Usage::default() {
            return Ok(());
        }
        let run = self.run(id)?;
        let usage = to_json(&run.usage.plus(change, 1))?;
        self.execute("UPDATE runs SET usage = ? WHERE id = ?", (usage, id))?;
        self.chain(AuditKind::Run, id, 0, run.status().as_str())
    }

    pub fn set_orphaned_step(&self, id: RunId, attempt: Option<Seq>) -> Result<()> {
        self.execute(
            "UPDATE runs SET orphaned_step = ? WHERE id = ?",
            (attempt, id),
        )
        .map(drop)
    }

    /// Sets the folder in which a project's runs work. With `only`, just that run changes.
    pub fn set_root(&self, project: &str, only: Option<RunId>, root: &Path) -> Result<()> {
        let sql = "UPDATE runs SET root = ?1
                   WHERE project = ?2 AND root != ?1 AND id = coalesce(?3, id)";
        self.execute(sql, (root.to_string_lossy(), project, only))
            .map(drop)
    }
}
