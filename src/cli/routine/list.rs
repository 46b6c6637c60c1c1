//! `list` and `get`.

use crate::cli::{Code, Context, tint};
use crate::error::Result;
use crate::report::{Activity, RoutineRow};
use crate::settings::routine_files;
use crate::sys::term::{Cell, Tint, hint, say};
use crate::sys::{clock, term};
use crate::text::{time, yaml};
use crate::{report, text};
use jiff::Timestamp;

fn last_run(row: &RoutineRow, now: Timestamp) -> Cell {
    if let Some(found) = row.last_elsewhere() {
        let status = found.status;
        let at = found.finished_at.unwrap_or(found.when()).min(now);
        return Cell(
            format!("{status}, {}", time::relative(at, now)),
            tint::of_run(status),
        );
    }
    let Some(run) = &row.last else {
        return "-".into();
    };
    let at = run
        .finished_at()
        .or(run.started_at)
        .unwrap_or(run.created_at)
        .min(now);
    Cell(
        format!("{}, {}", report::label(run), time::relative(at, now)),
        tint::of_run(run.status()),
    )
}

pub async fn list(context: &Context) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let project = context.project()?;
    let settings = context.settings()?;
    let rows = report::rows(
        db,
        &project,
        &settings,
        &context.shared_view_or_warn().await?,
    )?;
    if context.json {
        term::json(&rows.iter().map(RoutineRow::json).collect::<Vec<_>>());
        return Ok(0);
    }
    if rows.is_empty() {
        say!(
            "no routines in {}; add one with `apx routine add`, or get starters with `apx init`. \
             `apx project list` shows other projects",
            project.routines().display()
        );
        return Ok(0);
    }
    let now = clock::now();
    let zone = settings.zone();
    let cells = |row: &RoutineRow| {
        let (kind, schedule) = row.summary.as_ref().map_or(("-", "-"), |summary| {
            (summary.kind.as_str(), &summary.schedule)
        });
        let tint = match row.activity {
            Activity::Active => Tint::Plain,
            Activity::Invalid | Activity::Paused | Activity::Refused => Tint::Bad,
            _ => Tint::Dim,
        };
        [
            (&row.name).into(),
            kind.into(),
            schedule.into(),
            Cell(row.next_in_words(now, &zone), tint),
            last_run(row, now),
        ]
    };
    term::table(
        Some(["NAME", "KIND", "SCHEDULE", "NEXT", "LAST RUN"]),
        rows.iter().map(cells),
    );
    for error in rows.iter().filter_map(|row| row.error.as_ref()) {
        say!("\ninvalid: {}", text::printable(error));
    }
    if rows.iter().any(|row| row.next.is_some())
        && let Some(note) = crate::cli::daemon::why_unserved(db, &project)?
    {
        hint!("\n{note}");
    }
    Ok(0)
}

pub async fn get(context: &Context, name: &str) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let project = context.project()?;
    let settings = context.settings()?;
    let path = routine_files::require(&project.routines(), name)?;
    let row = report::row_of(
        db,
        &project,
        &settings,
        name,
        &context.shared_view_or_warn().await?,
    )?;
    let now = clock::now();
    let source = crate::sys::files::read_text(&path)?;
    let mut value = row.json();
    value["definition"] = yaml::parse(&crate::text::mask::Mask::redact(
        &settings.mask.tokenize_secrets(&source),
    ))
    .map(|root| root.to_json())
    .unwrap_or_default();
    context.report(value, || {
        let next = row.next_in_words(now, &settings.zone());
        term::table(
            None,
            [
                ["file".into(), path.to_string_lossy().into()],
                ["next".into(), next.into()],
                ["last run".into(), last_run(&row, now)],
            ],
        );
        say!(
            "\n{}",
            text::printable(settings.mask.text(&source).trim_end())
        );
    })?;
    row.error
        .map_or(Ok(0), |error| Err(crate::error::Error::Invalid(error)))
}
