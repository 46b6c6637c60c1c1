//! Messages whose Approve and Reject buttons are still showing.

use super::Reader;
use super::Tx;
use crate::error::Result;
use crate::pipeline::{RunId, Seq};

#[derive(Clone, Debug)]
pub struct Card {
    /// A random id, which is part of each button's callback data.
    pub key: String,
    pub run: RunId,
    pub approval: Seq,
    pub chat: String,
    pub message_id: Option<i64>,
    pub text: String,
}

impl Reader {
    pub fn cards(&self) -> Result<Vec<Card>> {
        self.all("SELECT * FROM cards", [], |row| {
            Ok(Card {
                key: row.get("key")?,
                run: row.get("run")?,
                approval: row.get("approval")?,
                chat: row.get("chat")?,
                message_id: row.get("message_id")?,
                text: row.get("text")?,
            })
        })
    }
}

impl Tx {
    pub fn save_card(&self, card: &Card) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO cards (key, run, approval, chat, message_id, text)
                   VALUES (?, ?, ?, ?, ?, ?)";
        self.execute(
            sql,
            (
                &card.key,
                card.run,
                card.approval,
                &card.chat,
                card.message_id,
                &card.text,
            ),
        )
        .map(drop)
    }

    pub fn remove_card(&self, key: &str) -> Result<()> {
        self.execute("DELETE FROM cards WHERE key = ?", [key])
            .map(drop)
    }
}
