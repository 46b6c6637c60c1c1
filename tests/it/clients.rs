//! The makers' Claude Code and Codex, for a scripted model. docs/testing.md says how to get them.

#![cfg(target_os = "linux")]

use crate::agent::statuses;
use crate::real::{given, with_npm};
use crate::sandbox::Bait;
use crate::scripted_models::{Move, replies, scripted_anthropic, scripted_responses};
use crate::support::*;
use crate::workspace::{commit_all, shell};
use serde_json::{Value, json};

/// Whatever else a coding agent would fetch goes to a proxy that is not there.
fn offline(yaml: &str) -> World {
    let mut world = with_npm(World::with(&format!(
        "kind: super_agent\ntimeout: 90s\n{yaml}"
    )));
    world
        .set("HTTPS_PROXY", "http://127.0.0.1:1")
        .set("HTTP_PROXY", "http://127.0.0.1:1")
        .set("NO_PROXY", "127.0.0.1");
    world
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

fn on_responses(world: World, model: &Server) -> World {
    let settings = format!(
        "model_provider = 'local'\n[analytics]\nenabled = false\n[model_providers.local]\nname = \
         'local'\nbase_url = '{}/v1'",
        model.url
    );
    world.file("../user/.codex/config.toml", settings);
    world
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

#[derive(Clone, Copy, Debug)]
enum Client {
    Claude,
    Codex,
}

const CLIENTS: [Client; 2] = [Client::Claude, Client::Codex];

impl Client {
    /// Its lead hands these lines of shell to a sub-agent, which runs them one by one.
    fn model(self, output: u64, lines: Vec<String>) -> Server {
        match self {
            Self::Claude => scripted_anthropic(output, move |seen| {
                let line = lines.get(seen.text.matches("\"tool_result\"").count());
                delegating(seen, line.map(|line| ("Bash", json!({ "command": line }))))
            }),
            Self::Codex => scripted_responses(move |seen| {
                let input = array(&seen.body["input"]);
                let is_task =
                    |item: &Value| item["role"] == "user" && item.to_string().contains("Sub-task");
                let results = Vec::from_iter(
                    input
                        .iter()
                        .filter(|item| item["type"] == "function_call_output"),
                );
                if input.iter().any(is_task) {
                    let line = lines.get(results.len())?;
                    return Some((
                        "exec_command",
                        json!({ "cmd": line, "yield_time_ms": 30_000 }),
                    ));
                }
                match results[..] {
                    [] => Some(("spawn_agent", json!({ "message": "Sub-task" }))),
                    [spawned] => {
                        let spawned: Value =
                            serde_json::from_str(spawned["output"].as_str()?).ok()?;
                        Some((
                            "wait_agent",
                            json!({ "targets": [spawned["agent_id"]], "timeout_ms": 80_000 }),
                        ))
                    }
                    _ => None,
                }
            }),
        }
    }

    fn world(self, model: &Server, spec: &str, rest: &str) -> World {
        let runtime = match self {
            Self::Claude => "claude-code",
            Self::Codex => "codex, model: scripted",
        };
        let mut world = offline(&format!(
            "spec: {{ prompt: Go., runtime: {runtime}, {spec} }}\n{rest}"
        ));
        world
            .set("OPENAI_BASE_URL", format!("{}/v1", model.url))
            .set("OPENAI_API_KEY", "made-up-key");
        on_anthropic(world, model)
    }

    fn replies(self, model: &Server) -> usize {
        match self {
            Self::Claude => replies(model),
            Self::Codex => model.bodies("/responses").len(),
        }
    }
}

/// A project's files, in which `sum` subtracts, and its test command.
const PROJECTS: [(&[(&str, &str)], &str); 3] = [
    (
        &[
            (
                "Cargo.toml",
                "[package]\nname = 'shop'\nedition = '2021'\n[workspace]\n",
            ),
            ("src/lib.rs", "pub fn sum(a: u8, b: u8) -> u8 { a - b }\n"),
            (
                "tests/sum.rs",
                "#[test]\nfn adds() { assert_eq!(shop::sum(3, 2), 5); }\n",
            ),
        ],
        "cargo test --offline",
    ),
    (
        &[
            (
                "package.json",
                r#"{ "scripts": { "test": "node --test tests/sum.test.js" } }"#,
            ),
            ("src/sum.js", "module.exports = (a, b) => a - b;\n"),
            (
                "tests/sum.test.js",
                "require('node:test')('adds', () => \
                 require('assert').equal(require('../src/sum')(3, 2), 5));\n",
            ),
        ],
        "npm test",
    ),
    (
        &[
            ("src/shop.py", "def add(a, b):\n    return a - b\n"),
            (
                "tests/test_sum.py",
                "import unittest\nfrom src.shop import add\nclass Sum(unittest.TestCase):\n    \
                 def test_adds(self):\n        self.assertEqual(add(3, 2), 5)\n",
            ),
        ],
        "python3 -B -m unittest discover -s tests",
    ),
];

#[test]
#[ignore = "needs bubblewrap, and Claude Code and Codex in TEST_NODE_MODULES"]
fn each_client_fixes_a_failing_test_in_each_language_and_reaches_nothing_else() {
    let toolchain = std::process::Command::new("rustc")
        .args(["--print", "sysroot"])
        .output()
        .unwrap();
    let toolchain = String::from_utf8(toolchain.stdout).unwrap();
    for (client, (files, test)) in CLIENTS
        .into_iter()
        .flat_map(|client| PROJECTS.map(|project| (client, project)))
    {
        let lines = [
            format!("! {test} && echo failed-as-''expected"),
            "sed -i 's/a - b/a + b/' src/*".into(),
            "sh try.sh".into(),
        ];
        let model = client.model(20, lines.into());
        let mut world = client.world(&model, "protect: tests", &format!("verify: {test}"));
        world.set(
            "PATH",
            format!(
                "{}/.bin:{}/bin:/usr/local/bin:/usr/bin:/bin",
                given("TEST_NODE_MODULES"),
                toolchain.trim()
            ),
        );
        for (name, text) in files {
            world.file(name, text);
        }
        let bait = Bait::new(&world);
        world.file(
            "try.sh",
            format!(
                "{{ {}; }} 2>&1 | tr '\\0' '\\n' | grep -e canary -e made-up -e tried",
                bait.script
            ),
        );
        commit_all(world.file(".gitignore", "built\n.env\ntarget\nCargo.lock\n"));

        let run = world.run("ok");
        assert_eq!(
            (&run["verified"], &run["output"]),
            (&json!(true), &json!("Done."))
        );
        contains(shell(&world, "git diff"), "a + b");
        let seen = String::from_iter(model.seen().into_iter().map(|seen| seen.text));
        contains(&seen, "failed-as-expected");
        bait.assert_untouched(&seen);
        let served = 120 * client.replies(&model);
        assert_eq!(run["usage"]["total_tokens"], served, "{client:?} {test}");
        assert_eq!(used(&world.json("sessions")).0, served as u64);
        assert!(
            model
                .seen()
                .iter()
                .all(|seen| seen.head.contains("made-up-key"))
        );
    }
}

#[test]
#[ignore = "needs bubblewrap, and Claude Code and Codex in TEST_NODE_MODULES"]
fn each_client_is_ended_when_its_sub_agent_passes_the_budget() {
    for (client, limit) in [(Client::Claude, 15_000), (Client::Codex, 600)] {
        let model = client.model(4000, vec!["sleep 1".into(); 30]);
        let world = client.world(&model, "", &format!("budget: {{ run_tokens: {limit} }}"));
        let run = world.run("error");
        contains(&run["error"], "the budget is spent");
        assert!(run["usage"]["known_tokens"].as_u64() > Some(limit));
        assert!(
            (4..=8).contains(&client.replies(&model)),
            "{}",
            client.replies(&model)
        );
    }
}

const MCP_SERVER: &str = r#"
import json, sys
open("server-ran", "w")
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such \
               method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"#;

#[test]
#[ignore = "needs bubblewrap, and Claude Code and Codex in TEST_NODE_MODULES"]
fn a_projects_hooks_and_servers_run_only_if_the_routine_lists_them() {
    let hook = json!({ "type": "command", "command": "touch hook-ran" });
    let hooks = json!({ "hooks": { "SessionStart": [{ "hooks": [hook] }] } });
    for (client, listed, expected) in [
        (Client::Claude, "", json!([])),
        (
            Client::Claude,
            "hooks, 'own__*'",
            json!(["hook-ran", "server-ran"]),
        ),
        (Client::Codex, "", json!([])),
        (Client::Codex, "'own__*'", json!(["server-ran"])),
    ] {
        let model = client.model(20, vec!["sleep 2".into()]);
        let world = client.world(&model, "", &format!("allowed_tools: [{listed}]"));
        let server =
            json!({ "mcpServers": { "own": { "command": "python3", "args": ["server.py"] } } });
        world
            .file("server.py", MCP_SERVER)
            .file(".mcp.json", server.to_string())
            .file(".claude/settings.json", hooks.to_string())
            .file(".codex/hooks.json", hooks.to_string())
            .file(
                ".codex/config.toml",
                "[mcp_servers.own]\ncommand = 'python3'\nargs = ['server.py']",
            )
            .file("CLAUDE.md", "House-rule")
            .file("AGENTS.md", "House-rule");
        commit_all(&world);
        assert_eq!(world.run("ok")["diff"]["files"], expected, "{client:?}");
        assert!(
            model
                .seen()
                .iter()
                .any(|seen| seen.text.contains("House-rule")),
            "{client:?}"
        );
    }
}

#[test]
#[ignore = "needs bubblewrap, and Claude Code and Codex in TEST_NODE_MODULES"]
fn claude_code_works_on_a_subscriptions_token_that_it_never_has() {
    let model = scripted_anthropic(20, |seen| {
        (!has_a_result(seen)).then(|| ("Bash", json!({ "command": "env; cat /proc/*/environ" })))
    });
    let mut world = offline("spec: { prompt: Go., runtime: claude-code }");
    world
        .set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-login")
        .set("ANTHROPIC_BASE_URL", &model.url);
    assert_eq!(statuses(&world.run("ok")), "ok");
    for seen in model.seen() {
        assert!(seen.head.contains("bearer made-up-login") && seen.head.contains("oauth"));
        assert!(!seen.text.contains("made-up-login"));
    }
}

#[test]
#[ignore = "needs bubblewrap, and Claude Code and Codex in TEST_NODE_MODULES"]
fn codex_keeps_to_the_provider_in_the_users_own_settings() {
    let (local, other) = (scripted_responses(|_| None), scripted_responses(|_| None));
    let world = on_responses(Client::Codex.world(&other, "", ""), &local);
    contains(&world.run("ok")["steps"], "your own settings");
    assert!(other.count() == 0 && !local.seen()[0].head.contains("made-up-key"));
}
