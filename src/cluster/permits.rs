//! How this machine's copy of a shared run gets its permits and reports its progress.

use super::Link;
use crate::cluster::protocol::{
    ClusterAnswer, ClusterMessage, ClusterRun, CopyId, CopyProgress, CopyReport, Denial, LastAlert,
    Occasion,
};
use crate::error::Error;
use crate::error::{Result, failed};
use crate::pipeline::PermitRefusal;
use crate::pipeline::{Run, RunId, unchanged};
use crate::runner::permit::{PermitSeeker, Permits};
use crate::store::Tx;
use crate::store::{Reader, Store, crash_point};
use crate::sys::clock;
use crate::text::time::MILLISECOND;
use futures_util::future::LocalBoxFuture;
use std::cell::Cell;

struct LocalCopy {
    run: Run,
    cluster_run: ClusterRun,
    claim: CopyId,
}

fn copy(db: &Reader, id: RunId) -> Result<LocalCopy> {
    db.snapshot(|| {
        let run = db.run(id)?;
        let cluster_run = *run
            .cluster_run
            .clone()
            .ok_or_else(|| failed!("run {id} is not shared"))?;
        let claim = CopyId {
            key: cluster_run.key.clone(),
            node: cluster_run.node.clone(),
            nonce: run.nonce.clone(),
            run: id,
            is_holder: cluster_run.is_holder,
            trigger: run.trigger,
            slot: run.scheduled_for,
            version: db.audit_head()?.map_or(0, |entry| entry.seq),
        };
        Ok(LocalCopy {
            run,
            cluster_run,
            claim,
        })
    })
}

/// A guard that counts one run as stalled until it is dropped.
struct Stalled<'a>(&'a Cell<usize>);

impl<'a> Stalled<'a> {
    fn new(count: &'a Cell<usize>) -> Self {
        count.update(|count| count + 1);
        Self(count)
    }
}

impl Drop for Stalled<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}

impl Permits for Link {
    fn acquire<'a>(
        &'a self,
        run: &'a PermitSeeker,
        occasion: Occasion,
    ) -> LocalBoxFuture<'a, Result<Result<(), PermitRefusal>>> {
        Box::pin(self.ask(run, occasion))
    }

    fn stalled_runs(&self) -> usize {
        self.stalled_runs.get()
    }
}

impl Link {
    /// Asks for a permit, and retries while Temporal is unreachable or the routine is busy. The
    /// inner error is the refusal.
    async fn ask(
        &self,
        seeker: &PermitSeeker,
        occasion: Occasion,
    ) -> Result<Result<(), PermitRefusal>> {
        // The soak test's control run turns permits off, to prove that the test then finds repeated
        // effects.
        if cfg!(debug_assertions) && std::env::var_os("APX_TEST_NO_GATE").is_some() {
            return Ok(Ok(()));
        }
        let mut said = None;
        let mut held_up = None;
        loop {
            if self.refusal().is_some() {
                return Ok(Err(PermitRefusal::NoCluster));
            }
            let LocalCopy {
                run,
                cluster_run,
                claim,
            } = copy(seeker.store.read(), seeker.run)?;
            let message = ClusterMessage::AskPermit {
                claim,
                occasion: occasion.clone(),
            };
            crash_point();
            let answer = self.tell(&cluster_run.shared_state, &message).await;
            crash_point();
            let why = match answer {
                Ok(ClusterAnswer::Permit(last_alert)) => {
                    return note_permit(&seeker.store, run, last_alert).await.map(Ok);
                }
                Ok(ClusterAnswer::Denied(why @ Denial::Busy)) => why.to_string(),
                Ok(ClusterAnswer::Denied(denial)) => {
                    return Ok(Err(PermitRefusal::Replaced(denial.to_string())));
                }
                Ok(other) => format!("Temporal answered {other:?}"),
                Err(error) => {
                    held_up.get_or_insert_with(|| Stalled::new(&self.stalled_runs));
                    error.to_string()
                }
            };
            if said.as_ref() != Some(&why) {
                (seeker.say_waiting)(said.insert(why).as_str());
            }
            clock::sleep(MILLISECOND * 500).await;
        }
    }
}

async fn note_permit(store: &Store, run: Run, last_alert: LastAlert) -> Result<()> {
    let alerted_at = store.read().routine(&run.project, &run.routine)?.alerted_at;
    if !run.lacks_permit() && alerted_at >= last_alert.alerted_at {
        return Ok(());
    }
    store
        .write_with_retry(
            move |db| {
                db.make_holder(&run)?;
                db.update_routine(&run.project, &run.routine, |state| {
                    state.alerted_at = state.alerted_at.max(last_alert.alerted_at)
                })
            },
            Error::is_shortage,
        )
        .await
}

/// Reports a copy's current state to its shared state, and marks it as reported unless it has
/// changed meanwhile.
pub async fn report(store: &Store, link: &Link, id: RunId) -> Result<()> {
    let db = store.read();
    let LocalCopy {
        run,
        cluster_run,
        claim,
    } = copy(db, id)?;
    let mut pre_digest = None;
    if run.lease().is_none() && unchanged::has_dealt_with_input(&db.record(id)?) {
        pre_digest = crate::runner::context::input_digest(db, &run)?;
    }
    let report = CopyReport {
        claim,
        progress: CopyProgress::of(&run),
        pre_digest,
        alerted_at: db.alert_of(id)?.map(|notice| notice.created_at),
    };
    link.tell(&cluster_run.shared_state, &ClusterMessage::Report(report))
        .await?;
    let mark = move |db: &Tx| match db.find_run(id)? {
        Some(now) if now.state == run.state => db.mark_reported(id),
        _ => Ok(()),
    };
    store.write(mark).await
}
