//! Routines that formats 1 and 2 stored with their runs. They keep the defaults that they began
//! with.

use crate::pipeline::{Attempt, End, Entry, Journal, Run, Verdict};
use crate::text::yaml::{self, Value};

/// The last format whose routines had `sh` as their shell, and ran agents in the user's folder.
pub const LAST_WITH_OLD_DEFAULTS: u8 = 2;
/// The variable that is set in the steps of a run with the old defaults.
pub const STEP_MARK: &str = "APX_INTERNAL_FORMAT_2";

pub fn has_old_defaults(run: &Run) -> bool {
    run.definition
        .as_ref()
        .is_some_and(|definition| definition.store_format <= LAST_WITH_OLD_DEFAULTS)
}

/// Whether this process was started by a step of a run with the old defaults. `apx send` then
/// accepts its arguments as that release did.
pub fn is_within_an_old_run() -> bool {
    std::env::var_os(STEP_MARK).is_some()
}

/// Rewrites an old routine so that the defaults it relied on are explicit. A run in flight cannot
/// switch to the new ones: its commands were written and approved for `sh`, and it may already be
/// past its approval or its agent.
pub fn spell_out_old_defaults(top: &mut Vec<yaml::MapEntry>) {
    let is_empty = |entry: &yaml::MapEntry| entry.node.items().next().is_none();
    if top
        .iter()
        .all(|entry| entry.key != "shell" || is_empty(entry))
    {
        yaml::set(top, "shell", "sh");
    }
    top.retain(|entry| entry.key != "approval" || !is_empty(entry));
    for spec in top.iter_mut().filter(|entry| entry.key == "spec") {
        let Value::Map(entries) = &mut spec.node.value else {
            continue;
        };
        entries.retain(|entry| entry.key != "workspace" || entry.node.flag().ok() != Some(false));
        if entries.iter().all(|entry| entry.key != "stages") {
            entries.retain(|entry| entry.key != "write_paths" || !is_empty(entry));
        }
    }
}

/// Whether the run goes on with work that its agent did, or may have done, in the user's own
/// folder. Such a run gets no workspace.
pub fn has_work_done_in_place(journal: &Journal) -> bool {
    let has_worked =
        |agent: Entry<&Attempt>| match journal.verdict(agent.seq).and_then(Verdict::happened) {
            Some(happened) => happened,
            None => !matches!(agent.data.end(), Some(End::Failed(_) | End::Interrupted(_))),
        };
    journal.last_checkout() == 0 && journal.handler_attempts().any(has_worked)
}
