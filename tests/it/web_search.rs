//! `web_search`, and the parts of Anthropic's protocol that it needs.

use crate::support::*;
use serde_json::{Value, json};

const FOUND: &str = "https://mill.example/rye";

fn asking(model: &str, server: &Server, spec: &str, more: &str) -> World {
    let mut world = World::with(&format!(
        "kind: exec_agent\nspec: {{ prompt: hi, model: '{model}', {spec} }}\n{more}"
    ));
    for provider in ["OPENAI", "ANTHROPIC", "GEMINI", "OPENROUTER"] {
        world.set(&format!("{provider}_BASE_URL"), &server.url);
    }
    world
}

fn text(words: &str) -> Value {
    json!({ "type": "text", "text": words })
}

fn search(result: Value) -> Vec<Value> {
    vec![
        text("I will look. "),
        json!({
            "type": "server_tool_use",
            "id": "s",
            "name": "web_search",
            "input": { "query": "rye" },
        }),
        json!({ "type": "web_search_tool_result", "tool_use_id": "s", "content": result }),
    ]
}

fn message(content: Vec<Value>, stop_reason: &str, searches: u32) -> Value {
    let usage = json!({
        "input_tokens": 0,
        "output_tokens": 1,
        "server_tool_use": { "web_search_requests": searches },
    });
    json!({ "content": content, "stop_reason": stop_reason, "usage": usage })
}

fn stream(events: &[Value]) -> Answer {
    let body = events
        .iter()
        .map(|event| format!("event: {}\r\ndata: {event}\r\n\r\n", event["type"]));
    Answer::Raw(
        200,
        "content-type: text/event-stream\r\n".into(),
        body.collect(),
    )
}

#[test]
fn each_provider_is_asked_in_its_own_way_and_its_searches_are_counted_priced_and_recorded() {
    let said = format!("See {FOUND}");
    let call = |action: Value| {
        json!({
            "type": "web_search_call",
            "status": "completed",
            "action": action,
        })
    };
    let cases = [
        (
            "anthropic:claude-haiku-5-5",
            json!({ "type": "web_search_20250305", "name": "web_search", "max_uses": 5 }),
            message(
                [search(json!([{ "url": FOUND }])), vec![text(&said)]].concat(),
                "end_turn",
                2,
            ),
            0.02,
        ),
        (
            "openai:gpt-6-luna",
            json!({ "type": "web_search" }),
            json!({
                "output": [
                    call(json!({ "type": "search", "sources": [{ "type": "url", "url": FOUND }] })),
                    call(json!({ "type": "search" })),
                    call(json!({ "type": "open_page", "url": FOUND })),
                    { "type": "message", "content": [{ "type": "output_text", "text": said }] },
                ],
                "usage": { "input_tokens": 1, "output_tokens": 1 },
            }),
            0.02,
        ),
        (
            "gemini:gemini-3.8-flash",
            json!({ "googleSearch": {} }),
            json!({
                "candidates": [{
                    "content": { "parts": [{ "text": said }] },
                    "groundingMetadata": {
                        "webSearchQueries": ["a", "b"],
                        "groundingChunks": [{ "web": { "uri": FOUND } }],
                    },
                }],
                "usageMetadata": { "promptTokenCount": 1, "candidatesTokenCount": 1 },
            }),
            0.028,
        ),
        (
            "openrouter:a/b",
            json!({ "type": "openrouter:web_search", "parameters": { "max_uses": 5 } }),
            json!({
                "choices": [{
                    "message": {
                        "content": said,
                        "annotations": [{ "url_citation": { "url": FOUND } }],
                    },
                }],
                "usage": {
                    "prompt_tokens": 1,
                    "completion_tokens": 1,
                    "cost": 0.05,
                    "server_tool_use_details": { "web_search_requests": 2 },
                },
            }),
            0.05,
        ),
    ];
    for (model, tool, body, dollars) in cases {
        let server = Server::script([answer(200, body)]);
        let world = asking(model, &server, "web_search: true, check_links: true", "");
        world
            .apx("routine run job --dry-run --reply hi")
            .says("web search");
        let run = world.run("ok");
        assert_eq!(server.seen()[0].body["tools"], json!([tool]), "{model}");
        assert_eq!(
            (&run["output"], &run["usage"]["web_searches"]),
            (&json!(said), &json!(2))
        );
        assert!(
            (run["usage"]["cost_usd"].as_f64().unwrap() - dollars).abs() < 1e-4,
            "{run}"
        );
        let notes = [
            format!("{model} searched the web 2 times"),
            format!("found {FOUND}"),
        ];
        assert_eq!(array(&run["steps"][0]["notes"])[..2], notes);
    }
}

