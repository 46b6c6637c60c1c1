//! A person is told once of each cause, and sees it when that fails.

use crate::support::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const TELLS: &str =
    "on_failure: 'echo $APX_NOTICE >> told'\non_recovery: 'echo $APX_NOTICE >> told'";

fn await_told(world: &World, told: &str) {
    eventually(&format!("the notices {told:?}"), || {
        world.read("told") == told
    });
}

/// Lets the daemon go round a few times, so that an alert for each poll would show.
fn let_it_poll(world: &World) {
    world.routine("beat", "schedule: every:1s");
    world.apx("daemon reload").code(0);
    world.await_runs("beat", "ok", 3);
}

#[test]
fn a_typo_alerts_once_with_the_commands_of_the_last_valid_file() {
    let valid = format!("schedule: every:1s\n{TELLS}");
    let world = World::with(&valid);
    let _daemon = world.daemon();
    world.await_runs("job", "ok", 1);
    world.routine("job", "schedule: every:1s\npost_comands: x");
    await_told(&world, "invalid\n");
    let_it_poll(&world);
    assert_eq!(world.read("told"), "invalid\n");
    assert!(world.needs().contains(&"invalid".into()));
    world.routine("job", &valid);
    await_told(&world, "invalid\nrecovery\n");
}

#[test]
fn a_deadline_alerts_once_and_a_success_tells_of_the_recovery() {
    let world = World::with(&format!(
        "schedule: every:1d\nexpect_ok_within: 2s\n{TELLS}"
    ));
    world.apx("project add").code(0);
    let _daemon = world.daemon();
    await_told(&world, "overdue\n");
    let_it_poll(&world);
    assert_eq!(world.needs(), ["overdue"]);
    world.routine(
        "job",
        &format!("schedule: every:1d\nexpect_ok_within: 1h\n{TELLS}"),
    );
    world.run("ok");
    await_told(&world, "overdue\nrecovery\n");
    world.run("ok");
    assert_eq!(world.read("told"), "overdue\nrecovery\n");
    assert!(world.needs().is_empty());
}

#[test]
fn slots_skipped_for_overlap_meet_no_deadline() {
    let world = World::with(&format!(
        "schedule: every:1s\nexpect_ok_within: 3s\npre_commands: sleep 100\n{TELLS}"
    ));
    let _daemon = world.daemon();
    await_told(&world, "overdue\n");
    world.apx("run cancel 1").code(0);
    world.apx("routine disable job").code(0);
}

#[test]
fn one_alert_covers_a_failure_and_the_pause_that_it_causes() {
    let world = World::with(
        "schedule: every:1s\npause_after: 1\npre_commands: 'false'\non_failure: echo $APX_NOTICE \
         >> told; cat >> text",
    );
    let _daemon = world.daemon();
    await_told(&world, "paused\n");
    eventually("its text", || {
        world.read("text").contains("apx run retry 1")
    });
    contains(world.read("text"), "apx routine enable job");
}

#[test]
fn a_refused_event_alerts() {
    let world = World::with(&format!("triggers: [{{ after: first }}]\n{TELLS}"));
    world.routine("first", "");
    let _daemon = world.daemon();
    world.ends("routine run first", "ok");
    world.await_runs("job", "ok", 1);
    world.routine("job", "typo: 1");
    world.ends("routine run first", "ok");
    world.await_runs("job", "error", 1);
    eventually("the alert", || world.read("told").contains("failure"));
}

#[test]
fn a_missed_slot_is_listed_until_the_routine_next_goes_well() {
    let world = World::with("schedule: once:2020-01-01T00:00Z\ncatch_up: never");
    world.apx("project add").code(0);
    let _daemon = world.daemon();
    world.await_runs("job", "missed", 1);
    world.apx("status").code(3).says("missed and not caught up");
    world.run("ok");
    world.apx("status").code(0);
}

#[test]
fn an_alert_that_could_not_be_sent_is_listed_and_then_sent_once() {
    let is_up = Arc::new(AtomicBool::new(false));
    let arrived = Arc::new(std::sync::Mutex::new(0));
    let telegram = Server::new({
        let is_up = is_up.clone();
        let arrived = arrived.clone();
        move |_, number| {
            if !is_up.load(Ordering::SeqCst) {
                return refused(400, "chat not found", serde_json::json!({}));
            }
            *arrived.lock().unwrap() += 1;
            sent(number)
        }
    });
    let world = World::with("pre_commands: 'false'\non_failure: apx telegram send broken")
        .telegram(&telegram);
    let _daemon = world.daemon();
    world.run("error");
    assert!(world.needs().contains(&"alert".into()));
    is_up.store(true, Ordering::SeqCst);
    eventually("the alert to be made good", || world.needs() == ["failed"]);
    world.run("error");
    assert_eq!(*arrived.lock().unwrap(), 1);
}

#[test]
fn an_alert_whose_answer_was_lost_is_listed_and_not_sent_again() {
    let telegram = Server::script([Answer::Drop]);
    let world = World::with("pre_commands: 'false'\non_failure: apx telegram send broken")
        .telegram(&telegram);
    let _daemon = world.daemon();
    world.run("error");
    let_it_poll(&world);
    assert_eq!(telegram.texts(), ["broken"]);
    assert!(world.needs().contains(&"alert".into()));
}

#[test]
fn only_the_alert_command_that_failed_runs_at_the_next_failure() {
    let world = World::with(
        "pre_commands: 'false'\non_failure: ['echo a >> told', 'test -e up && echo b >> told']",
    );
    world.run("error");
    world.file("up", "");
    world.run("error");
    world.run("error");
    assert_eq!(world.read("told"), "a\nb\n");
    assert_eq!(world.needs(), ["failed"]);
}

#[test]
fn an_error_holds_the_last_lines_of_stderr() {
    let world = World::with("pre_commands: 'echo no space left >&2; echo cleaning up >&2; false'");
    contains(&world.run("error")["error"], "no space left");
    world.apx("run show 1").says("apx run logs 1");
}

#[test]
fn no_second_alert_races_one_that_is_being_resent() {
    let down = refused(400, "chat not found", serde_json::json!({}));
    let telegram = Server::script([down, Answer::Hang]);
    let world = World::with(
        "schedule: every:1s\npre_commands: 'false'\non_failure: apx telegram send broken",
    )
    .telegram(&telegram);
    world.config("drain_timeout: 1s");
    let daemon = world.daemon();
    eventually("the second try", || telegram.count() >= 2);
    world.await_runs("job", "error", 4);
    assert_eq!(telegram.count(), 2);
    daemon.stop();
}

#[test]
fn news_of_a_recovery_is_dropped_when_the_routine_fails_again() {
    let telegram = Server::script([refused(400, "chat not found", serde_json::json!({}))]);
    let world = World::with(
        "pre_commands: test -e mended\non_failure: 'true'\non_recovery: apx telegram send fine",
    )
    .telegram(&telegram);
    world.run("error");
    world.file("mended", "").run("ok");
    let statuses = || -> Vec<String> {
        let runs = world.json("run list");
        let notices = array(&runs).iter().filter(|run| run["trigger"] == "notice");
        notices
            .map(|run| run["status"].as_str().unwrap().to_owned())
            .collect()
    };
    assert_eq!(statuses(), ["queued", "ok"]);
    world.sh("rm mended").code(0);
    world.run("error");
    assert_eq!(statuses(), ["cancelled", "ok"]);
}
