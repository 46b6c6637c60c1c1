//! Shared runs that this machine has no record of.

use super::page::{Page, badge};
use crate::report::remote::RemoteRun;
use crate::text::time;
use maud::{Markup, html};

/// Renders the section "On other machines". `runs` is newest first.
pub fn section(page: &Page, runs: &[RemoteRun]) -> Markup {
    html! {
        @if !runs.is_empty() {
            section #elsewhere {
                h2 { "On other machines" }
                ul.panel.rows { @for found in runs { (row(page, found)) } }
            }
        }
    }
}

fn row(page: &Page, found: &RemoteRun) -> Markup {
    let name = &found.routine;
    html! {
        li {
            (badge(found.status.as_str()))
            div {
                a href=(page.routine_url(&name.project, &name.routine)) { (name) }
                span.dim {
                    @if let Some(id) = &found.id { " · run " (id) }
                    " · " (page.time(found.when())) " · " (found.trigger)
                    @if let Some(took) = found.duration() { " · " (time::span(took)) }
                }
                p { (found.headline) }
            }
        }
    }
}
