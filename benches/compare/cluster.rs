//! Shared routines, with Temporal's development server and every daemon on this one machine.

#[path = "../../tests/it/cluster/temporal.rs"]
mod temporal;

use crate::pressure::verdict;
use crate::scheduler::{Product, Scheduler, now, pause, seconds, time, until};
use crate::{NO_MODEL, once, shell};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::path::Path;
use temporal::Temporal;

const LOST_AFTER: f64 = 10.0;
/// The development server's SQLite is what limits a batch, so its journal mode matters.
const WITH_LOG: &[&str] = &["--sqlite-pragma", "journal_mode=WAL"];

fn start_nodes(
    server: &Temporal,
    count: usize,
    routines: &[Value],
    limit: usize,
) -> Vec<Scheduler> {
    let start = |index| {
        let config = format!(
            "cluster: {{ temporal: 'http://{}', node: n{index}, lost_after: {LOST_AFTER}s \
             }}\nmax_concurrent_runs: {limit}",
            server.address
        );
        Scheduler::start(&Product::Apx, routines, NO_MODEL, &config)
    };
    let nodes: Vec<Scheduler> = (0..count).map(start).collect();
    until("the routines to be shared", || {
        pause(1.0);
        let status = nodes[0]
            .command(&["cluster", "status", "--json"])
            .output()
            .unwrap();
        let status: Value = serde_json::from_slice(&status.stdout).unwrap_or_default();
        let is_shared = |routine: &Value| routine["served_by"][count - 1].is_string();
        status["routines"]
            .as_array()
            .is_some_and(|all| all.iter().all(is_shared))
    });
    nodes
}

fn shared(mut routine: Value) -> Value {
    routine["runs_on"] = "any".into();
    routine["timezone"] = "UTC".into();
    routine
}

/// Waits for that many files, and gives the time of the last.
fn await_files(folder: &Path, count: usize) -> f64 {
    until("the runs", || folder.read_dir().unwrap().count() >= count);
    let modified = |file: std::io::Result<std::fs::DirEntry>| {
        seconds(file.unwrap().metadata().unwrap().modified().unwrap())
    };
    folder.read_dir().unwrap().map(modified).fold(0.0, f64::max)
}

fn failover(signal: Signal) -> f64 {
    let server = Temporal::start();
    let [first, done] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let hold_the_first = format!(
        "if mkdir {}/x; then touch held; sleep 5; fi",
        first.path().display()
    );
    let routine = shared(json!({
        "kind": "heartbeat",
        "schedule": once(now() + 10.0),
        "pre_commands": hold_the_first,
        "post_commands": format!("touch {}/x", done.path().display()),
    }));
    let nodes = start_nodes(&server, 2, &[routine], 32);
    let held = || {
        nodes
            .iter()
            .find(|node| node.project().join("held").exists())
    };
    until("a machine to begin", || held().is_some());
    let from = now();
    held().unwrap().signal(signal);
    let took = await_files(done.path(), 1) - from;
    held().unwrap().signal(Signal::CONT);
    took
}

struct Batch {
    nodes: Vec<Scheduler>,
    /// In seconds.
    shared_in: f64,
    ran_in: f64,
    _server: Temporal,
}

/// Runs that many routines, all due at once, which each run `command`.
fn batch(server: Temporal, routines: usize, command: &str, machines: usize, limit: usize) -> Batch {
    let done = tempfile::tempdir().unwrap();
    let began = now();
    let due = (began + 10.0 + routines as f64 / 6.0).floor();
    let routine = |index| {
        shared(shell(
            once(due),
            format!("{command}; touch {}/{index}", done.path().display()),
        ))
    };
    let nodes = start_nodes(
        &server,
        machines,
        &Vec::from_iter((0..routines).map(routine)),
        limit,
    );
    let shared_in = now() - began;
    assert!(now() < due, "the routines were due before they were shared");
    Batch {
        ran_in: await_files(done.path(), routines) - due,
        nodes,
        shared_in,
        _server: server,
    }
}

pub fn cluster(_: &[Product]) {
    for (word, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        let took = failover(signal);
        println!(
            "from a machine that is {word} to the delivery on another: {took:.1} s; target twice \
             lost_after of {LOST_AFTER} s {}",
            verdict(took <= 2.0 * LOST_AFTER)
        );
    }
    for (mode, flags) in [("its default journal", &[][..]), ("WAL", WITH_LOG)] {
        let took =
            |machines| batch(Temporal::with_flags(flags), 300, "sleep 1", machines, 3).ran_in;
        let [one, three] = [1, 3].map(took);
        println!(
            "300 one-second runs, 3 at once on each machine, Temporal's SQLite with {mode}: \
             {one:.1} s on one, {three:.1} s on three: {:.2} times as fast, target 2.5 {}",
            one / three,
            verdict(one >= 2.5 * three)
        );
    }
    let many = batch(Temporal::with_flags(WITH_LOG), 1000, "true", 3, 32);
    println!(
        "1,000 routines on three machines: shared in {:.1} s; all due at once, run in {:.1} s",
        many.shared_in, many.ran_in
    );
    let node = &many.nodes[0];
    pause(20.0);
    let before = node.cpu();
    pause(60.0);
    println!(
        "  idle after that: {:.1} MiB, {:.0} ms of CPU a minute; apx status {:.0} ms",
        node.memory("VmRSS"),
        node.cpu() - before,
        time(|| assert!(node.run(&["status"]).contains("1000 routines")))
    );
}
