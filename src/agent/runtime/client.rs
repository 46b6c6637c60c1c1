//! What Claude Code and Codex have in common when apx starts one.

use super::account::{Account, LoginSource};
use crate::agent::AgentContext;
use crate::agent::mcp::{self, Server};
use crate::agent::sandbox::{Sandbox, Upstream};
use crate::routine::Routine;
use crate::settings::secrets::is_named_like_a_secret;
use crate::sys::http::PROXY_VARIABLES;
use crate::sys::process::Launch;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use std::path::PathBuf;
use std::process::Command;

/// A dummy API key. The gateway replaces it with the real one.
pub const PLACEHOLDER_KEY: &str = "apx-has-the-key";

/// Returns the proxy and certificate variables that a coding agent needs to reach its vendor. A
/// sandbox sets its own proxy.
pub fn network_variables() -> impl Iterator<Item = &'static str> {
    PROXY_VARIABLES
        .iter()
        .copied()
        .chain(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
}

/// The inputs for starting a client once.
pub struct Start<'a> {
    pub context: &'a AgentContext<'a>,
    pub routine: &'a Routine,
    pub account: &'a Account,
    pub model: Option<&'a str>,
}

pub struct Prepared {
    pub command: Command,
    /// The folder of the client's session logs, as a path outside the sandbox.
    pub logs: PathBuf,
    /// Describes the account in use, for the step's record.
    pub account_note: String,
}

/// The address and headers of a model's API, from the user's client settings or their account.
pub struct Provider {
    pub address: String,
    pub headers: Vec<(String, String)>,
}

impl Provider {
    pub fn upstream(&self, paths: &'static [&'static str]) -> Result<Upstream, String> {
        let address = self
            .address
            .parse()
            .map_err(|error| format!("the address of its model is not valid: {error}"))?;
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let header = HeaderName::try_from(name.trim())
                .ok()
                .zip(HeaderValue::try_from(value.trim()).ok());
            let (name, value) =
                header.ok_or_else(|| format!("its key or header `{name}` is not valid"))?;
            headers.insert(name, value);
        }
        Ok(Upstream {
            address,
            headers,
            paths,
        })
    }

    pub fn note_from_settings(&self) -> String {
        let url = reqwest::Url::parse(&self.address).ok();
        let host = url
            .map(|url| crate::agent::hosts::name_of(&url))
            .unwrap_or_default();
        format!("it worked at {host}, which your own settings of the client name")
    }
}

pub fn bearer(key: &str) -> (String, String) {
    ("authorization".into(), format!("Bearer {key}"))
}

impl Start<'_> {
    /// Builds the client's environment: the routine's secrets, and the variables that start with
    /// one of `prefixes`. The account's variables are left out. In a sandbox, so is any inherited
    /// variable that may be a secret.
    pub fn launch(&self, prefixes: &[&str]) -> Result<Launch, String> {
        let Self {
            context, account, ..
        } = self;
        let secrets = &context.settings.secrets;
        let is_passed_on = |name: &String| {
            let is_the_clients = prefixes.iter().any(|prefix| name.starts_with(prefix));
            if context.sandbox.is_some() {
                // `TOKENS` names a limit, as in CLAUDE_CODE_MAX_OUTPUT_TOKENS, not a credential.
                let may_be_secret = is_named_like_a_secret(&name.replace("TOKENS", ""))
                    || name.ends_with("_HEADERS");
                return is_the_clients && !may_be_secret;
            }
            is_the_clients || network_variables().any(|needed| needed == name)
        };
        let known = std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .chain(secrets.stored().keys().cloned());
        let inherited = known
            .filter(is_passed_on)
            .filter_map(|name| Some((name.clone(), secrets.get(&name)?.into())));
        let mut launch = context.launch.clone();
        launch.env.splice(0..0, inherited);
        for name in &self.routine.secrets {
            launch.set(name, secrets.require(name)?);
        }
        launch.env.retain(|(name, _)| !account.owns(name));
        Ok(launch)
    }

    /// Passes the account's address and secret to a client that runs without a sandbox.
    /// `key_variable` is the variable from which it reads the key or token.
    pub fn hand_over_account(&self, launch: &mut Launch, key_variable: &str) {
        let account = self.account;
        if let Some(address) = &account.address {
            launch.set(account.variables.address, address);
        }
        match &account.secret {
            Some(secret) => launch.set(key_variable, secret),
            // Without a key, the client would send the user's login to the custom address.
            None if account.source == LoginSource::NoKey => {
                launch.set(key_variable, PLACEHOLDER_KEY)
            }
            None => {}
        }
    }

    /// Returns the MCP servers that the routine lists, and lets the sandbox reach the remote ones.
    /// Local ones run inside it.
    pub fn mcp_servers(&self, sandbox: &Sandbox) -> Result<Vec<Server>, String> {
        let context = self.context;
        let servers = mcp::servers(
            &context.project_root,
            &context.guard.root,
            context.spec,
            &context.settings.secrets,
        )?;
        for url in servers
            .iter()
            .filter_map(|server| reqwest::Url::parse(server.url.as_ref()?).ok())
        {
            let host = format!(
                "{}:{}",
                url.host_str().unwrap_or_default(),
                url.port_or_known_default().unwrap_or(0)
            );
            sandbox
                .allow_host(&host)
                .map_err(|error| error.to_string())?;
        }
        Ok(servers)
    }
}
