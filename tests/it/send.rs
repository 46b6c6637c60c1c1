//! The outbox: targets, refusals, retries and times of day.

use crate::channels::{DISCORD, HTTP, IDEMPOTENT, MATRIX, TELEGRAM, accepted, channel};
use crate::support::*;
use serde_json::json;

/// With the channels `a` and `b`, on one server each.
fn world(yaml: &str, keys: &str, servers: [&Server; 2]) -> World {
    let world = World::with(yaml);
    let channels = channel("a", keys, &servers[0].url) + &channel("b", keys, &servers[1].url);
    world
        .config(&format!("channels:\n{channels}"))
        .secrets("TOKEN=9:made-up-token");
    world
}

fn refusing_once() -> Server {
    Server::script([refused(403, "Forbidden", json!({})), accepted()])
}

#[test]
fn one_target_that_fails_stops_no_other_and_a_retry_sends_what_is_left_as_it_was() {
    let (a, b) = (refusing_once(), Server::script([accepted()]));
    let world = world(
        "post_commands: apx send --to a,b --file report",
        DISCORD,
        [&a, &b],
    );
    contains(
        &world.file("report", "the first").run("error")["error"],
        "not sent to a",
    );
    assert_eq!((a.count(), b.count()), (1, 2));
    world.sh("rm report");
    world.ends("run retry 1", "ok");
    assert_eq!((a.count(), b.count()), (3, 2));
    contains(&a.seen()[2].text, "the first");
    world.apx("run show 1").says("part 2 of 2 (report)");
    world.apx("audit verify").code(0);
}

