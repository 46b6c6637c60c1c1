use crate::agent::statuses;
use crate::support::*;
use serde_json::json;
use std::sync::Mutex;

fn names() -> Vec<String> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let folders = folder.flatten().filter(|entry| entry.path().is_dir());
    folders
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

#[test]
fn every_example_can_be_added_under_another_name_and_passes_its_cases() {
    let world = World::new();
    for name in names() {
        world
            .apx(&format!("routine add my-{name} --from {name}"))
            .code(0);
    }
    let tested = world.apx("routine test");
    tested.code(0);
    for name in names() {
        contains(&tested.stdout, &format!("ok      my-{name}: "));
    }
    world.apx("routine check --ci").code(0);
}

// The other tests run what no case does: an example's sources, its triggers and its scripts.

#[test]
fn daily_weather() {
    let weather = Server::script([Answer::Raw(200, String::new(), "sunny".into())]);
    let mut world = World::example("daily-weather");
    world
        .set("WEATHER_URL", &weather.url)
        .sh("./weather.sh")
        .says("sunny");
}

#[test]
fn weekly_post() {
    let draft = |link| {
        reply(
            &json!({
                "title": "A faster restore",
                "body_markdown": format!("This week I read {link} twice."),
            })
            .to_string(),
        )
    };
    let model = Server::script([
        draft("https://sqlite.org/wal.html"),
        reply(r#"{"pass": true, "reason": "It is in the notes."}"#),
    ]);
    let articles = Mutex::new(Vec::new());
    let blog = Server::new(move |seen, _| {
        let mut articles = articles.lock().unwrap();
        if let Some((_, page)) = seen.path.split_once("&page=") {
            return answer(
                200,
                match page {
                    "1" => json!([{ "url": "older", "body_markdown": "" }]),
                    "2" => json!(*articles),
                    _ => json!([]),
                },
            );
        }
        articles.push(json!({
            "url": "https://blog.example/1",
            "body_markdown": seen.body["article"]["body_markdown"],
        }));
        answer(201, articles[0].clone())
    });
    let social = Server::new(|_, number| {
        answer(
            if number == 1 { 503 } else { 200 },
            json!({ "did": "did:me", "accessJwt": "jwt", "uri": "at://1" }),
        )
    });
    let mut world = World::example("weekly-post").model(&model);
    world
        .set("DEVTO_BASE_URL", &blog.url)
        .set("BLUESKY_BASE_URL", &social.url);
    world.secrets(
        "DEVTO_API_KEY=made-up-1\nBLUESKY_HANDLE=made-up-2\nBLUESKY_APP_PASSWORD=made-up-3",
    );

    let shown = &world.ends("routine run weekly-post", "waiting")["shown"];
    assert_eq!(
        shown,
        "A faster restore\n\nThis week I read https://sqlite.org/wal.html twice.\n"
    );
    contains(model.prompt(1), "Moved the nightly backup");
    assert_eq!(blog.count() + social.count(), 0);
    contains(
        &world.ends("run approve 1", "error")["error"],
        "announce exited",
    );
    assert_eq!(world.ends("run retry 1", "ok")["verified"], true);
    assert_eq!((model.count(), blog.bodies("/api/articles").len()), (2, 1));
    assert_eq!(
        social.seen()[3].body["record"]["text"],
        "A faster restore https://blog.example/1"
    );
    let puts = social.bodies("putRecord");
    assert_eq!(
        (&puts[0], puts[0]["rkey"].as_str().unwrap().len()),
        (&puts[1], 13)
    );
    assert_eq!(
        puts[0]["record"]["facets"][0]["index"],
        json!({ "byteStart": 17, "byteEnd": 39 })
    );
    world.ends("routine run weekly-post", "skipped");
}

#[test]
fn library_sweep() {
    let searches: Vec<_> = [
        "salt", "ferry", "orchard", "a", "b", "c", "d", "e", "f", "g",
    ]
    .iter()
    .map(|query| ("search", json!({ "query": query })))
    .collect();
    let choice = json!({
        "anthologies": ["journeys.txt", "sea-stories.txt", "seasons.txt", "../wanted.txt"],
    });
    let model = Server::script([calls(&searches), reply(&choice.to_string())]);
    let world = World::example("library-sweep").model(&model);
    let run = world.ends("routine run library-sweep", "ok");
    assert_eq!(statuses(&run), "ok ".repeat(8) + "refused refused");
    assert!(steps(&run).ends_with("post-1.confirm:ok"));
    assert_eq!(
        world.sh("ls library").stdout,
        "first-shelf.txt\nsea-stories.txt\nseasons.txt\n"
    );
    world.ends("routine run library-sweep", "skipped");
    assert_eq!(model.count(), 2);
}

#[test]
fn release_notes() {
    let (model, (telegram, updates)) = (Server::script([reply("**v2** is out")]), Server::bot());
    let world = World::example("release-notes")
        .model(&model)
        .telegram(&telegram);
    let (_daemon, address) =
        crate::triggers::listening(world.secrets("RELEASE_HOOK_SECRET=hook-secret"));
    let release = json!({
        "action": "published",
        "release": { "tag_name": "v2", "html_url": "https://example.org/v2", "body": "Faster." },
    })
    .to_string();
    for (body, delivery) in [("{\"zen\": \"ping\"}", 1), (&release, 2), (&release, 2)] {
        let headers = [
            crate::triggers::signature("hook-secret", body.as_bytes()),
            format!("x-github-delivery: {delivery}"),
        ];
        assert_eq!(
            request(
                &address,
                "POST /hooks/project/release-notes",
                &[&headers[0], &headers[1]],
                body.as_bytes()
            )
            .0,
            202
        );
    }
    world.await_runs("release-notes", "waiting", 1);
    updates.lock().unwrap().push(crate::approval::press(
        1,
        42,
        &telegram.bodies("sendMessage")[0],
        0,
    ));
    world.await_runs("release-notes", "ok", 1);
    contains(model.prompt(0), "Faster.");
    assert_eq!(
        (model.count(), &telegram.texts()[1..]),
        (1, &["<b>v2</b> is out".to_owned()][..])
    );
}

#[test]
fn nightly_backup() {
    let monitor = Server::script([answer(200, json!({}))]);
    let telegram = Server::telegram();
    let world = World::example("nightly-backup").telegram(&telegram);
    world.secrets(&format!("BACKUP_PING_URL={}/abc", monitor.url));
    world.sh("mv data away").code(0);
    world.ends("routine run nightly-backup", "error");
    world.sh("mv away data").code(0);
    world.ends("routine run nightly-backup", "ok");
    world.sh("tar -tf backups/2*.tar.gz").says("data/notes.txt");
    let told = telegram.texts();
    contains(&told[0], "No such file");
    assert_eq!(told[1..], ["The nightly backup works again."]);
    let pings: Vec<String> = monitor.seen().into_iter().map(|seen| seen.path).collect();
    assert_eq!(pings, ["/abc/start", "/abc/fail", "/abc/start", "/abc"]);
}

#[test]
fn feed_digest() {
    let feeds = Server::new(|seen, number| {
        let story =
            |id: &str| json!({ "id": id, "content_text": format!("story {id} of {}", seen.path) });
        let items = if number < 6 {
            vec![story("1")]
        } else {
            vec![story("2"), story("1")]
        };
        answer(
            200,
            json!({
                "version": "https://jsonfeed.org/version/1.1",
                "title": "News",
                "items": items,
            }),
        )
    });
    let model = Server::new(|_, number| reply(&format!("digest {number}")));
    let slack = Server::script([
        Answer::Raw(404, String::new(), "no_service".into()),
        Answer::Raw(200, String::new(), "ok".into()),
    ]);
    let (smtp, mails) = mail_server();
    let world = World::example("feed-digest").model(&model);
    let file = "routines/feed-digest.yaml";
    assert!(world.read(file).lines().count() <= 12);
    world.file(
        file,
        world
            .read(file)
            .replace("https://", &format!("{}/", feeds.url)),
    );
    world.config(&format!(
        "channels:\n  team: {{ type: slack, url: '{}/hook' }}\n  mail: {{ type: email, url: \
         'smtp://{smtp}', from: a@example.org, to: b@example.org }}",
        slack.url
    ));

    world.ends("routine run feed-digest", "error");
    world.ends("routine run feed-digest", "skipped");
    assert_eq!(
        (model.count(), world.needs().contains(&"failed".into())),
        (1, true)
    );
    world.ends("routine run feed-digest", "ok");
    world.ends("run retry 1", "ok");
    for (number, story) in ["story 1", "story 2"].iter().enumerate() {
        assert_eq!(
            (
                model.prompt(number).matches(story).count(),
                model.prompt(number).matches("story ").count()
            ),
            (3, 3)
        );
        let digest = format!("digest {number}");
        assert_eq!(
            slack.seen()[1..]
                .iter()
                .filter(|seen| seen.text.contains(&digest))
                .count(),
            1
        );
        assert_eq!(
            mails
                .lock()
                .unwrap()
                .iter()
                .filter(|mail| mail.contains(&digest))
                .count(),
            1
        );
    }
}

#[test]
fn inbox_triage() {
    let model = Server::new(|_, number| {
        if number == 2 {
            answer(401, json!({}))
        } else {
            reply(&format!("reply {number}"))
        }
    });
    let world = World::example("inbox-triage").model(&model);
    let _daemon = world.daemon();
    world.await_watch();
    world.sh("for n in 1 2 3 4 5; do echo message $n > inbox/$n.md; done");
    world.await_runs("inbox-triage", "waiting", 4);
    world.apx("status").says("apx run retry 3");
    world.ends("run retry 3", "waiting");
    contains(model.prompt(5), "message 3");
    for run in 1..=5 {
        world.ends(&format!("run approve {run}"), "ok");
    }
    assert_eq!(
        world.sh("cat inbox/*.reply.md").stdout,
        "reply 0reply 1reply 5reply 3reply 4"
    );
    world
        .file("inbox/6.md", "message 6")
        .await_runs("inbox-triage", "waiting", 1);
    assert_eq!(world.history("inbox-triage").len(), 6);
}

/// Replaces an address in an example's routine with that of a loopback server.
fn point(world: &World, routine: &str, from: &str, to: &str) {
    let path = format!("routines/{routine}.yaml");
    contains(world.read(&path), from);
    world.file(&path, world.read(&path).replace(from, to));
}

#[test]
fn morning_briefing() {
    let events = "BEGIN:VCALENDAR\nBEGIN:VEVENT\nSUMMARY:Milling\nDTSTART:20200101T090000\n\
                  RRULE:FREQ=DAILY\nEND:VEVENT\nEND:VCALENDAR\n";
    let served = Answer::Raw(200, String::new(), events.into());
    let calendar = Server::script([served.clone(), served, Answer::Drop]);
    let (model, telegram) = (
        Server::new(|_, number| reply(&format!("Day {number}"))),
        Server::telegram(),
    );
    let mut world = World::example("morning-briefing")
        .model(&model)
        .telegram(&telegram);
    let mailbox = imap_server(&mut world, |command| {
        imap_response(command, &[letter("Rye", 1)])
    });
    point(
        &world,
        "morning-briefing",
        "imaps://you@example.org@imap.example.org",
        &mailbox,
    );
    world.secrets(&format!(
        "CALENDAR_URL={}/made-up.ics\nMAIL_PASSWORD=made-up-pass",
        calendar.url
    ));
    for status in ["ok", "ok", "error"] {
        world.ends("routine run morning-briefing", status);
    }
    let has = |day, words| model.prompt(day).contains(words);
    assert!(has(0, "Milling") && has(0, "About Rye.") && has(1, "Milling") && !has(1, "Rye"));
    assert_eq!(telegram.texts(), ["Day 0", "Day 1"]);
}

#[test]
fn page_watch() {
    let page = |price: &str, visit: u32| {
        html(&format!(
            "<p>Visit {visit}</p><main id=v{visit}><p>Rye<p>{price}</main>"
        ))
    };
    let site = Server::script([page("3.10", 0), html("<p>Back soon"), page("3.10", 1)]);
    let telegram = Server::telegram();
    let mut world = World::example("page-watch").telegram(&telegram);
    world
        .set("http_proxy", &site.url)
        .set("no_proxy", "127.0.0.1");
    point(&world, "page-watch", "https://example.org", PUBLIC_SITE);
    for status in ["ok", "error", "skipped"] {
        world.ends("routine run page-watch", status);
    }
    assert_eq!(telegram.texts().len(), 1);
}

#[test]
fn article_digest() {
    let site = Server::new(|seen, _| match seen.path.rsplit('/').next().unwrap() {
        "feed.xml" => {
            let item = |link: &str| format!("<item><link>{link}</link></item>");
            let items = ["/rye?a=1&amp;b='2'", "/gone", "http://127.0.0.1:1/"]
                .map(item)
                .concat();
            Answer::Raw(
                200,
                String::new(),
                format!("<rss><channel>{items}</channel></rss>"),
            )
        }
        "gone" => Answer::Raw(404, String::new(), String::new()),
        _ => html("<nav>Home</nav><p>Rye keeps longer."),
    });
    let digest = format!("Rye keeps. {PUBLIC_SITE}/gone was not read.");
    let model = Server::script([reply(&digest)]);
    let telegram = Server::telegram();
    let mut world = World::example("article-digest")
        .model(&model)
        .telegram(&telegram);
    world
        .set("http_proxy", &site.url)
        .set("no_proxy", "127.0.0.1");
    point(
        &world,
        "article-digest",
        "https://blog.rust-lang.org",
        PUBLIC_SITE,
    );
    assert_eq!(
        world.ends("routine run article-digest", "ok")["verified"],
        true
    );
    for words in [
        "Rye keeps longer.",
        "/gone: it answered 404",
        "127.0.0.1 is on this machine",
    ] {
        contains(model.prompt(0), words);
    }

    assert_eq!(telegram.texts(), [digest]);
}

#[test]
fn receipts() {
    use crate::attachments::{PDF, PNG, in_base64};
    let receipt = |total| {
        json!({ "shop": "Mill", "date": "2027-01-31", "total": total, "currency": "EUR" })
            .to_string()
    };
    let model = Server::script([reply(&receipt(json!(3.1)))]);
    let world = World::example("receipts").model(&model);
    let _daemon = world.daemon();
    world.await_watch();
    for (number, (name, bytes)) in [("receipts/Scan [1].PNG", PNG), ("receipts/b.pdf", PDF)]
        .into_iter()
        .enumerate()
    {
        world
            .file(name, bytes)
            .await_runs("receipts", "ok", number + 1);
        assert_eq!(world.read(format!("{name}.json")), receipt(json!(3.1)));
        contains(&model.seen().pop().unwrap().text, &in_base64(bytes));
    }
    assert_eq!(model.count(), 2);
}
