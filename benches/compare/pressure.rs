//! Large inputs at one and ten times their size, and a heartbeat beside heavy work.

use crate::scheduler::{Product, Scheduler, now, pause, until};
use crate::{NO_MODEL, once, shell, slow_model};
use serde_json::{Value, json};
use std::fs;
use std::path::Path;

fn start(routines: &[Value]) -> Scheduler {
    Scheduler::start(&Product::Apx, routines, NO_MODEL, "")
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

/// The daemon's CPU while `work` lasts, in milliseconds.
fn cpu_of(scheduler: &Scheduler, work: impl FnOnce()) -> f64 {
    let before = scheduler.cpu();
    work();
    scheduler.cpu() - before
}

fn following(leader: &str, command: &str) -> Value {
    let mut routine = shell("manual".into(), command.into());
    routine["triggers"] = json!([{ "after": leader }]);
    routine
}

fn watching() -> Value {
    let mut routine = shell("manual".into(), "touch done/0".into());
    routine["triggers"] = json!([{ "file": "inbox" }]);
    routine
}

fn manual() -> Value {
    json!({ "kind": "heartbeat", "schedule": "manual" })
}

/// Runs `r0`, and waits for a file in `done/`.
fn set_off(scheduler: &Scheduler) {
    scheduler.run(&["routine", "run", "r0"]);
    scheduler.done(1);
}

fn fill(folder: &Path, files: usize) {
    fs::create_dir_all(folder).unwrap();
    for number in 0..files {
        fs::write(folder.join(number.to_string()), "").unwrap();
    }
}

fn waiting_events(events: usize) -> f64 {
    let mut routines = vec![manual()];
    routines.extend((0..5).map(|_| following("r0", "sleep 600")));
    let scheduler = Scheduler::start(&Product::Apx, &routines, NO_MODEL, "drain_timeout: 1s");
    for _ in 0..events {
        scheduler.run(&["routine", "run", "r0"]);
    }
    cpu_of(&scheduler, || pause(5.0))
}

fn secrets(count: usize) -> f64 {
    let scheduler = start(&[manual(), following("r0", "seq 100000; touch done/0")]);
    let lines: String = (0..count)
        .map(|number| format!("KEY_{number}=made-up-{:x}\n", number * 7919))
        .collect();
    cpu_of(&scheduler, || {
        fs::write(scheduler.dir.path().join("home/secrets.env"), lines).unwrap();
        scheduler.run(&["daemon", "reload"]);
        set_off(&scheduler);
    })
}

fn chain(length: usize) -> f64 {
    let link = |place: usize| {
        following(
            &format!("r{}", place - 1),
            if place == length {
                "touch done/0"
            } else {
                "true"
            },
        )
    };
    let routines: Vec<Value> = [manual()]
        .into_iter()
        .chain((1..=length).map(link))
        .collect();
    let scheduler = start(&routines);
    cpu_of(&scheduler, || set_off(&scheduler))
}

fn commands(count: usize) -> f64 {
    let mut routine = following("r0", "touch done/0");
    routine["pre_commands"] = vec!["true"; count].into();
    let scheduler = start(&[manual(), routine]);
    cpu_of(&scheduler, || set_off(&scheduler))
}

fn runs_for_items(count: usize) -> f64 {
    let mut routine = following("r0", &format!("[ $APX_ITEM != {count} ] || touch done/0"));
    routine["items"] = json!({ "from": format!("seq {count}"), "run": "each", "limit": count });
    let scheduler = start(&[manual(), routine]);
    cpu_of(&scheduler, || set_off(&scheduler))
}

/// Moves that many files into the watched folder at once, and waits for their run.
fn arrive(scheduler: &Scheduler, files: usize) -> f64 {
    let project = scheduler.project();
    fill(&project.join("staged"), files);
    pause(1.0);
    cpu_of(scheduler, || {
        fs::rename(project.join("staged"), project.join("inbox")).unwrap();
        scheduler.done(1);
    })
}

fn arriving_files(files: usize) -> f64 {
    arrive(&start(&[watching()]), files)
}

fn resting_files(files: usize) -> f64 {
    let scheduler = start(&[watching()]);
    arrive(&scheduler, files);
    pause(3.0);
    cpu_of(&scheduler, || pause(5.0))
}

pub fn scaling(_: &[Product]) {
    let compare = |work: &str, size: usize, measure: fn(usize) -> f64| {
        let small = measure(size / 10);
        let large = measure(size);
        let ratio = large / small;
        println!(
            "{size} {work}: {large:.0} ms of CPU, and {small:.0} ms for a tenth: {ratio:.1} \
             times, target 15 {}",
            verdict(ratio <= 15.0)
        );
    };
    compare(
        "events waiting for each of 5 routines, for 5 s",
        99,
        waiting_events,
    );
    compare("secrets", 10_000, secrets);
    compare("routines in an `after` chain", 200, chain);
    compare("commands in a routine", 1000, commands);
    compare("items with a run each", 1000, runs_for_items);
    compare("files arriving at once", 15_000, arriving_files);
    compare("files at rest, for 5 s", 49_000, resting_files);
}

/// `routine` is `r0`, and `work` lasts until it has done its part.
fn heartbeat_beside(what: &str, routine: Value, model: &str, work: impl FnOnce(&Scheduler)) {
    let heartbeat = json!({ "kind": "heartbeat", "schedule": "every:1s" });
    let scheduler = Scheduler::start(&Product::Apx, &[routine, heartbeat], model, "");
    work(&scheduler);
    let database = rusqlite::Connection::open(scheduler.state().join("apx.db")).unwrap();
    let number = |sql: &str| {
        database
            .query_row(sql, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    until("the run's end", || {
        number("SELECT count(finished_at) FROM runs WHERE routine = 'r0'") > 0
    });
    let is_meant = "status = 'ok' OR error LIKE '%does not match the draft%'";
    assert_eq!(
        number(&format!(
            "SELECT count(*) FROM runs WHERE routine = 'r0' AND ({is_meant})"
        )),
        1
    );
    pause(1.5);
    let late = number("SELECT max(started_at - scheduled_for) FROM runs WHERE routine = 'r1'");
    println!(
        "a heartbeat beside {what}: at most {late} ms late, target 100 {}",
        verdict(late <= 100)
    );
}

pub fn stalls(_: &[Product]) {
    let branch = |key: &str| {
        json!({
            "type": "object",
            "required": [key],
            "properties": { "next": { "$ref": "#" } },
        })
    };
    let nested = format!("{}1{}", "{\"next\":".repeat(20), "}".repeat(20));
    let many = format!("[{}1]", "1,".repeat(999_999));
    let replies = [
        (
            "a recursive schema",
            json!({ "anyOf": [branch("a"), branch("b"), branch("c")] }),
            nested,
        ),
        (
            "1,000,000 wrong items",
            json!({ "type": "array", "items": { "type": "string" } }),
            many,
        ),
    ];
    for (what, schema, reply) in replies {
        let spec = json!({ "prompt": "hi", "model": "openai:mock", "output_schema": schema });
        let routine = json!({ "kind": "exec_agent", "schedule": once(now() + 3.0), "spec": spec });
        heartbeat_beside(what, routine, &slow_model(reply).0, |_| ());
    }
    let large = "yes | head -c 60000000";
    let mut routine = shell(once(now() + 3.0), large.into());
    routine["pre_commands"] = large.into();
    routine["post_commands"] = json!([large, "wc -c"]);
    heartbeat_beside("three outputs of 60 MB", routine, NO_MODEL, |_| ());
    heartbeat_beside("15,000 files arriving", watching(), NO_MODEL, |scheduler| {
        _ = arrive(scheduler, 15_000)
    });
}

/// The worst listing: the first of a day, which marks each listed key and looks for old ones.
pub fn items(_: &[Product]) {
    let mut routine = following("r0", "touch done/0");
    routine["items"] = json!({ "from": "cat list" });
    let scheduler = start(&[manual(), routine]);
    let list: String = (0..10_000)
        .map(|number| format!("https://example.org/{}\n", number * 101))
        .collect();
    fs::write(scheduler.project().join("list"), list).unwrap();
    let today = now() as i64 / 86_400;
    let remember = format!(
        "INSERT INTO item_sources (project, routine, positions, listed_on) SELECT name, 'r1', 1000000, 0 FROM projects;
        WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999999)
        INSERT INTO items (source, key, position, status, failures, listed_on)
        SELECT 1, 'https://example.org/' || i, i, 'done', 0, {today} - 1 FROM n;
        PRAGMA wal_checkpoint(TRUNCATE)"
    );
    rusqlite::Connection::open(scheduler.state().join("apx.db"))
        .unwrap()
        .execute_batch(&remember)
        .unwrap();
    let began = now();
    scheduler.run(&["routine", "run", "r0"]);
    until("the listing", || {
        scheduler.project().join("done/0").exists()
    });
    let took = now() - began;
    let peak = scheduler.memory("VmHWM");
    println!(
        "10,000 items against 1,000,000 keys: {:.0} ms and {peak:.1} MiB, target 1,000 and 50 {}",
        took * 1000.0,
        verdict(took <= 1.0 && peak <= 50.0)
    );
}
