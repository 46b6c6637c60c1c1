//! Typed access to a tree. Every error names its key and its line.

use super::keys::{IfAbsent, Key, Shape};
use super::{MapEntry, Node, Parsed, Value, YamlProblem, YamlProblemKind};
use crate::text::{self, time};
use jiff::SignedDuration;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// A map whose keys were checked against the known ones. A key with no value counts as absent.
pub struct Fields<'a> {
    line: usize,
    entries: &'a [MapEntry],
    tables: &'static [&'static [Key]],
}

impl<'a> Fields<'a> {
    pub fn new(node: &'a Node, tables: &'static [&'static [Key]]) -> Parsed<Self> {
        let fields = Self {
            line: node.line,
            entries: node.entries()?,
            tables,
        };
        let Some(MapEntry { key, .. }) = fields
            .entries
            .iter()
            .find(|entry| fields.key(&entry.key).is_none())
        else {
            return Ok(fields);
        };
        let known: Vec<&str> = fields.keys().map(|key| key.name).collect();
        let fix = if key.contains('\u{a0}') {
            "it holds a no-break space, so type ordinary ones".into()
        } else {
            text::suggest(key, &known)
        };
        let message = format!("unknown key `{}`; {fix}", text::excerpt(key, 60));
        let meant = text::nearest(key, known);
        Err(YamlProblem {
            kind: YamlProblemKind::UnknownKey { meant },
            ..fields.problem(key, message)
        })
    }

    fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.tables.iter().copied().flatten()
    }

