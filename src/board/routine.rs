//! One routine and its runs.

use super::chart::charts;
use super::page::{Page, badge, figure, frame, look};
use crate::error::Result;
use crate::report;
use crate::settings::routine_files;
use crate::store::Filter;
use crate::text::time;
use maud::{Markup, html};

const PER_PAGE: usize = 40;

pub fn render(page: &Page, project: &str, name: &str, before: Option<i64>) -> Result<Markup> {
    let project = page.db.project(page.home, project)?;
    let mut runs = page.db.runs(
        Filter {
            item: None,
            project: Some(&project.name),
            routine: Some(name),
            status: None,
            before,
        },
        PER_PAGE + 1,
    )?;
    let has_older = runs.len() > PER_PAGE;
    runs.truncate(PER_PAGE);
    if runs.is_empty() {
        routine_files::require(&project.routines(), name)?;
    }
    let row = report::row_of(page.db, &project, page.settings, name)?;
    let content = html! {
        nav #trail .trail aria-label="Breadcrumb" {
            a href={ (page.base) "/" } { "Board" } " / " (project.name)
        }
        h1 #headline { (name) }
        @if let Some(error) = &row.error { p #error .notice { (error) } }
        @if let Some(summary) = &row.summary {
            @if let Some(description) = &summary.description {
                p #description .lead { (description) }
            }
            dl #facts .figures {
                (figure("Kind", summary.kind.as_str()))
                (figure("Schedule", &summary.schedule))
                (figure("Time zone", time::zone_name(&summary.zone)))
                (figure("Next", &row.next_in_words(page.now, &page.zone)))
            }
        }
        @if runs.is_empty() {
            section #empty .panel.empty {
                p { "No runs yet. Try it, with nothing delivered:" }
                pre { "apx routine run " (crate::text::shell_quote(name)) " --dry-run" }
            }
        } @else {
            section #charts .panel.wide { (charts(&runs, runs.len().max(14))) }
            section #runs {
                h2 { "Runs" }
                ul.panel.rows {
                    @for run in &runs {
                        li #{ "run-" (run.id) } {
                            (badge(look(run)))
                            div {
                                a href=(page.run_url(run.id)) { "Run " (run.id) }
                                span.dim {
                                    " " (page.when(run)) " · " (run.trigger)
                                    @if let Some(took) = run.duration() { " · " (time::span(took)) }
                                    @if run.usage.calls > 0 {
                                        " · tokens " (report::tokens(&run.usage)) " · cost "
                                        (report::cost(&run.usage))
                                    }
                                }
                                p { (report::headline(page.db, run)) }
                            }
                        }
                    }
                }
            }
        }
        nav #pages .pager aria-label="Pages" {
            @if before.is_some() { a #previous href="?" { "← Newest" } }
            @if let Some(last) = runs.last().filter(|_| has_older) {
                a #next href={ "?before=" (last.id) } { "Older →" }
            }
        }
    };
    Ok(frame(page.base, name, content))
}
