//! `apx sessions`, on small logs with the traps that real ones have.

use crate::support::*;
use serde_json::{Value, json};

/// It stands in every field that holds content.
pub const CANARY: &str = "canary-7f3a";

fn minutes_ago(minutes: i64) -> String {
    (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes)).to_string()
}

fn with(mut line: Value, key: &str, value: impl Into<Value>) -> Value {
    line[key] = value.into();
    line
}

fn user(content: Value) -> Value {
    json!({ "type": "user", "message": { "content": content }, "toolUseResult": CANARY })
}

pub fn prompt() -> Value {
    user(CANARY.into())
}

fn result(call: &str) -> Value {
    user(json!([{ "type": "tool_result", "tool_use_id": call, "content": CANARY }]))
}

/// `tool` is an id and a name, as in "t1:Read". Each reply has 100 tokens of input.
pub fn said(id: &str, output: u32, stop: Option<&str>, tool: &str) -> Value {
    let block = match tool.split_once(':') {
        Some((id, name)) => {
            json!({ "type": "tool_use", "id": id, "name": name, "input": [CANARY] })
        }
        None => json!({ "type": "text", "text": CANARY }),
    };
    let usage =
        json!({ "input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": output });
    let message = json!({
        "id": id, "model": "claude-sonnet-5", "stop_reason": stop, "content": [block],
        "usage": usage,
    });
    json!({ "type": "assistant", "message": message })
}

fn done(id: &str) -> Value {
    said(id, 10, Some("end_turn"), "")
}

fn stamped(lines: &[Value], age: i64) -> String {
    let line = |line: &Value| format!("{}\n", with(line.clone(), "timestamp", minutes_ago(age)));
    lines.iter().map(line).collect()
}

/// `name` is a session, or a path under one. Gives the file.
pub fn claude(world: &World, name: &str, age: i64, lines: &[Value]) -> String {
    let place = |line: &Value| {
        let line = with(line.clone(), "sessionId", name.split('/').next());
        with(line, "cwd", format!("/{CANARY}/shop"))
    };
    let path = format!("../user/.claude/projects/{CANARY}/{name}.jsonl");
    world.file(
        &path,
        stamped(&lines.iter().map(place).collect::<Vec<_>>(), age),
    );
    path
}

fn sidecar(world: &World, log: &str, fields: Value) {
    world.file(
        log.replace(".jsonl", ".meta.json"),
        with(fields, "description", CANARY).to_string(),
    );
}

fn line(kind: &str, payload: Value) -> Value {
    json!({ "type": kind, "payload": payload })
}

fn header(id: &str, more: Value) -> Value {
    line(
        "session_meta",
        with(with(more, "id", id), "base_instructions", CANARY),
    )
}

fn event(kind: &str, turn: &str) -> Value {
    line(
        "event_msg",
        json!({ "type": kind, "turn_id": turn, "last_agent_message": CANARY }),
    )
}

fn total(all: u32, last: u32) -> Value {
    let usage = |input: u32| json!({ "input_tokens": input, "output_tokens": input / 10 });
    let info = json!({ "total_token_usage": usage(all), "last_token_usage": usage(last) });
    line("event_msg", json!({ "type": "token_count", "info": info }))
}

fn record(id: &str) -> Value {
    let usage = json!({ "input_tokens": 100, "output_tokens": 10 });
    line(
        "token_usage_record",
        json!({ "response_id": id, "usage": usage }),
    )
}

fn tool(kind: &str, id: &str, name: &str) -> Value {
    line(
        "response_item",
        json!({ "type": kind, "call_id": id, "name": name, "input": CANARY }),
    )
}

fn codex(world: &World, name: &str, age: i64, lines: &[Value]) -> String {
    let numbered = lines
        .iter()
        .zip(0..)
        .map(|(line, n)| with(line.clone(), "ordinal", n));
    let path = format!("../user/.codex/sessions/2027/01/01/rollout-{name}.jsonl");
    world.file(&path, stamped(&numbered.collect::<Vec<_>>(), age));
    path
}

