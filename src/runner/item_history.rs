//! Compares a listing with what its routine has stored.

use crate::error::Result;
use crate::pipeline::feeds::{Feeds, KnownFeed, Story};
use crate::pipeline::listing::Item;
use crate::routine::FirstRun;
use crate::routine::items::Source;
use crate::store::{ItemSource, Reader};
use std::collections::HashSet;

pub struct Listing {
    pub items: Vec<Item>,
    pub feeds: Feeds,
}

/// Finds the stored keys of items that are listed under another key today.
pub struct Renames<'a> {
    listing: &'a Listing,
    /// The keys that belong to some item of the listing, and so to no other.
    taken: HashSet<String>,
}

/// The items that `first_run: skip` takes for done.
pub struct Baseline {
    pub keys: HashSet<String>,
    /// The feeds that the routine knows after this listing.
    pub feeds: Vec<KnownFeed>,
}

impl Listing {
    pub fn without_feeds(items: Vec<Item>) -> Self {
        Self {
            items,
            feeds: Feeds::default(),
        }
    }

    pub fn story(&self, item: &Item) -> Option<&Story> {
        self.feeds.origin(item)?.story.as_ref()
    }

    /// Keeps the marks on the key of a story whose stem has named several. Otherwise the next story
    /// that has this stem to itself would be taken for it.
    pub fn keep_marks(&mut self, db: &Reader, source: i64) -> Result<()> {
        for place in 0..self.items.len() {
            let item = &self.items[place];
            let Some(story) = self.story(item).filter(|story| story.stem == item.key) else {
                continue;
            };
            if !db.latest_marked_stories(source, &story.stem)?.is_empty() {
                let key = story.with_both_marks();
                self.feeds.rekey(&self.items[place].key, &key);
                self.items[place].key = key;
            }
        }
        Ok(())
    }

    /// The baseline is all of a routine's first listing, and later all that a new feed brings.
    pub fn baseline(
        &self,
        db: &Reader,
        stored: Option<ItemSource>,
        source: &Source,
    ) -> Result<Baseline> {
        let known = match stored {
            Some(stored) => db
                .known_feeds(stored.id)?
                .unwrap_or_else(|| self.feeds.presumed_known()),
            None => Vec::new(),
        };
        let arrivals = self.feeds.arrivals(known);
        let mut keys = HashSet::new();
        if source.first_run == FirstRun::Skip {
            for item in &self.items {
                let origin = self.feeds.origin(item);
                if stored.is_none() || origin.is_some_and(|origin| arrivals.brought(origin)) {
                    keys.insert(item.key.clone());
                }
            }
        }
        Ok(Baseline {
            keys,
            feeds: arrivals.known,
        })
    }
}

impl<'a> Renames<'a> {
    pub fn of(listing: &'a Listing) -> Self {
        Self {
            listing,
            taken: listing.items.iter().map(|item| item.key.clone()).collect(),
        }
    }

    /// Returns the first of `keys` that is stored, or else a key that the item's feed gave it.
    pub fn find(
        &mut self,
        db: &Reader,
        source: i64,
        item: &Item,
        mut keys: Vec<String>,
    ) -> Result<Option<String>> {
        if let Some(origin) = self.listing.feeds.origin(item) {
            keys.extend(origin.other_keys.iter().cloned());
        }
        let story = self.listing.story(item);
        if let Some(story) = story.filter(|story| !story.shares_stem) {
            let (latest, marks): (Vec<_>, Vec<_>) = db
                .latest_marked_stories(source, &story.stem)?
                .into_iter()
                .unzip();
            if story.continues_latest(&Vec::from_iter(marks.iter().map(String::as_str))) {
                keys.extend(latest.into_iter().next());
            }
        }
        // An id has marks because its stem names several stories, so a stored key may be another's.
        let one_of_several = story.filter(|story| {
            item.key.ends_with(&story.date_mark) || item.key.ends_with(&story.text_mark)
        });
        for key in keys {
            let Some(stored) = db.item(source, &key)? else {
                continue;
            };
            let is_anothers = one_of_several
                .zip(stored.story_marks)
                .is_some_and(|(story, marks)| !story.continues(&marks));
            if !is_anothers && self.taken.insert(key.clone()) {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }
}
