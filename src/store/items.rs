//! The keys that routines with `items` have seen.

use super::Tx;
use super::db::{Reader, to_json};
use super::row::{Row, only_column};
use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::feeds::KnownFeed;
use crate::pipeline::items::{ItemStatus, KeyState};
use crate::pipeline::listing::{FORMER_KEY, Item};
use crate::pipeline::problem::ItemFact;
use crate::text::blob::Blob;
use crate::text::mask::Mask;

#[derive(Clone, Copy)]
pub struct ItemSource {
    pub id: i64,
    /// How many items this source has ever stored, which is also the newest item's position.
    pub positions: i64,
    /// The day of the source's last listing, in days since the Unix epoch.
    pub listed_on: i64,
}

pub struct StoredItem {
    pub source: i64,
    pub key: String,
    /// The item's number within its source. It stays the same if the key changes.
    pub position: i64,
    pub state: KeyState,
    pub listed_on: i64,
    /// Whether a secret was masked in the item's body.
    pub is_masked: bool,
    pub story_marks: Option<String>,
}

const COLUMNS: &str = "source, key, position, status, failures, run, listed_on, story_marks, \
                       masking IS NOT NULL AS is_masked";
/// Selects a source's items that have one status. The redundant `status != 'done'` lets SQLite use
/// the partial index `items_open`.
const OPEN: &str =
    "items INDEXED BY items_open WHERE status != 'done' AND source = ? AND status = ?";

fn read(row: &Row) -> rusqlite::Result<StoredItem> {
    let state = KeyState {
        status: row.word("status")?,
        failures: row.get("failures")?,
        run: row.get("run")?,
    };
    Ok(StoredItem {
        source: row.get("source")?,
        key: row.get("key")?,
        position: row.get("position")?,
        state,
        listed_on: row.get("listed_on")?,
        is_masked: row.get("is_masked")?,
        story_marks: row.get("story_marks")?,
    })
}

impl StoredItem {
    pub fn fact(&self) -> ItemFact {
        ItemFact {
            position: self.position,
            key: self.key.clone(),
            status: self.state.status,
        }
    }
}

/// Returns the values for the `body` and `masking` columns.
fn body_columns(item: &Item, mask: &Mask) -> Result<(Option<String>, Option<String>)> {
    if mask.found_in(&item.body).is_none() {
        return Ok((Some(item.body.clone()), None));
    }
    let masking = Blob::masked(item.body.as_bytes(), mask).masking;
    Ok((
        Some(mask.text(&item.body)),
        masking.as_deref().map(to_json).transpose()?,
    ))
}

impl Reader {
    /// Returns `None` before the routine's first listing.
    pub fn item_source(&self, project: &str, routine: &str) -> Result<Option<ItemSource>> {
        self.one(
            "SELECT * FROM item_sources WHERE project = ? AND routine = ?",
            [project, routine],
            |row| {
                Ok(ItemSource {
                    id: row.get("id")?,
                    positions: row.get("positions")?,
                    listed_on: row.get("listed_on")?,
                })
            },
        )
    }

    /// Returns the project and name of every routine that has listed items.
    pub fn item_sources(&self) -> Result<Vec<(String, String)>> {
        self.all("SELECT project, routine FROM item_sources", [], |row| {
            Ok((row.get("project")?, row.get("routine")?))
        })
    }

    pub fn item(&self, source: i64, key: &str) -> Result<Option<StoredItem>> {
        self.one(
            &format!("SELECT {COLUMNS} FROM items WHERE source = ? AND key = ?"),
            (source, key),
            read,
        )
    }

    /// Returns each `key` setting that the source has used, oldest first. Store format 2 did not
    /// record them.
    pub fn key_fields(&self, source: i64) -> Result<Vec<Option<String>>> {
        let sql = "SELECT key_fields FROM item_sources WHERE id = ?";
        let fields = self.one(sql, [source], |row| row.json::<Option<_>>("key_fields"))?;
        Ok(fields.flatten().unwrap_or_default())
    }

