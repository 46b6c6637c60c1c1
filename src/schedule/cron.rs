//! Cron expressions, with croner set to mean what Debian's cron means.

use crate::text::time;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Debug)]
pub struct Cron {
    pub fields: String,
    pub has_fixed_times: bool,
    either_day: bool,
    pattern: croner::Cron,
}

/// Each field's unit and bounds, from last to first, since the leading seconds field is optional.
const FIELDS_FROM_LAST: [(&str, u32, u32); 6] = [
    ("weekday", 0, 6),
    ("month", 1, 12),
    ("day", 1, 31),
    ("hour", 0, 23),
    ("minute", 0, 59),
    ("second", 0, 59),
];
const MONTHS: [&str; 11] = [
    "january",
    "february",
    "march",
    "april",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

thread_local! {
    /// A cache of parsed expressions. Thousands of routines tend to share a few, and each is slow
    /// to parse and large.
    static KNOWN: RefCell<HashMap<String, Arc<Cron>>> = RefCell::default();
}

impl Cron {
    pub fn shared(text: &str) -> Result<Arc<Self>, String> {
        KNOWN.with_borrow_mut(|known| {
            if let Some(cron) = known.get(text) {
                return Ok(cron.clone());
            }
            if known.len() >= 4096 {
                known.clear();
            }
            let cron = Arc::new(Self::parse(text)?);
            known.insert(text.to_owned(), cron.clone());
            Ok(cron)
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let upper = text.to_uppercase();
        let fields: Vec<&str> = match upper.as_str() {
            "@YEARLY" | "@ANNUALLY" => "0 0 1 1 *",
            "@MONTHLY" => "0 0 1 * *",
            "@WEEKLY" => "0 0 * * 0",
            "@DAILY" | "@MIDNIGHT" => "0 0 * * *",
            "@HOURLY" => "0 * * * *",
            "@REBOOT" => {
                return Err(
                    "`@reboot` names no time; start such a program from the service manager".into(),
                );
            }
            other => other,
        }
        .split_whitespace()
        .collect();
        let ([minute, hour, day, _, weekday] | [_, minute, hour, day, _, weekday]) = fields[..]
        else {
            return Err(format!(
                "`{text}` is not a schedule; write every:5m, once:2027-01-31T09:00, manual, \
                 @daily, or five cron fields such as \"0 9 * * 1-5\""
            ));
        };
        let open = |field: &str| field.starts_with(['*', '?']);
        let either_day = !open(day) && !open(weekday);
        let has_fixed_times = !open(minute) && !open(hour);
        let rule = if has_fixed_times {
            FixedTimeRule::All
        } else {
            FixedTimeRule::SingleValue
        };
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true);
        if text.contains('~') {
            return Err(format!(
                "`{text}` asks for a random time with `~`; write a fixed one, and add `jitter: \
                 30m`"
            ));
        }
        refuse_long_steps(&fields)?;
        let fields = in_usual_form(&fields);
        let pattern = parser
            .dom_and_dow(!either_day)
            .fixed_time_rule(rule)
            .build()
            .parse(&fields)
            .map_err(|error| {
                let cause = error.to_string().to_lowercase();
                format!(
                    "`{text}` is not valid cron ({}); the fields are minute 0-59, hour 0-23, day \
                     1-31, month 1-12, weekday 0-7",
                    cause.trim_end_matches('.')
                )
            })?;
        let cron = Self {
            fields,
            has_fixed_times,
            either_day,
            pattern,
        };
        match cron.next(Timestamp::UNIX_EPOCH, &TimeZone::UTC) {
            Some(_) => Ok(cron),
            None => Err(format!(
                "`{text}` can never fire; check its day against its month"
            )),
        }
    }

    pub fn surprise(&self) -> Option<String> {
        self.either_day.then(|| {
            format!(
                "`{}` sets both day fields, so it fires on either; for a \
             first Monday, write `* * 1#1`",
                self.fields
            )
        })
    }

    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let start = time::zoned(Timestamp::from_second(after.as_second()).ok()?, zone);
        let found = self.pattern.find_next_occurrence(&start, false).ok()?;
        Some(found.timestamp()).filter(|at| *at > after)
    }
}

/// Refuses a step that is longer than its field's range. A step restarts at the end of the range,
/// so `*/90` in the minutes would fire every hour.
fn refuse_long_steps(fields: &[&str]) -> Result<(), String> {
    for (field, (unit, least, most)) in fields.iter().rev().zip(FIELDS_FROM_LAST) {
        let steps = field
            .split(',')
            .filter_map(|item| item.split_once('/')?.1.parse::<u32>().ok());
        if let Some(step) = steps.max().filter(|step| *step > most - least + 1) {
            let interval = match unit {
                "month" => format!("{}d", u64::from(step) * 30),
                "weekday" | "day" => format!("{step}d"),
                _ => format!("{step}{}", &unit[..1]),
            };
            return Err(format!(
                "a step starts anew after {unit} {most}, so `{field}` is not every {step} \
                 {unit}s; write every:{interval} for that, or `{least}` in its place for what \
                 cron does"
            ));
        }
    }
    Ok(())
}

/// Shortens `Sunday` to `SUN`, and writes a range that wraps, such as `22-2`, as a list.
fn in_usual_form(fields: &[&str]) -> String {
    let mut usual = Vec::new();
    for (field, (_, least, most)) in fields.iter().rev().zip(FIELDS_FROM_LAST) {
        let mut field = (*field).to_owned();
        for name in super::words::DAYS
            .iter()
            .chain(&MONTHS)
            .map(|name| name.to_uppercase())
        {
            field = field.replace(&name, &name[..3]);
        }
        let unwrap = |item: &str| unwrapped(item, least, most).unwrap_or(item.into());
        usual.insert(
            0,
            field.split(',').map(unwrap).collect::<Vec<_>>().join(","),
        );
    }
    usual.join(" ")
}

/// Expands a range that wraps, such as `22-2`, into a list of values. Returns `None` for anything
/// else.
fn unwrapped(item: &str, least: u32, most: u32) -> Option<String> {
    let is_weekday = most == 6;
    let names = if is_weekday {
        "SUN MON TUE WED THU FRI SAT"
    } else {
        "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
    };
    let named = |text: &str| {
        names
            .split(' ')
            .zip(least..)
            .find(|(name, _)| *name == text && most <= 12)
            .map(|(_, number)| number)
    };
    let number = |text: &str| text.parse().ok().or(named(text));
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let (from, to) = range.split_once('-')?;
    let (from, to) = (number(from)?, number(to)?);
    // A weekday range that ends on Sunday is left alone: croner handles it, and stored cursors
    // identify their schedule by that spelling.
    if from <= to || from > most + u32::from(is_weekday) || to < least || (is_weekday && to == 0) {
        return None;
    }
    let values = (from..=most)
        .chain(least..=to)
        .step_by(step.parse().ok().filter(|step| *step > 0)?);
    Some(Vec::from_iter(values.map(|value| value.to_string())).join(","))
}
