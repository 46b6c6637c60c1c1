//! Reads what an `items` command printed.

use crate::text;
use crate::text::mask::Mask;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::HashSet;

const MAX_ITEMS: usize = 100_000;
const MAX_ITEM: usize = 1 << 20;
/// A key with more bytes than this is stored as its start and a digest.
const MAX_KEY: usize = 300;

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub key: String,
    /// The whole item, as one line.
    pub body: String,
}

impl Item {
    /// An item whose whole line is its key.
    pub fn plain(line: &str) -> Self {
        Self {
            key: line.into(),
            body: line.into(),
        }
    }
}

/// The start of the suffix that marks a key as made with an earlier `key` setting.
pub const FORMER_KEY: &str = " (keyed by ";
/// The prefix of a key that holds a secret. Only the digest of such a key is stored.
const SECRET_KEY: &str = "secret:";

/// Parses a listing into items, in order and with each key once. `field` names the key's field.
pub fn read(printed: &str, field: Option<&str>, mask: &Mask) -> Result<Vec<Item>, String> {
    let printed = printed.trim_start_matches('\u{feff}').replace('\0', "");
    let mut listing = Listing {
        field,
        mask,
        seen: HashSet::new(),
        items: Vec::new(),
    };
    match form_of(&printed)? {
        Form::Array => listing.add_array(&printed)?,
        Form::Values => {
            let values = serde_json::Deserializer::from_str(&printed).into_iter();
            for (value, number) in values.flatten().zip(1..) {
                listing.add_json(number, value)?;
            }
        }
        Form::Lines => {
            let lines = printed
                .split('\n')
                .flat_map(|line| line.trim_end_matches('\r').split('\r'));
            for (line, number) in lines.zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
                if line == "{" || line == "[" {
                    return Err(format!(
                        "line {number} begins JSON after other text; print that text on stderr"
                    ));
                }
                listing.add(&format!("line {number}"), line)?;
            }
        }
    }
    Ok(listing.items)
}

enum Form {
    Array,
    /// JSON values that each span several lines, as `jq '.[]'` prints them.
    Values,
    Lines,
}

/// Detects a listing's format. A line such as `[INFO] ready` is text, and truncated JSON is an
/// error. No values are built here, so that a large listing takes little memory.
fn form_of(printed: &str) -> Result<Form, String> {
    let text = printed.trim_start();
    let first_line = text
        .split(['\n', '\r'])
        .next()
        .unwrap_or_default()
        .trim_end();
    if let Some(inner) = text.strip_prefix('[') {
        return match serde_json::from_str::<IgnoredAny>(printed) {
            Ok(_) => Ok(Form::Array),
            Err(error) if first_line == "[" || inner.trim_start().starts_with('{') => Err(format!(
                "line {} is not part of one JSON array",
                error.line()
            )),
            Err(_) => Ok(Form::Lines),
        };
    }
    let goes_on =
        |line: &str| serde_json::from_str::<IgnoredAny>(line).is_err_and(|error| error.is_eof());
    if !first_line.starts_with('{') || !goes_on(first_line) {
        return Ok(Form::Lines);
    }
    let mut values = serde_json::Deserializer::from_str(printed).into_iter::<IgnoredAny>();
    match values.find_map(Result::err) {
        None => Ok(Form::Values),
        Some(error) => Err(format!(
            "line {} is not part of the JSON that began above it",
            error.line()
        )),
    }
}

struct Listing<'a> {
    field: Option<&'a str>,
    mask: &'a Mask,
    seen: HashSet<String>,
    items: Vec<Item>,
}

