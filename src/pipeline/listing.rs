//! Reads what an `items` command printed.

use crate::text;
use serde_json::Value;
use std::collections::HashSet;

const MAX_ITEMS: usize = 100_000;
const MAX_ITEM: usize = 1 << 20;
/// A longer key is known by its start and a digest.
const MAX_KEY: usize = 300;

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub key: String,
    /// One line.
    pub body: String,
}

impl Item {
    /// One that is its own key.
    pub fn plain(line: &str) -> Self {
        Self {
            key: line.into(),
            body: line.into(),
        }
    }
}

/// The items in their order, each key once. `key` names the field that holds it.
pub fn read(printed: &str, key: Option<&str>) -> Result<Vec<Item>, String> {
    let printed = printed.trim_start_matches('\u{feff}').replace('\0', "");
    let mut seen = HashSet::new();
    let mut items = Vec::new();
    let mut add = |place: String, line: &str| {
        let item = item(line, key).map_err(|problem| format!("{place} {problem}"))?;
        if seen.insert(item.key.clone()) {
            items.push(item);
        }
        if items.len() > MAX_ITEMS {
            Err(format!("there are more than {MAX_ITEMS} items"))
        } else {
            Ok(())
        }
    };
    match array(&printed)? {
        Some(values) => values
            .iter()
            .zip(1..)
            .try_for_each(|(value, number)| add(format!("item {number}"), &as_line(value)))?,
        None => {
            let lines = printed
                .lines()
                .zip(1..)
                .filter(|(line, _)| !line.trim().is_empty());
            for (line, number) in lines {
                add(format!("line {number}"), line)?;
            }
        }
    }
    Ok(items)
}

/// A line such as `[INFO] ready` is text, and an array that breaks off is an error.
fn array(printed: &str) -> Result<Option<Vec<Value>>, String> {
    let Some(inner) = printed.trim_start().strip_prefix('[') else {
        return Ok(None);
    };
    match serde_json::from_str(printed) {
        Ok(values) => Ok(Some(values)),
        Err(error) if inner.starts_with(['\n', '\r']) || inner.trim_start().starts_with('{') => {
            Err(format!(
                "line {} is not part of one JSON array",
                error.line()
            ))
        }
        Err(_) => Ok(None),
    }
}

fn as_line(value: &Value) -> String {
    value
        .as_str()
        .filter(|text| !text.contains(['\n', '\r', '\0']))
        .map_or_else(|| value.to_string(), Into::into)
}

fn item(line: &str, key: Option<&str>) -> Result<Item, String> {
    if line.len() > MAX_ITEM {
        return Err(format!("is longer than {}", text::size(MAX_ITEM as u64)));
    }
    let key = match key {
        None => line.trim().to_owned(),
        Some(name) => {
            let json = serde_json::from_str(line)
                .map_err(|_| format!("is not JSON, so it has no `{name}`"))?;
            let key = field(&json, name).filter(|key| key.is_string() || key.is_number());
            if key.is_some_and(is_rounded) {
                return Err("has a key that is too long for a number; give it as text".into());
            }
            key.map(as_line).unwrap_or_default()
        }
    };
    let key = match key.len() {
        _ if key.trim().is_empty() => return Err("has no key; give it a text or a number".into()),
        // Two names that differ only in such bytes would pass for one item.
        _ if key.contains(char::REPLACEMENT_CHARACTER) => {
            return Err("has a key that is not UTF-8; convert it with iconv".into());
        }
        ..=MAX_KEY => key,
        _ => format!(
            "{}…{:.32}",
            &key[..key.floor_char_boundary(MAX_KEY / 2)],
            text::sha256(&key)
        ),
    };
    Ok(Item {
        key,
        body: line.into(),
    })
}

/// A float is exact to 15 digits, so two longer numbers may have become one.
fn is_rounded(key: &Value) -> bool {
    key.is_f64() && key.as_f64().is_some_and(|number| number.abs() >= 1e15)
}

/// `name` may be a path, as in `author.name`.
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
            let keys = read(printed, key)
                .map(|items| Vec::from_iter(items.into_iter().map(|item| item.key)).join(" "));
            assert_eq!(keys.unwrap_or_else(|problem| problem), expected);
        }
    }
}
