//! Runs whose runner is gone, and processes that outlived one.

use super::finish::with_settling_commands;
use crate::error::Result;
use crate::pipeline;
use crate::pipeline::{Status, StepStatus};
use crate::store::{Db, Filter, Run, RunId, Store};
use crate::sys::clock;
use crate::sys::process::lock::Owner;
use crate::sys::process::{GRACE, Trace};
use rustix::process::Signal;

const MAX_CRASHES: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Shutdown,
    /// `resuming` is whether the finder will take the run up at once.
    Crash {
        resuming: bool,
    },
}

/// Closes the open step and leaves the run for a daemon to take up. One that was cut off in an effect is `unknown`
/// meanwhile, so that its status is true even if no daemon ever comes.
pub fn abandon(db: &Db, id: RunId, cause: Cause) -> Result<Run> {
    let now = clock::now();
    let mut steps = db.steps(id)?;
    let mut stray = None;
    if let Some(step) = steps
        .last_mut()
        .filter(|step| step.status == StepStatus::Running)
    {
        step.cut_off(now);
        db.save_step(id, step)?;
        db.close_step(id)?;
        stray = Trace::new(&db.run_dir(id), step.seq)
            .is_alive()
            .then_some(step.seq);
    }
    let doubtful = pipeline::in_doubt(&steps);
    let run = db.update_run(id, |run| {
        run.stray = stray.or(run.stray);
        run.crashes += u32::from(cause != Cause::Shutdown);
        run.rest(
            Status::Queued,
            now,
            Some("apx stopped during this run; a daemon will resume it".into()),
        );
        if let Some(step) =
            doubtful.filter(|_| cause != Cause::Crash { resuming: true } || run.cancel)
        {
            (run.status, run.reason, run.finished_at) = (Status::Unknown, None, Some(now));
            (run.error, run.unsettled) = (
                Some(with_settling_commands(id, &step.cause())),
                Some(step.seq),
            );
        }
        // Even ending it has failed again and again, and it must not hold up its routine for ever.
        if run.crashes > MAX_CRASHES {
            run.end(
                if doubtful.is_some() {
                    Status::Unknown
                } else {
                    Status::Error
                },
                now,
            );
            (run.unsettled, run.reason) = (doubtful.map(|step| step.seq), None);
            run.error.get_or_insert_with(|| {
                "apx could not carry this run to its end; see `apx log`".into()
            });
        }
    })?;
    if run.cancel {
        super::control::cancel_resting(db, id)
    } else {
        Ok(run)
    }
}

/// Finds the runs of dead runners, and lets go of strays that have ended. Gives the runs that it found.
pub async fn sweep(store: &Store) -> Result<Vec<Run>> {
    sweep_for(store, |_| false).await
}

pub async fn sweep_for(store: &Store, will_resume: impl Fn(&Run) -> bool) -> Result<Vec<Run>> {
    let db = store.read();
    let mut found = Vec::new();
    let mut alive = Vec::new();
    for run in db.runs(
        Filter {
            status: Some(Status::Running),
            ..Filter::default()
        },
        usize::MAX,
    )? {
        if alive.contains(&run.owner)
            || run
                .owner
                .as_ref()
                .is_some_and(|owner| Owner::is_alive(db.folder(), owner))
        {
            alive.push(run.owner);
            continue;
        }
        let cause = Cause::Crash {
            resuming: will_resume(&run),
        };
        let abandoned = store.write(move |db| {
            let current = db.run(run.id)?;
            (current.status == Status::Running && current.owner == run.owner)
                .then(|| abandon(db, run.id, cause))
                .transpose()
        });
        found.extend(abandoned.await?);
    }
    for run in db
        .strays()?
        .into_iter()
        .filter(|run| run.status != Status::Running)
    {
        let seq = run.stray.unwrap_or(0);
        let trace = Trace::new(&db.run_dir(run.id), seq);
        // Its time-out still holds. What then survives KILL has left its group, and no longer blocks the routine.
        let overdue = clock::now()
            - db.step(run.id, seq)?
                .and_then(|step| step.detail.deadline)
                .unwrap_or(0);
        if overdue > 0 {
            trace.signal(if overdue > GRACE {
                Signal::KILL
            } else {
                Signal::TERM
            });
        }
        if overdue > GRACE || !trace.is_alive() {
            store
                .write(move |db| {
                    db.update_run(run.id, |run| {
                        run.stray.take_if(|stray| *stray == seq).map_or((), drop)
                    })
                })
                .await?;
        }
    }
    Ok(found)
}

/// Removes what dead runners left beside the record.
pub fn tidy(state: &std::path::Path) {
    for scratch in std::fs::read_dir(state.join("dry"))
        .into_iter()
        .flatten()
        .flatten()
    {
        if !Owner::is_alive(state, &scratch.file_name().to_string_lossy()) {
            let _ = std::fs::remove_dir_all(scratch.path());
        }
    }
    Owner::remove_dead(state);
}
