//! Slots from a schedule, a cursor and a time. No I/O.

#![cfg_attr(
    not(test),
    deny(
        clippy::disallowed_macros,
        clippy::disallowed_methods,
        clippy::disallowed_types
    )
)]

mod cron;
mod cursor;
pub mod window;
pub mod words;

use crate::text::time::{self, MINUTE, Moment, SECOND};
pub use cursor::{CatchUp, Cursor, Decision, MISSED_AFTER, Missed};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Debug)]
pub struct Schedule {
    /// The schedule as the user wrote it.
    pub text: String,
    rule: Rule,
}

#[derive(Clone, Debug)]
enum Rule {
    Every(SignedDuration),
    Once(Moment),
    Cron(std::sync::Arc<cron::Cron>),
    Manual,
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(cron) = words::to_cron(text) {
            return Ok(Self {
                text: text.to_owned(),
                rule: Rule::Cron(cron::Cron::shared(&cron)?),
            });
        }
        Self::parse_rule(text).map_err(|problem| words::advice(text).unwrap_or(problem))
    }

    fn parse_rule(text: &str) -> Result<Self, String> {
        let after = |word: &str| {
            let (start, rest) = text.split_at_checked(word.len())?;
            if !start.eq_ignore_ascii_case(word) {
                return None;
            }
            rest.starts_with([':', ' ', '\t'])
                .then(|| rest.trim_start_matches([':', ' ', '\t']))
        };
        let rule = if text.eq_ignore_ascii_case("manual") {
            Rule::Manual
        } else if let Some(interval) = after("every").or_else(|| after("@every")) {
            match time::unit_length(&interval.to_lowercase())
                .map_or_else(|| time::parse_duration(interval), Ok)?
            {
                interval if interval < SECOND => {
                    return Err(format!(
                        "`{text}` is too short; the shortest interval is every:1s"
                    ));
                }
                // Many schedulers write a month as `M`.
                interval if text.ends_with('M') && interval <= 12 * MINUTE => {
                    return Err(format!(
                        "`{text}` could mean minutes or months; write `m` for minutes, or a cron \
                         line such as `@monthly`"
                    ));
                }
                interval => Rule::Every(interval),
            }
        } else if let Some(time) = after("once") {
            Rule::Once(Moment::parse(time)?)
        } else {
            Rule::Cron(cron::Cron::shared(after("cron").unwrap_or(text))?)
        };
        Ok(Self {
            text: text.to_owned(),
            rule,
        })
    }

    /// The first slot after `after`. An `every:` grid passes through `anchor`.
    pub fn next(&self, after: Timestamp, anchor: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match &self.rule {
            Rule::Every(interval) => {
                let interval = time::millis(*interval);
                let passed = time::millis(after.duration_since(anchor)).div_euclid(interval);
                anchor
                    .checked_add(SignedDuration::from_millis((passed + 1) * interval))
                    .ok()
            }
            Rule::Once(moment) => moment.in_zone(zone).ok().filter(|at| *at > after),
            Rule::Cron(cron) => cron.next(after, zone),
            Rule::Manual => None,
        }
    }

    /// Whether the schedule has fixed hours and minutes, as `0 9,17 * * *` does.
    fn has_fixed_times(&self) -> bool {
        matches!(&self.rule, Rule::Cron(cron) if cron.has_fixed_times)
    }

    /// Whether every slot has another after it.
    pub fn repeats(&self) -> bool {
        matches!(self.rule, Rule::Every(_) | Rule::Cron(_))
    }

    pub fn is_manual(&self) -> bool {
        matches!(self.rule, Rule::Manual)
    }

    pub fn once(&self, zone: &TimeZone) -> Option<Timestamp> {
        if let Rule::Once(moment) = self.rule {
            moment.in_zone(zone).ok()
        } else {
            None
        }
    }

    /// Returns warnings about behaviour that the schedule's author may not expect.
    pub fn surprises(&self) -> Vec<String> {
        match &self.rule {
            Rule::Cron(cron) => Vec::from_iter(cron.surprise()),
            _ => Vec::new(),
        }
    }

    /// Returns a canonical form that is equal for two spellings of one schedule, so that respelling
    /// it moves no slot.
    pub fn identity(&self) -> String {
        match &self.rule {
            Rule::Every(interval) => format!("every:{}", interval.as_millis()),
            Rule::Once(Moment::Exact(at)) => format!("once:{}", at.as_millisecond()),
            Rule::Once(Moment::Civil(time)) => format!("once:{time}"),
            Rule::Cron(cron) => cron.fields.clone(),
            Rule::Manual => "manual".into(),
        }
    }
}

/// A delay below `limit` that is the same whenever and wherever it is computed for this slot.
pub fn jitter(
    project: &str,
    routine: &str,
    slot: Timestamp,
    limit: SignedDuration,
) -> SignedDuration {
    if !limit.is_positive() {
        return SignedDuration::ZERO;
    }
    let digest = crate::text::sha256(format!("{project}/{routine}/{}", slot.as_millisecond()));
    let number = i64::from_str_radix(&digest[..15], 16).unwrap_or(0);
    SignedDuration::from_millis(number % time::millis(limit))
}
