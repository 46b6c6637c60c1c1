//! OpenAI's chat completions API, which many other servers also implement.

use super::form::Form;
use super::search::MAX_SEARCHES;
use super::{
    Attachment, ChatRequest, Flaw, Protocol, Reply, Tokens, ToolOffer, ToolUse, Turn, bearer,
    compact, list, refusal, text,
};
use serde_json::{Value, json};

pub struct OpenAi;

impl Protocol for OpenAi {
    fn request(&self, model: &str, request: &ChatRequest, form: &Form) -> (String, Value) {
        let system = |content| json!({ "role": "system", "content": content });
        let mut messages = Vec::from_iter(request.system().map(system));
        for (place, turn) in request.turns.iter().enumerate() {
            match turn {
                Turn::User(text) => {
                    let content = request.content(place, text, "text", attached);
                    messages.push(json!({ "role": "user", "content": content }));
                }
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
        // Of the servers that speak this protocol, only OpenRouter is asked to search.
        let search =
            json!({ "type": "openrouter:web_search", "parameters": { "max_uses": MAX_SEARCHES } });
        let tools = request
            .tools
            .iter()
            .map(function)
            .chain(request.web_search.then_some(search));
        let mut body = json!({
            "model": model,
            "messages": messages,
            "stream": false,
            "temperature": request.temperature,
            "reasoning_effort": request.effort,
            "tools": tools.collect::<Value>(),
            "response_format": request.schema.as_ref().map(format),
        });
        body[if form.says_max_completion_tokens {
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
        let usage = &body["usage"];
        let cache = &usage["prompt_tokens_details"];
        // Some servers count thinking only in the total.
        let total = usage["total_tokens"]
            .as_i64()
            .unwrap_or(0)
            .clamp(0, 1 << 40);
        let tokens =
            Tokens::read(usage, &["prompt_tokens"], &["completion_tokens"]).map(|tokens| Tokens {
                output: tokens.output.max(total - tokens.input),
                ..tokens
            });
        let searches = usage["server_tool_use_details"]["web_search_requests"].as_u64();
        let spent = Reply {
            tokens: tokens.map(|tokens| {
                tokens
                    .with_cache(&cache["cached_tokens"], &cache["cache_write_tokens"])
                    .with_searches(searches.unwrap_or(0))
            }),
            dollars: super::dollars(usage),
            tier: body["service_tier"].as_str().map(Into::into),
            ..Reply::default()
        };
        let Some(choice) = body["choices"].as_array()?.first() else {
            return Some(Reply {
                flaw: Some(Flaw::Transient("the response has no choices".into())),
                ..spent
            });
        };
        let message = choice
            .get("message")
            .filter(|message| message.is_object())?;
        let flaw = match &*text(&choice["finish_reason"]).to_lowercase() {
            _ if !text(&message["refusal"]).is_empty() => Some(refusal(text(&message["refusal"]))),
            "tool_calls" if list(&message["tool_calls"]).is_empty() => Some(Flaw::MissingCall),
            "length" | "model_length" | "max_tokens" => Some(Flaw::CutOff),
            "content_filter" | "sensitive" | "safety" => {
                Some(refusal("its content filter stopped the reply"))
            }
            reason @ ("error" | "network_error" | "abort" | "insufficient_system_resource") => {
                Some(Flaw::Final(format!("the reply broke off ({reason})")))
            }
            _ => None,
        };
        let parts = list(&message["content"]).iter().map(answer_in);
        let mut reply = Reply {
            text: std::iter::once(text(&message["content"]))
                .chain(parts)
                .collect(),
            calls: tool_uses(message),
            flaw,
            ..spent
        };
        reply.searched.add_citations(&message["annotations"]);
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

fn attached(file: &Attachment) -> Value {
    if file.is_pdf() {
        json!({ "type": "file", "file": { "filename": file.name, "file_data": file.data_url() } })
    } else {
        json!({ "type": "image_url", "image_url": { "url": file.data_url() } })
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
        arguments: arguments(&call["function"]["arguments"]),
    };
    list(&message["tool_calls"])
        .iter()
        .enumerate()
        .map(read)
        .collect()
}

/// Parses a call's arguments, which most servers send as a string of JSON.
pub fn arguments(given: &Value) -> Value {
    match given {
        Value::Null => json!({}),
        Value::String(json) if json.trim().is_empty() => json!({}),
        Value::String(json) => serde_json::from_str(json).unwrap_or_else(|_| given.clone()),
        other => other.clone(),
    }
}

/// Returns the text of one part of a message, or an empty string if the part is reasoning.
pub fn answer_in(part: &Value) -> &str {
    let is_reasoning = ["reasoning", "thinking"]
        .iter()
        .any(|word| text(&part["type"]).starts_with(word));
    if is_reasoning {
        ""
    } else {
        text(&part["text"])
    }
}
