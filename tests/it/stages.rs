//! Stages: each goes on only on the evidence of its checks.

use crate::support::*;
use crate::workspace::{agent, commit_all, shell};

/// Each prompt is a line of shell between `<<` and `>>`, which the agent runs.
const OBEYS: &str = "eval \"$(echo \"$prompt\" | sed -n 's/.*<<\\(.*\\)>>.*/\\1/p' | head -1)\"";

fn ids(run: &serde_json::Value) -> String {
    let steps = run["steps"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|step| step["phase"] == "handler" || step["phase"] == "verify");
    steps
        .map(|step| step["id"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

fn staged(second: &str) -> World {
    let stages = format!(
        "workspace: true, stages: [{{ id: plan, prompt: '<<echo plan > PLAN.md>>', \
         write_paths: [PLAN.md], verify: test -s PLAN.md }}, {{ id: build, prompt: '<<echo try >> \
         src/a.txt; {second}>> after {{{{steps.plan}}}}', write_paths: [src], attempts: 2, \
         verify: test -e $OUT/pass }}]"
    );
    let world = agent(
        OBEYS,
        &stages,
        "post_commands: cat PLAN.md src/a.txt >> $OUT/got; echo $APX_STEP_PLAN >> $OUT/got",
    );
    commit_all(&world);
    world
}

#[test]
fn a_retry_goes_on_after_the_last_stage_that_passed_on_the_files_as_they_were() {
    let world = staged("");
    assert_eq!(
        ids(&world.run("error")),
        "plan plan.verify-1 build build.verify-1 build build.verify-1"
    );
    assert!(world.read("../asked").contains("after done"));
    world.apx("run diff 1").says("+try\n+try\n");
    let run = world.file("../pass", "").ends("run retry 1", "ok");
    assert!(ids(&run).ends_with("build.verify-1 build build.verify-1 build build.verify-1"));
    assert_eq!(world.read("../got"), "plan\none\ntry\ndone\n");
}

#[test]
fn without_a_workspace_a_retry_checks_the_stage_before_again() {
    let model = Server::new(|seen, _| {
        if seen.text.contains("Plan.") && !seen.text.contains("Wrote") {
            calls(&[crate::agent::write("PLAN.md")])
        } else {
            reply("done")
        }
    });
    let world = World::with(
        "kind: super_agent\nallowed_tools: write_file\nspec: { sandbox: off, write_paths: \
         PLAN.md, stages: [{ id: plan, prompt: Plan., verify: test -s PLAN.md }, { id: build, prompt: Build., verify: test -e pass }] }",
    ).model(&model);
    let first = ids(&world.run("error"));
    shell(&world, "rm PLAN.md; touch pass");
    let run = world.ends("run retry 1", "ok");
    assert_eq!(
        ids(&run),
        format!("{first} plan.verify-1 plan plan.verify-1 build build.verify-1")
    );
}

#[test]
fn a_stage_that_was_cut_off_is_asked_about_and_the_one_before_is_not_repeated() {
    for answer in ["--done", "--not-done"] {
        let world = staged("test -e $OUT/pass || { echo > $OUT/began; sleep 60; }");
        let runner = world.spawn("routine run job");
        world.await_file("../began");
        runner.kill_with_its_steps();
        world
            .file("../pass", "")
            .ends(&format!("run resolve 1 {answer}"), "ok");
        assert_eq!(world.read("../got"), "plan\none\ntry\ndone\n");
        assert_eq!(world.read("../asked").matches("echo plan").count(), 1);
    }
}

#[test]
fn a_stage_that_only_claims_or_oversteps_goes_no_further() {
    for workspace in ["true", "{ apply: true }"] {
        for (stage, words) in [
            (
                "prompt: '<<:>>', verify: test -e made",
                "one.verify-1 exited with 1",
            ),
            (
                "prompt: '<<:>>', output_schema: { type: object }",
                "one.schema",
            ),
            (
                "prompt: '<<touch made>>', write_paths: []",
                "outside write_paths: made",
            ),
        ] {
            let spec = format!(
                "workspace: {workspace}, stages: [{{ id: one, {stage} }}, {{ id: two, prompt: \
                 second }}]"
            );
            let world = agent(OBEYS, &spec, "post_commands: touch $OUT/sent");
            contains(&world.run("error")["error"], words);
            assert!(!world.read("../asked").contains("second") && !world.has("../sent"));
        }
    }
}

#[test]
fn a_check_that_a_later_stage_could_undo_verifies_nothing() {
    for (paths, verified) in [("[src]", None), ("[]", Some(true))] {
        let spec = format!(
            "stages: [{{ id: one, prompt: a, verify: 'true' }}, {{ id: two, prompt: b, \
             write_paths: {paths} }}]"
        );
        assert_eq!(
            agent("", &spec, "").run("ok")["verified"].as_bool(),
            verified
        );
    }
}

#[test]
fn one_budget_covers_every_stage() {
    let mut world = World::with(
        "kind: super_agent\nbudget: { run_tokens: 1500 }\nspec: { runtime: claude-code, stages: \
         [{ id: a, prompt: a }, { id: b, prompt: b }, { id: c, prompt: c }] }",
    );
    crate::agent_outside::stand_in(
        &mut world,
        "claude",
        "",
        &[crate::agent_outside::claude_result("done", false)],
    );
    let run = world.run("error");
    contains(&run["error"], "budget");
    assert_eq!(ids(&run), "a b");
}

#[test]
fn stages_that_cannot_work_are_refused_at_load() {
    for (spec, words) in [
        (
            "stages: [{ id: a, prompt: '{{steps.b}}' }, { id: b, prompt: x }]",
            "{{steps.b}} names no pre command or stage that runs before it",
        ),
        (
            "stages: [{ id: a, prompt: x }, { id: A, prompt: x }]",
            "clashes",
        ),
        ("stages: [{ id: a }]", "prompt"),
        ("stages: []", "1 to 50 stages"),
        (
            "prompt: x, stages: [{ id: a, prompt: x }]",
            "`stages` replaces `prompt`",
        ),
        (
            "stages: [{ id: a, prompt: '{{diff}}' }]",
            "needs `workspace: true`",
        ),
    ] {
        World::with(&format!("kind: super_agent\nspec: {{ {spec} }}"))
            .apx("routine check")
            .code(2)
            .says(words);
    }
}
