//! A provider's own search of the web.

use super::{list, text};
use serde_json::Value;

/// The most searches for one request. Gemini takes no such limit.
pub const MAX_SEARCHES: i64 = 5;
/// The input tokens that are reserved for the results of one search.
pub const TOKENS_A_SEARCH: i64 = 4000;

/// What a model's searches gave for one reply. `Tokens` has their number.
#[derive(Clone, Default)]
pub struct Searched {
    /// The addresses that were found or cited.
    pub sources: Vec<String>,
    /// Whether any search came back, even with no results.
    pub has_worked: bool,
    /// Why a search failed, if one did.
    pub failure: Option<String>,
    /// What the model said between its searches, and that is no part of its answer.
    pub asides: Vec<String>,
}

impl Searched {
    /// Adds the `url` of each of these objects.
    pub(super) fn add<'a>(&mut self, found: impl IntoIterator<Item = &'a Value>) {
        let addresses = found.into_iter().map(|source| text(&source["url"]));
        self.sources.extend(
            addresses
                .filter(|address| !address.is_empty())
                .map(Into::into),
        );
    }

    /// Adds what a text cites. The chat protocol nests each citation, and Responses does not.
    pub(super) fn add_citations(&mut self, annotations: &Value) {
        self.add(
            list(annotations)
                .iter()
                .map(|cited| cited.get("url_citation").unwrap_or(cited)),
        );
    }
}
