//! All that apx accepted is done once, or dismissed by a person, or is an open problem.

use crate::support::*;
use crate::triggers::listening;
use rustix::process::Signal;
use serde_json::json;

/// Each event's payload goes into `done`, once the file `up` is there.
const FOLLOWS: &str = "triggers: [{ after: first }]\npre_commands: test -e up\npost_commands: echo \
                       $APX_TRIGGER_PAYLOAD >> done";

fn with_events(routine: &str, events: usize) -> World {
    let world = World::with(routine);
    world.routine(
        "first",
        &format!(
            "items: {{ from: seq {events}, run: each, limit: 1000 }}\nspec: {{ message: \
                  '{{{{item}}}}' }}"
        ),
    );
    world
}

fn lines_sorted(world: &World, path: &str) -> Vec<usize> {
    let mut lines: Vec<usize> = world
        .read(path)
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    lines.sort();
    lines
}

#[test]
fn a_full_queue_and_pause_after_drop_no_event_and_one_command_settles_them() {
    let world = with_events(&format!("{FOLLOWS}\npause_after: 2"), 110);
    world.ends("routine run first", "ok");
    let _daemon = world.daemon();
    eventually("the pause", || world.needs() == ["paused", "failed"]);
    let status = world.json("status");
    assert_eq!(
        (&status["needs_you"][1]["count"], &status["queued"]),
        (&json!(12), &json!(98))
    );
    world.file("up", "").apx("run retry --routine job").code(0);
    world.await_runs("job", "ok", 110);
    assert_eq!(lines_sorted(&world, "done"), Vec::from_iter(1..=110));
    assert!(world.needs().is_empty());
}

#[test]
fn retention_keeps_a_failed_event_and_brings_back_none_that_was_mended() {
    let world = with_events(FOLLOWS, 0);
    for payload in ["1", "2"] {
        world.ends(&format!("routine run job --payload {payload}"), "error");
    }
    world.file("up", "");
    for payload in ["1", "3", "4"] {
        world.ends(&format!("routine run job --payload {payload}"), "ok");
    }
    let _daemon = world.config("retention: { runs: 1 }").daemon();
    world.await_log("pruned 3 old runs");
    world.apx("run retry --routine job").code(0);
    assert_eq!(world.read("done"), "1\n3\n4\n2\n");
}

#[test]
fn cancel_gives_up_all_of_a_routines_problems_and_no_others() {
    let world = World::with(
        "pre_commands: test $APX_TRIGGER_PAYLOAD = good\napproval: true\npost_commands: touch done",
    );
    world.ends("routine run job --payload bad", "error");
    world.ends("routine run job --payload good", "waiting");
    world
        .routine("other", "pre_commands: 'false'")
        .ends("routine run other", "error");
    world.apx("run cancel --routine job").code(0);
    assert_eq!(world.json("status")["needs_you"][0]["routine"], "other");
    world.apx("run cancel 3").code(0);
    assert!(world.needs().is_empty() && !world.has("done"));
}

#[test]
fn retry_names_what_only_a_person_can_answer() {
    let telegram = Server::script([Answer::Drop]);
    let world = World::with("post_commands: apx telegram send hi").telegram(&telegram);
    world.run("unknown");
    world
        .apx("run retry --routine job")
        .code(3)
        .says("apx run resolve 1 --done");
    assert_eq!(telegram.count(), 1);
}

#[test]
fn a_skipped_run_does_not_hide_a_failed_delivery() {
    let world = World::with("pre_commands: cat news || echo APX_SKIP\npost_commands: test -e up");
    world.file("news", "big").run("error");
    world.sh("rm news").code(0);
    world.run("skipped");
    world.apx("status").says("apx run retry 1");
}

