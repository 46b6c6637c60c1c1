//! What a coding agent is given and charged, and what counts as its answer. Stand-ins print the
//! clients' events, outside a sandbox.

use crate::agent_outside::{claude_result, stand_in};
use crate::support::*;
use serde_json::{Value, json};

const CLAUDE: &str = "kind: super_agent\nspec: { prompt: Go., runtime: claude-code, sandbox: off }";

fn said(text: &str) -> Value {
    json!({ "type": "assistant", "message": { "content": [{ "type": "text", "text": text }] } })
}

fn used(tool: &str, is_error: bool) -> [Value; 2] {
    let call = json!({ "type": "tool_use", "id": tool, "name": tool, "input": {} });
    let result = json!({ "type": "tool_result", "tool_use_id": tool, "is_error": is_error });
    [
        json!({ "type": "assistant", "message": { "content": [call] } }),
        json!({ "type": "user", "message": { "content": [result] } }),
    ]
}

fn with(mut event: Value, key: &str, value: Value) -> Value {
    event[key] = value;
    event
}

fn claude_says(events: &[Value]) -> World {
    let mut world = World::with(CLAUDE);
    stand_in(&mut world, "claude", "", events);
    world
}

#[test]
fn the_answer_is_all_that_claude_code_said_after_its_last_call() {
    let cut_off = json!({
        "type": "stream_event",
        "event": { "type": "message_delta", "delta": { "stop_reason": "max_tokens" } },
    });
    let result = |text| claude_result(text, false);
    let [call, outcome] = used("Read", false);
    let of_sub_agent = with(said("Aside."), "parent_tool_use_id", "t".into());
    for (events, answer) in [
        (
            vec![said("First, "), cut_off, said("second."), result("second.")],
            "First, second.",
        ),
        (
            vec![
                said("Report."),
                result("Report."),
                said("No more."),
                result("No more."),
            ],
            "Report.\n\nNo more.",
        ),
        (
            vec![said("Report."), said("Afterword."), result("Afterword.")],
            "Report.\n\nAfterword.",
        ),
        (
            vec![
                said("Looking."),
                call,
                outcome,
                of_sub_agent,
                said("Found."),
                result("Found."),
            ],
            "Found.",
        ),
    ] {
        let world = claude_says(&events);
        assert_eq!(world.run("ok")["output"], answer);
        assert_eq!(
            world.apx("run logs 1").stdout.contains("Looking."),
            answer == "Found."
        );
    }
}

#[test]
fn a_notice_an_error_or_work_that_was_never_done_is_no_answer() {
    let notice = with(
        claude_result("Blocked by a hook\nPrompt: Go.", false),
        "num_turns",
        0.into(),
    );
    let error =
        json!({ "type": "result", "subtype": "error_during_execution", "errors": ["no disk"] });
    let denial = json!([{ "tool_name": "Bash", "tool_use_id": "Bash", "tool_input": {} }]);
    let denied = with(
        claude_result("The migration is done.", false),
        "permission_denials",
        denial,
    );
    for (events, words) in [
        (vec![notice], "its model was never asked: Blocked by a hook"),
        (vec![error], "no disk"),
        (
            [
                &used("TodoWrite", false)[..],
                &used("Bash", true),
                &[denied],
            ]
            .concat(),
            "of Bash, ended `denied`",
        ),
    ] {
        contains(&claude_says(&events).run("error")["error"], words);
    }
}

#[test]
fn the_tokens_of_claude_codes_sub_agents_are_counted() {
    let mut result = claude_result("done", false);
    result["modelUsage"] = json!({
        "large": { "inputTokens": 900, "outputTokens": 100 },
        "small": { "inputTokens": 4000, "cacheReadInputTokens": 500, "outputTokens": 50 },
    });
    let world = claude_says(&[&used("Read", false)[..], &[result]].concat());
    let run = world.run("ok");
    assert_eq!(run["usage"]["total_tokens"], 5550);
}

#[test]
fn a_tool_that_claude_code_denied_is_recorded() {
    let mut result = claude_result("done", false);
    result["permission_denials"] =
        json!([{ "tool_name": "Bash", "tool_use_id": "t", "tool_input": { "command": "make" } }]);
    let world = claude_says(&[&used("Read", false)[..], &[result]].concat());
    let run = world.run("ok");
    assert_eq!(crate::agent::statuses(&run), "ok denied");
    contains(
        &world.json("status")["remarks"],
        "denied its model the use of Bash",
    );
}

#[test]
fn total_permission_lets_claude_code_use_bash() {
    let world = claude_says(&[claude_result("done", false)]);
    world
        .routine("job", &format!("{CLAUDE}\npermission_mode: total"))
        .run("ok");
    contains(world.read("../arguments"), "--allowedTools Bash");
}

fn codex_says_done() -> [Value; 2] {
    [
        json!({ "type": "item.completed", "item": { "type": "agent_message", "text": "done" } }),
        json!({ "type": "turn.completed", "usage": { "input_tokens": 1, "output_tokens": 1 } }),
    ]
}

