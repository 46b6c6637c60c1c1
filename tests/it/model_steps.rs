//! Model steps before the handler and among the checks, and drafts that a person sends back.

use crate::support::*;
use serde_json::{Value, json};

fn verdict(pass: bool, reason: &str) -> Answer {
    reply(&json!({ "pass": pass, "reason": reason }).to_string())
}

const PIPELINE: &str = "kind: exec_agent
pre_commands: [echo notes, { id: outline, prompt: 'Outline {{pre_output}}', model: 'openai:small' \
                        }]
spec: { prompt: 'Write {{pre_output}} by {{steps.outline}}', attempts: 2 }
verify: [{ prompt: Is it kind? }]
post_commands: test -e mended && cat > out";

#[test]
fn outline_draft_review_and_revision_are_one_run_and_none_is_paid_for_twice() {
    let model = Server::script([
        reply("the outline"),
        reply("first"),
        verdict(false, "too harsh"),
        reply("second"),
        verdict(true, "kind"),
    ]);
    let world = World::with(PIPELINE).model(&model);
    world.run("error");
    let run = world.file("mended", "").ends("run retry 1", "ok");
    assert_eq!(
        (&*model.prompt(1), &model.seen()[0].body["model"]),
        ("Write notes by the outline", &json!("small"))
    );
    contains(model.prompt(2), "first");
    contains(model.prompt(3), "too harsh");
    assert_eq!(
        (
            &*world.read("out"),
            &run["verified"],
            &run["usage"]["calls"]
        ),
        ("second", &Value::Null, &json!(5))
    );
}

#[test]
fn a_review_that_gives_no_verdict_holds_the_draft_back() {
    for odd in [
        "Looks good!",
        "{\"pass\": \"true\", \"reason\": \"\"}",
        "{\"pass\": true}",
        "APX_SKIP",
    ] {
        let model = Server::script([reply("outline"), reply("draft"), reply(odd)]);
        let world = World::with(PIPELINE).model(&model);
        assert_eq!(world.file("mended", "").run("error")["verified"], false);
        assert_eq!((model.count(), world.has("out")), (3, false));
    }
}

#[test]
fn model_steps_run_in_a_dry_run() {
    let model = Server::script([reply("outline"), reply("draft"), verdict(true, "kind")]);
    let world = World::with(PIPELINE).model(&model);
    assert_eq!(
        steps(&world.ends("routine run job --dry-run", "ok")),
        "pre-1:ok outline:ok handler:ok verify-1:ok post-1:held"
    );
    assert_eq!(model.count(), 3);
}

#[test]
fn a_skip_spares_the_model_steps() {
    let model = Server::script([reply("outline")]);
    let world = World::new().model(&model);
    world
        .routine("job", &PIPELINE.replace("echo notes", "echo APX_SKIP"))
        .run("skipped");
    assert_eq!(model.count(), 0);
}

#[test]
fn model_steps_count_against_the_budget() {
    let model = Server::script([reply("outline")]);
    let world = World::new().model(&model);
    let run = world
        .routine(
            "job",
            "pre_commands: [{ id: a, prompt: hi }]\nbudget: { run_tokens: 5 }",
        )
        .run("error");
    contains(&run["error"], "the budget is spent");
    assert_eq!(model.count(), 0);
}

#[test]
fn a_model_step_that_cannot_work_is_refused() {
    let world = World::new();
    for (yaml, cause) in [
        (
            "post_commands: [{ prompt: hi }]",
            "only in pre_commands and verify",
        ),
        (
            "pre_commands: [{ id: a, prompt: '{{steps.b}}' }, { id: b, run: date }]",
            "runs before it",
        ),
        ("pre_commands: [{ prompt: hi }]", "give it an `id`"),
    ] {
        world
            .routine("job", yaml)
            .apx("routine check")
            .code(2)
            .says(cause);
    }
}

#[test]
fn a_person_reads_what_show_gives_and_can_ask_for_another_draft() {
    let (model, telegram) = (
        Server::script([reply("long"), reply("long"), reply("short")]),
        Server::telegram(),
    );
    let world = World::with(
        "kind: exec_agent\nspec: { prompt: hi }\napproval: { show: tr a-z A-Z, via: telegram, \
         notify: cat >> told }\npost_commands: cat >> out",
    )
    .model(&model)
    .telegram(&telegram);
    world.run("waiting");
    world.apx("run show 1").says("\nLONG\n");
    world.ends("run reject 1 --redraft shorter", "waiting");
    world.ends("run reject 1 --redraft really", "waiting");
    assert!(
        model.prompt(2).contains("shorter")
            && model.prompt(2).contains("really")
            && telegram.texts()[2].starts_with("SHORT")
    );
    world.ends("run approve 1", "ok");
    assert_eq!(
        (&*world.read("told"), &*world.read("out")),
        ("LONGLONGSHORT", "short")
    );
}

#[test]
fn a_draft_that_no_model_wrote_cannot_be_redrafted() {
    let world = World::with("approval: true");
    world.run("waiting");
    world
        .apx("run reject 1 --redraft shorter")
        .code(1)
        .says("no model wrote");
}

#[test]
fn retry_current_asks_a_review_again_whose_model_has_changed() {
    let model = Server::script([reply(r#"{"pass": true, "reason": "fine"}"#)]);
    let yaml = "verify: [{ prompt: 'Fine? {{output}}', model: 'openai:first' }, test -e pass]";
    let world = World::with(yaml).model(&model);
    world.run("error");
    world
        .file("pass", "")
        .routine("job", &yaml.replace("first", "second"));
    world.ends("run retry 1 --current", "ok");
    assert_eq!(model.seen()[1].body["model"], "second");
}
