//! `{{placeholders}}`, filled in one pass so that inserted text stays text.

use crate::text;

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

/// Refuses a name that `fill` would not know. `steps` are the ids of the steps that run earlier.
pub fn check(text: &str, steps: &[&str]) -> Result<(), String> {
    let steps: Vec<String> = steps.iter().map(|id| format!("steps.{id}")).collect();
    let known: Vec<&str> = NAMES
        .iter()
        .copied()
        .chain(steps.iter().map(String::as_str))
        .collect();
    match names(text).find(|name| !known.contains(name) && !name.starts_with(LITERAL)) {
        Some(name) if name.starts_with("steps.") && steps.is_empty() => Err(format!(
            "{{{{{name}}}}} names no pre command; give one that `id`"
        )),
        Some(name) => Err(format!(
            "unknown placeholder {{{{{name}}}}} (to keep it as text, write \
             {{{{{LITERAL}{name}}}}}); {}",
            text::suggest(name, &known)
        )),
        None => Ok(()),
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

/// A placeholder of ours in a command. Other names there belong to the command, as Go's `{{end}}`
/// does.
pub fn first_known(text: &str) -> Option<&str> {
    names(text)
        .find(|name| NAMES.contains(name) || name.starts_with("steps.") || *name == "llm_output")
}

pub fn variable_for(name: &str) -> Option<String> {
    let name = name
        .replace("steps.", "step_")
        .replace(['.', '-'], "_")
        .to_uppercase();
    (!["PREVIOUS_OUTPUT", "MEMORY", "DATE", "NOW"].contains(&name.as_str()))
        .then(|| format!("APX_{name}"))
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
