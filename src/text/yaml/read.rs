//! Builds the tree from the parser's events, within size limits, and explains syntax errors.

use super::{MapEntry, Node, Parsed, Value, YamlProblem};
use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput};
use std::collections::{HashMap, HashSet};

const MAX_DEPTH: usize = 32;
/// The limit on a document's size. Each value counts after aliases are expanded, and long text
/// counts extra by its length.
const MAX_WEIGHT: usize = 50_000;

pub fn parse(source: &str) -> Parsed<Node> {
    let mut reader = YamlReader {
        source,
        events: Parser::new_from_str(source),
        anchors: HashMap::new(),
        weight: 0,
    };
    let mut root: Option<Node> = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => {
                return Ok(root.unwrap_or(Node {
                    line: 1,
                    value: Value::Null,
                }));
            }
            (
                Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. },
                _,
            ) => {}
            (event, span) => match reader.node(event, span, 0)? {
                Node {
                    value: Value::Null | Value::Tilde,
                    ..
                } => {}
                node if root.is_none() => root = Some(node),
                node => {
                    return Err(YamlProblem::new(
                        node.line,
                        "a second document starts here; give it a file of its own",
                    ));
                }
            },
        }
    }
}

struct YamlReader<'a> {
    source: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node, usize)>,
    weight: usize,
}

impl<'a> YamlReader<'a> {
    fn next(&mut self) -> Parsed<(Event<'a>, Span)> {
        match self.events.next() {
            Some(event) => event.map_err(|error| explain(&error, self.source)),
            None => Err(YamlProblem::new(
                self.source.lines().count(),
                "the file ends too early",
            )),
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Parsed<Node> {
        let line = span.start.line();
        let before = self.weight;
        if depth > MAX_DEPTH {
            return Err(YamlProblem::new(
                line,
                format!("this is nested deeper than the limit of {MAX_DEPTH} levels"),
            ));
        }
        let (value, anchor) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                if tag
                    .as_ref()
                    .is_some_and(|tag| !tag.is_yaml_core_schema_tag("str"))
                {
                    return Err(YamlProblem::new(
                        line,
                        "YAML drops a leading `!` as a tag; put the whole value in quotes",
                    ));
                }
                self.weight += value.len() / 64;
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let after = match span.end.byte_offset() {
                    Some(end) if plain => self.source.get(end..).unwrap_or_default(),
                    _ => "",
                };
                let comment = after
                    .trim_start_matches([' ', '\t'])
                    .strip_prefix('#')
                    .map(|rest| rest.chars().next().unwrap_or(' '));
                let written = span
                    .start
                    .byte_offset()
                    .zip(span.end.byte_offset())
                    .and_then(|(start, end)| self.source.get(start..end))
                    .unwrap_or_default();
                let is_block = matches!(
                    style,
                    ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. }
                );
                // A trailing `\` continues a line only within double quotes.
                let mut lines = written.trim().lines().rev().skip(1);
                let is_folded = !is_block
                    && lines.any(|line| !(written.starts_with('"') && line.ends_with('\\')));
                let value = match &*value {
                    // The parser also returns `~` for an empty value, so check what was written.
                    "~" if plain && written == "~" => Value::Tilde,
                    "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null,
                    _ => Value::Scalar {
                        text: value.into_owned(),
                        plain,
                        comment,
                        is_folded,
                    },
                };
                (value, anchor_id)
            }
            Event::SequenceStart { tag: Some(_), .. }
            | Event::MappingStart { tag: Some(_), .. } => {
                return Err(YamlProblem::new(
                    line,
                    "YAML drops a leading `!` as a tag; put the whole value in quotes",
                ));
            }
            Event::SequenceStart { anchor_id, .. } => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        (Event::SequenceEnd { .. }, _) => break (Value::List(items), anchor_id),
                        (event, span) => items.push(self.node(event, span, depth + 1)?),
                    }
                }
            }
            Event::MappingStart { anchor_id, .. } => (Value::Map(self.entries(depth)?), anchor_id),
            Event::Alias { anchor_id, .. } => {
                let unknown =
                    || YamlProblem::new(line, "this alias refers to itself; write the value out");
                let (node, weight) = self.anchors.get(&anchor_id).ok_or_else(unknown)?;
                self.weight += weight;
                (node.value.clone(), 0)
            }
            _ => return Err(YamlProblem::new(line, "a value is expected here")),
        };
        self.weight += 1;
        if self.weight > MAX_WEIGHT {
            return Err(YamlProblem::new(
                line,
                format!("the file holds more than the limit of {MAX_WEIGHT} values"),
            ));
        }
        let node = Node { line, value };
        if anchor != 0 {
            self.anchors
                .insert(anchor, (node.clone(), self.weight - before));
        }
        Ok(node)
    }

    fn entries(&mut self, depth: usize) -> Parsed<Vec<MapEntry>> {
        let mut entries = Vec::<MapEntry>::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        loop {
            let key = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (event, span) => self.node(event, span, depth + 1)?,
            };
            let line = key.line;
            let Value::Scalar { text: key, .. } = key.value else {
                return Err(YamlProblem::new(
                    line,
                    "YAML reads a leading `{{` as a map; put the whole value in quotes",
                ));
            };
            if !seen.insert(key.clone()) {
                let first = entries
                    .iter()
                    .find(|entry| entry.key == key)
                    .map_or(line, |entry| entry.line);
                return Err(YamlProblem::new(
                    line,
                    format!("duplicate key `{key}`, also on line {first}; keep one"),
                ));
            }
            let (event, span) = self.next()?;
            let node = self.node(event, span, depth + 1)?;
            if key != "<<" {
                entries.push(MapEntry { key, line, node });
                continue;
            }
            for base in node.items() {
                let refused = |_| {
                    YamlProblem::new(
                        line,
                        "`<<` merges maps; write `<<: *name` or `<<: [*one, *two]`",
                    )
                };
                merged.extend_from_slice(base.entries().map_err(refused)?);
            }
        }
        // A map's own keys win over merged ones, and an earlier merged map wins over a later one.
        entries.extend(
            merged
                .into_iter()
                .filter(|entry| seen.insert(entry.key.clone())),
        );
        Ok(entries)
    }
}

