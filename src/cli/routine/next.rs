//! `routine next`: shows the next slots of a routine or a schedule.

use crate::cli::{Code, Context};
use crate::error::{Error, Result};
use crate::report;
use crate::schedule::Schedule;
use crate::settings::routine_files;
use crate::sys::term::say;
use crate::sys::{clock, term};
use crate::text::time::{self, Moment};
use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  apx routine next --schedule '0 9 * * 1-5' --timezone Europe/Madrid"
)]
pub struct Args {
    #[arg(required_unless_present = "schedule", conflicts_with = "schedule")]
    name: Option<String>,
    /// A schedule to try, in place of a routine's
    #[arg(long)]
    schedule: Option<String>,
    /// The zone to read the schedule in
    #[arg(long, value_parser = time::parse_zone)]
    timezone: Option<TimeZone>,
    /// Start from this ISO 8601 time [default: now]
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    after: Option<Moment>,
    /// How many
    #[arg(short = 'n', long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let default_zone = context.settings()?.zone();
    let now = clock::now();
    let start = |zone: &TimeZone| {
        args.after
            .map_or(Ok(now), |moment| moment.in_zone(zone))
            .map_err(Error::Invalid)
    };
    let (schedule, zone, anchor) = match &args.name {
        None => {
            let zone = args.timezone.clone().unwrap_or(default_zone);
            let typed = args.schedule.as_deref().unwrap_or_default();
            let line = super::schedule_line(typed, start(&zone)?, &zone);
            (Schedule::parse(&line).map_err(Error::Invalid)?, zone, None)
        }
        Some(name) => {
            let project = context.project()?;
            let timing = routine_files::load(&project.routines(), name)?
                .routine
                .timing;
            let mut cursor = report::state_of(
                context.store()?.read(),
                &project,
                &context.settings()?,
                name,
            )?
            .cursor;
            let zone = timing.zone(&default_zone).clone();
            cursor.start(&timing.schedule, &zone, now);
            if timing.runs_on.is_some() {
                cursor = crate::schedule::Cursor::shared(&timing.schedule, &zone, now);
            }
            (timing.schedule, zone, Some(cursor.anchor))
        }
    };
    let zone = args.timezone.unwrap_or(zone);
    let after = start(&zone)?;
    let next = |at: &Timestamp| schedule.next(*at, anchor.unwrap_or(after), &zone);
    let times: Vec<_> = std::iter::successors(next(&after), next)
        .take(args.limit as usize)
        .collect();
    context.report(times.iter().map(|at| at.to_string()).collect(), || {
        term::table(
            None,
            times.iter().map(|at| {
                [
                    time::local(*at, &zone).into(),
                    time::relative(*at, now).into(),
                ]
            }),
        );
        if times.is_empty() {
            say!("`{}` has no time to come", schedule.text);
        }
    })
}
