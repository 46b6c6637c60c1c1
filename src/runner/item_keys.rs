//! Keeps the keys of a run's items in step with the run. `pipeline::items` decides their fate.

use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::items::{self, Fate, ItemStatus};
use crate::store::Tx;

/// Claims a run's keys again before a person continues it. Fails if a later run has taken one.
pub(super) fn take_back(db: &Tx, run: RunId) -> Result<()> {
    let journal = db.journal(run)?;
    let Some(claim) = journal.claim() else {
        return Ok(());
    };
    claim.data.require_whole(run, db.items_of_run(run)?.len())?;
    set_fate(db, run, |_| Ok(Fate::Claimed))
}

/// Claims a run's keys again, unless a later run has taken one. Returns whether it has them all.
pub fn take_back_if_whole(db: &Tx, run: RunId) -> Result<bool> {
    let still_its = db.items_of_run(run)?.len();
    let journal = db.journal(run)?;
    let is_whole = journal
        .claim()
        .is_none_or(|claim| claim.data.require_whole(run, still_its).is_ok());
    if is_whole {
        take_back(db, run)?;
    }
    Ok(is_whole)
}

pub(super) fn note_ending(db: &Tx, run: RunId) -> Result<()> {
    set_fate(db, run, |db| Ok(items::fate(&db.record(run)?)))
}

/// Marks a failed run's keys as done when a person gives it up. Returns whether any were claimed.
pub fn give_up(db: &Tx, run: RunId) -> Result<bool> {
    let holds = db
        .items_of_run(run)?
        .iter()
        .any(|item| item.state.status == ItemStatus::Claimed);
    if holds {
        set_fate(db, run, |_| Ok(Fate::Done))?;
    }
    Ok(holds)
}

/// Applies a fate to each of the run's keys. `fate` is called only if the run has keys.
fn set_fate(db: &Tx, run: RunId, fate: impl FnOnce(&Tx) -> Result<Fate>) -> Result<()> {
    let items = db.items_of_run(run)?;
    if items.is_empty() {
        return Ok(());
    }
    let fate = fate(db)?;
    items
        .iter()
        .try_for_each(|item| db.save_key_state(item.source, &item.key, item.state.after(fate)))
}
