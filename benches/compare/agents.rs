//! What apx itself costs around a coding agent, and in reading its logs.

use crate::NO_MODEL;
use crate::pressure::verdict;
use crate::scheduler::{Product, Scheduler, now};
use serde_json::Value;
use serde_json::json;
use std::fs;
use std::path::Path;
use std::process::Command;

fn fill(folder: &Path, files: usize) {
    for number in 0..files {
        let path = folder.join(format!("{}/{number}", number / 100));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("line {number}\n").repeat(100)).unwrap();
    }
}

/// The seconds that a command takes, and the most MiB that it or any one child of it held.
pub fn measured(command: &Command) -> (f64, f64) {
    let mut timed = Command::new("time");
    timed
        .args(["-f", "%M"])
        .arg(command.get_program())
        .args(command.get_args());
    timed.env_clear().envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let began = now();
    let output = timed
        .current_dir(command.get_current_dir().unwrap())
        .output()
        .expect("GNU time");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    (
        now() - began,
        said.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0,
    )
}

pub fn workspace(_: &[Product]) {
    let routine = |applies: bool| {
        let spec = json!({
            "prompt": "Go.", "workspace": { "apply": applies }, "write_paths": ["src"],
            "runtime": { "command": "echo more >> src/0/0; echo done" },
        });
        json!({
            "kind": "super_agent", "schedule": "manual", "spec": spec,
            "verify": "true", "post_commands": "true",
        })
    };
    let scheduler = Scheduler::start(
        &Product::Apx,
        &[routine(false), routine(true)],
        NO_MODEL,
        "",
    );
    let project = scheduler.project();
    fill(&project.join("src"), 5000);
    fill(&project.join("node_modules"), 200_000);
    let commit = "echo node_modules > .gitignore; git init -q; git add -A; \
                  git -c user.name=a -c user.email=a@b commit -qm first; git gc -q; sync";
    let mut shell = Command::new("sh");
    assert!(
        shell
            .args(["-ec", commit])
            .current_dir(&project)
            .status()
            .unwrap()
            .success()
    );
    for (name, place) in [("r0", "in a workspace"), ("r1", "whose change is applied")] {
        let command = scheduler.command(&["routine", "run", name]);
        let mut runs = [(); 3].map(|()| measured(&command));
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (took, peak) = runs[1];
        let verdict = verdict(took <= 2.0 && peak <= 50.0);
        println!("an agent {place}: {took:.2} s and {peak:.1} MiB, target 2 and 50 {verdict}");
    }
}

/// What the sandbox adds to a step: a run with twenty checks, with it and without.
pub fn sandbox(_: &[Product]) {
    const CHECKS: usize = 20;
    let routine = |sandbox: &str| {
        let spec =
            json!({ "prompt": "Go.", "sandbox": sandbox, "runtime": { "command": "echo done" } });
        let checks = ["true"; CHECKS];
        json!({ "kind": "super_agent", "schedule": "manual", "spec": spec, "verify": checks })
    };
    let scheduler = Scheduler::start(
        &Product::Apx,
        &[routine("on"), routine("off")],
        NO_MODEL,
        "",
    );
    let [with, without] = ["r0", "r1"].map(|name| {
        let command = scheduler.command(&["routine", "run", name]);
        let mut runs = [(); 5].map(|()| measured(&command).0);
        runs.sort_by(f64::total_cmp);
        runs[2]
    });
    let added = (with - without) * 1000.0 / (CHECKS + 1) as f64;
    println!(
        "the sandbox adds {added:.0} ms to a step, target 100 {}",
        verdict(added < 100.0)
    );
}

/// 1 GiB of Claude Code's logs, in 100 files: a reply in two lines, and then its tool's result.
pub fn sessions(_: &[Product]) {
    let scheduler = Scheduler::start(&Product::Apx, &[], NO_MODEL, "");
    let folder = scheduler.dir.path().join(".claude/projects/p");
    fs::create_dir_all(&folder).unwrap();
    let text = "    let \"a line\" of code = here;\n".repeat(40);
    let at = jiff::Timestamp::now().to_string();
    let line = |kind: &str, block: Value| {
        let usage = json!({ "input_tokens": 100, "output_tokens": 20 });
        let message = json!({
            "id": "m@", "model": "claude-sonnet-5", "stop_reason": "tool_use", "usage": usage,
            "content": [block],
        });
        format!(
            "{}\n",
            json!({ "type": kind, "timestamp": at, "cwd": "/a", "message": message })
        )
    };
    let step = line("assistant", json!({ "type": "text", "text": text }))
        + &line(
            "assistant",
            json!({ "type": "tool_use", "id": "t@", "name": "Edit", "input": text }),
        )
        + &line(
            "user",
            json!({ "tool_use_id": "t@", "content": text.repeat(3) }),
        );
    let steps = (1 << 30) / 100 / step.len();
    for file in 0..100 {
        let log: String = (0..steps)
            .map(|n| step.replace('@', &format!("{file}-{n}")))
            .collect();
        fs::write(folder.join(format!("{file}.jsonl")), log).unwrap();
    }
    assert!(
        scheduler
            .run(&["sessions"])
            .contains(&format!("tokens {}", steps * 100 * 120))
    );
    let (took, peak) = measured(&scheduler.command(&["sessions", "--json"]));
    let verdict = verdict(took <= 5.0 && peak <= 50.0);
    println!(
        "1 GiB of logs, {steps}00 replies: {took:.2} s and {peak:.1} MiB, target 5 and 50 {verdict}"
    );
}
