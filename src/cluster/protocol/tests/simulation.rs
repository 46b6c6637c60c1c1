//! Seeded histories of three machines and a shared state, with lost answers, late messages, crashes
//! and machines that are wrongly taken for lost.

use super::tables::{Desk, name, terms};
use crate::cluster::protocol::*;
use crate::pipeline::Status;
use crate::text::time::SECOND;
use fastrand::Rng;
use jiff::Timestamp;
use std::collections::HashMap;

const NODES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, PartialEq)]
enum Next {
    Resume,
    Deliver,
    RestOrEnd,
    Report,
    Nothing,
}

/// One machine's copy of a run, which delivers once and ends.
struct LocalCopy {
    claim: CopyId,
    next: Next,
    has_delivered: bool,
}

struct World {
    desk: Desk,
    random: Rng,
    asks_for_permits: bool,
    /// The number of writes by all machines together. It supplies `CopyId::version`.
    writes: i64,
    /// Whether faults are still being injected.
    is_stormy: bool,
    marks: [Timestamp; 3],
    copies: Vec<LocalCopy>,
    /// Every message sent so far. Any of them may arrive again, at any time.
    sent: Vec<ClusterMessage>,
    tasks: Vec<ClusterTask>,
    deliveries: HashMap<String, u32>,
}

impl World {
    /// Sends a message. Returns `None` if it or its answer is lost.
    fn send(&mut self, message: ClusterMessage) -> Option<ClusterAnswer> {
        self.sent.push(message.clone());
        let fate = if self.is_stormy {
            self.random.u8(..8)
        } else {
            7
        };
        let answer = (fate > 0).then(|| self.desk.tell(message));
        if fate > 1 { answer } else { None }
    }

    fn offer(&mut self, node: usize) {
        let timing = &self.desk.routine.timing;
        let offer = Offer {
            node: NODES[node].into(),
            has_label: true,
            past: LocalPast::default(),
            terms: terms(&self.desk.routine),
            due: due_since(&name(), timing, self.marks[node], self.desk.now),
        };
        let idle = self.desk.shared_state.answer_if_idle(&offer);
        if let Some(ClusterAnswer::Mark(mark)) =
            idle.or_else(|| self.send(ClusterMessage::Offer(offer)))
        {
            self.marks[node] = mark;
        }
    }

    fn begin(&mut self, task: TaskId) {
        let node = NODES[self.random.usize(..3)];
        let begun = self.desk.begin(task, node);
        self.copies.extend(begun.map(|claim| LocalCopy {
            claim,
            next: Next::Deliver,
            has_delivered: false,
        }));
    }

    fn advance(&mut self, index: usize) {
        let copy = &mut self.copies[index];
        self.writes += 1;
        copy.claim.version = self.writes;
        let (claim, next) = (copy.claim.clone(), copy.next);
        let occasion = match next {
            Next::Nothing => return,
            Next::Resume => Occasion::Resume,
            Next::Deliver => Occasion::Effect("post-1".into()),
            Next::RestOrEnd => Occasion::RestOrEnd,
            Next::Report => {
                let progress = CopyProgress::Ended(Status::Ok);
                let report = CopyReport {
                    claim,
                    progress,
                    pre_digest: None,
                    alerted_at: None,
                };
                if self.send(ClusterMessage::Report(report)).is_some() {
                    self.copies[index].next = Next::Nothing;
                }
                return;
            }
        };
        let answer = self.send(ClusterMessage::AskPermit { claim, occasion });
        let copy = &mut self.copies[index];
        match answer {
            None | Some(ClusterAnswer::Denied(Denial::Busy)) => return,
            Some(ClusterAnswer::Denied(_)) if self.asks_for_permits => {
                return copy.next = Next::Nothing;
            }
            Some(_) => copy.claim.is_holder = true,
        }
        if next == Next::Deliver {
            copy.has_delivered = true;
            *self.deliveries.entry(copy.claim.key.clone()).or_default() += 1;
        }
        copy.next = match next {
            Next::RestOrEnd => Next::Report,
            _ if copy.has_delivered => Next::RestOrEnd,
            _ => Next::Deliver,
        };
    }

    fn storm(&mut self) {
        let random = &mut self.random;
        let task = random
            .choice(self.tasks.iter().rev().take(3))
            .map(|task| task.id);
        let live = self
            .copies
            .iter()
            .enumerate()
            .filter(|(_, copy)| copy.next != Next::Nothing);
        let copy = random.choice(Vec::from_iter(live.map(|(index, _)| index)));
        match (random.u8(..12), task, copy) {
            (0, ..) => self.desk.now += SECOND * random.i32(1..90),
            (1..=2, ..) => {
                let node = random.usize(..3);
                self.offer(node)
            }
            (3..=4, Some(task), _) => self.begin(task),
            (5, Some(task), _) => {
                let end = [TaskEnd::Lost, TaskEnd::HandedBack, TaskEnd::Done][random.usize(..3)];
                self.desk.shared_state.task_ended(task, end, self.desk.now);
            }
            (6, _, Some(copy)) if self.copies[copy].next != Next::Report => {
                self.copies[copy].next = Next::Resume
            }
            (7, ..) => {
                if let Some(late) = random.choice(&self.sent) {
                    self.desk.tell(late.clone());
                }
            }
            (_, _, Some(copy)) => self.advance(copy),
            _ => {}
        }
        self.tasks
            .extend(self.desk.shared_state.tasks(self.desk.now));
    }

    /// Stops the faults, and lets machines take every task and finish every run.
    fn calm(&mut self) {
        self.is_stormy = false;
        for _ in 0..40 {
            self.desk.now += SECOND * 40;
            for task in self.desk.shared_state.tasks(self.desk.now) {
                self.begin(task.id);
            }
            for index in 0..self.copies.len() {
                self.advance(index);
            }
        }
    }

    fn check(&self) -> Result<(), String> {
        if self.deliveries.values().any(|count| *count > 1) {
            return Err("a slot was delivered twice".into());
        }
        for run in &self.desk.shared_state.runs {
            if run.is_open() {
                return Err(format!("a run was never settled: {run:?}"));
            }
            if (run.status() == Status::Ok) != self.deliveries.contains_key(&run.key) {
                return Err(format!("a status is not what happened: {run:?}"));
            }
        }
        Ok(())
    }
}

/// Plays one seeded history, and returns the number of deliveries.
fn play(seed: u64, asks_for_permits: bool) -> Result<usize, String> {
    let overlap = ["skip", "queue"][seed as usize % 2];
    let desk = Desk::new(&format!("schedule: every:1m\noverlap: {overlap}"));
    let mut world = World {
        marks: [desk.shared_state.mark; 3],
        desk,
        random: Rng::with_seed(seed),
        asks_for_permits,
        writes: 0,
        is_stormy: true,
        copies: Vec::new(),
        sent: Vec::new(),
        tasks: Vec::new(),
        deliveries: HashMap::new(),
    };
    for _ in 0..400 {
        world.storm();
    }
    world.calm();
    world.check().map(|()| world.deliveries.len())
}

#[test]
fn no_slot_is_delivered_twice_and_every_status_comes_true() {
    let delivered =
        (0..1000).map(|seed| play(seed, true).unwrap_or_else(|why| panic!("seed {seed}: {why}")));
    assert!(delivered.sum::<usize>() > 3000);
}

#[test]
fn copies_that_ask_for_no_permit_do_deliver_twice() {
    assert!((0..50).any(|seed| play(seed, false) == Err("a slot was delivered twice".into())));
}
