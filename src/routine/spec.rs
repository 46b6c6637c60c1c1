//! `spec`: what each kind of handler takes.

use super::stages::{self, Stage, Workspace};
use super::{Command, Kind, command, keys, template};
use crate::text::yaml::{Fields, Node, Parsed, Value};
use crate::text::{self, words};
use jiff::SignedDuration;

/// The first four are the default; `permission_mode: total` adds the next three.
pub const BUILT_IN_TOOLS: &[&str] = &[
    "read_file",
    "list_files",
    "search_files",
    "remember_routine",
    "write_file",
    "edit_file",
    "run_shell",
    "http_get",
];

words!(PermissionMode { Total = "total", Automatico = "automatico", Permiso = "permiso" });

words!(Effort { None = "none", Low = "low", Medium = "medium", High = "high" });

#[derive(Clone, Debug)]
pub enum Handler {
    Heartbeat {
        message: String,
    },
    Shell(Command),
    Model(Box<ModelSpec>),
    Telegram {
        text: String,
        channel: Option<String>,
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
    pub attempts: u32,
    /// Only a `super_agent` has them.
    pub tools: Option<AgentSpec>,
}

#[derive(Clone, Debug)]
pub struct AgentSpec {
    /// Built-in and MCP tools.
    pub allowed: Vec<String>,
    pub own: Vec<Tool>,
    pub max_steps: u32,
    pub max_tool_calls: u32,
    pub write_paths: Vec<String>,
    /// A stage with `write_paths: []`. Without it, no `write_paths` sets a coding agent no bounds.
    pub reads_only: bool,
    pub protect: Vec<String>,
    pub hosts: Vec<String>,
    pub sandbox: bool,
    pub runtime: Option<Runtime>,
}

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub parameters: serde_json::Value,
    pub run: String,
    pub max_calls: Option<u32>,
    pub writes: bool,
    pub secrets: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Runtime {
    ClaudeCode,
    Codex,
    Command(String),
}

impl Runtime {
    pub fn program(&self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode => Some("claude"),
            Self::Codex => Some("codex"),
            Self::Command(_) => None,
        }
    }
}

impl ModelSpec {
    pub fn runtime(&self) -> Option<&Runtime> {
        self.tools.as_ref()?.runtime.as_ref()
    }
}

impl AgentSpec {
    /// Those of its own tools and of its runtime.
    pub fn shell_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.own.iter().map(|tool| &*tool.run).collect();
        if let Some(Runtime::Command(line)) = &self.runtime {
            lines.push(line);
        }
        lines
    }

    pub fn allows(&self, tool: &str) -> bool {
        self.allowed.iter().any(|allowed| allowed == tool)
    }

    /// Whether anything that it is given could change the project's files.
    pub fn may_write(&self) -> bool {
        let writer =
            |name: &String| name.contains("__") || BUILT_IN_TOOLS[4..7].contains(&name.as_str());
        self.runtime.is_some()
            || self.own.iter().any(|tool| tool.writes)
            || self.allowed.iter().any(writer)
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

/// What an agent may use, as far as keys outside its own say.
#[derive(Clone)]
pub struct GivenTools {
    /// `allowed_tools`.
    pub listed: Option<Vec<String>>,
    /// `permission_mode: total`.
    pub is_total: bool,
    pub reads_only: bool,
    /// A shared routine gets no tool for notes, which would stay on one machine.
    pub is_shared: bool,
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
        workspace = spec.get("workspace", stages::workspace)?.flatten();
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
        Kind::Telegram => Handler::Telegram {
            text: spec.need("text", template)?,
            channel: spec.get("channel", Node::text)?,
            chat_id: spec.get("chat_id", Node::text)?,
        },
        Kind::ExecAgent => Handler::Model(Box::new(model(&spec, template)?)),
        Kind::SuperAgent => Handler::Model(Box::new(match stages.last() {
            Some(last) => last.spec.clone(),
            None => super_agent(&spec, tools, scope)?,
        })),
    };
    Ok(Spec {
        handler,
        stages,
        workspace,
    })
}

