//! A shared routine's health across all machines, and how one machine is picked to send an alert
//! that belongs to no particular machine. Temporal replays these decisions from stored histories.

use super::tasks::backoff;
use super::{
    ANY, Closure, ClusterAnswer, ClusterTask, Denial, Duty, LastAlert, Queue, SharedState, TaskId,
};
use crate::pipeline::problem::ProblemKind;
use crate::pipeline::problem::alert::QUIET;
use crate::pipeline::{NoticeKind, Status};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How often an alert may be handed back before it is dropped. With the backoff, an alert that no
/// machine can send is offered for about a day.
const MAX_RETURNS: u32 = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedHealth {
    /// The number of consecutive failures.
    pub failures: u32,
    /// Whether `pause_after` has stopped the routine.
    pub is_stopped: bool,
    pub last_ok_at: Option<Timestamp>,
    /// Set if the latest slot was not run, and no run has gone well since.
    pub missed_at: Option<Timestamp>,
    pub(super) pre_digest: Option<String>,
    /// The key of the run that `pre_digest` came from.
    pub(super) pre_digest_of: Option<String>,
    /// When the `expect_ok_within` timer was last restarted.
    active_since: Timestamp,
    alerted_at: Option<Timestamp>,
    /// An alert was sent, and no run has ended `ok` since.
    has_alerted: bool,
    has_alerted_overdue: bool,
    /// The pending alerts, at most one for each cause.
    alerts: Vec<PendingAlert>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub cause: AlertCause,
    /// The id of the run that the alert is about, such as `laptop-12`.
    pub run: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertCause {
    HolderLost,
    KeptDying,
    #[serde(rename = "failed_without_leave")]
    FailedWithoutPermit,
    Stopped,
    Overdue,
    /// A machine has a schedule or a zone that nobody has adopted.
    NewCalendar,
    Recovered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PendingAlert {
    alert: Alert,
    task: TaskId,
    due: Timestamp,
    returns: u32,
    /// The token of the machine that has taken the alert. No other machine ever sends it.
    taken_by: Option<String>,
}

impl AlertCause {
    /// Returns the kind of problem to open for this alert, or `None` for a recovery.
    pub fn problem_kind(self) -> Option<ProblemKind> {
        match self {
            Self::HolderLost => Some(ProblemKind::Unknown),
            Self::KeptDying | Self::FailedWithoutPermit => Some(ProblemKind::Failed),
            Self::Stopped => Some(ProblemKind::Paused),
            Self::Overdue => Some(ProblemKind::Overdue),
            Self::NewCalendar => Some(ProblemKind::Cluster),
            Self::Recovered => None,
        }
    }

    pub fn kind(self) -> NoticeKind {
        match self {
            Self::HolderLost | Self::KeptDying | Self::FailedWithoutPermit => NoticeKind::Failure,
            Self::Stopped => NoticeKind::Paused,
            Self::Overdue => NoticeKind::Overdue,
            Self::NewCalendar => NoticeKind::Invalid,
            Self::Recovered => NoticeKind::Recovery,
        }
    }
}

impl SharedHealth {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            active_since: now,
            ..Self::default()
        }
    }

    pub(super) fn last_alert(&self) -> LastAlert {
        LastAlert {
            alerted_at: self.alerted_at,
        }
    }

    pub(super) fn count_from(&mut self, now: Timestamp) {
        self.active_since = now;
        self.has_alerted_overdue = false;
    }

    pub(super) fn switch_on(&mut self, was_active: bool, now: Timestamp) {
        self.is_stopped = false;
        self.failures = 0;
        if !was_active {
            self.count_from(now);
        }
    }

    pub(super) fn switch_off(&mut self) {
        self.is_stopped = false;
        self.failures = 0;
        self.missed_at = None;
    }

    fn untaken(&self) -> impl Iterator<Item = &PendingAlert> {
        self.alerts
            .iter()
            .filter(|pending_alerts| pending_alerts.taken_by.is_none())
    }

    pub(super) fn alert_tasks(&self, now: Timestamp) -> impl Iterator<Item = ClusterTask> {
        self.untaken()
            .filter(move |pending_alerts| pending_alerts.due <= now)
            .map(|pending_alerts| ClusterTask {
                id: pending_alerts.task,
                duty: Duty::Alert(pending_alerts.alert.cause.kind()),
                queue: Queue::Label(ANY.into()),
            })
    }

    pub(super) fn next_alert_after(&self, now: Timestamp) -> Option<Timestamp> {
        self.untaken()
            .map(|pending_alerts| pending_alerts.due)
            .filter(|due| *due > now)
            .min()
    }

    pub(super) fn take_alert(
        &mut self,
        task: TaskId,
        token: String,
        now: Timestamp,
    ) -> Result<ClusterAnswer, Denial> {
        let pending_alerts = self
            .alerts
            .iter_mut()
            .find(|pending_alerts| pending_alerts.task == task);
        let pending_alerts = pending_alerts.ok_or(Denial::Moved)?;
        if *pending_alerts.taken_by.get_or_insert(token.clone()) != token {
            return Err(Denial::Moved);
        }
        let kind = pending_alerts.alert.cause.kind();
        // `NewCalendar` leaves the flag alone, since a good run on the old calendar is no recovery
        // from it.
        if pending_alerts.alert.cause != AlertCause::NewCalendar {
            self.has_alerted = kind != NoticeKind::Recovery;
        }
        if kind == NoticeKind::Failure {
            self.alerted_at = Some(now);
        }
        Ok(ClusterAnswer::Alert(pending_alerts.alert.clone()))
    }

    /// Requeues the alert of `task` under the id `next`, after a backoff. Returns false if there is
    /// no such alert, it was taken, or it has come back too often.
    pub(super) fn retry_alert(&mut self, task: TaskId, next: TaskId, now: Timestamp) -> bool {
        self.alerts.retain(|pending_alerts| {
            pending_alerts.task != task || pending_alerts.returns < MAX_RETURNS
        });
        let is_it = |pending_alerts: &&mut PendingAlert| {
            pending_alerts.task == task && pending_alerts.taken_by.is_none()
        };
        let Some(pending_alerts) = self.alerts.iter_mut().find(is_it) else {
            return false;
        };
        pending_alerts.task = next;
        pending_alerts.due = now + backoff(pending_alerts.returns.min(12));
        pending_alerts.returns += 1;
        true
    }
}

