//! What the board says is what the record and the machine say.

use crate::sessions::{CANARY, claude, prompt, said};
use crate::support::*;
use rustix::process::Signal;
use serde_json::json;

/// A page's words, without its tags.
fn words(board: &Board, path: &str) -> String {
    let page = board.get(path).2;
    let texts = page.split('<').filter_map(|part| part.split_once('>'));
    texts
        .map(|(_, text)| text)
        .collect::<String>()
        .replace("&amp;", "&")
}

/// Each command that the page offers to copy.
fn commands(board: &Board, path: &str) -> Vec<String> {
    let page = board.get(path).2;
    let lines = page
        .split("title=\"Copy\"><code>")
        .skip(1)
        .filter_map(|rest| rest.split_once('<'));
    lines.map(|(line, _)| line.replace("&amp;", "&")).collect()
}

#[test]
fn a_routines_cost_is_that_of_apx_usage_and_an_unknown_one_is_marked() {
    let model = Server::script([reply("hi")]);
    let world = World::with("kind: exec_agent\nspec: { prompt: hi }").model(&model);
    world.config("prices: { 'openai:mock': { input: 1000, output: 1000 } }");
    world
        .sh("apx routine run job && apx routine run job")
        .code(0);
    world.apx("usage").says("$0.2400");
    let board = Board::of(&world);
    contains(words(&board, ""), "Cost today: $0.2400 · 7 days: $0.2400");
    world.config("").run("ok");
    let page = words(&board, "routines/project/job");
    contains(&page, "Cost today$0.2400 + unknown");
    contains(&page, "Cost a runup to $0.1200, 1 unknown");
}

#[test]
fn a_waiting_run_shows_its_whole_draft_and_exactly_what_would_run() {
    let world = World::with(
        "kind: shell\nspec: { command: cat draft }\napproval: true\npost_commands:\n- { run: \"# \
         first\\necho second\", delay: 5m }\n- { run: echo sorry, when: error }",
    );
    let draft = "é".repeat(40_000);
    world.file("draft", &draft).run("waiting");
    let page = words(&Board::of(&world), "runs/1");
    contains(&page, "The draft expires");
    for said in [page, world.apx("run show 1").stdout.replace("\n    ", "\n")] {
        contains(&said, "# first\necho second");
        assert!(said.contains(&draft) && said.contains("delay: 5m") && !said.contains("sorry"));
    }
}

#[test]
fn no_escape_hides_a_part_of_a_draft() {
    let world = World::with("kind: shell\nspec: { command: cat draft }\napproval: true");
    world
        .file("draft", "Pay 10 \x1b]to another account\x07 EUR")
        .run("waiting");
    for said in [
        Board::of(&world).get("runs/1").2,
        world.apx("run show 1").stdout,
    ] {
        contains(
            said.replace("&lt;", "<").replace("&gt;", ">"),
            "Pay 10 <U+001B>]to another account<U+0007> EUR",
        );
    }
}

#[test]
fn a_stage_is_not_ok_before_its_check_has_run() {
    let spec = "stages: [{ id: one, prompt: a, verify: { run: 'false', delay: 1h } }]";
    let world = crate::workspace::agent("", spec, "schedule: every:1s");
    let _daemon = world.daemon();
    eventually("the delay", || {
        world.apx("run show 1").stdout.contains("next step is due")
    });
    let page = words(&Board::of(&world), "runs/1");
    assert!(
        page.contains("queued") && !page.contains("one ✓ ok"),
        "{page}"
    );
}

#[test]
fn a_running_step_shows_its_output_and_a_killed_one_is_cut_off() {
    let world = World::with("schedule: every:1h\npre_commands: echo so $((1 + 1)) far; sleep 60");
    let runner = world.spawn("routine run job");
    let board = Board::of(&world);
    eventually("its output", || {
        words(&board, "runs/1").contains("so 2 far")
    });
    runner.kill_with_its_steps();
    let page = words(&board, "runs/1");
    assert!(
        page.contains("Run 1 ? cut off") && !page.contains("running"),
        "{page}"
    );
    contains(words(&board, ""), "Runs today1 cut off");
    contains(
        words(&board, ""),
        "Next: will not run: no daemon is running",
    );
}

#[test]
fn a_pause_hides_no_failure_and_a_delay_promises_nothing_without_a_daemon() {
    let world = World::with("pre_commands: exit 1");
    world.run("error");
    world.routine("slow", "post_commands: [{ run: 'true', delay: 20m }]");
    let _terminal = world.spawn("routine run slow");
    let board = Board::of(&world);
    eventually("the warning", || {
        words(&board, "runs/2").contains("No daemon is running")
    });
    world.apx("pause --for 1h").code(0);
    contains(words(&board, ""), "job✕ error");
}

#[test]
fn a_long_log_shows_both_its_ends() {
    let world = World::with("pre_commands: seq 100000 >&2; exit 1");
    world.run("error");
    let page = words(&Board::of(&world), "runs/1");
    for part in ["KiB1\n2\n", "KiB left out", "99999\n100000\n"] {
        contains(&page, part);
    }
}

