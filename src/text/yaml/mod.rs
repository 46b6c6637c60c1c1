//! YAML as a tree that keeps line numbers and each scalar's original text, so that `007` and `no`
//! can be read as strings.

mod all_problems;
mod edit;
mod fields;
mod keys;
mod read;
mod write;

use crate::error::{Error, invalid};
pub use all_problems::all_problems;
pub use edit::with_value;
pub use fields::Fields;
pub use keys::{Key, Shape, json_schema};
pub use read::parse;
pub use write::to_yaml;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// A lone `~`, which is null to YAML and the home folder to most people.
    Tilde,
    Scalar {
        text: String,
        plain: bool,
        /// The first character of a comment that ends an unquoted value, which the writer may have
        /// meant as text.
        comment: Option<char>,
        /// Whether the value spanned several lines with no `|`, `>` or `\`, so that YAML joined
        /// them.
        is_folded: bool,
    },
    List(Vec<Node>),
    Map(Vec<MapEntry>),
}

#[derive(Clone, Debug)]
pub struct MapEntry {
    pub key: String,
    pub line: usize,
    pub node: Node,
}

/// What is wrong with a document, and on which line.
#[derive(Clone, Debug)]
pub struct YamlProblem {
    pub line: usize,
    pub message: String,
    /// The keys that lead from the document's top to the faulty value.
    pub path: Vec<String>,
    pub kind: YamlProblemKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum YamlProblemKind {
    Value,
    /// A key does not go with the others.
    Conflict,
    UnknownKey {
        meant: Option<&'static str>,
    },
    Missing {
        example: &'static str,
    },
}

pub type Parsed<T> = Result<T, YamlProblem>;

impl YamlProblem {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self {
            line: line.max(1),
            message: message.into(),
            path: Vec::new(),
            kind: YamlProblemKind::Value,
        }
    }

    pub fn in_file(self, path: &std::path::Path) -> Error {
        invalid!(
            "{}:{}: {}",
            path.display(),
            self.line,
            crate::text::printable(&self.message)
        )
    }
}

/// Sets `key` to a plain scalar in a map, replacing any existing value.
pub fn set(entries: &mut Vec<MapEntry>, key: &str, text: &str) {
    entries.retain(|entry| entry.key != key);
    let value = Value::Scalar {
        text: text.into(),
        plain: true,
        comment: None,
        is_folded: false,
    };
    entries.push(MapEntry {
        key: key.into(),
        line: 1,
        node: Node { line: 1, value },
    });
}
