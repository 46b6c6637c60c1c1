//! Turns HTML into Markdown, for pages and for mail.

use super::fetch::{self, TIMEOUT};
use crate::sys::clock;
use dom_query::{Document, Matcher, NodeId, NodeRef};
use dom_smoothie::{Config, Readability, TextMode};
use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::Tracer;
use reqwest::Url;
use std::cell::Cell;
use std::time::Instant;

/// Parsing takes time by the square of the depth, and converting takes stack by the depth.
const MAX_DEPTH: usize = 500;
/// A page with more elements is no article, and searching it for one would be slow.
const MAX_ARTICLE_ELEMENTS: usize = 30_000;
/// An article is at least one in this many parts of its page's text. A smaller one is one post of
/// many, and the others would be lost.
const LEAST_ARTICLE_SHARE: usize = 5;
/// A shorter `<noscript>` only asks for scripts. A longer one is the page, as on some forums.
const MAX_NOTICE: usize = 300;
/// The elements that hold no text for a reader.
const UNSEEN: &[&str] = &["head", "script", "style", "svg", "template"];
/// The elements that are the same on every page of a site.
const SURROUNDINGS: &str = "nav, footer";

pub struct Html(Document);

#[derive(Default)]
struct OpenElements(Cell<usize>);

impl Tracer for OpenElements {
    type Handle = NodeId;

    fn trace_handle(&self, _: &NodeId) {
        self.0.set(self.0.get() + 1);
    }
}

impl Html {
    /// Parses `source`, and makes its links absolute if `url` is its address.
    pub fn parse(source: &str, url: Option<&Url>) -> Result<Self, String> {
        let started = Instant::now();
        let mut options = html5ever::ParseOpts::default();
        options.tree_builder.scripting_enabled = false;
        let mut parser = html5ever::parse_document(Document::default(), options);
        let mut rest = source;
        // The limits are checked between small pieces, so that a page is refused early.
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(512));
            parser.process(piece.into());
            rest = after;
            let open = OpenElements::default();
            parser.tokenizer.sink.trace_handles(&open);
            if open.0.get() > MAX_DEPTH {
                return Err(format!("its elements nest more than {MAX_DEPTH} deep"));
            }
            if clock::signed(started.elapsed()) > TIMEOUT {
                return Err(fetch::too_slow());
            }
        }
        let html = Self(parser.finish());
        html.0.select("img[src^='data:']").remove();
        for node in html.0.select("noscript").nodes() {
            if node.text().trim().len() < MAX_NOTICE {
                node.remove_from_parent();
            }
        }
        html.keep_words_apart();
        if let Some(url) = url {
            html.resolve_links(url);
        }
        Ok(html)
    }

    /// dom_query joins the texts of elements that it does not know, so that the cells 3 and 10 of
    /// an uneven table would read 310, and an old price that is struck out would read as today's.
    fn keep_words_apart(&self) {
        self.0
            .select("dt, dd, summary, figcaption, legend")
            .rename("p");
        for (selector, before, after) in [
            ("td, th, caption, button, option, label", "", " "),
            ("a p, a div, a h1, a h2, a h3, a h4, a li", "", " "),
            ("s, del, strike", "(struck out: ", ")"),
            ("sup", "^", ""),
        ] {
            for node in self.0.select(selector).nodes() {
                if node.first_child().is_some() {
                    node.prepend_child(&self.0.tree.new_text(before));
                    node.append_child(&self.0.tree.new_text(after));
                }
            }
        }
    }

    fn resolve_links(&self, url: &Url) {
        let base = self.0.base_uri().and_then(|base| url.join(&base).ok());
        let base = base.as_ref().unwrap_or(url);
        for (selector, attribute) in [("a[href]", "href"), ("img[src]", "src")] {
            for node in self.0.select(selector).nodes() {
                if let Some(Ok(link)) = node.attr(attribute).map(|link| base.join(&link)) {
                    node.set_attr(attribute, link.as_str());
                }
            }
        }
    }

    pub fn all(&self) -> String {
        self.0.md(Some(UNSEEN)).trim().into()
    }

    pub fn without_surroundings(&self) -> String {
        self.0.select(SURROUNDINGS).remove();
        self.all()
    }

    /// Returns the page's article under its title, or `None` if it has none. Readability would take
    /// some scrap of any other page for its article, such as a price list's copyright line.
    pub fn article(&self) -> Option<String> {
        let config = Config {
            text_mode: TextMode::Markdown,
            max_elements_to_parse: MAX_ARTICLE_ELEMENTS,
            ..Config::default()
        };
        let mut readability =
            Readability::with_document(self.0.clone(), None, Some(config)).ok()?;
        if self.0.select("*").length() > MAX_ARTICLE_ELEMENTS || !readability.is_probably_readable()
        {
            return None;
        }
        let article = readability.parse().ok()?;
        if article.length * LEAST_ARTICLE_SHARE < self.length_of_prose() {
            return None;
        }
        match (article.title.trim(), article.text_content.trim()) {
            (_, "") => None,
            ("", text) => Some(text.into()),
            (title, text) => Some(format!("# {title}\n\n{text}")),
        }
    }

    /// Counts the characters of the page's own text, which leaves out its links and surroundings.
    fn length_of_prose(&self) -> usize {
        let page = self.0.clone();
        page.select(&format!("a, {SURROUNDINGS}, {}", UNSEEN.join(", ")))
            .remove();
        page.root().normalized_char_count()
    }

    /// Returns the text of each element that matches. One that lies in another match is left out,
    /// since that has its text already.
    pub fn selected(&self, matcher: &Matcher) -> Vec<String> {
        let found = self.0.select_matcher(matcher);
        let ids: std::collections::HashSet<NodeId> =
            found.nodes().iter().map(|node| node.id).collect();
        found
            .nodes()
            .iter()
            .filter(|node| !node.ancestors_it(None).any(|above| ids.contains(&above.id)))
            .map(|node| self.markdown_of(node))
            .collect()
    }

    /// dom_query converts only what is inside a node. A list or a table needs its own element for
    /// its form, so that is put inside another.
    fn markdown_of(&self, node: &NodeRef) -> String {
        let mut outer = *node;
        if node.is("ol, ul, table, pre, img") {
            outer = self.0.tree.new_element("div");
            outer.append_child(node);
        }
        outer.md(Some(UNSEEN)).trim().into()
    }
}
