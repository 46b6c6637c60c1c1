//! Files as people save and type them.

use crate::support::*;

const CLEAN: &str = "kind: exec_agent\nschedule: every:5m\ntimezone: Europe/Madrid\nenabled: \
                     true\nspec:\n  prompt: |\n    Olá\n    007\n";

#[test]
fn other_spellings_give_the_same_routine() {
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}")
            .encode_utf16()
            .flat_map(order)
            .collect::<Vec<u8>>()
    };
    let world = World::new();
    for bytes in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("# mine\n---\n{CLEAN}pre_commands:\nenv:\napproval: no  # later\n...\n").into(),
        CLEAN
            .replace("exec_agent", "Exec-Agent")
            .replace("every:5m", "every 5 minutes")
            .replace("Europe/Madrid", "europe/MADRID")
            .replace("true", "Yes")
            .into(),
    ] {
        world.file("routines/año nuevo.yml", &bytes);
        let run = world
            .args(&[
                "routine",
                "run",
                "año nuevo",
                "--dry-run",
                "--reply",
                "x",
                "--json",
            ])
            .code(0)
            .json();
        assert_eq!(run["previews"][0]["prompt"], "Olá\n007\n");
        contains(&run["previews"][0]["system"], "(Europe/Madrid)");
        assert_eq!(
            world
                .args(&["routine", "get", "año nuevo", "--json"])
                .json()["state"],
            "active"
        );
    }
    for scratch in [
        ".job.yaml.swp",
        "job.yaml~",
        ".#job.yaml",
        "#job.yaml#",
        "job.yaml.bak",
        "._job.yaml",
    ] {
        world.file(format!("routines/{scratch}"), "junk");
    }
    assert_eq!(array(&world.json("routine list")).len(), 1);
}

#[test]
fn a_broken_file_gets_its_name_line_and_fix() {
    let world = World::new();
    let (deep, bomb) = (
        format!("env: {}", "[".repeat(100) + &"]".repeat(100)),
        (1..9)
            .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
            .collect::<String>(),
    );
    for (yaml, line, words) in [
        (
            "kind: heartbeat\nschedule: */5 * * * *",
            2,
            "put the whole value in quotes",
        ),
        ("schedule: @daily", 1, "put the whole value in quotes"),
        (
            "spec:\n  message: {{date}}",
            2,
            "put the whole value in quotes",
        ),
        (
            "spec:\n  message: {{date}} is today",
            2,
            "put the whole value in quotes",
        ),
        ("spec:\n\tmessage: hi", 2, "indent with spaces"),
        (
            "kind: heartbeat\n\tschedule: manual",
            2,
            "indent with spaces",
        ),
        (
            "post_commands:\n  - echo a\n\n\t- echo b",
            4,
            "indent with spaces",
        ),
        (
            "post_commands:\n  - echo note: hi",
            2,
            "put the whole command in quotes",
        ),
        (
            "kind: shell\nspec:\n  command: echo note: hi",
            3,
            "put the whole value in quotes",
        ),
        ("verify:\n  - run: ! grep x", 2, "leading `!`"),
        ("post_commands: echo \"issue #x\"", 1, "the ` #` here"),
        ("spec:\n  message: é news #rust", 2, "the ` #` here"),
        ("post_commands: \"$HOME/x\" arg", 1, "text follows it"),
        ("jitter:\u{a0}1s", 1, "no-break space"),
        ("```yaml", 1, "Markdown fence"),
        ("skip_prompt_on: pre_success", 1, "would skip every run"),
        (
            "jitter: 1s\njitter: 2s",
            2,
            "duplicate key `jitter`, also on line 1",
        ),
        ("post_comands: []", 1, "did you mean `post_commands`?"),
        ("prompt: hi", 1, "belongs under `spec:`"),
        (
            "spec:\n  message: '{{pre_ouput}}'",
            2,
            "did you mean `pre_output`?",
        ),
        (
            "post_commands: 'echo {{pre_output}}'",
            1,
            "use \"$APX_PRE_OUTPUT\"",
        ),
        ("timezone: Madrid", 1, "`Europe/Madrid`"),
        ("timeout: 30", 1, "a number and a unit"),
        ("permission_mode: totl", 1, "did you mean `total`?"),
        ("allowed_tools: [send_telegram]", 1, "[apx send]"),
        (
            "kind: exec_agent\nallowed_tools: [read_file]\nspec: { prompt: hi }",
            2,
            "has no tools",
        ),
        (
            "kind: super_agent\nallowed_tools: [write_file]\nspec: { prompt: hi }",
            3,
            "add `write_paths",
        ),
        (
            "kind: telegram\nspec: { text: hi }\napproval: true",
            3,
            "sends before any check or approval",
        ),
        (
            "pre_commands: { run: 'true', confirm: 'true' }",
            1,
            "only in post_commands",
        ),
        (
            "pre_commands: [{ id: a-b, run: x }, { id: A_B, run: y }]",
            1,
            "clashes",
        ),
        (
            "kind: heartbeat\nschedule: manual\n---\nkind: shell",
            4,
            "a second document",
        ),
        (&deep, 1, "limit of 32 levels"),
        (&format!("a0: &a0 x\n{bomb}"), 6, "limit of 50000 values"),
    ] {
        world
            .routine("job", yaml)
            .apx("routine check job")
            .code(2)
            .says(&format!("routines/job.yaml:{line}: "))
            .says(words);
    }
}

