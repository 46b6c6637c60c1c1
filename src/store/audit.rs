//! The hash chain. Each change to a row adds an entry, in the same transaction, with a digest of
//! the row as it now is.

use super::Reader;
use super::Tx;
use super::row::{Row, Time};
use crate::error::Result;
use crate::pipeline::RunId;
use crate::sys::clock;
use crate::text::string_enum;
use jiff::Timestamp;
use rusqlite::params;
use rusqlite::types::ValueRef;
use sha2::{Digest, Sha256};

string_enum!(AuditKind { Run = "run", Step = "step", Tool = "tool", Send = "send" });

impl AuditKind {
    pub const ALL: [Self; 4] = [Self::Run, Self::Step, Self::Tool, Self::Send];

    /// Selects a row by run and item. Stored digests depend on these values and their order.
    fn row(self) -> &'static str {
        match self {
            Self::Run => {
                "SELECT project, coalesce(original_name, routine), trigger, nonce, scheduled_for,
                 created_at, missed, definition, status, started_at, finished_at, error, reason,
                 verified, draft, unsettled, pre_digest, usage, manual_retries, crashes,
                 state_detail FROM runs WHERE id = ? AND 0 = ?"
            }
            Self::Step => {
                "SELECT id, phase, status, manual_retries, about, effects, started_at, finished_at,
                 exit_code, error, detail, output_len, output_sha256, log_len, log_sha256
                 FROM steps WHERE run = ? AND seq = ?"
            }
            Self::Tool => {
                "SELECT step, name, arguments, status, result, started_at, finished_at
                 FROM tool_calls WHERE run = ? AND id = ?"
            }
            Self::Send => {
                "SELECT message, part, parts, step, chat, status, message_id, detail FROM sends \
                 WHERE run = ? AND id = ?"
            }
        }
    }

    /// How many of the columns in `row` existed in store format 1. A later column is hashed only if
    /// it is not NULL, so that an upgrade changes no digest.
    fn columns_in_format_1(self) -> usize {
        match self {
            Self::Run => 20,
            Self::Step => 15,
            Self::Tool | Self::Send => 7,
        }
    }

    pub fn items_of_run(self) -> &'static str {
        match self {
            Self::Run => "SELECT 0 FROM runs WHERE id = ?",
            Self::Step => "SELECT seq FROM steps WHERE run = ?",
            Self::Tool => "SELECT id FROM tool_calls WHERE run = ?",
            Self::Send => "SELECT id FROM sends WHERE run = ?",
        }
    }
}

#[derive(Clone, Debug)]
pub struct AuditEntry {
    pub seq: i64,
    pub at: Timestamp,
    pub kind: String,
    pub run: RunId,
    pub item: i64,
    pub summary: String,
    pub state: Vec<u8>,
    pub prev: Vec<u8>,
    pub hash: Vec<u8>,
}

impl AuditEntry {
    pub(super) fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            seq: row.get("seq")?,
            at: row.time("at")?,
            kind: row.get("kind")?,
            run: row.get("run")?,
            item: row.get("item")?,
            summary: row.get("summary")?,
            state: row.get("state")?,
            prev: row.get("prev")?,
            hash: row.get("hash")?,
        })
    }

    pub(super) fn compute_hash(&self) -> Vec<u8> {
        let numbers =
            [self.seq, self.at.as_millisecond(), self.run, self.item].map(ValueRef::Integer);
        let bytes = [
            self.kind.as_bytes(),
            self.summary.as_bytes(),
            &self.state,
            &self.prev,
        ]
        .map(ValueRef::Blob);
        digest(numbers.into_iter().chain(bytes))
    }
}

/// Hashes each value with its type and length, so that different rows never feed the hash the same
/// bytes.
fn digest<'a>(values: impl Iterator<Item = ValueRef<'a>>) -> Vec<u8> {
    let mut hasher = Sha256::new();
    for value in values {
        let (tag, number, bytes): (u8, i64, &[u8]) = match value {
            ValueRef::Null => (0, 0, &[]),
            ValueRef::Integer(number) => (1, number, &[]),
            ValueRef::Real(number) => (2, number.to_bits() as i64, &[]),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => (3, bytes.len() as i64, bytes),
        };
        hasher.update([tag]);
        hasher.update(number.to_be_bytes());
        hasher.update(bytes);
    }
    hasher.finalize().to_vec()
}

impl Reader {
    pub fn audit_head(&self) -> Result<Option<AuditEntry>> {
        self.one(
            "SELECT * FROM audit ORDER BY seq DESC LIMIT 1",
            [],
            AuditEntry::read,
        )
    }

    pub fn audit_holds(&self, hash: &[u8]) -> Result<bool> {
        Ok(self
            .one(
                "SELECT 1 FROM audit WHERE hash = ?1 OR prev = ?1",
                [hash],
                |_| Ok(()),
            )?
            .is_some())
    }

    pub(super) fn row_digest(
        &self,
        kind: AuditKind,
        run: RunId,
        item: i64,
    ) -> Result<Option<Vec<u8>>> {
        self.one(kind.row(), [run, item], |row| {
            let values = row.values().enumerate();
            let counts = |(column, value): &(usize, ValueRef)| {
                *column < kind.columns_in_format_1() || *value != ValueRef::Null
            };
            Ok(digest(values.filter(counts).map(|(_, value)| value)))
        })
    }
}

impl Tx {
    /// Adds an audit entry with the digest of a row that was just written.
    pub(super) fn chain(
        &self,
        kind: AuditKind,
        run: RunId,
        item: i64,
        summary: &str,
    ) -> Result<()> {
        self.add_audit_entry(
            kind.as_str(),
            run,
            item,
            summary,
            self.row_digest(kind, run, item)?.unwrap_or_default(),
        )
    }

    /// Adds an audit entry that belongs to no run, such as a pause or a checkpoint.
    pub(super) fn note(&self, kind: &str, item: i64, summary: &str) -> Result<()> {
        self.add_audit_entry(kind, 0, item, summary, Vec::new())
    }

    fn add_audit_entry(
        &self,
        kind: &str,
        run: RunId,
        item: i64,
        summary: &str,
        state: Vec<u8>,
    ) -> Result<()> {
        let head = self.one(
            "SELECT seq + 1 AS next, hash FROM audit ORDER BY seq DESC LIMIT 1",
            [],
            |row| Ok((row.get("next")?, row.get("hash")?)),
        )?;
        let (seq, prev) = head.unwrap_or((1, Vec::new()));
        let entry = AuditEntry {
            seq,
            at: clock::now(),
            kind: kind.into(),
            run,
            item,
            summary: summary.into(),
            state,
            prev,
            hash: Vec::new(),
        };
        let values = params![
            seq,
            Time(entry.at),
            kind,
            run,
            item,
            summary,
            entry.state,
            entry.prev,
            entry.compute_hash()
        ];
        self.execute(
            "INSERT INTO audit (seq, at, kind, run, item, summary, state, prev, hash)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            values,
        )
        .map(drop)
    }
}
