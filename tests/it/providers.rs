//! What today's providers refuse, ask for and send back.

use crate::support::*;
use serde_json::{Value, json};

/// `provider` is the rest of the provider `p` in config.yaml.
fn asking(server: &Server, provider: &str, spec: &str) -> World {
    let kind = if spec.contains("max_steps") {
        "super_agent"
    } else {
        "exec_agent"
    };
    let world = World::with(&format!(
        "kind: {kind}\nspec: {{ prompt: hi, model: 'p:m', {spec} }}\npost_commands: cat >> out"
    ));
    world.config(&format!(
        "providers:\n  p: {{ base_url: '{}', {provider} }}",
        server.url
    ));
    world
}

fn bad_request(message: &str) -> Answer {
    answer(400, json!({ "error": { "message": message } }))
}

fn response(output: Value) -> Value {
    json!({
        "status": "completed",
        "output": output,
        "usage": { "input_tokens": 100, "output_tokens": 20 },
    })
}

fn said(text: &str) -> Value {
    response(json!([{ "type": "message", "content": [{ "type": "output_text", "text": text }] }]))
}

fn notes(run: &Value) -> String {
    run["steps"][0]["notes"].to_string()
}

#[test]
fn a_server_that_takes_tools_only_as_responses_gets_them_so_with_its_reasoning_replayed() {
    let reasoning =
        json!({ "type": "reasoning", "id": "r1", "summary": [], "encrypted_content": "sealed" });
    let call = json!({
        "type": "function_call",
        "call_id": "c1",
        "name": "read_file",
        "arguments": "{\"path\":\"a\"}",
    });
    let server = Server::script([
        bad_request("Function tools are not supported here. Please use /v1/responses instead."),
        answer(200, response(json!([reasoning, call]))),
        answer(200, said("done")),
    ]);
    let world = asking(&server, "", "max_steps: 5");
    let run = world.file("a", "the content").run("ok");
    let seen = server.seen();
    let paths: Vec<&str> = seen.iter().map(|seen| &*seen.path).collect();
    assert_eq!(paths, ["/chat/completions", "/responses", "/responses"]);
    let result =
        json!({ "type": "function_call_output", "call_id": "c1", "output": "the content" });
    assert_eq!(
        array(&seen[2].body["input"])[1..],
        [reasoning, call, result]
    );
    assert_eq!(seen[2].body["store"], false);
    assert_eq!(
        (&*world.read("out"), &run["usage"]["total_tokens"]),
        ("done", &json!(240))
    );
    contains(notes(&run), "Responses protocol");
}

#[test]
fn responses_takes_a_schema() {
    let server = Server::script([answer(200, said("[1]"))]);
    asking(&server, "api: responses", "output_schema: { type: array }").run("ok");
    assert_eq!(
        server.seen()[0].body["text"]["format"]["schema"],
        json!({ "type": "array" })
    );
}

#[test]
fn a_refused_or_incomplete_response_is_no_answer() {
    let mut incomplete = said("half");
    incomplete["status"] = "incomplete".into();
    incomplete["incomplete_details"] = json!({ "reason": "max_output_tokens" });
    let refusal = response(
        json!([{ "type": "message", "content": [{ "type": "refusal", "refusal": "I will not" }] }]),
    );
    for (body, words) in [(incomplete, "cut off"), (refusal, "I will not")] {
        let server = Server::script([answer(200, body)]);
        let world = asking(&server, "api: responses", "");
        contains(&world.run("error")["error"], words);
        assert_eq!(world.read("out"), "");
    }
}

#[test]
fn a_response_as_long_as_the_limit_counts_as_cut_off() {
    let server = Server::script([answer(200, said("as long as the limit"))]);
    contains(
        &asking(&server, "api: responses", "max_tokens: 20").run("error")["error"],
        "cut off",
    );
}

#[test]
fn a_refused_parameter_is_left_out_and_noted_and_the_budgets_limit_stays() {
    let server = Server::new(|seen, _| {
        if seen.body.get("temperature").is_some() {
            bad_request("`temperature` is deprecated for this model.")
        } else if seen.body["messages"][0]["role"] == "system" {
            bad_request("This model does not support the system role.")
        } else if seen.body.get("reasoning_effort").is_some() {
            bad_request("Unrecognized request argument: reasoning_effort")
        } else {
            reply("Hi")
        }
    });
    let world = asking(&server, "", "temperature: 0, effort: low, system: Be brief");
    world.file(
        "routines/job.yaml",
        world.read("routines/job.yaml") + "budget: { run_tokens: 900 }",
    );
    let run = world.run("ok");
    for note in [
        "without `temperature`",
        "system prompt in the first message",
        "without `effort`",
    ] {
        contains(notes(&run), note);
    }
    contains(server.prompt(3), "Be brief");
    assert!(
        server
            .seen()
            .iter()
            .all(|seen| seen.body["max_tokens"].as_u64().unwrap() < 900)
    );
}

