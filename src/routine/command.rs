//! A command: a string, or a map around one.

use super::{ModelSpec, is_bare_send, keys, template};
use crate::schedule::window::Window;
use crate::text::words;
use crate::text::yaml::{Fields, Node, Parsed};
use jiff::SignedDuration;

words!(When { Ok = "ok", Error = "error", Skipped = "skipped", Always = "always" });

#[derive(Clone, Debug, Default)]
pub struct Command {
    /// The user's, or else by position: `post-2`.
    pub id: String,
    pub named: bool,
    pub line: usize,

    /// Its line of shell, or a model step's prompt.
    pub run: String,
    pub model: Option<Box<ModelSpec>>,
    /// Its line is nothing but a send, so it is safe to run again.
    pub is_bare_send: bool,
    /// Its own line names `APX_STATUS`, so it is written to run after a failure too.
    pub reads_status: bool,
    pub when: Option<When>,
    pub timeout: Option<SignedDuration>,
    pub delay: SignedDuration,
    pub between: Option<Window>,
    pub retries: u32,
    pub secrets: Vec<String>,
    pub confirm: Option<String>,
}

impl Command {
    /// The variable that carries this step's output to later commands.
    pub fn variable(&self) -> String {
        variable(&self.id)
    }
}

pub(super) fn variable(id: &str) -> String {
    format!("APX_STEP_{}", id.to_uppercase().replace('-', "_"))
}

pub fn list(fields: &Fields, key: &str, phase: &str) -> Parsed<Vec<Command>> {
    list_with_model_steps(fields, key, phase, |_| None)
}

/// `scope` gives the placeholders of a model step that follows these commands.
pub fn list_with_model_steps(
    fields: &Fields,
    key: &str,
    phase: &str,
    scope: impl Fn(&[Command]) -> Option<template::Scope>,
) -> Parsed<Vec<Command>> {
    let mut commands = Vec::new();
    for node in fields.node(key).into_iter().flat_map(Node::items) {
        let id = format!("{phase}-{}", commands.len() + 1);
        let has_prompt = node.is_map() && node.entries()?.iter().any(|entry| entry.key == "prompt");
        let command = if has_prompt {
            model_step(node, id, scope(&commands))
        } else {
            parse(node, phase, id)
        };
        let command = command.map_err(|problem| problem.under(key))?;
        commands.push(Command {
            is_bare_send: command.model.is_none() && is_bare_send(&command.run),
            reads_status: crate::text::shell::reads_variable(&command.run, "APX_STATUS"),
            ..command
        });
    }
    Ok(commands)
}

/// A key that holds one command, such as `from`.
pub fn single(node: &Node, id: &str) -> Parsed<Command> {
    parse(node, id, id.into())
}

fn model_step(node: &Node, id: String, scope: Option<template::Scope>) -> Parsed<Command> {
    let scope = scope.ok_or_else(|| {
        node.problem("a step with `prompt` works only in pre_commands and verify")
    })?;
    let fields = Fields::new(node, &[keys::MODEL_STEP])?;
    let own_id = fields.get("id", |node| node.with(step_id))?;
    Ok(Command {
        named: own_id.is_some(),
        id: own_id.unwrap_or(id),
        line: node.line,
        model: Some(Box::new(super::spec::model_step(&fields, &scope)?)),
        run: fields.need("prompt", Node::text)?,
        timeout: fields.get("timeout", Node::positive_duration)?,
        ..Command::default()
    })
}

/// `on_failure` or `on_recovery`. An empty list is a way to say "none", so it differs from no key.
pub(super) fn optional_list(fields: &Fields, key: &str) -> Parsed<Option<Vec<Command>>> {
    fields.node(key).map(|_| list(fields, key, key)).transpose()
}

/// `on_failure` or `on_recovery` in config.yaml.
pub fn notices(fields: &Fields, key: &str) -> Parsed<Option<Vec<Command>>> {
    fields.get(key, |node| {
        super::mistakes::refuse_in_commands(node, true, true)
    })?;
    optional_list(fields, key)
}

fn parse(node: &Node, phase: &str, id: String) -> Parsed<Command> {
    let base = Command {
        id,
        line: node.line,
        ..Command::default()
    };
    if !node.is_map() {
        return Ok(Command {
            run: shell(node)?,
            ..base
        });
    }
    if let [only] = node.entries()?
        && only.key.contains([' ', '"', '/'])
    {
        return Err(node.problem(
            "YAML reads the `: ` in this command as a key; put the whole command in quotes",
        ));
    }
    let fields = Fields::new(node, &[keys::COMMAND])?;
    for key in ["when", "confirm", "between"] {
        if phase != "post" && fields.node(key).is_some() {
            return Err(fields.problem(
                key,
                format!("`{key}` works only in post_commands; remove it"),
            ));
        }
    }
    let id = fields.get("id", |node| node.with(step_id))?;
    Ok(Command {
        named: id.is_some(),
        id: id.unwrap_or(base.id),
        line: node.line,
        run: fields.need("run", shell)?,
        when: fields.get("when", Node::word)?,
        timeout: fields.get("timeout", Node::positive_duration)?,
        delay: fields.need("delay", Node::duration)?,
        between: fields.get("between", |node| node.with(Window::parse))?,
        retries: fields.need_whole("retries")?,
        secrets: fields.list("secrets", Node::variable)?,
        confirm: fields.get("confirm", shell)?,
        is_bare_send: false,
        reads_status: false,
        model: None,
    })
}

pub(super) fn step_id(id: &str) -> Result<String, String> {
    if id.len() > 64 || !crate::text::is_variable_name(&id.replace('-', "_")) {
        Err(format!(
            "`{id}` cannot be an id; start with a letter, and use up to 64 letters, digits, `-` \
             and `_`"
        ))
    } else if ["handler", "schema", "approval", "payload"].contains(&id) {
        Err(format!(
            "`{id}` is the id of one of apx's own steps; choose another"
        ))
    } else {
        Ok(id.to_owned())
    }
}

/// A line of shell.
pub fn shell(node: &Node) -> Parsed<String> {
    node.whole_text(|text, first| {
        first.is_ascii_digit() || crate::text::shell::has_open_quote(text)
    })
}
