//! `apx calendar`: prints the events of some days.

use crate::cli::{Code, Context};
use crate::error::{Result, failed, invalid};
use crate::sources::calendar::{self, Window};
use crate::sys::clock;
use crate::text::time::{self, Moment};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "URL|FILE", required = true)]
    sources: Vec<String>,
    /// A date, a time, today, tomorrow or now
    #[arg(long, value_name = "WHEN", default_value = "today")]
    from: String,
    /// The end, which is not included [default: a day after --from]
    #[arg(long, value_name = "WHEN")]
    to: Option<String>,
    /// How many days, in place of --to
    #[arg(long, value_name = "N", conflicts_with = "to")]
    days: Option<std::num::NonZeroU16>,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let zone = super::local_zone(context)?;
    let from = parse_when(&args.from, &zone).map_err(|why| invalid!("--from: {why}"))?;
    let to = match &args.to {
        Some(to) => parse_when(to, &zone),
        None => days_after(from, args.days.map_or(1, |days| days.get().into()), &zone),
    };
    let to = to.map_err(|why| invalid!("--to: {why}"))?;
    if to <= from {
        return Err(invalid!(
            "--to must be after --from; for one day, give only --from"
        ));
    }
    let window = Window { from, to, zone };
    let results = super::read_all(&args.sources, |source| calendar::read(source, &window)).await;
    // A day without one of its calendars would look free, so any failure is the command's.
    let mut calendars = Vec::new();
    for (source, result) in args.sources.iter().zip(results) {
        calendars.push(result.map_err(|why| failed!("{}", super::failure(source, &why)))?);
    }
    super::print_lines(context, &calendar::merge(calendars));
    Ok(0)
}

fn parse_when(text: &str, zone: &TimeZone) -> Result<Timestamp, String> {
    let today = time::start_of_day(clock::now(), zone);
    match text {
        "now" => Ok(clock::now()),
        "today" => Ok(today),
        "tomorrow" => days_after(today, 1, zone),
        _ => Moment::parse(text)
            .map_err(|why| format!("{why}, or as today, tomorrow or now"))?
            .in_zone(zone),
    }
}

/// Counts on the clock, since a day may have 23 or 25 hours.
fn days_after(at: Timestamp, days: i64, zone: &TimeZone) -> Result<Timestamp, String> {
    let later = zone
        .to_datetime(at)
        .saturating_add(SignedDuration::from_hours(24 * days));
    Moment::Civil(later).in_zone(zone)
}