/// Each agent as "id state tokens requests tools", with its sub-agents in brackets.
fn outline(sessions: &Value) -> String {
    let one = |agent: &Value| {
        let usage = &agent["usage"];
        let at_least = if usage["is_lower_bound"] == true {
            "≥"
        } else {
            ""
        };

        format!(
            "{} {} {at_least}{} {} {} [{}]",
            id(agent),
            agent["state"],
            usage["total_tokens"],
            agent["requests_finished"],
            agent["tools"],
            outline(&agent["agents"])
        )
    };
    array(sessions)
        .iter()
        .map(one)
        .collect::<Vec<_>>()
        .join("; ")
        .replace('"', "")
        .replace(" []", "")
}

fn seen(world: &World) -> String {
    let all = world
        .sh("apx sessions 2>&1; apx sessions --json 2>&1")
        .stdout;
    assert!(!all.contains(CANARY), "{all}");
    outline(&world.json("sessions"))
}

#[test]
fn a_claude_reply_counts_once_across_its_lines_forks_and_side_files() {
    let world = World::new();
    let history = [
        prompt(),
        said("m1", 1, None, "t1:Read"),
        result("t1"),
        said("m1", 30, Some("tool_use"), "t2:Read"),
        result("t2"),
        done("m2"),
        done("m2"),
    ];
    claude(&world, "lead", 9, &history);
    claude(
        &world,
        "lead/subagents/agent-btw",
        9,
        &[done("m2"), prompt(), done("m3")],
    );
    claude(
        &world,
        "fork",
        5,
        &[&history[..], &[prompt(), done("m4")]].concat(),
    );
    let of_a_lost_session = with(done("m0"), "forkedFrom", json!({ "sessionId": "gone" }));
    let mut synthetic = done("m6");
    synthetic["message"]["model"] = "<synthetic>".into();
    claude(&world, "sdk", 3, &[of_a_lost_session, prompt(), synthetic]);
    assert_eq!(
        seen(&world),
        "sdk finished 0 0 {}; fork finished 110 1 {}; lead finished 240 1 {Read:2} [lead/btw \
         finished 110 1 {}]"
    );
    let fork = &world.json("sessions")[1];
    assert_eq!(
        (&fork["folder"], &fork["usage"]["cost_usd"]),
        (&json!("shop"), &json!(0.000228))
    );
}

#[test]
fn sub_agents_stand_under_their_parents_and_a_count_with_no_end_is_a_lower_bound() {
    let world = World::new();
    let child = claude(
        &world,
        "lead/subagents/agent-a",
        4,
        &[prompt(), said("m2", 1, None, "")],
    );
    sidecar(&world, &child, json!({ "toolUseId": "t1" }));
    let grandchild = claude(
        &world,
        "lead/subagents/workflows/1/agent-b",
        4,
        &[prompt(), done("m3")],
    );
    sidecar(&world, &grandchild, json!({ "parentAgentId": "a" }));
    claude(&world, "lead/subagents/agent-c", 2, &[prompt()]);
    claude(
        &world,
        "lead",
        3,
        &[
            prompt(),
            said("m1", 10, Some("tool_use"), "t1:Agent"),
            result("t1"),
        ],
    );
    assert_eq!(
        seen(&world),
        "lead working 110 0 {Agent:1} [lead/a finished ≥101 0 {} [lead/b finished 110 1 {}]; \
         lead/c working 0 0 {}]"
    );
    sidecar(&world, &child, json!({ "parentAgentId": "b" }));
    assert_eq!(
        array(&world.json("sessions")).len(),
        3,
        "a circle loses nobody"
    );
}

#[test]
fn the_state_is_what_the_last_lines_show() {
    let asks = || said("m1", 1, Some("tool_use"), "t1:AskUserQuestion");
    for (lines, age, state) in [
        (
            vec![prompt(), said("m1", 1, Some("tool_use"), "")],
            9,
            "working",
        ),
        (vec![prompt()], 11, "quiet"),
        (vec![prompt(), asks()], 60, "waiting"),
        (vec![prompt(), asks(), result("t1")], 1, "working"),
        (
            vec![
                prompt(),
                asks(),
                user("[Request interrupted by user]".into()),
            ],
            1,
            "finished",
        ),
        (
            vec![prompt(), done("m1"), user("<command-name>/cost".into())],
            1,
            "finished",
        ),
        (
            vec![prompt(), done("m1"), with(prompt(), "isMeta", true)],
            1,
            "finished",
        ),
    ] {
        let world = World::new();
        claude(&world, "s", age, &lines);
        assert_eq!(world.json("sessions")[0]["state"], state, "{lines:?}");
    }
}

