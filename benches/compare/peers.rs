//! The work that other schedulers can do too.

use crate::scheduler::{Product, Scheduler, median, now, pause, seconds, time};
use crate::{NO_MODEL, once, shell, slow_model};
use serde_json::json;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The most that apx's figure should be, as a multiple of each peer's.
#[derive(Clone, Copy, Default)]
struct Target {
    cron: Option<f64>,
    node: Option<f64>,
}

impl Target {
    fn node(times_less: f64) -> Self {
        Self {
            cron: None,
            node: Some(1.0 / times_less),
        }
    }

    fn and_cron(self, multiple: f64) -> Self {
        Self {
            cron: Some(multiple),
            ..self
        }
    }
}

fn compare(ours: f64, peer: &str, theirs: f64, unit: &str, target: Option<f64>) {
    let in_words = |multiple: f64| {
        if multiple < 1.0 {
            format!("1/{:.1}", 1.0 / multiple)
        } else {
            format!("{multiple:.2} times")
        }
    };
    let verdict = target.map_or(String::new(), |most| {
        let word = if ours <= most * theirs {
            "met"
        } else {
            "MISSED"
        };
        format!(", target {} {word}", in_words(most))
    });
    println!(
        "  {peer}: {theirs:.2} {unit}; apx takes {}{verdict}",
        in_words(ours / theirs)
    );
}

/// `values` has ours first.
fn row<'a>(
    work: &str,
    unit: &str,
    values: impl IntoIterator<Item = (&'a Product, f64)>,
    target: Target,
) {
    let mut ours = 0.0;
    for (product, value) in values {
        match product {
            Product::Apx => {
                ours = value;
                println!("{work}: {value:.1} {unit}");
            }
            Product::Cron(_) => compare(ours, "cron", value, unit, target.cron),
            Product::Node(_) => compare(ours, "Node.js APX", value, unit, target.node),
        }
    }
}

fn modified(files: &[PathBuf]) -> impl Iterator<Item = f64> {
    files
        .iter()
        .map(|file| seconds(file.metadata().unwrap().modified().unwrap()))
}

/// The first time that the product can be ready for. Cron knows only whole minutes.
fn first_slot(product: &Product) -> f64 {
    let step = if product.is_cron() { 60.0 } else { 1.0 };
    ((now() + 6.0) / step).ceil() * step
}

fn start_delays(product: &Product) -> Vec<f64> {
    let (count, apart) = if product.is_cron() {
        (2, 60.0)
    } else {
        (20, 1.0)
    };
    let first = first_slot(product);
    let routines: Vec<_> = (0..count)
        .map(|index| first + f64::from(index) * apart)
        .map(|at| shell(once(at), format!("date +%s.%N > done/{at}")))
        .collect();
    let late = |file: &PathBuf| {
        let started: f64 = std::fs::read_to_string(file)
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        let due: f64 = file.file_name().unwrap().to_str().unwrap().parse().unwrap();
        (started - due) * 1e3
    };
    let scheduler = Scheduler::start(product, &routines, NO_MODEL, "");
    scheduler.done(routines.len()).iter().map(late).collect()
}

pub fn start(products: &[Product]) {
    let delays: Vec<_> = products.iter().map(start_delays).collect();
    row(
        "start after the due time, median",
        "ms",
        products.iter().zip(delays.iter().cloned().map(median)),
        Target::node(100.0).and_cron(0.01),
    );
    let worst = |all: &Vec<f64>| all.iter().copied().fold(0.0, f64::max);
    row(
        "start after the due time, worst",
        "ms",
        products.iter().zip(delays.iter().map(worst)),
        Target::node(40.0),
    );
}

struct IdleTargets {
    routines: usize,
    memory: Target,

    cpu: Target,
    list: Target,
}

pub fn idle(products: &[Product]) {
    let few = IdleTargets {
        routines: 100,
        memory: Target::node(5.0).and_cron(6.0),

        cpu: Target::node(4.0),
        list: Target::node(25.0),
    };
    let many = IdleTargets {
        routines: 10_000,
        memory: Target::node(3.0).and_cron(3.0),

        cpu: Target::node(20.0),
        list: Target::node(2.0),
    };
    for targets in [few, many] {
        idle_with(products, &targets);
    }
}