#[test]
fn only_a_failure_that_an_item_can_have_caused_sets_it_aside() {
    let error = |status, code: &str| {
        answer(
            status,
            json!({ "error": { "code": code, "message": code } }),
        )
    };
    for (model_says, refuses, budget, expected) in [
        (error(429, "insufficient_quota"), false, "", "new"),
        (error(401, "invalid_api_key"), false, "", "new"),
        (reply("fine"), true, "", "new"),
        (reply("fine"), false, "budget: { daily_tokens: 1 }", "new"),
        (error(400, "content_filter"), false, "", "set_aside"),
    ] {
        let (model, channels) = (Server::script([model_says]), Channels::new());
        let world = World::with(&format!(
            "kind: exec_agent\nitems: {{ from: echo a }}\nspec: {{ prompt: '{{{{items}}}}' \
             }}\npost_commands: apx send --to team\n{budget}"
        ))
        .model(&model);
        world.config(&channels.config(""));
        if refuses {
            channels.refuse("team");
        }
        let run = [(); 3].map(|()| world.run("error"));
        assert_eq!(
            world.json("routine items job")[0]["status"],
            expected,
            "{}",
            run[2]["error"]
        );
        assert_eq!(world.needs().len(), 1);
    }
}

#[test]
fn items_that_were_set_aside_or_are_past_the_limit_are_a_problem_until_they_are_done() {
    let world = World::with(
        "items: { from: seq 3, limit: 2 }\npre_commands: test -e up\npost_commands: cat \
         $APX_ITEMS_FILE >> done",
    );
    for _ in 0..3 {
        world.run("error");
    }
    world
        .apx("status")
        .says("2 items set aside")
        .says("1 item left over");
    world.file("up", "").apx("run retry --routine job").code(3);
    world.apx("status").says("apx routine run job");
    world.run("ok");
    assert_eq!(
        (world.read("done"), world.needs()),
        ("1\n2\n3\n".into(), vec![])
    );
}

#[test]
fn a_feed_that_fails_three_listings_is_a_problem_until_it_is_read_or_dropped() {
    let feed = "<rss version=\"2.0\"><channel><item><guid>urn:x:1</guid></item></channel></rss>";
    for mend in ["cp a.xml b.xml", "echo a.xml > feeds"] {
        let world = World::with("items: { from: apx feed $(cat feeds), key: id }");
        world.file("a.xml", feed).file("feeds", "a.xml b.xml");
        world.run("ok");
        world.run("skipped");
        assert!(world.needs().is_empty());
        world.run("skipped");
        world
            .apx("status")
            .says("b.xml could not be read 3 times in a row");
        world.sh(&format!("{mend}; apx routine run job")).code(0);
        assert!(world.needs().is_empty(), "{mend}");
    }
}

#[test]
fn cancelling_a_send_that_reached_nobody_frees_its_item() {
    let channels = Channels::new();
    channels.fail("team", answer(429, json!({})));
    let world = World::with(
        "items: { from: echo a }\nspec: { message: '{{items}}' }\npost_commands: apx send --to \
         team",
    );
    world.config(&channels.config(""));
    let runner = world.spawn("routine run job");
    let is_refused =
        "SELECT count(*) FROM sends WHERE status = 'not_sent' AND detail ->> 'error' NOT NULL";
    eventually("a refusal", || {
        channels.server.count() > 0
            && world.database().query_row(is_refused, [], |row| row.get(0)) == Ok(1)
    });
    runner.kill_with_its_steps();
    world.apx("run cancel 1").code(0);
    channels.mend("team");
    world.run("ok");
    assert_eq!(channels.texts("team"), ["a"]);
}

#[test]
fn a_scheduled_routine_whose_file_goes_is_invalid_until_it_is_removed() {
    let world = World::new();
    world
        .apx("routine add job --schedule @daily --command true")
        .code(0);
    world.routine("manual", "").ends("routine run manual", "ok");
    world.sh("rm routines/*").code(0);
    assert_eq!(world.needs(), ["invalid"]);
    world.apx("status").says("apx routine remove job");
    world.apx("routine remove job").code(0);
    assert!(world.needs().is_empty());
}

