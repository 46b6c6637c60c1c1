//! Against real outside programs. docs/testing.md says how to start them.

use crate::agent::{statuses, tool_calls};
use crate::support::*;
use serde_json::{Value, json};

fn given(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}; see docs/testing.md"))
}

/// With the npm packages' programs on PATH.
fn with_npm(mut world: World) -> World {
    world.set(
        "PATH",
        format!("{}/.bin:{}", given("TEST_NODE_MODULES"), given("PATH")),
    );
    world
}

fn on_llama(world: &World, api: &str) {
    let url = format!(
        "{}{}",
        given("TEST_LLAMA_URL"),
        if api == "anthropic" { "" } else { "/v1" }
    );
    world.config(&format!(
        "model: 'local:smol'\nproviders: {{ local: {{ api: {api}, base_url: '{url}' }} }}"
    ));
}

const SCHEMA: &str = "{ type: object, properties: { sunny: { type: boolean } }, required: \
                      [sunny], additionalProperties: false }";

fn exercise(world: &World, holds_to_schema: bool) {
    let ask = "pre_commands: echo Paris\nspec: { prompt: 'Which country is {{pre_output}} in? \
               Answer in one sentence.', temperature: 0, max_tokens: 200 }";
    let daemon = world
        .routine(
            "job",
            &format!(
                "kind: exec_agent\nschedule: once:{}\n{ask}\npost_commands: cat > out",
                jiff::Timestamp::now()
            ),
        )
        .daemon();
    let run = until("the run", || {
        world
            .history("job")
            .pop()
            .filter(|run| !run["finished_at"].is_null())
    });
    daemon.stop();
    println!("{} {} {}", run["output"], run["error"], run["usage"]);
    assert!(
        run["status"] == "ok"
            && run["output"] == world.read("out")
            && run["usage"]["total_tokens"].as_u64() > Some(20)
    );

    let fails = |yaml: &str, words| {
        contains(
            &world
                .routine("job", &format!("kind: exec_agent\n{yaml}"))
                .run("error")["error"],
            words,
        )
    };
    fails(
        "spec: { prompt: Tell a long story., max_tokens: 3, temperature: 0 }",
        "cut off",
    );
    fails(
        "pre_commands: seq 6000\nspec: { prompt: '{{pre_output}}' }",
        "prompt is too long",
    );
    if holds_to_schema {
        world.routine(
            "job",
            &format!(
                "kind: exec_agent\nspec: {{ prompt: Is it sunny?, temperature: 0, max_tokens: 60, \
                 output_schema: {SCHEMA} }}"
            ),
        );
        assert_eq!(world.run("ok")["verified"], true);
    }
}

#[test]
#[ignore = "needs llama.cpp's server at TEST_LLAMA_URL"]
fn llama_cpp_answers_a_scheduled_routine_in_each_protocol() {
    for api in ["openai", "responses", "anthropic"] {
        let world = World::new();
        on_llama(&world, api);
        exercise(&world, api == "openai");
    }
}

#[test]
#[ignore = "needs Ollama at TEST_OLLAMA_HOST, with a model named smol"]
fn ollama_answers_and_cuts_no_prompt() {
    exercise(
        World::new()
            .set("OLLAMA_HOST", given("TEST_OLLAMA_HOST"))
            .set("APX_MODEL", "ollama:smol"),
        true,
    );
}

#[test]
#[ignore = "needs Ollama at TEST_OLLAMA_HOST, with a model named smol"]
fn ollama_answers_in_the_other_makers_protocols() {
    for api in ["openai", "responses", "anthropic"] {
        let world = World::with(
            "kind: exec_agent\nspec: { prompt: 'Which country is Paris in? Be brief.', model: \
             'p:smol', temperature: 0, max_tokens: 200 }",
        );
        let url = format!("http://{}/v1", given("TEST_OLLAMA_HOST"));
        let run = world
            .config(&format!(
                "providers: {{ p: {{ api: {api}, base_url: '{url}' }} }}"
            ))
            .run("ok");
        assert!(run["usage"]["total_tokens"].as_u64() > Some(20), "{api}");
    }
}

#[test]
#[ignore = "needs llama.cpp's server at TEST_LLAMA_URL, and npm's server-filesystem in \
            TEST_NODE_MODULES"]
