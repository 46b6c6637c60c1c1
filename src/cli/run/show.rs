//! `run show`: prints one run with its steps, its output and what to do next.

use crate::cli::{Code, Context, foreground, tint};
use crate::error::Result;
use crate::pipeline::{RunId, Status};
use crate::report::{RunDetail, StepView};
use crate::store::Reader;
use crate::store::StoredOutput;
use crate::sys::term::{Cell, Tint, say};
use crate::sys::{clock, term};
use crate::text::time;
use crate::{report, text};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const MAX_DIFF_SHOWN: u64 = 64 << 10;

pub async fn run(context: &Context, id: RunId) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let detail = db.snapshot(|| RunDetail::load(db, db.run(id)?))?;
    if context.json {
        term::json(&detail.json());
        return Ok(0);
    }
    let run = &detail.run;
    let zone = context.settings()?.zone();
    say!(
        "run {} of {}/{}: {}",
        run.name(),
        run.project,
        run.routine,
        tint::of_run(run.status()).on(&report::label(run))
    );
    print_facts(db, &detail, &zone);
    let steps = detail.steps_with_alert();
    if !steps.is_empty() {
        say!("");
        term::table(
            Some(["STEP", "STATUS", "EXIT", "TOOK", "WHAT"]),
            steps
                .into_iter()
                .flat_map(|(detail, step)| rows(detail, step)),
        );
    }
    if let Some(shown) = detail.shown.as_ref()
        && run.status() == Status::Waiting
    {
        say!("\n{}", Tint::Bold.on("draft, as `approval.show` gives it"));
        print_for_approval(shown)?;
    } else if let Some(draft) = detail.draft.as_ref().filter(|draft| draft.blob.len > 0) {
        if run.status() == Status::Waiting {
            say!("\n{}", Tint::Bold.on("draft"));
            print_for_approval(draft)?;
        } else {
            say!("\n{}", Tint::Bold.on("output"));
            foreground::print_output(&detail)?;
        }
    }
    print_messages(&detail);
    if let Some(diff) = detail.diff.as_ref().filter(|diff| !diff.files.is_empty()) {
        let files = text::count(diff.files.len(), "file");
        say!(
            "\n{} {files}, on commit {:.12}",
            Tint::Bold.on("change"),
            diff.commit
        );
        if run.status() == Status::Waiting && diff.patch.blob.len <= MAX_DIFF_SHOWN {
            print_for_approval(&diff.patch)?;
        } else {
            say!("  `apx run diff {id}` prints it");
        }
    }
    if let not_run @ [_, ..] = &detail.still_to_run()[..] {
        say!(
            "\n{}",
            Tint::Bold.on(if run.status() == Status::Waiting {
                "an approval would run"
            } else {
                "not run"
            })
        );
        for post in not_run {
            let lines = [post.run.trim_end().into()].into_iter().chain(
                report::conditions(post)
                    .into_iter()
                    .map(|condition| format!("({condition})")),
            );
            let lines = text::printable(&lines.collect::<Vec<String>>().join("\n"));
            say!("  {}: {}", post.id, lines.replace('\n', "\n    "));
        }
    }
    if detail
        .steps
        .iter()
        .any(|step| step.error.is_some() && step.log.is_some())
    {
        say!("\n`apx run logs {id}` has all that each step printed");
    }
    if !detail.advice.choices.is_empty() {
        say!("\n{}", Tint::Bold.on("what you can do"));
        for line in foreground::advice_lines(&detail.advice) {
            say!("  {line}");
        }
    }
    Ok(0)
}

/// Prints the messages that the run and its alert sent, except any that equal the run's output,
/// which is already printed.
fn print_messages(detail: &RunDetail) {
    let output = detail
        .draft
        .as_ref()
        .and_then(|draft| draft.text(MAX_DIFF_SHOWN).ok());
    for sent in detail.sent_with_alert() {
        let text = sent.in_words();
        if !text.is_empty() && output.as_deref().map(str::trim) != Some(text.trim()) {
            let what = if sent.is_alert { "alert" } else { "message" };
            let heading = format!(
                "{what} to {}, {}",
                sent.channel,
                sent.status.replace('_', " ")
            );
            say!(
                "\n{}\n{}",
                Tint::Bold.on(&text::printable(&heading)),
                text::printable(&text)
            );
        }
    }
}