fn idle_with(products: &[Product], targets: &IdleTargets) {
    let count = targets.routines;
    let on_leap_day = |index| {
        shell(
            format!("{} {} 29 2 *", index % 60, index % 24),
            format!("echo {index}"),
        )
    };
    let routines: Vec<_> = (0..count).map(on_leap_day).collect();
    let schedulers: Vec<_> = products
        .iter()
        .map(|product| Scheduler::start(product, &routines, NO_MODEL, ""))
        .collect();
    pause(30.0);
    let before: Vec<_> = schedulers.iter().map(Scheduler::cpu).collect();
    pause(60.0);
    let used = schedulers
        .iter()
        .zip(before)
        .map(|(scheduler, before)| scheduler.cpu() - before);
    row(
        &format!("idle CPU a minute, {count} routines"),
        "ms",
        products.iter().zip(used),
        targets.cpu,
    );
    for (what, key, target) in [
        ("memory", "VmRSS", targets.memory),
        ("heap", "RssAnon", Target::default()),
    ] {
        let sizes = schedulers.iter().map(|scheduler| scheduler.memory(key));
        row(
            &format!("idle {what}, {count} routines"),
            "MiB",
            products.iter().zip(sizes),
            target,
        );
    }
    let list = |scheduler: &Scheduler| {
        time(|| assert!(scheduler.run(&["routine", "list"]).contains("r99")))
    };
    let peers = products
        .iter()
        .zip(&schedulers)
        .filter(|(product, _)| !product.is_cron());
    row(
        &format!("routine list, {count} routines"),
        "ms",
        peers.map(|(product, scheduler)| (product, list(scheduler))),
        targets.list,
    );
}

const BURST: usize = 500;

fn burst_command(index: usize) -> String {
    format!("echo {index} > done/{index}")
}

fn burst_once(product: &Product) -> f64 {
    let due = first_slot(product);
    let routines: Vec<_> = (0..BURST)
        .map(|index| shell(once(due), burst_command(index)))
        .collect();
    let scheduler = Scheduler::start(product, &routines, NO_MODEL, "");
    let files = scheduler.done(BURST);
    let from = match product {
        Product::Apx | Product::Cron(_) => due,
        // The wait for its tick is not held against it.
        Product::Node(_) => modified(&files).fold(f64::MAX, f64::min),
    };
    (modified(&files).fold(0.0, f64::max) - from) * 1e3
}

/// A shell as apx starts it: its arguments and its environment.
struct DefaultShell {
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
}

impl DefaultShell {
    /// Has a routine report how it was started.
    fn observe() -> Self {
        let command = "cp /proc/$$/cmdline /proc/$$/environ done/".to_owned();
        let routine = shell(once(first_slot(&Product::Apx)), command);
        let scheduler = Scheduler::start(&Product::Apx, &[routine], NO_MODEL, "");
        scheduler.done(2);
        let read = |name: &str| {
            let text = std::fs::read_to_string(scheduler.project().join("done").join(name));
            Vec::from_iter(text.unwrap().split_terminator('\0').map(str::to_owned))
        };
        let split = |pair: &String| {
            pair.split_once('=')
                .map(|(name, value)| (name.into(), value.into()))
        };
        Self {
            arguments: read("cmdline"),
            environment: read("environ").iter().filter_map(split).collect(),
        }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/bash");
        command
            .args(&self.arguments[1..])
            .env_clear()
            .envs(self.environment.clone())
            .env("APX_INTERNAL_SCRIPT", line);
        command
    }
}

fn plain_shell(program: &str, line: &str) -> Command {
    let mut command = Command::new(program);
    command.args(["-c", line]).env_clear();
    command
}

/// Makes the process for a line of shell.
type Shell<'a> = &'a (dyn Fn(&str) -> Command + Sync);

fn run_shells(shell: Shell, folder: &Path, indices: Range<usize>) {
    for index in indices {
        let mut command = shell(&burst_command(index));
        command.current_dir(folder).stdin(Stdio::null());
        assert!(command.status().unwrap().success());
    }
}

/// The burst's commands with no scheduler, two at a time.
fn bare_shells(shell: Shell) -> f64 {
    let threads = 2;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = folder.path();
    std::fs::create_dir(folder.join("done")).unwrap();
    let share = BURST / threads;
    let start = now();
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || run_shells(shell, folder, thread * share..(thread + 1) * share));
        }
    });
    (now() - start) * 1e3
}

pub fn burst(products: &[Product]) {
    let of_three = |product| median((0..3).map(|_| burst_once(product)).collect());
    let ours = of_three(&products[0]);
    // At once, since the machine's speed drifts.
    let default_shell = DefaultShell::observe();
    let shells: [(&str, Shell, Option<f64>); 3] = [
        (
            "its default shell",
            &|line| default_shell.command(line),
            Some(1.25),
        ),
        ("plain bash", &|line| plain_shell("/bin/bash", line), None),
        ("plain sh", &|line| plain_shell("/bin/sh", line), None),
    ];
    let bare = shells.map(|(_, shell, _)| median((0..3).map(|_| bare_shells(shell)).collect()));
    let took = std::iter::once(ours).chain(products[1..].iter().map(of_three));
    row(
        "500 shell routines due at once",
        "ms",
        products.iter().zip(took),
        Target::node(4.0).and_cron(0.3),
    );
    for ((name, _, target), took) in shells.into_iter().zip(bare) {
        compare(ours, &format!("{name}, two at a time"), took, "ms", target);
    }
}

pub fn models(products: &[Product]) {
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
    let peers = products.iter().filter(|product| !product.is_cron());
    row(
        "16 routines due at once, with a model that takes 1 s",
        "ms",
        peers.map(|product| (product, measure(product))),
        Target::node(12.0),
    );
}
