//! How a shared state carries out a person's orders.

use super::message::first_key;
use super::{Closure, ClusterAnswer, Denial, Order, SharedPhase, SharedState};
use crate::pipeline::Trigger;
use jiff::Timestamp;

impl SharedState {
    pub(super) fn order_once(
        &mut self,
        order: Order,
        token: String,
        expires: Timestamp,
        now: Timestamp,
    ) -> ClusterAnswer {
        if let Some((_, answer)) = self.orders.iter().find(|(known, _)| *known == token) {
            return answer.clone();
        }
        if now > expires {
            return ClusterAnswer::Denied(Denial::Expired);
        }
        let answer = self
            .order(order, &token, now)
            .unwrap_or_else(ClusterAnswer::Denied);
        self.orders.push((token, answer.clone()));
        answer
    }

    fn order(
        &mut self,
        order: Order,
        token: &str,
        now: Timestamp,
    ) -> Result<ClusterAnswer, Denial> {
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
        Ok(ClusterAnswer::Done)
    }

    fn start_by_hand(
        &mut self,
        key: String,
        digest: String,
        now: Timestamp,
    ) -> Result<ClusterAnswer, Denial> {
        if self.terms.is_none() {
            return Err(Denial::NotShared);
        }
        if self
            .runs
            .iter()
            .any(|run| run.blocks_later_runs() || run.phase == SharedPhase::Queued)
        {
            return Err(Denial::Busy);
        }
        self.add_run(key.clone(), None, now).digest = digest;
        Ok(ClusterAnswer::Started(key))
    }

    /// Gives up on a run's holder. With `rerun`, it also queues a new run, whose key ends with that
    /// token.
    fn release(
        &mut self,
        key: &str,
        rerun: Option<&str>,
        now: Timestamp,
    ) -> Result<ClusterAnswer, Denial> {
        let index = self.index_of(key).ok_or(Denial::NothingToDo)?;
        let run = &self.runs[index];
        if run.phase == SharedPhase::Working {
            return Err(Denial::Busy);
        }
        if !run.is_open() || !run.has_holder() {
            return Err(Denial::NothingToDo);
        }
        let slot = run.slot;
        self.shut(index, Closure::Released);
        let Some(token) = rerun else {
            return Ok(ClusterAnswer::Done);
        };
        let key = format!("{}+{token}", first_key(key));
        self.add_run(key.clone(), slot, now).trigger = Trigger::Manual;
        Ok(ClusterAnswer::Started(key))
    }
}
