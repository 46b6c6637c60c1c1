//! The page of one routine, with its items and its runs.

use super::chart::charts;
use super::page::{Page, badge, command, cost_figures, figure, frame};
use crate::error::Result;
use crate::pipeline::Run;
use crate::pipeline::items::ItemStatus;
use crate::report::{self, RoutineRow, Spending};
use crate::settings::routine_files;
use crate::store::Filter;
use crate::store::StoredItem;
use crate::text;
use crate::text::time;
use maud::Markup;
use maud::html;

const PER_PAGE: usize = 40;
const MAX_ITEMS: usize = 20;

pub fn render(page: &Page, project: &str, name: &str, before: Option<i64>) -> Result<Markup> {
    let project = page.db.project(page.home, project)?;
    let mut runs = page.db.runs(
        Filter {
            before,
            ..Filter::routine(&project.name, name)
        },
        PER_PAGE + 1,
    )?;
    let has_older = runs.len() > PER_PAGE;
    runs.truncate(PER_PAGE);
    if runs.is_empty() {
        routine_files::require(&project.routines(), name)?;
    }
    let row = report::row_of(page.db, &project, page.settings, name, page.shared)?;
    let mut elsewhere = page.shared.runs_elsewhere();
    elsewhere.retain(|found| found.routine == row.full_name() && before.is_none());
    let named = row.owner().arguments();
    let content = html! {
        nav #trail.trail aria-label="Breadcrumb" {
            a href={ (page.base) "/" } { "Board" } " / " (project.name)
        }
        h1 #headline { (name) }
        @if let Some(error) = &row.error { p #error.notice { (error) } }
        (facts(page, &row)?)
        @if row.pause.is_active() {
            p #resume.commands { (command(&format!("apx resume {named}"))) }
        }
        (super::shared::section(page, &elsewhere))
        @if runs.is_empty() && elsewhere.is_empty() {
            section #empty.panel.empty {
                p { "No runs yet. Try it, with nothing delivered:" }
                p.commands { (command(&format!("apx routine run {named} --dry-run"))) }
            }
        } @else if !runs.is_empty() {
            section #charts.panel.wide { (charts(&runs, runs.len().max(14))) }
            (items(page, &row)?)
            section #runs {
                h2 { "Runs" }
                ul.panel.rows { @for one in &runs { (run(page, one)) } }
            }
        }
        nav #pages.pager aria-label="Pages" {
            @if before.is_some() { a #previous href="?" { "← Newest" } }
            @if let Some(last) = runs.last() && has_older {
                a #next href={ "?before=" (last.id) } { "Older →" }
            }
        }
    };
    Ok(frame(page.base, name, content))
}

fn facts(page: &Page, row: &RoutineRow) -> Result<Markup> {
    let spent = Spending::gather(page.db, page.now, &page.zone)?.of(&row.project, &row.name);
    let summary = row.summary.as_ref();
    Ok(html! {
        @if let Some(description) = summary.and_then(|summary| summary.description.as_ref()) {
            p #description.lead { (description) }
        }
        dl #facts.figures {
            @if let Some(summary) = summary {
                (figure("Kind", summary.kind.as_str()))
                (figure("Schedule", &summary.schedule))
                (figure("Time zone", time::zone_name(&summary.zone)))
                (figure("Next", &page.next_in_words(row)))
            }
            @if let Some(deadline) = page.deadline(row) { (figure("Must succeed by", &deadline)) }
            @if let Some(spent) = spent { (cost_figures(spent)) }
        }
    })
}

fn items(page: &Page, row: &RoutineRow) -> Result<Markup> {
    let Some(source) = page.db.item_source(&row.project, &row.name)? else {
        return Ok(html! {});
    };
    let mut open = Vec::new();
    for status in [ItemStatus::SetAside, ItemStatus::Claimed, ItemStatus::New] {
        open.extend(page.db.open_items(source.id, status)?);
    }
    let list = format!("apx routine items {}", row.owner().arguments());
    Ok(html! {
        section #items {
            h2 { "Items " span.dim { (open.len()) " not done, of " (source.positions) " seen" } }
            @if !open.is_empty() {
                ul.panel.rows { @for one in open.iter().take(MAX_ITEMS) { (item(page, one)) } }
            }
            p.commands { (command(&list)) }
        }
    })
}

fn item(page: &Page, item: &StoredItem) -> Markup {
    html! {
        li {
            (badge(item.state.status.as_str()))
            div {
                (text::printable(&item.key))
                @if let Some(id) = item.state.run {
                    " · " a href=(page.run_url(id)) { "run " (id) }
                }
            }
        }
    }
}

fn run(page: &Page, run: &Run) -> Markup {
    html! {
        li #{ "run-" (run.id) } {
            (badge(page.look(run)))
            div {
                a href=(page.run_url(run.id)) { "Run " (run.name()) }
                span.dim {
                    " " (page.when(run)) " · " (run.trigger)
                    @if let Some(took) = run.duration() { " · " (time::span(took)) }
                    @if run.usage.calls > 0 {
                        " · tokens " (report::tokens(&run.usage))
                        " · cost " (report::cost(&run.usage))
                    }
                }
                p { (report::headline(page.db, run)) }
            }
        }
    }
}
