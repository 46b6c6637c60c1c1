//! Parses a feed into entries with stable ids.

use super::fetch::Fetched;
use crate::text;
use feed_rs::model;
use jiff::Timestamp;
use std::collections::{HashMap, HashSet};

const MAX_ENTRIES: usize = 100_000;
/// The length limit of a summary, in characters.
const MAX_SUMMARY: usize = 2000;
/// No more HTML than this is read for one summary.
const MAX_HTML: usize = 32 << 10;

#[derive(Clone, serde::Serialize)]
pub struct FeedEntry {
    pub id: String,
    pub title: String,
    pub link: Option<String>,
    pub published: Option<Timestamp>,
    pub summary: String,
    /// The feed's title, or else its address.
    pub feed: String,
}

pub fn parse(source: &str, fetched: &Fetched) -> Result<Vec<FeedEntry>, String> {
    let source_text = in_utf_8(fetched);
    refuse_too_many_parts(&source_text)?;
    // Turn off feed-rs's generated ids, which depend on the title or are random.
    let parser = feed_rs::parser::Builder::new()
        .base_uri(fetched.url.as_ref())
        .id_generator(|_, _, _| String::new())
        .build();
    let feed = parser
        .parse(super::repair::fixed(&source_text).as_bytes())
        .map_err(|error| format!("it is not RSS, Atom or JSON Feed ({error})"))?;
    let name = feed
        .title
        .as_ref()
        .map(title)
        .filter(|title| !title.is_empty())
        .unwrap_or(source.into());
    let mut entries: Vec<FeedEntry> = feed
        .entries
        .iter()
        .rev()
        .map(|entry| read(entry, source, &name))
        .collect();
    if entries.iter().all(|entry| entry.published.is_some()) {
        entries.sort_by_key(|entry| entry.published);
    }
    Ok(with_distinct_ids(entries))
}

/// Fails if the feed has too many entries. They are counted before parsing, because the parser
/// allocates a kilobyte for each, however short.
fn refuse_too_many_parts(feed: &str) -> Result<(), String> {
    let openers: &[&str] = if feed.starts_with('{') {
        &["{"]
    } else {
        &["<item", "<entry", ":item", ":entry"]
    };
    let count: usize = openers
        .iter()
        .map(|opener| feed.matches(opener).count())
        .sum();
    if count > MAX_ENTRIES {
        return Err(format!("it has more than {MAX_ENTRIES} entries"));
    }
    Ok(())
}

/// Decodes a feed by its byte order mark, else its XML declaration, else the server's charset. The
/// declaration is removed, since its encoding would no longer be true.
fn in_utf_8(fetched: &Fetched) -> String {
    let head = String::from_utf8_lossy(&fetched.bytes[..fetched.bytes.len().min(200)]);
    let declared = head.split_once("?>").and_then(|(declaration, _)| {
        declaration
            .split_once("encoding=")?
            .1
            .split(['"', '\''])
            .nth(1)
    });
    let encoding = declared
        .or(fetched.charset.as_deref())
        .and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes()));
    let (text, ..) = encoding
        .map_or(encoding_rs::UTF_8, |encoding| encoding.output_encoding())
        .decode(&fetched.bytes);
    let text = text.trim_start();
    text.strip_prefix("<?xml ")
        .and_then(|rest| rest.split_once("?>"))
        .map_or(text, |(_, rest)| rest.trim_start())
        .into()
}

