//! `run list` and `routine history`.

use crate::cli::{Code, Context, tint};
use crate::error::Result;
use crate::pipeline::{Run, Status};
use crate::report::{self, RunDetail};
use crate::settings::project::PERSONAL;
use crate::settings::routine_files;
use crate::store::{Db, Filter};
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
    /// How many
    #[arg(short = 'n', long, default_value_t = 20)]
    limit: usize,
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
    };
    print(context, db, db.runs(filter, args.limit)?, everywhere)
}

pub async fn history(context: &Context, name: &str, limit: usize) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let project = context.project()?;
    let runs = db.runs(
        Filter {
            project: Some(&project.name),
            routine: Some(name),
            ..Filter::default()
        },
        limit,
    )?;
    if runs.is_empty() {
        routine_files::require(&project.routines(), name)?;
    }
    print(context, db, runs, false)
}

fn print(context: &Context, db: &Db, runs: Vec<Run>, with_project: bool) -> Result<Code> {
    if context.json {
        let json = |run: Run| Ok(RunDetail::load(db, db.find_run(run.id)?.unwrap_or(run))?.json());
        term::json(&db.snapshot(|| runs.into_iter().map(json).collect::<Result<Vec<_>>>())?);
        return Ok(0);
    }
    if runs.is_empty() {
        say!("no runs yet");
        return Ok(0);
    }
    let now = clock::now();
    let zone = context.settings()?.zone();
    let cells = |run: &Run| {
        [
            run.id.to_string().into(),
            if with_project {
                format!("{}/{}", run.project, run.routine)
            } else {
                run.routine.clone()
            }
            .into(),
            Cell(report::label(run), tint::of_run(run.status())),
            time::short(
                run.started_at
                    .or(run.scheduled_for)
                    .unwrap_or(run.created_at),
                now,
                &zone,
            )
            .into(),
            run.duration().map_or("-".into(), time::span).into(),
            report::tokens(&run.usage).into(),
            report::cost(&run.usage).into(),
            report::headline(db, run).into(),
        ]
    };
    term::table(
        Some([
            "ID", "ROUTINE", "STATUS", "WHEN", "TOOK", "TOKENS", "COST", "RESULT",
        ]),
        runs.iter().map(cells),
    );
    Ok(0)
}
