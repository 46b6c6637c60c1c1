//! `spec`: what each kind of handler takes.

use super::agent::{GivenTools, tool_name};
use super::model_spec::{ModelSpec, is_read_only, model, super_agent, template_in};
use super::stages::{self, Stage, WorkspaceSpec};
use super::{Command, Kind, command, keys, template};
use crate::text::string_enum;
use crate::text::yaml::{Fields, Node, Parsed, Value};

string_enum!(PermissionMode { Total = "total" });

#[derive(Clone, Debug)]
pub enum Handler {
    Heartbeat {
        message: String,
    },
    Shell(Command),
    Model(Box<ModelSpec>),
    /// The handler of `kind: telegram`.
    Send {
        text: String,
        channel: String,
        chat_id: Option<String>,
    },
}

/// Everything that is parsed from `spec`.
pub struct Spec {
    /// The handler. In a routine with stages, this is the last stage.
    pub handler: Handler,
    pub stages: Vec<Stage>,
    pub workspace: Option<WorkspaceSpec>,
}

/// Parses `spec`, and adds to `scope` the placeholders that the handler provides to later steps.
pub fn parse(kind: Kind, top: &Fields, scope: &mut template::PlaceholderScope) -> Parsed<Spec> {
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

fn read(
    kind: Kind,
    node: &Node,
    tools: GivenTools,
    scope: &mut template::PlaceholderScope,
) -> Parsed<Spec> {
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
                let reads_only = is_read_only(&spec);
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

/// Reads `workspace`. An agent that can run commands always gets one, even if the key is absent.
fn workspace_of(spec: &Fields, tools: &GivenTools) -> Parsed<Option<WorkspaceSpec>> {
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
        None if runs_commands => Ok(Some(WorkspaceSpec {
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

fn shell(spec: &Fields) -> Parsed<Command> {
    let has_run = |node: &Node| {
        node.entries()
            .is_ok_and(|all| all.iter().any(|entry| entry.key == "run"))
    };
    let run = spec.need("command", |node| {
        if has_run(node) {
            return Err(node.problem(
                "a handler's command is only a line; write `timeout` and `secrets` at \
     the top of the file, and for `retries` make it a pre or post command",
            ));
        }
        command::shell(node)
    })?;
    Ok(Command {
        is_bare_send: super::is_bare_send(&run),
        ..Command::plain(
            super::StepId::Handler,
            spec.problem("command", "").line,
            run,
        )
    })
}
