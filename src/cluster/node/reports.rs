//! Reports this machine's copies to their shared states. A run is marked as unreported in the
//! transaction that changes it, so a machine that comes back corrects a status that the others saw
//! as `unknown`.

use super::ClusterNode;
use crate::cluster::{Link, permits};
use crate::error::Result;
use crate::pipeline::{Run, RunId};
use crate::store::Store;
use crate::sys::clock;
use crate::text::time::SECOND;
use std::rc::Rc;

impl Link {
    /// Reports every unreported copy that is not running. Call it before the process exits.
    pub async fn report_all(&self, store: &Store) -> Result<()> {
        for run in store
            .read()
            .unreported()?
            .iter()
            .filter(|run| run.lease().is_none())
        {
            permits::report(store, self, run.id).await?;
        }
        Ok(())
    }
}

/// Whether a copy needs a report. A running copy's permit requests serve as reports, but one that
/// is slow to ask for its first permit is reported so that the cluster learns its id.
fn has_news(run: &Run) -> bool {
    let is_slow = run.started_at.is_some_and(|at| clock::since(at) > SECOND);
    run.lease().is_none() || (run.lacks_permit() && is_slow)
}

impl ClusterNode {
    pub(super) async fn keep_reporting(self: Rc<Self>) {
        loop {
            self.back_at();
            let unreported = self.db().unreported();
            for run in unreported.iter().flatten().filter(|run| has_news(run)) {
                if !self.reporting.borrow().contains(&run.id) {
                    let (node, id) = (self.clone(), run.id);
                    self.spawn(async move { node.report(id).await });
                }
            }
            clock::sleep(SECOND).await;
        }
    }

    pub(super) async fn report(&self, id: RunId) {
        let store = &self.machine.runner().store;
        self.reporting.borrow_mut().insert(id);
        // Queue notices first. The report says whether this machine has alerted, which stops the
        // others from alerting too.
        if let Ok(run) = self.db().run(id) {
            let _ = self.machine.runner().queue_notices(&run).await;
            self.machine.wake();
        }
        self.retry_until_ok(async || permits::report(store, &self.link, id).await)
            .await;
        self.reporting.borrow_mut().remove(&id);
    }
}
