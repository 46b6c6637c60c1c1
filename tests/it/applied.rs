//! The workspace that an agent has by default: apx applies its change once that has passed.

use crate::support::*;
use crate::workspace::{agent, commit_all, shell};
use serde_json::json;

const GO: &str = "prompt: Go.";

#[test]
fn only_the_agent_and_its_checks_are_in_it_and_the_change_waits_for_approval() {
    let world = agent(
        "cat gathered > src/a.txt",
        GO,
        "pre_commands: echo two | tee gathered >> $OUT/pre\nverify: grep two src/a.txt && touch \
         litter\napproval: true\npost_commands: cat src/a.txt > delivered",
    );
    commit_all(&world);
    world.ends("routine run job --dry-run", "ok");
    shell(&world, "rm gathered ../pre");
    world.run("waiting");
    assert_eq!(world.read("src/a.txt"), "one\n");
    let run = world.ends("run approve 1", "ok");
    contains(steps(&run), "approval:ok workspace.apply:ok post-1:ok");
    assert_eq!(run["diff"]["files"], json!(["src/a.txt"]));
    assert_eq!(
        shell(&world, "cat delivered ../pre; git status --porcelain"),
        "two\ntwo\n M src/a.txt\n?? delivered\n?? gathered"
    );
    assert_eq!(world.json("run apply 1")["applied"], false);
}

#[test]
fn a_change_that_failed_or_was_rejected_leaves_the_project_as_it_was() {
    for (gate, status) in [("verify: 'false'", "error"), ("approval: true", "waiting")] {
        let world = agent("echo two > src/a.txt; rm tests/t.txt", GO, gate);
        commit_all(&world);
        world.run(status);
        world.apx("run reject 1");
        assert_eq!(shell(&world, "git status --porcelain"), "");
    }
}

#[test]
fn the_agent_sees_uncommitted_work_and_cannot_lose_it() {
    for (script, spec, lost) in [
        ("rm -r scratch", GO, Some("scratch/thesis.md")),
        (
            "rm -r scratch",
            "prompt: Go., write_paths: [scratch]",
            Some("scratch/thesis.md"),
        ),
        (
            "echo other > scratch/thesis.md",
            GO,
            Some("scratch/thesis.md"),
        ),
        (
            "echo two > src/a.txt",
            "prompt: Go., write_paths: [src]",
            Some("src/a.txt"),
        ),
        (
            "git stash -q; git reset -q --hard HEAD^",
            GO,
            Some("scratch/thesis.md, src/a.txt"),
        ),
        (
            "grep -q mine src/a.txt; printf 'two\\nmine\\n' > src/a.txt",
            GO,
            None,
        ),
        ("echo more >> scratch/thesis.md", GO, None),
        (
            "mv scratch/thesis.md scratch/done.md",
            "prompt: Go., write_paths: [scratch]",
            None,
        ),
    ] {
        let world = agent(script, spec, "");
        commit_all(&world);
        world
            .file("src/a.txt", "one\nmine\n")
            .file("scratch/thesis.md", "a year of work\n");
        match lost {
            Some(path) => contains(
                &world.run("error")["error"],
                &format!("not committed: {path}"),
            ),
            None => contains(steps(&world.run("ok")), "workspace.apply:ok"),
        }
        assert_eq!(
            shell(&world, "grep -h mine src/a.txt; grep -h year scratch/*"),
            "mine\na year of work"
        );
    }
}

#[test]
fn each_run_may_replace_what_the_one_before_wrote_until_the_user_edits_it() {
    let world = agent("echo $APX_RUN_ID | tee report.md > src/a.txt", GO, "");
    commit_all(&world);
    for number in ["1\n", "2\n", "3\n"] {
        world.run("ok");
        assert_eq!(
            [world.read("report.md"), world.read("src/a.txt")],
            [number, number]
        );
    }
    contains(
        &world.file("report.md", "3\nmine\n").run("error")["error"],
        "not committed: report.md",
    );
    shell(&world, "git add -A; git commit -qm mine");
    world.ends("run retry 4", "ok");
}

