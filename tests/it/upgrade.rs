//! Homes that each release left with work in flight: this version finishes each piece, once.

use crate::approval::press;
use crate::support::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;

const FORMAT_1: &str = "tests/data/home-v1-in-flight";
const FORMAT_2: &str = "tests/data/home-v2-in-flight";

const FORMAT_3: &str = "tests/data/home-v3-in-flight";
const HOMES: [&str; 3] = [FORMAT_1, FORMAT_2, FORMAT_3];

/// Each routine of those homes. They are personal ones, so the home holds no path of a machine.
const ROUTINES: &[(&str, &str)] = &[
    (
        "waiting",
        "spec: { message: the draft }\napproval: { expires: 30000d }\npost_commands: cat >> \
         waiting.log",
    ),
    (
        "card",
        "spec: { message: on a card }\napproval: { expires: 30000d, via: telegram \
         }\npost_commands: cat >> card.log",
    ),
    (
        "edited",
        "spec: { message: first draft }\nverify: grep draft\napproval: { expires: 30000d \
         }\npost_commands: [test -e mended, cat >> edited.log]",
    ),
    (
        "half-sent",
        "kind: shell\nspec: { command: 'printf %4096s | tr \" \" a; printf b' }\npost_commands: \
         apx telegram send -",
    ),
    (
        "unknown",
        "post_commands: ['echo first >> unknown.log; kill -9 $$', echo second >> unknown.log]",
    ),
    (
        "delayed",
        "post_commands:\n- echo first >> delayed.log\n- { run: echo second >> delayed.log, delay: \
         5s }",
    ),
    (
        "killed",
        "post_commands:\n- { run: 'echo first >> killed.log; kill -9 $PPID', confirm: 'true' }\n- \
         echo second >> killed.log",
    ),
    (
        "rechecked",
        "verify: 'false'\npost_commands: [test -e mended, echo once >> rechecked.log]",
    ),
    (
        "inbox",
        "triggers: { file: 'inbox/*.md' }\npost_commands: echo $APX_TRIGGER_PAYLOAD >> inbox.log",
    ),
    ("leader", "spec: { message: news }"),
    (
        "follower",
        "triggers: { after: leader }\npost_commands: echo $APX_TRIGGER_PAYLOAD >> follower.log",
    ),
];

/// A world whose commands mean the personal project, and run in apx's own home.
fn personal(telegram: &Server) -> World {
    let mut world = World::new().telegram(telegram);
    world.project = world.home.clone();
    world.set("HOME", world.project.clone().display());
    world
}

fn start_daemon(world: &World) -> Process {
    let starts = world.log().matches("is ready").count();
    let daemon = world.spawn("daemon run");
    eventually("the daemon", || {
        world.log().matches("is ready").count() > starts
    });
    daemon
}

fn add_routine(world: &World, name: &str, yaml: &str) {
    let kind = if yaml.contains("kind:") {
        ""
    } else {
        "kind: heartbeat\n"
    };
    let path = format!("routines/{name}.yaml");
    world.file(path, format!("{kind}schedule: manual\n{yaml}\n"));
}

fn last_id(world: &World, routine: &str) -> String {
    id(world.history(routine).last().unwrap()).to_owned()
}

