//! `apx pause` and `apx resume`.

use crate::support::*;
use crate::triggers::listening;

#[test]
fn a_pause_stops_slots_and_deadlines_and_nothing_is_caught_up() {
    let world = World::with("schedule: every:1s\nexpect_ok_within: 3s\non_failure: touch alerted");
    world.routine("beat", "schedule: every:1s");
    world.apx("project add").code(0);
    world.apx("pause").code(0);
    world.apx("resume beat").code(0);
    let _daemon = world.daemon();
    world.await_runs("beat", "ok", 5);
    assert!(world.history("job").is_empty());
    world.apx("status").code(0).says("paused");
    let resumed = jiff::Timestamp::now();
    world.apx("resume").code(0);
    world.await_runs("job", "ok", 1);
    for run in world.history("job") {
        let slot: jiff::Timestamp = run["scheduled_for"].as_str().unwrap().parse().unwrap();
        assert!(slot > resumed && run["status"] != "missed", "{run:#}");
    }
    assert!(!world.has("alerted"));
}

#[test]
fn a_pause_with_an_end_ends_by_itself_and_leaves_enabled_alone() {
    let world = World::with("schedule: every:1s");
    world.routine("off", "schedule: every:1s\nenabled: false");
    world.apx("pause --for 2s").code(0);
    let _daemon = world.daemon();
    world.await_runs("job", "ok", 2);
    assert!(world.history("off").is_empty());
    world.apx("pause --until 2020-01-01T00:00Z").code(2);
    world.apx("pause nothing").code(2);
}

#[test]
fn during_a_pause_events_and_webhooks_wait() {
    let world = World::with("triggers: [{ after: first }, { webhook: { secret: HOOK } }]");
    world.routine("first", "").secrets("HOOK=hook-secret");
    let (_daemon, address) = listening(&world);
    world.apx("pause job").code(0);
    let token = ["authorization: Bearer hook-secret"];
    assert_eq!(
        request(&address, "POST /hooks/project/job", &token, b"").0,
        202
    );
    world.ends("routine run first", "ok");
    world
        .routine("beat", "schedule: every:1s")
        .apx("daemon reload");
    world.await_runs("beat", "ok", 2);
    assert_eq!(world.await_runs("job", "queued", 2).len(), 2);
    world.apx("resume job").code(0);
    world.await_runs("job", "ok", 2);
}

#[test]
fn a_once_that_passed_in_a_pause_is_listed() {
    let at = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(4);
    let world = World::with(&format!("schedule: once:{at}"));
    world.apx("project add").code(0);
    world.apx("pause job").code(0);
    let _daemon = world.daemon();
    world.await_runs("job", "missed", 1);
    assert_eq!(world.needs(), ["missed"]);
}

#[test]
fn a_slot_that_was_missed_before_a_pause_is_still_listed() {
    let world = World::with("schedule: every:1s");
    world.apx("project add").code(0);
    let daemon = world.daemon();
    world.await_runs("job", "ok", 1);
    daemon.stop();
    let stopped = jiff::Timestamp::now();
    eventually("a slot to pass", || {
        jiff::Timestamp::now().duration_since(stopped).as_secs() > 1
    });
    world.apx("pause").code(0);
    let _daemon = world.daemon();
    world.await_runs("job", "missed", 1);
    assert_eq!(world.needs(), ["missed"]);
}
