//! Builds the command that starts Claude Code.

use super::account::{Account, CLAUDE_TOKEN, LoginSource};
use super::client::{PLACEHOLDER_KEY, Prepared, Provider, Start, bearer};
use super::logs;
use crate::agent::sandbox::Sandbox;
use crate::pipeline::Cause;
use crate::routine::HOOKS;
use crate::sys::files;
use crate::sys::process::Launch;
use serde_json::{Value, json};

const ADDRESS: &str = "https://api.anthropic.com";
const SERVED_PATHS: &[&str] = &["/v1/messages", "/v1/messages/count_tokens", "/v1/models"];
const API_KEY: &str = "ANTHROPIC_API_KEY";
const CUSTOM_HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

/// Prepares Claude Code's command. `dollars` is what the budgets have left.
pub fn prepare(start: &Start, dollars: Option<f64>) -> Result<Prepared, Cause> {
    let mut launch = start.launch(&["ANTHROPIC_", "CLAUDE_"])?;
    let mut arguments: Vec<String> = [
        "-p",
        "--output-format",
        "stream-json",
        "--verbose",
        "--include-partial-messages",
    ]
    .map(Into::into)
    .into();
    let mut add = |flag: &str, value: &str| arguments.extend([flag.into(), value.into()]);
    let mut model = start.model.map(String::from);
    let mut account_note = start.account.in_words();
    let mut folder = start.account.users_folder.clone();

    if let Some(sandbox) = start.context.sandbox {
        folder = sandbox.home().join(".claude");
        add("--permission-mode", "bypassPermissions");
        add("--settings", &settings_in_sandbox(start).to_string());
        add("--mcp-config", &write_mcp_servers(start, sandbox)?);
        arguments.push("--strict-mcp-config".into());
        let has_model = launch.env.iter().any(|(name, _)| name == "ANTHROPIC_MODEL");
        if model.is_none() && !has_model {
            model = users_settings(start.account)?["model"]
                .as_str()
                .map(Into::into);
        }
        enter_sandbox(start, sandbox, &mut launch, &mut account_note)?;
        let (from, to) = (
            folder.join("projects"),
            start.context.home.session_logs().join("claude-code"),
        );
        sandbox.when_closed(move || logs::keep(&from, &to));
    } else {
        add("--permission-mode", "acceptEdits");
        if start.context.spec.allows("run_shell") {
            add("--allowedTools", "Bash");
        }
        start.hand_over_account(&mut launch, key_variable(start.account.source));
    }
    let mut command = launch.program("claude")?;
    command
        .args(arguments)
        .args(model.iter().flat_map(|model| ["--model", model]));
    if let Some(dollars) = dollars {
        command.args(["--max-budget-usd", &format!("{dollars:.6}")]);
    }
    Ok(Prepared {
        command,
        logs: folder.join("projects"),
        account_note,
    })
}

fn key_variable(source: LoginSource) -> &'static str {
    match source {
        LoginSource::Login => CLAUDE_TOKEN,
        LoginSource::Key(name) => name,
        LoginSource::NoKey | LoginSource::NoneFound | LoginSource::LoginOutOfReach => API_KEY,
    }
}

/// Returns the settings for `--settings`, which override the project's.
fn settings_in_sandbox(start: &Start) -> Value {
    json!({
        "disableAllHooks": !start.context.spec.allows(HOOKS),
        // Claude Code's own sandbox cannot start inside apx's.
        "sandbox": { "enabled": false },
        // The preflight asks Anthropic about each host, but `hosts` already decides that.
        "skipWebFetchPreflight": true,
    })
}

/// Writes the MCP servers' settings to a file, and returns its path inside the sandbox. They hold
/// secrets, which other users could read if they were passed as an argument.
fn write_mcp_servers(start: &Start, sandbox: &Sandbox) -> Result<String, Cause> {
    let mut servers = serde_json::Map::new();
    for server in start.mcp_servers(sandbox)? {
        let settings = match &server.command {
            Some(command) => json!({ "command": command, "args": server.args, "env": server.env }),
            None => json!({ "type": "http", "url": server.url, "headers": server.headers }),
        };
        servers.insert(server.name, settings);
    }
    let json = json!({ "mcpServers": servers }).to_string();
    files::write_atomic(
        &sandbox.home().join(".mcp-servers.json"),
        json.as_bytes(),
        0o600,
    )?;
    Ok(sandbox
        .home_inside()
        .join(".mcp-servers.json")
        .display()
        .to_string())
}

fn enter_sandbox(
    start: &Start,
    sandbox: &Sandbox,
    launch: &mut Launch,
    account_note: &mut String,
) -> Result<(), Cause> {
    let account = start.account;
    launch.set(
        account.variables.folder,
        sandbox.home_inside().join(".claude"),
    );
    // Without this variable, Claude Code does not let root skip the permission prompts.
    launch.set("IS_SANDBOX", "1");
    launch.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let (provider, variable) = match provider_in_settings(account)? {
        Some(provider) => {
            *account_note = provider.note_from_settings();
            (provider, API_KEY)
        }
        None if account.source == LoginSource::NoneFound => return Ok(()),
        None => (provider_of(start), key_variable(account.source)),
    };
    launch.set(
        account.variables.address,
        sandbox.serve_model(provider.upstream(SERVED_PATHS)?),
    );
    launch.set(variable, PLACEHOLDER_KEY);
    Ok(())
}

fn provider_of(start: &Start) -> Provider {
    let account = start.account;
    let mut headers = Vec::from_iter(
        account
            .secret
            .as_ref()
            .map(|secret| key_header(key_variable(account.source), secret)),
    );
    if account.address.is_some() {
        headers.extend(custom_headers(
            &start
                .context
                .settings
                .secrets
                .get(CUSTOM_HEADERS)
                .unwrap_or_default(),
        ));
    }
    Provider {
        address: account.address.clone().unwrap_or(ADDRESS.into()),
        headers,
    }
}

fn key_header(variable: &str, key: &str) -> (String, String) {
    if variable == API_KEY {
        ("x-api-key".into(), key.into())
    } else {
        bearer(key)
    }
}

fn custom_headers(lines: &str) -> Vec<(String, String)> {
    let pairs = lines.lines().filter_map(|line| line.split_once(':'));
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn users_settings(account: &Account) -> Result<Value, String> {
    let path = account.users_folder.join("settings.json");
    let text = files::read_optional(&path).map_err(|error| error.to_string())?;
    match text.as_deref().map(str::trim) {
        None | Some("") => Ok(Value::Null),
        Some(text) => serde_json::from_str(text)
            .map_err(|error| format!("{} is not JSON: {error}; fix it", path.display())),
    }
}

/// Returns the provider in the user's `settings.json`, if any. Claude Code prefers it to
/// environment variables, so it is where the user's requests normally go.
pub fn provider_in_settings(account: &Account) -> Result<Option<Provider>, String> {
    let settings = users_settings(account)?;
    let variable = |name: &str| {
        settings["env"][name]
            .as_str()
            .filter(|value| !value.is_empty())
    };
    let mut keys = account.variables.keys.iter();
    let mut headers = Vec::from_iter(keys.find_map(|name| Some(key_header(name, variable(name)?))));
    let address = variable(account.variables.address);
    if address.is_none() && headers.is_empty() {
        return Ok(None);
    }
    headers.extend(custom_headers(variable(CUSTOM_HEADERS).unwrap_or_default()));
    Ok(Some(Provider {
        address: address.unwrap_or(ADDRESS).into(),
        headers,
    }))
}
