//! The shared state: what Temporal keeps for one shared routine.

use super::health::SharedHealth;
use super::{Closure, ClusterAnswer, ClusterMessage, SharedPhase, SharedRun, TaskId, Terms};
use crate::pipeline::{Pause, PauseOrder, Trigger};
use crate::text::time::MINUTE;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How many finished runs and how many open runs the shared state keeps. The machine that ran a run
/// keeps its full record.
const KEPT_RUNS: usize = 20;
const KEPT_OPEN_RUNS: usize = 50;
const KEPT_SHUT_KEYS: usize = 500;
const KEPT_ORDERS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedState {
    /// The terms of the file that is in force, or `None` until a machine has offered the routine.
    pub terms: Option<Terms>,
    /// Every slot up to here is accounted for.
    pub mark: Timestamp,
    pub members: BTreeMap<String, Member>,
    /// Whether a person has enabled or disabled the routine for all machines. See `switch`.
    pub enabled: Option<bool>,
    pub paused_at: Option<Timestamp>,
    pub paused_until: Option<Timestamp>,
    pub health: SharedHealth,
    /// The recent runs, oldest first.
    pub runs: Vec<SharedRun>,
    /// The keys of the runs that never get a permit again, even after they are pruned from `runs`.
    pub(super) shut: Vec<String>,
    /// For each machine, the highest `CopyId::version` among its pruned runs. A message about a
    /// pruned run with no higher version is a late one, and is refused.
    pub(super) forgotten: BTreeMap<String, i64>,
    pub(super) last_task: TaskId,
    /// The latest orders' tokens, with their answers.
    pub(super) orders: Vec<(String, ClusterAnswer)>,
}

/// A machine that has the routine's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub digest: String,
    pub has_label: bool,
    pub fit: Fit,
    /// Whether a person had enabled or disabled the routine on that machine before it was shared.
    pub switch: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    Good,
    OtherCalendar,
    ClockAhead,
}

impl SharedState {
    /// Creates a state whose mark is `now`. Earlier slots are not caught up, since an earlier
    /// shared state may have run them.
    pub fn new(now: Timestamp) -> Self {
        Self {
            mark: now,
            health: SharedHealth::new(now),
            ..Self::default()
        }
    }

    pub fn apply(&mut self, message: ClusterMessage, now: Timestamp) -> ClusterAnswer {
        self.pass_time(now);
        let answer = match message {
            ClusterMessage::Offer(offer) => self.offer(offer, now),
            ClusterMessage::Withdraw { node } => Ok(self.withdraw(&node)),
            ClusterMessage::Begin {
                task,
                node,
                nonce,
                digest,
            } => self.begin(task, node, nonce, &digest, now),
            ClusterMessage::AskPermit { claim, occasion } => self.ask_permit(claim, occasion, now),
            ClusterMessage::Report(report) => {
                self.report(report, now);
                Ok(ClusterAnswer::Done)
            }
            ClusterMessage::TakeAlert { task, token } => self.health.take_alert(task, token, now),
            ClusterMessage::Order {
                order,
                token,
                expires,
            } => Ok(self.order_once(order, token, expires, now)),
        };
        self.prune();
        answer.unwrap_or_else(ClusterAnswer::Denied)
    }

    pub fn lost_after(&self) -> SignedDuration {
        self.terms.as_ref().map_or(MINUTE, |terms| terms.lost_after)
    }

    pub fn is_enabled(&self) -> bool {
        let in_file = self.terms.as_ref().is_none_or(|terms| terms.enabled);
        self.switch().unwrap_or(in_file)
    }

    /// Returns whether the routine is switched on, or `None` if its file decides. Until a person
    /// switches it for all machines, it is on if it was on for any member.
    pub fn switch(&self) -> Option<bool> {
        let own = || self.members.values().map(|member| member.switch);
        let by_members = match own().max() {
            Some(Some(false)) if own().any(|switch| switch.is_none()) => None,
            most => most.flatten(),
        };
        self.enabled.or(by_members)
    }

    /// Whether the run is permanently refused permits.
    pub fn is_revoked(&self, key: &str) -> bool {
        self.shut.iter().any(|shut| shut == key)
    }

    pub fn is_active(&self) -> bool {
        self.is_enabled() && !self.health.is_stopped
    }

    pub fn pause(&self, now: Timestamp) -> Pause {
        let order = PauseOrder {
            paused_at: self.paused_at,
            until: self.paused_until,
            ..PauseOrder::default()
        };
        Pause::of(&[order], "", "", now)
    }

    /// The latest run that a machine has tried.
    pub fn last_run(&self) -> Option<&SharedRun> {
        self.runs.iter().rfind(|run| run.was_tried())
    }

    pub fn run(&self, key: &str) -> Option<&SharedRun> {
        self.runs.iter().find(|run| run.key == key)
    }

    pub(super) fn index_of(&self, key: &str) -> Option<usize> {
        self.runs.iter().position(|run| run.key == key)
    }

    pub(super) fn new_task(&mut self) -> TaskId {
        self.last_task += 1;
        self.last_task
    }

    /// Adds a run that waits for a machine.
    pub(super) fn add_run(
        &mut self,
        key: String,
        slot: Option<Timestamp>,
        now: Timestamp,
    ) -> &mut SharedRun {
        let run = SharedRun {
            key,
            trigger: slot.map_or(Trigger::Manual, |_| Trigger::Schedule),
            slot,
            created_at: now,
            digest: self.terms.iter().map(|terms| &*terms.digest).collect(),
            phase: SharedPhase::Queued,
            carrier: None,
            task: self.new_task(),
            due: now,
            ready_at: now,
            losses: 0,
            returns: 0,
            reissue_at: None,
            has_failed: false,
        };
        self.runs.push_mut(run)
    }

    pub(super) fn close_queued(&mut self, closure: Closure) {
        let queued = self
            .runs
            .iter_mut()
            .filter(|run| run.phase == SharedPhase::Queued);
        for run in queued {
            run.phase = SharedPhase::Closed(closure);
        }
    }

    /// Closes a run whose holder may still come back, and refuses it permits from now on.
    pub(super) fn shut(&mut self, index: usize, closure: Closure) {
        self.runs[index].phase = SharedPhase::Closed(closure);
        self.shut.push(self.runs[index].key.clone());
    }

    pub(super) fn prune(&mut self) {
        let last_run = self.last_run().map(|run| run.key.clone());
        let open = self.runs.iter().filter(|run| run.is_open()).count();
        let mut spare_open = open.saturating_sub(KEPT_OPEN_RUNS);
        let mut spare_ended = (self.runs.len() - open).saturating_sub(KEPT_RUNS);
        self.runs.retain(|run| {
            let spare = if run.is_open() {
                &mut spare_open
            } else {
                &mut spare_ended
            };
            let is_needed = run.blocks_later_runs()
                || matches!(run.phase, SharedPhase::Queued)
                || last_run.as_ref() == Some(&run.key);
            let is_kept = *spare == 0 || is_needed;
            *spare -= usize::from(!is_kept);
            if let Some(carrier) = run.carrier.as_ref()
                && !is_kept
            {
                let version = self.forgotten.entry(carrier.node.clone()).or_default();
                *version = carrier.version.max(*version);
            }
            is_kept
        });
        keep_last(&mut self.shut, KEPT_SHUT_KEYS);
        keep_last(&mut self.orders, KEPT_ORDERS);
    }
}

pub(super) fn keep_last<T>(list: &mut Vec<T>, count: usize) {
    list.drain(..list.len().saturating_sub(count));
}
