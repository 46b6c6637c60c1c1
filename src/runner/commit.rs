//! Writes what the pipeline has decided. Every change of a run's state passes through here, and so
//! does all that follows from one. Each function is part of the caller's transaction.

use super::setup::veiled_definition;
use crate::error::Result;
use crate::pipeline::{Change, Ending, Run, RunId, Status, Transition, transition};
use crate::store::{Db, Filter};
use crate::sys::clock;

/// Stores a new run.
pub fn create(db: &Db, run: Run, first: Transition) -> Result<Run> {
    let run = db.insert_run(transition(run, first, clock::now())?)?;
    follow_up(db, &run).map(|()| run)
}

pub fn apply(db: &Db, id: RunId, changes: impl IntoIterator<Item = Change>) -> Result<Run> {
    apply_to(db, db.run(id)?, changes)
}

/// `run` must have been read in this transaction.
pub fn apply_to(db: &Db, mut run: Run, changes: impl IntoIterator<Item = Change>) -> Result<Run> {
    let id = run.id;
    for change in changes {
        match change {
            Change::Append(event) => db.append(&run, event, clock::now())?,
            Change::Complete { attempt, outcome } => {
                db.complete(id, attempt, outcome)?;
                db.close_tool_calls(id)?;
                db.set_hold(id, None)?;
            }
            Change::SettleParts { attempt, arrived } => db.settle_parts(id, attempt, arrived)?,
            Change::SetOrphanedStep(attempt) => {
                db.set_orphaned_step(id, attempt)?;
                run.orphaned_step = attempt;
            }
            Change::Transition(next) => {
                run = db.save_run(transition(run, next, clock::now())?)?;
                follow_up(db, &run)?;
            }
        }
    }
    Ok(run)
}

/// What a run's new state means for its routine.
fn follow_up(db: &Db, run: &Run) -> Result<()> {
    let Run {
        project, routine, ..
    } = run;
    if run.lease().is_some() {
        return db.update_routine(project, routine, |state| {
            state.last_run = state.last_run.max(Some(run.id))
        });
    }
    if run.ending().is_none() {
        return Ok(());
    }
    let has_failed = run.status().is_failure();
    let definition = if has_failed {
        veiled_definition(db, run)?
    } else {
        None
    };
    let is_paused = db.update_routine(project, routine, |state| {
        state.count_ending(run, definition.and_then(|routine| routine.pause_after));
        state.paused
    })?;
    if has_failed && is_paused {
        stand_down(db, project, routine, "paused")?;
    }
    Ok(())
}

/// Cancels a routine's runs that have not begun, and stops its cursor. `why` is a word such as
/// "disabled".
pub fn stand_down(db: &Db, project: &str, routine: &str, why: &str) -> Result<()> {
    cancel_unbegun(db, project, routine, why)?;
    db.update_routine(project, routine, |state| state.cursor.rest())?;
    db.new_generation()
}

pub(super) fn cancel_unbegun(db: &Db, project: &str, routine: &str, why: &str) -> Result<()> {
    let queued = db.runs(
        Filter::routine(project, routine).with_status(Status::Queued),
        usize::MAX,
    )?;
    for run in queued.into_iter().filter(|run| !run.has_begun()) {
        let cause = format!("the routine was {why} before this run began");
        let cancelled = Transition::end(Ending::Cancelled { cause, doubt: None });
        apply_to(db, run, [Change::Transition(cancelled)])?;
    }
    Ok(())
}
