//! The fields that apx reads from Claude Code's log lines. All others are skipped.

use crate::model::Tokens;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use std::fmt;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub r#type: String,
    pub timestamp: Option<Timestamp>,
    pub uuid: Option<String>,
    pub session_id: Option<String>,
    pub cwd: Option<String>,
    pub version: Option<String>,
    pub is_sidechain: Option<bool>,
    pub is_meta: Option<bool>,
    pub is_compact_summary: Option<bool>,
    pub forked_from: Option<IgnoredAny>,
    pub message: Option<Message>,
}

#[derive(Deserialize)]
pub struct Message {
    pub id: Option<String>,
    pub model: Option<String>,
    pub stop_reason: Option<String>,
    pub usage: Option<Usage>,
    pub content: Option<Blocks>,
}

#[derive(Deserialize)]
pub struct Usage {
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    cache_creation: Option<CacheWrites>,
}

#[derive(Clone, Copy, Deserialize)]
struct CacheWrites {
    ephemeral_1h_input_tokens: Option<u32>,
}

/// A message's content blocks. Content that is a plain string counts as one block.
#[derive(Default)]
pub struct Blocks(pub Vec<Block>);

#[derive(Default, Deserialize)]
pub struct Block {
    pub r#type: Option<String>,
    pub id: Option<String>,
    pub name: Option<String>,
    pub tool_use_id: Option<String>,
    pub text: Option<TextKind>,
}

/// The kind of a text, judged by its first characters. The text itself is not kept.
#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    Interrupt,
    /// The client's own record of a command, or a notice.
    Markup,
    Words,
}

/// The `.meta.json` file beside a sub-agent's log.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sidecar {
    pub tool_use_id: Option<String>,
    pub parent_agent_id: Option<String>,
    pub finished: Option<bool>,
}

impl Usage {
    /// Converts to `Tokens`. Claude's `input_tokens` excludes cache reads and writes, so they are
    /// added.
    pub fn tokens(&self) -> Tokens {
        let count = |count: Option<u32>| i64::from(count.unwrap_or(0));
        let cached = count(self.cache_read_input_tokens);
        let cache_written = count(self.cache_creation_input_tokens);
        let for_an_hour = self
            .cache_creation
            .and_then(|writes| writes.ephemeral_1h_input_tokens);
        Tokens {
            searches: 0,
            input: count(self.input_tokens) + cached + cache_written,
            output: count(self.output_tokens),
            cached,
            cache_written,
            cache_written_for_an_hour: count(for_an_hour).min(cache_written),
        }
    }
}

impl TextKind {
    fn of(text: &[u8]) -> Self {
        let markup = [
            "<command-",
            "<local-command",
            "<bash-",
            "<task-notification",
        ];
        if text.starts_with(b"[Request interrupted by user") {
            Self::Interrupt
        } else if markup
            .iter()
            .any(|start| text.starts_with(start.as_bytes()))
        {
            Self::Markup
        } else {
            Self::Words
        }
    }
}

/// Reads strings as bytes, because JavaScript may write half of a truncated emoji, which is not
/// valid Unicode.
struct BlocksVisitor;

impl<'de> Visitor<'de> for BlocksVisitor {
    type Value = Blocks;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a text or blocks")
    }

    fn visit_bytes<E>(self, text: &[u8]) -> Result<Blocks, E> {
        Ok(Blocks(vec![Block {
            text: Some(TextKind::of(text)),
            ..Block::default()
        }]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, blocks: A) -> Result<Blocks, A::Error> {
        Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(blocks)).map(Blocks)
    }
}

impl<'de> Deserialize<'de> for Blocks {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_bytes(BlocksVisitor)
    }
}

impl<'de> Deserialize<'de> for TextKind {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let Blocks(blocks) = source.deserialize_bytes(BlocksVisitor)?;
        Ok(blocks
            .first()
            .and_then(|block| block.text)
            .unwrap_or(Self::Words))
    }
}
