//! The fields that apx reads from Codex's log lines. All others are skipped.

use crate::model::Tokens;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
pub struct Line {
    pub r#type: String,
    pub timestamp: Option<Timestamp>,
    pub ordinal: Option<u64>,
    #[serde(default)]
    pub payload: Payload,
}

/// The fields of every type of payload. Each type has only a few of them.
#[derive(Default, Deserialize)]
pub struct Payload {
    pub r#type: Option<String>,
    pub id: Option<String>,
    pub cwd: Option<String>,
    pub cli_version: Option<String>,
    pub parent_thread_id: Option<String>,
    pub forked_from_id: Option<String>,
    pub source: Option<Source>,
    pub subagent_history_start_ordinal: Option<u64>,
    pub history_base: Option<IgnoredAny>,
    pub model: Option<String>,
    pub thread_id: Option<String>,
    pub turn_id: Option<String>,
    pub response_id: Option<String>,
    pub usage: Option<Usage>,
    pub info: Option<Totals>,
    pub call_id: Option<String>,
    pub name: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Source {
    SubAgent { subagent: SubAgent },
    Other(IgnoredAny),
}

#[derive(Deserialize)]
pub struct SubAgent {
    pub thread_spawn: Spawn,
}

#[derive(Deserialize)]
pub struct Spawn {
    pub parent_thread_id: String,
}

#[derive(Deserialize)]
pub struct Totals {
    pub total_token_usage: Option<Usage>,
    pub last_token_usage: Option<Usage>,
}

#[derive(Deserialize)]
pub struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cached_input_tokens: Option<u64>,
    cache_write_input_tokens: Option<u64>,
}

impl Usage {
    /// Converts to `Tokens`. Codex's `input_tokens` already includes cache reads and writes.
    pub fn tokens(&self) -> Tokens {
        // Cap each count, so that no sum can overflow.
        let count = |count: Option<u64>| count.unwrap_or(0).min(1 << 36) as i64;
        let input = count(self.input_tokens);
        let cached = count(self.cached_input_tokens).min(input);
        Tokens {
            searches: 0,
            input,
            output: count(self.output_tokens),
            cached,
            cache_written: count(self.cache_write_input_tokens).min(input - cached),
            cache_written_for_an_hour: 0,
        }
    }
}
