//! How a run that several machines share gets a permit for each effect.
//!
//! The order is permit, intent, effect. A permit can be asked for again, so a lost answer costs
//! only time. A run that is not shared needs none.

use crate::delivery::StepRef;
use crate::error::{Result, failed};
use crate::pipeline::{Effect, Occasion, PermitRefusal, RunId};
use crate::store::Store;
use futures_util::future::LocalBoxFuture;
use std::rc::Rc;

/// All that the runner knows of the cluster.
pub trait Permits {
    /// Waits until the cluster answers. `Ok(Err(_))` is its refusal.
    fn acquire<'a>(
        &'a self,
        run: &'a PermitSeeker,
        occasion: Occasion,
    ) -> LocalBoxFuture<'a, Result<Result<(), PermitRefusal>>>;

    /// How many runs wait for a cluster that does not answer. They must not keep local runs from
    /// starting.
    fn stalled_runs(&self) -> usize;
}

/// A shared run, with what it needs to ask for permits.
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub struct PermitSeeker {
    pub store: Rc<Store>,
    pub permits: Rc<dyn Permits>,
    pub run: RunId,
    /// Tells a person why the run waits.
    pub say_waiting: Box<dyn Fn(&str)>,
}

impl PermitSeeker {
    pub async fn ask(&self, occasion: Occasion) -> Result<Result<(), PermitRefusal>> {
        self.permits.acquire(self, occasion).await
    }

    /// Gets a permit for an effect within a running step. A refusal fails the step.
    pub async fn require(&self, step: &str) -> Result<()> {
        let answer = self.ask(Occasion::Effect(step.into())).await?;
        answer.map_err(|refusal| failed!("there is no permit for an effect: {refusal}"))
    }
}

/// Gets a permit for an `apx send` within a step of a shared run. A pre command or a check needs
/// this, since it started without a permit.
pub async fn before_send(
    store: Rc<Store>,
    permits: impl FnOnce() -> Result<Rc<dyn Permits>>,
    step: StepRef,
    say_waiting: Box<dyn Fn(&str)>,
) -> Result<()> {
    if store.read().run(step.run)?.cluster_run.is_none() {
        return Ok(());
    }
    let journal = store.read().journal(step.run)?;
    let intent = journal
        .attempt(step.attempt)
        .map(|attempt| &attempt.data.intent);
    if intent.is_some_and(|intent| intent.effect != Effect::None) {
        return Ok(());
    }
    let seeker = PermitSeeker {
        store,
        permits: permits()?,
        run: step.run,

        say_waiting,
    };
    seeker
        .require(&intent.map_or("a send".into(), |intent| intent.id.to_string()))
        .await
}
