//! `routine add`: writes a routine's file, and says when it will run.

mod flags;

use crate::check::alerts::Audience;
use crate::check::preflight;
use crate::cli::{Code, Context};
use crate::error::{Result, invalid};
use crate::ops::examples::{Example, NewFile};
use crate::ops::routine_files::Added;
use crate::report;
use crate::report::remote::SharedView;
use crate::routine::Routine;
use crate::settings::{Settings, routine_files};
use crate::sys::clock;
use crate::sys::term::{hint, say};
use crate::text::time;
pub use flags::Args;
use serde_json::json;

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    crate::routine::check_name(&args.name).map_err(|problem| invalid!("{problem}"))?;
    if let Some(stem) = routine_files::name_of(&args.name) {
        return Err(invalid!(
            "a routine's name has no ending; use `apx routine add {stem}`"
        ));
    }
    let settings = context.settings()?;
    flags::require_channels(&args, &settings)?;
    let example = args.from.as_deref().map(Example::named).transpose()?;
    let body = match example {
        Some(example) => args.source_from(example, &settings)?,
        None => args.source(&settings)?,
    };
    let now = clock::now();
    let timing = Routine::parse(&body)
        .map_err(|problem| invalid!("{}", problem.message))?
        .timing;
    let zone = timing.zone(&settings.zone()).clone();
    if timing.schedule.once(&zone).is_some_and(|at| at <= now) {
        return Err(invalid!(
            "`{}` is in the past (it is now {}); give a later time",
            args.schedule.unwrap_or_default(),
            time::local(now, &zone)
        ));
    }
    let project = context.project()?;
    let beside = example.map(|example| example.new_files(&project, &args.name));
    let beside = beside.transpose()?.unwrap_or_default();
    let routines = super::change::routines(context, &project)?;
    let added = routines
        .add(&args.name, &body, &beside, args.force, &settings)
        .await?;
    report_added(context, &settings, added, &beside, &body)
}

fn report_added(
    context: &Context,
    settings: &Settings,
    added: Added,
    beside: &[NewFile],
    body: &str,
) -> Result<Code> {
    let Added {
        project,
        loaded,
        cursor,
        has_replaced,
        copy,
    } = added;
    let store = context.store()?;
    let timing = &loaded.routine.timing;
    let zone = timing.zone(&settings.zone()).clone();
    let now = clock::now();
    let path = &loaded.path;
    let row = report::row_of(
        store.read(),
        &project,
        settings,
        &loaded.name,
        &SharedView::Alone,
    )?;
    let next: Vec<_> = std::iter::successors(row.next, |at| {
        timing.schedule.next(*at, cursor.anchor, &zone)
    })
    .take(3)
    .collect();
    let found = preflight::check(
        &context.home,
        &project,
        &loaded,
        settings,
        std::env::var_os("PATH"),
    );
    let warnings = [found.errors, found.missing, found.warnings].concat();
    let daemon = crate::cli::daemon::why_unserved(store.read(), &project)?;
    let mut value = row.json();
    value["next_runs"] = next.iter().map(ToString::to_string).collect();
    value["copy"] = json!(copy);
    let audience = Audience::of(settings, Some(&loaded.routine));
    value["alerts"] = audience.json();
    value["warnings"] = warnings.clone().into();
    value["files"] = json!(Vec::from_iter(beside.iter().map(|file| &file.path)));
    context.report(value, || {
        for file in beside {
            say!("wrote {}", file.path.display());
        }
        say!(
            "{} {}\n",
            if has_replaced { "replaced" } else { "wrote" },
            path.display()
        );
        if let Some(copy) = &copy {
            say!("a copy of the earlier file is in {}\n", copy.display());
        }
        for line in settings.mask.text(body).lines() {
            say!("  {}", crate::text::printable(line));
        }
        say!(
            "\nnext: {}",
            if next.is_empty() {
                row.next_in_words(now, &zone)
            } else {
                next.iter()
                    .map(|at| time::local(*at, &zone))
                    .collect::<Vec<_>>()
                    .join("\n      ")
            }
        );
        say!("{}", audience.words);
        if let Some(note) = daemon {
            say!("{note}");
        }
    })?;
    for warning in warnings.iter() {
        hint!("warning: {warning}");
    }
    Ok(0)
}
