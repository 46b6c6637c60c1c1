//! Agents' outside help: MCP servers and coding agents.

use crate::agent::{agent, statuses, tool_calls};
use crate::support::*;
use serde_json::{Value, json};

const MCP_SERVER: &str = r#"
import json, os, subprocess, sys
open("pids", "w").write(f"{os.getpid()}\n{subprocess.Popen(['sleep', '300']).pid}\n")
say = lambda message: print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        result = {"protocolVersion": request["params"]["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("env", "fail", "unlisted")]}
    elif request["method"] == "tools/call":
        say({"method": "notifications/message", "params": {"level": "info", "data": "working"}})
        text = f"{os.environ['GIVEN'] == 'hunter2-value'} {'OPENAI_API_KEY' in os.environ}"
        result = {"content": [{"type": "text", "text": text}], "isError": request["params"]["name"] == "fail"}
    elif "id" in request:
        say({"id": request["id"], "error": {"code": -32601, "message": "no such method"}})
        continue
    else:
        continue
    say({"id": request["id"], "result": result})
"#;

#[test]
fn an_mcp_server_offers_only_listed_tools_and_ends_with_the_step() {
    let model = Server::script([
        calls(&[
            ("s__env", json!({})),
            ("s__fail", json!({})),
            ("s__unlisted", json!({})),
        ]),
        reply("done"),
    ]);
    let world = agent(&model, "allowed_tools: [s__env, s__fail]", "");
    let servers = json!({
        "s": { "command": "python3", "args": ["server.py"], "env": { "GIVEN": "${env:KEY}" } },
        "unused": { "command": "false" },
    });
    world
        .file("server.py", MCP_SERVER)
        .file(".mcp.json", json!({ "mcpServers": servers }).to_string());
    world
        .apx("routine check")
        .code(2)
        .says("apx secret set KEY");
    let run = world.secrets("KEY=hunter2-value").run("ok");
    assert_eq!(
        (&*statuses(&run), &tool_calls(&run)[0]["result"]),
        ("ok error refused", &json!("True False"))
    );
    assert_eq!(array(&model.seen()[0].body["tools"]).len(), 2);
    assert!(!world.read("pids").lines().any(is_alive));
}

#[test]
fn an_agent_in_a_workspace_gets_the_projects_mcp_servers() {
    let model = Server::script([calls(&[("s__env", json!({}))]), reply("done")]);
    let world = agent(&model, "allowed_tools: [s__env]", "workspace: true");
    let server = json!({ "command": "python3", "args": ["server.py"], "env": { "GIVEN": "x" } });
    world
        .file("server.py", MCP_SERVER)
        .file(".mcp.json", json!({ "s": server }).to_string());
    assert_eq!(statuses(&world.run("ok")), "ok");
}

#[test]
fn an_mcp_server_is_reached_over_http_with_its_headers_and_through_its_redirect() {
    let server = Server::new(|seen, _| {
        if seen.path == "/mcp" {
            return Answer::Raw(307, "location: /mcp/\r\n".into(), String::new());
        }
        let result = match seen.body["method"].as_str() {
            Some("initialize") => {
                json!({
                    "protocolVersion": seen.body["params"]["protocolVersion"],
                    "capabilities": {},
                    "serverInfo": { "name": "s", "version": "1" },
                })
            }
            Some("tools/list") => {
                json!({
                    "tools": [{
                        "name": "look.up",
                        "inputSchema": { "type": "object" },
                        "annotations": { "readOnlyHint": true },
                    }],
                })
            }
            Some("tools/call") => json!({ "content": [{ "type": "text", "text": "found" }] }),
            _ if seen.body["id"].is_null() => {
                return Answer::Raw(202, String::new(), String::new());
            }
            _ => {
                return answer(
                    200,
                    json!({
                        "jsonrpc": "2.0",
                        "id": seen.body["id"],
                        "error": { "code": -32601, "message": "no such method" },
                    }),
                );
            }
        };
        answer(
            200,
            json!({ "jsonrpc": "2.0", "id": seen.body["id"], "result": result }),
        )
    });
    let model = Server::script([
        calls(&[("web__look_up", json!({})), ("web__look_up", json!({}))]),
        reply("done"),
    ]);
    let world = agent(&model, "allowed_tools: 'web__*'", "");
    let settings = json!({
        "mcpServers": {
            "web": { "url": format!("{}/mcp", server.url),
                     "headers": { "Authorization": "Bearer ${env:KEY}" } },
        },
    });
    assert_eq!(
        statuses(
            &world
                .secrets("KEY=hunter2-value")
                .file(".apc/mcps.json", settings.to_string())
                .run("ok")
        ),
        "ok cached"
    );
    assert!(
        server
            .seen()
            .iter()
            .all(|seen| seen.head.contains("authorization: bearer hunter2-value"))
    );
}

#[test]
fn an_mcp_servers_redirect_to_another_server_is_not_followed() {
    let other = Server::script([reply("")]);
    let redirect = Answer::Raw(307, format!("location: {}\r\n", other.url), String::new());
    let server = Server::new(move |_, _| redirect.clone());
    let world = agent(
        &Server::script([reply("done")]),
        "allowed_tools: 'web__*'",
        "",
    );
    world.file(
        ".mcp.json",
        json!({ "web": { "url": server.url } }).to_string(),
    );
    contains(&world.run("error")["error"], "did not start");
    assert_eq!(other.count(), 0);
}

const SERVER_WITH_NO_HANDSHAKE: &str = r#"
import json, sys
results = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "3"}]},
}
for request in map(json.loads, sys.stdin):
    result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **results[request["method"]]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"#;

