//! A command is judged by what it was given and what it did, and never by its text.

use crate::support::*;

const BIG: &str = "kind: shell\nspec: { command: 'head -c 170000 /dev/zero | tr \"\\0\" x' }";

#[test]
fn a_script_that_reads_a_variable_too_big_to_set_fails_before_it_starts() {
    let python = "import os\nopen('sent', 'w').write(os.environ.get('APX_LLM_OUTPUT', ''))";
    for (line, script) in [
        ("sh publish.sh", "publish.sh"),
        ("python3 -u tools/publish.py", "tools/publish.py"),
        ("cd tools && python3 publish.py", "tools/publish.py"),
        ("sh tools/outer.sh", "tools/inner.sh"),
        ("on-path", "bin/on-path"),
        ("awk -f publish.awk", "publish.awk"),
    ] {
        let mut world = World::with(&format!("{BIG}\npost_commands: {line}"));
        let shell = "#!/bin/sh\nprintf %s \"$APX_LLM_OUTPUT\" > sent";
        world
            .file("publish.sh", shell)
            .file("tools/inner.sh", shell)
            .file("bin/on-path", shell);
        world.file("tools/outer.sh", "sh \"$(dirname \"$0\")/inner.sh\"");
        world.file("tools/publish.py", python);
        world.file(
            "publish.awk",
            "END { print ENVIRON[\"APX_LLM_OUTPUT\"] > \"sent\" }",
        );
        world.set(
            "PATH",
            format!("{}/bin:/usr/bin:/bin", world.project.display()),
        );
        let run = world.run("error");
        contains(
            &run["error"],
            &format!("{script} uses it; read the file $APX_LLM_OUTPUT_FILE"),
        );
        assert!(!world.has("sent") && !world.has("tools/sent"), "{line}");
    }
}

#[test]
fn any_other_step_runs_and_says_that_a_variable_was_not_set() {
    let world = World::with(&format!("{BIG}\npost_commands: sh publish.sh notes.md"));
    world.file(
        "publish.sh",
        "cat > stdin; cp \"$APX_LLM_OUTPUT_FILE\" file",
    );
    let run = world
        .file("notes.md", "Do not use $APX_LLM_OUTPUT here.")
        .run("ok");
    assert_eq!(
        [world.read("stdin").len(), world.read("file").len()],
        [170_000; 2]
    );
    contains(
        &run["steps"][1]["notes"],
        "$APX_LLM_OUTPUT is 166 KiB, too big",
    );
}

#[test]
fn a_script_that_ran_for_a_failure_does_not_count_for_the_mended_run() {
    let world = World::with("post_commands: [test -e mended, { run: sh tell.sh, when: always }]");
    world
        .file(
            "tell.sh",
            "if [ $APX_STATUS = ok ]; then echo news >> log; fi",
        )
        .run("error");
    world.file("mended", "").ends("run retry 1", "unknown");
    world.ends("run resolve 1 --not-done", "ok");
    assert_eq!(world.read("log"), "news\n");
}

#[test]
fn a_send_that_hides_another_command_is_not_run_again_by_itself() {
    let telegram = Server::telegram();
    let world = World::with(
        "kind: shell\nshell: bash\nspec: { command: test -e mended && echo draft \
         }\npost_commands: { run: 'apx telegram send - < <(sh publish.sh)', when: always }",
    )
    .telegram(&telegram);
    world
        .file("publish.sh", "echo x >> log; echo published")
        .run("error");
    world.file("mended", "").ends("run retry 1", "unknown");
    assert_eq!(world.read("log"), "x\n");
}

#[test]
fn no_second_draft_is_made_once_the_first_has_gone_out() {
    let model = Server::script([reply("first"), reply("second")]);
    let yaml = |check: &str| {
        format!(
            "kind: exec_agent\nspec: {{ prompt: hi, attempts: 2 }}\nverify: \
             {check}\npost_commands: [cat >> log, test -e mended && cat >> log]"
        )
    };
    let world = World::with(&yaml("grep .")).model(&model);
    world.run("error");
    world
        .routine("job", &yaml("grep second"))
        .file("mended", "");
    let run = world.ends("run retry 1 --current", "error");
    contains(&run["error"], "a post command has already had this one");
    assert_eq!((&*world.read("log"), model.count()), ("first", 1));
}