    fn key(&self, name: &str) -> Option<&'static Key> {
        self.keys().find(|key| key.name == name)
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        let entry = self.entries.iter().find(|entry| entry.key == key)?;
        (!entry.node.is_null()).then_some(&entry.node)
    }

    /// Whether the key is present with no value.
    pub fn is_empty(&self, key: &str) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.key == key && entry.node.is_null())
    }

    /// Reads a path. A lone `~`, which is null in YAML, is kept as the home folder.
    pub fn path(&self, key: &str) -> Parsed<Option<String>> {
        let is_home =
            |entry: &MapEntry| entry.key == key && matches!(entry.node.value, Value::Tilde);
        if self.entries.iter().any(is_home) {
            Ok(Some("~".into()))
        } else {
            self.get(key, Node::text)
        }
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<Option<T>> {
        self.node(key)
            .map(read)
            .transpose()
            .map_err(|problem| problem.under(key))
    }

    /// Reads a key that is required or has a default in its table.
    pub fn need<T>(&self, key: &str, read: impl Fn(&Node) -> Parsed<T>) -> Parsed<T> {
        if let Some(value) = self.get(key, &read)? {
            return Ok(value);
        }
        match self.key(key).map(|key| &key.if_absent) {
            Some(IfAbsent::Default(text)) => {
                let value = Value::Scalar {
                    text: (*text).into(),
                    plain: true,
                    comment: None,
                    is_folded: false,
                };
                read(&Node {
                    line: self.line,
                    value,
                })
            }
            Some(IfAbsent::Required(example)) => Err(YamlProblem {
                kind: YamlProblemKind::Missing { example },
                ..self.problem(key, format!("`{key}` is missing; add `{key}: {example}`"))
            }),
            _ => Err(self.problem(key, format!("`{key}` is missing"))),
        }
    }

    /// Reads a whole number within the bounds that its table gives.
    pub fn get_whole<T: TryFrom<u64>>(&self, key: &str) -> Parsed<Option<T>> {
        self.get(key, |node| node.whole(self.bounds(key)))
    }

    pub fn need_whole<T: TryFrom<u64>>(&self, key: &str) -> Parsed<T> {
        self.need(key, |node| node.whole(self.bounds(key)))
    }

    fn bounds(&self, key: &str) -> RangeInclusive<u64> {
        match self.key(key).map(|key| &key.shape) {
            Some(Shape::Whole(least, most)) => *least..=*most,
            _ => 0..=u64::MAX,
        }
    }

    pub fn list<T>(&self, key: &str, read: impl FnMut(&'a Node) -> Parsed<T>) -> Parsed<Vec<T>> {
        Ok(self
            .get(key, |node| node.items().map(read).collect())?
            .unwrap_or_default())
    }

    /// Reads a map whose keys the user chooses.
    pub fn map<T>(
        &self,
        key: &str,
        mut read: impl FnMut(&'a MapEntry) -> Parsed<T>,
    ) -> Parsed<Vec<(String, T)>> {
        let pair = |entry: &'a MapEntry| {
            Ok((
                entry.key.clone(),
                read(entry).map_err(|p| p.under(&entry.key))?,
            ))
        };
        Ok(self
            .get(key, |node| node.entries()?.iter().map(pair).collect())?
            .unwrap_or_default())
    }

    pub fn problem(&self, key: &str, message: impl Into<String>) -> YamlProblem {
        let entry = self.entries.iter().find(|entry| entry.key == key);
        YamlProblem {
            path: vec![key.into()],
            kind: YamlProblemKind::Conflict,
            ..YamlProblem::new(entry.map_or(self.line, |entry| entry.line), message)
        }
    }
}

impl YamlProblem {
    pub fn under(mut self, key: &str) -> Self {
        self.message = format!("{key}: {}", self.message);
        self.path.insert(0, key.into());
        self
    }
}

impl Node {
    pub fn problem(&self, message: impl Into<String>) -> YamlProblem {
        YamlProblem::new(self.line, message)
    }

    fn is_null(&self) -> bool {
        matches!(self.value, Value::Null | Value::Tilde)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn entries(&self) -> Parsed<&[MapEntry]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null | Value::Tilde => Ok(&[]),
            _ => {
                Err(self.problem("expected `key: value` lines here, with a space after each colon"))
            }
        }
    }

    /// The items of a list; any other value is a list of one.
    pub fn items(&self) -> impl Iterator<Item = &Node> {
        let items = if let Value::List(items) = &self.value {
            items
        } else {
            std::slice::from_ref(self)
        };
        items.iter().filter(|item| !item.is_null())
    }

    pub fn str(&self) -> Parsed<&str> {
        match &self.value {
            Value::Scalar { text, .. } if text.contains('\0') => {
                Err(self.problem("remove the NUL from this value"))
            }
            Value::Scalar { text, .. } => Ok(text),
            Value::Null => Ok(""),
            Value::Tilde => Err(self.problem(
                "YAML reads a lone `~` as nothing; write the folder out, or \"\" for an empty \
                 value",
            )),
            Value::List(_) => {
                Err(self.problem("expected text, found a list; quote a value that starts with `[`"))
            }
            Value::Map(_) => {
                Err(self
                    .problem("expected text, found a map; quote a value that holds `: ` or `{`"))
            }
        }
    }

    /// Like `text`, but refuses a value that a YAML comment seems to have cut short. `looks_cut`
    /// decides that from the text and the comment's first character.
    pub fn whole_text(&self, looks_cut: impl Fn(&str, char) -> bool) -> Parsed<String> {
        match &self.value {
            Value::Scalar {
                text,
                comment: Some(first),
                ..
            } if looks_cut(text, *first) => Err(self.problem(
                "YAML reads the ` #` here as the start of a comment; put the whole value in quotes",
            )),
            _ => self.text(),
        }
    }

    /// Reads text that is not blank.
    pub fn text(&self) -> Parsed<String> {
        match self.str()? {
            text if text.trim().is_empty() => {
                Err(self.problem("this is empty; give it a value or remove it"))
            }
            text => Ok(text.to_owned()),
        }
    }

    pub fn with<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Parsed<T> {
        read(self.str()?).map_err(|message| self.problem(message))
    }

    pub fn word<T: FromStr<Err = String>>(&self) -> Parsed<T> {
        self.with(str::parse)
    }

    pub fn variable(&self) -> Parsed<String> {
        self.with(|name| {
            if text::is_variable_name(name) {
                Ok(name.to_owned())
            } else {
                Err("give the name of a variable, in letters, digits and `_`".into())
            }
        })
    }

    pub fn flag(&self) -> Parsed<bool> {
        self.with(|text| match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "y" | "1" => Ok(true),
            "false" | "no" | "off" | "n" | "0" => Ok(false),
            _ => Err(format!(
                "`{text}` is neither true nor false; write one of them"
            )),
        })
    }

    pub fn whole<T: TryFrom<u64>>(&self, bounds: RangeInclusive<u64>) -> Parsed<T> {
        let text = self.str()?;
        let number = text
            .trim()
            .replace('_', "")
            .trim_end_matches(".0")
            .parse()
            .ok();
        let fitting = number.filter(|number| bounds.contains(number));
        fitting
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| {
                let (least, most) = bounds.into_inner();
                self.problem(format!(
                    "`{text}` does not fit; write a whole number from {least} to {most}"
                ))
            })
    }

    pub fn amount(&self) -> Parsed<f64> {
        self.with(|text| match text.trim().parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
            _ => Err(format!(
                "`{text}` is not an amount; write a number such as 0.5"
            )),
        })
    }

    pub fn duration(&self) -> Parsed<SignedDuration> {
        self.with(time::parse_duration)
    }

    pub fn positive_duration(&self) -> Parsed<SignedDuration> {
        Some(self.duration()?)
            .filter(SignedDuration::is_positive)
            .ok_or_else(|| self.problem("write a duration above zero"))
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null | Value::Tilde => serde_json::Value::Null,
            Value::Scalar { text, plain, .. } => {
                match serde_json::from_str::<serde_json::Value>(&text.to_lowercase()) {
                    Ok(value) if *plain && (value.is_number() || value.is_boolean()) => value,
                    _ => text.as_str().into(),
                }
            }
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries
                .iter()
                .map(|entry| (entry.key.clone(), entry.node.to_json()))
                .collect(),
        }
    }
}