#[test]
fn codex_totals_count_only_as_they_move_and_never_beside_records() {
    let world = World::new();
    let no_info = line("event_msg", json!({ "type": "token_count", "info": null }));
    codex(
        &world,
        "a",
        5,
        &[
            header("a", json!({ "source": "cli" })),
            event("task_started", "1"),
            no_info,
            total(100, 100),
            total(100, 100),
            total(300, 200),
            total(0, 0),
            total(200, 200),
            tool("custom_tool_call", "c1", "exec"),
            event("task_complete", "1"),
            event("task_started", "2"),
            record("r1"),
            total(300, 100),
            record("r1"),
            record("r2"),
            tool("function_call", "c2", "request_user_input"),
        ],
    );
    assert_eq!(
        seen(&world),
        "a waiting 770 1 {exec:1,request_user_input:1}"
    );
}

#[test]
fn a_codex_child_is_not_charged_for_the_history_that_it_replays() {
    let world = World::new();
    let history = [
        header("p", json!({})),
        total(100, 100),
        tool("function_call", "c1", "spawn_agent"),
        event("task_complete", "1"),
    ];
    let child = |id: &str, age, more: Value| {
        codex(
            &world,
            id,
            age,
            &[&[header(id, more)], &history[..], &[total(300, 200)]].concat(),
        );
    };
    let parent = codex(&world, "p", 9, &history);
    child(
        "a",
        8,
        json!({ "source": { "subagent": { "thread_spawn": { "parent_thread_id": "p" } } } }),
    );
    child("b", 7, json!({ "parent_thread_id": "p" }));
    child(
        "c",
        6,
        json!({ "parent_thread_id": "p", "subagent_history_start_ordinal": 5 }),
    );
    codex(
        &world,
        "p_reverted",
        5,
        &[&history[..], &[total(200, 100)]].concat(),
    );
    assert_eq!(
        seen(&world),
        "p finished 220 1 {spawn_agent:1} [a finished 220 0 {}; b finished 220 0 {}; c finished \
         220 0 {}]"
    );
    world.sh(&format!(
        "rm {parent} {}",
        parent.replace("-p.", "-p_reverted.")
    ));
    assert_eq!(
        seen(&world),
        "c finished 220 0 {}; b finished null null null; a finished null null null"
    );
}

#[test]
fn a_compressed_or_archived_copy_counts_only_where_it_is_the_only_one() {
    let world = World::new();
    let plain = codex(&world, "a", 5, &[header("a", json!({})), record("r1")]);
    let text = world.read(&plain);
    let level = ruzstd::encoding::CompressionLevel::Fastest;
    world.file(
        format!("{plain}.zst"),
        ruzstd::encoding::compress_to_vec(text.replace("100", "200").as_bytes(), level),
    );
    world.file(
        "../user/.codex/archived_sessions/rollout-a.jsonl",
        text.replace("r1", "r2"),
    );
    assert_eq!(seen(&world), "a finished 110 0 {}");
    world.sh(&format!("rm {plain}"));
    assert_eq!(seen(&world), "a finished 210 0 {}");
}

#[test]
fn what_cannot_be_read_stops_nothing_and_is_counted() {
    let world = World::new();
    let huge = user(CANARY.repeat(2 << 20).into());
    let log = claude(
        &world,
        "s",
        1,
        &[
            prompt(),
            huge,
            json!({ "type": CANARY, "message": 7 }),
            done("m1"),
        ],
    );
    let cut = format!("{{\"type\": \"user\", \"cwd\": [\"{CANARY}");
    world.file(&log, format!("{cut}\n{}{cut}", world.read(&log)));
    world.file("../user/.codex/sessions/rollout-x.jsonl.zst", CANARY);
    assert_eq!(seen(&world), "s finished ≥110 1 {}");
    world.apx("sessions").code(0).says(
        "passed over 1 line of an unknown type, 1 damaged line, 1 line over 8 MiB, 1 unfinished \
         line, 1 file that could not be read",
    );
}

