//! `apx feed`, on feeds with the oddities that real ones have.

use crate::support::*;
use serde_json::{Value, json};

pub fn rss(items: &[&str]) -> String {
    let items: String = items
        .iter()
        .map(|item| format!("<item>{item}</item>"))
        .collect();
    format!("<rss version=\"2.0\"><channel><title>News</title>{items}</channel></rss>")
}

fn entries(world: &World, sources: &str) -> Vec<Value> {
    world.apx(&format!("feed {sources}")).lines()
}

fn atom(entry: &str) -> String {
    format!("<feed xmlns='http://www.w3.org/2005/Atom'><entry>{entry}</entry></feed>")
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

#[test]
fn every_version_and_namespace_is_read() {
    let story = "<title>Rye</title><link>https://a.example/1</link>";
    let world = World::new();
    for feed in [
        format!("<rss><channel><item>{story}</item></channel></rss>"),
        format!("<rss version='0.93' xmlns='urn:own'><channel/><item>{story}</item></rss>"),
        format!(
            "<r:rss xmlns:r='urn:own'><r:channel><r:item>{}</r:item></r:channel>\
             </r:rss>",
            story.replace("<", "<r:").replace("<r:/", "</r:")
        ),
        format!(
            "<rdf:RDF xmlns='http://my.netscape.com/rdf/simple/0.9/'><channel/>\
             <item>{story}</item></rdf:RDF>"
        ),
        "<feed xmlns='http://purl.org/atom/ns#'><entry><title mode='escaped' \
         type='text/plain'>Rye</title><link href='https://a.example/1'/></entry></feed>"
            .into(),
        format!(
            "<b>Warning</b>: in feed.php<br />\n<?xml version='1.0' \
             encoding='ISO-8859-1'?>{}",
            rss(&[story])
        ),
        rss(&[&format!(
            "{story}<author>José（jo@a.example）</author>\
             <itunes:duration>{}</itunes:duration>",
            "9".repeat(30)
        )]),
    ] {
        let found = entries(world.file("f", &feed), "f");
        assert_eq!(column(&found, "title"), ["Rye"], "{feed}");
        assert_eq!(column(&found, "link"), ["https://a.example/1"], "{feed}");
    }
}

#[test]
fn each_field_is_what_its_author_meant() {
    let item = |xml: &str| rss(&[xml]);
    let world = World::new();
    for (feed, field, expected) in [
        (
            item("<title><a href='/f'>Harvest</a> fair</title>"),
            "title",
            "Harvest fair",
        ),
        (
            item("<title>Caf&eacute; &mdash; don&#146;t</title>"),
            "title",
            "Café — don’t",
        ),
        (
            item("<title>The &lt;p&gt; element</title>"),
            "title",
            "The <p> element",
        ),
        (
            item("<pubDate>2026-04-20 06:00:00 +0200</pubDate>"),
            "published",
            "2026-04-20T04:00:00Z",
        ),
        (
            item("<title>Rye</title><media:title>A photo</media:title>"),
            "title",
            "Rye",
        ),
        (
            item("<description>Why <em>rye</em> keeps</description>"),
            "summary",
            "Why rye keeps",
        ),
        (
            item("<description>Use Vec&lt;u8&gt;</description>"),
            "summary",
            "Use Vec<u8>",
        ),
        (
            item(
                "<description>&lt;img src='x'&gt;</description>\
                 <content:encoded>Rye</content:encoded>",
            ),
            "summary",
            "Rye",
        ),
        (
            atom("<title>Closing &lt;/div&gt; &amp;amp;</title>"),
            "title",
            "Closing </div> &amp;",
        ),
        (
            atom("<media:group><media:description>A film</media:description></media:group>"),
            "summary",
            "A film",
        ),
        (
            item("<comments>https://a.example/c</comments><link>https://a.example/1</link>"),
            "link",
            "https://a.example/1",
        ),
        (
            item("<guid>https://a.example/1</guid>"),
            "link",
            "https://a.example/1",
        ),
        (
            item("<guid>e1</guid><enclosure url='https://a.example/1.mp3'/>"),
            "link",
            "https://a.example/1.mp3",
        ),
        (
            item("<pubDate>Mon, 20 Apr 2026 06:00:00 CEST</pubDate>"),
            "published",
            "2026-04-20T04:00:00Z",
        ),
        (
            item("<dc:date>2026-04-20T06:00+02:00</dc:date>"),
            "published",
            "2026-04-20T04:00:00Z",
        ),
    ] {
        assert_eq!(
            entries(world.file("f", &feed), "f")[0][field],
            expected,
            "{feed}"
        );
    }
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let feed = rss(&["\n<title>One\ntwo</title>\n<link>\nhttps://a.example/1\n</link>\n"]);
    let world = World::new();
    let clean = entries(world.file("f", &feed), "f");
    assert_eq!(
        (&clean[0]["title"], &clean[0]["link"]),
        (&json!("One two"), &json!("https://a.example/1"))
    );
    for saved in [
        feed.replace('\n', "\r\n"),
        feed.replace('\n', "\r"),
        format!("\u{feff}{feed}"),
    ] {
        assert_eq!(entries(world.file("f", saved), "f"), clean);
    }
}

#[test]
fn a_feed_that_cannot_be_read_is_refused_with_its_place_and_is_never_an_empty_success() {
    let world = World::new();
    world.file("empty", rss(&[]));
    for (bytes, words) in [
        (
            &b"<rss><channel>\n<item>\n<title>a</b>"[..],
            "its XML is broken at line 3",
        ),
        (
            b"<rss><channel>\n<item><title>a</title></item>",
            "its XML is broken at line 2",
        ),
        (
            b"<rss>\n<title>caf\xe9</title></rss>",
            "line 2 is not UTF-8",
        ),
        (b"{\"items\": [", "its JSON is broken"),
        (
            b"<rss><error>Slow down</error></rss>",
            "it has neither a title nor entries: Slow down",
        ),
        (b"<feed><error/></feed>", "it has neither"),
        (b"", "it is not RSS"),
    ] {
        world
            .file("odd", bytes)
            .apx("feed odd empty")
            .code(1)
            .says(&format!("odd: {words}"));
    }
    assert!(entries(&world, "empty").is_empty());
}

#[test]
fn the_servers_charset_wins_and_its_compression_is_undone() {
    let packed = |bytes: &[u8]| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut packer, bytes).unwrap();
        packer.finish().unwrap()
    };
    let feed = format!(
        "<?xml version='1.0' encoding='utf-8'?>{}",
        rss(&["<title>磨坊</title>"])
    );
    let headers = "content-type: text/xml; charset=\"GBK\"\r\ncontent-encoding: gzip\r\n";
    let server = Server::script([
        Answer::Bytes(headers.into(), packed(&encoding_rs::GBK.encode(&feed).0)),
        Answer::Bytes(headers.into(), packed(&[b' '; 1 << 20]).repeat(20)),
    ]);
    let world = World::new();
    assert_eq!(entries(&world, &server.url)[0]["title"], "磨坊");
    world
        .apx(&format!("feed {}", server.url))
        .code(1)
        .says("limit of 16 MiB");
}

