//! Against real outside programs. docs/testing.md says how to start them.

use crate::agent::{statuses, tool_calls};
use crate::support::*;
use serde_json::{Value, json};

pub fn given(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}; see docs/testing.md"))
}

/// With the npm packages' programs on PATH.
pub fn with_npm(mut world: World) -> World {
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
