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
fn the_routines_own_check_belongs_to_the_last_stage() {
    let spec = "stages: [{ id: one, prompt: a }, { id: two, prompt: b, verify: 'true' }]";
    let world = crate::workspace::agent("", spec, "verify: 'false'");
    world.run("error");
    contains(words(&Board::of(&world), "runs/1"), "one ✓ oktwo ✕ error");
}

#[test]
fn a_card_shows_its_problems_and_no_filter_or_limit_hides_one() {
    let world = World::with(
        "for_each: [rye, oats, corn, spelt, wheat]\npre_commands: test $APX_ITEM = wheat",
    );
    world.apx("routine run job").code(1);
    let board = Board::of(&world);
    for path in ["", "?status=needs_you", "routines/project/job"] {
        let page = words(&board, path);
        for key in ["rye", "oats", "corn", "spelt"] {
            contains(page.split("Items: ").nth(1).unwrap(), key);
        }
    }
    let card = words(&board, "?status=needs_you");
    contains(&card, "job✕ failed");
    contains(&card, "4 things need you: 4 runs failed");
    let filtered = words(&board, "?status=ok");
    contains(&filtered, "No routine matches");
    contains(&filtered, "apx run retry --routine job");

    for number in 0..30 {
        world.routine(&format!("broken{number}"), "kind: nope");
    }
    contains(words(&board, ""), " more. See all that needs you");
    let all = words(&board, "problems");
    assert!(
        (0..30).all(|number| all.contains(&format!("broken{number}.yaml"))),
        "{all}"
    );
}

#[test]
fn every_file_of_a_large_diff_can_be_read() {
    let script = "seq 400000 > src/big.txt; echo last > src/z.txt";
    let world = crate::workspace::agent(script, "prompt: a", "approval: true");
    world.run("waiting");
    let board = Board::of(&world);
    let page = board.get("runs/1").2;
    contains(&page, "+last");
    let file = page
        .split("/files/")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();
    contains(board.get(&format!("runs/1/files/{file}")).2, "+400000\n");
    assert_eq!(board.get("runs/1/files/none").0, 404);
}

#[test]
fn an_old_failure_many_items_and_a_removed_routines_cost_are_found() {
    let model = Server::script([reply("hi")]);
    let world = World::with("pre_commands: test -e mended").model(&model);
    world.config("prices: { 'openai:mock': { input: 1000, output: 1000 } }");
    world.routine("gone", "kind: exec_agent\nspec: { prompt: hi }");
    world.routine("many", "items: { from: seq 1500, limit: 1 }");
    world.run("error");
    world
        .sh("touch mended; for i in $(seq 41); do apx routine run job; done")
        .code(0);
    world
        .sh("apx routine run many && apx routine run gone && apx routine remove gone")
        .code(0);
    let board = Board::of(&world);
    let first = board.get("routines/project/job").2;
    assert!(first.contains("?status=error") && !first.contains("id=\"run-1\""));
    let failures = board.get("routines/project/job?status=error").2;
    assert!(failures.contains("id=\"run-1\"") && !failures.contains("id=\"run-2\""));
    let items = words(&board, "routines/project/many");
    contains(&items, "1,499 not done, of 1,500 seen");
    contains(&items, "These are the first 20");
    contains(words(&board, ""), "project/goneCost today: $0.1200");
}

#[test]
fn a_question_keeps_its_age_and_every_agent_can_be_reached() {
    let world = World::new();
    let asks = said("m1", 10, Some("tool_use"), "t1:AskUserQuestion");
    claude(&world, "early", 180, &[prompt(), asks]);
    claude(&world, "later", 1, &[prompt(), said("m2", 10, None, "")]);
    for number in 0..9 {
        let reads = said(&format!("s{number}"), 10, Some("tool_use"), "t:Read");
        claude(
            &world,
            &format!("early/subagents/agent-sub{number}"),
            0,
            &[prompt(), reads],
        );
    }
    let page = words(&Board::with(&world, &["--sessions"]), "");
    for part in ["a question 3h", "shop early", "shop later", "and 2 more"] {
        contains(&page, part);
    }
    assert!(
        (0..9).all(|number| page.contains(&format!("sub{number} "))),
        "{page}"
    );
}

