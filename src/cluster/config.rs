//! What this machine's settings mean in the cluster: where Temporal is, and what things are called
//! there.

use super::protocol::{ANY, RoutineName, Terms};
use crate::pipeline::RunId;
use crate::runner::RoutineSnapshot;
use crate::settings::Settings;
use crate::settings::cluster::{API_KEY, ClusterConfig};
use crate::settings::home::Home;
use std::path::PathBuf;

/// Everything needed to connect to Temporal.
#[derive(Clone, PartialEq)]
pub struct TemporalTarget {
    pub config: ClusterConfig,
    pub api_key: Option<String>,
    /// The folder that the paths under `tls` are relative to.
    pub folder: PathBuf,
}

impl TemporalTarget {
    pub(super) fn of(home: &Home, settings: &Settings) -> Result<Self, &'static str> {
        Ok(Self {
            config: settings.cluster()?.clone(),
            api_key: settings.secrets.get(API_KEY),
            folder: home.config.clone(),
        })
    }
}

impl ClusterConfig {
    pub fn has_label(&self, label: &str) -> bool {
        label == ANY || self.labels.iter().any(|own| own == label)
    }

    /// Returns the name under which a local project is shared in the cluster.
    pub fn shared_project<'a>(&'a self, own: &'a str) -> &'a str {
        crate::settings::config::named(&self.projects, own).map_or(own, String::as_str)
    }

    pub fn shared_name(&self, own: &RoutineName) -> RoutineName {
        RoutineName::new(self.shared_project(&own.project), &own.routine)
    }

    /// The inverse of `shared_name`. Returns `None` if the local project of that name is shared
    /// under another name.
    pub fn own_name(&self, shared: &RoutineName) -> Option<RoutineName> {
        let renamed = self
            .projects
            .iter()
            .find(|(_, name)| *name == shared.project);
        let project = renamed.map_or(&shared.project, |(own, _)| own);
        (self.shared_project(project) == shared.project)
            .then(|| RoutineName::new(project, &shared.routine))
    }

    /// Returns N for a run id of the form `NODE-N`, if NODE is this machine.
    pub fn own_run(&self, id: &str) -> Option<RunId> {
        let (node, number) = id.rsplit_once('-')?;
        if node == self.node {
            number.parse().ok()
        } else {
            None
        }
    }
}

impl RoutineSnapshot {
    /// Returns what the shared state needs to know about this routine, which must have `runs_on`.
    pub fn terms(&self, cluster: &ClusterConfig) -> Terms {
        Terms::new(
            &self.timing,
            self.digest(),
            self.pause_after,
            cluster.lost_after,
        )
    }
}
