//! Tests docs/guarantees.md with tables of histories and their expected results.
//!
//! A history lists what happened. `post-1 fails` means that the planner asked for `post-1` and that
//! it failed; a single word is a person's command. The result is the next step, the run's status,
//! or `refused`.

use super::play::{Play, exited, routine};
use crate::pipeline::approval::Decision;
use crate::pipeline::recover::Departure;
use crate::pipeline::{Cause, CauseKind, Change, Event, Halt, RawResult, Refusal};
use crate::text::blob::Blob;
use crate::text::time::SECOND;

fn check(source: &str, table: &[(&str, &str)]) {
    check_with_edit(source, source, table);
}

/// `edited` is the file that `retry --current` finds.
fn check_with_edit(source: &str, edited: &str, table: &[(&str, &str)]) {
    for (history, expected) in table {
        let mut play = Play::new(routine(source));
        let played = history
            .split_terminator(", ")
            .try_for_each(|item| play_item(&mut play, item, edited));
        let found = match played.map(|()| play.next_step()) {
            Err(_) => "refused".into(),
            Ok(Some(step)) => step.intent.id.to_string(),
            Ok(None) => play.status().to_string(),
        };
        assert_eq!(found, *expected, "after: {history}");
    }
}

fn play_item(play: &mut Play, item: &str, edited: &str) -> Result<(), Refusal> {
    if let Some((id, result)) = item.split_once(' ') {
        play_step(play, id, result);
        return Ok(());
    }
    if item == "crash" {
        play.crash(Departure::CrashThenResumed);
        play.wake();
        return Ok(());
    }
    assert!(
        play.next_step().is_none(),
        "{item} came before the run had stopped"
    );
    match item {
        "retry" => play.retry(None),
        "retry--current" => play.retry(Some(routine(edited))),
        "done" => play.resolve(true),
        "not-done" => play.resolve(false),
        "cancel" => play.cancel(),
        "approve" => play.decide(Decision::Approve),
        "reject" => play.decide(Decision::Reject(None)),
        "edit" => play.decide(Decision::Edit(Blob::inline("edited"))),
        "wait" => {
            play.wake();
            Ok(())
        }
        _ => panic!("no such command: {item}"),
    }
}

fn play_step(play: &mut Play, id: &str, result: &str) {
    let step = play
        .next_step()
        .unwrap_or_else(|| panic!("the run stopped before {id}"));
    assert_eq!(step.intent.id.to_string(), id);
    if result.starts_with("writes") {
        play.apply([Change::Append(Event::ToolWrites {
            attempt: step.seq,
            in_workspace: false,
        })]);
    }
    let seen = match result.trim_start_matches("writes and ") {
        "ok" | "yes" => exited(0),
        "no" => exited(100),
        "exits 1" => exited(1),
        "fails" => exited(7),
        "exits 137" => exited(137),
        "dies" => RawResult::Killed {
            signal: 9,
            said: None,
        },
        "times out" => RawResult::TimedOut { limit: SECOND },
        "cannot start" => RawResult::Failed(Cause::new(CauseKind::Blocked, "could not start")),
        "is cancelled" => RawResult::Halted(Halt::Cancel),
        "is cut off" => {
            play.crash(Departure::CrashThenResumed);
            return play.wake();
        }
        "is cut off for good" => return play.crash(Departure::Crash),
        _ => panic!("no such result: {result}"),
    };
    play.observe(&step, seen);
}

const MODEL: &str =
    "kind: exec_agent\nspec: {prompt: x}\npre_commands: x\nverify: x\npost_commands: x";
const SHELL: &str = "kind: shell\nspec: {command: x}\npost_commands: {run: x, when: ok}";

#[test]
fn a_run_cut_off_where_nothing_had_an_effect_is_resumed_once() {
    check(
        MODEL,
        &[
            ("", "pre-1"),
            ("pre-1 ok, crash", "handler"),
            ("pre-1 is cut off", "pre-1"),
            ("pre-1 ok, handler is cut off", "handler"),
            ("pre-1 ok, handler ok, verify-1 is cut off", "verify-1"),
            ("pre-1 ok, handler ok, verify-1 ok, crash", "post-1"),
            ("pre-1 is cut off, pre-1 is cut off", "error"),
            ("pre-1 is cut off, pre-1 is cut off, retry", "pre-1"),
        ],
    );
}

