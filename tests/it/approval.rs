use crate::support::*;
use serde_json::{Value, json};

const GATED: &str =
    "spec: { message: the draft }\nverify: grep draft\npost_commands: cat >> delivered";

#[test]
fn racing_approvals_deliver_exactly_the_draft_that_was_shown_once() {
    let world = World::with(&format!("{GATED}\napproval: true"));
    assert_eq!(world.run("waiting")["verified"], true);
    drop(world.daemon());
    let _daemon = world
        .routine("job", "post_commands: echo other >> delivered")
        .daemon();
    world
        .apx("run show 1")
        .says("draft\nthe draft")
        .says("an approval would run\n  post-1: cat >> delivered");
    world.apx("run retry 1").code(3);
    let mut racers: Vec<_> = (0..8).map(|_| world.spawn("run approve 1")).collect();
    assert_eq!(
        racers
            .iter_mut()
            .filter_map(Process::wait)
            .filter(|code| *code == 0)
            .count(),
        1
    );
    assert_eq!(world.read("delivered"), "the draft");
    let entry: String = world
        .database()
        .query_row(
            "SELECT summary FROM audit WHERE summary LIKE 'approval ok%'",
            [],
            |row| row.get(0),
        )
        .unwrap();
    contains(entry, "by tester via cli on");
}

#[test]
fn a_rejected_draft_reaches_no_command() {
    let world = World::with(
        "approval: true\npost_commands: [cat >> delivered, { run: 'cat >> delivered; touch \
         tidied', when: always }]",
    );
    world.run("waiting");
    let run = world.apx("run reject 1 too dull --json").code(0).json();
    assert_eq!(
        (
            &run["status"],
            &*world.read("delivered"),
            world.has("tidied")
        ),
        (&json!("rejected"), "", true)
    );
    contains(&run["error"], "by tester: too dull");
    world.apx("run approve 1").code(1).says("it is rejected");
}

#[test]
fn an_edit_is_checked_again_and_one_that_fails_leaves_the_run_waiting() {
    let mut world = World::with(&format!("{GATED}\napproval: true"));
    world.run("waiting");
    world
        .set("EDITOR", "echo spoilt >")
        .apx("run approve 1 --edit")
        .code(3)
        .says("it is kept in");
    assert_eq!(
        (
            &world.json("run show 1")["output"],
            &*world.read("delivered")
        ),
        (&json!("the draft"), "")
    );
    let run = world
        .set("EDITOR", "echo my draft >")
        .ends("run approve 1 --edit", "ok");
    assert_eq!(
        (&run["verified"], &*world.read("delivered")),
        (&json!(true), "my draft")
    );
}

