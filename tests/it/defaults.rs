//! The shortest routine is the safe one.

use crate::channels::{HTTP, accepted, channel};
use crate::support::*;
use serde_json::json;

#[test]
fn a_plain_post_command_runs_only_if_all_before_it_went_well() {
    let posts = "- echo plain >> log\n- echo reads $APX_STATUS >> log\n- { run: echo always >> \
         log, when: always }";
    for (before, status, log) in [
        ("post_commands:", "ok", "plain\nreads ok\nalways\n"),
        (
            "kind: shell\nspec: { command: 'false' }\npost_commands:",
            "error",
            "reads error\nalways\n",
        ),
        (
            "verify: 'false'\npost_commands:",
            "error",
            "reads error\nalways\n",
        ),
        (
            "items: { from: 'false' }\npost_commands:",
            "error",
            "reads error\nalways\n",
        ),
        (
            "post_commands:\n- 'false'",
            "error",
            "reads error\nalways\n",
        ),
        (
            "pre_commands: echo APX_SKIP\npost_commands:",
            "skipped",
            "always\n",
        ),
    ] {
        let world = World::with(&format!("{before}\n{posts}"));
        world.run(status);
        assert_eq!(world.read("log"), log, "{before}");
    }
}

#[test]
fn a_draft_that_was_refused_reaches_no_post_command() {
    let agent = "kind: super_agent\nspec:\n  sandbox: off\n  workspace: true\n  runtime: { \
                 command: 'echo DRAFT | \
         tee file' }\n  stages: [{ id: write, prompt: p }]";
    let post = "post_commands: { run: '{ cat - file; env; } >> $HOME/got', when: always }";
    for handler in ["spec: { message: DRAFT }", agent] {
        for gate in [
            "verify: 'false'",
            "approval: { show: { id: shown, run: cat } }",
        ] {
            let world = World::with(&format!("{handler}\n{gate}\n{post}"));
            world
                .file("file", "as it was\n")
                .sh("git init -q && git add . && git -c user.name=a \
                 -c user.email=a@example.org commit -qm first")
                .code(0);
            if world.json("routine run job")["status"] == "waiting" {
                world.apx("run reject 1").code(0);
            }
            let got = world.read("../user/got");
            assert!(
                got.starts_with("as it was") && !got.contains("DRAFT"),
                "{handler}\n{gate}\n{got}"
            );
            world.apx("run show 1").says("DRAFT");
        }
    }
}

const PAGE: &str = "pre_commands: echo the page\nskip_prompt_on: unchanged\n";

#[test]
fn an_unchanged_page_is_not_sent_again_beside_a_channel_that_refuses() {
    let good = Server::script([accepted()]);
    let broken = Server::script([refused(403, "Forbidden", json!({})), accepted()]);
    let world = World::with(&format!("{PAGE}post_commands: apx send --to a,b"));
    let channels = channel("a", HTTP, &good.url) + &channel("b", HTTP, &broken.url);
    world
        .config(&format!("channels:\n{channels}"))
        .secrets("TOKEN=made-up")
        .run("error");
    world.run("skipped");
    world.run("skipped");
    world.apx("status").code(3).says("apx run retry 1");
    world.ends("run retry 1", "ok");
    assert_eq!((good.count(), broken.count()), (1, 2));
    assert_eq!(world.needs(), [""; 0]);
}

#[test]
fn unchanged_compares_with_the_last_run_that_dealt_with_its_input() {
    let model = Server::script([reply("")]);
    let fails =
        "kind: exec_agent\nspec: { prompt: p }\npost_commands: { run: 'true', when: always }";
    for (keys, first, then, second) in [
        ("approval: true", "waiting", "status", "skipped"),
        ("approval: true", "waiting", "run reject 1", "skipped"),
        ("approval: true", "waiting", "run cancel 1", "waiting"),
        ("post_commands: kill -9 $$", "unknown", "status", "skipped"),
        ("verify: 'false'", "error", "status", "error"),
        (
            "post_commands: apx send --to nowhere",
            "error",
            "status",
            "error",
        ),
        (fails, "error", "status", "error"),
    ] {
        let world = World::with(&format!("{PAGE}{keys}")).model(&model);
        world.run(first);
        world.apx(then);
        assert_eq!(
            world.json("routine run job")["status"],
            second,
            "{keys}, then {then}"
        );
    }
}

