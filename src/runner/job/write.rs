//! How a job writes: only under its lease, and a plan only while it is current.

use super::Job;
use crate::error::Result;
use crate::pipeline::problem::Fact;
use crate::pipeline::{Change, Lease, Refusal, Run, RunId, Status};
use crate::runner::context::RunContext;
use crate::runner::{commit, is_within_a_step, problems};
use crate::store::Reader;
use crate::store::Tx;
use std::sync::Arc;

/// Returns the run if this lease still holds it. Each of a job's writes checks this first.
pub(super) fn run_under_lease(db: &Reader, id: RunId, lease: &Lease) -> Result<Run> {
    let run = db.run(id)?;
    if run.lease() == Some(lease) {
        Ok(run)
    } else {
        Err(Refusal::LeaseLost { run: id }.into())
    }
}

impl Job<'_> {
    pub(super) async fn write_plan(&mut self, changes: Vec<Change>) -> Result<()> {
        self.write_if_current(move |db, run| commit::apply_to(db, run, changes.clone()))
            .await
    }

    /// Like `write`, but writes nothing if a person has cancelled or decided something since the
    /// plan was made. The planner is then asked again.
    pub(super) async fn write_if_current(
        &mut self,
        change: impl Fn(&Tx, Run) -> Result<Run> + Send + Sync + 'static,
    ) -> Result<()> {
        let planned_on = (
            self.record.journal.last_seq(),
            self.record.run.is_cancel_requested(),
        );
        self.write(move |db, run| {
            let is_current = (db.last_seq(run.id)?, run.is_cancel_requested()) == planned_on;
            if is_current { change(db, run) } else { Ok(run) }
        })
        .await
    }

    /// Writes under the lease, and reads back what is new in the journal.
    pub(super) async fn write(
        &mut self,
        change: impl Fn(&Tx, Run) -> Result<Run> + Send + Sync + 'static,
    ) -> Result<()> {
        let RunContext { runner, store, .. } = self.context;
        let id = self.record.run.id;
        let lease = self.lease.clone();
        let change = Arc::new(change);
        // Nobody watches a run that another routine's command has started.
        let is_in_a_terminal = !runner.host.is_daemon() && !is_within_a_step();
        let under_lease = move |db: &Tx| {
            let run = change(db, run_under_lease(db, id, &lease)?)?;
            if is_in_a_terminal && (run.ending().is_some() || run.status() == Status::Waiting) {
                problems::note(db, &run.project, &run.routine, [Fact::Seen(id)])?;
            }
            Ok(run)
        };
        self.record.run = store
            .write_with_retry(under_lease, runner.retry_policy(&self.record.run))
            .await?;
        let journal = &mut self.record.journal;
        let known = journal.entries().len();
        let was_running = journal.running().map(|attempt| attempt.seq);
        store.read().catch_up(id, journal)?;
        let journal = &self.record.journal;
        let ended = was_running.and_then(|seq| journal.entry(seq));
        for entry in ended.into_iter().chain(&journal.entries()[known..]) {
            runner.host.progress(&self.record, entry);
        }
        Ok(())
    }
}
