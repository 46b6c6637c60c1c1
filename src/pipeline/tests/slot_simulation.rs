//! Seeded histories of ticks, clock jumps and edits, played against the admission of slots.

use super::play::{lease, new_run, routine};
use crate::pipeline::admit::{self, Tick};
use crate::pipeline::{Ending, Pause, RoutineState, Run, Status, Transition, Trigger, transition};
use crate::routine::Timing;
use crate::schedule::Cursor;
use crate::text::time::{self, DAY, MINUTE, SECOND};
use fastrand::Rng;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::collections::HashSet;

const SCHEDULES: &[&str] = &[
    "every:7m",
    "every:1h",
    "every:3d",
    "0 */6 * * *",
    "30 2 * * *",
    "once:2027-01-02T00:00Z",
];

fn timings() -> Vec<Timing> {
    let mut timings = Vec::new();
    for schedule in SCHEDULES {
        for rest in [
            "catch_up: always",
            "catch_up: never\noverlap: queue",
            "catch_up: 1h",
        ] {
            timings.push(routine(&format!("schedule: '{schedule}'\n{rest}")).timing);
        }
    }
    timings
}

fn up_to(random: &mut Rng, most: SignedDuration) -> SignedDuration {
    SignedDuration::from_millis(random.i64(0..time::millis(most)))
}

fn moved(run: Run, next: Transition, now: Timestamp) -> Run {
    transition(run, next, now).unwrap().into_run()
}

/// Ends some runs at random, and begins some that are not blocked.
fn work(random: &mut Rng, unfinished: &mut Vec<Run>, now: Timestamp) -> Result<(), String> {
    unfinished.retain(|run| !run.has_begun() || random.u8(..3) == 0);
    for place in 0..unfinished.len() {
        let run = &unfinished[place];
        if !run.has_begun() && admit::obstacle(run, unfinished).is_none() && random.u8(..4) > 0 {
            unfinished[place] = moved(run.clone(), Transition::Take(lease()), now);
        }
    }
    let running = unfinished
        .iter()
        .filter(|run| run.status() == Status::Running)
        .count();
    if running > 1 || unfinished.len() > 2 {
        return Err("runs overlap, or pile up".into());
    }
    Ok(())
}

/// Plays one history. With `keeps_cursor` false, a crash sometimes loses the cursor's move but
/// keeps the slot's run.
fn play(random: &mut Rng, timings: &[Timing], keeps_cursor: bool) -> Result<(), String> {
    let zone = TimeZone::get("Europe/Madrid").unwrap();
    let mut timing = random.choice(timings).unwrap();
    let mut cursor = Cursor::default();
    let mut claimed = HashSet::new();
    let mut unfinished = Vec::new();
    let mut now: Timestamp = "2027-01-01T00:00Z".parse().unwrap();
    cursor.advance(&timing.schedule, &zone, timing.catch_up, now);
    let mut latest = now;
    for id in 1..30 {
        let before = now;
        let event = random.u8(..12);
        match event {
            0 => now += up_to(random, DAY * 5),
            1 => now -= up_to(random, DAY * 2),
            2 => now -= up_to(random, MINUTE * 2),
            3 => timing = random.choice(timings).unwrap(),
            4..8 => now = cursor.next.unwrap_or(now).max(now) + up_to(random, SECOND * 90),
            _ => now += SECOND * 5,
        }
        let stored: Cursor = serde_json::from_value(serde_json::json!(cursor)).unwrap();
        let tick = Tick {
            project: "project",
            routine: "job",
            timing,
            zone: &zone,
            unfinished: &unfinished,
            back_at: now,
            pause: Pause::Never,
            now,
        };
        let mut state = RoutineState {
            cursor: stored,
            ..RoutineState::default()
        };
        let admission = tick.admit(&mut state);
        let stored = state.cursor;
        unfinished.retain(|run| admission.overdue.iter().all(|(id, _)| *id != run.id));
        let slots_of = |(_, ending): &(_, Ending)| match ending {
            Ending::Missed { slots, .. } => *slots,
            _ => 0,
        };
        let mut accounted: u64 = admission.missed.iter().map(slots_of).sum();
        if let Some((slot, first)) = admission.slot {
            if slot > now || !claimed.insert(slot) {
                return Err("a slot ran twice, or early".into());
            }
            accounted += 1;
            let run = moved(
                Run {
                    id,
                    ..new_run(Trigger::Schedule, now)
                },
                first,
                now,
            );
            unfinished.extend(run.ending().is_none().then_some(run));
        }
        work(random, &mut unfinished, now)?;
        let next = |at: &Timestamp| timing.schedule.next(*at, stored.anchor, &zone);
        let passed = std::iter::successors(next(&latest), next)
            .take_while(|at| *at <= now)
            .count() as u64;
        // After a clock was set back, slots that were only missed come round again.
        let is_wrong = accounted < passed || (before == latest && accounted > passed);
        if keeps_cursor && event != 3 && is_wrong {
            let schedule = &timing.schedule.text;
            return Err(format!(
                "{passed} slots of {schedule} passed, and {accounted} have a row"
            ));
        }
        latest = latest.max(now);
        if keeps_cursor || random.bool() {
            cursor = stored;
        }
    }
    Ok(())
}

#[test]
fn no_slot_runs_twice_and_none_goes_unaccounted_for() {
    let timings = timings();
    for seed in 0..3000 {
        assert_eq!(
            play(&mut Rng::with_seed(seed), &timings, true),
            Ok(()),
            "seed {seed}"
        );
    }
}

#[test]
fn the_simulation_notices_a_broken_claim() {
    let timings = timings();
    assert!((0..50).any(|seed| play(&mut Rng::with_seed(seed), &timings, false).is_err()));
}
