//! Parses Claude Code's logs. A reply is written as one line per block, and each line repeats the
//! usage.

mod line;

use super::find::Found;
use super::log::{Log, ModelCall, Reading, TurnState, key, label, why_unread};
use jiff::Timestamp;
use line::{Block, Line, Message, Sidecar, TextKind};
use std::fs::File;
use std::io::BufReader;
use std::io::Read;
use std::path::Path;

const READ: &[&str] = &["user", "assistant"];
/// The known line types that are skipped. `progress` only repeats messages that are in a
/// sub-agent's own log.
const BOOKKEEPING: &[&str] = &[
    "ai-title",
    "api-request",
    "api-request-blob",
    "api-request-route",
    "api-request-shape",
    "atis-latch",
    "attachment",
    "cost-state",
    "custom-title",
    "file-history-snapshot",
    "last-prompt",
    "mode",
    "permission-mode",
    "progress",
    "queue-operation",
    "summary",
    "system",
    "tools-used",
];
const ENDINGS: &[&str] = &["end_turn", "stop_sequence", "max_tokens", "refusal"];
const QUESTIONS: &[&str] = &["AskUserQuestion", "ExitPlanMode"];
const DELEGATIONS: &[&str] = &["Agent", "Task"];
const MAX_SIDECAR: u64 = 1 << 20;

pub struct Parser {
    pub log: Log,
    /// The session's id. A sub-agent has the id of its lead, the top-level agent.
    session: Option<String>,
    agent: Option<String>,
    /// Leading lines older than this were copied from another session. A fork's log starts by
    /// queueing its own prompt, and the copied history follows.
    copied_before: Option<Timestamp>,
    /// Whether a prompt is still unanswered. A hook can make an agent continue after its reply,
    /// which must not count as a second request.
    has_prompt: bool,
}

impl Parser {
    pub fn new(found: &Found) -> Self {
        let log = Log::new(found);
        let agent = log.id.strip_prefix("agent-").map(String::from);
        Self {
            session: agent.is_none().then(|| log.id.clone()),
            agent,
            log,
            copied_before: None,
            has_prompt: false,
        }
    }

    /// Reads a sub-agent's sidecar file. Without one, the sub-agent is placed directly under its
    /// lead.
    pub fn read_sidecar(&mut self, log: &Path) {
        if self.agent.is_none() || self.log.is_finished {
            return;
        }
        let Some(session) = self.session.as_ref() else {
            return;
        };
        let read =
            |file: File| serde_json::from_reader(BufReader::new(file.take(MAX_SIDECAR))).ok();
        let Some(Sidecar {
            tool_use_id,
            parent_agent_id,
            finished,
        }) = File::open(log.with_extension("meta.json"))
            .ok()
            .and_then(read)
        else {
            return;
        };
        if let Some(parent) = parent_agent_id {
            self.log.parent = Some(format!("{session}/{}", label(&parent)));
        }
        self.log.started_by = tool_use_id.map(key);
        self.log.is_finished = finished == Some(true);
    }

