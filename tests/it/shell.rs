//! The default shell: it stops at what fails, says where, and changes nothing else.

use crate::support::*;
use serde_json::json;

fn with_script(script: &str) -> World {
    World::with(&format!(
        "kind: shell\nspec: {{ command: {} }}",
        json!(script)
    ))
}

#[test]
fn a_failure_stops_the_script_wherever_it_stands_and_names_its_line() {
    const COMMAND: &str = "write `COMMAND || true`";
    const PIPE: &str = "write `{ COMMAND || true; } | …`";
    for (script, line, advice) in [
        ("tar czf /no/such/disk/b.tgz .\ntouch went-on", 1, COMMAND),
        ("echo a\nfalse; touch went-on", 2, COMMAND),
        ("echo a\nfalse | gzip > dump.gz", 2, PIPE),
        ("echo a | false | cat; touch went-on", 1, PIPE),
        ("false | grep -q x || touch went-on", 1, PIPE),
        (
            "if false | grep -q x; then :; else touch went-on; fi",
            1,
            PIPE,
        ),
        ("dump() {\n  false | cat\n}\ndump\ntouch went-on", 2, PIPE),
        ("x=$(false | cat) || touch went-on", 1, PIPE),
        ("touch went-on$(false | cat)", 1, PIPE),
        ("touch went-on$(false)", 1, COMMAND),
        ("(touch went-on$(false)) | cat", 1, COMMAND),
        ("(false | cat); touch went-on", 1, PIPE),
        ("cat <(false; echo a); touch went-on", 1, COMMAND),
        ("cat <<END\ntext\nEND\nfalse\ntouch went-on", 4, COMMAND),
        (
            "echo a | while read -r x; do false | cat; done; touch went-on",
            1,
            PIPE,
        ),
        (
            "cd .\nwhile read -r x; do :; done < <(cat missing)\ntouch went-on",
            2,
            COMMAND,
        ),
        ("exit 1 | cat; touch went-on", 1, PIPE),
        ("(false; echo sent) & wait; touch went-on", 1, COMMAND),
        ("trap 'exit 0' EXIT; false; touch went-on", 1, COMMAND),
    ] {
        let world = with_script(script);
        let error = world.run("error")["error"].to_string();
        assert!(
            error.contains(&format!("on line {line}, `")) && error.contains(advice),
            "{script}: {error}"
        );
        assert!(!world.has("went-on"), "{script}");
    }
}

#[test]
fn what_has_not_failed_gives_what_it_gives_in_sh() {
    for script in [
        "yes | head -n 1",
        "seq 1000000 | grep -q 1 || echo wrong",
        "{ yes; echo after > seen; } | head -n 1; cat seen",
        "false || true; { false || true; } | cat; echo on",
        "x=$(false) || echo handled $?",
        "if [ -z \"$(grep x /dev/null)\" ]; then echo empty; fi",
        "test -e nothing && echo there; ! false; echo on",
        "f() { return 3; }; f || echo $?; while false; do :; done",
        "set +e; false; false | cat; echo on",
        "cat <<END\n$((1 << 2)) | false\nEND\ncat <<'END' | cat\n$(false)\nEND",
        "echo a > seen & wait $!; false & wait; cat seen",
        "trap 'echo cleaned $?' EXIT; echo a | cat",
        "set -u; echo $# # a comment",
        "# only a comment",
        "GROUPS=staff; echo $GROUPS",
        "set -C; [ -n \"$(grep x /dev/null)\" ] || echo none",
        "echo a \\\n  b",
        "env | grep -c 'APX_INTERNAL_S[C]' || true",
        "pgrep -f 'words-that-no-process-ha[s]' || echo none",
    ] {
        let world = with_script(script);
        let expected = world.program("sh").args(["-c", script]).output().unwrap();
        assert_eq!(
            world.run("ok")["output"],
            *String::from_utf8_lossy(&expected.stdout),
            "{script}"
        );
    }
}

#[test]
fn the_scripts_own_trap_runs_once_and_knows_of_the_failure() {
    for failure in ["sh -c 'exit 7'", "(exit 7) | cat", "echo $(sh -c 'exit 7')"] {
        let world = with_script(&format!(
            "trap 'echo $? >> log; false; echo end >> log' EXIT\n{failure}"
        ));
        contains(&world.run("error")["error"], "exited with 7");
        assert_eq!(world.read("log"), "7\nend\n", "{failure}");
    }
    let world = with_script("trap 'echo x >> log; false' EXIT");
    world.run("error");
    assert_eq!(world.read("log"), "x\n");
}