#[test]
fn what_was_sent_is_shown_as_it_went() {
    let hook = Server::script([answer(200, json!({}))]);
    let world = World::with(
        "pre_commands: printf '10%%\\r20%%\\r'\nspec: { message: '<b>Rye</b> `is` up' }\n\
         post_commands: apx send",
    );
    world.config(&format!(
        "channels: {{ hook: {{ type: http, url: '{}' }} }}",
        hook.url
    ));
    world.run("ok");
    let board = Board::of(&world);
    for path in ["", "sent", "routines/project/job", "runs/1"] {
        let page = words(&board, path);
        let sent = page.split("✓ sentproject/job · to hook").nth(1).unwrap();
        contains(sent, "&lt;b&gt;Rye&lt;/b&gt; `is` up");
    }
    contains(words(&board, "runs/1"), "10%\n20%");
    contains(words(&board, "runs/1"), "answered HTTP 200");
}

#[test]
#[ignore = "needs Debian's chromium and chromium-driver"]
fn in_chromium_an_output_keeps_its_place_as_it_grows_and_when_its_step_ends() {
    let gate = |name| format!("until test -e {name}; do sleep 0.05; done");
    let world = World::with(&format!(
        "pre_commands: seq 300; {}; seq 301 400; {}; seq 401 20000; {}; echo end",
        gate("grow"),
        gate("flood"),
        gate("end")
    ));
    let _runner = world.spawn("routine run job");
    let (board, browser) = (Board::of(&world), Browser::open(&world));
    eventually("its output", || {
        words(&board, "runs/1").contains("299\n300")
    });
    browser.visit(&board, "runs/1", 360, "light");
    let holds =
        |test: &str| browser.run(&format!("const box = $('.printed'); return {test}")) == true;
    let is_at_its_end =
        "box.scrollTop > 0 && box.scrollHeight - box.scrollTop - box.clientHeight < 4";
    assert!(holds(is_at_its_end));

    browser.run("$('.printed').scrollTop = 2000");
    world.file("grow", "");
    eventually("more lines", || holds("box.textContent.endsWith('400\\n')"));
    assert!(holds("box.scrollTop == 2000"));
    // Past the size that a page shows, more output changes the text's middle.
    world.file("flood", "");
    eventually("the flood", || {
        words(&board, "runs/1").contains("19999\n20000")
    });
    browser.visit(&board, "runs/1", 1280, "light");
    browser.run("$('.printed').scrollTop = 90000");
    world.file("end", "");
    eventually("the run's end", || {
        holds("$('h1').innerText.includes('ok')")
    });
    assert!(holds(
        "box.scrollTop == 90000 && box.textContent.endsWith('20000\\n')"
    ));

    browser.run("$('.printed').scrollTop = 1e6");
    eventually("the rest", || holds("box.textContent.endsWith('end\\n')"));
    assert!(holds(is_at_its_end));
}

#[test]
#[ignore = "needs Debian's chromium and chromium-driver"]
fn in_chromium_a_new_file_in_a_diff_leaves_the_other_folds_alone() {
    let script = "if test -e src/m.txt; then until test -e $OUT/go; do sleep 0.05; done; \
                  echo x > src/b.txt; else echo x > src/m.txt; fi";
    let spec = "stages: [{ id: one, prompt: a }, { id: two, prompt: b }]";
    let world = crate::workspace::agent(script, spec, "");
    let _runner = world.spawn("routine run job");
    let (board, browser) = (Board::of(&world), Browser::open(&world));
    eventually("the first file", || words(&board, "runs/1").contains("+x"));
    browser.visit(&board, "runs/1", 1280, "light");
    browser.run("$('.file').open = false");
    world.file("../go", "");
    let folds = || {
        browser.run(
            "return all('.file').map(e => [e.querySelector('code').innerText.slice(-9), e.open])",
        )
    };
    eventually("the second file", || folds()[1].is_array());
    assert_eq!(folds(), json!([["src/b.txt", true], ["src/m.txt", false]]));
}

#[test]
#[ignore = "needs Debian's chromium and chromium-driver"]
fn in_chromium_a_routine_is_found_a_command_copied_and_a_stale_page_says_so() {
    let world = World::with("pre_commands: seq 300 >&2; exit 1");
    for number in 0..60 {
        _ = world.routine(&format!("a{number}"), "");
    }
    world.config("timezone: Asia/Tokyo").run("error");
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
    contains(browser.run("return $('#offline').innerText"), " JST. ");
    board.process.signal(Signal::CONT);
    eventually("the recovery", || browser.run(warns) == false);
    let port = board.address.split_once(':').unwrap().1.to_owned();
    drop(board);
    let _again = Board::with(&world, &["--port", &port]);
    eventually("the advice", || {
        browser.run("return $('#offline').innerText.includes('new address')") == true
    });
}
