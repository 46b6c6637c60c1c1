//! Keeps the keys of a run's items in step with the run. `pipeline::items` decides their fate.

use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::items::{self, Fate, ItemStatus};
use crate::store::Tx;

/// Before a person goes on with a run that had ended.
pub(super) fn take_back(db: &Tx, run: RunId) -> Result<()> {
    let journal = db.journal(run)?;
    let Some(claim) = journal.claim() else {
        return Ok(());
    };
    claim.data.require_whole(run, db.items_of_run(run)?.len())?;
    set_fate(db, run, |_| Ok(Fate::Claimed))
}

/// Has a run hold its items again, unless a later run has taken one. Says whether it has them all.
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

/// A person gives up a failed run that holds items. Says whether it held any.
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

/// `fate` is asked only if the run has keys.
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
