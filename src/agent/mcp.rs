//! MCP servers, over stdio and streamable HTTP. Only those that `allowed_tools` names are started.

use super::{AgentContext, ToolError, ToolOutput};
use crate::model::ToolOffer;
use crate::routine::AgentSpec;
use crate::settings::secrets::{self, Secrets};
use crate::sys::{clock, files, http};
use crate::text;
use crate::text::time::MINUTE;
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use tokio::io::AsyncReadExt;

const FILES: [&str; 2] = [".apc/mcps.json", ".mcp.json"];
/// The most bytes that one server may print during one step.
const MAX_STREAM: u64 = 256 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Server {
    #[serde(skip)]
    pub name: String,
    pub command: Option<String>,
    pub args: Vec<String>,
    cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    #[serde(rename = "type")]
    transport: Option<String>,
    enabled: Option<bool>,
    disabled: bool,
}

pub struct Connection(RunningService<RoleClient, ()>);

pub struct Listed {
    /// The tool's name on its server, without the `server__` prefix.
    pub name: String,
    pub offer: ToolOffer,
    pub writes: bool,
}

/// Returns each server's settings by name, with the file that they came from.
fn settings_of_all(root: &Path) -> Result<BTreeMap<String, (PathBuf, Value)>, String> {
    let mut known = BTreeMap::new();
    for path in FILES.iter().rev().map(|file| root.join(file)) {
        let Some(json) = files::read_optional(&path).map_err(|error| error.to_string())? else {
            continue;
        };
        let json: Value = serde_json::from_str(&json).map_err(|error| {
            format!(
                "{}:{}: this is not JSON: {error}",
                path.display(),
                error.line()
            )
        })?;
        // VS Code uses the key `servers`, and a plugin's file lists the servers at the top level.
        let servers = json
            .get("mcpServers")
            .or(json.get("servers"))
            .unwrap_or(&json);
        for (name, settings) in servers.as_object().into_iter().flatten() {
            known.insert(name.clone(), (path.clone(), settings.clone()));
        }
    }
    Ok(known)
}

/// Returns the scripts that start the project's MCP servers.
pub fn scripts(root: &Path) -> Vec<PathBuf> {
    let mut scripts = Vec::new();
    for (_, settings) in settings_of_all(root).unwrap_or_default().into_values() {
        let mut server = Server::deserialize(settings).unwrap_or_default();
        server.set_folder(root);
        let words = server
            .command
            .iter()
            .chain(&server.args)
            .map(|word| text::shell_quote(word).to_string());
        let cwd = root.join(server.cwd.as_deref().unwrap_or_default());
        scripts.extend(
            text::shell::scripts(&Vec::from_iter(words).join(" "))
                .iter()
                .map(|script| cwd.join(script)),
        );
    }
    scripts
}

fn read(root: &Path, spec: &AgentSpec) -> Result<Vec<Server>, String> {
    let wanted: BTreeSet<&str> = spec
        .allowed
        .iter()
        .filter_map(|name| Some(name.split_once("__")?.0))
        .collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let known = settings_of_all(root)?;
    let server = |name: &str| {
        let names: Vec<&str> = known.keys().map(String::as_str).collect();
        let (path, settings) = known.get(name).ok_or_else(|| {
            format!(
                "no MCP server `{name}` in {}; {}",
                FILES.join(" or "),
                text::suggest(name, &names)
            )
        })?;
        let wrong = |problem: &str| format!("{}: the server `{name}` {problem}", path.display());
        match Server::deserialize(settings)
            .map_err(|error| wrong(&format!("cannot be read: {error}")))?
        {
            Server {
                enabled: Some(false),
                ..
            }
            | Server { disabled: true, .. } => Err(wrong(
                "is disabled; enable it, or take it out of allowed_tools",
            )),
            Server {
                command: None,
                url: None,
                ..
            } => Err(wrong("needs a `command` or a `url`")),
            Server {
                transport: Some(kind),
                ..
            } if kind == "sse" => Err(wrong(
                "uses the old SSE transport; use stdio or streamable HTTP",
            )),
            server => Ok(Server {
                name: name.into(),
                ..server
            }),
        }
    };
    wanted.into_iter().map(server).collect()
}

impl Server {
    fn set_folder(&mut self, folder: &Path) {
        for text in self.texts() {
            for name in ["${workspaceFolder}", "${CLAUDE_PROJECT_DIR}"] {
                *text = text.replace(name, &folder.to_string_lossy());
            }
        }
    }

    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        self.command
            .iter_mut()
            .chain(&mut self.args)
            .chain(&mut self.cwd)
            .chain(self.env.values_mut())
            .chain(&mut self.url)
            .chain(self.headers.values_mut())
    }
}

/// Returns the servers that `spec` allows, with secrets expanded. Their settings are read from
/// `root`, and `workplace` is the folder that they will work on.
pub fn servers(
    root: &Path,
    workplace: &Path,
    spec: &AgentSpec,
    secrets: &Secrets,
) -> Result<Vec<Server>, String> {
    let mut servers = read(root, spec)?;
    for server in &mut servers {
        server.set_folder(workplace);
        for text in server.texts() {
            *text = secrets.expand(text)?;
        }
    }
    Ok(servers)
}

