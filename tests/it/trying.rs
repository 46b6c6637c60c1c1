//! Trying a routine on another day, on an old run's input, and in CI.

use crate::support::*;

#[test]
fn a_run_can_be_for_another_day() {
    let model = Server::script([reply("hi")]);
    let world = World::with(
        "kind: exec_agent\ntimezone: Asia/Tokyo\npre_commands: echo $APX_SCHEDULED_FOR\nspec: { \
         prompt: '{{date}} {{now}} {{pre_output}}' }",
    )
    .model(&model);
    world.ends("routine run job --at 2025-03-01T08:00", "ok");
    assert_eq!(
        model.prompt(0),
        "2025-03-01 2025-03-01T08:00:00+09:00 2025-02-28T23:00:00Z"
    );
    contains(
        &model.seen()[0].text,
        "The local time is Sat 2025-03-01 08:00:00",
    );
}

#[test]
fn todays_file_can_be_tried_on_an_old_runs_input() {
    let model = Server::script([reply("the old reply"), reply("the new reply")]);
    let yaml = |word| {
        format!(
            "kind: exec_agent\nitems: {{ from: cat list }}\npre_commands: cat \
             notes\nskip_prompt_on: unchanged\nspec: {{ prompt: '{word} {{{{items}}}} \
             {{{{pre_output}}}} {{{{trigger.payload}}}}' }}"
        )
    };
    let world = World::with(&yaml("Old")).model(&model);
    world
        .file("list", "a")
        .file("notes", "n")
        .ends("routine run job --payload p", "ok");
    world.routine("job", &yaml("New")).sh("rm list notes");
    world
        .apx("routine run job --dry-run --from 1 --model openai:other")
        .code(0)
        .says("the old reply")
        .says("the new reply");
    assert_eq!(
        (&*model.prompt(1), model.seen()[1].body["model"].as_str()),
        ("New a n p", Some("other"))
    );
}

#[test]
fn stand_ins_can_come_from_files() {
    let world =
        World::with("kind: exec_agent\npre_commands: 'false'\nspec: { prompt: '{{pre_output}}' }");
    let run = world.file("pre", "notes").file("draft", "text").ends(
        "routine run job --dry-run --pre-output @pre --reply @draft",
        "ok",
    );
    assert_eq!(
        [&run["previews"][0]["prompt"], &run["output"]],
        ["notes", "text"]
    );
    assert_eq!(
        world.ends(
            "routine run job --dry-run --pre-output x --reply @ada",
            "ok"
        )["output"],
        "@ada"
    );
}

#[test]
fn a_check_for_ci_does_not_mind_what_the_machine_lacks() {
    let world = World::with(
        "kind: exec_agent\nsecrets: KEY\nspec: { prompt: hi, model: 'openai:m' }\npost_commands: \
         [{ id: a, run: jq . }, 'apx send --to team \"$APX_STEP_A\"']",
    );
    world.apx("routine check").code(2);
    world.apx("routine check --ci").code(0);
}

#[test]
fn a_check_for_ci_finds_mistakes_in_commands() {
    let world = World::new();
    for (line, cause) in [
        ("python3 scripts/gone.py", "does not exist"),
        ("if true; then", "not valid shell"),
        ("echo $APX_LLM_OUTPT", "did you mean `APX_LLM_OUTPUT`"),
    ] {
        world
            .routine("job", &format!("post_commands: {line}"))
            .apx("routine check --ci")
            .code(2)
            .says(cause);
    }
}

#[test]
fn every_example_passes_the_check_for_ci() {
    for example in std::fs::read_dir(repository("examples"))
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_dir())
    {
        World::example(example.file_name().to_str().unwrap())
            .apx("routine check --ci")
            .code(0);
    }
}

#[test]
fn a_check_for_ci_knows_what_only_a_shell_handler_gives() {
    let post = "post_commands: cat \"$APX_PRINTED_FILE\"";
    let shell = World::with(&format!("kind: shell\nspec: {{ command: date }}\n{post}"));
    shell.apx("routine check --ci").code(0);
    World::with(post).apx("routine check --ci").code(2);
}
