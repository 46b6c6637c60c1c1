//! `apx feed`, `apx page`, `apx calendar` and `apx mail`, which read a source and print it.

pub mod calendar;
pub mod feed;
pub mod mail;
pub mod page;

use super::Context;
use crate::error::Result;
use crate::settings::Settings;
use crate::sources::fetch;
use crate::sys::process::AGENT_MARK;
use crate::sys::term::{self, hint, say};
use crate::text::{self, time};
use crate::{ops, runner};
use futures_util::StreamExt;
use jiff::tz::TimeZone;

const AT_ONCE: usize = 8;

/// Reads several sources at once, and returns their results in order.
async fn read_all<'a, T, F: Future<Output = T>>(
    sources: &'a [String],
    read: impl Fn(&'a str) -> F,
) -> Vec<T> {
    let reads = futures_util::stream::iter(sources).map(|source| read(source));
    reads.buffered(AT_ONCE).collect().await
}

/// Returns a source's name and its failure as one line, with no password.
fn failure(source: &str, why: &impl ToString) -> String {
    format!(
        "{}: {}",
        text::excerpt(&fetch::name(source), 200),
        text::excerpt(&why.to_string(), 300)
    )
}

/// Warns of each source that failed. Within a run, it also records each result, so that a source
/// that keeps failing while others work becomes a problem of the routine. If all fail, nothing is
/// recorded, since the step fails.
async fn report_failures<T>(
    context: &Context,
    sources: &[String],
    results: &[Result<T, impl ToString>],
) -> Result<()> {
    let mut failures = Vec::new();
    for (source, result) in sources.iter().zip(results) {
        if let Err(why) = result {
            hint!("warning: {}", failure(source, why));
        }
        failures.push((
            source.clone(),
            result.as_ref().err().map(ToString::to_string),
        ));
    }
    // An agent's sandbox cannot reach the store.
    if !runner::is_within_a_step() || is_an_agents() || results.iter().all(Result::is_err) {
        return Ok(());
    }
    ops::sources::record_results(context.store()?, &context.settings()?, &failures).await
}

fn is_an_agents() -> bool {
    std::env::var_os(AGENT_MARK).is_some()
}

/// Prints one line of JSON for each value, or with `--json` one array.
fn print_lines(context: &Context, values: &[impl serde::Serialize]) {
    if context.json {
        return term::json(&values);
    }
    for value in values {
        say!("{}", serde_json::json!(value));
    }
}

/// Returns the zone of the routine that runs this command, or else the one of the settings.
fn local_zone(context: &Context) -> Result<TimeZone> {
    match std::env::var(runner::ROUTINE_ZONE).map(|name| time::parse_zone(&name)) {
        Ok(Ok(zone)) => Ok(zone),
        _ => Ok(Settings::for_viewing(&context.home)?.zone()),
    }
}
