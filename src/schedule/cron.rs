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
    pub either_day: bool,
    pattern: croner::Cron,
}

thread_local! {
    /// Thousands of routines tend to share a few expressions, which are slow to check and large to
    /// keep.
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
        let rule = if open(minute) || open(hour) {
            FixedTimeRule::SingleValue
        } else {
            FixedTimeRule::All
        };
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true);
        let fields = fields.join(" ");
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

    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let start = time::zoned(Timestamp::from_second(after.as_second()).ok()?, zone);
        let found = self.pattern.find_next_occurrence(&start, false).ok()?;
        Some(found.timestamp()).filter(|at| *at > after)
    }
}
