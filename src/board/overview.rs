//! The first page: what needs you, what is happening, and what it cost.

use super::filter::Query;
use super::page::{
    Page, badge, command, cost_figures, figure, frame, pager, tokens, with_separators,
};
use super::problems;
use super::{card, sent, shared, teams};
use crate::error::Result;
use crate::report::needs::ByRoutine;
use crate::report::sessions::Used;
use crate::report::{Overview, RoutineRow, Spending, needs};
use crate::sessions::SessionSurvey;
use crate::store::SentFilter;
use crate::text;
use crate::text::time;
use maud::Markup;
use maud::html;
use std::collections::HashSet;

const PER_PAGE: usize = 24;
/// How many of other machines' runs are shown. A routine's own page shows more.
const ELSEWHERE: usize = 6;
const LATEST_SENT: usize = 5;

pub fn render(page: &Page, query: &Query, survey: Option<SessionSurvey>) -> Result<Markup> {
    let overview = Overview::gather(page.home, page.db, page.settings, page.current, page.shared)?;
    let spending = Spending::gather(page.db, page.now, &page.zone)?;
    let leads = survey.as_ref().map_or(&[][..], |survey| &survey.sessions);
    let asking = teams::waiting(page, leads);
    let headline = match needs::count_problems(&overview.needs) + asking.len() {
        0 if overview.routines.is_empty() && leads.is_empty() => "No routines yet".into(),
        count => problems::headline(count),
    };
    let needs = problems::section(page, asking, &Vec::from_iter(&overview.needs))?;
    let routines = routines(page, query, &overview, &spending)?;
    let content = html! {
        h1 #headline { (headline) }
        dl #today.figures {
            (figure("Daemon", &overview.daemon_in_words()))
            (figure("Runs today", &with_separators(&overview.today_in_words())))
            (figure("Tokens today", &tokens(&overview.usage)))
            (cost_figures(spending.total))
            @if survey.is_some() { (figure("Cost of sessions", &Used::by_teams(leads).cost())) }
        }
        // A search has its results first, so that keyboard users reach them at once.
        @if query.is_a_search() { (routines) (needs) } @else {
            (needs)
            (running(page, &overview))
            (shared::section(page, &overview.elsewhere[..overview.elsewhere.len().min(ELSEWHERE)]))
            (routines)
            (removed(page, &overview, &spending))
            (sent::latest(page, SentFilter::default(), LATEST_SENT)?)
            @if let Some(survey) = &survey { (teams::section(page, survey)) }
        }
        p #zone.dim { "Times are in the zone " (time::zone_name(&page.zone)) "." }
    };
    Ok(frame(page.base, &page.clock(), &headline, content))
}

fn routines(
    page: &Page,
    query: &Query,
    overview: &Overview,
    spending: &Spending,
) -> Result<Markup> {
    let all = &overview.routines;
    if all.is_empty() {
        return Ok(first_steps());
    }
    let problems = ByRoutine::new(&overview.needs);
    let mut rows: Vec<(&RoutineRow, _)> = all
        .iter()
        .map(|row| (row, problems.of(&row.project, &row.name)))
        .collect();
    rows.retain(|(row, problems)| query.matches(page, row, problems));
    let pages = rows.len().div_ceil(PER_PAGE);
    let number = query.page(pages);
    let mut count = all.len().to_string();
    if query.is_a_search() {
        count = format!("{} of {count}", rows.len());
    }
    Ok(html! {
        section #routines {
            h2 {
                "Routines " span.dim { (with_separators(&count)) }
                @if query.is_a_search() { " " a #all href="?" { "Show all" } }
            }
            (query.form(page, all, &problems))
            @if rows.is_empty() { p #none.panel.empty { "No routine matches that." } }
            div.cards {
                @for (row, problems) in rows.iter().skip((number - 1) * PER_PAGE).take(PER_PAGE) {
                    (card::render(page, row, problems, spending.of(&row.project, &row.name))?)
                }
            }
            (pager(number, pages, |number| query.on_page(number)))
        }
    })
}

/// Lists the routines that have no card, and whose cost is a part of the week's.
fn removed(page: &Page, overview: &Overview, spending: &Spending) -> Markup {
    let listed = overview
        .routines
        .iter()
        .map(|row| (&*row.project, &*row.name));
    let listed: HashSet<_> = listed.collect();
    let removed = Vec::from_iter(spending.all().filter(|(name, _)| !listed.contains(name)));
    html! {
        @if !removed.is_empty() {
            section #removed {
                h2 { "Removed routines" }
                ul.panel.rows {
                    @for ((project, name), spent) in removed {
                        li {
                            (badge("no_file"))
                            div {
                                a href=(page.routine_url(project, name)) { (project) "/" (name) }
                                (card::cost(spent))
                            }
                        }
                    }
                }
            }
        }
    }
}

fn running(page: &Page, overview: &Overview) -> Markup {
    html! {
        @if !overview.running.is_empty() {
            section #running {
                h2 {
                    "Running"
                    @if overview.queued > 0 { span.dim { " and " (overview.queued) " queued" } }
                }
                ul.panel.rows {
                    @for detail in overview.running.iter().take(PER_PAGE) {
                        @let run = &detail.run;
                        li #{ "running-" (run.id) } {
                            (badge("running"))
                            div {
                                a href=(page.run_url(run.id)) { (run.project) "/" (run.routine) }
                                @if let Some(key) = &run.item { " · " (text::excerpt(key, 60)) }
                                p.dim { (detail.progress(page.now).unwrap_or_default()) }
                            }
                        }
                    }
                }
                @if overview.running.len() > PER_PAGE {
                    p.commands { "The rest are in " (command("apx status")) }
                }
            }
        }
    }
}

fn first_steps() -> Markup {
    html! {
        section #empty.panel.empty {
            p {
                "A routine is one small file that gathers, works and delivers on a schedule. "
                "These commands write three to try, and start them:"
            }
            p.commands { (command("apx init")) (command("apx daemon start")) }
            p { "Or bring your own:" }
            p.commands { (command("apx import crontab")) (command("apx import apx")) }
        }
    }
}
