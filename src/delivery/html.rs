//! Reads Telegram's own HTML, for `apx telegram send --format html`.

use crate::delivery::markup::tag_name;
use crate::delivery::styled::{Mark, Styled};

/// Parses the tags that Telegram supports, so that they can be closed and reopened where the
/// message is split. Everything else is text.
pub fn read(mut source: &str, out: &mut Styled) {
    const KNOWN: &[&str] = &[
        "b",
        "strong",
        "i",
        "em",
        "u",
        "ins",
        "s",
        "strike",
        "del",
        "a",
        "code",
        "pre",
        "blockquote",
        "span",
        "tg-spoiler",
        "tg-emoji",
    ];
    while let Some(start) = source.find(['<', '&']) {
        out.push(&source[..start]);
        source = &source[start..];
        let end = if source.starts_with('<') { '>' } else { ';' };
        let token = source[..source.floor_char_boundary(2048)]
            .find(end)
            .map_or("", |at| &source[..=at]);
        let decoded = match token.trim_end_matches(';') {
            "&lt" => Some('<'),
            "&gt" => Some('>'),
            "&amp" => Some('&'),
            "&quot" => Some('"'),
            other => other.strip_prefix("&#").and_then(|number| {
                char::from_u32(
                    number
                        .strip_prefix('x')
                        .map_or(number.parse(), |hex| u32::from_str_radix(hex, 16))
                        .ok()?,
                )
            }),
        };
        let is_tag = token.starts_with('<') && KNOWN.contains(&tag_name(token));
        match decoded {
            Some(c) => out.push(c.encode_utf8(&mut [0; 4])),
            None if is_tag && !token.starts_with("</") => out.marks.push(Mark::Tag(token.into())),
            None if is_tag
                && matches!(out.marks.last(), Some(Mark::Tag(tag)) if tag_name(tag) == tag_name(token)) =>
            {
                drop(out.marks.pop())
            }
            None => {
                out.push(&source[..1]);
                source = &source[1..];
                continue;
            }
        }
        source = &source[token.len()..];
    }
    out.push(source);
}
