//! Feeds as a routine's items: each story once, however its id changes.

use super::feed::rss;
use crate::support::*;

fn reading(from: &str, keys: &str) -> String {
    format!(
        "kind: shell\nitems: {{ from: \"{from}\", {keys} }}\nspec: {{ command: 'cat \
         \"$APX_ITEMS_FILE\" >> got' }}"
    )
}

fn titles(world: &World) -> String {
    column(&world.sh("touch got; cat got").lines(), "title").join(" ")
}

/// A story with these fields, of which `-` is absent. Its date is a day of April.
fn story(fields: &str) -> String {
    let tags = ["title", "guid", "link", "pubDate"];
    let field = |(tag, value): (&str, &str)| match (tag, value) {
        (_, "-") => String::new(),
        ("pubDate", day) => format!("<pubDate>{day} Apr 2026 06:00:00 GMT</pubDate>"),
        _ => format!("<{tag}>{value}</{tag}>"),
    };
    tags.into_iter().zip(fields.split(' ')).map(field).collect()
}

fn feed(stories: &str) -> String {
    let stories: Vec<String> = stories.split(", ").map(story).collect();
    rss(&Vec::from_iter(stories.iter().map(String::as_str)))
}

#[test]
fn each_story_comes_once() {
    for (states, expected) in [
        // The site moves to https.
        (&["Rye http://a/1 - 1", "Rye https://a/1 - 1"][..], "Rye"),
        // Stories share a link and a date, and come and go.
        (
            &[
                "B - http://a 1, A - http://a 1",
                "C - http://a 1, B - http://a 1, A - http://a 1",
                "E - http://a 1, D - http://a 1",
                "E - http://a 1",
            ],
            "A B C D E",
        ),
        // Stories begin to share an id, and cease to.
        (
            &[
                "A same http://a/1 1",
                "B same http://a/2 2, A same http://a/1 1",
                "B same http://a/2 2",
            ],
            "A B",
        ),
        // The story that had the id to itself has left by then.
        (
            &[
                "A same http://a/1 1",
                "C same http://a/3 3, B same http://a/2 2",
            ],
            "A B C",
        ),
        (
            &["A - http://a 1, X - http://x 1", "B - http://a 2"],
            "X A B",
        ),
        // The id has been shared before, and each later story has it to itself.
        (
            &[
                "B same http://a/2 2, A same http://a/1 1",
                "B same http://a/2 2",
                "C same http://a/3 3",
                "D same http://a/4 4",
            ],
            "A B C D",
        ),
        (
            &["B - http://a 1, A - http://a 1", "C - http://a 1"],
            "A B C",
        ),
        // The same news comes on two days.
        (
            &["Outage - http://a 9, Outage - http://a 1"],
            "Outage Outage",
        ),
        // One entry has a fixed link.
        (
            &["Rye - http://a 1", "Oats - http://a 2", "Rye - http://a 3"],
            "Rye Oats Rye",
        ),
        (&["Rye - http://a -", "Oats - http://a -"], "Rye Oats"),
        // Its title is corrected, and then only its date moves on.
        (
            &["Rey - http://a 1", "Rye - http://a 1", "Rye - http://a 2"],
            "Rey",
        ),
        // A blog's first story gets a neighbour, and loses it.
        (
            &[
                "Rey - http://a/1 1",
                "B - http://a/2 2, Rye - http://a/1 1",
                "Rye - http://a/1 1",
            ],
            "Rey B",
        ),
    ] {
        let world = World::with(&reading("apx feed f", "key: id"));
        for state in states {
            world.file("f", feed(state)).apx("routine run job").code(0);
        }
        assert_eq!(titles(&world), expected, "{states:?}");
    }
}

/// The line is what 0.2.0 printed for this feed, and every field of it has changed since.
#[test]
fn a_key_that_an_earlier_release_stored_stays_valid() {
    let old_line = concat!(
        r#"{"id":"https://a.example/talk","title":"Caf&eacute;","link":"https://a.example/talk","#,
        r#""published":null,"summary":"Why","feed":"News"}"#
    );
    let old = "<title>Caf&eacute;</title><comments>https://a.example/talk</comments>\
               <link>https://a.example/1</link><description>Why <b>rye</b></description>\
               <pubDate>20 Apr 2026 06:00:00 CEST</pubDate>";
    for keys in ["key: id", "key: link", "key: title", ""] {
        let world = World::with(&reading("cat old", keys));
        world.file("old", old_line).run("ok");
        world
            .database()
            .execute("UPDATE item_sources SET feeds = NULL", [])
            .unwrap();
        world.routine(
            "job",
            &reading("apx feed f", &format!("first_run: skip, {keys}")),
        );
        world.file("f", rss(&[&story("New urn:2 https://a.example/2 21"), old]));
        let dry = world.json("routine run job --dry-run").to_string();
        assert!(dry.contains("urn:2") && !dry.contains("Café"), "{dry}");
        world.run("ok");
        assert_eq!(titles(&world), "Caf&eacute; New", "{keys}");
    }
}

#[test]
fn first_run_skip_holds_for_each_feed_when_it_is_first_read() {
    let world = World::with(&reading("apx feed a late", "key: id, first_run: skip"));
    world.file("a", feed("A1 urn:a1")).run("skipped");
    world
        .file("late", feed("L1 urn:l1"))
        .file("added", feed("B1 urn:b1, A2 urn:a2"));
    world.file("a", feed("A2 urn:a2"));
    world.routine(
        "job",
        &reading("apx feed a late added | cat", "key: id, first_run: skip"),
    );
    assert!(
        !world
            .json("routine run job --dry-run")
            .to_string()
            .contains("B1")
    );
    world.run("ok");
    world
        .file("late", feed("L2 urn:l2"))
        .file("added", feed("B2 urn:b2"))
        .run("ok");
    assert_eq!(titles(&world), "A2 L2 B2");
}

#[test]
fn a_new_password_makes_no_story_new_and_is_in_no_file_afterwards() {
    let server = Server::script([Answer::Raw(200, String::new(), feed("Rye 7 /1, Oats - /2"))]);
    let world = World::with(&(reading("apx feed $FEED", "key: id") + "\nsecrets: [FEED]"));
    for (password, status) in [("made-up-1", "ok"), ("made-up-2", "skipped")] {
        let url = server.url.replace("//", &format!("//ann:{password}@"));
        world.secrets(&format!("FEED={url}")).run(status);
    }
    world.sh("grep -r made-up- got \"$APX_HOME/state\"").code(1);
}
