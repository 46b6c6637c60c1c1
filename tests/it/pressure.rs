//! No input, reader or shortage stalls the daemon or costs a run.

use crate::support::*;
use serde_json::json;
use std::process::Stdio;

fn judged(schema: serde_json::Value, draft: &str) -> String {
    let model = Server::script([reply(draft)]);
    let yaml = format!("kind: exec_agent\nspec: {{ prompt: hi, output_schema: {schema} }}");
    World::with(&yaml).model(&model).run("error")["error"].to_string()
}

#[test]
fn a_reply_that_is_costly_to_judge_fails_its_check_in_few_words() {
    let branch = |key: &str| json!({ "type": "object", "required": [key], "properties": { "next": { "$ref": "#" } } });
    let nested = format!("{}1{}", "{\"next\":".repeat(20), "}".repeat(20));
    let many = format!("[{}1]", "1,".repeat(200_000));
    for error in [
        judged(
            json!({ "anyOf": [branch("a"), branch("b"), branch("c")] }),
            &nested,
        ),
        judged(
            json!({ "type": "array", "items": { "type": "string" } }),
            &many,
        ),
    ] {
        contains(&error, "does not match");
        assert!(error.len() < 1000, "{error}");
    }
}

#[test]
fn the_daemon_goes_on_while_nothing_reads_its_output() {
    let world = World::new();
    for number in 0..40 {
        world.routine(&format!("{}{number}", "n".repeat(50)), "schedule: every:1s");
    }
    let mut daemon = world.program(APX);
    daemon
        .args(["daemon", "run", "--json", "--project", "."])
        .stdout(Stdio::piped());
    let _daemon = Process(daemon.spawn().unwrap());
    let pipe_size = 64 << 10;
    eventually("far more log than a pipe holds", || {
        world.log().len() > pipe_size * 3 / 2
    });
}

#[test]
fn retention_bounds_the_size_of_outputs() {
    let world = World::with("pre_commands: seq 100000");
    for _ in 0..5 {
        world.run("ok");
    }
    let _daemon = world.config("retention: { size: 1300KB }").daemon();
    eventually("pruning", || world.history("job").len() == 2);
    assert_eq!(id(&world.history("job")[1]), "5");
    world.apx("audit verify").code(0);
}

#[test]
fn runs_wait_for_descriptors_and_do_not_fail() {
    let world = World::new();
    let at = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3);
    for number in 0..32 {
        world.routine(
            &format!("job{number}"),
            &format!("schedule: once:{at}\npost_commands: 'sleep 0.3; echo $APX_ROUTINE >> log'"),
        );
    }
    let mut daemon = world.program("sh");
    daemon.args([
        "-c",
        "ulimit -n 110; exec \"$0\" daemon run --quiet --project .",
        APX,
    ]);
    let _daemon = Process(daemon.spawn().unwrap());
    for number in 0..32 {
        world.await_runs(&format!("job{number}"), "ok", 1);
    }
    assert_eq!(world.read("log").lines().count(), 32);
}

/// Runs inside a mount namespace of its own, with the home on a small tmpfs. `$1` is the step
/// during which the disk fills, or `idle`, and `$2` is what runs out.
const FULL_DISK: &str = r#"#!/bin/sh
mount -t tmpfs -o size=120m,nr_inodes=300 tmpfs "$APX_HOME" || exit
await() {
    tries=0
    until eval "$1"; do
        tries=$((tries + 1))
        test $tries -lt 600 || { echo "gave up on: $1"; apx status; tail daemon.err; exit 1; }
        sleep 0.1
    done
}
apx daemon run --project . 2> daemon.err &
trap "kill $!; wait" EXIT
await 'grep -q "is ready" daemon.err'
cp later/job.yaml routines/
apx daemon reload
await "test -e at-$1"
mkdir "$APX_HOME/filler"
case $2 in
    bytes) cat /dev/zero > "$APX_HOME/filler/0" ;;
    inodes) number=0; while touch "$APX_HOME/filler/$number"; do number=$((number + 1)); done ;;
esac
touch full
await 'grep -qi "no space\|is full\|no room" daemon.err'
apx status > status.txt 2>&1
rm -r "$APX_HOME/filler"
await 'test "$(apx run list --routine job --status ok | grep -c verified)" -ge 3'
apx routine disable job
apx routine history job -n 1000 --json > history.json
apx audit verify
"#;

#[test]
#[ignore = "needs unshare, and leave to mount in a user namespace"]
fn a_run_is_held_on_a_really_full_disk_and_goes_on_when_there_is_room() {
    for phase in ["idle", "pre", "handler", "verify", "post"] {
        for resource in ["bytes", "inodes"] {
            let step = |name: &str| {
                if name == phase {
                    format!(
                        "'touch at-{name}; until test -e full; do sleep 0.05; done; echo {name} \
                 $APX_SCHEDULED_FOR | tee -a log'"
                    )
                } else {
                    format!("'echo {name} $APX_SCHEDULED_FOR | tee -a log'")
                }
            };
            let yaml = format!(
                "kind: shell\nschedule: every:1s\npause_after: 1\npre_commands: {}\nspec: {{ \
                 command: {} }}\nverify: {}\npost_commands: {}",
                step("pre"),
                step("handler"),
                step("verify"),
                step("post")
            );
            let world = World::new();
            world
                .file("later/job.yaml", yaml)
                .file("at-idle", "")
                .file("full-disk", FULL_DISK);
            world
                .sh(&format!("unshare -rm ./full-disk {phase} {resource}"))
                .code(0);
            let case = format!("{phase}, {resource}");
            let history: serde_json::Value =
                serde_json::from_str(&world.read("history.json")).unwrap();
            let log = world.read("log");
            for run in array(&history) {
                assert!(
                    run["status"] != "error" && run["status"] != "unknown",
                    "{case}: {run:#}"
                );
                let mark = format!("post {}", run["scheduled_for"].as_str().unwrap());
                let delivered = log.matches(&mark).count();
                assert!(
                    delivered == 1 || (delivered == 0 && run["status"] != "ok"),
                    "{case}: {log}"
                );
            }
            let status = world.read("status.txt");
            assert!(status.contains("disk"), "{case}: {status}");
        }
    }
}
