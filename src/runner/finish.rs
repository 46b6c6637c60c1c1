//! The transaction that ends a run, with all that follows from its ending.

use crate::error::Result;
use crate::pipeline::{Outcome, Status};
use crate::store::{Db, Event, Run, RunId, Stream, Subject, Trigger};
use crate::sys::clock;
use crate::text::blob::Blob;
use std::sync::Arc;

#[derive(Default)]
pub struct Context {
    pub pre_digest: Option<String>,
    pub pause_after: Option<u32>,
    pub followers: Vec<Arc<Subject>>,
}

/// The cause of a bad ending. An open question comes with the two commands that settle it.
pub fn explain(id: RunId, outcome: &Outcome) -> Option<String> {
    let cause = outcome.error.clone()?;
    Some(if outcome.unsettled.is_some() {
        with_settling_commands(id, &cause)
    } else {
        cause
    })
}

pub fn with_settling_commands(id: RunId, cause: &str) -> String {
    format!(
        "{cause}. If its work is done, run `apx run resolve {id} --done`; if not, `apx run resolve {id} --not-done`"
    )
}

pub fn finish(db: &Db, id: RunId, outcome: &Outcome, context: &Context) -> Result<Run> {
    let now = clock::now();
    let run = db.update_run(id, |run| {
        run.end(outcome.status, now);
        (run.error, run.reason) = (explain(id, outcome), outcome.skipped.clone());
        (run.draft, run.verified, run.unsettled) =
            (outcome.draft, outcome.verified, outcome.unsettled);
        run.pre_digest.clone_from(&context.pre_digest);
    })?;
    db.update_routine(&run.project, &run.routine, |state| match run.status {
        Status::Ok | Status::Skipped => (state.failures, state.alerted_at) = (0, None),
        status if status.is_failure() && state.failed_run != Some(id) => {
            (state.failures, state.failed_run) = (state.failures + 1, Some(id));
            state.paused |= context
                .pause_after
                .is_some_and(|limit| state.failures >= limit);
        }
        _ => {}
    })?;
    if run.status.is_failure() && db.routine(&run.project, &run.routine)?.paused {
        db.stand_down(&run.project, &run.routine, "paused", now)?;
    }
    // In this transaction, so that a crash can neither lose a follower's run nor start it twice.
    for follower in &context.followers {
        let seq = run.draft.unwrap_or(0);
        let payload = db
            .step(id, seq)?
            .and_then(|step| step.output)
            .unwrap_or_else(|| Blob::inline(Vec::new()));
        let file = payload
            .inline
            .is_none()
            .then(|| db.blob_path(id, seq, Stream::Output));
        db.enqueue(
            follower,
            Event {
                trigger: Trigger::After,
                payload,
                file,
                key: None,
            },
            now,
        )?;
    }
    Ok(run)
}
