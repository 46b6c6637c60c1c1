//! Seeded histories of ticks, clock jumps, edits, crashes and retries, played against the scheduler and the pipeline.

use super::*;
use crate::schedule::{CatchUp, Cursor, Schedule};
use crate::sys::clock::{DAY, HOUR, MINUTE, SECOND};
use fastrand::Rng;
use jiff::tz::TimeZone;
use std::collections::{HashMap, HashSet};

const SCHEDULES: &[&str] = &[
    "every:7m",
    "every:1h",
    "every:3d",
    "0 */6 * * *",
    "30 2 * * *",
    "once:2027-01-02T00:00Z",
];
const ROUTINES: &[&str] = &[
    "kind: shell\nspec: {command: x}\npre_commands: [x, x]\npost_commands: [x, {run: x, confirm: x}, {run: x, delay: 1m}]",
    "kind: exec_agent\nspec: {prompt: x, attempts: 2}\nverify: x\npost_commands: [{run: x, confirm: x, retries: 2}, x]",
    "kind: exec_agent\nspec: {prompt: x}\npost_commands: [{run: x, when: ok}, {run: x, when: ok, confirm: x}]\non_failure: x",
    "kind: heartbeat\napproval: true\npost_commands: [x, x]",
];

/// Gives the slots that ran. With `keeps_claims` false, a crash sometimes loses a claim's cursor but not its run.
fn schedule_history(random: &mut Rng, keeps_claims: bool) -> Result<usize, String> {
    let zone = TimeZone::get("Europe/Madrid").unwrap();
    let pick =
        |random: &mut Rng| Schedule::parse(SCHEDULES[random.usize(..SCHEDULES.len())]).unwrap();
    let (mut schedule, mut cursor, mut ran) = (pick(random), Cursor::default(), HashSet::new());
    let catch_up = [CatchUp::Always, CatchUp::Never, CatchUp::Within(HOUR)][random.usize(..3)];
    let mut now = 1_798_761_600_000;
    cursor.advance(&schedule, &zone, catch_up, now);
    let mut latest = now;
    for _ in 0..30 {
        let (before, mut edited) = (now, false);
        match random.u8(..12) {
            0 => now += random.i64(0..5 * DAY),
            1 => now -= random.i64(0..2 * DAY),
            2 => now -= random.i64(0..2 * MINUTE),
            3 => (schedule, edited) = (pick(random), true),
            4..8 => now = cursor.next.unwrap_or(now).max(now) + random.i64(0..90 * SECOND),
            _ => now += 5 * SECOND,
        }
        let mut moved: Cursor = serde_json::from_value(serde_json::json!(cursor)).unwrap();
        let decision = moved.advance(&schedule, &zone, catch_up, now);
        if decision
            .run
            .is_some_and(|slot| slot > now || !ran.insert(slot))
        {
            return Err("a slot ran twice, or early".into());
        }
        let slots =
            std::iter::successors(Some(latest), |at| schedule.next(*at, moved.anchor, &zone))
                .skip(1)
                .take_while(|at| *at <= now)
                .count() as u64;
        let accounted =
            decision.missed.map_or(0, |missed| missed.count) + u64::from(decision.run.is_some());
        // After a clock was set back, slots that were only missed come round again.
        if keeps_claims && !edited && (accounted < slots || (before == latest && accounted > slots))
        {
            return Err(format!(
                "{slots} slots of {} passed, and {accounted} are accounted for",
                schedule.text
            ));
        }
        latest = latest.max(now);
        if keeps_claims || random.bool() {
            cursor = moved;
        }
    }
    Ok(ran.len())
}

