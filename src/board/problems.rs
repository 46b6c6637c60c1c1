//! The list of what needs a person, on the first page, on a routine's page and on a page of its
//! own.

use super::filter::Query;
use super::page::{Page, badge, commands, frame, pager, prose, with_separators};
use crate::error::Result;
use crate::report::needs::{self, Line};
use crate::report::{Need, Overview};
use crate::text;
use maud::{Markup, html};

/// How many lines a list shows at once.
const MAX_LINES: usize = 24;
const PER_PAGE: usize = 100;
const MAX_ITEMS: usize = 10;

pub fn headline(count: usize) -> String {
    match count {
        0 => "Nothing needs you".into(),
        1 => "1 thing needs you".into(),
        _ => with_separators(&format!("{count} things need you")),
    }
}

/// Renders the first of `lines`, after the rows in `before`, with a link to the rest.
pub fn section(page: &Page, before: Vec<Markup>, lines: &[&Line]) -> Result<Markup> {
    let (shown, rest) = lines.split_at(lines.len().min(MAX_LINES));
    let shown = needs::in_words(page.db, shown.iter().copied())?;
    let more: usize = rest.iter().map(|line| line.count()).sum();
    Ok(html! {
        @if !shown.is_empty() || !before.is_empty() {
            section #needs aria-label="Needs you" {
                ul.panel.rows {
                    @for row in before { (row) }
                    @for need in &shown { (row(page, need)) }
                }
                @if more > 0 {
                    p.more { a href={ (page.base) "/problems" } {
                        (with_separators(&format!("{more} more. See all that needs you")))
                    } }
                }
            }
        }
    })
}

pub fn render(page: &Page, query: &Query) -> Result<Markup> {
    let lines =
        Overview::gather(page.home, page.db, page.settings, page.current, page.shared)?.needs;
    let pages = lines.len().div_ceil(PER_PAGE);
    let number = query.page(pages);
    let shown = needs::in_words(
        page.db,
        lines.iter().skip((number - 1) * PER_PAGE).take(PER_PAGE),
    )?;
    let headline = headline(needs::count_problems(&lines));
    let content = html! {
        nav #trail.trail aria-label="Breadcrumb" { a href={ (page.base) "/" } { "Board" } }
        h1 #headline { (headline) }
        @if !shown.is_empty() { ul #needs.panel.rows { @for need in &shown { (row(page, need)) } } }
        (pager(number, pages, |number| format!("?page={number}")))
    };
    Ok(frame(page.base, &page.clock(), &headline, content))
}

/// Renders a problem's message. One that is about many things begins with their count.
pub fn message(need: &Need, limit: usize) -> Markup {
    let message = text::excerpt(&need.message, limit);
    let (count, rest) = message.split_at(message.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    prose(&(with_separators(count) + rest))
}

fn row(page: &Page, need: &Need) -> Markup {
    let of_routine = need
        .routine
        .as_ref()
        .map(|(project, name)| page.routine_url(project, name));
    let url = need.run.map(|id| page.run_url(id)).or(of_routine);
    let items = need
        .items
        .iter()
        .take(MAX_ITEMS)
        .map(|key| text::excerpt(key, 60));
    html! {
        li #{ "need-" (text::sha256(need.commands.concat())[..12]) } {
            (badge(need.kind.as_str()))
            div {
                @if let Some((url, subject)) = url.zip(need.subject()) {
                    a href=(url) { (subject) }
                }
                @if let Some(since) = need.since { span.dim { " since " (page.time(since)) } }
                p { (message(need, 400)) }
                // The message names a single item itself.
                @if need.items.len() > 1 {
                    p.dim {
                        "Items: " (Vec::from_iter(items).join(", "))
                        @if need.items.len() > MAX_ITEMS {
                            @let more = need.items.len() - MAX_ITEMS;
                            " and " (with_separators(&more.to_string())) " more"
                        }
                    }
                }
                (commands(&need.commands))
            }
        }
    }
}
