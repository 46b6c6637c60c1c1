//! Seeded runs in a world where steps fail, hang and lose answers, runners die, and a person
//! retries, resolves, cancels, edits and changes the file. The person always tells the truth.

use super::play::{Play, Started, exited, routine};
use crate::pipeline::approval::Decision;
use crate::pipeline::outbox::merge_with_earlier_parts;
use crate::pipeline::recover::Departure;
use crate::pipeline::*;
use crate::routine::{Command, Routine};
use crate::text::blob::Blob;
use crate::text::time::SECOND;
use fastrand::Rng;
use std::collections::HashSet;

/// A post command `careful` acts only if `APX_STATUS` is `ok`; the others act on any draft.
/// `CHECK` is what `retry --current` finds changed.
const ROUTINES: &[&str] = &[
    "kind: shell\nspec: {command: x}\npre_commands: [CHECK, x]\npost_commands: [x, {run: x, \
     confirm: x}, {run: x, delay: 1m}]",
    "kind: exec_agent\nspec: {prompt: x, attempts: 2}\nverify: CHECK\npost_commands: [{run: x, \
     confirm: x, retries: 2}, x, apx telegram send -]",
    "kind: exec_agent\nspec: {prompt: x}\non_failure: x\npost_commands: [{run: x, when: ok}, \
     {run: careful, when: always}, {run: x, when: always}]",
    "kind: exec_agent\nspec: {prompt: x, attempts: 3}\nverify: CHECK\npost_commands: [x, {run: x, \
     when: always, confirm: x, retries: 1}]",
    "verify: CHECK\napproval: {notify: x}\npost_commands: [x, {run: apx telegram send -, when: \
     always}, {run: careful, when: always}]",
    "kind: telegram\nspec: {text: x}\npost_commands: [careful, apx telegram send -]",
];
/// The number of parts in each message.
const PARTS: u32 = 3;

struct World {
    random: Rng,
    play: Play,
    remedy: Remedy,
    /// The steps that have had their effect, and the parts that have arrived.
    happened: HashSet<String>,
    /// The attempts that had an effect.
    acted: HashSet<Seq>,
    /// The digest of each draft that went anywhere.
    delivered: HashSet<String>,
    /// The person lies: a step in doubt is always said not to have happened.
    is_careless: bool,
}

type Checked = Result<(), String>;

