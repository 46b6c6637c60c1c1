//! How a shared state responds to given messages.

use crate::cluster::protocol::*;
use crate::pipeline::tests::play::routine;
use crate::pipeline::{Status, Trigger};
use crate::routine::Routine;
use crate::text::time::{DAY, HOUR, MINUTE, SECOND};
use jiff::{SignedDuration, Timestamp};

pub struct Desk {
    pub shared_state: SharedState,
    pub now: Timestamp,
    pub routine: Routine,
    digest: &'static str,
    count: i64,
}

pub fn name() -> RoutineName {
    RoutineName::new("project", "job")
}

pub fn terms(routine: &Routine) -> Terms {
    Terms::new(
        &routine.timing,
        "digest".into(),
        routine.pause_after,
        SECOND * 30,
    )
}

impl Desk {
    pub fn new(yaml: &str) -> Self {
        let now = "2027-01-01T00:00:01Z".parse().unwrap();
        let mut desk = Self {
            shared_state: SharedState::new(now),
            now,
            routine: routine(&format!("runs_on: any\ntimezone: Europe/Madrid\n{yaml}")),
            digest: "digest",
            count: 0,
        };
        desk.offer();
        desk
    }

    pub fn tell(&mut self, message: ClusterMessage) -> ClusterAnswer {
        self.shared_state.apply(message, self.now)
    }

    pub fn token(&mut self) -> String {
        self.count += 1;
        self.count.to_string()
    }

    fn offer_at(&mut self, clock: Timestamp) -> ClusterAnswer {
        self.tell(ClusterMessage::Offer(Offer {
            node: "a".into(),
            has_label: true,
            past: LocalPast::default(),
            terms: Terms {
                digest: self.digest.into(),
                ..terms(&self.routine)
            },
            due: due_since(&name(), &self.routine.timing, self.shared_state.mark, clock),
        }))
    }

    fn offer(&mut self) -> ClusterAnswer {
        self.shared_state.pass_time(self.now);
        self.offer_at(self.now)
    }

    fn offer_after(&mut self, time: SignedDuration) {
        self.now += time;
        self.offer();
    }

    pub fn order(&mut self, order: Order) -> ClusterAnswer {
        let token = self.token();
        self.tell(ClusterMessage::Order {
            order,
            token,
            expires: self.now,
        })
    }

    pub fn begin(&mut self, task: TaskId, node: &str) -> Option<CopyId> {
        let nonce = self.token();
        let begin = ClusterMessage::Begin {
            task,
            node: node.into(),
            nonce: nonce.clone(),
            digest: "digest".into(),
        };
        let ClusterAnswer::StartGrant(grant) = self.tell(begin) else {
            return None;
        };
        Some(CopyId {
            key: grant.key,
            node: node.into(),
            nonce,
            run: self.count,
            is_holder: false,
            trigger: grant.trigger,
            slot: grant.slot,
            version: 0,
        })
    }

    fn run_task(&self) -> TaskId {
        let tasks = self.shared_state.tasks(self.now);
        tasks
            .iter()
            .rfind(|task| !matches!(task.duty, Duty::Alert(_)))
            .unwrap()
            .id
    }

    fn take(&mut self) -> CopyId {
        self.begin(self.run_task(), "a").unwrap()
    }

    fn ask_permit(&mut self, claim: &mut CopyId, occasion: Occasion) -> Result<(), Denial> {
        claim.version += 1;
        match self.tell(ClusterMessage::AskPermit {
            claim: claim.clone(),
            occasion,
        }) {
            ClusterAnswer::Denied(denial) => return Err(denial),
            _ => claim.is_holder = true,
        }
        Ok(())
    }

    fn report(&mut self, claim: &mut CopyId, progress: CopyProgress) {
        claim.version += 1;
        let claim = claim.clone();
        self.tell(ClusterMessage::Report(CopyReport {
            claim,
            progress,
            pre_digest: None,
            alerted_at: None,
        }));
    }

    fn run_to(&mut self, progress: CopyProgress) -> CopyId {
        let mut claim = self.take();
        self.ask_permit(&mut claim, Occasion::RestOrEnd).unwrap();
        self.report(&mut claim, progress);
        claim
    }

    fn lose(&mut self) {
        self.shared_state
            .task_ended(self.run_task(), TaskEnd::Lost, self.now);
    }

