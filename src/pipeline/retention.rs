//! Which runs must stay in the record, however old they are.

use super::{Run, RunId, Status};
use std::collections::HashSet;

/// Whether nobody has anything more to do about a run.
pub fn is_resolved(run: &Run) -> bool {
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
    pub last_run: Option<RunId>,
    /// Those that open problems name. There may be thousands.
    pub with_problems: HashSet<RunId>,
}

impl InUse {
    pub fn includes(&self, run: RunId) -> bool {
        [self.last_ok, self.last_run].contains(&Some(run))
            || self.last_ok_of_values.contains(&run)
            || self.dealt_with_input.contains(&run)
            || self.holding_items.contains(&run)
            || self.with_problems.contains(&run)
    }
}
