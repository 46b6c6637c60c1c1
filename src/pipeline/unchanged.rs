//! What `skip_prompt_on: unchanged` compares, and with which run.

use super::{End, Ending, Journal, PostInputs, Record, Role, Status, items};
use crate::routine::Routine;
use crate::text::blob::Blob;

/// Whether a later run with the same input would only repeat this run's work, approval or cost.
pub fn has_dealt_with_input(record: &Record) -> bool {
    let Record { run, journal, .. } = record;
    // A command that ran only because the run had failed did nothing with the input.
    let uses_input = |role| {
        matches!(
            role,
            Role::Handler | Role::Workspace | Role::Post(PostInputs { draft: Some(_), .. })
        )
    };
    // Runs that began while it waited have counted their `{{changes}}` from it.
    if matches!(run.ending(), Some(Ending::Expired { .. })) && journal.has_seen_changes() {
        return true;
    }
    match run.status() {
        Status::Ok | Status::Waiting | Status::Rejected => true,
        // Only a model's step ends as skipped, so a model has judged this input.
        Status::Skipped => journal
            .attempts()
            .any(|attempt| attempt.data.end() == Some(&End::Skipped)),
        Status::Queued if run.awaits_window() && run.results.draft.is_some() => true,
        _ => items::may_have_had_an_effect(record, uses_input),
    }
}

/// Whether the run was given `{{changes}}` that no later run will get, since those compare with it.
/// A later success then does not stand in for this run.
pub fn has_changes_of_its_own(record: &Record) -> bool {
    record.journal.has_seen_changes() && has_dealt_with_input(record)
}

/// Returns a digest of the pre output and the items. Adding or removing a secret does not change
/// it.
pub fn input_digest(routine: &Routine, journal: &Journal) -> String {
    digest_by(routine, journal, Blob::exact_sha256)
}

/// Returns a digest of the pre output and the items, using `digest` for each of them.
pub fn digest_by(routine: &Routine, journal: &Journal, digest: impl Fn(&Blob) -> &str) -> String {
    let mut outputs = journal.pre_outputs(routine);
    outputs.extend(journal.items());
    let printed = outputs.iter().filter(|output| output.blob.len > 0);
    crate::text::sha256(
        printed
            .map(|output| digest(&output.blob))
            .collect::<String>(),
    )
}
