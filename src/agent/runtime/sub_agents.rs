//! The usage of a running Claude Code's sub-agents. Its stream has their output only at the very
//! end, so this follows the logs of that one session.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::model::{self, MAX_RESPONSE, Tokens};
use crate::sys::tree;

#[derive(Clone)]
pub struct SubAgentLogs {
    projects: PathBuf,
    session: String,
    /// How much of each file has been read.
    offsets: HashMap<PathBuf, u64>,
}

#[derive(Deserialize)]
struct Line {
    message: Message,
}

#[derive(Deserialize)]
struct Message {
    id: String,
    usage: serde_json::Value,
}

impl SubAgentLogs {
    pub fn new(client_home: &Path, session: &str) -> Self {
        Self {
            projects: client_home.join("projects"),
            session: session.into(),
            offsets: HashMap::new(),
        }
    }

    /// The usage in each line that is new, by its message's id.
    pub fn read_on(&mut self) -> Vec<(String, Tokens)> {
        let mut files = Vec::new();
        for project in std::fs::read_dir(&self.projects)
            .into_iter()
            .flatten()
            .flatten()
        {
            let folder = project.path().join(&self.session).join("subagents");
            tree::walk(&folder, Path::new(""), &mut |path, metadata| {
                if metadata.is_file()
                    && path
                        .extension()
                        .is_some_and(|extension| extension == "jsonl")
                {
                    files.push(folder.join(path));
                }
                true
            });
        }
        let mut found = Vec::new();
        for path in files {
            // A log that cannot be read only delays the count until the stream's result.
            let _ = read_from(
                &path,
                self.offsets.entry(path.clone()).or_default(),
                &mut found,
            );
        }
        found
    }
}

fn read_from(
    path: &Path,
    offset: &mut u64,
    found: &mut Vec<(String, Tokens)>,
) -> std::io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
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
        if let Ok(Line { message }) = serde_json::from_slice(&line) {
            found
                .extend(model::anthropic_tokens(&message.usage).map(|tokens| (message.id, tokens)));
        }
    }
}
