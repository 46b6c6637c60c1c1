//! The frame of every page, and the pieces that pages share. maud escapes whatever is put in them.

use crate::pipeline::{Run, Status};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::Db;
use crate::text::time;
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub struct Page<'a> {
    /// The start of every path, with the token.
    pub base: &'a str,
    pub home: &'a Home,
    /// The project in which the board was started.
    pub current: Option<&'a Project>,
    pub db: &'a Db,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub zone: jiff::tz::TimeZone,
}

pub fn frame(base: &str, title: &str, content: Markup) -> Markup {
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
                header.top {
                    a.brand href={ (base) "/" } { "apx" span { "board" } }
                    p #offline role="status" hidden {
                        "Not updating: is " code { "apx board" } " still running?"
                    }
                }
                main { (content) }
            }
        }
    }
}

pub fn failure(base: &str, message: &str) -> Markup {
    frame(
        base,
        "Not available",
        html! {
            section.panel.empty {
                h1 { "This cannot be shown" }
                p { (message) } p { a href={ (base) "/" } { "Back to the board" } }
            }
        },
    )
}

/// Every status has a sign of its own, so that colour is never the only difference.
pub fn sign(status: &str) -> &'static str {
    match status {
        "ok" | "sent" => "✓",
        "verified" => "✓✓",
        "error" | "expired" | "invalid" | "failed" | "not_sent" => "✕",
        "unknown" | "interrupted" => "?",
        "waiting" | "paused" => "II",
        "running" => "▸",
        "queued" => "…",
        "missed" | "daemon" | "budget" | "store" | "stuck" | "overdue" | "unserved" => "!",
        "trigger" | "alert" | "ping" => "!",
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

pub fn look(run: &Run) -> &'static str {
    if run.status() == Status::Ok && run.results.verified == Some(true) {
        "verified"
    } else {
        run.status().as_str()
    }
}

pub fn figure(label: &str, value: &str) -> Markup {
    html! { div { dt { (label) } dd { (value) } } }
}

impl Page<'_> {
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
        time::short(
            run.started_at
                .or(run.scheduled_for)
                .unwrap_or(run.created_at),
            self.now,
            &self.zone,
        )
    }

    /// Recent runs, oldest first. Tabbing passes over it; the routine's page lists the same runs.
    pub fn strip(&self, runs: &[Run]) -> Markup {
        html! {
            div.strip {
                @for run in runs.iter().rev() {
                    @let label = format!("run {}: {}, {}", run.id, look(run), self.when(run));
                    a #{ "mark-" (run.id) } class={ "mark " (look(run)) }
                    href=(self.run_url(run.id)) title=(label) aria-label=(label) tabindex="-1" {
                        (sign(look(run)))
                    }
                }
                @if runs.is_empty() { span.dim { "No runs yet" } }
            }
        }
    }
}