#[test]
fn a_broken_file_stops_only_its_own_routine() {
    let world = World::with("post_comands: []");
    world.routine("good", "");
    world.apx("routine run job").code(2);
    world.apx("routine list").code(0).says("invalid: ");
    world.ends("routine run good", "ok");
}

#[test]
fn a_routine_file_over_the_size_limit_is_refused() {
    let world = World::new();
    world
        .file("routines/job.yaml", "#".repeat(2 << 20))
        .apx("routine check")
        .code(2)
        .says("limit of 1 MiB");
}

#[test]
fn a_file_that_is_not_utf_8_is_refused_by_its_line() {
    let world = World::new();
    world
        .file("routines/job.yaml", b"a: 1\nb: caf\xe9")
        .apx("routine check")
        .code(2)
        .says("job.yaml:2: this is not UTF-8");
}

#[test]
fn two_files_for_one_routine_are_refused() {
    let world = World::new();
    world.routine("good", "");
    world
        .file("routines/good.yml", "")
        .apx("routine run good")
        .code(2)
        .says("keep one");
}

#[test]
fn a_mistyped_setting_gets_its_line_and_a_suggestion() {
    let world = World::new();
    world
        .config("modle: a:b")
        .apx("routine list")
        .code(2)
        .says("config.yaml:1: unknown key `modle`; did you mean `model`?");
}

#[test]
fn an_interval_that_could_be_minutes_or_months_is_refused() {
    let refused = World::with("schedule: every:3M");
    refused.apx("routine check").code(2).says("`@monthly`");
    World::with("schedule: every:30M")
        .apx("routine check")
        .code(0);
}

#[test]
fn check_warns_of_what_is_valid_and_would_surprise() {
    for (yaml, sound, words) in [
        (
            "schedule: 0 9 1-7 * 1",
            "schedule: 0 9 * * 1",
            "fires on either",
        ),
        (
            "schedule: every:2m\njitter: 5m",
            "schedule: every:5m\njitter: 5m",
            "`jitter` is longer",
        ),
    ] {
        World::with(yaml).apx("routine check").code(0).says(words);
        assert!(
            !World::with(sound)
                .json("routine check")
                .to_string()
                .contains(words),
            "{sound}"
        );
    }
}

#[test]
fn folders_with_spaces_work() {
    let mut world = World::new();
    (world.home, world.project) = (
        world.dir.path().join("my home"),
        world.dir.path().join("my notes"),
    );
    world
        .routine(
            "job",
            "cwd: sub dir\nshell: bash -eo pipefail\npost_commands: 'apx routine list > \
             \"$APX_PROJECT\"'",
        )
        .file("sub dir/x", "")
        .run("ok");
    contains(world.read("sub dir/my notes"), "running");
}

#[test]
fn check_warns_of_what_would_silently_do_nothing() {
    let world = World::with(
        "kind: super_agent\njitter: 1s\nspec: { prompt: hi, protect: ['./*.py', '*.py', tests] }",
    );
    let out = world
        .file("tests/a.py", "")
        .file("routines/UP.YAML", "")
        .file("routines/old/b.yaml", "")
        .apx("routine check");
    out.code(0)
        .says("`protect: ./*.py` matches no file")
        .says("no effect on a manual")
        .says("UP.YAML is not read")
        .says("old/b.yaml is not read");
    assert!(!out.stdout.contains("protect: tests") && !out.stdout.contains("protect: *.py"));
}
