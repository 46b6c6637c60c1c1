//! Runs: reading them, and the one way to change one.

use super::audit::Kind;
use super::{Db, Usage, from_json, to_json, word};
use crate::error::{Result, invalid};
use crate::pipeline::Status;
use crate::sys::clock::Millis;
use crate::text;
use crate::text::words;
use rusqlite::{Row, params};

pub type RunId = i64;

words!(Trigger {
    Schedule = "schedule",
    Manual = "manual",
    Webhook = "webhook",
    File = "file",
    After = "after",
    Telegram = "telegram",
});

/// The columns are described in `schema.sql`.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub project: String,
    pub routine: String,
    pub trigger: Trigger,
    pub nonce: String,
    pub scheduled_for: Option<Millis>,
    pub created_at: Millis,
    pub missed: Option<i64>,
    pub definition: Option<String>,
    pub status: Status,
    pub started_at: Option<Millis>,
    pub finished_at: Option<Millis>,
    pub error: Option<String>,
    pub reason: Option<String>,
    pub verified: Option<bool>,
    pub draft: Option<u32>,
    pub unsettled: Option<u32>,
    pub pre_digest: Option<String>,
    pub usage: Usage,
    pub epoch: u32,
    pub crashes: u32,
    pub owner: Option<String>,
    pub wake_at: Option<Millis>,
    pub stray: Option<u32>,
    pub cancel: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub project: Option<&'a str>,
    pub routine: Option<&'a str>,
    pub status: Option<Status>,
    /// Only runs older than this one.
    pub before: Option<RunId>,
}

impl Run {
    pub fn new(project: &str, routine: &str, trigger: Trigger, now: Millis) -> Result<Self> {
        Ok(Self {
            id: 0,
            project: project.into(),
            routine: routine.into(),
            trigger,
            nonce: crate::sys::random::token()?,
            scheduled_for: None,
            created_at: now,
            missed: None,
            definition: None,
            status: Status::Queued,
            started_at: None,
            finished_at: None,
            error: None,
            reason: None,
            verified: None,
            draft: None,
            unsettled: None,
            pre_digest: None,
            usage: Usage::default(),
            epoch: 0,
            crashes: 0,
            owner: None,
            wake_at: None,
            stray: None,
            cancel: false,
        })
    }

    /// Leaves it for whoever takes it up at `wake_at`.
    pub fn rest(&mut self, status: Status, wake_at: Millis, reason: Option<String>) {
        (self.status, self.owner, self.wake_at, self.reason) =
            (status, None, Some(wake_at), reason);
    }

    pub fn end(&mut self, status: Status, now: Millis) {
        (
            self.status,
            self.finished_at,
            self.owner,
            self.wake_at,
            self.cancel,
        ) = (status, Some(now), None, None, false);
    }

    pub fn duration(&self) -> Option<Millis> {
        Some((self.finished_at? - self.started_at?).max(0))
    }
}

pub(super) fn run(row: &Row) -> rusqlite::Result<Run> {
    Ok(Run {
        id: row.get(0)?,
        project: row.get(1)?,
        routine: row.get(2)?,
        trigger: word(row, 3)?,
        nonce: row.get(4)?,
        scheduled_for: row.get(5)?,
        created_at: row.get(6)?,
        missed: row.get(7)?,
        definition: row.get(8)?,
        status: word(row, 9)?,
        started_at: row.get(10)?,
        finished_at: row.get(11)?,
        error: row.get(12)?,
        reason: row.get(13)?,
        verified: row.get(14)?,
        draft: row.get(15)?,
        unsettled: row.get(16)?,
        pre_digest: row.get(17)?,
        usage: from_json(row, 18)?,
        epoch: row.get(19)?,
        crashes: row.get(20)?,
        owner: row.get(21)?,
        wake_at: row.get(22)?,
        stray: row.get(23)?,
        cancel: row.get(24)?,
    })
}

impl Db {
    pub fn find_run(&self, id: RunId) -> Result<Option<Run>> {
        self.one("SELECT * FROM runs WHERE id = ?", [id], run)
    }

    pub fn run(&self, id: RunId) -> Result<Run> {
        self.find_run(id)?
            .ok_or_else(|| invalid!("there is no run {id}; see `apx run list --all`"))
    }

