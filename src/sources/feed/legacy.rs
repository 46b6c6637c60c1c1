//! Reads a feed as apx 0.2.0 did, with its faults. The keys in a store of that release were made
//! from these lines, so an entry that is printed otherwise today can still be recognised.

use super::document::{self, Document};
use super::entries::{self, FeedEntry};
use super::xml::{self, Element};
use super::{ids, words};
use crate::sources::fetch::Fetched;
use feed_rs::model;
use reqwest::Url;
use std::collections::{HashMap, HashSet};

/// The elements that held others, and those that gave a field. feed-rs panics on some others.
const CONTAINERS: &[&str] = &["rss", "RDF", "feed", "channel", "item", "entry", "group"];
const FIELDS: &[&str] = &[
    "title",
    "description",
    "summary",
    "content",
    "encoded",
    "pubDate",
    "date",
    "published",
    "updated",
    "guid",
    "id",
    "link",
    "comments",
    "commentRss",
    "commentRSS",
];
const MAX_DEPTH: usize = 5;

/// Returns each entry's line, by its place in the feed. It is empty if 0.2.0 could not read them.
pub fn lines(source: &str, fetched: &Fetched, document: &Document) -> Vec<Option<String>> {
    let base = fetched.url.clone().map(|url| with_login(source, url));
    let text = match &document.xml {
        Some(xml) => xml::root(xml).and_then(|root| with_only_what_was_read(&root, 0)),
        None => Ok(document.readable.clone()),
    };
    let feed = match text.and_then(|text| document::parse(&text, base.as_ref())) {
        Ok(feed) if feed.entries.len() == document.entries => feed,
        _ => return Vec::new(),
    };
    let name = feed
        .title
        .as_ref()
        .map(title)
        .filter(|title| !title.is_empty());
    let read = |(place, entry)| {
        let entry = FeedEntry {
            feed: name.clone().unwrap_or(source.into()),
            place,
            ..fields(entry)
        };
        FeedEntry {
            id: ids::stem(source, &entry),
            ..entry
        }
    };
    let mut entries = entries::oldest_first(feed.entries.iter().enumerate().map(read).collect());
    let mut stories = HashSet::new();
    entries.retain(|entry| {
        stories.insert((entry.id.clone(), entry.link.clone(), ids::text_mark(entry)))
    });
    let is_ordered = entries.iter().all(|entry| entry.published.is_some());
    mark_repeated_ids(&mut entries, is_ordered, ids::date_mark);
    mark_repeated_ids(&mut entries, false, ids::text_mark);
    let mut lines = vec![None; feed.entries.len()];
    for entry in entries {
        lines[entry.place] = Some(serde_json::json!(entry).to_string());
    }
    lines
}

fn with_only_what_was_read(element: &Element, depth: usize) -> Result<String, String> {
    let name = element.local_name();
    let is_a_file = name == "content" && element.attribute("url").is_some();
    let inner: String = if (CONTAINERS.contains(&name) || is_a_file) && depth < MAX_DEPTH {
        let children = element.children()?;
        let kept = children
            .iter()
            .map(|child| with_only_what_was_read(child, depth + 1));
        kept.collect::<Result<_, _>>()?
    } else if FIELDS.contains(&name) {
        element.inner.into()
    } else {
        return Ok(String::new());
    };
    Ok(format!("<{}>{inner}</{}>", &*element.start, element.name()))
}

/// In 0.2.0's keys, a relative link has the login of the feed's address.
fn with_login(source: &str, mut url: Url) -> Url {
    if let Ok(first) = Url::parse(source)
        && first.origin() == url.origin()
    {
        let _ = url.set_username(first.username());
        let _ = url.set_password(first.password());
    }
    url
}

fn fields(entry: &model::Entry) -> FeedEntry {
    let is_its_page =
        |link: &&model::Link| link.rel.as_deref().is_none_or(|rel| rel == "alternate");
    let link = entry.links.iter().find(is_its_page).or(entry.links.first());
    let summary = entry.summary.as_ref().map(|summary| &*summary.content);
    let content = entry
        .content
        .as_ref()
        .and_then(|content| content.body.as_deref());
    let description = entry
        .media
        .iter()
        .find_map(|media| media.description.as_ref());
    let summary = summary
        .or(content)
        .or(description.map(|text| &*text.content));
    FeedEntry {
        id: entry.id.trim().into(),
        title: entry.title.as_ref().map(title).unwrap_or_default(),
        link: link.map(|link| link.href.trim().into()),
        published: entries::published(entry),
        summary: words::of_html(summary.unwrap_or_default()),
        ..FeedEntry::default()
    }
}

fn title(title: &model::Text) -> String {
    let has_markup = title.content_type.as_str().contains("html")
        || ["</", "&#", "&amp;"]
            .iter()
            .any(|sign| title.content.contains(sign));
    if has_markup {
        words::of_html(&title.content)
    } else {
        words::of_plain(&title.content)
    }
}

fn mark_repeated_ids(
    entries: &mut [FeedEntry],
    spares_first: bool,
    mark: fn(&FeedEntry) -> String,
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
