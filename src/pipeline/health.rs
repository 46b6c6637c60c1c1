//! Whether a routine has done what its file says, and who has been told that it has not.

use super::{Notice, NoticeKind, Pause, RoutineState, Run, RunId, Status, Told, Trigger};
use crate::routine::Timing;
use crate::text::time::{self, HOUR};
use jiff::fmt::serde::timestamp::millisecond;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// After an alert, further failures raise none for this long.
pub(super) const QUIET: SignedDuration = HOUR;
/// One ping that is lost says nothing.
pub const FAILED_PINGS: u32 = 2;
/// For one routine. Past this the oldest leaves the list.
const MAX_FAILED_EVENTS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// When a run last ended `ok`, or found nothing to do.
    #[serde(with = "millisecond::optional", skip_serializing_if = "is_default")]
    pub last_ok_at: Option<Timestamp>,
    /// When it was first seen to be active.
    #[serde(skip_serializing_if = "is_default")]
    first_seen: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    is_off: bool,
    /// When it last went from disabled to enabled.
    #[serde(skip_serializing_if = "is_default")]
    pub switched_on_at: Option<Timestamp>,
    /// Its latest slot was not run, and no run has gone well since.
    #[serde(skip_serializing_if = "is_default")]
    pub missed_at: Option<Timestamp>,
    /// The lasting causes that have had their one alert.
    #[serde(skip_serializing_if = "is_default")]
    raised: Vec<NoticeKind>,
    /// Notices that are yet to become runs, one of each kind at most.
    #[serde(skip_serializing_if = "is_default")]
    pub owed: Vec<Notice>,
    /// It has alerted, and has not ended `ok` since.
    #[serde(skip_serializing_if = "is_default")]
    pub has_alerted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub failed_notice: Option<FailedNotice>,
    #[serde(skip_serializing_if = "is_default")]
    pub ping: PingRecord,
    /// Why its file trigger cannot watch.
    #[serde(skip_serializing_if = "is_default")]
    pub watch_problem: Option<String>,
    /// It was stopped because its own runs kept firing its file trigger.
    #[serde(skip_serializing_if = "is_default")]
    pub kept_starting_itself: bool,
    /// Its file last had `runs_on`, so another machine may have run any slot up to now.
    #[serde(skip_serializing_if = "is_default")]
    pub was_shared: bool,
    /// Its name before a rename, while its switch and its pause are still in that name's book.
    #[serde(skip_serializing_if = "is_default")]
    pub former_book: Option<String>,
    /// Runs that failed with a webhook's or a file's event, or with an item. Another one does not
    /// do their work.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_events: Vec<RunId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedNotice {
    /// The run whose journal has the attempts.
    pub run: RunId,
    pub commands: Vec<String>,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PingRecord {
    /// In a row, counted no further than it matters.
    failures: u32,
    cause: String,
}

/// Most of a routine's health is at its default, and it is read and written for every run.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl PingRecord {
    pub fn after(&self, result: Result<(), String>) -> Self {
        match result {
            Ok(()) => Self::default(),
            Err(cause) => Self {
                failures: FAILED_PINGS.min(self.failures + 1),
                cause,
            },
        }
    }

    pub fn problem(&self) -> Option<&str> {
        (self.failures >= FAILED_PINGS).then_some(&self.cause)
    }
}

impl Health {
    pub fn owe(&mut self, notice: Notice) {
        if self.owed.iter().all(|owed| owed.kind != notice.kind) {
            self.owed.push(notice);
        }
    }

    /// A cause that lasts gets one alert, and another only after it has been `mended`.
    pub fn raise(&mut self, kind: NoticeKind, cause: String) {
        if !self.raised.contains(&kind) {
            self.raised.push(kind);
            self.owe(Notice::new(kind, cause, None));
        }
    }

    pub fn mended(&mut self, kind: NoticeKind) {
        self.raised.retain(|raised| *raised != kind);
    }

    pub fn note_activity(&mut self, is_active: bool, now: Timestamp) {
        if is_active {
            self.first_seen.get_or_insert(now);
        }
        if is_active && self.is_off {
            self.switched_on_at = Some(now);
        }
        if !is_active {
            self.missed_at = None;
            self.mended(NoticeKind::Overdue);
        }
        self.is_off = !is_active;
    }

    pub(super) fn note_event_ending(&mut self, run: &Run) {
        self.failed_events.retain(|id| *id != run.id);
        let has_own_work =
            matches!(run.trigger, Trigger::Webhook | Trigger::File) || run.item.is_some();
        if has_own_work && run.status().is_known_failure() {
            self.failed_events.push(run.id);
        }
        if self.failed_events.len() > MAX_FAILED_EVENTS {
            self.failed_events.remove(0);
        }
    }

    /// Takes a run that has ended off the list of what needs a person. Says whether it was there.
    pub fn dismiss(&mut self, run: RunId) -> bool {
        let was_an_event = self.failed_events.contains(&run);
        self.failed_events.retain(|id| *id != run);
        self.failed_notice
            .take_if(|failed| failed.run == run)
            .is_some()
            || was_an_event
    }

    pub(super) fn note_success(&mut self, run: &Run, now: Timestamp) {
        self.last_ok_at = Some(now);
        self.missed_at = None;
        self.mended(NoticeKind::Overdue);
        if run.status() == Status::Ok && std::mem::take(&mut self.has_alerted) {
            self.owe(Notice::new(NoticeKind::Recovery, "", Some(run.id)));
        }
    }

