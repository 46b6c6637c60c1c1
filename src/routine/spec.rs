//! `spec`: what each kind of handler takes.

use super::agent::{AgentSpec, GivenTools, Runtime, agent, tool_name};
use super::stages::{self, Stage, Workspace};
use super::{Command, Kind, command, keys, template};
use crate::text::words;
use crate::text::yaml::{Fields, Node, Parsed, Value};

words!(PermissionMode { Total = "total" });

words!(Effort { None = "none", Low = "low", Medium = "medium", High = "high" });

#[derive(Clone, Debug)]
pub enum Handler {
    Heartbeat {
        message: String,
    },
    Shell(Command),
    Model(Box<ModelSpec>),
    /// `kind: telegram`.
    Send {
        text: String,
        channel: String,
        chat_id: Option<String>,
    },
}

#[derive(Clone, Debug)]
pub enum Prompt {
    Text(String),
    File(String),
}

#[derive(Clone, Debug)]
pub struct ModelSpec {
    pub prompt: Prompt,
    pub system: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub fallback: Vec<String>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub effort: Option<Effort>,
    /// A file's name as a string, or the schema itself.
    pub output_schema: Option<serde_json::Value>,
    pub check_links: bool,
    pub attempts: u32,
    /// Only a `super_agent` has them.
    pub tools: Option<AgentSpec>,
}

impl ModelSpec {
    pub fn is_sealed_off(&self) -> bool {
        self.tools.as_ref().is_some_and(AgentSpec::is_sealed_off)
    }

    pub fn runtime(&self) -> Option<&Runtime> {
        self.tools.as_ref()?.runtime.as_ref()
    }
}

pub fn is_spec_only(key: &str) -> bool {
    keys::MODEL.iter().any(|known| known.name == key)
        || ["command", "cmd", "message", "text"].contains(&key)
}

/// All that stands under `spec`.
pub struct Spec {
    /// With stages, the last of them.
    pub handler: Handler,
    pub stages: Vec<Stage>,
    pub workspace: Option<Workspace>,
}

/// Adds to `scope` what the handler gives to the steps after it.
pub fn parse(kind: Kind, top: &Fields, scope: &mut template::Scope) -> Parsed<Spec> {
    let allowed = top.get("allowed_tools", |node| {
        node.items().map(tool_name).collect::<Parsed<Vec<_>>>()
    })?;
    let mode: Option<PermissionMode> = top.get("permission_mode", Node::word)?;
    for (key, adds_tools) in [
        (
            "allowed_tools",
            allowed.as_ref().is_some_and(|tools| !tools.is_empty()),
        ),
        ("permission_mode", mode == Some(PermissionMode::Total)),
    ] {
        if adds_tools && kind != Kind::SuperAgent {
            return Err(top.problem(
                key,
                format!(
                    "a routine of kind {kind} has no tools; remove `{key}`, or use `kind: \
                     super_agent`"
                ),
            ));
        }
    }
    let absent = Node {
        line: top.problem("kind", "").line,
        value: Value::Null,
    };
    let tools = GivenTools {
        listed: allowed,
        is_total: mode == Some(PermissionMode::Total),
        reads_only: false,
        is_shared: top.node("runs_on").is_some(),
    };
    read(kind, top.node("spec").unwrap_or(&absent), tools, scope)
        .map_err(|problem| problem.under("spec"))
}

fn read(kind: Kind, node: &Node, tools: GivenTools, scope: &mut template::Scope) -> Parsed<Spec> {
    let spec = Fields::new(node, keys::of_spec(kind))?;
    let mut workspace = None;
    let mut stages = Vec::new();
    if kind == Kind::SuperAgent {
        workspace = workspace_of(&spec, &tools)?;
        if workspace.is_some() {
            *scope = scope.clone().with("diff");
        }
        if let Some(list) = spec.node("stages") {
            stages = stages::stages(node, list, &tools, scope)
                .map_err(|problem| problem.under("stages"))?;
        }
    }
    let template = |node: &Node| template_in(scope, node);
    let handler = match kind {
        Kind::Heartbeat => Handler::Heartbeat {
            message: spec.need("message", template)?,
        },
        Kind::Shell => Handler::Shell(shell(&spec)?),
        Kind::Telegram => Handler::Send {
            text: spec.need("text", template)?,
            channel: spec
                .get("channel", Node::text)?
                .unwrap_or("telegram".into()),
            chat_id: spec.get("chat_id", Node::text)?,
        },
        Kind::ExecAgent => Handler::Model(Box::new(model(&spec, template)?)),
        Kind::SuperAgent => Handler::Model(Box::new(match stages.last() {
            Some(last) => last.spec.clone(),
            None => {
                let reads_only = has_no_write_paths(&spec);
                super_agent(
                    &spec,
                    GivenTools {
                        reads_only,
                        ..tools
                    },
                    scope,
                )?
            }
        })),
    };
    Ok(Spec {
        handler,
        stages,
        workspace,
    })
}

