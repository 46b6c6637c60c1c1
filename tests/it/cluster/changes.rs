//! Routines and machines that join, leave and get other names.

use super::rig::*;
use crate::support::*;

const TICKING: &str = "schedule: every:1s\npost_commands:\n- DELIVER";

#[test]
#[ignore = "needs Temporal's command line"]
fn a_routine_renamed_on_one_machine_is_held_back_there_until_all_have_the_name() {
    let mut rig = Rig::new(2);
    rig.routine("job", TICKING)
        .routine("clock", &format!("{TICKING}\n# another file"));
    rig.start();
    rig.await_received("job", 7);
    let rename = "mv routines/job.yaml routines/new.yaml && apx daemon reload";
    rig.nodes[0].world.sh(rename).code(0);
    rig.nodes[0].world.await_log("both would run every slot");
    rig.await_received("job", rig.received("job").len() + 3);
    assert_eq!(rig.received("new"), [""; 0]);
    rig.nodes[1].world.sh(rename).code(0);
    rig.await_received("new", 2);
    let slot = |line: &String| line.split(' ').next().unwrap().to_owned();
    assert!(
        rig.received("job").iter().map(slot).max() < rig.received("new").iter().map(slot).min()
    );
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_renamed_routine_that_was_disabled_stays_so() {
    let mut rig = Rig::new(2);
    rig.routine("job", TICKING)
        .routine("clock", &format!("{TICKING}\n# another file"));
    rig.start();
    rig.await_received("job", 1);
    rig.nodes[0].world.apx("routine disable job").code(0);
    for node in &rig.nodes {
        let rename = "mv routines/job.yaml routines/new.yaml && apx daemon reload";
        node.world.sh(rename).code(0);
    }
    rig.await_received("clock", rig.received("clock").len() + 8);
    assert_eq!(rig.received("new"), [""; 0]);
    rig.nodes[1].world.apx("routine enable new").code(0);
    rig.await_received("new", 1);
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_routine_that_changes_sides_repeats_no_slot_and_stays_off() {
    let mut rig = Rig::new(2);
    let at = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(10);
    let once = format!("schedule: once:{at:.0}\nruns_on: far\npost_commands:\n- DELIVER");
    rig.routine("once", &once).routine("off", TICKING);
    rig.nodes[1].configure("labels: [far]", "");
    rig.start();
    let world = &rig.nodes[0].world;
    rig.nodes[1].world.apx("routine disable off").code(0);
    rig.await_received("once", 1);
    for (name, yaml) in [("once", &*once), ("off", TICKING), ("clock", TICKING)] {
        let source = Rig::source(yaml).replace("runs_on:", "#");
        world.routine(name, &source).apx("daemon reload").code(0);
    }
    rig.await_received("clock", 3);
    assert_eq!(rig.received("once").len(), 1);
    eventually("it to stay off", || {
        world.json("routine get off")["state"] == "disabled"
    });

    world.apx("pause").code(0);
    world
        .routine("late", &Rig::source(&format!("{TICKING}\n# another file")))
        .apx("daemon reload")
        .code(0);
    eventually("the pause to be shared", || {
        world.json("routine get late")["state"] == "paused"
    });
    assert_eq!(rig.received("late"), [""; 0]);
}

#[test]
#[ignore = "needs Temporal's command line"]
fn an_alert_waits_for_a_machine_that_can_send_it_and_a_new_store_hides_nothing() {
    let mut rig = Rig::new(2);
    rig.routine("job", "runs_on: near\npost_commands:\n- HOLD");
    rig.nodes[0].configure("labels: [near]", &format!("on_failure:\n- {ALERT}"));
    rig.start();
    let _waiting = rig.begin("job");
    rig.await_hold("job");
    rig.nodes[0].suffer(Fault::Kill);
    rig.nodes[1].await_need("fell silent");
    rig.nodes[0]
        .world
        .sh("rm -r $APX_HOME/state; apx project add")
        .code(0);
    rig.nodes[0].recover();
    contains(
        &rig.await_received("job.alerts", 1)[0],
        "a-1 has fallen silent",
    );
    rig.nodes[0].await_need("no longer has its record");
    rig.nodes[0].world.apx("run release a-1").code(0);
    assert_eq!(rig.nodes[1].world.needs(), [""; 0]);
}

#[test]
#[ignore = "needs Temporal's command line"]
fn a_machine_that_leaves_the_cluster_fails_its_unfinished_run() {
    let mut rig = Rig::new(1);
    rig.routine("job", "post_commands:\n- HOLD\n- DELIVER");
    rig.start();
    let _waiting = rig.begin("job");
    rig.await_hold("job");
    let node = &rig.nodes[0];
    node.world
        .config("")
        .routine("job", "")
        .apx("daemon reload")
        .code(0);
    node.world.await_log("loaded: manual");
    rig.let_go("job");
    node.await_need("no longer in a cluster");
    assert_eq!(rig.received("job"), [""; 0]);
    node.world.run("ok");
}