impl Listing<'_> {
    fn add_array(&mut self, printed: &str) -> Result<(), String> {
        let mut array = serde_json::Deserializer::from_str(printed);
        let read = array.deserialize_seq(self);
        read.unwrap_or_else(|error| Err(format!("line {} cannot be read", error.line())))
    }

    fn add_json(&mut self, number: usize, json: &RawValue) -> Result<(), String> {
        let place = format!("item {number}");
        // Allow for indentation, which may take more bytes than the item itself.
        if json.get().len() > 4 * MAX_ITEM {
            return Err(format!("{place} {}", too_long()));
        }
        let value = serde_json::from_str(json.get())
            .map_err(|error| format!("{place} cannot be read: {error}"))?;
        self.add(&place, &as_line(&value))
    }

    fn add(&mut self, place: &str, line: &str) -> Result<(), String> {
        let key = key_of(line, self.field).map_err(|problem| format!("{place} {problem}"))?;
        let key = stored_form(&key, self.mask);
        if self.seen.insert(key.clone()) {
            self.items.push(Item {
                key,
                body: line.into(),
            });
        }
        if self.items.len() > MAX_ITEMS {
            return Err(format!("there are more than {MAX_ITEMS} items"));
        }
        Ok(())
    }
}

/// Takes an array's items one at a time.
impl<'de> Visitor<'de> for &mut Listing<'_> {
    type Value = Result<(), String>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut result = Ok(());
        let mut number = 0;
        while let Some(json) = array.next_element()? {
            number += 1;
            result = result.and_then(|()| self.add_json(number, json));
        }
        Ok(result)
    }
}

fn too_long() -> String {
    format!("is longer than {}", text::size(MAX_ITEM as u64))
}

fn as_line(value: &Value) -> String {
    value
        .as_str()
        .filter(|text| !text.contains(['\n', '\r', '\0']))
        .map_or_else(|| value.to_string(), Into::into)
}

/// Returns an item's key as it was printed. `name` is the JSON field that holds it, if any.
pub fn key_of(line: &str, name: Option<&str>) -> Result<String, String> {
    if line.len() > MAX_ITEM {
        return Err(too_long());
    }
    let key = match name {
        None => line.trim().to_owned(),
        Some(name) => {
            let json = serde_json::from_str(line)
                .map_err(|_| format!("is not JSON, so it has no `{name}`"))?;
            match field(&json, name) {
                Some(key) if is_rounded(key) => {
                    return Err("has a key that is too long for a number; give it as text".into());
                }
                // Programs differ on whether they write a whole number as 12 or as 12.0.
                Some(Value::Number(number)) => number.to_string().trim_end_matches(".0").into(),
                Some(key @ Value::String(_)) => as_line(key),
                _ => String::new(),
            }
        }
    };
    if key.trim().is_empty() {
        return Err("has no key; give it a text or a number".into());
    }
    // Two keys that differ only in their invalid bytes would count as one item.
    if key.contains(char::REPLACEMENT_CHARACTER) {
        return Err("has a key that is not UTF-8; convert it with iconv".into());
    }
    Ok(key)
}

pub fn stored_form(key: &str, mask: &Mask) -> String {
    if mask.found_in(key).is_some() {
        by_digest(key)
    } else {
        shortened(key)
    }
}

/// Returns each form in which a key may have been stored, whether or not it held a secret then.
pub fn stored_forms(key: &str, mask: &Mask) -> Vec<String> {
    vec![shortened(key), by_digest(key), shortened(&mask.text(key))]
}

fn shortened(key: &str) -> String {
    if key.len() <= MAX_KEY {
        return key.into();
    }
    format!(
        "{}…{:.32}",
        &key[..key.floor_char_boundary(MAX_KEY / 2)],
        text::sha256(key)
    )
}

fn by_digest(key: &str) -> String {
    format!("{SECRET_KEY}{:.32}", text::sha256(key))
}

/// The suffix that stored keys get when the routine's `key` changes from `field`, so that they
/// cannot collide with new keys.
pub fn former_mark(field: Option<&str>) -> String {
    format!("{FORMER_KEY}{})", field.unwrap_or("the whole line"))
}

