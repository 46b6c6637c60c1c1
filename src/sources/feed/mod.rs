//! Reads RSS, Atom and JSON Feed into the items that `apx feed` prints.

mod atom;
mod dates;
mod document;
mod entries;
mod ids;
mod legacy;
mod words;
mod xml;

use super::fetch::{self, Fetched};
use crate::pipeline::feeds::{EntryReport, FeedReport};
use document::Document;
pub use entries::FeedEntry;

const ACCEPT: &str = "application/atom+xml, application/rss+xml, application/feed+json, */*;q=0.5";

pub struct Feed {
    title: String,
    /// Oldest first.
    entries: Vec<FeedEntry>,
    /// The entries as apx 0.2.0 printed them, by their place in the feed. Empty unless asked for.
    former_lines: Vec<Option<String>>,
}

/// Reads one feed. `source` is a URL or a file. `is_for_items` also finds out how each entry was
/// printed when earlier keys were stored.
pub async fn read(source: &str, is_for_items: bool) -> Result<Feed, String> {
    let fetched = fetch::url_or_file(source, ACCEPT).await?;
    let source = source.to_owned();
    fetch::parse_in_time(move || parse(&source, &fetched, is_for_items)).await
}

fn parse(source: &str, fetched: &Fetched, is_for_items: bool) -> Result<Feed, String> {
    let document = Document::of(fetched)?;
    let parsed = document::parse(&document.readable, fetched.url.as_ref())?;
    if parsed.entries.len() < document.entries {
        return Err(format!(
            "only {} of its {} entries are in a form that apx knows",
            parsed.entries.len(),
            document.entries
        ));
    }
    let (title, entries) = entries::read(&fetch::name(source), &parsed);
    let mut former_lines = Vec::new();
    if is_for_items {
        former_lines = legacy::lines(source, fetched, &document);
    }
    Ok(Feed {
        title,
        entries: ids::assign(&fetch::identity(source), entries),
        former_lines,
    })
}

/// Describes a feed to the routine that lists its entries. `feed` is `None` if it was unreadable.
pub fn report(source: &str, feed: Option<&Feed>) -> FeedReport {
    let describe = |feed: &Feed, entry: &FeedEntry| EntryReport {
        line: serde_json::json!(entry).to_string(),
        former_line: feed.former_lines.get(entry.place).cloned().flatten(),
        story: entry.story.clone(),
    };
    let entries = |feed: &Feed| {
        feed.entries
            .iter()
            .map(|entry| describe(feed, entry))
            .collect()
    };
    FeedReport::new(
        &fetch::identity(source),
        feed.map(|feed| (&*feed.title, entries(feed))),
    )
}

/// Merges several feeds' entries, oldest first. An entry with no date stays after the entry that
/// precedes it in its feed.
pub fn merge(feeds: Vec<Feed>) -> Vec<FeedEntry> {
    let mut dated = Vec::new();
    for feed in feeds {
        let mut date = None;
        for entry in feed.entries {
            date = entry.published.or(date);
            dated.push((date, entry));
        }
    }
    dated.sort_by_key(|(date, _)| *date);
    dated.into_iter().map(|(_, entry)| entry).collect()
}
