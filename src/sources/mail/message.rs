//! One mail's fields, from its bytes.

use super::imap::{MAX_MAIL, StoredMail};
use crate::sources::markdown::Html;
use crate::text::{self, time};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mail_parser::{Address, Message, MessageParser, MessagePart, MimeHeaders, PartType};
use sha2::{Digest, Sha256};
use std::collections::HashSet;
use std::path::PathBuf;

/// The length limit of a mail's text, in bytes.
const MAX_TEXT: usize = 64 << 10;
/// The length limit of a header, in characters.
const MAX_HEADER: usize = 2000;
/// The length limit of an attachment's name, in bytes. Most file systems allow 255.
const MAX_NAME: usize = 150;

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
    /// The bytes of each of its attachments.
    pub contents: Vec<Vec<u8>>,
}

pub fn parse(stored: &StoredMail, zone: &TimeZone) -> Parsed {
    let message = MessageParser::default()
        .parse(stored.bytes)
        .unwrap_or_default();
    let written_at = message.date().filter(|date| date.is_valid());
    let sent_at = written_at
        .and_then(|date| Timestamp::from_second(date.to_timestamp()).ok())
        .unwrap_or(stored.arrived_at);
    let mut text = text::bounded(&body(&message, stored.bytes), MAX_TEXT);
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
        attachments: names(&message),
        files: None,
        sent_at,
    };
    let contents = message
        .attachments()
        .map(|part| part.contents().into())
        .collect();
    Parsed { mail, contents }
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

/// Returns the plain text, or else the HTML as Markdown. What is no mail at all is given as it is.
fn body(message: &Message, bytes: &[u8]) -> String {
    if message.parts.is_empty() {
        return String::from_utf8_lossy(bytes).into();
    }
    let plain = joined(message.text_bodies());
    if plain.is_empty() {
        joined(message.html_bodies())
    } else {
        plain
    }
}

fn joined<'a>(parts: impl Iterator<Item = &'a MessagePart<'a>>) -> String {
    let text_of = |part: &MessagePart| match &part.body {
        PartType::Text(text) => Some(text.replace("\r\n", "\n").trim().to_owned()),
        // One odd mail must not make the folder unreadable, so it says what is wrong with it.
        PartType::Html(html) => Some(match Html::parse(html, None) {
            Ok(html) => html.all(),
            Err(why) => format!("[apx cannot read this HTML: {why}]"),
        }),
        _ => None,
    };
    Vec::from_iter(parts.filter_map(text_of).filter(|text| !text.is_empty())).join("\n\n")
}

/// Returns a file name for each attachment. They differ even where the file system ignores case.
fn names(message: &Message) -> Vec<String> {
    let mut taken = HashSet::new();
    let name_of = |(part, number): (&MessagePart, usize)| {
        let mut name = file_name(part.attachment_name().unwrap_or_default());
        if name.is_empty() {
            name = format!("attachment{}", ending(part));
        }
        while !taken.insert(name.to_lowercase()) {
            name = format!("{number}-{name}");
        }
        name
    };
    message.attachments().zip(1..).map(name_of).collect()
}

/// Keeps only the last part of a path, and of a long name the end, which says what the file is.
fn file_name(given: &str) -> String {
    let last = given.rsplit(['/', '\\']).next().unwrap_or_default();
    let is_shown = |c: &char| !c.is_control() && !text::reorders_text(*c);
    let name: String = last.chars().filter(is_shown).collect();
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME))..];
    name.trim_matches(['.', ' ']).into()
}

fn ending(part: &MessagePart) -> String {
    let subtype = part.content_type().and_then(|kind| kind.subtype());
    match subtype {
        Some(known @ ("pdf" | "png" | "jpeg" | "gif" | "webp")) => format!(".{known}"),
        Some("rfc822") => ".eml".into(),
        Some("calendar") => ".ics".into(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_attachments_name_is_one_plain_file_name() {
        for (given, expected) in [
            ("../../.bashrc", "bashrc"),
            ("C:\\Users\\ann\\bill.pdf", "bill.pdf"),
            ("..", ""),
            ("a\n\0b\u{202e}fdp.exe", "abfdp.exe"),
            (
                &format!("{}.pdf", "é".repeat(200)),
                &format!("{}.pdf", "é".repeat(73)),
            ),
        ] {
            assert_eq!(super::file_name(given), expected);
        }
    }
}
