//! What this machine knows about a routine beside its file.

use super::health::Health;
use super::problem::{Fact, ProblemKind, Subject};
use super::{Run, RunId, Status};
use crate::schedule::Cursor;
use crate::text;
use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoutineState {
    /// The switch that `enable` and `disable` set. With `None`, the file's `enabled` key decides.
    pub enabled: Option<bool>,
    /// apx has stopped the routine, as for `pause_after`. This is not `apx pause`.
    pub paused: bool,
    pub cursor: Cursor,
    /// How many runs in a row have failed.
    pub failures: u32,
    /// The last run that was counted in `failures`, so that its retries are not.
    pub failed_run: Option<RunId>,
    /// When the last alert was queued, which starts the quiet hour.
    pub alerted_at: Option<Timestamp>,
    pub last_run: Option<RunId>,
    pub file: KnownFile,
    pub health: Health,
}

/// What is remembered of a routine's file from when it was last valid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnownFile {
    /// A digest of the source. This or `identity` shows that a renamed file is the same routine.
    pub digest: Option<String>,
    /// The file system's id for the file, which a rename does not change.
    pub identity: Option<String>,
    /// The routines that this one runs `after`. It must get their events even while it is
    /// unreadable.
    pub follows: Vec<String>,
    /// The file's `enabled` key.
    pub enabled: bool,
    /// The routine has a schedule or a trigger.
    pub runs_by_itself: bool,
}

impl KnownFile {
    /// Whether the identity or the content matches. An edit in place keeps the first, and a
    /// checkout keeps the second.
    pub fn is_same_file_as(&self, other: &Self) -> bool {
        let same = |a: &Option<String>, b| a.is_some() && a == b;
        same(&self.identity, &other.identity) || same(&self.digest, &other.digest)
    }
}

impl RoutineState {
    pub fn is_enabled(&self, in_file: bool) -> bool {
        self.enabled.unwrap_or(in_file)
    }

    pub fn is_active(&self, enabled_in_file: bool) -> bool {
        self.is_enabled(enabled_in_file) && !self.paused
    }

    /// An unreadable file keeps its last valid `enabled`, or counts as enabled if it never was
    /// valid.
    pub fn is_enabled_while_unreadable(&self) -> bool {
        self.is_enabled(self.file.enabled || self.file.digest.is_none())
    }

    /// Applies a person's `enable` or `disable`, or with `None` a removal. Each clears `paused`.
    pub fn switch(&mut self, enabled: Option<bool>, now: Timestamp) {
        self.health.note_activity(enabled == Some(true), now);
        self.enabled = enabled;
        self.paused = false;
        self.health.stop_cause = None;
        self.failures = 0;
    }

    /// Applies `routine remove`. A new routine of the same name then inherits no switch and no
    /// count of failures, and sends no recovery for the old one's alert.
    pub fn remove(&mut self, now: Timestamp) {
        self.switch(None, now);
        self.file = KnownFile::default();
        self.health.has_alerted = false;
        self.health.failing_sources.clear();
    }

    /// Whether the routine still expects slots or events, so that a missing file is a problem.
    pub fn is_expected_to_run(&self) -> bool {
        let file = &self.file;
        let has_work_to_come = if self.cursor.is_running() {
            self.cursor.next.is_some() || !file.follows.is_empty()
        } else {
            file.runs_by_itself
        };
        has_work_to_come && self.is_enabled(file.enabled || self.cursor.is_running())
    }

    /// Returns the fact to record if the routine's file is missing.
    pub fn without_its_file(&self) -> Option<Fact> {
        let cause = "its file is gone; bring it back, or remove the routine if that was meant";
        self.is_expected_to_run()
            .then(|| Fact::found(ProblemKind::Invalid, Subject::MissingFile, cause))
    }

    /// Stops the routine until a person enables it.
    pub fn stop(&mut self, cause: String, now: Timestamp) -> Fact {
        self.paused = true;
        self.health.note_activity(false, now);
        self.health.stop_cause = Some(cause.clone());
        Fact::found(ProblemKind::Paused, Subject::Stopped, cause)
    }

    /// Counts a run that has ended, and returns a fact if that stops the routine. A run that never
    /// began neither counts towards `pause_after` nor resets the count, since it says nothing of
    /// how the routine works. Shared runs are counted in the shared state instead.
    pub fn count_ending(
        &mut self,
        run: &Run,
        pause_after: Option<u32>,
        now: Timestamp,
    ) -> Option<Fact> {
        if run.cluster_run.is_some() {
            return None;
        }
        if run.has_begun() && matches!(run.status(), Status::Ok | Status::Skipped) {
            self.failures = 0;
            self.health.last_ok_at = Some(now);
        }
        if !run.status().is_failure() {
            return None;
        }
        self.last_run = self.last_run.max(Some(run.id));
        if !run.has_begun() || self.failed_run.replace(run.id) == Some(run.id) {
            return None;
        }
        self.failures += 1;
        if self.paused || pause_after.is_none_or(|limit| self.failures < limit) {
            return None;
        }
        let cause = format!(
            "paused after {} in a row: {}",
            text::count(self.failures, "failure"),
            run.cause().unwrap_or_default()
        );
        Some(self.stop(cause, now))
    }

    /// The cause that `stop` was given. A shared routine has none here, and only `pause_after`
    /// stops one.
    pub fn why_stopped(&self) -> &str {
        let cause = self.health.stop_cause.as_deref();
        cause.unwrap_or("paused by pause_after")
    }
}
