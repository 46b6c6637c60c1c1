//! Events as folders and senders really make them.

use crate::support::*;
use crate::triggers::{listening, signature};

const WATCHES: &str = "triggers: [{ file: inbox }]\npost_commands: 'cat $APX_TRIGGER_PAYLOAD_FILE \
                       >> log; echo >> log'";

fn await_beats(world: &World) {
    let beats = world.history("beat").len();
    world.await_runs("beat", "ok", beats + 2);
}

fn watching() -> (World, Process) {
    let world = World::with(WATCHES);
    world
        .routine("beat", "schedule: every:1s")
        .file("inbox/old", "1");
    world.apx("project add").code(0);
    let daemon = world.daemon();
    await_beats(&world);
    (world, daemon)
}

fn paths_until(world: &World, last: &str) -> Vec<String> {
    eventually(last, || world.read("log").contains(last));
    world
        .read("log")
        .split_whitespace()
        .map(Into::into)
        .collect()
}

#[test]
fn a_folder_that_was_away_or_had_its_permissions_changed_fires_nothing() {
    let (world, _daemon) = watching();
    world.sh("mv inbox away").code(0);
    eventually("the missing folder", || world.needs() == ["trigger"]);
    world.sh("mv away inbox; chmod -R g+r inbox").code(0);
    eventually("the folder", || world.needs().is_empty());
    await_beats(&world);
    world.file("inbox/new", "2");
    assert_eq!(paths_until(&world, "new"), ["inbox/new"]);
}

#[test]
fn a_download_fires_once_and_no_name_adds_a_path() {
    let (world, _daemon) = watching();
    world
        .file("inbox/a.pdf.part", "half")
        .file("inbox/x\n.env", "1");
    await_beats(&world);
    world.sh("mv inbox/a.pdf.part inbox/a.pdf").code(0);
    assert_eq!(paths_until(&world, "a.pdf"), ["inbox/a.pdf"]);
}

#[test]
fn a_large_folder_is_followed_too() {
    let (world, _daemon) = watching();
    world
        .sh("mkdir many; cd many; seq 1000 | xargs touch; mv ../many ../inbox/")
        .code(0);
    assert_eq!(paths_until(&world, "many/999").len(), 1000);
    await_beats(&world);
    world.file("inbox/many/late", "1");
    assert_eq!(paths_until(&world, "late").len(), 1001);
}

#[test]
fn webhooks_are_taken_as_github_and_gitlab_send_them() {
    let world = World::with(
        "triggers: [{ webhook: { secret: HOOK } }]\npost_commands: 'echo \"$APX_TRIGGER_EVENT \
         $APX_TRIGGER_PAYLOAD\" >> log'",
    );
    let (_daemon, address) = listening(world.secrets("HOOK=hook-secret"));
    let post = |headers: &[&str]| request(&address, "POST /hooks/project/job", headers, b"a=%7B").0;
    let signed = signature("hook-secret", b"a=%7B");
    assert_eq!(post(&[&signed, "x-github-event: ping"]), 200);
    assert_eq!(post(&["x-github-event: ping"]), 401);
    assert_eq!(post(&["x-gitlab-token: wrong"]), 401);
    for _ in 0..2 {
        assert_eq!(
            post(&[
                "x-gitlab-token: hook-secret",
                "x-gitlab-event: Push Hook",
                "webhook-id: 1"
            ]),
            202
        );
    }
    assert_eq!(post(&[&signed, "x-github-event: release"]), 202);
    world.await_runs("job", "ok", 2);
    assert_eq!(world.read("log"), "Push Hook a=%7B\nrelease a=%7B\n");
}

#[test]
fn a_command_sent_while_its_routine_was_disabled_never_runs() {
    let (telegram, updates) = Server::bot();
    let world = World::with(
        "triggers: [{ telegram: /deploy }]\npost_commands: echo $APX_TRIGGER_PAYLOAD >> log",
    )
    .telegram(&telegram);
    let command = |number: i64, text: &str, ago: i64| {
        let date = jiff::Timestamp::now().as_second() - ago;
        let message = serde_json::json!({ "message_id": number, "date": date, "chat": { "id": 42, "type": "private" }, "from": { "id": 42 }, "text": text });
        updates
            .lock()
            .unwrap()
            .push(serde_json::json!({ "update_id": number, "message": message }));
    };
    world.apx("routine disable job").code(0);
    command(1, "/deploy stale", 20 * 3600);
    let _daemon = world.daemon();
    world.apx("routine enable job").code(0);
    command(2, "/deploy fresh", -1);
    assert_eq!(world.await_file("log"), "fresh\n");
}

#[test]
fn a_trigger_that_can_never_fire_is_listed() {
    let world = World::with("triggers: [{ webhook: { secret: HOOK } }]");
    world.routine("files", "triggers: [{ file: 'inbx/*.md' }]");
    let (_daemon, _) = listening(&world);
    eventually("both", || world.needs() == ["trigger", "trigger"]);
    world
        .apx("status")
        .says("apx secret set HOOK")
        .says("the folder of `inbx/*.md` is not there");
    world.secrets("HOOK=hook-secret").file("inbx/a.md", "1");
    world.await_runs("files", "ok", 1);
    eventually("neither", || world.needs().is_empty());
}

#[test]
fn an_event_that_failed_stays_listed_though_a_later_one_goes_well() {
    let world = World::with(
        "triggers: [{ webhook: { secret: HOOK } }]\npost_commands: 'test $APX_TRIGGER_PAYLOAD = \
         good || test -e mended'",
    );
    let (_daemon, address) = listening(world.secrets("HOOK=hook-secret"));
    for body in ["first", "second", "good"] {
        let bearer = ["authorization: Bearer hook-secret"];
        request(
            &address,
            "POST /hooks/project/job",
            &bearer,
            body.as_bytes(),
        );
    }
    world.await_runs("job", "ok", 1);
    assert_eq!(world.needs(), ["failed", "failed"]);
    world.apx("run cancel 2");
    world.apx("status").says("apx run retry 1");
    world.file("mended", "").ends("run retry 1", "ok");
    assert!(world.needs().is_empty());
}

#[test]
fn files_that_arrive_while_failures_have_stopped_the_routine_wait_for_it() {
    let world = World::with(&format!(
        "{WATCHES}\npause_after: 1\npre_commands: test -e mended\nskip_prompt_on: signal\nverify: \
         'true'"
    ));
    world
        .routine("beat", "schedule: every:1s")
        .file("inbox/old", "1");
    let _daemon = world.daemon();
    await_beats(&world);
    world.file("inbox/first", "1").await_runs("job", "error", 1);
    world.file("inbox/second", "1").file("mended", "");
    await_beats(&world);
    world.apx("routine enable job").code(0);
    assert_eq!(paths_until(&world, "second"), ["inbox/second"]);
}
