//! Gemini's generateContent.

use super::{
    CUT_OFF, Protocol, Quirks, Reply, Request, Tokens, ToolResult, ToolUse, Turn, compact, list,
    object, refusal, text,
};
use serde_json::{Value, json};

pub struct Gemini;

/// Starts the ids that we make up for calls that came without one, which must go back without one.
const OUR_ID: &str = "apx_call_";

impl Protocol for Gemini {
    fn request(&self, model: &str, request: &Request, _: Quirks) -> (String, Value) {
        let content = |turn: &Turn| match turn {
            Turn::User(content) => json!({ "role": "user", "parts": [{ "text": content }] }),
            Turn::Assistant(reply) => {
                json!({
                    "role": "model",
                    "parts": reply.raw.clone().unwrap_or_else(|| parts(reply)),
                })
            }
            Turn::Results(results) => {
                json!({ "role": "user", "parts": results.iter().map(response).collect::<Vec<_>>() })
            }
        };
        let tools = request.tools.iter();
        let tools = tools.map(|tool| {
            json!({
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": tool.parameters,
            })
        });
        let body = json!({
            "systemInstruction": { "parts": [{ "text": request.system }] },
            "contents": request.turns.iter().map(content).collect::<Vec<_>>(),
            "tools": (!request.tools.is_empty()).then(|| json!([{
                "functionDeclarations": tools.collect::<Vec<_>>(),
            }])),
            "generationConfig": compact(json!({
                "maxOutputTokens": request.max_tokens,
                "temperature": request.temperature,
                "responseMimeType": request.schema.as_ref().map(|_| "application/json"),
                "responseJsonSchema": request.schema,
            })),
        });
        (
            format!(
                "/v1beta/models/{}:generateContent",
                model.trim_start_matches("models/")
            ),
            compact(body),
        )
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("x-goog-api-key", key.into()))
            .into_iter()
            .collect()
    }

    fn reply(&self, body: &Value) -> Option<Reply> {
        let tokens = Tokens::read(
            &body["usageMetadata"],
            &["promptTokenCount"],
            &["candidatesTokenCount", "thoughtsTokenCount"],
        );
        let Some(candidate) = body["candidates"].get(0) else {
            let reason = body["promptFeedback"]["blockReason"].as_str()?;
            return Some(Reply {
                tokens,
                flaw: Some(refusal(&format!("the prompt was blocked ({reason})"))),
                ..Reply::default()
            });
        };
        let parts = list(&candidate["content"]["parts"]);
        let call = |(index, call): (usize, &Value)| ToolUse {
            id: call["id"]
                .as_str()
                .map_or_else(|| format!("{OUR_ID}{index}"), Into::into),
            name: text(&call["name"]).into(),
            arguments: object(&call["args"]),
        };
        Some(Reply {
            text: parts
                .iter()
                .filter(|part| part["thought"] != true)
                .map(|part| text(&part["text"]))
                .collect(),
            calls: parts
                .iter()
                .filter_map(|part| part.get("functionCall"))
                .enumerate()
                .map(call)
                .collect(),
            raw: Some(parts.into()),
            tokens,
            flaw: match text(&candidate["finishReason"]) {
                "STOP" | "" => None,
                "MAX_TOKENS" => Some(CUT_OFF.into()),
                reason
                @ ("SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII") => {
                    Some(refusal(reason))
                }
                other => Some(format!("the reply is not finished ({other})")),
            },
        })
    }
}

fn parts(reply: &Reply) -> Value {
    let text = (!reply.text.is_empty()).then(|| json!({ "text": reply.text }));
    // Google documents this signature for calls that another model made.
    let call = |call: &ToolUse| {
        json!({
            "functionCall": { "name": call.name, "args": object(&call.arguments) },
            "thoughtSignature": "skip_thought_signature_validator",
        })
    };
    text.into_iter()
        .chain(reply.calls.iter().map(call))
        .collect()
}

fn response(result: &ToolResult) -> Value {
    let id = (!result.id.starts_with(OUR_ID)).then_some(&result.id);
    let key = if result.is_error { "error" } else { "output" };
    json!({
        "functionResponse": compact(json!({
            "id": id,
            "name": result.name,
            "response": { key: result.text },
        })),
    })
}
