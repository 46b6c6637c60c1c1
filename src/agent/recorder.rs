//! The part of the store that a running step may use: its own tool calls and its run's outbox.

use crate::delivery::{Outbox, StepRef};
use crate::error::Error;
use crate::error::Result;
use crate::pipeline::{Event, Lease, Refusal, RunId, Seq};
use crate::store::{CallStatus, Store, ToolCall};
use crate::sys::clock;
use futures_util::future::LocalBoxFuture;
use std::collections::HashMap;
use std::rc::Rc;

/// Acquires a shared run's permit before an effect, or fails.
pub type BeforeEffect = Box<dyn Fn() -> LocalBoxFuture<'static, Result<()>>>;

pub struct StepRecorder {
    store: Rc<Store>,
    step: StepRef,
    lease: Lease,
    before_effect: Option<BeforeEffect>,
}

/// How far the effects of a tool call reach.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Nothing,
    /// Only the run's workspace, which a retry recreates.
    Workspace,
    Anywhere,
}

impl StepRecorder {
    pub fn new(
        store: Rc<Store>,
        step: StepRef,
        lease: Lease,
        before_effect: Option<BeforeEffect>,
    ) -> Self {
        Self {
            store,
            step,
            lease,
            before_effect,
        }
    }

    pub fn run(&self) -> RunId {
        self.step.run
    }

    pub fn attempt(&self) -> Seq {
        self.step.attempt
    }

    pub fn outbox(&self) -> Result<Outbox<'_>> {
        Outbox::new(&self.store, Some(self.step))
    }

    /// Acquires the cluster's permit for an effect. Returns at once if the run is not shared.
    pub async fn require_permit(&self) -> Result<()> {
        match &self.before_effect {
            Some(acquire) => acquire().await,
            None => Ok(()),
        }
    }

    /// The tool calls of this attempt.
    pub fn calls(&self) -> Result<Vec<ToolCall>> {
        let mut calls = self.store.read().tool_calls(self.step.run)?;
        calls.retain(|call| call.step == self.step.attempt);
        Ok(calls)
    }

    /// Counts this step's calls of each tool, over all its attempts since the last manual retry.
    pub fn call_counts(&self) -> Result<HashMap<String, u32>> {
        let db = self.store.read();
        let journal = db.journal(self.step.run)?;
        let retry_and_step = |seq| {
            journal
                .attempt(seq)
                .map(|attempt| (attempt.manual_retries, &attempt.data.intent.id))
        };
        let mut counts = HashMap::new();
        for call in db.tool_calls(self.step.run)? {
            let ran = !matches!(call.status, CallStatus::Refused | CallStatus::Cached);
            if ran && retry_and_step(call.step) == retry_and_step(self.step.attempt) {
                *counts.entry(call.name).or_default() += 1;
            }
        }
        Ok(counts)
    }

    /// Saves a tool call and returns its id, or 0 if `call` is `None`. If it has effects, the
    /// journal records that in the same transaction.
    pub async fn record(&self, call: Option<ToolCall>, reach: Reach) -> Result<i64> {
        let StepRef { run: id, attempt } = self.step;
        let lease = self.lease.clone();
        let written = self.store.write_with_retry(
            move |db| {
                let run = db.run(id)?;
                if run.lease() != Some(&lease) {
                    return Err(Refusal::LeaseLost { run: id }.into());
                }
                if reach != Reach::Nothing {
                    let event = Event::ToolWrites {
                        attempt,
                        in_workspace: reach == Reach::Workspace,
                    };
                    let journal = db.record_of_running_attempt(run.clone())?.journal;
                    if journal.about(attempt).all(|entry| entry.data != event) {
                        db.append(&run, event, clock::now())?;
                    }
                }
                call.as_ref()
                    .map_or(Ok(0), |call| db.save_tool_call(id, call))
            },
            Error::is_shortage,
        );
        written.await
    }
}
