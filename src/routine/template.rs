//! Checks and fills `{{placeholders}}`. Filling takes one pass, so inserted text is never expanded.

use super::sharing::{LOCAL_PLACEHOLDERS, not_shared};
use crate::text;
use std::collections::BTreeSet;

const NAMES: &[&str] = &[
    "pre_output",
    "previous_output",
    "memory",
    "trigger.payload",
    "routine",
    "date",
    "now",
];

/// `{{literal.title}}` stands for the text `{{title}}`.
const LITERAL: &str = "literal.";

enum Piece<'a> {
    Text(&'a str),
    Name(&'a str),
}

fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(open) = text.find("{{") {
        let inner = text[open + 2..].trim_start_matches(' ');
        let length = inner
            .find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c))
            .unwrap_or(inner.len());
        match inner[length..].trim_start_matches(' ').strip_prefix("}}") {
            Some(rest) if inner.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                pieces.extend([Piece::Text(&text[..open]), Piece::Name(&inner[..length])]);
                text = rest;
            }
            _ => {
                pieces.push(Piece::Text(&text[..=open]));
                text = &text[open + 1..];
            }
        }
    }
    pieces.push(Piece::Text(text));
    pieces
}

pub fn names(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).into_iter().filter_map(|piece| {
        if let Piece::Name(name) = piece {
            Some(name)
        } else {
            None
        }
    })
}

/// The placeholders that one text may use in addition to the universal `NAMES`.
#[derive(Clone, Default)]
pub struct PlaceholderScope {
    names: Vec<String>,
    is_shared: bool,
}

impl PlaceholderScope {
    /// Returns the scope of a step that runs after `pre_commands`.
    pub fn after(
        timing: &super::Timing,
        sharing: Option<super::ItemGrouping>,
        pre_commands: &[super::Step],
    ) -> Self {
        let of_items: &[&str] = match sharing {
            None => &[],
            Some(super::ItemGrouping::Together) => &["items"],
            Some(super::ItemGrouping::Each) => &["items", "item"],
        };
        let steps = pre_commands
            .iter()
            .filter(|step| step.is_named())
            .map(|step| format!("steps.{}", step.id()));
        Self {
            names: of_items
                .iter()
                .map(|name| (*name).into())
                .chain(steps)
                .collect(),
            is_shared: timing.runs_on.is_some(),
        }
    }

    /// Adds `{{changes}}` if the routine compares its pre output.
    pub fn when_skipping_on(self, mode: super::SkipOn) -> Self {
        if mode == super::SkipOn::Unchanged {
            self.with("changes")
        } else {
            self
        }
    }

    pub fn with(mut self, name: &str) -> Self {
        self.names.push(name.into());
        self
    }

    /// Refuses a text that uses a placeholder which is not in scope.
    pub fn check(&self, text: &str) -> Result<(), String> {
        if self.is_shared
            && let Some(name) = names(text).find(|name| LOCAL_PLACEHOLDERS.contains(name))
        {
            return Err(not_shared(&format!("{{{{{name}}}}}")));
        }
        let known: Vec<&str> = NAMES
            .iter()
            .copied()
            .chain(self.names.iter().map(String::as_str))
            .collect();
        let is_known = |name: &str| {
            known.contains(&name)
                || name.starts_with(LITERAL)
                || (name.starts_with("item.") && known.contains(&"item"))
        };
        let unknown: BTreeSet<&str> = names(text).filter(|name| !is_known(name)).collect();
        let explain = |name: &&str| why_unknown(name, &known);
        let problems = Vec::from_iter(unknown.iter().take(5).map(explain));
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems.join(". Also, "))
        }
    }
}

fn why_unknown(name: &str, known: &[&str]) -> String {
    let placeholder = format!("{{{{{name}}}}}");
    match name.split('.').next() {
        Some("diff") => format!(
            "{placeholder} needs `workspace: true`; to keep it as text, write \
                 {{{{{LITERAL}{name}}}}}"
        ),
        Some("changes") => format!(
            "{placeholder} needs `skip_prompt_on: unchanged`, and stands after the pre commands"
        ),
        Some("steps") if !known.iter().any(|known| known.starts_with("steps.")) => format!(
            "{placeholder} names no pre command or stage that runs before it; give one that \
                 `id`"
        ),
        Some("items") => format!("{placeholder} needs `items` or `for_each`"),
        Some("item") => format!("{placeholder} needs `for_each`, or `run: each` under `items`"),
        _ => format!(
            "unknown placeholder {placeholder} (to keep it as text, write \
                 {{{{{LITERAL}{name}}}}}); {}",
            text::suggest(name, known)
        ),
    }
}

pub fn fill<E>(text: &str, mut value: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
    let piece = |piece| match piece {
        Piece::Text(text) => Ok(text.to_owned()),
        Piece::Name(name) => match name.strip_prefix(LITERAL) {
            Some(text) => Ok(format!("{{{{{text}}}}}")),
            None => value(name),
        },
    };
    pieces(text).into_iter().map(piece).collect()
}

/// Returns the environment variable in which a command gets the value of this placeholder.
pub fn variable_for(name: &str) -> Option<String> {
    let name = match name.split_once('.') {
        Some(("steps", id)) => return Some(super::StepId::from(id).variable()),
        Some(("item", _)) => "item",
        _ => name,
    };
    let variable = match name {
        "pre_output" => "APX_PRE_OUTPUT",
        "output" | "llm_output" => "APX_LLM_OUTPUT",
        "trigger.payload" => "APX_TRIGGER_PAYLOAD",
        "routine" => "APX_ROUTINE",
        "item" => "APX_ITEM",
        "items" => "APX_ITEMS",
        "diff" => "APX_DIFF",
        _ => return None,
    };
    Some(variable.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_names_are_filled_and_only_once() {
        let text = r#"{{ date }} {{{now}}} {{.Names}} {"a":{"b":1}} {{ }} {{é}} {{date"#;
        let filled = super::fill(text, |name| Ok::<_, ()>(format!("<{{{{{name}}}}} $& $$5>")));
        let expected =
            r#"<{{date}} $& $$5> {<{{now}} $& $$5>} {{.Names}} {"a":{"b":1}} {{ }} {{é}} {{date"#;
        assert_eq!(filled.unwrap(), expected);
    }
}
