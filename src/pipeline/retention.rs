//! Which runs must stay in the record, however old they are.

use super::{Run, RunId, Status};
use std::collections::HashSet;

/// Whether a run has ended with no doubt and no orphan, so that nothing is left to do about it.
pub fn is_finished(run: &Run) -> bool {
    run.ending().is_some() && run.status() != Status::Unknown && run.orphaned_step.is_none()
}

/// The runs of one routine that later runs or `apx status` still depend on.
pub struct InUse {
    /// The last `ok` run, which `skip_prompt_on: unchanged` and `{{previous_output}}` read.
    pub last_ok: Option<RunId>,
    /// The last `ok` run of each value of `for_each`, since each is compared with its own past.
    pub last_ok_of_values: Vec<RunId>,
    /// The runs that `unchanged` compares with though they did not end `ok`: one, or one per value.
    pub dealt_with_input: Vec<RunId>,
    pub holding_items: Vec<RunId>,
    pub last_run: Option<RunId>,
    /// The runs that open problems name. There may be thousands.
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