#[test]
fn retention_keeps_the_run_that_unchanged_compares_with() {
    let world = World::with(&format!("{PAGE}approval: true"));
    world.config("retention: { runs: 1 }").run("waiting");
    world.apx("run reject 1").code(0);
    world.run("skipped");
    world.run("skipped");
    let _daemon = world.daemon();
    world.await_log("pruned");
    world.run("skipped");
}

#[test]
fn a_shell_handler_has_a_day_unless_the_routine_sets_a_timeout() {
    for (keys, minutes) in [("", [10, 24 * 60]), ("timeout: 5m", [5, 5])] {
        let world = World::with(&format!(
            "kind: shell\npre_commands: 'true'\nspec: {{ command: 'true' }}\n{keys}"
        ));
        world.run("ok");
        let sql = "SELECT (detail ->> '$.entry.attempt.intent.deadline' - started_at) / 60000
                   FROM steps WHERE seq = ?";
        let given = [1, 2].map(|seq| {
            world
                .database()
                .query_row(sql, [seq], |row| row.get::<_, i64>(0))
                .unwrap()
        });
        assert_eq!(given, minutes, "{keys}");
    }
}

#[test]
fn a_run_takes_a_hundred_items_and_the_rest_wait() {
    let world =
        World::with("items: { from: seq 130 }\npost_commands: grep -c . $APX_ITEMS_FILE >> log");
    world.run("ok");
    world.run("ok");
    assert_eq!(world.read("log"), "100\n30\n");
}

#[test]
fn another_key_makes_no_item_new_and_hides_none() {
    let world = World::new();
    let item = |id: u32, number: u32| format!("{{\"id\":{id},\"number\":{number}}}\n");
    for (key, listed, worked_on) in [
        ("id", item(1, 2) + &item(2, 3), item(1, 2) + &item(2, 3)),
        ("number", item(1, 2) + &item(7, 1), item(7, 1)),
        ("number", item(2, 3), String::new()),
        (
            "id",
            item(1, 2) + &item(2, 3) + &item(7, 1) + &item(3, 9),
            item(3, 9),
        ),
    ] {
        let yaml = format!(
            "items: {{ from: cat list, key: {key} }}\npost_commands: cp $APX_ITEMS_FILE log"
        );
        world
            .routine("job", &yaml)
            .file("list", listed)
            .file("log", "");
        let status = if worked_on.is_empty() {
            "skipped"
        } else {
            "ok"
        };
        world.ends("routine run job --dry-run", status);
        world.run(status);
        assert_eq!(world.read("log"), worked_on, "{key}");
    }
}

#[test]
fn a_feed_with_too_many_entries_is_refused() {
    let world = World::new();
    let entries = "<item/>".repeat(100_001);
    world.file(
        "feed.xml",
        format!("<rss version=\"2.0\"><channel>{entries}</channel></rss>"),
    );
    world
        .apx("feed feed.xml")
        .code(1)
        .says("more than 100000 entries");
}

#[test]
fn an_empty_approval_waits() {
    let world = World::with("approval:\n  # expires: 12h\npost_commands: touch delivered");
    world.run("waiting");
    assert!(!world.has("delivered"));
}

#[test]
fn empty_write_paths_let_a_model_write_nothing() {
    let write = calls(&[(
        "write_file",
        json!({ "path": "a", "content": "the model's" }),
    )]);
    let model = Server::script([write, reply("done")]);
    let world = World::with(
        "kind: super_agent\npermission_mode: total\nspec: { prompt: p, sandbox: off, write_paths: \
         [] }",
    )
    .model(&model);
    world.file("a", "mine").apx("routine run job");
    assert_eq!(world.read("a"), "mine");
}

#[test]
fn empty_write_paths_fail_an_outside_agent_that_writes() {
    let world = World::with(
        "kind: super_agent\nspec: { prompt: p, sandbox: off, write_paths: [], runtime: { \
         command: echo x | tee b } }",
    );
    world.run("error");
}

#[test]
fn a_routine_that_is_refused_names_its_line_and_stops_no_other() {
    let world = World::with("description: x\nschedule: '*/90 * * * *'");
    world
        .routine("folded", "post_commands:\n- rm -f old.log\n  cat report")
        .routine("sound", "schedule: every:1s");
    world
        .apx("routine check")
        .code(2)
        .says("job.yaml:2")
        .says("every:90m")
        .says("folded.yaml:2");
    let _daemon = world.daemon();
    world.await_runs("sound", "ok", 1);
}

