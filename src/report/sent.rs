//! One message for one channel, as `apx sent` and `apx run show` display it.

use super::json_time;
use crate::delivery::Message;
use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::{PartStatus, Run};
use crate::store::Sent;
use crate::store::{Reader, SentFilter};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

pub struct SentMessage {
    pub at: Timestamp,
    /// The digest by which the message's parts refer to it.
    pub digest: String,
    pub project: String,
    pub routine: String,
    pub run: String,
    pub run_id: RunId,
    pub is_alert: bool,
    pub channel: String,
    /// The chat, room or address that the message went to.
    pub place: String,
    /// `sent`, `partly_sent`, `not_sent` or `unknown`.
    pub status: &'static str,
    /// Why a part of the message was not sent.
    pub error: Option<String>,
    /// The content. `None` if the message dates from store format 1, or was refused before it could
    /// be stored.
    pub message: Option<Message>,
}

#[derive(Deserialize)]
struct Content {
    message: Message,
}

impl SentMessage {
    /// Returns the messages that match `filter`, newest first.
    pub fn list(db: &Reader, filter: SentFilter, limit: usize) -> Result<Vec<Self>> {
        db.snapshot(|| {
            let sent = db.sent(filter, limit)?.into_iter();
            sent.map(|sent| Ok(Self::new(&db.run(sent.run)?, sent)))
                .collect()
        })
    }

    pub fn new(run: &Run, sent: Sent) -> Self {
        let has = |status| sent.parts.iter().any(|part| part.status == status);
        let status = if has(PartStatus::Unknown) {
            "unknown"
        } else if !has(PartStatus::NotSent) {
            "sent"
        } else if has(PartStatus::Sent) {
            "partly_sent"
        } else {
            "not_sent"
        };
        let first = sent.parts.first();
        let unsent = sent
            .parts
            .iter()
            .find(|part| part.status != PartStatus::Sent);
        let content = sent
            .content
            .and_then(|json| serde_json::from_str::<Content>(&json).ok());
        Self {
            at: sent.at,
            digest: first.map(|part| part.message.clone()).unwrap_or_default(),
            project: run.project.clone(),
            routine: run.subject().into(),
            run: run.name(),
            run_id: run.id,
            is_alert: run.is_notice(),
            channel: first
                .map(|part| part.detail.channel.clone())
                .unwrap_or_default(),
            place: first
                .map(|part| part.destination.clone())
                .unwrap_or_default(),
            status,
            error: unsent.and_then(|part| part.detail.error.clone()),
            message: content.map(|content| content.message),
        }
    }

    pub fn text(&self) -> Option<&str> {
        self.message.as_ref().map(|message| &*message.text)
    }

    fn files(&self) -> Vec<&str> {
        let files = self.message.iter().flat_map(|message| &message.files);
        files.map(|file| &*file.name).collect()
    }

    /// Joins the message's title, its text and the names of its files.
    pub fn in_words(&self) -> String {
        let title = self.message.as_ref().and_then(Message::title);
        let mut parts = Vec::from_iter(title.map(|title| format!("{title}:")));
        parts.extend(self.text().map(str::to_owned));
        parts.extend(self.files().iter().map(|name| format!("[{name}]")));
        parts.join(" ")
    }

    pub fn json(&self) -> Value {
        json!({
            "at": json_time(Some(self.at)),
            "project": self.project,
            "routine": self.routine,
            "run": self.run,
            "is_alert": self.is_alert,
            "channel": self.channel,
            "chat": self.place,
            "status": self.status,
            "error": self.error,
            "title": self.message.as_ref().and_then(Message::title),
            "text": self.text(),
            "files": self.files(),
        })
    }
}
