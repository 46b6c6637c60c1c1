//! The same work on apx, on the Node.js APX if `NODE_APX` names its package, and on bare `sh -c`.
//! Linux only. Arguments choose parts by name. docs/performance.md has the method and the figures.

mod agents;
mod pressure;
mod scheduler;

use scheduler::{Product, Scheduler, median, now, pause, seconds, time, until};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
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
            "-rnpf",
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
        .chain(node.map(|package| Product::Node(package.into())))
        .collect();
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let parts: [(&str, Part); 12] = [
        ("start", start),
        ("idle", idle),
        ("burst", burst),
        ("models", models),
        ("output", output),
        ("flat", flat),
        ("views", views),
        ("scaling", pressure::scaling),
        ("stalls", pressure::stalls),
        ("items", pressure::items),
        ("workspace", agents::workspace),
        ("sessions", agents::sessions),
    ];
    for (_, part) in parts
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|wanted| wanted == name))
    {
        part(&products);
    }
}

/// `values` has ours first. `target` is how many times less ours should be.
fn row(work: &str, unit: &str, values: &[f64], target: f64) {
    let versus = values.get(1).map_or(String::new(), |node| {
        let ratio = node / values[0];
        format!(
            "; Node.js APX {node:.1} {unit}: {ratio:.1} times less, target {target} {}",
            if ratio >= target { "met" } else { "MISSED" }
        )
    });
    println!("{work}: {:.1} {unit}{versus}", values[0]);
}

fn once(at: f64) -> String {
    format!("once:{}", jiff::Timestamp::from_second(at as i64).unwrap())
}

fn shell(schedule: String, command: String) -> Value {
    json!({ "kind": "shell", "schedule": schedule, "spec": { "command": command } })
}

fn modified(files: &[PathBuf]) -> impl Iterator<Item = f64> {
    files
        .iter()
        .map(|file| seconds(file.metadata().unwrap().modified().unwrap()))
}

fn start(products: &[Product]) {
    let measure = |product| {
        let due = (0..20).map(|index| (now() + 8.0).floor() + f64::from(index));
        let routines: Vec<_> = due
            .map(|at| shell(once(at), format!("date +%s.%N > done/{at}")))
            .collect();
        let late = |file: &PathBuf| {
            std::fs::read_to_string(file)
                .unwrap()
                .trim()
                .parse::<f64>()
                .unwrap()
                - file
                    .file_name()
                    .unwrap()
                    .to_str()
                    .unwrap()
                    .parse::<f64>()
                    .unwrap()
        };
        let scheduler = Scheduler::start(product, &routines, NO_MODEL, "");
        scheduler
            .done(20)
            .iter()
            .map(|file| late(file) * 1e3)
            .collect::<Vec<_>>()
    };
    let delays: Vec<_> = products.iter().map(measure).collect();
    row(
        "start after the due time, median of 20",
        "ms",
        &delays.iter().cloned().map(median).collect::<Vec<_>>(),
        100.0,
    );
    row(
        "start after the due time, worst of 20",
        "ms",
        &delays
            .iter()
            .map(|all| all.iter().copied().fold(0.0, f64::max))
            .collect::<Vec<_>>(),
        40.0,
    );
}