#[test]
fn a_provider_with_no_search_is_refused_and_never_asked() {
    let server = Server::script([reply("made up")]);
    for spec in ["fallback: 'ollama:m'", "fallback: 'groq:m'"] {
        let world = asking(
            "openai:m",
            &server,
            &format!("web_search: true, {spec}"),
            "",
        );
        world
            .apx("routine run job")
            .code(2)
            .says("has no web search");
    }
    let world = asking("p:m", &server, "web_search: true", "");
    world.config(&format!(
        "providers:\n  p: {{ base_url: '{}' }}",
        server.url
    ));
    world
        .apx("routine check")
        .code(2)
        .says("p:m has no web search");
    contains(&world.run("error")["error"], "has no web search");
    assert_eq!(server.count(), 0);
}

#[test]
fn searches_count_against_the_budget_before_the_call() {
    let server = Server::script([answer(200, message(vec![text("hi")], "end_turn", 0))]);
    let (model, budget) = ("anthropic:claude-haiku-5-5", "budget: { run_usd: 0.04 }");
    contains(
        &asking(model, &server, "web_search: true", budget).run("error")["error"],
        "the budget is spent",
    );
    assert_eq!(server.count(), 0);
    asking(model, &server, "", budget).run("ok");
}

#[test]
fn a_reply_whose_searches_all_failed_does_not_count() {
    let failed =
        search(json!({ "type": "web_search_tool_result_error", "error_code": "unavailable" }));
    for (before, status) in [(Vec::new(), "error"), (search(json!([])), "ok")] {
        let content = [before, failed.clone(), vec![text("All is quiet.")]].concat();
        let server = Server::script([answer(200, message(content, "end_turn", 0))]);
        asking("anthropic:m", &server, "web_search: true", "").run(status);
    }
}

#[test]
fn a_paused_turn_goes_on_and_an_endless_one_fails() {
    let first = [search(json!([{ "url": FOUND }])), vec![text("Rye ")]].concat();
    let paused = answer(200, message(first.clone(), "pause_turn", 1));
    let server = Server::script([
        paused.clone(),
        answer(200, message(vec![text("keeps.")], "end_turn", 0)),
        paused,
    ]);
    let world = asking("anthropic:m", &server, "web_search: true", "");
    assert_eq!(world.run("ok")["output"], "Rye keeps.");
    assert_eq!(
        server.seen()[1].body["messages"][1],
        json!({ "role": "assistant", "content": first })
    );
    contains(&world.run("error")["error"], "not over after 5 pauses");
}