#[test]
fn bad_input_is_refused_before_any_target_gets_anything() {
    let server = Server::script([accepted()]);
    let world = World::new();
    let channels = channel("a", DISCORD, &server.url)
        + &channel("b", HTTP, &server.url)
        + &channel("c", &MATRIX.replace("TOKEN", "UNSET"), &server.url);
    world
        .config(&format!("channels:\n{channels}"))
        .secrets("TOKEN=9:made-up-token");
    world
        .file("small", "x")
        .file("large", vec![b'x'; 11 << 20])
        .file("long", "word ".repeat(50_000))
        .file("png", b"\x89PNG\r\n\x1a\n\0\0")
        .file("key", "9:made-up-token");
    for (arguments, cause) in [
        ("hi --to a,nope", "no channel `nope`"),
        ("hi --to a,c", "apx secret set UNSET"),
        ("hi --to a --file absent", "absent"),
        ("hi --to a,b --file small", "b cannot carry files"),
        ("hi --to a --file large", "at most 10 MiB"),
        ("hi --to a --file key", "TOKEN"),
        ("--to b,a < long", "the limit is 100"),
        ("--to a < png", "--file"),
        ("hi", "name one"),
    ] {
        assert_ne!(
            world.sh(&format!("apx send {arguments}")).says(cause).code,
            0
        );
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn check_names_a_list_of_channels_that_yaml_has_split() {
    let server = Server::script([accepted()]);
    let world = world(
        "post_commands: [apx send --to a,b]",
        HTTP,
        [&server, &server],
    );
    world
        .apx("routine check")
        .code(2)
        .says("the comma ends the command");
    world.routine("job", "post_commands: ['apx send --to a,b']");
    world.apx("routine check").code(0);
}

#[test]
fn a_file_that_the_outbox_cannot_keep_fails_the_script_that_goes_on() {
    let server = Server::script([accepted()]);
    let script = "touch $APX_RUN_DIR/../outbox; apx send --to a --file report text || echo printed";
    let world = world(
        &format!("post_commands: {script}"),
        DISCORD,
        [&server, &server],
    );
    let run = world.file("report", "the report").run("error");
    contains(&run["error"], "did not send a message to a");
    assert_eq!(server.count(), 0);
}

#[test]
fn a_script_that_hides_a_refusal_fails_and_its_retry_only_sends() {
    let script = "echo x >> log; apx send --to a \"at $$\" || true; echo printed";
    for yaml in [
        format!("post_commands:\n- {{ id: it, run: '{script}' }}\n- echo $APX_STEP_IT > later"),
        format!(
            "post_commands:\n- {{ id: it, run: '{script}', confirm: test -s log }}\n- echo \
             $APX_STEP_IT > later"
        ),
        format!(
            "kind: shell\nspec: {{ command: '{script}' }}\npost_commands: {{ run: cat > later, \
             when: ok }}"
        ),
    ] {
        let server = refusing_once();
        let world = world(&yaml, HTTP, [&server, &server]);
        contains(&world.run("error")["error"], "did not send a message to a");
        assert_eq!(world.needs(), ["failed"]);
        world.ends("run retry 1", "ok");
        assert_eq!(
            (&*world.read("log"), &*world.read("later"), server.count()),
            ("x\n", "printed\n", 2),
            "{yaml}"
        );
        assert_eq!(server.seen()[0].text, server.seen()[1].text);
    }
}

#[test]
fn a_confirm_does_not_vouch_for_a_message_that_was_refused() {
    let server = refusing_once();
    let world = world(
        "post_commands: { run: 'echo x >> log; apx send --to a', confirm: test -s log }",
        HTTP,
        [&server, &server],
    );
    world.run("error");
    world.ends("run retry 1", "ok");
    assert_eq!((&*world.read("log"), server.count()), ("x\n", 2));
}

#[test]
fn only_an_optional_send_or_a_notice_may_be_refused_in_silence() {
    let no = Server::script([refused(403, "Forbidden", json!({}))]);
    for (yaml, status) in [
        ("post_commands: apx send --to a --optional", "ok"),
        ("post_commands: apx send --to a --optional || true", "ok"),
        (
            "post_commands: apx telegram send hi --optional || true",
            "ok",
        ),
        ("post_commands: apx telegram send hi || true", "error"),
        ("post_commands: apx send --to nope || true", "error"),
        (
            "post_commands: apx send --to a --file absent || true",
            "error",
        ),
        ("approval: { notify: apx send --to a || true }", "waiting"),
    ] {
        world(yaml, HTTP, [&no, &no]).telegram(&no).run(status);
    }
}

#[test]
fn each_target_in_doubt_gets_a_question_of_its_own() {
    let [a, b] = [0, 1].map(|_| Server::script([Answer::Drop, accepted()]));
    let world = world("post_commands: apx send --to a,b", HTTP, [&a, &b]);
    contains(&world.run("unknown")["error"], "a message to a");
    contains(
        &world.ends("run resolve 1 --done", "unknown")["error"],
        "a message to b",
    );
    world.ends("run resolve 1 --not-done", "ok");
    assert_eq!((a.count(), b.count()), (1, 2));
}

#[test]
fn a_send_that_is_killed_again_and_again_goes_on_and_settles_itself() {
    let server = Server::new(|_, number| if number < 3 { Answer::Hang } else { accepted() });
    let world = world(
        &format!(
            "schedule: once:{}\npost_commands: apx send --to a",
            jiff::Timestamp::now()
        ),
        IDEMPOTENT,
        [&server, &server],
    );
    for requests in 1..=3 {
        let daemon = world.daemon();
        eventually("the request", || server.count() == requests);
        daemon.kill_with_its_steps();
    }
    let _daemon = world.daemon();
    world.await_runs("job", "ok", 1);
    let seen = server.seen();
    assert!(seen.len() == 4 && seen.iter().all(|again| again.head == seen[0].head));
}

#[test]
fn two_bots_are_two_destinations_and_two_names_for_one_chat_are_one() {
    let server = Server::telegram();
    let world =
        World::with("post_commands: apx send --to telegram,same,other && apx telegram send alive")
            .telegram(&server);
    let other = channel(
        "other",
        &TELEGRAM.replace("chat_id: 5", "chat_id: 42"),
        &server.url,
    );
    world
        .config(&format!(
            "channels:\n  same: {{ type: telegram, chat_id: 42 }}\n{other}"
        ))
        .secrets("TOKEN=9:other-token")
        .run("ok");
    assert_eq!(server.texts(), ["alive", "alive"]);
}

#[test]
fn a_digest_of_links_keeps_every_address_even_as_plain_text() {
    let digest: String = (0..300)
        .map(|number| {
            format!(
                "- [story](https://example.org/{number}/{})\n",
                "x".repeat(number * 2)
            )
        })
        .collect();
    let server = Server::new(|seen, number| match number {
        0 => refused(400, "Bad Request: ENTITIES_TOO_LONG", json!({})),
        _ if seen.body["text"].as_str().unwrap().matches("<a ").count() > 100 => {
            refused(400, "too many", json!({}))
        }
        _ => sent(number),
    });
    World::with("post_commands: apx telegram send --format markdown - < digest")
        .telegram(&server)
        .file("digest", digest)
        .run("ok");
    assert_eq!(
        server.texts()[1..]
            .concat()
            .matches("https://example.org/")
            .count(),
        300
    );
}

#[test]
fn a_watchdog_with_nothing_to_say_sends_nothing_and_colours_are_left_out() {
    let server = Server::telegram();
    let world =
        World::with("kind: shell\nspec: { command: cat problems }\npost_commands: apx send")
            .telegram(&server);
    for problems in ["", "APX_SKIP\n", "\x1b[31mFAIL\x1b(B\x1b[0m disk\n"] {
        world.file("problems", problems).run("ok");
    }
    assert_eq!(server.texts(), ["FAIL disk"]);
    world
        .routine("job", "post_commands: apx send \"$MISSPELT\"")
        .run("error");
}

#[test]
fn a_chat_that_has_moved_gets_one_note() {
    let server = Server::script([
        refused(400, "upgraded", json!({ "migrate_to_chat_id": -10099 })),
        sent(1),
    ]);
    let world = World::with("post_commands: apx send").telegram(&server);
    contains(world.run("ok"), "42 has moved to -10099");
    assert!(!world.run("ok").to_string().contains("moved"));
}

#[test]
fn a_dry_run_shows_the_parts_as_they_would_go() {
    let server = Server::script([accepted()]);
    let world = world(
        "post_commands: apx send --to a --title News - < text",
        DISCORD,
        [&server, &server],
    );
    let run = world
        .file("text", "word ".repeat(500))
        .ends("routine run job --dry-run", "ok");
    let parts = array(&run["previews"][1]["parts"]);
    assert!(parts.len() == 2 && parts[0].as_str().unwrap().starts_with("**News**\n\nword"));
    assert_eq!(
        (&*steps(&run), server.count()),
        ("handler:ok post-1:held", 0)
    );
}

#[test]
fn between_holds_a_delivery_and_not_the_next_slot() {
    let at = |hours| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours))
            .strftime("%H:%M")
            .to_string()
    };
    let yaml = |window: String| {
        format!(
            "schedule: every:1s\npost_commands:\n- {{ run: echo x >> log, between: '{window}' \
             }}\n- echo y >> log"
        )
    };
    let world = World::with(&yaml(format!("{}-{}", at(2), at(3))));
    let daemon = world.daemon();
    let held = || {
        world
            .history("job")
            .iter()
            .filter(|run| run["reason"].to_string().contains("next step is due"))
            .count()
    };
    eventually("two runs that rest", || held() >= 2);
    daemon.stop();
    assert_eq!(world.read("log"), "");
    world
        .routine("job", &yaml(format!("{}-{}", at(-1), at(1))))
        .ends("run retry 1 --current", "ok");
    assert_eq!(world.read("log"), "x\ny\n");
}

