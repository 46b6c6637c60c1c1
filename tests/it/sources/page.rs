//! `apx page`, and the tool `http_get`.

use crate::support::*;
use serde_json::json;

const PRICES: &str = "<head><title>Mill</title><style>p { margin: 0 }</style></head><nav>Home</nav>\
    <h1>Prices</h1><table><tr><th>Grain<th>Price<tr id=rye><td>Rye<td class=price>3.10</table>\
    <ul><li>Oats<li>Spelt</ul><p><a href='/order'>Order</a><img src='data:image/png;base64,AAAA'>\
    <p id=empty></p><script>track()</script><footer>Copyright</footer>";

fn article() -> String {
    let paragraph = format!(
        "<p>{}</p>",
        "Rye keeps longer, as millers have long known. ".repeat(8)
    );
    format!(
        "<title>On rye</title><div class=sidebar>Subscribe</div><article>{}</article>",
        paragraph.repeat(5)
    )
}

fn page(html: impl AsRef<[u8]>, flags: &str) -> Out {
    World::new()
        .file("p", html)
        .sh(&format!("apx page - {flags} < p"))
}

#[test]
fn an_article_comes_without_its_surroundings_unless_the_whole_is_asked_for() {
    let text = page(article(), "").stdout;
    assert!(
        text.starts_with("# On rye\n\nRye keeps") && !text.contains("Subscribe"),
        "{text}"
    );
    page(article(), "--whole").says("Subscribe");
}

#[test]
fn a_page_that_is_no_article_comes_whole() {
    assert_eq!(
        page(PRICES, "").stdout,
        "# Prices\n\n\n| Grain | Price |\n| ----- | ----- |\n| Rye | 3.10 |\n\n- Oats\n- Spelt\n\
         \n[Order](/order)\n"
    );
}

#[test]
fn a_selector_takes_its_part_or_fails_by_name() {
    for (selector, code, words) in [
        (".price", 0, "3.10\n"),
        ("h1, li", 0, "Prices\n\nOats\n\nSpelt\n"),
        ("ul", 0, "- Oats\n- Spelt\n"),
        (
            "table, td",
            0,
            "| Grain | Price |\n| ----- | ----- |\n| Rye | 3.10 |\n",
        ),
        ("#rye", 0, "Rye 3.10\n"),
        ("a", 0, "[Order](/order)\n"),
        ("footer", 0, "Copyright\n"),
        (".gone", 1, "`.gone` matches nothing"),
        ("#empty", 1, "what `#empty` matches has no text"),
        ("p[", 2, "`p[` is not a CSS selector"),
    ] {
        let out = page(PRICES, &format!("--select '{selector}'"));
        out.code(code).says(words);
        assert_eq!(out.stdout, if code == 0 { words } else { "" });
    }
}

#[test]
fn what_has_no_text_or_is_too_large_fails() {
    for (bytes, words) in [
        (
            b"<body><noscript>Turn on scripts</noscript><div id=app></div>".to_vec(),
            "it has no text",
        ),
        (
            b"<p>Loading<script src=app.js></script>".to_vec(),
            "next to no text",
        ),
        (b"%PDF-1.7".to_vec(), "it is a PDF"),
        (b"<p>caf\xe9".to_vec(), "line 1 is not UTF-8"),
        (b"<div>".repeat(100_000), "nest more than 500 deep"),
        (b"x".repeat(17 << 20), "limit of 16 MiB"),
    ] {
        page(bytes, "").code(1).says(words);
    }
    page(b"<meta charset='iso-8859-1'><p>caf\xe9", "")
        .code(0)
        .says("café");
}

#[test]
fn a_strangers_link_reads_no_file_and_no_local_server() {
    let local = Server::script([html("<p>The router's password")]);
    let port = local.url.rsplit(':').next().unwrap();
    let mut world = World::new();
    world.file("p.html", "<p>A file");
    for link in ["p.html", "file:///p.html"] {
        world
            .args(&["page", link])
            .code(1)
            .says("apx page - < FILE");
    }
    for host in [
        "127.0.0.1",
        "localhost",
        "LOCALHOST.",
        "2130706433",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
    ] {
        world
            .args(&["page", &format!("http://{host}:{port}")])
            .code(1)
            .says("give --local");
    }
    let proxy = Server::script([redirect(&local.url), redirect("file:///p.html")]);
    world
        .set("http_proxy", &proxy.url)
        .set("no_proxy", "127.0.0.1");
    world
        .args(&["page", PUBLIC_SITE])
        .code(1)
        .says("127.0.0.1 is on this machine");
    world
        .args(&["page", PUBLIC_SITE])
        .code(1)
        .says("redirects to no web address");
    assert_eq!(local.count(), 0);
    world
        .args(&["page", "--local", &local.url])
        .code(0)
        .says("The router's password");
}

