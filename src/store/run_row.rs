//! A run as a row. Its state is spread over columns, so that queries and the audit chain see it.

use super::legacy::definitions::LAST_WITH_OLD_DEFAULTS;
use super::legacy::format_1;
use super::row::Row;
use super::state_columns::{Rest, StateColumns, StateDetail};
use crate::pipeline::DefinitionRef;
use crate::pipeline::{Cause, CauseKind, Doubt, Ending, Lease, Results, Run, RunState, Status};

/// The `owner` column.
pub fn owner(lease: &Lease) -> String {
    format!("{}.{}", lease.runner, lease.number)
}

fn lease(owner: &str) -> Lease {
    let (runner, number) = owner.split_once('.').unwrap_or((owner, "0"));
    Lease {
        runner: runner.into(),
        number: number.parse().unwrap_or(0),
    }
}

pub fn read(row: &Row) -> rusqlite::Result<Run> {
    let id = row.get("id")?;
    let started_at = row.optional_time("started_at")?;
    let mut columns = StateColumns {
        status: row.word("status")?,
        has_begun: started_at.is_some(),
        finished_at: row.optional_time("finished_at")?,
        wake_at: row.optional_time("wake_at")?,
        error: row.get::<Option<String>>("error")?.unwrap_or_default(),
        reason: row.get("reason")?,
        detail: StateDetail::default(),
    };
    match row.json("state_detail")? {
        Some(detail) => columns.detail = detail,
        None => format_1::complete_state(id, &mut columns),
    }
    let ended_after_work = columns.has_begun && columns.finished_at.is_some();
    Ok(Run {
        id,
        project: row.get("project")?,
        root: row.get::<Option<String>>("root")?.map(Into::into),
        routine: row.get("routine")?,
        trigger: row.word("trigger")?,
        nonce: row.get("nonce")?,
        scheduled_for: row.optional_time("scheduled_for")?,
        as_of: columns.detail.as_of,
        item: row.get("item")?,
        created_at: row.time("created_at")?,
        definition: row
            .get::<Option<String>>("definition")?
            .map(|digest| DefinitionRef {
                digest,
                store_format: columns.detail.defaults.unwrap_or(LAST_WITH_OLD_DEFAULTS),
            }),
        started_at,
        waited: jiff::SignedDuration::from_millis(columns.detail.waited_ms.unwrap_or(0)),
        waiting_since: columns
            .detail
            .waiting_since
            .map(crate::text::time::from_millis),
        manual_retries: row.get("manual_retries")?,
        crashes: row.get("crashes")?,
        orphaned_step: row.get("orphaned_step")?,
        results: Results {
            draft: row.get("draft")?,
            verified: row.get("verified")?,
            skip_reason: if ended_after_work {
                columns.reason.clone()
            } else {
                None
            },
            pre_digest: row.get("pre_digest")?,
        },
        usage: row.json("usage")?,
        cluster_run: row.json("ticket")?,
        state: state(row, columns)?,
    })
}

fn state(row: &Row, columns: StateColumns) -> rusqlite::Result<RunState> {
    let StateColumns {
        status,
        finished_at,
        wake_at,
        error: cause,
        reason,
        detail,
        ..
    } = columns;
    let at = wake_at.or(finished_at).unwrap_or_default();
    let doubt = || {
        let attempt = row.get::<Option<_>>("unsettled");
        attempt.map(|attempt| {
            attempt.map(|attempt| Doubt {
                attempt,
                given: detail.given,
            })
        })
    };
    let ending = match status {
        Status::Running => {
            let owner: Option<String> = row.get("owner")?;
            return Ok(RunState::Running {
                lease: lease(&owner.unwrap_or_default()),
                cancel_requested: row.get("cancel")?,
            });
        }
        Status::Queued => {
            return Ok(match detail.rest {
                None => RunState::Queued { due: at, reason },
                Some(Rest::Delayed) => RunState::Delayed {
                    until: at,
                    reason: reason.unwrap_or_default(),
                },
                Some(Rest::Window) => RunState::AwaitingWindow {
                    until: at,
                    reason: reason.unwrap_or_default(),
                },
                Some(Rest::Decided) => RunState::Decided { at },
                Some(Rest::Interrupted) => RunState::Interrupted { at },
            });
        }
        Status::Waiting => {
            return Ok(RunState::AwaitingApproval {
                expires: at,
                failed_notification: reason,
            });
        }
        Status::Unknown => {
            let doubt = doubt()?.unwrap_or(Doubt {
                attempt: 0,
                given: None,
            });
            if wake_at.is_some() {
                return Ok(RunState::InterruptedInEffect { at, cause, doubt });
            }
            Ending::Unknown { cause, doubt }
        }
        Status::Ok => Ending::Ok,
        Status::Skipped => Ending::Skipped {
            reason: reason.unwrap_or_default(),
        },
        Status::Error => Ending::Failed(Cause::new(detail.cause.unwrap_or(CauseKind::Step), cause)),
        Status::Rejected => Ending::Rejected { cause },
        Status::Expired => Ending::Expired { cause },
        Status::Cancelled => Ending::Cancelled {
            cause,
            doubt: doubt()?,
        },
        Status::Missed => Ending::Missed {
            slots: row.get::<Option<i64>>("missed")?.unwrap_or(1) as u64,
            reason: reason.unwrap_or_default(),
        },
    };
    Ok(RunState::Ended { at, ending })
}
