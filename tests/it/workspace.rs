//! An agent in a checkout of its own: the user's stays as it is, and only a checked change leaves.

use serde_json::json;

use crate::agent_outside::claude_result;
use crate::support::*;

/// Gives what the line printed.
pub fn shell(world: &World, line: &str) -> String {
    let output = std::process::Command::new("sh")
        .args(["-ec", line])
        .current_dir(&world.project)
        .env("HOME", world.dir.path().join("user"))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

const INIT: &str =
    "git init -qb main; git config user.name Ada; git config user.email ada@example.org";

pub fn commit_all(world: &World) {
    shell(
        world,
        &format!(
            "{INIT}; git add -A; git commit -qm first; git init -q --bare ../origin.git; git \
             remote add origin ../origin.git"
        ),
    );
}

/// A routine whose agent is `script`, which lies outside the project. It has no sandbox, so that
/// it and the test can share `$OUT`, which is beside the project.
pub fn agent(script: &str, spec: &str, rest: &str) -> World {
    let world = World::new();
    let outside = world.dir.path().display().to_string();
    world.file(
        "../agent.sh",
        format!("prompt=$(cat); echo \"$prompt\" >> $OUT/asked\n{script}\necho done"),
    );
    world
        .file("src/a.txt", "one\n")
        .file("tests/t.txt", "test\n")
        .file(".gitignore", "built\n");
    world.routine(
        "job",
        &format!(
            "kind: super_agent\nenv: {{ OUT: {outside} }}\nspec: {{ runtime: {{ command: '. \
             $OUT/agent.sh' }}, sandbox: off, {spec} }}\n{rest}"
        ),
    );
    world
}

const PLAIN: &str = "prompt: Go., workspace: true, protect: [tests]";

fn every_byte(world: &World) -> String {
    shell(world, "find . -type f -exec cksum {} + | sort")
}

fn workspaces(world: &World) -> String {
    shell(world, "find .. -path '*/workspaces/*' -prune")
}

#[test]
fn fix_the_tests_delivers_only_a_real_fix_and_never_touches_the_users_checkout() {
    let fix = "sed 's/\\* discount_percent/* (100 - discount_percent)/' src/prices.py > new; mv \
               new src/prices.py";
    let mut world = World::example("fix-the-tests");
    let routine = "routines/fix-the-tests.yaml";
    world.file(
        routine,
        world
            .read(routine)
            .replace("spec:\n", "spec:\n  sandbox: off\n"),
    );
    let outside = world.dir.path().display().to_string();
    world.file(
        "../bin/claude",
        format!(
            "#!/bin/sh\ncase $(cat) in\n*'Plan the smallest'*) git status --porcelain >> \
             {outside}/found;;\n*'Carry out'*) . {outside}/implement;;\n*'Write tests/'*) cp \
             tests/test_prices.py tests/test_regressions.py;;\nesac\necho '{}'",
            claude_result("SOUND: Take the discount off", false)
        ),
    );
    world.set(
        "PATH",
        format!("{outside}/bin:/usr/local/bin:/usr/bin:/bin"),
    );
    commit_all(&world);
    shell(
        &world,
        "echo '# mine' >> src/prices.py; echo staged > staged; git add staged; echo new > notes",
    );
    let before = every_byte(&world);

    for (script, words) in [
        (":", "implement.verify-1 exited with 1"),
        (
            "echo > tests/test_prices.py",
            "changed protected files: tests/test_prices.py",
        ),
        ("rm -rf \"$PWD\"", "changed protected files"),
        (
            "echo junk > src/junk.py; kill -9 $$",
            "stage implement: claude-code was killed",
        ),
    ] {
        world.file("../implement", script);
        contains(
            &world.ends("routine run fix-the-tests", "error")["error"],
            words,
        );
    }
    world.file(
        "../implement",
        format!("echo junk > src/junk.py; echo > {outside}/began; sleep 60"),
    );
    let runner = world.spawn("routine run fix-the-tests");
    world.await_file("../began");
    contains(
        &world.json("status")["running"][0]["progress"],
        "stage 2 of 4 (implement)",
    );
    runner.kill_with_its_steps();
    assert_eq!(world.json("run show 5")["status"], "unknown");
    assert_eq!(shell(&world, "git -C ../origin.git branch"), "");

    world.file("../implement", fix);
    assert_eq!(
        world.ends("routine run fix-the-tests", "ok")["verified"],
        true
    );
    assert_eq!(
        shell(
            &world,
            "git -C ../origin.git log --all -1 --name-only --format='%D %s'"
        ),
        "apx/6 Take the discount off\n\nsrc/prices.py\ntests/test_regressions.py"
    );
    assert_eq!(world.read("../found"), "", "each run starts clean");
    assert_eq!(every_byte(&world), before);
    assert!(workspaces(&world).ends_with("/5") && workspaces(&world).lines().count() == 1);
    world.apx("run cancel 5");
    assert_eq!(workspaces(&world), "");
}

#[test]
fn the_change_is_seen_uncommitted_whatever_the_agent_did_to_git() {
    let script = "echo two > src/a.txt; printf '\\0\\1' > 'src/b é'; git add -A; git commit -qm \
                  mine; git switch -qc other
        mkdir -p .git/hooks; printf '#!/bin/sh\\ntouch $OUT/ran\\n' > .git/hooks/pre-commit; chmod \
                  +x .git/hooks/pre-commit
        git config core.hooksPath .git/hooks; git config core.fsmonitor 'touch $OUT/ran'
        for inner in src lib; do git init -q $inner; git -C $inner config core.fsmonitor 'touch \
                  $OUT/ran'; done
        echo new > lib/c; echo '* -diff' > .gitattributes; echo '*' > src/.gitignore; echo x > \
                  built";
    let world = agent(
        script,
        PLAIN,
        "verify: test $(git rev-list --count HEAD) = 1 && echo spoilt > src/a.txt && touch \
         litter\npost_commands:\n- cp $APX_DIFF_FILE $OUT/diff; echo \"$APX_CHANGED_FILES\" > \
         $OUT/files\n- cd src && git add -A .. && git commit -qm fix\n- git push -q origin HEAD",
    );
    commit_all(&world);
    let run = world.run("ok");
    assert!(!world.has("../ran"));
    assert_eq!(
        world.read("../files"),
        ".gitattributes\nlib/c\nsrc/.gitignore\nsrc/a.txt\n"
    );
    contains(
        &run["steps"],
        "git ignores are no part of the change: built",
    );
    contains(&run["steps"], "which were put back: src/a.txt");
    assert!(world.read("../diff").contains("-one\n+two\n"));
    assert_eq!(world.json("run diff 1")["diff"], world.read("../diff"));
    assert_eq!(
        shell(
            &world,
            "cd ../origin.git; git show main:src/a.txt; git ls-tree --name-only main litter; git \
             log --format=%s main"
        ),
        "two\nfix\nfirst"
    );
    world.json("audit verify");
}

#[test]
fn apply_takes_a_checked_change_whole_or_not_at_all() {
    let world = agent(
        "echo two > src/a.txt; printf '\\0\\1' > src/b; chmod +x src/b",
        PLAIN,
        "verify: test -e $OUT/pass",
    );
    commit_all(&world);
    world.run("error");
    world
        .apx("run apply 1")
        .code(1)
        .says("no change that passed its checks");
    assert_eq!(
        world.json("run diff 1")["files"],
        json!(["src/a.txt", "src/b"])
    );
    world.file("../pass", "").ends("run retry 1", "ok");
    assert_eq!(world.read("../asked").matches("Go.").count(), 1);

    world.file("src/a.txt", "mine\n");
    let before = every_byte(&world);
    world.apx("run apply 1").code(1).says("nothing was changed");
    assert_eq!(every_byte(&world), before);
    world.file("src/a.txt", "one\n");
    assert_eq!(world.json("run apply 1")["applied"], true);
    assert_eq!(world.json("run apply 1")["applied"], false);
    assert_eq!(
        shell(
            &world,
            "test -x src/b; cat src/a.txt; git status --porcelain"
        ),
        "two\n M src/a.txt\n?? src/b"
    );
}

#[test]
fn what_is_approved_is_what_is_delivered() {
    let world = agent(
        "echo more >> src/a.txt",
        PLAIN,
        "approval: true\npost_commands: cat src/* > $OUT/got",
    );
    commit_all(&world);
    world.run("waiting");
    assert!(world.apx("run show 1").stdout.contains("+more"));
    world.ends("run reject 1 --redraft again", "waiting");
    shell(
        &world,
        &format!(
            "cd {}/checkout; echo spoilt | tee src/a.txt src/z",
            workspaces(&world)
        ),
    );
    world.ends("run approve 1", "ok");
    assert_eq!(world.read("../got"), "one\nmore\nmore\n");
    assert_eq!(workspaces(&world), "");
}

#[test]
fn a_failed_post_command_starts_over_and_a_later_one_finds_what_the_earlier_left() {
    let posts = "post_commands:\n- git switch -qc fix && git commit -qam fix && test -e \
                 $OUT/first\n- test -e $OUT/second && git push -q origin HEAD";
    let world = agent("echo two > src/a.txt", PLAIN, posts);
    commit_all(&world);
    world.run("error");
    shell(&world, "git commit -q --allow-empty -m later");
    contains(
        &world.file("../first", "").ends("run retry 1", "error")["error"],
        "post-2",
    );
    world.file("../second", "").ends("run retry 1", "ok");
    assert_eq!(
        shell(
            &world,
            "cd ../origin.git; git log --format=%s fix; git show fix:src/a.txt"
        ),
        "fix\nfirst\ntwo"
    );
}

#[test]
fn any_kind_of_project_gets_a_workspace() {
    let submodule = "git init -q ../lib; echo lib > ../lib/f; git -C ../lib add f; git -C ../lib \
                     -c user.name=a -c user.email=a@b commit -qm f; git -c \
                     protocol.file.allow=always submodule -q add $PWD/../lib lib";
    for (layout, check) in [
        ("echo key > .env".into(), "test ! -e .env"),
        (INIT.into(), "true"),
        (
            format!(
                "cd ..; {INIT}; git add {0}; git commit -qm first",
                "$OLDPWD"
            ),
            "test ! -e .git",
        ),
        (
            format!("cd ..; {INIT}; git commit -q --allow-empty -m first"),
            "true",
        ),
        (
            format!("{INIT}; git add -A; git commit -qm first; git switch -q --detach"),
            "true",
        ),
        (
            format!("{INIT}; {submodule}; git add -A; git commit -qm first"),
            "grep lib lib/f",
        ),
    ] {
        let world = agent(
            "echo two > src/a.txt",
            PLAIN,
            &format!(
                "verify: ['grep two src/a.txt && test ! -e built && {check}', test -e $OUT/pass]"
            ),
        );
        world.file("built", "");
        shell(&world, &layout);
        contains(&world.run("error")["error"], "verify-2");
        let run = world
            .file("meanwhile", "")
            .file("../pass", "")
            .ends("run retry 1", "ok");
        assert_eq!(run["diff"]["files"], json!(["src/a.txt"]), "{layout}");
        assert_eq!(world.read("src/a.txt"), "one\n");
        world.json("run apply 1");
        assert_eq!(world.read("src/a.txt"), "two\n", "{layout}");
        if layout.contains("submodule") {
            contains(
                &world
                    .file("../agent.sh", "echo x > lib/f; echo done")
                    .run("error")["error"],
                "in a submodule: lib/f",
            );
        } else if layout.contains("OLDPWD") {
            contains(
                &world
                    .file("../agent.sh", "echo x > ../beside; echo done")
                    .run("error")["error"],
                "outside the project: ../beside",
            );
        }
    }
}

#[test]
fn a_change_out_of_bounds_goes_no_further() {
    for (script, words) in [
        ("echo x > other", "outside write_paths: other"),
        (
            "rm src/a.txt; ln -s ../routines/job.yaml src/a.txt",
            "a link that leads out",
        ),
        ("rm -r src; ln -s $OUT src", "a link that leads out"),
        ("echo x > tests/built", "protected files: tests/built"),
        ("echo hunter2-hunter2 > src/key", "the secret KEY"),
    ] {
        let world = agent(
            script,
            &format!("{PLAIN}, write_paths: [src], attempts: 2"),
            "post_commands: [touch $OUT/sent, { run: git status --porcelain > $OUT/seen, when: \
             error }]",
        );
        commit_all(&world);
        contains(
            &world.secrets("KEY=hunter2-hunter2").run("error")["error"],
            words,
        );
        assert_eq!(
            (world.has("../sent"), &*world.read("../seen")),
            (false, ""),
            "{script}"
        );
        world
            .apx("run apply 1")
            .code(1)
            .says("no change that passed");
        world.file("../agent.sh", "echo done");
        assert_eq!(world.run("ok")["diff"]["bytes"], 0);
    }
}

#[test]
fn no_model_is_asked_without_a_workspace() {
    let mut world = agent(
        "",
        "prompt: Go., workspace: { setup: test -e $OUT/pass && echo x > built }",
        "verify: test -e built\non_failure: pwd > $OUT/told",
    );
    commit_all(&world);
    contains(
        &world.run("error")["error"],
        "workspace.setup exited with 1",
    );
    assert!(world.has("../told") && !world.has("../asked"));
    world.file("../pass", "").ends("run retry 1", "ok");
    contains(
        &world.set("PATH", "/nowhere").run("error")["error"],
        "cannot run git",
    );
    assert_eq!(world.read("../asked").matches("Go.").count(), 1);
}

#[test]
fn agents_of_two_workspaces_work_side_by_side() {
    let world = agent(
        "touch $OUT/$APX_ROUTINE.began; until test -e $OUT/job.began -a -e $OUT/other.began; do \
         sleep 0.05; done",
        PLAIN,
        "timeout: 20s",
    );
    world.file("routines/other.yaml", world.read("routines/job.yaml"));
    commit_all(&world);
    let _other = world.spawn("routine run other");
    world.run("ok");
}

#[test]
fn apply_merges_with_the_users_edits_and_undoes_itself_when_one_is_in_the_way() {
    let block = "a\nb\nc\non\nd\ne\nf\n";
    for is_in_git in [true, false] {
        let script =
            "sed '4s/on/off/' src/conf > new; mv new src/conf; rm src/a.txt; echo n > src/n";
        let world = agent(script, PLAIN, "");
        world.file("src/conf", block.repeat(2));
        if is_in_git {
            commit_all(&world);
        }
        world.run("ok");
        let before = every_byte(world.file("src/n/mine", "mine"));
        world.apx("run apply 1").code(1).says("nothing was changed");
        assert_eq!(every_byte(&world), before);
        shell(&world, "rm -r src/n");
        let mine = block.replace('a', "mine") + block;
        world
            .file("src/conf", &mine)
            .apx("run apply 1")
            .code(if is_in_git { 0 } else { 1 });
        assert_eq!(
            world.read("src/conf"),
            mine.replacen("on", "off", is_in_git.into())
        );
        assert_eq!(shell(&world, "ls -l src/conf | cut -c1-10"), "-rw-------");
    }
}

#[test]
fn a_confirm_looks_at_the_workspace_in_which_its_command_ran() {
    let posts = "for_each: [a, b]\npost_commands:\n- run: git commit -qam $APX_ITEM && test -e \
                 $OUT/up && echo $APX_ITEM >> $OUT/sent\n  confirm: git log -1 --format=%s >> \
                 $OUT/seen; test -e $OUT/sent || exit 100\n- { run: 'true', when: error }";
    let world = agent("echo two > src/a.txt", PLAIN, posts);
    commit_all(&world);
    world.run("error");
    world.file("../up", "").ends("run retry 1", "ok");
    assert_eq!(
        (&*world.read("../seen"), &*world.read("../sent")),
        ("a\na\n", "a\n")
    );
}

#[test]
fn what_a_check_built_is_what_a_retry_delivers() {
    let rest = "verify: cp src/a.txt built\napproval: true\npost_commands: test -e $OUT/up && cp \
                built $OUT/got";
    let world = agent(
        "echo two > src/a.txt",
        "prompt: Go., workspace: { setup: cp src/a.txt built }",
        rest,
    );
    commit_all(&world);
    world.run("waiting");
    world.apx("run cancel 1");
    world.ends("run retry 1", "waiting");
    world.ends("run approve 1", "error");
    world.file("../up", "").ends("run retry 1", "ok");
    assert_eq!(world.read("../got"), "two\n");
}

#[test]
fn a_change_is_not_delivered_under_limits_that_did_not_judge_it() {
    let world = agent(
        "echo x > tests/t.txt",
        "prompt: Go., workspace: true",
        "verify: 'false'",
    );
    commit_all(&world);
    world.run("error");
    let stricter = world
        .read("routines/job.yaml")
        .replace("Go.", "Go., protect: [tests]");
    world
        .file("routines/job.yaml", stricter)
        .apx("run retry 1 --current")
        .says("another `protect`");
}

#[test]
fn a_secret_in_a_binary_file_and_a_link_back_to_the_project_fail_the_run() {
    let world = agent("printf '\\0hunter2-hunter2' > src/db", PLAIN, "");
    contains(
        &world.secrets("KEY=hunter2-hunter2").run("error")["error"],
        "the secret KEY",
    );
    shell(&world, "ln -s $PWD/src current");
    contains(&world.run("error")["error"], "current leads back");
}

#[test]
fn nothing_but_the_diff_goes_with_an_approval_also_after_a_restore() {
    for is_restored in [false, true] {
        let spec = "prompt: Go., workspace: { setup: echo prepared > built }";
        let mut world = agent(
            "echo two | tee src/a.txt built",
            spec,
            "approval: true\npost_commands: cat src/a.txt built >> $OUT/got",
        );
        commit_all(&world);
        world.run("waiting");
        if is_restored {
            world.apx("backup ../all.tar").code(0);
            world.home = world.dir.path().join("new-home");
            world.apx("restore ../all.tar").code(0);
            world.ends("run resolve 1 --not-done", "waiting");
        }
        world.ends("run approve 1", "ok");
        assert_eq!(world.read("../got"), "two\nprepared\n");
    }
}