    /// Returns the feeds that the source has read. Store format 2 did not record them.
    pub fn known_feeds(&self, source: i64) -> Result<Option<Vec<KnownFeed>>> {
        let sql = "SELECT feeds FROM item_sources WHERE id = ?";
        Ok(self
            .one(sql, [source], |row| row.json::<Option<_>>("feeds"))?
            .flatten())
    }

    /// Returns the key and the marks of the two newest stories whose keys are `stem` with marks.
    /// In the index, `$` comes next after `#`.
    pub fn latest_marked_stories(&self, source: i64, stem: &str) -> Result<Vec<(String, String)>> {
        let sql = "SELECT key, story_marks FROM items
                   WHERE source = ?1 AND key > ?2 || '#' AND key < ?2 || '$'
                     AND instr(?2 || '#' || story_marks, key) = 1
                   ORDER BY +position DESC LIMIT 2";
        self.all(sql, (source, stem), |row| {
            Ok((row.get("key")?, row.get("story_marks")?))
        })
    }

    /// Visits the unclaimed items, oldest first, until `visit` returns false. `visit` gets the key
    /// and the body. The body is `None` if it holds a secret that has since changed.
    pub fn each_new_item(
        &self,
        source: i64,
        mask: &Mask,
        mut visit: impl FnMut(String, Option<String>) -> bool,
    ) -> Result<()> {
        let item = |row: &Row| {
            let masked: String = row.get("body")?;
            let body = match row.json("masking")? {
                Some(masking) => mask
                    .unmask(masked.as_bytes(), &masking)
                    .and_then(|body| String::from_utf8(body).ok()),
                None => Some(masked),
            };
            Ok((row.get("key")?, body))
        };
        let sql = format!("SELECT key, body, masking FROM {OPEN} ORDER BY position");
        self.each(&sql, (source, "new"), item, |(key, body)| {
            Ok(visit(key, body))
        })
    }

    pub fn count_new_items(&self, source: i64) -> Result<i64> {
        let sql = format!("SELECT count(*) FROM {OPEN}");
        Ok(self.one(&sql, (source, "new"), only_column)?.unwrap_or(0))
    }

    /// Returns the items with `status`, oldest first. It finds nothing for `Done`.
    pub fn open_items(&self, source: i64, status: ItemStatus) -> Result<Vec<StoredItem>> {
        self.all(
            &format!("SELECT {COLUMNS} FROM {OPEN} ORDER BY position"),
            (source, status.as_str()),
            read,
        )
    }

    /// Returns a source's items: first those that are not done, and newest first within each group.
    pub fn items(&self, source: i64, limit: usize) -> Result<Vec<StoredItem>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM items WHERE source = ? ORDER BY status = 'done', position DESC \
             LIMIT ?"
        );
        self.all(&sql, [source, i64::try_from(limit).unwrap_or(-1)], read)
    }

    /// Returns the items that this run was the last to claim.
    pub fn items_of_run(&self, run: RunId) -> Result<Vec<StoredItem>> {
        self.all(
            &format!("SELECT {COLUMNS} FROM items INDEXED BY items_run WHERE run = ?"),
            [run],
            read,
        )
    }

    pub fn runs_with_claimed_items(&self, project: &str, routine: &str) -> Result<Vec<RunId>> {
        let Some(source) = self.item_source(project, routine)? else {
            return Ok(Vec::new());
        };
        self.all(
            &format!("SELECT DISTINCT run FROM {OPEN} ORDER BY run"),
            (source.id, "held"),
            only_column,
        )
    }
}

impl Tx {
    pub fn add_item_source(&self, project: &str, routine: &str) -> Result<ItemSource> {
        self.execute(
            "INSERT INTO item_sources (project, routine, positions, listed_on) VALUES (?, ?, 0, 0)",
            [project, routine],
        )?;
        Ok(ItemSource {
            id: self.connection.last_insert_rowid(),
            positions: 0,
            listed_on: 0,
        })
    }

    pub fn save_item_source(&self, source: ItemSource) -> Result<()> {
        self.execute(
            "UPDATE item_sources SET positions = ?, listed_on = ? WHERE id = ?",
            [source.positions, source.listed_on, source.id],
        )
        .map(drop)
    }

