//! Builds the command that starts Codex.

use super::account::{Account, LoginSource};
use super::client::{Prepared, Provider, Start, bearer};
use super::logs;
use crate::agent::sandbox::Sandbox;
use crate::error::{At, Result};
use crate::pipeline::{Cause, CauseKind};
use crate::settings::secrets::Secrets;
use crate::sys::{files, tree};
use serde_json::{Value, json};
use std::fs::File;
use std::path::{Path, PathBuf};

const ADDRESS: &str = "https://api.openai.com/v1";
const SERVED_PATHS: &[&str] = &["/responses", "/responses/compact", "/models"];
/// The hosts that a subscription needs: one serves the model, and one refreshes the login.
const HOSTS_OF_A_LOGIN: &[&str] = &["chatgpt.com:443", "auth.openai.com:443"];
const LOGIN_FILE: &str = "auth.json";
/// The user's own settings that are copied into a sandbox.
const KEPT_SETTINGS: &[&str] = &["model", "model_reasoning_effort", "model_context_window"];

pub fn prepare(start: &Start) -> Result<Prepared, Cause> {
    let mut launch = start.launch(&["OPENAI_", "CODEX_"])?;
    let mut account_note = start.account.in_words();
    let (folder, own_sandbox) = if let Some(sandbox) = start.context.sandbox {
        let (folder, inside) = enter_sandbox(start, sandbox, &mut account_note)?;
        launch.set(start.account.variables.folder, inside);
        // Codex's own sandbox cannot start inside apx's.
        (folder, "danger-full-access")
    } else {
        start.hand_over_account(&mut launch, "CODEX_API_KEY");
        (start.account.users_folder.clone(), "workspace-write")
    };
    let mut command = launch.program("codex")?;
    command.args([
        "exec",
        "--json",
        "--sandbox",
        own_sandbox,
        "--skip-git-repo-check",
    ]);
    command
        .args(start.model.iter().flat_map(|model| ["--model", model]))
        .arg("-");
    Ok(Prepared {
        command,
        logs: folder.join("sessions"),
        account_note,
    })
}

/// Sets up Codex's home folder. Returns its path outside the sandbox and its path inside.
fn enter_sandbox(
    start: &Start,
    sandbox: &Sandbox,
    account_note: &mut String,
) -> Result<(PathBuf, PathBuf), Cause> {
    let Start {
        context, account, ..
    } = start;
    let mut settings = settings_in_sandbox(start, sandbox)?;
    let mut provider = provider_in_settings(account, &context.settings.secrets)?;
    if let Some(provider) = &provider {
        *account_note = provider.note_from_settings();
    } else if matches!(account.source, LoginSource::Key(_) | LoginSource::NoKey) {
        provider = Some(Provider {
            address: account.address.clone().unwrap_or(ADDRESS.into()),
            headers: Vec::from_iter(account.secret.as_deref().map(bearer)),
        });
    }
    let mut folders = (
        sandbox.home().join(".codex"),
        sandbox.home_inside().join(".codex"),
    );
    let mut turn = None;
    if let Some(provider) = provider {
        let gateway = sandbox.serve_model(provider.upstream(SERVED_PATHS)?);
        settings["model_provider"] = "apx".into();
        settings["model_providers"] = json!({ "apx": { "name": "apx", "base_url": gateway } });
    } else if account.source == LoginSource::Login {
        // Codex refreshes a login by replacing the file, so the whole folder must be writable.
        let folder = files::real(&context.home.codex_login());
        turn = Some(take_login(&folder)?);
        sandbox.allow_writing(&folder);
        HOSTS_OF_A_LOGIN
            .iter()
            .try_for_each(|host| sandbox.allow_host(host))?;
        folders = (folder.clone(), folder);
    } else {
        return Err(account.how_to_log_in(context.home).into());
    }
    let text = toml::to_string(&settings).map_err(|error| error.to_string())?;
    files::write_atomic(&folders.0.join("config.toml"), text.as_bytes(), 0o600)?;
    let (folder, kept) = (folders.0.clone(), context.home.session_logs().join("codex"));
    sandbox.when_closed(move || {
        logs::keep(&folder.join("sessions"), &kept);
        if turn.is_some() {
            let _ = leave_only_login(&folder);
        }
    });
    Ok(folders)
}

