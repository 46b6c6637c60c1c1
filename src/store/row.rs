//! A row's columns, read by name and as apx's own types.

use crate::text::blob::Blob;
use crate::text::time;
use jiff::Timestamp;
use rusqlite::ToSql;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use std::cell::Cell;
use std::str::FromStr;
use std::sync::OnceLock;

/// A row that caches its column names. rusqlite's own row asks SQLite for the names on every
/// lookup, which costs more than the query.
pub struct Row<'a> {
    values: &'a rusqlite::Row<'a>,
    columns: &'a Columns,
    /// The column after the one that was last read.
    next: Cell<usize>,
}

/// The names of one query's columns, read from its first row.
pub type Columns = OnceLock<Vec<String>>;

impl<'a> Row<'a> {
    pub fn new(values: &'a rusqlite::Row<'a>, columns: &'a Columns) -> Self {
        Self {
            values,
            columns,
            next: Cell::new(0),
        }
    }

    fn index(&self, column: &str) -> rusqlite::Result<usize> {
        let names = || {
            self.values
                .as_ref()
                .column_names()
                .map(Into::into)
                .collect()
        };
        let names = self.columns.get_or_init(names);
        // Columns are mostly read in order, so start searching after the last one.
        let from = self.next.get();
        let index = (from..names.len())
            .chain(0..from)
            .find(|index| names[*index] == column);
        let index = index.ok_or_else(|| rusqlite::Error::InvalidColumnName(column.into()))?;
        self.next.set(index + 1);
        Ok(index)
    }

    pub fn get<T: FromSql>(&self, column: &str) -> rusqlite::Result<T> {
        self.values.get(self.index(column)?)
    }

    pub fn get_ref(&self, column: &str) -> rusqlite::Result<ValueRef<'a>> {
        self.values.get_ref(self.index(column)?)
    }

    /// Every value, in the order of the query.
    pub fn values(&self) -> impl Iterator<Item = ValueRef<'a>> {
        (0..).map_while(|index| self.values.get_ref(index).ok())
    }

    pub fn time(&self, column: &str) -> rusqlite::Result<Timestamp> {
        self.get(column).map(|Time(at)| at)
    }

    pub fn optional_time(&self, column: &str) -> rusqlite::Result<Option<Timestamp>> {
        Ok(self.get::<Option<Time>>(column)?.map(|Time(at)| at))
    }

    /// The blob in the columns `NAME_len`, `NAME_sha256` and `NAME`, without its masking.
    pub fn blob(&self, name: &str) -> rusqlite::Result<Option<Blob>> {
        let Some(len) = self.get::<Option<i64>>(&format!("{name}_len"))? else {
            return Ok(None);
        };
        Ok(Some(Blob {
            len: len as u64,
            sha256: self.get(&format!("{name}_sha256"))?,
            inline: self.get_ref(name)?.as_blob_or_null()?.map(Into::into),
            masking: None,
        }))
    }

    pub fn word<T: FromStr<Err = String>>(&self, column: &str) -> rusqlite::Result<T> {
        self.get(column).map(|Word(word)| word)
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> rusqlite::Result<T> {
        self.get(column).map(|Json(value)| value)
    }
}

/// Reads a row that has one column.
pub fn only_column<T: FromSql>(row: &Row) -> rusqlite::Result<T> {
    row.values.get(0)
}

/// Like `only_column`, but parses the text into an enum such as a status.
pub fn only_word<T: FromStr<Err = String>>(row: &Row) -> rusqlite::Result<T> {
    only_column(row).map(|Word(word)| word)
}

/// An instant, which a column holds as milliseconds since the Unix epoch.
pub struct Time(pub Timestamp);

impl ToSql for Time {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.as_millisecond().into())
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        value.as_i64().map(time::from_millis).map(Self)
    }
}

struct Word<T>(T);

impl<T: FromStr<Err = String>> FromSql for Word<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let word = value.as_str()?.parse::<T>();
        word.map(Self)
            .map_err(|problem| FromSqlError::Other(problem.into()))
    }
}

struct Json<T>(T);

impl<T: serde::de::DeserializeOwned> FromSql for Json<T> {
    /// NULL reads as JSON's `null`.
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let json = serde_json::from_str(value.as_str_or_null()?.unwrap_or("null"));
        json.map(Self)
            .map_err(|problem| FromSqlError::Other(problem.into()))
    }
}
