//! The page of one run: what it asks of a person, its draft and its change, and then its steps.

use super::page::{Page, badge, command, commands, figure, frame, prose, tokens};
use super::{diff, sent, step};
use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::{Phase, Status, StepStatus};
use crate::report::{self, RunDetail};
use crate::routine::{Routine, Stage};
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
        @if let Some(words) = state { p #why.notice { (prose(&words)) } }
        @if needs_a_daemon {
            p #stalled.notice {
                "No daemon is running, so it goes on only if a terminal still waits for it. "
                (command("apx daemon start"))
            }
        }
        @if let Some(warning) = detail.advice.warning() {
            p #later.notice { "Take care: " (prose(&warning)) "." }
        }
        @if !advice.is_empty() { div #advice { (commands(&advice)) } }
        (facts(page, &detail))
        (stages(page, &detail))
        @if run.status() == Status::Waiting { (draft(page, &detail)) }
        @if let Some(change) = &detail.diff { (diff::section(page, run, change)) }
        @if detail.sent_with_alert().next().is_some() {
            section #sent { h2 { "Sent" } (sent::list(page, detail.sent_with_alert())) }
        }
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
        &page.clock(),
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
            (figure("Tokens", &tokens(&run.usage)))
            (figure("Cost", &report::cost(&run.usage)))
        }
    }
}

fn stages(page: &Page, detail: &RunDetail) -> Markup {
    html! {
        @if let Some(routine) = &detail.routine && !routine.stages.is_empty() {
            ol #stages aria-label="Stages" {
                @for stage in &routine.stages {
                    li {
                        strong { (stage.id) } " " (badge(stage_look(page, detail, routine, stage)))
                    }
                }
            }
        }
    }
}

/// Returns a stage's status: that of its agent if that has not succeeded, or else of the last check
/// after it. The routine's own checks belong to the last stage. While a check is still to come, it
/// is the run's status.
fn stage_look(page: &Page, detail: &RunDetail, routine: &Routine, stage: &Stage) -> &'static str {
    let Some(start) = detail.steps.iter().rposition(|step| stage.id == *step.id) else {
        return "not_run";
    };
    let agent = &detail.steps[start];
    let after = detail.steps[start + 1..]
        .iter()
        .take_while(|step| step.phase != Phase::Handler);
    let last = match after
        .filter(|step| matches!(step.phase, Phase::Diff | Phase::Verify))
        .last()
    {
        Some(check) if agent.status == StepStatus::Ok || check.status != StepStatus::Ok => check,
        _ => agent,
    };
    let is_last_stage = routine
        .stages
        .last()
        .is_some_and(|last| last.id == stage.id);
    let last_check = match routine.verify.last() {
        Some(own) if is_last_stage => Some(own),
        _ => stage.verify.last(),
    };
    if last.status == StepStatus::Ok && last_check.is_some_and(|check| *check.id() != *last.id) {
        return page.look(&detail.run);
    }
    step::look(page, detail, last)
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
