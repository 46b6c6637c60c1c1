//! Plain helpers with no I/O: text for people, YAML, globs, shell lines, masks and hashes.

pub mod blob;
pub mod dotenv;
pub mod glob;
pub mod json_schema;
pub mod links;
pub mod mask;
pub mod shell;
pub mod side_by_side;
pub mod time;
pub mod yaml;

use sha2::{Digest, Sha256};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Compares secrets in constant time. Hashing first hides their lengths too.
pub fn same_secret(given: &[u8], expected: &[u8]) -> bool {
    subtle::ConstantTimeEq::ct_eq(&Sha256::digest(given)[..], &Sha256::digest(expected)[..]).into()
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word
        .chars()
        .take(100)
        .flat_map(char::to_lowercase)
        .collect();
    let scored = candidates
        .into_iter()
        .map(|known| (strsim::jaro_winkler(&word, &known.to_lowercase()), known));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}

/// Returns the hint that ends an error about an unknown word: the nearest known word, or all of
/// them.
pub fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "there are none".into(),
        None => format!("use one of: {}", known.join(", ")),
    }
}

/// Whether a character is a bidirectional control, which can change the order in which text is
/// shown.
pub fn reorders_text(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Drops terminal escapes and control characters, keeping line breaks and tabs.
pub fn without_escapes(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\x1b' => match chars.next() {
                Some('[') => drop(chars.find(|c| ('@'..='~').contains(c))),
                Some(']') => drop(chars.find(|c| matches!(c, '\x07' | '\\' | '\n'))),
                // `tput sgr0` also emits this sequence, which selects a character set.
                Some('(' | ')') => drop(chars.next_if(char::is_ascii_alphanumeric)),
                _ => {}
            },
            '\n' | '\t' => out.push(c),
            _ if c.is_control() => {}
            _ => out.push(c),
        }
    }
    out
}

/// Like `without_escapes`, but also shows each bidirectional control as `<U+XXXX>`.
pub fn printable(text: &str) -> String {
    // A progress bar writes each of its states after a carriage return.
    let lines = text.replace("\r\n", "\n").replace('\r', "\n");
    with_nothing_hidden(&without_escapes(&lines))
}

/// Shows control characters and bidirectional controls as `<U+XXXX>`, keeping line breaks and tabs.
/// Use it for text that a person approves, where no escape may hide anything.
pub fn with_nothing_hidden(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if reorders_text(c) || (c.is_control() && !matches!(c, '\n' | '\t')) {
            out += &format!("<U+{:04X}>", c as u32)
        } else {
            out.push(c)
        }
    }
    out
}

/// Whether bytes that were decoded lossily are a file such as a picture, or a text that is lost in
/// another encoding. A log with a few odd bytes is text, as is the output of `find -print0`.
pub fn is_binary(decoded: &str) -> bool {
    let is_odd_control = |byte: u8| matches!(byte, 0..=6 | 14..=26 | 28..=31);
    let invalid = decoded.matches(char::REPLACEMENT_CHARACTER).count();
    (decoded.starts_with("%PDF-") && decoded.contains("endobj"))
        || (invalid > 0 && decoded.bytes().any(is_odd_control))
        || (invalid > 3 && invalid * 5 > decoded.chars().count())
}

/// One printable line of at most `limit` characters.
pub fn excerpt(text: &str, limit: usize) -> String {
    let head = &text[..text.floor_char_boundary(limit * 16)];
    let line = printable(head)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    match line.char_indices().nth(limit) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None if head.len() < text.len() => format!("{line}…"),
        None => line,
    }
}

/// Cuts `text` to `limit` bytes, with a mark that says so.
pub fn bounded(text: &str, limit: usize) -> String {
    let cut = text.floor_char_boundary(limit);
    match text.len() - cut {
        0 => text.to_owned(),
        rest => format!("{}\n[cut by apx: {rest} more bytes]", &text[..cut]),
    }
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => count(bytes, "byte"),
        1024..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}

/// Reads `500MB`, `2 GiB` or `1.5g`. A bare number is refused, since tools disagree on its unit.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let wrong =
        || format!("`{text}` is not a size; write a number and a unit, as in 500MB or 2GiB");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or_else(wrong)?);
    let unit = unit.trim().to_lowercase();
    let power = "kmgt"
        .find(|letter| unit.starts_with(letter))
        .ok_or_else(wrong)?;
    let base: f64 = match &unit[1..] {
        "b" => 1000.0,
        "" | "ib" => 1024.0,
        _ => return Err(wrong()),
    };
    let number = number
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|number| *number > 0.0);
    Ok((number.ok_or_else(wrong)? * base.powi(power as i32 + 1)) as u64)
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn shell_quote(word: &str) -> String {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "_-./:=@+,".contains(c))
    {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Defines an enum whose variants are written as fixed words in files, in JSON and in the database.
macro_rules! string_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+ }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                // Try an exact match first, as a fast path: the store parses these words in bulk.
                if let Some(exact) = match text { $($word => Some(Self::$variant),)+ _ => None } {
                    return Ok(exact);
                }
                let plain = |c: u8| if c == b'-' || c == b' ' { b'_' } else { c.to_ascii_lowercase() };
                $(if text.trim().bytes().map(plain).eq($word.bytes().map(plain)) {
                    return Ok(Self::$variant);
                })+
                Err(format!("`{text}` is not known; {}", $crate::text::suggest(text, Self::WORDS)))
            }
        }
    };
}

pub(crate) use string_enum;
