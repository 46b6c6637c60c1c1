use crate::support::*;
use rustix::process::Signal;
use std::collections::HashSet;

const SLOW: &str = "kind: shell\nschedule: every:1s\nspec: { command: 'echo x >> begun; while \
                    test -d routines && ! test -e release; do sleep 0.05; done' }";

#[test]
fn the_repositorys_own_routines_run_as_they_are() {
    let world = World::new();
    copy_tree(&repository("routines"), &world.project.join("routines"));
    world.apx("init").code(0).says("no daemon is running");
    world.apx("routine check").code(0);
    let _daemon = world.daemon();
    contains(
        &world.await_runs("alive", "ok", 1)[0]["output"],
        "still here",
    );
    contains(
        &world.await_runs("disk-report", "ok", 1)[0]["output"],
        "% of the disk is used",
    );
    assert_eq!(world.log().matches("no model is set").count(), 1);
    world.ends("routine run weekly-digest", "skipped");
    world.apx("log").code(0).says("project/alive run 1: ok");
}

#[test]
fn a_slow_routine_holds_up_no_other_and_its_own_slots_are_skipped_on_the_record() {
    let world = World::with(SLOW);
    world
        .routine("quick", "schedule: '* * * * * *'")
        .routine("broken", "kind: shel");
    let _daemon = world.daemon();
    contains(
        &world.await_runs("job", "skipped", 2)[0]["reason"],
        "is still running",
    );
    let quick = world.await_runs("quick", "ok", 3);
    assert_eq!(
        quick
            .iter()
            .map(|run| run["scheduled_for"].to_string())
            .collect::<HashSet<_>>()
            .len(),
        quick.len()
    );
    assert_eq!(world.read("begun"), "x\n");
    contains(
        world.log(),
        "broken.yaml:1: kind: `shel` is not known; did you mean `shell`?",
    );
    contains(world.log(), "skipped: overlap");
}

#[test]
fn with_overlap_queue_at_most_one_waits() {
    let world = World::with(&format!("{SLOW}\noverlap: queue"));
    let _daemon = world.daemon();
    world.await_runs("job", "skipped", 2);
    let queued = world.await_runs("job", "queued", 1);
    assert_eq!(queued.len(), 1);
    assert_eq!(
        world.file("release", "").await_runs("job", "ok", 2)[1]["id"],
        queued[0]["id"]
    );
}

#[test]
fn max_concurrent_runs_queues_the_rest_and_says_why() {
    let world = World::with(SLOW);
    world
        .routine("other", SLOW)
        .config("max_concurrent_runs: 1");
    let _daemon = world.daemon();
    world.await_log("queued: max_concurrent_runs (1)");
    assert_eq!(world.await_file("begun"), "x\n");
    world.file("release", "").await_runs("other", "ok", 1);
    world.await_runs("job", "ok", 1);
}

#[test]
fn added_edited_and_removed_files_are_picked_up() {
    let world = World::new();
    let _daemon = world.daemon();
    let yaml =
        |word| format!("kind: shell\nschedule: every:1s\nspec: {{ command: echo {word} >> log }}");
    world.routine("job", &yaml("old")).await_file("log");
    world.routine("job", &yaml("new"));
    eventually("two runs of the edit", || {
        world.read("log").ends_with("new\nnew\n")
    });
    assert!(!world.read("log").contains("new\nold"));
    std::fs::remove_file(world.project.join("routines/job.yaml")).unwrap();
    world.await_log("its file is gone");
    let runs = world.history("job").len();
    world
        .routine("clock", "schedule: every:1s")
        .apx("daemon reload")
        .code(0);
    world.await_runs("clock", "ok", 2);
    assert_eq!(world.history("job").len(), runs);
}

#[test]
fn a_half_saved_file_drops_no_slot() {
    let yaml = format!(
        "kind: heartbeat\nschedule: once:{}",
        jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3)
    );
    let world = World::with(&yaml);
    let _daemon = world.daemon();
    world
        .file("routines/job.yaml", "kind: heart")
        .await_log("invalid, and not run");
    assert_eq!(world.history("job").len(), 0);
    assert_eq!(
        world.routine("job", &yaml).await_runs("job", "ok", 1).len(),
        1
    );
    assert_eq!(world.json("routine get job")["state"], "done");
}

#[test]
fn a_second_daemon_is_refused() {
    let world = World::new();
    world.apx("daemon status").code(3);
    let daemon = world.daemon();
    world.apx("daemon run").code(1).says(&format!(
        "already running on {}/state (pid {})",
        world.home.display(),
        daemon.0.id()
    ));
    assert_eq!(world.json("daemon status")["pid"], daemon.0.id());
}

