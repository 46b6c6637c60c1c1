//! What other machines know of shared routines, in the form that the views need.
//!
//! `cluster` implements `RemoteView`. In a build without that feature, the view is always `Alone`.
#![cfg_attr(not(feature = "cluster"), expect(dead_code))]

use super::{Need, RoutineRow, json_time};
use crate::pipeline::problem::{Fact, Problems};
use crate::pipeline::{Pause, RoutineName, RunId, Status, Trigger};
use crate::routine::Timing;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::sync::Arc;

#[derive(Default)]
pub enum SharedView {
    /// This machine is in no cluster, or the caller chose not to ask it.
    #[default]
    Alone,
    /// The cluster could not be asked, for this reason.
    OutOfReach(String),
    Seen(Arc<dyn RemoteView>),
}

/// A snapshot of the cluster.
pub trait RemoteView: Send + Sync {
    fn machines_up(&self, now: Timestamp) -> usize;

    /// Returns the recent runs of this machine's shared routines that it has no record of, newest
    /// first.
    fn runs_elsewhere(&self) -> Vec<RemoteRun>;

    /// Finds a recent run by its `NODE-N`.
    fn run_by_id(&self, id: &str) -> Option<RemoteRun>;

    /// Returns a routine's shared state, or `None` if no machine has shared the routine yet.
    fn routine(&self, name: &RoutineName, timing: &Timing, now: Timestamp)
    -> Option<RemoteRoutine>;

    /// Returns the problems that other machines add to a routine's `stored` ones, and the facts
    /// that close any of those.
    fn problems(&self, row: &RoutineRow, stored: &Problems, now: Timestamp) -> RemoteProblems;

    /// Returns the reasons why the cluster does not run the routine as this checkout defines it.
    fn disagreements(&self, row: &RoutineRow, now: Timestamp) -> Vec<Need>;
}

/// A shared routine's state in the cluster, which replaces this machine's own in every view.
#[derive(Clone, Default)]
pub struct RemoteRoutine {
    /// The time up to which slots are accounted for. `None` if this checkout's schedule is not the
    /// one in force.
    pub slots_taken_until: Option<Timestamp>,
    /// The switch set by `enable` or `disable`. If `None`, the routine's file decides.
    pub enabled: Option<bool>,
    /// Whether `pause_after` has stopped the routine.
    pub is_stopped: bool,
    pub failures: u32,
    pub last_ok_at: Option<Timestamp>,
    pub pause: Pause,
    /// When `expect_ok_within` runs out.
    pub deadline: Option<Timestamp>,
    pub last_run: Option<RemoteRun>,
    /// The local id of `last_run`, if this machine ran it.
    pub own_last_run: Option<RunId>,
    /// Whether another machine that can run the routine is up.
    pub is_served_elsewhere: bool,
}

#[derive(Default)]
pub struct RemoteProblems {
    pub facts: Vec<Fact>,
    /// The runs on other machines that need a person.
    pub needs: Vec<Need>,
}

/// A run whose steps and output are on another machine.
#[derive(Clone)]
pub struct RemoteRun {
    pub routine: RoutineName,
    /// `NODE-N`, once a machine has begun it.
    pub id: Option<String>,
    pub status: Status,
    pub node: Option<String>,
    pub trigger: Trigger,
    pub slot: Option<Timestamp>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// The last step that got a permit for an effect.
    pub last_step: Option<String>,
    pub headline: String,
}

impl SharedView {
    pub fn cluster(&self) -> Option<&dyn RemoteView> {
        match self {
            Self::Seen(cluster) => Some(&**cluster),
            Self::Alone | Self::OutOfReach(_) => None,
        }
    }

    pub fn runs_elsewhere(&self) -> Vec<RemoteRun> {
        self.cluster()
            .map(RemoteView::runs_elsewhere)
            .unwrap_or_default()
    }
}

impl RemoteRun {
    pub fn when(&self) -> Timestamp {
        self.started_at.or(self.slot).unwrap_or(self.created_at)
    }

    pub fn duration(&self) -> Option<SignedDuration> {
        Some(self.finished_at?.duration_since(self.started_at?))
    }

    /// Returns the same keys as `report::brief`, plus `last_step` and `is_summary`. Nothing more is
    /// known of the run here.
    pub fn json(&self) -> Value {
        let status = self.status;
        let is_bad = status.is_failure() || matches!(status, Status::Cancelled | Status::Rejected);
        json!({
            "id": self.id,
            "project": self.routine.project,
            "routine": self.routine.routine,
            "status": status,
            "node": self.node,
            "verified": null,
            "trigger": self.trigger,
            "item": null,
            "scheduled_for": json_time(self.slot),
            "started_at": json_time(self.started_at),
            "finished_at": json_time(self.finished_at),
            "error": is_bad.then_some(&self.headline),
            "reason": (!is_bad && status != Status::Ok).then_some(&self.headline),
            "last_step": self.last_step,
            "is_summary": true,
        })
    }
}
