//! Reads the routine that is stored with a run. It means what it meant when the run began.

use super::Routine;
use crate::text::yaml::{self, Entry, Node, Parsed, Value};

/// The store format under whose defaults a routine's text is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defaults {
    Current,
    /// And format 1.
    Format2,
}

impl Routine {
    pub fn parse_stored(source: &str, defaults: Defaults) -> Parsed<Self> {
        let mut root = yaml::parse(source)?;
        if let Value::Map(top) = &mut root.value {
            // A run has its slot already, so a schedule that is now refused must not stop it.
            set(top, "schedule", "manual");
            if defaults == Defaults::Format2 {
                spell_out_format_2(top);
            }
        }
        Self::read(&mut root)
    }
}

/// Writes down the defaults that have changed since, and that a run in flight cannot change to:
/// its commands were written and approved for `sh`, and it may be past its approval or its agent.
fn spell_out_format_2(top: &mut Vec<Entry>) {
    let is_empty = |entry: &Entry| entry.node.items().next().is_none();
    if top
        .iter()
        .all(|entry| entry.key != "shell" || is_empty(entry))
    {
        set(top, "shell", "sh");
    }
    top.retain(|entry| entry.key != "approval" || !is_empty(entry));
    for spec in top.iter_mut().filter(|entry| entry.key == "spec") {
        let Value::Map(entries) = &mut spec.node.value else {
            continue;
        };
        entries.retain(|entry| entry.key != "workspace" || entry.node.flag().ok() != Some(false));
        if entries.iter().all(|entry| entry.key != "stages") {
            entries.retain(|entry| entry.key != "write_paths" || !is_empty(entry));
        }
    }
}

fn set(entries: &mut Vec<Entry>, key: &str, text: &str) {
    entries.retain(|entry| entry.key != key);
    let value = Value::Scalar {
        text: text.into(),
        plain: true,
        comment: None,
        is_folded: false,
    };
    entries.push(Entry {
        key: key.into(),
        line: 1,
        node: Node { line: 1, value },
    });
}