    /// Stores an item at position `source.positions`, as the source's newest.
    pub fn add_item(
        &self,
        source: ItemSource,
        item: &Item,
        status: ItemStatus,
        mask: &Mask,
    ) -> Result<()> {
        let sql =
            "INSERT INTO items (source, key, position, status, failures, listed_on, body, masking)
                   VALUES (?, ?, ?, ?, 0, ?, ?, ?)";
        let (body, masking) = if status == ItemStatus::Done {
            (None, None)
        } else {
            body_columns(item, mask)?
        };
        let values = (
            source.id,
            &item.key,
            source.positions,
            status.as_str(),
            source.listed_on,
            body,
            masking,
        );
        self.execute(sql, values).map(drop)
    }

    /// Updates the item stored under `key` to the key and body from the latest listing.
    pub fn renew_item(
        &self,
        source: ItemSource,
        key: &str,
        item: &Item,
        mask: &Mask,
    ) -> Result<()> {
        let sql =
            "UPDATE items SET key = ?1, listed_on = ?2, body = iif(status = 'done', NULL, ?3),
                          masking = iif(status = 'done', NULL, ?4)
                   WHERE source = ?5 AND key = ?6";
        let (body, masking) = body_columns(item, mask)?;
        self.execute(
            sql,
            (&item.key, source.listed_on, body, masking, source.id, key),
        )
        .map(drop)
    }

    pub fn save_key_fields(&self, source: i64, fields: &[Option<String>]) -> Result<()> {
        let sql = "UPDATE item_sources SET key_fields = ? WHERE id = ?";
        self.execute(sql, (to_json(&fields)?, source)).map(drop)
    }

    pub fn save_known_feeds(&self, source: i64, feeds: &[KnownFeed]) -> Result<()> {
        let sql = "UPDATE item_sources SET feeds = ?1 WHERE id = ?2 AND feeds IS NOT ?1";
        self.execute(sql, (to_json(&feeds)?, source)).map(drop)
    }

    /// Appends `mark` to each of the source's keys that is not yet marked with `FORMER_KEY`.
    pub fn mark_keys_as_former(&self, source: i64, mark: &str) -> Result<()> {
        let sql =
            "UPDATE OR IGNORE items SET key = key || ? WHERE source = ? AND instr(key, ?) = 0";
        self.execute(sql, (mark, source, FORMER_KEY)).map(drop)
    }

    pub fn save_story_marks(&self, source: i64, key: &str, marks: &str) -> Result<()> {
        let sql = "UPDATE items SET story_marks = ?1
                   WHERE source = ?2 AND key = ?3 AND story_marks IS NOT ?1";
        self.execute(sql, (marks, source, key)).map(drop)
    }

    pub fn note_listed(&self, source: ItemSource, key: &str) -> Result<()> {
        self.execute(
            "UPDATE items SET listed_on = ? WHERE source = ? AND key = ?",
            (source.listed_on, source.id, key),
        )
        .map(drop)
    }

    pub fn save_key_state(&self, source: i64, key: &str, state: KeyState) -> Result<()> {
        let sql = "UPDATE items SET status = ?1, failures = ?2, run = ?3, body = iif(?1 = 'done', \
                   NULL, body), masking = iif(?1 = 'done', NULL, masking) \
                   WHERE source = ?4 AND key = ?5";
        self.execute(
            sql,
            (
                state.status.as_str(),
                state.failures,
                state.run,
                source,
                key,
            ),
        )
        .map(drop)
    }

    pub fn forget_item(&self, source: i64, key: &str) -> Result<()> {
        self.execute(
            "DELETE FROM items WHERE source = ? AND key = ?",
            (source, key),
        )
        .map(drop)
    }

    pub fn forget_done_items(&self, source: i64, listed_before: i64) -> Result<()> {
        self.execute(
            "DELETE FROM items WHERE source = ? AND listed_on < ? AND status = 'done'",
            [source, listed_before],
        )
        .map(drop)
    }
}