/// Locks the login, so that one step uses it at a time. A token can be refreshed only once.
fn take_login(folder: &Path) -> Result<File, Cause> {
    let path = folder.with_extension("lock");
    let turn = File::create(&path).at("create", &path)?;
    if turn.try_lock().is_err() {
        return Err(Cause::new(
            CauseKind::Shortage,
            "another run is working on the Codex login",
        ));
    }
    leave_only_login(folder)?;
    Ok(turn)
}

/// Removes everything but the login file, so that one agent cannot leave files that steer the next.
fn leave_only_login(folder: &Path) -> Result<()> {
    for entry in std::fs::read_dir(folder).at("list", folder)?.flatten() {
        let is_login =
            entry.file_name() == LOGIN_FILE && entry.file_type().is_ok_and(|kind| kind.is_file());
        if !is_login {
            tree::remove(&entry.path()).at("remove", entry.path())?;
        }
    }
    Ok(())
}

/// Builds Codex's settings for a sandbox. They mark no project as trusted, so Codex loads none of
/// the project's servers, rules or settings.
fn settings_in_sandbox(start: &Start, sandbox: &Sandbox) -> Result<Value, String> {
    let mut settings = json!({
    "cli_auth_credentials_store": "file",
    "check_for_update_on_startup": false,
    "analytics": { "enabled": false },
    "features": { "apps": false, "hooks": false, "plugins": false },
    });
    let users = users_settings(start.account)?;
    for name in KEPT_SETTINGS.iter().filter(|name| !users[**name].is_null()) {
        settings[*name] = users[*name].clone();
    }
    for server in start.mcp_servers(sandbox)? {
        let mut own = match &server.command {
            Some(command) => json!({ "command": command, "args": server.args, "env": server.env }),
            None => json!({ "url": server.url, "http_headers": server.headers }),
        };
        own["required"] = true.into();
        settings["mcp_servers"][&server.name] = own;
    }
    Ok(settings)
}

fn users_settings(account: &Account) -> Result<Value, String> {
    let path = account.users_folder.join("config.toml");
    let text = files::read_optional(&path).map_err(|error| error.to_string())?;
    let text = text.unwrap_or_default();
    toml::from_str(&text).map_err(|error| {
        // The error's own display quotes the line, which may hold a key.
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.unwrap_or_default().split('\n').count();
        format!("{}:{line}: {}; fix it", path.display(), error.message())
    })
}

/// Returns the provider that the user configured instead of OpenAI, if any. Their code must not be
/// sent to any other.
pub fn provider_in_settings(
    account: &Account,
    secrets: &Secrets,
) -> Result<Option<Provider>, String> {
    let settings = users_settings(account)?;
    let name = settings["model_provider"].as_str().unwrap_or("openai");
    let provider = &settings["model_providers"][name];
    let mut headers = Vec::new();
    let address = match (provider["base_url"].as_str(), name) {
        (Some(address), _) => address,
        (None, "ollama") => "http://localhost:11434/v1",
        (None, "lmstudio") => "http://localhost:1234/v1",
        (None, "openai") => match settings["openai_base_url"].as_str() {
            Some(address) if matches!(account.source, LoginSource::Key(_)) => {
                headers.extend(account.secret.as_deref().map(bearer));
                address
            }
            _ => return Ok(None),
        },
        (None, _) => {
            return Err(format!(
                "apx cannot reach Codex's provider `{name}` for a sandbox; give it a `base_url` \
                 in config.toml, or set `sandbox: off` under `spec`"
            ));
        }
    };
    let pairs = |table: &str| {
        let entries = provider[table].as_object().into_iter().flatten();
        Vec::from_iter(
            entries.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))),
        )
    };
    if let Some(variable) = provider["env_key"].as_str() {
        headers.push(bearer(&secrets.require(variable)?));
    }
    headers.extend(provider["experimental_bearer_token"].as_str().map(bearer));
    headers.extend(pairs("http_headers"));
    headers.extend(
        pairs("env_http_headers")
            .into_iter()
            .filter_map(|(name, variable)| Some((name, secrets.get(&variable)?))),
    );
    let mut address = reqwest::Url::parse(address).map_err(|error| {
        format!("the address of Codex's provider `{name}` is not valid: {error}")
    })?;
    for (name, value) in pairs("query_params") {
        address.query_pairs_mut().append_pair(&name, &value);
    }
    Ok(Some(Provider {
        address: address.into(),
        headers,
    }))
}