#[test]
fn a_password_goes_to_its_own_server_and_nowhere_else() {
    let feed = "<rss><channel><item><link>/1</link></item></channel></rss>";
    let other = Server::script([Answer::Raw(404, String::new(), String::new())]);
    let away = other.url.clone();
    let own = Server::new(move |seen, _| match &*seen.path {
        "/old" => redirect("/feed"),
        "/feed" => Answer::Raw(200, String::new(), feed.into()),
        _ => redirect(&away),
    });
    let url = own.url.replace("//", "//ann:made-up-pass@");
    let out = World::new().apx(&format!(
        "feed {url}/old {url}/away https://ann:made-up-pass#@x"
    ));
    assert_eq!(out.lines()[0]["link"], format!("{}/1", own.url));
    assert!(!(out.stdout + &out.stderr).contains("made-up-pass"));
    assert!(
        own.seen()
            .iter()
            .all(|seen| seen.head.contains("authorization: basic"))
    );
    assert!(!other.seen()[0].head.contains("authorization"));
}

#[test]
fn a_secret_address_with_a_login_is_not_shown_in_part() {
    let server = Server::script([answer(500, json!({}))]);
    let world = World::with("secrets: [FEED]\nitems: { from: apx feed $FEED }");
    let url = server.url.replace("//", "//ann:made-up-pass@");
    let run = world
        .secrets(&format!("FEED={url}/made-up-path"))
        .run("error")
        .to_string();
    assert!(
        run.contains("it answered 500") && !run.contains("made-up"),
        "{run}"
    );
}
