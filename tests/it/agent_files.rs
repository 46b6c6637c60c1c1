//! Which of the user's files an agent with file tools sees.

use crate::agent::{agent, caller, read, statuses, tool_calls, write};
use crate::support::*;
use crate::workspace::{commit_all, shell};
use serde_json::json;

fn search(path: &str) -> (&'static str, serde_json::Value) {
    ("search_files", json!({ "query": "canary", "path": path }))
}

#[test]
fn what_git_ignores_is_out_of_sight_unless_the_routine_names_it() {
    for is_in_git in [true, false] {
        let model = caller(&[
            search(""),
            ("list_files", json!({ "recursive": true })),
            read("deploy.pem"),
            read("alias"),
            read("inner/local.key"),
            read("data/private"),
            write("data/rows.csv"),
            write(".gitignore"),
            write("new.pem"),
            read("data/rows.csv"),
            write("drafts/a.md"),
            read("drafts/a.md"),
        ]);
        let tools = "allowed_tools: [read_file, list_files, search_files, write_file]";
        let world = agent(
            &model,
            tools,
            "read_paths: data/*.csv\nwrite_paths: [., drafts]",
        );
        world
            .file(".gitignore", "*.pem\ndata/\ndrafts/\n")
            .file("data/rows.csv", "1,2");
        for secret in ["deploy.pem", "data/private"] {
            world.file(secret, "canary-value");
        }
        if is_in_git {
            commit_all(&world);
        }
        shell(
            &world,
            "ln -s deploy.pem alias; git init -q inner; echo '*.key' > inner/.gitignore; echo \
             canary-value > inner/local.key",
        );
        let run = world.run("ok");
        assert_eq!(
            statuses(&run),
            format!("ok ok {}ok ok ok", "refused ".repeat(7)),
            "{is_in_git}"
        );
        contains(
            &tool_calls(&run)[2]["result"],
            "`read_paths` does not name it",
        );
        assert!(!tool_calls(&run)[1]["result"].to_string().contains("pem"));
        assert!(!model.seen()[1].text.contains("canary-value"));
    }
}

#[test]
fn read_paths_opens_a_folder_outside_for_reading_only() {
    let model = caller(&[
        search("~/notes"),
        read("~/notes/a.md"),
        read("~/notes/.env"),
        read("~/notes/out"),
        read("~/notes/../private"),
        write("~/notes/a.md"),
    ]);
    let world = agent(
        &model,
        "allowed_tools: [read_file, search_files, write_file]",
        "read_paths: ~/notes\nwrite_paths: .",
    );
    world
        .file("../user/notes/a.md", "a canary")
        .file("../user/notes/.env", "canary=1")
        .file("../user/private", "canary");
    shell(&world, "ln -s ../private ~/notes/out");
    let run = world.run("ok");
    assert_eq!(statuses(&run), "ok ok refused refused refused refused");
    assert!(
        tool_calls(&run)[0]["result"]
            .as_str()
            .unwrap()
            .ends_with("/user/notes/a.md:1: a canary")
    );
}

#[test]
fn read_paths_cannot_open_the_whole_home_folder() {
    let model = caller(&[read("~/notes/a.md")]);
    let world = agent(
        &model,
        "allowed_tools: [read_file, search_files, write_file]",
        "read_paths: '~'\nwrite_paths: .",
    );
    contains(&world.run("error")["error"], "all of your home folder");
}

#[test]
fn in_the_home_folder_an_agent_has_no_files_until_cwd_names_a_folder() {
    let model = Server::new(|seen, _| {
        if seen.text.contains("tool_calls") {
            reply("done")
        } else {
            calls(&[search("")])
        }
    });
    let world = World::new().model(&model);
    world
        .file("../user/.npmrc", "canary-value")
        .file("../user/notes/a.md", "a canary");
    let personal = |keys: &str| {
        world.file(
            world.home.join("routines/job.yaml"),
            format!("kind: super_agent\nschedule: manual\n{keys}"),
        );
        world.apx("routine run job --project personal --json")
    };
    personal("spec: { prompt: p }").code(1);
    assert_eq!(array(&model.seen()[0].body["tools"]).len(), 1);
    for keys in [
        "allowed_tools: read_file\nspec: { prompt: p }",
        "permission_mode: total\nspec: { prompt: p }",
        "spec: { prompt: p, runtime: codex }",
        "cwd: /\nspec: { prompt: p, runtime: codex }",
    ] {
        personal(keys).code(2).says("cwd: ~/notes");
        world
            .apx("routine check --project personal")
            .code(2)
            .says("cwd: ~/notes");
    }
    let run = personal("cwd: notes\nspec: { prompt: p }").code(0).json();
    assert_eq!(tool_calls(&run)[0]["result"], "a.md:1: a canary");
    assert!(
        model
            .seen()
            .iter()
            .all(|seen| !seen.text.contains("canary-value"))
    );
}

#[test]
fn no_file_tool_changes_a_script_that_any_routine_names() {
    let model = caller(&[write("backup.sh"), write("prompt.md"), write("notes.md")]);
    let world = agent(&model, "allowed_tools: write_file", "write_paths: .");
    world
        .routine("backup", "kind: shell\nspec: { command: sh backup.sh }")
        .routine("ask", "kind: exec_agent\nspec: { prompt_file: prompt.md }");
    assert_eq!(statuses(&world.run("ok")), "refused refused ok");
}

#[test]
fn an_edit_keeps_a_files_own_line_ends() {
    let edit = json!({ "path": "w.txt", "search": "one\ntwo", "replace": "one\ntwo\nthree" });
    let model = caller(&[("edit_file", edit)]);
    let world = agent(&model, "allowed_tools: edit_file", "write_paths: w.txt");
    world.file("w.txt", "one\r\ntwo\r\n").run("ok");
    assert_eq!(world.read("w.txt"), "one\r\ntwo\r\nthree\r\n");
}
