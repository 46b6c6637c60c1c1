//! Which problems a history of facts leaves open.

use crate::pipeline::items::ItemStatus;
use crate::pipeline::problem::*;
use jiff::Timestamp;

/// Parses a fact: `RUN STANDING [WORK] [ITEM:STATUS]…`, or words such as `missed` or `cancel 2`.
fn fact(words: &str) -> Fact {
    let words: Vec<&str> = words.split(' ').collect();
    match words[..] {
        ["missed"] => return Fact::found(ProblemKind::Missed, Subject::MissedSlot, ""),
        ["restore"] => return Fact::FromABackup(Subject::MissedSlot),
        ["invalid"] => return Fact::found(ProblemKind::Invalid, Subject::File, ""),
        ["cancel", "rest"] => return Fact::Dismissed(Dismissal::Rest),
        ["cancel", run] => return Fact::Dismissed(Dismissal::Run(run.parse().unwrap())),
        ["disable"] => return Fact::Dismissed(Dismissal::Schedule),
        ["remove"] => return Fact::Dismissed(Dismissal::Routine),
        _ => {}
    }
    let failed = |had_draft| Standing::Failed {
        kind: ProblemKind::Failed,
        had_draft,
    };
    let standing = match words[1] {
        "ok" => Standing::Ok,
        "skips" => Standing::Skipped,
        "fails" => failed(false),
        "undelivered" => failed(true),
        "runs" => Standing::UnderWay,
        "waits" => Standing::AwaitsApproval {
            is_announced: false,
        },
        "unknown" => Standing::InDoubt { may_resume: false },
        "cancelled" => Standing::GivenUp,
        other => panic!("{other}"),
    };
    let mut run = RunFact::plain(words[0].parse().unwrap(), standing);
    for word in &words[2..] {
        match word.split_once(':') {
            Some((position, status)) => {
                run.listed_for = Some(String::new());
                run.work = "items".into();
                run.items.push(ItemFact {
                    position: position.parse().unwrap(),
                    key: position.into(),
                    status: status.parse::<ItemStatus>().unwrap(),
                });
            }
            None => run.work = (*word).into(),
        }
    }
    Fact::Run(run.into())
}

/// Plays a history, in which `told` marks all problems as alerted. Returns each open problem as
/// `KIND RUN`, followed by `new` if it has had no alert.
fn left_open(history: &str) -> String {
    let mut open = Problems::new();
    for step in history.split(", ") {
        if step == "told" {
            open.values_mut().for_each(Problem::silence);
        } else {
            decide(&mut open, &fact(step), Timestamp::UNIX_EPOCH);
        }
    }
    let in_words = |problem: &Problem| {
        let mut words = vec![problem.kind.to_string()];
        words.extend(problem.run_name());
        words.extend((problem.awareness == Awareness::New).then(|| "new".into()));
        words.join(" ")
    };
    let mut all: Vec<String> = open.values().map(in_words).collect();
    all.sort();
    all.join(", ")
}

fn check(table: &[(&str, &str)]) {
    for (history, expected) in table {
        assert_eq!(left_open(history), *expected, "{history}");
    }
}

#[test]
fn a_failure_is_cured_only_by_the_same_work_ending_later() {
    check(&[
        ("1 fails, 2 ok", ""),
        ("2 ok, 1 undelivered", "failed 1 new"),
        ("1 fails, 2 skips", ""),
        ("1 undelivered, 2 skips", "failed 1 new"),
        ("1 undelivered, 2 fails, 3 skips", "failed 1 new"),
        ("1 undelivered, 2 fails, 3 ok", ""),
        ("1 fails a, 2 ok b, 3 ok", "failed 1 new"),
        ("1 fails a, 2 fails b, 3 ok a", "failed 2 new"),
        ("1 fails, 2 cancelled", "failed 1 new"),
        ("1 fails, 2 waits", "failed 1 new, waiting 2 new"),
        ("1 unknown, 2 ok", "unknown 1 new"),
        ("missed, 1 ok a", "missed new"),
        ("missed, 1 ok", ""),
        ("restore", ""),
        ("missed, restore", "unknown new"),
        ("missed, restore, 1 ok", ""),
        ("missed, restore, missed", "missed new"),
        ("missed, 1 unknown", "unknown 1 new"),
        ("missed, 1 cancelled", "missed new"),
    ]);
}

#[test]
fn the_same_work_failing_again_is_no_news() {
    check(&[
        ("1 fails, told, 2 fails", "failed 2"),
        ("1 fails, told, 2 undelivered", "failed 2"),
        ("1 fails a, told, 2 fails b", "failed 1, failed 2 new"),
        ("1 fails, told, 2 ok, 3 fails", "failed 3 new"),
        ("1 unknown, told, 2 unknown", "unknown 1, unknown 2 new"),
        ("missed, told, missed", "missed"),
        (
            "1 fails 7:new, told, 2 runs 7:held, 2 fails 7:new",
            "failed 2",
        ),
        ("1 fails 7:new, told, 2 fails 7:set_aside", "items 2 new"),
    ]);
}

#[test]
fn a_run_with_items_is_cured_once_each_of_them_is_done() {
    check(&[
        ("1 fails 7:new 8:new, 2 ok 7:done", "failed 1 new"),
        ("1 fails 7:new 8:new, 2 ok 7:done, 3 ok 8:done", ""),
        ("1 fails 7:new, 2 ok 8:done", "failed 1 new"),
        ("1 fails 7:new, 2 waits 7:held", "waiting 2 new"),
        ("1 fails, 2 fails 7:new", "failed 2 new"),
        ("2 fails, 1 ok 7:done", "failed 2 new"),
        ("1 skips 7:set_aside", "items 1 new"),
    ]);
}

#[test]
fn a_person_closes_only_what_they_have_given_up_or_gone_on_with() {
    check(&[
        ("1 fails a, 2 fails b, 1 runs", "failed 2 new"),
        ("1 fails a, 2 fails b, cancel 2", "failed 1 new"),
        ("1 waits, 1 runs", ""),
        ("1 unknown, 1 cancelled", ""),
        (
            "1 fails, missed, invalid, cancel rest",
            "failed 1 new, invalid new",
        ),
        ("1 fails, 2 fails a, missed, disable", "failed 2 new"),
        ("1 fails a, 2 unknown, invalid, remove", "unknown 2 new"),
    ]);
}
