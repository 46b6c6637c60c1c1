//! The record, in SQLite. This is the only module with SQL.
//!
//! Reads run on the caller's thread. Writes go to one writer thread, which commits together whatever is waiting.

mod audit;
mod claim;
mod ledger;
mod open;
pub mod presence;
mod projects;
mod retention;
mod routines;
mod runs;
mod spend;
mod steps;
mod verify;
mod writer;

use crate::error::{Error, Result};
pub use claim::{Enqueued, Event, MAX_QUEUED, Subject};
pub use ledger::{Card, Send, SendStatus};
pub use routines::RoutineState;
pub use runs::{Filter, Run, RunId, Trigger};
use rusqlite::{Connection, OptionalExtension, Params, Row};
pub use spend::{Room, Usage};
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
pub use steps::{CallStatus, Stream, ToolCall};

pub struct Store {
    db: Db,
    writer: OnceCell<writer::Writer>,
}

/// One connection.
pub struct Db {
    connection: Connection,
    folder: PathBuf,
}

impl Store {
    /// Opens `apx.db` in `folder`, and creates or migrates it as needed.
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            db: Db::open(folder)?,
            writer: OnceCell::new(),
        })
    }

    pub fn read(&self) -> &Db {
        &self.db
    }

    /// Runs `change` in a transaction, and returns once that is on disk. If it fails, nothing of it is kept.
    pub async fn write<T: std::marker::Send + 'static>(
        &self,
        change: impl FnOnce(&Db) -> Result<T> + std::marker::Send + 'static,
    ) -> Result<T> {
        if let Some(writer) = self.writer.get() {
            return writer.write(change).await;
        }
        let writer = writer::Writer::start(Db::open(&self.db.folder)?)?;
        self.writer.get_or_init(|| writer).write(change).await
    }
}

impl Db {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("apx.db")
    }

    pub fn run_dir(&self, run: RunId) -> PathBuf {
        self.folder.join("runs").join(run.to_string())
    }

    /// Makes several reads see one moment.
    pub fn snapshot<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.connection.is_autocommit() {
            return read();
        }
        self.execute("BEGIN", [])?;
        let result = read();
        self.execute("ROLLBACK", []).and(result)
    }

    pub fn meta(&self, key: &str) -> Result<Option<String>> {
        self.one("SELECT value FROM meta WHERE key = ?", [key], |row| {
            row.get(0)
        })
    }

    pub fn set_meta(&self, key: &str, value: &str) -> Result<()> {
        self.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", [key, value])
            .map(drop)
    }

    /// Changes whenever a command has changed what the daemon should schedule.
    pub fn generation(&self) -> Result<Option<String>> {
        self.meta("generation")
    }

    fn new_generation(&self) -> Result<()> {
        self.set_meta("generation", &crate::sys::random::token()?)
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.connection
            .prepare_cached(sql)
            .and_then(|mut query| query.execute(params))
            .map_err(|error| self.fault(&error))
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let found = self
            .connection
            .prepare_cached(sql)
            .and_then(|mut query| query.query_row(params, read).optional());
        found.map_err(|error| self.fault(&error))
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let found = self
            .connection
            .prepare_cached(sql)
            .and_then(|mut query| query.query_map(params, read)?.collect());
        found.map_err(|error| self.fault(&error))
    }

    /// Visits rows one at a time, until `visit` returns false.
    fn each<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
        mut visit: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let mut query = self
            .connection
            .prepare_cached(sql)
            .map_err(|error| self.fault(&error))?;
        for row in query
            .query_map(params, read)
            .map_err(|error| self.fault(&error))?
        {
            if !visit(row.map_err(|error| self.fault(&error))?)? {
                break;
            }
        }
        Ok(())
    }

    fn fault(&self, error: &rusqlite::Error) -> Error {
        open::fault(&self.path(), error)
    }
}

fn unreadable(
    column: usize,
    error: impl Into<Box<dyn std::error::Error + std::marker::Send + Sync>>,
) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
}

fn word<T: std::str::FromStr<Err = String>>(row: &Row, column: usize) -> rusqlite::Result<T> {
    row.get_ref(column)?
        .as_str()?
        .parse()
        .map_err(|error| unreadable(column, error))
}

fn from_json<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| unreadable(column, error))
}

fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|error| Error::Store(format!("cannot encode a record: {error}")))
}