    /// Newest first.
    pub fn runs(&self, filter: Filter, limit: usize) -> Result<Vec<Run>> {
        // Only the conditions in use are written out, so that SQLite can choose an index.
        let texts = [
            ("project", filter.project),
            ("routine", filter.routine),
            ("status", filter.status.map(Status::as_str)),
        ];
        let used: Vec<_> = texts
            .into_iter()
            .filter_map(|(column, value)| Some((column, value?)))
            .collect();
        let conditions: String = used
            .iter()
            .map(|(column, _)| format!("{column} = ? AND "))
            .collect();
        let (before, limit) = (
            filter.before.unwrap_or(RunId::MAX),
            i64::try_from(limit).unwrap_or(-1),
        );
        let mut values: Vec<&dyn rusqlite::ToSql> =
            used.iter().map(|(_, value)| value as _).collect();
        values.extend([&before as &dyn rusqlite::ToSql, &limit]);
        let ids = format!("SELECT id FROM runs WHERE {conditions}id < ? ORDER BY id DESC LIMIT ?");
        self.all(
            &format!("SELECT * FROM runs WHERE id IN ({ids}) ORDER BY id DESC"),
            &*values,
            run,
        )
    }

    pub fn last_ok(&self, project: &str, routine: &str) -> Result<Option<Run>> {
        let filter = Filter {
            project: Some(project),
            routine: Some(routine),
            status: Some(Status::Ok),
            before: None,
        };
        Ok(self.runs(filter, 1)?.pop())
    }

    pub fn strays(&self) -> Result<Vec<Run>> {
        self.all(
            "SELECT * FROM runs INDEXED BY runs_stray WHERE stray IS NOT NULL",
            [],
            run,
        )
    }

    pub fn count_with_status(&self, status: Status) -> Result<i64> {
        Ok(self
            .one(
                "SELECT count(*) FROM runs WHERE status = ?",
                [status.as_str()],
                |row| row.get(0),
            )?
            .unwrap_or(0))
    }

    /// How many runs with each status were created in this span.
    pub fn count_between(&self, from: Millis, until: Millis) -> Result<Vec<(Status, i64)>> {
        let mut counts: Vec<(Status, i64)> = Vec::new();
        let sql = "SELECT status FROM runs INDEXED BY runs_created WHERE created_at >= ? AND created_at < ?";
        // Counting here is several times faster than GROUP BY, which sorts.
        self.each(
            sql,
            [from, until],
            |row| word(row, 0),
            |status| {
                match counts.iter_mut().find(|(known, _)| *known == status) {
                    Some((_, count)) => *count += 1,
                    None => counts.push((status, 1)),
                }
                Ok(true)
            },
        )?;
        counts.sort_by_key(|(status, _)| *status as u8);
        Ok(counts)
    }

    pub fn insert_run(&self, mut run: Run) -> Result<Run> {
        self.execute(
            "INSERT INTO runs (project, routine, trigger, nonce, scheduled_for, created_at, status, usage, epoch, crashes, cancel)
             VALUES (?, ?, ?, ?, ?, ?, ?, '', 0, 0, 0)",
            params![run.project, run.routine, run.trigger.as_str(), run.nonce, run.scheduled_for, run.created_at, run.status.as_str()],
        )?;
        run.id = self.connection.last_insert_rowid();
        self.save_run(&run).map(|()| run)
    }

    pub fn update_run(&self, id: RunId, change: impl FnOnce(&mut Run)) -> Result<Run> {
        let before = self.run(id)?;
        let mut run = before.clone();
        change(&mut run);
        if run != before {
            self.save_run(&run)?;
        }
        Ok(run)
    }

    fn save_run(&self, run: &Run) -> Result<()> {
        self.execute(
            "UPDATE runs SET missed = ?, definition = ?, status = ?, started_at = ?, finished_at = ?, error = ?, reason = ?, verified = ?,
             draft = ?, unsettled = ?, pre_digest = ?, usage = ?, epoch = ?, crashes = ?, owner = ?, wake_at = ?, stray = ?,
             cancel = ? WHERE id = ?",
            params![run.missed, run.definition,
                run.status.as_str(),
                run.started_at,
                run.finished_at,
                run.error,
                run.reason,
                run.verified,
                run.draft,
                run.unsettled,
                run.pre_digest,
                to_json(&run.usage)?,
                run.epoch,
                run.crashes,
                run.owner,
                run.wake_at,
                run.stray,
                run.cancel,
                run.id
            ],
        )?;
        self.chain(Kind::Run, run.id, 0, run.status.as_str())
    }

    pub fn save_definition(&self, sealed: &str) -> Result<String> {
        let digest = text::sha256(sealed);
        self.execute(
            "INSERT OR IGNORE INTO definitions VALUES (?, ?)",
            params![digest, sealed.as_bytes()],
        )?;
        Ok(digest)
    }

    /// The sealed source that a run keeps to. A slot that was never run has none.
    pub fn definition(&self, run: &Run) -> Result<Option<String>> {
        let source = self.one(
            "SELECT source FROM definitions WHERE digest = ?",
            [&run.definition],
            |row| row.get::<_, Vec<u8>>(0),
        )?;
        Ok(source.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }
}