#[test]
#[ignore = "writes a fixture with a released binary; tests/data/README.md has its command"]
fn write_the_home_in_flight() {
    let telegram = Server::new(|request, number| {
        if request.text.contains("aaaa") {
            Answer::Drop
        } else {
            sent(number)
        }
    });
    let mut world = personal(&telegram);
    world.binary = released_binary();
    let version = world.apx("--version").stdout;
    let minor: usize = version.split('.').nth(1).unwrap().parse().unwrap();
    let home = HOMES[minor - 1];
    let alerts = if home == FORMAT_3 {
        "alerts: none\n"
    } else {
        ""
    };
    world.config(&format!("retention: {{ days: 36500 }}\n{alerts}"));
    for (name, yaml) in ROUTINES {
        add_routine(&world, name, yaml);
    }
    let daemon = start_daemon(&world);
    eventually("the first look", || {
        let sql = "SELECT 1 FROM meta WHERE key LIKE 'files.%'";
        world.database().query_row(sql, [], |_| Ok(())).is_ok()
    });
    world
        .file("inbox/seen.md", "x")
        .await_runs("inbox", "ok", 1);
    daemon.stop();

    world.ends("routine run waiting", "waiting");
    world.ends("routine run card", "waiting");
    world.ends("routine run half-sent", "unknown");
    world.ends("routine run unknown", "unknown");
    world.ends("routine run leader", "ok");
    if home != FORMAT_1 {
        add_routine(
            &world,
            "listed",
            "items: { from: cat list }\npost_commands: echo $APX_ITEMS >> listed.log",
        );
        world.file("list", "old\n").ends("routine run listed", "ok");
        world.apx("pause listed").code(0);
    }

    let run = world.ends("routine run edited", "waiting");
    let approve = format!("run approve {} --edit", id(&run));
    world
        .set("EDITOR", "echo spoilt >")
        .ends(&approve, "waiting");
    world
        .set("EDITOR", "echo edited draft >")
        .ends(&approve, "error");

    let run = world.ends("routine run rechecked", "error");
    let yaml = "verify: 'true'\npost_commands: [test -e mended, echo once >> rechecked.log]";
    add_routine(&world, "rechecked", yaml);
    world.ends(&format!("run retry {} --current", id(&run)), "error");

    let mut delayed = world.spawn("routine run delayed");
    world.await_runs("delayed", "queued", 1);
    delayed.signal(Signal::KILL);
    delayed.wait();
    let runs = world.apx("run list --all -n 100 --json").stdout.clone();
    let head = world.apx("audit head").stdout.clone();
    // Last, so that no command finds it cut off, and its rows are still in the write-ahead log.
    assert_eq!(world.apx("routine run killed").code, -1);

    world.file("runs.json", runs);
    world.file("audit-head", head);
    world.file("card.json", telegram.bodies("sendMessage")[0].to_string());
    world
        .sh("cd $APX_HOME/state && rm -rf bin edits daemon.log apx.db-shm")
        .code(0);
    copy_tree(&world.home, &repository(home));
}

fn home_in_flight(home: &str, telegram: &Server) -> World {
    let world = personal(telegram);
    copy_tree(&repository(home), &world.home);
    world
}

fn stored_json(world: &World, name: &str) -> Value {
    serde_json::from_str(&world.read(name)).unwrap()
}

/// Whether `found` has all that `expected` has. Later versions may add keys at any depth.
fn holds(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => expected
            .iter()
            .all(|(key, value)| found.get(key).is_some_and(|found| holds(found, value))),
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| holds(a, b))
        }
        _ => found == expected,
    }
}

#[track_caller]
fn assert_whole(world: &World) {
    for expected in array(&stored_json(world, "runs.json")) {
        let found = world.json(&format!("run show {}", id(expected)));
        assert!(holds(&found, expected), "{found:#}\nwas\n{expected:#}");
    }
    assert_chain_holds(world);
}

#[track_caller]
fn assert_chain_holds(world: &World) {
    let head = world.read("audit-head");
    world
        .apx(&format!("audit verify --head {}", head.trim()))
        .code(0);
}

#[test]
fn every_run_reads_as_the_release_showed_it() {
    for home in HOMES {
        assert_whole(&home_in_flight(home, &Server::telegram()));
    }
}

#[test]
fn items_and_pauses_are_remembered() {
    for home in [FORMAT_2, FORMAT_3] {
        let world = home_in_flight(home, &Server::telegram());
        assert_eq!(world.json("routine get listed")["state"], "paused");
        world
            .file("list", "old\nnew\n")
            .ends("routine run listed", "ok");
        assert_eq!(world.read("listed.log"), "old\nnew\n");
    }
}

#[test]
fn what_waited_for_a_person_is_finished_once() {
    for home in HOMES {
        finish_by_hand(home);
    }
}

fn finish_by_hand(home: &str) {
    let telegram = Server::telegram();
    let world = home_in_flight(home, &telegram);
    world.file("mended", "");
    for (routine, verb, log) in [
        ("waiting", "approve", "the draft"),
        ("unknown", "resolve --done", "first\nsecond\n"),
        ("edited", "retry", "edited draft"),
        ("rechecked", "retry", "once\n"),
        ("half-sent", "resolve --done", ""),
    ] {
        let run = last_id(&world, routine);
        world.ends(&format!("run {verb} {run}"), "ok");
        world.ends(&format!("run retry {run}"), "ok");
        assert_eq!(world.read(format!("{routine}.log")), log, "{routine}");
    }
    assert_eq!(telegram.texts(), ["b"]);
    assert_chain_holds(&world);
}

