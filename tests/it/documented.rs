//! The routines and settings that the last release documented still work, apart from the breaks
//! that CHANGELOG.md lists.

use crate::support::*;
use serde_json::json;
use std::fs;

const DOCUMENTED: &str = "tests/data/documented-0.2.0";

/// A documented file that no longer works as it is.
struct Break {
    file: &'static str,
    /// Words of the error that the user gets.
    error: &'static str,
    /// Words of the step that CHANGELOG.md gives for it.
    step: &'static str,
}

const BREAKS: &[Break] = &[Break {
    file: "settings-1.config",
    error: "ops: { type: telegram, chat_id: \"-100123\", thread_id: 7 }",
    step: "Move each to `channels`",
}];

/// These need Temporal or an MCP server, so they are only loaded.
const ONLY_LOADED: &[&str] = &["agents-1", "cluster-2"];

/// The programs and scripts that the routines call. Each gets a stand-in that succeeds.
const STAND_INS: &str = "bin/cargo bin/curl bin/mail bin/python3 backup.sh deliver.sh \
    is-published.sh load.sh publish.sh report.sh weather.sh write-post.sh scripts/announce.py \
    scripts/blog.py scripts/check-links.sh scripts/check_links.py scripts/is-published.sh \
    scripts/publish.sh scripts/release.py scripts/sweep.py";

/// Stands in for Claude Code, and makes the change that each documented stage asks for.
const CODING_AGENT: &str = r#"#!/bin/sh
case "$* $(cat)" in
  *"Plan the fix in PLAN.md"*) echo plan > PLAN.md ;;
  *"Carry out"*) echo mended > src/code ;;
esac
echo '{"type":"result","subtype":"success","is_error":false,"result":"done"}'
"#;

/// One reply that fits every documented schema, and passes as a review.
const REPLY: &str = r#"{"anthologies":[],"pass":true,"reason":"sound"}"#;

fn documented(is_config: bool) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(repository(DOCUMENTED)).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if name.ends_with(".config") == is_config {
            files.push((name.into(), fs::read_to_string(&path).unwrap()));
        }
    }
    files.sort();
    files
}

/// Says whether the file is a known break, and if so checks its error and its upgrade step.
fn is_listed_break(name: &str, out: &Out) -> bool {
    let Some(known) = BREAKS.iter().find(|known| known.file == name) else {
        return false;
    };
    assert_ne!(out.code, 0, "{name} works, so it is no break");
    out.says(known.error);
    let changelog = fs::read_to_string(repository("CHANGELOG.md")).unwrap();
    contains(changelog, known.step);
    true
}

fn project_for(routine: &str, model: &Server, chat: &Server) -> World {
    let mut world = World::new().model(model).telegram(chat);
    // A zone in which it is noon, so that no post command waits for its time of day.
    let hour = jiff::Timestamp::now().as_second() / 3600 % 24;
    world.set("TZ", format!("Etc/GMT{:+}", hour - 12));
    let stand_ins = world.project.join("bin");
    let path = format!("{}:/usr/local/bin:/usr/bin:/bin", stand_ins.display());
    world
        .set("PATH", path)
        .set("ANTHROPIC_API_KEY", "made-up-key");
    for name in STAND_INS.split_whitespace() {
        world.file(name, "#!/bin/sh\necho stand-in\n");
    }
    for name in [
        "notes.md",
        "notes/week.md",
        "todo.txt",
        "data/file",
        "src/code",
    ] {
        world.file(name, "words\n");
    }
    world
        .file("bin/claude", CODING_AGENT)
        .file("post.schema.json", "{}")
        .file(
            "feed.xml",
            "<rss version=\"2.0\"><channel><item><guid>1</guid></item></channel></rss>",
        )
        .secrets(&format!(
            "BLOG_TOKEN=made-up-1\nDEVTO_API_KEY=made-up-2\nBLUESKY_HANDLE=made-up-3\n\
             BLUESKY_APP_PASSWORD=made-up-4\nBACKUP_PING_URL={}/ping\n",
            chat.url
        ));
    let mut config = json!({ "prices": { "openai:mock": { "input": 1, "output": 1 } } });
    if routine.contains("--to team") {
        let channel = |id: &str| json!({ "type": "telegram", "chat_id": id });
        config["channels"] = json!({ "team": channel("1"), "mail": channel("2") });
    }
    world.config(&config.to_string());
    world
        .sh(
            "git init -q -b main && git config user.name a && git config user.email a@example.org \
             && git add . && git commit -qm first && git init -q --bare ../origin \
             && git remote add origin \"$PWD/../origin\"",
        )
        .code(0);
    // No test fetches a real feed.
    let mut local = String::new();
    for line in routine.lines() {
        match line.split_once("apx feed ") {
            Some((start, rest)) => {
                let end = rest.find('"').map_or("", |quote| &rest[quote..]);
                local += &format!("{start}apx feed feed.xml{end}\n");
            }
            None => local += &format!("{line}\n"),
        }
    }
    world.file("routines/job.yaml", local);
    world
}

#[test]
fn every_documented_routine_runs_to_a_good_end() {
    let model = Server::new(|_, _| reply(REPLY));
    let routines = documented(false);
    assert!(routines.len() > 30);
    for (name, routine) in routines {
        let chat = Server::telegram();
        let world = project_for(&routine, &model, &chat);
        let mut out = world.apx("routine get job --json");
        if out.code == 0 && ONLY_LOADED.contains(&&*name) {
            continue;
        }
        if out.code == 0 {
            out = world.apx("routine run job --payload todo.txt --json");
        }
        if out.code == 3 {
            out = world.apx("run approve 1 --json");
        }
        if is_listed_break(&name, &out) {
            continue;
        }
        assert_eq!(out.code, 0, "{name}: {}{}", out.stdout, out.stderr);
        let posts = routine.split("post_commands:").nth(1).unwrap_or_default();
        let sends = posts
            .lines()
            .take_while(|line| !line.starts_with("on_failure"))
            .any(|line| line.contains(" send") && !line.contains('#'));
        let mut texts = chat.texts();
        texts.retain(|text| !text.contains("Deliver this?"));
        assert_eq!(!texts.is_empty(), sends, "{name}: {texts:?}");
    }
}

#[test]
fn every_documented_config_loads() {
    let configs = documented(true);
    assert!(configs.len() > 3);
    for (name, config) in configs {
        let out = World::new().config(&config).apx("routine list");
        if !is_listed_break(&name, &out) {
            assert_eq!(out.code, 0, "{name}: {}", out.stderr);
        }
    }
}