#[test]
fn an_expired_approval_delivers_nothing_with_or_without_a_daemon() {
    let world = World::with(&format!(
        "{GATED}\napproval: {{ expires: 1s }}\non_failure: echo told >> alerts"
    ));
    let run = world.run("waiting");
    let expiry: jiff::Timestamp = run["steps"][2]["expires_at"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    eventually("the expiry", || jiff::Timestamp::now() > expiry);
    world.ends("run approve 1", "expired");
    world.run("waiting");
    let _daemon = world.daemon();
    world.await_runs("job", "expired", 2);
    assert_eq!(
        (&*world.read("delivered"), &*world.read("alerts")),
        ("", "told\n")
    );
}

#[test]
fn a_newer_draft_supersedes_and_changed_commands_are_asked_about_again() {
    let world = World::with("approval: true\npost_commands: 'false'");
    world.run("waiting");
    world.run("waiting");
    world
        .apx("run approve 1")
        .code(1)
        .says("superseded by run 2");
    world.ends("run approve 2", "error");
    world
        .routine("job", "approval: true\npost_commands: touch delivered")
        .ends("run retry 2 --current", "waiting");
    assert!(!world.has("delivered"));
    world.ends("run approve 2", "ok");
}

#[test]
fn a_failed_notice_is_visible_and_the_run_still_waits() {
    let world = World::with(&format!(
        "{GATED}\napproval: {{ notify: ['exit 4', cat > notice] }}"
    ));
    contains(&world.run("waiting")["reason"], "notify-1 exited with 4");
    assert_eq!(world.read("notice"), "the draft");
    world
        .apx("status")
        .code(3)
        .says("a notice did not go out")
        .says("apx run approve 1");
    assert_eq!(world.json("run cancel 1")["status"], "cancelled");
    world.apx("run approve 1").code(1);
}

pub fn press(update: i64, user: i64, card: &Value, button: usize) -> Value {
    let data = &card["reply_markup"]["inline_keyboard"][0][button]["callback_data"];
    json!({
        "update_id": update,
        "callback_query": {
            "id": update.to_string(),
            "from": { "id": user, "username": "tester" },
            "data": data,
        },
    })
}

#[test]
fn only_an_approvers_first_tap_on_a_live_button_counts() {
    let (telegram, updates) = Server::bot();
    let world = World::with(&format!("{GATED}\napproval: {{ via: telegram }}")).telegram(&telegram);
    let daemon = world.daemon();
    assert_eq!(telegram.count(), 0, "nothing needs Telegram yet");
    world.run("waiting");
    world.run("waiting");
    let [stale, live] = &telegram.bodies("sendMessage")[..] else {
        panic!("two cards were expected")
    };
    contains(&live["text"], "the draft");
    updates.lock().unwrap().extend([
        press(1, 666, live, 0),
        press(2, 42, stale, 0),
        press(3, 42, live, 0),
        press(3, 42, live, 0),
        press(4, 42, live, 1),
    ]);
    let run = &world.await_runs("job", "ok", 1)[0];
    assert_eq!(
        (id(run), &run["steps"][2]["decided"]),
        ("2", &json!({ "by": "tester (42)", "via": "telegram" }))
    );
    eventually("both cards to be closed", || {
        telegram.bodies("editMessageText").len() == 2
    });
    let answers: Vec<_> = telegram
        .bodies("answerCallbackQuery")
        .iter()
        .map(|body| body["text"].as_str().unwrap()[..8].to_owned())
        .collect();
    assert_eq!(
        answers,
        ["You are ", "This is ", "Approved", "This is ", "This is "]
    );
    contains(
        Value::from(telegram.bodies("editMessageText")),
        "Approved by tester",
    );
    assert_eq!(world.read("delivered"), "the draft");

    daemon.stop();
    let polls = telegram.bodies("getUpdates").len();
    world.run("waiting");
    let _daemon = world.daemon();
    assert_eq!(
        until("a poll", || telegram
            .bodies("getUpdates")
            .get(polls)
            .cloned())["offset"],
        5
    );
    updates
        .lock()
        .unwrap()
        .push(press(5, 42, &telegram.bodies("sendMessage")[2], 1));
    world.await_runs("job", "rejected", 1);
}

#[test]
fn a_409_is_explained_and_a_group_needs_its_approvers_named() {
    let telegram = Server::new(|seen, number| {
        if seen.path.ends_with("getUpdates") {
            refused(409, "Conflict", json!({}))
        } else {
            sent(number)
        }
    });
    let mut world = World::with("approval: { via: telegram }").telegram(&telegram);
    world.run("waiting");
    let _daemon = world.daemon();
    world.await_log("another program is reading this bot's updates");
    world
        .set("TELEGRAM_CHAT_ID", -100)
        .apx("routine check")
        .code(2)
        .says("telegram.approvers");
}

#[test]
fn a_delay_counts_from_the_approval() {
    let world =
        World::with("approval: { notify: 'true' }\npost_commands: { run: 'true', delay: 1s }");
    let time = |run: &Value, step: usize, key: &str| {
        run["steps"][step][key]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    let notified = time(&world.run("waiting"), 2, "finished_at");
    eventually("a second to pass", || {
        (jiff::Timestamp::now() - notified).as_secs() >= 1
    });
    let run = world.ends("run approve 1", "ok");
    assert!((time(&run, 3, "started_at") - time(&run, 1, "finished_at")).as_secs() >= 1);
}