    fn statuses(&self) -> String {
        let words = self
            .shared_state
            .runs
            .iter()
            .map(|run| run.status().as_str());
        Vec::from_iter(words).join(" ")
    }

    fn alerts(&mut self) -> Vec<AlertCause> {
        self.shared_state.pass_time(self.now);
        let mut causes = Vec::new();
        for task in self.shared_state.tasks(self.now) {
            for token in [self.token(), self.token()] {
                if let ClusterAnswer::Alert(alert) = self.tell(ClusterMessage::TakeAlert {
                    task: task.id,
                    token,
                }) {
                    causes.push(alert.cause);
                }
            }
        }
        causes
    }

    fn waiting(&self) -> CopyProgress {
        CopyProgress::Resting {
            status: Status::Waiting,
            until: self.now + DAY,
            blocks_later_runs: false,
        }
    }
}

#[test]
fn a_shared_state_takes_the_slots_of_debians_calendar() {
    for (schedule, from, slots) in [
        (
            "0 9 13 * 5",
            "2027-01-07T00:00Z",
            ["2027-01-08T08:00:00Z", "2027-01-13T08:00:00Z"],
        ),
        (
            "30 2 * * *",
            "2027-03-27T12:00Z",
            ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"],
        ),
        (
            "30 2 * * *",
            "2027-10-30T12:00Z",
            ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"],
        ),
        (
            "0 9 * * 5#2",
            "2027-01-01T12:00Z",
            ["2027-01-08T08:00:00Z", "2027-02-12T08:00:00Z"],
        ),
        (
            "0 9 L * *",
            "2027-01-01T12:00Z",
            ["2027-01-31T08:00:00Z", "2027-02-28T08:00:00Z"],
        ),
        (
            "15 30 9 * * *",
            "2027-01-01T12:00Z",
            ["2027-01-02T08:30:15Z", "2027-01-03T08:30:15Z"],
        ),
        (
            "every:7h",
            "2027-01-01T00:03Z",
            ["2027-01-01T04:00:00Z", "2027-01-01T11:00:00Z"],
        ),
    ] {
        let mut desk = Desk::new(&format!("schedule: '{schedule}'"));
        desk.now = from.parse().unwrap();
        desk.shared_state = SharedState::new(desk.now);
        while desk.shared_state.runs.len() < 2 {
            desk.offer_after(MINUTE * 20);
        }
        let taken = desk
            .shared_state
            .runs
            .iter()
            .map(|run| run.slot.unwrap().to_string());
        assert_eq!(Vec::from_iter(taken), slots, "{schedule}");
    }
}

#[test]
fn later_slots_follow_overlap_and_catch_up() {
    for (yaml, gaps, statuses) in [
        ("overlap: skip", [HOUR, HOUR], "running skipped skipped"),
        ("overlap: queue", [HOUR, HOUR], "running queued skipped"),
        (
            "overlap: queue",
            [HOUR * 3, SECOND],
            "running missed queued",
        ),
        ("catch_up: never", [MINUTE * 90, SECOND], "running missed"),
    ] {
        let mut desk = Desk::new(&format!("schedule: every:1h\n{yaml}"));
        desk.offer_after(HOUR);
        desk.take();
        for gap in gaps {
            desk.offer_after(gap);
        }
        assert_eq!(desk.statuses(), statuses, "{yaml}");
    }
}

#[test]
fn a_slot_that_nobody_took_gives_way_and_a_past_once_is_missed() {
    let mut desk = Desk::new("schedule: every:1h");
    desk.offer_after(HOUR);
    desk.offer_after(HOUR);
    assert_eq!(desk.statuses(), "missed queued");
    assert_eq!(
        Desk::new("schedule: once:2026-01-01T00:00Z").statuses(),
        "missed"
    );
}

#[test]
fn a_pause_or_a_time_of_being_disabled_catches_nothing_up() {
    for (off, on) in [
        (Order::Disable, Order::Enable),
        (Order::Pause { until: None }, Order::Resume),
    ] {
        let mut desk = Desk::new("schedule: every:1h\nexpect_ok_within: 2h");
        desk.order(off);
        desk.offer_after(HOUR);
        desk.now += HOUR * 5;
        desk.order(on);
        desk.offer_after(SECOND);
        assert_eq!((desk.statuses(), desk.alerts()), (String::new(), vec![]));
        desk.offer_after(HOUR);
        assert_eq!(desk.statuses(), "queued");
    }
}