/// Plays one run until it is `ok`, with a person who tells the truth and retries whatever failed.
fn run_history(random: &mut Rng, routine: &Routine) {
    let (mut steps, mut world) = (Vec::<Step>::new(), HashMap::<String, u32>::new());
    let (mut now, mut epoch, mut crashes) = (0, 0, 0);
    for _ in 0..2000 {
        now += SECOND;
        let on_failure = routine.on_failure.as_deref().unwrap_or_default();
        let state = State {
            routine,
            steps: &steps,
            now,
            epoch,
            crashes,
            dry: false,
            previous_pre: None,
            on_failure,
            may_alert: true,
        };
        let happened = |seq: u32| world.contains_key(&steps[seq as usize - 1].id);
        let mut step = match next(state) {
            Action::Run(work) => {
                let mut step = Step {
                    basis: work.basis,
                    ..Step::new(&work.id, work.phase, StepStatus::Ok, now)
                };
                let is_shell =
                    work.phase == Phase::Handler && routine.kind == crate::routine::Kind::Shell;
                step.effects = work.phase == Phase::Post || is_shell;
                step.detail.model = (work.phase == Phase::Handler && routine.model().is_some())
                    .then(|| "model".into());
                let has_confirm =
                    matches!(work.task, Task::Command(command) if command.confirm.is_some());
                let effect = match (work.phase, random.u8(..10)) {
                    (_, 0) => {
                        step.cut_off(now);
                        crashes += 1;
                        random.bool()
                    }
                    (Phase::Confirm, 1) | (Phase::Post, 1) => {
                        (step.status = StepStatus::Unknown, random.bool()).1
                    }
                    (Phase::Confirm, _) => {
                        (
                            step.status = if happened(work.basis) {
                                StepStatus::Ok
                            } else {
                                StepStatus::Error
                            },
                            false,
                        )
                            .1
                    }
                    // Only a command with a `confirm` may fail and have its effect all the same.
                    (_, 2) => {
                        (
                            step.status = StepStatus::Error,
                            has_confirm && random.bool(),
                        )
                            .1
                    }
                    _ => !has_confirm || random.u8(..5) > 0,
                };
                let is_approved = steps
                    .iter()
                    .any(|step| step.phase == Phase::Approval && step.status == StepStatus::Ok);
                assert!(
                    work.phase != Phase::Post || routine.approval.is_none() || is_approved,
                    "delivered with no approval: {steps:#?}"
                );
                assert!(
                    work.phase != Phase::Handler
                        || steps
                            .iter()
                            .all(|step| step.phase != Phase::Post || step.basis == 0),
                    "drafted after a delivery"
                );
                // What a plain command does for a failed run is not the delivery.
                if step.effects && effect && (is_shell || work.basis != 0) {
                    *world.entry(work.id).or_default() += 1;
                }
                step
            }
            Action::Note(step) => *step,
            Action::Amend(step) => {
                let seq = step.seq as usize;
                steps[seq - 1] = *step;
                continue;
            }
            Action::Ask { digest, draft } => {
                let mut step = Step {
                    basis: draft,
                    ..Step::new("approval", Phase::Approval, StepStatus::Waiting, now)
                };
                (step.detail.digest, step.detail.deadline) = (Some(digest), Some(now + DAY));
                step
            }
            Action::Await { seq, until } => {
                match random.u8(..4) {
                    0 => now = until,
                    choice => {
                        steps[seq as usize - 1].status = if choice == 1 {
                            StepStatus::Rejected
                        } else {
                            StepStatus::Ok
                        }
                    }
                }
                continue;
            }
            Action::Sleep(until) => {
                now = until;
                continue;
            }
            Action::Finish(outcome) => {
                assert!(
                    world.values().all(|count| *count == 1),
                    "an effect was repeated: {steps:#?}"
                );
                crashes = 0;
                match (outcome.status, outcome.unsettled) {
                    (Status::Ok, _) => {
                        return assert!(
                            routine
                                .post_commands
                                .iter()
                                .all(|post| world.contains_key(&post.id)),
                            "ok with work not done: {steps:#?}"
                        );
                    }
                    (_, Some(seq)) => Step {
                        basis: seq,
                        ..Step::new(
                            "resolve",
                            Phase::Resolve,
                            if happened(seq) {
                                StepStatus::Ok
                            } else {
                                StepStatus::Error
                            },
                            now,
                        )
                    },
                    _ => {
                        epoch += 1;
                        continue;
                    }
                }
            }
        };
        (step.seq, step.epoch) = (steps.len() as u32 + 1, epoch);
        steps.push(step);
    }
    panic!("the run never ended: {:#?}", &steps[..steps.len().min(30)]);
}

#[test]
fn no_slot_or_effect_happens_twice_and_none_goes_unaccounted_for() {
    let routines: Vec<Routine> = ROUTINES
        .iter()
        .map(|source| Routine::parse(&format!("schedule: manual\n{source}")).unwrap())
        .collect();
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let runs = schedule_history(&mut random, true)
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        for routine in routines.iter().take(runs) {
            run_history(&mut random, routine);
        }
    }
}

#[test]
fn the_simulation_notices_a_broken_claim() {
    assert!((0..50).any(|seed| schedule_history(&mut Rng::with_seed(seed), false).is_err()));
}
