//! Parses a page's query string, and filters the routines by it.

use super::page::Page;

use crate::pipeline::Status;
use crate::report::needs::{ByRoutine, Line};
use crate::report::{Activity, RoutineRow};
use maud::Markup;
use maud::html;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use std::collections::BTreeSet;
use std::collections::HashMap;

const FILTERS: [&str; 3] = ["q", "project", "status"];

pub struct Query(HashMap<String, String>);

/// The value of `status` that finds every routine with a problem.
const NEEDS_YOU: &str = "needs_you";

/// Returns the status on a routine's badge. A problem shows there, unless the last run already
/// says that something is wrong.
pub fn status_of(page: &Page, row: &RoutineRow, problems: &[&Line]) -> &'static str {
    let own = last_status(page, row);
    let is_bad = [
        "error", "unknown", "waiting", "expired", "cut_off", "invalid",
    ]
    .contains(&own);
    match problems.first() {
        Some(most_urgent) if !is_bad => most_urgent.kind().as_str(),
        _ => own,
    }
}

/// Returns the values of `status` that find a routine.
fn statuses_of(page: &Page, row: &RoutineRow, problems: &[&Line]) -> Vec<&'static str> {
    let mut statuses = vec![status_of(page, row, problems)];
    statuses.extend((!problems.is_empty()).then_some(NEEDS_YOU));
    statuses
}

fn last_status(page: &Page, row: &RoutineRow) -> &'static str {
    if let Some(found) = row.last_elsewhere()
        && row.activity == Activity::Active
    {
        return found.status.as_str();
    }
    match (row.activity, &row.last) {
        (Activity::Active, Some(run)) => page.look(run),
        // A pause does not hide that the last run needs a person.
        (Activity::Paused, Some(run))
            if !row.state.paused
                && matches!(
                    run.status(),
                    Status::Error | Status::Unknown | Status::Waiting
                ) =>
        {
            page.look(run)
        }
        (Activity::Active, None) => "not_run",
        (activity, _) => activity.as_str(),
    }
}

impl Query {
    pub fn parse(query: &str) -> Self {
        let decode = |text: &str| {
            percent_decode_str(&text.replace('+', " "))
                .decode_utf8_lossy()
                .into_owned()
        };
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Self(
            pairs
                .map(|(name, value)| (decode(name), decode(value)))
                .collect(),
        )
    }

    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value.trim())
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.text(name).parse().ok()
    }

    /// Returns the number of the page that is asked for, among so many.
    pub fn page(&self, pages: usize) -> usize {
        self.number("page")
            .unwrap_or(1)
            .clamp(1, pages.max(1) as i64) as usize
    }

    pub fn is_a_search(&self) -> bool {
        FILTERS.iter().any(|name| !self.text(name).is_empty())
    }

    pub fn matches(&self, page: &Page, row: &RoutineRow, problems: &[&Line]) -> bool {
        let status = self.text("status");
        let about = row
            .summary
            .as_ref()
            .and_then(|summary| summary.description.as_deref());
        let all =
            format!("{}/{} {}", row.project, row.name, about.unwrap_or_default()).to_lowercase();
        self.text("q")
            .to_lowercase()
            .split_whitespace()
            .all(|word| all.contains(word))
            && ["", &row.project].contains(&self.text("project"))
            && (status.is_empty() || statuses_of(page, row, problems).contains(&status))
    }

    /// Returns the query string for another page of the same search.
    pub fn on_page(&self, number: usize) -> String {
        let kept = FILTERS.iter().filter(|name| !self.text(name).is_empty());
        let pair = |name: &&str| {
            format!(
                "&{name}={}",
                utf8_percent_encode(self.text(name), NON_ALPHANUMERIC)
            )
        };
        format!("?page={number}{}", kept.map(pair).collect::<String>())
    }

    pub fn form(&self, page: &Page, rows: &[RoutineRow], problems: &ByRoutine) -> Markup {
        let projects = rows.iter().map(|row| &*row.project).collect();
        let statuses = rows
            .iter()
            .flat_map(|row| statuses_of(page, row, problems.of(&row.project, &row.name)))
            .collect();
        html! {
            form #search role="search" {
                input type="search" name="q" value=(self.text("q"))
                    placeholder="Find a routine ( / )" aria-label="Find a routine";
                (self.choice("project", projects))
                (self.choice("status", statuses))
                button { "Find" }
            }
        }
    }

    fn choice<'a>(&'a self, name: &str, mut values: BTreeSet<&'a str>) -> Markup {
        let chosen = self.text(name);
        values.extend(Some(chosen).filter(|chosen| !chosen.is_empty()));
        html! {
            select name=(name) aria-label=(name) {
                option value="" { "Any " (name) }
                @for value in values {
                    option #{ (name) "-" (value) } value=(value) selected[value == chosen] {
                        @if name == "status" { (value.replace('_', " ")) } @else { (value) }
                    }
                }
            }
        }
    }
}
