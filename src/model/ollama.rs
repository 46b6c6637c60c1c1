//! Ollama's own chat API. Its OpenAI-compatible one has no way to size the context.

use super::{
    CUT_OFF, Protocol, Quirks, Reply, Request, Tokens, Turn, bearer, compact, meter, object,
    openai, text,
};
use serde_json::{Value, json};

pub struct Ollama;

impl Protocol for Ollama {
    fn request(&self, model: &str, request: &Request, _: Quirks) -> (String, Value) {
        let mut messages = vec![json!({ "role": "system", "content": request.system })];
        for turn in &request.turns {
            match turn {
                Turn::User(content) => messages.push(json!({ "role": "user", "content": content })),
                Turn::Assistant(reply) => {
                    let calls = reply.calls.iter().map(|call| {
                        json!({
                            "function": { "name": call.name, "arguments": object(&call.arguments) },
                        })
                    });
                    messages.push(compact(json!({
                        "role": "assistant",
                        "content": reply.text,
                        "tool_calls": calls.collect::<Vec<_>>(),
                    })));
                }
                Turn::Results(results) => messages.extend(results.iter().map(|result| {
                    json!({
                        "role": "tool",
                        "tool_name": result.name,
                        "content": result.text,
                    })
                })),
            }
        }
        // Digits and code can take a token for every byte or two. Powers of two spare Ollama most
        // reloads.
        let needed = meter::request_bytes(request) as u64 + request.max_tokens.unwrap_or(2048);
        let body = json!({
            "model": model,
            "messages": messages,
            "stream": false,
            // Without these two, Ollama drops what does not fit and answers 200.
            "truncate": false,
            "shift": false,
            "tools": request.tools.iter().map(openai::function).collect::<Vec<_>>(),
            "format": request.schema,
            "options": compact(json!({
                "num_ctx": needed.next_power_of_two().max(4096),
                "num_predict": request.max_tokens,
                "temperature": request.temperature,
            })),
        });
        ("/api/chat".into(), compact(body))
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        bearer(key)
    }

    fn reply(&self, body: &Value) -> Option<Reply> {
        let message = body.get("message").filter(|message| message.is_object())?;
        Some(Reply {
            text: text(&message["content"]).into(),
            calls: openai::tool_uses(message),
            raw: None,
            tokens: Tokens::read(body, &["prompt_eval_count"], &["eval_count"]),
            flaw: match text(&body["done_reason"]) {
                "length" => Some(CUT_OFF.into()),
                _ if body["done"] == false => Some("the reply broke off before it was done".into()),
                _ => None,
            },
        })
    }
}
