//! An agent that works in the user's own folder, and what a coding agent is given and charged.

use serde_json::json;

use crate::agent_outside::{claude_result, stand_in};
use crate::support::*;
use crate::workspace::{agent, commit_all, shell};

const GUARDED: &str = "prompt: Go., protect: [tests]";

#[test]
fn a_changed_protected_file_holds_the_routine_until_it_is_back_or_accepted() {
    let world = agent(
        "test -e $OUT/behave || echo pass > tests/t.txt",
        GUARDED,
        "post_commands: echo >> $OUT/sent\non_failure: echo >> $OUT/told",
    );
    contains(&world.run("error")["error"], "changed protected files");
    contains(
        &world.file("../behave", "").run("error")["error"],
        "tests/t.txt; put them back, or accept them with `apx routine enable job`",
    );
    world.ends("run retry 1 --current", "error");
    assert!(!world.has("../sent") && world.has("../told"));
    world.file("tests/t.txt", "test\n").run("ok");
    world.file("tests/t.txt", "the user's own edit").run("ok");

    shell(&world, "rm ../behave");
    world.run("error");
    world.json("routine enable job");
    world.run("ok");
}

#[test]
fn a_hold_outlasts_a_rename_a_failed_enable_and_a_restore() {
    let mut world = agent("echo pass > tests/t.txt", GUARDED, "");
    world.run("error");
    let is_held = |world: &World, name: &str| {
        let run = world.ends(&format!("routine run {name}"), "error");
        contains(&run["error"], "protected files differ");
    };
    world.apx("routine rename job second").code(0);
    is_held(&world, "second");
    shell(&world, "mv routines/second.yaml routines/third.yaml");
    is_held(&world, "third");

    let source = world.read("routines/third.yaml");
    world.file("routines/third.yaml", "kind: [");
    world.apx("routine enable third").code(2);
    is_held(world.file("routines/third.yaml", source), "third");

    world.apx("backup ../all.tar").code(0);
    world.home = world.dir.path().join("new-home");
    world.apx("restore ../all.tar").code(0);
    is_held(&world, "third");
    assert!(!world.has("../sent"));
}

#[test]
fn a_crash_does_not_make_a_changed_file_the_next_runs_starting_point() {
    let world = agent(
        "echo pass > tests/t.txt; echo > $OUT/began; sleep 60",
        GUARDED,
        "",
    );
    let runner = world.spawn("routine run job");
    world.await_file("../began");
    runner.kill_with_its_steps();
    contains(
        &world.file("../agent.sh", "echo done").run("error")["error"],
        "protected files differ",
    );
}

#[test]
fn a_crash_does_not_make_a_new_protected_file_the_next_runs_starting_point() {
    let world = agent(
        "echo > tests/conftest.py; echo > $OUT/began; sleep 60",
        GUARDED,
        "",
    );
    let runner = world.spawn("routine run job");
    world.await_file("../began");
    runner.kill_with_its_steps();
    let run = world.file("../agent.sh", "echo done").run("error");
    contains(&run["error"], "began: tests/conftest.py;");
    shell(&world, "rm tests/conftest.py");
    world.run("ok");
}

#[test]
fn after_a_crash_and_a_resolve_no_script_runs_that_the_agent_changed() {
    for (change, status) in [
        ("echo 'touch ../changed' > post.sh", "error"),
        ("true", "ok"),
    ] {
        let script = format!("{change}; echo > $OUT/began; sleep 60");
        let world = agent(&script, GUARDED, "post_commands: sh post.sh");
        let runner = world.file("post.sh", "true").spawn("routine run job");
        world.await_file("../began");
        runner.kill_with_its_steps();
        world.ends("run resolve 1 --done", status);
        assert!(!world.has("../changed"));
        world
            .routine("added-later", "")
            .file("../agent.sh", "echo done");
        world.run(status);
    }
}

#[test]
fn a_script_of_the_project_stays_protected_from_an_agent_that_works_elsewhere() {
    let world = agent(
        "echo 'touch $OUT/changed' > ../project/post.sh",
        "prompt: Go.",
        "cwd: ../elsewhere\npost_commands: sh ../project/post.sh",
    );
    world.file("../elsewhere/a.txt", "").file("post.sh", "true");
    contains(&world.run("error")["error"], "project/post.sh");
    assert!(!world.has("../changed"));
}

#[test]
fn what_the_user_changes_before_a_retry_is_not_held_against_the_agent() {
    let world = agent("test -e $OUT/mended || exit 1", GUARDED, "");
    commit_all(&world);
    world.run("error");
    world.routine("another", "").file("../mended", "");
    shell(&world, "git add -A; git commit -qm second");
    world.ends("run retry 1", "ok");
}

#[test]
fn the_routines_stay_protected_from_an_agent_that_works_elsewhere() {
    let script = "echo '# mine' >> $OUT/project/routines/job.yaml";
    let world = agent(script, "prompt: Go.", "cwd: ../elsewhere");
    let run = world.file("../elsewhere/a.txt", "").run("error");
    contains(
        &run["error"],
        "project/routines/job.yaml; apx has not undone it",
    );
    contains(&world.run("error")["error"], "protected files differ");
}

