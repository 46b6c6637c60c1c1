//! What was sent is kept, and can be asked for.

use crate::support::*;
use serde_json::Value;

fn column(list: &Value, key: &str) -> Vec<String> {
    let text = |row: &Value| row[key].as_str().unwrap().to_owned();
    array(list).iter().map(text).collect()
}

#[test]
fn each_message_is_listed_with_its_channel_and_what_became_of_it() {
    let channels = Channels::new();
    let world = World::with("spec: { message: news }\npost_commands: apx send --to phone,team");
    world
        .config(&channels.config(""))
        .routine("other", "post_commands: apx send --to team other");
    world.run("ok");
    channels.refuse("team");
    world.ends("routine run other", "error");
    channels.fail("team", Answer::Drop);
    world.ends("routine run other", "unknown");

    let all = world.json("sent");
    assert_eq!(
        column(&all, "status"),
        ["unknown", "not_sent", "sent", "sent"]
    );
    assert_eq!(column(&all, "run"), ["3", "2", "1", "1"]);
    assert_eq!(column(&world.json("sent --to phone"), "text"), ["news"]);
    assert_eq!(
        column(&world.json("sent --routine other --since 2w"), "project"),
        ["project"; 2]
    );
    assert_eq!(
        world.json("sent --since 2100-01-01"),
        Value::Array(Vec::new())
    );
    assert_eq!(array(&world.json("run list --since 1h")).len(), 3);
    assert_eq!(array(&world.json("run list --since 2100-01-01")).len(), 0);
    world.apx("sent --since fortnight").code(2).says("--since");
    world.apx("sent").says("project/job").says("not sent");
    assert_eq!(world.json("run show 2")["sent"][0]["text"], "other");
    world
        .apx("run show 2")
        .says("message to team, not sent\nother");
}

#[test]
fn idle_polls_push_no_delivery_out_of_the_record() {
    let channels = Channels::new();
    let world = World::with(
        "items: { from: cat list }\nspec: { message: '{{items}}' }\npost_commands: apx send --to \
         team",
    );
    world.config(&channels.config("retention: { runs: 2 }"));
    for listed in ["a", "b", "b", "b", "b", "b"] {
        world.file("list", listed).apx("routine run job").code(0);
    }
    let _daemon = world.daemon();
    world.await_log("pruned 2 old runs");
    assert_eq!(column(&world.json("sent"), "text"), ["b", "a"]);
}

#[test]
fn the_limit_on_size_counts_all_that_a_run_keeps() {
    let channels = Channels::new();
    channels.refuse("team");
    let world = World::with("post_commands: apx send --to team --file big");
    world.config(&channels.config("retention: { size: 250KB }"));
    world.file("big", "x".repeat(100_000));
    for _ in 0..4 {
        world.run("error");
    }
    let _daemon = world.daemon();
    world.await_log("pruned 2 old runs");
    assert_eq!(
        world.history("job").iter().map(id).collect::<Vec<_>>(),
        ["3", "4"]
    );
}
