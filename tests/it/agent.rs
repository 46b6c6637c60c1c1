//! The built-in loop, against models that overreach.

use crate::support::*;
use serde_json::{Value, json};

/// A model that makes these calls at once, and then answers.
pub fn caller(list: &[(&str, Value)]) -> Server {
    Server::script([calls(list), reply("done")])
}

pub fn agent(model: &Server, top: &str, spec: &str) -> World {
    World::with(&format!(
        "kind: super_agent\n{top}\nspec:\n  prompt: hi\n  {}",
        spec.replace('\n', "\n  ")
    ))
    .model(model)
}

pub fn tool_calls(run: &Value) -> Vec<Value> {
    array(&run["steps"])
        .iter()
        .flat_map(|step| array(&step["tool_calls"]).to_vec())
        .collect()
}

pub fn statuses(run: &Value) -> String {
    tool_calls(run)
        .iter()
        .map(|call| call["status"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn write(path: &str) -> (&'static str, Value) {
    ("write_file", json!({ "path": path, "content": "changed" }))
}

pub fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({ "path": path }))
}

const SEARCH: &str = "tools:\n- name: search\n  parameters: { type: object, properties: { query: \
                      { type: string } }, required: [query] }\n  run: 'echo \"$APX_ARG_QUERY\" | \
                      tee -a searched; cat'\n  writes: false";

#[test]
fn by_default_it_can_look_and_remember_and_nothing_else() {
    let model = caller(&[
        ("list_files", json!({ "recursive": true })),
        ("search_files", json!({ "query": "TEA" })),
        ("remember_routine", json!({ "note": "likes tea" })),
        write("notes/a.md"),
        ("send_telegram", json!({ "text": "hi" })),
    ]);
    let world = agent(&model, "", "");
    let run = world
        .file("notes/a.md", "one\ngreen tea")
        .file(".env", "TEA=secret")
        .run("ok");
    let offered: Vec<_> = array(&model.seen()[0].body["tools"])
        .iter()
        .map(|tool| tool["function"]["name"].clone())
        .collect();
    assert_eq!(
        offered,
        [
            "list_files",
            "read_file",
            "remember_routine",
            "search_files"
        ]
    );
    assert_eq!(statuses(&run), "ok ok ok refused refused");
    assert_eq!(
        (
            &tool_calls(&run)[0]["result"],
            &tool_calls(&run)[1]["result"]
        ),
        (
            &json!("notes/\nnotes/a.md\nroutines/\nroutines/job.yaml"),
            &json!("notes/a.md:2: green tea")
        )
    );
    world
        .apx("run show 1")
        .says("send_telegram")
        .says("refused");
}

#[test]
fn what_an_agent_remembers_is_in_its_next_runs_prompt() {
    let model = caller(&[("remember_routine", json!({ "note": "likes tea" }))]);
    let world = agent(&model, "", "");
    world.run("ok");
    world.run("ok");
    contains(&model.seen()[2].body["messages"][0], "likes tea");
}

#[test]
fn no_file_tool_leaves_the_project_or_touches_what_is_protected() {
    let reads = [
        "../apx-home/secrets.env",
        "/etc/passwd",
        "out/secrets.env",
        "out/config.yaml",
        ".env",
        "sub/.env.local",
        "alias",
    ];
    let writes = [
        "../x",
        "out/x",
        "routines/new.yaml",
        "ROUTINES/new.yaml",
        "in/new.yaml",
        ".git/hooks/pre-commit",
        ".apc/mcps.json",
        ".mcp.json",
        "deliver.sh",
        "check.py",
        "tests/a/b",
        "dangling",
    ];
    let list: Vec<_> = reads
        .into_iter()
        .map(read)
        .chain(writes.into_iter().map(write))
        .chain([write("new/fine.txt"), write("hard")])
        .collect();
    let model = caller(&list);
    let world = agent(
        &model,
        "allowed_tools: [read_file, write_file]\nverify: python3 check.py\npost_commands: \
         ./deliver.sh",
        "write_paths: .\nprotect: tests\nsandbox: off",
    );
    world
        .config("")
        .file(".env", "A=1")
        .file("check.py", "")
        .file("deliver.sh", "#!/bin/sh\n");
    world
        .sh(
            "ln -s ../apx-home out; ln -s routines in; ln -s .env alias; ln -s ../nowhere \
             dangling; ln deliver.sh hard",
        )
        .code(0);
    let run = world.run("ok");
    assert_eq!(
        statuses(&run),
        "refused ".repeat(reads.len() + writes.len()) + "ok ok"
    );
    assert_eq!(
        run["steps"][0]["changed_files"],
        json!(["hard", "new/fine.txt"])
    );
    assert_eq!(world.read("deliver.sh"), "#!/bin/sh\n");
}

#[test]
fn writes_keep_to_write_paths_and_a_dry_run_makes_none() {
    let edit = (
        "edit_file",
        json!({ "path": "drafts/a.md", "search": "changed", "replace": "edited" }),
    );
    let list = [
        write("drafts/a.md"),
        edit,
        write("drafts/../b.md"),
        write("drafts/a.txt"),
    ];
    let model = Server::new(move |_, number| {
        if number % 2 == 0 {
            calls(&list)
        } else {
            reply("done")
        }
    });
    let world = agent(
        &model,
        "allowed_tools: [write_file, edit_file]",
        "write_paths: 'drafts/*.md'",
    );
    assert_eq!(
        statuses(&world.ends("routine run job --dry-run", "ok")),
        "held held refused refused"
    );
    assert!(!world.has("drafts"));
    assert_eq!(statuses(&world.run("ok")), "ok ok refused refused");
    assert_eq!(world.read("drafts/a.md"), "edited");
}

fn searcher() -> Server {
    Server::new(|_, number| calls(&[("search", json!({ "query": format!("q{number}") }))]))
}

#[test]
fn an_agent_is_stopped_at_its_limit_of_steps_or_tool_calls() {
    for (limit, searches, words) in [
        ("\nmax_steps: 3", 2, "ran out of steps"),
        ("\nmax_tool_calls: 4", 4, "in circles"),
        ("\n  max_calls: 2\nmax_steps: 5", 2, "ran out of steps"),
    ] {
        let model = searcher();
        let world = agent(
            &model,
            "post_commands: { run: touch delivered, when: ok }",
            &format!("{SEARCH}{limit}"),
        );
        contains(&world.run("error")["error"], words);
        assert_eq!(
            (
                world.read("searched").lines().count(),
                world.has("delivered")
            ),
            (searches, false),
            "{limit}"
        );
        contains(model.prompt(model.count() - 1), "Wrap up");
    }
}

#[test]
fn an_agent_is_stopped_when_its_budget_is_spent() {
    let model = searcher();
    contains(
        &agent(
            &model,
            "allowed_tools: []\nbudget: { run_tokens: 700 }",
            SEARCH,
        )
        .run("error")["error"],
        "the budget is spent",
    );
}

#[test]
fn a_timeout_kills_the_tool_that_is_running() {
    let model = caller(&[("wait", json!({}))]);
    let world = agent(
        &model,
        "timeout: 2s",
        "tools: { name: wait, run: 'echo $$ > pid; sleep 300' }",
    );
    assert_eq!(
        (
            &*statuses(&world.run("error")),
            is_alive(&world.read("pid"))
        ),
        ("unknown", false)
    );
}

#[test]
fn a_repeated_read_is_answered_from_memory_until_something_writes() {
    let search = || ("search", json!({ "query": "a b" }));
    let model = caller(&[
        search(),
        search(),
        write("x"),
        search(),
        ("search", json!({ "query": 7 })),
        read("big"),
    ]);
    let world = agent(
        &model,
        "allowed_tools: [write_file, read_file]",
        &format!("{SEARCH}\nwrite_paths: x"),
    );
    let run = world.file("big", "é".repeat(100_000)).run("ok");
    assert_eq!(
        (&*statuses(&run), &*world.read("searched")),
        ("ok cached ok ok refused ok", "a b\na b\n")
    );
    assert_eq!(tool_calls(&run)[0]["result"], "a b\n{\"query\":\"a b\"}");
    assert!(model.prompt(1).len() < 34_000 && model.prompt(1).contains("[cut by apx"));
}

#[test]
fn an_agent_that_keeps_repeating_one_call_is_stopped() {
    let model = Server::script([calls(&[("search", json!({ "query": "a b" }))])]);
    contains(
        &agent(&model, "", SEARCH).run("error")["error"],
        "in circles",
    );
    assert_eq!(model.count(), 6);
}

#[test]
fn tools_and_checks_get_no_secret_and_cannot_send_approve_or_change_routines() {
    let telegram = Server::telegram();
    let model = caller(&[("try", json!({}))]);
    let script = "env > env; for c in \"telegram send hi\" \"run approve 1\" \"routine disable \
                  job\" \"routine rm job\" \"secret set A b\"; do apx $c 2>> said || true; done";
    let world = agent(
        &model,
        "secrets: KEY\nverify: env > check-env",
        &format!("sandbox: off\ntools: {{ name: try, run: '{script}' }}"),
    )
    .telegram(&telegram);
    world.secrets("KEY=hunter2-value").run("ok");
    for seen in [world.read("env"), world.read("check-env")] {
        assert!(
            seen.contains("APX_ROUTINE=job")
                && !seen.contains("made-up")
                && !seen.contains("hunter2"),
            "{seen}"
        );
    }
    assert_eq!(
        (
            world
                .read("said")
                .matches("refused: an agent's step")
                .count(),
            telegram.count()
        ),
        (5, 0)
    );
}

#[test]
fn an_agent_cut_off_after_it_wrote_is_unknown_and_before_is_resumed() {
    for (first, status) in [(write("a"), "unknown"), (read("routines/job.yaml"), "ok")] {
        let model = Server::script([calls(&[first]), Answer::Hang, reply("done")]);
        let world = agent(
            &model,
            "allowed_tools: [read_file, write_file]",
            "write_paths: a",
        );
        let manual = world.spawn("routine run job");
        eventually("the second request", || model.count() == 2);
        contains(world.apx("status").stdout, "last tool");
        drop(manual);
        let _daemon = world.daemon();
        world.await_runs("job", status, 1);
    }
}

#[test]
fn http_get_keeps_to_its_hosts_across_redirects() {
    let other = Server::script([reply("unreached")]);
    let away = format!("location: {}/\r\n", other.url);
    let site = Server::new(move |seen, _| match &*seen.path {
        "/moved" => Answer::Raw(302, "location: /page\r\n".into(), String::new()),
        "/away" => Answer::Raw(302, away.clone(), String::new()),
        _ => Answer::Raw(200, String::new(), "the page".into()),
    });
    let get = |url: String| ("http_get", json!({ "url": url }));
    let model = caller(&[
        get(format!("{}/moved", site.url)),
        get(format!("{}/away", site.url)),
        get(other.url.clone()),
        get("file:///etc/passwd".into()),
    ]);
    let run = agent(
        &model,
        "allowed_tools: http_get",
        &format!("hosts: '{}'", site.url.trim_start_matches("http://")),
    )
    .run("ok");
    assert_eq!(
        (
            &*statuses(&run),
            &tool_calls(&run)[0]["result"],
            other.count()
        ),
        ("ok refused refused refused", &json!("the page"), 0)
    );
}

#[test]
fn an_agent_that_failed_after_it_used_a_writing_tool_goes_on_only_on_a_persons_word() {
    for (verdict, tickets) in [("--done", "x\n"), ("--not-done", "x\nx\n")] {
        let ticket = || calls(&[("ticket", json!({}))]);
        let model = Server::script([ticket(), reply(""), ticket(), reply("filed")]);
        let world = agent(
            &model,
            "post_commands: echo x >> delivered",
            "tools: { name: ticket, run: echo x >> tickets }",
        );
        assert_eq!(
            world.run("error")["next_commands"][0],
            "apx run resolve 1 --done"
        );
        world.apx("status").says("apx run resolve 1 --not-done");
        for retry in [
            "run retry 1",
            "run retry 1 --current",
            "run retry 1 --force",
        ] {
            world.apx(retry).code(3).says("has used a tool that writes");
        }
        world.ends(&format!("run resolve 1 {verdict}"), "ok");
        assert_eq!(
            (&*world.read("tickets"), &*world.read("delivered")),
            (tickets, "x\n")
        );
    }
}

#[test]
fn an_agent_that_only_read_or_wrote_in_its_workspace_is_simply_retried() {
    for (first, spec) in [
        (read("routines/job.yaml"), "write_paths: a"),
        (write("a"), "write_paths: a\nworkspace: true"),
    ] {
        let model = Server::script([calls(&[first]), reply(""), reply("done")]);
        let world = agent(&model, "allowed_tools: [read_file, write_file]", spec);
        world.run("error");
        world.ends("run retry 1", "ok");
    }
}