fn idle(products: &[Product]) {
    for (count, [memory, cpu, list]) in [(100, [5.0, 4.0, 25.0]), (10_000, [3.0, 20.0, 2.0])] {
        let routines: Vec<_> = (0..count)
            .map(|index| {
                shell(
                    format!("{} {} 29 2 *", index % 60, index % 24),
                    format!("echo {index}"),
                )
            })
            .collect();
        let schedulers: Vec<_> = products
            .iter()
            .map(|product| Scheduler::start(product, &routines, NO_MODEL, ""))
            .collect();
        let each = |measure: &dyn Fn(&Scheduler) -> f64| {
            schedulers.iter().map(measure).collect::<Vec<_>>()
        };
        pause(30.0);
        let before = each(&Scheduler::cpu);
        pause(60.0);
        let used: Vec<_> = each(&Scheduler::cpu)
            .iter()
            .zip(before)
            .map(|(after, before)| after - before)
            .collect();
        row(
            &format!("idle memory, {count} routines"),
            "MiB",
            &each(&|scheduler| scheduler.memory("VmRSS")),
            memory,
        );
        row(
            &format!("idle CPU a minute, {count} routines"),
            "ms",
            &used,
            cpu,
        );
        let listed = each(&|scheduler| {
            time(|| assert!(scheduler.run(&["routine", "list"]).contains("r99")))
        });
        row(
            &format!("routine list, {count} routines"),
            "ms",
            &listed,
            list,
        );
    }
}

fn burst(products: &[Product]) {
    let command = |index| format!("echo {index} > done/{index}");
    let measure = |product: &Product| {
        let due = (now() + 6.0).floor();
        let scheduler = Scheduler::start(
            product,
            &(0..500)
                .map(|index| shell(once(due), command(index)))
                .collect::<Vec<_>>(),
            NO_MODEL,
            "",
        );
        let files = scheduler.done(500);
        // The wait for its tick is not held against the Node.js APX.
        let from = if matches!(product, Product::Apx) {
            due
        } else {
            modified(&files).fold(f64::MAX, f64::min)
        };
        (modified(&files).fold(0.0, f64::max) - from) * 1e3
    };
    let floor = |_| {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        std::fs::create_dir(folder.path().join("done")).unwrap();
        let start = now();
        (0..500).for_each(|index| {
            assert!(
                Command::new("/bin/sh")
                    .args(["-c", &command(index)])
                    .env_clear()
                    .current_dir(&folder)
                    .status()
                    .unwrap()
                    .success()
            )
        });
        (now() - start) * 1e3
    };
    let took: Vec<_> = products
        .iter()
        .map(|product| median((0..3).map(|_| measure(product)).collect()))
        .collect();
    row("500 shell routines due at once", "ms", &took, 4.0);
    let floor = median((0..3).map(floor).collect());
    println!(
        "  bare `sh -c`, one after another: {floor:.1} ms: {:.2} times that, target 2.5 {}",
        took[0] / floor,
        if took[0] <= 2.5 * floor {
            "met"
        } else {
            "MISSED"
        }
    );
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

fn models(products: &[Product]) {
    let measure = |product: &Product| {
        let ((url, requests), due) = (slow_model("A reply.".into()), (now() + 6.0).floor());
        let spec = json!({ "agent": "writer", "prompt": "Say something.", "no_tools": true });
        let routine = |index| {
            json!({
                "kind": "exec_agent",
                "schedule": once(due),
                "spec": spec,
                "post_commands": [format!("echo \"$APX_LLM_OUTPUT\" > done/{index}")],
            })
        };
        let scheduler =
            Scheduler::start(product, &(0..16).map(routine).collect::<Vec<_>>(), &url, "");
        let files = scheduler.done(16);
        assert!(
            files
                .iter()
                .all(|file| std::fs::read_to_string(file).unwrap().contains("A reply."))
        );
        let from = if matches!(product, Product::Apx) {
            due
        } else {
            requests.lock().unwrap()[0]
        };
        (modified(&files).fold(0.0, f64::max) - from) * 1e3
    };
    row(
        "16 routines due at once, with a model that takes 1 s",
        "ms",
        &products.iter().map(measure).collect::<Vec<_>>(),
        12.0,
    );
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

fn views(_: &[Product]) {
    let (mut scheduler, reach) = busy("");
    reach(100_000);
    scheduler.stop();
    println!("with 100,000 runs of 1,000 routines, all of today (target 100 ms each):");
    println!(
        "  apx status: {:.1} ms",
        time(|| assert!(scheduler.run(&["status"]).contains("1000 routines")))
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
