//! `routine test`.

use crate::support::*;
use serde_json::json;

const WEATHER: &str = "kind: exec_agent\nsecrets: [WEATHER_KEY]\npre_commands: touch fetched\n\
                       spec: { prompt: 'It is {{pre_output}} on {{date}}' }\n\
                       post_commands: [apx send --to phone, touch delivered]";
const QUIET_DAY: &str = "- name: a quiet day\n  at: 2027-03-01T08:00\n  pre_output: 12 C, dry\n  \
                         replies: [A mild day.]\n  expect: { status: ok, prompt_has: ['12 C, dry \
                         on 2027-03-01'], sends: [A mild day.] }\n";

fn with_cases(routine: &str, cases: &str) -> World {
    let world = World::with(routine);
    world.file("routines/tests/job.yaml", cases);
    world
}

#[test]
fn a_case_needs_no_model_secret_or_channel_and_does_nothing() {
    let world = with_cases(WEATHER, QUIET_DAY);
    world
        .apx("routine test")
        .code(0)
        .says("ok      job: a quiet day");
    assert_eq!(world.sh("ls").stdout, "routines\n");
    assert!(world.history("job").is_empty());
    assert!(!world.apx("routine check").stderr.contains("is not read"));
}

#[test]
fn this_machines_model_channel_and_history_change_nothing() {
    let (model, telegram) = (Server::script([reply("real")]), Server::telegram());
    let routine = "kind: exec_agent\nitems: { from: echo a }\npre_commands: echo same\n\
                   skip_prompt_on: unchanged\npost_commands: apx send\n\
                   spec: { prompt: '<{{previous_output}}{{memory}}>' }";
    let cases = "- { replies: [x], expect: { status: ok, prompt_has: <>, sends: [x] } }";
    let world = with_cases(routine, cases).model(&model).telegram(&telegram);
    world.run("ok");
    world.apx("routine memory add job note").code(0);
    world.apx("routine test job").code(0);
    assert_eq!((model.count(), telegram.texts()), (1, vec!["real".into()]));
}

#[test]
fn a_difference_is_shown_side_by_side() {
    let world = with_cases(
        WEATHER,
        &QUIET_DAY.replace("sends: [A mild", "sends: [A wild"),
    );
    let tested = world.apx("routine test");
    tested.code(1).says("job.yaml:1");
    let is_the_row =
        |line: &str| line.trim().starts_with("A wild day.") && line.ends_with("| A mild day.");
    assert!(tested.stdout.lines().any(is_the_row), "{}", tested.stdout);
    assert_eq!(
        world.json("routine test")[0]["differences"],
        json!([{ "what": "send 1", "expected": "A wild day.", "found": "A mild day." }])
    );
}

#[test]
fn a_case_that_could_compare_nothing_is_an_error_with_its_place() {
    let redrafts = "kind: exec_agent\nspec: { prompt: a, attempts: 2 }\nverify: 'false'";
    let piped = "post_commands: cat | apx send";
    for (routine, cases, place, words) in [
        (WEATHER, "# none yet\n", 1, "there is no case"),
        (
            WEATHER,
            "- name: a\n  replys: [x]",
            2,
            "did you mean `replies`?",
        ),
        (
            WEATHER,
            "- name: a\n  replies: [x]",
            1,
            "`expect` is missing",
        ),
        (WEATHER, "- name: a\n  expect: {}", 2, "nothing to compare"),
        (WEATHER, "- expect:\n    prompt_has: []", 2, "is empty"),
        (WEATHER, "- expect:\n    prompt_has: ['']", 2, "is empty"),
        (WEATHER, "- expect:\n    sends:", 2, "is empty"),
        (
            WEATHER,
            "- expect:\n    send: [x]",
            2,
            "did you mean `sends`?",
        ),
        (
            WEATHER,
            "\n- expect: { status: error }",
            2,
            "model call 1 has no reply",
        ),
        (
            WEATHER,
            "- expect: { status: ok }\n  output: x",
            2,
            "a shell handler",
        ),
        (WEATHER, "- pre_output: { a: x }", 1, "use pre-1"),
        (
            WEATHER,
            "- continues: true\n  expect: { status: ok }",
            1,
            "a case above it",
        ),
        (
            redrafts,
            "- { replies: [x], expect: { status: ok } }",
            1,
            "was refused: verify-1",
        ),
        ("", "- replies: [x]", 1, "stands in for a model"),
        (
            "",
            "- expect: { sends: [] }",
            1,
            "no post command is an `apx send`",
        ),
        (
            piped,
            "- expect: { sends: [] }",
            1,
            "post-1 does more than `apx send`",
        ),
        (
            "kind: shell\nspec: { command: x }",
            "- expect: { status: ok }",
            1,
            "as `output`",
        ),
        (
            "for_each: [acme]",
            "- items: [acne]",
            1,
            "did you mean `acme`?",
        ),
    ] {
        let tested = with_cases(routine, cases).apx("routine test");
        tested
            .code(2)
            .says(&format!("tests/job.yaml:{place}: "))
            .says(words);
    }
}

