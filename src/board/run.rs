//! One run, as a timeline of its steps and tool calls.

use super::page::{Page, badge, figure, frame, look};
use crate::error::Result;
use crate::pipeline::{Status, Step};
use crate::report::RunDetail;
use crate::store::{RunId, Stream, ToolCall};
use crate::sys::clock;
use crate::sys::clock::Millis;
use crate::{report, text};
use maud::{Markup, html};

/// Of each output. `apx run logs` has the rest.
const MAX_SHOWN: u64 = 32 << 10;
const MAX_CALLS: usize = 200;

pub fn render(page: &Page, id: RunId) -> Result<Markup> {
    let detail = RunDetail::load(page.db, page.db.run(id)?)?;
    let (run, advice) = (&detail.run, crate::runner::advice(&detail.run));
    let is_waiting = run.status == Status::Waiting;
    let content = html! {
        nav #trail .trail aria-label="Breadcrumb" {
            a href={ (page.base) "/" } { "Board" } " / " (run.project) " / " a href=(page.routine_url(&run.project, &run.routine)) { (run.routine) }
        }
        h1 #headline { "Run " (id) " " (badge(look(run))) }
        @if let Some(words) = run.error.clone().or(run.reason.clone()).or(detail.progress(page.now)) { p #why .notice { (text::printable(&words)) } }
        @if !advice.is_empty() { p #advice .commands { @for command in advice { code { (command) } } } }
        dl #facts .figures {
            (figure("Started", &format!("{} ({})", page.when(run), run.trigger)))
            (figure("Took", &run.duration().map_or("-".into(), clock::span)))
            (figure("Checks", match run.verified { Some(true) => "passed", Some(false) => "not passed", None if run.status.is_active() => "-", None => "none" }))
            (figure("Tokens", &report::tokens(&run.usage)))
            (figure("Cost", &report::cost(&run.usage)))
        }
        @if !detail.steps.is_empty() {
            section #steps { h2 { "Steps" } ol.panel.rows { @for one in &detail.steps { (step(page, &detail, one)) } } }
        }
        @if let not_run @ [_, ..] = &detail.not_run()[..] {
            section #held {
                h2 { @if is_waiting { "An approval would run" } @else if run.status.is_active() { "Still to come" } @else { "Not run" } }
                ul.panel.rows { @for (id, command) in not_run { li { strong { (id) } div { code { (command) } } } } }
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
fn track(page: &Page, detail: &RunDetail, start: Millis, end: Option<Millis>) -> Markup {
    let first = detail.steps.first().map_or(start, |step| step.started_at);
    let last = detail
        .steps
        .iter()
        .map(|step| step.finished_at.unwrap_or(page.now))
        .fold(first + 1, Millis::max);
    let place = |at: Millis| ((at - first) * 1000 / (last - first)).clamp(0, 1000);
    let x = place(start).min(994);
    html! { svg.track viewBox="0 0 1000 6" preserveAspectRatio="none" aria-hidden="true" { rect x=(x) width=((place(end.unwrap_or(page.now)) - x).max(6)) height="6" {} } }
}

fn step(page: &Page, detail: &RunDetail, step: &Step) -> Markup {
    let calls: Vec<&ToolCall> = detail
        .calls
        .iter()
        .filter(|call| call.step == step.seq)
        .collect();
    html! {
        li #{ "step-" (step.seq) } {
            (badge(step.status.as_str()))
            div {
                strong { (step.id) }
                span.dim {
                    " " (clock::span(step.finished_at.unwrap_or(page.now) - step.started_at))
                    @if let Some(code) = step.exit_code.filter(|code| *code != 0) { " · exit " (code) }
                    @if let Some(model) = &step.detail.model { " · " (model) }
                    @if let Some(who) = &step.detail.decided { " · decided by " (who.by) " via " (who.via) }
                }
                (track(page, detail, step.started_at, step.finished_at))
                @if let Some(command) = &step.detail.command { p { code { (text::excerpt(command, 600)) } } }
                @for words in step.error.iter().chain(&step.detail.notes) { p { (text::printable(words)) } }
                @for send in detail.sends.iter().filter(|send| send.step == step.seq) {
                    p.dim { "Telegram, part " (send.part) " to chat " (send.chat) ": " (send.status) @if let Some(id) = send.message_id { ", message " (id) } }
                }
                @if calls.len() > MAX_CALLS { p.dim { "The last " (MAX_CALLS) " of " (calls.len()) " tool calls; " code { "apx run show " (detail.run.id) } " has them all." } }
                @for call in &calls[calls.len().saturating_sub(MAX_CALLS)..] {
                    details.call #{ "call-" (call.id) } {
                        summary {
                            (badge(call.status.as_str())) " " (call.name) " "
                            span.dim { (text::excerpt(&call.arguments, 70)) @if let Some(end) = call.finished_at { " · " (clock::span(end - call.started_at)) } }
                        }
                        pre { (text::printable(&call.arguments)) }
                        pre { (text::printable(&call.result)) }
                    }
                }
                (output(page, detail.run.id, step, Stream::Output, "Output"))
                (output(page, detail.run.id, step, Stream::Log, "Log"))
                @if !step.detail.changed.is_empty() {
                    details #{ "changed-" (step.seq) } {
                        summary { "Changed files " span.dim { (step.detail.changed.len()) } }
                        pre { (text::printable(&step.detail.changed.join("\n"))) }
                    }
                }
            }
        }
    }
}

fn output(page: &Page, run: RunId, step: &Step, stream: Stream, title: &str) -> Markup {
    let Some(blob) = stream.of(step).filter(|blob| blob.len > 0) else {
        return html! {};
    };
    let shown = page
        .db
        .blob_text(run, step, stream, MAX_SHOWN)
        .unwrap_or_else(|error| error.to_string());
    html! {
        details #{ (stream) "-" (step.seq) } {
            summary { (title) " " span.dim { (text::size(blob.len)) } }
            pre { (text::printable(&shown)) }
            @if blob.len > MAX_SHOWN { p.dim { "This is the start; " code { "apx run logs " (run) } " has it all." } }
        }
    }
}
