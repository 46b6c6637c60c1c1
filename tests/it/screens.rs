//! Whole screens, compared with the files in tests/screens/. `UPDATE_EXPECT=1` rewrites those.

use crate::support::*;
use expect_test::expect_file;
use regex_lite::Regex;

/// Runs each command, and gives what a terminal would show, with what varies replaced.
fn transcript(world: &World, commands: &[&str]) -> String {
    let mut screen = String::new();
    for command in commands {
        let out = world.apx(command);
        screen += &format!(
            "$ apx {command}\n{}{}[exit {}]\n\n",
            out.stdout, out.stderr, out.code
        );
    }
    let root = world.project.parent().unwrap().to_str().unwrap();
    screen = screen.replace(root, "ROOT");
    for (pattern, replacement) in [
        (
            r"(\w{3} )?(\d{4}-\d\d-\d\d )?\d\d:\d\d(:\d\d)?( UTC)?",
            "TIME",
        ),
        (
            r"\b(in )?\d[\d.]*(ms|s|m|h|d)( ?\d+[smh])?\b( ago)?|\bjust now|\bnow\b",
            "SPAN",
        ),
        // Columns are as wide as the times in them.
        (r"(\S) {2,}", "$1  "),
    ] {
        screen = Regex::new(pattern)
            .unwrap()
            .replace_all(&screen, replacement)
            .into();
    }
    screen
}

#[test]
fn help() {
    let screen = |(command, help)| format!("$ {command} --help\n{help}\n");
    let screens: String = all_help(&World::new()).into_iter().map(screen).collect();
    expect_file!["../screens/help.txt"].assert_eq(&screens);
}

#[test]
fn a_new_home() {
    let screen = transcript(&World::new(), &["status", "routine list", "run list"]);
    expect_file!["../screens/new-home.txt"].assert_eq(&screen);
}

/// Runs `job` once, and shows the run, the status and the lists.
fn after_one_run(routine: &str) -> String {
    transcript(
        &World::with(routine),
        &[
            "routine run job",
            "run show 1",
            "status",
            "run list",
            "routine list",
        ],
    )
}

#[test]
fn a_run_that_went_well() {
    let routine = "kind: shell\npre_commands: echo facts\nspec: { command: echo A draft }\n\
                   verify: grep -q draft\npost_commands: cat > out";
    expect_file!["../screens/ok.txt"].assert_eq(&after_one_run(routine));
}

#[test]
fn a_run_that_failed() {
    let routine = "kind: shell\nspec: { command: 'echo no disk >&2; exit 7' }\n\
                   post_commands: cat > out";
    expect_file!["../screens/error.txt"].assert_eq(&after_one_run(routine));
}

#[test]
fn a_run_that_waits_for_approval() {
    let routine = "spec: { message: A draft }\napproval: true\npost_commands: cat > out";
    expect_file!["../screens/waiting.txt"].assert_eq(&after_one_run(routine));
}

#[test]
fn a_run_whose_delivery_is_in_doubt() {
    let routine = "spec: { message: A draft }\npost_commands: kill -9 $$";
    expect_file!["../screens/unknown.txt"].assert_eq(&after_one_run(routine));
}
