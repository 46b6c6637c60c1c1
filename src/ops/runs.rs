//! Starting a run by hand, and going on with one. Each gives the run, taken by the runner where
//! there is work to do.

use crate::error::Result;
use crate::pipeline::steer::{self, Resolve, Retry};
use crate::pipeline::{Decider, Run, RunId};
use crate::runner::{RoutineSnapshot, Runner, commit, intake, setup};
use crate::settings::routine_files;
use crate::store::StoredOutput;
use crate::text::blob::Blob;

pub use crate::runner::recover::cancel;

#[derive(Clone, Copy, PartialEq)]
pub enum Definition {
    /// The one that the run has kept to.
    Stored,
    /// The routine's file as it is now.
    Current,
}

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
    payload: Option<StoredOutput>,
) -> Result<Run> {
    let lease = runner.leases.issue();
    runner
        .store
        .write(move |db| intake::start(db, &routine, payload.as_ref(), lease))
        .await
}

pub async fn retry(runner: &Runner, id: RunId, definition: Definition) -> Result<Run> {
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
            let request = Retry {
                stored: stored.as_ref(),
                current,
                mask: &mask,
                lease,
            };
            let unfinished = db.unfinished(&run.project, &run.routine)?;
            commit::apply(db, id, steer::retry(&record, &unfinished, request)?)
        })
        .await
}

pub async fn resolve(
    runner: &Runner,
    id: RunId,
    verdict: Verdict,
    decider: Decider,
) -> Result<Run> {
    let masked = |text: String| Blob::inline(runner.settings().mask.bytes(text.as_bytes()));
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
            let unfinished = db.unfinished(&record.run.project, &record.run.routine)?;
            commit::apply(db, id, steer::resolve(&record, &unfinished, request)?)
        })
        .await
}