#[test]
fn half_an_emoji_changes_no_count_and_a_line_too_long_makes_it_a_lower_bound() {
    let world = World::new();
    let log = claude(&world, "s", 1, &[prompt(), done("m1")]);
    let text = world.read(&log);
    world.file(&log, text.replace(&format!("{CANARY}\""), "\\ud83d\""));
    assert_eq!(seen(&world), "s finished 110 1 {}");
    world.file(&log, text + &" ".repeat(9 << 20) + "\n");
    assert_eq!(seen(&world), "s finished ≥110 1 {}");
}

#[test]
fn a_session_older_than_the_window_says_what_is_left_out() {
    let world = World::new();
    let log = claude(&world, "s", 3000, &[prompt()]);
    world.file(&log, world.read(&log) + &stamped(&[done("m1")], 1));
    world.apx("sessions").says("before --since are left out");
}

#[test]
fn the_logs_are_found_as_the_clients_find_them_and_old_ones_are_not_opened() {
    let mut world = World::new();
    claude(&world, "new", 1, &[prompt()]);
    claude(&world, "touched", 3000, &[prompt()]);
    let old = codex(&world, "old", 1, &[header("old", json!({}))]);
    world
        .sh(&format!(
            "touch -t 202001010000 {old}; cd; mv .claude one; mv .codex two"
        ))
        .code(0);
    assert_eq!(seen(&world), "");
    world
        .set("CLAUDE_CONFIG_DIR", "../user/one")
        .set("CODEX_HOME", "../user/two");
    assert_eq!(seen(&world), "new working 0 0 {}");
    assert_eq!(array(&world.json("sessions --since 2019-12-31")).len(), 3);
    assert_eq!(
        outline(&world.json("sessions --since 5200w --client codex")),
        "old finished 0 0 {}"
    );
}

#[test]
fn a_since_that_is_no_duration_is_refused() {
    let world = World::new();
    world
        .apx("sessions --since soon")
        .code(2)
        .says("not a duration");
}

#[test]
fn agent_digest_gives_a_model_the_counts_and_no_content() {
    let (model, telegram) = (Server::script([reply("One session.")]), Server::telegram());
    let world = World::example("agent-digest")
        .model(&model)
        .telegram(&telegram);
    claude(&world, "s", 1, &[prompt(), done("m1")]);
    world.ends("routine run agent-digest", "ok");
    contains(model.prompt(0), "\"total_tokens\": 110");
    assert!(!model.prompt(0).contains(CANARY));
    assert_eq!(telegram.texts(), ["One session."]);
}

#[test]
fn a_cache_write_for_an_hour_costs_twice_the_input() {
    let world = World::new();
    let mut reply = done("m");
    reply["message"]["usage"] = json!({
        "input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 300_000,
        "cache_creation": { "ephemeral_1h_input_tokens": 100_000 },
    });
    claude(&world, "s", 1, &[prompt(), reply]);
    // At $2 a million: 100,000 at twice that, and 200,000 at 1.25 times.
    assert_eq!(world.json("sessions")[0]["usage"]["cost_usd"], 0.9);
}

#[test]
fn a_log_behind_a_link_is_read_once() {
    let world = World::new();
    let file = claude(&world, "s", 1, &[prompt(), done("m")]);
    let link =
        "mv \"$folder\" ~/elsewhere && ln -s ~/elsewhere \"$folder\" && ln -s . ~/elsewhere/loop";
    world
        .sh(&format!("folder=$(dirname '{file}'); {link}"))
        .code(0);
    let sessions = world.json("sessions");
    assert_eq!(array(&sessions).len(), 1);
    assert_eq!(sessions[0]["usage"]["total_tokens"], 110);
}
