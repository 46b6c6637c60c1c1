//! A mail's text and its attachments.

use crate::sources::html::Html;
use crate::text;
use mail_parser::decoders::base64::base64_decode;
use mail_parser::{Message, MessagePart, MimeHeaders, PartType};
use std::collections::HashSet;

/// The length limit of an attachment's name, in bytes. Most file systems allow 255.
const MAX_NAME: usize = 150;

pub struct Attachment {
    pub name: String,
    /// The file as it was sent. `None` if its base64 is damaged.
    pub bytes: Option<Vec<u8>>,
}

/// Returns the plain text, or else the HTML as Markdown.
pub fn body(message: &Message) -> String {
    let mut text = joined(message.text_bodies().filter_map(text_of));
    if text.is_empty() {
        text = joined(message.html_bodies().filter_map(text_of));
    }
    // Beside a text that could be read, HTML is most likely the same again.
    let has_text = !text.is_empty();
    let is_wanted = |part: &&MessagePart| {
        is_a_damaged_text(part) && !(has_text && part.is_content_type("text", "html"))
    };
    let damaged = message.attachments().filter(is_wanted).map(|part| {
        let bytes = bytes_of(message, part).unwrap_or(b"[apx cannot read this text]".into());
        let label = part
            .content_type()
            .and_then(|kind| kind.attribute("charset"));
        let encoding = label.and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes()));
        let (text, ..) = encoding.unwrap_or(encoding_rs::UTF_8).decode(&bytes);
        if part.is_content_type("text", "html") {
            as_markdown(&text)
        } else {
            text.replace("\r\n", "\n")
        }
    });
    joined([text].into_iter().chain(damaged))
}

fn joined(texts: impl Iterator<Item = String>) -> String {
    let texts = texts
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty());
    Vec::from_iter(texts).join("\n\n")
}

fn text_of(part: &MessagePart) -> Option<String> {
    match &part.body {
        PartType::Text(text) => Some(unwrapped(part, &text.replace("\r\n", "\n"))),
        PartType::Html(html) => Some(as_markdown(html)),
        _ => None,
    }
}

/// One odd mail must not make the folder unreadable, so it says what is wrong with it.
fn as_markdown(html: &str) -> String {
    match Html::parse(html, None) {
        Ok(html) => html.all(),
        Err(why) => format!("[apx cannot read this HTML: {why}]"),
    }
}

/// Joins the lines that the sender's program has wrapped (RFC 3676), perhaps in mid-link.
fn unwrapped(part: &MessagePart, text: &str) -> String {
    let says = |name, value: &str| {
        let given = part.content_type().and_then(|kind| kind.attribute(name));
        given.is_some_and(|given| given.eq_ignore_ascii_case(value))
    };
    if says("format", "flowed") && says("delsp", "yes") {
        let joined = |line: &str| match line.strip_suffix(" \n") {
            // This line starts the signature.
            Some(start) if start != "--" => start.to_owned(),
            _ => line.to_owned(),
        };
        text.split_inclusive('\n').map(joined).collect()
    } else {
        text.into()
    }
}

/// mail-parser lists a text among the attachments if it has a stray `=`, or lacks a boundary.
fn is_a_damaged_text(part: &MessagePart) -> bool {
    (part.is_encoding_problem
        || part
            .content_type()
            .is_some_and(|kind| kind.ctype() == "multipart"))
        && part.attachment_name().is_none()
        && part
            .content_type()
            .is_none_or(|kind| matches!(kind.ctype(), "text" | "multipart"))
}

/// Undoes only the transfer encoding. mail-parser would also convert a text file to UTF-8.
fn bytes_of(message: &Message, part: &MessagePart) -> Option<Vec<u8>> {
    if !part.is_text() && !part.is_encoding_problem {
        return Some(part.contents().into());
    }
    let raw = message
        .raw_message()
        .get(part.offset_body as usize..part.offset_end as usize)?;
    match &*part
        .content_transfer_encoding()
        .unwrap_or_default()
        .to_lowercase()
    {
        "base64" => base64_decode(raw),
        "quoted-printable" => {
            quoted_printable::decode(raw, quoted_printable::ParseMode::Robust).ok()
        }
        _ => Some(raw.into()),
    }
}

/// Returns the attachments, with names that differ even where the file system ignores case.
pub fn attachments(message: &Message) -> Vec<Attachment> {
    let mut taken = HashSet::new();
    let read = |(part, number): (&MessagePart, usize)| {
        let mut name = file_name(part.attachment_name().unwrap_or_default());
        if name.is_empty() {
            name = format!("attachment{}", ending(part));
        }
        while !taken.insert(name.to_lowercase()) {
            name = format!("{number}-{name}");
        }
        Attachment {
            name,
            bytes: bytes_of(message, part),
        }
    };
    message
        .attachments()
        .filter(|part| !is_a_damaged_text(part))
        .zip(1..)
        .map(read)
        .collect()
}

/// Makes one name of a path. Of a long name it keeps the end, which says what the file is.
fn file_name(given: &str) -> String {
    let is_shown = |c: &char| !c.is_control() && !text::reorders_text(*c);
    let given: String = given.chars().filter(is_shown).collect();
    let pieces = given
        .split(['/', '\\'])
        .map(|piece| piece.trim_matches(['.', ' ']));
    let name = Vec::from_iter(pieces.filter(|piece| !piece.is_empty())).join("-");
    name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME))..].into()
}

fn ending(part: &MessagePart) -> String {
    match part.content_type().and_then(|kind| kind.subtype()) {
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
            ("..\\bills\\12/2026.pdf", "bills-12-2026.pdf"),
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