#[test]
fn curl_has_not_failed_when_its_reader_has_had_enough() {
    let server = Server::new(|request, _| {
        if request.path == "/down" {
            answer(503, json!({}))
        } else {
            answer(200, json!("x".repeat(4 << 20)))
        }
    });
    let url = &server.url;
    assert_eq!(
        with_script(&format!("curl -fsS {url}/big | head -c 2")).run("ok")["output"],
        "\"x"
    );
    contains(
        &with_script(&format!("curl -fsS {url}/down | head -c 2")).run("error")["error"],
        "exited with 22",
    );
    with_script(&format!("curl -fsSo /no/such/file {url}/big | cat")).run("error");
}

#[test]
fn a_value_that_bash_cannot_work_out_stops_the_script() {
    for script in [
        "m=08\ntar -cf backup-$((m - 1)).tar .",
        "load=0.52\nif [ $((load * 100)) -gt 10 ]; then echo high; fi",
        "f() {\n  x=$((1 / 0))\n}\nf || true",
        "for m in 07 08; do\n  echo $((m))\ndone",
        "set +e\necho ${a b}",
    ] {
        let world = with_script(&format!("{script}\ntouch went-on"));
        contains(&world.run("error")["error"], "a value on line 2, `");
        assert!(!world.has("went-on"), "{script}");
    }
}

#[test]
fn a_failure_in_a_trap_is_not_blamed_on_a_line() {
    let run = with_script("echo a\ntrap 'false; echo b' EXIT").run("error");
    contains(&run["error"], "failed in its trap on EXIT");
}

#[test]
fn a_pre_command_that_was_stopped_early_is_no_answer_to_skip_prompt_on() {
    for (pre, on_failure, on_success) in [
        ("grep x /dev/null | wc -l", "error", "error"),
        ("false; true", "error", "error"),
        ("false\ntrue\n", "error", "error"),
        ("echo $(false)", "error", "error"),
        ("echo a | grep -q x", "skipped", "ok"),
        ("test -e nothing 2>/dev/null >&2 # not yet", "skipped", "ok"),
        ("cd .; test -e nothing\n", "skipped", "ok"),
        ("cd .\ntest -e nothing\n", "skipped", "ok"),
        ("false || exit 1\ntrue", "skipped", "ok"),
    ] {
        for (mode, status) in [("pre_failure", on_failure), ("pre_success", on_success)] {
            let yaml = format!("skip_prompt_on: {mode}\npre_commands: {}", json!(pre));
            World::with(&yaml).run(status);
        }
    }
}

#[test]
fn a_confirm_whose_look_up_failed_within_a_condition_allows_no_repeat() {
    for (confirm, status) in [
        ("[ \"$(cat missing)\" = there ] || exit 100", "unknown"),
        ("if [ -z \"`cat missing`\" ]; then exit 100; fi", "unknown"),
        ("[ \"$(echo other)\" = there ] || exit 100", "error"),
        ("id=$(grep x /dev/null) || exit 100", "error"),
    ] {
        let yaml = format!(
            "post_commands: {{ run: kill -9 $$, confirm: {} }}",
            json!(confirm)
        );
        World::with(&yaml).run(status);
    }
}

#[test]
fn a_lone_command_that_fails_needs_no_advice() {
    let run = with_script("sh -c 'echo no >&2; exit 4'").run("error");
    assert_eq!(run["error"], "handler exited with 4: no");
}

#[test]
fn a_here_document_with_no_end_runs_nothing() {
    let world = with_script("touch began\ncat <<END\ntext");
    contains(&world.run("error")["error"], "lacks its last line");
    assert!(!world.has("began"));
}

#[test]
fn the_line_that_failed_is_named_without_its_secret() {
    let world = with_script("test made-up-password = other | cat");
    let run = world.secrets("KEY=made-up-password").run("error");
    contains(&run["error"], "`test [secret:KEY] = other | cat`");
}

#[test]
fn a_routine_may_name_a_plain_shell() {
    let world =
        World::with("kind: shell\nshell: sh\nspec: { command: 'false | cat; false; echo on' }");
    assert_eq!(world.run("ok")["output"], "on\n");
}

#[test]
fn the_checks_leave_a_scripts_match_alone() {
    let run =
        with_script("[[ abc =~ (b) ]]; echo a | cat; echo $(echo ${BASH_REMATCH[1]})").run("ok");
    assert_eq!(run["output"], "a\nb\n");
}