#[test]
fn a_clock_that_is_ahead_or_another_calendar_moves_no_mark() {
    let mut desk = Desk::new("schedule: every:1h");
    let mark = desk.shared_state.mark;
    assert_eq!(
        desk.offer_at(desk.now + DAY),
        ClusterAnswer::Denied(Denial::ClockAhead)
    );
    desk.routine = routine("runs_on: any\ntimezone: UTC\nschedule: every:1m");
    desk.digest = "edited";
    desk.now += MINUTE * 5;
    assert_eq!(desk.offer(), ClusterAnswer::Denied(Denial::OtherCalendar));
    assert_eq!(
        (desk.shared_state.mark, desk.alerts()),
        (mark, vec![AlertCause::NewCalendar])
    );
    desk.order(Order::Adopt(terms(&desk.routine)));
    desk.offer_after(MINUTE);
    assert_eq!(desk.statuses(), "queued");
}

#[test]
fn a_run_on_the_old_calendar_is_no_recovery_from_a_new_one() {
    let mut desk = Desk::new("schedule: every:1h");
    desk.offer_after(HOUR);
    let mut claim = desk.take();
    desk.routine = routine("runs_on: any\ntimezone: UTC\nschedule: every:1m");
    desk.digest = "edited";
    desk.offer();
    assert_eq!(desk.alerts(), [AlertCause::NewCalendar]);
    desk.ask_permit(&mut claim, Occasion::RestOrEnd).unwrap();
    desk.report(&mut claim, CopyProgress::Ended(Status::Ok));
    assert!(!desk.alerts().contains(&AlertCause::Recovered));
}

#[test]
fn the_task_after_a_loss_is_replaced_once_if_no_machine_begins_it() {
    let mut desk = Desk::new("schedule: every:1h");
    desk.offer_after(HOUR);
    desk.take();
    desk.lose();
    let mut tasks = vec![desk.run_task()];
    for wait in [REISSUE_AFTER - SECOND, SECOND, REISSUE_AFTER] {
        desk.now += wait;
        desk.shared_state.pass_time(desk.now);
        tasks.push(desk.run_task());
    }
    assert!(
        tasks[0] == tasks[1] && tasks[1] != tasks[2] && tasks[2] == tasks[3],
        "{tasks:?}"
    );
    assert!(desk.begin(tasks[0], "frozen").is_none() && desk.begin(tasks[2], "b").is_some());
}

#[test]
fn a_lost_holder_is_unknown_until_it_reports_or_is_released() {
    for is_released in [false, true] {
        let mut desk = Desk::new("schedule: every:1h");
        desk.offer_after(HOUR);
        let mut stale = desk.take();
        desk.lose();
        let mut holder = desk.take();
        assert_eq!(
            desk.ask_permit(&mut stale, Occasion::RestOrEnd),
            Err(Denial::Moved)
        );
        desk.ask_permit(&mut holder, Occasion::Effect("post-1".into()))
            .unwrap();
        desk.lose();
        assert_eq!(
            (&*desk.statuses(), desk.alerts()),
            ("unknown", vec![AlertCause::HolderLost])
        );
        if is_released {
            desk.order(Order::Release {
                key: holder.key.clone(),
                rerun: false,
            });
            // The run stays refused even after it is pruned from the shared state.
            for _ in 0..30 {
                desk.offer_after(HOUR);
                desk.run_to(CopyProgress::Ended(Status::Ok));
            }
            assert_eq!(
                desk.ask_permit(&mut holder, Occasion::Resume),
                Err(Denial::Shut)
            );
        } else {
            desk.report(&mut holder, CopyProgress::Ended(Status::Ok));
            assert_eq!(
                (&*desk.statuses(), desk.alerts()),
                ("ok", vec![AlertCause::Recovered])
            );
        }
    }
}

#[test]
fn a_run_that_kills_every_machine_ends_and_alerts() {
    let mut desk = Desk::new("schedule: every:1h");
    desk.offer_after(HOUR);
    for _ in 0..5 {
        desk.take();
        desk.lose();
    }
    assert_eq!(
        (&*desk.statuses(), desk.alerts()),
        ("error", vec![AlertCause::KeptDying])
    );
}

