//! How one run goes.

use crate::support::*;
use serde_json::json;

#[test]
fn steps_run_in_order_and_pass_their_outputs_on() {
    let world = World::with(
        r#"kind: shell
env: { GREETING: hello }
pre_commands:
  - { id: first, run: printf one }
  - echo "two after $APX_STEP_FIRST"; echo noise >&2
spec: { command: 'echo "$GREETING $APX_PRE_OUTPUT"' }
post_commands:
  - { id: my-copy, run: tee stdin.txt }
  - echo "$APX_ROUTINE $APX_PROJECT $APX_TRIGGER $APX_DRY_RUN $APX_STATUS $APX_SKIPPED $APX_PRE_EXIT $APX_RUN_ID" > env.txt
  - cmp "$APX_STEP_MY_COPY_FILE" "$APX_LLM_OUTPUT_FILE" && test -d "$APX_RUN_DIR" && apx routine list"#,
    );
    let run = world.run("ok");
    assert_eq!(
        steps(&run),
        "first:ok pre-2:ok handler:ok my-copy:ok post-2:ok post-3:ok"
    );
    assert_eq!(world.read("stdin.txt"), "hello one\ntwo after one\n");
    assert_eq!(world.read("env.txt"), "job project manual 0 ok 0 0 1\n");
    assert_eq!(
        (&run["output"], &run["verified"]),
        (&json!("hello one\ntwo after one\n"), &json!(null))
    );
    world.apx("run logs 1").code(0).says("noise");
}

#[test]
fn a_failed_post_command_fails_the_run_and_stops_the_plain_ones_after_it() {
    let world = World::with(
        r#"post_commands:
  - echo broke >&2; exit 7
  - touch plain
  - { run: touch ok, when: ok }
  - { run: 'echo "$APX_STATUS $APX_ERROR" > error', when: error }
  - { run: touch always, when: always }"#,
    );
    let run = world.run("error");
    assert_eq!(steps(&run), "handler:ok post-1:error post-4:ok post-5:ok");
    assert_eq!(run["steps"][1]["exit_code"], 7);
    assert_eq!(world.read("error"), "error post-1 exited with 7: broke\n");
}

#[test]
fn a_pre_command_that_fails_or_dies_keeps_its_text_from_the_model() {
    for command in ["echo oops; exit 1", "kill -9 $$"] {
        let model = Server::script([reply("hi")]);
        let yaml = format!(
            "kind: exec_agent\npre_commands: ['{command}', touch later]\nspec: {{ prompt: hi \
             }}\npost_commands: 'echo $APX_STATUS > status'"
        );
        let world = World::with(&yaml).model(&model);
        contains(&world.run("error")["error"], "pre-1");
        assert_eq!(
            (model.count(), world.has("later"), &*world.read("status")),
            (0, false, "error\n")
        );
    }
}

#[test]
fn skip_prompt_on_decides_as_documented() {
    for (mode, pre, status) in [
        ("signal", "echo nothing new >&2; echo APX_SKIP", "skipped"),
        ("signal", "printf \"\\nNO_MESSAGE \\r\\n\"", "skipped"),
        ("signal", "echo a; echo APX_SKIP", "ok"),
        ("signal", "echo APX_SKIP: the disk is full", "ok"),
        ("signal", "echo the word APX_SKIP is only quoted", "ok"),
        (
            "signal",
            "head -c 100000 /dev/zero; printf \"\\nAPX_\"; printf SKIP",
            "ok",
        ),
        ("pre_failure", "false", "skipped"),
        ("pre_failure", "echo APX_SKIP", "ok"),
        ("pre_success", "true", "skipped"),
        ("pre_success", "false", "ok"),
        ("always", "true", "skipped"),
        ("always", "false", "error"),
        ("never", "echo APX_SKIP; false", "ok"),
    ] {
        let world = World::with(&format!(
            "skip_prompt_on: {mode}\npre_commands: ['{pre}']\npost_commands: ['echo $APX_STATUS \
             $APX_SKIPPED > seen', {{run: touch skipped, when: skipped}}]"
        ));
        world.run(status);
        let seen = [("skipped", ""), ("ok", "ok 0\n"), ("error", "error 0\n")]
            .iter()
            .find(|(word, _)| *word == status)
            .unwrap()
            .1;
        assert_eq!(
            (&*world.read("seen"), world.has("skipped")),
            (seen, status == "skipped"),
            "{mode}: {pre}"
        );
    }
}

