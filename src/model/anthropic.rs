//! Anthropic's Messages API.

use super::form::Form;
use super::{
    ChatRequest, Flaw, Protocol, Reply, TOO_LONG, Tokens, ToolUse, Turn, compact, object, refusal,
    text,
};
use crate::routine::Effort;
use serde_json::{Value, json};

pub struct Anthropic;

impl Protocol for Anthropic {
    fn request(&self, model: &str, request: &ChatRequest, _: &Form) -> (String, Value) {
        let message = |turn: &Turn| match turn {
            Turn::User(content) => json!({ "role": "user", "content": content }),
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
            "messages": request.turns.iter().map(message).collect::<Vec<_>>(),
            "stream": false,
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
        Some(Reply {
            text: of_type("text").map(|block| text(&block["text"])).collect(),
            calls: of_type("tool_use").map(call).collect(),
            raw: Some(body["content"].clone()),
            tokens: anthropic_tokens(&body["usage"]),
            dollars: None,
            flaw: match text(&body["stop_reason"]) {
                "tool_use" if of_type("tool_use").next().is_none() => Some(Flaw::MissingCall),
                "end_turn" | "stop_sequence" | "tool_use" | "" => None,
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
