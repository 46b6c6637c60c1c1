//! The messages that a run sends, and each of their parts.

use super::Tx;
use super::audit::AuditKind;
use super::db::{Reader, to_json};
use super::legacy::format_1;
use super::row::{Row, Time, only_column};
use crate::error::Result;
use crate::pipeline::{Part, RunId, Seq};
use crate::sys::clock;
use rusqlite::named_params;
use std::path::PathBuf;

fn read(row: &Row) -> rusqlite::Result<Part> {
    Ok(Part {
        message: row.get("message")?,
        number: row.get("part")?,
        total: row.get("parts")?,
        attempt: row.get("step")?,
        destination: row.get("chat")?,
        status: row.word("status")?,
        detail: match row.json("detail")? {
            Some(detail) => detail,
            None => format_1::part_detail(row.get("message_id")?),
        },
    })
}

impl Reader {
    /// Returns the folder for the attachments of a run's messages, each named by its digest.
    pub fn outbox_dir(&self, run: RunId) -> PathBuf {
        self.run_dir(run).join("outbox")
    }

    pub fn message(&self, run: RunId, digest: &str) -> Result<Option<String>> {
        self.one(
            "SELECT content FROM messages WHERE run = ? AND digest = ?",
            (run, digest),
            only_column,
        )
    }

    pub fn parts(&self, run: RunId) -> Result<Vec<Part>> {
        self.all("SELECT * FROM sends WHERE run = ? ORDER BY id", [run], read)
    }

    pub fn parts_of(&self, run: RunId, message: &str) -> Result<Vec<Part>> {
        self.all(
            "SELECT * FROM sends WHERE run = ? AND message = ? ORDER BY part",
            (run, message),
            read,
        )
    }
}

impl Tx {
    pub fn save_message(&self, run: RunId, digest: &str, content: &str) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO messages (run, digest, content) VALUES (?, ?, ?)";
        self.execute(sql, (run, digest, content)).map(drop)
    }

    pub fn save_part(&self, run: RunId, part: &Part) -> Result<()> {
        let sql = "INSERT INTO sends (run, message, part, parts, step, chat, status, detail, at)
            VALUES (:run, :message, :part, :parts, :step, :chat, :status, :detail, :now)
            ON CONFLICT DO UPDATE
            SET parts = :parts, step = :step, chat = :chat, status = :status, detail = :detail,
                at = iif(status = :status OR (status = 'unknown' AND :status = 'sent'), at, :now)
            RETURNING id";
        let values = named_params! {
            ":run": run,
            ":message": part.message,
            ":part": part.number,
            ":parts": part.total,
            ":step": part.attempt,
            ":chat": part.destination,
            ":status": part.status.as_str(),
            ":detail": to_json(&part.detail)?,
            ":now": Time(clock::now()),
        };
        let id = self.one(sql, values, only_column)?.unwrap_or(0);
        let summary = format!(
            "part {} to {} {}",
            part.number, part.destination, part.status
        );
        self.chain(AuditKind::Send, run, id, &summary)
    }

    /// Records whether an attempt's `unknown` parts arrived. With `message`, only that message's
    /// parts change.
    pub fn resolve_parts(
        &self,
        run: RunId,
        attempt: Seq,
        message: Option<&str>,
        arrived: bool,
    ) -> Result<()> {
        let sql = "SELECT * FROM sends WHERE run = ? AND step = ? AND status = 'unknown'
            AND message = coalesce(?, message) ORDER BY id";
        for mut part in self.all(sql, (run, attempt, message), read)? {
            part.resolve(arrived);
            self.save_part(run, &part)?;
        }
        Ok(())
    }

    /// Reassigns the unsent parts of attempt `from` to attempt `to`.
    pub fn pass_parts(&self, run: RunId, from: Seq, to: Seq) -> Result<()> {
        let sql = "SELECT * FROM sends WHERE run = ? AND step = ? AND status != 'sent' ORDER BY id";
        for part in self.all(sql, (run, from), read)? {
            self.save_part(
                run,
                &Part {
                    attempt: to,
                    ..part
                },
            )?;
        }
        Ok(())
    }
}
