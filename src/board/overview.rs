//! The first page: what needs you, what is happening, and what it cost.

use super::filter::Query;
use super::page::{Page, badge, command, commands, cost_figures, figure, frame};
use super::{card, shared, teams};
use crate::error::Result;
use crate::report::sessions::Used;
use crate::report::{self, Need, Overview, RoutineRow, Spending, needs};
use crate::sessions::SessionSurvey;
use crate::text;
use crate::text::time;
use maud::Markup;
use maud::html;

const PER_PAGE: usize = 24;
/// How many of other machines' runs are shown. A routine's own page shows more.
const ELSEWHERE: usize = 6;

pub fn render(page: &Page, query: &Query, survey: Option<SessionSurvey>) -> Result<Markup> {
    let overview = Overview::gather(page.home, page.db, page.settings, page.current, page.shared)?;
    let spending = Spending::gather(page.db, page.now, &page.zone)?;
    let rows: Vec<&RoutineRow> = overview
        .routines
        .iter()
        .filter(|row| query.matches(page, row))
        .collect();
    // A search hides the other sections, so that keyboard users reach the results at once.
    let is_whole = !query.is_a_search();
    let needs = if is_whole { &overview.needs[..] } else { &[] };
    let pages = rows.len().max(needs.len()).div_ceil(PER_PAGE).max(1);
    let number = query.number("page").unwrap_or(1).clamp(1, pages as i64) as usize;
    let skipped = (number - 1) * PER_PAGE;
    let card = |row: &&RoutineRow| card::render(page, row, spending.of(&row.project, &row.name));
    let cards = rows
        .iter()
        .skip(skipped)
        .take(PER_PAGE)
        .map(card)
        .collect::<Result<Vec<_>>>()?;
    let leads = survey.as_ref().map_or(&[][..], |survey| &survey.sessions);
    let asking = teams::waiting(leads);
    let headline = match needs::count_problems(&overview.needs) + asking.len() {
        0 if overview.routines.is_empty() && leads.is_empty() => "No routines yet".into(),
        0 => "Nothing needs you".into(),
        1 => "1 thing needs you".into(),
        count => format!("{count} things need you"),
    };
    let asking = if is_whole && number == 1 {
        asking
    } else {
        Vec::new()
    };
    let shown = needs::in_words(page.db, needs.iter().skip(skipped).take(PER_PAGE))?;
    let content = html! {
        h1 #headline { (headline) }
        dl #today.figures {
            (figure("Daemon", &overview.daemon_in_words()))
            (figure("Runs today", &overview.today_in_words()))
            (figure("Tokens today", &report::tokens(&overview.usage)))
            (cost_figures(spending.total))
            @if survey.is_some() { (figure("Cost of sessions", &Used::by_teams(leads).cost())) }
        }
        @if needs.len() > skipped || !asking.is_empty() {
            section #needs aria-label="Needs you" {
                ul.panel.rows {
                    @for lead in asking { (teams::need(page, lead)) }
                    @for one in &shown { (need(page, one)) }
                }
            }
        }
        @if is_whole {
            (running(page, &overview))
            (shared::section(page, &overview.elsewhere[..overview.elsewhere.len().min(ELSEWHERE)]))
            @if let Some(survey) = &survey { (teams::section(page, survey)) }
        }
        @if overview.routines.is_empty() { (first_steps()) } @else {
            section #routines {
                h2 {
                    "Routines "
                    span.dim { @if !is_whole { (rows.len()) " of " } (overview.routines.len()) }
                    @if !is_whole { " " a #all href="?" { "Show all" } }
                }
                (query.form(page, &overview.routines))
                div.cards { @for card in cards { (card) } }
            }
        }
        (pager(query, number, pages))
        p #zone.dim { "Times are in the zone " (time::zone_name(&page.zone)) "." }
    };
    Ok(frame(page.base, &headline, content))
}

fn need(page: &Page, need: &Need) -> Markup {
    let of_routine = need
        .routine
        .as_ref()
        .map(|(project, name)| page.routine_url(project, name));
    let url = need.run.map(|id| page.run_url(id)).or(of_routine);
    html! {
        li #{ "need-" (text::sha256(need.commands.concat())[..12]) } {
            (badge(need.kind.as_str()))
            div {
                @if let Some((url, subject)) = url.zip(need.subject()) {
                    a href=(url) { (subject) }
                }
                p { (text::excerpt(&need.message, 400)) }
                (commands(&need.commands))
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
                                p.dim { (detail.progress(page.now).unwrap_or_default()) }
                            }
                        }
                    }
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

fn pager(query: &Query, number: usize, pages: usize) -> Markup {
    html! {
        @if pages > 1 {
            nav #pages.pager aria-label="Pages" {
                @if number > 1 { a #previous href=(query.on_page(number - 1)) { "← Previous" } }
                span.dim { "Page " (number) " of " (pages) }
                @if number < pages { a #next href=(query.on_page(number + 1)) { "Next →" } }
            }
        }
    }
}
