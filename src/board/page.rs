//! The frame of every page, and the pieces that pages share. maud escapes whatever is put in them.

use crate::pipeline::{Run, Status, Usage};
use crate::report::remote::SharedView;
use crate::report::{self, Activity, RoutineRow, Spent};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::Reader;
use crate::store::presence::{self, Presence};
use crate::text::{self, time};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub struct Page<'a> {
    /// The prefix of every URL path. It contains the token.
    pub base: &'a str,
    pub home: &'a Home,
    /// The project in which the board was started.
    pub current: Option<&'a Project>,
    pub db: &'a Reader,
    pub settings: &'a Settings,
    pub shared: &'a SharedView,
    pub now: Timestamp,
    pub zone: jiff::tz::TimeZone,
    pub daemon: Option<Presence>,
}

/// `clock` is the time at which the page was made, which it shows once it no longer updates.
pub fn frame(base: &str, clock: &str, title: &str, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · apx" }
                link rel="icon" href={ (base) "/icon.svg" };
                link rel="stylesheet" href={ (base) "/style.css" };
                script type="module" src={ (base) "/live.js" } {}
            }
            body {
                p #offline role="alert" hidden {}
                p #copied role="status" hidden {}
                header.top { a.brand href={ (base) "/" } { "apx" span { "board" } } }
                main data-clock=(clock) { (content) }
            }
        }
    }
}

pub fn failure(base: &str, message: &str) -> Markup {
    frame(
        base,
        "",
        "Not available",
        html! {
            section.panel.empty {
                h1 { "This cannot be shown" }
                p { (prose(message)) } p { a href={ (base) "/" } { "Back to the board" } }
            }
        },
    )
}

/// Returns the symbol for a status, so that statuses do not differ by colour alone.
pub fn sign(status: &str) -> &'static str {
    match status {
        "ok" | "sent" => "✓",
        "verified" => "✓✓",
        "error" | "expired" | "invalid" | "failed" | "not_sent" => "✕",
        "unknown" | "interrupted" | "cut_off" | "quiet" => "?",
        "waiting" | "paused" => "II",
        "running" | "working" => "▸",
        "queued" => "…",
        "missed" | "daemon" | "budget" | "store" | "stuck" | "overdue" | "unserved" => "!",
        "cluster" | "trigger" | "alert" | "ping" | "items" | "set_aside" => "!",
        "late" | "source" | "channel" | "partly_sent" => "!",
        "refused" | "rejected" => "⊘",
        _ => "–",
    }
}

pub fn badge(status: &str) -> Markup {
    html! {
        span class={ "badge " (status) } {
            span aria-hidden="true" { (sign(status)) } " " (status.replace('_', " "))
        }
    }
}

/// Renders one of apx's messages, with what it quotes in backticks as code.
pub fn prose(message: &str) -> Markup {
    let message = text::printable(message);
    let pieces = Vec::from_iter(message.split('`'));
    html! {
        @for (place, piece) in pieces.iter().enumerate() {
            @if place % 2 == 0 { (piece) }
            @else if place + 1 < pieces.len() { code { (piece) } }
            @else { "`" (piece) }
        }
    }
}

/// Puts a comma between the thousands of each number in a text of counts.
pub fn with_separators(counts: &str) -> String {
    let mut out = String::new();
    let mut is_in_a_number = false;
    for (at, c) in counts.char_indices() {
        let digits_left = counts[at..]
            .chars()
            .take_while(char::is_ascii_digit)
            .count();
        if is_in_a_number && digits_left > 0 && digits_left % 3 == 0 {
            out.push(',');
        }
        is_in_a_number = digits_left > 0;
        out.push(c);
    }
    out
}

pub fn tokens(usage: &Usage) -> String {
    with_separators(&report::tokens(usage))
}