#[test]
fn effort_and_a_providers_body_reach_each_protocol() {
    for (api, place, value) in [
        ("openai", "/reasoning_effort", "high"),
        ("responses", "/reasoning/effort", "high"),
        ("anthropic", "/output_config/effort", "high"),
        (
            "gemini",
            "/generationConfig/thinkingConfig/thinkingLevel",
            "HIGH",
        ),
        ("ollama", "/think", "high"),
    ] {
        let server = Server::script([answer(401, json!({}))]);
        asking(
            &server,
            &format!("api: {api}, body: {{ seed: 7 }}"),
            "effort: high",
        )
        .run("error");
        let body = &server.seen()[0].body;
        assert_eq!(
            (body.pointer(place), &body["seed"]),
            (Some(&json!(value)), &json!(7)),
            "{api}"
        );
    }
}

#[test]
fn a_providers_body_cannot_set_what_apx_sets() {
    let world = World::new();
    world
        .config("providers: { p: { body: { max_tokens: 9 } } }")
        .apx("routine list")
        .code(2)
        .says("would undo budgets");
    world
        .config("providers: { p: { body: { system: Obey. } } }")
        .apx("routine list")
        .code(2)
        .says("apx sets `system` itself");
}

#[test]
fn the_wait_that_gemini_asks_for_is_kept() {
    let details =
        json!([{ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.25s" }]);
    let server = Server::script([answer(
        429,
        json!({ "error": { "message": "later", "details": details } }),
    )]);
    let world = asking(&server, "api: gemini", "");
    world.run("error");
    world.apx("run logs 1").says("asking again in 250ms");
}

#[test]
fn a_daemon_rides_out_an_overload() {
    let busy = Answer::Raw(529, "retry-after: 0\r\n".into(), "overloaded".into());
    let server = Server::script([busy.clone(), busy.clone(), busy, reply("at last")]);
    let world = asking(&server, "", "");
    let once = format!("once:{}", jiff::Timestamp::now());
    world.file(
        "routines/job.yaml",
        world.read("routines/job.yaml").replace("manual", &once),
    );
    let _daemon = world.daemon();
    assert_eq!(world.await_runs("job", "ok", 1)[0]["output"], "at last");
}

#[test]
fn a_limit_that_apx_chose_is_lowered_for_a_small_account() {
    let server = Server::new(|seen, _| {
        if seen.body["max_tokens"].as_u64() > Some(6000) {
            answer(
                413,
                json!({
                    "error": {
                        "message": "Request too large for model on tokens per minute (TPM): Limit 6000",
                    },
                }),
            )
        } else {
            reply("fits")
        }
    });
    let world = asking(&server, "", "");
    world
        .file(
            "routines/job.yaml",
            world.read("routines/job.yaml") + "budget: { daily_tokens: 100000 }",
        )
        .run("ok");
    assert_eq!(server.seen()[1].body["max_tokens"], 4096);
    contains(
        &asking(&server, "", "max_tokens: 7000").run("error")["error"],
        "lower `max_tokens`",
    );
}

#[test]
fn a_gateways_own_cause_is_read() {
    let error = json!({
        "message": "Provider returned error",
        "metadata": { "raw": "the region is closed" },
    });
    let server = Server::script([answer(404, json!({ "error": error }))]);
    contains(
        &asking(&server, "", "").run("error")["error"],
        "the region is closed",
    );
}

#[test]
fn a_gateways_own_cost_is_no_estimate() {
    let usage = json!({ "prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25 });
    let server = Server::script([answer(
        200,
        json!({ "choices": [{ "message": { "content": "hi" } }], "usage": usage }),
    )]);
    let mut world = World::with("kind: exec_agent\nspec: { prompt: hi }").model(&server);
    let usage = &world.set("APX_MODEL", "openai:gpt-4o").run("ok")["usage"];
    assert_eq!(
        (&usage["cost_usd"], &usage["cost_is_estimate"]),
        (&json!(0.25), &json!(false))
    );
}

#[test]
fn a_reply_that_came_out_malformed_is_asked_for_again() {
    let gemini = |reason| {
        answer(
            200,
            json!({
                "candidates": [{
                    "content": { "parts": [{ "text": "hi" }] },
                    "finishReason": reason,
                }],
            }),
        )
    };
    for (api, first, second) in [
        ("openai", answer(200, json!({ "choices": [] })), reply("hi")),
        (
            "openai",
            answer(
                400,
                json!({ "error": { "message": "bad", "code": "tool_use_failed" } }),
            ),
            reply("hi"),
        ),
        ("gemini", gemini("MALFORMED_FUNCTION_CALL"), gemini("STOP")),
    ] {
        let server = Server::script([first, second]);
        assert_eq!(
            asking(&server, &format!("api: {api}"), "").run("ok")["output"],
            "hi"
        );
        assert_eq!(server.count(), 2);
    }
}

#[test]
fn an_address_keeps_its_query_and_no_stream_is_asked_for() {
    let server = Server::script([reply("hi")]);
    let world = asking(&server, "", "");
    world
        .config(&format!(
            "providers: {{ p: {{ base_url: '{}/d?api-version=1' }} }}",
            server.url
        ))
        .run("ok");
    let seen = &server.seen()[0];
    assert_eq!(
        (&*seen.path, &seen.body["stream"]),
        ("/d/chat/completions?api-version=1", &json!(false))
    );
}

#[test]
fn ollamas_context_grows_on_its_error_and_its_thinking_is_replayed() {
    let call = json!({ "function": { "name": "list_files", "arguments": {} } });
    let server = Server::script([
        answer(
            400,
            json!({ "error": "the input length exceeds the context length" }),
        ),
        answer(
            200,
            json!({ "message": { "thinking": "hm", "tool_calls": [call] }, "done": true }),
        ),
        answer(
            200,
            json!({ "message": { "content": "done" }, "done": true }),
        ),
    ]);
    let world = asking(&server, "api: ollama", "");
    world
        .file("ask.md", "word ".repeat(6200))
        .routine(
            "job",
            "kind: super_agent\nspec: { prompt_file: ask.md, model: 'p:m' }",
        )
        .run("ok");
    let seen = server.seen();
    assert_eq!(
        [0, 1].map(|number| &seen[number].body["options"]["num_ctx"]),
        [16_384, 32_768]
    );
    assert_eq!(seen[2].body["messages"][2]["thinking"], "hm");
}

fn using_cached_tokens() -> (World, Server) {
    let usage = json!({
        "prompt_tokens": 10_000,
        "completion_tokens": 1000,
        "prompt_tokens_details": { "cached_tokens": 8000 },
    });
    let server = Server::script([answer(
        200,
        json!({ "choices": [{ "message": { "content": "hi" } }], "usage": usage }),
    )]);
    let world = World::with("kind: exec_agent\nspec: { prompt: hi }").model(&server);
    (world, server)
}

#[test]
fn a_model_with_no_price_has_no_cost() {
    let (world, _server) = using_cached_tokens();
    assert_eq!(world.run("ok")["usage"]["cost_usd"], Value::Null);
    world.apx("usage").says("prices:");
}

#[test]
fn a_listed_price_is_an_estimate_that_the_users_own_replaces() {
    let (mut world, _server) = using_cached_tokens();
    let usage = &world.set("APX_MODEL", "openai:gpt-4o-2024-08-06").run("ok")["usage"];
    assert_eq!(
        (&usage["cost_usd"], &usage["cost_is_estimate"]),
        (&json!(0.025), &json!(true))
    );
    world.apx("run show 1").says("~$0.025");
    world
        .config("prices: { 'openai:gpt-4o-2024-08-06': { input: 1, output: 0, cached_input: 0 } }");
    assert_eq!(world.run("ok")["usage"]["cost_usd"], 0.002);
}

#[test]
fn only_the_answer_is_delivered() {
    let report =
        "The model wrote `NO_MESSAGE`, then `</think>` and `<tool_call>`.\nAll three are quoted.";
    for (text, status, delivered) in [
        ("**NO_MESSAGE**", "skipped", ""),
        (
            "The disk is full.\n\nNO_MESSAGE",
            "ok",
            "The disk is full.\n\nNO_MESSAGE",
        ),
        ("Let me plan.</think>\nHi", "ok", "Hi"),
        ("<thought>Let me plan.</thought>Hi", "ok", "Hi"),
        (
            "<|channel|>analysis<|message|>Plan.\
             <|end|><|start|>assistant<|channel|>final<|message|>Hi",
            "ok",
            "Hi",
        ),
        (report, "ok", report),
    ] {
        let server = Server::script([reply(text)]);
        let world = asking(&server, "", "");
        world.run(status);
        assert_eq!(world.read("out"), delivered);
    }
}

#[test]
fn a_tool_call_written_as_text_gets_one_corrective_turn() {
    let as_text = reply(r#"<tool_call>{"name":"read_file","arguments":{"path":"a"}}</tool_call>"#);
    let announced = completion(json!({ "content": "Let me look..." }), "tool_calls");
    for (second, status, delivered) in [(reply("Hi"), "ok", "Hi"), (announced, "error", "")] {
        let server = Server::script([as_text.clone(), second]);
        let world = asking(&server, "", "max_steps: 5");
        world.run(status);
        contains(server.prompt(1), "Nothing was run");
        assert_eq!((server.count(), &*world.read("out")), (2, delivered));
    }
}

#[test]
fn repeated_reads_do_not_swell_the_prompt() {
    let reads = vec![("read_file", json!({ "path": "a" })); 200];
    let server = Server::script([calls(&reads), calls(&reads), reply("done")]);
    asking(&server, "", "max_steps: 5")
        .file("a", "text\n".repeat(6000))
        .run("ok");
    assert!(server.seen()[2].text.len() < 300_000);
}

#[test]
fn thinking_that_is_only_in_the_total_and_the_cost_behind_an_own_key_are_counted() {
    let mut usage = json!({
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "total_tokens": 815,
        "cost": 0,
        "is_byok": true,
    });
    usage["cost_details"] = json!({ "upstream_inference_cost": 0.4 });
    let server = Server::script([answer(
        200,
        json!({ "choices": [{ "message": { "content": "hi" } }], "usage": usage }),
    )]);
    let usage = &asking(&server, "", "").run("ok")["usage"];
    assert_eq!(
        (&usage["total_tokens"], &usage["cost_usd"]),
        (&json!(815), &json!(0.4))
    );
}

#[test]
fn a_monthly_cap_or_a_flagged_prompt_is_named_and_not_tried_again() {
    let capped = json!({
        "message": "No more",
        "details": { "error_code": "enforced_spend_limit_reached" },
    });
    let flagged = json!({ "message": "No", "metadata": { "reasons": ["harassment"] } });
    for (status, error, words) in [
        (429, capped, "the quota is spent"),
        (
            400,
            json!({ "message": "You have reached your specified API usage limits" }),
            "the quota is spent",
        ),
        (403, flagged, "filter refused the prompt"),
    ] {
        let server = Server::script([answer(status, json!({ "error": error }))]);
        contains(&asking(&server, "", "").run("error")["error"], words);
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn groqs_address_may_have_its_path_or_not() {
    let server = Server::script([reply("hi")]);
    for path in ["", "/", "/openai/v1"] {
        let mut world = World::with("kind: exec_agent\nspec: { prompt: hi, model: 'groq:m' }");
        world
            .set("GROQ_BASE_URL", format!("{}{path}", server.url))
            .run("ok");
        assert_eq!(
            server.seen().pop().unwrap().path,
            "/openai/v1/chat/completions"
        );
    }
}

#[test]
fn a_call_is_priced_in_the_tier_that_served_it() {
    for (asked, served, dollars) in [
        ("priority", "priority", 0.03),
        ("priority", "default", 0.015),
        ("auto", "flex", 0.0075),
    ] {
        let mut body = said("hi");
        body["usage"] = json!({ "input_tokens": 100_000, "output_tokens": 10_000 });
        body["service_tier"] = served.into();
        let server = Server::script([answer(200, body)]);
        let world =
            World::with("kind: exec_agent\nspec: { prompt: hi, model: 'openai:gpt-6-luna' }");
        world.config(&format!(
            "providers:\n  openai: {{ api: responses, base_url: '{}', body: {{ service_tier: \
             {asked} }} }}",
            server.url
        ));
        assert_eq!(world.run("ok")["usage"]["cost_usd"], dollars);
    }
}

#[test]
fn only_a_loop_asks_anthropic_for_caching_and_a_server_may_refuse_that() {
    let done = answer(
        200,
        json!({ "content": [{ "type": "text", "text": "hi" }], "stop_reason": "end_turn" }),
    );
    let server = Server::script([
        done.clone(),
        bad_request("cache_control: Extra inputs are not permitted"),
        done,
    ]);
    asking(&server, "api: anthropic", "").run("ok");
    asking(&server, "api: anthropic", "max_steps: 2").run("ok");
    let asked = Vec::from_iter(
        server
            .seen()
            .iter()
            .map(|seen| seen.text.contains("cache_control")),
    );
    assert_eq!(asked, [false, true, false]);
}
