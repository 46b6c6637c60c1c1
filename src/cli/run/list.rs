//! `run list` and `routine history`.

use crate::cli::{Code, Context, tint};
use crate::error::Result;
use crate::pipeline::{Run, Status};
use crate::report::remote::{RemoteRun, SharedView};
use crate::report::{self, RunDetail};
use crate::settings::project::PERSONAL;
use crate::settings::routine_files;
use crate::store::{Filter, Reader};
use crate::sys::term::{Cell, say};
use crate::sys::{clock, term};
use crate::text::time;

#[derive(clap::Args)]
pub struct Args {
    /// Of every project, as is the default outside one
    #[arg(long, conflicts_with = "project")]
    all: bool,
    /// Only this routine's
    #[arg(long, value_name = "NAME")]
    routine: Option<String>,
    /// Only those with this status
    #[arg(long)]
    status: Option<Status>,
    /// Only those older than this run, to page back
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
    /// Only those of this long a time, such as 2w, or since a date such as 2027-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// How many [default: 20, or all with --since]
    #[arg(short = 'n', long)]
    limit: Option<usize>,
}

pub async fn list(context: &Context, args: Args) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let project = context.project()?;
    let everywhere = args.all || (context.choice.is_none() && project.name == PERSONAL);
    let filter = Filter {
        project: (!everywhere).then_some(&project.name),
        routine: args.routine.as_deref(),
        status: args.status,
        item: None,
        before: args.before,
        since: args
            .since
            .as_deref()
            .map(|text| context.since(text))
            .transpose()?,
    };
    let limit = args.limit.unwrap_or(if filter.since.is_some() {
        usize::MAX
    } else {
        20
    });
    let runs = gather(context, filter, limit).await?;
    if runs.is_empty() && filter.since.is_some() && !context.json {
        say!("no run is from that time");
        return Ok(0);
    }
    print(context, db, runs, everywhere)
}

pub async fn history(context: &Context, name: &str, limit: usize) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let project = context.project()?;
    let runs = gather(context, Filter::routine(&project.name, name), limit).await?;
    if runs.is_empty() {
        routine_files::require(&project.routines(), name)?;
    }
    print(context, db, runs, false)
}

enum Listed {
    Here(Box<Run>),
    Elsewhere(Box<RemoteRun>),
}

/// Merges this machine's runs with other machines', newest first. Only recent runs of other
/// machines are known, so a page with `--before` has none of them.
async fn gather(context: &Context, filter: Filter<'_>, limit: usize) -> Result<Vec<Listed>> {
    let is_wanted = |found: &RemoteRun| {
        filter
            .project
            .is_none_or(|project| project == found.routine.project)
            && filter
                .routine
                .is_none_or(|routine| routine == found.routine.routine)
            && filter.status.is_none_or(|status| status == found.status)
            && filter.since.is_none_or(|since| since <= found.created_at)
    };
    let view = match filter.before {
        Some(_) => SharedView::Alone,
        None => context.shared_view_or_warn().await?,
    };
    let mut elsewhere = view
        .runs_elsewhere()
        .into_iter()
        .filter(is_wanted)
        .peekable();
    let mut listed = Vec::new();
    for run in context.store()?.read().runs(filter, limit)? {
        while let Some(later) = elsewhere.next_if(|found| found.created_at > run.created_at) {
            listed.push(Listed::Elsewhere(later.into()));
        }
        listed.push(Listed::Here(run.into()));
    }
    listed.extend(elsewhere.map(|found| Listed::Elsewhere(found.into())));
    listed.truncate(limit);
    Ok(listed)
}

fn print(context: &Context, db: &Reader, runs: Vec<Listed>, with_project: bool) -> Result<Code> {
    if context.json {
        let json = |listed| match listed {
            Listed::Here(run) => {
                Ok(RunDetail::load(db, db.find_run(run.id)?.unwrap_or(*run))?.json())
            }
            Listed::Elsewhere(found) => Ok(found.json()),
        };
        term::json(&db.snapshot(|| runs.into_iter().map(json).collect::<Result<Vec<_>>>())?);
        return Ok(0);
    }
    if runs.is_empty() {
        say!("no runs yet");
        return Ok(0);
    }
    let now = clock::now();
    let zone = context.settings()?.zone();
    let name = |project: &str, routine: &str| {
        if with_project {
            format!("{project}/{routine}")
        } else {
            routine.into()
        }
    };
    let cells = |listed: &Listed| match listed {
        Listed::Here(run) => {
            let when = run
                .started_at
                .or(run.scheduled_for)
                .unwrap_or(run.created_at);
            [
                run.name().into(),
                name(&run.project, &run.routine).into(),
                Cell(report::label(run), tint::of_run(run.status())),
                time::short(when, now, &zone).into(),
                run.duration().map_or("-".into(), time::span).into(),
                report::tokens(&run.usage).into(),
                report::cost(&run.usage).into(),
                report::headline(db, run).into(),
            ]
        }
        Listed::Elsewhere(found) => [
            found.id.clone().unwrap_or("-".into()).into(),
            name(&found.routine.project, &found.routine.routine).into(),
            Cell(found.status.to_string(), tint::of_run(found.status)),
            time::short(found.when(), now, &zone).into(),
            found.duration().map_or("-".into(), time::span).into(),
            "".into(),
            "".into(),
            found.headline.clone().into(),
        ],
    };
    let titles = [
        "ID", "ROUTINE", "STATUS", "WHEN", "TOOK", "TOKENS", "COST", "RESULT",
    ];
    term::table(Some(titles), runs.iter().map(cells));
    Ok(0)
}
