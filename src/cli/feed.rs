//! `apx feed`: reads feeds, and prints their entries as JSON.

use super::{Code, Context};
use crate::error::{Result, failed};
use crate::ops;
use crate::runner;
use crate::sys::process::AGENT_MARK;
use crate::sys::term::{self, hint, say};
use crate::{feed, text};
use futures_util::StreamExt;

const AT_ONCE: usize = 8;

pub async fn run(context: &Context, sources: &[String]) -> Result<Code> {
    let reads = futures_util::stream::iter(sources).map(|source| feed::read(source));
    let results: Vec<_> = reads.buffered(AT_ONCE).collect().await;
    record_feed_results(context, sources, &results).await?;
    let mut feeds = Vec::new();
    for (source, result) in sources.iter().zip(results) {
        match result {
            Ok(entries) => feeds.push(entries),
            Err(why) => hint!(
                "warning: {}: {}",
                text::excerpt(source, 200),
                text::excerpt(&why, 300)
            ),
        }
    }
    if feeds.is_empty() {
        return Err(failed!("no feed could be read"));
    }
    let entries = feed::merge(feeds);
    if context.json {
        term::json(&entries)
    } else {
        for entry in entries.iter() {
            say!("{}", serde_json::json!(entry));
        }
    }
    Ok(0)
}

/// Within a run, records each feed's result, so that a feed that keeps failing while others work
/// becomes a problem of the routine. If all feeds fail, nothing is recorded, since the step fails.
async fn record_feed_results(
    context: &Context,
    sources: &[String],
    results: &[Result<Vec<feed::FeedEntry>, String>],
) -> Result<()> {
    // An agent's sandbox cannot reach the store.
    let is_an_agents = std::env::var_os(AGENT_MARK).is_some();
    if !runner::is_within_a_step() || is_an_agents || results.iter().all(Result::is_err) {
        return Ok(());
    }
    ops::sources::record_results(context.store()?, &context.settings()?, sources, results).await
}
