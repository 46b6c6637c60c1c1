//! Writes what the pipeline has decided. Every change of a run's state passes through here, and so
//! does all that follows from one. Each function is part of the caller's transaction.

use super::notices;
use super::setup::veiled_definition;
use crate::error::Result;
use crate::pipeline::{
    Change, Ended, Ending, Run, RunId, Status, Transition, transition, unchanged,
};
use crate::store::{Db, Filter};
use crate::sys::clock;

/// Stores a new run.
pub fn create(db: &Db, run: Run, first: Transition) -> Result<Run> {
    let run = db.insert_run(transition(run, first, clock::now())?)?;
    follow_up(db, &run, false).map(|()| run)
}

pub fn apply(db: &Db, id: RunId, changes: impl IntoIterator<Item = Change>) -> Result<Run> {
    apply_to(db, db.run(id)?, changes)
}

/// `run` must have been read in this transaction.
pub fn apply_to(db: &Db, mut run: Run, changes: impl IntoIterator<Item = Change>) -> Result<Run> {
    for change in changes {
        let was_planned = matches!(
            change,
            Change::Transition(Transition::End {
                results: Some(_),
                ..
            })
        );
        let is_transition = matches!(change, Change::Transition(_));
        if matches!(
            change,
            Change::Transition(Transition::Retry { .. } | Transition::Resolve(_))
        ) {
            super::items::take_back(db, run.id)?;
        }
        run = write(db, run, change)?;
        if is_transition {
            follow_up(db, &run, was_planned)?;
        }
    }
    Ok(run)
}

/// For a restore, whose endings say nothing of how a routine works and must alert nobody.
pub fn apply_without_consequences(db: &Db, run: Run, changes: Vec<Change>) -> Result<Run> {
    changes
        .into_iter()
        .try_fold(run, |run, change| write(db, run, change))
}

fn write(db: &Db, mut run: Run, change: Change) -> Result<Run> {
    let id = run.id;
    match change {
        Change::Append(event) => db.append(&run, event, clock::now())?,
        Change::Complete { attempt, outcome } => {
            db.complete(id, attempt, outcome)?;
            db.close_tool_calls(id)?;
            db.set_hold(id, None)?;
        }
        Change::SettleParts {
            attempt,
            message,
            arrived,
        } => db.settle_parts(id, attempt, message.as_deref(), arrived)?,
        Change::PassParts { from, to } => db.pass_parts(id, from, to)?,
        Change::SetOrphanedStep(attempt) => {
            db.set_orphaned_step(id, attempt)?;
            run.orphaned_step = attempt;
        }
        Change::Transition(next) => {
            run = db.save_run(transition(run, next, clock::now())?)?;
            // A run that is `ok` is found by its status, and one at work is not compared with.
            if run.has_begun() && !matches!(run.status(), Status::Ok | Status::Running) {
                db.set_dealt_with_input(id, unchanged::has_dealt_with_input(&db.record(id)?))?;
            }
        }
    }
    Ok(run)
}

/// What a run's new state means for its routine.
fn follow_up(db: &Db, run: &Run, was_planned: bool) -> Result<()> {
    let Run {
        project, routine, ..
    } = run;
    if run.is_notice() {
        return notices::follow_up(db, run);
    }
    if run.lease().is_some() {
        return db.update_routine(project, routine, |state| {
            state.last_run = state.last_run.max(Some(run.id))
        });
    }
    if run.ending().is_none() {
        return Ok(());
    }
    super::items::note_ending(db, run.id)?;
    let mut ended = Ended {
        run,
        pause_after: None,
        told: Vec::new(),
        was_planned,
    };
    let has_failed = run.status().is_failure();
    if has_failed {
        ended.pause_after = veiled_definition(db, run)?.and_then(|routine| routine.pause_after);
        ended.told = db.journal(run.id)?.told(run.manual_retries);
    }
    let mut passed_over = None;
    if run.status() == Status::Skipped && run.has_begun() {
        passed_over = db.last_to_deal_with_input(Filter::routine(project, routine))?;
    }
    let is_paused = db.update_routine(project, routine, |state| {
        if let Some(earlier) = &passed_over {
            state.keep_listed(earlier);
        }
        state.count_ending(&ended, clock::now());
        state.paused
    })?;
    if has_failed {
        notices::drop_outdated_by_failure(db, run, &ended.told)?;
    }
    if has_failed && is_paused && run.ticket.is_none() {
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
