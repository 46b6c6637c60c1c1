//! Seeded weeks of sleep, failures, typos and pauses. Whenever a routine has not done what its file
//! says, it must have a concern; and a machine that only slept must raise no alert.

use super::play::{lease, new_run, routine};
use crate::pipeline::admit::Tick;
use crate::pipeline::health::{Concern, Facts};
use crate::pipeline::{
    Ended, Ending, NoticeKind, Pause, RoutineState, Run, Transition, Trigger, transition,
};
use crate::routine::Timing;
use crate::text::time::{HOUR, MILLISECOND, MINUTE, SECOND};
use fastrand::Rng;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const DEADLINE: SignedDuration = SignedDuration::from_hours(2);

/// An hourly routine, and what a person who watched it would know.
struct World<'a> {
    timing: &'a Timing,
    state: RoutineState,
    pause: Pause,
    now: Timestamp,
    is_invalid: bool,
    last_run: Option<Run>,
    /// The latest slot outside a pause had no good run, and no run has gone well since.
    owes_work: bool,
    /// Only the latest pause is known, so slots of an earlier one that the daemon never got to see
    /// may be listed as missed.
    has_unseen_pause: bool,
}

impl<'a> World<'a> {
    fn new(timing: &'a Timing) -> Self {
        let mut world = Self {
            timing,
            state: RoutineState::default(),
            pause: Pause::Never,
            now: "2027-01-01T00:00:01Z".parse().unwrap(),
            is_invalid: false,
            last_run: None,
            owes_work: false,
            has_unseen_pause: false,
        };
        world.state.health.note_activity(true, world.now);
        world.look(true);
        world
    }

    fn moved(&self, run: Run, next: Transition) -> Run {
        transition(run, next, self.now).unwrap().into_run()
    }

    /// The daemon looks at the routine, and runs what is due.
    fn look(&mut self, goes_well: bool) {
        if self.is_invalid {
            return self.state.note_unusable("a typo");
        }
        if self.state.paused {
            return;
        }
        let tick = Tick {
            project: "project",
            routine: "job",
            timing: self.timing,
            zone: &TimeZone::UTC,
            unfinished: &[],
            back_at: self.now,
            pause: self.pause,
            now: self.now,
        };
        if let Some((_, queued)) = tick.admit(&mut self.state).slot {
            self.run(queued, goes_well);
        }
    }

    fn run(&mut self, queued: Transition, goes_well: bool) {
        let id = self.last_run.as_ref().map_or(1, |run| run.id + 1);
        let run = self.moved(
            Run {
                id,
                ..new_run(Trigger::Schedule, self.now)
            },
            queued,
        );
        let run = self.moved(run, Transition::Take(lease()));
        let ending = if goes_well {
            Ending::Ok
        } else {
            Ending::Failed(String::from("it broke").into())
        };
        let run = self.moved(run, Transition::end(ending));
        let ended = Ended {
            run: &run,
            pause_after: Some(3),
            told: Vec::new(),
            was_planned: true,
        };
        self.state.count_ending(&ended, self.now);
        self.owes_work = !goes_well;
        self.last_run = Some(run);
    }

    fn pass(&mut self, time: SignedDuration) {
        let hour = |at: Timestamp| at.as_second() / 3600;
        self.owes_work |= hour(self.now + time) > hour(self.now) && !self.pause.is_active();
        self.now += time;
    }

    fn toggle_pause(&mut self) {
        self.now += MILLISECOND;
        self.has_unseen_pause |= self.is_invalid && self.pause.is_active();
        self.pause = match self.pause {
            Pause::Active { since, .. } => Pause::Over {
                since,
                at: self.now,
            },
            _ => Pause::Active {
                since: self.now,
                until: None,
            },
        };
    }

    fn concerns(&self) -> Vec<Concern<'_>> {
        let facts = Facts {
            timing: (!self.is_invalid).then_some(self.timing),
            here: true,
            state: &self.state,
            pause: self.pause,
            last_run: self.last_run.as_ref(),
            unfinished: &[],
            now: self.now,
        };
        facts.concerns()
    }
}

fn timing(more: &str) -> Timing {
    routine(&format!("schedule: '0 * * * *'\n{more}")).timing
}

/// With `forgets_misses`, the record of a missed slot is lost.
fn play(random: &mut Rng, timing: &Timing, forgets_misses: bool) -> Result<(), String> {
    let mut world = World::new(timing);
    for _ in 0..40 {
        match random.u8(..12) {
            0 => world.is_invalid = !world.is_invalid,
            1 => world.toggle_pause(),
            2..5 => world.pass(MINUTE * random.i32(1..3000)),
            _ => world.pass(SECOND * (3601 - (world.now.as_second() % 3600) as i32)),
        }
        world.look(random.u8(..5) > 0);
        if forgets_misses {
            world.state.health.missed_at = None;
        }
        let concerns = world.concerns();
        if world.owes_work && concerns.is_empty() {
            return Err(format!(
                "work is not done at {}, and nothing says so",
                world.now
            ));
        }
        let is_false =
            |concern: &Concern| matches!(concern, Concern::Missed { .. } | Concern::Failed(_));
        if !world.owes_work && !world.has_unseen_pause && concerns.iter().any(is_false) {
            return Err(format!("all is done, and yet: {concerns:?}"));
        }
    }
    Ok(())
}

#[test]
fn work_that_is_not_done_is_always_listed() {
    let timings = [
        "catch_up: never",
        "catch_up: always",
        "catch_up: 20m\nexpect_ok_within: 2h",
    ]
    .map(timing);
    for seed in 0..1500 {
        let timing = &timings[seed as usize % timings.len()];
        assert_eq!(
            play(&mut Rng::with_seed(seed), timing, false),
            Ok(()),
            "seed {seed}"
        );
    }
}

#[test]
fn the_simulation_notices_a_forgotten_miss() {
    let timing = timing("catch_up: never");
    assert!((0..20).any(|seed| play(&mut Rng::with_seed(seed), &timing, true).is_err()));
}

#[test]
fn sleeping_past_a_deadline_alerts_only_if_nothing_is_caught_up() {
    for (catch_up, alerts) in [("always", &[][..]), ("never", &[NoticeKind::Overdue])] {
        let timing = timing(&format!("catch_up: {catch_up}\nexpect_ok_within: 2h"));
        let mut world = World::new(&timing);
        world.pass(DEADLINE + HOUR * 8 + MINUTE * 30);
        for _ in 0..5 {
            world.look(true);
            world.pass(SECOND * 5);
        }
        let owed: Vec<NoticeKind> = world
            .state
            .health
            .owed
            .iter()
            .map(|notice| notice.kind)
            .collect();
        assert_eq!(owed, alerts, "catch_up: {catch_up}");
    }
}
