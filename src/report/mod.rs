//! Read-only views of the record, shared by the CLI, its JSON output and the board.

mod diff;
mod metrics;
pub mod needs;
pub mod remote;
mod routine;
mod run;
mod sent;
pub mod sessions;
mod spending;
mod status;
mod step;

use crate::pipeline::Usage;
pub use diff::RunDiff;
use jiff::Timestamp;
pub use metrics::prometheus;
pub use needs::Need;
pub use routine::{Activity, RoutineRow, row_of, rows, state_of};
pub use run::{RunDetail, brief, conditions, headline, label, part_in_words};
pub use sent::SentMessage;
use serde_json::{Value, json};
pub use spending::{Spending, Spent, first_of_days};
pub use status::Overview;
pub use step::StepView;

pub fn json_time(at: Option<Timestamp>) -> Value {
    at.map(|at| at.to_string()).into()
}

/// Converts usage to JSON. A total is null if it is unknown for any call, and the `known_` fields
/// then hold the known part.
pub fn usage_json(usage: &Usage) -> Value {
    let tokens = |count: i64| (usage.unmetered == 0).then_some(count);
    json!({
        "calls": usage.calls,
        "input_tokens": tokens(usage.input_tokens),
        "output_tokens": tokens(usage.output_tokens),
        "total_tokens": tokens(usage.input_tokens + usage.output_tokens),
        "web_searches": usage.searches,
        "cost_usd": (usage.unpriced == 0).then_some(usage.usd),
        "cost_is_estimate": usage.estimated > 0,
        "known_tokens": usage.input_tokens + usage.output_tokens,
        "known_cost_usd": (usage.unpriced < usage.calls || usage.calls == 0).then_some(usage.usd),
    })
}

fn partly_known(known: String, unknown_calls: i64, calls: i64) -> String {
    match unknown_calls {
        _ if calls == 0 => "-".into(),
        0 => known,
        _ if unknown_calls == calls => "unknown".into(),
        _ => format!("{known} + unknown"),
    }
}

pub fn tokens(usage: &Usage) -> String {
    partly_known(
        (usage.input_tokens + usage.output_tokens).to_string(),
        usage.unmetered,
        usage.calls,
    )
}

pub fn cost(usage: &Usage) -> String {
    let about = if usage.estimated > 0 { "~" } else { "" };
    partly_known(
        format!("{about}{}", dollars(usage.usd)),
        usage.unpriced,
        usage.calls,
    )
}

pub fn dollars(usd: f64) -> String {
    match usd {
        0.0 | 1.0.. => format!("${usd:.2}"),
        ..0.0001 => "<$0.0001".into(),
        _ => format!("${usd:.4}"),
    }
}