#[test]
fn of_several_pages_one_that_fails_is_named_in_its_place() {
    let server = Server::new(|seen, _| match &*seen.path {
        "/a/b" => html("<a href=c>Rye</a>"),
        _ => Answer::Raw(404, String::new(), "Gone".into()),
    });
    let (world, url) = (World::new(), &server.url);
    let out = world.apx(&format!("page --local {url}/a/b {url}/gone"));
    assert_eq!(
        out.code(0).stdout,
        format!(
            "Source: {url}/a/b\n\n[Rye]({url}/a/c)\n\n---\n\nNot read: {url}/gone: it answered \
             404 Not Found\n"
        )
    );
    world
        .apx(&format!("page --local {url}/gone {url}/lost"))
        .code(1);
    world
        .apx(&format!("page --local --select a {url}/a/b {url}/gone"))
        .code(1)
        .says("/gone");
}

#[test]
fn http_get_gives_a_pages_text_and_a_star_allows_only_public_hosts() {
    let local = Server::script([html("<p>The router's password")]);
    let home = local.url.clone();
    let proxy = Server::new(move |seen, _| match seen.path.rsplit('/').next().unwrap() {
        "prices" => html(&PRICES.replace("p { margin: 0 }", &"p { margin: 0 }".repeat(9000))),
        "api" => answer(200, json!({ "rye": "<3" })),
        "picture" => Answer::Bytes("content-type: image/png\r\n".into(), b"\x89PNG\0".into()),
        _ => redirect(&home),
    });
    let get = |url: String| ("http_get", json!({ "url": url }));
    let mut gets = Vec::from(
        ["prices", "api", "picture", "away"].map(|path| get(format!("{PUBLIC_SITE}/{path}"))),
    );
    gets.push(get(local.url.clone()));
    let model = Server::script([calls(&gets), reply("done")]);
    let mut world = World::with(
        "kind: super_agent\nallowed_tools: [http_get]\nspec: { prompt: hi, hosts: ['*'] }",
    )
    .model(&model);
    world
        .set("http_proxy", &proxy.url)
        .set("no_proxy", "127.0.0.1")
        .run("ok");
    let results = column(&array(&model.seen()[1].body["messages"])[3..], "content");
    let expected = [
        "| Rye | 3.10 |",
        "{\"rye\":\"<3\"}",
        "image/png, and no text",
        "only for public ones",
        "only for public ones",
    ];
    for (place, words) in expected.into_iter().enumerate() {
        contains(&results[place], words);
    }
    assert_eq!(local.count(), 0);
}

#[test]
fn texts_that_a_browser_keeps_apart_stay_apart() {
    for (html, expected) in [
        (
            "<table><tr><td colspan=2>Rye<tr><td>3<td>10</table>",
            "Rye 3 10",
        ),
        ("<dl><dt>3<dd>10</dl>", "3 10"),
        ("<a href=/a><h2>3</h2><p>10</p></a>", "[3 10 ](/a)"),
        ("<s>3.40</s> 3.10", "(struck out: 3.40) 3.10"),
        ("3<sup>10</sup>", "3^10"),
        ("<mark>20</mark>27", "2027"),
        ("<pre><div>a</div><div>b</div></pre>", "``` a b ```"),
        ("<a href=/a>3<br>kg</a>", "[3 kg](/a)"),
        (
            "<aside>Rye</aside><header>Oats</header><pre>a<br>b</pre>",
            "Rye Oats ``` a b ```",
        ),
        ("<span>3</span><span class=cents>10</span>", "3 10"),
        (
            "<table><caption>Until May</caption><td><svg aria-label=Yes></svg></table>",
            "Until May | | | - | | Yes |",
        ),
        (
            "<div><footer>3.10</footer></div><div><footer>3.40</footer></div>\
             <footer>Copyright</footer>",
            "3.10 3.40",
        ),
    ] {
        assert_eq!(
            Vec::from_iter(page(html, "").stdout.split_whitespace()).join(" "),
            expected
        );
    }
}

#[test]
fn one_post_of_many_is_not_taken_for_the_article() {
    let post = |number| {
        let text = format!(
            "Post {number}. {}",
            "Rye keeps longer, as millers know. ".repeat(20)
        );
        format!(
            "{}<p>{text}</p>{}",
            "<section><b>By Bo</b>".repeat(8),
            "</section>".repeat(8)
        )
    };
    page(String::from_iter((1..=12).map(post)), "")
        .says("Post 1. ")
        .says("Post 12. ");
}

#[test]
fn long_paragraphs_do_not_hide_the_prices_the_other_releases_or_a_warning() {
    let prose = format!(
        "<p>{}</p>",
        "Rye keeps longer, as millers have long known. ".repeat(8)
    )
    .repeat(4);
    let release = |name: &str| {
        format!(
            "<article><h2>{name}</h2>{}</article>",
            "It is faster. ".repeat(10)
        )
    };
    for (html, words) in [
        (
            format!("<div><h3>Pro</h3><div>$20</div></div><div>{prose}</div>"),
            "$20",
        ),
        (
            format!("{}<article>{prose}</article>", release("Version 3")),
            "Version 3",
        ),
        (
            format!("<article>{prose}<aside>It breaks scripts.</aside></article>"),
            "It breaks scripts.",
        ),
    ] {
        page(html, "").says(words);
    }
}
