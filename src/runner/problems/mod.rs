//! Keeps the record of problems in step with what happens. `pipeline::problem` decides. Each
//! function that takes a `Tx` is part of the caller's transaction.

pub(super) mod notices;

use crate::error::Result;
use crate::pipeline::health::{Recovery, SourceReader};
use crate::pipeline::problem::{Fact, MACHINE, ProblemKind, Problems, RunFact, Standing, decide};
use crate::pipeline::{Advice, End, Journal, NextCommand, Run, RunId, Status};
use crate::routine::{Routine, StepId};
use crate::settings::project::PERSONAL;
use crate::store::Tx;
use crate::store::{Reader, Store, StoredItem, legacy};
use crate::sys::clock;
pub(super) use notices::{end_quiet_for_drafts, follow_notice};

/// Opens and closes a routine's problems as these facts say.
pub fn note(
    db: &Tx,
    project: &str,
    routine: &str,
    facts: impl IntoIterator<Item = Fact>,
) -> Result<()> {
    let mut recovery = None;
    // Most routines have no problems, and this check saves each of their runs several queries.
    let mut may_have_problems = db.has_problems(project, routine)?;
    for fact in facts {
        let mut before = Problems::new();
        if may_have_problems {
            before = db.problems_in(project, routine, &fact.scope())?;
        }
        let mut after = before.clone();
        if decide(&mut after, &fact, clock::now()) {
            let run = match &fact {
                Fact::Run(run) => Some(run.id),
                _ => None,
            };
            recovery = Some(Recovery { run });
        }
        may_have_problems |= !after.is_empty();
        save_changes(db, project, routine, &before, &after)?;
    }
    if recovery.is_some() && (!may_have_problems || db.a_fault(project, routine)?.is_none()) {
        db.update_routine(project, routine, |state| {
            if state.health.has_alerted {
                state.health.recovery = recovery;
            }
        })?;
    }
    Ok(())
}

fn save_changes(
    db: &Tx,
    project: &str,
    routine: &str,
    before: &Problems,
    after: &Problems,
) -> Result<()> {
    let mut has_closed_a_draft = false;
    for (subject, problem) in before
        .iter()
        .filter(|(subject, _)| !after.contains_key(subject))
    {
        db.delete_problem(project, routine, subject)?;
        has_closed_a_draft |= problem.kind == ProblemKind::Waiting;
    }
    let mut has_new_fault = false;
    for (subject, problem) in after {
        if before.get(subject) != Some(problem) {
            db.save_problem(project, routine, problem)?;
        }
        has_new_fault |= problem.kind.is_a_fault() && !before.contains_key(subject);
    }
    if has_closed_a_draft && !db.has_problem_of_kind(project, routine, ProblemKind::Waiting)? {
        notices::cancel_draft_notices(db, project, routine)?;
    }
    if has_new_fault {
        notices::withdraw_recovery(db, project, routine)?;
    }
    Ok(())
}

/// Like `note`, for a fact that is stated repeatedly. It writes only if the fact changes something.
pub async fn note_if_news(store: &Store, project: &str, routine: &str, fact: Fact) -> Result<()> {
    let before = store.read().problems_in(project, routine, &fact.scope())?;
    let mut after = before.clone();
    decide(&mut after, &fact, clock::now());
    if after == before {
        return Ok(());
    }
    let (project, routine) = (project.to_owned(), routine.to_owned());
    store
        .write(move |db| note(db, &project, &routine, [fact]))
        .await
}

/// Like `note_if_news`, for a problem of the machine itself.
pub async fn note_for_the_machine(store: &Store, fact: Fact) -> Result<()> {
    note_if_news(store, PERSONAL, MACHINE, fact).await
}

/// Updates the problems after a run's state has changed. Its item keys must be updated first.
/// `routine` is the run's definition, if the run has failed.
pub(super) fn follow_run(db: &Tx, run: &Run, routine: Option<&Routine>) -> Result<()> {
    let is_affected = Standing::needs_a_person(run)
        || db.has_problems(&run.project, &run.routine)?
        || (run.ending().is_some() && may_change_more(db, run)?);
    if !is_affected {
        return Ok(());
    }
    let record = db.record(run.id)?;
    let items = db
        .items_of_run(run.id)?
        .iter()
        .map(StoredItem::fact)
        .collect();
    let mut facts = Vec::new();
    if run.ending().is_some() {
        facts = forget_dropped_sources(db, run, &record.journal)?;
    }
    let mut fact = RunFact::of(&record, routine, db.event_key(run.id)?, items);
    fact.is_alerted |= legacy::has_alerted_by_itself(&record);
    facts.push(Fact::Run(fact.into()));
    note(db, &run.project, &run.routine, facts)
}

/// Whether an ending matters though no problem is open: it may still be a recovery, drop a failing
/// feed or set an item aside.
fn may_change_more(db: &Reader, run: &Run) -> Result<bool> {
    let health = db.routine(&run.project, &run.routine)?.health;
    Ok(health.has_alerted
        || !health.failing_sources.is_empty()
        || (run.results.skip_reason.is_some() && !db.items_of_run(run.id)?.is_empty()))
}

fn source_reader(run: &Run, journal: &Journal, step: &StepId) -> SourceReader {
    SourceReader {
        run: run.id,
        step: step.to_string(),
        value: if journal.is_for_a_value() {
            run.item.clone()
        } else {
            None
        },
    }
}

fn forget_dropped_sources(db: &Tx, run: &Run, journal: &Journal) -> Result<Vec<Fact>> {
    db.update_routine(&run.project, &run.routine, |state| {
        let mut facts = Vec::new();
        for attempt in journal.attempts() {
            if attempt.data.end() == Some(&End::Ok) && !state.health.failing_sources.is_empty() {
                let reader = source_reader(run, journal, &attempt.data.intent.id);
                facts.extend(state.health.forget_dropped_sources(&reader));
            }
        }
        facts
    })
}

/// A source's name, and the error if it could not be read.
pub type SourceResult = (String, Option<String>);

/// Records which sources the run's current step could and could not read.
pub fn note_sources(db: &Tx, run: RunId, results: &[SourceResult]) -> Result<()> {
    let record = db.record(run)?;
    let Some(attempt) = record.journal.running() else {
        return Ok(());
    };
    let run = &record.run;
    let reader = source_reader(run, &record.journal, &attempt.data.intent.id);
    let facts: Vec<Fact> = db.update_routine(&run.project, run.subject(), |state| {
        let note = |(name, failure): &SourceResult| {
            state.health.note_source(name, &reader, failure.as_deref())
        };
        results.iter().filter_map(note).collect()
    })?;
    note(db, &run.project, run.subject(), facts)
}

/// What a person can do next about a run.
pub fn advice(db: &Reader, run: &Run) -> Result<Advice> {
    let mut advice = Advice::new(run, None);
    if !run.is_notice() && !advice.choices.is_empty() {
        advice.later_success = db.later_success(run)?;
    }
    if run.status() == Status::Error && db.journal(run.id)?.agent_to_resolve().is_some() {
        advice.choices = &[NextCommand::ResolveDone, NextCommand::ResolveNotDone];
    }
    if run.has_expired_draft(clock::now()) {
        advice.choices = &[NextCommand::Retry];
    }
    Ok(advice)
}