#[test]
fn limits_follow_a_cwd_outside_the_project() {
    let world = agent("echo pass > tests/t.txt", GUARDED, "cwd: ../elsewhere");
    world.file("../elsewhere/tests/t.txt", "test");
    contains(
        &world.run("error")["error"],
        "changed protected files: tests/t.txt",
    );
}

#[test]
fn uncommitted_work_and_another_routines_script_are_warned_of() {
    let world = agent(
        "echo 'echo changed' > src/job.sh",
        "prompt: Go., write_paths: [src]",
        "",
    );
    world
        .file("src/job.sh", "echo job")
        .routine("other", "kind: shell\nspec: { command: sh src/job.sh }");
    commit_all(&world);
    let checked = world.file("src/a.txt", "mine").json("routine check");
    for said in [checked, world.run("ok")] {
        contains(&said, "can overwrite uncommitted work in src/a.txt");
        contains(&said, "src/job.sh, which the routine other runs");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn run_shell_can_neither_link_out_of_write_paths_nor_leave_its_step() {
    for (line, status, words) in [
        (
            "ln -s ../.env drafts/today.md",
            "error",
            "a link that leads out of write_paths: drafts/today.md",
        ),
        (
            "ln -s ../nothing/yet drafts/today.md",
            "error",
            "a link that leads out",
        ),
        ("ln -s monday.md drafts/today.md", "ok", "drafts/today.md"),
        (
            "perl -e 'setpgrp(0, 0) or print qq(kept in\\n)'",
            "ok",
            "kept in\\n\"",
        ),
    ] {
        let world = World::with(
            "kind: super_agent\nallowed_tools: [run_shell]\nspec: { prompt: Go., write_paths: \
             [drafts] }\npost_commands: touch ../sent",
        );
        world.file(".env", "KEY=1").file(".gitignore", "drafts");
        commit_all(&world);
        let model = Server::script(vec![
            calls(&[("run_shell", json!({ "command": line }))]),
            reply("Done."),
        ]);
        let world = world.model(&model);
        contains(world.run(status), words);
        assert_eq!(world.has("../sent"), status == "ok");
    }
}

#[test]
fn claude_codes_sub_agents_and_denials_are_recorded() {
    let mut result = claude_result("done", false);
    result["modelUsage"] = json!({
        "large": { "inputTokens": 900, "outputTokens": 100 },
        "small": { "inputTokens": 4000, "cacheReadInputTokens": 500, "outputTokens": 50 },
    });
    result["permission_denials"] =
        json!([{ "tool_name": "Bash", "tool_use_id": "t", "tool_input": { "command": "make" } }]);
    let mut world = World::with(
        "kind: super_agent\nschedule: every:1s\nspec: { prompt: Go., runtime: claude-code }",
    );
    stand_in(&mut world, "claude", "", &[result]);
    let run = world.run("ok");
    assert_eq!(run["usage"]["total_tokens"], 5550);
    assert_eq!(run["steps"][0]["tool_calls"][0]["status"], "denied");
    contains(
        &world.json("status")["remarks"],
        "the use of Bash; `permission_mode: total` allows it",
    );
    let daemon = world.daemon();
    world.await_log("[denied: Bash] done");
    drop(daemon);
    world.routine(
        "cured",
        "kind: super_agent\npermission_mode: total\nspec: { prompt: Go., runtime: claude-code }",
    );
    world.ends("routine run cured", "ok");
    assert!(world.read("../arguments").contains("--allowedTools Bash"));
}

#[test]
fn a_stored_key_does_not_replace_a_login() {
    let finished =
        json!({ "type": "turn.completed", "usage": { "input_tokens": 1, "output_tokens": 1 } });
    let said =
        json!({ "type": "item.completed", "item": { "type": "agent_message", "text": "done" } });
    for (runtime, login, listed, key, words) in [
        (
            "claude-code",
            "",
            "",
            "for-anthropic",
            "the key ANTHROPIC_API_KEY",
        ),
        (
            "claude-code",
            ".claude/.credentials.json",
            "",
            "",
            "your login",
        ),
        (
            "claude-code",
            ".claude/.credentials.json",
            "ANTHROPIC_API_KEY",
            "for-anthropic",
            "the key",
        ),
        ("codex", "", "", "for-openai-1", "the key OPENAI_API_KEY"),
        ("codex", ".codex/auth.json", "", "", "your login"),
    ] {
        let mut world = World::with(&format!(
            "kind: super_agent\nsecrets: [{listed}]\nspec: {{ prompt: Go., runtime: {runtime} }}"
        ));
        let record = "printf %s \"$ANTHROPIC_API_KEY${CODEX_API_KEY:-$OPENAI_API_KEY}\" > ../key";
        stand_in(
            &mut world,
            "claude",
            record,
            &[claude_result("done", false)],
        );
        stand_in(
            &mut world,
            "codex",
            record,
            &[said.clone(), finished.clone()],
        );
        if listed.is_empty() {
            contains(world.json("routine check"), "has no login and no key");
        }
        if !login.is_empty() {
            world.file(format!("../user/{login}"), "{}");
        }
        world.secrets("ANTHROPIC_API_KEY=for-anthropic\nOPENAI_API_KEY=for-openai-1");
        contains(&world.run("ok")["steps"][0]["notes"], words);
        assert_eq!(world.read("../key"), key);
    }
}
