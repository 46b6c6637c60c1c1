//! The card that sums up one routine on the board's first page.

use super::chart::charts;
use super::filter::status_of;
use super::page::{Page, badge, prose};
use super::problems;
use crate::error::Result;
use crate::report::needs::Line;
use crate::report::{self, RoutineRow, Spent};
use crate::store::Filter;
use crate::text;
use crate::text::time;
use maud::Markup;
use maud::html;

const RECENT: usize = 14;

pub fn render(
    page: &Page,
    row: &RoutineRow,
    problems: &[&Line],
    spent: Option<Spent>,
) -> Result<Markup> {
    let runs = page
        .db
        .runs(Filter::routine(&row.project, &row.name), RECENT)?;
    let id = text::sha256(format!("{}/{}", row.project, row.name));
    let description = row
        .summary
        .as_ref()
        .and_then(|summary| summary.description.as_ref());
    let status = status_of(page, row, problems);
    let own_page = page.routine_url(&row.project, &row.name);
    let last = row.last.as_ref().filter(|run| page.look(run) == status);
    let problem = problems
        .first()
        .map(|line| line.in_words(page.db))
        .transpose()?;
    let count: usize = problems.iter().map(|line| line.count()).sum();
    Ok(html! {
        article.panel.card #{ "routine-" (id[..12]) } {
            header {
                h3 { a href=(own_page) { (row.name) } }
                @match last {
                    Some(run) => a.last href=(page.run_url(run.id)) title="Its last run" {
                        (badge(status))
                    },
                    None => a.last href=(own_page) tabindex="-1" { (badge(status)) },
                }
            }
            p.dim.about {
                (row.project)
                @if let Some(summary) = &row.summary {
                    " · " (summary.kind) " · " (summary.schedule)
                }
                @if let Some(zone) = row.other_zone(page.now, &page.zone) {
                    " in " (time::zone_name(zone))
                }
            }
            @if let Some(problem) = &problem {
                p.problem {
                    a href={ (own_page) "#needs" } { (problems::headline(count)) } ": "
                    (problems::message(problem, 160))
                }
            } @else if let Some(words) = row.error.as_ref().or(description) {
                p { (prose(&text::excerpt(words, 160))) }
            }
            div.recent {
                (page.strip(&runs))
                (charts(&runs, RECENT))
                div.next {
                    @if let Some(spent) = spent { (cost(spent)) }
                    @if let Some(deadline) = page.deadline(row) {
                        p { span.dim { "Must succeed by: " } (deadline) }
                    }
                    p { span.dim { "Next: " } (page.next_in_words(row)) }
                }
            }
        }
    })
}

pub fn cost(spent: Spent) -> Markup {
    html! {
        p {
            span.dim { "Cost today: " } (report::cost(&spent.today))
            span.dim { " · 7 days: " } (report::cost(&spent.week))
        }
    }
}
