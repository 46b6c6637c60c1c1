//! Follows a running coding agent's session logs. Its event stream reports sub-agents' usage only
//! at the end, or never, so budgets are enforced from these logs.

use crate::model::{self, MAX_RESPONSE, Tokens};
use crate::sys::{clock, files, tree};
use jiff::SignedDuration;
use rustix::fs::OFlags;
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// How long logs are kept. This matches Claude Code's own retention.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Follows the logs of one session and of its sub-agents.
#[derive(Clone)]
pub struct SessionLogs {
    folder: PathBuf,
    session: Session,
    /// How much of each file has been read.
    offsets: HashMap<PathBuf, u64>,
}

#[derive(Clone)]
enum Session {
    Claude {
        id: String,
    },
    Codex {
        /// The thread ids of the session and of the sub-agents found so far.
        threads: HashSet<String>,
        /// Codex keeps one log folder per day. This is the earliest that can hold this session.
        first_day: PathBuf,
    },
}

impl SessionLogs {
    pub fn of_claude(folder: &Path, id: &str) -> Self {
        Self::new(folder, Session::Claude { id: id.into() })
    }

    pub fn of_codex(folder: &Path, thread: &str) -> Self {
        let yesterday = clock::now() - SignedDuration::from_hours(24);
        let first_day = yesterday.strftime("%Y/%m/%d").to_string().into();
        Self::new(
            folder,
            Session::Codex {
                threads: HashSet::from([thread.into()]),
                first_day,
            },
        )
    }

    fn new(folder: &Path, session: Session) -> Self {
        Self {
            folder: folder.into(),
            session,
            offsets: HashMap::new(),
        }
    }

    /// Reads the lines added since the last call, and returns their usage by reply id.
    pub fn read_on(&mut self) -> Vec<(String, Tokens)> {
        let mut found = Vec::new();
        for path in self.files() {
            // If a log cannot be read now, the next call tries again.
            let _ = read_lines(
                &path,
                self.offsets.entry(path.clone()).or_default(),
                &mut |line| {
                    found.extend(usage_in(&line));
                    true
                },
            );
        }
        found
    }

    fn files(&mut self) -> Vec<PathBuf> {
        match &mut self.session {
            Session::Claude { id } => {
                let projects = std::fs::read_dir(&self.folder)
                    .into_iter()
                    .flatten()
                    .flatten();
                projects
                    .flat_map(|project| {
                        logs_under(&project.path().join(&id).join("subagents"), Path::new(""))
                    })
                    .collect()
            }
            Session::Codex { threads, first_day } => {
                let mut files = logs_under(&self.folder, first_day);
                files.retain(|path| self.offsets.contains_key(path) || joins(path, threads));
                files
            }
        }
    }
}

/// Lists the `.jsonl` files in name order, skipping subfolders that sort before `first`.
fn logs_under(folder: &Path, first: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    tree::walk(folder, Path::new(""), &mut |path, metadata| {
        if metadata.is_file()
            && path
                .extension()
                .is_some_and(|extension| extension == "jsonl")
        {
            files.push(folder.join(path));
        }
        first.starts_with(path) || path >= first
    });
    files
}

/// Whether a Codex log belongs to one of `threads` or to a sub-agent of one. If so, its thread is
/// added to `threads`.
fn joins(path: &Path, threads: &mut HashSet<String>) -> bool {
    let mut header = Value::Null;
    let _ = read_lines(path, &mut 0, &mut |mut line| {
        header = line.get_mut("payload").map(Value::take).unwrap_or_default();
        false
    });
    let ids = [
        &header["id"],
        &header["parent_thread_id"],
        &header["source"]["subagent"]["thread_spawn"]["parent_thread_id"],
    ];
    let is_of_the_session = ids
        .iter()
        .filter_map(|id| id.as_str())
        .any(|id| threads.contains(id));
    if is_of_the_session {
        threads.extend(header["id"].as_str().map(Into::into));
    }
    is_of_the_session
}

fn usage_in(line: &Value) -> Option<(String, Tokens)> {
    if line["type"] == "token_usage_record" {
        let record = &line["payload"];
        return Some((
            record["response_id"].as_str()?.into(),
            codex_tokens(&record["usage"])?,
        ));
    }
    let message = &line["message"];
    Some((
        message["id"].as_str()?.into(),
        model::anthropic_tokens(&message["usage"])?,
    ))
}

pub fn codex_tokens(usage: &Value) -> Option<Tokens> {
    let tokens = Tokens::read(usage, &["input_tokens"], &["output_tokens"])?;
    Some(tokens.with_cache(
        &usage["cached_input_tokens"],
        &usage["cache_write_input_tokens"],
    ))
}

/// Reads whole lines from `offset` and advances it, until `visit` returns false.
fn read_lines(
    path: &Path,
    offset: &mut u64,
    visit: &mut impl FnMut(Value) -> bool,
) -> std::io::Result<()> {
    // The agent may have put a link or a pipe in the file's place.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let mut file = BufReader::new(
        File::options()
            .read(true)
            .custom_flags(flags.bits() as i32)
            .open(path)?,
    );
    file.seek(SeekFrom::Start(*offset))?;
    loop {
        let mut line = Vec::new();
        let length = (&mut file)
            .take(MAX_RESPONSE as u64)
            .read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") && length < MAX_RESPONSE {
            return Ok(());
        }
        *offset += length as u64;
        if !visit(serde_json::from_slice(&line).unwrap_or_default()) {
            return Ok(());
        }
    }
}

/// Moves a sandbox's logs to where `apx sessions` finds them, and removes old ones there.
pub fn keep(from: &Path, to: &Path) {
    // If the agent made `from` a symlink, following it could move the user's own files.
    if files::real(from) != from {
        return;
    }
    for log in logs_under(from, Path::new("")) {
        let kept = to.join(log.strip_prefix(from).unwrap_or(&log));
        if files::private_dir(kept.parent().unwrap_or(to)).is_ok() {
            let _ = std::fs::rename(&log, kept);
        }
    }
    let oldest = (clock::now() - KEPT_FOR).as_second();
    tree::walk(to, Path::new(""), &mut |path, metadata| {
        if metadata.mtime() < oldest {
            let _ =
                std::fs::remove_file(to.join(path)).or_else(|_| std::fs::remove_dir(to.join(path)));
        }
        true
    });
}
