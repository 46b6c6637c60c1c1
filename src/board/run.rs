//! One run, as a timeline of its steps and tool calls.

use super::page::{Page, badge, figure, frame, look};
use crate::error::Result;
use crate::pipeline::{RunId, Status};
use crate::report::{RunDetail, Step};
use crate::store::{Stream, ToolCall};
use crate::text::time::{self, MILLISECOND};
use crate::{report, text};
use jiff::Timestamp;
use maud::{Markup, html};

/// Of each output. `apx run logs` has the rest.
const MAX_SHOWN: u64 = 32 << 10;
const MAX_CALLS: usize = 200;

pub fn render(page: &Page, id: RunId) -> Result<Markup> {
    let detail = RunDetail::load(page.db, page.db.run(id)?)?;
    let run = &detail.run;
    let advice = detail.advice.lines();
    let is_waiting = run.status() == Status::Waiting;
    let content = html! {
        nav #trail .trail aria-label="Breadcrumb" {
            a href={ (page.base) "/" } { "Board" }
            " / " (run.project) " / " a href=(page.routine_url(&run.project, &run.routine)) {
                (run.routine)
            }
        }
        h1 #headline { "Run " (id) " " (badge(look(run))) }
        @if let Some(words) = run.error().or(run.reason().map(str::to_owned)).or(detail.progress(page.now)) { p #why .notice { (text::printable(&words)) } }
        @if let Some(warning) = detail.advice.warning() {
            p #later .notice { "Take care: " (warning) "." }
        }
        @if !advice.is_empty() {
            p #advice .commands { @for command in advice { code { (command) } } }
        }
        dl #facts .figures {
            (figure("Started", &format!("{} ({})", page.when(run), run.trigger)))
            (figure("Took", &run.duration().map_or("-".into(), time::span)))
            (figure("Checks", match run.results.verified { Some(true) => "passed", Some(false) => "not passed", None if run.status().is_active() => "-", None => "none" }))
            (figure("Tokens", &report::tokens(&run.usage)))
            (figure("Cost", &report::cost(&run.usage)))
        }
        @if let Some(diff) = &detail.diff { (super::diff::section(id, diff)) }
        @if !detail.steps.is_empty() {
            section #steps {
                h2 { "Steps" }
                ol.panel.rows { @for one in &detail.steps { (step(page, &detail, one)) } }
            }
        }
        @if let not_run @ [_, ..] = &detail.not_run()[..] {
            section #held {
                h2 {
                    @if is_waiting {
                        "An approval would run"
                    } @else if run.status().is_active() {
                        "Still to come"
                    } @else {
                        "Not run"
                    }
                }
                ul.panel.rows {
                    @for (id, command) in not_run {
                        li { strong { (id) } div { code { (command) } } }
                    }
                }
            }
        }
    };
    Ok(frame(
        page.base,
        &format!("Run {id} of {}", run.routine),
        content,
    ))
}

/// Where a stretch of time lies within the run.
fn track(page: &Page, detail: &RunDetail, start: Timestamp, end: Option<Timestamp>) -> Markup {
    let first = detail.steps.first().map_or(start, |step| step.started_at);
    let last = detail
        .steps
        .iter()
        .map(|step| step.finished_at.unwrap_or(page.now))
        .fold(first + MILLISECOND, Timestamp::max);
    let place = |at: Timestamp| {
        (at.duration_since(first).as_millis() * 1000 / last.duration_since(first).as_millis())
            .clamp(0, 1000)
    };
    let x = place(start).min(994);
    html! {
        svg.track viewBox="0 0 1000 6" preserveAspectRatio="none" aria-hidden="true" {
            rect x=(x) width=((place(end.unwrap_or(page.now)) - x).max(6)) height="6" {}
        }
    }
}

fn step(page: &Page, detail: &RunDetail, step: &Step) -> Markup {
    let calls: Vec<&ToolCall> = detail.calls_of(step).collect();
    html! {
        li #{ "step-" (step.seq) } {
            (badge(step.status.as_str()))
            div {
                strong { (step.id) }
                span.dim {
                    " "
                    (time::span(step.finished_at.unwrap_or(page.now).duration_since(step.started_at)))
                    @if let Some(code) = step.exit_code.filter(|code| *code != 0) {
                        " · exit " (code)
                    }
                    @if let Some(model) = &step.model { " · " (model) }
                    @if let Some(who) = &step.decided {
                        " · decided by " (who.by) " via " (who.via)
                    }
                }
                (track(page, detail, step.started_at, step.finished_at))
                @if let Some(command) = &step.command {
                    p { code { (text::excerpt(command, 600)) } }
                }
                @for words in step.error.iter().chain(&step.notes) {
                    p { (text::printable(words)) }
                }
                @for part in detail.parts_of(step) {
                    p.dim {
                        (part.detail.channel) ": " (part.status) ", " (crate::report::part_in_words(part))
                    }
                }
                @if calls.len() > MAX_CALLS {
                    p.dim {
                        "The last " (MAX_CALLS) " of " (calls.len()) " tool calls; " code {
                            "apx run show " (detail.run.id)
                        }
                        " has them all."
                    }
                }
                @for call in &calls[calls.len().saturating_sub(MAX_CALLS)..] {
                    details.call #{ "call-" (call.id) } {
                        summary {
                            (badge(call.status.as_str())) " " (call.name) " "
                            span.dim {
                                (text::excerpt(&call.arguments, 70)) @if let
                                Some(end) = call.finished_at {
                                    " · " (time::span(end.duration_since(call.started_at)))
                                }
                            }
                        }
                        pre { (text::printable(&call.arguments)) }
                        pre { (text::printable(&call.result)) }
                    }
                }
                (output(page, detail, step, Stream::Output, "Output"))
                (output(page, detail, step, Stream::Log, "Log"))
                @if !step.changed.is_empty() {
                    details #{ "changed-" (step.seq) } {
                        summary { "Changed files " span.dim { (step.changed.len()) } }
                        pre { (text::printable(&step.changed.join("\n"))) }
                    }
                }
            }
        }
    }
}

fn output(page: &Page, detail: &RunDetail, step: &Step, stream: Stream, title: &str) -> Markup {
    let stored = detail.stream(page.db, step, stream);
    let Some(stored) = stored.filter(|stored| stored.blob.len > 0) else {
        return html! {};
    };
    let shown = stored
        .text(MAX_SHOWN)
        .unwrap_or_else(|error| error.to_string());
    let blob = &stored.blob;
    let run = detail.run.id;
    html! {
        details #{ (stream) "-" (step.seq) } {
            summary { (title) " " span.dim { (text::size(blob.len)) } }
            pre { (text::printable(&shown)) }
            @if blob.len > MAX_SHOWN {
                p.dim { "This is the start; " code { "apx run logs " (run) } " has it all." }
            }
        }
    }
}