#[test]
fn a_conflict_with_a_later_edit_holds_the_draft_back_until_a_retry() {
    let posts =
        "approval: true\npost_commands: [cat >> $OUT/sent, { run: cat >> $OUT/sent, when: error }]";
    let world = agent("echo two > src/a.txt; echo new > src/b.txt", GO, posts);
    commit_all(&world);
    world.run("waiting");
    world.file("src/a.txt", "mine\n");
    contains(
        &world.ends("run approve 1", "error")["error"],
        "nothing was changed",
    );
    assert_eq!(
        (
            &*world.read("src/a.txt"),
            world.has("src/b.txt"),
            &*world.read("../sent")
        ),
        ("mine\n", false, "")
    );
    world.file("src/a.txt", "one\n").ends("run retry 1", "ok");
    assert_eq!(
        (&*world.read("src/a.txt"), &*world.read("../sent")),
        ("two\n", "done")
    );
    assert_eq!(world.read("../asked").matches("Go.").count(), 1);
}

#[test]
fn a_retry_after_a_failed_post_command_does_not_apply_the_change_again() {
    let world = agent(
        "echo more >> src/a.txt",
        GO,
        "verify: 'true'\npost_commands: test -e $OUT/up",
    );
    commit_all(&world);
    world.run("error");
    world
        .file("src/a.txt", "one\n")
        .file("../up", "")
        .ends("run retry 1", "ok");
    assert_eq!(world.read("src/a.txt"), "one\n");
}

#[test]
fn a_change_that_was_half_applied_is_finished() {
    let world = agent(
        "echo two > src/a.txt; echo new > src/b.txt; echo new > src/c.txt; rm tests/t.txt",
        GO,
        "approval: true",
    );
    commit_all(&world);
    world.run("waiting");
    shell(
        &world,
        "rm -r tests; echo new > src/b.txt; mkdir -p .apx-apply/old",
    );
    world.ends("run approve 1", "ok");
    assert_eq!(
        shell(&world, "cat src/*; ls -A"),
        "two\nnew\nnew\n.git\n.gitignore\nroutines\nsrc"
    );
}

#[test]
fn an_ignored_place_that_write_paths_names_is_applied_and_a_builds_files_are_not() {
    let script = "mkdir -p drafts; echo $APX_RUN_ID >> drafts/log; echo x > src/built";
    for is_in_git in [true, false] {
        let world = agent(script, "prompt: Go., write_paths: [drafts, src]", "");
        world.file(".gitignore", "built\ndrafts/\n");
        if is_in_git {
            commit_all(&world);
        }
        world.run("ok");
        world.run("ok");
        assert_eq!(
            (&*world.read("drafts/log"), world.has("src/built")),
            ("1\n2\n", false)
        );
    }
}

