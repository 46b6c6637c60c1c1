//! The columns that hold a run's state.

use crate::pipeline::{CauseKind, PostInputs, Run, RunState, Status};
use crate::text::string_enum;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

string_enum!(
    /// Why a run that has begun is `queued`.
    Rest { Delayed = "delayed", Window = "window", Decided = "decided", Interrupted = "interrupted" }
);

/// The `state_detail` column.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StateDetail {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rest: Option<Rest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<CauseKind>,
    /// The inputs of the post command that is in doubt. See `Doubt::given`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given: Option<PostInputs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
    /// The store format whose defaults apply to the run's definition. Formats 1 and 2 did not
    /// record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defaults: Option<u8>,
}

impl StateDetail {
    pub fn of(run: &Run) -> Self {
        let rest = match run.state {
            RunState::Delayed { .. } => Some(Rest::Delayed),
            RunState::Decided { .. } => Some(Rest::Decided),
            RunState::AwaitingWindow { .. } => Some(Rest::Window),
            RunState::Interrupted { .. } => Some(Rest::Interrupted),
            _ => None,
        };
        Self {
            rest,
            cause: run.cause_kind(),
            given: run.doubt().and_then(|doubt| doubt.given),
            waited_ms: Some(crate::text::time::millis(run.waited)).filter(|waited| *waited > 0),
            as_of: run.as_of,
            defaults: run
                .definition
                .as_ref()
                .map(|definition| definition.store_format),
            waiting_since: run.waiting_since.map(Timestamp::as_millisecond),
        }
    }
}

/// The values of the columns from which a `RunState` is rebuilt.
pub struct StateColumns {
    pub status: Status,
    pub has_begun: bool,
    pub finished_at: Option<Timestamp>,
    pub wake_at: Option<Timestamp>,
    pub error: String,
    pub reason: Option<String>,
    pub detail: StateDetail,
}
