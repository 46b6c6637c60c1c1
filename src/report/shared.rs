//! What the books of shared routines say, in words and in JSON.

use super::json_time;
use crate::pipeline::Status;
use crate::pipeline::shared::{Alert, AlertCause, Book, BookName, Closure, Phase, SharedRun};
use crate::text::{self, shell_quote};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// An idle machine asks Temporal for work once a minute.
const UP_WITHIN: SignedDuration = SignedDuration::from_secs(90);

#[derive(Default)]
pub enum SharedView {
    /// This machine is in no cluster, or the view does not ask.
    #[default]
    Alone,
    /// With the cause.
    OutOfReach(String),
    Seen(Cluster),
}

#[derive(Default)]
pub struct Cluster {
    /// This machine.
    pub node: String,
    /// The shared routines of its checkouts.
    pub own: BTreeSet<BookName>,
    /// The nonces of the books' runs that its store has.
    pub own_copies: BTreeSet<String>,
    pub books: BTreeMap<BookName, Book>,
    /// When each machine last asked for work.
    pub nodes: BTreeMap<String, Timestamp>,
}

/// A run as its book has it.
#[derive(Clone)]
pub struct BookRun {
    pub name: BookName,
    pub run: SharedRun,
}

impl SharedView {
    pub fn cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Seen(cluster) => Some(cluster),
            Self::Alone | Self::OutOfReach(_) => None,
        }
    }

    pub fn book(&self, project: &str, routine: &str) -> Option<&Book> {
        self.cluster()?.books.get(&BookName::new(project, routine))
    }

    /// The recent runs of this machine's shared routines that it has no record of, newest first.
    pub fn runs_elsewhere(&self) -> Vec<BookRun> {
        let Some(cluster) = self.cluster() else {
            return Vec::new();
        };
        let mut runs = Vec::from_iter(cluster.runs().filter(|found| !cluster.is_here(&found.run)));
        runs.reverse();
        runs.sort_by_key(|found| std::cmp::Reverse(found.run.created_at));
        runs
    }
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

    fn runs(&self) -> impl Iterator<Item = BookRun> {
        let own = self
            .books
            .iter()
            .filter(|(name, _)| self.own.contains(name));
        own.flat_map(|(name, book)| book.runs.iter().map(|run| BookRun::new(name, run)))
    }

    /// By its `NODE-N`, whichever project it is of. A machine with a new store uses its ids again,
    /// so a run that needs a person comes first.
    pub fn find_run(&self, id: &str) -> Option<BookRun> {
        let all = self
            .books
            .iter()
            .flat_map(|(name, book)| book.runs.iter().map(move |run| (name, run)));
        all.filter(|(_, run)| run.id().as_deref() == Some(id))
            .max_by_key(|(_, run)| (run.is_open(), run.created_at))
            .map(|(name, run)| BookRun::new(name, run))
    }
}

impl BookRun {
    pub fn new(name: &BookName, run: &SharedRun) -> Self {
        Self {
            name: name.clone(),
            run: run.clone(),
        }
    }

    pub fn node(&self) -> Option<&str> {
        self.run.carrier.as_ref().map(|carrier| &*carrier.node)
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        self.run.carrier.as_ref().map(|carrier| carrier.started_at)
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        match self.run.phase {
            Phase::Ended { at, .. } => Some(at),
            _ => None,
        }
    }

    pub fn when(&self) -> Timestamp {
        self.started_at()
            .or(self.run.slot)
            .unwrap_or(self.run.created_at)
    }

    pub fn duration(&self) -> Option<SignedDuration> {
        Some(self.finished_at()?.duration_since(self.started_at()?))
    }

    /// The last step that was given leave for an effect.
    pub fn step(&self) -> Option<&str> {
        self.run.carrier.as_ref()?.steps.last().map(String::as_str)
    }

    pub fn headline(&self) -> String {
        let node = self.node().unwrap_or("no machine");
        let step = self
            .step()
            .map_or(String::new(), |step| format!(", last at {step}"));
        match self.run.phase {
            Phase::Queued => "it waits for a machine".into(),
            Phase::Lost => format!("{node} fell silent while it held this run{step}"),
            Phase::Working | Phase::Resting { .. } | Phase::Ended { .. } => {
                format!("on {node}{step}")
            }
            Phase::Closed(closure) => closure_in_words(closure, node),
        }
    }

    /// It has the keys of a local run in brief, and no more is known.
    pub fn json(&self) -> Value {
        let status = self.run.status();
        let is_bad = status.is_failure() || matches!(status, Status::Cancelled | Status::Rejected);
        json!({
            "id": self.run.id(),
            "project": self.name.project,
            "routine": self.name.routine,
            "status": status,
            "node": self.node(),
            "verified": null,
            "trigger": self.run.trigger,
            "item": null,
            "scheduled_for": json_time(self.run.slot),
            "started_at": json_time(self.started_at()),
            "finished_at": json_time(self.finished_at()),
            "error": is_bad.then(|| self.headline()),
            "reason": (!is_bad && status != Status::Ok).then(|| self.headline()),
            "last_step": self.step(),
            "is_summary": true,
        })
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

/// An alert's `APX_ERROR`.
pub fn alert_in_words(name: &BookName, alert: &Alert) -> String {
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
        AlertCause::FailedWithoutLeave => {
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

pub fn duplicate_in_words(name: &BookName, duplicate: &BookName) -> String {
    let fix = match name.project == duplicate.project {
        true => "rename it there too, or stop that machine's daemon".into(),
        false => format!(
            "add `projects: {{ {}: {} }}` under `cluster` in config.yaml",
            name.project, duplicate.project
        ),
    };
    format!(
        "another machine shares the same file as {duplicate}, and both would run every slot; {fix}"
    )
}
