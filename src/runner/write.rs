//! Plain writes to one run. `commit` adds their consequences for its routine, items and problems.

use crate::error::Result;
use crate::pipeline::items::Claim;
use crate::pipeline::{self, Change, Event, Run, Status, transition, unchanged};
use crate::store::{StoredOutput, Tx};
use crate::sys::clock;

/// Writes one change to a run that was read in this transaction.
pub(super) fn change(db: &Tx, mut run: Run, change: Change) -> Result<Run> {
    let id = run.id;
    match change {
        Change::Append(event) => db.append(&run, event, clock::now())?,
        Change::Complete { attempt, outcome } => {
            db.complete(id, attempt, outcome)?;
            db.close_tool_calls(id)?;
            db.set_reservation(id, None)?;
        }
        Change::ResolveParts {
            attempt,
            message,
            arrived,
        } => db.resolve_parts(id, attempt, message.as_deref(), arrived)?,
        Change::PassParts { from, to } => db.pass_parts(id, from, to)?,
        Change::SetOrphanedStep(attempt) => {
            db.set_orphaned_step(id, attempt)?;
            run.orphaned_step = attempt;
        }
        Change::Transition(next) => {
            run = db.save_run(transition(run, next, clock::now())?)?;
            // The flag is not needed for an `ok` run, which is found by its status, nor for a
            // running one, which `unchanged` never compares with.
            if run.has_begun() && !matches!(run.status(), Status::Ok | Status::Running) {
                db.set_dealt_with_input(id, unchanged::has_dealt_with_input(&db.record(id)?))?;
            }
        }
    }
    Ok(run)
}

pub(super) fn add_payload(
    db: &Tx,
    run: &Run,
    payload: &StoredOutput,
    name: Option<String>,
) -> Result<()> {
    db.append(
        run,
        pipeline::Event::Payload {
            body: payload.blob.clone(),
            name,
        },
        run.created_at,
    )?;
    db.link_output(payload, run.id, db.last_seq(run.id)?)
}

pub(super) fn add_claim(db: &Tx, run: &Run, claim: Claim) -> Result<()> {
    db.set_item(run.id, claim.detail.key.as_deref())?;
    db.append(run, Event::Claimed(claim), clock::now())
}
