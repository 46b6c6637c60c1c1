//! The messages that routines have sent.

use super::page::{Page, badge, command, frame, prose};
use crate::error::Result;
use crate::report::SentMessage;
use crate::store::SentFilter;
use crate::text;
use maud::{Markup, html};

const MAX_ON_ITS_PAGE: usize = 200;
/// The most bytes shown of one message's text.
const MAX_TEXT: usize = 16 << 10;

/// Renders the latest `limit` messages, if there are any.
pub fn latest(page: &Page, filter: SentFilter, limit: usize) -> Result<Markup> {
    let messages = SentMessage::list(page.db, filter, limit + 1)?;
    Ok(html! {
        @if !messages.is_empty() {
            section #sent {
                h2 { "Sent" }
                (list(page, messages.iter().take(limit)))
                @if messages.len() > limit {
                    p.more { a href={ (page.base) "/sent" } { "Earlier messages" } }
                }
            }
        }
    })
}

pub fn render(page: &Page) -> Result<Markup> {
    let messages = SentMessage::list(page.db, SentFilter::default(), MAX_ON_ITS_PAGE + 1)?;
    let content = html! {
        nav #trail.trail aria-label="Breadcrumb" { a href={ (page.base) "/" } { "Board" } }
        h1 #headline { @if messages.is_empty() { "Nothing has been sent" } @else { "Sent" } }
        (list(page, messages.iter().take(MAX_ON_ITS_PAGE)))
        @if messages.len() > MAX_ON_ITS_PAGE {
            p.commands {
                "These are the latest " (MAX_ON_ITS_PAGE) ". More are in "
                (command("apx sent --since 4w"))
            }
        }
    };
    Ok(frame(page.base, &page.clock(), "Sent", content))
}

pub fn list<'a>(page: &Page, messages: impl Iterator<Item = &'a SentMessage>) -> Markup {
    html! { ul.panel.rows { @for sent in messages { (row(page, sent)) } } }
}

fn row(page: &Page, sent: &SentMessage) -> Markup {
    let id = text::sha256(format!("{} {} {}", sent.run, sent.place, sent.digest));
    let whole = text::printable(&text::bounded(&sent.in_words(), MAX_TEXT));
    let start = text::excerpt(&whole, 120);
    html! {
        li #{ "sent-" (id[..12]) } {
            (badge(sent.status))
            div {
                a href=(page.run_url(sent.run_id)) { (sent.project) "/" (sent.routine) }
                span.dim {
                    @if sent.is_alert { " · an alert" }
                    @if !sent.channel.is_empty() { " · to " (sent.channel) }
                    " · " (page.time(sent.at))
                }
                @if start == whole { p { (whole) } } @else {
                    details { summary { (start) } pre { (whole) } }
                }
                @if let Some(error) = &sent.error { p.dim { (prose(error)) } }
            }
        }
    }
}
