//! Each item once: `items`, `for_each`, and the long form of file triggers.

use crate::support::*;
use serde_json::json;

fn listing(options: &str, rest: &str) -> World {
    let world = World::with(&format!("items: {{ from: cat list, {options} }}\n{rest}"));
    world.file("list", "a\nb\n");
    world
}

fn keys(world: &World) -> String {
    let listed = world.json("routine items job");
    let mut words: Vec<String> = array(&listed)
        .iter()
        .map(|item| format!("{}:{}", item["key"], item["status"]).replace('"', ""))
        .collect();
    words.sort();
    words.join(" ")
}

const DELIVER: &str = "post_commands: echo $APX_ITEMS >> log";

#[test]
fn only_what_is_new_is_worked_on_oldest_first_even_once_it_is_no_longer_listed() {
    let world = listing(
        "limit: 2",
        &format!("pre_commands: echo x >> pre\n{DELIVER}"),
    );
    world.file("list", "a\nb\na\nc\n").run("ok");
    world.file("list", "d\nb\n").run("ok");
    world.run("skipped");
    assert_eq!(
        (&*world.read("log"), &*world.read("pre")),
        ("a b\nc d\n", "x\nx\n")
    );
    world.apx("routine items job --forget b").code(0);
    world.apx("routine rename job renamed").code(0);
    world.ends("routine run renamed", "ok");
    assert!(world.read("log").ends_with("c d\nb\n"));
    world.apx("audit verify").code(0);
}

#[test]
fn a_failure_before_any_effect_frees_the_keys_until_the_third() {
    let world = listing("", &format!("pre_commands: test -e mended\n{DELIVER}"));
    world.run("error");
    world.run("error");
    world.apx("run retry 1").code(1).says("gone to a later run");
    world.run("error");
    world.run("skipped");
    assert_eq!(
        (&*keys(&world), world.needs()),
        ("a:set_aside b:set_aside", vec!["items".into()])
    );
    world
        .file("mended", "")
        .apx("routine items job --retry")
        .code(0);
    world.run("ok");
    assert_eq!((&*world.read("log"), world.needs().len()), ("a b\n", 0));
}

#[test]
fn a_run_that_may_have_had_an_effect_holds_its_keys_and_its_place_in_status() {
    for (post, status, need) in [
        ("exit 1", "error", "failed"),
        ("kill -9 $$", "unknown", "unknown"),
    ] {
        let world = listing(
            "",
            &format!("post_commands: 'echo $APX_ITEMS >> log; test -e mended || {post}'"),
        );
        world.run(status);
        world.file("mended", "").file("list", "a\nb\nc").run("ok");
        assert_eq!(
            (&*keys(&world), world.needs()),
            ("a:held b:held c:done", vec![need.into()])
        );
        world
            .apx("routine items job --forget a")
            .code(1)
            .says("run 1 holds");
        world.config("retention: { runs: 1 }").run("skipped");
        world.run("skipped");
        let _daemon = world.daemon();
        world.await_log("pruned");
        world.apx("run cancel 1").code(0);
        world.run("skipped");
        assert_eq!(
            (&*keys(&world), &*world.read("log"), world.needs().len()),
            ("a:done b:done c:done", "a b\nc\n", 0)
        );
    }
}

#[test]
fn each_ending_gives_the_keys_their_fate() {
    let refusing = Server::script([refused(403, "Forbidden", json!({}))]);
    for (rest, status, then, fate) in [
        ("pre_commands: echo APX_SKIP", "skipped", "", "done"),
        (
            "pre_commands: 'false'\nskip_prompt_on: pre_failure",
            "skipped",
            "",
            "new",
        ),
        ("approval: true", "waiting", "", "held"),
        ("approval: true", "waiting", "run reject 1", "done"),
        ("approval: true", "waiting", "run cancel 1", "new"),
        ("post_commands: apx send", "error", "", "new"),
    ] {
        let world = listing("", rest).telegram(&refusing);
        world.run(status);
        world.apx(if then.is_empty() { "status" } else { then });
        assert_eq!(keys(&world), format!("a:{fate} b:{fate}"), "{rest} {then}");
    }
}

#[test]
fn a_bad_listing_fails_by_its_line_and_marks_nothing() {
    let world = listing("key: id, first_run: skip", DELIVER);
    contains(
        &world
            .file("list", "{\"id\": 1}\n{\"title\": 2}")
            .run("error")["error"],
        "line 2 has no key",
    );
    world.sh("rm list");
    contains(&world.run("error")["error"], "items exited with 1");
    assert_eq!(keys(&world), "");
    world.file("list", "").run("skipped");
    world.file("list", "[{\"id\": 1}]").run("ok");
}

#[test]
fn a_skipped_first_run_marks_what_is_listed_as_done() {
    let world = listing("first_run: skip", DELIVER);
    world.run("skipped");
    assert_eq!(keys(&world), "a:done b:done");
}

#[test]
fn each_item_gets_a_run_whose_failure_stops_no_other_and_whose_fields_are_data() {
    let world = listing(
        "key: id, run: each",
        "spec: { message: '{{item.text}}' }\nverify: test $APX_ITEM_KEY != 2 -o -e \
         mended\npost_commands: cat >> log",
    );
    let lines = [1, 2, 3]
        .map(|id| json!({ "id": id, "text": format!("$(touch x){{{{date}}}}{id} ") }).to_string());
    let worst = world.file("list", lines.join("\n")).run("error");
    assert_eq!(
        (&worst["item"], array(&worst["runs"]).len()),
        (&json!("2"), 3)
    );
    assert_eq!(
        world.read("log"),
        "$(touch x){{date}}1 $(touch x){{date}}3 "
    );
    world.apx("status").code(3).says("failed for 2");
    world.file("mended", "").ends("run retry 2", "ok");
    world.run("skipped");
    assert_eq!((world.needs().len(), world.has("x")), (0, false));
}

