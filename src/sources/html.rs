//! Parses HTML, and picks the part of it that is wanted.

use super::fetch::{self, TIMEOUT};
use super::markdown::{self, UNSEEN};
use crate::sys::clock;
use dom_query::{Document, Matcher, NodeId};
use dom_smoothie::{Config, Readability};
use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::Tracer;
use reqwest::Url;
use std::cell::Cell;
use std::collections::HashSet;
use std::time::Instant;

/// Parsing takes time by the square of the depth, and converting takes stack by the depth.
const MAX_DEPTH: usize = 500;
/// A page with more elements is no article, and searching it for one would be slow.
const MAX_ARTICLE_ELEMENTS: usize = 30_000;
/// The least share of a page's text that its article has, if the page marks it as one, and if not.
/// A smaller part is one post or one chapter of many, and the others would be lost.
const LEAST_MARKED_SHARE: f64 = 0.2;
const LEAST_UNMARKED_SHARE: f64 = 0.8;
/// A shorter `<noscript>` only asks for scripts. A longer one is the page, as on some forums.
const MAX_NOTICE: usize = 300;
/// An article that the page does not mark as one has at least this many characters.
const LEAST_UNMARKED_ARTICLE: usize = 2500;
/// Another `<article>` with this many characters is a post beside it, and not a link to one.
const LEAST_POST: usize = 100;
/// A page that loads scripts and has less text than this only says that it is loading.
const LEAST_BESIDE_SCRIPTS: usize = 30;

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

        if let Some(url) = url {
            html.resolve_links(url);
        }
        Ok(html)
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

    pub fn all(self) -> String {
        markdown::prepare(&self.0);
        markdown::of(&self.0.root())
    }

    /// Returns the page without its menus and the site's footer. A card's own footer stays.
    pub fn without_surroundings(self) -> String {
        let footers = self.0.select("footer:not(main *, article *, section *)");
        if footers.length() == 1 {
            footers.remove();
        }
        self.0.select("nav, body > footer").remove();
        self.all()
    }

    /// Whether the page has next to no text until a script draws it, or a refresh leads to another.
    pub fn needs_scripts(&self) -> bool {
        let leads_on = "script[src], meta[http-equiv='refresh' i][content*='url' i]";
        self.0.select(leads_on).exists() && self.length_without(UNSEEN) < LEAST_BESIDE_SCRIPTS
    }

    /// Returns the page's article under its title, or `None` if it has none. Readability would take
    /// some part of any other page for its article, such as the questions under a price list.
    pub fn article(&self) -> Option<String> {
        if self.0.select("*").length() > MAX_ARTICLE_ELEMENTS || self.has_several_posts() {
            return None;
        }
        let page = self.0.clone();
        // Readability drops every aside, but one within an article is a note or a warning.
        page.select("article aside").rename("blockquote");
        let mut readability =
            Readability::with_document(page, None, Some(Config::default())).ok()?;
        if !readability.is_probably_readable() {
            return None;
        }
        let article = readability.parse().ok()?;
        let is_marked = article.published_time.is_some()
            || self
                .0
                .select("article, meta[property='og:type'][content='article']")
                .exists();
        let prose = self.length_without(&[UNSEEN, &["a", "nav", "footer"]].concat());
        let share = article.length as f64 / prose as f64;
        let is_an_article = if is_marked {
            share >= LEAST_MARKED_SHARE
        } else {
            share >= LEAST_UNMARKED_SHARE && article.length >= LEAST_UNMARKED_ARTICLE
        };
        if !is_an_article {
            return None;
        }
        let text = Self(Document::from(article.content)).all();
        match article.title.trim() {
            _ if text.is_empty() => None,
            "" => Some(text),
            title => Some(format!("# {title}\n\n{text}")),
        }
    }

    fn has_several_posts(&self) -> bool {
        let posts = self
            .0
            .select("article:not(article *, aside *, [class*='comment'], [id*='comment'] *)");
        let is_a_post = |node: &&dom_query::NodeRef| node.normalized_char_count() >= LEAST_POST;
        posts.nodes().iter().filter(is_a_post).count() > 1
    }

    /// Counts the characters of the page's text, leaving out these elements.
    fn length_without(&self, elements: &[&str]) -> usize {
        let page = self.0.clone();
        page.select(&elements.join(", ")).remove();
        page.root().normalized_char_count()
    }

    /// Returns the text of each element that matches. One that lies in another match is left out,
    /// since that has its text already.
    pub fn selected(self, matcher: &Matcher) -> Vec<String> {
        let mut found = self.0.select_matcher(matcher).nodes().to_vec();
        let ids: HashSet<NodeId> = found.iter().map(|node| node.id).collect();
        found.retain(|node| !node.ancestors_it(None).any(|above| ids.contains(&above.id)));
        markdown::prepare(&self.0);
        found.iter().map(markdown::of).collect()
    }
}
