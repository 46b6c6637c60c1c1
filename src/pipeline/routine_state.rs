//! What this machine knows about a routine beside its file.

use super::health::Health;
use super::{Notice, NoticeKind, Run, RunId, Status, Told};
use crate::schedule::Cursor;
use crate::text;
use jiff::Timestamp;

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
    /// When the quiet after an alert began.
    pub alerted_at: Option<Timestamp>,
    pub last_run: Option<RunId>,
    pub file: KnownFile,
    pub health: Health,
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
    /// It has a schedule or a trigger.
    pub runs_by_itself: bool,
}

/// A run that has just ended.
pub struct Ended<'a> {
    pub run: &'a Run,
    pub pause_after: Option<u32>,
    /// Its own `on_failure` commands.
    pub told: Vec<Told>,
    /// The planner ended it, so it has had its turn to alert.
    pub was_planned: bool,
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

    /// A file that cannot be read counts as it last was, or as enabled if it never was valid.
    pub fn is_active_while_unreadable(&self) -> bool {
        self.is_active(self.file.enabled || self.file.digest.is_none())
    }

    /// A person's `enable` or `disable`, or with `None` a removal. Each ends a pause.
    pub fn switch(&mut self, enabled: Option<bool>, now: Timestamp) {
        self.health.note_activity(enabled == Some(true), now);
        self.enabled = enabled;
        self.paused = false;
        self.health.kept_starting_itself = false;
        self.failures = 0;
    }

    pub fn stop_for_starting_itself(&mut self, now: Timestamp) {
        self.paused = true;
        self.health.kept_starting_itself = true;
        self.health.note_activity(false, now);
        self.health
            .owe(Notice::new(NoticeKind::Paused, STARTS_ITSELF, None));
    }

    /// A routine that ran by itself has a file that cannot be used.
    pub fn note_unusable(&mut self, cause: &str) {
        let was_scheduled = self.cursor.is_running() || self.file.runs_by_itself;
        let was_enabled = self.file.enabled || self.cursor.is_running();
        if was_scheduled && self.is_active(was_enabled) {
            self.health.raise(
                NoticeKind::Invalid,
                format!("it is not run until this is mended: {cause}"),
            );
        }
    }

    /// A run has been skipped, and `earlier` is the last that dealt with its input. If that failed,
    /// its work is still not done, so the skip must not take it off the list of what needs a
    /// person.
    pub fn keep_listed(&mut self, earlier: &Run) {
        let is_new = !self.health.failed_events.contains(&earlier.id);
        if self.failures > 0
            && earlier.status().is_known_failure()
            && is_new
            && earlier.item.is_none()
        {
            self.health.failed_events.push(earlier.id);
        }
    }

    /// Takes note of a run that has ended. One that never began says nothing of how the routine
    /// works, so it neither counts towards `pause_after` nor ends a row of failures.
    pub fn count_ending(&mut self, ended: &Ended, now: Timestamp) {
        let run = ended.run;
        let status = run.status();
        if run.ticket.is_some() {
            return self.count_shared_ending(ended, now);
        }
        self.health.note_event_ending(run);
        if run.has_begun() && matches!(status, Status::Ok | Status::Skipped) {
            self.failures = 0;
            self.alerted_at = None;
            self.health.note_success(run, now);
        }
        if !status.is_failure() {
            return;
        }
        self.last_run = self.last_run.max(Some(run.id));
        self.health
            .owed
            .retain(|notice| notice.kind != NoticeKind::Recovery);
        let cause = run.error().unwrap_or_default();
        self.note_alerts(ended, &cause, now);
        if run.has_begun() && self.failed_run.replace(run.id) != Some(run.id) {
            self.failures += 1;
            if !self.paused
                && ended
                    .pause_after
                    .is_some_and(|limit| self.failures >= limit)
            {
                self.paused = true;
                self.health.note_activity(false, now);
                let failures = text::count(self.failures, "failure");
                let cause = format!(
                    "paused after {failures} in a row, until `apx routine enable {}`: {cause}",
                    run.routine
                );
                self.health
                    .owe(Notice::new(NoticeKind::Paused, cause, Some(run.id)));
            }
        }
    }

    /// A shared routine's book counts its failures and its successes. Only the run's own alert is
    /// this machine's to see through.
    fn count_shared_ending(&mut self, ended: &Ended, now: Timestamp) {
        let run = ended.run;
        if run.status().is_failure() && !run.lacks_leave() {
            self.note_alerts(ended, &run.error().unwrap_or_default(), now);
        } else if matches!(run.status(), Status::Ok | Status::Skipped) {
            self.alerted_at = None;
        }
    }

    fn note_alerts(&mut self, ended: &Ended, cause: &str, now: Timestamp) {
        let id = ended.run.id;
        let notice = Notice::new(NoticeKind::Failure, cause, Some(id));
        if ended.told.is_empty() {
            if !ended.was_planned {
                self.owe_alert(notice, now);
            }
            return;
        }
        self.health.has_alerted = true;
        self.note_told(id, NoticeKind::Failure, &ended.told, now);
        let unsent = ended.told.iter().filter(|told| told.can_be_resent);
        let unsent: Vec<String> = unsent.map(|told| told.command.clone()).collect();
        if !unsent.is_empty() {
            self.health.owe(Notice {
                only: Some(unsent),
                ..notice
            });
        }
    }
}

pub const STARTS_ITSELF: &str = "stopped, since its files changed during run after run; list its \
                                 own writes under `ignore`, and enable it again";