#[test]
fn a_missing_routine_or_case_file_is_an_error() {
    let world = World::with("");
    world
        .apx("routine test")
        .code(2)
        .says("there are no cases in");
    world
        .apx("routine test job")
        .code(2)
        .says("job has no cases");
    world.file("routines/tests/jobs.yaml", "- expect: { status: ok }");
    world
        .apx("routine test")
        .code(2)
        .says("tests/jobs.yaml: no routine `jobs`");
}

#[test]
fn each_kind_of_step_has_its_stand_in() {
    let shell =
        "kind: shell\nspec: { command: touch ran }\nverify: grep -q good\npost_commands: apx send";
    let each = "items: { from: 'false', key: id, run: each, first_run: skip }\n\
                spec: { message: '{{item.id}}' }\npost_commands: apx send";
    let searches = "kind: exec_agent\nspec: { prompt: a, web_search: true, check_links: true }";
    let mends = "pre_commands: x\nskip_prompt_on: pre_success\nspec: { message: '{{pre_output}}' }";
    let values =
        "for_each: [a, b]\nspec: { message: '{{item}}' }\npost_commands: apx send --file none.pdf";
    let steps = "kind: exec_agent\nspec: { prompt: '{{steps.b}} {{steps.o}}' }\npre_commands: \
                 [{ id: a, run: 'false' }, { id: b, run: echo real }, \
                 { id: o, prompt: '{{steps.a}}' }]";
    for (routine, case, code) in [
        (shell, "output: good, expect: { sends: [good] }", 0),
        (
            shell,
            "output: bad, expect: { status: error, sends: [] }",
            0,
        ),
        (shell, "output: bad, expect: { sends: [] }", 1),
        (
            shell,
            "output: good, exit: 3, expect: { error_has: with 3, sends: [] }",
            0,
        ),
        (
            each,
            "items: [{ id: 1 }, { id: 2 }, { id: 1 }], expect: { sends: ['1', '2'] }",
            0,
        ),
        (each, "items: [], expect: { status: skipped }", 0),
        (
            searches,
            "replies: [https://a.example], expect: { status: ok }",
            0,
        ),
        (
            mends,
            "pre_output: red, pre_exit: 1, expect: { output: red }",
            0,
        ),
        (mends, "pre_output: green, expect: { status: skipped }", 0),
        (
            "spec: { message: '{{trigger.payload}}' }\npost_commands: apx send",
            "expect: { sends: [] }",
            0,
        ),
        (values, "expect: { sends: [a, b] }", 0),
        (values, "items: [b], expect: { sends: [b] }", 0),
        (
            steps,
            "pre_output: { a: given }, replies: [one, two], expect: { prompt_has: [given, real \
             one], output: two }",
            0,
        ),
        (
            steps,
            "pre_output: x, replies: [one, two, three], expect: { output: two }",
            1,
        ),
        (
            "kind: telegram\nspec: { text: '{{trigger.payload}}' }",
            "payload: hi, expect: { sends: [hi] }",
            0,
        ),
        (
            "post_commands: apx send < missing",
            "expect: { sends: [] }",
            1,
        ),
        (
            "approval: true\npost_commands: { run: apx send, delay: 1h }",
            "expect: { sends: [alive] }",
            0,
        ),
    ] {
        let world = with_cases(routine, &format!("- {{ {case} }}"));
        world.apx("routine test").code(code);
        assert_eq!(world.sh("ls").stdout, "routines\n", "{case}");
    }
}