#[test]
fn no_word_on_one_part_stands_for_the_rest() {
    let long = "word ".repeat(500);
    for (post, answers) in [
        ("{ run: apx send --to a < text, confirm: 'true' }", 0),
        ("apx send --to a --optional < text", 1),
        ("apx send --to a one && apx send --to a two", 2),
    ] {
        let server = Server::script([Answer::Drop, accepted()]);
        let world = world(
            &format!("post_commands: {post}"),
            DISCORD,
            [&server, &server],
        );
        world.file("text", &long).apx("routine run job");
        for verdict in ["--done", "--not-done"].into_iter().take(answers) {
            world.apx(&format!("run resolve 1 {verdict}"));
        }
        assert_eq!(
            (&world.history("job")[0]["status"], server.count()),
            (&json!("ok"), 2),
            "{post}"
        );
    }
}

#[test]
fn an_optional_send_does_not_excuse_the_same_message_where_it_is_needed() {
    let no = Server::script([Answer::Raw(
        404,
        String::new(),
        "Cannot POST /webhooks/1/made-up".into(),
    )]);
    let world = world(
        "post_commands:\n- apx send --to a; true\n- { run: apx send --to a --optional, when: \
         always }",
        DISCORD,
        [&no, &no],
    );
    world.run("error");
    assert!(
        !world
            .ends("run retry 1", "error")
            .to_string()
            .contains("made-up")
    );
}

