//! What a person can do with a routine's keys.

use crate::error::{Result, failed, invalid};
use crate::pipeline::items::{ItemStatus, KeyState};
use crate::store::Store;
use crate::text;

/// Lets a key be worked on again: a done one when its source next lists it.
pub async fn forget(store: &Store, source: i64, key: String) -> Result<()> {
    store
        .write(move |db| {
            let shown = text::excerpt(&key, 80);
            let item = db.item(source, &key)?.ok_or_else(|| {
                invalid!("there is no key `{shown}`; `apx routine items NAME` lists them")
            })?;
            match (item.state.status, item.state.run) {
                (ItemStatus::Held, Some(run)) => Err(failed!(
                    "run {run} holds `{shown}`; settle that run first, as `apx run show {run}` \
                     says"
                )),
                (ItemStatus::Done, _) => db.forget_item(source, &key),
                _ => db.save_key_state(source, &key, KeyState::NEW),
            }
        })
        .await
}

/// Frees all that were set aside, and says how many those were.
pub async fn retry(store: &Store, source: i64) -> Result<usize> {
    store
        .write(move |db| {
            let set_aside = db.open_items(source, ItemStatus::SetAside)?;
            for item in &set_aside {
                db.save_key_state(
                    source,
                    &item.key,
                    KeyState {
                        run: item.state.run,
                        ..KeyState::NEW
                    },
                )?;
            }
            Ok(set_aside.len())
        })
        .await
}