#[test]
fn status_fits_a_screen_however_many_problems_there_are() {
    let world = World::new();
    for number in 0..8 {
        world.routine(
            &format!("job{number}"),
            "for_each: [a, b, c, d]\npre_commands: 'false'",
        );
        world.ends(&format!("routine run job{number}"), "error");
    }
    let out = world.apx("status");
    out.says("Needs you (32)")
        .says("4 runs failed")
        .says("and 8 more (8 failed)");
    assert!(out.stdout.lines().count() <= 24, "{}", out.stdout);
    assert_eq!(
        world.json("status")["needs_you"][0]["runs"],
        json!(["1", "2", "3", "4"])
    );
}

#[test]
fn a_monitor_that_does_not_know_the_address_is_a_failed_ping() {
    let monitor = Server::script([Answer::Raw(200, String::new(), "OK (not found)".into())]);
    let world = World::with(&format!("ping: {}/mistyped", monitor.url));
    world.run("ok");
    world.apx("status").code(3).says("OK (not found)");
}

#[test]
fn a_superseded_draft_ends_its_ping() {
    let monitor = Server::script([answer(200, json!({}))]);
    let world = World::with(&format!(
        "approval: true\npost_commands: cat\nping: {}/id",
        monitor.url
    ));
    world.run("waiting");
    world.run("waiting");
    let paths: Vec<String> = monitor.seen().into_iter().map(|seen| seen.path).collect();
    assert_eq!(paths, ["/id/start", "/id/start", "/id/fail"]);
}

fn is_late(world: &World) -> bool {
    world.needs().contains(&"late".into())
}

fn jump(world: &mut World, daemon: &Process, time: &str) {
    world.clock(time);
    daemon.signal(Signal::USR1);
}

#[test]
#[ignore = "needs faketime"]
fn with_faketime_a_window_that_is_slept_through_is_late_and_holds_up_no_terminal() {
    let mut world = World::with("post_commands: { run: touch done, between: 07:00-09:00 }");
    world.clock("2027-03-01T12:00:00");
    assert_eq!(
        world.apx("routine run job --json").code(0).json()["status"],
        "queued"
    );
    let daemon = world.daemon();
    jump(&mut world, &daemon, "2027-03-02T12:01:00");
    eventually("the late run", || world.needs() == ["late"]);
    jump(&mut world, &daemon, "2027-03-03T07:00:01");
    world.await_runs("job", "ok", 1);
    assert!(world.needs().is_empty());
}

#[test]
#[ignore = "needs faketime"]
fn with_faketime_a_run_that_gets_no_place_or_skips_slots_for_an_hour_is_late() {
    let mut world = World::with("schedule: '1 3 * * *'");
    world.config("max_concurrent_runs: 1\ndrain_timeout: 1s").routine(
        "long",
        "kind: shell\nschedule: '*/30 * * * *'\nspec: { command: 'until test -e go; do sleep 0.1; \
         done' }",
    );
    world.clock("2027-03-01T02:59:58");
    let daemon = world.daemon();
    world.await_runs("long", "running", 1);
    jump(&mut world, &daemon, "2027-03-01T03:01:01");
    world.await_runs("job", "queued", 1);
    // In steps that are too short to count as sleep.
    for minute in 2..8 {
        assert!(minute > 6 || !is_late(&world));
        world.routine(
            &format!("mark{minute}"),
            &format!("schedule: '{minute} 3 * * *'\nhosts: [nowhere]"),
        );
        jump(&mut world, &daemon, &format!("2027-03-01T03:0{minute}:00"));
        world.await_log(&format!("mark{minute}"));
    }
    eventually("the run with no place", || is_late(&world));
    for (count, time) in (1..).zip(["03:30", "04:00", "04:30"]) {
        jump(&mut world, &daemon, &format!("2027-03-01T{time}:01"));
        world.await_runs("long", "skipped", count);
    }
    world.apx("status").says("3 slots in a row were skipped");
    world.file("go", "");
    eventually("both to be over", || world.needs().is_empty());
}