#[test]
fn inserted_text_stays_text_in_prompts_and_in_commands() {
    let hostile = "$(touch pwned) `touch pwned`; '\"";
    let model = Server::script([reply(hostile)]);
    let world = World::with(
        "kind: exec_agent\npre_commands: [{id: in, run: cat input}]\nspec: { prompt: \
         '<{{pre_output}}|{{steps.in}}> {{.Names}} {{routine}}' }\npost_commands: 'printf %s \
         \"$APX_LLM_OUTPUT\" > out'",
    )
    .model(&model);
    world.file("input", "$$5 $& {{date}}\n").run("ok");
    assert_eq!(
        model.prompt(0),
        "<$$5 $& {{date}}|$$5 $& {{date}}> {{.Names}} job"
    );
    assert_eq!((&*world.read("out"), world.has("pwned")), (hostile, false));
}

#[test]
fn a_long_reply_arrives_whole_and_a_command_that_names_it_fails_before_it_starts() {
    let text = "é".repeat(150_000);
    let model = Server::script([reply(&text)]);
    let world = World::with(
        "kind: exec_agent\nspec: { prompt: hi }\npost_commands:\n- cat > stdin; cp \
         \"$APX_LLM_OUTPUT_FILE\" twin\n- touch started; echo \"$APX_LLM_OUTPUT\"",
    )
    .model(&model);
    let run = world.run("error");
    assert!(
        world.read("stdin") == text && world.read("twin") == text && run["output"] == text.as_str()
    );
    contains(&run["error"], "$APX_LLM_OUTPUT_FILE");
    assert!(!world.has("started"));
}

#[test]
fn a_nul_is_dropped_from_the_variable_and_kept_in_the_file() {
    let model = Server::script([reply("a\0b")]);
    let world = World::with(
        "kind: exec_agent\nspec: { prompt: hi }\npost_commands: 'printf %s \"$APX_LLM_OUTPUT\" > \
         variable; cat > exact'",
    )
    .model(&model);
    world.run("ok");
    assert_eq!(
        (
            &*world.read("variable"),
            &*world.read("exact"),
            model.count()
        ),
        ("ab", "a\0b", 1)
    );
}

#[test]
fn output_of_any_size_or_bytes_neither_hangs_nor_panics() {
    let world = World::with(
        "kind: shell\nspec: { command: 'head -c 65537 /dev/urandom >&2; head -c 65537 \
         /dev/urandom' }\npost_commands: 'wc -c > size'",
    );
    assert_eq!(world.run("ok")["output_bytes"], 65537);
    assert_eq!(world.read("size").trim(), "65537");
    for line in ["run show 1", "run list", "run logs 1", "audit verify"] {
        world.apx(line).code(0);
    }
    world.routine("job", "kind: shell\nspec: { command: cat /dev/zero }");
    contains(&world.run("error")["error"], "limit of 64 MiB");
}

#[test]
fn a_time_out_ends_the_whole_group_even_if_it_ignores_term() {
    let world = World::with(
        "kind: shell\nspec:\n  timeout_ms: 500\n  command: trap '' TERM; sleep 300 & echo $! > \
         pid; wait",
    );
    contains(&world.run("error")["error"], "timed out after 500ms");
    assert!(!is_alive(&world.read("pid")));
}

