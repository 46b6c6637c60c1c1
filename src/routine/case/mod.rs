//! The cases of `routine test`: what stands in for the world, and what is expected.

mod compare;

use super::{Handler, Routine, StepId, items::Items};
use crate::text::time::Moment;
use crate::text::yaml::{self, Fields, Key, Node, Parsed, Shape, YamlProblem};
use crate::text::{self, string_enum};
pub use compare::{Difference, Found};
use std::collections::HashMap;

const TEXTS: Shape = Shape::List(&Shape::Text);

const CASE: &[Key] = &[
    Key::new("name", Shape::Text),
    Key::new("continues", Shape::Flag).default("false"),
    Key::new("at", Shape::Text),
    Key::new("payload", Shape::Anything),
    Key::new("items", Shape::List(&Shape::Anything)),
    Key::new("pre_output", Shape::Anything),
    Key::new("pre_exit", Shape::Whole(0, 255)).default("0"),
    Key::new("output", Shape::Anything),
    Key::new("exit", Shape::Whole(0, 255)).default("0"),
    Key::new("replies", Shape::List(&Shape::Anything)),
    Key::new("expect", Shape::Map(&[EXPECT])).required("{ status: ok, sends: [Good morning] }"),
];

const EXPECT: &[Key] = &[
    Key::new("status", Shape::Word(CaseStatus::WORDS)),
    Key::new("prompt_has", TEXTS),
    Key::new("output", Shape::Anything),
    Key::new("output_has", TEXTS),
    Key::new("error_has", TEXTS),
    Key::new("sends", TEXTS),
];

string_enum!(CaseStatus { Skipped = "skipped", Ok = "ok", Error = "error" });

pub struct Case {
    pub name: String,
    pub line: usize,
    /// The runs of the case above are this one's history.
    pub continues: bool,
    pub at: Option<Moment>,
    pub payload: Option<String>,
    /// What `items.from` prints, or the values of `for_each` to run.
    pub items: Option<Vec<String>>,
    pub pre_output: Option<PreOutput>,
    /// The exit code of the last pre command that `pre_output` stands in for.
    pub pre_exit: i32,
    /// What a `shell` handler prints.
    pub output: Option<String>,
    pub exit: i32,
    pub replies: Vec<String>,
    pub expect: Expectation,
}

pub enum PreOutput {
    /// Of all pre commands together.
    Joined(String),
    /// Of those with these ids. The others run.
    ById(HashMap<StepId, String>),
}

pub struct Expectation {
    status: Option<CaseStatus>,
    prompt_has: Vec<String>,
    output: Option<String>,
    output_has: Vec<String>,
    error_has: Vec<String>,
    pub sends: Option<Vec<String>>,
}

/// Reads the cases for `routine`. Refuses any that could pass without comparing something.
pub fn parse(source: &str, routine: &Routine) -> Parsed<Vec<Case>> {
    let root = yaml::parse(source)?;
    let mut cases = Vec::new();
    for node in root.items() {
        let case = read(node, cases.len() + 1, routine)?;
        if case.continues && cases.is_empty() {
            return Err(node.problem("`continues` needs a case above it; remove it"));
        }
        cases.push(case);
    }
    if cases.is_empty() {
        return Err(YamlProblem::new(
            1,
            "there is no case; `apx guide` shows one",
        ));
    }
    Ok(cases)
}

fn read(node: &Node, number: usize, routine: &Routine) -> Parsed<Case> {
    let fields = Fields::new(node, &[CASE])?;
    let has_pre_commands = routine.shell_pre_commands().next().is_some();
    for (key, is_usable, what) in [
        ("items", routine.items.is_some(), "`items` or `for_each`"),
        ("pre_output", has_pre_commands, "pre commands"),
        (
            "output",
            matches!(routine.handler, Handler::Shell(_)),
            "a shell handler",
        ),
        ("replies", routine.models().next().is_some(), "a model"),
    ] {
        if !is_usable && fields.node(key).is_some() {
            let why = format!("`{key}` stands in for {what}, which this routine does not have");
            return Err(fields.problem(key, why));
        }
    }
    for (code, output) in [("pre_exit", "pre_output"), ("exit", "output")] {
        if fields.node(code).is_some() && fields.node(output).is_none() {
            return Err(fields.problem(
                code,
                format!("`{code}` needs `{output}`, which may be \"\""),
            ));
        }
    }
    let name = fields.get("name", Node::text)?;
    Ok(Case {
        name: name.unwrap_or_else(|| format!("case {number}")),
        line: node.line,
        continues: fields.need("continues", Node::flag)?,
        at: fields.get("at", |node| node.with(Moment::parse))?,
        payload: fields.get("payload", text_or_json)?,
        items: fields.get("items", |node| items(node, routine))?,
        pre_output: fields.get("pre_output", |node| pre_output(node, routine))?,
        pre_exit: fields.need_whole("pre_exit")?,
        output: fields.get("output", text_or_json)?,
        exit: fields.need_whole("exit")?,
        replies: fields.list("replies", text_or_json)?,
        expect: fields.need("expect", |node| expectation(node, routine))?,
    })
}

