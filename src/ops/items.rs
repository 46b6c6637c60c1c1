//! What a person can do with a routine's keys.

use crate::error::{Result, failed, invalid};
use crate::pipeline::items::{ItemStatus, KeyState};
use crate::pipeline::problem::{Fact, ItemFact};
use crate::runner::{items, problems};
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::store::Tx;
use crate::store::{Reader, Store, StoredItem};
use crate::text;

/// A handle to the item keys of a routine that has listed items.
#[derive(Clone)]
pub struct Keys {
    project: String,
    routine: String,
    source: i64,
    has_next_slot: bool,
}

impl Keys {
    /// Returns `None` before the routine's first listing.
    pub fn of(db: &Reader, project: &Project, routine: &str) -> Result<Option<Self>> {
        let Some(source) = db.item_source(&project.name, routine)? else {
            return Ok(None);
        };
        let loaded = routine_files::load(&project.routines(), routine);
        Ok(Some(Self {
            project: project.name.clone(),
            routine: routine.into(),
            source: source.id,
            has_next_slot: loaded.is_ok_and(|loaded| loaded.routine.timing.schedule.repeats()),
        }))
    }

    pub fn list(&self, db: &Reader, limit: usize) -> Result<Vec<StoredItem>> {
        db.items(self.source, limit)
    }

    /// Lets an item be worked on again. One that is done comes back when its source next lists it.
    pub async fn forget(self, store: &Store, key: String) -> Result<()> {
        store
            .write(move |db| {
                let shown = text::excerpt(&key, 80);
                let item = db.item(self.source, &key)?.ok_or_else(|| {
                    invalid!("there is no key `{shown}`; `apx routine items NAME` lists them")
                })?;
                match (item.state.status, item.state.run) {
                    (ItemStatus::Claimed, Some(run)) => Err(failed!(
                        "run {run} holds `{shown}`; settle that run first, as `apx run show {run}` \
                         says"
                    )),
                    (ItemStatus::Done, _) => db.forget_item(self.source, &key),
                    _ => self.free(db, &[item], |_| KeyState::NEW),
                }
            })
            .await
    }

    /// Frees all items that were set aside, and returns how many there were.
    pub async fn retry(self, store: &Store) -> Result<usize> {
        store.write(move |db| self.free_set_aside(db)).await
    }

    pub(super) fn free_set_aside(&self, db: &Tx) -> Result<usize> {
        let set_aside = db.open_items(self.source, ItemStatus::SetAside)?;
        let freed = |item: &StoredItem| KeyState {
            run: item.state.run,
            ..KeyState::NEW
        };
        if !set_aside.is_empty() {
            self.free(db, &set_aside, freed)?;
        }
        Ok(set_aside.len())
    }

    fn free(
        &self,
        db: &Tx,
        items: &[StoredItem],
        state: impl Fn(&StoredItem) -> KeyState,
    ) -> Result<()> {
        let mut facts = Vec::new();
        for item in items {
            db.save_key_state(self.source, &item.key, state(item))?;
            facts.push(ItemFact {
                status: ItemStatus::New,
                ..item.fact()
            });
        }
        problems::note(db, &self.project, &self.routine, [Fact::Items(facts)])?;
        items::note_backlog(db, &self.project, &self.routine, self.has_next_slot)
    }
}
