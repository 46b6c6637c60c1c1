//! The store under faults, the audit chain, retention, and secrets.

use crate::support::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;

#[test]
fn no_secret_reaches_the_record_even_split_across_reads() {
    let model = Server::script([reply("fine"), reply("the key is hunter2-value")]);
    let world = World::with(
        r#"kind: exec_agent
schedule: every:1s
description: pasted by mistake, hunter2-value
pre_commands:
  - { secrets: KEY, run: 'printf hunter; sleep 0.1; echo 2-value; head -c 70000 /dev/zero | tr "\0" .; echo "$KEY" | tee /dev/stderr' }
  - test -z "$KEY" && test hunter2-value = "$(echo hunter2)-value"
spec: { prompt: "{{pre_output}}" }
post_commands: { run: cat >> delivered, when: ok }"#,
    )
    .model(&model);
    world.sh("echo hunter2-value | apx secret set KEY").code(0);
    let daemon = world.daemon();
    contains(
        &world.await_runs("job", "error", 1)[0]["error"],
        "holds the value of the secret KEY",
    );
    daemon.stop();
    assert!(
        model.prompt(0).starts_with("[secret:KEY]\n")
            && !model.seen()[0].text.contains("hunter2-value")
    );
    assert_eq!(world.read("delivered"), "fine");
    world
        .sh("grep -rl --exclude-dir=bin hunter2-value \"$APX_HOME/state\"")
        .code(1);
    for line in [
        "routine get job",
        "routine history job",
        "run show 1",
        "run logs 1",
        "status",
        "log",
        "secret list",
    ] {
        for out in [world.apx(line), world.apx(&format!("{line} --json"))] {
            assert!(
                !(out.stdout + &out.stderr).contains("hunter2-value"),
                "{line}"
            );
        }
    }
    world
        .apx("telegram send hunter2-value")
        .code(1)
        .says("secret KEY");
}

