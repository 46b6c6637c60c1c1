//! Chooses the account and the API address that a coding agent uses.
//!
//! An API key that is stored for apx's own calls must not move a subscriber to paid billing. A
//! custom address is used with its own key, so that no login is sent to a third party.

use crate::routine::{Routine, Runtime};
use crate::settings::config;
use crate::settings::home::{self, Home};
use crate::settings::secrets::Secrets;
use crate::sys::http;
use crate::text::shell_quote;
use std::path::{Path, PathBuf};

/// The variable for the token from `claude setup-token`, which uses a subscription and needs no
/// login file.
pub const CLAUDE_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";

/// The environment variables that configure a client's account.
pub struct Variables {
    pub folder: &'static str,
    default_folder: &'static str,
    pub address: &'static str,
    /// The variables that may hold an API key. If several are set, the first wins.
    pub keys: &'static [&'static str],
    /// The keys that belong to the machine's custom address, if both are stored.
    keys_of_address: &'static [&'static str],
}

const CLAUDE: Variables = Variables {
    folder: "CLAUDE_CONFIG_DIR",
    default_folder: ".claude",
    address: "ANTHROPIC_BASE_URL",
    keys: &["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"],
    keys_of_address: &["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"],
};

const CODEX: Variables = Variables {
    folder: "CODEX_HOME",
    default_folder: ".codex",
    address: "OPENAI_BASE_URL",
    keys: &["CODEX_API_KEY", "OPENAI_API_KEY"],
    keys_of_address: &["OPENAI_API_KEY"],
};

