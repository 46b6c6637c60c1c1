//! Rows that store format 1 wrote. The audit chain holds their digests, so an upgrade leaves them
//! as they are, and they are brought into today's shape as they are read.
//!
//! Format 1 recorded some facts only in the text of messages. Only this file parses those, and the
//! strings that it matches must stay as that release wrote them.
//!
//! It goes by the words of a run's error, which are all that those rows have.

use crate::pipeline::{CauseKind, PartDetail, RunId, Status};
use crate::store::state_columns::{Rest, StateColumns};

const BUDGET_SPENT: &str = "the budget is spent";

/// Fills in what format 2 keeps in `state_detail`.
pub fn complete_state(run: RunId, columns: &mut StateColumns) {
    let advice = format!(
        ". If its work is done, run `apx run resolve {run} --done`; if not, `apx run resolve \
         {run} --not-done`"
    );
    if let Some(cause) = columns.error.strip_suffix(&advice) {
        columns.error = cause.into();
    }
    if columns.error.starts_with(BUDGET_SPENT) {
        columns.detail.cause = Some(CauseKind::Budget);
    }
    if columns.status == Status::Queued && columns.has_begun {
        columns.detail.rest = Some(match columns.reason.as_deref() {
            None => Rest::Decided,
            Some("apx stopped during this run; a daemon will resume it") => Rest::Interrupted,
            Some(_) => Rest::Delayed,
        });
    }
}

/// Format 1 sent only to Telegram.
pub fn part_detail(message_id: Option<i64>) -> PartDetail {
    PartDetail {
        channel: "telegram".into(),
        receipt: message_id.map(|id| id.to_string()),
        ..PartDetail::default()
    }
}
