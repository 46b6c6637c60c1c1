//! What this machine knows about a routine beside its file.

use super::{Run, RunId, Status};
use crate::schedule::Cursor;
use crate::text::time::HOUR;
use jiff::{SignedDuration, Timestamp};

const ALERT_COOLDOWN: SignedDuration = HOUR;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoutineState {
    /// `None` leaves it to the file.
    pub enabled: Option<bool>,
    /// By `pause_after`.
    pub paused: bool,
    pub cursor: Cursor,
    /// In a row.
    pub failures: u32,
    /// The last run that was counted in `failures`, so that its retries are not.
    pub failed_run: Option<RunId>,
    pub alerted_at: Option<Timestamp>,
    pub last_run: Option<RunId>,
    pub file: KnownFile,
}

/// A routine's file as it last was valid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnownFile {
    /// Of its source. This or `identity` shows that a file with a new name is the same routine.
    pub digest: Option<String>,
    /// What the file system knows the file by, whatever its name.
    pub identity: Option<String>,
    /// The routines that it runs `after`, whose events it must get even while it cannot be read.
    pub follows: Vec<String>,
    /// Its `enabled` key.
    pub enabled: bool,
}

impl KnownFile {
    /// An edit in place keeps a file's identity, and a checkout keeps its content.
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

    pub fn may_alert(&self, now: Timestamp) -> bool {
        self.alerted_at
            .is_none_or(|at| now.duration_since(at).abs() >= ALERT_COOLDOWN)
    }

    /// A person's `enable` or `disable`, or with `None` a removal. Each ends a pause.
    pub fn switch(&mut self, enabled: Option<bool>) {
        self.enabled = enabled;
        self.paused = false;
        self.failures = 0;
    }

    /// Takes note of a run that has ended. One that never began says nothing of how the routine
    /// works.
    pub fn count_ending(&mut self, run: &Run, pause_after: Option<u32>) {
        let status = run.status();
        if status.is_failure() {
            self.last_run = self.last_run.max(Some(run.id));
        }
        if !run.has_begun() {
            return;
        }
        if matches!(status, Status::Ok | Status::Skipped) {
            self.failures = 0;
            self.alerted_at = None;
        } else if status.is_failure() && self.failed_run != Some(run.id) {
            self.failures += 1;
            self.failed_run = Some(run.id);
            self.paused |= pause_after.is_some_and(|limit| self.failures >= limit);
        }
    }
}
