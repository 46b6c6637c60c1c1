//! The open problems.

use super::Reader;
use super::Tx;
use super::db::to_json;
use super::row::{Row, Time, only_column};
use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::problem::alert::{AT_ONCE, QUIET, REMIND_AFTER};
use crate::pipeline::problem::{FactScope, Problem, ProblemKind, Problems, Subject};
use jiff::Timestamp;
use rusqlite::named_params;

/// Returns two bounds: an alert is due if its time is at or before the first, or after the second.
/// No alert is planned that far ahead, so the second case means that the clock was set back.
pub(super) fn due_range(now: Timestamp) -> (Time, Time) {
    (Time(now), Time(now + REMIND_AFTER + QUIET))
}

pub struct StoredProblem {
    pub project: String,
    pub routine: String,
    pub problem: Problem,
}

fn read(row: &Row) -> rusqlite::Result<Problem> {
    Ok(Problem {
        subject: row.json("subject")?,
        kind: row.word("kind")?,
        cause: row.get("cause")?,
        run: row.get("run")?,
        node: row.get("node")?,
        item: row.get("item")?,
        opened_at: row.time("opened_at")?,
        updated_at: row.time("updated_at")?,
        awareness: row.word("awareness")?,
        alert_at: row.optional_time("alert_at")?,
    })
}

pub(super) fn read_name(row: &Row) -> rusqlite::Result<(String, String)> {
    Ok((row.get("project")?, row.get("routine")?))
}

impl Reader {
    pub fn all_problems(&self) -> Result<Vec<StoredProblem>> {
        self.all("SELECT * FROM problems", [], |row| {
            let (project, routine) = read_name(row)?;
            Ok(StoredProblem {
                project,
                routine,
                problem: read(row)?,
            })
        })
    }

    /// Returns a routine's problems, ordered by run, oldest first.
    pub fn problems(&self, project: &str, routine: &str) -> Result<Vec<Problem>> {
        let sql = "SELECT * FROM problems WHERE project = ? AND routine = ? ORDER BY run";
        self.all(sql, [project, routine], read)
    }

    pub fn problem(
        &self,
        project: &str,
        routine: &str,
        subject: &Subject,
    ) -> Result<Option<Problem>> {
        let sql = "SELECT * FROM problems WHERE project = ? AND routine = ? AND subject = ?";
        self.one(sql, (project, routine, to_json(subject)?), read)
    }

    pub fn problems_of_run(&self, run: RunId) -> Result<Vec<Problem>> {
        self.all("SELECT * FROM problems WHERE run = ?", [run], read)
    }

    pub fn problems_in(&self, project: &str, routine: &str, scope: &FactScope) -> Result<Problems> {
        let mut found = Vec::new();
        if scope.all {
            found = self.problems(project, routine)?;
        }
        if let Some(run) = scope.run {
            found.extend(self.problems_of_run(run)?);
        }
        if let Some(kind) = scope.kind {
            let sql = "SELECT * FROM problems INDEXED BY problems_kind
                       WHERE project = ? AND routine = ? AND kind = ?";
            found.extend(self.all(sql, (project, routine, kind.as_str()), read)?);
        }
        for subject in &scope.subjects {
            found.extend(self.problem(project, routine, subject)?);
        }
        let by_subject = |problem: Problem| (problem.subject.clone(), problem);
        Ok(found.into_iter().map(by_subject).collect())
    }

    pub fn has_problems(&self, project: &str, routine: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM problems WHERE project = ? AND routine = ?";
        Ok(self.one(sql, [project, routine], |_| Ok(()))?.is_some())
    }

    pub fn has_problem_of_kind(
        &self,
        project: &str,
        routine: &str,
        kind: ProblemKind,
    ) -> Result<bool> {
        let sql = "SELECT 1 FROM problems WHERE project = ? AND routine = ? AND kind = ?";
        Ok(self
            .one(sql, [project, routine, kind.as_str()], |_| Ok(()))?
            .is_some())
    }

    /// Returns any one of the routine's problems whose kind `is_a_fault`.
    pub fn a_fault(&self, project: &str, routine: &str) -> Result<Option<Problem>> {
        let next_kind = "SELECT * FROM problems INDEXED BY problems_kind
                         WHERE project = ? AND routine = ? AND kind > ? ORDER BY kind LIMIT 1";
        // Read one row for each kind, so that a thousand waiting drafts cost one query.
        let mut kind = "";
        while let Some(problem) = self.one(next_kind, (project, routine, kind), read)? {
            if problem.kind.is_a_fault() {
                return Ok(Some(problem));
            }
            kind = problem.kind.as_str();
        }
        Ok(None)
    }

