//! What `apx feed` tells the routine that lists its entries, and what follows for their keys: which
//! entries are old stories under another id, and which come from a feed that was only just added.

use super::listing::{self, Item};
use crate::text;
use crate::text::mask::Mask;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};

/// A routine remembers this many feeds, for the sake of one whose address changes with every run.
const MAX_REMEMBERED: usize = 10_000;

/// The parts of an entry's id. It is the stem alone, unless marks are needed to tell stories apart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Story {
    pub stem: String,
    /// A digest of the link and the date.
    pub date_mark: String,
    /// A digest of the title and the summary.
    pub text_mark: String,
    /// It has a date, which no other entry with its stem and link has.
    pub has_own_date: bool,
    /// Another entry of the feed has the same stem.
    pub shares_stem: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EntryReport {
    /// The entry as it was printed.
    pub line: String,
    /// The entry as apx 0.2.0 would have printed it.
    pub former_line: Option<String>,
    pub story: Story,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FeedReport {
    feed: KnownFeed,
    /// `None` if the feed could not be read.
    entries: Option<Vec<EntryReport>>,
}

/// A feed as a routine remembers it. These are digests, since an address may be a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownFeed {
    address: String,
    /// The address without its query.
    path: String,
    title: Option<String>,
}

impl Story {
    pub fn with_date_mark(&self) -> String {
        format!("{}#{}", self.stem, self.date_mark)
    }

    pub fn with_both_marks(&self) -> String {
        format!("{}#{}", self.stem, self.marks())
    }

    pub fn marks(&self) -> String {
        format!("{}#{}", self.date_mark, self.text_mark)
    }

    /// Whether this is the story of the same stem that had the `earlier` marks. It is if only its
    /// text was edited, or only its date. A story in which both are new is a new one.
    pub fn continues(&self, earlier: &str) -> bool {
        let mut marks = earlier.rsplit('#');
        let has_same_text = marks.next() == Some(&self.text_mark);
        let has_same_date = self.has_own_date && marks.next() == Some(&self.date_mark);
        has_same_text || has_same_date
    }

    /// Like `continues`, for the latest of these stories' marks, which come newest first. A date
    /// that two of them share tells nothing.
    pub fn continues_latest(&self, earlier: &[&str]) -> bool {
        let with_its_date = earlier
            .iter()
            .filter(|marks| marks.starts_with(&self.date_mark));
        let story = Self {
            has_own_date: self.has_own_date && with_its_date.count() < 2,
            ..self.clone()
        };
        earlier.first().is_some_and(|marks| story.continues(marks))
    }
}

impl FeedReport {
    /// `read` is the feed's title and its entries, if it could be read.
    pub fn new(address: &str, read: Option<(&str, Vec<EntryReport>)>) -> Self {
        let digest = |text: &str| text::sha256(text)[..16].to_owned();
        let (title, entries) = read.unzip();
        Self {
            feed: KnownFeed {
                address: digest(address),
                path: digest(address.split('?').next().unwrap_or(address)),
                title: title.filter(|title| !title.is_empty()).map(digest),
            },
            entries,
        }
    }

    /// Whether apx 0.2.0 gave none of this feed's entries.
    fn was_unreadable(&self) -> bool {
        self.entries.as_ref().is_some_and(|entries| {
            !entries.is_empty() && entries.iter().all(|entry| entry.former_line.is_none())
        })
    }
}

impl KnownFeed {
    /// Whether `other` is this feed at another address, as when a query holds the date.
    fn has_moved_to(&self, other: &Self) -> bool {
        self.path == other.path || (self.title.is_some() && self.title == other.title)
    }
}

/// The feeds of one listing, and where its items came from.
#[derive(Default)]
pub struct Feeds {
    feeds: Vec<FeedReport>,
    /// By item key. An item that `apx feed` did not print, or that was changed beyond recognition
    /// on its way, has no origin.
    origins: HashMap<String, Origin>,
}

#[derive(Default)]
pub struct Origin {
    /// The feeds that list the item, as indexes.
    feeds: Vec<usize>,
    /// The other keys under which the same story may be stored.
    pub other_keys: Vec<String>,
    /// The story, if the item's key is its id.
    pub story: Option<Story>,
}

/// Which feeds of a listing were read for the first time.
pub struct Arrivals {
    is_new: Vec<bool>,
    /// What the routine remembers from now on.
    pub known: Vec<KnownFeed>,
}

impl Feeds {
    /// Finds the entries among `items`, whose keys come from `field`. A command after `apx feed`
    /// may have kept only each entry's id or link.
    pub fn new(feeds: Vec<FeedReport>, items: &[Item], field: Option<&str>, mask: &Mask) -> Self {
        let listed: HashSet<&str> = items.iter().map(|item| &*item.key).collect();
        let mut origins: HashMap<String, Origin> = HashMap::new();
        for (index, feed) in feeds.iter().enumerate() {
            for entry in feed.entries.iter().flatten() {
                let key_by = |field| {
                    let key =
                        listing::stored_form(&listing::key_of(&entry.line, field).ok()?, mask);
                    listed.contains(&*key).then_some((key, field))
                };
                let Some((key, field)) = [field, Some("id"), Some("link")]
                    .into_iter()
                    .find_map(key_by)
                else {
                    continue;
                };
                let origin = origins.entry(key).or_default();
                origin.feeds.push(index);
                origin.other_keys.extend(other_keys(entry, field, mask));
                if field == Some("id") {
                    origin.story = Some(entry.story.clone());
                }
            }
        }
        Self { feeds, origins }
    }