fn llama_cpp_makes_a_round_trip_through_the_filesystem_mcp_server() {
    for api in ["openai", "responses", "anthropic"] {
        let yaml = "kind: super_agent\nallowed_tools: fs__list_allowed_directories\nspec: { \
                    prompt: List the directories. Use the tool., temperature: 0, max_tokens: 300 }";
        let world = with_npm(World::with(yaml));
        on_llama(&world, api);
        let run = world
            .file(
                ".mcp.json",
                r#"{"mcpServers": {"fs": {"command": "mcp-server-filesystem", "args": ["."]}}}"#,
            )
            .json("routine run job");
        println!(
            "{api}: {} {} {} {}",
            run["status"],
            statuses(&run),
            run["output"],
            run["error"]
        );
        contains(
            &tool_calls(&run)[0]["result"],
            world.project.to_str().unwrap(),
        );
        assert!(
            run["usage"]["calls"].as_u64() > Some(1),
            "the result went back to the model"
        );
    }
}

#[test]
#[ignore = "needs npm's server-everything in TEST_NODE_MODULES"]
fn the_makers_mcp_server_is_reached_over_streamable_http() {
    let (port, model) = (
        free_port(),
        Server::script([
            calls(&[("all__echo", json!({ "message": "hello" }))]),
            reply("done"),
        ]),
    );
    let world = with_npm(crate::agent::agent(&model, "allowed_tools: 'all__*'", ""));
    // It would listen on every address.
    let loopback = "const S = require('net').Server.prototype, listen = S.listen; S.listen = \
                    function (port, ...rest) { return listen.call(this, +port, '127.0.0.1', \
                    ...rest) }";
    let mut server = world
        .file("loopback.cjs", loopback)
        .program("mcp-server-everything");
    let _server = Process(
        server
            .arg("streamableHttp")
            .env("PORT", port.to_string())
            .env("NODE_OPTIONS", "--require ./loopback.cjs")
            .spawn()
            .unwrap(),
    );
    eventually("the server", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    world.file(
        ".mcp.json",
        json!({
            "mcpServers": {
                "all": { "type": "http", "url": format!("http://127.0.0.1:{port}/mcp") },
            },
        })
        .to_string(),
    );
    contains(&tool_calls(&world.run("ok"))[0]["result"], "Echo: hello");
}

#[test]
#[ignore = "needs npm's telegram-test-api in TEST_NODE_MODULES"]
fn telegram_test_api_gets_the_message_and_presses_the_button() {
    let (port, mut world) = (
        free_port(),
        with_npm(World::with(
            "spec: { message: the draft }\napproval: { via: telegram }\npost_commands: apx \
             telegram send -",
        )),
    );
    let start = format!(
        "new (require('{}/telegram-test-api'))({{ host: '127.0.0.1', port: {port} }}).start()",
        given("TEST_NODE_MODULES")
    );
    let (_server, address) = (
        Process(world.program("node").args(["-e", &start]).spawn().unwrap()),
        format!("127.0.0.1:{port}"),
    );
    eventually("the server", || {
        std::net::TcpStream::connect(&address).is_ok()
    });
    let as_user = |path: &str, body: Value| {
        let answer = request(
            &address,
            &format!("POST /{path}"),
            &["content-type: application/json"],
            body.to_string().as_bytes(),
        )
        .2;
        serde_json::from_str::<Value>(&answer).unwrap()["result"].take()
    };
    let inbox = || as_user("getUpdates", json!({ "token": TOKEN, "chatId": 42 }));
    world
        .set("TELEGRAM_BASE_URL", format!("http://{address}"))
        .set("TELEGRAM_BOT_TOKEN", TOKEN)
        .set("TELEGRAM_CHAT_ID", 42);
    let _daemon = world.daemon();
    world.run("waiting");
    let data = &inbox()[0]["message"]["reply_markup"]["inline_keyboard"][0][0]["callback_data"];
    as_user(
        "sendCallback",
        json!({
            "botToken": TOKEN,
            "from": { "id": 42, "first_name": "Tester" },
            "message": { "chat": { "id": 42 } },
            "data": data,
        }),
    );
    world.await_runs("job", "ok", 1);
    assert_eq!(inbox()[0]["message"]["text"], "the draft");
    eventually("the card to be edited", || {
        as_user("getUpdatesHistory", json!({ "token": TOKEN }))
            .to_string()
            .contains("Approved by Tester")
    });
}

fn stream(events: &[Value]) -> Answer {
    let lines = events.iter().map(|event| {
        format!(
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap()
        )
    });
    Answer::Raw(
        200,
        "content-type: text/event-stream\r\n".into(),
        lines.collect(),
    )
}

/// Whatever else a coding agent would fetch goes to a proxy that is not there.
fn offline(yaml: &str) -> World {
    let mut world = with_npm(World::with(&format!(
        "kind: super_agent\ntimeout: 50s\nverify: grep mended made.txt\n{yaml}"
    )));
    world
        .set("HTTPS_PROXY", "http://127.0.0.1:1")
        .set("HTTP_PROXY", "http://127.0.0.1:1")
        .set("NO_PROXY", "127.0.0.1");
    world
}

/// What a scripted model says next: a tool with its input, or else "Done.".
type Move = Option<(&'static str, Value)>;

/// Speaks Anthropic's protocol. Each reply is for 100 tokens, and has `output` more.
fn scripted_anthropic(
    output: u64,
    choose: impl Fn(&Seen) -> Move + Send + Sync + 'static,
) -> Server {
    Server::new(move |seen, number| {
        if !seen.path.contains("/messages") || seen.path.contains("count_tokens") {
            return answer(404, json!({}));
        }
        let (block, delta, stop) = match choose(seen)
            .filter(|_| seen.body["tools"].get(0).is_some())
        {
            None => (
                json!({ "type": "text", "text": "" }),
                json!({ "type": "text_delta", "text": "Done." }),
                "end_turn",
            ),
            Some((name, input)) => (
                json!({ "type": "tool_use", "id": format!("t{number}"), "name": name, "input": {} }),
                json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
                "tool_use",
            ),
        };
        let message = json!({
            "id": format!("m{number}"), "type": "message", "role": "assistant", "content": [],
            "model": seen.body["model"], "usage": { "input_tokens": 100, "output_tokens": 1 },
        });
        stream(&[
            json!({ "type": "message_start", "message": message }),
            json!({ "type": "content_block_start", "index": 0, "content_block": block }),
            json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({
                "type": "message_delta", "delta": { "stop_reason": stop },
                "usage": { "output_tokens": output },
            }),
            json!({ "type": "message_stop" }),
        ])
    })
}

fn replies(model: &Server) -> usize {
    let is_reply = |seen: &&Seen| seen.path.contains("/messages") && !seen.path.contains("count_");
    model.seen().iter().filter(is_reply).count()
}

fn on_anthropic(mut world: World, model: &Server) -> World {
    world
        .set("ANTHROPIC_BASE_URL", &model.url)
        .set("ANTHROPIC_API_KEY", "made-up-key")
        .set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", 1);
    world
}

/// The lead hands the work to a sub-agent, whose moves `of_sub_agent` gives.
fn delegating(seen: &Seen, of_sub_agent: Move) -> Move {
    if seen.body["messages"][0].to_string().contains("Sub-task") {
        return of_sub_agent;
    }
    let task = json!({
        "description": "Help", "prompt": "Sub-task", "subagent_type": "general-purpose",
        "run_in_background": false,
    });
    (!has_a_result(seen)).then_some(("Agent", task))
}

fn has_a_result(seen: &Seen) -> bool {
    seen.text.contains("\"tool_result\"")
}

fn mending(seen: &Seen) -> Move {
    let write = (
        "Write",
        json!({ "file_path": "made.txt", "content": "mended" }),
    );
    delegating(seen, (!has_a_result(seen)).then_some(write))
}

#[test]
#[ignore = "needs npm's @anthropic-ai/claude-code in TEST_NODE_MODULES"]
fn claude_code_and_its_sub_agent_work_in_a_workspace_for_a_scripted_model() {
    let model = scripted_anthropic(20, mending);
    let yaml =
        "spec: { prompt: Go., runtime: claude-code, workspace: true }\nbudget: { run_usd: 1 }";
    let world = on_anthropic(offline(yaml), &model);
    let run = world.run("ok");
    assert_eq!(run["usage"]["total_tokens"], 120 * replies(&model));
    assert_eq!(run["diff"]["files"], json!(["made.txt"]));
    assert!(replies(&model) >= 4 && !world.has("made.txt"));
    assert!(run["usage"]["cost_usd"].as_f64() > Some(0.0) && run["verified"] == true);
}

#[test]
#[ignore = "needs npm's @anthropic-ai/claude-code in TEST_NODE_MODULES"]
fn claude_code_is_ended_when_its_sub_agent_passes_the_budget() {
    let model = scripted_anthropic(4000, |seen| {
        delegating(seen, Some(("Bash", json!({ "command": "sleep 1" }))))
    });
    let yaml = "spec: { prompt: Go., runtime: claude-code }\npermission_mode: total\nbudget: { \
                run_tokens: 15000 }";
    let run = on_anthropic(offline(yaml), &model).run("error");
    contains(&run["error"], "the budget is spent");
    assert!((4..=5).contains(&replies(&model)), "{}", replies(&model));
}

/// Speaks OpenAI's Responses protocol. Each reply takes 120 tokens.
fn scripted_responses(choose: impl Fn(&Seen) -> Move + Send + Sync + 'static) -> Server {
    Server::new(move |seen, number| {
        let item = match choose(seen) {
            None => json!({
                "type": "message", "role": "assistant", "id": "m",
                "content": [{ "type": "output_text", "text": "Done." }],
            }),
            Some((name, arguments)) => json!({
                "type": "function_call", "call_id": format!("c{number}"), "name": name,
                "namespace": (name == "spawn_agent").then_some("multi_agent_v1"),
                "arguments": arguments.to_string(),
            }),
        };
        let usage = json!({ "input_tokens": 100, "output_tokens": 20, "total_tokens": 120 });
        let response = json!({ "id": format!("r{number}"), "usage": usage });
        stream(&[
            json!({ "type": "response.output_item.done", "item": item }),
            json!({ "type": "response.completed", "response": response }),
        ])
    })
}

fn on_responses(world: World, model: &Server) -> World {
    let settings = format!(
        "model_provider = 'local'\n[analytics]\nenabled = false\n[model_providers.local]\nname = \
         'local'\nbase_url = '{}/v1'",
        model.url
    );
    world.file("../user/.codex/config.toml", settings);
    world
}

#[test]
#[ignore = "needs npm's @openai/codex in TEST_NODE_MODULES"]
fn codex_works_for_a_scripted_model() {
    let model = scripted_responses(|seen| {
        let write = ("exec_command", json!({ "cmd": "echo mended > made.txt" }));
        (!seen.text.contains("function_call_output")).then_some(write)
    });
    let yaml =
        "spec: { prompt: Write the file., runtime: codex, model: scripted, workspace: true }";
    let run = on_responses(offline(yaml), &model).run("ok");
    assert_eq!(
        (
            &run["output"],
            &run["usage"]["total_tokens"],
            &*statuses(&run)
        ),
        (&json!("Done."), &json!(240), "ok")
    );
    assert_eq!(run["diff"]["files"], json!(["made.txt"]));
}

fn start_by_hand(world: &World, line: &str) {
    world
        .sh(&format!("timeout 50 {line}"))
        .code(0)
        .says("Done.");
}

/// The tokens and the tool calls of these sessions and all their sub-agents.
fn used(sessions: &Value) -> (u64, u64) {
    array(sessions)
        .iter()
        .fold((0, 0), |(tokens, tools), agent| {
            let below = used(&agent["agents"]);
            let own: u64 = agent["tools"]
                .as_object()
                .unwrap()
                .values()
                .flat_map(Value::as_u64)
                .sum();
            (
                tokens + below.0 + agent["usage"]["total_tokens"].as_u64().unwrap(),
                tools + below.1 + own,
            )
        })
}

/// A session with a sub-agent and a resume, and then its fork, for which the model served one
/// reply.
fn assert_seen_as_served(world: &World, replies: usize) {
    let sessions = world.json("sessions");
    assert_eq!(used(&sessions), (120 * replies as u64, 2), "{sessions:#}");
    let [fork, lead] = array(&sessions) else {
        panic!("{sessions:#}")
    };
    assert_eq!(
        (&fork["usage"]["calls"], &lead["requests_finished"]),
        (&json!(1), &json!(2))
    );
    assert_eq!(lead["agents"][0]["state"], "finished");
    assert_eq!(world.apx("sessions").stderr, "", "every line is understood");
}

#[test]
#[ignore = "needs npm's @anthropic-ai/claude-code in TEST_NODE_MODULES"]
fn claude_codes_logs_give_what_the_model_served() {
    let model = scripted_anthropic(20, mending);
    let world = on_anthropic(offline("spec: { prompt: Go. }"), &model);
    for flags in ["", "--continue", "--continue --fork-session"] {
        start_by_hand(
            &world,
            &format!("claude -p Go --permission-mode acceptEdits {flags}"),
        );
    }
    assert_seen_as_served(&world, replies(&model));
}

#[test]
#[ignore = "needs npm's @openai/codex in TEST_NODE_MODULES"]
fn codexs_logs_give_what_the_model_served() {
    let model = scripted_responses(|seen| {
        let is_child =
            |item: &Value| item["role"] == "user" && item.to_string().contains("Sub-task");
        let task = json!({ "message": "Sub-task", "fork_context": true });
        match seen.text.matches("\"function_call_output\"").count() {
            _ if array(&seen.body["input"]).iter().any(is_child) => None,
            0 => Some(("spawn_agent", task)),
            1 => Some(("exec_command", json!({ "cmd": "sleep 2" }))),
            _ => None,
        }
    });
    let world = on_responses(offline("spec: { prompt: Go. }"), &model);
    let codex = "codex exec --skip-git-repo-check -m scripted";
    start_by_hand(&world, &format!("{codex} Go"));
    let lead = world.json("sessions")[0].take();
    for verb in ["resume", "fork"] {
        start_by_hand(&world, &format!("{codex} {verb} {} Again", id(&lead)));
    }
    assert_seen_as_served(&world, model.count());
}