#[test]
fn secrets_are_kept_private_and_as_typed() {
    let world = World::with("secrets: [A, B, C, D]\npost_commands: 'echo \"$A|$B|$C|$D\" > seen'");
    world.secrets(
        "\u{feff}# mine\r\nexport A=\"a $HOME\" # why\r\nB = b#1 # why\r\nC='it's'\r\nGONE=1\r\n",
    );
    world.apx("routine check").code(2).says("apx secret set D");
    world.args(&["secret", "set", "D", "' \"d\" #'"]).code(0);
    world.apx("secret rm GONE").code(0);
    world.run("ok");
    assert_eq!(world.read("seen"), "a $HOME|b#1|it's|' \"d\" #'\n");
    assert_eq!(world.apx("secret list").stdout, "A\nB\nC\nD\n");
    let mode = |path| {
        fs::metadata(world.home.join(path))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!((mode("secrets.env"), mode("state")), (0o600, 0o700));
}

#[test]
fn a_bad_line_of_secrets_is_named_without_being_shown() {
    let world = World::with("secrets: [A, B, C, D]\npost_commands: 'echo \"$A|$B|$C|$D\" > seen'");
    let checked = world.secrets("A=1\nhunter2-value").apx("routine check");
    assert!(
        !checked
            .code(2)
            .says("secrets.env:2")
            .stderr
            .contains("hunter2")
    );
}

#[test]
fn audit_verify_names_the_first_altered_entry() {
    for (change, words) in [
        (
            "UPDATE runs SET status = 'ok' WHERE id = 1",
            "entry 7, run 1: its row was altered",
        ),
        (
            "UPDATE steps SET output = x'00' WHERE run = 2 AND seq = 1",
            "entry 11, run 2: the output",
        ),
        (
            "DELETE FROM steps WHERE run = 1 AND seq = 2",
            "entry 6, run 1: its row was removed",
        ),
        (
            "UPDATE audit SET summary = 'ok' WHERE seq IN (3, 9)",
            "entry 3, run 1: the entry was altered",
        ),
        (
            "DELETE FROM audit WHERE seq = 3",
            "entry 4, run 1: the entry before",
        ),
        (
            "UPDATE definitions SET source = x'00'",
            "definition that it names was altered",
        ),
    ] {
        let world = World::with("post_commands: 'false'");
        for _ in 0..2 {
            _ = world.run("error");
        }
        world.apx("audit verify").code(0);
        world.database().execute(change, []).unwrap();
        world.apx("audit verify").code(1).says(words);
    }
}

#[test]
fn a_kept_head_shows_a_cut_tail() {
    let world = World::with("kind: shell\nspec: { command: seq 20000 }");
    world.run("ok");
    world.run("ok");
    let verify = format!(
        "audit verify --head {}",
        world.apx("audit head").stdout.trim()
    );
    world.apx(&verify).code(0);
    world
        .database()
        .execute_batch(
            "DELETE FROM audit WHERE run = 2; DELETE FROM steps WHERE run = 2; DELETE FROM runs \
             WHERE id = 2",
        )
        .unwrap();
    world.apx(&verify).code(1).says("not in the chain");
}

#[test]
fn audit_verify_names_a_changed_output_file() {
    let world = World::with("kind: shell\nspec: { command: seq 20000 }");
    let file = world.run("ok")["output_file"].as_str().unwrap().to_owned();
    world
        .file(file, "other")
        .apx("audit verify")
        .code(1)
        .says("run 1: the output");
}

#[test]
fn retention_prunes_behind_a_checkpoint_and_keeps_what_needs_a_person() {
    let world = World::with("post_commands: kill -9 $$");
    world.run("unknown");
    world.routine("job", "approval: true").run("waiting");
    for _ in 0..3 {
        _ = world.routine("job", "").run("ok");
    }
    for _ in 0..3 {
        _ = world.routine("job", "post_commands: 'false'").run("error");
    }
    let daemon = world.config("retention: { runs: 2 }").daemon();
    world.await_log("pruned 3 old runs");
    daemon.stop();
    assert_eq!(
        world.history("job").iter().map(id).collect::<Vec<_>>(),
        ["1", "2", "5", "7", "8"]
    );
    assert!(!world.home.join("state/runs/3").exists());
    world.apx("audit verify").code(0);
    world.ends("run approve 2", "ok");
    world
        .database()
        .execute_batch(
            "DELETE FROM audit WHERE run = 5; DELETE FROM steps WHERE run = 5; DELETE FROM runs \
             WHERE id = 5",
        )
        .unwrap();
    world
        .apx("audit verify")
        .code(1)
        .says("before this checkpoint");
}

#[test]
fn a_damaged_or_newer_database_is_refused_by_name_and_left_untouched() {
    type Harm = fn(Vec<u8>) -> Vec<u8>;
    let harms: [(Harm, &str); 4] = [
        (|_| b"not a database at all".repeat(100), "is damaged"),
        (|_| Vec::new(), "is damaged"),
        (|bytes| bytes[..6000].to_vec(), "is damaged"),
        (
            |bytes| [&bytes[..60], &99u32.to_be_bytes(), &bytes[64..]].concat(),
            "was written by a newer apx",
        ),
    ];
    for (harm, words) in harms {
        let world = World::with("post_commands: echo x >> log");
        world.run("ok");
        let path = world.home.join("state/apx.db");
        let harmed = harm(fs::read(&path).unwrap());
        fs::write(&path, &harmed).unwrap();
        for line in ["routine list", "routine run job", "daemon run", "doctor"] {
            world.apx(line).code(1).says(&format!("apx.db {words}"));
        }
        assert!(fs::read(&path).unwrap() == harmed && world.read("log") == "x\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_room_nothing_runs_unrecorded_and_the_daemon_recovers() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let receiver = Server::telegram();
    let world = World::with(&format!(
        "kind: shell\nschedule: every:1s\nspec: {{ command: 'curl -sd $APX_RUN_ID {}' }}",
        receiver.url
    ));
    let mut daemon = Process(
        world
            .program(APX)
            .args(["daemon", "run", "--project", "."])
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut log = std::io::BufRead::lines(std::io::BufReader::new(daemon.0.stderr.take().unwrap()))
        .map(Result::unwrap);
    // A limit on file size makes every write fail, as on a full disk.
    let limit = |current| {
        prlimit(
            Some(Pid::from_child(&daemon.0)),
            Resource::Fsize,
            Rlimit {
                current,
                maximum: None,
            },
        )
        .unwrap()
    };
    assert!(log.any(|line| line.contains("run 1: ok")));
    limit(Some(0));
    assert!(log.any(
        |line| line.contains("nothing is started until this is fixed") && line.contains("has room")
    ));
    let before = receiver.count();
    limit(None);
    assert!(log.any(|line| line.contains("the store works again")));
    eventually("runs to go on", || receiver.count() > before + 1);
    let (received, recorded) = (receiver.seen(), world.history("job"));
    assert!(received.iter().all(|seen| {
        received
            .iter()
            .filter(|other| other.text == seen.text)
            .count()
            == 1
            && recorded.iter().any(|run| id(run) == seen.text)
    }));
    world.apx("audit verify").code(0);
}

#[test]
fn twenty_commands_beside_a_busy_daemon_lose_nothing() {
    let world = World::new();
    for number in 0..20 {
        _ = world.routine(
            &format!("busy{number}"),
            "schedule: every:1s\npost_commands: 'true'",
        );
    }
    let _daemon = world.daemon();
    std::thread::scope(|scope| {
        for number in 0..20 {
            let line = "apx routine add new$N --kind heartbeat --schedule manual && apx routine \
                        run new$N && apx secret set S$N made-up-value && apx routine disable new$N";
            let world = &world;
            scope.spawn(move || _ = world.sh(&format!("N={number}; {line}")).code(0));
        }
    });
    let routines = world.json("routine list");
    assert_eq!(
        array(&routines)
            .iter()
            .filter(|row| row["state"] == "disabled" && row["last_run"]["status"] == "ok")
            .count(),
        20
    );
    assert_eq!(array(&world.json("secret list")).len(), 20);
    world.apx("audit verify").code(0);
}

#[test]
fn a_home_written_in_format_1_opens_whole() {
    let world = World::new();
    copy_tree(&repository("tests/data/home-v1"), &world.home);
    let expected: serde_json::Value =
        serde_json::from_str(&world.read(world.home.join("runs.json"))).unwrap();
    let found = world.json("run list --all -n 100");
    assert_eq!(array(&found).len(), array(&expected).len());
    for (found, expected) in array(&found).iter().zip(array(&expected)) {
        assert_eq!(&with_keys_of(found, expected), expected);
    }
    world.apx("audit verify").code(0);
    world.apx("routine check --project personal").code(0);
    assert_eq!(
        world.json("routine get ticking --project personal")["state"],
        "disabled"
    );
    contains(
        &world.json("routine memory show agent --project personal")["memory"],
        "a note",
    );
    let of = |routine: &str| {
        id(array(&found)
            .iter()
            .find(|run| run["routine"] == routine)
            .unwrap())
    };
    world.ends(&format!("run resolve {} --done", of("doubtful")), "ok");
    world.ends(&format!("run approve {}", of("gated")), "ok");
    assert_eq!(
        world.read(world.dir.path().join("user/delivered")),
        "after the doubt\nthe draft"
    );
    world.apx("audit verify").code(0);
}

#[test]
fn a_secret_in_a_commands_reply_is_caught() {
    let world = World::with("kind: exec_agent\nspec: { prompt: hi, model: 'cli:m' }");
    world
        .secrets("KEY=hunter2-long-value")
        .config("providers: { cli: { command: 'echo hunter2-long-value' } }");
    contains(
        &world.run("error")["error"],
        "holds the value of the secret KEY",
    );
}

#[test]
fn a_secret_is_masked_across_the_cut_of_an_error() {
    let model = Server::script([Answer::Raw(
        401,
        String::new(),
        "x".repeat(290) + "hunter2-long-value",
    )]);
    let world = World::new().model(&model);
    world.secrets("KEY=hunter2-long-value");
    assert!(
        !world
            .routine("job", "kind: exec_agent\nspec: { prompt: hi }")
            .run("error")
            .to_string()
            .contains("hunter2")
    );
}
