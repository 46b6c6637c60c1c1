//! Facts that format 2 did not record, worked out from its journals.

use crate::pipeline::{Journal, Record, Role, unchanged};
use crate::routine::Routine;

/// Whether the run's last step is its own `on_failure` command. Today an alert is a separate run.
pub fn has_alerted_by_itself(record: &Record) -> bool {
    record.journal.attempts().next_back().is_some_and(|last| {
        matches!(last.data.intent.role, Role::Alert { .. })
            && last.manual_retries == record.run.manual_retries
    })
}

/// The digest for `skip_prompt_on: unchanged` as format 2 made it, from outputs with their secrets
/// masked.
pub fn masked_input_digest(routine: &Routine, journal: &Journal) -> String {
    unchanged::digest_by(routine, journal, |blob| &blob.sha256)
}
