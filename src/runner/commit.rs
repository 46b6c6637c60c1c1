//! Writes what the pipeline has decided. Every change of a run's state passes through here, which
//! also updates the routine's state, item keys and problems. Each function is part of the caller's
//! transaction.

use super::{item_keys, problems, write};
use crate::error::Result;
use crate::pipeline::problem::{Dismissal, Fact};
use crate::pipeline::{
    Change, Ending, Run, RunId, RunState, Status, Transition, Trigger, transition,
};
use crate::store::Filter;
use crate::store::Tx;
use crate::sys::clock;

/// Stores a new run.
pub fn create(db: &Tx, run: Run, first: Transition) -> Result<Run> {
    let run = db.insert_run(transition(run, first, clock::now())?)?;
    follow_up(db, &run).map(|()| run)
}

pub fn apply(db: &Tx, id: RunId, changes: impl IntoIterator<Item = Change>) -> Result<Run> {
    apply_to(db, db.run(id)?, changes)
}

/// Writes the changes and their consequences. `run` must have been read in this transaction.
pub fn apply_to(db: &Tx, mut run: Run, changes: impl IntoIterator<Item = Change>) -> Result<Run> {
    for change in changes {
        let is_transition = matches!(change, Change::Transition(_));
        // A cancelled run's items stay claimed for as long as its orphan may still send.
        let frees_processes =
            change == Change::SetOrphanedStep(None) && run.status() == Status::Cancelled;
        if matches!(
            change,
            Change::Transition(Transition::Retry { .. } | Transition::Resolve(_))
        ) {
            item_keys::take_back(db, run.id)?;
        }
        run = write::change(db, run, change)?;
        if is_transition {
            follow_up(db, &run)?;
        } else if frees_processes {
            item_keys::note_ending(db, run.id)?;
        }
    }
    Ok(run)
}

/// Writes a restore's changes. Its endings say nothing of how a routine works, so they only update
/// problems, and not failure counts or item keys.
pub fn apply_without_consequences(db: &Tx, run: Run, changes: Vec<Change>) -> Result<Run> {
    let run = changes
        .into_iter()
        .try_fold(run, |run, change| write::change(db, run, change))?;
    if run.is_notice() {
        problems::follow_notice(db, &run)?;
    } else {
        problems::follow_run(db, &run, None)?;
    }
    Ok(run)
}

/// Updates the routine's state, item keys and problems after a run's state has changed.
fn follow_up(db: &Tx, run: &Run) -> Result<()> {
    let Run {
        project, routine, ..
    } = run;
    if run.is_notice() {
        return problems::follow_notice(db, run);
    }
    match run.state {
        RunState::Queued { .. } => return Ok(()),
        RunState::Ended { .. } => return follow_ending(db, run),
        RunState::Running { .. } => db.update_routine(project, routine, |state| {
            state.last_run = state.last_run.max(Some(run.id))
        })?,
        RunState::Decided { .. } => problems::end_quiet_for_drafts(db, project, routine)?,
        _ => {}
    }
    problems::follow_run(db, run, None)
}

fn follow_ending(db: &Tx, run: &Run) -> Result<()> {
    let Run {
        project, routine, ..
    } = run;
    item_keys::note_ending(db, run.id)?;
    // Parsing the stored definition costs time, and only a failure needs any of its keys.
    let mut definition = None;
    if run.status().is_failure() {
        definition = db.redacted_routine(run.definition.as_ref())?;
    }
    let pause_after = definition.as_ref().and_then(|own| own.pause_after);
    let stopped = db.update_routine(project, routine, |state| {
        state.count_ending(run, pause_after, clock::now())
    })?;
    problems::follow_run(db, run, definition.as_ref())?;
    if let Some(stopped) = stopped {
        problems::note(db, project, routine, [stopped])?;
        stop_slots(db, project, routine)?;
        db.new_generation()?;
    }
    Ok(())
}

/// Cancels the queued slots of a routine that apx has stopped, and stops its cursor. Its events and
/// items wait until a person enables it.
pub(super) fn stop_slots(db: &Tx, project: &str, routine: &str) -> Result<()> {
    let is_a_slot = |run: &Run| run.trigger == Trigger::Schedule;
    cancel_unbegun_if(db, project, routine, "paused", is_a_slot)?;
    db.update_routine(project, routine, |state| state.cursor.rest())
}

/// Cancels the runs that have not begun, and stops the cursor, of a routine that a person has
/// switched off. `why` is a word such as "disabled".
pub fn cancel_pending(db: &Tx, project: &str, routine: &str, why: &str) -> Result<()> {
    cancel_unbegun(db, project, routine, why)?;
    db.update_routine(project, routine, |state| state.cursor.rest())?;
    problems::note(db, project, routine, [Fact::Dismissed(Dismissal::Schedule)])?;
    db.new_generation()
}

pub(super) fn cancel_unbegun(db: &Tx, project: &str, routine: &str, why: &str) -> Result<()> {
    cancel_unbegun_if(db, project, routine, why, |_| true)
}

fn cancel_unbegun_if(
    db: &Tx,
    project: &str,
    routine: &str,
    why: &str,
    wanted: impl Fn(&Run) -> bool,
) -> Result<()> {
    let queued = db.runs(
        Filter::routine(project, routine).with_status(Status::Queued),
        usize::MAX,
    )?;
    for run in queued
        .into_iter()
        .filter(|run| !run.has_begun() && wanted(run))
    {
        let cause = format!("the routine was {why} before this run began");
        let cancelled = Transition::end(Ending::Cancelled { cause, doubt: None });
        apply_to(db, run, [Change::Transition(cancelled)])?;
    }
    Ok(())
}
