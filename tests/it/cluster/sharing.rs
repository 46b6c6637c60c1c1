//! What holds across machines when nothing breaks.

use super::rig::*;
use crate::support::*;
use serde_json::Value;

/// Runs a routine by hand on that machine, with the other one off.
fn run_on(rig: &mut Rig, node: usize, routine: &str, status: &str) -> Value {
    rig.nodes[1 - node].stop();
    let run = rig.nodes[node]
        .world
        .ends(&format!("routine run {routine}"), status);
    rig.nodes[1 - node].start();
    run
}

#[test]
#[ignore = "needs Temporal's command line"]
fn overlap_disable_and_pause_hold_across_machines() {
    let mut rig = Rig::new(2);
    for policy in ["skip", "queue"] {
        rig.routine(
            policy,
            &format!(
                "schedule: every:1s\noverlap: {policy}\npre_commands:\n- HOLD\npost_commands:\n- \
                 DELIVER"
            ),
        );
    }
    rig.start();
    let [a, b] = [0, 1].map(|index| &rig.nodes[index].world);
    for (policy, queued) in [("skip", 0), ("queue", 1)] {
        let (_, other) = rig.await_hold(policy);
        a.await_runs(policy, "skipped", 2);
        assert_eq!(
            b.history(policy)
                .iter()
                .filter(|run| run["status"] == "queued")
                .count(),
            queued
        );
        assert!(rig.received(policy).is_empty() && rig.nodes[other].statuses(policy).is_empty());
        rig.let_go(policy);
        rig.await_received(policy, 2);
    }
    for (off, on, state) in [
        ("routine disable skip", "routine enable skip", "disabled"),
        ("pause skip", "resume skip", "paused"),
    ] {
        a.apx(off).code(0).says("every machine");
        assert_eq!(b.json("routine get skip")["state"], state);
        eventually("the last run to end", || {
            b.history("skip")
                .iter()
                .all(|run| run["status"] != "running")
        });
        let before = rig.received("skip").len();
        rig.await_received("queue", rig.received("queue").len() + 3);
        assert_eq!(rig.received("skip").len(), before);
        b.apx(on).code(0);
        assert_eq!(a.json("routine get skip")["state"], "active");
        rig.await_received("skip", before + 1);
    }
}

#[test]
#[ignore = "needs Temporal's command line"]
fn unchanged_pause_after_and_alerts_count_every_machines_runs() {
    let mut rig = Rig::new(2);
    let notices = "on_failure:\n- ALERT\non_recovery:\n- ALERT";
    rig.routine(
        "news",
        "pre_commands: echo same\nskip_prompt_on: unchanged\npost_commands:\n- DELIVER",
    );
    rig.routine(
        "flaky",
        &format!(
            "kind: shell\nspec: {{ command: test -e $FAR/mended }}\npause_after: 2\n{notices}"
        ),
    );
    rig.routine("silent", &format!("expect_ok_within: 3s\n{notices}"));
    rig.start();
    contains(
        &rig.await_received("silent.alerts", 1)[0],
        "overdue no run has gone well on any machine",
    );
    assert_eq!(
        rig.nodes[1].await_need("expect_ok_within")["kind"],
        "overdue"
    );
    let alerts = |rig: &Rig, kind: &str| {
        let lines = rig.received("flaky.alerts");
        lines.iter().filter(|line| line.starts_with(kind)).count()
    };

    run_on(&mut rig, 0, "news", "ok");
    run_on(&mut rig, 1, "news", "skipped");
    run_on(&mut rig, 0, "flaky", "error");
    contains(&rig.nodes[1].await_need("failed: ")["run"], "a-");
    rig.await_received("flaky.alerts", 1);
    run_on(&mut rig, 1, "flaky", "error");
    rig.nodes[0].await_need("paused after 2 failures");
    rig.nodes[0].world.apx("routine enable flaky").code(0);
    std::fs::write(rig.far("mended"), "").unwrap();
    run_on(&mut rig, 1, "flaky", "ok");
    // Whether the pause is told within the hour depends on the machine that the book picks for it.
    eventually("the recovery", || alerts(&rig, "recovery") > 0);
    assert_eq!(alerts(&rig, "failure"), 1);
    assert_eq!(rig.received("silent.alerts").len(), 1);
}

#[test]
#[ignore = "needs Temporal's command line"]
fn runs_go_where_their_label_is_and_spread_within_each_limit() {
    let mut rig = Rig::new(2);
    let busy = "echo + >> $FAR/$NODE; sleep 0.5; echo - >> $FAR/$NODE";
    for index in 0..20 {
        let label = if index < 4 { "gpu" } else { "any" };
        rig.routine(
            &format!("job{index}"),
            &format!("runs_on: {label}\nkind: shell\nspec:\n  command: {busy}"),
        );
    }
    for node in rig.nodes.iter() {
        node.configure("", "max_concurrent_runs: 2");
    }
    rig.start();
    rig.nodes[0].await_need("serves the label `gpu`");
    rig.nodes[0]
        .world
        .apx("doctor")
        .code(1)
        .says("serves the label `gpu`");
    rig.nodes[1].configure("labels: [gpu]", "max_concurrent_runs: 2");
    rig.nodes[1].world.apx("daemon reload").code(0);
    let runs = Vec::from_iter((0..20).map(|index| rig.begin(&format!("job{index}"))));
    assert!(runs.into_iter().all(|mut run| run.wait() == Some(0)));
    assert!((0..4).all(|index| rig.nodes[0].statuses(&format!("job{index}")).is_empty()));
    for node in &rig.nodes {
        let marks = rig.received(node.name);
        let at_once = marks.iter().scan(0, |count, mark| {
            *count += if mark == "+" { 1 } else { -1 };
            Some(*count)
        });
        assert!(
            at_once.max() <= Some(2) && marks.len() >= 6,
            "{}: {marks:?}",
            node.name
        );
    }
    assert_eq!(rig.nodes[0].world.needs(), [""; 0]);
}

