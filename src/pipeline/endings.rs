//! Ends a run that the planner has not finished. A step in doubt stays in doubt.

use super::{Cause, Change, Doubt, Ending, Journal};

pub(super) fn cancel_resting(
    journal: &Journal,
    earlier_cause: Option<&str>,
    doubt: Option<Doubt>,
) -> Vec<Change> {
    let cause = earlier_cause.map_or("cancelled".into(), |cause| format!("cancelled; {cause}"));
    let doubt = doubt.or(journal.in_doubt().map(Doubt::about));
    journal.end_run(Ending::Cancelled { cause, doubt }, None)
}

/// Ends a run that cannot be planned, as when its definition can no longer be read.
pub fn cannot_go_on(journal: &Journal, cause: Cause) -> Vec<Change> {
    let ending = match journal.in_doubt() {
        Some(attempt) => Ending::Unknown {
            cause: format!("{}; then {}", attempt.data.failure().text, cause.text),
            doubt: Doubt::about(attempt),
        },
        None => Ending::Failed(cause),
    };
    journal.end_run(ending, None)
}