/// Returns the variables that the servers' `env` and `headers` refer to, so that their values can
/// be masked.
pub fn secret_names(root: &Path, spec: &AgentSpec) -> Vec<String> {
    let servers = read(root, spec).unwrap_or_default();
    let values = servers
        .iter()
        .flat_map(|server| server.env.values().chain(server.headers.values()));
    values.flat_map(|value| secrets::mentioned(value)).collect()
}

pub async fn connect(
    context: &AgentContext<'_>,
    server: Server,
) -> Result<(Connection, Vec<Listed>), String> {
    let name = server.name.clone();
    let handshake = async {
        let service = start(context, server).await?;
        let tools = service
            .list_all_tools()
            .await
            .map_err(|error| error.to_string())?;
        Ok::<_, String>((service, tools))
    };
    let outcome = tokio::time::timeout(clock::std(MINUTE), handshake)
        .await
        .unwrap_or_else(|_| Err("no answer within a minute".into()));
    let said = || {
        context
            .scope
            .log
            .last_lines()
            .map_or(String::new(), |line| format!(" ({line})"))
    };
    let (service, tools) = outcome.map_err(|cause| {
        format!(
            "the MCP server `{name}` did not start: {}{}",
            text::excerpt(&context.mask.text(&cause), 300),
            said()
        )
    })?;

    let names: Vec<&str> = tools.iter().map(|tool| &*tool.name).collect();
    let wanted: Vec<&str> = context
        .spec
        .allowed
        .iter()
        .filter_map(|allowed| allowed.strip_prefix(&name)?.strip_prefix("__"))
        .collect();
    if let Some(missing) = wanted
        .iter()
        .find(|tool| **tool != "*" && !names.contains(tool))
    {
        return Err(format!(
            "the MCP server `{name}` has no tool `{missing}`; {}",
            text::suggest(missing, &names)
        ));
    }
    let listed = tools
        .iter()
        .filter(|tool| wanted.contains(&"*") || wanted.contains(&&*tool.name))
        .map(|tool| {
            // Providers accept only these characters in a tool's name.
            let offered = format!("{name}__{}", tool.name)
                .chars()
                .take(64)
                .map(|c| {
                    if c.is_ascii_alphanumeric() || c == '-' {
                        c
                    } else {
                        '_'
                    }
                })
                .collect();
            let description = tool.description.as_deref().unwrap_or(&tool.name).to_owned();
            Listed {
                name: tool.name.to_string(),
                offer: ToolOffer {
                    name: offered,
                    description,
                    parameters: Value::Object((*tool.input_schema).clone()),
                },
                writes: tool
                    .annotations
                    .as_ref()
                    .and_then(|hints| hints.read_only_hint)
                    != Some(true),
            }
        });
    let listed = listed.collect();
    Ok((Connection(service), listed))
}

async fn start(
    context: &AgentContext<'_>,
    server: Server,
) -> Result<RunningService<RoleClient, ()>, String> {
    // The latest specification has no `initialize` request, and older servers require it.
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    let Some(program) = &server.command else {
        let header =
            |(name, value): (&String, &String)| Some((name.parse().ok()?, value.parse().ok()?));
        let headers = server
            .headers
            .iter()
            .map(header)
            .collect::<Option<_>>()
            .ok_or("one of its headers is not valid")?;
        // Sending a call again on a new session could repeat its effect.
        let config = StreamableHttpClientTransportConfig::with_uri(server.url.unwrap_or_default())
            .custom_headers(headers)
            .reinit_on_expired_session(false);
        return ()
            .serve_with_lifecycle(
                StreamableHttpClientTransport::with_client(
                    http::client_within_one_origin()?,
                    config,
                ),
                lifecycle,
            )
            .await
            .map_err(|error| error.to_string());
    };
    let mut launch = context.launch.clone();
    launch.cwd = context
        .guard
        .root
        .join(server.cwd.as_deref().unwrap_or_default());
    for (name, value) in &server.env {
        launch.set(name, value);
    }
    let mut command = launch.program(program)?;
    command.args(&server.args);
    let mut child =
        context
            .scope
            .spawn(command, std::process::Stdio::piped(), &context.scope.log)?;
    let (stdout, stdin) = child
        .stdout
        .take()
        .zip(child.stdin.take())
        .ok_or("it has no pipes")?;
    ().serve_with_lifecycle((stdout.take(MAX_STREAM), stdin), lifecycle)
        .await
        .map_err(|error| error.to_string())
}

impl Connection {
    pub(super) async fn call(&self, tool: &str, arguments: &Value) -> ToolOutput {
        let params = CallToolRequestParams::new(tool.to_owned())
            .with_arguments(arguments.as_object().cloned().unwrap_or_default());
        let result = self
            .0
            .call_tool(params)
            .await
            .map_err(|error| ToolError::Failed(error.to_string()))?;
        let part = |block| {
            let block = serde_json::to_value(block).unwrap_or_default();
            let text = block["text"]
                .as_str()
                .or(block["resource"]["text"].as_str())
                .or(block["uri"].as_str());
            text.map_or_else(
                || format!("[{} left out]", block["type"].as_str().unwrap_or("content")),
                Into::into,
            )
        };
        let mut parts: Vec<String> = result.content.iter().map(part).collect();
        if parts.is_empty() {
            parts.extend(result.structured_content.map(|value| value.to_string()));
        }
        if result.is_error == Some(true) {
            Err(ToolError::Failed(parts.join("\n")))
        } else {
            Ok(parts.join("\n"))
        }
    }
}
