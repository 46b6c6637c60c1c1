//! Each part of each message that a run has sent or tried to.

use super::Db;
use super::audit::Kind;
use super::row::{Row, only_column};
use crate::error::Result;
use crate::pipeline::{Part, PartStatus, RunId, Seq};
use rusqlite::named_params;

fn read(row: &Row) -> rusqlite::Result<Part> {
    Ok(Part {
        message: row.get("message")?,
        number: row.get("part")?,
        total: row.get("parts")?,
        attempt: row.get("step")?,
        destination: row.get("chat")?,
        status: row.word("status")?,
        receipt: row.get("message_id")?,
    })
}

impl Db {
    pub fn parts(&self, run: RunId) -> Result<Vec<Part>> {
        self.all("SELECT * FROM sends WHERE run = ? ORDER BY id", [run], read)
    }

    pub fn save_part(&self, run: RunId, part: &Part) -> Result<()> {
        let sql = "INSERT INTO sends (run, message, part, parts, step, chat, status, message_id)
                   VALUES (:run, :message, :part, :parts, :step, :chat, :status, :message_id)
                   ON CONFLICT DO UPDATE
                   SET step = :step, chat = :chat, status = :status, message_id = :message_id
                   RETURNING id";
        let values = named_params! {
            ":run": run,
            ":message": part.message,
            ":part": part.number,
            ":parts": part.total,
            ":step": part.attempt,
            ":chat": part.destination,
            ":status": part.status.as_str(),
            ":message_id": part.receipt,
        };
        let id = self.one(sql, values, only_column)?.unwrap_or(0);
        let summary = format!(
            "part {} to {} {}",
            part.number, part.destination, part.status
        );
        self.chain(Kind::Send, run, id, &summary)
    }

    /// Says what became of the parts whose answers an attempt lost.
    pub fn settle_parts(&self, run: RunId, attempt: Seq, arrived: bool) -> Result<()> {
        let status = if arrived {
            PartStatus::Sent
        } else {
            PartStatus::NotSent
        };
        let sql =
            "SELECT * FROM sends WHERE run = ? AND step = ? AND status = 'unknown' ORDER BY id";
        for part in self.all(sql, (run, attempt), read)? {
            self.save_part(run, &Part { status, ..part })?;
        }
        Ok(())
    }
}
