//! Reads RSS, Atom and JSON Feed into the items that `apx feed` prints.

mod entries;
mod fetch;
mod repair;

pub use entries::FeedEntry;

/// Returns one feed's entries, oldest first. `source` is a URL or a file.
pub async fn read(source: &str) -> Result<Vec<FeedEntry>, String> {
    entries::parse(source, &fetch::fetch(source).await?)
}

/// Returns `source` without its password, so that it can be stored.
pub fn name(source: &str) -> String {
    match reqwest::Url::parse(source) {
        Ok(mut url) if url.password().is_some() => {
            let _ = url.set_password(None);
            url.into()
        }
        _ => source.into(),
    }
}

/// Merges several feeds' entries, oldest first. An entry with no date stays after the entry that
/// precedes it in its feed.
pub fn merge(feeds: Vec<Vec<FeedEntry>>) -> Vec<FeedEntry> {
    let mut dated = Vec::new();
    for feed in feeds {
        let mut date = None;
        for entry in feed {
            date = entry.published.or(date);
            dated.push((date, entry));
        }
    }
    dated.sort_by_key(|(date, _)| *date);
    dated.into_iter().map(|(_, entry)| entry).collect()
}