#[test]
fn a_step_cut_off_in_an_effect_is_unknown() {
    check(
        SHELL,
        &[
            ("handler is cut off", "unknown"),
            ("handler is cut off for good", "unknown"),
            ("handler is cut off, retry", "refused"),
            ("handler is cut off, done", "post-1"),
            ("handler is cut off, not-done", "handler"),
            ("handler ok, post-1 is cut off", "unknown"),
            ("handler ok, post-1 is cut off, done", "ok"),
            ("handler ok, post-1 is cut off, not-done", "post-1"),
            ("handler ok, post-1 ok, done", "refused"),
        ],
    );
}

#[test]
fn a_send_with_no_request_under_way_leaves_no_doubt() {
    check(
        "kind: telegram\nspec: {text: x}",
        &[
            ("handler is cut off", "handler"),
            (
                "handler is cut off, handler is cut off, handler is cut off",
                "handler",
            ),
            ("handler times out", "error"),
            ("handler fails", "error"),
            ("handler is cancelled", "cancelled"),
        ],
    );
}

#[test]
fn an_agent_has_effects_once_it_uses_a_tool_that_writes() {
    check(
        "kind: super_agent\nspec: {prompt: x}",
        &[
            ("handler is cut off", "handler"),
            ("handler writes and is cut off", "unknown"),
            ("handler writes and times out", "error"),
            ("handler fails, retry", "handler"),
            ("handler writes and fails, retry", "refused"),
            ("handler writes and fails, not-done", "handler"),
            ("handler writes and fails, done", "ok"),
            (
                "handler writes and fails, not-done, handler writes and fails, retry",
                "refused",
            ),
            ("handler writes and is cancelled", "cancelled"),
            ("handler writes and is cancelled, retry", "refused"),
        ],
    );
}

#[test]
fn a_post_command_that_is_cut_short_is_unknown_and_a_handler_has_failed() {
    check(
        SHELL,
        &[
            ("handler ok, post-1 times out", "unknown"),
            ("handler ok, post-1 dies", "unknown"),
            ("handler ok, post-1 exits 137", "unknown"),
            ("handler ok, post-1 fails", "error"),
            ("handler ok, post-1 cannot start", "error"),
            ("handler times out", "error"),
            ("handler dies", "error"),
            ("handler exits 137", "error"),
        ],
    );
}

#[test]
fn a_cancelled_step_is_resolved_before_a_retry() {
    check(
        SHELL,
        &[
            ("handler is cancelled", "cancelled"),
            ("handler is cancelled, retry", "refused"),
            ("handler is cancelled, not-done", "handler"),
            ("handler ok, post-1 is cancelled", "unknown"),
            ("handler ok, post-1 dies, cancel", "cancelled"),
            ("handler ok, post-1 dies, cancel, retry", "refused"),
            ("handler ok, post-1 ok, cancel", "refused"),
        ],
    );
}

#[test]
fn confirm_reads_the_world_back() {
    check(
        "post_commands: [{id: p, run: x, confirm: x}, x]",
        &[
            ("handler ok, p is cut off", "p.confirm"),
            ("handler ok, p is cut off, p.confirm yes", "post-2"),
            ("handler ok, p is cut off, p.confirm no", "p"),
            ("handler ok, p is cut off, p.confirm fails", "unknown"),
            ("handler ok, p is cut off, p.confirm exits 1", "unknown"),
            ("handler ok, p times out, p.confirm exits 1", "unknown"),
            ("handler ok, p fails, retry, p.confirm exits 1", "unknown"),
            ("handler ok, p ok, p.confirm exits 1", "error"),
            (
                "handler ok, p ok, p.confirm exits 1, retry, p.confirm exits 1",
                "error",
            ),
            (
                "handler ok, p ok, p.confirm exits 1, retry, p.confirm no",
                "p",
            ),
            ("handler ok, p ok, p.confirm fails", "unknown"),
            ("handler ok, p is cut off for good, retry", "p.confirm"),
            ("handler ok, p times out, p.confirm yes", "post-2"),
            ("handler ok, p times out, p.confirm no", "error"),
            ("handler ok, p dies, p.confirm no", "error"),
            ("handler ok, p ok, p.confirm yes", "post-2"),
            ("handler ok, p ok, p.confirm no", "error"),
            ("handler ok, p ok, p.confirm times out", "unknown"),
            ("handler ok, p fails", "error"),
            ("handler ok, p fails, retry, p.confirm yes", "post-2"),
            ("handler ok, p fails, retry, p.confirm no", "p"),
        ],
    );
}