#[test]
fn failures_stop_it_and_silence_alerts_once() {
    let mut desk = Desk::new("schedule: every:1h\npause_after: 2");
    for _ in 0..2 {
        desk.offer_after(HOUR);
        desk.run_to(CopyProgress::Ended(Status::Error));
    }
    desk.offer_after(HOUR);
    assert_eq!(
        (&*desk.statuses(), desk.alerts()),
        ("error error", vec![AlertCause::Stopped])
    );

    let mut desk = Desk::new("expect_ok_within: 2h");
    assert_eq!(
        desk.shared_state.wake_at(desk.now),
        Some(desk.now + HOUR * 2)
    );
    desk.now += HOUR * 2;
    assert_eq!(desk.alerts(), [AlertCause::Overdue]);
    desk.now += DAY;
    assert_eq!(desk.alerts(), []);
}

#[test]
fn a_newer_draft_shuts_an_older_and_a_waking_run_waits_its_turn() {
    let mut desk = Desk::new("schedule: every:1h");
    desk.offer_after(HOUR);
    let mut older = desk.run_to(desk.waiting());
    desk.offer_after(HOUR);
    let mut newer = desk.take();
    assert_eq!(
        desk.ask_permit(&mut older, Occasion::Resume),
        Err(Denial::Busy)
    );
    desk.ask_permit(&mut newer, Occasion::RestOrEnd).unwrap();
    desk.report(&mut newer, desk.waiting());
    assert_eq!(
        desk.ask_permit(&mut older, Occasion::Resume),
        Err(Denial::Shut)
    );
    assert_eq!(desk.statuses(), "cancelled waiting");
}

#[test]
fn an_order_that_is_repeated_or_late_starts_nothing() {
    let mut desk = Desk::new("");
    let order = |token: &str, expires| ClusterMessage::Order {
        order: Order::Run {
            digest: "digest".into(),
        },
        token: token.into(),
        expires,
    };
    let first = order("first", desk.now + MINUTE);
    let answer = desk.tell(first.clone());
    assert_eq!(
        desk.run_to(CopyProgress::Ended(Status::Ok)).trigger,
        Trigger::Manual
    );
    assert_eq!(desk.tell(first), answer);
    assert_eq!(
        desk.tell(order("late", desk.now - SECOND)),
        ClusterAnswer::Denied(Denial::Expired)
    );
    assert_eq!(desk.statuses(), "ok");
}

#[test]
fn a_routine_that_no_machine_had_owes_nothing_and_runs_nothing_old() {
    let mut desk = Desk::new("schedule: every:1h");
    desk.order(Order::Run {
        digest: "digest".into(),
    });
    desk.tell(ClusterMessage::Withdraw { node: "a".into() });
    desk.routine = routine("runs_on: any\ntimezone: UTC\nschedule: every:2h");
    desk.offer_after(HOUR * 5);
    assert_eq!(desk.statuses(), "cancelled");
    desk.offer_after(HOUR);
    assert_eq!(desk.statuses(), "cancelled queued");
}

#[test]
fn what_machines_did_by_themselves_still_counts() {
    let off = LocalPast {
        switch: Some(false),
        ..LocalPast::default()
    };
    let paused = LocalPast {
        paused_until: Some(Timestamp::MAX),
        ..LocalPast::default()
    };
    let has_run = LocalPast {
        last_slot: "2027-01-01T01:00Z".parse().ok(),
        ..LocalPast::default()
    };
    for (pasts, statuses) in [
        ([off, off], ""),
        ([off, LocalPast::default()], "queued"),
        ([LocalPast::default(), paused], ""),
        ([has_run, LocalPast::default()], ""),
    ] {
        let mut desk = Desk::new("schedule: every:1h");
        desk.shared_state = SharedState::new(desk.now);
        for gap in [SECOND, HOUR] {
            desk.now += gap;
            for (node, past) in ["a", "b"].into_iter().zip(pasts) {
                let due = due_since(
                    &name(),
                    &desk.routine.timing,
                    desk.shared_state.mark,
                    desk.now,
                );
                let terms = terms(&desk.routine);
                desk.tell(ClusterMessage::Offer(Offer {
                    node: node.into(),
                    has_label: true,
                    terms,
                    past,
                    due,
                }));
            }
        }
        assert_eq!(desk.statuses(), statuses, "{pasts:?}");
    }
}
