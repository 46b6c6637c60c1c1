//! The little that a run must know when several machines share its routine.
//!
//! The rest is in `cluster`, behind its feature. These types are in every build, so that any build
//! opens a store that holds shared runs.

use serde::{Deserialize, Serialize};

/// A routine, with the project that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RoutineName {
    pub project: String,
    pub routine: String,
}

impl RoutineName {
    pub fn new(project: &str, routine: &str) -> Self {
        Self {
            project: project.into(),
            routine: routine.into(),
        }
    }
}

impl std::fmt::Display for RoutineName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.project, self.routine)
    }
}

/// What a machine keeps beside its own copy of a shared run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterRun {
    #[serde(rename = "book")]
    pub shared_state: RoutineName,
    /// The run's name in the shared state.
    pub key: String,
    pub node: String,
    /// The seed of the run's idempotency keys, which is the same on every machine.
    pub origin: String,
    /// This copy has had a permit, so no other machine will ever get one for the run.
    pub is_holder: bool,
    /// When the run began, some machine had alerted for the routine and no run had succeeded since.
    #[serde(default)]
    pub follows_an_alert: bool,
    /// The earlier input digest that `skip_prompt_on: unchanged` compares with.
    #[serde(rename = "previous_pre")]
    pub previous_input_digest: Option<String>,
}

/// Why a runner asks for a permit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// The step with this id is about to have an effect.
    Effect(String),
    /// The run is about to rest or end, which may start a follower or wait for a person.
    #[serde(rename = "settle")]
    RestOrEnd,
    /// The run was resumed after a rest, a crash or a person's command.
    Resume,
}

/// Why a shared run may not go on here.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PermitRefusal {
    /// Another machine has the run now, or a person gave it up.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    #[error("{0}")]
    Replaced(String),
    #[error("this machine is no longer in a cluster; add `cluster` to config.yaml to retry it")]
    NoCluster,
}