#[test]
fn retries_allow_a_repeat_after_a_backoff() {
    check(
        "post_commands: {id: p, run: x, retries: 1}",
        &[
            ("handler ok, p is cut off, p ok", "ok"),
            ("handler ok, p times out, p times out", "unknown"),
            ("handler ok, p fails, p fails", "error"),
            ("handler ok, p fails, p fails, retry", "p"),
        ],
    );
}

#[test]
fn retries_repeat_nothing_that_a_confirm_has_not_denied() {
    check(
        "post_commands: {id: p, run: x, confirm: x, retries: 1}",
        &[
            ("handler ok, p ok, p.confirm exits 1", "error"),
            ("handler ok, p fails, p.confirm exits 1", "unknown"),
            ("handler ok, p ok, p.confirm no, p ok, p.confirm yes", "ok"),
        ],
    );
}

#[test]
fn a_stage_that_wrote_and_failed_its_check_needs_a_person() {
    check(
        "kind: super_agent\nspec: {stages: [{id: s, prompt: x, verify: x}]}",
        &[
            ("s ok, s.verify-1 fails, retry", "s"),
            ("s writes and ok, s.verify-1 fails, retry", "refused"),
            ("s writes and ok, s.verify-1 fails, not-done", "s"),
            ("s writes and ok, s.verify-1 fails, done", "s.verify-1"),
        ],
    );
}

#[test]
fn a_delay_rests_the_run() {
    check(
        "post_commands: {run: x, delay: 1h}",
        &[
            ("handler ok", "queued"),
            ("handler ok, wait", "post-1"),
            ("handler ok, retry", "queued"),
            ("handler ok, cancel", "cancelled"),
        ],
    );
}

#[test]
fn a_retry_repeats_nothing_that_succeeded() {
    check(
        MODEL,
        &[
            ("pre-1 fails, retry", "pre-1"),
            ("pre-1 ok, handler fails, retry", "handler"),
            ("pre-1 ok, handler ok, verify-1 fails, retry", "verify-1"),
            (
                "pre-1 ok, handler ok, verify-1 ok, post-1 fails, retry",
                "post-1",
            ),
            ("pre-1 ok, handler ok, verify-1 ok, post-1 ok, retry", "ok"),
        ],
    );
}

#[test]
fn current_runs_what_has_changed_and_refuses_a_moved_delivery() {
    check_with_edit(
        "pre_commands: [a, b]\nverify: a\npost_commands: [a, b]",
        "pre_commands: [new, b]\nverify: new\npost_commands: [b, a]",
        &[
            ("pre-1 ok, pre-2 fails, retry--current", "pre-1"),
            (
                "pre-1 ok, pre-2 ok, handler ok, verify-1 ok, post-1 fails, retry--current",
                "verify-1",
            ),
            (
                "pre-1 ok, pre-2 ok, handler ok, verify-1 ok, post-1 ok, post-2 fails, \
                 retry--current",
                "refused",
            ),
        ],
    );
}

#[test]
fn no_new_draft_is_made_once_a_post_command_has_had_one() {
    check_with_edit(
        "kind: exec_agent\nspec: {prompt: x, attempts: 2}\nverify: a\npost_commands: [a, b]",
        "kind: exec_agent\nspec: {prompt: x, attempts: 2}\nverify: new\npost_commands: [a, b]",
        &[
            ("handler ok, verify-1 fails", "handler"),
            (
                "handler ok, verify-1 ok, post-1 ok, post-2 fails, retry--current, verify-1 fails",
                "error",
            ),
        ],
    );
}

