//! The keys that routines with `items` have seen.

use super::db::Db;
use super::row::{Row, only_column};
use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::items::{ItemStatus, KeyState};
use crate::pipeline::listing::Item;

#[derive(Clone, Copy)]
pub struct ItemSource {
    pub id: i64,
    /// How many items it has ever stored.
    pub positions: i64,
    /// The day of its last listing, from the Unix epoch.
    pub listed_on: i64,
}

pub struct StoredItem {
    pub source: i64,
    pub key: String,
    pub state: KeyState,
    pub listed_on: i64,
}

const COLUMNS: &str = "source, key, status, failures, run, listed_on";
/// Spelt out, so that SQLite takes the index of the open ones.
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
        state,
        listed_on: row.get("listed_on")?,
    })
}

impl Db {
    /// `None` before its first listing.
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

    /// Each project and routine that has one.
    pub fn item_sources(&self) -> Result<Vec<(String, String)>> {
        self.all("SELECT project, routine FROM item_sources", [], |row| {
            Ok((row.get("project")?, row.get("routine")?))
        })
    }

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

    pub fn item(&self, source: i64, key: &str) -> Result<Option<StoredItem>> {
        self.one(
            &format!("SELECT {COLUMNS} FROM items WHERE source = ? AND key = ?"),
            (source, key),
            read,
        )
    }

    /// Stores it as the source's last.
    pub fn add_item(&self, source: ItemSource, item: &Item, status: ItemStatus) -> Result<()> {
        let sql = "INSERT INTO items (source, key, position, status, failures, listed_on, body) \
                   VALUES (?, ?, ?, ?, 0, ?, ?)";
        let body = (status != ItemStatus::Done).then_some(&item.body);
        self.execute(
            sql,
            (
                source.id,
                &item.key,
                source.positions,
                status.as_str(),
                source.listed_on,
                body,
            ),
        )
        .map(drop)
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
                   NULL, body) WHERE source = ?4 AND key = ?5";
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

    /// Visits the items that no run has, oldest first, until `visit` returns false.
    pub fn each_new_item(
        &self,
        source: i64,
        visit: impl FnMut(Item) -> Result<bool>,
    ) -> Result<()> {
        let item = |row: &Row| {
            Ok(Item {
                key: row.get("key")?,
                body: row.get("body")?,
            })
        };
        self.each(
            &format!("SELECT key, body FROM {OPEN} ORDER BY position"),
            (source, "new"),
            item,
            visit,
        )
    }

    /// For any status but `done`.
    pub fn open_items(&self, source: i64, status: ItemStatus) -> Result<Vec<StoredItem>> {
        self.all(
            &format!("SELECT {COLUMNS} FROM {OPEN} ORDER BY position"),
            (source, status.as_str()),
            read,
        )
    }

    /// Those that are not done come first, and then the newest.
    pub fn items(&self, source: i64, limit: usize) -> Result<Vec<StoredItem>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM items WHERE source = ? ORDER BY status = 'done', position DESC \
             LIMIT ?"
        );
        self.all(&sql, [source, i64::try_from(limit).unwrap_or(-1)], read)
    }

    /// The items that this run was the last to take.
    pub fn items_of_run(&self, run: RunId) -> Result<Vec<StoredItem>> {
        self.all(
            &format!("SELECT {COLUMNS} FROM items INDEXED BY items_run WHERE run = ?"),
            [run],
            read,
        )
    }

    pub fn runs_holding_items(&self, project: &str, routine: &str) -> Result<Vec<RunId>> {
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
