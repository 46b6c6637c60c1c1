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
