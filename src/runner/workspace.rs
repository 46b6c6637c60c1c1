//! Where workspaces are stored, and when they are removed.

use std::path::PathBuf;

use crate::agent::workspace::COPY;
use crate::error::Result;
use crate::pipeline::workspace::is_needed;
use crate::pipeline::{Journal, RunId, Seq, Status};
use crate::steps::workspace::Application;
use crate::store::Reader;
use crate::sys::{files, task, tree};

fn all(db: &Reader) -> PathBuf {
    files::real(db.folder()).join("workspaces")
}

pub fn folder(db: &Reader, run: RunId) -> PathBuf {
    all(db).join(run.to_string())
}

/// Removes each workspace that its run no longer needs, and any that a crash left.
pub async fn sweep(db: &Reader) -> Result<()> {
    let mut unneeded = Vec::new();
    for entry in std::fs::read_dir(all(db)).into_iter().flatten().flatten() {
        let Ok(id) = entry.file_name().to_string_lossy().parse() else {
            unneeded.push(entry.path());
            continue;
        };
        if let Some(run) = db.find_run(id)? {
            if is_needed(&db.record(id)?, !db.problems_of_run(id)?.is_empty()) {
                continue;
            }
            if matches!(run.status(), Status::Ok | Status::Skipped) {
                unneeded.push(db.run_dir(id).join(COPY));
            }
        }
        // Rename first, since a retry may make a new workspace of this name during the removal.
        let aside = entry.path().with_extension(crate::sys::random::token()?);
        unneeded.extend(std::fs::rename(entry.path(), &aside).ok().map(|()| aside));
    }
    if unneeded.is_empty() {
        return Ok(());
    }
    task::off_thread(move || {
        for folder in unneeded {
            let _ = tree::remove(&folder);
        }
        Ok(())
    })
    .await
}

/// Builds the request that applies a change. `diff` is the entry of a change that has passed its
/// checks, and `root` is the agent's folder.
pub fn application(
    db: &Reader,
    journal: &Journal,
    run: RunId,
    diff: Seq,
    root: PathBuf,
) -> Option<Application> {
    let outcome = journal.attempt(diff)?.data.outcome.as_ref()?;
    Some(Application {
        diff: db.stored_output(run, &journal.output(diff)?),
        commit: outcome.commit.clone()?,
        files: outcome.changed.clone(),
        root,
        run_folder: db.run_dir(run),
        state: db.folder().into(),
    })
}
