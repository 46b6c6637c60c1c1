//! Turns a shared state into facts, so that a shared routine's problems are decided like any other
//! routine's.

use super::{Fit, Offer, SharedPhase, SharedRun, SharedState};
use crate::pipeline::admit::{LATE_FOR_A_PLACE, SLOT_WAS_MISSED};
use crate::pipeline::problem::{
    Fact, Problem, ProblemKind, Problems, RunFact, Standing, Subject, decide,
};
use crate::pipeline::{RunId, Status};
use crate::text;
use jiff::Timestamp;

pub struct SharedProblem<'a> {
    pub kind: ProblemKind,
    pub subject: Subject,
    /// This is empty for a run that failed or waits, because the shared state holds no error text.
    pub cause: String,
    pub run: Option<&'a SharedRun>,
}

impl SharedState {
    /// Returns the open problems, as far as the recent runs in the shared state show them.
    pub fn problems(&self, now: Timestamp) -> Vec<SharedProblem<'_>> {
        let mut places: Vec<usize> = (0..self.runs.len()).collect();
        places.sort_by_key(|place| self.runs[*place].ended_at());
        let mut open = Problems::new();
        let of_runs = places.into_iter().map(|place| self.fact_of_run(place));
        for fact in of_runs.chain(self.conditions(now)) {
            decide(&mut open, &fact, now);
        }
        let is_listed = |problem: &Problem| {
            self.is_enabled() || matches!(problem.kind, ProblemKind::Unknown | ProblemKind::Waiting)
        };
        let with_run = |problem: Problem| SharedProblem {
            run: problem.run.and_then(|place| self.runs.get(place as usize)),
            kind: problem.kind,
            subject: problem.subject,
            cause: problem.cause,
        };
        open.into_values().filter(is_listed).map(with_run).collect()
    }

    /// Whether a slot may be missed or late once this offer has been taken.
    pub fn may_miss_slots(&self, offer: &Offer) -> bool {
        let passes_slots = offer.due.as_ref().is_some_and(|due| due.passed.is_some());
        let has_one_queued = self.runs.iter().any(|run| run.phase == SharedPhase::Queued);
        passes_slots || has_one_queued || self.health.missed_at.is_some()
    }

    /// Returns the fact that closes a machine's stored problem, if the shared state shows that it
    /// is over.
    pub fn closes(&self, problem: &Problem, now: Timestamp) -> Option<Fact> {
        let subject = problem.subject.clone();
        let own_run = self.runs.iter().find(|run| {
            let carrier = run.carrier.as_ref();
            carrier.is_some_and(|carrier| {
                Some(&carrier.node) == problem.node.as_ref() && carrier.run == problem.run
            })
        });
        // Order matters: the first arm lapses a disabled routine's problems, and the guarded
        // `Shared` arm keeps a problem open while the shared state still has it.
        match subject {
            Subject::Work(_) | Subject::Draft(_) | Subject::Shared(_) if !self.is_enabled() => {
                Some(Fact::Lapsed(subject))
            }
            Subject::Work(_) | Subject::Draft(_) => {
                let failed_at = match own_run {
                    Some(run) => run.ended_at()?,
                    None => problem.updated_at,
                };
                self.has_cured(problem, failed_at, now)
                    .then_some(Fact::Fixed(subject))
            }
            Subject::Shared(kind) if self.has_problem_of_kind(kind, now) => None,
            Subject::Shared(ProblemKind::Paused) => Some(Fact::Lapsed(subject)),
            Subject::Shared(_) => Some(Fact::Fixed(subject)),
            Subject::Run(_) if problem.kind == ProblemKind::Waiting => own_run
                .is_some_and(|run| self.is_revoked(&run.key))
                .then_some(Fact::Lapsed(subject)),
            _ => None,
        }
    }

    fn has_problem_of_kind(&self, kind: ProblemKind, now: Timestamp) -> bool {
        if kind == ProblemKind::Cluster {
            let mut members = self.members.values();
            return members.any(|member| member.fit == Fit::OtherCalendar);
        }
        self.problems(now).iter().any(|found| found.kind == kind)
    }

    fn has_cured(&self, problem: &Problem, failed_at: Timestamp, now: Timestamp) -> bool {
        let alone = Problem {
            run: None,
            ..problem.clone()
        };
        let mut open = Problems::from([(problem.subject.clone(), alone)]);
        for (place, run) in self.runs.iter().enumerate() {
            if run.ended_at() > Some(failed_at) && !run.status().is_failure() {
                decide(&mut open, &self.fact_of_run(place), now);
            }
        }
        !open.contains_key(&problem.subject)
    }

    /// Makes the fact for `runs[place]`. The index stands in for the run id, since real ids are
    /// local to each machine.
    fn fact_of_run(&self, place: usize) -> Fact {
        let run = &self.runs[place];
        let steps = run.carrier.iter().flat_map(|carrier| &carrier.steps);
        let has_begun_delivery = steps.into_iter().any(|step| step != "handler");
        let standing = match run.status() {
            Status::Queued | Status::Running => Standing::UnderWay,
            Status::Waiting => Standing::AwaitsApproval { is_announced: true },
            Status::Unknown => Standing::InDoubt { may_resume: false },
            Status::Ok => Standing::Ok,
            Status::Skipped if run.was_tried() => Standing::Skipped,
            status @ (Status::Error | Status::Expired) => Standing::Failed {
                kind: ProblemKind::Failed,
                had_draft: has_begun_delivery || status == Status::Expired,
            },
            Status::Skipped | Status::Rejected | Status::Cancelled | Status::Missed => {
                Standing::GivenUp
            }
        };
        Fact::Run(RunFact::plain(place as RunId, standing).into())
    }

    fn conditions(&self, now: Timestamp) -> Vec<Fact> {
        let mut facts = Vec::new();
        if self.health.is_stopped {
            let failures = text::count(self.health.failures, "failure");
            let cause = format!("paused after {failures} in a row");
            facts.push(Fact::found(ProblemKind::Paused, Subject::Stopped, cause));
        }
        if self.health.missed_at.is_some() {
            facts.push(Fact::found(
                ProblemKind::Missed,
                Subject::MissedSlot,
                SLOT_WAS_MISSED,
            ));
        }
        if self.deadline(now).is_some_and(|deadline| deadline <= now) {
            let cause = "no run has gone well on any machine within expect_ok_within";
            facts.push(Fact::found(ProblemKind::Overdue, Subject::Deadline, cause));
        }
        for (place, run) in self.runs.iter().enumerate() {
            let waited = now.duration_since(run.ready_at.max(run.created_at));
            if run.phase == SharedPhase::Queued
                && !self.is_blocked(place)
                && waited >= LATE_FOR_A_PLACE
            {
                facts.push(Fact::Found {
                    kind: ProblemKind::Late,
                    subject: Subject::Run(place as RunId),
                    cause: "no machine has taken it for five minutes".into(),
                    run: Some(place as RunId),
                });
            }
        }
        facts
    }
}

impl SharedRun {
    /// Returns when the run ended. A `Closed` run has no end time, so its creation time is used.
    fn ended_at(&self) -> Option<Timestamp> {
        match self.phase {
            SharedPhase::Ended { at, .. } => Some(at),
            SharedPhase::Closed(_) => Some(self.created_at),
            SharedPhase::Queued
            | SharedPhase::Working
            | SharedPhase::Resting { .. }
            | SharedPhase::Lost => None,
        }
    }
}