/// Reads a text, which may be empty. A map or a list stands for its JSON.
fn text_or_json(node: &Node) -> Parsed<String> {
    if matches!(node.value, yaml::Value::Map(_) | yaml::Value::List(_)) {
        Ok(node.to_json().to_string())
    } else if node.str()?.trim().is_empty() {
        Ok(String::new())
    } else {
        words(node)
    }
}

fn words(node: &Node) -> Parsed<String> {
    node.whole_text(|_, first| first.is_alphanumeric())
}

fn items(node: &Node, routine: &Routine) -> Parsed<Vec<String>> {
    let given: Vec<String> = node.items().map(text_or_json).collect::<Parsed<_>>()?;
    let Some(Items::Fixed(values)) = &routine.items else {
        return Ok(given);
    };
    let known = Vec::from_iter(values.iter().map(String::as_str));
    match given.iter().find(|value| !values.contains(value)) {
        Some(value) => Err(node.problem(format!(
            "`for_each` has no value `{value}`; {}",
            text::suggest(value, &known)
        ))),
        None if given.is_empty() => Err(node.problem("name a value of `for_each`, or remove it")),
        None => Ok(given),
    }
}

fn pre_output(node: &Node, routine: &Routine) -> Parsed<PreOutput> {
    if !node.is_map() {
        return text_or_json(node).map(PreOutput::Joined);
    }
    let ids = Vec::from_iter(routine.shell_pre_commands().map(|pre| pre.id.to_string()));
    let mut outputs = HashMap::new();
    for entry in node.entries()? {
        if !ids.contains(&entry.key) {
            let message = format!(
                "no pre command has the id `{}`; use {}, or put JSON in quotes",
                entry.key,
                ids.join(", ")
            );
            return Err(YamlProblem::new(entry.line, message));
        }
        outputs.insert(entry.key.as_str().into(), text_or_json(&entry.node)?);
    }
    Ok(PreOutput::ById(outputs))
}

fn expectation(node: &Node, routine: &Routine) -> Parsed<Expectation> {
    let fields = Fields::new(node, &[EXPECT])?;
    for entry in node.entries()? {
        let has_list = entry.key.ends_with("_has");
        if fields.is_empty(&entry.key) || (has_list && entry.node.items().next().is_none()) {
            let message = format!("`{}` is empty; fill it in, or remove it", entry.key);
            return Err(fields.problem(&entry.key, message));
        }
    }
    if node.entries()?.is_empty() {
        return Err(node.problem("there is nothing to compare; add `status`, `output` or `sends`"));
    }
    if fields.node("sends").is_some()
        && let Some(why) = why_sends_are_unseen(routine)
    {
        return Err(fields.problem("sends", format!("{why}; expect its `output` instead")));
    }
    let status = |node: &Node| {
        if node.str()? == "waiting" {
            return Err(node.problem("a test takes every approval as given; expect `ok`"));
        }
        node.word()
    };
    Ok(Expectation {
        status: fields.get("status", status)?,
        prompt_has: fields.list("prompt_has", words)?,
        output: fields.get("output", text_or_json)?,
        output_has: fields.list("output_has", words)?,
        error_has: fields.list("error_has", words)?,
        sends: fields.get("sends", |node| node.items().map(text_or_json).collect())?,
    })
}

/// A dry run starts no command with effects but a bare send. Returns why it would not see all that
/// this routine sends.
pub fn why_sends_are_unseen(routine: &Routine) -> Option<String> {
    let mut commands = Vec::from_iter(&routine.post_commands);
    if let Handler::Shell(command) = &routine.handler {
        commands.push(command);
    }
    let is_a_send = |words: &Vec<String>| words.iter().take(2).any(|word| word == "send");
    for command in commands.iter().filter(|command| !command.is_bare_send) {
        if text::shell::calls_of("apx", &command.run)
            .iter()
            .any(is_a_send)
        {
            return Some(format!(
                "{} does more than `apx send`, so a test does not run it",
                command.id
            ));
        }
    }
    let sends = matches!(routine.handler, Handler::Send { .. })
        || commands.iter().any(|command| command.is_bare_send);
    (!sends).then(|| {
        "no post command is an `apx send`, and a test runs no other delivery and no alert".into()
    })
}
