//! `items` and `for_each`: what a routine's runs work on.

use super::command::{self, Command};
use super::keys;
use super::{FirstRun, ItemGrouping, WhenEmpty};
use crate::text::yaml::{Fields, Node, Parsed};

const MAX_RUNS: usize = 1000;

#[derive(Clone, Debug)]
pub enum Items {
    /// `items`: each key is remembered, and worked on once.
    Listed(Box<Source>),
    /// `for_each`: every slot runs every value.
    Fixed(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Source {
    pub from: Command,
    /// The field of each JSON item that holds its key. If `None`, the whole line is the key.
    pub key: Option<String>,
    pub sharing: ItemGrouping,
    pub limit: usize,
    pub first_run: FirstRun,
    pub when_empty: WhenEmpty,
}

impl Items {
    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Listed(source) => Some(source),
            Self::Fixed(_) => None,
        }
    }

    pub fn sharing(&self) -> ItemGrouping {
        self.source()
            .map_or(ItemGrouping::Each, |source| source.sharing)
    }

    pub(super) fn parse(fields: &Fields) -> Parsed<Option<Self>> {
        if let Some(key) = ["items", "for_each"]
            .into_iter()
            .find(|key| fields.is_empty(key))
        {
            return Err(fields.problem(key, format!("`{key}` is empty; fill it in, or remove it")));
        }
        match (
            fields.get("items", source)?,
            fields.get("for_each", values)?,
        ) {
            (Some(_), Some(_)) => {
                Err(fields.problem("for_each", "keep one of `items` and `for_each`"))
            }
            (Some(source), None) => Ok(Some(Self::Listed(Box::new(source)))),
            (None, values) => Ok(values.map(Self::Fixed)),
        }
    }
}

fn source(node: &Node) -> Parsed<Source> {
    let fields = Fields::new(node, &[keys::ITEMS])?;
    let sharing = fields.need("run", Node::word)?;
    let limit = fields.need_whole("limit")?;
    if sharing == ItemGrouping::Each && limit > MAX_RUNS {
        return Err(fields.problem(
            "limit",
            format!("with `run: each`, `limit` is at most {MAX_RUNS}"),
        ));
    }
    let when_empty = fields.need("when_empty", Node::word)?;
    if sharing == ItemGrouping::Each && when_empty == WhenEmpty::Run {
        return Err(fields.problem(
            "when_empty",
            "with `run: each`, a run is for one item; remove that, or `when_empty`",
        ));
    }
    Ok(Source {
        from: fields.need("from", |node| command::single(node, "items"))?,
        key: fields.get("key", Node::text)?,
        sharing,
        limit,
        first_run: fields.need("first_run", Node::word)?,
        when_empty,
    })
}

/// Reads the values of `for_each`. A map becomes a line of JSON, so that `{{item.FIELD}}` can read
/// it.
fn values(node: &Node) -> Parsed<Vec<String>> {
    let mut values = Vec::new();
    for item in node.items() {
        let value = if item.is_map() {
            item.to_json().to_string()
        } else {
            item.text()?
        };
        if value.contains('\n') || values.contains(&value) || values.len() == MAX_RUNS {
            return Err(item.problem(format!(
                "write up to {MAX_RUNS} different values, each on one line"
            )));
        }
        values.push(value);
    }
    if values.is_empty() {
        Err(node.problem("list the values, as in [acme, globex]"))
    } else {
        Ok(values)
    }
}
