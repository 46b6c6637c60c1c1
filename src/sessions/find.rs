//! Finds the clients' log files, without opening any.

use super::Client;
use crate::settings::home;
use crate::sys::files::Stamp;
use crate::sys::tree;
use jiff::Timestamp;
use rustix::fs::MetadataExt;
use std::collections::HashSet;
use std::path::Path;
use std::path::PathBuf;
use std::time::SystemTime;

pub struct Found {
    pub client: Client,
    pub path: PathBuf,
    pub stamp: Stamp,
    /// The creation time, if the file system records it.
    pub created: Option<SystemTime>,
}

/// Lists the logs that were modified at or after `since`.
pub fn logs(client: Client, since: Timestamp) -> Vec<Found> {
    let mut found = Vec::new();
    let mut names = HashSet::new();
    for folder in folders(client) {
        // The walk is in name order, so a plain log comes before its compressed copy.
        tree::walk_through_links(&folder, &mut |path, metadata| {
            let is_first_copy =
                log_name(client, path).is_some_and(|name| metadata.is_file() && names.insert(name));
            if is_first_copy && metadata.mtime() >= since.as_second() {
                found.push(Found {
                    client,
                    path: folder.join(path),
                    stamp: metadata.into(),
                    created: metadata.created().ok(),
                });
            }
        });
    }
    found
}

/// Returns the folders to search. If two hold the same log, the first wins.
fn folders(client: Client) -> Vec<PathBuf> {
    let (variable, defaults, inner): (_, &[&str], &[&str]) = match client {
        Client::ClaudeCode => (
            "CLAUDE_CONFIG_DIR",
            &[".claude", ".config/claude"],
            &["projects"],
        ),
        Client::Codex => (
            "CODEX_HOME",
            &[".codex"],
            &["sessions", "archived_sessions"],
        ),
    };
    let homes: Vec<PathBuf> = match std::env::var_os(variable).filter(|home| !home.is_empty()) {
        Some(chosen) => vec![chosen.into()],
        None => defaults
            .iter()
            .filter_map(|name| Some(home::user_home().ok()?.join(name)))
            .collect(),
    };
    let of_sandboxes = home::Home::from_env().map(|home| home.session_logs().join(client.as_str()));
    homes
        .iter()
        .flat_map(|home| inner.iter().map(|name| home.join(name)))
        .chain(of_sandboxes)
        .collect()
}

/// Returns a name that is the same for all copies of a log, or `None` if the file is not a log.
fn log_name(client: Client, path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    match client {
        Client::ClaudeCode => {
            let is_an_agents = path.iter().count() == 2 || name.starts_with("agent-");
            (is_an_agents && name.ends_with(".jsonl")).then(|| path.display().to_string())
        }
        Client::Codex => {
            let plain = name.strip_suffix(".zst").unwrap_or(name);
            (plain.starts_with("rollout-") && plain.ends_with(".jsonl")).then(|| plain.into())
        }
    }
}