/// Returns a step's table row, followed by rows for its tool calls, message parts, error, notes and
/// changed files.
fn rows(detail: &RunDetail, step: &StepView) -> Vec<[Cell; 5]> {
    let took = |start: Timestamp, end: Option<Timestamp>| {
        end.map_or("-".into(), |end| time::span(end.duration_since(start)))
    };
    let under = |name: &str, status: &str, took: String, what: String| {
        [
            format!("  {name}").into(),
            status.into(),
            "".into(),
            took.into(),
            what.into(),
        ]
    };
    let by = step
        .decided
        .as_ref()
        .map(|who| format!("decided by {} via {}", who.by, who.via));
    let what = step
        .command
        .clone()
        .or(step.model.clone())
        .or(by)
        .unwrap_or_default();
    let mut rows = vec![[
        (&step.id).into(),
        Cell(step.status.to_string(), tint::of_step(step.status)),
        step.exit_code
            .map_or("-".into(), |code| code.to_string())
            .into(),
        took(step.started_at, step.finished_at).into(),
        text::excerpt(&what, 200).into(),
    ]];
    for call in detail.calls_of(step) {
        let said = format!(
            "{} → {}",
            text::excerpt(&call.arguments, 80),
            text::excerpt(&call.result, 120)
        );
        rows.push(under(
            &call.name,
            call.status.as_str(),
            took(call.started_at, call.finished_at),
            said,
        ));
    }
    for part in detail.parts_of(step) {
        rows.push(under(
            &part.detail.channel,
            part.status.as_str(),
            String::new(),
            report::part_in_words(part),
        ));
    }
    let remarks = step
        .error
        .iter()
        .map(|error| ("error", error))
        .chain(step.notes.iter().map(|note| ("note", note)));
    rows.extend(
        remarks
            .chain(step.changed.iter().map(|path| ("changed", path)))
            .map(|(name, said)| under(name, "", String::new(), said.clone())),
    );
    rows
}

fn print_for_approval(stored: &StoredOutput) -> Result<()> {
    let text = text::with_nothing_hidden(&stored.text(u64::MAX)?);
    say!("{}", text.trim_end_matches('\n'));
    Ok(())
}

fn print_facts(db: &Reader, detail: &RunDetail, zone: &TimeZone) {
    let run = &detail.run;
    let when = |at: Option<Timestamp>| at.map(|at| time::local(at, zone));
    let spent = run.usage.calls > 0;
    let facts = [
        ("error", run.error()),
        ("reason", run.reason().map(str::to_owned)),
        ("now", detail.progress(clock::now())),
        ("trigger", Some(run.trigger.to_string())),
        ("item", run.item.clone()),
        ("slot", when(run.scheduled_for)),
        ("started", when(run.started_at)),
        ("took", run.duration().map(time::span)),
        ("expires", when(detail.expires_at())),
        (
            "alert",
            detail
                .alert
                .as_ref()
                .map(|alert| format!("run {}, {}", alert.run.id, alert.run.status())),
        ),
        (
            "tokens",
            spent.then(|| {
                format!(
                    "{} in {}",
                    report::tokens(&run.usage),
                    text::count(run.usage.calls, "call")
                )
            }),
        ),
        ("cost", spent.then(|| report::cost(&run.usage))),
        (
            "folder",
            Some(db.run_dir(run.id).join("work"))
                .filter(|folder| {
                    folder
                        .read_dir()
                        .is_ok_and(|mut files| files.next().is_some())
                })
                .map(|folder| folder.display().to_string()),
        ),
    ];
    for (name, value) in facts
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    {
        say!("  {name:8} {}", text::excerpt(&value, 2000));
    }
}
