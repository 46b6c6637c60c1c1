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

/// A hash of an id. There may be a million ids, and they are only ever compared.
pub type Key = u64;

pub fn key(id: impl Hash) -> Key {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    hasher.finish()
}

pub type Name = Rc<String>;
const MAX_NAME: usize = 100;

/// The result of parsing one line.
#[derive(PartialEq)]
pub enum Reading {
    Understood,
    UnknownType,
    Damaged,
}

/// How far an agent is with its user's current request.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum TurnState {
    #[default]
    Over,
    Open,
    /// The agent is asking the user a question, through the tool call with this key.
    Asking(Key),
}

/// One reply of a model, or what one line says of it.
pub struct ModelCall {
    pub key: Key,
    pub model: Option<Name>,
    pub tokens: Tokens,
    /// Whether the usage is final. If not, the output count is only a lower bound.
    pub is_final: bool,
    /// Whether the line attributes the call to another agent.
    pub is_foreign: bool,
}

pub struct Log {
    pub client: Client,
    pub created: Option<SystemTime>,
    /// The first timestamp in the log. A line that appears in two logs belongs to the older one.
    pub begun: Option<Timestamp>,
    /// The agent's id. Several logs may share one.
    pub id: String,
    pub parent: Option<String>,
    /// The parent's tool call that started this agent.
    pub started_by: Option<Key>,
    /// The agent whose history this log starts with, if nothing marks where the copy ends.
    pub replays: Option<String>,
    pub folder: Option<String>,
    pub version: Option<String>,
    pub model: Option<Name>,
    pub started_at: Option<Timestamp>,
    pub last_at: Option<Timestamp>,
    /// When the agent last asked its user a question.
    pub asked_at: Option<Timestamp>,
    pub turn: TurnState,
    /// Whether the client has marked the agent as finished, whatever its last line says.
    pub is_finished: bool,
    /// Whether some line could not be read.
    pub has_gaps: bool,
    pub calls: Vec<ModelCall>,
    /// Calls that are known only from a running total. The total is their key, so two agents' keys
    /// can collide.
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
            asked_at: None,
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

    /// Interns the name of a tool or a model.
    pub fn name(&mut self, name: String) -> Name {
        self.names
            .entry(name)
            .or_insert_with_key(|name| label(name).into())
            .clone()
    }

    /// Widens the log's time range to include `at`. Lines are not always in time order.
    pub fn note_activity(&mut self, at: Option<Timestamp>) {
        self.started_at = self.started_at.into_iter().chain(at).min();
        self.last_at = self.last_at.max(at);
    }

    /// Records the first working folder. Only its last path component is kept.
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

    pub fn note_question(&mut self, call: Key) {
        self.turn = TurnState::Asking(call);
        self.asked_at = self.last_at;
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

/// Classifies a line that did not parse. If its type is not in `read`, it may have any shape, so it
/// is unknown rather than damaged.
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
