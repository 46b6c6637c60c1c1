//! A routine's shared record, and what people can order it to do.

use super::health::SharedHealth;
use super::message::first_key;
use super::{Answer, Denial, Message, Order, TaskId, Terms};
use crate::pipeline::{Pause, PauseOrder, RunId, Status, Trigger};
use crate::text::time::MINUTE;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How many runs a book keeps that need nothing more, and how many that do. Its machine has each.
const KEPT_RUNS: usize = 20;
const KEPT_OPEN_RUNS: usize = 50;
const KEPT_SHUT_KEYS: usize = 500;
const KEPT_ORDERS: usize = 8;

/// A shared routine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BookName {
    pub project: String,
    pub routine: String,
}

impl BookName {
    pub fn new(project: &str, routine: &str) -> Self {
        Self {
            project: project.into(),
            routine: routine.into(),
        }
    }
}

impl std::fmt::Display for BookName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.project, self.routine)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Book {
    /// `None` until a machine has offered the routine.
    pub terms: Option<Terms>,
    /// Every slot up to here is accounted for.
    pub mark: Timestamp,
    pub members: BTreeMap<String, Member>,
    /// `None` leaves it to the file.
    pub enabled: Option<bool>,
    pub paused_at: Option<Timestamp>,
    pub paused_until: Option<Timestamp>,
    pub health: SharedHealth,
    /// Oldest first.
    pub runs: Vec<SharedRun>,
    /// The runs that get no leave again, even once they have left `runs`.
    pub(super) shut: Vec<String>,
    /// Each machine's latest version among the runs that have left `runs`. A message about such a
    /// run that is no newer has only come late.
    pub(super) forgotten: BTreeMap<String, i64>,
    pub(super) last_task: TaskId,
    /// The latest orders' tokens, with their answers.
    orders: Vec<(String, Answer)>,
}

/// A machine that has the routine's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub digest: String,
    pub has_label: bool,
    pub fit: Fit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    Good,
    OtherCalendar,
    ClockAhead,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedRun {
    pub key: String,
    pub trigger: Trigger,
    pub slot: Option<Timestamp>,
    pub created_at: Timestamp,
    /// Of the file that a machine must have to begin it.
    pub digest: String,
    pub phase: Phase,
    pub carrier: Option<Carrier>,
    /// The one task that stands for it now.
    pub task: TaskId,
    /// Its task is not given out before this.
    pub due: Timestamp,
    /// Since when it has waited for nothing but a machine.
    pub ready_at: Timestamp,
    /// How often a machine began it and was lost.
    pub losses: u32,
    /// How often in a row its task came back with nothing done.
    pub returns: u32,
    /// When to give its task out once more, if no machine has begun it.
    pub reissue_at: Option<Timestamp>,
    /// It has been counted as a failure.
    pub has_failed: bool,
}

/// The machine that has a copy of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carrier {
    pub node: String,
    pub nonce: String,
    /// Its id there.
    pub run: Option<RunId>,
    pub is_holder: bool,
    pub version: i64,
    pub started_at: Timestamp,
    /// The latest steps that were given leave for an effect.
    pub steps: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It waits for a machine.
    Queued,
    Working,
    Resting {
        status: Status,
        holds_up: bool,
    },
    /// Its holder has fallen silent.
    Lost,
    /// As its machine has reported.
    Ended {
        status: Status,
        at: Timestamp,
    },
    /// By the book.
    Closed(Closure),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closure {
    Overlap,
    Passed {
        slots: u64,
    },
    /// No machine took it before the next slot, or within `catch_up`.
    NotTaken,
    /// A machine's own record has a run for the slot.
    AlreadyRun,
    Disabled,
    Paused,
    /// Each machine that began it was lost.
    KeptDying,
    Released,
    Superseded,
}

impl SharedRun {
    pub fn status(&self) -> Status {
        match self.phase {
            Phase::Queued => Status::Queued,
            Phase::Working => Status::Running,
            Phase::Resting { status, .. } | Phase::Ended { status, .. } => status,
            Phase::Lost => Status::Unknown,
            Phase::Closed(Closure::Overlap | Closure::Paused | Closure::AlreadyRun) => {
                Status::Skipped
            }
            Phase::Closed(Closure::Passed { .. } | Closure::NotTaken) => Status::Missed,
            Phase::Closed(Closure::KeptDying) => Status::Error,
            Phase::Closed(Closure::Disabled | Closure::Released | Closure::Superseded) => {
                Status::Cancelled
            }
        }
    }

    /// As `laptop-12`, once its machine has named it.
    pub fn id(&self) -> Option<String> {
        let carrier = self.carrier.as_ref()?;
        Some(format!("{}-{}", carrier.node, carrier.run?))
    }

    pub fn has_holder(&self) -> bool {
        self.carrier
            .as_ref()
            .is_some_and(|carrier| carrier.is_holder)
    }

    /// Whether a machine or a person has yet to do something about it.
    pub fn is_open(&self) -> bool {
        use Status::{Queued, Running, Unknown, Waiting};
        matches!(self.status(), Queued | Running | Waiting | Unknown)
    }

    /// Whether a run that has not begun must wait for it.
    pub(super) fn holds_up(&self) -> bool {
        matches!(
            self.phase,
            Phase::Working | Phase::Resting { holds_up: true, .. }
        )
    }

