//! Workspaces of repositories that use more of git than files and commits.

use crate::support::*;
use crate::workspace::{agent, commit_all, shell};

const OWN: &str = "prompt: Go., workspace: true";
const PUSH: &str =
    "git switch -qc fix && git add -A && git commit -qm Fix && git push -q origin HEAD";

fn with_lfs(world: &World) {
    shell(
        world,
        "git lfs install --skip-repo; echo '*.bin filter=lfs -text' > .gitattributes; echo old | \
         tee a.bin b.bin",
    );
    commit_all(world);
    shell(
        world,
        "git remote set-url origin file://$PWD/../origin.git; git lfs update; git push -q origin \
         main",
    );
}

#[test]
#[ignore = "needs git-lfs"]
fn with_git_lfs_a_push_can_be_cloned_also_from_a_later_workspace() {
    let world = agent(
        "grep -q old a.bin; echo new | tee b.bin c.bin",
        OWN,
        &format!("verify: grep new c.bin && test -e $OUT/pass\npost_commands: {PUSH}"),
    );
    with_lfs(&world);
    world.run("error");
    world.file("../pass", "").ends("run retry 1", "ok");
    assert_eq!(
        shell(
            &world,
            "git clone -qb fix file://$PWD/../origin.git ../clone; cat ../clone/*.bin"
        ),
        "old\nnew\nnew"
    );
    world.json("run apply 1");
    assert_eq!(shell(&world, "cat *.bin"), "old\nnew\nnew");
}

#[test]
#[ignore = "needs git-lfs"]
fn with_git_lfs_an_applied_change_has_its_content_and_no_secret() {
    let world = agent("cp a.bin c.bin", "prompt: Go.", "");
    with_lfs(&world);
    world.file("a.bin", "uncommitted\n").run("ok");
    assert_eq!(world.read("c.bin"), "uncommitted\n");
    world
        .secrets("KEY=hunter2-hunter2")
        .file("../agent.sh", "echo hunter2-hunter2 > d.bin; echo done");
    contains(&world.run("error")["error"], "the secret KEY");
}

#[test]
#[ignore = "needs git-crypt"]
fn with_git_crypt_the_secret_files_stay_encrypted_and_unchanged() {
    for spec in [OWN, "prompt: Go."] {
        let world = agent("cat keys/a > $OUT/seen; echo two > src/a.txt", spec, "");
        shell(
            &world,
            "git init -qb main; git-crypt init; echo 'keys/* filter=git-crypt diff=git-crypt' > \
             .gitattributes",
        );
        commit_all(world.file("keys/a", "made-up-key"));
        world.run("ok");
        world.json("run apply 1");
        assert!(world.read("../seen").contains("GITCRYPT") && world.read("src/a.txt") == "two\n");
        world.file("../agent.sh", "echo plain > keys/b; echo done");
        contains(&world.run("error")["error"], "keeps encrypted: keys/b");
    }
}

#[test]
fn setup_may_update_submodules() {
    let setup = "prompt: Go., workspace: { setup: git submodule update --init --recursive }";
    let world = agent("cp lib/f src/f", setup, "verify: grep lib lib/f");
    shell(
        &world,
        "git init -q ../lib; echo lib > ../lib/f; git -C ../lib add f; git -C ../lib -c \
         user.name=a -c user.email=a@b commit -qm f; git init -qb main; git -c protocol.file.allow=always submodule -q add $PWD/../lib lib",
    );
    commit_all(&world);
    assert_eq!(
        world.run("ok")["diff"]["files"],
        serde_json::json!(["src/f"])
    );
}

#[test]
fn settings_that_are_included_for_the_projects_folder_reach_its_post_commands() {
    let world = agent(
        "echo two > src/a.txt",
        OWN,
        &format!("post_commands: {PUSH}"),
    );
    commit_all(&world);
    shell(
        &world,
        r#"git remote set-url origin work:origin.git; git config --file ~/work \
           url."$PWD/../".insteadOf work:; git config --global "includeIf.gitdir:$PWD/.path" ~/work"#,
    );
    world.run("ok");
    assert_eq!(
        shell(&world, "git -C ../origin.git show fix:src/a.txt"),
        "two"
    );
}

#[track_caller]
fn is_refused_before_the_agent(world: &World, words: &str) {
    world.apx("routine check").code(2).says(words);
    contains(&world.run("error")["error"], words);
    assert!(!world.has("../asked"));
}

#[test]
fn a_sparse_clone_is_named_with_its_fix_before_the_agent() {
    let world = agent("", OWN, "cwd: ../sparse");
    commit_all(&world);
    shell(
        &world,
        "git config uploadpack.allowFilter true; git clone -q --filter=blob:none --sparse \
         file://$PWD ../sparse",
    );
    is_refused_before_the_agent(&world, "git sparse-checkout disable");
    shell(&world, "git -C ../sparse sparse-checkout disable");
    world.apx("routine check").code(0);
}

#[test]
fn an_old_git_is_named_with_its_fix_before_the_agent() {
    let mut world = agent("", OWN, "");
    commit_all(&world);
    let bin = world.dir.path().join("bin");
    world.file(bin.join("git"), "#!/bin/sh\necho git version 2.30.2");
    is_refused_before_the_agent(
        world.set("PATH", format!("{}:/usr/bin:/bin", bin.display())),
        "needs git 2.32 or later",
    );
}

#[test]
fn an_agents_attributes_hide_no_text_from_the_diff() {
    let mut world = agent(
        "echo '* -diff' > .gitattributes; echo seen >> src/a.txt",
        OWN,
        "",
    );
    commit_all(&world);
    // The system's own git may be older than one in /usr/local.
    world.set("PATH", "/usr/bin:/bin:/usr/local/bin").run("ok");
    world.apx("run diff 1").says("+seen");
}

#[test]
fn a_file_that_is_committed_with_crlf_keeps_it() {
    let world = agent("printf '3\\r\\n' >> w.txt", "prompt: Go.", "");
    commit_all(world.file("w.txt", "1\r\n2\r\n"));
    shell(&world, "git config core.autocrlf input");
    world.run("ok");
    assert_eq!(world.read("w.txt"), "1\r\n2\r\n3\r\n");
}
