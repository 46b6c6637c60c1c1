//! Typed access to a tree. Every error names its key and its line.

use super::{Entry, Node, Parsed, Problem, Value};
use crate::sys::clock;
use crate::sys::clock::Millis;
use crate::text;
use std::str::FromStr;

/// A map whose keys were checked against the known ones. An empty key counts as absent.
pub struct Fields<'a> {
    line: usize,
    entries: &'a [Entry],
}

impl<'a> Fields<'a> {
    pub fn new(node: &'a Node, known: &[&str]) -> Parsed<Self> {
        let entries = node.entries()?;
        if let Some(Entry { key, line, .. }) = entries
            .iter()
            .find(|entry| !known.contains(&entry.key.as_str()))
        {
            let fix = if key.contains('\u{a0}') {
                "it holds a no-break space, so type ordinary ones".into()
            } else {
                text::suggest(key, known)
            };
            let message = format!("unknown key `{}`; {fix}", text::excerpt(key, 60));
            return Err(Problem::new(*line, message));
        }
        Ok(Self {
            line: node.line,
            entries,
        })
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        let entry = self.entries.iter().find(|entry| entry.key == key)?;
        (!matches!(entry.node.value, Value::Null)).then_some(&entry.node)
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<Option<T>> {
        self.node(key)
            .map(read)
            .transpose()
            .map_err(|problem| problem.under(key))
    }

    pub fn need<T>(
        &self,
        key: &str,
        example: &str,
        read: impl FnOnce(&'a Node) -> Parsed<T>,
    ) -> Parsed<T> {
        self.get(key, read)?
            .ok_or_else(|| self.problem(key, format!("`{key}` is missing; add `{key}: {example}`")))
    }

    pub fn list<T>(&self, key: &str, read: impl FnMut(&'a Node) -> Parsed<T>) -> Parsed<Vec<T>> {
        Ok(self
            .get(key, |node| node.items().map(read).collect())?
            .unwrap_or_default())
    }

    /// A map with keys of the user's choice.
    pub fn map<T>(
        &self,
        key: &str,
        mut read: impl FnMut(&'a Entry) -> Parsed<T>,
    ) -> Parsed<Vec<(String, T)>> {
        let pair = |entry: &'a Entry| {
            Ok((
                entry.key.clone(),
                read(entry).map_err(|p| p.under(&entry.key))?,
            ))
        };
        Ok(self
            .get(key, |node| node.entries()?.iter().map(pair).collect())?
            .unwrap_or_default())
    }

    pub fn problem(&self, key: &str, message: impl Into<String>) -> Problem {
        Problem::new(
            self.entries
                .iter()
                .find(|entry| entry.key == key)
                .map_or(self.line, |entry| entry.line),
            message,
        )
    }
}

impl Problem {
    pub fn under(self, key: &str) -> Self {
        Self {
            message: format!("{key}: {}", self.message),
            ..self
        }
    }
}

impl Node {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.line, message)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn entries(&self) -> Parsed<&[Entry]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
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
        items
            .iter()
            .filter(|item| !matches!(item.value, Value::Null))
    }

    pub fn str(&self) -> Parsed<&str> {
        match &self.value {
            Value::Scalar { text, .. } if text.contains('\0') => {
                Err(self.problem("remove the NUL from this value"))
            }
            Value::Scalar { text, .. } => Ok(text),
            Value::Null => Ok(""),
            Value::List(_) => {
                Err(self.problem("expected text, found a list; quote a value that starts with `[`"))
            }
            Value::Map(_) => {
                Err(self
                    .problem("expected text, found a map; quote a value that holds `: ` or `{`"))
            }
        }
    }

    /// Like `text`, but refused if `looks_cut`, given the text and a comment's first character, says so.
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

    /// Text that is not blank.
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
        self.with(|name| match text::is_variable_name(name) {
            true => Ok(name.to_owned()),
            false => Err("give the name of a variable, in letters, digits and `_`".into()),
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

    pub fn whole<T: FromStr + PartialOrd + std::fmt::Display>(
        &self,
        least: T,
        most: T,
    ) -> Parsed<T> {
        self.with(
            |text| match text.trim().replace('_', "").trim_end_matches(".0").parse() {
                Ok(number) if least <= number && number <= most => Ok(number),
                _ => Err(format!(
                    "`{text}` does not fit; write a whole number from {least} to {most}"
                )),
            },
        )
    }

    pub fn amount(&self) -> Parsed<f64> {
        self.with(|text| match text.trim().parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
            _ => Err(format!(
                "`{text}` is not an amount; write a number such as 0.5"
            )),
        })
    }

    pub fn duration(&self) -> Parsed<Millis> {
        self.with(clock::parse_duration)
    }

    pub fn positive_duration(&self) -> Parsed<Millis> {
        Some(self.duration()?)
            .filter(|length| *length > 0)
            .ok_or_else(|| self.problem("write a duration above zero"))
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar { text, plain, .. } => {
                match serde_json::from_str::<serde_json::Value>(text) {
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
