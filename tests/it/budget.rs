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
fn concurrent_runs_share_one_budget() {
    let model = Server::script([reply("hi")]);
    let world = World::new().model(&model);
    world.config("budget: { daily_tokens: 400 }");
    (0..10).for_each(|number| {
        _ = world.routine(
            &format!("r{number}"),
            "kind: exec_agent\nspec: { prompt: hi }",
        )
    });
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
