//! Starting a run by hand, and going on with one. Each gives the run, taken by the runner where
//! there is work to do.

use crate::error::{Error, Result};
use crate::pipeline::resolve::{self, Resolve};
use crate::pipeline::steer::{self, Retry};
use crate::pipeline::{Decider, Run, RunId, Status};
use crate::runner::{RoutineSnapshot, Runner, commit, intake, recover, setup};
use crate::settings::routine_files;
use crate::store::{Db, Filter, Store};
use crate::sys::clock;
use crate::sys::process::lock::Owner;
use crate::text::time::MILLISECOND;
use std::time::{Duration, Instant};

/// A runner that is at work gives a sign of life several times as often as this.
const MAX_SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Definition {
    /// The one that the run has kept to.
    Stored,
    /// The routine's file as it is now.
    Current,
}

#[derive(Clone)]
pub enum Verdict {
    /// With what later steps get in place of the step's output.
    Done {
        output: Option<String>,
    },
    NotDone,
}

pub async fn start(
    runner: &Runner,
    routine: RoutineSnapshot,
    manual: intake::Manual,
) -> Result<Run> {
    let lease = runner.leases.issue();
    runner
        .store
        .write(move |db| intake::start(db, &routine, &manual, lease))
        .await
}

/// With `force`, it goes on even if a later run has done the same work.
pub async fn retry(runner: &Runner, id: RunId, definition: Definition, force: bool) -> Result<Run> {
    close_if_expired(runner, id).await?;
    let db = runner.store.read();
    let mut today = None;
    if definition == Definition::Current {
        let run = db.run(id)?;
        let project = db.project(&runner.home, &run.project)?;
        today = Some((
            routine_files::load(&project.routines(), &run.routine)?,
            project,
        ));
    }
    let mask = runner.settings().mask.clone();
    let lease = runner.leases.issue();
    runner
        .store
        .write(move |db| {
            let record = db.record(id)?;
            let run = &record.run;
            let stored = setup::definition(db, run, &mask).ok();
            let mut current = None;
            if let Some((loaded, project)) = &today {
                current = Some((
                    &loaded.routine,
                    db.save_definition(&mask.seal(&loaded.source))?,
                ));
                db.set_root(&project.name, Some(id), &project.root)?;
            }
            let later_success = if force || run.is_notice() {
                None
            } else {
                db.later_success(run)?
            };
            let request = Retry {
                later_success,
                stored: stored.as_ref(),
                current,
                mask: &mask,
                lease,
            };
            let unfinished = db.begun(&run.project, &run.routine)?;
            commit::apply(db, id, steer::retry(&record, &unfinished, request)?)
        })
        .await
}

/// Does what a daemon would have done, so that the run can be retried.
async fn close_if_expired(runner: &Runner, id: RunId) -> Result<()> {
    let lease = runner.leases.issue();
    let take = move |db: &Db| {
        let run = db.run(id)?;
        run.has_expired_draft(clock::now())
            .then(|| intake::take(db, run, lease))
            .transpose()
    };
    if let Some(run) = runner.store.write(take).await? {
        runner.drive(run).await?;
    }
    Ok(())
}

pub async fn resolve(
    runner: &Runner,
    id: RunId,
    verdict: Verdict,
    decider: Decider,
) -> Result<Run> {
    let masked = |text: String| runner.settings().mask.blob(text.as_bytes());
    let (done, output) = match verdict {
        Verdict::Done { output } => (true, output.map(masked)),
        Verdict::NotDone => (false, None),
    };
    let request = Resolve {
        done,
        output,
        decider,
        lease: runner.leases.issue(),
    };
    runner
        .store
        .write(move |db| {
            let record = db.record(id)?;
            let unfinished = db.begun(&record.run.project, &record.run.routine)?;
            commit::apply(db, id, resolve::resolve(&record, &unfinished, request)?)
        })
        .await
}

/// Stops a run, or closes one that waits. A run that has ended only loses its place in `status`,
/// for an alert or an event that failed, and its items are done. It still runs if its runner has
/// not stopped it within 20 seconds.
pub async fn cancel(store: &Store, id: RunId) -> Result<Run> {
    let run = stop(store, id).await?;
    crate::runner::workspace::sweep(store.read()).await?;
    Ok(run)
}

async fn stop(store: &Store, id: RunId) -> Result<Run> {
    let run = store.read().run(id)?;
    if run.ending().is_some() && dismiss(store, &run).await? && run.status() != Status::Unknown {
        return Ok(run);
    }
    let mut run = recover::cancel(store, id).await?;
    let asked = Instant::now();
    while let Some(lease) = run
        .lease()
        .filter(|_| asked.elapsed() < Duration::from_secs(20))
    {
        if Owner::silence(store.read().folder(), &lease.runner).min(asked.elapsed()) > MAX_SILENCE {
            return recover::cancel_by_force(store, &run).await;
        }
        clock::sleep(MILLISECOND * 50).await;
        recover::sweep(store).await?;
        run = store.read().run(id)?;
    }
    Ok(run)
}

async fn dismiss(store: &Store, run: &Run) -> Result<bool> {
    let id = run.id;
    store
        .write(move |db| {
            let run = db.run(id)?;
            let has_failed = run.status().is_known_failure();
            let held_items = has_failed && crate::runner::items::give_up(db, id)?;
            Ok(db.update_routine(&run.project, run.subject(), |state| {
                state.health.dismiss(id)
            })? || held_items)
        })
        .await
}

/// The runs for the items that `first` has listed, and any that an earlier listing left waiting.
/// A daemon may have taken some up already.
pub fn of_further_items(db: &Db, first: &Run) -> Result<Vec<RunId>> {
    let is_for_an_item = |run: &Run| run.trigger == crate::pipeline::Trigger::Item;
    let waiting = db
        .unfinished(&first.project, &first.routine)?
        .into_iter()
        .filter(|run| is_for_an_item(run) && !run.has_begun());
    let mut ids: std::collections::BTreeSet<RunId> = waiting.map(|run| run.id).collect();
    // One listing starts at most a thousand.
    let later = db
        .runs(Filter::routine(&first.project, &first.routine), 1100)?
        .into_iter()
        .rev()
        .filter(|run| run.id > first.id && is_for_an_item(run));
    ids.extend(later.map(|run| run.id));
    Ok(ids.into_iter().collect())
}

/// A routine's runs that are `unknown`, oldest first.
pub fn in_doubt(db: &Db, project: &str, routine: &str) -> Result<Vec<RunId>> {
    let runs = db.runs(
        Filter::routine(project, routine).with_status(Status::Unknown),
        usize::MAX,
    )?;
    Ok(runs.iter().rev().map(|run| run.id).collect())
}

/// As `resolve`, for one of many: a routine that keeps running is waited for, up to a minute.
pub async fn resolve_in_turn(
    runner: &Runner,
    id: RunId,
    verdict: &Verdict,
    decider: Decider,
) -> Result<Run> {
    let began = Instant::now();
    loop {
        let result = resolve(runner, id, verdict.clone(), decider.clone()).await;
        let is_busy = matches!(result, Err(Error::Busy(_)));
        if !is_busy || runner.is_halted() || began.elapsed() > Duration::from_secs(60) {
            return result;
        }
        clock::sleep(MILLISECOND * 50).await;
        recover::sweep(&runner.store).await?;
    }
}
