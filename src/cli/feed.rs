//! `apx feed`.

use super::{Code, Context};
use crate::error::{Result, failed};
use crate::sys::term::{self, hint, say};
use crate::{feed, text};
use futures_util::StreamExt;

const AT_ONCE: usize = 8;

pub async fn run(context: &Context, sources: &[String]) -> Result<Code> {
    let reads = futures_util::stream::iter(sources).map(|source| feed::read(source));
    let results: Vec<_> = reads.buffered(AT_ONCE).collect().await;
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
    match context.json {
        true => term::json(&entries),
        false => entries
            .iter()
            .for_each(|entry| say!("{}", serde_json::json!(entry))),
    }
    Ok(0)
}