impl SharedState {
    /// When `expect_ok_within` runs out.
    pub fn deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let pause = self.pause(now);
        if !self.is_active() || pause.is_active() || self.members.is_empty() {
            return None;
        }
        let starts = [
            self.health.last_ok_at,
            Some(self.health.active_since),
            pause.end(),
        ];
        let start = starts.into_iter().flatten().max()?;
        start
            .checked_add(self.terms.as_ref()?.expect_ok_within?)
            .ok()
    }

    pub(super) fn check_deadline(&mut self, now: Timestamp) {
        let is_overdue = self.deadline(now).is_some_and(|deadline| deadline <= now);
        if is_overdue && !self.health.has_alerted_overdue {
            self.queue_alert(AlertCause::Overdue, None, now);
        }
        self.health.has_alerted_overdue = is_overdue;
    }

    /// Queues an alert, unless it is for a failure within the quiet hour. `about` is an index into
    /// `runs`.
    pub(super) fn queue_alert(&mut self, cause: AlertCause, about: Option<usize>, now: Timestamp) {
        let is_recovery = cause == AlertCause::Recovered;
        let is_quiet = self
            .health
            .alerted_at
            .is_some_and(|at| now.duration_since(at).abs() < QUIET);
        if cause.kind() == NoticeKind::Failure && is_quiet {
            return;
        }
        let pending_alerts = PendingAlert {
            alert: Alert {
                cause,
                run: about.and_then(|index| self.runs[index].id()),
            },
            task: self.new_task(),
            due: now,
            returns: 0,
            taken_by: None,
        };
        let health = &mut self.health;
        // A recovery cancels pending failure alerts, and a failure cancels a pending recovery.
        health.alerts.retain(|other| {
            let other = other.alert.cause;
            other != cause && !is_recovery && other != AlertCause::Recovered
        });
        health.has_alerted &= !is_recovery;
        health.alerts.push(pending_alerts);
    }

    /// Updates the health for a run that has ended or was lost. `alerted_at` is when the run's
    /// machine alerted for it, if it did.
    pub(super) fn count_ending(
        &mut self,
        index: usize,
        alerted_at: Option<Timestamp>,
        now: Timestamp,
    ) {
        let status = self.runs[index].status();
        let health = &mut self.health;
        if matches!(status, Status::Ok | Status::Skipped) {
            health.failures = 0;
            health.alerted_at = None;
            health.last_ok_at = Some(now);
            health.missed_at = None;
            // The routine works again, so drop the pending failure and overdue alerts.
            health.alerts.retain(|pending_alerts| {
                !matches!(
                    pending_alerts.alert.cause.kind(),
                    NoticeKind::Failure | NoticeKind::Overdue
                )
            });
            if status == Status::Ok && health.has_alerted {
                self.queue_alert(AlertCause::Recovered, Some(index), now);
            }
            return;
        }
        if !status.is_failure() {
            return;
        }
        health
            .alerts
            .retain(|pending_alerts| pending_alerts.alert.cause != AlertCause::Recovered);
        health.alerted_at = health.alerted_at.max(alerted_at);
        if alerted_at.is_some() {
            health.has_alerted = true;
            health
                .alerts
                .retain(|pending_alerts| pending_alerts.alert.cause != AlertCause::HolderLost);
        }
        if std::mem::replace(&mut self.runs[index].has_failed, true) {
            return;
        }
        health.failures += 1;
        let limit = self.terms.as_ref().and_then(|terms| terms.pause_after);
        if !health.is_stopped && limit.is_some_and(|limit| health.failures >= limit) {
            health.is_stopped = true;
            self.close_queued(Closure::Paused);
            self.queue_alert(AlertCause::Stopped, Some(index), now);
        }
    }
}