#[test]
fn a_slot_after_a_kill_does_not_get_the_items_of_the_run_in_doubt() {
    let world = listing(
        "run: each",
        "schedule: every:1s\npost_commands: 'echo $APX_ITEM >> log; test $APX_ITEM != a || kill \
         -9 $PPID'",
    );
    assert_eq!(world.spawn("daemon run --project .").wait(), None);
    let _daemon = world.daemon();
    world.await_runs("job", "ok", 1);
    eventually("a later listing", || {
        world
            .history("job")
            .iter()
            .any(|run| run["reason"] == "no item is new")
    });
    assert_eq!(
        (&*world.read("log"), &*keys(&world)),
        ("a\nb\n", "a:held b:done")
    );
}

#[test]
fn a_key_is_forgotten_only_long_after_its_source_last_listed_it() {
    let world = listing("", DELIVER);
    world.run("ok");
    world
        .database()
        .execute_batch(
            "UPDATE items SET listed_on = listed_on - 91; UPDATE item_sources SET listed_on = \
             listed_on - 91",
        )
        .unwrap();
    world.file("list", "a").run("skipped");
    assert_eq!(keys(&world), "a:done");
}

#[test]
fn a_dry_run_claims_no_items() {
    let world = listing("", "spec: { message: '{{items}}' }");
    assert_eq!(
        world.ends("routine run job --dry-run", "ok")["output"],
        "a\nb"
    );
    assert_eq!(keys(&world), "");
    world.run("ok");
}

#[test]
fn a_restore_pauses_a_routine_that_has_items() {
    let mut world = listing("", "spec: { message: '{{items}}' }");
    world.run("ok");
    world.apx("backup apx.tar").code(0);
    world.home = world.project.join("../restored");
    assert_eq!(
        world.json("restore apx.tar")["paused"],
        json!(["project/job"])
    );
    assert_eq!(
        (&world.json("routine get job")["state"], &*keys(&world)),
        (&json!("paused"), "a:done b:done")
    );
}

#[test]
fn for_each_runs_every_value_and_compares_each_with_its_own_past() {
    let yaml = "for_each: [acme, globex]\npre_commands: cat $APX_ITEM\nskip_prompt_on: \
                unchanged\nspec: { message: '{{item}}:{{pre_output}}({{previous_output}})' \
                }\napproval: true\npost_commands: cat >> log";
    let world = World::with(yaml);
    world.file("acme", "1").file("globex", "2").run("waiting");
    world.sh("apx run approve 1 && apx run approve 2").code(0);
    world.file("globex", "3").run("waiting");
    world.ends("run approve 4", "ok");
    assert_eq!(world.read("log"), "acme:1()globex:2()globex:3(globex:2())");
    world.ends("routine run job --item acme", "skipped");
    world
        .apx("routine run job --item acne")
        .code(2)
        .says("did you mean `acme`");
    assert_eq!(world.history("job").len(), 5);
}

#[test]
fn retention_keeps_what_each_value_is_compared_with() {
    let world = World::with(
        "for_each: [acme, globex]\npre_commands: cat $APX_ITEM\nskip_prompt_on: \
         unchanged\npost_commands: echo $APX_ITEM >> log",
    );
    world.file("acme", "1").file("globex", "1").run("ok");
    world.file("globex", "2").run("ok");
    let daemon = world.config("retention: { runs: 1 }").daemon();
    world.await_log("pruned");
    daemon.stop();
    world.run("skipped");
    assert_eq!(world.read("log"), "acme\nglobex\nglobex\n");
    assert_eq!(
        world.history("job").iter().map(id).collect::<Vec<_>>(),
        ["1", "3", "4", "5", "6"]
    );
}

#[test]
fn the_long_form_takes_a_change_during_a_run_for_an_event() {
    let world = World::with(
        "triggers: [{ file: { glob: 'inbox/*', ignore: '*.out' } }]\npost_commands: 'echo \
         $APX_TRIGGER_PAYLOAD >> log; touch inbox/a.out; until test -e go; do sleep 0.05; done'",
    );
    let _daemon = world.file("inbox/old", "").daemon();
    world.await_watch();
    world.file("inbox/a.md", "1").await_file("log");
    world
        .file("inbox/a.md", "22")
        .file("inbox/a.png", "")
        .file("go", "")
        .await_runs("job", "ok", 2);
    assert_eq!(world.read("log"), "inbox/a.md\ninbox/a.md inbox/a.png\n");
}

#[test]
fn values_that_a_killed_run_left_waiting_are_not_run_beside_the_next_ones() {
    let world = World::with(
        "for_each: [a, b, c]\npost_commands: echo $APX_ITEM >> log\npre_commands: 'test -e go || \
         { echo > began; sleep 60; }'",
    );
    let runner = world.spawn("routine run job");
    world.await_file("began");
    runner.kill_with_its_steps();
    world.file("go", "").ends("routine run job --item b", "ok");
    assert_eq!(world.read("log"), "b\n");
    world.run("ok");
    assert_eq!(world.read("log"), "b\na\nb\nc\n");
}

#[test]
fn items_past_the_limit_are_a_problem_only_if_no_slot_will_come() {
    for (schedule, is_a_problem) in [("manual", true), ("every day at 8", false)] {
        let world = World::with(&format!(
            "schedule: {schedule}\nitems: {{ from: seq 3, limit: 2 }}"
        ));
        world.run("ok");
        assert_eq!(world.needs().contains(&"items".into()), is_a_problem);
    }
}