#[test]
fn sigterm_lets_running_work_finish_with_the_definition_that_it_started_with() {
    let world = World::with(&format!("{SLOW}\npost_commands: echo old >> posted"));
    let mut daemon = world.daemon();
    world.await_file("begun");
    daemon.signal(Signal::TERM);
    world.await_log("stopping: waiting");
    world
        .routine("job", &format!("{SLOW}\npost_commands: echo new >> posted"))
        .file("release", "");
    assert_eq!((daemon.wait(), &*world.read("posted")), (Some(0), "old\n"));
}

#[test]
fn the_drain_is_bounded_and_a_second_signal_cuts_it_short() {
    for config in ["drain_timeout: 100ms", "drain_timeout: 1h"] {
        let world = World::with("schedule: every:1s\npost_commands: 'echo $$ >> pid; sleep 300'");
        let mut daemon = world.config(config).daemon();
        let pid = world.await_file("pid");
        daemon.signal(Signal::TERM);
        world.await_log("stopping: waiting");
        if config.ends_with('h') {
            daemon.signal(Signal::INT);
        }
        assert_eq!((daemon.wait(), is_alive(&pid)), (Some(0), false));
        assert_eq!(world.history("job")[0]["status"], "unknown");
    }
}

#[test]
fn only_registered_projects_enabled_routines_and_listed_hosts_are_scheduled() {
    let world = World::with("schedule: every:1s");
    world
        .routine("off", "schedule: every:1s\nenabled: false")
        .routine("away", "schedule: every:1s\nhosts: [elsewhere]");
    world.file(
        world.home.join("routines/own.yaml"),
        "kind: shell\nschedule: every:1s\nspec: { command: pwd }",
    );
    let _daemon = world.spawn("daemon run");
    let own = until("a personal run", || {
        array(&world.json("routine history own --project personal"))
            .iter()
            .find(|run| run["status"] == "ok")
            .cloned()
    });
    contains(&own["output"], "/user");
    assert_eq!(world.history("job").len(), 0);
    world.apx("project add").code(0);
    world.await_runs("job", "ok", 2);
    assert_eq!(world.history("off").len() + world.history("away").len(), 0);
    world.apx("routine disable job").code(0);
    let (runs, before) = (world.history("job").len(), world.read("routines/off.yaml"));
    world.apx("routine enable off").code(0);
    world.await_runs("off", "ok", 2);
    assert_eq!(
        (world.history("job").len(), world.read("routines/off.yaml")),
        (runs, before)
    );
}

#[test]
fn pause_after_stops_a_routine_that_keeps_failing_until_it_is_enabled() {
    let world = World::with(
        "kind: shell\nschedule: every:1s\npause_after: 2\nspec: { command: test -e mended }",
    );
    let _daemon = world.routine("clock", "schedule: every:1s").daemon();
    world.await_log("paused by pause_after");
    world.await_runs("clock", "ok", 4);
    assert_eq!(world.await_runs("job", "error", 2).len(), 2);
    world
        .apx("status")
        .code(3)
        .says("apx routine enable job --project project");
    world.file("mended", "").apx("routine enable job").code(0);
    world.await_runs("job", "ok", 1);
}

#[test]
fn a_stopped_routine_keeps_its_cause_after_a_run_by_hand_went_well() {
    let world = World::with(
        "kind: shell\nschedule: every:1s\npause_after: 2\nspec: { command: test -e mended }",
    );
    let daemon = world.daemon();
    world.await_log("paused by pause_after");
    daemon.stop();
    world.file("mended", "").run("ok");
    world.apx("project add").code(0);
    world.apx("doctor").says("paused after 2 failures in a row");
}

#[test]
fn replacing_the_binary_under_a_running_daemon_breaks_no_run() {
    let world = World::with(
        "kind: shell\nschedule: every:1s\nspec: { command: 'test -e replaced && apx --version' }",
    );
    world.sh(&format!("cp {APX} old-apx")).code(0);
    let _daemon = Process(
        world
            .program(world.project.join("old-apx"))
            .args(["daemon", "run", "--project", ".", "--quiet"])
            .spawn()
            .unwrap(),
    );
    world.await_log("is ready");
    world
        .file("old-apx", "#!/bin/sh\nexit 1")
        .file("replaced", "");
    contains(&world.await_runs("job", "ok", 1)[0]["output"], "apx 0.");
}

#[test]
fn the_log_is_bounded() {
    let world = World::new();
    world.apx("status");
    world
        .file(
            world.home.join("state/daemon.log"),
            "old\n".repeat(1_100_000),
        )
        .daemon()
        .stop();
    assert!(world.log().len() < 10_000 && world.home.join("state/daemon.log.1").exists());
    assert_eq!(array(&world.json("log -n 1"))[0]["message"], "stopped");
}

#[test]
fn a_once_that_was_long_past_when_first_seen_is_missed_and_says_why() {
    let world = World::with("schedule: once:2020-01-01T09:00");
    let _daemon = world.daemon();
    contains(
        &world.await_runs("job", "missed", 1)[0]["reason"],
        "before apx first saw it",
    );
}
