//! Models that stream scripted replies to the makers' coding agents.

#![cfg(target_os = "linux")]

use crate::support::*;
use serde_json::{Value, json};

fn stream(events: &[Value]) -> Answer {
    let lines = events.iter().map(|event| {
        format!(
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap()
        )
    });
    Answer::Raw(
        200,
        "content-type: text/event-stream\r\n".into(),
        lines.collect(),
    )
}

/// What a scripted model says next: a tool with its input, or else "Done.".
pub type Move = Option<(&'static str, Value)>;

/// Speaks Anthropic's protocol. Each reply is for 100 tokens, and has `output` more.
pub fn scripted_anthropic(
    output: u64,
    choose: impl Fn(&Seen) -> Move + Send + Sync + 'static,
) -> Server {
    Server::new(move |seen, number| {
        if !seen.path.contains("/messages") || seen.path.contains("count_tokens") {
            return answer(404, json!({}));
        }
        let (block, delta, stop) = match choose(seen)
            .filter(|_| seen.body["tools"].get(0).is_some())
        {
            None => (
                json!({ "type": "text", "text": "" }),
                json!({ "type": "text_delta", "text": "Done." }),
                "end_turn",
            ),
            Some((name, input)) => (
                json!({ "type": "tool_use", "id": format!("t{number}"), "name": name, "input": {} }),
                json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
                "tool_use",
            ),
        };
        let message = json!({
            "id": format!("m{number}"), "type": "message", "role": "assistant", "content": [],
            "model": seen.body["model"], "usage": { "input_tokens": 100, "output_tokens": 1 },
        });
        stream(&[
            json!({ "type": "message_start", "message": message }),
            json!({ "type": "content_block_start", "index": 0, "content_block": block }),
            json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({
                "type": "message_delta", "delta": { "stop_reason": stop },
                "usage": { "output_tokens": output },
            }),
            json!({ "type": "message_stop" }),
        ])
    })
}

/// Speaks OpenAI's Responses protocol. Each reply takes 120 tokens.
pub fn scripted_responses(choose: impl Fn(&Seen) -> Move + Send + Sync + 'static) -> Server {
    Server::new(move |seen, number| {
        let item = match choose(seen) {
            None => json!({
                "type": "message", "role": "assistant", "id": "m",
                "content": [{ "type": "output_text", "text": "Done." }],
            }),
            Some((name, arguments)) => json!({
                "type": "function_call", "call_id": format!("c{number}"), "name": name,
                "namespace": name.ends_with("_agent").then_some("multi_agent_v1"),
                "arguments": arguments.to_string(),
            }),
        };
        let usage = json!({ "input_tokens": 100, "output_tokens": 20, "total_tokens": 120 });
        let response = json!({ "id": format!("r{number}"), "usage": usage });
        stream(&[
            json!({ "type": "response.output_item.done", "item": item }),
            json!({ "type": "response.completed", "response": response }),
        ])
    })
}

pub fn replies(model: &Server) -> usize {
    let is_reply = |seen: &&Seen| seen.path.contains("/messages") && !seen.path.contains("count_");
    model.seen().iter().filter(is_reply).count()
}
