//! Reads a web page as Markdown, for `apx page` and the tool `http_get`.

use super::fetch::{self, Fetched};
use super::html::Html;
use dom_query::Matcher;

pub const ACCEPT: &str = "text/html, application/xhtml+xml, */*;q=0.8";

#[derive(Clone)]
pub enum Part {
    /// The article, or the whole page if it has none.
    Article,
    Whole,
    /// What a CSS selector matches.
    Selected(String),
}

#[derive(Debug, thiserror::Error)]
pub enum PageError {
    #[error("`{0}` matches nothing")]
    NoMatch(String),
    #[error("what `{0}` matches has no text")]
    MatchHasNoText(String),
    #[error("it has no text; a page that scripts draw cannot be read")]
    NoText,
    #[error(
        "it has next to no text without its scripts, which apx does not run; `apx page --whole` \
         gives what it has"
    )]
    NeedsScripts,
    #[error("{0}")]
    Unreadable(String),
}

impl From<String> for PageError {
    fn from(cause: String) -> Self {
        Self::Unreadable(cause)
    }
}

pub fn matcher(selector: &str) -> Result<Matcher, String> {
    Matcher::new(selector).map_err(|_| format!("`{selector}` is not a CSS selector"))
}

/// Returns a part of an HTML page as Markdown. Any other text, such as JSON, is returned as it is.
pub async fn text(page: Fetched, part: Part) -> Result<String, PageError> {
    fetch::parse_in_time(move || Ok(convert(&page, &part))).await?
}

fn convert(page: &Fetched, part: &Part) -> Result<String, PageError> {
    if let Some(kind) = binary_kind(page) {
        return Err(format!("it is {kind}, and no text").into());
    }
    let source = page.text(declared_charset(&page.head()).as_deref())?;
    if source.contains('\0') {
        return Err("it is binary, and no text".to_owned().into());
    }
    let html = || Html::parse(&source, page.url.as_ref());
    let text = match part {
        Part::Selected(selector) => return selected(html()?, selector),
        _ if !is_html(page, &source) => source.trim_end().into(),
        Part::Whole => html()?.all(),
        Part::Article => {
            let html = html()?;
            if html.needs_scripts() {
                return Err(PageError::NeedsScripts);
            }
            html.article()
                .unwrap_or_else(|| html.without_surroundings())
        }
    };
    if text.is_empty() {
        return Err(PageError::NoText);
    }
    Ok(text)
}

fn selected(html: Html, selector: &str) -> Result<String, PageError> {
    let mut texts = html.selected(&matcher(selector)?);
    if texts.is_empty() {
        return Err(PageError::NoMatch(selector.into()));
    }
    texts.retain(|text| !text.is_empty());
    if texts.is_empty() {
        return Err(PageError::MatchHasNoText(selector.into()));
    }
    Ok(texts.join("\n\n"))
}

fn binary_kind(page: &Fetched) -> Option<&str> {
    if page.bytes.starts_with(b"%PDF-") {
        return Some("a PDF");
    }
    let kind = page.content_type.as_ref()?;
    matches!(kind.type_().as_str(), "image" | "audio" | "video" | "font")
        .then(|| kind.essence_str())
}

fn is_html(page: &Fetched, source: &str) -> bool {
    match &page.content_type {
        Some(kind) => matches!(kind.subtype().as_str(), "html" | "xhtml"),
        None => page.url.is_none() || source.trim_start().starts_with('<'),
    }
}

/// Finds the label in `<meta charset=…>`, or in the `content` of an older `<meta>`.
fn declared_charset(head: &str) -> Option<String> {
    head.to_lowercase().split("<meta").skip(1).find_map(|tag| {
        let (_, value) = tag.split('>').next()?.split_once("charset")?;
        let is_of_a_label = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let mut words = value.split(|c| !is_of_a_label(c));
        words.find(|word| !word.is_empty()).map(Into::into)
    })
}
