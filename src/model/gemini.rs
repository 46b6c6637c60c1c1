//! Gemini's generateContent.

use super::form::Form;
use super::search::Searched;
use super::{
    Attachment, ChatRequest, Flaw, Protocol, Reply, Tokens, ToolResult, ToolUse, Turn, compact,
    list, object, refusal, text,
};
use crate::routine::Effort;
use serde_json::{Value, json};

pub struct Gemini;

/// The prefix of the ids that apx invents for calls that have none. They must not be sent back.
const OUR_ID: &str = "apx_call_";

impl Protocol for Gemini {
    fn request(&self, model: &str, request: &ChatRequest, form: &Form) -> (String, Value) {
        let content = |(place, turn): (usize, &Turn)| match turn {
            Turn::User(text) => {
                let files = request.attachments_of(place).iter().map(attached);
                let parts: Value = files.chain([json!({ "text": text })]).collect();
                json!({ "role": "user", "parts": parts })
            }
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
        let has_functions = !request.tools.is_empty();
        let functions =
            has_functions.then(|| json!({ "functionDeclarations": tools.collect::<Value>() }));
        let search = request.web_search.then(|| json!({ "googleSearch": {} }));
        let body = json!({
            "systemInstruction": request.system().map(|text| json!({
                "parts": [{ "text": text }],
            })),
            "contents": request.turns.iter().enumerate().map(content).collect::<Vec<_>>(),
            "tools": functions.into_iter().chain(search).collect::<Value>(),
            // Gemini takes its search beside functions only if it may list its own calls.
            "toolConfig": (has_functions && request.web_search).then(|| json!({
                "includeServerSideToolInvocations": true,
            })),
            "generationConfig": compact(json!({
                "maxOutputTokens": request.max_tokens,
                "temperature": request.temperature,
                "responseMimeType": request.schema.as_ref().map(|_| "application/json"),
                "responseJsonSchema": request.schema,
                "thinkingConfig": request.effort.map(|effort| thinking(effort, form)),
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
            &["promptTokenCount", "toolUsePromptTokenCount"],
            &["candidatesTokenCount", "thoughtsTokenCount"],
        );
        let cached = &body["usageMetadata"]["cachedContentTokenCount"];
        let tokens = tokens.map(|tokens| tokens.with_cache(cached, &Value::Null));
        let Some(candidate) = body["candidates"].get(0) else {
            let reason = body["promptFeedback"]["blockReason"].as_str()?;
            return Some(Reply {
                tokens,
                flaw: Some(refusal(&format!("the prompt was blocked ({reason})"))),
                ..Reply::default()
            });
        };
        let parts = list(&candidate["content"]["parts"]);
        let grounding = &candidate["groundingMetadata"];
        let searches = list(&grounding["webSearchQueries"]).len();
        let chunks = list(&grounding["groundingChunks"]).iter();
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
            tokens: tokens.map(|tokens| tokens.with_searches(searches)),
            dollars: None,
            tier: None,
            searched: Searched {
                sources: chunks
                    .filter_map(|chunk| chunk["web"]["uri"].as_str())
                    .map(Into::into)
                    .collect(),
                ..Searched::default()
            },
            flaw: match text(&candidate["finishReason"]) {
                reason @ ("MALFORMED_FUNCTION_CALL"
                | "MALFORMED_RESPONSE"
                | "UNEXPECTED_TOOL_CALL") => Some(Flaw::Transient(format!(
                    "the reply is malformed ({reason})"
                ))),
                "STOP" | "" => None,
                "MAX_TOKENS" => Some(Flaw::CutOff),
                reason
                @ ("SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII") => {
                    Some(refusal(reason))
                }
                other => Some(Flaw::Final(format!("the reply is not finished ({other})"))),
            },
        })
    }
}

fn attached(file: &Attachment) -> Value {
    json!({ "inlineData": { "mimeType": file.media_type, "data": *file.base64 } })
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

fn thinking(effort: Effort, form: &Form) -> Value {
    let (level, tokens) = match effort {
        Effort::None => ("MINIMAL", 0),
        Effort::Low => ("LOW", 1024),
        Effort::Medium => ("MEDIUM", 8192),
        Effort::High => ("HIGH", 24_576),
    };
    if form.effort_as_tokens {
        json!({ "thinkingBudget": tokens })
    } else {
        json!({ "thinkingLevel": level })
    }
}