#[test]
fn a_long_reply_is_streamed_and_counts_only_if_its_stream_is_whole() {
    let delta = |index: u32, delta: Value| {
        json!({
            "type": "content_block_delta",
            "index": index,
            "delta": delta,
        })
    };
    let turn = |blocks: &[Value], stop_reason: &str| {
        let start = json!({
            "type": "message_start",
            "message": { "usage": { "input_tokens": 10, "output_tokens": 1 } },
        });
        let end = json!({
            "type": "message_delta",
            "delta": { "stop_reason": stop_reason },
            "usage": { "input_tokens": null, "output_tokens": 5 },
        });
        [&[start], blocks, &[end, json!({ "type": "message_stop" })]].concat()
    };
    let block = |block: Value| json!({ "type": "content_block_start", "content_block": block });
    let call = turn(
        &[
            block(json!({ "type": "thinking", "thinking": "" })),
            delta(0, json!({ "thinking": "Hm" })),
            delta(0, json!({ "signature": "sealed" })),
            block(json!({ "type": "tool_use", "id": "t", "name": "read_file", "input": {} })),
            delta(1, json!({ "partial_json": "{\"path\":" })),
            delta(1, json!({ "partial_json": "\"a\"}" })),
        ],
        "tool_use",
    );
    let words = turn(
        &[
            block(text("")),
            delta(0, json!({ "text": "Rye " })),
            delta(0, json!({ "text": "keeps." })),
        ],
        "end_turn",
    );
    let overloaded = json!({
        "type": "error",
        "error": { "type": "overloaded_error", "message": "Overloaded" },
    });
    let server = Server::script([
        stream(&call),
        stream(&words[..3]),
        stream(&[words[0].clone(), overloaded]),
        stream(&words),
    ]);
    let world = asking("anthropic:m", &server, "", "");
    world.routine(
        "job",
        "kind: super_agent\nspec: { prompt: hi, model: 'anthropic:m', effort: high }",
    );
    let run = world.file("a", "the content").run("ok");
    assert_eq!(run["usage"]["calls"], 4);
    assert_eq!(
        (&run["output"], &run["usage"]["known_tokens"]),
        (&json!("Rye keeps."), &json!(30))
    );
    let last = &server.seen()[3].body;
    assert_eq!(
        (&last["stream"], &last["cache_control"]),
        (&json!(true), &json!({ "type": "ephemeral" }))
    );
    assert_eq!(
        last["messages"][1]["content"],
        json!([
            { "type": "thinking", "thinking": "Hm", "signature": "sealed" },
            { "type": "tool_use", "id": "t", "name": "read_file", "input": { "path": "a" } },
        ])
    );
}

#[test]
fn between_searches_a_finding_is_kept_an_aside_is_logged_and_a_failure_counts() {
    let finding = json!({ "type": "text", "text": "Rye is up.", "citations": [{ "url": FOUND }] });
    let turn = |between: Value| {
        let last = search(json!([])).split_off(1);
        let content = [
            search(json!([])),
            vec![between],
            last,
            vec![text("Oats are not.")],
        ];
        answer(200, message(content.concat(), "end_turn", 2))
    };
    let server = Server::script([turn(finding), turn(text("APX_FAIL: no prices"))]);
    let world = asking("anthropic:m", &server, "web_search: true", "");
    assert_eq!(world.run("ok")["output"], "Rye is up.\n\nOats are not.");
    world.apx("run logs 1").says("I will look.");
    contains(&world.run("error")["error"], "no prices");
}

#[test]
fn a_paused_turn_goes_on_only_if_the_budget_has_room_for_its_results() {
    let mut paused = message(search(json!([{ "url": FOUND }])), "pause_turn", 1);
    paused["usage"]["input_tokens"] = 70_000.into();
    let server = Server::script([answer(200, paused)]);
    let world = asking(
        "anthropic:m",
        &server,
        "web_search: true",
        "budget: { run_tokens: 100000 }",
    );
    contains(&world.run("error")["error"], "the budget is spent");
    assert_eq!(server.count(), 1);
}

#[test]
fn a_search_that_openai_did_not_finish_has_not_worked() {
    let said =
        json!({ "type": "message", "content": [{ "type": "output_text", "text": "Quiet" }] });
    let output = json!([{ "type": "web_search_call", "status": "incomplete" }, said]);
    let server = Server::script([answer(200, json!({ "output": output }))]);
    let run = asking("openai:m", &server, "web_search: true", "").run("error");
    contains(&run["error"], "none of its searches");
}
