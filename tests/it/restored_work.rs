//! What a backup still had to do may have been done since, so none of it goes on unasked.

use crate::support::*;

const RESTORE: &str = "rm -r $APX_HOME/state && apx restore b.tar";

#[test]
fn a_restored_draft_is_asked_about_again() {
    let old = World::with("items: { from: echo a }\napproval: true\npost_commands: echo x >> done");
    old.apx("project add").code(0);
    old.run("waiting");
    old.sh("apx backup b.tar && rm -r $APX_HOME/state && apx restore b.tar")
        .code(0);
    assert_eq!(old.needs(), ["unknown"]);
    old.ends("run resolve 1 --not-done", "waiting");
    old.ends("run approve 1", "ok");
    assert_eq!(old.read("done"), "x\n");
}

#[test]
fn a_restored_failure_is_not_retried_until_a_person_has_looked() {
    for (verdict, delivered) in [("--done", "x\n"), ("--not-done", "x\nx\n")] {
        let world = World::with("post_commands: test -e up && echo x >> done");
        world.apx("project add").code(0);
        world.run("error");
        world.apx("backup b.tar").code(0);
        world.file("up", "").ends("run retry 1", "ok");
        world.sh(RESTORE).code(0);
        assert_eq!(world.needs(), ["unknown"]);
        world.apx("run retry 1").says("apx run resolve 1");
        assert_eq!(world.read("done"), "x\n");
        world.ends(&format!("run resolve 1 {verdict}"), "ok");
        assert_eq!(world.read("done"), delivered);
        assert!(world.needs().is_empty());
    }
}

#[test]
fn a_restored_doubt_asks_first_whether_the_whole_run_was_finished() {
    for (verdicts, delivered) in [(&["--done"][..], ""), (&["--not-done", "--done"], "x\n")] {
        let world = World::with("post_commands: ['kill -9 $$', echo x >> done]");
        world.apx("project add").code(0);
        world.run("unknown");
        world.apx("backup b.tar").code(0);
        world.sh(RESTORE).code(0);
        world.apx("status").says("may have been finished since");
        for verdict in verdicts {
            assert_eq!(world.needs(), ["unknown"]);
            world.apx(&format!("run resolve 1 {verdict}"));
        }
        assert_eq!(world.read("done"), delivered);
        assert!(world.needs().is_empty());
    }
}

#[test]
fn after_a_restore_no_run_is_started_for_work_that_the_old_home_may_have_done() {
    for routine in [
        "schedule: once:2020-01-01T09:00",
        "items: { from: seq 2, limit: 1 }",
    ] {
        let world = World::with(&format!("{routine}\npost_commands: echo x >> done"));
        world.apx("project add").code(0);
        if routine.starts_with("items") {
            world.run("ok");
        }
        let before = world.read("done");
        world.apx("backup b.tar").code(0);
        world.sh(RESTORE).code(0);
        let _daemon = world.daemon();
        eventually("the doubt", || world.needs() == ["unknown"]);
        world.apx("status").says("may have done that work");
        world.apx("resume");
        world.apx("run retry --routine job").code(3);
        assert_eq!(world.read("done"), before);
        world.apx("run cancel --routine job").code(0);
    }
}

#[test]
fn a_file_that_came_after_the_backup_is_named_and_runs_once_it_is_touched() {
    let world = World::with(
        "triggers: [{ file: 'in/*' }]\npost_commands: cat $APX_TRIGGER_PAYLOAD >> done",
    );
    world.file("in/old", "old\n");
    let daemon = world.daemon();
    world.await_watch();
    daemon.stop();
    world.apx("backup b.tar").code(0);
    world.file("in/new", "new\n").sh(RESTORE).code(0);
    let _daemon = world.daemon();
    eventually("the doubt", || {
        world.apx("status").stdout.contains("in/new")
    });
    assert_eq!(world.read("done"), "");
    world.sh("touch in/new").code(0);
    eventually("its run", || world.read("done") == "new\n");
    world.apx("run cancel --routine job").code(0);
}

#[test]
fn an_empty_watched_folder_works_after_a_restore_on_another_disk() {
    let world = World::with(
        "triggers: [{ file: 'in/*' }]\npost_commands: cat $APX_TRIGGER_PAYLOAD >> done",
    );
    world.sh("mkdir in").code(0);
    let daemon = world.daemon();
    world.await_watch();
    daemon.stop();
    let another_disk = "UPDATE meta SET value = json_set(value, '$.devices[0]', 1)
                        WHERE key LIKE 'files.%'";
    assert_eq!(world.database().execute(another_disk, []), Ok(1));
    world.apx("backup b.tar").code(0);
    world.sh(RESTORE).code(0);
    let _daemon = world.daemon();
    eventually("the first look", || {
        let marked = "SELECT count(*) FROM meta WHERE value LIKE '%is_restored%'";
        world.database().query_row(marked, [], |row| row.get(0)) == Ok(0)
    });
    world.file("in/new", "new\n");
    eventually("its run", || world.read("done") == "new\n");
    assert!(world.needs().is_empty());
}
