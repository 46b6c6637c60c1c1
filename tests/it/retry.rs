//! `retry`, `resolve`, `cancel`, `confirm`, `retries` and `delay`.

use crate::support::*;
use rustix::process::Signal;

#[test]
fn a_retry_neither_pays_again_nor_repeats_what_succeeded() {
    let model = Server::script([reply("draft")]);
    let yaml = |second| {
        format!(
            "kind: exec_agent\npre_commands: echo pre >> log\nspec: {{ prompt: hi \
             }}\npost_commands:\n- echo first >> log\n- echo $APX_IDEMPOTENCY_KEY >> keys; \
             {second}"
        )
    };
    let world = World::with(&yaml("false")).model(&model);
    world.run("error");
    world
        .routine("job", &yaml("cat >> log"))
        .ends("run retry 1", "error");
    world.ends("run retry 1 --current", "ok");
    world.ends("run retry 1", "ok");
    assert_eq!(
        (&*world.read("log"), model.count()),
        ("pre\nfirst\ndraft", 1)
    );
    let keys = world.read("keys");
    assert_eq!(keys, keys[..33].repeat(3));
}

#[test]
fn current_is_refused_if_a_command_that_ran_has_moved() {
    let world = World::with("post_commands: [echo sent >> log, 'false']");
    world.run("error");
    world
        .routine("job", "post_commands: ['true', echo sent >> log]")
        .apx("run retry 1 --current")
        .code(1)
        .says("could run twice");
    assert_eq!(world.read("log"), "sent\n");
}

#[test]
fn a_post_command_that_times_out_or_is_killed_is_unknown_until_a_person_says() {
    for (ending, verdict, log) in [
        ("sleep 30", "--done --output said", "a\nb said\n"),
        ("kill -9 $$", "--not-done", "a\na\nb printed\n"),
    ] {
        let world = World::with(&format!(
            "post_commands:\n- {{ id: a, timeout: 1s, run: 'echo a >> log; test -e mended || \
             {ending}; echo printed' }}\n- echo b $APX_STEP_A >> log\non_failure: 'echo \
             \"$APX_ERROR\" > alert'"
        ));
        world.run("unknown");
        world.file("mended", "");
        for said in [
            world.read("alert"),
            world.apx("run retry 1").code(3).stderr.clone(),
            world.apx("run show 1").stdout,
            world.apx("status").stdout,
        ] {
            assert!(
                said.contains("apx run resolve 1 --done")
                    && said.contains("apx run resolve 1 --not-done"),
                "{said}"
            );
        }
        world.apx("run show 1").says("add --output TEXT");
        world.ends(&format!("run resolve 1 {verdict}"), "ok");
        assert_eq!(world.read("log"), log);
        world
            .apx("run resolve 1 --not-done")
            .code(1)
            .says("nothing to resolve");
    }
}

#[test]
fn confirm_reads_the_world_back() {
    for (command, confirm, status, repeats) in [
        ("true", "exit 0", "ok", 1),
        ("true", "exit 1", "error", 1),
        ("true", "exit 2", "unknown", 1),
        ("kill -9 $$", "exit 0", "ok", 1),
        ("kill -9 $$", "exit 100", "error", 1),
        ("kill -9 $$", "exit 1", "unknown", 1),
        (
            "kill -9 $$",
            "(exit 22) | grep -q article || exit 100",
            "unknown",
            1,
        ),
        ("kill -9 $$", "(exit 100) | cat", "unknown", 1),
        ("kill -9 $$", "no-such-program", "unknown", 1),
        ("exit 1", "exit 0", "error", 1),
    ] {
        let world = World::with(&format!(
            "post_commands: {{ run: 'echo x >> log; {command}', confirm: '{confirm}' }}"
        ));
        world.run(status);
        assert_eq!(
            world.read("log").lines().count(),
            repeats,
            "{command} with {confirm}"
        );
        if command == "exit 1" {
            assert_eq!(
                steps(&world.ends("run retry 1", "ok")),
                "handler:ok post-1:error post-1.confirm:ok"
            );
        }
    }
}

