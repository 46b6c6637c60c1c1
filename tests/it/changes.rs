//! What a run is told of the runs before it: `{{changes}}`, `APX_LAST_OK_AT`, and an empty listing.

use crate::support::*;

const WATCH: &str = "pre_commands: [cat page]\nskip_prompt_on: unchanged\n";

#[test]
fn changes_are_counted_from_the_last_run_that_dealt_with_its_input() {
    let model = Server::script([
        reply("one"),
        answer(401, serde_json::json!({})),
        reply("APX_SKIP"),
        reply("two"),
    ]);
    let world = World::with(&format!(
        "kind: exec_agent\n{WATCH}spec: {{ prompt: '{{{{changes}}}}' }}"
    ))
    .model(&model);
    for (page, status) in [
        ("a", "ok"),
        ("a", "skipped"),
        ("b", "error"),
        ("c", "skipped"),
        ("c\nd", "ok"),
    ] {
        world.file("page", page).run(status);
    }
    let prompts = [0, 1, 2, 3].map(|number| model.prompt(number));
    assert_eq!(prompts, ["+a", "-a\n+b", "-a\n+c", " c\n+d"]);
}

#[test]
fn a_retry_gets_the_same_changes_whatever_has_run_since() {
    let telegram = Server::script([sent(0), refused(400, "no", serde_json::json!({})), sent(2)]);
    let world = World::with(&format!(
        "kind: telegram\n{WATCH}spec: {{ text: 'Now {{{{changes}}}}' }}"
    ))
    .telegram(&telegram);
    for (page, status) in [("a", "ok"), ("b", "error"), ("c", "ok")] {
        world.file("page", page).run(status);
    }
    world.ends("run retry 2 --force", "ok");
    let texts = telegram.texts();
    assert_eq!((texts.len(), &*texts[3]), (4, "Now -a\n+b"));
}

#[test]
fn what_cannot_work_is_refused_at_load() {
    let shared = "runs_on: any\ntimezone: UTC\n";
    for (yaml, words) in [
        (
            "spec: { message: '{{changes}}' }".to_owned(),
            "needs `skip_prompt_on: unchanged`",
        ),
        (
            format!("{shared}{WATCH}spec: {{ message: '{{{{changes}}}}' }}"),
            "cannot go with `runs_on`",
        ),
        (
            format!("{shared}pre_commands: ['echo $APX_LAST_OK_AT']"),
            "`APX_LAST_OK_AT` keeps its state",
        ),
        (
            "items: { from: ls, run: each, when_empty: run }".into(),
            "a run is for one item",
        ),
    ] {
        World::with(&yaml)
            .apx("routine run job")
            .code(2)
            .says(words);
    }
}

#[test]
fn last_ok_at_is_the_start_of_the_last_ok_run_that_read_the_source() {
    let from = "'echo \"$APX_LAST_OK_AT\" >> times; cat list'";
    let world = World::with(&format!("items: {{ from: {from}, run: each }}"));
    world.file("list", "a\nb").apx("routine run job").code(0);
    let moved_back = "UPDATE runs SET started_at = 1700000000500 WHERE id = 1";
    world.database().execute(moved_back, []).unwrap();
    world.run("skipped");
    world.sh("rm list").code(0);
    world.run("error");
    world.run("error");
    assert_eq!(
        world.read("times"),
        format!("\n{}", "2023-11-14T22:13:20Z\n".repeat(3))
    );
}

#[test]
fn when_empty_run_works_with_no_new_item_and_repeats_none() {
    let world =
        World::with("items: { from: cat list, when_empty: run }\nspec: { message: '[{{items}}]' }");
    for (list, output) in [("", "[]"), ("a", "[a]"), ("a", "[]"), ("a\nb", "[b]")] {
        assert_eq!(world.file("list", list).run("ok")["output"], output);
    }
    world.sh("rm list").code(0);
    world.run("error");
}

#[test]
fn a_draft_with_no_items_is_superseded_and_one_with_items_is_not() {
    let world = World::with(
        "items: { from: cat list, when_empty: run }\napproval: true\npost_commands: [cat]",
    );
    for list in ["a", "", ""] {
        world.file("list", list).run("waiting");
    }
    assert_eq!(
        column(&world.history("job"), "status"),
        ["waiting", "cancelled", "waiting"]
    );
}

fn watching(more: &str) -> World {
    World::with(&format!(
        "{WATCH}spec: {{ message: '{{{{changes}}}}' }}\n{more}"
    ))
}

#[test]
fn each_draft_keeps_its_own_changes_even_if_it_expires() {
    let world = watching("approval: { expires: 1s }\npost_commands: [cat]");
    world.file("page", "a").apx("routine run job");
    world.routine("job", &world.read("routines/job.yaml").replace("1s", "1h"));
    world.file("page", "a\nb").run("waiting");
    world.file("page", "a").run("waiting");
    let daemon = world.daemon();
    eventually("the first draft expires", || {
        world.history("job")[0]["status"] != "waiting"
    });
    daemon.stop();
    assert_eq!(world.ends("run approve 2", "ok")["output"], " a\n+b");
    assert_eq!(world.ends("run approve 3", "ok")["output"], " a\n-b");
    world.apx("status").says("apx run retry 1");
    assert_eq!(world.ends("run retry 1", "waiting")["output"], "+a");
}

#[test]
fn changes_that_no_later_run_has_stay_a_problem_until_they_are_delivered() {
    let world = watching("post_commands: [test -f up, 'cat >> sent']");
    world.file("page", "a").run("error");
    world.file("up", "").file("page", "a\nb").run("ok");
    assert_eq!(world.needs().len(), 1);
    world.ends("run retry 1", "ok");
    assert_eq!((&*world.read("sent"), world.needs().len()), (" a\n+b+a", 0));
}

#[test]
fn changes_show_odd_bytes_mask_a_later_secret_and_replay_as_they_were() {
    let world = watching("");
    world.file("page", b"made-up-value\n\xa35").run("ok");
    world.secrets("KEY=made-up-value");
    let expected = "-[secret:KEY]\n-\\xa35\n+\\xa55";
    assert_eq!(world.file("page", b"\xa55").run("ok")["output"], expected);
    world.file("page", "later").run("ok");
    assert_eq!(
        world.ends("routine run job --dry-run --from 2", "ok")["output"],
        expected
    );
}

#[test]
fn last_ok_at_counts_a_run_that_waits_for_its_window_and_none_for_another_time() {
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let world = World::with(&format!(
        "timezone: UTC\npre_commands: ['echo \"[${{APX_LAST_OK_AT:+set}}]\" >> times']\n\
         post_commands: [{{ run: cat, between: '{hour:02}:00-{hour:02}:30' }}]"
    ));
    for flags in [" --at 2020-01-01T00:00Z", "", ""] {
        world.apx(&format!("routine run job{flags}"));
    }
    assert_eq!(world.read("times"), "[]\n[]\n[set]\n");
}