    /// When `expect_ok_within` runs out. It counts anew after a pause or a time of being disabled.
    pub fn deadline(&self, timing: &Timing, pause: Pause) -> Option<Timestamp> {
        let starts = [
            self.last_ok_at,
            self.first_seen,
            self.switched_on_at,
            pause.end(),
        ];
        let start = starts
            .into_iter()
            .flatten()
            .max()
            .filter(|_| !pause.is_active() && !self.is_off)?;
        start.checked_add(timing.expect_ok_within?).ok()
    }

    /// A deadline that passed while the machine slept is not held against a routine whose run has
    /// been queued since, until that run has ended.
    pub fn is_overdue(&self, deadline: Timestamp, unfinished: &[Run], now: Timestamp) -> bool {
        let catches_up = |run: &Run| run.created_at >= deadline && run.status().is_active();
        let is_raised = self.raised.contains(&NoticeKind::Overdue);
        now >= deadline && (is_raised || !unfinished.iter().any(catches_up))
    }

    pub fn overdue_words(&self, limit: SignedDuration) -> String {
        let last = match self.last_ok_at {
            Some(at) => format!("the last did at {}", at.strftime("%Y-%m-%d %H:%M UTC")),
            None => "none has yet".into(),
        };
        format!(
            "no run has gone well within {} (expect_ok_within); {last}",
            time::span(limit)
        )
    }
}

impl RoutineState {
    /// During the quiet after an alert, the only commands that run are those that failed.
    /// `None` is all of them.
    pub fn alerts_due(&self, now: Timestamp) -> Option<&[String]> {
        self.alerted_at
            .filter(|at| now.duration_since(*at).abs() < QUIET)?;
        Some(
            self.health
                .failed_notice
                .as_ref()
                .map_or(&[], |failed| &failed.commands),
        )
    }

    /// For a failure that no run's own `on_failure` has told of.
    pub fn owe_alert(&mut self, notice: Notice, now: Timestamp) {
        match self.alerts_due(now).map(<[String]>::to_vec) {
            Some(due) if due.is_empty() => {}
            only => self.health.owe(Notice { only, ..notice }),
        }
    }

    /// Takes note of how a run's `on_failure` or `on_recovery` commands went.
    pub fn note_told(&mut self, run: RunId, kind: NoticeKind, told: &[Told], now: Timestamp) {
        let failed: Vec<&Told> = told.iter().filter(|told| told.failure.is_some()).collect();
        let can_come_often = matches!(kind, NoticeKind::Failure | NoticeKind::Refused);
        if can_come_often && failed.len() < told.len() && self.alerts_due(now).is_none() {
            self.alerted_at = Some(now);
        }
        let has_gone_out = |command: &String| told.iter().any(|told| told.command == *command);
        if let Some(cause) = failed.first().and_then(|told| told.failure.clone()) {
            let commands = failed.iter().map(|told| told.command.clone()).collect();
            self.health.failed_notice = Some(FailedNotice {
                run,
                commands,
                cause,
            });
        } else {
            self.health
                .failed_notice
                .take_if(|earlier| earlier.commands.iter().all(has_gone_out));
        }
    }
}

/// Something about a routine that needs a person.
#[derive(Debug, PartialEq)]
pub enum Concern<'a> {
    Invalid,
    /// By `pause_after`.
    Stopped,
    Failed(&'a Run),
    Missed {
        at: Timestamp,
    },
    Overdue {
        limit: SignedDuration,
    },
    NoticeFailed(&'a FailedNotice),
    PingFails(&'a str),
    CannotWatch(&'a str),
}

/// All that a routine's concerns depend on.
pub struct Facts<'a> {
    /// `None` for a file that is invalid.
    pub timing: Option<&'a Timing>,
    /// Whether `hosts` allows this machine.
    pub here: bool,
    pub state: &'a RoutineState,
    pub pause: Pause,
    pub last_run: Option<&'a Run>,
    /// These matter only once a deadline has passed.
    pub unfinished: &'a [Run],
    pub now: Timestamp,
}

impl<'a> Facts<'a> {
    /// Runs that are `unknown` or wait for an approval are listed as runs, and not here.
    pub fn concerns(&self) -> Vec<Concern<'a>> {
        let health = &self.state.health;
        let mut concerns = Vec::new();
        match self.timing {
            None => concerns.push(Concern::Invalid),
            Some(timing) if !self.here || !self.state.is_enabled(timing.enabled) => {
                return concerns;
            }
            Some(_) if self.state.paused => concerns.push(Concern::Stopped),
            Some(timing) => self.add_work_not_done(timing, &mut concerns),
        }
        concerns.extend(health.failed_notice.as_ref().map(Concern::NoticeFailed));
        concerns
    }

    fn add_work_not_done(&self, timing: &Timing, concerns: &mut Vec<Concern<'a>>) {
        let health = &self.state.health;
        let has_failed = |run: &&Run| run.status().is_known_failure();
        concerns.extend(self.last_run.filter(has_failed).map(Concern::Failed));
        concerns.extend(health.missed_at.map(|at| Concern::Missed { at }));
        if let Some((deadline, limit)) = health
            .deadline(timing, self.pause)
            .zip(timing.expect_ok_within)
            && health.is_overdue(deadline, self.unfinished, self.now)
        {
            concerns.push(Concern::Overdue { limit });
        }
        concerns.extend(health.ping.problem().map(Concern::PingFails));
        concerns.extend(health.watch_problem.as_deref().map(Concern::CannotWatch));
    }
}
