//! Parses Codex's logs. The log of a sub-agent or a fork may start with a copy of its parent's
//! history.

mod line;

use super::find::Found;
use super::log::{Key, Log, ModelCall, Reading, TurnState, key, label, why_unread};
use crate::model::Tokens;
use line::{Line, Payload, Source, Totals};

const READ: &[&str] = &[
    "session_meta",
    "turn_context",
    "response_item",
    "event_msg",
    "token_usage_record",
];
const BOOKKEEPING: &[&str] = &["compacted", "world_state"];
const QUESTION: &str = "request_user_input";

pub struct Parser {
    pub log: Log,
    has_header: bool,
    /// Lines with a lower ordinal than this were copied from the parent.
    own_from: Option<u64>,
    /// Whether the log has usage records for single replies. From then on, running totals are
    /// ignored.
    has_records: bool,
    total: Option<Tokens>,
    /// Whether the last entry of `unnamed_calls` belongs to the current turn.
    has_total_in_turn: bool,
}

impl Parser {
    pub fn new(found: &Found) -> Self {
        Self {
            log: Log::new(found),
            has_header: false,
            own_from: None,
            has_records: false,
            total: None,
            has_total_in_turn: false,
        }
    }

    pub fn read(&mut self, bytes: &[u8]) -> Reading {
        let Ok(Line {
            r#type,
            timestamp,
            ordinal,
            payload,
        }) = serde_json::from_slice(bytes)
        else {
            return why_unread(bytes, READ);
        };
        if !READ.contains(&&*r#type) {
            return if BOOKKEEPING.contains(&&*r#type) {
                Reading::Understood
            } else {
                Reading::UnknownType
            };
        }
        if ordinal
            .zip(self.own_from)
            .is_some_and(|(ordinal, own_from)| ordinal < own_from)
        {
            return Reading::Understood;
        }
        self.log.begun = self.log.begun.or(timestamp);
        self.log.note_activity(timestamp);
        // A fallback key for an entry that has no id of its own.
        let place = || key((timestamp, bytes));
        match &*r#type {
            "session_meta" => self.header(payload),
            "turn_context" => self.log.model = payload.model.map(|model| self.log.name(model)),
            "token_usage_record" => self.record(payload, place),
            "response_item" => self.item(payload, place),
            _ => self.event(payload, place),
        }
        Reading::Understood
    }

    /// Handles a `session_meta` line. The first describes this log. A later one was copied with the
    /// parent's history.
    fn header(&mut self, header: Payload) {
        let id = header.id.as_deref().map(label);
        if self.has_header {
            if self.own_from.is_none() && self.log.replays.is_none() {
                self.log.replays = id.filter(|id| *id != self.log.id);
            }
            return;
        }
        self.has_header = true;
        if let Some(id) = id {
            self.log.id = id;
        }
        self.log.note_folder(header.cwd.as_deref());
        self.log.version = header.cli_version.as_deref().map(label);
        let spawner = match header.source {
            Some(Source::SubAgent { subagent }) => Some(subagent.thread_spawn.parent_thread_id),
            _ => None,
        };
        self.log.parent = header.parent_thread_id.or(spawner).as_deref().map(label);
        self.own_from = header.subagent_history_start_ordinal;
        if self.own_from.is_none() && header.history_base.is_none() {
            self.log.replays = header.forked_from_id.as_deref().map(label);
        }
    }

    fn record(&mut self, record: Payload, place: impl Fn() -> Key) {
        let Some(tokens) = record.usage.map(|usage| usage.tokens()) else {
            return;
        };
        if !self.has_records && self.has_total_in_turn {
            // A running total may already have counted this same reply.
            self.log.unnamed_calls.pop_if(|last| {
                (last.tokens.input, last.tokens.output) == (tokens.input, tokens.output)
            });
        }
        self.has_records = true;
        if record.thread_id.is_some_and(|thread| thread != self.log.id) {
            return;
        }
        let model = record
            .model
            .map(|model| self.log.name(model))
            .or(self.log.model.clone());
        self.log.add_call(ModelCall {
            key: record.response_id.map_or_else(place, key),
            model,
            tokens,
            is_final: true,
            is_foreign: false,
        });
    }

    fn item(&mut self, item: Payload, place: impl Fn() -> Key) {
        let kind = item.r#type.unwrap_or_default();
        let call = item.call_id.or(item.id).map(key);
        if let Some(tool) = kind.strip_suffix("_call") {
            let call = call.unwrap_or_else(place);
            let name = self.log.name(item.name.unwrap_or(tool.into()));
            if *name == QUESTION {
                self.log.note_question(call);
            }
            self.log.tools.push((call, name));
        } else if let Some(call) = call
            && kind.ends_with("_output")
        {
            self.log.note_result(call);
        }
    }

    fn event(&mut self, event: Payload, place: impl Fn() -> Key) {
        match (event.r#type.as_deref().unwrap_or_default(), event.info) {
            ("task_started" | "turn_started", _) => {
                self.log.turn = TurnState::Open;
                self.has_total_in_turn = false;
            }
            ("task_complete" | "turn_complete", _) => {
                self.log.turn = TurnState::Over;
                self.log
                    .finished_turns
                    .push(event.turn_id.map_or_else(place, key));
            }
            ("turn_aborted", _) => self.log.turn = TurnState::Over,
            ("token_count", Some(totals)) if !self.has_records => self.running_total(totals),
            _ => {}
        }
    }

    fn running_total(&mut self, totals: Totals) {
        let Some(total) = totals.total_token_usage.map(|usage| usage.tokens()) else {
            return;
        };
        let last = totals.last_token_usage.map(|usage| usage.tokens());
        let tokens = match self.total.replace(total) {
            Some(before) if total.input >= before.input && total.output >= before.output => {
                growth(before, total)
            }
            // The first total may be inherited, and a lower total is a new baseline. In both cases
            // only the last call's usage is counted.
            Some(_) if total.input > 0 => last.unwrap_or_default(),
            Some(_) => Default::default(),
            None => last.unwrap_or(total),
        };
        // An event that adds no input is a repeat, or an estimate of the history's size.
        if tokens.input > 0 {
            self.has_total_in_turn = true;
            self.log.unnamed_calls.push(ModelCall {
                key: key((total.input, total.output)),
                model: self.log.model.clone(),
                tokens,
                is_final: true,
                is_foreign: false,
            });
        }
    }
}

fn growth(before: Tokens, after: Tokens) -> Tokens {
    let input = after.input - before.input;
    let cached = (after.cached - before.cached).clamp(0, input);
    Tokens {
        searches: 0,
        input,
        output: after.output - before.output,
        cached,
        cache_written: (after.cache_written - before.cache_written).clamp(0, input - cached),
        cache_written_for_an_hour: 0,
    }
}
