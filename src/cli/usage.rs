//! `apx usage`: prints tokens and cost by routine and day.

use super::{Code, Context};
use crate::error::Result;
use crate::model::prices;
use crate::pipeline::Usage;
use crate::report;
use crate::sys::term::{Cell, say};
use crate::sys::{clock, term};
use crate::text::time::{self};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// How many days, counting today
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(i32).range(1..=36_500))]
    days: i32,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let zone = context.settings()?.zone();
    let now = clock::now();
    let first = report::first_of_days(args.days, now, &zone);
    let mut rows = context
        .store()?
        .read()
        .spend_between(&first, &time::day(now, &zone))?;
    if let Some(project) = context.narrowed()? {
        rows.retain(|row| row.project == project.name);
    }
    let value = rows.iter().map(|row| {
        json!({
            "day": row.day,
            "project": row.project,
            "routine": row.routine,
            "usage": report::usage_json(&row.usage),
        })
    });
    context.report(value.collect(), || {
        if rows.is_empty() {
            return say!("no model was called since {first}");
        }
        let cells = |day: &str, routine: String, usage: &Usage| -> [Cell; 5] {
            [
                day.into(),
                routine.into(),
                usage.calls.to_string().into(),
                report::tokens(usage).into(),
                report::cost(usage).into(),
            ]
        };
        let total = rows
            .iter()
            .fold(Usage::default(), |sum, row| sum.plus(row.usage, 1));
        let lines = rows.iter().map(|row| {
            cells(
                &row.day,
                format!("{}/{}", row.project, row.routine),
                &row.usage,
            )
        });
        term::table(
            Some(["DAY", "ROUTINE", "CALLS", "TOKENS", "COST"]),
            lines.chain([cells("total", String::new(), &total)]),
        );
        if total.estimated > 0 {
            say!(
                "\n~ marks an estimate from the makers' list prices of {}",
                prices::LISTED_ON
            );
        }
        if total.unpriced > total.unmetered {
            say!(
                "\na model has no price; {}",
                prices::how_to_price("PROVIDER:NAME")
            );
            say!("`apx run show ID` names a run's model. A new price counts from the next call");
        }
    })
}