/// Returns each form in which the item's key, read from `field`, may have been stored.
pub fn forms_of_key(item: &Item, field: Option<&str>, mask: &Mask) -> Vec<String> {
    let Ok(key) = key_of(&item.body, field) else {
        return Vec::new();
    };
    let mut forms = stored_forms(&key, mask);
    if field.is_some() && key.parse::<i64>().is_ok() {
        forms.push(format!("{key}.0"));
    }
    forms
}

/// Returns the other keys under which an item may be stored: its key in another form, as before a
/// secret was added or removed, and its keys from when the routine had another `key`.
pub fn former_keys(
    item: &Item,
    field: Option<&str>,
    former_fields: &[Option<String>],
    mask: &Mask,
) -> Vec<String> {
    let forms_by = |field| forms_of_key(item, field, mask);
    let mut keys = forms_by(field);
    for former in former_fields.iter().rev().map(Option::as_deref) {
        let mut forms = forms_by(former);
        // `from` may have changed too, as from printing ids to printing whole items.
        if forms.is_empty() || former.is_none() {
            forms.extend(forms_by(field));
        }
        keys.extend(forms.into_iter().map(|key| key + &former_mark(former)));
    }
    let mut seen = HashSet::from([item.key.clone()]);
    keys.retain(|key| seen.insert(key.clone()));
    keys
}

/// Whether a number may have lost digits. A float is exact to 15, so longer keys could collide.
fn is_rounded(key: &Value) -> bool {
    key.is_f64() && key.as_f64().is_some_and(|number| number.abs() >= 1e15)
}

/// Looks up a field of an item. `name` may be a path, as in `author.name`.
pub fn field<'a>(item: &'a Value, name: &str) -> Option<&'a Value> {
    item.get(name)
        .or_else(|| item.pointer(&format!("/{}", name.replace('.', "/"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_each_key_once_or_names_its_bad_line() {
        for (printed, key, expected) in [
            ("a\r\n\nb\na\n", None, "a b"),
            ("[INFO] up\n[1]", None, "[INFO] up [1]"),
            (
                "{\"id\": 123456789012345678901}",
                Some("id"),
                "line 1 has a key that is too long for a number; give it as text",
            ),
            (
                "caf\u{fffd}",
                None,
                "line 1 has a key that is not UTF-8; convert it with iconv",
            ),
            ("[\"a\", 7]", None, "a 7"),
            ("a\rb\r\r\nc", None, "a b c"),
            (
                "{\"id\": 12.0}\n{\"id\": 12}\n{\"id\": 1.05}",
                Some("id"),
                "12 1.05",
            ),
            (
                "{\n  \"id\": 1\n}\n{\n  \"id\": 2\n}\n",
                None,
                "{\"id\":1} {\"id\":2}",
            ),
            ("{\r\n  \"id\": 1\r\n}\r\n", Some("id"), "1"),
            (
                "{\n  \"id\": 1\n}\n{\n  oops",
                None,
                "line 5 is not part of the JSON that began above it",
            ),
            (
                "Warning: x\n{\n  \"id\": 1\n}",
                None,
                "line 2 begins JSON after other \
                             text; print that text on stderr",
            ),
            ("{braces} in a text\nb", None, "{braces} in a text b"),
            ("[\n{\"id\": 1},\n{\"id\": \"1\"}]", Some("id"), "1"),
            ("\u{feff}{\"a\": {\"b\": \"x\"}}", Some("a.b"), "x"),
            (
                "{\"id\": 1}\n\nplain",
                Some("id"),
                "line 3 is not JSON, so it has no `id`",
            ),
            (
                "{\"id\": null}",
                Some("id"),
                "line 1 has no key; give it a text or a number",
            ),
            (
                "[\n{\"id\": 1},",
                None,
                "line 2 is not part of one JSON array",
            ),
        ] {
            let keys = read(printed, key, &Mask::default())
                .map(|items| Vec::from_iter(items.into_iter().map(|item| item.key)).join(" "));
            assert_eq!(keys.unwrap_or_else(|problem| problem), expected);
        }
    }
}
