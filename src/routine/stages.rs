//! `stages` and `workspace`: an agent's work in parts, and in a checkout of its own.

use super::agent::GivenTools;
use super::model_spec;
use super::template::PlaceholderScope;
use super::{Command, ModelSpec, Step, StepId, command, keys, step};
use crate::text::yaml::{Fields, MapEntry, Node, Parsed, Value};

const MAX_STAGES: usize = 50;

#[derive(Clone, Debug)]
pub struct Stage {
    pub id: StepId,
    pub line: usize,
    /// The routine's `spec`, overridden by the stage's own keys.
    pub spec: ModelSpec,
    pub verify: Vec<Step>,
}

#[derive(Clone, Debug)]
pub struct WorkspaceSpec {
    pub setup: Option<Command>,
    /// Whether apx applies the checked change to the project. Only the agent and its checks then
    /// run in the workspace.
    pub applies: bool,
}

impl Stage {
    pub fn reads_only(&self) -> bool {
        self.spec
            .tools
            .as_ref()
            .is_some_and(|agent| agent.reads_only)
    }
}

pub fn workspace(node: &Node) -> Parsed<Option<WorkspaceSpec>> {
    if !node.is_map() {
        return Ok(node.flag()?.then_some(WorkspaceSpec {
            setup: None,
            applies: false,
        }));
    }
    let fields = Fields::new(node, &[keys::WORKSPACE])?;
    let setup = fields.get("setup", |node| command::single(node, "workspace.setup"))?;
    Ok(Some(WorkspaceSpec {
        setup,
        applies: fields.need("apply", Node::flag)?,
    }))
}

/// Parses the list of stages. `shared` is the routine's `spec`. Each stage's id is added to
/// `scope`, so that later steps can use its output.
pub fn stages(
    shared: &Node,
    list: &Node,
    tools: &GivenTools,
    scope: &mut PlaceholderScope,
) -> Parsed<Vec<Stage>> {
    let is_prompt = |entry: &&MapEntry| ["prompt", "prompt_file"].contains(&&*entry.key);
    if let Some(entry) = shared.entries()?.iter().find(is_prompt) {
        let message = format!(
            "`stages` replaces `{}`; give each stage its prompt",
            entry.key
        );
        return Err(entry.node.problem(message));
    }
    let count = list.items().count();
    if !(1..=MAX_STAGES).contains(&count) {
        return Err(list.problem(format!("write 1 to {MAX_STAGES} stages")));
    }
    let mut stages = Vec::new();
    for (place, node) in list.items().enumerate() {
        let own = Fields::new(node, &[keys::STAGE])?;
        let id = own.need("id", |node| node.with(StepId::chosen_by_user))?;
        own.need("prompt", Node::text)?;
        let merged = merge(shared, node, place + 1 == count)?;
        let merged = Fields::new(&merged, keys::of_spec(super::Kind::SuperAgent))?;
        let mut tools = tools.clone();
        tools.reads_only = model_spec::is_read_only(&merged);
        tools
            .listed
            .take_if(|_| own.node("runtime").is_some() && !has_key(shared, "runtime"));
        let spec = model_spec::super_agent(&merged, tools, scope)?;
        let verify = step::list(&own, "verify", &format!("{id}.verify"), |_| {
            scope.clone().with("output")
        })?;
        *scope = scope.clone().with(&format!("steps.{id}"));
        stages.push(Stage {
            id,
            line: node.line,
            spec,
            verify,
        });
    }
    refuse_what_no_stage_takes(shared, &stages)?;
    Ok(stages)
}

/// A stage with a runtime of its own inherits neither key, so they need a stage that has none.
fn refuse_what_no_stage_takes(shared: &Node, stages: &[Stage]) -> Parsed<()> {
    if stages.iter().any(|stage| stage.spec.runtime().is_none()) {
        return Ok(());
    }
    let fields = Fields::new(shared, keys::of_spec(super::Kind::SuperAgent))?;
    let key = if fields.node("attachments").is_some() {
        "attachments"
    } else if fields.need("web_search", Node::flag)? {
        "web_search"
    } else {
        return Ok(());
    };
    let message = format!("every stage is a coding agent, which takes no `{key}`; remove it");
    Err(fields.problem(key, message))
}

pub fn has_key(map: &Node, key: &str) -> bool {
    map.entries().is_ok_and(|entries| {
        entries
            .iter()
            .any(|entry| entry.key == key && !matches!(entry.node.value, Value::Null))
    })
}

/// Builds the `spec` that a routine would have if it were this stage alone.
fn merge(shared: &Node, stage: &Node, is_last: bool) -> Parsed<Node> {
    let leaves_the_loop = has_key(stage, "runtime") && !has_key(shared, "runtime");
    let is_inherited = |entry: &&MapEntry| match &*entry.key {
        "stages" | "workspace" => false,
        key if has_key(stage, key) => false,
        // These keys describe the run's output, which comes from the last stage.
        "output_schema" | "check_links" => is_last,
        "attachments" | "web_search" => !leaves_the_loop,
        // Model names differ between runtimes, so a stage with its own runtime inherits none.
        "model" => !has_key(stage, "runtime"),
        key => !(leaves_the_loop && super::agent::keys_of_the_loop().any(|name| name == key)),
    };
    let is_own =
        |entry: &&MapEntry| !["id", "verify"].contains(&&*entry.key) && has_key(stage, &entry.key);
    let inherited = shared.entries()?.iter().filter(is_inherited);
    let entries = inherited.chain(stage.entries()?.iter().filter(is_own));
    Ok(Node {
        line: stage.line,
        value: Value::Map(entries.cloned().collect()),
    })
}