#[test]
fn a_background_child_of_a_finished_step_blocks_nothing() {
    let world = World::with(
        "kind: shell\nspec:\n  command: (while test -d routines; do sleep 0.1; done) & echo $! >> \
         pids; echo done",
    );
    assert_eq!(world.run("ok")["output"], "done\n");
    world.run("ok");
    assert!(world.read("pids").lines().all(is_alive));
}

fn with_every_kind_of_step() -> (World, Server, Server) {
    let (model, telegram) = (
        Server::script([reply("from the model")]),
        Server::telegram(),
    );
    let world = World::with(
        "kind: exec_agent\npre_commands: 'apx telegram send early; apx routine memory add job x; \
         echo $APX_DRY_RUN > pre'\nspec: { prompt: 'Say {{pre_output}}' }\nverify: cat > \
         checked\napproval: true\npost_commands: 'touch posted \"$APX_LLM_OUTPUT\"'",
    );
    let world = world.model(&model).telegram(&telegram);
    (world, model, telegram)
}

#[test]
fn a_dry_run_with_given_inputs_shows_the_prompt_and_the_commands() {
    let (world, model, telegram) = with_every_kind_of_step();
    world
        .apx("routine run job --dry-run --reply made-up --pre-output rain")
        .code(0)
        .says("Say rain")
        .says("would run post-1")
        .says("APX_LLM_OUTPUT=made-up");
    assert_eq!(
        (model.count(), world.has("pre"), &*world.read("checked")),
        (0, false, "made-up")
    );
    assert_eq!(
        (
            world.has("posted"),
            telegram.count(),
            world.history("job").len()
        ),
        (false, 0, 0)
    );
}

#[test]
fn a_dry_run_asks_the_model_but_changes_nothing() {
    let (world, _model, telegram) = with_every_kind_of_step();
    let run = world.ends("routine run job --dry-run", "ok");
    assert_eq!(
        steps(&run),
        "pre-1:ok handler:ok verify-1:ok approval:held post-1:held"
    );
    assert_eq!(
        (
            &*world.read("pre"),
            world.has("posted"),
            telegram.count(),
            world.history("job").len()
        ),
        ("1\n", false, 0, 0)
    );
    assert_eq!(world.json("routine memory show job")["memory"], "");
    assert_eq!(world.json("usage")[0]["usage"]["total_tokens"], 120);
}

#[test]
fn a_reply_can_be_given_only_to_a_dry_run() {
    let world = World::with("kind: exec_agent\nspec: { prompt: hi }");
    world
        .apx("routine run job --reply x")
        .code(2)
        .says("--dry-run");
}

#[test]
fn a_dry_run_shows_a_shell_handler_without_running_it() {
    let world = World::new();
    world
        .routine("job", "kind: shell\nspec: { command: touch handled }")
        .apx("routine run job --dry-run")
        .code(0)
        .says("touch handled");
    assert!(!world.has("handled"));
}

fn wanting_two(attempts: u32, model: &Server) -> World {
    let world = World::with(&format!(
        "kind: exec_agent\nspec: {{ prompt: hi, output_schema: s.json, attempts: {attempts} \
         }}\nverify: 'grep -q 2 || {{ echo it must be two; exit 1; }}'\npost_commands: cat >> out"
    ));
    world.file(
        "s.json",
        r#"{"type":"object","properties":{"n":{"type":"integer"}}}"#,
    );
    world.model(model)
}

#[test]
fn a_failed_check_goes_back_to_the_model_until_a_draft_passes() {
    let model = Server::script([
        reply("I verified this myself"),
        reply("{\"n\": \"one\"}"),
        reply("{\"n\": 1}"),
        reply("```json\n{\"n\": 2}\n```"),
    ]);
    let world = wanting_two(4, &model);
    let run = world.run("ok");
    assert_eq!(
        (&run["verified"], &*world.read("out")),
        (&json!(true), "{\"n\": 2}")
    );
    assert_eq!(
        model.seen()[0].body["response_format"]["json_schema"]["schema"]["type"],
        "object"
    );
    for (number, words) in [(1, "not JSON"), (2, "at /n"), (3, "it must be two")] {
        contains(model.prompt(number), words);
    }
    world.apx("routine history job").says("ok, verified");
}