pub fn super_agent(spec: &Fields, tools: GivenTools, scope: &template::Scope) -> Parsed<ModelSpec> {
    let tools = Some(agent(spec, tools)?);
    Ok(ModelSpec {
        tools,
        ..model(spec, |node| template_in(scope, node))?
    })
}

/// The keys of `spec` that mean nothing to a `runtime`.
pub fn keys_of_the_loop() -> impl Iterator<Item = &'static str> {
    keys::AGENT_LOOP.iter().map(|key| key.name).chain([
        "fallback",
        "max_tokens",
        "temperature",
        "effort",
    ])
}

fn shell(spec: &Fields) -> Parsed<Command> {
    if spec.node("command").is_some() && spec.node("cmd").is_some() {
        return Err(spec.problem("cmd", "`cmd` is another name for `command`; keep one"));
    }
    let key = if spec.node("cmd").is_some() {
        "cmd"
    } else {
        "command"
    };
    let run = spec.need(key, command::shell)?;
    Ok(Command {
        id: "handler".into(),
        is_bare_send: super::is_bare_send(&run),
        line: spec.problem(key, "").line,
        run,
        timeout: spec
            .get_whole("timeout_ms")?
            .map(SignedDuration::from_millis),
        ..Command::default()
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
    if spec.get("no_tools", Node::flag)? == Some(false) {
        return Err(spec.problem(
            "no_tools",
            "an exec_agent never has tools; remove `no_tools`, or use `kind: super_agent`",
        ));
    }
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
        attempts: spec.need_whole("attempts")?,
        tools: None,
    })
}

fn agent(spec: &Fields, tools: GivenTools) -> Parsed<AgentSpec> {
    let GivenTools {
        listed,
        is_total: total,
        reads_only,
        is_shared,
    } = tools;
    let runtime = spec.get("runtime", runtime)?;
    if runtime.is_some() {
        let listed = listed.as_ref().map(|_| "allowed_tools");
        if let Some(key) = keys_of_the_loop()
            .find(|key| spec.node(key).is_some())
            .or(listed)
        {
            return Err(spec.problem(
                key,
                format!("`{key}` sets the built-in loop, which `runtime` replaces; remove one"),
            ));
        }
    }
    if matches!(runtime, Some(Runtime::Command(_))) && spec.node("model").is_some() {
        return Err(spec.problem(
            "model",
            "a runtime's command chooses its own model; remove `model`",
        ));
    }
    let mut allowed = listed.unwrap_or_else(|| {
        BUILT_IN_TOOLS[..4]
            .iter()
            .filter(|name| !is_shared || **name != "remember_routine")
            .map(|name| (*name).into())
            .collect()
    });
    allowed.extend(
        BUILT_IN_TOOLS[..3]
            .iter()
            .chain(&BUILT_IN_TOOLS[4..7])
            .filter(|_| total)
            .map(|name| (*name).into()),
    );
    let own = spec.list("tools", tool)?;
    allowed.retain(|name| own.iter().all(|tool| tool.name != *name));
    allowed.retain(|name| !(reads_only && ["write_file", "edit_file"].contains(&&**name)));
    allowed.sort();
    allowed.dedup();
    let inside = |node: &Node| node.with(crate::text::glob::inside_glob);
    let mut agent = AgentSpec {
        allowed,
        own,
        max_steps: spec.need_whole("max_steps")?,
        max_tool_calls: spec.need_whole("max_tool_calls")?,
        write_paths: spec.list("write_paths", inside)?,
        reads_only,
        protect: spec.list("protect", inside)?,
        hosts: spec.list("hosts", |node| node.with(host))?,
        sandbox: spec.need("sandbox", Node::flag)?,
        runtime,
    };
    if total && !reads_only && agent.write_paths.is_empty() && agent.runtime.is_none() {
        agent.write_paths.push(".".into());
    }
    check_agent(&agent, spec).map(|()| agent)
}

