//! What only store format 2 could hold: a workspace, a hold, items, messages in the outbox, a
//! backup, and runs in flight of routines that are no longer valid.

use crate::support::*;
use serde_json::Value;

const HOME: &str = "tests/data/home-v2-more.tar.gz";
/// Where that home was written. A hold and a workspace name their folders.
const WRITTEN_IN: &str = "/tmp/apx-fixture";

const OLD_CONFIG: &str = "telegram: { channels: { ops: { chat_id: '7' } } }\n";
const NEW_CONFIG: &str = "channels: { ops: { type: telegram, chat_id: '7' } }\n";

const ROUTINES: &[(&str, &str)] = &[
    (
        "workspace",
        "kind: super_agent\ncwd: code\napproval: { expires: 30000d }\nspec: { prompt: p, \
         workspace: \
         true, runtime: { command: 'echo mended > a; echo done' } }\npost_commands: cat a >> \
         $HOME/workspace.log",
    ),
    (
        "held",
        "kind: super_agent\ncwd: guarded\nspec: { prompt: p, protect: [guarded/test], runtime: { \
         command: \
         'echo spoilt > test; echo done' } }",
    ),
    (
        "refused",
        "schedule: '*/90 * * * *'\nenabled: false\nfor_each: inbox/*.txt\napproval:\n\
         post_commands:\n- test -e mended\n- echo {{item}}\n  folded >> refused.log\n- false | \
         true; false; echo lenient >> refused.log",
    ),
    (
        "bare-send",
        "spec: { message: by a bare send }\npost_commands: apx send --to=telegram:ops",
    ),
    (
        "script",
        "post_commands: echo ran >> script.log; apx telegram send --channel ops 'by a script'; \
         true",
    ),
    (
        "items",
        "items: { from: cat list, key: id, limit: 2 }\npost_commands: echo \"$APX_ITEMS\" >> \
         items.log",
    ),
    (
        "page",
        "pre_commands: echo the page\nskip_prompt_on: unchanged\npost_commands: echo sent >> \
         page.log; test -e mended",
    ),
    (
        "in-place",
        "kind: super_agent\ncwd: notes\napproval: { expires: 30000d }\nspec: { prompt: p, \
         workspace: false, runtime: { command: 'echo more >> a; echo done' } }\npost_commands: cat a >> $HOME/in-place.log",
    ),
];

const LIST: &str = "{\"id\":12.0}\n{\"id\":\"acme-corp/1\"}\n{\"id\":\"waits\"}\n";

/// A world whose commands mean the personal project, and run in apx's own home.
fn personal(telegram: &Server, home: Option<&str>) -> World {
    let mut world = World::new().telegram(telegram);
    if let Some(home) = home {
        world.home = home.into();
    }
    world.project = world.home.join("user");
    std::fs::create_dir_all(&world.project).unwrap();
    world.set("HOME", world.project.clone().display());
    world
}

#[test]
#[ignore = "writes a fixture with a released binary; tests/data/README.md has its command"]
fn write_the_rest_of_format_2() {
    let telegram = Server::new(|_, _| refused(403, "Forbidden", Value::Null));
    let mut world = personal(&telegram, Some(WRITTEN_IN));
    world.binary = released_binary();
    world.config(OLD_CONFIG).secrets("ORG=acme-corp\n");
    world
        .file("code/a", "broken\n")
        .file("guarded/test", "sound\n");
    world.file("list", LIST).file("notes/a", "");
    for (name, yaml) in ROUTINES {
        let mut yaml = format!("{yaml}\n");
        for (key, value) in [("kind:", "heartbeat"), ("schedule:", "manual")] {
            if !yaml.contains(key) {
                yaml += &format!("{key} {value}\n");
            }
        }
        world.file(format!("../routines/{name}.yaml"), yaml);
        let status = match *name {
            "workspace" | "in-place" => "waiting",
            "items" => "ok",
            _ => "error",
        };
        world.ends(&format!("routine run {name}"), status);
    }
    world.apx("backup backup.tar").code(0);
    let pack = format!(
        "cd $APX_HOME && rm -r state/bin && tar czf {} --owner 0 --group 0 . && rm -r {WRITTEN_IN}",
        repository(HOME).display()
    );
    world.sh(&pack).code(0);
}

/// The stored home, with its Telegram channel moved as CHANGELOG.md says.
fn upgraded(telegram: &Server) -> World {
    let world = personal(telegram, None);
    let unpack = format!(
        "cd $APX_HOME && tar xzf {} --no-same-owner && grep -rIl {WRITTEN_IN} state/holds \
         state/workspaces | xargs sed -i.old \"s|{WRITTEN_IN}|$APX_HOME|g\"",
        repository(HOME).display()
    );
    world.sh(&unpack).code(0);
    // Or the folder would pass for a part of whatever repository the tests are built in.
    world.sh("git init -q code").code(0);
    world.config(NEW_CONFIG);
    world
}

fn last_id(world: &World, routine: &str) -> String {
    let run = ROUTINES.iter().position(|(name, _)| *name == routine);
    let id = (run.unwrap() + 1).to_string();
    assert_eq!(world.json(&format!("run show {id}"))["routine"], routine);
    id
}