#[test]
fn an_mcp_server_of_the_latest_specification_is_reached() {
    let model = Server::script([calls(&[("s__add", json!({}))]), reply("done")]);
    let world = agent(&model, "allowed_tools: s__add", "");
    let server = json!({ "command": "python3", "args": ["server.py"] });
    world
        .file("server.py", SERVER_WITH_NO_HANDSHAKE)
        .file(".mcp.json", json!({ "s": server }).to_string());
    assert_eq!(tool_calls(&world.run("ok"))[0]["result"], "3");
}

/// Puts a stand-in for a coding agent on PATH: it runs `script`, and prints these events.
pub fn stand_in(world: &mut World, program: &str, script: &str, events: &[Value]) {
    let outside = world.dir.path().display().to_string();
    let folder = world.dir.path().join("bin");
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    world.file(
        folder.join(program),
        format!(
            "#!/bin/sh\necho \"$*\" > {outside}/arguments; cat >> {outside}/asked\ncat \
             <<'EVENTS'\n{lines}EVENTS\n{script}\n"
        ),
    );
    world.set(
        "PATH",
        format!("{}:/usr/local/bin:/usr/bin:/bin", folder.display()),
    );
}

pub fn claude_result(text: &str, is_error: bool) -> Value {
    json!({
        "type": "result",
        "subtype": "success",
        "is_error": is_error,
        "result": text,
        "total_cost_usd": 0.25,
        "usage": { "input_tokens": 900, "output_tokens": 100 },
    })
}

fn claude_code_routine() -> World {
    World::with(
        "kind: super_agent\nspec: { prompt: fix it, runtime: claude-code, sandbox: off, model: \
         small \
         }\nbudget: { run_usd: 2 }",
    )
}

fn claude_uses_edit() -> Value {
    json!({
        "type": "assistant",
        "message": {
            "id": "m",
            "content": [{ "type": "tool_use", "id": "t", "name": "Edit", "input": {} }],
        },
    })
}

#[test]
fn claude_codes_result_usage_and_activity_come_from_its_events() {
    let mut world = claude_code_routine();
    let answered = json!({
        "type": "user",
        "message": {
            "content": [{ "type": "tool_result", "tool_use_id": "t", "content": "fine" }],
        },
    });
    stand_in(
        &mut world,
        "claude",
        "touch made",
        &[claude_uses_edit(), answered, claude_result("mended", false)],
    );
    let run = world.run("ok");
    assert_eq!(
        (
            &run["output"],
            &run["usage"]["cost_usd"],
            &run["usage"]["total_tokens"]
        ),
        (&json!("mended"), &json!(0.25), &json!(1000))
    );
    assert_eq!(
        (&tool_calls(&run)[0]["name"], &run["diff"]["files"]),
        (&json!("Edit"), &json!(["made"]))
    );
    contains(
        world.read("../arguments"),
        "--model small --max-budget-usd 2.0",
    );
}

#[test]
fn claude_code_fails_without_a_successful_result() {
    let mut world = claude_code_routine();
    for (events, words) in [
        (
            vec![claude_uses_edit()],
            "without saying that it had finished",
        ),
        (vec![claude_result("no credit", true)], "no credit"),
    ] {
        stand_in(&mut world, "claude", "", &events);
        contains(&world.run("error")["error"], words);
    }
}

#[test]
fn a_dry_run_does_not_start_claude_code() {
    let mut world = claude_code_routine();
    stand_in(&mut world, "claude", "", &[claude_result("mended", false)]);
    assert_eq!(
        (
            &*steps(&world.ends("routine run job --dry-run", "ok")),
            world.has("../arguments")
        ),
        (
            "workspace.checkout:ok workspace.baseline:ok handler:held handler.diff:held",
            false
        )
    );
}

#[test]
fn a_coding_agent_that_overspends_is_ended() {
    let mut world = World::with(
        "kind: super_agent\nspec: { prompt: hi, runtime: claude-code, sandbox: off }\nbudget: { \
         run_tokens: \
         5000 }",
    );
    stand_in(
        &mut world,
        "claude",
        "exec sleep 300",
        &[json!({
            "type": "assistant",
            "message": { "id": "m", "usage": { "input_tokens": 6000 } },
        })],
    );
    contains(&world.run("error")["error"], "the budget is spent");
}

#[test]
fn codex_succeeds_only_with_a_completed_turn_and_exit_0() {
    let mut world =
        World::with("kind: super_agent\nspec: { prompt: hi, runtime: codex, sandbox: off }");
    let events = [
        json!({ "type": "error", "message": "Reconnecting... 1/5" }),
        json!({
            "type": "item.completed",
            "item": { "id": "1", "type": "command_execution", "command": "ls", "status": "failed" },
        }),
        json!({
            "type": "item.completed",
            "item": { "id": "3", "type": "file_change", "changes": [], "status": "completed" },
        }),
        json!({
            "type": "item.completed",
            "item": { "id": "2", "type": "agent_message", "text": "mended" },
        }),
        json!({
            "type": "turn.completed",
            "usage": { "input_tokens": 30, "cached_input_tokens": 10, "output_tokens": 5 },
        }),
    ];
    stand_in(&mut world, "codex", "", &events);
    let run = world.run("ok");
    assert_eq!(
        (
            &run["output"],
            &run["usage"]["total_tokens"],
            &run["usage"]["cost_usd"],
            &*statuses(&run)
        ),
        (&json!("mended"), &json!(35), &json!(0.000364), "error ok")
    );
    for (script, events) in [
        ("exit 1", &events[..]),
        ("", &events[..4]),
        (
            "",
            &[json!({ "type": "turn.failed", "error": { "message": "no" } })],
        ),
    ] {
        stand_in(&mut world, "codex", script, events);
        world.run("error");
    }
}