#[test]
fn what_decides_how_routines_run_or_what_is_seen_cannot_be_changed() {
    for (script, words) in [
        (
            "echo '#' >> routines/job.yaml",
            "protected files: routines/job.yaml",
        ),
        ("echo 'touch ran' > backup.sh", "protected files: backup.sh"),
        (
            "echo 'touch ran' > personal.sh",
            "protected files: personal.sh",
        ),
        ("echo x > src/test_a.sh", "protected files: src/test_a.sh"),
        ("echo 'touch ran' > server.sh", "protected files: server.sh"),
        ("echo 'touch ran' > model.sh", "protected files: model.sh"),
        (
            "mkdir src/routines; echo > src/routines/job.yml",
            "protected files: src/routines/job.yml",
        ),
        (
            "echo 'ref: refs/heads/main' > src/HEAD",
            "protected files: src/HEAD",
        ),
        (
            "ln -s ../built/key src/b.txt",
            "a link to what git ignores: src/b.txt",
        ),
        ("ln -s src fixtures", "made a link that leads out"),
        ("echo > .gitignore", "made git ignore less"),
        ("echo '!built' > src/.gitignore", "made git ignore less"),
        ("echo '* filter=lfs' > .gitattributes", "set a filter"),
        (
            "mkdir new; echo .gitattributes > new/.gitignore; echo '* \
             working-tree-encoding=UTF-16' > new/.gitattributes; echo x > new/a",
            "handler.diff",
        ),
    ] {
        let world = agent(
            script,
            "prompt: Go., protect: ['test_*.sh'], read_paths: fixtures",
            "post_commands: touch sent",
        );
        let server =
            json!({ "own": { "command": "sh", "args": ["${workspaceFolder}/server.sh"] } });
        world
            .file(".mcp.json", server.to_string())
            .config("providers: { own: { command: sh model.sh } }");
        let personal = format!(
            "kind: shell\nschedule: manual\nspec: {{ command: sh {}/personal.sh }}",
            world.project.display()
        );
        world
            .routine("backup", "kind: shell\nspec: { command: sh backup.sh }")
            .file(world.home.join("routines/own.yaml"), personal);
        commit_all(&world);
        contains(&world.run("error")["error"], words);
        assert_eq!(shell(&world, "git status --porcelain"), "", "{script}");
    }
}

#[test]
fn the_last_checks_see_only_the_setup_and_the_change() {
    let script = "mkdir -p built/new; echo fake | tee built/dep built/new/dep src/built; rm \
                  built/kept; chmod 500 built/new; echo two > src/a.txt";
    let spec = "prompt: Go., output_schema: {}, workspace: { apply: true, setup: 'mkdir built; \
                echo real | tee built/dep built/kept' }";
    let checks = "verify:\n- grep -r '' built src | sort > $OUT/seen; touch built/by-a-check\n- \
                  test -e built/by-a-check";
    let world = agent(
        &format!("{{ {script}; }} > /dev/null; echo '{{}}'; exit"),
        spec,
        checks,
    );
    commit_all(&world);
    assert_eq!(world.run("ok")["verified"], true);
    assert_eq!(
        world.read("../seen"),
        "built/dep:real\nbuilt/kept:real\nsrc/a.txt:two\n"
    );
    assert!(!world.has("built"));
}

#[test]
fn agents_of_one_project_work_side_by_side_and_each_change_arrives() {
    let script = "echo x > $APX_ROUTINE.md; touch $OUT/$APX_ROUTINE.began; until test -e \
                  $OUT/job.began -a -e $OUT/other.began; do sleep 0.05; done";
    let world = agent(script, GO, "timeout: 30s");
    world.file("routines/other.yaml", world.read("routines/job.yaml"));
    commit_all(&world);
    let mut other = world.spawn("routine run other");
    world.run("ok");
    assert!(other.wait() == Some(0) && world.has("job.md") && world.has("other.md"));
}

#[test]
fn limits_follow_a_cwd_outside_the_project() {
    let world = agent(
        "echo x > tests/t.txt",
        "prompt: Go., protect: [tests]",
        "cwd: ../elsewhere",
    );
    contains(
        &world.file("../elsewhere/tests/t.txt", "test").run("error")["error"],
        "protected files: tests/t.txt",
    );
    world
        .file("../agent.sh", "echo x > new; echo done")
        .run("ok");
    assert!(world.has("../elsewhere/new"));
}

#[test]
fn an_agent_that_runs_commands_cannot_go_without() {
    for keys in [
        "spec: { prompt: p, runtime: codex, workspace: false }",
        "permission_mode: total\nspec: { prompt: p, workspace: false }",
        "spec: { workspace: false, stages: [{ id: a, prompt: p, runtime: codex }] }",
    ] {
        World::with(&format!("kind: super_agent\n{keys}"))
            .apx("routine run job")
            .code(2)
            .says("remove `workspace: false`");
    }
}