#[test]
fn a_workspace_that_waits_is_delivered_once() {
    let world = upgraded(&Server::telegram());
    let run = last_id(&world, "workspace");
    world.apx(&format!("run diff {run}")).says("+mended");
    world.ends(&format!("run approve {run}"), "ok");
    world.ends(&format!("run retry {run}"), "ok");
    assert_eq!(world.read("workspace.log"), "mended\n");
    world.apx("audit verify").code(0);
}

#[test]
fn a_hold_stops_its_routine_as_a_problem_unless_the_file_is_back() {
    let world = upgraded(&Server::telegram());
    world
        .apx("status")
        .says("changed protected files: guarded/test")
        .says("apx routine enable held");
    world.apx("routine enable held").code(0);
    assert!(!world.needs().contains(&"paused".into()));

    let world = upgraded(&Server::telegram());
    assert!(
        !world
            .file("guarded/test", "sound\n")
            .needs()
            .contains(&"paused".into())
    );
}

#[test]
fn work_that_an_agent_did_in_place_is_delivered_once_and_not_done_again() {
    let world = upgraded(&Server::telegram());
    world.ends(
        &format!("run approve {}", last_id(&world, "in-place")),
        "ok",
    );
    assert_eq!(world.read("in-place.log"), "more\n");

    let world = upgraded(&Server::telegram());
    let run = world.ends(
        &format!("run reject {} --redraft again", last_id(&world, "in-place")),
        "error",
    );
    contains(&run["error"], "start a new run");
    assert_eq!(world.read("notes/a"), "more\n");
}

#[test]
fn a_run_of_a_routine_that_is_now_refused_goes_on_as_it_began() {
    let world = upgraded(&Server::telegram());
    let run = last_id(&world, "refused");
    world.file("mended", "");
    world.ends(&format!("run retry {run}"), "ok");
    assert_eq!(world.read("refused.log"), "{{item}} folded\nlenient\n");
}

#[test]
fn messages_for_a_named_telegram_chat_go_out_once() {
    let telegram = Server::telegram();
    let world = upgraded(&telegram);
    for routine in ["bare-send", "script"] {
        let run = last_id(&world, routine);
        world.ends(&format!("run retry {run}"), "ok");
        world.ends(&format!("run retry {run}"), "ok");
    }
    assert_eq!(telegram.texts(), ["by a bare send", "by a script"]);
    for message in telegram.bodies("sendMessage") {
        assert_eq!(message["chat_id"], "7");
    }
    assert_eq!(world.read("script.log"), "ran\n");
}

#[test]
fn done_items_stay_done_and_the_one_that_waited_is_worked_on() {
    let world = upgraded(&Server::telegram());
    let before = world.read("items.log");
    world.ends("routine run items", "ok");
    world.ends("routine run items", "skipped");
    assert_eq!(world.read("items.log"), before + "{\"id\":\"waits\"}\n");
}

#[test]
fn a_page_whose_delivery_failed_is_not_sent_again_and_stays_listed() {
    let world = upgraded(&Server::telegram());
    world.file("mended", "").ends("routine run page", "skipped");
    assert_eq!(world.read("page.log"), "sent\n");
    world
        .apx("status")
        .says(&format!("apx run retry {}", last_id(&world, "page")));
}

#[test]
fn a_backup_restores_whole() {
    let telegram = Server::telegram();
    let old = upgraded(&telegram);
    let new = personal(&telegram, None);
    let backup = old.project.join("backup.tar");
    new.args(&["restore", backup.to_str().unwrap()]).code(0);
    new.config(NEW_CONFIG).secrets("ORG=acme-corp\n");
    new.apx("audit verify").code(0);
    contains(
        new.json("status"),
        "changed protected files: guarded/test; look at them",
    );

    assert_eq!(array(&new.json("run list --all")).len(), ROUTINES.len());
    new.file("list", LIST).ends("routine run items", "ok");
    assert_eq!(new.read("items.log"), "{\"id\":\"waits\"}\n");
}

#[test]
fn all_that_was_listed_is_a_problem_and_gets_no_second_alert() {
    let telegram = Server::telegram();
    let world = upgraded(&telegram);
    world.file(
        "../routines/beat.yaml",
        "kind: heartbeat\nschedule: every:1s",
    );
    let _daemon = world.spawn("daemon run");
    world.await_runs("beat", "ok", 7);
    let status = world.json("status");
    let line = |need: &Value| format!("{} {}", need["kind"], need["routine"]).replace('"', "");
    assert_eq!(
        array(&status["needs_you"])
            .iter()
            .map(line)
            .collect::<Vec<_>>(),
        [
            "waiting in-place",
            "waiting workspace",
            "paused held",
            "failed bare-send",
            "failed held",
            "failed page",
            "failed refused",
            "failed script",
            "invalid in-place",
            "invalid refused"
        ]
    );
    assert_eq!(telegram.count(), 0);
    assert_eq!(world.json("sent --to ops")[0]["text"], "by a script");
}