#[test]
#[ignore = "needs faketime"]
fn with_faketime_values_left_over_from_yesterday_cost_no_slot() {
    let mut world = World::with(
        "schedule: '0 3 * * *'\nfor_each: [a, b]\npre_commands: 'echo $APX_ITEM >> done; until \
         test \
         -e go; do sleep 0.05; done'",
    );
    world.config("drain_timeout: 0s");
    world.clock("2027-03-01T02:59:58");
    let daemon = world.daemon();
    world.await_file("done");
    daemon.stop();
    world.file("go", "");
    let _daemon = world.clock("2027-03-02T09:00:00").daemon();
    world.await_runs("job", "ok", 4);
}

#[test]
#[ignore = "needs faketime"]
fn with_faketime_a_file_that_a_checkout_took_away_is_told_and_keeps_its_slot() {
    let channels = Channels::new();
    let mut world = World::with("schedule: '0 3 * * *'");
    world.config(&channels.config(""));
    world.clock("2027-03-01T02:00:00");
    let daemon = world.daemon();
    world.sh("mv routines/job.yaml away").code(0);
    daemon.signal(Signal::USR1);
    world.await_log("its file is gone");
    jump(&mut world, &daemon, "2027-03-01T04:00:00");
    contains(
        &channels.await_texts("phone", 1)[0],
        "apx routine remove job",
    );
    world.sh("mv away routines/job.yaml").code(0);
    world.await_runs("job", "ok", 1);
    channels.await_texts("phone", 2);
}

#[test]
fn retry_starts_no_run_beside_one_that_has_the_work_and_none_without_its_event() {
    let sends = "expect_ok_within: 1s\npost_commands: [echo x >> sent, test -e up]";
    for (start, first_run, sent) in [
        ("schedule: '@yearly'", true, "x\n"),
        ("triggers: [{ after: first }]", false, ""),
    ] {
        let world = with_events(&format!("{start}\n{sends}"), 0);
        let _daemon = world.daemon();
        if first_run {
            world.run("error");
        }
        eventually("the deadline", || world.needs().contains(&"overdue".into()));
        assert_ne!(world.apx("run retry --routine job").code, 0);
        assert_eq!(world.read("sent"), sent, "{start}");
    }
}

#[test]
fn a_missed_slot_is_made_up_for_once_and_not_by_one_value() {
    let world = World::with(
        "schedule: once:2020-01-01T00:00Z\ncatch_up: never\nfor_each: [a, b]\napproval: \
         true\npost_commands: cat",
    );
    let _daemon = world.daemon();
    world.await_runs("job", "missed", 1);
    world.ends("routine run job --item a", "waiting");
    world.ends("run approve 2", "ok");
    assert_eq!(world.needs(), ["missed"]);
    for _ in 0..2 {
        world.apx("run retry --routine job").code(3);
    }
    assert_eq!(world.needs(), ["waiting", "waiting"]);
}

#[test]
fn sending_an_old_draft_does_not_cure_a_later_run_that_made_none() {
    let world = World::with("pre_commands: test ! -e broken\npost_commands: test -e up");
    world.run("error");
    world.file("broken", "").run("error");
    world.file("up", "").apx("run retry --routine job").code(1);
    assert_eq!(world.json("status")["needs_you"][0]["runs"], json!(["2"]));
}

#[test]
fn events_that_their_sender_told_apart_are_different_work() {
    let world = World::with(
        "triggers: [{ webhook: { secret: HOOK } }]\npre_commands: test -e up\npost_commands: echo \
         x >> done",
    );
    let (_daemon, address) = listening(world.secrets("HOOK=hook-secret"));
    let post = |key: &str| {
        let headers = [
            "authorization: Bearer hook-secret",
            &format!("idempotency-key: {key}"),
        ];
        assert_eq!(
            request(&address, "POST /hooks/project/job", &headers, b"sale").0,
            202
        );
    };
    post("1");
    post("2");
    world.await_runs("job", "error", 2);
    world.file("up", "");
    post("3");
    world.await_runs("job", "ok", 1);
    world.apx("run retry --routine job").code(0);
    assert_eq!(world.read("done"), "x\nx\nx\n");
}
