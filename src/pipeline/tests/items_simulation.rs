//! Seeded routines with `items`, whose runs overlap, fail, crash and are steered by a person who
//! tells the truth. No key may be delivered twice, and none may be lost.

use super::play::{Play, Started, exited, routine};
use crate::pipeline::approval::Decision;
use crate::pipeline::items::{self, Claim, Fate, ItemStatus, KeyState};
use crate::pipeline::listing::Item;
use crate::pipeline::recover::Departure;
use crate::pipeline::{Change, Event, Halt, RawResult, Record, Role, RunId, Status};
use crate::routine::Routine;
use crate::text::blob::Blob;
use fastrand::Rng;

const ROUTINES: &[&str] = &[
    "items: {from: x}\nkind: exec_agent\nspec: {prompt: x, attempts: 2}\nverify: \
     x\npost_commands: [x, x]",
    "items: {from: x, run: each}\napproval: true\npost_commands: [x, x]",
    "items: {from: x}\npre_commands: x\nskip_prompt_on: pre_failure\npost_commands: [{run: x, \
     confirm: x}]",
];
const KEYS: usize = 6;

struct World<'a> {
    random: Rng,
    routine: &'a Routine,
    /// Each run, with the keys that it claimed. A run's index is its id.
    runs: Vec<(Play, Vec<usize>)>,
    keys: Vec<KeyState>,
    deliveries: [u32; KEYS],
    /// For each key, whether a person has rejected or cancelled its run.
    given_up: [bool; KEYS],
    fate: fn(&Record) -> Fate,
}

impl World<'_> {
    fn slot(&mut self) {
        if self.keys.len() < KEYS {
            self.keys.push(KeyState::NEW);
        }
        let kind = self.routine.items.as_ref().unwrap();
        let free = (0..self.keys.len()).filter(|key| self.keys[*key].status == ItemStatus::New);
        let free: Vec<Item> = free.map(|key| Item::plain(&key.to_string())).collect();
        for share in items::shares(&free, kind.sharing())
            .into_iter()
            .filter(|share| !share.is_empty())
        {
            let mut play = Play::new(self.routine.clone());
            play.apply([Change::Append(Event::Claimed(Claim::of(
                share,
                kind,
                &Default::default(),
            )))]);
            let keys: Vec<usize> = share.iter().map(|item| item.key.parse().unwrap()).collect();
            for key in &keys {
                self.keys[*key] = KeyState {
                    run: Some(self.runs.len() as RunId),
                    ..self.keys[*key].after(Fate::Claimed)
                };
            }
            self.runs.push((play, keys));
        }
    }

    /// Plays one step with a random result. Only the first post command delivers.
    fn work(&mut self, id: usize, step: &Started) {
        let (play, keys) = &mut self.runs[id];
        let (seen, acts) = match (step.intent.role, self.random.u8(..10)) {
            (_, 0) => (None, self.random.bool()),
            (Role::Confirm { .. }, _) => (
                Some(exited(if self.deliveries[keys[0]] == 0 {
                    100
                } else {
                    0
                })),
                false,
            ),
            (_, 1) => (Some(RawResult::Halted(Halt::Cancel)), self.random.bool()),
            (_, 2 | 3) => (Some(exited(7)), false),
            _ => (Some(exited(0)), true),
        };
        if acts && step.intent.id == *"post-1" {
            for key in keys.iter() {
                self.deliveries[*key] += 1;
            }
        }
        match seen {
            Some(seen) => play.observe(step, seen),
            None => play.crash(Departure::Crash),
        }
    }

    fn manual(&mut self, id: usize) {
        let (play, keys) = &mut self.runs[id];
        let still_its = self
            .keys
            .iter()
            .filter(|key| key.run == Some(id as RunId))
            .count();
        let may_go_on = play
            .record
            .journal
            .claim()
            .unwrap()
            .data
            .require_whole(0, still_its)
            .is_ok();
        let _ = match (play.status(), self.random.u8(..8)) {
            (_, 0) => play.cancel(),
            (Status::Waiting, 1) => play.decide(Decision::Reject(None)),
            (Status::Waiting, 2) => play.decide(Decision::Edit(Blob::inline("edited"))),
            (Status::Waiting, 3..6) => play.decide(Decision::Approve),
            (_, 6) if play.record.run.wake_at().is_some() => {
                play.wake();
                Ok(())
            }
            _ if !may_go_on => Ok(()),
            _ if play.record.run.doubt().is_some() => play.resolve(self.deliveries[keys[0]] > 0),
            _ => play.retry(None),
        };
    }

    /// Plays one random event: a slot comes, or one of the runs advances.
    fn turn(&mut self) {
        if self.runs.is_empty() || self.random.u8(..6) == 0 {
            for key in self
                .keys
                .iter_mut()
                .filter(|key| key.status == ItemStatus::SetAside)
            {
                *key = KeyState {
                    run: key.run,
                    ..KeyState::NEW
                };
            }
            return self.slot();
        }
        let id = self.random.usize(..self.runs.len());
        let before = self.runs[id].0.record.run.state.clone();
        match self.runs[id].0.next_step() {
            Some(step) => self.work(id, &step),
            None if self.runs[id].0.record.run.state == before => self.manual(id),
            None => {}
        }
        let play = &self.runs[id].0;
        let is_its = |(_, key): &(usize, &mut KeyState)| {
            key.run == Some(id as RunId) && play.record.run.state != before
        };
        for (place, key) in self.keys.iter_mut().enumerate().filter(is_its) {
            *key = key.after((self.fate)(&play.record));
            self.given_up[place] |= key.status == ItemStatus::Done
                && matches!(play.status(), Status::Rejected | Status::Cancelled);
        }
    }

    fn play_to_the_end(&mut self) -> Result<(), &'static str> {
        for _ in 0..5000 {
            self.turn();
            if self.deliveries.iter().any(|count| *count > 1) {
                return Err("a key was delivered twice");
            }
            if self
                .keys
                .iter()
                .filter(|key| key.status == ItemStatus::Done)
                .count()
                == KEYS
            {
                let is_lost = |key: usize| self.deliveries[key] == 0 && !self.given_up[key];
                return if (0..KEYS).any(is_lost) {
                    Err("a key was lost")
                } else {
                    Ok(())
                };
            }
        }
        Err("a key was never done")
    }
}

fn first_fault(seeds: u64, fate: fn(&Record) -> Fate) -> Option<(u64, &'static str)> {
    let routines: Vec<Routine> = ROUTINES.iter().map(|source| routine(source)).collect();
    (0..seeds).find_map(|seed| {
        let routine = &routines[seed as usize % routines.len()];
        let mut world = World {
            random: Rng::with_seed(seed),
            routine,
            runs: Vec::new(),
            keys: Vec::new(),
            deliveries: [0; KEYS],
            given_up: [false; KEYS],
            fate,
        };
        Some((seed, world.play_to_the_end().err()?))
    })
}

#[test]
fn no_key_is_delivered_twice_and_none_is_lost() {
    assert_eq!(first_fault(1500, items::fate), None);
}

#[test]
fn the_simulation_notices_keys_that_are_freed_too_readily() {
    let frees_after_any_error = |record: &Record| {
        if record.run.status() == Status::Error {
            Fate::Free
        } else {
            items::fate(record)
        }
    };
    assert_eq!(
        first_fault(100, frees_after_any_error).map(|(_, fault)| fault),
        Some("a key was delivered twice")
    );
}
