//! Anthropic's Messages API.

pub mod stream;

use super::form::Form;
use super::search::{MAX_SEARCHES, Searched};
use super::{
    Attachment, ChatRequest, Flaw, Protocol, Reply, TOO_LONG, Tokens, ToolUse, Turn, compact, list,
    object, refusal, text,
};
use crate::routine::Effort;
use serde_json::{Value, json};

pub struct Anthropic;

/// Anthropic's own clients stream a reply that may be longer, since networks drop a connection that
/// is silent for ten minutes.
const MAX_UNSTREAMED: u64 = 21_333;
const SEARCH_RESULT: &str = "web_search_tool_result";

impl Protocol for Anthropic {
    fn request(&self, model: &str, request: &ChatRequest, form: &Form) -> (String, Value) {
        let message = |(place, turn): (usize, &Turn)| match turn {
            Turn::User(text) => {
                json!({ "role": "user", "content": request.content(place, text, "text", attached) })
            }
            Turn::Assistant(reply) => {
                json!({
                    "role": "assistant",
                    "content": reply.raw.clone().unwrap_or_else(|| blocks(reply)),
                })
            }
            Turn::Results(results) => {
                let blocks = results.iter().map(|result| {
                    json!({
                        "type": "tool_result",
                        "tool_use_id": result.id,
                        "content": result.text,
                        "is_error": result.is_error,
                    })
                });
                json!({ "role": "user", "content": blocks.collect::<Vec<_>>() })
            }
        };
        let tools = request.tools.iter().map(|tool| {
            json!({
                "name": tool.name,
                "description": tool.description,
                "input_schema": tool.parameters,
            })
        });
        let search = json!({
            "type": "web_search_20250305",
            "name": "web_search",
            "max_uses": MAX_SEARCHES,
        });
        let tools = tools.chain(request.web_search.then_some(search));
        // Only a loop sends the same start again, and so earns back the price of writing it.
        let caches = form.asks_for_caching && !request.tools.is_empty();
        let format = |schema| json!({ "type": "json_schema", "schema": schema });
        let output = compact(json!({
            "format": request.schema.as_ref().map(format),
            "effort": request.effort.filter(|effort| *effort != Effort::None),
        }));
        let thinking = |effort| {
            if effort == Effort::None {
                "disabled"
            } else {
                "adaptive"
            }
        };
        let body = json!({
            "model": model,
            "max_tokens": request.max_tokens,
            "system": request.system(),
            "messages": request.turns.iter().enumerate().map(message).collect::<Vec<_>>(),
            "stream": request.web_search || request.max_tokens > Some(MAX_UNSTREAMED),
            "cache_control": caches.then(|| json!({ "type": "ephemeral" })),
            "temperature": request.temperature,
            "thinking": request.effort.map(|effort| json!({ "type": thinking(effort) })),
            "tools": tools.collect::<Vec<_>>(),
            "output_config": (output != json!({})).then_some(output),
        });
        ("/v1/messages".into(), compact(body))
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("x-api-key", key.into()))
            .into_iter()
            .chain([("anthropic-version", "2023-06-01".into())])
            .collect()
    }

    fn reply(&self, body: &Value) -> Option<Reply> {
        let content = body["content"].as_array()?;
        let of_type =
            |kind: &'static str| content.iter().filter(move |block| block["type"] == kind);
        let call = |block: &Value| ToolUse {
            id: text(&block["id"]).into(),
            name: text(&block["name"]).into(),
            arguments: block["input"].clone(),
        };
        let (answer, searched) = answer_and_searches(content);
        let searches = &body["usage"]["server_tool_use"]["web_search_requests"];
        let searches = searches.as_u64().unwrap_or(0);
        Some(Reply {
            text: answer,
            calls: of_type("tool_use").map(call).collect(),
            raw: Some(body["content"].clone()),
            tokens: anthropic_tokens(&body["usage"]).map(|tokens| tokens.with_searches(searches)),
            dollars: None,
            tier: None,
            searched,
            flaw: match text(&body["stop_reason"]) {
                "tool_use" if of_type("tool_use").next().is_none() => Some(Flaw::MissingCall),
                "end_turn" | "stop_sequence" | "tool_use" | "" => None,
                "pause_turn" => Some(Flaw::Paused),
                "max_tokens" => Some(Flaw::CutOff),
                "refusal" => Some(refusal("it stopped with `refusal`")),
                "model_context_window_exceeded" => {
                    Some(Flaw::Final(format!("the reply was cut off: {TOO_LONG}")))
                }
                other => Some(Flaw::Final(format!("the reply is not finished ({other})"))),
            },
        })
    }
}

fn attached(file: &Attachment) -> Value {
    json!({
        "type": if file.is_pdf() { "document" } else { "image" },
        "source": { "type": "base64", "media_type": file.media_type, "data": *file.base64 },
    })
}

/// Joins a paused reply and the one that goes on with it.
pub fn joined(paused: &Reply, mut later: Reply) -> Reply {
    let parts = [&paused.raw, &later.raw].into_iter().flatten();
    let content: Vec<Value> = parts.flat_map(list).cloned().collect();
    let (answer, searched) = answer_and_searches(&content);
    later.text = answer;
    later.searched = searched;
    later.raw = Some(content.into());
    later
}

/// The answer is the text after the last search, and any earlier text that cites what was found.
/// The rest says what the model is about to look up.
fn answer_and_searches(content: &[Value]) -> (String, Searched) {
    let mut searched = searched(content);
    let mut answer = Vec::new();
    let mut passages = content
        .split(|block| block["type"] == SEARCH_RESULT)
        .peekable();
    while let Some(passage) = passages.next() {
        let blocks = passage.iter().filter(|block| block["type"] == "text");
        let cites = blocks
            .clone()
            .any(|block| !list(&block["citations"]).is_empty());
        let words: String = blocks.map(|block| text(&block["text"])).collect();
        if cites || passages.peek().is_none() {
            answer.push(words);
        } else if !words.trim().is_empty() {
            searched.asides.push(words);
        }
    }
    (answer.join("\n\n"), searched)
}

fn searched(content: &[Value]) -> Searched {
    let mut searched = Searched::default();
    for block in content {
        searched.add(list(&block["citations"]));
        if block["type"] != SEARCH_RESULT {
            continue;
        }
        match &block["content"] {
            Value::Array(results) => {
                searched.has_worked = true;
                searched.add(results);
            }
            error => searched.failure = Some(text(&error["error_code"]).into()),
        }
    }
    searched
}

pub fn anthropic_tokens(usage: &Value) -> Option<Tokens> {
    Tokens::read(
        usage,
        &[
            "input_tokens",
            "cache_creation_input_tokens",
            "cache_read_input_tokens",
        ],
        &["output_tokens"],
    )
    .map(|tokens| {
        tokens.with_cache(
            &usage["cache_read_input_tokens"],
            &usage["cache_creation_input_tokens"],
        )
    })
}

fn blocks(reply: &Reply) -> Value {
    let text = (!reply.text.is_empty()).then(|| json!({ "type": "text", "text": reply.text }));
    let calls = reply.calls.iter().map(|call| {
        json!({
            "type": "tool_use",
            "id": call.id,
            "name": call.name,
            "input": object(&call.arguments),
        })
    });
    text.into_iter().chain(calls).collect()
}