    /// Files an item's origin under the key that it has been given.
    pub fn rekey(&mut self, from: &str, to: &str) {
        if let Some(origin) = self.origins.remove(from) {
            self.origins.insert(to.into(), origin);
        }
    }

    pub fn origin(&self, item: &Item) -> Option<&Origin> {
        self.origins.get(&item.key)
    }

    /// Returns the feeds that a routine is taken to know if it has keys and no list of its feeds:
    /// all those that could have given it a key.
    pub fn presumed_known(&self) -> Vec<KnownFeed> {
        let readable = self.feeds.iter().filter(|feed| !feed.was_unreadable());
        readable.map(|feed| feed.feed.clone()).collect()
    }

    /// Compares the listing's feeds with the `known` ones.
    pub fn arrivals(&self, known: Vec<KnownFeed>) -> Arrivals {
        let listed: HashSet<&str> = self.feeds.iter().map(|feed| &*feed.feed.address).collect();
        let (present, mut absent): (Vec<_>, Vec<_>) = known
            .into_iter()
            .partition(|feed| listed.contains(&*feed.address));
        let mut known = present;
        let mut addresses: HashSet<String> =
            known.iter().map(|feed| feed.address.clone()).collect();
        let mut new_addresses = HashSet::new();
        for FeedReport { feed, entries } in &self.feeds {
            if entries.is_none() || !addresses.insert(feed.address.clone()) {
                continue;
            }
            match absent.iter().position(|old| old.has_moved_to(feed)) {
                Some(place) => drop(absent.remove(place)),
                None => drop(new_addresses.insert(&feed.address)),
            }
            known.push(feed.clone());
        }
        known.extend(absent.into_iter().take(MAX_REMEMBERED));
        let is_new = |feed: &FeedReport| new_addresses.contains(&feed.feed.address);
        Arrivals {
            is_new: self.feeds.iter().map(is_new).collect(),
            known,
        }
    }
}

impl Arrivals {
    /// Whether only feeds that were read for the first time list the item.
    pub fn brought(&self, origin: &Origin) -> bool {
        origin.feeds.iter().all(|index| self.is_new[*index])
    }
}

/// Returns the keys that an entry had in 0.2.0, with more or fewer marks, or with its site's other
/// scheme.
fn other_keys(entry: &EntryReport, field: Option<&str>, mask: &Mask) -> Vec<String> {
    let lines = std::iter::once(&entry.line).chain(&entry.former_line);
    let mut keys: Vec<String> = lines
        .filter_map(|line| listing::key_of(line, field).ok())
        .collect();
    if field == Some("id") {
        let story = &entry.story;
        keys.extend([
            story.with_both_marks(),
            story.with_date_mark(),
            story.stem.clone(),
        ]);
    }
    let twins: Vec<String> = keys
        .iter()
        .filter_map(|key| with_other_scheme(key))
        .collect();
    keys.extend(twins);
    keys.dedup();
    keys.iter()
        .flat_map(|key| listing::stored_forms(key, mask))
        .collect()
}

fn with_other_scheme(key: &str) -> Option<String> {
    match key.split_once("://")? {
        ("http", rest) => Some(format!("https://{rest}")),
        ("https", rest) => Some(format!("http://{rest}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each feed is `address=title`. One with no title could not be read.
    fn feeds(listed: &str) -> Feeds {
        let report = |feed: &str| match feed.split_once('=') {
            Some((address, title)) => FeedReport::new(address, Some((title, Vec::new()))),
            None => FeedReport::new(feed, None),
        };
        Feeds {
            feeds: listed.split(' ').map(report).collect(),
            ..Feeds::default()
        }
    }

    #[test]
    fn a_feed_is_new_when_it_is_first_read_unless_it_has_only_moved() {
        for (listings, expected) in [
            (&["a=A", "a=A b=B"][..], &[false, true][..]),
            (&["a=A", "a=A b=A"], &[false, true]),
            (&["a=A b", "a=A b=B"], &[false, true]),
            (&["a=A b=B", "a=A b", "a=A b=B"], &[false, false]),
            (&["a=A b=B", "a=A", "a=A b=B"], &[false, false]),
            (&["a=A", "b=B"], &[true]),
            (&["a=A", "b=A"], &[false]),
            (&["a?day1=Monday", "a?day2=Tuesday"], &[false]),
        ] {
            let mut known = Vec::new();
            let mut is_new = Vec::new();
            for listed in listings {
                Arrivals { known, is_new } = feeds(listed).arrivals(known);
            }
            assert_eq!(is_new, expected, "{listings:?}");
        }
    }
}
