//! Kills, freezes and cut links at random, over three machines.

use super::rig::*;
use crate::support::*;
use std::time::{Duration, Instant};

const ROUTINES: [&str; 3] = ["one", "two", "three"];

/// Gives the number of slots that were delivered twice.
fn soak(faults: usize, has_gate: bool) -> usize {
    let mut rig = Rig::new(3);
    if !has_gate {
        rig.set("APX_TEST_NO_GATE", "1");
    }
    for node in &rig.nodes {
        let config = node.world.read(node.world.home.join("config.yaml"));
        node.world
            .config(&config.replace("lost_after: 4s", "lost_after: 2s"));
    }
    for name in ROUTINES {
        rig.routine(
            name,
            "schedule: every:1s\npre_commands: sleep 0.4\npost_commands:\n- sleep 0.1; DELIVER; \
             sleep 0.1",
        );
    }
    rig.start();
    let mut random = fastrand::Rng::with_seed(1);
    // When each machine comes back. One is always spared, and most faults outlast `lost_after`.
    let mut returns: [Option<Instant>; 3] = [None; 3];
    let mut done = 0;
    while done < faults || returns.iter().any(Option::is_some) {
        std::thread::sleep(Duration::from_millis(random.u64(100..500)));
        for (node, at) in rig.nodes.iter_mut().zip(&mut returns) {
            if at.take_if(|at| *at <= Instant::now()).is_some() {
                node.recover();
            }
        }
        let is_at_work = |index: &usize| {
            returns[*index].is_none()
                && ROUTINES.iter().any(|name| {
                    rig.nodes[*index]
                        .statuses(name)
                        .last()
                        .is_some_and(|status| status == "running")
                })
        };
        let victim = random.choice(Vec::from_iter((0..3).filter(is_at_work)));
        if let Some(victim) =
            victim.filter(|_| done < faults && returns.iter().flatten().count() < 2)
        {
            rig.nodes[victim].suffer(FAULTS[random.usize(..3)]);
            returns[victim] = Some(Instant::now() + Duration::from_millis(random.u64(100..4000)));
            done += 1;
        }
    }
    // Just after a fault Temporal may refuse a command, which then says so.
    eventually("the routines to be disabled", || {
        rig.nodes[0].world.apx("routine disable --all").code == 0
    });
    for node in rig.nodes.iter() {
        crate::crash::await_rest(&node.world);
    }

    let received: Vec<String> = ROUTINES
        .iter()
        .flat_map(|name| rig.received(name))
        .collect();
    let mut counts = std::collections::BTreeMap::<String, usize>::new();
    for node in &rig.nodes {
        for run in array(&node.world.json("run list --all -n 1000000")) {
            let has_arrived = received
                .iter()
                .any(|line| line.ends_with(&format!(" {}", run["id"].as_str().unwrap_or("?"))));
            assert!(
                run["status"] != "ok" || has_arrived,
                "ok with no delivery: {run:#}"
            );
            assert!(
                run["status"] != "cancelled" || !has_arrived,
                "a hidden delivery: {run:#}"
            );
            if run["node"] == node.name {
                *counts
                    .entry(run["status"].as_str().unwrap().into())
                    .or_default() += 1;
            }
        }
    }
    let repeats = ROUTINES.iter().map(|name| rig.repeats(name).len()).sum();
    println!(
        "{faults} faults, {} deliveries, {repeats} repeats; copies: {counts:?}",
        received.len()
    );
    assert!(received.len() > faults / 4);
    repeats
}

#[test]
#[ignore = "needs Temporal's command line, and most of an hour"]
fn slow_a_thousand_faults_repeat_nothing() {
    let faults = std::env::var("TEST_FAULTS").map_or(1000, |count| count.parse().unwrap());
    assert_eq!(soak(faults, true), 0);
}

#[test]
#[ignore = "needs Temporal's command line, a debug build, and some minutes"]
fn slow_the_same_faults_with_no_gate_do_repeat() {
    assert!(soak(60, false) > 0);
}
