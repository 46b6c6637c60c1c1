//! Joins the events of a streamed reply into the message that a plain request would have got.

use crate::model::{list, text};
use serde_json::{Value, json};

pub fn is_stream(body: &[u8]) -> bool {
    let body = body.trim_ascii_start();
    [&b"event:"[..], b"data:", b":"]
        .iter()
        .any(|start| body.starts_with(start))
}

/// Returns the message, or an error's body. `None` if the stream ended before either was whole.
pub fn join(stream: &str) -> Option<Value> {
    let mut message = serde_json::Map::new();
    let mut blocks: Vec<Value> = Vec::new();
    for data in stream.lines().filter_map(|line| line.strip_prefix("data:")) {
        let event: Value = serde_json::from_str(data).ok()?;
        match text(&event["type"]) {
            "message_start" => message = event["message"].as_object()?.clone(),
            "content_block_start" => blocks.push(event["content_block"].clone()),
            "content_block_delta" => {
                let index = usize::try_from(event["index"].as_u64()?).ok()?;
                extend(
                    blocks.get_mut(index).filter(|block| block.is_object())?,
                    &event["delta"],
                );
            }
            "message_delta" => {
                message.insert("stop_reason".into(), event["delta"]["stop_reason"].clone());
                let usage = message
                    .entry("usage")
                    .or_insert(json!({}))
                    .as_object_mut()?;
                let counts = event["usage"].as_object().cloned().unwrap_or_default();
                usage.extend(counts.into_iter().filter(|(_, count)| !count.is_null()));
            }
            "message_stop" => {
                message.insert(
                    "content".into(),
                    blocks.into_iter().map(with_input).collect(),
                );
                return Some(message.into());
            }
            "error" => {
                let has_begun = !message.is_empty();
                return Some(
                    json!({ "type": "error", "error": event["error"], "has_begun": has_begun }),
                );
            }
            _ => {}
        }
    }
    None
}

/// Adds a delta to its block. Each kind of text has the same name in both.
fn extend(block: &mut Value, delta: &Value) {
    for name in ["text", "thinking", "signature", "partial_json"] {
        let Some(more) = delta[name].as_str() else {
            continue;
        };
        match &mut block[name] {
            Value::String(so_far) => *so_far += more,
            absent => *absent = more.into(),
        }
    }
    if let Some(citation) = delta.get("citation") {
        block["citations"] = list(&block["citations"])
            .iter()
            .chain([citation])
            .cloned()
            .collect();
    }
}

/// A tool's input comes as pieces of JSON.
fn with_input(mut block: Value) -> Value {
    let pieces = block
        .as_object_mut()
        .and_then(|block| block.remove("partial_json"));
    if let Some(pieces) = pieces {
        block["input"] = crate::model::openai::arguments(&pieces);
    }
    block
}