fn read(entry: &model::Entry, source: &str, feed: &str) -> FeedEntry {
    let is_its_page =
        |link: &&model::Link| link.rel.as_deref().is_none_or(|rel| rel == "alternate");
    let link = entry
        .links
        .iter()
        .find(is_its_page)
        .or(entry.links.first())
        .map(|link| link.href.trim().to_owned());
    let content = entry
        .content
        .as_ref()
        .and_then(|content| content.body.as_deref());
    let description = entry
        .media
        .iter()
        .find_map(|media| media.description.as_ref());
    let summary = entry
        .summary
        .as_ref()
        .map(|summary| &*summary.content)
        .or(content)
        .or(description.map(|text| &*text.content));
    let summary = as_text(summary.unwrap_or_default());
    let title = entry.title.as_ref().map(title).unwrap_or_default();
    let published = entry
        .published
        .or(entry.updated)
        .and_then(|at| Timestamp::from_second(at.timestamp()).ok());
    let own_id = Some(entry.id.trim().to_owned())
        .filter(|id| !id.is_empty())
        .or(link.clone());
    // The title is the last resort for an id, since titles often get edited.
    let last_resort = || {
        published
            .map(|at| at.to_string())
            .unwrap_or_else(|| short_digest(if summary.is_empty() { &title } else { &summary }))
    };
    let id = own_id.unwrap_or_else(last_resort);
    let is_global = ["http://", "https://", "urn:", "tag:"]
        .iter()
        .any(|start| id.starts_with(start));
    let id = if is_global {
        id
    } else {
        format!("{}:{id}", short_digest(source))
    };
    FeedEntry {
        id,
        title,
        link,
        published,
        summary,
        feed: feed.into(),
    }
}

fn short_digest(text: &str) -> String {
    text::sha256(text)[..12].into()
}

fn title(title: &model::Text) -> String {
    let has_markup = title.content_type.to_string().contains("html")
        || title.content.contains("</")
        || title.content.contains("&#")
        || title.content.contains("&amp;");
    if has_markup {
        as_text(&title.content)
    } else {
        text::excerpt(&title.content, MAX_SUMMARY)
    }
}

fn as_text(html: &str) -> String {
    let html = &html[..html.floor_char_boundary(MAX_HTML)];
    let plain = html2text::config::with_decorator(html2text::render::TrivialDecorator::new())
        .raw_mode(true)
        .allow_width_overflow();
    text::excerpt(
        &plain
            .string_from_read(html.as_bytes(), MAX_HTML)
            .unwrap_or_else(|_| html.into()),
        MAX_SUMMARY,
    )
}

/// Drops duplicates and makes ids unique, since some feeds give several stories one id. Each such
/// story gets a suffix that depends on no other story. If dates show which came first, that one
/// keeps the plain id, which may already be stored.
fn with_distinct_ids(entries: Vec<FeedEntry>) -> Vec<FeedEntry> {
    let mut stories = HashSet::new();
    let is_new = |entry: &FeedEntry| {
        stories.insert((
            entry.id.clone(),
            entry.link.clone(),
            entry.title.clone(),
            entry.summary.clone(),
        ))
    };
    let mut entries: Vec<FeedEntry> = entries.into_iter().filter(is_new).collect();
    let is_ordered = entries.iter().all(|entry| entry.published.is_some());
    // These suffixes end up in stored item keys, so their format must not change.
    let link_and_date = |entry: &FeedEntry| {
        let link = entry.link.as_deref().unwrap_or_default();
        let seconds = entry.published.map_or(0, Timestamp::as_second);
        short_digest(&format!("{link} {seconds}"))
    };
    mark_repeated_ids(&mut entries, is_ordered, link_and_date);
    mark_repeated_ids(&mut entries, false, |entry| {
        short_digest(&format!("{} {}", entry.title, entry.summary))
    });
    entries
}

fn mark_repeated_ids(
    entries: &mut [FeedEntry],
    spares_first: bool,
    mark: impl Fn(&FeedEntry) -> String,
) {
    let mut places: HashMap<String, Vec<usize>> = HashMap::new();
    for (place, entry) in entries.iter().enumerate() {
        places.entry(entry.id.clone()).or_default().push(place);
    }
    for shared in places.values().filter(|places| places.len() > 1) {
        for place in &shared[usize::from(spares_first)..] {
            let entry = &mut entries[*place];
            entry.id = format!("{}#{}", entry.id, mark(entry));
        }
    }
}
