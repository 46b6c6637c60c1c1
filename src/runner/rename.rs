//! A routine is named by its file, and keeps its state when that file gets another name.
//!
//! Each file's identity and digest are remembered. The state moves when a file turns up under a new
//! name and the old name is gone. If a new file takes the old name at once, that file gets it.

use super::{RoutineSnapshot, problems};
use crate::error::{At, Result};
use crate::pipeline::problem::{Fact, Subject};
use crate::pipeline::{KnownFile, RoutineState};
use crate::settings::project::Project;
use crate::settings::{home, routine_files};
use crate::store::Reader;
use crate::store::Tx;

/// Records a routine's current file, follows a rename if it finds one, and returns the state.
pub fn recognise(db: &Tx, routine: &RoutineSnapshot) -> Result<RoutineState> {
    let RoutineSnapshot { project, name, .. } = routine;
    let state = db.routine(&project.name, name)?;
    let file = routine.known_file();
    if state.file == file {
        return Ok(state);
    }
    if !state.file.is_same_file_as(&file)
        && let Some(former) = former_name(db, project, &file)?
    {
        move_state(db, &project.name, &former, name)?;
    }
    if routine.shapes_notices {
        db.save_definition(&routine.tokenized_source)?;
    }
    // The new file may have no ping or file trigger at all.
    let mut lapsed = Vec::new();
    if !routine.has_ping {
        lapsed.push(Fact::Lapsed(Subject::Ping));
    }
    if routine
        .triggers
        .iter()
        .all(|trigger| trigger.file().is_none())
    {
        lapsed.push(Fact::Lapsed(Subject::FileWatch));
    }
    problems::note(db, &project.name, name, lapsed)?;
    db.update_routine(&project.name, name, |state| {
        state.file = file;
        state.clone()
    })
}

/// Returns the name that a renamed file had before. That is the name of a routine whose file is
/// gone, and was either this very file or the only one with its content.
pub fn former_name(db: &Reader, project: &Project, file: &KnownFile) -> Result<Option<String>> {
    let mut candidates = Vec::new();
    if let Some(identity) = &file.identity {
        candidates = db.routines_with_identity(&project.name, identity)?;
    }
    if let Some(digest) = &file.digest
        && let [only] = &db.routines_with_digest(&project.name, digest, 2)?[..]
    {
        candidates.push(only.clone());
    }
    Ok(candidates
        .into_iter()
        .find(|name| !routine_files::exists(&project.routines(), name)))
}

/// Moves a routine's history, cursor, switches and notes to its new name.
pub fn move_state(db: &Tx, project: &str, from: &str, to: &str) -> Result<()> {
    db.rename_routine(project, from, to)?;
    db.update_routine(project, to, |state| {
        if state.health.was_shared {
            state
                .health
                .former_shared_name
                .get_or_insert_with(|| from.into());
        }
    })?;
    let [old, new] = [from, to].map(|name| home::memory_file(db.folder(), project, name));
    if old.exists() {
        // An earlier routine of that name may have left notes. They are kept, and not used.
        let _ = std::fs::rename(&new, new.with_added_extension("earlier"));
        std::fs::rename(&old, new).at("move", &old)?;
    }
    Ok(())
}