#[test]
fn later_steps_get_all_that_a_resolved_step_had_printed() {
    for ending in ["sleep 60", "sleep 1; kill -9 $PPID"] {
        let world = World::with(&format!(
            "post_commands:\n- {{ id: p, run: 'printf %49000s x; {ending}', timeout: 3s }}\n- cp \
             \"$APX_STEP_P_FILE\" got"
        ));
        world.apx("routine run job");
        world.await_runs("job", "unknown", 1);
        until("its processes to end", || {
            Some(()).filter(|()| world.apx("run resolve 1 --done").code == 0)
        });
        assert_eq!(world.read("got").len(), 49_000, "{ending}");
        world.apx("audit verify").code(0);
    }
}

#[test]
fn a_commands_words_are_not_taken_for_apxs_own() {
    let world = World::with("pre_commands: echo the budget is spent >&2; exit 1");
    world.run("error");
    assert_eq!(world.json("status")["needs_you"][0]["kind"], "failed");
    let world = World::with("post_commands: 'echo \"a. If its work is b\" >&2; kill -9 $$'");
    world.run("unknown");
    contains(
        &world.json("status")["needs_you"][0]["message"],
        "If its work is b",
    );
}

#[test]
fn a_dry_run_shows_a_step_that_asked_for_another_run_as_held() {
    let model = Server::script([reply("draft")]);
    let world = World::with(
        "kind: exec_agent\npre_commands: sh gather.sh\nspec: { prompt: 'Sum up {{pre_output}}' }",
    )
    .model(&model);
    world
        .file("gather.sh", "apx routines run other")
        .routine("other", "post_commands: touch ran");
    let run = world.json("routine run job --dry-run");
    assert_eq!(steps(&run), "pre-1:held handler:held");
    contains(&run["steps"][0]["notes"], "`apx routine run` was left out");
    assert!(model.count() == 0 && !world.has("ran"));
}

/// All that a user or a receiver could see of a run that fails, is mended, and is retried.
fn observed(yaml: &str, body: &str, in_script: bool) -> (Vec<String>, String) {
    let line = if in_script { "sh step.sh" } else { body };
    let world = World::with(&yaml.replace("STEP", &serde_json::json!(line).to_string()));
    let mut endings = vec![world.file("step.sh", body).json("routine run job")];
    world.file("mended", "");
    for line in ["run retry 1", "run resolve 1 --not-done"] {
        world.apx(line);
        endings.push(world.json("run show 1"));
    }
    let summary = |run| format!("{} -> {}", steps(run), run["status"]);
    (endings.iter().map(summary).collect(), world.read("log"))
}

#[test]
fn a_command_ends_the_same_way_inline_and_in_a_script() {
    let handlers = [
        "echo draft",
        "test -e mended && echo draft",
        "printf %170000s x",
    ];
    let before = ["", "test -e mended, "];
    // Only with no `when` does the line itself count, if it reads the status.
    let keys = [
        ", when: always",
        ", when: ok",
        ", when: error",
        ", when: always, confirm: test -s log || exit 100",
    ];
    let bodies = [
        "echo x >> log",
        "if [ \"$APX_STATUS\" = ok ]; then echo ok >> log; fi",
        "printf %s \"$APX_LLM_OUTPUT\" | wc -c >> log",
        "wc -c >> log",
        "echo \"$APX_ERROR\" | cut -c1-6 >> log; test -e mended",
        "echo x >> log; test -e mended || exit 137",
        "echo x >> log; apx telegram send - < /dev/null || true",
    ];
    let mut random = fastrand::Rng::with_seed(12);
    for body in bodies.into_iter().cycle().take(28) {
        let yaml = format!(
            "kind: shell\nspec: {{ command: '{}' }}\npost_commands: [{}{{ run: STEP{} }}]",
            random.choice(handlers).unwrap(),
            random.choice(before).unwrap(),
            random.choice(keys).unwrap(),
        );
        assert_eq!(
            observed(&yaml, body, false),
            observed(&yaml, body, true),
            "{yaml}\n{body}"
        );
    }
}