    fn was_tried(&self) -> bool {
        self.carrier.is_some() || self.has_failed
    }
}

impl Book {
    /// A book owes nothing for the time before it was made: an earlier one may have run those slots.
    pub fn new(now: Timestamp) -> Self {
        Self {
            mark: now,
            health: SharedHealth::new(now),
            ..Self::default()
        }
    }

    pub fn apply(&mut self, message: Message, now: Timestamp) -> Answer {
        self.pass_time(now);
        let answer = match message {
            Message::Offer(offer) => self.offer(offer, now),
            Message::Withdraw { node } => {
                self.members.remove(&node);
                Ok(Answer::Done)
            }
            Message::Begin {
                task,
                node,
                nonce,
                digest,
            } => self.begin(task, node, nonce, &digest, now),
            Message::Gate { claim, occasion } => self.gate(claim, occasion, now),
            Message::Report(report) => {
                self.report(report, now);
                Ok(Answer::Done)
            }
            Message::TakeAlert { task, token } => self.health.take_alert(task, token),
            Message::Order {
                order,
                token,
                expires,
            } => Ok(self.order_once(order, token, expires, now)),
        };
        self.prune();
        answer.unwrap_or_else(Answer::Denied)
    }

    pub fn lost_after(&self) -> SignedDuration {
        self.terms.as_ref().map_or(MINUTE, |terms| terms.lost_after)
    }

    pub fn is_enabled(&self) -> bool {
        let in_file = self.terms.as_ref().is_none_or(|terms| terms.enabled);
        self.enabled.unwrap_or(in_file)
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
            phase: Phase::Queued,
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
            .filter(|run| run.phase == Phase::Queued);
        for run in queued {
            run.phase = Phase::Closed(closure);
        }
    }

    /// Ends a run whose holder may still come back, and refuses it from here on.
    pub(super) fn shut(&mut self, index: usize, closure: Closure) {
        self.runs[index].phase = Phase::Closed(closure);
        self.shut.push(self.runs[index].key.clone());
    }

    fn order_once(
        &mut self,
        order: Order,
        token: String,
        expires: Timestamp,
        now: Timestamp,
    ) -> Answer {
        if let Some((_, answer)) = self.orders.iter().find(|(known, _)| *known == token) {
            return answer.clone();
        }
        if now > expires {
            return Answer::Denied(Denial::Expired);
        }
        let answer = self
            .order(order, &token, now)
            .unwrap_or_else(Answer::Denied);
        self.orders.push((token, answer.clone()));
        answer
    }

    fn order(&mut self, order: Order, token: &str, now: Timestamp) -> Result<Answer, Denial> {
        match order {
            Order::Run { digest } => return self.start_by_hand(token.into(), digest, now),
            Order::Release { key, rerun } => {
                return self.release(&key, rerun.then_some(token), now);
            }
            Order::Enable => {
                let was_active = self.is_active();
                self.enabled = Some(true);
                self.health.switch_on(was_active, now);
            }
            Order::Disable => {
                self.enabled = Some(false);
                self.health.switch_off();
                self.close_queued(Closure::Disabled);
            }
            Order::Pause { until } => {
                self.paused_at = Some(now);
                self.paused_until = until;
                self.close_queued(Closure::Paused);
            }
            Order::Resume if self.pause(now).is_active() => self.paused_until = Some(now),
            Order::Resume => return Err(Denial::NothingToDo),
            Order::Adopt(terms) => self.adopt(terms, now),
        }
        Ok(Answer::Done)
    }

    fn start_by_hand(
        &mut self,
        key: String,
        digest: String,
        now: Timestamp,
    ) -> Result<Answer, Denial> {
        if self.terms.is_none() {
            return Err(Denial::NotShared);
        }
        if self
            .runs
            .iter()
            .any(|run| run.holds_up() || run.phase == Phase::Queued)
        {
            return Err(Denial::Busy);
        }
        self.add_run(key.clone(), None, now).digest = digest;
        Ok(Answer::Started(key))
    }

    /// `rerun` is what tells the new run's key from the old one.
    fn release(
        &mut self,
        key: &str,
        rerun: Option<&str>,
        now: Timestamp,
    ) -> Result<Answer, Denial> {
        let index = self.index_of(key).ok_or(Denial::NothingToDo)?;
        let run = &self.runs[index];
        if run.phase == Phase::Working {
            return Err(Denial::Busy);
        }
        if !run.is_open() || !run.has_holder() {
            return Err(Denial::NothingToDo);
        }
        let slot = run.slot;
        self.shut(index, Closure::Released);
        let Some(token) = rerun else {
            return Ok(Answer::Done);
        };
        let key = format!("{}+{token}", first_key(key));
        self.add_run(key.clone(), slot, now).trigger = Trigger::Manual;
        Ok(Answer::Started(key))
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
            let is_needed = run.holds_up()
                || matches!(run.phase, Phase::Queued)
                || last_run.as_ref() == Some(&run.key);
            let is_kept = *spare == 0 || is_needed;
            *spare -= usize::from(!is_kept);
            if let Some(carrier) = run.carrier.as_ref().filter(|_| !is_kept) {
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
