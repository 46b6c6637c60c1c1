//! Runs whose runner is gone, and processes that outlived one.

use super::commit;
use crate::error::Result;
use crate::pipeline::recover::{self, Departure, Remains};
use crate::pipeline::{Change, Run, RunId, Seq, Status, manual};
use crate::store::Tx;
use crate::store::{Filter, Reader, Store, Stream, presence};
use crate::sys::process::lock::RunnerLock;
use crate::sys::process::{GRACE, ProcessFiles, salvage};
use crate::sys::{clock, task};
use rustix::process::Signal;

pub(super) fn abandon(db: &Tx, id: RunId, departure: Departure, remains: Remains) -> Result<Run> {
    let record = db.record(id)?;
    let changes = recover::abandon(&record, departure, remains, clock::now());
    commit::apply_to(db, record.run, changes)
}

/// Takes a run from a runner that is gone. Returns `None` if another process already has.
pub async fn release(store: &Store, run: &Run, departure: Departure) -> Result<Option<Run>> {
    let db = store.read();
    let id = run.id;
    let mut remains = Remains::default();
    let running = db.journal(id)?.running().map(|attempt| attempt.seq);
    if let Some(attempt) = running {
        remains.has_processes = ProcessFiles::new(&db.run_dir(id), attempt).is_alive();
        let printed = db.blob_path(id, attempt, Stream::Output);
        let size = printed.metadata().map_or(0, |metadata| metadata.len());
        remains.output = task::off_thread_if_large(size, move || Ok(salvage(&printed))).await?;
    }
    let lease = run.lease().cloned();
    store
        .write(move |db| {
            if db.run(id)?.lease() != lease.as_ref() {
                return Ok(None);
            }
            if !remains.has_processes {
                remove_inputs(db, id, running);
            }
            abandon(db, id, departure, remains).map(Some)
        })
        .await
}

/// Releases the runs of dead runners, and forgets orphans that have ended. Returns the released
/// runs.
pub async fn sweep(store: &Store) -> Result<Vec<Run>> {
    sweep_for(store, None, |_| false).await
}

/// Like `sweep`. `daemon` is the calling daemon's token, which needs no check that it is alive.
pub async fn sweep_for(
    store: &Store,
    daemon: Option<&str>,
    will_resume: impl Fn(&Run) -> bool,
) -> Result<Vec<Run>> {
    let db = store.read();
    let mut found = Vec::new();
    let mut alive = Vec::from_iter(daemon.map(str::to_owned));
    for run in db.runs(Filter::default().with_status(Status::Running), usize::MAX)? {
        let Some(lease) = run.lease().filter(|lease| !alive.contains(&lease.runner)) else {
            continue;
        };
        let is_alive = match daemon {
            Some(_) => RunnerLock::is_alive(db.folder(), &lease.runner),
            None => presence::is_alive(db, lease),
        };
        if is_alive {
            alive.push(lease.runner.clone());
            continue;
        }
        let departure = if will_resume(&run) {
            Departure::CrashThenResumed
        } else {
            Departure::Crash
        };
        found.extend(release(store, &run, departure).await?);
    }
    for run in db
        .with_orphans()?
        .iter()
        .filter(|run| run.lease().is_none())
    {
        if let Some(attempt) = run.orphaned_step
            && orphans_are_over(db, run.id, attempt)?
        {
            forget_orphans(store, run.id, attempt).await?;
        }
    }
    Ok(found)
}

/// Removes the inputs that a dead runner gave to its step, since they may hold a secret. They
/// include the step's lock file, which is also its stdin.
fn remove_inputs(db: &Reader, run: RunId, attempt: Option<Seq>) {
    let folder = db.run_dir(run);
    if let Some(attempt) = attempt {
        ProcessFiles::new(&folder, attempt).remove();
    }
    crate::steps::outputs::remove_unmasked(&folder);
}

/// Whether an attempt's orphans have ended. Also signals them once the step's time-out has passed.
/// A process that survives KILL has left its group, and no longer blocks anything.
fn orphans_are_over(db: &Reader, run: RunId, attempt: Seq) -> Result<bool> {
    let trace = ProcessFiles::new(&db.run_dir(run), attempt);
    let deadline = db
        .journal(run)?
        .attempt(attempt)
        .map(|attempt| attempt.data.intent.deadline);
    let overdue = clock::since(deadline.unwrap_or_default());
    if overdue.is_positive() {
        trace.signal(if overdue > GRACE {
            Signal::KILL
        } else {
            Signal::TERM
        });
    }
    Ok(overdue > GRACE || !trace.is_alive())
}

async fn forget_orphans(store: &Store, id: RunId, attempt: Seq) -> Result<Run> {
    store
        .write(move |db| {
            let run = db.run(id)?;
            if run.orphaned_step != Some(attempt) {
                return Ok(run);
            }
            if run.lease().is_none() {
                remove_inputs(db, id, Some(attempt));
            }
            commit::apply_to(db, run, [Change::SetOrphanedStep(None)])
        })
        .await
}

/// Asks the runner to stop a running run, or ends a resting run and its orphans.
pub async fn cancel(store: &Store, id: RunId) -> Result<Run> {
    let run = store
        .write(move |db| commit::apply(db, id, manual::cancel(&db.record(id)?)?))
        .await?;
    if run.lease().is_some() {
        return Ok(run);
    }
    let Some(attempt) = run.orphaned_step else {
        return Ok(run);
    };
    ProcessFiles::new(&store.read().run_dir(id), attempt)
        .end()
        .await;
    forget_orphans(store, id, attempt).await
}

/// Removes the dry-run folders and the locks that dead runners left.
pub fn tidy(state: &std::path::Path) {
    for scratch in std::fs::read_dir(state.join("dry"))
        .into_iter()
        .flatten()
        .flatten()
    {
        if !RunnerLock::is_alive(state, &scratch.file_name().to_string_lossy()) {
            let _ = std::fs::remove_dir_all(scratch.path());
        }
    }
    RunnerLock::remove_dead(state);
}

/// Takes a run from a runner that does not answer, such as one suspended by Ctrl-Z. That voids its
/// lease, so it can start nothing if it ever continues.
pub async fn cancel_by_force(store: &Store, run: &Run) -> Result<Run> {
    let released = release(store, run, Departure::Crash).await?;
    match released.filter(|run| run.orphaned_step.is_some()) {
        Some(_) => cancel(store, run.id).await,
        None => store.read().run(run.id),
    }
}

/// Moves the end of each delay after the clock has gone back, so that its remaining time is kept.
pub fn follow_the_clock_back(db: &Tx, before: jiff::Timestamp, now: jiff::Timestamp) -> Result<()> {
    let queued = db.runs(Filter::default().with_status(Status::Queued), usize::MAX)?;
    for run in queued.into_iter().filter(Run::has_begun) {
        let changes = recover::follow_the_clock_back(&db.record(run.id)?, before, now);
        commit::apply_to(db, run, changes)?;
    }
    Ok(())
}