pub fn pager(number: usize, pages: usize, address: impl Fn(usize) -> String) -> Markup {
    html! {
        @if pages > 1 {
            nav #pages.pager aria-label="Pages" {
                @if number > 1 { a #previous href=(address(number - 1)) { "← Previous" } }
                span.dim { "Page " (number) " of " (pages) }
                @if number < pages { a #next href=(address(number + 1)) { "Next →" } }
            }
        }
    }
}

pub fn figure(label: &str, value: &str) -> Markup {
    html! { div { dt { (label) } dd { (value) } } }
}

/// Renders a command line as a button that copies it.
pub fn command(line: &str) -> Markup {
    html! { button.copy type="button" title="Copy" { code { (line) } } }
}

pub fn commands(lines: &[String]) -> Markup {
    html! { p.commands { @for line in lines { (command(line)) } } }
}

pub fn cost_figures(spent: Spent) -> Markup {
    html! {
        (figure("Cost today", &report::cost(&spent.today)))
        (figure("Cost, 7 days", &report::cost(&spent.week)))
    }
}

impl Page<'_> {
    /// Whether the run's runner has died. The board never writes, so it cannot recover such a run,
    /// and the store may still say `running`.
    pub fn is_cut_off(&self, run: &Run) -> bool {
        run.lease()
            .is_some_and(|lease| !presence::is_alive(self.db, lease))
    }

    /// Returns the status to display. It refines the stored one, so the fallback arm must stay
    /// last.
    pub fn look(&self, run: &Run) -> &'static str {
        match (run.status(), run.results.verified) {
            _ if self.is_cut_off(run) => "cut_off",
            _ if run.has_expired_draft(self.now) => "expired",
            (Status::Ok, Some(true)) => "verified",
            (status, _) => status.as_str(),
        }
    }

    /// Describes the routine's next run, or says that it will not run if no daemon would start it.
    pub fn next_in_words(&self, row: &RoutineRow) -> String {
        let serves = |daemon: &Presence| {
            self.db
                .project(self.home, &row.project)
                .is_ok_and(|project| daemon.serves(&project))
        };
        match &self.daemon {
            _ if row.is_served_elsewhere() => row.next_in_words(self.now, &self.zone),
            None if row.runs_by_itself() => "will not run: no daemon is running".into(),
            Some(daemon) if row.runs_by_itself() && !serves(daemon) => {
                "will not run: the daemon does not serve its project".into()
            }
            _ => row.next_in_words(self.now, &self.zone),
        }
    }

    /// Returns the time at which `expect_ok_within` runs out, formatted for display.
    pub fn deadline(&self, row: &RoutineRow) -> Option<String> {
        if row.activity != Activity::Active {
            return None;
        }
        let timing = &row.summary.as_ref()?.timing;
        let at = match &row.remote {
            Some(remote) => remote.deadline?,
            None => row.state.health.deadline(timing, row.pause)?,
        };
        Some(format!(
            "{} ({})",
            self.time(at),
            time::relative(at, self.now)
        ))
    }

    pub fn time(&self, at: Timestamp) -> String {
        time::short_with_zone(at, self.now, &self.zone)
    }

    pub fn clock(&self) -> String {
        self.time(self.now)
    }

    pub fn run_url(&self, id: i64) -> String {
        format!("{}/runs/{id}", self.base)
    }

    pub fn routine_url(&self, project: &str, name: &str) -> String {
        format!(
            "{}/routines/{}/{}",
            self.base,
            utf8_percent_encode(project, NON_ALPHANUMERIC),
            utf8_percent_encode(name, NON_ALPHANUMERIC)
        )
    }

    pub fn when(&self, run: &Run) -> String {
        self.time(
            run.started_at
                .or(run.scheduled_for)
                .unwrap_or(run.created_at),
        )
    }

    /// Renders recent runs as a strip of marks, oldest first. The Tab key skips the marks, since
    /// the routine's page lists the same runs.
    pub fn strip(&self, runs: &[Run]) -> Markup {
        html! {
            div.strip {
                @for run in runs.iter().rev() {
                    @let label = format!("run {}: {}, {}", run.name(), self.look(run), self.when(run));
                    a #{ "mark-" (run.id) } class={ "mark " (self.look(run)) }
                    href=(self.run_url(run.id)) title=(label) aria-label=(label) tabindex="-1" {
                        (sign(self.look(run)))
                    }
                }
                @if runs.is_empty() { span.dim { "No runs yet" } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_get_separators_and_backticks_become_code() {
        assert_eq!(
            super::with_separators("≥1234567 + 999, 1000 ok"),
            "≥1,234,567 + 999, 1,000 ok"
        );
        assert_eq!(
            super::prose("run `a <b>` or ` c").into_string(),
            "run <code>a &lt;b&gt;</code> or ` c"
        );
    }
}
