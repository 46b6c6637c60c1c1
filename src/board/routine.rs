//! The page of one routine, with its items and its runs.

use super::chart::charts;
use super::filter::Query;
use super::page::{
    Page, badge, command, cost_figures, figure, frame, prose, tokens, with_separators,
};
use super::problems;
use super::sent;
use crate::error::Result;
use crate::pipeline::items::ItemStatus;
use crate::pipeline::{Run, Status};
use crate::report::needs::ByRoutine;
use crate::report::{self, Overview, RoutineRow, Spending};
use crate::settings::routine_files;
use crate::store::{Filter, SentFilter, StoredItem};
use crate::text;
use crate::text::time;
use maud::Markup;
use maud::html;

const PER_PAGE: usize = 40;
const MAX_ITEMS: usize = 20;
const LATEST_SENT: usize = 5;

pub fn render(page: &Page, project: &str, name: &str, query: &Query) -> Result<Markup> {
    let before = query.number("before");
    let status: Option<Status> = query.text("status").parse().ok();
    let project = page.db.project(page.home, project)?;
    let mut runs = page.db.runs(
        Filter {
            before,
            status,
            ..Filter::routine(&project.name, name)
        },
        PER_PAGE + 1,
    )?;
    let has_older = runs.len() > PER_PAGE;
    runs.truncate(PER_PAGE);
    let statuses = statuses(page, &project.name, name)?;
    if statuses.is_empty() {
        routine_files::require(&project.routines(), name)?;
    }
    let row = report::row_of(page.db, &project, page.settings, name, page.shared)?;
    let mut elsewhere = page.shared.runs_elsewhere();
    elsewhere.retain(|found| found.routine == row.full_name() && before.is_none());
    let named = row.owner().arguments();
    let overview = Overview::gather(page.home, page.db, page.settings, page.current, page.shared)?;
    let by_routine = ByRoutine::new(&overview.needs);
    let its_messages = SentFilter {
        project: Some(&project.name),
        routine: Some(name),
        ..SentFilter::default()
    };
    let kept = status.map_or(String::new(), |status| format!("status={status}&"));
    let content = html! {
        nav #trail.trail aria-label="Breadcrumb" {
            a href={ (page.base) "/" } { "Board" } " / " (project.name)
        }
        h1 #headline { (name) }
        @if let Some(error) = &row.error { p #error.notice { (prose(error)) } }
        (facts(page, &row)?)
        @if row.pause.is_active() {
            p #resume.commands { (command(&format!("apx resume {named}"))) }
        }
        (problems::section(page, Vec::new(), by_routine.of(&project.name, name))?)
        (super::shared::section(page, &elsewhere))
        @if statuses.is_empty() && elsewhere.is_empty() {
            section #empty.panel.empty {
                p { "No runs yet. Try it, with nothing delivered:" }
                p.commands { (command(&format!("apx routine run {named} --dry-run"))) }
            }
        } @else if !statuses.is_empty() {
            section #charts.panel.wide { (charts(&runs, runs.len().max(14))) }
            (items(page, &row)?)
            (sent::latest(page, its_messages, LATEST_SENT)?)
            section #runs {
                h2 { "Runs" }
                nav #statuses aria-label="Runs by status" {
                    a href="?#runs" aria-current=[status.is_none().then_some("true")] { "all" }
                    @for one in statuses {
                        a href={ "?status=" (one) "#runs" }
                            aria-current=[(status == Some(one)).then_some("true")] { (one) }
                    }
                }
                ul.panel.rows { @for one in &runs { (run(page, one)) } }
            }
        }
        nav #pages.pager aria-label="Pages" {
            @if before.is_some() { a #previous href={ "?" (kept) } { "← Newest" } }
            @if let Some(last) = runs.last() && has_older {
                a #next href={ "?" (kept) "before=" (last.id) } { "Older →" }
            }
        }
    };
    Ok(frame(page.base, &page.clock(), name, content))
}

/// Returns each status that one of the routine's runs has.
fn statuses(page: &Page, project: &str, name: &str) -> Result<Vec<Status>> {
    let mut found = Vec::new();
    for status in Status::WORDS.iter().filter_map(|word| word.parse().ok()) {
        if !page
            .db
            .runs(Filter::routine(project, name).with_status(status), 1)?
            .is_empty()
        {
            found.push(status);
        }
    }
    Ok(found)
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
    let counts = format!("{} not done, of {} seen", open.len(), source.positions);
    let list = format!(
        "apx routine items {} --limit {}",
        row.owner().arguments(),
        source.positions.max(1)
    );
    Ok(html! {
        section #items {
            h2 { "Items " span.dim { (with_separators(&counts)) } }
            @if !open.is_empty() {
                ul.panel.rows { @for one in open.iter().take(MAX_ITEMS) { (item(page, one)) } }
            }
            p.commands {
                @if open.len() > MAX_ITEMS { "These are the first " (MAX_ITEMS) ". " }
                "All are in " (command(&list))
            }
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
                        " · tokens " (tokens(&run.usage))
                        " · cost " (report::cost(&run.usage))
                    }
                }
                @let headline = report::headline(page.db, run);
                p { @if run.status() == Status::Ok { (headline) } @else { (prose(&headline)) } }
            }
        }
    }
}