/// The texts that a plain `http` channel has accepted.
fn accepted_texts(server: &Server) -> Vec<String> {
    let seen = server.seen();
    seen.iter()
        .map(|seen| seen.body["text"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_send_that_ran_for_a_failure_sends_another_form_only_on_a_persons_word() {
    for (report, verdict, expected) in [
        ("stale", None, &["stale"][..]),
        ("fresh", Some("--done"), &["stale"]),
        ("fresh", Some("--not-done"), &["stale", "fresh"]),
    ] {
        let server = Server::script([accepted()]);
        let yaml =
            "post_commands:\n- test -e mended\n- { run: apx send --to a < report, when: always }";
        let world = world(yaml, HTTP, [&server, &server]);
        world.file("report", "stale").run("error");
        world.file("report", report).file("mended", "");
        if let Some(verdict) = verdict {
            contains(
                &world.ends("run retry 1", "unknown")["error"],
                "already got an earlier form",
            );
            assert_eq!(accepted_texts(&server), ["stale"]);
            world.ends(&format!("run resolve 1 {verdict}"), "ok");
        }
        world.ends("run retry 1", "ok");
        assert_eq!(accepted_texts(&server), expected);
        world.apx("audit verify").code(0);
    }
}

#[test]
fn an_edited_send_reaches_only_the_channel_that_has_no_form_of_it() {
    let (a, b) = (Server::script([accepted()]), refusing_once());
    let world = world(
        "post_commands: apx send --to a,b --title Old",
        IDEMPOTENT,
        [&a, &b],
    );
    world.run("error");
    world.routine(
        "job",
        "post_commands: ['true', 'apx send --to a,b --title New']",
    );
    world
        .apx("run retry 1 --current")
        .code(1)
        .says("could run twice");
    world.routine("job", "post_commands: apx send --to a,b --title New");
    world.ends("run retry 1 --current", "unknown");
    assert_eq!((a.count(), b.count()), (1, 2));
    world.ends("run resolve 1 --done", "ok");
    assert_eq!((a.count(), b.count()), (1, 2));
}

#[test]
fn within_a_run_no_text_is_an_option() {
    let server = Server::script([accepted()]);
    for text in [
        "--file=key",
        "--to=b",
        "--help",
        "-h",
        "--optional",
        "--json",
        "--",
    ] {
        for ending in ["", " || true"] {
            let yaml = format!(
                "spec: {{ message: '{text}' }}\npost_commands: apx send --to a \"$(cat)\"{ending}"
            );
            let world = world(&yaml, DISCORD, [&server, &server]);
            contains(
                &world.file("key", "private").run("error")["error"],
                "put `--` before it",
            );
        }
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn an_option_joined_to_its_value_is_refused_only_in_a_routine() {
    let server = Server::script([accepted()]);
    let world = world("post_commands: apx send --to=a", HTTP, [&server, &server]);
    world
        .apx("routine check")
        .code(2)
        .says("write `--to VALUE`");
    assert_eq!(server.count(), 0);
    world.apx("send --to=a typed").code(0);
    assert_eq!(accepted_texts(&server), ["typed"]);
}

#[test]
fn a_text_after_two_dashes_is_sent_as_it_is() {
    let server = Server::script([accepted()]);
    world(
        "post_commands: apx send --to a -- --file=key",
        HTTP,
        [&server, &server],
    )
    .run("ok");
    assert_eq!(accepted_texts(&server), ["--file=key"]);
}

#[test]
fn telegrams_second_list_of_channels_is_refused_with_what_to_write() {
    let world = World::with("post_commands: apx send --to telegram:ops");
    contains(&world.run("error")["error"], "write `--to ops`");
    let old = world.config("telegram:\n  channels:\n    ops: { chat_id: -100, token_env: BOT }");
    let refusal = old
        .apx("routine list")
        .code(2)
        .says("config.yaml:2")
        .stderr
        .clone();
    let (_, lines) = refusal.split_once("top level:\n").unwrap();
    let telegram = Server::telegram();
    let mut world = world.telegram(&telegram);
    world
        .set("BOT", TOKEN)
        .config(lines)
        .apx("telegram send hi --channel ops")
        .code(0);
    assert_eq!(telegram.bodies("sendMessage")[0]["chat_id"], "-100");
}
