use crate::cli::{Code, Context, foreground, tint};
use crate::error::Result;
use crate::pipeline::{Status, Step};
use crate::report::RunDetail;
use crate::store::RunId;
use crate::sys::term::{Cell, Tint, say};
use crate::sys::{clock, term};
use crate::{report, text};

pub async fn run(context: &Context, id: RunId) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let detail = db.snapshot(|| RunDetail::load(db, db.run(id)?))?;
    if context.json {
        term::json(&detail.json(db));
        return Ok(0);
    }
    let (run, zone) = (&detail.run, context.settings()?.zone());
    say!(
        "run {id} of {}/{}: {}",
        run.project,
        run.routine,
        tint::of_run(run.status).on(&report::label(run))
    );
    let time = |at: Option<clock::Millis>| at.map(|at| clock::local(at, &zone));
    let spent = run.usage.calls > 0;
    let facts = [
        ("error", run.error.clone()),
        ("reason", run.reason.clone()),
        ("now", detail.progress(clock::now())),
        ("trigger", Some(run.trigger.to_string())),
        ("slot", time(run.scheduled_for)),
        ("started", time(run.started_at)),
        ("took", run.duration().map(clock::span)),
        (
            "expires",
            time(detail.open_approval().and_then(|step| step.detail.deadline)),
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
            Some(db.run_dir(id).join("work"))
                .filter(|folder| {
                    folder
                        .read_dir()
                        .is_ok_and(|mut files| files.next().is_some())
                })
                .map(|folder| folder.display().to_string()),
        ),
    ];
    facts
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .for_each(|(name, value)| say!("  {name:8} {}", text::excerpt(&value, 2000)));
    if !detail.steps.is_empty() {
        say!("");
        term::table(
            Some(["STEP", "STATUS", "EXIT", "TOOK", "WHAT"]),
            detail.steps.iter().flat_map(|step| rows(&detail, step)),
        );
    }
    if detail
        .draft()
        .and_then(|draft| draft.output.as_ref())
        .is_some_and(|blob| blob.len > 0)
    {
        say!(
            "\n{}",
            Tint::Bold.on(if run.status == Status::Waiting {
                "draft"
            } else {
                "output"
            })
        );
        foreground::print_output(db, &detail)?;
    }
    if let not_run @ [_, ..] = &detail.not_run()[..] {
        say!(
            "\n{}",
            Tint::Bold.on(if run.status == Status::Waiting {
                "an approval would run"
            } else {
                "not run"
            })
        );
        not_run.iter().for_each(|(id, command)| {
            say!(
                "  {id}: {}",
                text::printable(command.trim_end()).replace('\n', "\n    ")
            )
        });
    }
    if let advice @ [_, ..] = &crate::runner::advice(run)[..] {
        say!(
            "\n{}\n  {}",
            Tint::Bold.on("what you can do"),
            advice
                .iter()
                .map(|command| foreground::explained(command))
                .collect::<Vec<_>>()
                .join("\n  ")
        );
    }
    Ok(0)
}

/// A step's row, and one under it for each thing that happened in it.
fn rows(detail: &RunDetail, step: &Step) -> Vec<[Cell; 5]> {
    let took = |start: clock::Millis, end: Option<clock::Millis>| {
        end.map_or("-".into(), |end| clock::span(end - start))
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
        .detail
        .decided
        .as_ref()
        .map(|who| format!("decided by {} via {}", who.by, who.via));
    let what = step
        .detail
        .command
        .clone()
        .or(step.detail.model.clone())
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
    for call in detail.calls.iter().filter(|call| call.step == step.seq) {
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
    for send in detail.sends.iter().filter(|send| send.step == step.seq) {
        let id = send
            .message_id
            .map_or(String::new(), |id| format!(", message {id}"));
        rows.push(under(
            "telegram",
            send.status.as_str(),
            String::new(),
            format!(
                "part {} of {} to chat {}{id}",
                send.part, send.parts, send.chat
            ),
        ));
    }
    let remarks = step
        .error
        .iter()
        .map(|error| ("error", error))
        .chain(step.detail.notes.iter().map(|note| ("note", note)));
    rows.extend(
        remarks
            .chain(step.detail.changed.iter().map(|path| ("changed", path)))
            .map(|(name, said)| under(name, "", String::new(), said.clone())),
    );
    rows
}
