use crate::agent_outside::{claude_result, stand_in};
use crate::support::*;
use serde_json::json;

#[test]
fn a_spent_budget_stops_the_call_and_shows_in_status() {
    for (own, machine) in [
        ("budget: { daily_tokens: 280 }", ""),
        ("", "budget: { daily_tokens: 280 }"),
        ("budget: { daily_usd: 0.3 }", ""),
    ] {
        let model = Server::script([reply("hi")]);
        let world =
            World::with(&format!("kind: exec_agent\nspec: {{ prompt: hi }}\n{own}")).model(&model);
        world.config(&format!(
            "prices: {{ 'openai:mock': {{ input: 1000, output: 2000 }} }}\n{machine}"
        ));
        assert_eq!(world.run("ok")["usage"]["cost_usd"], 0.14);
        world.run("ok");
        contains(&world.run("error")["error"], "the budget is spent");
        assert_eq!(model.count(), 2);
        assert!(
            model.seen()[1].body["max_tokens"].as_u64().unwrap() < 160,
            "the reply's length is held to what is left"
        );
        assert_eq!(
            world.apx("status --json").code(3).json()["needs_you"][0]["kind"],
            "budget"
        );
        world
            .apx("usage")
            .says("project/job  2      240     $0.2800");
    }
}

#[test]
fn a_run_budget_covers_all_of_its_attempts() {
    let model = Server::script([reply("bad")]);
    let world = World::with(
        "kind: exec_agent\nspec: { prompt: hi, attempts: 9 }\nverify: 'false'\nbudget: { \
         run_tokens: 300 }",
    )
    .model(&model);
    contains(&world.run("error")["error"], "run_tokens is 300");
    assert_eq!(model.count(), 2);
}

#[test]
fn settings_behind_a_broken_link_do_not_count_as_none() {
    let world = World::with("");
    std::os::unix::fs::symlink("unmounted.yaml", world.home.join("config.yaml")).unwrap();
    world.apx("routine run job").code(1).says("config.yaml");
}

#[test]
fn concurrent_runs_share_one_budget() {
    let model = Server::script([reply("hi")]);
    let world = World::new().model(&model);
    world.config("budget: { daily_tokens: 400 }");
    for number in 0..10 {
        _ = world.routine(
            &format!("r{number}"),
            "kind: exec_agent\nspec: { prompt: hi }",
        );
    }
    let mut runs: Vec<_> = (0..10)
        .map(|number| world.spawn(&format!("routine run r{number}")))
        .collect();
    assert_eq!(
        runs.iter_mut()
            .filter_map(Process::wait)
            .filter(|code| *code == 0)
            .count(),
        3
    );
    assert_eq!(model.count(), 3);
}

#[test]
fn a_call_that_a_crash_cut_off_stays_charged() {
    let model = Server::script([Answer::Hang]);
    let world =
        World::with("kind: exec_agent\nspec: { prompt: hi }\nbudget: { daily_tokens: 1000 }")
            .model(&model);
    let run = world.spawn("routine run job");
    eventually("the request", || model.count() == 1);
    drop(run);
    contains(&world.run("error")["error"], "the budget is spent");
    assert_eq!(
        (model.count(), &world.json("usage")[0]["usage"]["cost_usd"]),
        (1, &json!(null))
    );
}

#[test]
fn a_dollar_budget_with_no_price_makes_no_call() {
    let model = Server::script([reply("hi")]);
    let world = World::with("kind: exec_agent\nspec: { prompt: hi }").model(&model);
    contains(
        &world.config("budget: { daily_usd: 5 }").run("error")["error"],
        "needs a price",
    );
    assert_eq!(model.count(), 0);
}

fn claude_message(tokens: u64) -> serde_json::Value {
    let usage = json!({ "input_tokens": tokens, "output_tokens": 1 });
    json!({ "type": "assistant", "message": { "id": "m", "usage": usage } })
}

#[test]
fn coding_agents_side_by_side_share_one_budget() {
    let yaml = "kind: super_agent\nspec: { prompt: Go., runtime: claude-code, sandbox: off, \
                workspace: true }";
    let mut world = World::new();
    let outside = world.dir.path().display().to_string();
    let script = format!(
        "touch {outside}/$APX_ROUTINE; until test -e {outside}/job -a -e {outside}/other; do \
         sleep 0.05; done; echo '{}'; sleep 60",
        claude_message(80_000)
    );
    stand_in(&mut world, "claude", &script, &[]);
    world.routine("job", yaml).routine("other", yaml);
    world.config("budget: { daily_tokens: 100000 }");
    let _runs = ["job", "other"].map(|name| world.spawn(&format!("routine run {name}")));
    eventually("an agent to be stopped", || {
        world
            .json("run list")
            .to_string()
            .contains("the budget is spent")
    });
}

