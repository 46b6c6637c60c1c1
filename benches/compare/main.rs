//! The same work on apx, on bare shells, on Debian's cron if `CRON` names its program, and on the
//! Node.js APX if `NODE_APX` names its package.
//! Linux only. Arguments choose parts by name. docs/performance.md has the method and the figures.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod agents;
#[cfg(feature = "cluster")]
mod cluster;
mod peers;
mod pressure;
mod scheduler;
mod sources;

use scheduler::{Product, Scheduler, now, pause, time, until};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

const NO_MODEL: &str = "http://127.0.0.1:1/v1";
type Part = fn(&[Product]);

fn main() {
    let node = std::env::var_os("NODE_APX");
    // The Node.js APX looks for updates, so everything runs where only loopback exists. It also
    // starts helpers, which end with the process namespace.
    if node.is_some() && std::env::var_os("BENCH_ISOLATED").is_none() {
        let inside = [
            // Cron changes its groups, which a user namespace forbids.
            if rustix::process::geteuid().is_root() {
                "-npf"
            } else {
                "-rnpf"
            },
            "--mount-proc",
            "sh",
            "-c",
            "ip link set lo up && \"$@\"; exit",
            "sh",
        ];
        panic!(
            "cannot run unshare: {}",
            Command::new("unshare")
                .args(inside)
                .args(std::env::args())
                .env("BENCH_ISOLATED", "1")
                .exec()
        );
    }
    let products: Vec<Product> = [Product::Apx]
        .into_iter()
        .chain(std::env::var_os("CRON").map(|program| Product::Cron(program.into())))
        .chain(node.map(|package| Product::Node(package.into())))
        .collect();
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let parts: &[(&str, Part)] = &[
        ("start", peers::start),
        ("idle", peers::idle),
        ("burst", peers::burst),
        ("models", peers::models),
        ("output", output),
        ("flat", flat),
        ("views", views),
        ("scaling", pressure::scaling),
        ("stalls", pressure::stalls),
        ("items", pressure::items),
        ("sources", sources::sources),
        ("workspace", agents::workspace),
        ("sandbox", agents::sandbox),
        ("sessions", agents::sessions),
        #[cfg(feature = "cluster")]
        ("cluster", cluster::cluster),
    ];
    for (_, part) in parts
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|wanted| wanted == name))
    {
        part(&products);
    }
}

fn once(at: f64) -> String {
    format!("once:{}", jiff::Timestamp::from_second(at as i64).unwrap())
}

fn shell(schedule: String, command: String) -> Value {
    json!({ "kind": "shell", "schedule": schedule, "spec": { "command": command } })
}

/// A model that takes a second. Gives its address, and when each request came.
fn slow_model(reply: String) -> (String, Arc<Mutex<Vec<f64>>>) {
    let (listener, times) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let (url, log) = (
        format!("http://{}/v1", listener.local_addr().unwrap()),
        times.clone(),
    );
    let answer = move |mut stream: TcpStream, log: Arc<Mutex<Vec<f64>>>| {
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        let head: Vec<String> = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let length = head
            .iter()
            .find_map(|line| {
                line.to_lowercase()
                    .strip_prefix("content-length: ")?
                    .parse()
                    .ok()
            })
            .unwrap_or(0);
        if std::io::copy(&mut reader.take(length), &mut std::io::sink()).unwrap() > 0 {
            log.lock().unwrap().push(now());
            pause(1.0);
        }
        let body = json!({
            "choices": [{
                "message": { "role": "assistant", "content": reply },
                "finish_reason": "stop",
            }],
        })
        .to_string();
        let _ = write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: \
             application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let log = log.clone();
            let answer = answer.clone();
            std::thread::spawn(move || answer(stream, log));
        }
    });
    (url, times)
}

fn output(_: &[Product]) {
    let mut routine = shell(once(now() + 3.0), "yes | head -c 62914560".into());
    routine["post_commands"] = "wc -c > size && mv size done/".into();
    let scheduler = Scheduler::start(&Product::Apx, &[routine], NO_MODEL, "");
    let before = scheduler.memory("VmHWM");
    assert_eq!(
        std::fs::read_to_string(&scheduler.done(1)[0])
            .unwrap()
            .trim(),
        "62914560"
    );
    println!(
        "a step prints 60 MiB and the next reads it: peak memory {before:.1} MiB before, {:.1} \
         MiB after",
        scheduler.memory("VmHWM")
    );
}

