//! OpenAI's Responses API. apx stores nothing on the server, so each request sends the earlier
//! reasoning back.

use super::form::Form;
use super::search::{MAX_SEARCHES, Searched};
use super::{
    Attachment, ChatRequest, Flaw, Protocol, Reply, Tokens, ToolUse, Turn, bearer, compact, list,
    object, openai, refusal, text,
};
use serde_json::{Value, json};

pub struct Responses;

impl Protocol for Responses {
    fn request(&self, model: &str, request: &ChatRequest, form: &Form) -> (String, Value) {
        // Turn off strict mode, the default, which rejects most schemas that people write.
        let tools = request.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": false,
            })
        });
        let format = |schema| {
            json!({
                "format": {
                    "type": "json_schema",
                    "name": "output",
                    "schema": schema,
                    "strict": false,
                },
            })
        };
        let replays = form.asks_for_reasoning && !request.tools.is_empty();
        let tools = tools.chain(request.web_search.then(|| json!({ "type": "web_search" })));
        let include = [
            replays.then_some("reasoning.encrypted_content"),
            request
                .web_search
                .then_some("web_search_call.action.sources"),
        ];
        let input = request
            .turns
            .iter()
            .enumerate()
            .flat_map(|(place, turn)| items(request, place, turn));
        let body = json!({
            "model": model,
            "instructions": request.system(),
            "input": input.collect::<Value>(),
            "store": false,
            "stream": false,
            "include": include.into_iter().flatten().collect::<Value>(),
            "max_tool_calls": request.web_search.then_some(MAX_SEARCHES),
            "max_output_tokens": request.max_tokens,
            "temperature": request.temperature,
            "reasoning": request.effort.map(|effort| json!({ "effort": effort })),
            "tools": tools.collect::<Value>(),
            "text": request.schema.as_ref().map(format),
        });
        ("/responses".into(), compact(body))
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        bearer(key)
    }

    fn reply(&self, body: &Value) -> Option<Reply> {
        let output = body["output"].as_array()?;
        let of_type = |kind: &'static str| output.iter().filter(move |item| item["type"] == kind);
        let messages = of_type("message").filter(|message| message["phase"] != "commentary");
        let parts: Vec<&Value> = messages
            .flat_map(|message| list(&message["content"]))
            .collect();
        let call = |item: &Value| ToolUse {
            id: text(&item["call_id"]).into(),
            name: text(&item["name"]).into(),
            arguments: openai::arguments(&item["arguments"]),
        };
        let usage = &body["usage"];
        let tokens = Tokens::read(usage, &["input_tokens"], &["output_tokens"]);
        let cache = &usage["input_tokens_details"];
        let refused = parts.iter().find_map(|part| part["refusal"].as_str());
        // Opening a page that a search has found is free.
        let is_paid = |call: &&Value| {
            call["action"]["type"]
                .as_str()
                .is_none_or(|kind| kind == "search")
        };
        let searches = of_type("web_search_call").filter(is_paid).count();
        Some(Reply {
            text: parts.iter().copied().map(openai::answer_in).collect(),
            calls: of_type("function_call").map(call).collect(),
            raw: Some(body["output"].clone()),
            tokens: tokens.map(|tokens| {
                tokens
                    .with_cache(&cache["cached_tokens"], &cache["cache_write_tokens"])
                    .with_searches(searches)
            }),
            dollars: super::dollars(usage),
            tier: body["service_tier"].as_str().map(Into::into),
            searched: searched(of_type("web_search_call"), &parts),
            flaw: refused.map(refusal).or_else(|| {
                std::iter::once(body)
                    .chain(of_type("message"))
                    .find_map(unfinished)
            }),
        })
    }
}

fn unfinished(body: &Value) -> Option<Flaw> {
    Some(
        match (
            text(&body["status"]),
            text(&body["incomplete_details"]["reason"]),
        ) {
            ("completed" | "", "") => return None,
            (_, "max_output_tokens") => Flaw::CutOff,
            (_, "content_filter") => refusal("its content filter stopped the reply"),
            (why, "") | (_, why) => Flaw::Final(format!("the reply is not finished ({why})")),
        },
    )
}

fn searched<'a>(calls: impl Iterator<Item = &'a Value>, parts: &[&Value]) -> Searched {
    let mut searched = Searched::default();
    for part in parts {
        searched.add_citations(&part["annotations"]);
    }
    for call in calls {
        if let Some(status) = call["status"]
            .as_str()
            .filter(|status| *status != "completed")
        {
            searched.failure = Some(status.into());
        } else {
            searched.has_worked = true;
            searched.add(
                list(&call["action"]["sources"])
                    .iter()
                    .chain([&call["action"]]),
            );
        }
    }
    searched
}

fn attached(file: &Attachment) -> Value {
    if file.is_pdf() {
        json!({ "type": "input_file", "filename": file.name, "file_data": file.data_url() })
    } else {
        json!({ "type": "input_image", "image_url": file.data_url(), "detail": "auto" })
    }
}

fn items(request: &ChatRequest, place: usize, turn: &Turn) -> Vec<Value> {
    match turn {
        Turn::User(text) => {
            let content = request.content(place, text, "input_text", attached);
            vec![json!({ "role": "user", "content": content })]
        }
        Turn::Assistant(reply) => {
            if let Some(Value::Array(output)) = &reply.raw {
                return output.clone();
            }
            let message = json!({ "role": "assistant", "content": reply.text });
            let calls = reply.calls.iter().map(|call| {
                json!({
                    "type": "function_call",
                    "call_id": call.id,
                    "name": call.name,
                    "arguments": object(&call.arguments).to_string(),
                })
            });
            (!reply.text.is_empty())
                .then_some(message)
                .into_iter()
                .chain(calls)
                .collect()
        }
        Turn::Results(results) => {
            let outputs = results.iter().map(|result| {
                json!({
                    "type": "function_call_output",
                    "call_id": result.id,
                    "output": result.text,
                })
            });
            outputs.collect()
        }
    }
}