/// A checkout gives a file a new inode and change time, so the trigger's memory is told of those.
fn restore_seen_file(world: &World) {
    let file = world.project.join("inbox/seen.md").metadata().unwrap();
    let changed = file.ctime() * 1_000_000_000 + file.ctime_nsec();
    let stamp = json!({ "inode": file.ino(), "len": 1, "changed": changed });
    let sql = "UPDATE meta SET value = json_replace(value, '$.files.\"inbox/seen.md\"', json(?))
               WHERE key LIKE 'files.%'";
    assert_eq!(world.database().execute(sql, [stamp.to_string()]), Ok(1));
}

#[test]
fn what_waited_for_a_daemon_is_finished_once() {
    for home in HOMES {
        finish_by_daemon(home);
    }
}

fn finish_by_daemon(home: &str) {
    let (telegram, updates) = Server::bot();
    let world = home_in_flight(home, &telegram);
    restore_seen_file(&world);
    world.file("inbox/new.md", "x");
    updates
        .lock()
        .unwrap()
        .push(press(1, 42, &stored_json(&world, "card.json"), 0));

    let _daemon = start_daemon(&world);
    for (routine, runs, log) in [
        ("delayed", 1, "first\nsecond\n"),
        ("killed", 1, "first\nsecond\n"),
        ("follower", 1, "news\n"),
        ("card", 1, "on a card"),
        ("inbox", 2, "inbox/seen.md\ninbox/new.md\n"),
    ] {
        world.await_runs(routine, "ok", runs);
        assert_eq!(world.history(routine).len(), runs, "{routine}");
        assert_eq!(world.read(format!("{routine}.log")), log, "{routine}");
    }
    eventually("the card to be closed", || {
        telegram.bodies("editMessageText").len() == 1
    });
    assert_eq!(telegram.texts(), [""; 0]);
    assert_chain_holds(&world);
}

#[cfg(debug_assertions)]
fn format_of(database: &std::path::Path) -> i64 {
    let database = rusqlite::Connection::open(database).unwrap();
    database
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .unwrap()
}

#[test]
#[cfg(debug_assertions)]
fn an_upgrade_killed_at_any_point_loses_nothing() {
    let mut formats = Vec::new();
    for point in 1.. {
        let mut world = home_in_flight(FORMAT_1, &Server::telegram());
        let code = world.set("APX_TEST_CRASH_AT", point).apx("audit head").code;
        world.env.pop();
        if code == 0 {
            break;
        }
        formats.push(format_of(&world.home.join("state/apx.db")));
        assert_whole(&world);
        let copy = world.home.join("state/apx.db.format-1");
        assert_eq!(
            (format_of(&copy), copy.metadata().unwrap().mode() & 0o777),
            (1, 0o600)
        );
        // The copy is a whole store too.
        world
            .sh("cd $APX_HOME/state && rm -f apx.db-* && mv apx.db.format-1 apx.db")
            .code(0);
        assert_chain_holds(&world);
    }
    assert_eq!(formats, [1, 1, 1, 1, 1, 1, 3]);
}

#[test]
fn a_store_that_another_process_has_open_is_not_upgraded() {
    let world = home_in_flight(FORMAT_1, &Server::telegram());
    let older = world.database();
    older
        .query_row("SELECT count(*) FROM runs", [], |_| Ok(()))
        .unwrap();
    world
        .apx("run list")
        .code(1)
        .says("an older apx still has it open");
    world.apx("daemon stop").code(0);
    assert_eq!(
        older.pragma_query_value(None, "user_version", |row| row.get(0)),
        Ok(1)
    );
    drop(older);
    assert_whole(&world);
}

#[test]
#[ignore = "needs the binary of 0.1.0 in TEST_RELEASED_APX"]
fn the_released_daemon_is_left_alone_until_it_is_restarted() {
    let mut world =
        World::with("schedule: every:1s\npost_commands: echo $APX_SCHEDULED_FOR >> log");
    world.binary = released_binary();
    world.apx("project add").code(0);
    let mut older = world.daemon();
    world.await_file("log");
    world.binary = APX.into();
    world.apx("status").code(1).says("apx daemon restart");
    assert_eq!(world.json("daemon status")["pid"], older.0.id());
    let before = world.read("log").lines().count();
    eventually("the older daemon to go on", || {
        world.read("log").lines().count() > before
    });
    world.apx("daemon restart").code(0);
    assert_eq!(older.wait(), Some(0));
    world.await_runs("job", "ok", before + 3);
    world.apx("daemon stop").code(0);
    let log = world.read("log");
    assert_eq!(
        log.lines().collect::<std::collections::HashSet<_>>().len(),
        log.lines().count()
    );
    world.apx("audit verify").code(0);
}
