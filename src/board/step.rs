//! One step of a run, with its tool calls, its receipts and what it printed.

use super::page::{Page, badge, command, prose, with_separators};
use crate::pipeline::StepStatus;
use crate::report::{self, RunDetail, StepView};
use crate::store::StoredOutput;
use crate::store::Stream;
use crate::store::ToolCall;
use crate::text;
use crate::text::time;
use crate::text::time::MILLISECOND;
use jiff::Timestamp;
use maud::Markup;
use maud::html;

/// The most bytes shown of each output. `apx run logs` has the rest.
const MAX_SHOWN: u64 = 32 << 10;
const MAX_CALLS: usize = 200;

pub fn look(page: &Page, detail: &RunDetail, step: &StepView) -> &'static str {
    match step.status {
        StepStatus::Running if page.is_cut_off(&detail.run) => "cut_off",
        StepStatus::Waiting if detail.run.has_expired_draft(page.now) => "expired",
        status => status.as_str(),
    }
}

/// Returns when the step ended, or now if it is still under way. Returns `None` if it was cut off,
/// since that time is not known.
fn end(page: &Page, detail: &RunDetail, step: &StepView) -> Option<Timestamp> {
    step.finished_at
        .or((!page.is_cut_off(&detail.run)).then_some(page.now))
}

pub fn render(page: &Page, detail: &RunDetail, step: &StepView) -> Markup {
    html! {
        li #{ "step-" (step.seq) } {
            (badge(look(page, detail, step)))
            div {
                strong { (step.id) } " " span.dim { (facts(page, detail, step).join(" · ")) }
                (track(page, detail, step))
                @if let Some(line) = &step.command { (command(&text::printable(line.trim_end()))) }
                @for words in step.error.iter().chain(&step.notes) {
                    p { (prose(words)) }
                }
                @for part in detail.parts_of(step) {
                    p.receipt {
                        (badge(part.status.as_str())) " " strong { (part.detail.channel) } " "
                        span.dim { (text::printable(&report::part_in_words(part))) }
                    }
                }
                (tool_calls(detail, step))
                (output(page, detail, step, Stream::Output))
                (output(page, detail, step, Stream::Log))
                @if !step.changed.is_empty() {
                    details #{ "changed-" (step.seq) } {
                        summary {
                            "Changed files "
                            span.dim { (with_separators(&step.changed.len().to_string())) }
                        }
                        pre { (text::printable(&step.changed.join("\n"))) }
                    }
                }
            }
        }
    }
}

fn facts(page: &Page, detail: &RunDetail, step: &StepView) -> Vec<String> {
    let facts = [
        end(page, detail, step).map(|end| time::span(end.duration_since(step.started_at))),
        step.exit_code
            .filter(|code| *code != 0)
            .map(|code| format!("exit {code}")),
        step.model.clone(),
        step.decided
            .as_ref()
            .map(|who| format!("decided by {} via {}", who.by, who.via)),
    ];
    facts.into_iter().flatten().collect()
}

/// Draws a bar that shows where the step lies on the run's timeline.
fn track(page: &Page, detail: &RunDetail, step: &StepView) -> Markup {
    let end_of = |step: &StepView| end(page, detail, step).unwrap_or(step.started_at);
    let first = detail.steps.first().unwrap_or(step).started_at;
    let last = detail
        .steps
        .last()
        .map_or(first, end_of)
        .max(first + MILLISECOND);
    let place = |at: Timestamp| {
        (at.duration_since(first).as_millis() * 1000 / last.duration_since(first).as_millis())
            .clamp(0, 1000)
    };
    let x = place(step.started_at).min(994);
    html! {
        svg.track viewBox="0 0 1000 6" preserveAspectRatio="none" aria-hidden="true" {
            rect x=(x) width=((place(end_of(step)) - x).max(6)) height="6" {}
        }
    }
}

fn tool_calls(detail: &RunDetail, step: &StepView) -> Markup {
    let calls: Vec<&ToolCall> = detail.calls_of(step).collect();
    html! {
        @if calls.len() > MAX_CALLS {
            p.commands {
                "These are the last " (MAX_CALLS) " of "
                (with_separators(&text::count(calls.len(), "tool call"))) ". All are in "
                (command(&format!("apx run show {}", detail.run.id)))
            }
        }
        @for call in &calls[calls.len().saturating_sub(MAX_CALLS)..] {
            details.call #{ "call-" (call.id) } {
                summary {
                    (badge(call.status.as_str())) " " (call.name) " "
                    span.dim {
                        (text::excerpt(&call.arguments, 70))
                        @if let Some(end) = call.finished_at {
                            " · " (time::span(end.duration_since(call.started_at)))
                        }
                    }
                }
                pre { (text::printable(&call.arguments)) }
                pre { (text::printable(&call.result)) }
            }
        }
    }
}

pub fn text_of(stored: &StoredOutput, limit: u64) -> String {
    text::printable(
        &stored
            .both_ends(limit)
            .unwrap_or_else(|error| error.to_string()),
    )
}

fn output(page: &Page, detail: &RunDetail, step: &StepView, stream: Stream) -> Markup {
    let run = detail.run.id;
    let stored = detail
        .stream(page.db, step, stream)
        .or_else(|| page.db.so_far(run, step.seq, stream));
    let Some(stored) = stored.filter(|stored| stored.blob.len > 0) else {
        return html! {};
    };
    let is_open =
        step.status == StepStatus::Running || (stream == Stream::Log && step.error.is_some());
    html! {
        details #{ (stream) "-" (step.seq) } open[is_open] {
            summary {
                @if stream == Stream::Log { "Log " } @else { "Output " }
                span.dim { (text::size(stored.blob.len)) }
            }
            pre.printed data-follows[is_open] { (text_of(&stored, MAX_SHOWN)) }
            @if stored.blob.len > MAX_SHOWN {
                p.commands { "All of it is in " (command(&format!("apx run logs {run}"))) }
            }
        }
    }
}