#[test]
fn each_command_works_as_shown_from_any_folder() {
    let world = World::with("approval: { expires: 1s }\npost_commands: touch sent");
    world.routine(
        "stopped",
        "schedule: every:1s\npause_after: 1\npre_commands: test -e mended",
    );
    world.routine("new", "schedule: '0 9 * * *'\ntimezone: Asia/Tokyo");
    world.apx("project add").code(0);
    let daemon = world.daemon();
    eventually("the pause", || world.needs().contains(&"paused".into()));
    daemon.stop();
    let waiting = format!("runs/{}", id(&world.run("waiting")));
    let board = Board::of(&world);
    eventually("the expiry", || {
        commands(&board, &waiting)[0].contains("retry")
    });
    world
        .sh(&format!("cd /; {}", commands(&board, &waiting)[0]))
        .code(3);
    world
        .sh(&format!(
            "cd /; {}",
            commands(&board, "routines/project/new")[0]
        ))
        .code(0);
    let cure = commands(&board, "")
        .into_iter()
        .find(|line| line.contains("retry --routine stopped"))
        .unwrap();
    world
        .file("mended", "")
        .sh(&format!("cd /; {cure}"))
        .code(0);
    assert!(
        !world.json("status")["needs_you"]
            .to_string()
            .contains("stopped")
    );
    contains(words(&board, ""), "0 9 * * * in Asia/Tokyo");
    world.apx("routine list").says(" UTC (in ");
}

#[test]
fn a_team_that_waits_comes_first_and_the_page_follows_its_log() {
    let world = World::new();
    let log = claude(
        &world,
        "s",
        1,
        &[prompt(), said("m1", 10, Some("tool_use"), "t1:Read")],
    );
    assert!(!words(&Board::of(&world), "").contains("shop"));
    let board = Board::with(&world, &["--sessions"]);
    contains(words(&board, ""), "lead working · last tool Read");
    let more = claude(
        &world,
        "t",
        1,
        &[said("m2", 10, Some("tool_use"), "t2:AskUserQuestion")],
    );
    world.sh(&format!("head -c 50 {more} >> {log}; mv {more} rest"));
    contains(words(&board, ""), "1 unfinished line");
    world.sh(&format!("tail -c +51 rest >> {log}"));
    let page = words(&board, "");
    assert!(
        page.contains("1 thing needs you") && page.contains("Tokens: 220"),
        "{page}"
    );
    assert!(!board.get("").2.contains(CANARY));
    world.sh(&format!(
        "sed 's/m2/m7/; s/t2/t7/' rest > new; cat new new new new > {log}"
    ));
    contains(words(&board, ""), "Tokens: 110");
}

#[test]
fn stages_a_diff_and_items_are_shown() {
    let spec = "workspace: true, stages: [{ id: one, prompt: a }, { id: two, prompt: b, verify: \
                'false' }]";
    let world = crate::workspace::agent(
        "echo '<b>' > src/a.txt",
        spec,
        "items: { from: echo story }",
    );
    world.run("error");
    let board = Board::of(&world);
    contains(words(&board, "runs/1"), "one ✓ oktwo ✕ error");
    contains(board.get("runs/1").2, "<span class=\"added\">+&lt;b&gt;");
    contains(
        words(&board, "routines/project/job"),
        "1 not done, of 1 seen",
    );
}

#[test]
#[ignore = "needs Debian's chromium and chromium-driver"]
fn in_chromium_a_routine_is_found_a_command_copied_and_a_stale_page_says_so() {
    let world = World::with("pre_commands: seq 300 >&2; exit 1");
    for number in 0..60 {
        _ = world.routine(&format!("a{number}"), "");
    }
    world.run("error");
    let (board, browser) = (Board::of(&world), Browser::open(&world));
    browser.visit(&board, "?status=error", 360, "dark");
    assert_eq!(
        browser.run("return all('.card h3').map(e => e.innerText)"),
        json!(["job"])
    );
    browser.visit(&board, "", 360, "dark");
    "/jo\u{e007}"
        .chars()
        .for_each(|key| browser.press(&key.to_string()));
    eventually("the search", || {
        browser.run("return all('.card').length") == 1
    });
    browser.run("$('.card .last').click()");
    eventually("the run", || {
        browser.run("return $('#advice') != null") == true
    });
    browser.post(
        "/permissions",
        json!({ "descriptor": { "name": "clipboard-read" }, "state": "granted" }),
    );
    browser.run("$('.copy').focus()");
    browser.press("\u{e007}");
    eventually("the copy", || {
        browser.run("return navigator.clipboard.readText()") == "apx run retry 1"
    });
    let warns = "scrollTo(0, 9999); const box = $('#offline').getBoundingClientRect(); return \
                 box.height > 0 && box.top >= 0 && scrollY > 0 && document.title.startsWith('Not \
                 updating')";
    board.process.signal(Signal::STOP);
    eventually("the warning", || browser.run(warns) == true);
    board.process.signal(Signal::CONT);
    eventually("the recovery", || browser.run(warns) == false);
    let port = board.address.split_once(':').unwrap().1.to_owned();
    drop(board);
    let _again = Board::with(&world, &["--port", &port]);
    eventually("the advice", || {
        browser.run("return $('#offline').innerText.includes('new address')") == true
    });
}
