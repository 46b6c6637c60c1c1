//! Which account a coding agent works on. A key that is stored for apx's own calls must not move
//! someone with a subscription to paid billing.

use std::path::PathBuf;

use crate::routine::{Routine, Runtime};
use crate::settings::secrets::Secrets;
use crate::settings::{config, home};

pub struct Account {
    /// The client's own folder.
    pub client_home: PathBuf,
    /// The variables that may hold its key. The client is given it in the first.
    pub keys: &'static [&'static str],
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Login,
    /// The key that has this name here.
    Key(&'static str),
    /// The client's own settings may yet name one.
    NoneFound,
}

impl Account {
    /// `None` for a runtime that is a command.
    pub fn of(runtime: &Runtime, routine: &Routine, secrets: &Secrets) -> Option<Self> {
        let (folder_variable, folder, keys): (_, _, &[&'static str]) = match runtime {
            Runtime::ClaudeCode => ("CLAUDE_CONFIG_DIR", ".claude", &["ANTHROPIC_API_KEY"]),
            Runtime::Codex => ("CODEX_HOME", ".codex", &["CODEX_API_KEY", "OPENAI_API_KEY"]),
            Runtime::Command(_) => return None,
        };
        let value = |name: &str| {
            config::named(&routine.env, name)
                .cloned()
                .or(secrets.get(name))
        };
        let user_home = config::named(&routine.env, "HOME")
            .map(PathBuf::from)
            .or(home::user_home().ok())
            .unwrap_or_default();
        let chosen = value(folder_variable).map(PathBuf::from);
        let client_home = chosen.clone().unwrap_or_else(|| user_home.join(folder));
        let is_logged_in = match runtime {
            Runtime::Codex => client_home.join("auth.json").exists(),
            // On macOS the login itself is in the keychain, and only its account is in a file.
            _ => {
                client_home.join(".credentials.json").exists()
                    || value("CLAUDE_CODE_OAUTH_TOKEN").is_some()
                    || std::fs::read_to_string(chosen.unwrap_or(user_home).join(".claude.json"))
                        .is_ok_and(|settings| settings.contains("\"oauthAccount\""))
            }
        };
        let is_chosen = |key: &&&str| {
            routine.secrets.iter().any(|listed| listed == **key)
                || config::named(&routine.env, key).is_some()
        };
        let source = match (
            keys.iter().find(is_chosen),
            keys.iter().find(|key| value(key).is_some()),
        ) {
            (Some(key), _) => Source::Key(key),
            _ if is_logged_in => Source::Login,
            (_, Some(key)) => Source::Key(key),
            _ => Source::NoneFound,
        };
        Some(Self {
            client_home,
            keys,
            source,
        })
    }

    /// Whether a variable of this name must not simply be passed on to the client.
    pub fn withholds(&self, name: &str) -> bool {
        name == self.keys[0] || (self.source == Source::Login && self.keys.contains(&name))
    }

    /// For the step's record.
    pub fn in_words(&self) -> String {
        match self.source {
            Source::Login => "it worked on your login".into(),
            Source::Key(name) => format!("it was given the key {name}"),
            Source::NoneFound => "it was given no key, and no login was found".into(),
        }
    }
}
