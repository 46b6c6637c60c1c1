//! Finds the problems of the cluster and its shared routines. Every machine shows the same ones.

use super::{Need, NeedsBuilder};
use crate::pipeline::problem::{Fact, MACHINE, ProblemKind, Problems, Subject};
use crate::report::remote::SharedView;
use crate::report::{Activity, RoutineRow};
use crate::settings::cluster::NOT_BUILT;
use crate::settings::project::PERSONAL;

impl NeedsBuilder<'_> {
    pub fn cluster(&mut self) {
        let cause = match self.shared {
            SharedView::OutOfReach(cause) => Some(format!(
                "no shared routine has an effect, and local ones go on: {cause}"
            )),
            _ if self.settings.config.cluster.is_some() && self.settings.cluster().is_err() => {
                Some(format!("config.yaml has `cluster`, and {NOT_BUILT}"))
            }
            _ => None,
        };
        let fact = Fact::found_or_fixed(ProblemKind::Cluster, Subject::Cluster, cause);
        self.observe(PERSONAL, MACHINE, [fact]);
    }

    pub(super) fn shared_routine(&mut self, row: &RoutineRow) {
        if let (Activity::Refused, Err(why)) = (row.activity, self.settings.cluster()) {
            let message = format!("it has `runs_on` and is not run: {why}");
            let need = Need::new(ProblemKind::Cluster, message, row.owner().command("check"));
            return self.needs.push(need.of(row.owner()));
        }
        let Some(cluster) = self.shared.cluster() else {
            return;
        };
        let none = Problems::new();
        let stored = self.problems.get(&(row.project.clone(), row.name.clone()));
        let found = cluster.problems(row, stored.unwrap_or(&none), self.now);
        self.needs.extend(found.needs);
        self.observe(&row.project, &row.name, found.facts);
        if row.activity != Activity::Disabled {
            self.needs.extend(cluster.disagreements(row, self.now));
        }
    }
}
