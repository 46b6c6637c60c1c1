//! Presents the shared states to people, in words and in JSON.

mod needs;

use crate::cluster::protocol::Calendar;
use crate::cluster::protocol::{
    Alert, AlertCause, Closure, RoutineName, SharedPhase, SharedRun, SharedState,
};
use crate::pipeline::problem::Problems;
use crate::report::remote::{RemoteProblems, RemoteRoutine, RemoteRun, RemoteView};
use crate::report::{Need, RoutineRow};
use crate::routine::Timing;
use crate::text::{self, shell_quote};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// A machine counts as up if it polled Temporal within this time. An idle one polls once a minute.
const UP_WITHIN: SignedDuration = SignedDuration::from_secs(90);

#[derive(Default)]
pub struct Cluster {
    /// This machine's name.
    pub node: String,
    /// The shared routines in this machine's projects.
    pub own: BTreeSet<RoutineName>,
    /// The nonces of the shared runs that are in this machine's store.
    pub own_copies: BTreeSet<String>,
    pub shared_states: BTreeMap<RoutineName, SharedState>,
    /// When each machine last asked for work.
    pub nodes: BTreeMap<String, Timestamp>,
}

/// A run from a shared state, with its routine's name.
#[derive(Clone)]
pub struct NamedRun {
    pub name: RoutineName,
    pub run: SharedRun,
}

impl Cluster {
    pub fn is_up(&self, node: &str, now: Timestamp) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|at| now.duration_since(*at) < UP_WITHIN)
    }

    pub fn is_another_that_is_up(&self, node: &str, now: Timestamp) -> bool {
        node != self.node && self.is_up(node, now)
    }

    pub fn is_here(&self, run: &SharedRun) -> bool {
        run.carrier
            .as_ref()
            .is_some_and(|carrier| self.own_copies.contains(&carrier.nonce))
    }

    fn runs(&self) -> impl Iterator<Item = NamedRun> {
        let own = self
            .shared_states
            .iter()
            .filter(|(name, _)| self.own.contains(name));
        own.flat_map(|(name, shared_state)| {
            shared_state.runs.iter().map(|run| NamedRun::new(name, run))
        })
    }

    /// Finds a run by its `NODE-N` id, in any project. A machine with a new store reuses ids, so an
    /// open run is preferred, and then the newest.
    pub fn find_run(&self, id: &str) -> Option<NamedRun> {
        let all = self
            .shared_states
            .iter()
            .flat_map(|(name, shared_state)| shared_state.runs.iter().map(move |run| (name, run)));
        all.filter(|(_, run)| run.id().as_deref() == Some(id))
            .max_by_key(|(_, run)| (run.is_open(), run.created_at))
            .map(|(name, run)| NamedRun::new(name, run))
    }
}

impl RemoteView for Cluster {
    fn machines_up(&self, now: Timestamp) -> usize {
        self.nodes
            .keys()
            .filter(|node| self.is_up(node, now))
            .count()
    }

    fn runs_elsewhere(&self) -> Vec<RemoteRun> {
        let elsewhere = self.runs().filter(|found| !self.is_here(&found.run));
        let mut runs: Vec<RemoteRun> = elsewhere.map(|found| found.summary()).collect();
        runs.reverse();
        runs.sort_by_key(|run| std::cmp::Reverse(run.created_at));
        runs
    }

    fn run_by_id(&self, id: &str) -> Option<RemoteRun> {
        self.find_run(id).map(|found| found.summary())
    }

    fn routine(
        &self,
        name: &RoutineName,
        timing: &Timing,
        now: Timestamp,
    ) -> Option<RemoteRoutine> {
        let shared_state = self.shared_states.get(name)?;
        let is_in_force = shared_state
            .terms
            .as_ref()
            .is_some_and(|terms| terms.calendar == Calendar::of(timing));
        let own_last_run = shared_state
            .last_run()
            .filter(|run| self.is_here(run) && !matches!(run.phase, SharedPhase::Closed(_)));
        let mut members = shared_state.members.iter();
        Some(RemoteRoutine {
            slots_taken_until: is_in_force.then_some(shared_state.mark),
            enabled: shared_state.switch(),
            is_stopped: shared_state.health.is_stopped,
            failures: shared_state.health.failures,
            last_ok_at: shared_state.health.last_ok_at,
            pause: shared_state.pause(now),
            deadline: shared_state.deadline(now),
            own_last_run: own_last_run.and_then(|run| run.carrier.as_ref()?.run),
            last_run: shared_state
                .last_run()
                .map(|run| NamedRun::new(name, run).summary()),
            is_served_elsewhere: members
                .any(|(node, member)| member.has_label && self.is_another_that_is_up(node, now)),
        })
    }

