//! RSS, Atom and JSON Feed, as the items that `apx feed` prints.

mod entries;
mod fetch;
mod repair;

pub use entries::FeedEntry;

/// One feed's entries, oldest first. `source` is an address or a file.
pub async fn read(source: &str) -> Result<Vec<FeedEntry>, String> {
    entries::parse(source, &fetch::fetch(source).await?)
}

/// A source as the record names it, with no password.
pub fn name(source: &str) -> String {
    match reqwest::Url::parse(source) {
        Ok(mut url) if url.password().is_some() => {
            let _ = url.set_password(None);
            url.into()
        }
        _ => source.into(),
    }
}

/// Several feeds' entries, oldest first. One with no date stays behind the entry before it.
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
