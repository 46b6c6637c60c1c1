//! The tasks that a shared state hands to machines, and how it reacts when they end.

use super::{AlertCause, Closure, SharedPhase, SharedRun, SharedState};
use crate::pipeline::NoticeKind;
use crate::text::time::SECOND;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub type TaskId = u64;

/// After this many machines were lost in a run, the run itself is the likely cause.
const MAX_LOSSES: u32 = 5;
/// How long after a loss the run's new task is replaced, if no machine has begun it. A frozen
/// machine's open poll can take that task, which would cost a second `lost_after`. It can take a
/// message instead, so this must exceed that message's delay (`TASK_TIMEOUT`), or a live machine
/// could not begin before its task is replaced.
pub const REISSUE_AFTER: SignedDuration = SignedDuration::from_secs(4);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterTask {
    pub id: TaskId,
    pub duty: Duty,
    pub queue: Queue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    /// Begin the run, and send heartbeats until it ends or rests.
    Carry {
        slot: Option<Timestamp>,
        /// The time from which `catch_up` measures lateness. It is `None` for a manual run, to
        /// which `catch_up` does not apply.
        ready_at: Option<Timestamp>,
    },
    /// Send heartbeats while the copy with this nonce is running.
    Watch {
        nonce: String,
    },
    Alert(NoticeKind),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    Label(String),
    Node(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskEnd {
    Done,
    /// The machine has no capacity for the task, or lacks the right file.
    HandedBack,
    /// The slot is older than `catch_up` allows.
    TooLate,
    /// The slot was missed, and is skipped because the next one is near.
    NextIsNear,
    AlreadyRun,
    /// The machine fell silent, or has no such copy.
    Lost,
}

/// Returns the delay for a task that has come back `returns` times. The caller must cap `returns`.
pub(super) fn backoff(returns: u32) -> SignedDuration {
    SECOND / 4 * (1 << returns)
}

impl SharedState {
    /// Returns the tasks that should be active now. A task that was already handed out keeps its
    /// id.
    pub fn tasks(&self, now: Timestamp) -> Vec<ClusterTask> {
        let is_due = |(_, run): &(usize, &SharedRun)| run.due <= now;
        let of_runs = self.runs.iter().enumerate().filter(is_due);
        of_runs
            .filter_map(|(index, _)| self.task_of(index))
            .chain(self.health.alert_tasks(now))
            .collect()
    }

    fn task_of(&self, index: usize) -> Option<ClusterTask> {
        let run = &self.runs[index];
        let (duty, queue) = match run.phase {
            SharedPhase::Queued if !self.is_blocked(index) && self.is_first_queued(index) => {
                let is_slot = run.trigger == crate::pipeline::Trigger::Schedule;
                let slot = if is_slot { run.slot } else { None };
                let ready_at = slot.map(|_| run.ready_at);
                (
                    Duty::Carry { slot, ready_at },
                    Queue::Label(self.terms.as_ref()?.label.clone()),
                )
            }
            SharedPhase::Working | SharedPhase::Resting { .. } => {
                let carrier = run.carrier.as_ref()?;
                let nonce = carrier.nonce.clone();
                (Duty::Watch { nonce }, Queue::Node(carrier.node.clone()))
            }
            SharedPhase::Queued
            | SharedPhase::Lost
            | SharedPhase::Ended { .. }
            | SharedPhase::Closed(_) => return None,
        };
        Some(ClusterTask {
            id: run.task,
            duty,
            queue,
        })
    }

    fn is_first_queued(&self, index: usize) -> bool {
        self.runs[..index]
            .iter()
            .all(|run| run.phase != SharedPhase::Queued)
    }

    /// Returns the next time at which the state changes without a message.
    pub fn wake_at(&self, now: Timestamp) -> Option<Timestamp> {
        let has_task = |run: &&SharedRun| {
            matches!(
                run.phase,
                SharedPhase::Queued | SharedPhase::Working | SharedPhase::Resting { .. }
            )
        };
        let of_runs = self.runs.iter().filter(has_task);
        of_runs
            .flat_map(|run| [Some(run.due), run.reissue_at])
            .chain([self.deadline(now), self.health.next_alert_after(now)])
            .chain([self.paused_until])
            .flatten()
            .filter(|at| *at > now)
            .min()
    }

    pub fn pass_time(&mut self, now: Timestamp) {
        self.pass_idle_slots(now);
        self.check_deadline(now);
        for index in 0..self.runs.len() {
            let is_queued = self.runs[index].phase == SharedPhase::Queued;
            if is_queued && self.is_blocked(index) {
                self.runs[index].ready_at = self.runs[index].ready_at.max(now);
            }
            if self.runs[index]
                .reissue_at
                .take_if(|at| *at <= now)
                .is_some()
                && is_queued
            {
                self.runs[index].task = self.new_task();
            }
        }
    }

    /// Handles the end of a task. An outdated task may still end, which changes no run.
    pub fn task_ended(&mut self, task: TaskId, end: TaskEnd, now: Timestamp) {
        self.pass_time(now);
        let next_task = self.last_task + 1;
        if self.health.retry_alert(task, next_task, now) {
            self.last_task = next_task;
        }
        let Some(index) = self.runs.iter().position(|run| run.task == task) else {
            return;
        };
        // Order matters: a lost or finished run ignores every end, and a queued run is only
        // requeued on `Lost`, since no machine had begun it.
        match (self.runs[index].phase, end) {
            (SharedPhase::Lost | SharedPhase::Ended { .. } | SharedPhase::Closed(_), _) => {}
            (SharedPhase::Queued, TaskEnd::TooLate) => {
                self.runs[index].phase = SharedPhase::Closed(Closure::NotTaken);
                self.health.missed_at = Some(now);
            }
            (SharedPhase::Queued, TaskEnd::NextIsNear) => {
                self.runs[index].phase = SharedPhase::Closed(Closure::NextIsNear);
            }
            (SharedPhase::Queued, TaskEnd::AlreadyRun) => {
                self.runs[index].phase = SharedPhase::Closed(Closure::AlreadyRun);
            }
            (SharedPhase::Queued, TaskEnd::Lost) => self.watch(index, SharedPhase::Queued, now),
            (_, TaskEnd::Lost) => self.lose(index, now),
            (SharedPhase::Working, TaskEnd::HandedBack) if !self.runs[index].has_holder() => {
                self.runs[index].carrier = None;
                self.try_later(index, SharedPhase::Queued, now);
            }
            (phase, _) => self.try_later(index, phase, now),
        }
        self.prune();
    }

    fn try_later(&mut self, index: usize, phase: SharedPhase, now: Timestamp) {
        let returns = self.runs[index].returns;
        self.watch(index, phase, now + backoff(returns.min(7)));
        self.runs[index].returns = returns.saturating_add(1);
    }

    /// Handles the loss of a run's machine. If the run has a holder, it is in doubt. Otherwise it
    /// is queued for another machine, until `MAX_LOSSES` is reached.
    pub(super) fn lose(&mut self, index: usize, now: Timestamp) {
        let run = &mut self.runs[index];
        let cause = if run.has_holder() {
            run.phase = SharedPhase::Lost;
            AlertCause::HolderLost
        } else {
            run.carrier = None;
            run.losses += 1;
            if run.losses < MAX_LOSSES {
                run.ready_at = now;
                run.reissue_at = Some(now + REISSUE_AFTER);
                return self.watch(index, SharedPhase::Queued, now);
            }
            run.phase = SharedPhase::Closed(Closure::KeptDying);
            AlertCause::KeptDying
        };
        if !run.has_failed {
            self.queue_alert(cause, Some(index), now);
        }
        self.count_ending(index, None, now);
    }
}
