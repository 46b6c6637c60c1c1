//! Ollama's own chat API. Its OpenAI-compatible one has no way to size the context.

use super::form::Form;
use super::{
    ChatRequest, Flaw, Protocol, Reply, Tokens, Turn, bearer, compact, object, openai, text,
};
use crate::routine::Effort;
use serde_json::{Value, json};

pub struct Ollama;

impl Protocol for Ollama {
    fn request(&self, model: &str, request: &ChatRequest, form: &Form) -> (String, Value) {
        let system = |content| json!({ "role": "system", "content": content });
        let mut messages = Vec::from_iter(request.system().map(system));
        for (place, turn) in request.turns.iter().enumerate() {
            match turn {
                Turn::User(content) => {
                    let images = request
                        .attachments_of(place)
                        .iter()
                        .map(|file| &*file.base64);
                    let images: Value = images.collect();
                    messages.push(compact(
                        json!({ "role": "user", "content": content, "images": images }),
                    ));
                }
                Turn::Assistant(reply) => {
                    let calls = reply.calls.iter().map(|call| {
                        json!({
                            "function": { "name": call.name, "arguments": object(&call.arguments) },
                        })
                    });
                    messages.push(compact(json!({
                        "role": "assistant",
                        "content": reply.text,
                        "thinking": reply.raw,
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
        let think = |effort| match effort {
            Effort::None => json!(false),
            level => json!(level),
        };
        let body = json!({
            "model": model,
            "messages": messages,
            "stream": false,
            // Without these two, Ollama silently drops what does not fit the context.
            "truncate": false,
            "shift": false,
            "tools": request.tools.iter().map(openai::function).collect::<Vec<_>>(),
            "format": request.schema,
            "think": request.effort.map(think),
            "options": compact(json!({
                "num_ctx": form.context(request),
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
            raw: message.get("thinking").cloned(),

            tokens: Tokens::read(body, &["prompt_eval_count"], &["eval_count"]),
            flaw: match text(&body["done_reason"]) {
                "length" => Some(Flaw::CutOff),
                _ if body["done"] == false => {
                    Some(Flaw::Final("the reply broke off before it was done".into()))
                }
                _ => None,
            },
            ..Reply::default()
        })
    }
}
