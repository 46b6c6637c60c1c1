//! Notes on what a sandbox denied its commands, so that the user knows what to allow.
//!
//! The proxy knows each host that it refused. A hidden path or local port simply does not exist in
//! the sandbox, so apx can detect those only in a command's own error message.

use super::Limits;
use super::mounts::Mounts;
use crate::agent::hosts;
use crate::text;
use std::path::Path;

/// The most notes that one step keeps about hosts, and likewise about paths and ports.
pub const MAX_NOTES: usize = 20;

const MISSING_FILE: &[&str] = &[
    "no such file",
    "not found",
    "enoent",
    "cannot find",
    "cannot open",
    "can't open",
    "can't cd",
    "does not exist",
    "permission denied",
    "not permitted",
    "directory nonexistent",
];
const READ_ONLY: &str = "read-only file system";
const NO_SERVER: &[&str] = &["refused", "failed to connect"];

pub fn of_host(host: &str) -> String {
    format!(
        "the sandbox refused {}; to allow it, add it to `hosts`",
        text::excerpt(host, 200)
    )
}

/// Returns a note for each denied path or port that `printed` mentions. `cwd` is the folder in
/// which the command started.
pub fn in_text(printed: &str, cwd: &Path, limits: &Limits, mounts: &Mounts) -> Vec<String> {
    let mut notes = Vec::new();
    for line in printed.lines().filter(|line| line.len() < 1000) {
        let lower = line.to_lowercase();
        if lower.contains(READ_ONLY) {
            let fix = if limits.workspace.is_some() {
                "it can write only its workspace and $APX_RUN_DIR"
            } else {
                "to let a check write, set `workspace: { apply: true }`"
            };
            notes.push(format!(
                "the sandbox refused a write ({}); {fix}",
                text::excerpt(line, 200)
            ));
        } else if MISSING_FILE.iter().any(|words| lower.contains(words)) {
            let kept_out = words_of(line).filter(|word| is_kept_out(word, cwd, limits, mounts));
            notes.extend(kept_out.map(|path| {
                format!("the sandbox does not show {path}; to allow it, add it to `read_paths`")
            }));
        } else if NO_SERVER.iter().any(|words| lower.contains(words)) {
            let server = local_server(&lower).filter(|server| !limits.hosts.contains(server));
            notes.extend(server.as_deref().map(of_local_server));
        }
    }
    notes
}

fn of_local_server(server: &str) -> String {
    format!(
        "nothing listens on {server} in the sandbox; for this machine's own server, add it to \
         `hosts`"
    )
}

fn words_of(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c));
    words.filter(|word| word.contains(['/', '.']) && word.contains(char::is_alphanumeric))
}

/// Whether `word` is a path that exists for the user but not in the sandbox.
fn is_kept_out(word: &str, cwd: &Path, limits: &Limits, mounts: &Mounts) -> bool {
    let path = cwd.join(word);
    if let Ok(inner) = path.strip_prefix(&limits.guard.root)
        && limits.workspace.is_some()
    {
        return !path.exists() && limits.guard.source.join(inner).exists();
    }
    let is_the_sandboxs_own = ["/dev", "/proc"].iter().any(|own| path.starts_with(own));
    !is_the_sandboxs_own && path.exists() && !mounts.shows(&crate::sys::files::real(&path))
}

/// Finds a loopback address in an error message. curl, Node.js and Go write it as `127.0.0.1 port
/// 80` or `localhost:80`.
fn local_server(line: &str) -> Option<String> {
    hosts::LOOPBACK.iter().find_map(|host| {
        let (_, rest) = line.split_once(host)?;
        let rest = rest.strip_prefix(':').or(rest.strip_prefix(" port "))?;
        let port: u16 = rest
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()?;
        Some(format!("{host}:{port}"))
    })
}