fn require(holds: bool, otherwise: &str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl World {
    fn post(&self, id: &str) -> Option<&Command> {
        self.play
            .routine
            .post_commands
            .iter()
            .find(|post| post.id == *id)
    }

    /// Whether the step would deliver something, given what it was given.
    fn would_act(&self, step: &Started) -> bool {
        match step.intent.role {
            Role::Handler => step.intent.effect != Effect::None,
            Role::Post(given) => {
                let holds_back =
                    given.run_failed && step.intent.command.as_deref() == Some("careful");
                given.draft.is_some() && !holds_back
            }
            _ => false,
        }
    }

    fn happen(&mut self, step: &Started, effect: String) -> Checked {
        self.acted.insert(step.seq);
        if let Some(draft) = &step.inputs.draft {
            let journal = &self.play.record.journal;
            let answer = journal
                .last_question()
                .and_then(|asked| journal.answer(asked.seq));
            let is_approved = matches!(answer, Some(ApprovalAnswer::Approved { .. }));
            require(
                self.play.routine.approval.is_none() || is_approved,
                "delivered unapproved",
            )?;
            self.delivered.insert(draft.blob.sha256.clone());
            require(self.delivered.len() == 1, "two drafts were delivered")?;
        }
        require(self.happened.insert(effect), "an effect was repeated")
    }

    /// Plays a command with a random result. `None` means that the runner dies.
    fn run_command(&mut self, step: &Started) -> Result<Option<RawResult>, String> {
        let has_confirm = self
            .post(&step.intent.id.to_string())
            .is_some_and(|post| post.confirm.is_some());
        let is_delivery = step.intent.effect == Effect::Delivery;
        let maybe = self.random.bool();
        let (seen, acts) = match self.random.u8(..16) {
            0 => (None, maybe),
            1 => (Some(RawResult::Halted(Halt::Cancel)), maybe),
            2 => (
                Some(RawResult::TimedOut { limit: SECOND }),
                maybe && is_delivery,
            ),
            // Only a command with a `confirm` may exit with the wrong code.
            3 | 4 => (Some(exited(7)), maybe && has_confirm),
            5 => (Some(exited(0)), !has_confirm),
            _ => (Some(exited(0)), true),
        };
        if acts && self.would_act(step) {
            self.happen(step, step.intent.id.to_string())?;
        }
        Ok(seen)
    }

    fn run_confirm(&mut self, step: &Started) -> Option<RawResult> {
        let has_happened = self
            .happened
            .contains(&step.intent.id.without_confirm().to_string());
        match self.random.u8(..10) {
            0 => None,
            // A failed look-up exits with 1 or 2, whether or not the effect happened.
            1 => Some(exited(self.random.i32(1..=2))),
            _ => Some(exited(if has_happened { 0 } else { 100 })),
        }
    }

    /// Plays a send of all parts. In half of the runs, the service ignores a repeated key.
    fn send(&mut self, step: &Started) -> Result<Option<RawResult>, String> {
        let fresh = |number| Part {
            message: step.intent.id.to_string(),
            number,
            total: PARTS,
            attempt: step.seq,
            destination: String::new(),
            status: PartStatus::NotSent,
            detail: PartDetail::default(),
        };
        if self.random.u8(..16) == 0 {
            return Ok(None);
        }
        let mut parts =
            merge_with_earlier_parts(&self.play.record.parts, (1..=PARTS).map(fresh).collect())
                .unwrap();
        let mut seen = Some(exited(0));
        for part in &mut parts {
            if let Some(stop) = self.send_part(step, part)? {
                seen = stop;
                break;
            }
        }
        self.play
            .record
            .parts
            .retain(|old| step.intent.id != *old.message);
        self.play.record.parts.extend(parts);
        Ok(seen)
    }

    /// Plays the send of one part. Returns how the step ends, if it ends here.
    fn send_part(
        &mut self,
        step: &Started,
        part: &mut Part,
    ) -> Result<Option<Option<RawResult>>, String> {
        let from = part.status;
        match part.plan(&self.remedy, self.play.now) {
            PartPlan::AlreadySent => return Ok(None),
            PartPlan::InDoubt | PartPlan::ReadBack => return Ok(Some(Some(exited(3)))),
            PartPlan::Send if self.random.u8(..16) == 0 => return Ok(Some(None)),
            PartPlan::Send => part.advance(PartProgress::Begins {
                from,
                first_try: Try {
                    at: self.play.now,
                    login: self.remedy.login(),
                },
            }),
        };
        let (stop, arrives) = match self.random.u8(..16) {
            1 => (Some(None), self.random.bool()),
            // The answer is lost and the step still exits with 0, as with `|| true`.
            2 => (Some(Some(exited(0))), self.random.bool()),
            3 if from == PartStatus::NotSent => {
                part.advance(PartProgress::DidNotArrive("refused".into()));
                (Some(Some(exited(1))), false)
            }
            _ => {
                part.advance(PartProgress::Arrived {
                    receipt: None,
                    destination: String::new(),
                    note: None,
                });
                (None, true)
            }
        };
        let is_known_by_its_key = self.remedy != Remedy::None
            && from == PartStatus::Unknown
            && self.happened.contains(&name_of(part));
        if arrives && !is_known_by_its_key {
            self.happen(step, name_of(part))?;
        }
        Ok(stop)
    }

    fn run_step(&mut self, step: &Started) -> Checked {
        let seen = match step.intent.role {
            Role::Confirm { .. } => self.run_confirm(step),
            _ if step.intent.only_sends && self.would_act(step) => self.send(step)?,
            _ => self.run_command(step)?,
        };
        match seen {
            Some(seen) => self.play.observe(step, seen),
            None => {
                let departures = [
                    Departure::Crash,
                    Departure::CrashThenResumed,
                    Departure::Shutdown,
                ];
                self.play.crash(self.random.choice(departures).unwrap());
            }
        }
        Ok(())
    }

    /// The true answer to a doubt, as a person who checks would find it.
    fn is_done(&self, doubt: Doubt) -> bool {
        let Record { journal, parts, .. } = &self.play.record;
        let intent = &journal.attempt(doubt.attempt).unwrap().data.intent;
        let lost =
            |part: &&Part| part.attempt == doubt.attempt && part.status == PartStatus::Unknown;
        match parts.iter().find(lost) {
            Some(part) => self.happened.contains(&name_of(part)),
            None => self.has_delivered(&intent.id.to_string()),
        }
    }

    fn has_delivered(&self, id: &str) -> bool {
        let has_arrived = |number| self.happened.contains(&format!("{id}/{number}"));
        self.happened.contains(id) || (1..=PARTS).all(has_arrived)
    }

    /// Plays a random command of a person. A refusal changes nothing, and a later turn tries again.
    fn manual(&mut self, versions: &[Routine; 2]) {
        let run = &self.play.record.run;
        let rests = run.wake_at().is_some();
        let _ = match (run.doubt(), run.status(), self.random.u8(..10)) {
            (_, _, 0) => self.play.cancel(),
            (_, _, 1) => self.play.retry(self.random.choice(versions).cloned()),
            (_, _, 2) => self.play.retry(None),
            (_, Status::Waiting, 3) => self.play.decide(Decision::Reject(None)),
            (_, Status::Waiting, 4 | 5) => self.play.decide(Decision::Edit(Blob::inline(
                self.random.u64(..).to_string(),
            ))),
            (_, Status::Waiting, 6..9) => self.play.decide(Decision::Approve),
            (Some(doubt), _, 3..7) => self.play.resolve(!self.is_careless && self.is_done(doubt)),
            _ if rests => {
                self.play.wake();
                Ok(())
            }
            _ => self.play.retry(None),
        };
    }

    fn play_to_the_end(&mut self, versions: &[Routine; 2]) -> Checked {
        for _ in 0..3000 {
            match self.play.next_step() {
                Some(step) => self.run_step(&step)?,
                None if self.play.status() == Status::Ok => {
                    let mut posts = self.play.routine.post_commands.iter();
                    return require(
                        posts.all(|post| self.has_delivered(&post.id.to_string())),
                        "ok with work not done",
                    );
                }
                None => self.manual(versions),
            }
        }
        Err("the run never ended".into())
    }
}

fn name_of(part: &Part) -> String {
    format!("{}/{}", part.message, part.number)
}

fn faults(seeds: u64, is_careless: bool) -> impl Iterator<Item = String> {
    let both = |source: &&str| ["x", "y"].map(|check| routine(&source.replace("CHECK", check)));
    let routines: Vec<[Routine; 2]> = ROUTINES.iter().map(both).collect();
    (0..seeds).filter_map(move |seed| {
        let versions = &routines[seed as usize % routines.len()];
        let mut world = World {
            random: Rng::with_seed(seed),
            play: Play::new(versions[0].clone()),
            remedy: match seed as usize / routines.len() % 2 {
                0 => Remedy::None,
                _ => Remedy::SameKey {
                    within: SECOND * 5,
                    login: String::new(),
                },
            },
            happened: HashSet::new(),
            acted: HashSet::new(),
            delivered: HashSet::new(),
            is_careless,
        };
        let fault = world.play_to_the_end(versions).err()?;
        let word = |entry: &Entry| {
            let Heading { id, status, .. } = entry.data.heading();
            let mark = if world.acted.contains(&entry.seq) {
                "!"
            } else {
                ""
            };
            format!("{id}:{status}{mark}")
        };
        let history: Vec<String> = world
            .play
            .record
            .journal
            .entries()
            .iter()
            .map(word)
            .take(60)
            .collect();
        Some(format!("seed {seed}: {fault}: {}", history.join(" ")))
    })
}

#[test]
fn no_effect_happens_twice_and_no_run_is_ok_with_work_not_done() {
    assert_eq!(faults(6000, false).next(), None);
}

#[test]
fn the_simulation_notices_a_repeat() {
    assert!(faults(100, true).any(|fault| fault.contains("an effect was repeated")));
}
