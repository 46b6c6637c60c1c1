//! The page of one run: what it asks of a person, its draft and its change, and then its steps.

use super::page::{Page, badge, command, commands, figure, frame};
use super::{diff, step};
use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::{Phase, Status, StepStatus};
use crate::report::{self, RunDetail};
use crate::routine::Stage;
use crate::store::StoredOutput;
use crate::text;
use crate::text::time;
use maud::Markup;
use maud::html;

/// A draft that awaits approval is shown whole up to this size, which is more than anyone can read.
const MAX_DRAFT: u64 = 4 << 20;

const CUT_OFF: &str = "It was cut off: its runner is gone. A daemon takes it up, or this command \
                       says what you can do.";

pub fn render(page: &Page, id: RunId) -> Result<Markup> {
    let detail = RunDetail::load(page.db, page.db.run(id)?)?;
    let run = &detail.run;
    let (state, advice) = if page.is_cut_off(run) {
        (Some(CUT_OFF.into()), vec![format!("apx run show {id}")])
    } else {
        (
            run.error()
                .or(run.reason().map(Into::into))
                .or(detail.progress(page.now)),
            detail.advice.lines(),
        )
    };
    let needs_a_daemon = page.daemon.is_none() && run.status() == Status::Queued;
    let content = html! {
        nav #trail.trail aria-label="Breadcrumb" {
            a href={ (page.base) "/" } { "Board" } " / " (run.project) " / "
            a href=(page.routine_url(&run.project, run.subject())) { (run.routine) }
        }
        h1 #headline { "Run " (run.name()) " " (badge(page.look(run))) }
        @if let Some(words) = state { p #why.notice { (text::printable(&words)) } }
        @if needs_a_daemon {
            p #stalled.notice {
                "No daemon is running, so it goes on only if a terminal still waits for it. "
                (command("apx daemon start"))
            }
        }
        @if let Some(warning) = detail.advice.warning() {
            p #later.notice { "Take care: " (warning) "." }
        }
        @if !advice.is_empty() { div #advice { (commands(&advice)) } }
        (facts(page, &detail))
        (stages(page, &detail))
        @if run.status() == Status::Waiting { (draft(page, &detail)) }
        @if let Some(change) = &detail.diff { (diff::section(id, change)) }
        (still_to_run(page, &detail))
        @if !detail.steps.is_empty() {
            section #steps {
                h2 { "Steps" }
                ol.panel.rows { @for one in &detail.steps { (step::render(page, &detail, one)) } }
            }
        }
    };
    Ok(frame(
        page.base,
        &format!("Run {id} of {}", run.routine),
        content,
    ))
}

fn facts(page: &Page, detail: &RunDetail) -> Markup {
    let run = &detail.run;
    let checks = match run.results.verified {
        Some(true) => "passed",
        Some(false) => "not passed",
        None if run.status().is_active() => "-",
        None => "none",
    };
    html! {
        dl #facts.figures {
            @if let Some(item) = &run.item { (figure("Item", &text::excerpt(item, 80))) }
            (figure("Started", &format!("{} ({})", page.when(run), run.trigger)))
            (figure("Took", &run.duration().map_or("-".into(), time::span)))
            (figure("Checks", checks))
            (figure("Tokens", &report::tokens(&run.usage)))
            (figure("Cost", &report::cost(&run.usage)))
        }
    }
}

fn stages(page: &Page, detail: &RunDetail) -> Markup {
    let stages = detail
        .routine
        .as_ref()
        .map_or(&[][..], |routine| &routine.stages);
    html! {
        @if !stages.is_empty() {
            ol #stages aria-label="Stages" {
                @for stage in stages {
                    li { strong { (stage.id) } " " (badge(stage_look(page, detail, stage))) }
                }
            }
        }
    }
}

/// Returns a stage's status, which is that of its last step, or of its agent if that has not
/// succeeded. While one of its checks is still to come, it is the run's status.
fn stage_look(page: &Page, detail: &RunDetail, stage: &Stage) -> &'static str {
    let last = detail.steps.iter().rfind(|step| {
        step.id
            .split('.')
            .next()
            .is_some_and(|first| stage.id == *first)
            || stage.verify.iter().any(|check| *check.id() == *step.id)
    });
    let has_failed =
        |step: &&report::StepView| step.phase == Phase::Handler && step.status != StepStatus::Ok;
    let agent = detail
        .steps
        .iter()
        .rfind(|step| stage.id == *step.id)
        .filter(has_failed);
    let is_checked = |step: &report::StepView| {
        stage
            .verify
            .last()
            .is_none_or(|check| *check.id() == *step.id)
    };
    match agent.or(last) {
        None => "not_run",
        Some(step) if step.status == StepStatus::Ok && !is_checked(step) => page.look(&detail.run),
        Some(step) => step::look(page, detail, step),
    }
}

fn draft(page: &Page, detail: &RunDetail) -> Markup {
    let whole = |stored: &StoredOutput| {
        let text = stored.both_ends(MAX_DRAFT);
        let text = text.unwrap_or_else(|error| error.to_string());
        html! {
            pre.whole { (text::with_nothing_hidden(&text)) }
            @if stored.blob.len > MAX_DRAFT {
                p.commands {
                    "Its middle is left out. All of it is in "
                    (command(&format!("apx run logs {}", detail.run.id)))
                }
            }
        }
    };
    let expiry = detail.expires_at().map(|at| {
        let verb = if at > page.now { "expires" } else { "expired" };
        format!(
            "{verb} {} ({})",
            page.time(at),
            time::relative(at, page.now)
        )
    });
    html! {
        section #draft {
            h2 { "The draft " span.dim { (expiry.unwrap_or_default()) } }
            @if let Some(shown) = &detail.shown {
                (whole(shown))
                p.dim { "That is what approval.show made of it. The post commands get this:" }
            }
            @if let Some(draft) = &detail.draft { (whole(draft)) }
        }
    }
}

fn still_to_run(page: &Page, detail: &RunDetail) -> Markup {
    let posts = detail.still_to_run();
    let heading = match page.look(&detail.run) {
        "waiting" => "An approval would run",
        "running" | "queued" => "Still to come",
        _ => "Not run",
    };
    html! {
        @if !posts.is_empty() {
            section #held {
                h2 { (heading) }
                ul.panel.rows {
                    @for post in posts {
                        li {
                            strong { (post.id) }
                            div {
                                (command(&text::printable(post.run.trim_end())))
                                @for condition in report::conditions(post) {
                                    p.dim.exact { (text::printable(&condition)) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