#[test]
fn a_live_test_asks_the_model_and_counts_its_tokens() {
    let model = Server::script([reply("A mild day."), reply("Rain.")]);
    let world = with_cases(WEATHER, QUIET_DAY).model(&model);
    world.apx("routine test --live").code(0);
    world.apx("routine test --live").code(1).says("| Rain.");
    contains(model.prompt(0), "12 C, dry");
    assert_eq!(world.json("status")["today"]["usage"]["calls"], 2);
}

#[test]
fn a_saved_run_passes_keeps_the_file_and_holds_no_secret() {
    let model = Server::script([
        reply("no: \"good\""),
        reply("Good.\n\n  - #1 "),
        reply("APX_SKIP"),
    ]);
    let telegram = Server::telegram();
    let routine = "kind: exec_agent\nsecrets: [KEY]\nitems: { from: cat list, key: id }\n\
                   pre_commands: [echo $KEY, echo two]\nverify: grep -q Good\n\
                   spec: { prompt: '{{items}} {{pre_output}}', attempts: 2 }\n\
                   post_commands: apx send";
    let world = with_cases(routine, "# mine")
        .model(&model)
        .telegram(&telegram);
    world.secrets("KEY=made-up-key-1");
    world.file("list", "{\"id\": 1}").run("ok");
    world.file("list", "{\"id\": 2}").run("skipped");
    world
        .sh("rm list; apx routine test --save 1 && apx routine test job --save 2")
        .code(0)
        .says("2 passed");
    let saved = world.read("routines/tests/job.yaml");
    assert!(
        saved.starts_with("# mine\n") && !saved.contains("made-up-key-1"),
        "{saved}"
    );
    world.routine("job", &routine.replace("apx send", "apx send Hello"));
    world.apx("routine test").code(1);
    world
        .apx("routine test other --save 1")
        .code(2)
        .says("is of project/job");
}

#[test]
fn a_saved_run_brings_the_one_that_it_was_compared_with() {
    let telegram = Server::telegram();
    let routine = "pre_commands: cat page\nskip_prompt_on: unchanged\nspec: { message: \
         '{{changes}}' }\npost_commands: apx send";
    let world = World::with(routine).telegram(&telegram);
    for (page, status) in [("a", "ok"), ("b", "ok"), ("b", "skipped")] {
        world.file("page", page).run(status);
    }
    world
        .sh("apx routine test --save 2 && apx routine test --save 3")
        .code(0)
        .says("4 passed");
    contains(world.read("routines/tests/job.yaml"), "+b");
}

#[test]
fn a_saved_failure_passes_only_for_its_own_cause() {
    let model = Server::script([reply("APX_FAIL no data")]);
    for routine in [
        "kind: exec_agent\nspec: { prompt: a }",
        "kind: shell\nspec: { command: 'echo part; echo why >&2; exit 3' }",
        "pre_commands: [echo a, exit 4]",
    ] {
        let world = World::with(routine).model(&model);
        world.run("error");
        world.apx("routine test --save 1").code(0);
        contains(world.read("routines/tests/job.yaml"), "error_has");
    }
    let world = World::with("pre_commands: ['false', echo b]\nskip_prompt_on: never");
    world.run("ok");
    world
        .apx("routine test --save 1")
        .code(2)
        .says("after pre-1 had failed");
}

#[test]
fn cases_follow_their_routine() {
    let world = with_cases(WEATHER, QUIET_DAY);
    world
        .sh("apx routine rename job sky && apx routine test")
        .code(0)
        .says("sky: a quiet day");
    world.apx("routine remove sky").code(0);
    assert!(!world.has("routines/tests/sky.yaml"));
    world.sh("grep -rq 'a quiet day' $APX_HOME").code(0);
}

#[test]
fn a_run_that_no_case_can_replay_is_not_saved() {
    let mine = "- expect: { status: ok }";
    let world = with_cases("post_commands: 'false'", mine);
    world.run("error");
    world
        .apx("routine test --save 1")
        .code(1)
        .says("nothing was saved");
    assert_eq!(world.read("routines/tests/job.yaml"), mine);
}
