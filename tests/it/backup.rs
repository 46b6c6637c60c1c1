//! `apx backup` and `apx restore`.

use crate::support::*;
use std::collections::HashSet;

/// From here on, commands use a home that does not exist yet.
fn move_to_new_home(world: &mut World) {
    world.home = world.dir.path().join("new-home");
}

#[test]
fn a_backup_taken_under_load_verifies_and_repeats_no_slot() {
    let mut world = World::new();
    for number in 0..6 {
        let yaml = "schedule: every:1s\ncatch_up: always\npre_commands: seq 9000\npost_commands: \
                    'echo $APX_ROUTINE@$APX_SCHEDULED_FOR >> log; sleep 0.3'";
        world.routine(&format!("job{number}"), yaml);
    }
    world.apx("project add").code(0);
    let daemon = world.daemon();
    let delivered = |world: &World| world.read("log").lines().count();
    eventually("some load", || delivered(&world) >= 12);
    world.apx("backup all.tar").code(0);
    let at_backup = delivered(&world);
    eventually("later deliveries", || delivered(&world) >= at_backup + 12);
    daemon.stop();

    move_to_new_home(&mut world);
    world.apx("restore all.tar").code(0);
    world.apx("audit verify").code(0);
    world.apx("run logs 1").says("8999");
    let before = delivered(&world);
    let daemon = world.daemon();
    eventually("the new home's runs", || delivered(&world) >= before + 12);
    daemon.stop();
    let log = world.read("log");
    assert_eq!(
        log.lines().collect::<HashSet<_>>().len(),
        log.lines().count(),
        "{log}"
    );
    world.apx("audit verify").code(0);
}

#[test]
fn what_a_backup_had_not_finished_comes_back_unknown_and_old_files_are_no_event() {
    let mut world = World::with("approval: true\npost_commands: echo x >> log");
    world
        .routine("watch", "triggers: [{ file: 'in/*' }]")
        .file("in/first", "1");
    world.routine("beat", "schedule: every:1s");
    let daemon = world.daemon();
    let waiting = world.run("waiting");
    world.await_runs("beat", "ok", 2);
    world.apx("backup all.tar").code(0);
    world.ends(&format!("run approve {}", id(&waiting)), "ok");
    world.file("in/second", "2").await_runs("watch", "ok", 1);
    daemon.stop();

    move_to_new_home(&mut world);
    world.apx("restore all.tar").code(0);
    assert_eq!(world.history("job")[0]["status"], "unknown");
    assert_ne!(world.apx(&format!("run approve {}", id(&waiting))).code, 0);
    let beats = world.history("beat").len();
    let _daemon = world.daemon();
    world.await_runs("beat", "ok", beats + 2);
    assert!(world.history("watch").is_empty());
    world.file("in/third", "3").await_runs("watch", "ok", 1);
    assert_eq!(world.read("log"), "x\n");
}

#[test]
fn secrets_are_in_a_backup_only_when_asked_for() {
    let world = World::with("pre_commands: echo $KEY");
    world.secrets("KEY=made-up-secret").run("ok");
    world.apx("backup plain.tar").code(0);
    world.apx("backup whole.tar --secrets").code(0);
    assert!(!world.read("plain.tar").contains("made-up-secret"));
    assert!(world.read("whole.tar").contains("made-up-secret"));
    world.file("notes", "mine").apx("backup notes").code(2);
    assert_eq!(world.read("notes"), "mine");
}

fn backed_up() -> World {
    let world = World::with("");
    world.run("ok");
    world.apx("backup all.tar").code(0);
    world
}

#[test]
fn a_restore_into_a_home_in_use_is_refused() {
    let world = backed_up();
    world.run("ok");
    world.apx("restore all.tar").code(1).says("in use");
    assert_eq!(world.history("job").len(), 2);
}

#[test]
fn a_spoilt_backup_is_refused_before_anything_changes() {
    let mut world = backed_up();
    let whole = std::fs::read(world.project.join("all.tar")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    world
        .file("cut.tar", &whole[..whole.len() / 2])
        .file("flipped.tar", flipped)
        .file("empty.tar", "");
    world.sh("tar -cf foreign.tar routines").code(0);
    move_to_new_home(&mut world);
    for name in ["cut", "flipped", "empty", "foreign"] {
        world
            .apx(&format!("restore {name}.tar"))
            .code(2)
            .says("nothing was changed");
        assert!(!world.home.exists(), "{name}");
    }
}

#[test]
fn a_link_in_a_runs_folder_brings_no_secret_into_a_backup() {
    let world = World::with(
        "pre_commands: cd $APX_RUN_DIR; ln -s $APX_HOME/secrets.env; date > note; exit 1",
    );
    world.secrets("KEY=made-up-value\n").run("error");
    world.apx("backup all.tar").code(0);
    let backup = world.read("all.tar");
    contains(&backup, "work/note");
    assert!(!backup.contains("made-up-value"));
}

#[test]
fn a_failed_run_with_no_open_problem_needs_force_after_a_restore() {
    let mut world = World::with("post_commands: ['test -e go', 'echo x >> log']");
    world.run("error");
    world.run("error");
    world.apx("backup all.tar").code(0);
    world.file("go", "").ends("run retry 1", "ok");

    move_to_new_home(&mut world);
    world.apx("restore all.tar").code(0);
    world.apx("run retry 1").code(1).says("from a backup");
    assert_eq!(world.read("log"), "x\n");
    world.ends("run retry 1 --force", "ok");
}
