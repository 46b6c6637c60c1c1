//! Shows coding agents' sessions. A team is a top-level session (the lead) and its sub-agents.

use super::page::{Page, badge, with_separators};
use crate::report::sessions::{Used, short_id};
use crate::sessions::{Session, SessionSurvey, State};
use crate::text::time;
use maud::Markup;
use maud::html;

const MAX_TEAMS: usize = 12;
const MAX_MEMBERS: usize = 8;

/// Renders a row for each team in which an agent waits for an answer.
pub fn waiting(page: &Page, leads: &[Session]) -> Vec<Markup> {
    let row = |lead: &Session| {
        let askers = lead
            .team()
            .into_iter()
            .filter(|(_, agent)| agent.state == State::Waiting);
        let asked_at = askers.filter_map(|(_, agent)| agent.asked_at).min()?;
        let asked = time::relative(asked_at, page.now);
        Some(html! {
            li #{ "asks-" (lead.id) } {
                (badge("waiting"))
                div {
                    strong { (name(lead)) }
                    p { (lead.client) " asked you a question " (asked) "; answer it where it runs" }
                }
            }
        })
    };
    leads.iter().filter_map(row).collect()
}

fn name(lead: &Session) -> Markup {
    html! {
        @if let Some(folder) = &lead.folder { (folder) " " }
        span.dim.id { (short_id(lead)) }
    }
}

pub fn section(page: &Page, survey: &SessionSurvey) -> Markup {
    let mut leads: Vec<&Session> = survey.sessions.iter().collect();
    leads.sort_by_cached_key(|lead| lead.team_state() as u8);
    html! {
        section #teams {
            h2 { "Coding agents " span.dim { (leads.len()) " active in the last day" } }
            div.cards { @for lead in leads.iter().take(MAX_TEAMS) { (team(page, lead)) } }
            @if leads.len() > MAX_TEAMS {
                details #more-teams.more {
                    summary { (leads.len() - MAX_TEAMS) " more" }
                    div.cards { @for lead in &leads[MAX_TEAMS..] { (team(page, lead)) } }
                }
            }
            @if let Some(words) = survey.passed_over.in_words() {
                p.dim.about { "In their logs, apx " (words) "." }
            }
        }
    }
}

fn team(page: &Page, lead: &Session) -> Markup {
    let mut members = lead.team();
    let used = Used::by(members.iter().map(|(_, agent)| *agent));
    if members.len() > MAX_MEMBERS {
        members.sort_by_key(|(depth, agent)| (*depth > 0, agent.state as u8));
    }
    html! {
        article.panel.card #{ "team-" (lead.id) } {
            header { h3 { (name(lead)) } (badge(lead.team_state().as_str())) }
            p.dim.about {
                (lead.client) @if let Some(model) = &lead.model { " · " (model) }
                " · since " (page.time(lead.started_at))
            }
            ul.members {
                @for (depth, agent) in members.iter().take(MAX_MEMBERS) {
                    (member(page, *depth, agent))
                }
                @if members.len() > MAX_MEMBERS {
                    li #{ "more-" (lead.id) } { details {
                        summary.dim { "and " (members.len() - MAX_MEMBERS) " more" }
                        ul.members {
                            @for (depth, agent) in &members[MAX_MEMBERS..] {
                                (member(page, *depth, agent))
                            }
                        }
                    } }
                }
            }
            p.next {
                span.dim { "Tokens: " } (with_separators(&used.tokens()))
                span.dim { " · Cost: " } (used.cost())
            }
        }
    }
}

fn member(page: &Page, depth: usize, agent: &Session) -> Markup {
    html! {
        li.sub[depth > 0].deep[depth > 1] {
            strong { @if depth == 0 { "lead" } @else { (short_id(agent)) } }
            " " (agent.state)
            span.dim {
                @if let Some(tool) = &agent.last_tool { " · last tool " (tool) }
                " · " (time::relative(agent.last_at, page.now))
            }
        }
    }
}
