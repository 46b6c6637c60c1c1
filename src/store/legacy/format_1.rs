//! Rows that store format 1 wrote. The audit chain holds their digests, so an upgrade leaves them
//! as they are, and they are brought into today's shape as they are read.
//!
//! Format 1 kept some facts only as words. This is the one place that reads them, and each text
//! that it looks for is fixed by that release.

use super::entries::UntaggedRow;
use crate::pipeline::{CauseKind, Entry, Event, PartDetail, Phase, RunId, Status, StepStatus};
use crate::store::run_row::{Rest, StateColumns};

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

/// Fills in what an attempt's `detail` now says in words of its own.
pub fn complete_attempt(row: &mut UntaggedRow) {
    let detail = &mut row.detail;
    detail.cause = match (detail.trespassed, detail.cut, detail.blocked) {
        (true, ..) => Some(CauseKind::ProtectedChange),
        (_, true, _) => Some(CauseKind::CutOff),
        (.., true) => Some(CauseKind::Blocked),
        _ => None,
    };
    detail.only_sends = detail
        .command
        .as_deref()
        .map_or(row.effects, crate::routine::is_bare_send);
    detail.delivers = row.effects && row.phase != Phase::Handler;
}

/// Format 1 changed a row where format 2 adds an amendment. This gives that amendment, under the
/// same number, and puts the row's id back.
pub fn amendment(row: &mut UntaggedRow) -> Option<Entry> {
    let data = if let Some(id) = row.id.strip_suffix(".old") {
        row.id = id.into();
        Event::SetAside { attempt: row.seq }
    } else {
        match (row.phase, row.status) {
            (Phase::Approval, StepStatus::Waiting | StepStatus::Held) => return None,
            (Phase::Approval, _) => Event::ApprovalClosed {
                approval: row.seq,
                answer: row.answer(),
            },
            (Phase::Handler, StepStatus::Rejected) => Event::EditWithdrawn {
                edit: row.seq,
                cause: row.error.clone().unwrap_or_default(),
            },
            _ => return None,
        }
    };
    Some(Entry {
        seq: row.seq,
        at: row.finished_at.unwrap_or(row.started_at),
        manual_retries: row.manual_retries,
        data,
    })
}

/// Format 1 sent only to Telegram.
pub fn part_detail(message_id: Option<i64>) -> PartDetail {
    PartDetail {
        channel: "telegram".into(),
        receipt: message_id.map(|id| id.to_string()),
        ..PartDetail::default()
    }
}
