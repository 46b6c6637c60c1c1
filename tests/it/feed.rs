//! `apx feed`, on feeds with the oddities that real ones have.

use crate::support::*;
use serde_json::{Value, json};

fn rss(items: &[&str]) -> String {
    let items: String = items
        .iter()
        .map(|item| format!("<item>{item}</item>"))
        .collect();
    format!("<rss version=\"2.0\"><channel><title>News</title>{items}</channel></rss>")
}

fn entries(world: &World, sources: &str) -> Vec<Value> {
    world
        .apx(&format!("feed {sources}"))
        .code(0)
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn column(entries: &[Value], field: &str) -> Vec<String> {
    entries
        .iter()
        .map(|entry| entry[field].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn the_three_formats_come_oldest_first_as_text() {
    let world = World::new();
    world.file(
        "rss",
        rss(&[
            "<guid isPermaLink='false'>7</guid><title>Third</title><pubDate>Sun, 03 Jan 2027 \
             08:00:00 +0100</pubDate>",
        ]),
    );
    world.file("atom", "<feed xmlns='http://www.w3.org/2005/Atom'><title>Blog</title>\
         <entry><id>urn:uuid:1</id><title type='html'>Q&amp;amp;A</title>\
         <link rel='self' href='https://a.example/self'/><link href='https://a.example/1'/>\
         <updated>2027-01-01T00:00:00Z</updated>\
         <content type='html'>&lt;p&gt;One &lt;b&gt;two&lt;/b&gt;&lt;script&gt;x&lt;/script&gt;&lt;/p&gt;</content></entry></feed>");
    let item = json!({
        "id": "7",
        "title": "Second",
        "content_text": "x",
        "date_published": "2027-01-02T00:00:00Z",
    });
    world.file(
        "json",
        json!({ "version": "https://jsonfeed.org/version/1.1", "title": "J", "items": [item] })
            .to_string(),
    );
    let all = entries(&world, "rss atom json");
    assert_eq!(column(&all, "title"), ["Q&A", "Second", "Third"]);
    assert_eq!(
        all[0],
        json!({
            "id": "urn:uuid:1",
            "title": "Q&A",
            "link": "https://a.example/1",
            "published": "2027-01-01T00:00:00Z",
            "summary": "One two",
            "feed": "Blog",
        })
    );
    assert_ne!(all[1]["id"], all[2]["id"]);
}

#[test]
fn ids_last_through_edited_titles_where_a_feed_has_none_or_repeats_them() {
    let world = World::new();
    let ids = |title: &str| {
        let items = [
            "<title>T</title><link>https://a.example/1</link>",
            "<title>T</title><description>only words</description>",
            "<title>T</title><guid>same</guid><link>https://a.example/2</link>",
            "<title>T</title><guid>same</guid><link>https://a.example/3</link>",
            "<title>T</title><guid>same</guid><link>https://a.example/3</link>",
        ];
        column(
            &entries(world.file("rss", rss(&items).replace(">T<", title)), "rss"),
            "id",
        )
    };
    let before = ids(">Tpyo<");
    assert_eq!((before.len(), &before), (4, &ids(">Typo<")));
}

#[test]
fn encodings_are_read_by_mark_or_declaration() {
    let feed = |encoding| {
        format!(
            "\n<?xml version=\"1.0\" encoding=\"{encoding}\"?>{}",
            rss(&["<title>Café</title>"])
        )
    };
    let utf_16 = format!("\u{feff}{}", feed("UTF-16"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let latin_1 = feed("ISO-8859-1").chars().map(|c| c as u8).collect();
    for bytes in [
        utf_16,
        latin_1,
        format!("\u{feff}{}", feed("utf-8")).into_bytes(),
    ] {
        assert_eq!(
            entries(World::new().file("rss", bytes), "rss")[0]["title"],
            "Café"
        );
    }
}

#[test]
fn one_dead_feed_is_a_warning_and_all_dead_a_failure() {
    let server = Server::new(|seen, _| match seen.path.rsplit('/').next().unwrap() {
        "moved" => Answer::Raw(301, "location: /blog/rss\r\n".into(), String::new()),
        "rss" => Answer::Raw(200, String::new(), rss(&["<link>post/1</link>"])),
        "endless" => Answer::Endless,
        _ => Answer::Raw(200, String::new(), "<html>Log in</html>".into()),
    });
    let (mut world, url) = (World::new(), &server.url);
    world
        .apx(&format!("feed {url}/moved {url}/endless"))
        .code(0)
        .says(&format!("\"{url}/blog/post/1\""))
        .says("limit of 16 MiB");
    world
        .apx(&format!("feed {url}/page"))
        .code(1)
        .says("not RSS");
    world
        .set("http_proxy", url)
        .apx("feed http://127.0.0.1:1/rss")
        .code(0);
}

#[test]
fn a_bare_ampersand_or_a_number_for_an_id_loses_no_entry() {
    let world = World::new();
    world.file(
        "rss",
        rss(&[
            "<title>R&D &amp; more</title><link>https://a.example/?a=1&b=2</link>",
            "<title><![CDATA[Q&A]]></title>",
        ]),
    );
    let items = [json!({ "id": 7, "title": "Seven" })];
    let json = json!({ "version": "https://jsonfeed.org/version/1", "title": "J", "items": items });
    let all = entries(world.file("json", json.to_string()), "rss json");
    assert_eq!(column(&all, "title"), ["Q&A", "R&D & more", "Seven"]);
    assert_eq!(all[1]["link"], "https://a.example/?a=1&b=2");
}

#[test]
fn a_story_that_shares_its_id_keeps_its_own_as_its_neighbours_come_and_go() {
    let world = World::new();
    let ids = |links: [u8; 3]| {
        let items = links.map(|n| format!("<guid>same</guid><link>https://a.example/{n}</link>"));
        column(
            &entries(
                world.file("rss", rss(&items.each_ref().map(String::as_str))),
                "rss",
            ),
            "id",
        )
    };
    let (before, after) = (ids([1, 2, 3]), ids([2, 3, 4]));
    assert_eq!(before[..2], after[1..]);
    assert!(!before.contains(&after[0]));
}