#[test]
fn a_dry_run_with_a_given_reply_asks_no_model() {
    let model = Server::script([reply("hi")]);
    let world = World::with(
        "kind: exec_agent\npre_commands: { id: o, prompt: Outline }\nspec: { \
         prompt: 'It is {{date}}' }\nverify: { prompt: Sound? }",
    )
    .model(&model);
    world.ends("routine run job --dry-run --reply x", "ok");
    assert_eq!(model.count(), 0);
}

#[test]
fn a_dry_run_from_an_old_run_has_that_runs_date() {
    let model = Server::script([reply("hi")]);
    let world = World::with("kind: exec_agent\nspec: { prompt: 'It is {{date}}' }").model(&model);
    world.ends("routine run job --at 2026-03-03T08:00", "ok");
    world.ends("routine run job --dry-run --from 1", "ok");
    assert_eq!(model.prompt(1), "It is 2026-03-03");
}

#[test]
fn a_dry_run_fails_where_a_send_would_fail() {
    let world = World::new();
    for keys in [
        "post_commands: apx send --to nowhere",
        "post_commands: apx send --to=nowhere",
        "kind: shell\nspec: { command: date }\npost_commands: apx send",
        "kind: telegram\nspec: { text: hi }",
    ] {
        let run = world
            .routine("job", keys)
            .ends("routine run job --dry-run", "error");
        contains(&run["error"], "would fail");
    }
}

#[test]
fn a_dry_run_writes_no_man_pages() {
    let world = World::new();
    world
        .routine("job", "pre_commands: apx man pages")
        .ends("routine run job --dry-run", "ok");
    assert!(!world.has("pages"));
}

fn add_delivering(world: &World, word: &str) {
    world
        .sh(&format!(
            "apx routine add job --schedule manual --command 'echo {word}' --post 'apx \
             telegram send --chat 99 -' --deliver-to telegram"
        ))
        .code(0);
}

#[test]
fn add_delivers_even_beside_a_post_command_that_sends() {
    let telegram = Server::telegram();
    let world = World::new().telegram(&telegram);
    add_delivering(&world, "report");
    world.run("ok");
    let chats = telegram.bodies("sendMessage");
    assert_eq!([&chats[0]["chat_id"], &chats[1]["chat_id"]], ["99", "42"]);
}

#[test]
fn add_keeps_each_file_that_it_replaces() {
    let telegram = Server::telegram();
    let world = World::new().telegram(&telegram);
    for word in ["photos", "database", "report"] {
        add_delivering(&world, word);
    }
    world
        .sh("cat $APX_HOME/state/removed/project/*")
        .says("photos")
        .says("database");
}

#[test]
fn a_rename_takes_on_nothing_from_an_earlier_routine_of_that_name() {
    let world = World::with("items: { from: echo a }");
    world.run("ok");
    world.sh("apx pause job && rm routines/job.yaml").code(0);
    world
        .routine("new", "description: another\nitems: { from: echo a }")
        .apx("routine rename new job")
        .code(0);
    assert_ne!(world.json("routine get job")["state"], "paused");
    world.run("ok");
}

#[test]
#[cfg(debug_assertions)]
fn a_daemon_whose_writer_has_panicked_exits() {
    let mut world = World::with("schedule: every:1s");
    let switch = world.project.join("panic");
    let mut daemon = world.set("APX_TEST_PANIC_IF", switch.display()).daemon();
    world.file("panic", "");
    assert_eq!(daemon.wait(), None, "it ends by a signal, as after a kill");
}

#[test]
fn work_that_exited_0_is_not_done_again_because_its_confirm_lags() {
    for memory in [
        "items: { from: echo a }",
        "pre_commands: echo a\nskip_prompt_on: unchanged",
    ] {
        let post = "post_commands: { run: echo x >> log, confirm: test -e listed || exit 100 }";
        let world = World::with(&format!("{memory}\n{post}"));
        world.run("error");
        world.run("skipped");
        world.apx("status").says("apx run retry 1");
        world.file("listed", "").ends("run retry 1", "ok");
        assert_eq!(world.read("log"), "x\n", "{memory}");
    }
}
