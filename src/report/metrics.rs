//! The overview in Prometheus's text format.

use super::{Overview, RoutineRow};
use crate::error::Result;
use crate::pipeline::Usage;
use crate::store::Reader;
use crate::text::time;
use std::collections::HashMap;

#[derive(Default)]
struct Exposition(String);

/// A sample's labels (in braces, or empty) and its value.
type Sample = (String, f64);

impl Exposition {
    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        self.0 += &format!("# HELP apx_{name} {help}\n# TYPE apx_{name} gauge\n");
        for (labels, value) in samples {
            self.0 += &format!("apx_{name}{labels} {value}\n");
        }
    }
}

fn labels(row: &RoutineRow, more: Option<(&str, &str)>) -> String {
    let pair = |(name, value): (&str, &str)| {
        let value = value
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n");
        format!("{name}=\"{value}\"")
    };
    let pairs = [("project", &*row.project), ("routine", &*row.name)]
        .into_iter()
        .chain(more);
    format!("{{{}}}", pairs.map(pair).collect::<Vec<_>>().join(","))
}

/// Renders the metrics. An unknown value gets no sample.
pub fn prometheus(overview: &Overview, db: &Reader) -> Result<String> {
    let today = time::day(overview.now, &overview.zone);
    let spent: HashMap<(String, String), Usage> = db
        .spend_between(&today, &today)?
        .into_iter()
        .map(|day| ((day.project, day.routine), day.usage))
        .collect();
    let usage = |row: &RoutineRow| {
        spent
            .get(&(row.project.clone(), row.name.clone()))
            .copied()
            .unwrap_or_default()
    };
    let rows = || overview.routines.iter();
    let each = |value: &dyn Fn(&RoutineRow) -> Option<f64>| -> Vec<Sample> {
        rows()
            .filter_map(|row| Some((labels(row, None), value(row)?)))
            .collect()
    };
    let last_ok = |row: &RoutineRow| {
        Some(
            row.state
                .health
                .last_ok_at
                .map_or(0.0, |at| at.as_millisecond() as f64 / 1000.0),
        )
    };
    let status = |row: &RoutineRow| {
        Some((
            labels(row, Some(("status", row.last.as_ref()?.status().as_str()))),
            1.0,
        ))
    };
    let took = |row: &RoutineRow| Some(row.last.as_ref()?.duration()?.as_secs_f64());
    let tokens = |row: &RoutineRow| {
        Some(usage(row))
            .filter(|usage| usage.unmetered == 0)
            .map(|usage| (usage.input_tokens + usage.output_tokens) as f64)
    };
    let cost = |row: &RoutineRow| {
        Some(usage(row))
            .filter(|usage| usage.unpriced == 0)
            .map(|usage| usage.usd)
    };

    let mut out = Exposition::default();
    out.gauge(
        "needs_person",
        "How many things need a person.",
        [(
            String::new(),
            super::needs::count_problems(&overview.needs) as f64,
        )],
    );
    out.gauge(
        "daemon_up",
        "Whether the daemon is running.",
        [(String::new(), u8::from(overview.daemon.is_some()).into())],
    );
    out.gauge(
        "routine_last_success_timestamp_seconds",
        "When a run last went well; 0 if none has.",
        each(&last_ok),
    );
    out.gauge(
        "routine_last_run_status",
        "1 for the status of the last run.",
        rows().filter_map(status),
    );
    out.gauge(
        "routine_last_run_duration_seconds",
        "How long the last run took.",
        each(&took),
    );
    out.gauge("routine_today_tokens", "Tokens used today.", each(&tokens));
    out.gauge(
        "routine_today_cost_usd",
        "Dollars spent today.",
        each(&cost),
    );
    Ok(out.0)
}
