//! Files and folders that are edited, renamed, moved or removed under apx.

use crate::support::*;
use crate::triggers::listening;
use std::fs;

const HOOKED: &str = "triggers: { webhook: { secret: HOOK } }\npost_commands: cat >> log\nspec: { \
                      message: '{{trigger.payload}}' }";

fn post_hook(address: &str, body: &str) {
    let bearer = "authorization: Bearer hook-secret";
    assert_eq!(
        request(
            address,
            "POST /hooks/project/job",
            &[bearer],
            body.as_bytes()
        )
        .0,
        202
    );
}

#[test]
fn an_event_reads_the_file_as_it_is_now() {
    let world = World::with(HOOKED);
    let (_daemon, address) = listening(world.secrets("HOOK=hook-secret"));
    world.routine("job", &format!("{HOOKED}\napproval: true"));
    post_hook(&address, "a");
    let has_stopped =
        |run: &&serde_json::Value| run["status"] == "ok" || run["status"] == "waiting";
    let run = until("the run", || {
        world.history("job").iter().find(has_stopped).cloned()
    });
    assert!(run["status"] == "waiting" && !world.has("log"));
}

#[test]
fn an_event_that_waited_its_turn_reads_the_file_again() {
    let gate = "pre_commands: 'echo x > begun; until test -e go; do sleep 0.05; done'";
    let world = World::with(&format!("{HOOKED}\n{gate}"));
    let (_daemon, address) = listening(world.secrets("HOOK=hook-secret"));
    post_hook(&address, "a");
    world.await_file("begun");
    post_hook(&address, "b");
    world
        .routine("job", &format!("{HOOKED}\napproval: true"))
        .file("go", "");
    eventually("both runs", || {
        world.history("job")[1]["steps"]
            .to_string()
            .contains("handler")
    });
    assert_eq!(world.await_runs("job", "waiting", 1)[0]["output"], "b");
    assert_eq!(world.read("log"), "a");
}

#[test]
fn drafts_for_different_events_do_not_supersede_each_other() {
    let world = World::with(&format!("{HOOKED}\napproval: true"));
    world.secrets("HOOK=hook-secret");
    for payload in ["a", "b"] {
        world.ends(&format!("routine run job --payload {payload}"), "waiting");
    }
    world.ends("run approve 1", "ok");
    world.ends("run approve 2", "ok");
    assert_eq!(world.read("log"), "ab");
}

#[test]
fn looking_at_a_folder_of_the_same_name_changes_nothing_and_a_run_keeps_its_own() {
    let world = World::with("approval: true\npost_commands: pwd > delivered");
    world.apx("project add").code(0);
    world.run("waiting");
    let projects = || world.sh("cd / && apx project list --json").json()[1].clone();
    let before = projects();
    world
        .sh("cd .. && mkdir other && cp -R project other/ && mv project away")
        .code(0);
    let root = world.project.parent().unwrap();
    let in_other = |line: &str| {
        let mut apx = world.program(&world.binary);
        Out::from(
            apx.current_dir(root.join("other/project"))
                .args(line.split(' '))
                .output()
                .unwrap(),
        )
    };
    in_other("routine list").code(0);
    in_other("run approve 1").code(1).says("does not exist");
    assert!(!root.join("other/project/delivered").exists());
    fs::rename(root.join("away"), &world.project).unwrap();
    assert_eq!(projects(), before);
    world.ends("run retry 1", "ok");
    assert!(world.has("delivered"));
}

#[test]
fn a_moved_project_takes_its_runs_along_when_it_is_added_by_name() {
    let mut world = World::with("approval: true\npost_commands: pwd > delivered");
    world.apx("project add").code(0);
    world.run("waiting");
    let moved = world.project.with_file_name("moved");
    fs::rename(&world.project, &moved).unwrap();
    world.project = moved;
    world.apx("project add --name project").code(0);
    world.ends("run approve 1", "ok");
    contains(world.read("delivered"), "/moved");
}

fn rename_file(world: &World, from: &str, to: &str) {
    world
        .sh(&format!("cd routines && mv {from}.yaml {to}.yaml"))
        .code(0);
}

#[test]
fn a_renamed_file_keeps_its_state() {
    let once = format!(
        "schedule: 'once:{}'\npost_commands: echo x >> log",
        jiff::Timestamp::now()
    );
    let world = World::with(&once);
    world.routine("off", "schedule: every:1s\npost_commands: touch ran");
    world.apx("routine disable off").code(0);
    world.apx("routine memory add job a note").code(0);
    let daemon = world.daemon();
    world.await_runs("job", "ok", 1);
    daemon.stop();
    rename_file(&world, "job", "task");
    // As a checkout does it: a new file with the same content.
    world
        .sh("cd routines && cp off.yaml still-off.yaml && rm off.yaml")
        .code(0);
    assert_eq!(world.json("routine get still-off")["state"], "disabled");

    world.routine("clock", "schedule: every:1s");
    let _daemon = world.daemon();
    world.await_runs("clock", "ok", 2);
    assert_eq!((&*world.read("log"), world.has("ran")), ("x\n", false));
    assert_eq!(world.history("task").len(), 1);
    world.apx("routine memory show task").says("a note");
    world.apx("audit verify").code(0);
}

