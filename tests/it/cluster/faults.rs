//! Machines and the server die, freeze and lose their links.

use super::rig::*;
use crate::support::*;
use serde_json::json;

#[test]
#[ignore = "needs Temporal's command line"]
fn each_slot_runs_once_on_three_machines_and_on_any_that_is_left() {
    let mut rig = Rig::new(3);
    let names: Vec<String> = (0..5).map(|index| format!("job{index}")).collect();
    for name in &names {
        rig.routine(name, "schedule: every:2s\npost_commands:\n- DELIVER");
    }
    rig.start();
    let all = |rig: &Rig| {
        names
            .iter()
            .flat_map(|name| rig.received(name))
            .collect::<Vec<_>>()
    };
    for count in [20, 40, 70] {
        eventually("more slots", || all(&rig).len() >= count);
    }
    for node in &rig.nodes {
        assert!(
            all(&rig)
                .iter()
                .any(|line| line.contains(&format!(" {}-", node.name)))
        );
    }
    for off in [0, 1] {
        rig.nodes[off].suffer(Fault::Kill);
        let before = all(&rig).len();
        eventually("15 more", || all(&rig).len() >= before + 15);
    }
    assert!(
        names.iter().all(|name| rig.repeats(name).is_empty()),
        "{:?}",
        all(&rig)
    );
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_run_that_has_had_no_effect_moves_and_its_stale_copy_ends_in_silence() {
    let mut rig = Rig::new(2);
    let rest = "post_commands:\n- DELIVER\non_failure:\n- ALERT";
    for node in &rig.nodes {
        node.world
            .file("model.sh", format!("#!/bin/sh\n{HOLD}\necho draft"));
        node.configure("", "providers: { slow: { command: ./model.sh } }");
    }
    for fault in FAULTS {
        rig.routine(
            &format!("pre{fault:?}"),
            &format!("pre_commands:\n- HOLD\n{rest}"),
        );
        let model = "kind: exec_agent\nspec: { prompt: hi, model: 'slow:any' }";
        rig.routine(&format!("model{fault:?}"), &format!("{model}\n{rest}"));
    }
    rig.start();
    for (place, fault) in ["pre", "model"]
        .into_iter()
        .flat_map(|place| FAULTS.map(|fault| (place, fault)))
    {
        let name = &format!("{place}{fault:?}");
        let _waiting = rig.begin(name);
        let (held, other) = rig.await_hold(name);
        rig.nodes[held].suffer(fault);
        rig.let_go(name);
        rig.nodes[other].await_status(name, "ok");
        rig.nodes[held].recover();
        rig.nodes[held].await_status(name, "cancelled");
        let received = rig.received(name);
        assert!(
            received.len() == 1 && received[0].starts_with(&format!(" {}-", rig.nodes[other].name)),
            "{name}: {received:?}"
        );
        assert_eq!(rig.received(&format!("{name}.alerts")), [""; 0], "{name}");
    }
    eventually("a clean status", || {
        rig.nodes.iter().all(|node| node.world.needs().is_empty())
    });
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_holder_that_freezes_in_a_delivery_keeps_its_run() {
    let mut rig = Rig::new(2);
    rig.routine(
        "job",
        "post_commands:\n- run: HOLD; DELIVER\n  retries: 2\n  confirm: echo $NODE >> \
         $FAR/confirm; test -s $FAR/job || exit 100\non_failure:\n- ALERT",
    );
    rig.start();
    let _waiting = rig.begin("job");
    let (held, other) = rig.await_hold("job");
    rig.nodes[held].suffer(Fault::Freeze);
    assert_eq!(
        rig.nodes[other].await_need("fell silent")["kind"],
        "unknown"
    );
    contains(
        &rig.await_received("job.alerts", 1)[0],
        "failure the machine that holds run",
    );
    rig.let_go("job");
    rig.nodes[held].recover();
    rig.nodes[other].world.await_runs("job", "ok", 1);
    assert_eq!(
        (rig.received("job").len(), rig.received("job.alerts").len()),
        (1, 1)
    );
    assert!(
        rig.received("confirm") == [rig.nodes[held].name]
            && rig.nodes[other].statuses("job").is_empty()
    );
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_dead_holder_leaves_unknown_until_a_person_releases_its_run() {
    let mut rig = Rig::new(2);
    let key = "echo $APX_IDEMPOTENCY_KEY >> $FAR/keys";
    let posts = format!("post_commands:\n- run: {key}; HOLD\n  confirm: 'true'\n- DELIVER");
    rig.routine("job", &format!("schedule: every:2s\n{posts}"))
        .routine("again", &posts.replace("keys", "again.keys"));
    rig.start();
    let (held, other) = rig.await_hold("job");
    rig.nodes[held].suffer(Fault::Kill);
    let lost = rig.nodes[other].await_need("fell silent");
    let id = lost["run"].as_str().unwrap();
    rig.await_received("job", 2);
    let world = &rig.nodes[other].world;
    world
        .apx(&format!("run resolve {id} --done"))
        .code(3)
        .says("give this command there");
    world.apx(&format!("run release {id}")).code(0);
    rig.nodes[held].recover();
    rig.nodes[held].await_status("job", "cancelled");
    assert!(rig.received("job").iter().all(|line| !line.ends_with(id)));
    assert_eq!(rig.repeats("job"), [""; 0]);

    rig.nodes[0].world.apx("routine disable job").code(0);
    let _waiting = rig.begin("again");
    let (held, other) = rig.await_hold("again");
    rig.nodes[held].suffer(Fault::Kill);
    let lost = until("the lost run", || {
        rig.nodes[other]
            .world
            .history("again")
            .into_iter()
            .find(|run| run["status"] == "unknown")
    });
    let line = format!("run release {} --rerun", crate::support::id(&lost));
    rig.nodes[other]
        .world
        .apx(&line)
        .code(0)
        .says("will run again: post-1");
    let keys = rig.received("again.keys");
    assert_eq!(
        (rig.received("again").len(), keys.len(), &keys[0]),
        (1, 2, &keys[1])
    );
}

#[test]
#[ignore = "needs Temporal's command line"]
fn without_the_server_no_effect_starts_and_local_routines_go_on() {
    let mut rig = Rig::new(2);
    rig.routine("job", "pre_commands:\n- HOLD\npost_commands:\n- DELIVER");
    for node in &rig.nodes {
        node.configure("", "max_concurrent_runs: 1");
        node.world.routine("local", "schedule: every:1s");
    }
    rig.start();
    let _waiting = rig.begin("job");
    let (held, _) = rig.await_hold("job");
    rig.temporal.kill();
    rig.let_go("job");
    let node = &rig.nodes[held];
    node.world.await_log("waits: cannot use Temporal");
    let local = || {
        node.statuses("local")
            .iter()
            .filter(|status| *status == "ok")
            .count()
    };
    let before = local();
    eventually("local runs", || local() >= before + 2);
    assert_eq!(
        node.await_need("no shared routine has an effect")["kind"],
        "cluster"
    );
    node.world
        .apx("doctor")
        .code(1)
        .says("cluster: cannot use Temporal");
    node.world
        .apx("run list")
        .code(0)
        .says("only this machine's part");
    node.world.apx("routine disable job").code(1);
    assert!(rig.received("job").is_empty());
    rig.temporal.boot();
    rig.nodes[0].world.await_runs("job", "ok", 1);
    eventually("every copy to end", || {
        rig.nodes
            .iter()
            .all(|node| !node.statuses("job").contains(&"running".into()))
    });
    assert_eq!(rig.received("job").len(), 1);
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_machine_that_returns_repeats_no_slot_though_the_workflow_was_lost() {
    let mut rig = Rig::new(2);
    assert!(
        rig.temporal
            .cli("operator namespace update -n default --retention 1s")
            .status
            .success()
    );
    rig.routine(
        "job",
        "schedule: every:3s\ncatch_up: always\npost_commands:\n- DELIVER",
    );
    rig.start();
    for is_lost in [false, true] {
        rig.nodes[0].stop();
        rig.await_received("job", rig.received("job").len() + 2);
        rig.nodes[1].stop();
        if is_lost {
            assert!(
                rig.temporal
                    .cli("workflow terminate -w apx/project/job")
                    .status
                    .success()
            );
            eventually("retention to pass", || {
                !rig.temporal
                    .cli("workflow describe -w apx/project/job")
                    .status
                    .success()
            });
        }
        rig.start();
        rig.await_received("job", rig.received("job").len() + 1);
    }
    assert_eq!(rig.repeats("job"), [""; 0]);
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_stale_copy_has_no_effect_of_any_kind() {
    let telegram = Server::telegram();
    let model = Server::new(|request, _| {
        if request.text.contains("tool_call_id") {
            reply("done")
        } else {
            calls(&[("write_file", json!({ "path": "written", "content": "x" }))])
        }
    });
    let mut rig = Rig::new(2);
    rig.nodes = Vec::from_iter(rig.nodes.drain(..).map(|mut node| {
        node.world = node.world.model(&model).telegram(&telegram);
        node
    }));
    let cases = [
        (
            "tool",
            "kind: super_agent\nspec: { prompt: hi, write_paths: [written] }\nallowed_tools: \
             [write_file]",
            "ok",
        ),
        ("send", "- apx send early", "ok"),
        (
            "failure",
            "- 'false'\nskip_prompt_on: never\nverify: 'false'\non_failure:\n- DELIVER",
            "error",
        ),
        ("notify", "approval:\n  notify:\n  - DELIVER", "waiting"),
        ("leader", "", "ok"),
    ];
    for (name, yaml, _) in cases {
        rig.routine(name, &format!("pre_commands:\n- HOLD\n{yaml}"));
    }
    for node in &rig.nodes {
        node.world.routine("follower", "triggers: [after: leader]");
    }
    // The first machine is alone at first, so that it gets every run.
    rig.nodes[0].start();
    rig.await_members(1);
    let _waiting = cases.map(|(name, ..)| rig.begin(name));
    for (name, ..) in cases.iter() {
        assert_eq!(rig.await_hold(name).0, 0);
    }
    rig.nodes[0].suffer(Fault::Cut);
    rig.nodes[1].start();
    for (name, _, status) in cases {
        rig.let_go(name);
        rig.nodes[1].await_status(name, status);
    }
    rig.nodes[0].recover();
    for (name, ..) in cases.iter() {
        rig.nodes[0].await_status(name, "cancelled");
    }
    assert!(!rig.nodes[0].world.has("written") && rig.nodes[1].world.has("written"));
    assert_eq!(telegram.texts(), ["early"]);
    assert_eq!(
        [rig.received("failure").len(), rig.received("notify").len()],
        [1, 1]
    );
    rig.nodes[1].await_status("follower", "ok");
    assert!(rig.nodes[0].statuses("follower").is_empty());
}

/// A point just after a gate is a lost answer: the book has a holder that does not know it.
#[test]
#[ignore = "needs Temporal's command line, a debug build, and some minutes"]
fn slow_a_crash_at_any_commit_or_gate_repeats_nothing() {
    let mut rig = Rig::new(2);
    let posts = "post_commands:\n- echo one >> $FAR/$APX_ROUTINE\n- run: echo two >> \
                 $FAR/$APX_ROUTINE\n  confirm: grep two $FAR/$APX_ROUTINE || exit 100";
    rig.routine("job", &format!("pre_commands: echo notes\n{posts}"));
    rig.nodes[1].world.apx("routine list").code(0);
    for point in 1.. {
        std::fs::write(rig.far("job"), "").unwrap();
        let node = &mut rig.nodes[0];
        let before = node.statuses("job").len();
        let mut doomed = node
            .world
            .set("APX_TEST_CRASH_AT", point)
            .spawn("daemon run");
        node.world.env.pop();
        let mut has_died = || doomed.0.try_wait().unwrap().is_some();
        eventually("a crash or the book", || {
            has_died() || node.world.apx("cluster status").code == 0
        });
        if has_died() {
            continue;
        }
        let mut run = node.world.spawn("routine run job");
        eventually("a crash or the end", || {
            has_died() || run.0.try_wait().unwrap().is_some()
        });
        if !has_died() {
            assert!(point > 25, "only {point} points");
            return;
        }
        rig.nodes[1].start();
        run.wait();
        rig.nodes[0].start();
        let is_settled = |run: &serde_json::Value| {
            !["queued", "running"].contains(&run["status"].as_str().unwrap())
        };
        crate::crash::await_rest(&rig.nodes[0].world);
        eventually("the run to settle", || {
            let runs = rig.nodes[1].world.history("job");
            runs.iter()
                .all(|run| is_settled(run) && !run["error"].to_string().contains("fell silent"))
        });
        let last = rig.nodes[1].world.json("run show job");
        let received = rig.received("job");
        let own = &rig.nodes[0].statuses("job")[before..];
        match last["status"].as_str().unwrap() {
            "ok" => assert_eq!(received, ["one", "two"], "point {point}: {own:?}"),
            "unknown" => assert!(received.len() <= 1, "point {point}: {received:?}"),
            other => panic!("point {point}: {other}, {own:?}"),
        }
        rig.nodes.iter_mut().for_each(Node::stop);
    }
}
