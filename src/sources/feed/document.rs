//! Turns a feed's bytes into a text that feed-rs reads whole.

use super::atom::Atom;
use super::xml;
use crate::sources::fetch::Fetched;
use feed_rs::model;
use reqwest::Url;
use serde_json::Value;

/// feed-rs allocates a kilobyte for each entry, however short, so they are counted before it runs.
const MAX_ENTRIES: usize = 100_000;

pub struct Document {
    pub readable: String,
    /// The feed's own XML. `None` for a JSON Feed.
    pub xml: Option<String>,
    /// How many entries the feed has.
    pub entries: usize,
}

impl Document {
    pub fn of(fetched: &Fetched) -> Result<Self, String> {
        let text = fetched.text(None)?;
        let is_json = text.trim_start().starts_with('{');
        let openers: &[&str] = if is_json {
            &["{"]
        } else {
            &["<item", "<entry", ":item", ":entry"]
        };
        let count: usize = openers
            .iter()
            .map(|opener| text.matches(opener).count())
            .sum();
        if count > MAX_ENTRIES {
            return Err(format!("it has more than {MAX_ENTRIES} entries"));
        }
        if is_json {
            return Self::of_json(&text);
        }
        let xml = xml::with_ampersands_escaped(&text);
        let atom = Atom::of(&xml::root(&xml)?)?;
        Ok(Self {
            readable: atom.xml,
            xml: Some(xml),
            entries: atom.entries,
        })
    }

    /// feed-rs refuses a whole feed for one id that is a number, so those are made text.
    fn of_json(text: &str) -> Result<Self, String> {
        let mut feed: Value =
            serde_json::from_str(text).map_err(|error| format!("its JSON is broken: {error}"))?;
        let mut entries = 0;
        for item in feed
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            entries += 1;
            if let Some(id) = item.get_mut("id").filter(|id| id.is_number()) {
                *id = id.to_string().into();
            }
        }
        Ok(Self {
            readable: feed.to_string(),
            xml: None,
            entries,
        })
    }
}

pub fn parse(text: &str, url: Option<&Url>) -> Result<model::Feed, String> {
    // Turn off feed-rs's generated ids, which depend on the title or are random.
    feed_rs::parser::Builder::new()
        .base_uri(url)
        .id_generator(|_, _, _| String::new())
        .build()
        .parse(text.as_bytes())
        .map_err(|error| format!("it is not RSS, Atom or JSON Feed ({error})"))
}