#[test]
fn a_coding_agent_that_has_finished_is_not_failed_for_what_another_run_spent() {
    let mut world =
        World::with("kind: super_agent\nspec: { prompt: Go., runtime: claude-code, sandbox: off }");
    let result = claude_result("done", false);
    let script = format!("until test -e $HOME/../go; do sleep 0.05; done; echo '{result}'");
    stand_in(&mut world, "claude", &script, &[]);
    let choice = json!({ "message": { "content": "hi" }, "finish_reason": "stop" });
    let usage = json!({ "prompt_tokens": 60_000, "completion_tokens": 1 });
    let model = Server::script([answer(200, json!({ "choices": [choice], "usage": usage }))]);
    let world = world.model(&model);
    world
        .routine("other", "kind: exec_agent\nspec: { prompt: hi }")
        .config("budget: { daily_tokens: 50000 }");
    let mut run = world.spawn("routine run job");
    world.await_file("../asked");
    world.ends("routine run other", "ok");
    world.file("../go", "");
    assert_eq!(run.wait(), Some(0));
}

#[test]
fn what_a_coding_agent_had_used_before_a_crash_stays_charged() {
    let mut world = World::with(
        "kind: super_agent\nspec: { prompt: Go., runtime: claude-code, sandbox: off }\nbudget: { \
         daily_tokens: \
         100000 }",
    );
    stand_in(&mut world, "claude", "sleep 60", &[claude_message(99_990)]);
    let run = world.spawn("routine run job");
    let charged = "SELECT charged_tokens FROM spend";
    world.await_file("../asked");
    eventually("the charge", || {
        world.database().query_row(charged, [], |row| row.get(0)) == Ok(99_991)
    });
    run.kill_with_its_steps();
    contains(&world.run("error")["error"], "daily_tokens is 100000");
}

#[test]
fn codexs_cached_tokens_cost_the_cached_price() {
    let mut world =
        World::with("kind: super_agent\nspec: { prompt: Go., runtime: codex, sandbox: off }");
    let usage =
        json!({ "input_tokens": 1_000_000, "cached_input_tokens": 900_000, "output_tokens": 0 });
    let events = [
        json!({ "type": "item.completed", "item": { "type": "agent_message", "text": "done" } }),
        json!({ "type": "turn.completed", "usage": usage }),
    ];
    stand_in(&mut world, "codex", "", &events);
    world.config("prices: { codex: { input: 1, output: 1, cached_input: 0.1 } }");
    assert_eq!(world.run("ok")["usage"]["cost_usd"], 0.19);
}

#[test]
fn a_reply_whose_length_was_not_counted_is_charged_by_an_estimate() {
    let message = json!({ "role": "assistant", "content": "word ".repeat(600) });
    let choices = json!([{ "message": message, "finish_reason": "stop" }]);
    let body = json!({ "choices": choices, "usage": { "prompt_tokens": 10 } });
    let model = Server::script([answer(200, body)]);
    let world =
        World::with("kind: exec_agent\nspec: { prompt: hi }\nbudget: { daily_tokens: 1000 }")
            .model(&model);
    assert!(world.run("ok")["usage"]["total_tokens"].is_null());
    contains(&world.run("error")["error"], "the budget is spent");
}

#[test]
fn with_no_budget_the_days_paid_calls_have_a_ceiling_that_shortens_no_reply() {
    let model = Server::script([reply("hi")]);
    let mut world = World::with("kind: exec_agent\nspec: { prompt: hi }").model(&model);
    let prices = "prices: { 'openai:mock': { input: 100000, output: 100000 } }";
    world.config(prices).routine(
        "unpriced",
        "kind: exec_agent\nspec: { prompt: hi, model: 'openai:other' }",
    );
    assert_eq!(world.run("ok")["usage"]["cost_usd"], 12.0);
    world.run("ok");
    contains(&world.run("error")["error"], "the default ceiling is $20");
    assert!(model.seen().iter().all(|seen| !seen.text.contains("max_")));
    assert_eq!(model.count(), 2);
    world.ends("routine run unpriced", "ok");

    stand_in(&mut world, "claude", "", &[claude_result("done", false)]);
    world.routine(
        "agent",
        "kind: super_agent\nspec: { prompt: hi, runtime: claude-code, sandbox: off }",
    );
    world
        .set("ANTHROPIC_API_KEY", "made-up-key")
        .ends("routine run agent", "error");
    world
        .set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-login")
        .ends("routine run agent", "ok");

    world.config(&format!("{prices}\nbudget: none")).run("ok");
}

#[test]
fn what_a_subscription_pays_does_not_count_towards_the_default_ceiling() {
    let model = Server::script([reply("hi")]);
    let mut world = World::with("kind: exec_agent\nspec: { prompt: hi }").model(&model);
    let mut result = claude_result("done", false);
    result["total_cost_usd"] = 50.into();
    stand_in(&mut world, "claude", "", &[result]);
    world
        .set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-login")
        .config("prices: { 'openai:mock': { input: 1, output: 1 } }")
        .routine(
            "agent",
            "kind: super_agent\nspec: { prompt: hi, runtime: claude-code, sandbox: off }",
        )
        .ends("routine run agent", "ok");
    world.run("ok");
    assert_eq!(world.needs(), [""; 0]);
}
