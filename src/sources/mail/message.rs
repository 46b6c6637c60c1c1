//! One mail's fields, from its bytes.

use super::imap::{MAX_MAIL, StoredMail};
use super::parts::{self, Attachment};
use crate::text::{self, time};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mail_parser::{Address, HeaderName, Message, MessageParser};
use sha2::{Digest, Sha256};

use std::path::PathBuf;

/// The length limit of a mail's text, in bytes.
const MAX_TEXT: usize = 64 << 10;
/// The length limit of a header, in characters.
const MAX_HEADER: usize = 2000;

#[derive(serde::Serialize)]
pub struct Mail {
    pub id: String,
    from: String,
    to: String,
    pub subject: String,
    date: String,
    text: String,
    pub attachments: Vec<String>,
    /// Where the attachments were saved, if they were to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<PathBuf>>,
    #[serde(skip)]
    pub sent_at: Timestamp,
}

pub struct Parsed {
    pub mail: Mail,
    pub attachments: Vec<Attachment>,
}

pub fn parse(stored: &StoredMail, zone: &TimeZone) -> Parsed {
    let message = MessageParser::default()
        .parse(stored.bytes)
        .unwrap_or_default();
    let sent_at = written_at(&message).unwrap_or(stored.arrived_at);
    // What is no mail at all is given as it is.
    let body = if message.parts.is_empty() {
        String::from_utf8_lossy(stored.bytes).into()
    } else {
        parts::body(&message)
    };
    let mut text = text::bounded(&body, MAX_TEXT);
    let attachments = parts::attachments(&message);
    for damaged in attachments.iter().filter(|file| file.bytes.is_none()) {
        text += &format!("\n[apx cannot read the attachment {}]", damaged.name);
    }
    if !stored.is_whole {
        text += &format!(
            "\n[cut by apx: the mail goes on past {}]",
            text::size(MAX_MAIL as u64)
        );
    }
    let mail = Mail {
        id: id(&message, sent_at),
        from: addresses(message.from()),
        to: addresses(message.to()),
        subject: text::excerpt(message.subject().unwrap_or_default(), MAX_HEADER),
        date: time::rfc_3339(sent_at, zone),
        text,
        attachments: attachments.iter().map(|file| file.name.clone()).collect(),
        files: None,
        sent_at,
    };
    Parsed { mail, attachments }
}

/// Reads `Date`, unless it names its zone by a word, such as CET, that mail-parser takes for UTC.
fn written_at(message: &Message) -> Option<Timestamp> {
    let date = message.date().filter(|date| date.is_valid())?;
    let zone_is_read =
        |word: &str| word.starts_with(['+', '-']) || ["GMT", "UTC", "UT"].contains(&word);
    let has_zone = date.tz_hour > 0
        || message
            .header_raw(HeaderName::Date)?
            .split_whitespace()
            .any(zone_is_read);
    has_zone.then(|| Timestamp::from_second(date.to_timestamp()).ok())?
}

/// Returns a digest of what the sender wrote. A UID is used again when a folder is made anew, a
/// Message-ID may be missing or shared, and servers add headers of their own.
fn id(message: &Message, sent_at: Timestamp) -> String {
    let mut digest = Sha256::new();
    digest.update(format!("{}\0", sent_at.as_second()));
    let (from, to) = (addresses(message.from()), addresses(message.to()));
    for header in [
        message.message_id(),
        Some(&from),
        Some(&to),
        message.subject(),
    ] {
        digest.update(format!("{}\0", header.unwrap_or_default()));
    }
    for part in &message.parts {
        digest.update(part.contents());
    }
    hex::encode(&digest.finalize()[..16])
}

fn addresses(header: Option<&Address>) -> String {
    let each = header.into_iter().flat_map(Address::iter).map(|person| {
        match (person.name(), person.address()) {
            (Some(name), Some(address)) => format!("{name} <{address}>"),
            (name, address) => name.or(address).unwrap_or_default().into(),
        }
    });
    text::excerpt(&Vec::from_iter(each).join(", "), MAX_HEADER)
}
