//! The SQLite connection, and the query helpers that the rest of `store` uses.

use super::row::{Columns, Row, only_column};
use crate::error::{Error, Result, StoreError, failed};
use crate::pipeline::RunId;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A connection inside a write transaction. `Store::write` lends it out, and nothing else can
/// change the record. It reads too, and sees its own writes.
pub struct Tx(pub(super) Reader);

#[cfg(test)]
impl Tx {
    /// For tests with no writer thread. Each statement is committed at once.
    pub fn open(folder: &Path) -> Result<Self> {
        Reader::open(folder).map(Self)
    }
}

impl Deref for Tx {
    type Target = Reader;
    fn deref(&self) -> &Reader {
        &self.0
    }
}

/// A connection that only reads.
pub struct Reader {
    pub(super) connection: Connection,
    pub(super) folder: PathBuf,
    /// The inode of the database file that the connection has open.
    pub(super) inode: u64,
    /// The column names of each query, keyed by its SQL. The set of queries is fixed, so this stays
    /// small.
    pub(super) columns: RefCell<BTreeMap<String, Arc<Columns>>>,
}

impl Reader {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("apx.db")
    }

    pub fn run_dir(&self, run: RunId) -> PathBuf {
        self.folder.join("runs").join(run.to_string())
    }

    /// Runs `read` in one transaction, so that all its queries see the same data.
    pub fn snapshot<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.connection.is_autocommit() {
            return read();
        }
        let run = |sql| {
            let done = self
                .connection
                .prepare_cached(sql)
                .and_then(|mut query| query.execute([]));
            done.map_err(|error| self.fault(&error))
        };
        run("BEGIN")?;
        let result = read();
        run("ROLLBACK").and(result)
    }

    pub fn meta(&self, key: &str) -> Result<Option<String>> {
        self.one("SELECT value FROM meta WHERE key = ?", [key], only_column)
    }

    /// Returns a token that changes whenever a command changes what the daemon should schedule.
    pub fn generation(&self) -> Result<Option<String>> {
        self.meta("generation")
    }

    fn columns(&self, sql: &str) -> Arc<Columns> {
        let known = self.columns.borrow().get(sql).cloned();
        known.unwrap_or_else(|| {
            self.columns
                .borrow_mut()
                .entry(sql.into())
                .or_default()
                .clone()
        })
    }

    pub(super) fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let columns = self.columns(sql);
        let found = self.connection.prepare_cached(sql).and_then(|mut query| {
            query
                .query_row(params, |row| read(&Row::new(row, &columns)))
                .optional()
        });
        found.map_err(|error| self.fault(&error))
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let columns = self.columns(sql);
        let found = self.connection.prepare_cached(sql).and_then(|mut query| {
            query
                .query_map(params, |row| read(&Row::new(row, &columns)))?
                .collect()
        });
        found.map_err(|error| self.fault(&error))
    }

    /// Visits rows one at a time, until `visit` returns false.
    pub(super) fn each<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> rusqlite::Result<T>,
        mut visit: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let columns = self.columns(sql);
        let mut query = self
            .connection
            .prepare_cached(sql)
            .map_err(|error| self.fault(&error))?;
        for row in query
            .query_map(params, |row| read(&Row::new(row, &columns)))
            .map_err(|error| self.fault(&error))?
        {
            if !visit(row.map_err(|error| self.fault(&error))?)? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn fault(&self, error: &rusqlite::Error) -> Error {
        fault(&self.path(), error).into()
    }
}

pub(super) fn fault(path: &Path, error: &rusqlite::Error) -> StoreError {
    let path = path.to_owned();
    let cause = error.to_string();
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            StoreError::Damaged { path, how: cause }
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            StoreError::NoRoom { path, cause }
        }
        Some(ErrorCode::DatabaseBusy) => StoreError::Locked { path, cause },
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            StoreError::Forbidden { path, cause }
        }
        _ => StoreError::Other { path, cause },
    }
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| failed!("cannot encode a record: {error}"))
}

impl Tx {
    pub fn set_meta(&self, key: &str, value: &str) -> Result<()> {
        self.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", [key, value])
            .map(drop)
    }

    pub fn new_generation(&self) -> Result<()> {
        self.set_meta("generation", &crate::sys::random::token()?)
    }

    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.connection
            .prepare_cached(sql)
            .and_then(|mut query| query.execute(params))
            .map_err(|error| self.fault(&error))
    }
}
