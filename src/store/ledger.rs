//! What was sent to Telegram, part by part, and which messages still carry buttons.

use super::audit::Kind;
use super::{Db, RunId, word};
use crate::error::Result;
use crate::text::words;
use rusqlite::params;

words!(SendStatus {
    /// The request may be on its way. If it stays so, nobody knows whether it arrived.
    Unknown = "unknown",
    Sent = "sent",
    /// It provably did not arrive, so it may be sent again.
    NotSent = "not_sent",
});

#[derive(Clone, Debug)]
pub struct Send {
    pub message: String,
    pub part: u32,
    pub parts: u32,
    pub step: u32,
    pub chat: String,
    pub status: SendStatus,
    pub message_id: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Card {
    /// Random, and part of each button's data.
    pub key: String,
    pub run: RunId,
    pub approval: u32,
    pub chat: String,
    pub message_id: Option<i64>,
    pub text: String,
}

impl Db {
    pub fn sends(&self, run: RunId) -> Result<Vec<Send>> {
        self.all(
            "SELECT message, part, step, chat, status, message_id, parts FROM sends WHERE run = ? ORDER BY id",
            [run],
            |row| {
                Ok(Send {
                    message: row.get(0)?,
                    part: row.get(1)?,
                    step: row.get(2)?,
                    chat: row.get(3)?,
                    status: word(row, 4)?,
                    message_id: row.get(5)?,
                    parts: row.get(6)?,
                })
            },
        )
    }

    /// Records the intent to send a part, unless it was or may have been sent: then the earlier row comes back.
    pub fn begin_send(&self, run: RunId, send: &Send) -> Result<Option<Send>> {
        let is_earlier = |old: &Send| {
            old.message == send.message
                && old.part == send.part
                && old.status != SendStatus::NotSent
        };
        let earlier = self.sends(run)?.into_iter().find(is_earlier);
        // An open question moves to the step that ran into it, so that this step ends as unknown too.
        if earlier
            .as_ref()
            .is_none_or(|old| old.status == SendStatus::Unknown)
        {
            self.save_send(run, send)?;
        }
        Ok(earlier)
    }

    pub fn save_send(&self, run: RunId, send: &Send) -> Result<()> {
        let sql = "INSERT INTO sends (run, message, part, step, chat, status, message_id, parts)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                   ON CONFLICT DO UPDATE SET step = ?4, chat = ?5, status = ?6, message_id = ?7 RETURNING id";
        let Send {
            message,
            part,
            parts,
            step,
            chat,
            status,
            message_id,
        } = send;
        let id = self.one(
            sql,
            params![
                run,
                message,
                part,
                step,
                chat,
                status.as_str(),
                message_id,
                parts
            ],
            |row| row.get(0),
        )?;
        self.chain(
            Kind::Send,
            run,
            id.unwrap_or(0),
            &format!("part {part} to {chat} {status}"),
        )
    }

    /// Takes a verdict on a step for the parts whose answers it lost.
    pub fn settle_sends(&self, run: RunId, step: u32, arrived: bool) -> Result<()> {
        let status = if arrived {
            SendStatus::Sent
        } else {
            SendStatus::NotSent
        };
        let open = self
            .sends(run)?
            .into_iter()
            .filter(|send| send.step == step && send.status == SendStatus::Unknown);
        open.into_iter()
            .try_for_each(|send| self.save_send(run, &Send { status, ..send }))
    }

    pub fn cards(&self) -> Result<Vec<Card>> {
        self.all("SELECT * FROM cards", [], |row| {
            Ok(Card {
                key: row.get(0)?,
                run: row.get(1)?,
                approval: row.get(2)?,
                chat: row.get(3)?,
                message_id: row.get(4)?,
                text: row.get(5)?,
            })
        })
    }

    pub fn save_card(&self, card: &Card) -> Result<()> {
        let Card {
            key,
            run,
            approval,
            chat,
            message_id,
            text,
        } = card;
        self.execute(
            "INSERT OR REPLACE INTO cards VALUES (?, ?, ?, ?, ?, ?)",
            params![key, run, approval, chat, message_id, text],
        )
        .map(drop)
    }

    pub fn remove_card(&self, key: &str) -> Result<()> {
        self.execute("DELETE FROM cards WHERE key = ?", [key])
            .map(drop)
    }
}