#[test]
fn a_post_command_that_ran_for_a_failure_needs_a_person() {
    check(
        "post_commands: [a, {run: b, when: always}]",
        &[
            (
                "handler ok, post-1 fails, post-2 ok, retry, post-1 ok",
                "unknown",
            ),
            (
                "handler ok, post-1 fails, post-2 ok, retry, post-1 ok, done",
                "ok",
            ),
            (
                "handler ok, post-1 fails, post-2 ok, retry, post-1 ok, not-done",
                "post-2",
            ),
            (
                "handler ok, post-1 fails, post-2 ok, retry, post-1 fails",
                "error",
            ),
            (
                "handler fails, post-2 ok, retry, handler ok, post-1 ok",
                "unknown",
            ),
        ],
    );
}

#[test]
fn only_a_bare_send_goes_on_by_itself() {
    check(
        "post_commands: [{run: apx send, when: always}, {run: cat | apx send, when: always}]",
        &[
            (
                "handler fails, post-1 ok, post-2 ok, retry, handler ok",
                "post-1",
            ),
            (
                "handler fails, post-1 ok, post-2 ok, retry, handler ok, post-1 ok",
                "unknown",
            ),
        ],
    );
}

#[test]
fn nothing_is_delivered_until_a_person_approves() {
    check(
        "verify: x\napproval: true\npost_commands: x",
        &[
            ("handler ok, verify-1 ok", "waiting"),
            ("handler ok, verify-1 ok, retry", "refused"),
            ("handler ok, verify-1 ok, approve", "post-1"),
            ("handler ok, verify-1 ok, reject", "rejected"),
            ("handler ok, verify-1 ok, reject, approve", "refused"),
            ("handler ok, verify-1 ok, reject, retry", "waiting"),
            ("handler ok, verify-1 ok, wait", "expired"),
            ("handler ok, verify-1 ok, cancel", "cancelled"),
            ("handler ok, verify-1 ok, edit, verify-1 ok", "post-1"),
            ("handler ok, verify-1 ok, edit, verify-1 fails", "waiting"),
            (
                "handler ok, verify-1 ok, approve, post-1 fails, retry",
                "post-1",
            ),
        ],
    );
}

#[test]
fn later_steps_get_what_a_resolved_or_confirmed_step_printed() {
    let source = "post_commands: [{id: p, run: x}, {id: q, run: x, confirm: x}, x]";
    let mut play = Play::new(routine(source));
    for item in [
        "handler ok",
        "p times out",
        "done",
        "q dies",
        "q.confirm yes",
    ] {
        play_item(&mut play, item, source).unwrap();
    }
    let inputs = play.next_step().unwrap().inputs;
    let named = &inputs.outputs[inputs.outputs.len() - 2..];
    let given: Vec<&Blob> = named.iter().map(|(_, outputs)| &outputs[0].blob).collect();
    assert_eq!(given, [&Blob::inline("p 2"), &Blob::inline("q.confirm 5")]);
}

#[test]
fn a_confirm_that_is_taken_away_has_not_said_yes() {
    check_with_edit(
        "post_commands: {id: p, run: a, confirm: x}",
        "post_commands: {id: p, run: b}",
        &[
            ("handler ok, p ok, p.confirm no, retry--current", "p"),
            ("handler ok, p fails, retry--current", "unknown"),
        ],
    );
}

#[test]
fn a_failed_command_with_a_confirm_may_have_acted_and_cannot_be_moved() {
    check_with_edit(
        "post_commands: {run: a, confirm: x}",
        "post_commands: {id: p, run: a, confirm: x}",
        &[("handler ok, post-1 fails, retry--current", "refused")],
    );
}

#[test]
fn a_handler_of_another_kind_does_not_inherit_a_draft() {
    check_with_edit(
        "post_commands: x",
        "kind: telegram\nspec: {text: x}",
        &[
            ("handler ok, post-1 fails, retry--current", "refused"),
            ("handler fails, retry--current", "handler"),
        ],
    );
}

#[test]
fn of_the_commands_that_have_had_the_draft_only_a_bare_send_runs_again() {
    let history = "handler ok, post-1 fails, post-2 ok, retry, post-1 ok";
    for (command, expected) in [
        ("run: apx telegram send -", "post-2"),
        ("run: x, retries: 1", "unknown"),
    ] {
        check(
            &format!("post_commands: [a, {{{command}, when: always}}]"),
            &[(history, expected)],
        );
    }
}