#[test]
fn a_command_that_ran_for_the_failure_is_neither_repeated_nor_passed_off_as_a_delivery() {
    let (model, telegram) = (
        Server::script([reply(""), reply("draft")]),
        Server::telegram(),
    );
    let yaml = "kind: exec_agent\nspec: { prompt: hi }\npost_commands:\n- { run: apx send, when: \
                always }\n- echo \"$APX_STATUS [$APX_LLM_OUTPUT]\" >> log";
    let world = World::with(yaml).model(&model).telegram(&telegram);
    world.run("error");
    contains(
        &world.ends("run retry 1", "unknown")["error"],
        "post-2 already ran",
    );
    assert_eq!(
        (telegram.texts(), &*world.read("log")),
        (vec!["draft".to_owned()], "error []\n")
    );
    world.ends("run resolve 1 --not-done", "ok");
    assert_eq!(
        (telegram.count(), &*world.read("log")),
        (1, "error []\nok [draft]\n")
    );
}

#[test]
fn retries_repeat_a_command_that_many_times() {
    let world = World::with(
        "post_commands: { run: 'echo x >> log; test $(wc -l < log) -ge 3', retries: 1 }",
    );
    assert_eq!(
        steps(&world.run("error")),
        "handler:ok post-1:error post-1:error"
    );
    world.ends("run retry 1", "ok");
}

#[test]
fn a_delay_holds_no_process_and_survives_a_kill() {
    let world = World::with("post_commands: [echo a >> log, { run: echo b >> log, delay: 3s }]");
    let manual = world.spawn("routine run job");
    world.await_runs("job", "queued", 1);
    drop(manual);
    let _daemon = world.daemon();
    let run = &world.await_runs("job", "ok", 1)[0];
    let time = |step: usize, key: &str| {
        run["steps"][step][key]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    assert!((time(2, "started_at") - time(1, "finished_at")).as_secs() >= 3);
    assert_eq!(world.read("log"), "a\nb\n");
}

#[test]
fn a_second_manual_run_is_refused_and_cancel_ends_the_first_with_its_processes() {
    let world = World::with(
        "kind: shell\nspec: { command: 'echo begun; sleep 300 & echo $! > pid; wait' \
         }\npost_commands: touch posted",
    );
    let mut first = world.spawn("routine run job");
    let pid = world.await_file("pid");
    world
        .apx("routine run job")
        .code(1)
        .says("run 1 is still running");
    eventually("live output", || {
        world.apx("run logs 1").stdout.contains("\nbegun")
    });
    contains(world.apx("status").stdout, "step 1 of 2 (handler)");
    let mut follower = world.spawn("run logs 1 -f");
    assert_eq!(
        world.apx("run cancel 1 --json").code(0).json()["status"],
        "cancelled"
    );
    assert_eq!(
        (
            first.wait(),
            follower.wait(),
            is_alive(&pid),
            world.has("posted")
        ),
        (Some(1), Some(0), false, false)
    );
    world.apx("run retry 1").code(3).says("--not-done");
}

#[test]
fn ctrl_c_during_a_delivery_leaves_it_unknown() {
    let world = World::with("post_commands: 'echo $$ > pid; sleep 300'");
    let mut run = world.spawn("routine run job");
    let pid = world.await_file("pid");
    run.signal(Signal::INT);
    assert_eq!((run.wait(), is_alive(&pid)), (Some(3), false));
}

#[test]
fn with_current_no_check_or_pre_command_inherits_anothers_success() {
    for key in ["verify", "pre_commands"] {
        let world = World::with(&format!(
            "{key}: ['true', 'false']\npost_commands: {{ run: touch delivered, when: ok }}"
        ));
        world.run("error");
        world
            .routine(
                "job",
                &format!("{key}: ['false']\npost_commands: {{ run: touch delivered, when: ok }}"),
            )
            .ends("run retry 1 --current", "error");
        assert!(!world.has("delivered"));
    }
}

#[test]
fn a_command_that_only_took_its_failure_branch_does_not_make_a_retry_ok() {
    let world = World::with(
        "verify: test -e mended\npost_commands: { run: 'test $APX_STATUS = error || touch \
         delivered', when: always }",
    );
    world.run("error");
    world.file("mended", "").ends("run retry 1", "unknown");
    world.ends("run resolve 1 --not-done", "ok");
    assert!(world.has("delivered"));
}

#[test]
fn confirm_waits_for_a_child_that_the_command_left_and_a_cancel_there_leaves_the_doubt_open() {
    World::with(
        "post_commands: { run: '(sleep 1; touch published) &', confirm: test -e published }",
    )
    .run("ok");
    let world =
        World::with("post_commands: { run: kill -9 $$, confirm: 'echo x > asking; sleep 300' }");
    let _run = world.spawn("routine run job");
    world.await_file("asking");
    world
        .apx("run cancel 1")
        .code(3)
        .says("apx run resolve 1 --done");
    world.ends("run resolve 1 --done", "ok");
}