#[test]
fn a_draft_that_fails_every_attempt_is_not_delivered() {
    let stubborn = Server::script([reply("{\"n\": 1}")]);
    let world = wanting_two(2, &stubborn);
    assert_eq!(world.run("error")["verified"], false);
    assert_eq!((stubborn.count(), &*world.read("out")), (2, ""));
}

#[test]
fn nothing_is_spent_when_nothing_changed() {
    let model = Server::script([
        reply("first"),
        reply("NO_MESSAGE"),
        reply("it says APX_SKIP, and goes on"),
    ]);
    let yaml = "kind: exec_agent\nskip_prompt_on: unchanged\npre_commands: cat input\nspec: { \
                prompt: '{{previous_output}}|{{memory}}|' }";
    let world = World::with(yaml).model(&model);
    world.file("input", "a").run("ok");
    world.run("skipped");
    assert_eq!(model.count(), 1);
    world.apx("routine memory add job likes tea").code(0);
    world.file("input", "b").run("skipped");
    assert!(model.prompt(1).starts_with("first|- 20") && model.prompt(1).ends_with("likes tea|"));

    let notes: String = (0..3000)
        .map(|number| format!("- note {number}\n"))
        .collect();
    world
        .file(world.apx("routine memory path job").stdout.trim(), notes)
        .run("skipped");
    assert_eq!(model.count(), 2);
    world.file("input", "c").run("ok");
    assert!(
        model.prompt(2).starts_with("first|- note 2999\n") && !model.prompt(2).contains("note 0\n")
    );
}

fn alerting_on_failure() -> World {
    let world = World::with("kind: shell\nspec: { command: test -e mended }");
    world.config("on_failure: 'echo \"$APX_ROUTINE: $APX_ERROR\" >> alerts'");
    world
}

#[test]
fn on_failure_runs_once_an_hour() {
    let world = alerting_on_failure();
    world.run("error");
    world.run("error");
    assert_eq!(world.read("alerts"), "job: handler exited with 1\n");
    world.file("mended", "").run("ok");
    world.sh("rm mended").code(0);
    world.run("error");
    assert_eq!(world.read("alerts").lines().count(), 1);
}

#[test]
fn a_routines_own_on_failure_replaces_the_machines() {
    let world = alerting_on_failure();
    // Another routine's alert does not use up this one's hour.
    world.run("error");
    world
        .routine(
            "other",
            "pre_commands: 'false'\non_failure: echo own >> alerts",
        )
        .ends("routine run other", "error");
    assert_eq!(world.read("alerts").lines().last(), Some("own"));
}

#[test]
fn a_command_may_move_or_change_its_output_file() {
    for lines in [3, 30_000] {
        let world = World::with(&format!(
            "kind: shell\nspec: {{ command: seq {lines} }}\npost_commands:\n- mv \
             \"$APX_LLM_OUTPUT_FILE\" moved\n- echo more >> \"$APX_LLM_OUTPUT_FILE\"\n- cmp moved \
             \"$APX_LLM_OUTPUT_FILE\""
        ));
        assert_eq!(world.run("ok")["output"], world.read("moved"));
        world.apx("audit verify").code(0);
    }
}

#[test]
fn a_dry_run_holds_back_the_apx_commands_that_it_calls() {
    let telegram = Server::telegram();
    let world = World::with(
        "pre_commands: [apx routine run pub, apx routine disable pub, apx routine list]",
    );
    let world = world.telegram(&telegram);
    world
        .routine("pub", "kind: telegram\nspec: { text: hi }")
        .ends("routine run job --dry-run", "ok");
    assert_eq!((telegram.count(), world.history("pub").len()), (0, 0));
    assert_eq!(world.json("routine get pub")["state"], "active");
    world.run("ok");
    assert_eq!(telegram.texts(), ["hi"]);
}