#[test]
fn routine_rename_moves_the_file_and_its_state() {
    let world = World::with("approval: true\npost_commands: echo $APX_ROUTINE >> log");
    world
        .routine("taken", "triggers: { after: job }")
        .run("waiting");
    world.apx("routine disable job").code(0);
    world
        .apx("routine rename job taken")
        .code(2)
        .says("taken.yaml exists");
    world
        .apx("routine rename job task")
        .code(0)
        .says("taken runs `after: job`");
    assert!(world.has("routines/task.yaml") && !world.has("routines/job.yaml"));
    assert_eq!(world.json("routine get task")["state"], "disabled");
    world.ends("run approve 1", "ok");
    assert_eq!(world.read("log"), "task\n");
    world.apx("audit verify").code(0);
}

#[test]
fn a_file_that_cannot_be_copied_is_not_removed() {
    let world = World::new();
    std::os::unix::fs::symlink("/nowhere/job.yaml", world.project.join("routines/job.yaml"))
        .unwrap();
    world
        .apx("routine remove job")
        .code(1)
        .says("nothing was changed");
    assert!(world.project.join("routines/job.yaml").is_symlink());
}

#[test]
fn a_new_history_gets_fresh_run_folders() {
    let world =
        World::with("post_commands: 'ls \"$APX_RUN_DIR\" >> log; touch \"$APX_RUN_DIR/old\"'");
    world.run("ok");
    world.sh("mv $APX_HOME/state/apx.db damaged.db").code(0);
    assert_eq!(id(&world.run("ok")), "1");
    assert_eq!(world.read("log"), "");
    world
        .sh("ls $APX_HOME/state/runs/1.before-*/work")
        .says("old");
}

const FOLLOWER: &str =
    "triggers: { after: job }\npost_commands: echo \"$APX_TRIGGER_PAYLOAD\" >> log";

/// A leader that the daemon runs once, and that does `edit` to the files just before it ends.
fn leader_that(edit: &str) -> World {
    let world = World::with(&format!(
        "schedule: 'once:{}'\nspec: {{ message: news }}\npost_commands: '{edit}'",
        jiff::Timestamp::now()
    ));
    world.routine("follower", FOLLOWER);
    world
}

#[test]
fn a_follower_whose_file_is_away_for_a_moment_still_runs() {
    let world = leader_that("mv routines/follower.yaml away; apx daemon reload; sleep 0.5");
    let _daemon = world.daemon();
    world.await_runs("job", "ok", 1);
    assert_eq!(world.history("follower").len(), 1);
    world
        .sh("mv away routines/follower.yaml; apx daemon reload")
        .code(0);
    assert_eq!(world.await_file("log"), "news\n");
}

#[test]
fn a_follower_saved_just_before_its_leader_ends_runs() {
    let world = leader_that("sleep 0.3; cp routines/follower.yaml routines/new.yaml");
    let _daemon = world.daemon();
    world.await_runs("job", "ok", 1);
    assert_eq!(world.history("new").len(), 1);
    world.await_runs("new", "ok", 1);
}

#[test]
fn an_event_for_an_invalid_follower_is_kept() {
    for by_hand in [false, true] {
        let world = leader_that("true");
        world.routine("follower", &format!("{FOLLOWER}\ntypo: 1"));
        let _daemon = (!by_hand).then(|| world.daemon());
        if by_hand {
            world.run("ok");
        }
        world.await_runs("job", "ok", 1);
        let kept = &world.history("follower")[0];
        contains(&kept["error"], "file is invalid");
        world.routine("follower", FOLLOWER);
        world.ends(&format!("run retry {} --current", id(kept)), "ok");
        assert_eq!(world.read("log"), "news\n");
    }
}

#[test]
fn a_follower_is_remembered_when_its_text_no_longer_shows_it() {
    let world = World::with("");
    world.routine("follower", FOLLOWER).daemon().stop();
    world
        .file("routines/follower.yaml", "triggers: { aftr: job }")
        .run("ok");
    assert_eq!(world.history("follower")[0]["status"], "error");
}

#[test]
fn a_renamed_routine_gets_the_files_that_came_meanwhile() {
    let world =
        World::with("triggers: { file: in }\npost_commands: echo $APX_TRIGGER_PAYLOAD >> log");
    let daemon = world.daemon();
    let sql = "SELECT 1 FROM meta WHERE key LIKE 'files.%'";
    eventually("a first look", || {
        world.database().query_row(sql, [], |_| Ok(())).is_ok()
    });
    daemon.stop();
    rename_file(world.file("in/a", "x"), "job", "task");
    let _daemon = world.daemon();
    assert_eq!(world.await_file("log"), "in/a\n");
}
