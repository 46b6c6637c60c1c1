//! Shows coding agents' sessions. A team is a top-level session (the lead) and its sub-agents.

use super::page::{Page, badge, command};
use crate::report::sessions::{Used, short_id};
use crate::sessions::{Session, SessionSurvey, State};
use crate::text::time;
use maud::Markup;
use maud::html;

const MAX_TEAMS: usize = 12;
const MAX_MEMBERS: usize = 8;

pub fn waiting(leads: &[Session]) -> Vec<&Session> {
    leads
        .iter()
        .filter(|lead| lead.team_state() == State::Waiting)
        .collect()
}

fn name(lead: &Session) -> &str {
    lead.folder.as_deref().unwrap_or(short_id(lead))
}

pub fn need(page: &Page, lead: &Session) -> Markup {
    let asked = time::relative(lead.team_last_at(), page.now);
    html! {
        li #{ "asks-" (lead.id) } {
            (badge("waiting"))
            div {
                strong { (name(lead)) }
                p { (lead.client) " asked you a question " (asked) "; answer it where it runs" }
            }
        }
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
                p.commands { "The rest are in " (command("apx sessions")) }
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
            }
            ul.members {
                @for (depth, agent) in members.iter().take(MAX_MEMBERS) {
                    (member(page, *depth, agent))
                }
                @if members.len() > MAX_MEMBERS {
                    li.dim { "and " (members.len() - MAX_MEMBERS) " more" }
                }
            }
            p.next {
                span.dim { "Tokens: " } (used.tokens()) span.dim { " · Cost: " } (used.cost())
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
