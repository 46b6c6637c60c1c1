//! OpenAI's chat completions, and the many servers that speak them.

use super::{
    CUT_OFF, Protocol, Quirks, Reply, Request, Tokens, ToolOffer, ToolUse, Turn, bearer, compact,
    list, refusal, text,
};
use serde_json::{Value, json};

pub struct OpenAi;

impl Protocol for OpenAi {
    fn request(&self, model: &str, request: &Request, quirks: Quirks) -> (String, Value) {
        let mut messages = vec![json!({ "role": "system", "content": request.system })];
        for turn in &request.turns {
            match turn {
                Turn::User(content) => messages.push(json!({ "role": "user", "content": content })),
                Turn::Assistant(reply) => {
                    messages.push(reply.raw.clone().unwrap_or_else(|| assistant(reply)))
                }
                Turn::Results(results) => messages.extend(results.iter().map(|result| {
                    json!({
                        "role": "tool",
                        "tool_call_id": result.id,
                        "content": result.text,
                    })
                })),
            }
        }
        let format = |schema| {
            json!({
                "type": "json_schema",
                "json_schema": { "name": "output", "schema": schema },
            })
        };
        let mut body = json!({
            "model": model,
            "messages": messages,
            "temperature": request.temperature,
            "tools": request.tools.iter().map(function).collect::<Vec<_>>(),
            "response_format": request.schema.as_ref().map(format),
        });
        body[if quirks.max_completion_tokens {
            "max_completion_tokens"
        } else {
            "max_tokens"
        }] = request.max_tokens.into();
        ("/chat/completions".into(), compact(body))
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        bearer(key)
    }

    fn reply(&self, body: &Value) -> Option<Reply> {
        let choice = body["choices"].get(0)?;
        let message = choice
            .get("message")
            .filter(|message| message.is_object())?;
        let flaw = match text(&choice["finish_reason"]) {
            _ if !text(&message["refusal"]).is_empty() => Some(refusal(text(&message["refusal"]))),
            "length" | "model_length" => Some(CUT_OFF.into()),
            "content_filter" => Some(refusal("its content filter stopped the reply")),
            reason @ ("error" | "abort" | "insufficient_system_resource") => {
                Some(format!("the reply broke off ({reason})"))
            }
            _ => None,
        };
        let parts = list(&message["content"])
            .iter()
            .map(|part| text(&part["text"]));
        let mut reply = Reply {
            text: std::iter::once(text(&message["content"]))
                .chain(parts)
                .collect(),
            calls: tool_uses(message),
            raw: None,
            tokens: Tokens::read(&body["usage"], &["prompt_tokens"], &["completion_tokens"]),
            flaw,
        };
        // Reasoning models behind compatible servers want their reasoning and signatures back with
        // a tool call.
        let mut raw = assistant(&reply);
        for key in ["reasoning_content", "reasoning_details"]
            .into_iter()
            .filter(|key| !message[key].is_null())
        {
            raw[key] = message[key].clone();
        }
        for (index, call) in list(&message["tool_calls"])
            .iter()
            .enumerate()
            .filter(|(_, call)| call["extra_content"].is_object())
        {
            raw["tool_calls"][index]["extra_content"] = call["extra_content"].clone();
        }
        reply.raw = Some(raw);
        Some(reply)
    }
}

fn assistant(reply: &Reply) -> Value {
    let call = |call: &ToolUse| {
        let function =
            json!({ "name": call.name, "arguments": super::object(&call.arguments).to_string() });
        json!({ "id": call.id, "type": "function", "function": function })
    };
    compact(json!({
        "role": "assistant",
        "content": reply.text,
        "tool_calls": reply.calls.iter().map(call).collect::<Vec<_>>(),
    }))
}

pub fn function(tool: &ToolOffer) -> Value {
    json!({
        "type": "function",
        "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        },
    })
}

pub fn tool_uses(message: &Value) -> Vec<ToolUse> {
    let read = |(index, call): (usize, &Value)| ToolUse {
        id: call["id"]
            .as_str()
            .filter(|id| !id.is_empty())
            .map_or_else(|| format!("call_{index}"), Into::into),
        name: text(&call["function"]["name"]).into(),
        arguments: match &call["function"]["arguments"] {
            Value::Null => json!({}),
            Value::String(json) if json.trim().is_empty() => json!({}),
            Value::String(json) => {
                serde_json::from_str(json).unwrap_or_else(|_| json.as_str().into())
            }
            other => other.clone(),
        },
    };
    list(&message["tool_calls"])
        .iter()
        .enumerate()
        .map(read)
        .collect()
}