#[test]
#[ignore = "needs Temporal's command line and Debian's faketime"]
fn a_checkout_or_a_clock_that_differs_adds_no_slot_and_is_named() {
    let mut rig = Rig::new(2);
    let yaml = |schedule: &str| format!("schedule: {schedule}\npost_commands:\n- DELIVER");
    rig.routine("job", &yaml("every:4s"));
    rig.start();
    let seconds = |rig: &Rig| {
        let slot = |line: &String| {
            line.split(' ')
                .next()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
        };
        Vec::from_iter(
            rig.received("job")
                .iter()
                .map(|line| slot(line).as_second()),
        )
    };
    let edit = |rig: &Rig, yaml: &str| {
        rig.nodes[1]
            .world
            .routine("job", &Rig::source(yaml))
            .apx("daemon reload")
            .code(0);
    };
    edit(&rig, &(yaml("every:4s") + "\n# another digest"));
    rig.nodes[0].await_need("its file on b differs");
    rig.nodes[0]
        .world
        .apx("doctor")
        .code(1)
        .says("its file on b differs");
    edit(&rig, &(yaml("every:4s") + "\ntimezone: Asia/Tokyo"));
    rig.nodes[0].await_need("the schedule or zone on b");
    edit(&rig, &yaml("every:3s"));
    rig.nodes[1].await_need("offers no slot");
    rig.await_received("job", seconds(&rig).len() + 2);
    assert!(seconds(&rig).iter().all(|second| second % 4 == 0));

    rig.nodes[1].world.apx("cluster adopt job").code(0);
    let adopted = jiff::Timestamp::now().as_second();
    eventually("the new slots", || {
        seconds(&rig)
            .iter()
            .filter(|second| **second > adopted)
            .count()
            >= 2
    });
    assert!(
        seconds(&rig)
            .iter()
            .all(|second| *second <= adopted || second % 3 == 0)
    );

    rig.nodes[0].stop();
    let world = &mut rig.nodes[0].world;
    world.faketime().set("FAKETIME", "+1d");
    world.routine("job", &Rig::source(&yaml("every:3s")));
    rig.nodes[0].start();
    rig.nodes[1].await_need("the clock on a is ahead");
    rig.await_received("job", seconds(&rig).len() + 2);
    assert!(
        seconds(&rig)
            .iter()
            .all(|second| *second <= jiff::Timestamp::now().as_second())
    );
    assert_eq!(rig.repeats("job"), [""; 0]);
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_project_with_another_name_on_another_machine_is_not_run_beside_it() {
    let mut rig = Rig::new(2);
    rig.routine("job", "schedule: every:1s\npost_commands:\n- DELIVER");
    let world = &rig.nodes[1].world;
    world
        .sh("rm -r $APX_HOME/state; apx project add --name clone")
        .code(0);
    rig.nodes[0].start();
    rig.await_received("job", 2);
    rig.nodes[1].start();
    rig.nodes[1].world.await_log("both would run every slot");
    rig.nodes[1].await_need("projects: { clone: project }");
    rig.await_received("job", rig.received("job").len() + 2);
    assert!(rig.repeats("job").is_empty() && rig.nodes[1].statuses("job").is_empty());

    rig.nodes[1].configure("projects: { clone: project }", "");
    rig.nodes[1].world.apx("daemon reload").code(0);
    rig.nodes[1].await_status("job", "ok");
    contains(rig.nodes[1].world.json("run list"), r#""node":"a""#);
    assert_eq!(
        (rig.repeats("job"), rig.nodes[1].world.needs()),
        (vec![], vec![])
    );
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_draft_is_approved_on_its_holder_and_seen_from_anywhere() {
    let mut rig = Rig::new(2);
    rig.routine("job", "approval: true\npost_commands:\n- DELIVER");
    rig.start();
    assert_eq!(id(&run_on(&mut rig, 1, "job", "waiting")), "b-1");
    let executions =
        |rig: &Rig| String::from_utf8(rig.temporal.cli("workflow list").stdout).unwrap();
    eventually("the workflow to continue as new", || {
        rig.nodes[0].world.apx("routine enable job").code(0);
        executions(&rig).contains("ContinuedAsNew")
    });

    rig.nodes.iter_mut().for_each(Node::stop);
    let other = &rig.nodes[0].world;
    other
        .apx("status")
        .code(3)
        .says("run b-1")
        .says("answer it on b");
    other.apx("run list").code(0).says("b-1").says("waiting");
    assert_eq!(other.json("run show b-1")["node"], "b");
    for verb in ["approve", "reject", "retry", "cancel", "logs"] {
        other
            .apx(&format!("run {verb} b-1"))
            .code(3)
            .says("is held by b");
    }
    let board = Board::of(other);
    for page in ["", "routines/project/job"] {
        contains(board.get(page).2, "run b-1");
    }

    rig.nodes[0].start();
    rig.nodes[1].world.ends("run approve b-1", "ok");
    assert_eq!(rig.nodes[0].world.json("run show job")["status"], "ok");
    rig.nodes[1].world.apx("run approve b-1").code(1);
    assert_eq!(rig.received("job"), [" b-1"]);
}
