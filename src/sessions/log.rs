//! What is kept of one log file, whichever client wrote it.

use super::Client;
use super::find::Found;
use crate::model::Tokens;
use crate::text;
use jiff::Timestamp;
use serde::Deserialize;
use std::collections::HashMap;
use std::hash::DefaultHasher;
use std::hash::Hash;
use std::hash::Hasher;
use std::rc::Rc;
use std::time::SystemTime;

/// A digest of an id. There may be a million, and they are only ever compared.
pub type Key = u64;

pub fn key(id: impl Hash) -> Key {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    hasher.finish()
}

pub type Name = Rc<String>;
const MAX_NAME: usize = 100;

/// What a client's reader made of a line.
#[derive(PartialEq)]
pub enum Reading {
    Understood,
    UnknownType,
    Damaged,
}

/// Where an agent stands in its user's request.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum TurnState {
    #[default]
    Over,
    Open,
    /// This tool call asks the user a question.
    Asking(Key),
}

/// One reply of a model, or what one line says of it.
pub struct ModelCall {
    pub key: Key,
    pub model: Option<Name>,
    pub tokens: Tokens,
    /// Otherwise its output is only a lower bound.
    pub is_final: bool,
    /// Its line says that it is another agent's.
    pub is_foreign: bool,
}

pub struct Log {
    pub client: Client,
    pub created: Option<SystemTime>,
    /// The time of its first line that has one. Of two copies of a line, the older log has its own.
    pub begun: Option<Timestamp>,
    /// Several logs may have one id.
    pub id: String,
    pub parent: Option<String>,
    /// The parent's tool call that started it.
    pub started_by: Option<Key>,
    /// The agent whose history it begins with, if nothing marks where that ends.
    pub replays: Option<String>,
    pub folder: Option<String>,
    pub version: Option<String>,
    pub model: Option<Name>,
    pub started_at: Option<Timestamp>,
    pub last_at: Option<Timestamp>,
    pub turn: TurnState,
    /// Its client has said that it is over, whatever its last line.
    pub is_finished: bool,
    /// A line of it could not be read.
    pub has_gaps: bool,
    pub calls: Vec<ModelCall>,
    /// Calls that are known only from a running total, which is their key. Two agents can have the
    /// same totals.
    pub unnamed_calls: Vec<ModelCall>,
    pub tools: Vec<(Key, Name)>,
    pub finished_turns: Vec<Key>,
    /// The tool calls that start a sub-agent, and when each was answered.
    pub delegations: HashMap<Key, Option<Timestamp>>,
    names: HashMap<String, Name>,
}

impl Log {
    pub fn new(found: &Found) -> Self {
        let name = found.path.file_name().unwrap_or_default().to_string_lossy();
        Self {
            client: found.client,
            created: found.created,
            begun: None,
            id: label(name.trim_end_matches(".zst").trim_end_matches(".jsonl")),
            parent: None,
            started_by: None,
            replays: None,
            folder: None,
            version: None,
            model: None,
            started_at: None,
            last_at: None,
            turn: TurnState::Over,
            is_finished: false,
            has_gaps: false,
            calls: Vec::new(),
            unnamed_calls: Vec::new(),
            tools: Vec::new(),
            finished_turns: Vec::new(),
            delegations: HashMap::new(),
            names: HashMap::new(),
        }
    }

    /// The one copy of a tool's or a model's name.
    pub fn name(&mut self, name: String) -> Name {
        self.names
            .entry(name)
            .or_insert_with_key(|name| label(name).into())
            .clone()
    }

    /// Lines are not always in the order of their times.
    pub fn note_activity(&mut self, at: Option<Timestamp>) {
        self.started_at = self.started_at.into_iter().chain(at).min();
        self.last_at = self.last_at.max(at);
    }

    /// Keeps only the folder's own name.
    pub fn note_folder(&mut self, cwd: Option<&str>) {
        if self.folder.is_none() {
            self.folder = cwd
                .and_then(|cwd| cwd.rsplit(['/', '\\']).find(|name| !name.is_empty()))
                .map(label);
        }
    }

    pub fn add_call(&mut self, call: ModelCall) {
        match self.calls.last_mut().filter(|last| last.key == call.key) {
            Some(last) => {
                last.is_final |= call.is_final;
                if call.tokens.output >= last.tokens.output {
                    last.tokens = call.tokens;
                }
            }
            None => self.calls.push(call),
        }
    }

    pub fn note_work(&mut self) {
        if self.turn == TurnState::Over {
            self.turn = TurnState::Open;
        }
    }

    pub fn note_result(&mut self, call: Key) {
        if self.turn == TurnState::Asking(call) {
            self.turn = TurnState::Open;
        }
    }
}

pub fn label(text: &str) -> String {
    text::excerpt(text, MAX_NAME)
}

/// Why a line did not parse. One of a type that is not `read` may have any shape.
pub fn why_unread(line: &[u8], read: &[&str]) -> Reading {
    #[derive(Deserialize)]
    struct Typed {
        r#type: String,
    }
    match serde_json::from_slice::<Typed>(line) {
        Ok(line) if !read.contains(&&*line.r#type) => Reading::UnknownType,
        _ => Reading::Damaged,
    }
}