    fn problems(&self, row: &RoutineRow, stored: &Problems, now: Timestamp) -> RemoteProblems {
        needs::problems(self, row, stored, now)
    }

    fn disagreements(&self, row: &RoutineRow, now: Timestamp) -> Vec<Need> {
        needs::disagreements(self, row, now)
    }
}

impl NamedRun {
    pub fn new(name: &RoutineName, run: &SharedRun) -> Self {
        Self {
            name: name.clone(),
            run: run.clone(),
        }
    }

    pub fn node(&self) -> Option<&str> {
        self.run.carrier.as_ref().map(|carrier| &*carrier.node)
    }

    /// Returns the last step that got a permit for an effect.
    pub fn step(&self) -> Option<&str> {
        self.run.carrier.as_ref()?.steps.last().map(String::as_str)
    }

    pub fn summary(&self) -> RemoteRun {
        let run = &self.run;
        RemoteRun {
            routine: self.name.clone(),
            id: run.id(),
            status: run.status(),
            node: self.node().map(Into::into),
            trigger: run.trigger,
            slot: run.slot,
            created_at: run.created_at,
            started_at: run.carrier.as_ref().map(|carrier| carrier.started_at),
            finished_at: match run.phase {
                SharedPhase::Ended { at, .. } => Some(at),
                _ => None,
            },
            last_step: self.step().map(Into::into),
            headline: self.headline(),
        }
    }

    pub fn headline(&self) -> String {
        let node = self.node().unwrap_or("no machine");
        let step = self
            .step()
            .map_or(String::new(), |step| format!(", last at {step}"));
        match self.run.phase {
            SharedPhase::Queued => "it waits for a machine".into(),
            SharedPhase::Lost => format!("{node} fell silent while it held this run{step}"),
            SharedPhase::Working | SharedPhase::Resting { .. } | SharedPhase::Ended { .. } => {
                format!("on {node}{step}")
            }
            SharedPhase::Closed(closure) => closure_in_words(closure, node),
        }
    }
}

fn closure_in_words(closure: Closure, node: &str) -> String {
    match closure {
        Closure::Overlap => "overlap: another run was still queued or at work".into(),
        Closure::Passed { slots } => format!(
            "{} passed while no machine was sharing the routine",
            text::count(slots, "slot")
        ),
        Closure::NotTaken => "no machine with its label and its file took it in time".into(),
        Closure::NextIsNear => crate::pipeline::admit::NEXT_IS_NEAR.into(),
        Closure::AlreadyRun => "a machine's own record shows that this slot has run".into(),
        Closure::Disabled => "the routine was disabled before this run began".into(),
        Closure::Removed => "the routine was removed before this run began".into(),
        Closure::Paused => "the routine was paused before this run began".into(),
        Closure::KeptDying => KEPT_DYING.into(),
        Closure::Released => format!("a person released it from {node}"),
        Closure::Superseded => "a newer draft took its place".into(),
    }
}

const KEPT_DYING: &str = "one machine after another was lost in this run, before any effect";

/// Returns the text for an alert's `APX_ERROR`.
pub fn alert_in_words(name: &RoutineName, alert: &Alert) -> String {
    let run = alert
        .run
        .as_ref()
        .map_or("a run".into(), |id| format!("run {id}"));
    let routine = shell_quote(&name.routine);
    match alert.cause {
        AlertCause::HolderLost => format!(
            "the machine that holds {run} has fallen silent, so it may or may not have had its \
             effect; see `apx status`"
        ),
        AlertCause::KeptDying => KEPT_DYING.into(),
        AlertCause::FailedWithoutPermit => {
            format!("{run} failed before it could do anything; see `apx status`")
        }
        AlertCause::Stopped => {
            format!("paused by pause_after when {run} failed, until `apx routine enable {routine}`")
        }
        AlertCause::Overdue => "no run has gone well on any machine within expect_ok_within".into(),
        AlertCause::NewCalendar => format!(
            "a machine has a new schedule or zone for it, and offers no slot until `apx cluster \
             adopt {routine}` is run there"
        ),
        AlertCause::Recovered => String::new(),
    }
}

pub fn duplicate_in_words(name: &RoutineName, duplicate: &RoutineName) -> String {
    let fix = if name.project == duplicate.project {
        "rename it there too, or stop that machine's daemon".into()
    } else {
        format!(
            "add `projects: {{ {}: {} }}` under `cluster` in config.yaml",
            name.project, duplicate.project
        )
    };
    format!(
        "another machine shares the same file as {duplicate}, and both would run every slot; {fix}"
    )
}
