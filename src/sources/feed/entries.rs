//! Picks each entry's fields from what feed-rs has parsed.

use super::words;
use crate::pipeline::feeds::Story;
use crate::sources::fetch;
use feed_rs::model;
use jiff::Timestamp;

#[derive(Clone, Default, serde::Serialize)]
pub struct FeedEntry {
    pub id: String,
    pub title: String,
    pub link: Option<String>,
    pub published: Option<Timestamp>,
    pub summary: String,
    /// The feed's title, or else its address.
    pub feed: String,
    /// Its index in the feed as written.
    #[serde(skip)]
    pub place: usize,
    #[serde(skip)]
    pub story: Story,
}

/// Returns the feed's title, and its entries oldest first, with the ids that it gives them. `name`
/// is its address.
pub fn read(name: &str, feed: &model::Feed) -> (String, Vec<FeedEntry>) {
    let title = plain(feed.title.as_ref());
    let shown = if title.is_empty() { name } else { &title };
    let read = |(place, entry): (usize, &model::Entry)| FeedEntry {
        id: entry.id.trim().into(),
        title: plain(entry.title.as_ref()),
        link: link(entry),
        published: published(entry),
        summary: summary(entry),
        feed: shown.into(),
        place,
        story: Story::default(),
    };
    let entries = oldest_first(feed.entries.iter().enumerate().map(read).collect());
    (title, entries)
}

/// Sorts by date if every entry has one. Otherwise it relies on feeds listing the newest first.
pub fn oldest_first(mut entries: Vec<FeedEntry>) -> Vec<FeedEntry> {
    entries.reverse();
    if entries.iter().all(|entry| entry.published.is_some()) {
        entries.sort_by_key(|entry| entry.published);
    }
    entries
}

pub fn published(entry: &model::Entry) -> Option<Timestamp> {
    Timestamp::from_second(entry.published.or(entry.updated)?.timestamp()).ok()
}

/// Returns the entry's page, else its id if that is an address, else any link, as a podcast's file.
fn link(entry: &model::Entry) -> Option<String> {
    let mut links = entry
        .links
        .iter()
        .filter(|link| !link.href.trim().is_empty());
    let is_its_page =
        |link: &&model::Link| link.rel.as_deref().is_none_or(|rel| rel == "alternate");
    let address = |link: &model::Link| link.href.trim().to_owned();
    let page = links.clone().find(is_its_page).map(address);
    let id = || fetch::web_address(entry.id.trim()).map(String::from);
    let other = || {
        links
            .find(|link| link.rel.as_deref() != Some("replies"))
            .map(address)
    };
    page.or_else(id).or_else(other)
}

fn summary(entry: &model::Entry) -> String {
    let summary = plain(entry.summary.as_ref());
    match &entry.content {
        Some(content) if summary.is_empty() => as_words(
            content.body.as_deref().unwrap_or_default(),
            content.content_type.as_str(),
        ),
        _ => summary,
    }
}

fn plain(text: Option<&model::Text>) -> String {
    text.map(|text| as_words(&text.content, text.content_type.as_str()))
        .unwrap_or_default()
}

fn as_words(text: &str, content_type: &str) -> String {
    if content_type.contains("html") {
        words::of_html(&words::with_blocks_apart(text))
    } else {
        words::of_plain(text)
    }
}