#[test]
fn a_change_that_still_does_not_apply_is_made_anew_by_the_retry() {
    let rest = "for_each: [a, b]\napproval: true\npost_commands: echo $APX_ITEM >> $OUT/sent";
    let world = agent("echo $APX_ITEM >> src/a.txt", GO, rest);
    commit_all(&world);
    world.apx("routine run job").code(3);
    world.ends("run approve 1", "ok");
    contains(
        &world.ends("run approve 2", "error")["error"],
        "since the agent began: src/a.txt",
    );
    world.ends("run retry 2", "waiting");
    world.ends("run approve 2", "ok");
    assert_eq!(
        [world.read("src/a.txt"), world.read("../sent")],
        ["one\na\nb\n", "a\nb\n"]
    );
}

#[test]
fn an_agent_with_nothing_to_say_still_has_its_change_checked_and_applied() {
    for (script, check, status, content) in [
        ("echo two > src/a.txt", "true", "skipped", "two\n"),
        ("echo two > src/a.txt", "false", "error", "one\n"),
        ("true", "false", "skipped", "one\n"),
    ] {
        let rest = format!("verify: '{check}'\npost_commands: touch $OUT/sent");
        let world = agent(
            &format!("{script}; echo NO_MESSAGE; exit"),
            "prompt: Go., attempts: 2",
            &rest,
        );
        commit_all(&world);
        world.run(status);
        assert_eq!(
            (&*world.read("src/a.txt"), world.has("../sent")),
            (content, false)
        );
    }
}

#[test]
fn what_a_filter_keeps_out_of_git_is_not_lost_and_a_file_keeps_its_line_ends() {
    let world = agent("echo more | tee -a src/a.txt >> src/crlf.txt", GO, "");
    commit_all(
        world
            .file(".gitattributes", "* text=auto\na.txt filter=strip")
            .file("src/crlf.txt", "one\r\n"),
    );
    shell(
        &world,
        "git config filter.strip.clean 'grep -v ^OUT'; git config filter.strip.smudge cat",
    );
    contains(
        &world.file("src/a.txt", "one\nOUT\n").run("error")["error"],
        "a part of your src/a.txt",
    );
    assert_eq!(world.read("src/a.txt"), "one\nOUT\n");
    world.file("src/a.txt", "one\n").run("ok");
    assert_eq!(world.read("src/crlf.txt"), "one\r\nmore\r\n");
}

#[test]
fn a_check_sees_the_changed_files_as_they_are_delivered() {
    let checks = "verify: test ! -e src/pipe && ls -l src/a.txt | grep ^-rw";
    let world = agent(
        "mkfifo src/pipe; echo two > src/a.txt; chmod 444 src/a.txt",
        GO,
        checks,
    );
    commit_all(&world);
    world.run("ok");
}

#[test]
#[cfg(debug_assertions)]
fn a_run_killed_around_each_write_applies_and_delivers_at_most_once() {
    let crashes_at = |point: &usize| {
        let mut world = agent(
            "echo more >> src/a.txt",
            GO,
            "verify: grep more src/a.txt\npost_commands: cat src/a.txt >> $OUT/sent",
        );
        commit_all(&world);
        let first = world
            .set("APX_TEST_CRASH_AT", point)
            .spawn("routine run job")
            .wait();
        world.env.pop();
        let Some(run) = world.history("job").pop() else {
            return true;
        };
        if run["status"] == "unknown" {
            let answer = if world.has("../sent") {
                "--done"
            } else {
                "--not-done"
            };
            world.ends(&format!("run resolve 1 {answer}"), "ok");
        } else {
            world.ends("run retry 1", "ok");
        }
        assert_eq!(
            [world.read("src/a.txt"), world.read("../sent")],
            ["one\nmore\n"; 2],
            "point {point}"
        );
        first != Some(0)
    };
    assert!((1..).take_while(crashes_at).count() >= 30);
}
