//! An entry of `pre_commands` or `verify`, which is a command or one call of a model.

use super::template::PlaceholderScope;
use super::{Command, ModelSpec, StepId, command, keys, model_spec};
use crate::text::yaml::{Fields, Node, Parsed};
use jiff::SignedDuration;

#[derive(Clone, Debug)]
pub enum Step {
    Command(Command),
    Model(Box<ModelStep>),
}

/// A step that has `prompt` in place of `run`. It has no tools and no effects.
#[derive(Clone, Debug)]
pub struct ModelStep {
    pub id: StepId,
    pub named: bool,
    pub line: usize,
    pub prompt: String,
    pub spec: ModelSpec,
    pub timeout: Option<SignedDuration>,
}

impl Step {
    pub fn id(&self) -> &StepId {
        match self {
            Self::Command(command) => &command.id,
            Self::Model(step) => &step.id,
        }
    }

    /// Whether the user gave the step an `id`, which later steps need to read its output.
    pub fn is_named(&self) -> bool {
        match self {
            Self::Command(command) => command.named,
            Self::Model(step) => step.named,
        }
    }

    /// What the journal records of the step: its line of shell, or its prompt.
    pub fn text(&self) -> &str {
        match self {
            Self::Command(command) => &command.run,
            Self::Model(step) => &step.prompt,
        }
    }

    pub fn command(&self) -> Option<&Command> {
        match self {
            Self::Command(command) => Some(command),
            Self::Model(_) => None,
        }
    }

    pub fn model(&self) -> Option<&ModelStep> {
        match self {
            Self::Command(_) => None,
            Self::Model(step) => Some(step),
        }
    }
}

/// Reads the list under `key`. A step with no `id` is called `PREFIX-N`. `scope` returns the
/// placeholders that a model step may use, given the steps before it.
pub(super) fn list(
    fields: &Fields,
    key: &str,
    prefix: &str,
    scope: impl Fn(&[Step]) -> PlaceholderScope,
) -> Parsed<Vec<Step>> {
    let mut steps = Vec::new();
    for node in fields.node(key).into_iter().flat_map(Node::items) {
        let id = StepId::Declared(format!("{prefix}-{}", steps.len() + 1));
        let step = if command::has_prompt(node)? {
            model_step(node, id, &scope(&steps)).map(|step| Step::Model(step.into()))
        } else {
            command::listed(node, key, id).map(Step::Command)
        };
        steps.push(step.map_err(|problem| problem.under(key))?);
    }
    Ok(steps)
}

fn model_step(node: &Node, id: StepId, scope: &PlaceholderScope) -> Parsed<ModelStep> {
    let fields = Fields::new(node, &[keys::MODEL_STEP])?;
    let own_id = fields.get("id", |node| node.with(StepId::chosen_by_user))?;
    Ok(ModelStep {
        named: own_id.is_some(),
        id: own_id.unwrap_or(id),
        line: node.line,
        spec: model_spec::model_step(&fields, scope)?,
        prompt: fields.need("prompt", Node::text)?,
        timeout: fields.get("timeout", Node::positive_duration)?,
    })
}