    /// The projects and routines that have a problem with this subject.
    pub fn routines_with_problem(&self, subject: &Subject) -> Result<Vec<(String, String)>> {
        let sql = "SELECT project, routine FROM problems WHERE subject = ?";
        self.all(sql, [to_json(subject)?], read_name)
    }

    /// Returns the projects and routines that are due for an alert, or have a pending recovery
    /// notice.
    pub fn routines_due_for_notices(&self, now: Timestamp) -> Result<Vec<(String, String)>> {
        let sql =
            "SELECT project, routine FROM problems INDEXED BY problems_alert WHERE alert_at <= ?1
                   UNION SELECT project, routine FROM problems INDEXED BY problems_alert
                   WHERE alert_at > ?2
                   UNION SELECT project, name FROM routines INDEXED BY routines_owing
                   WHERE owes_notices";
        self.all(sql, due_range(now), read_name)
    }

    pub fn due_problems(
        &self,
        project: &str,
        routine: &str,
        now: Timestamp,
    ) -> Result<Vec<Problem>> {
        let sql = "SELECT * FROM problems INDEXED BY problems_due
                   WHERE alert_at <= ?1 AND project = ?3 AND routine = ?4
                   UNION ALL SELECT * FROM problems INDEXED BY problems_due
                   WHERE alert_at > ?2 AND project = ?3 AND routine = ?4";
        let (until, after) = due_range(now);
        self.all(sql, (until, after, project, routine), read)
    }

    pub fn runs_with_problems(&self, project: &str, routine: &str) -> Result<Vec<RunId>> {
        let sql = "SELECT run FROM problems WHERE project = ? AND routine = ? AND run IS NOT NULL";
        self.all(sql, [project, routine], only_column)
    }

    pub fn all_runs_with_problems(&self) -> Result<Vec<RunId>> {
        let sql = "SELECT DISTINCT run FROM problems WHERE run IS NOT NULL AND node IS NULL";
        self.all(sql, [], only_column)
    }
}

impl Tx {
    /// Moves pending reminders to `at`, so that one notice covers them all. `of_drafts` selects the
    /// routine's waiting drafts, or else all its other problems.
    pub fn align_reminders(
        &self,
        project: &str,
        routine: &str,
        of_drafts: bool,
        at: Timestamp,
    ) -> Result<()> {
        let sql = "UPDATE problems SET alert_at = ?
                   WHERE project = ? AND routine = ? AND (kind = ?) = ?
                     AND awareness = 'alerted' AND alert_at IS NOT NULL";
        let waiting = ProblemKind::Waiting.as_str();
        self.execute(sql, (Time(at), project, routine, waiting, of_drafts))
            .map(drop)
    }

    pub fn make_unalerted_drafts_due(&self, project: &str, routine: &str) -> Result<()> {
        let sql = "UPDATE problems SET alert_at = ?
                   WHERE project = ? AND routine = ? AND kind = ? AND awareness = 'new'";
        let waiting = ProblemKind::Waiting.as_str();
        self.execute(sql, (Time(AT_ONCE), project, routine, waiting))
            .map(drop)
    }

    /// Cancels the alerts of all open problems, and all pending recovery notices. It also ends any
    /// quiet hour, so a new problem alerts at once.
    pub fn silence_problems(&self) -> Result<()> {
        self.execute(
            "UPDATE problems SET awareness = 'alerted', alert_at = NULL",
            [],
        )?;
        let sql = "UPDATE routines SET health = json_remove(health, '$.recovery', '$.asked_at'),
                       owes_notices = 0, alerted_at = NULL";
        self.execute(sql, []).map(drop)
    }

    pub fn save_problem(&self, project: &str, routine: &str, problem: &Problem) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO problems VALUES (:project, :routine, :subject, :kind,
                       :cause, :run, :node, :item, :opened_at, :updated_at, :awareness, :alert_at)";
        let values = named_params! {
            ":project": project,
            ":routine": routine,
            ":subject": to_json(&problem.subject)?,
            ":kind": problem.kind.as_str(),
            ":cause": problem.cause,
            ":run": problem.run,
            ":node": problem.node,
            ":item": problem.item,
            ":opened_at": Time(problem.opened_at),
            ":updated_at": Time(problem.updated_at),
            ":awareness": problem.awareness.as_str(),
            ":alert_at": problem.alert_at.map(Time),
        };
        self.execute(sql, values).map(drop)
    }

    pub fn delete_problem(&self, project: &str, routine: &str, subject: &Subject) -> Result<()> {
        let sql = "DELETE FROM problems WHERE project = ? AND routine = ? AND subject = ?";
        self.execute(sql, (project, routine, to_json(subject)?))
            .map(drop)
    }
}