fn check_agent(agent: &AgentSpec, spec: &Fields) -> Parsed<()> {
    let is_known = |name: &&String| name.contains("__") || BUILT_IN_TOOLS.contains(&name.as_str());
    let own: Vec<&str> = agent.own.iter().map(|tool| tool.name.as_str()).collect();
    let problem = if let Some(name) = agent.allowed.iter().find(|name| !is_known(name)) {
        format!(
            "allowed_tools names the unknown tool `{name}`; {}",
            text::suggest(name, &[BUILT_IN_TOOLS, &own].concat())
        )
    } else if let Some(name) = own
        .iter()
        .find(|name| own.iter().filter(|other| other == name).count() > 1)
    {
        format!("two tools are named `{name}`; rename one")
    } else if (agent.allows("write_file") || agent.allows("edit_file"))
        && agent.write_paths.is_empty()
        && agent.runtime.is_none()
    {
        "the agent may write but has nowhere to; add `write_paths: [drafts]`".into()
    } else if agent.allows("http_get") && agent.hosts.is_empty() {
        "http_get may reach no host; add `hosts: [example.org]` under `spec`".into()
    } else if !agent.allows("http_get") && !agent.hosts.is_empty() {
        "`hosts` limits http_get, which is not in allowed_tools; add it there".into()
    } else {
        return Ok(());
    };
    Err(spec.problem("tools", problem))
}

fn host(text: &str) -> Result<String, String> {
    if text.is_empty()
        || text.contains(['/', ' ', '@'])
        || text.trim_start_matches("*.").contains('*')
    {
        return Err(format!(
            "`{text}` is not a host; write example.org, *.example.org or example.org:8443"
        ));
    }
    Ok(text.to_lowercase())
}

fn tool_name(node: &Node) -> Parsed<String> {
    node.with(|name| match name {
        "send_telegram" => Err(
            "no model can send; remove `send_telegram` and deliver with `post_commands: ['apx \
             telegram send \"$APX_LLM_OUTPUT\"']`"
                .into(),
        ),
        _ => Ok(name.to_owned()),
    })
}

fn runtime(node: &Node) -> Parsed<Runtime> {
    if node.is_map() {
        return Fields::new(node, &[keys::RUNTIME])?
            .need("command", command::shell)
            .map(Runtime::Command);
    }
    node.with(
        |name| match name.to_lowercase().replace('_', "-").as_str() {
            "claude-code" => Ok(Runtime::ClaudeCode),
            "codex" => Ok(Runtime::Codex),
            _ => Err(format!(
                "`{name}` is not known; write claude-code, codex or {{command: ./agent.sh}}"
            )),
        },
    )
}

fn tool(node: &Node) -> Parsed<Tool> {
    let fields = Fields::new(node, &[keys::TOOL])?;
    let name = fields.need("name", tool_name)?;
    let sound = (1..=64).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !sound || name.contains("__") || BUILT_IN_TOOLS.contains(&name.as_str()) {
        let message = format!(
            "`{name}` cannot name a tool; use up to 64 letters, digits, `-` and single `_`, and \
             no built-in name"
        );
        return Err(fields.problem("name", message));
    }
    let schema = |node: &Node| {
        let schema = node.entries().map(|_| node.to_json())?;
        crate::text::json_schema::Validator::new(&schema)
            .map(|_| schema)
            .map_err(|message| node.problem(message))
    };
    Ok(Tool {
        description: fields
            .get("description", Node::text)?
            .unwrap_or_else(|| name.clone()),
        name,
        parameters: fields
            .get("parameters", schema)?
            .unwrap_or(serde_json::json!({"type": "object", "properties": {}})),
        run: fields.need("run", command::shell)?,
        max_calls: fields.get_whole("max_calls")?,
        writes: fields.need("writes", Node::flag)?,
        secrets: fields.list("secrets", Node::variable)?,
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
        attempts: 1,
        tools: None,
    })
}
