//! Detects the user field of a system crontab, which looks like the first word of a command.

use super::line::split_word;
use crate::sys::process::which;
use crate::text::shell;
use std::path::Path;

/// Accounts that a crontab from another machine is likely to name.
const USUAL: &str = "root nobody daemon www-data apache nginx http postgres mysql mail news \
                     backup list munin nagios git ubuntu pi admin deploy";
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Users {
    /// The account that apx runs as.
    pub own: String,
    known: Vec<String>,
}

#[derive(PartialEq)]
pub enum FirstWord {
    User,
    Program,
    /// The word is ambiguous. Either it is neither an account nor a program here and a command
    /// follows it, or it is both and an absolute path follows it.
    Doubtful,
}

impl Users {
    pub fn of_this_machine() -> Self {
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let accounts: Vec<Vec<&str>> = accounts
            .lines()
            .map(|line| line.split(':').collect())
            .collect();
        let uid = rustix::process::getuid().as_raw().to_string();
        let own = accounts
            .iter()
            .find(|fields| fields.get(2) == Some(&&*uid))
            .map(|fields| fields[0].to_owned());
        let own = own.or(std::env::var("USER").ok()).unwrap_or_default();
        let known = accounts
            .iter()
            .map(|fields| fields[0])
            .chain(USUAL.split(' '))
            .chain([&*own]);
        Self {
            known: known.map(Into::into).collect(),
            own,
        }
    }

    /// Guesses whether `rest` starts with a user or a program. `path` is the crontab's own PATH.
    pub fn first_word(&self, rest: &str, path: &str) -> FirstWord {
        let Some((word, command)) = split_word(rest) else {
            return FirstWord::Program;
        };
        let path = format!(
            "{path}:{}:{USUAL_PATH}",
            std::env::var("PATH").unwrap_or_default()
        );
        let runs = |word: &str| {
            shell::programs(word)
                .iter()
                .all(|name| which(name, path.as_ref(), Path::new("/")).is_some())
        };
        let is_name = word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let next = command.split_whitespace().next().unwrap_or_default();
        let is_command = next.starts_with(['/', '(', '[', '~', '$'])
            || next.starts_with("./")
            || (next.starts_with(char::is_alphabetic) && runs(next));
        match (
            self.known.iter().any(|user| user == word),
            !is_name || runs(word),
        ) {
            _ if next.starts_with(['-', '<', '>', '|']) => FirstWord::Program,
            (true, false) => FirstWord::User,
            (true, true) if next.starts_with('/') => FirstWord::Doubtful,
            (false, false) if is_command => FirstWord::Doubtful,
            _ => FirstWord::Program,
        }
    }
}