    pub fn read(&mut self, bytes: &[u8]) -> Reading {
        let Ok(mut line) = serde_json::from_slice::<Line>(bytes) else {
            return why_unread(bytes, READ);
        };
        if self.log.begun.is_none() {
            self.log.begun = line.timestamp;
            self.copied_before = if line.r#type == "queue-operation" {
                line.timestamp
            } else {
                None
            };
        }
        if !READ.contains(&&*line.r#type) {
            return if BOOKKEEPING.contains(&&*line.r#type) {
                Reading::Understood
            } else {
                Reading::UnknownType
            };
        }
        let Some(message) = line.message.take() else {
            return Reading::Damaged;
        };
        if self.is_copied(&line) {
            return Reading::Understood;
        }
        self.note_identity(&line);
        self.log.note_activity(line.timestamp);
        // A sub-agent can be resumed, so after new activity its sidecar must be read again.
        self.log.is_finished = false;
        match &*line.r#type {
            "user" => self.user(&line, message),
            _ => self.assistant(&line, message),
        }
        Reading::Understood
    }

    fn is_copied(&self, line: &Line) -> bool {
        let is_older = line
            .timestamp
            .zip(self.copied_before)
            .is_some_and(|(at, begun)| at < begun);
        line.forked_from.is_some() || (is_older && self.log.started_at.is_none())
    }

    fn note_identity(&mut self, line: &Line) {
        if let (None, Some(agent), Some(session)) = (&self.session, &self.agent, &line.session_id) {
            let session = label(session);
            self.log.id = format!("{session}/{agent}");
            self.log.parent = Some(session.clone());
            self.session = Some(session);
        }
        self.log.note_folder(line.cwd.as_deref());
        if line.version.is_some() && line.version != self.log.version {
            self.log.version = line.version.as_deref().map(label);
        }
    }

    /// Whether this is a sub-agent's line in its lead's log, as older versions wrote them. Such
    /// lines do not affect the lead's turn.
    fn is_aside(&self, line: &Line) -> bool {
        self.agent.is_none() && line.is_sidechain == Some(true)
    }

    fn user(&mut self, line: &Line, message: Message) {
        let blocks = message.content.unwrap_or_default().0;
        let mut is_prompt = line.is_meta != Some(true) && line.is_compact_summary != Some(true);
        for call in blocks
            .iter()
            .filter_map(|block| block.tool_use_id.as_ref())
            .map(key)
        {
            is_prompt = false;
            self.log.note_result(call);
            self.log
                .delegations
                .entry(call)
                .and_modify(|answered| *answered = line.timestamp);
        }
        let has = |kind| blocks.iter().any(|block| block.text == Some(kind));
        if self.is_aside(line) {
            return;
        }
        if has(TextKind::Interrupt) {
            self.log.turn = TurnState::Over;
        } else if is_prompt {
            // A command does not open a turn yet, since the client may answer it without the model.
            self.has_prompt = true;
            if !has(TextKind::Markup) {
                self.log.turn = TurnState::Open;
            }
        }
    }

    fn assistant(&mut self, line: &Line, message: Message) {
        if message.model.as_deref() == Some("<synthetic>") {
            self.log.turn = TurnState::Over;
            return;
        }
        let call = key(message.id.as_ref().or(line.uuid.as_ref()));
        let model = message.model.map(|model| self.log.name(model));
        let is_aside = self.is_aside(line);
        self.log.add_call(ModelCall {
            key: call,
            model: model.clone(),
            tokens: message
                .usage
                .as_ref()
                .map(line::Usage::tokens)
                .unwrap_or_default(),
            is_final: message.stop_reason.is_some() && message.usage.is_some(),
            is_foreign: is_aside || (line.session_id.is_some() && line.session_id != self.session),
        });
        if !is_aside {
            self.log.model = model;
            self.log.note_work();
        }
        for block in message.content.unwrap_or_default().0 {
            self.tool(block);
        }
        if !is_aside
            && message
                .stop_reason
                .is_some_and(|reason| ENDINGS.contains(&&*reason))
        {
            self.log.turn = TurnState::Over;
            self.log
                .finished_turns
                .extend(self.has_prompt.then_some(call));
            self.has_prompt = false;
        }
    }

    fn tool(&mut self, block: Block) {
        let is_call = block.r#type.is_some_and(|kind| kind.ends_with("tool_use"));
        let (true, Some(call), Some(name)) = (is_call, block.id.map(key), block.name) else {
            return;
        };
        if QUESTIONS.contains(&&*name) {
            self.log.note_question(call);
        } else if DELEGATIONS.contains(&&*name) {
            self.log.delegations.entry(call).or_default();
        }
        let name = self.log.name(name);
        self.log.tools.push((call, name));
    }
}