pub struct Account {
    pub variables: &'static Variables,
    /// The user's own settings folder for the client, such as `~/.claude`.
    pub users_folder: PathBuf,
    pub source: LoginSource,
    /// The value of the API key or login token.
    pub secret: Option<String>,
    /// A custom API address. `None` means the vendor's default.
    pub address: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoginSource {
    /// A subscription login. A sandbox uses only a login that was made for apx. Outside a sandbox,
    /// the user's own login works too.
    Login,
    /// The user has only their own login, which a sandbox never gets.
    LoginOutOfReach,
    /// The API key in the variable with this name.
    Key(&'static str),
    /// A custom address with no key, such as a local server.
    NoKey,
    NoneFound,
}

/// The credentials and addresses that the routine and this machine have for a client.
#[derive(Clone, Copy, Default)]
struct Found {
    /// The key that the routine lists or sets.
    chosen_key: Option<&'static str>,
    stored_key: Option<&'static str>,
    has_usable_login: bool,
    has_users_login: bool,
    /// The routine lists or sets the login's token.
    chooses_login: bool,
    routine_has_address: bool,
    machine_has_address: bool,
}

/// Picks the account. The order is the precedence: the routine's own choices, then a login, and
/// only then a stored key.
fn choose(found: Found) -> LoginSource {
    if let Some(key) = found.chosen_key {
        return LoginSource::Key(key);
    }
    let stored = found.stored_key.map(LoginSource::Key);
    if found.chooses_login {
        LoginSource::Login
    } else if found.routine_has_address {
        stored.unwrap_or(LoginSource::NoKey)
    } else if found.has_usable_login {
        LoginSource::Login
    } else if found.has_users_login {
        LoginSource::LoginOutOfReach
    } else if found.machine_has_address {
        stored.unwrap_or(LoginSource::NoKey)
    } else {
        stored.unwrap_or(LoginSource::NoneFound)
    }
}

impl Account {
    /// Chooses the account for `runtime`. Returns `None` if the runtime is a plain command.
    pub fn of(
        runtime: &Runtime,
        has_sandbox: bool,
        routine: &Routine,
        secrets: &Secrets,
        home: &Home,
    ) -> Option<Self> {
        let variables = match runtime {
            Runtime::ClaudeCode => &CLAUDE,
            Runtime::Codex => &CODEX,
            Runtime::Command(_) => return None,
        };
        let of_routine = |name: &str| {
            config::named(&routine.env, name)
                .filter(|value| !value.is_empty())
                .cloned()
        };
        let value = |name: &str| of_routine(name).or(secrets.get(name));
        let is_chosen = |name: &str| {
            of_routine(name).is_some() || routine.secrets.iter().any(|listed| listed == name)
        };
        let user_home = of_routine("HOME")
            .map(PathBuf::from)
            .or(home::user_home().ok())
            .unwrap_or_default();
        let chosen_folder = value(variables.folder).map(PathBuf::from);
        let users_folder = chosen_folder
            .clone()
            .unwrap_or_else(|| user_home.join(variables.default_folder));

        let is_claude = matches!(runtime, Runtime::ClaudeCode);
        let stored_key = variables
            .keys
            .iter()
            .copied()
            .find(|key| secrets.get(key).is_some());
        // A login file may hold just an API key. In a sandbox, that does not count as a login if a
        // stored key could be used instead.
        let is_a_login = |name: &str, field: &str| {
            let file = users_folder.join(name);
            if has_sandbox && stored_key.is_some() {
                has_field(&file, field)
            } else {
                file.exists()
            }
        };
        let (has_users_login, has_apx_login) = if is_claude {
            // On macOS the login itself is in the keychain, and only its account is in a file.
            let settings = chosen_folder.unwrap_or(user_home).join(".claude.json");
            let is_logged_in = is_a_login(".credentials.json", "claudeAiOauth")
                || has_field(&settings, "oauthAccount");
            (is_logged_in, value(CLAUDE_TOKEN).is_some())
        } else {
            (
                is_a_login("auth.json", "tokens"),
                has_sandbox && home.codex_login().join("auth.json").is_file(),
            )
        };
        let machine_address = secrets.get(variables.address);
        let source = choose(Found {
            chosen_key: variables.keys.iter().copied().find(|key| is_chosen(key)),
            stored_key,
            has_usable_login: has_apx_login || (has_users_login && !has_sandbox),
            has_users_login,
            chooses_login: is_claude && is_chosen(CLAUDE_TOKEN),
            routine_has_address: of_routine(variables.address).is_some(),
            machine_has_address: machine_address.is_some(),
        });

        let has_own_key = variables
            .keys_of_address
            .iter()
            .any(|key| secrets.get(key).is_some());
        let goes_with_it = |address: &String| match source {
            LoginSource::Key(key) => {
                !has_own_key
                    || (variables.keys_of_address.contains(&key) && of_routine(key).is_none())
            }
            LoginSource::Login => !has_own_key && http::is_loopback(address),
            LoginSource::NoKey => true,
            LoginSource::LoginOutOfReach | LoginSource::NoneFound => false,
        };
        Some(Self {
            variables,
            users_folder,
            source,
            secret: match source {
                LoginSource::Key(key) => value(key),
                LoginSource::Login if is_claude => value(CLAUDE_TOKEN),
                _ => None,
            },
            address: of_routine(variables.address).or(machine_address.filter(goes_with_it)),
        })
    }

    /// Whether the variable `name` configures the account, and so must not be passed on as it is.
    pub fn owns(&self, name: &str) -> bool {
        name == CLAUDE_TOKEN
            || name == self.variables.address
            || self.variables.keys.contains(&name)
    }

    /// Describes the account, for the step's record.
    pub fn in_words(&self) -> String {
        let place = self
            .address
            .as_deref()
            .and_then(|address| reqwest::Url::parse(address).ok());
        let place = place.map_or(String::new(), |url| {
            format!(", at {}", crate::agent::hosts::name_of(&url))
        });
        match self.source {
            LoginSource::Login => format!("it worked on your login{place}"),
            LoginSource::Key(name) => format!("it worked on the key {name}{place}"),
            LoginSource::NoKey => format!("it worked with no key{place}"),
            LoginSource::LoginOutOfReach | LoginSource::NoneFound => {
                "it was given no key, and no login was found".into()
            }
        }
    }

    /// Returns the instructions for giving the client an account in its sandbox.
    pub fn how_to_log_in(&self, home: &Home) -> String {
        let key = self.variables.keys[1];
        let command = if self.variables.folder == CLAUDE.folder {
            format!("claude setup-token && apx secret set {CLAUDE_TOKEN}")
        } else {
            let folder = shell_quote(&home.codex_login().to_string_lossy()).to_string();
            format!("mkdir -p {folder} && CODEX_HOME={folder} codex login")
        };
        if self.source == LoginSource::LoginOutOfReach {
            format!(
                "your own login stays out of its sandbox; give apx a login of its own with \
                 `{command}`, or to pay with a key, list {key} under `secrets`"
            )
        } else {
            format!("it has no login and no key; run `{command}`, or `apx secret set {key}`")
        }
    }
}

/// Whether a JSON file has this field. The value may be a credential, so it is never returned.
fn has_field(file: &Path, name: &str) -> bool {
    let json = std::fs::read(file)
        .ok()
        .and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
    json.is_some_and(|json| !json[name].is_null())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_pays_only_where_it_is_chosen_or_no_login_could() {
        let none = Found::default();
        let key = Found {
            stored_key: Some("KEY"),
            ..none
        };
        for (found, expected) in [
            (none, LoginSource::NoneFound),
            (key, LoginSource::Key("KEY")),
            (
                Found {
                    has_usable_login: true,
                    ..key
                },
                LoginSource::Login,
            ),
            (
                Found {
                    has_users_login: true,
                    ..none
                },
                LoginSource::LoginOutOfReach,
            ),
            (
                Found {
                    has_users_login: true,
                    ..key
                },
                LoginSource::LoginOutOfReach,
            ),
            (
                Found {
                    has_usable_login: true,
                    chosen_key: Some("KEY"),
                    ..key
                },
                LoginSource::Key("KEY"),
            ),
            (
                Found {
                    has_usable_login: true,
                    routine_has_address: true,
                    ..none
                },
                LoginSource::NoKey,
            ),
            (
                Found {
                    chooses_login: true,
                    routine_has_address: true,
                    ..key
                },
                LoginSource::Login,
            ),
            (
                Found {
                    machine_has_address: true,
                    ..none
                },
                LoginSource::NoKey,
            ),
        ] {
            assert_eq!(choose(found), expected);
        }
    }
}
