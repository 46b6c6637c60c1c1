use crate::support::*;
use serde_json::json;

const HOSTILE: &str = "<script>document.title='pwned'</script><img src=x>";

fn busy_world() -> World {
    let world = World::with(&format!(
        "spec: {{ message: \"{HOSTILE} {}\" }}\npost_commands: [{}]",
        "wide".repeat(200),
        "'true', ".repeat(12)
    ));
    world
        .routine(
            &"a-very-long-name".repeat(6),
            "schedule: every:1h\nverify: 'true'",
        )
        .routine("gated", "approval: true")
        .routine("broken", "kind: '<b>'");
    world
        .sh(
            "apx project add; apx routine run job; apx routine run gated; apx routine run \
             $(basename routines/a-very* .yaml)",
        )
        .code(0);
    world
}

#[test]
fn it_needs_the_token_and_a_local_host_and_changes_nothing() {
    let world = busy_world();
    let (board, head) = (Board::of(&world), world.apx("audit head").stdout);
    assert!(board.address.starts_with("127.0.0.1:"));
    for (line, header, status) in [
        ("GET /".into(), "x: y", 403),
        (format!("GET /{}/runs/1", "0".repeat(32)), "x: y", 403),
        (
            format!("GET {}", board.base),
            "host: elsewhere.example",
            403,
        ),
        (format!("POST {}runs/2", board.base), "x: y", 405),
        (format!("GET {}runs/99", board.base), "x: y", 404),
        (
            format!("GET {}routines/project/..%2F..%2Fx", board.base),
            "x: y",
            404,
        ),
    ] {
        assert_eq!(
            request(&board.address, &line, &[header], b"").0,
            status,
            "{line}"
        );
    }
    for (path, words) in [
        ("", "apx run approve 2"),
        ("routines/project/job", "&lt;script&gt;"),
        ("runs/1", "&lt;script&gt;"),
        ("runs/2", "apx run reject 2"),
    ] {
        let (status, head, page) = board.get(path);
        assert!(
            status == 200
                && head.contains("content-security-policy: default-src 'none'")
                && !page.contains(HOSTILE)
                && !page.contains("http")
        );
        contains(page, words);
    }
    assert_eq!(world.apx("audit head").stdout, head);
}

#[test]
fn an_empty_board_says_how_to_start() {
    let world = World::new();
    let board = Board::of(&world);
    contains(board.get("").2, "apx init");
}

#[test]
fn long_lists_come_in_pages() {
    let world = World::new();
    let board = Board::of(&world);
    for number in 0..30 {
        _ = world.routine(&format!("r{number:02}"), "");
    }
    world
        .sh("apx project add; for i in $(seq 42); do apx routine run r00; done")
        .code(0);
    assert_eq!(
        [board.get("").2, board.get("?page=2").2].map(|page| page.matches("<article").count()),
        [24, 6]
    );
    contains(board.get("routines/project/r00").2, "?before=3");
    assert_eq!(
        board
            .get("routines/project/r00?before=3")
            .2
            .matches("<li id=\"run-")
            .count(),
        2
    );
}

#[test]
#[ignore = "needs Debian's chromium and chromium-driver"]
fn in_chromium_every_page_fits_and_updates_without_losing_its_place() {
    let world = busy_world();
    let (board, browser) = (Board::of(&world), Browser::open(&world));
    for (path, width) in ["", "?q=job", "problems", "routines/project/job", "runs/1"]
        .into_iter()
        .flat_map(|path| [360, 768, 1280].map(|width| (path, width)))
    {
        browser.visit(&board, path, width, "light");
        let faults = browser.run(
            "all('details').forEach(fold => fold.open = true);
             const box = e => e.getBoundingClientRect(), edge = \
             document.documentElement.clientWidth;
             const outside = all('main *').filter(e => box(e).width && (box(e).right > edge + 0.5 \
             || box(e).left < 0));
             const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 && \
             Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
             const parts = all('.card, .rows > li > *, .figures > div'), overlapping = \
             parts.filter(a => parts.some(b => a !== b && meet(box(a), box(b))));
             return [...outside, ...overlapping].map(e => e.outerHTML.slice(0, \
             80)).concat(document.documentElement.scrollWidth > edge ? ['sideways scroll'] : []);",
        );
        assert_eq!(faults, json!([]), "/{path} at {width} px");
    }
    let lightness = |scheme| {
        browser.visit(&board, "", 1280, scheme);
        browser
            .run("return +getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
            .as_i64()
            .unwrap()
    };
    assert!(lightness("dark") < 60 && lightness("light") > 200);
    let looks = browser.run(
        "return ['.mark.ok', '.mark.verified'].map(s => [$(s).innerText, \
         $(s).getBoundingClientRect().height > 10, \
         document.elementFromPoint($(s).getBoundingClientRect().left + 1.5, \
         ($(s).scrollIntoView(), $(s).getBoundingClientRect().top + 1.5)) === $(s)])",
    );
    assert_eq!(
        looks,
        json!([["✓", true, false], ["✓✓", true, true]]),
        "one is round and ticked once, the other square and ticked twice"
    );

    browser.visit(&board, "runs/1", 360, "light");
    let folded = browser
        .run("return $('details').getBoundingClientRect().height")
        .as_f64()
        .unwrap();
    assert!((0..12).any(|_| {
        (
            browser.press("\u{e004}"),
            browser.run("return document.activeElement.tagName"),
        )
            .1
            == "SUMMARY"
    }));
    browser.press("\u{e007}");
    assert!(
        folded < 40.0
            && browser
                .run("return $('details').getBoundingClientRect().height")
                .as_f64()
                .unwrap()
                > 100.0
    );
    browser.run("scrollTo(0, 300); $('h1').firstChild.nodeValue = 'stale'");
    eventually("a refresh", || {
        browser.run("return $('h1').innerText.includes('Run 1')") == true
    });
    assert_eq!(
        browser.run(
            "return [scrollY, document.activeElement.tagName, $('details').open, \
             document.title.includes('pwned')]"
        ),
        json!([300, "SUMMARY", true, false])
    );

    browser.visit(&board, "", 1280, "light");
    browser.run("all('h3 a').at(-1).focus()");
    world.ends("run approve 2", "ok");
    eventually("the approval to leave the page", || {
        browser.run("return $('h1').innerText") == "2 things need you"
    });
    assert_eq!(
        browser.run("return document.activeElement.innerText"),
        "job"
    );
}