#[test]
fn a_stored_key_does_not_replace_a_login_and_an_address_goes_with_its_own_key() {
    let claude_login = ".claude/.credentials.json";
    let pair = "ANTHROPIC_API_KEY=for-anthropic\nANTHROPIC_BASE_URL=http://127.0.0.1:1";
    for (runtime, login, stored, listed, given, words) in [
        (
            "claude-code",
            "",
            pair,
            "",
            "for-anthropic http://127.0.0.1:1",
            "the key ANTHROPIC_API_KEY, at 127.0.0.1:1",
        ),
        ("claude-code", claude_login, pair, "", "", "your login"),
        (
            "claude-code",
            claude_login,
            "ANTHROPIC_AUTH_TOKEN=paid-token",
            "",
            "",
            "your login",
        ),
        (
            "claude-code",
            claude_login,
            "ANTHROPIC_BASE_URL=https://example.org",
            "",
            "",
            "your login",
        ),
        (
            "claude-code",
            claude_login,
            pair,
            "ANTHROPIC_API_KEY",
            "for-anthropic http://127.0.0.1:1",
            "the key",
        ),
        (
            "codex",
            "",
            "OPENAI_API_KEY=for-openai-1",
            "",
            "for-openai-1",
            "the key OPENAI_API_KEY",
        ),
        (
            "codex",
            ".codex/auth.json",
            "OPENAI_API_KEY=for-openai-1",
            "",
            "",
            "your login",
        ),
    ] {
        let mut world = World::with(&format!(
            "{}\nsecrets: [{listed}]",
            CLAUDE.replace("claude-code", runtime)
        ));
        let record = "echo $ANTHROPIC_API_KEY $ANTHROPIC_AUTH_TOKEN $ANTHROPIC_BASE_URL \
                      $CODEX_API_KEY $OPENAI_API_KEY > ~/given";
        stand_in(
            &mut world,
            "claude",
            record,
            &[claude_result("done", false)],
        );
        stand_in(&mut world, "codex", record, &codex_says_done());
        if !login.is_empty() {
            world.file(format!("../user/{login}"), "{}");
        }
        contains(&world.secrets(stored).run("ok")["steps"], words);
        assert_eq!(world.read("../user/given").trim(), given, "{stored}");
    }
}

#[test]
fn someone_with_only_a_login_is_told_the_command_before_any_model_is_paid() {
    for (runtime, login, field, command) in [
        (
            "claude-code",
            ".claude/.credentials.json",
            "claudeAiOauth",
            "`claude setup-token && apx secret set CLAUDE_CODE_OAUTH_TOKEN`",
        ),
        (
            "codex",
            ".codex/auth.json",
            "tokens",
            "/state/codex-login codex login`",
        ),
    ] {
        let model = Server::script([reply("a plan")]);
        let yaml = format!(
            "kind: super_agent\npre_commands: {{ id: plan, prompt: Plan. }}\nspec: {{ prompt: \
             Go., runtime: {runtime} }}"
        );
        let world = World::with(&yaml).model(&model);
        world.file(format!("../user/{login}"), json!({ field: {} }).to_string());
        world.apx("routine check").code(2).says(command);
        contains(&world.run("error")["error"], command);
        assert_eq!(model.count(), 0);
    }
}

#[test]
fn a_clients_own_settings_are_read_as_saved_or_refused_by_their_line() {
    for (runtime, file, saved, broken, place) in [
        (
            "claude-code",
            ".claude/settings.json",
            "\u{feff}{\r\n\"env\": { \"ANTHROPIC_BASE_URL\": \"http://127.0.0.1:1\" }}\r\n",
            "{\n\"env\": { \"ANTHROPIC_API_KEY\": made-up-key }}",
            "at line 2",
        ),
        (
            "codex",
            ".codex/config.toml",
            "\u{feff}model_provider = 'ollama'\r\n",
            "model = 'm'\nkey = made-up-key",
            "config.toml:2:",
        ),
    ] {
        let world = World::with(&format!(
            "kind: super_agent\nspec: {{ prompt: Go., runtime: {runtime} }}"
        ));
        let findings = || {
            let output = world.apx("routine check");
            output.stdout.clone() + &output.stderr
        };
        assert!(findings().contains("no login and no key"));
        world.file(format!("../user/{file}"), saved);
        assert!(!findings().contains("no login and no key") && !findings().contains(file));
        world.file(format!("../user/{file}"), broken);
        let error = world.run("error")["error"].to_string();
        assert!(error.contains(file) && error.contains(place), "{error}");
        assert!(!error.contains("made-up-key"));
    }
}

#[test]
fn codexs_sub_agents_are_counted_from_its_logs() {
    let log = |id: &str, parent: &str, tokens: u32| {
        let header =
            json!({ "type": "session_meta", "payload": { "id": id, "parent_thread_id": parent } });
        let usage =
            json!({ "response_id": id, "usage": { "input_tokens": tokens, "output_tokens": 1 } });
        format!(
            "{header}\n{}\n",
            json!({ "type": "token_usage_record", "payload": usage })
        )
    };
    let mut world = World::with(&CLAUDE.replace("claude-code", "codex"));
    let folder = format!(
        "../user/.codex/sessions/{}",
        jiff::Timestamp::now().strftime("%Y/%m/%d")
    );
    for (name, text) in [
        ("1", log("lead", "", 1)),
        ("2", log("helper", "lead", 99)),
        ("3", log("helpers-helper", "helper", 999)),
        ("4", log("the-users-own", "", 9999)),
    ] {
        world.file(format!("{folder}/rollout-{name}.jsonl"), text);
    }
    let started = json!({ "type": "thread.started", "thread_id": "lead" });
    stand_in(
        &mut world,
        "codex",
        "",
        &[&[started][..], &codex_says_done()].concat(),
    );
    assert_eq!(world.run("ok")["usage"]["total_tokens"], 1102);
}
