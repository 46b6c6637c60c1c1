//! Gives each story of a feed an id of its own. These ids are stored as items' keys.

use super::entries::FeedEntry;
use crate::pipeline::feeds::Story;
use crate::text;
use jiff::Timestamp;
use std::collections::{HashMap, HashSet};

/// Drops the entries that stand twice, and replaces the ids that the feed gave. `name` is its
/// address. An id depends on the entry's neighbours only for how many marks it needs, so `Story`
/// can name its other forms.
pub fn assign(name: &str, mut entries: Vec<FeedEntry>) -> Vec<FeedEntry> {
    // A feed of one entry often has one link for all its stories, such as /today.
    let is_known_by_a_fixed_link =
        matches!(&*entries, [entry] if entry.id.is_empty() && entry.link.is_some());
    // Without an id to say that they are one story, the same words on two dates are two.
    let mut stories = HashSet::new();
    entries.retain(|entry| {
        let date = if entry.id.is_empty() {
            entry.published
        } else {
            None
        };
        stories.insert((entry.id.clone(), entry.link.clone(), date, text_mark(entry)))
    });
    for entry in &mut entries {
        entry.id = stem(name, entry);
    }
    let stems = counts(entries.iter().map(|entry| entry.id.clone()));
    let dated_stems = counts(
        entries
            .iter()
            .map(|entry| entry.id.clone() + &date_mark(entry)),
    );
    for entry in &mut entries {
        let shares_date = dated_stems[&(entry.id.clone() + &date_mark(entry))] > 1;
        let story = Story {
            stem: entry.id.clone(),
            date_mark: date_mark(entry),
            text_mark: text_mark(entry),
            has_own_date: entry.published.is_some() && !shares_date,
            shares_stem: stems[&entry.id] > 1,
        };
        if is_known_by_a_fixed_link || shares_date {
            entry.id = story.with_both_marks();
        } else if story.shares_stem {
            entry.id = story.with_date_mark();
        }
        entry.story = story;
    }
    entries
}

/// Returns the entry's id, else its link, date or summary. The title is the last resort, since
/// titles often get edited. An id that is unique only within its feed gets the feed's digest.
pub fn stem(name: &str, entry: &FeedEntry) -> String {
    let id = match (&entry.link, entry.published) {
        _ if !entry.id.is_empty() => entry.id.clone(),
        (Some(link), _) => link.clone(),
        (None, Some(at)) => at.to_string(),
        (None, None) if entry.summary.is_empty() => short_digest(&entry.title),
        (None, None) => short_digest(&entry.summary),
    };
    let is_global = ["http://", "https://", "urn:", "tag:"]
        .iter()
        .any(|start| id.starts_with(start));
    if is_global {
        id
    } else {
        format!("{}:{id}", short_digest(name))
    }
}

pub fn date_mark(entry: &FeedEntry) -> String {
    let link = entry.link.as_deref().unwrap_or_default();
    let seconds = entry.published.map_or(0, Timestamp::as_second);
    short_digest(&format!("{link} {seconds}"))
}

pub fn text_mark(entry: &FeedEntry) -> String {
    short_digest(&format!("{} {}", entry.title, entry.summary))
}

fn counts(ids: impl Iterator<Item = String>) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for id in ids {
        *counts.entry(id).or_default() += 1;
    }
    counts
}

fn short_digest(text: &str) -> String {
    text::sha256(text)[..12].into()
}