/// Turns a syntax error into a message that names the likely mistake, if the line reveals one.
fn explain(error: &ScanError, source: &str) -> YamlProblem {
    let number = error
        .marker()
        .line()
        .clamp(1, source.lines().count().max(1));
    let line = source.lines().nth(number - 1).unwrap_or("");
    let item = line.trim_start().trim_start_matches("- ");
    let keyed = item
        .split_once(": ")
        .filter(|(key, _)| crate::text::is_variable_name(key));
    let value = keyed.map_or(item, |(_, value)| value).trim();
    let quote = "put the whole value in quotes";
    // A no-break space after the colon keeps a key from being recognised, and the parser notices
    // that only on the next line.
    if let Some(index) = source
        .lines()
        .take(number)
        .position(|line| line.contains(":\u{a0}"))
    {
        return YamlProblem::new(
            index + 1,
            "a no-break space follows the colon; type an ordinary one",
        );
    }
    // After an unquoted value, the parser reports a tab on that value's line, so check the next
    // line too.
    let near = source
        .lines()
        .enumerate()
        .skip(number - 1)
        .filter(|(_, line)| !line.trim().is_empty())
        .take(2);
    let mut tabbed =
        near.filter(|(_, line)| line[..line.len() - line.trim_start().len()].contains('\t'));
    if let Some((index, _)) = tabbed.next() {
        return YamlProblem::new(
            index + 1,
            "a tab indents this line, which YAML does not allow; indent with spaces",
        );
    }
    let message = match value.chars().next() {
        _ if line.starts_with("```") => {
            "this is a Markdown fence; remove it, and the one that closes it".into()
        }
        _ if line.contains('\u{a0}') => {
            "this line holds a no-break space; type ordinary spaces".into()
        }
        _ if value.starts_with("{{") => format!("YAML reads a leading `{{{{` as a map; {quote}"),
        Some(first @ ('*' | '@' | '`' | '%' | '!' | '&')) => {
            format!(
                "an unquoted value cannot start with `{first}`; {quote}: \"{}\"",
                crate::text::excerpt(value, 60)
            )
        }
        _ if line.contains('"') && has_unknown_escape(line) => {
            "YAML reads a `\\` in double quotes as an escape; use single quotes, or write `\\\\`"
                .into()
        }
        Some('"' | '\'' | '[' | '{') => "a quote or bracket is not closed, or text follows it; \
                                         fix that, or write `|` and put the value on the next \
                                         line, indented"
            .into(),
        _ if value.contains(": ") => format!("YAML reads the `: ` in this value as a key; {quote}"),
        _ => "this is not valid YAML; check the indentation, the quotes and the `key: value` form \
              here and above"
            .into(),
    };
    YamlProblem::new(number, message)
}

fn has_unknown_escape(line: &str) -> bool {
    let is_hex = |rest: &str, digits| {
        rest.get(1..=digits)
            .is_some_and(|code| code.chars().all(|c| c.is_ascii_hexdigit()))
    };
    let is_known = |rest: &str| match rest.chars().next() {
        Some('x') => is_hex(rest, 2),
        Some('u') => is_hex(rest, 4),
        Some('U') => is_hex(rest, 8),
        letter => letter.is_none_or(|letter| "0abtnvfre \"/N_LP".contains(letter)),
    };
    !line.replace("\\\\", "").split('\\').skip(1).all(is_known)
}
