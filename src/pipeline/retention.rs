//! Which runs must stay in the record, however old they are.

use super::{RoutineState, Run, RunId, Status};

/// Whether nobody has anything more to do about a run.
pub fn is_settled(run: &Run) -> bool {
    run.ending().is_some() && run.status() != Status::Unknown && run.orphaned_step.is_none()
}

/// The runs of one routine that later runs or `status` still go by.
pub struct InUse {
    /// For `unchanged` and `{{previous_output}}`.
    pub last_ok: Option<RunId>,
    /// The same for each value of `for_each`, which is compared with its own past.
    pub last_ok_of_values: Vec<RunId>,
    /// What `unchanged` compares with, where that did not end `ok`: one run, or one for each value.
    pub dealt_with_input: Vec<RunId>,
    pub holding_items: Vec<RunId>,
    /// It names the last run, and the events and the alert that failed.
    pub state: RoutineState,
}

impl InUse {
    pub fn includes(&self, run: RunId) -> bool {
        let health = &self.state.health;
        let failed_notice = health.failed_notice.as_ref().map(|failed| failed.run);
        [self.last_ok, self.state.last_run, failed_notice].contains(&Some(run))
            || self.last_ok_of_values.contains(&run)
            || self.dealt_with_input.contains(&run)
            || self.holding_items.contains(&run)
            || health.failed_events.contains(&run)
    }
}
