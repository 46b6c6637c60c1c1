//! What a `super_agent` may use: its tools and their limits, or a coding agent.

use super::{command, keys};
use crate::text::yaml::{Fields, Node, Parsed};
use crate::text::{self};

const READING_TOOLS: &[&str] = &["read_file", "list_files", "search_files"];
const WRITING_TOOLS: &[&str] = &["write_file", "edit_file", "run_shell"];
pub const MEMORY_TOOL: &str = "remember_routine";
/// The entry of `allowed_tools` that lets Claude Code run the project's hooks.
pub const HOOKS: &str = "hooks";

fn built_in_tools() -> Vec<&'static str> {
    [READING_TOOLS, &[MEMORY_TOOL], WRITING_TOOLS, &["http_get"]].concat()
}

/// Returns the tools that an agent gets by default. `is_total` means `permission_mode: total`.
pub fn default_tools(is_total: bool) -> Vec<&'static str> {
    let writing = if is_total { WRITING_TOOLS } else { &[] };
    [READING_TOOLS, &[MEMORY_TOOL], writing].concat()
}

#[derive(Clone, Debug)]
pub struct AgentSpec {
    /// The allowed built-in and MCP tools. A coding agent always has its own tools, so only its MCP
    /// servers and `hooks` matter here.
    pub allowed: Vec<String>,
    /// Whether the routine explicitly asks for a file tool, and does not just get one by default.
    pub asks_for_files: bool,
    pub own: Vec<Tool>,
    pub max_steps: u32,
    pub max_tool_calls: u32,
    pub write_paths: Vec<String>,
    /// Whether the routine says `write_paths: []`. If this is false, an empty `write_paths` lets a
    /// coding agent write without limits.
    pub reads_only: bool,
    pub read_paths: Vec<String>,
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

impl AgentSpec {
    /// Returns the shell lines of the agent's custom tools and of its runtime command.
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

    /// Whether the agent can run commands, and so works in a workspace and a sandbox.
    pub fn runs_commands(&self) -> bool {
        self.runtime.is_some() || self.allows("run_shell")
    }

    /// Whether the sandbox keeps the agent's commands from changing anything but the workspace.
    pub fn is_confined(&self) -> bool {
        let has_servers =
            self.runtime.is_some() && self.allowed.iter().any(|name| name.contains("__"));
        self.sandbox && self.hosts.is_empty() && !has_servers
    }

    pub fn is_a_file_tool(name: &str) -> bool {
        READING_TOOLS.contains(&name) || WRITING_TOOLS.contains(&name)
    }

    /// Whether any of the agent's tools could change the project's files.
    pub fn may_write(&self) -> bool {
        let writer = |name: &String| name.contains("__") || WRITING_TOOLS.contains(&name.as_str());
        self.runtime.is_some()
            || self.own.iter().any(|tool| tool.writes)
            || self.allowed.iter().any(writer)
    }
}

/// The settings that shape an agent's tools, and that the caller reads before `agent` parses
/// `spec`.
#[derive(Clone)]
pub struct GivenTools {
    /// The value of `allowed_tools`, if it is given.
    pub listed: Option<Vec<String>>,
    /// Whether the routine has `permission_mode: total`.
    pub is_total: bool,
    pub reads_only: bool,
    /// Whether the routine is shared. It then gets no memory tool, since notes stay on one machine.
    pub is_shared: bool,
}

/// Returns the keys of `spec` that only the built-in agent loop uses, and a `runtime` does not.
pub fn keys_of_the_loop() -> impl Iterator<Item = &'static str> {
    keys::AGENT_LOOP.iter().map(|key| key.name).chain([
        "fallback",
        "max_tokens",
        "temperature",
        "effort",
    ])
}

