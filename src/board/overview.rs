//! The first page: what needs you, what is running, and every routine.

use super::chart::charts;
use super::page::{Page, badge, figure, frame};
use crate::error::Result;
use crate::report::{Activity, Need, Overview, RoutineRow};
use crate::store::Filter;
use crate::{report, text};
use maud::{Markup, html};

const PER_PAGE: usize = 24;
const RECENT: usize = 14;

pub fn render(page: &Page, number: i64) -> Result<Markup> {
    let overview = Overview::gather(page.home, page.db, page.settings, page.current)?;
    let pages = [overview.routines.len(), overview.needs.len()]
        .map(|count| count.div_ceil(PER_PAGE))
        .into_iter()
        .fold(1, usize::max);
    let number = number.clamp(1, pages as i64) as usize;
    let skipped = (number - 1) * PER_PAGE;
    let cards = overview
        .routines
        .iter()
        .skip(skipped)
        .take(PER_PAGE)
        .map(|row| card(page, row))
        .collect::<Result<Vec<_>>>()?;
    let needs = overview.needs.len();
    let headline = match needs {
        0 if overview.routines.is_empty() => "No routines yet".into(),
        0 => "Nothing needs you".into(),
        1 => "1 thing needs you".into(),
        _ => format!("{needs} things need you"),
    };
    let content = html! {
        h1 #headline { (headline) }
        dl #today .figures {
            (figure("Daemon", &overview.daemon_in_words()))
            (figure("Runs today", &overview.today_in_words()))
            (figure("Tokens today", &report::tokens(&overview.usage)))
            (figure("Cost today", &report::cost(&overview.usage)))
        }
        @if needs > skipped {
            section #needs aria-label="Needs you" {
                ul.panel.rows {
                    @for one in overview.needs.iter().skip(skipped).take(PER_PAGE) {
                        (need(page, one))
                    }
                }
            }
        }
        @if !overview.running.is_empty() {
            section #running {
                h2 {
                    "Running" @if overview.queued > 0 {
                        span.dim { " and " (overview.queued) " queued" }
                    }
                }
                ul.panel.rows {
                    @for detail in overview.running.iter().take(PER_PAGE) {
                        li #{ "running-" (detail.run.id) } {
                            (badge("running"))
                            div {
                                a href=(page.run_url(detail.run.id)) {
                                    (detail.run.project) "/" (detail.run.routine)
                                }
                                p.dim { (detail.progress(page.now).unwrap_or_default()) }
                            }
                        }
                    }
                }
            }
        }
        @if overview.routines.is_empty() {
            section #empty .panel.empty {
                p {
                    "A routine is one small file that gathers, works and delivers on a schedule. These commands write three to try, and start them:"
                }
                pre { "apx init\napx daemon start" }
                p {
                    "Or bring your own with " code { "apx import crontab" }
                    " or " code { "apx import apx" } ". They appear here as they run."
                }
            }
        } @else {
            section #routines {
                h2 { "Routines" span.dim { " " (overview.routines.len()) } }
                div.cards { @for card in cards { (card) } }
            }
        }
        @if pages > 1 {
            nav #pages .pager aria-label="Pages" {
                @if number > 1 { a #previous href={ "?page=" (number - 1) } { "← Previous" } }
                span.dim { "Page " (number) " of " (pages) }
                @if number < pages { a #next href={ "?page=" (number + 1) } { "Next →" } }
            }
        }
    };
    Ok(frame(page.base, &headline, content))
}

fn need(page: &Page, need: &Need) -> Markup {
    let url = need.run.map(|id| page.run_url(id)).or(need
        .routine
        .as_ref()
        .map(|(project, name)| page.routine_url(project, name)));
    html! {
        li #{ "need-" (text::sha256(need.commands.concat())[..12]) } {
            (badge(need.kind.as_str()))
            div {
                @if let (Some(url), Some(subject)) = (url, need.subject()) {
                    a href=(url) { (subject) }
                }
                p { (text::excerpt(&need.message, 400)) }
                p.commands { @for command in &need.commands { code { (command) } } }
            }
        }
    }
}

fn card(page: &Page, row: &RoutineRow) -> Result<Markup> {
    let runs = page.db.runs(
        Filter {
            project: Some(&row.project),
            routine: Some(&row.name),
            ..Filter::default()
        },
        RECENT,
    )?;
    Ok(html! {
        article.panel.card
        #{ "routine-" (text::sha256(format!("{}/{}", row.project, row.name))[..12]) } {
            header {
                h3 { a href=(page.routine_url(&row.project, &row.name)) { (row.name) } }
                @if row.activity != Activity::Active {
                    (badge(row.activity.as_str()))
                } @else if let Some(run) = &row.last {
                    (badge(super::page::look(run)))
                }
            }
            p.dim.about {
                (row.project) @if let Some(summary) = &row.summary {
                    " · " (summary.kind) " · " (summary.schedule)
                }
            }
            @if let Some(words) = row.error.as_ref().or(row.summary.as_ref().and_then(|summary| summary.description.as_ref())) { p { (text::excerpt(words, 160)) } }
            div.recent {
                (page.strip(&runs))
                (charts(&runs, RECENT))
                p.next { span.dim { "Next: " } (row.next_in_words(page.now, &page.zone)) }
            }
        }
    })
}