/// An agent that can run commands has a workspace, whether or not the routine says so.
fn workspace_of(spec: &Fields, tools: &GivenTools) -> Parsed<Option<Workspace>> {
    let mut stages = spec.node("stages").into_iter().flat_map(Node::items);
    let runs_commands = tools.is_total
        || tools
            .listed
            .iter()
            .flatten()
            .any(|name| name == "run_shell")
        || spec.node("runtime").is_some()
        || stages.any(|stage| stages::has_key(stage, "runtime"));
    match spec.get("workspace", stages::workspace)? {
        None if runs_commands => Ok(Some(Workspace {
            setup: None,
            applies: true,
        })),
        Some(None) if runs_commands => Err(spec.problem(
            "workspace",
            "an agent with run_shell or a runtime always works in a workspace; remove `workspace: \
             false`, and apx applies its checked change to your files",
        )),
        written => Ok(written.flatten()),
    }
}

/// An empty `write_paths` lets an agent only read.
pub fn has_no_write_paths(spec: &Fields) -> bool {
    let paths = spec.node("write_paths");
    spec.is_empty("write_paths") || paths.is_some_and(|paths| paths.items().next().is_none())
}

pub fn super_agent(spec: &Fields, tools: GivenTools, scope: &template::Scope) -> Parsed<ModelSpec> {
    let tools = Some(agent(spec, tools)?);
    Ok(ModelSpec {
        tools,
        ..model(spec, |node| template_in(scope, node))?
    })
}

fn shell(spec: &Fields) -> Parsed<Command> {
    let run = spec.need("command", command::shell)?;
    Ok(Command {
        is_bare_send: super::is_bare_send(&run),
        ..Command::plain(
            super::StepId::Handler,
            spec.problem("command", "").line,
            run,
        )
    })
}

pub fn model_name(node: &Node) -> Parsed<String> {
    node.with(|name| match name.trim().split_once(':') {
        Some((provider, model)) if !provider.is_empty() && !model.is_empty() => {
            Ok(name.trim().to_owned())
        }
        _ => Err(format!(
            "`{name}` is not a model; write provider:name, as in `ollama:llama3.2`"
        )),
    })
}

fn model(spec: &Fields, template: impl Fn(&Node) -> Parsed<String>) -> Parsed<ModelSpec> {
    let prompt = match spec.get("prompt_file", Node::text)? {
        Some(_) if spec.node("prompt").is_some() => {
            return Err(spec.problem("prompt", "keep one of `prompt` and `prompt_file`"));
        }
        Some(file) => Prompt::File(file),
        None => Prompt::Text(spec.need("prompt", &template)?),
    };
    let schema = |node: &Node| {
        if node.is_map() {
            Ok(node.to_json())
        } else {
            node.text().map(Into::into)
        }
    };
    // A coding agent names its models in its own way.
    let name = if spec.node("runtime").is_some() {
        Node::text
    } else {
        model_name
    };
    Ok(ModelSpec {
        prompt,
        system: spec.get("system", &template)?,
        agent: spec.get("agent", |node| {
            node.with(|name| super::check_name(name).map(|()| name.to_owned()))
        })?,
        model: spec.get("model", name)?,
        fallback: spec.list("fallback", model_name)?,
        max_tokens: spec.get_whole("max_tokens")?,
        temperature: spec.get("temperature", Node::amount)?,
        effort: spec.get("effort", Node::word)?,
        output_schema: spec.get("output_schema", schema)?,
        check_links: spec.need("check_links", Node::flag)?,
        attempts: spec.need_whole("attempts")?,
        tools: None,
    })
}

fn template_in(scope: &template::Scope, node: &Node) -> Parsed<String> {
    node.with(|text| scope.check(text))?;
    node.whole_text(|_, first| first.is_alphanumeric())
}

/// A step that has `prompt` in place of `run`: one call, with no tools.
pub fn model_step(fields: &Fields, scope: &template::Scope) -> Parsed<ModelSpec> {
    Ok(ModelSpec {
        prompt: Prompt::Text(fields.need("prompt", |node| template_in(scope, node))?),
        system: fields.get("system", |node| template_in(scope, node))?,
        model: fields.get("model", model_name)?,
        agent: None,
        fallback: Vec::new(),
        max_tokens: None,
        temperature: None,
        effort: None,
        output_schema: None,
        check_links: false,
        attempts: 1,
        tools: None,
    })
}