/// 1,000 routines, each due every second, of which every tenth runs a shell.
fn busy(config: &str) -> (Scheduler, impl Fn(u32)) {
    let routine = |index| {
        if index % 10 == 0 {
            shell("every:1s".into(), "echo hi".into())
        } else {
            json!({ "kind": "heartbeat", "schedule": "every:1s" })
        }
    };
    let scheduler = Scheduler::start(
        &Product::Apx,
        &(0..1000).map(routine).collect::<Vec<_>>(),
        NO_MODEL,
        config,
    );
    let database = rusqlite::Connection::open(scheduler.state().join("apx.db")).unwrap();
    let count = move || {
        database
            .query_row("SELECT coalesce(max(id), 0) FROM runs", [], |row| {
                row.get::<_, u32>(0)
            })
            .unwrap()
    };
    (scheduler, move |runs| until("the runs", || count() >= runs))
}

fn flat(_: &[Product]) {
    let (mut scheduler, reach) = busy("retention: { runs: 10 }");
    for runs in [25_000, 50_000, 75_000, 100_000] {
        reach(runs);
        let database = ["apx.db", "apx.db-wal"]
            .map(|file| scheduler.state().join(file).metadata().unwrap().len())
            .iter()
            .sum::<u64>();
        let (memory, files, folders) = (
            scheduler.memory("VmRSS"),
            scheduler.open_files(),
            scheduler.state().join("runs").read_dir().unwrap().count(),
        );
        println!(
            "after {runs} runs: memory {memory:.1} MiB, {files} open files, database {:.1} MiB, \
             {folders} run folders",
            database as f64 / 1048576.0
        );
    }
    scheduler.stop();
    print!(
        "  {}  {}",
        scheduler.run(&["audit", "verify"]),
        scheduler
            .run(&["status"])
            .lines()
            .find(|line| line.starts_with("Today"))
            .unwrap()
            .to_owned()
            + " (kept)\n"
    );
}

/// Fails ten values in each of 1,000 routines, which leaves 10,000 problems.
fn add_problems(scheduler: &Scheduler) {
    let mut routine = shell("every:1d".into(), "echo the disk is full >&2; false".into());
    routine["for_each"] = Vec::from_iter((0..10).map(|value| format!("value-{value}"))).into();
    for index in 0..1000 {
        let name = format!("r{index}");
        let file = scheduler.project().join(format!("routines/{name}.yaml"));
        std::fs::write(file, routine.to_string()).unwrap();
        let mut run = scheduler.command(&["routine", "run", &name]);
        run.stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .unwrap();
    }
}

fn views(_: &[Product]) {
    let (mut scheduler, reach) = busy("");
    reach(100_000);
    scheduler.stop();
    println!("with 100,000 runs of 1,000 routines, all of today (target 100 ms each):");
    println!(
        "  apx status: {:.1} ms",
        time(|| assert!(scheduler.run(&["status"]).contains("1000 routines")))
    );
    add_problems(&scheduler);
    let status = || {
        scheduler
            .command(&["status"])
            .stdout(Stdio::piped())
            .output()
            .unwrap()
            .stdout
    };
    let screen = String::from_utf8(status()).unwrap();
    assert!(screen.contains("Needs you (100"), "{screen}");
    println!(
        "  apx status beside 10,000 open problems: {:.1} ms, in {} lines",
        time(|| drop(status())),
        screen.lines().count()
    );
    let mut board = scheduler
        .command(&["board", "--no-open"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(board.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let (address, token) = url.trim_start_matches("http://").split_once('/').unwrap();
    for page in ["", "?page=40", "routines/project/r0", "runs/50000"] {
        let get = || {
            let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
            stream
                .write_all(
                    format!("GET /{token}{page} HTTP/1.1\r\nhost: {address}\r\n\r\n").as_bytes(),
                )
                .unwrap();
            assert!(
                stream.read_to_string(&mut answer).is_ok() && answer.starts_with("HTTP/1.1 200")
            );
        };
        println!("  board /{page}: {:.1} ms", time(get));
    }
    board.kill().and_then(|()| board.wait()).unwrap();
}