pub(super) fn agent(spec: &Fields, tools: GivenTools) -> Parsed<AgentSpec> {
    let GivenTools {
        listed,
        is_total: total,
        reads_only,
        is_shared,
    } = tools;
    let runtime = spec.get("runtime", runtime)?;
    if let Some(runtime) = &runtime {
        if let Some(key) = keys_of_the_loop().find(|key| spec.node(key).is_some()) {
            return Err(spec.problem(
                key,
                format!("`{key}` sets the built-in loop, which `runtime` replaces; remove one"),
            ));
        }
        let has_sandbox = spec.need("sandbox", Node::flag)?;
        if let Some(why) = listed
            .iter()
            .flatten()
            .find_map(|name| refusal_for(runtime, has_sandbox, name))
        {
            return Err(spec.problem("runtime", why));
        }
    }
    let asks_for_files = total
        || listed
            .iter()
            .flatten()
            .any(|name| AgentSpec::is_a_file_tool(name));
    if matches!(runtime, Some(Runtime::Command(_))) && spec.node("model").is_some() {
        return Err(spec.problem(
            "model",
            "a runtime's command chooses its own model; remove `model`",
        ));
    }
    let mut allowed = listed.unwrap_or_else(|| {
        let is_offered = |name: &&str| !is_shared || *name != MEMORY_TOOL;
        let tools = default_tools(false).into_iter().filter(is_offered);
        tools.map(Into::into).collect()
    });
    if total {
        allowed.extend(
            [READING_TOOLS, WRITING_TOOLS]
                .concat()
                .into_iter()
                .map(Into::into),
        );
    }
    let own = spec.list("tools", tool)?;
    allowed.retain(|name| own.iter().all(|tool| tool.name != *name));
    allowed.retain(|name| !(reads_only && ["write_file", "edit_file"].contains(&&**name)));
    allowed.sort();
    allowed.dedup();
    let inside = |node: &Node| node.with(crate::text::glob::inside_glob);
    let mut agent = AgentSpec {
        allowed,
        asks_for_files,
        read_paths: spec.list("read_paths", |node| node.with(read_path))?,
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

/// Returns an error message if a coding agent's `allowed_tools` may not contain `name`.
fn refusal_for(runtime: &Runtime, has_sandbox: bool, name: &str) -> Option<String> {
    let why = match runtime {
        Runtime::Command(_) => "a runtime's command chooses its own tools; remove `allowed_tools`",
        _ if !has_sandbox => {
            "without a sandbox a coding agent goes by its own settings; remove `allowed_tools`"
        }
        Runtime::Codex if name == HOOKS => "apx cannot run a project's hooks in Codex; remove it",
        _ if name == HOOKS || name.ends_with("__*") => return None,
        _ => {
            "a coding agent has all of its own tools; list only whole MCP servers, as \
             `tracker__*`, and `hooks`"
        }
    };
    Some(format!("allowed_tools has `{name}`, but {why}"))
}

fn read_path(text: &str) -> Result<String, String> {
    if text.trim().is_empty() || text.contains('$') {
        return Err(format!(
            "`{text}` is not a path; write one from the project's root, from `~/` or from `/`"
        ));
    }
    crate::text::glob::compile(text).map(|_| text.to_owned())
}

fn check_agent(agent: &AgentSpec, spec: &Fields) -> Parsed<()> {
    let is_known = |name: &&String| {
        name.contains("__") || built_in_tools().contains(&name.as_str()) || agent.runtime.is_some()
    };
    let own: Vec<&str> = agent.own.iter().map(|tool| tool.name.as_str()).collect();
    let problem = if let Some(name) = agent.allowed.iter().find(|name| !is_known(name)) {
        format!(
            "allowed_tools names the unknown tool `{name}`; {}",
            text::suggest(name, &[built_in_tools(), own.clone()].concat())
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
    } else if !agent.hosts.is_empty()
        && !agent.allows("http_get")
        && !agent.may_write()
        && !agent.reads_only
    {
        "`hosts` is for http_get and for the sandbox, and this agent has neither; add http_get to \
         allowed_tools"
            .into()
    } else {
        return Ok(());
    };
    Err(spec.problem("tools", problem))
}

/// The entry of `hosts` that allows every host, except this machine and private networks.
pub const ANY_PUBLIC_HOST: &str = "*";

fn host(text: &str) -> Result<String, String> {
    if text == ANY_PUBLIC_HOST {
        return Ok(text.into());
    }
    if text.is_empty()
        || text.contains(['/', ' ', '@'])
        || text.trim_start_matches("*.").contains('*')
    {
        return Err(format!(
            "`{text}` is not a host; write example.org, *.example.org, example.org:8443, or \"*\" \
             for any public host"
        ));
    }
    Ok(text.to_lowercase())
}

pub(super) fn tool_name(node: &Node) -> Parsed<String> {
    node.with(|name| {
        match name {
        "send_telegram" => Err(
            "no model can send; remove `send_telegram` and deliver with `post_commands: [apx send]`"
                .into(),
        ),
        _ => Ok(name.to_owned()),
    }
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
    if !sound || name.contains("__") || built_in_tools().contains(&name.as_str()) {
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
