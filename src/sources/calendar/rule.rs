//! Expands one recurrence rule (RFC 5545, 3.3.10) on the wall clock, with no zone.
//!
//! It goes through the days, and keeps those that every `BY…` part allows. calcard's own expansion
//! would link chrono-tz's tables, which cost every apx process 1 MiB of its own memory.

use super::MAX_EVENTS;
use crate::text::time::DAY;
use calcard::common::CalendarScale;
use calcard::icalendar::{ICalendarDay, ICalendarFrequency as Frequency, ICalendarRecurrenceRule};
use jiff::civil::{Date, DateTime, Time};

/// A rule with its start, from which it takes whatever it leaves out.
struct Pattern {
    rule: ICalendarRecurrenceRule,
    start: DateTime,
}

/// Returns the times from `from` to `to` at which a rule that begins at `start` occurs. The rule's
/// own UNTIL is left to the caller, since it has a zone.
pub fn expand(
    rule: &ICalendarRecurrenceRule,
    start: DateTime,
    from: DateTime,
    to: DateTime,
) -> Result<Vec<DateTime>, String> {
    let pattern = Pattern::new(rule, start)?;
    // COUNT needs every occurrence since the start, and BYSETPOS needs whole periods.
    let first = if rule.count.is_some() {
        start
    } else {
        start.max(from)
    };
    let margin = DAY * if rule.bysetpos.is_empty() { 0 } else { 366 };
    let last_day = to.saturating_add(margin).date();
    let mut days = std::iter::successors(Some(first.saturating_sub(margin).date()), |day| {
        day.tomorrow().ok()
    })
    .take_while(|day| *day <= last_day)
    .filter(|day| pattern.allows_day(*day))
    .peekable();
    let periods = std::iter::from_fn(|| {
        let mut period = vec![days.next()?];
        while let Some(day) =
            days.next_if(|day| pattern.period_of(*day) == pattern.period_of(period[0]))
        {
            period.push(day);
        }
        Some(period)
    });
    let times = pattern.times();
    let found: Vec<DateTime> = periods
        .flat_map(|period| pattern.occurrences(period, &times))
        .filter(|time| *time >= start && pattern.is_in_step(*time))
        .take(rule.count.map_or(usize::MAX, |count| count as usize))
        .filter(|time| (from..=to).contains(time))
        .take(MAX_EVENTS + 1)
        .collect();
    if found.len() > MAX_EVENTS {
        return Err(format!("repeats more than {MAX_EVENTS} times"));
    }
    Ok(found)
}

impl Pattern {
    fn new(rule: &ICalendarRecurrenceRule, start: DateTime) -> Result<Self, String> {
        let pattern = Self {
            rule: rule.clone(),
            start,
        };
        if rule
            .rscale
            .as_ref()
            .is_some_and(|scale| *scale != CalendarScale::Gregorian)
        {
            return Err(
                "repeats by another calendar than the Gregorian, which apx cannot do".into(),
            );
        }
        if pattern.seconds_of_a_period().is_some() && !rule.bysetpos.is_empty() {
            return Err(
                "has BYSETPOS in periods of less than a day, which apx cannot apply".into(),
            );
        }

        let is_in_range = rule
            .bymonth
            .iter()
            .all(|month| (1..=12).contains(&month.month()))
            && rule
                .bymonthday
                .iter()
                .all(|day| (1..=31).contains(&day.unsigned_abs()))
            && !pattern.times().is_empty();
        if !is_in_range {
            return Err("has a RRULE with a month, a day or a time that does not exist".into());
        }
        Ok(pattern)
    }

    fn interval(&self) -> i64 {
        self.rule.interval.unwrap_or(1).max(1).into()
    }

    /// The length of a period that is shorter than a day.
    fn seconds_of_a_period(&self) -> Option<i64> {
        match self.rule.freq {
            Frequency::Hourly => Some(3600),
            Frequency::Minutely => Some(60),
            Frequency::Secondly => Some(1),
            _ => None,
        }
    }

    /// Numbers the years, months, weeks or days, whichever the rule repeats by.
    fn period_of(&self, day: Date) -> i64 {
        match self.rule.freq {
            Frequency::Yearly => day.year().into(),
            Frequency::Monthly => i64::from(day.year()) * 12 + i64::from(day.month()),
            Frequency::Weekly => (day_number(day) - self.days_into_week(day)).div_euclid(7),
            _ => day_number(day),
        }
    }

    fn days_into_week(&self, day: Date) -> i64 {
        let first_weekday = self.rule.wkst.map_or(1, |weekday| weekday as i64);
        (i64::from(day.weekday().to_sunday_zero_offset()) - first_weekday).rem_euclid(7)
    }

    /// Whether a time lies in a period that INTERVAL does not pass over.
    fn is_in_step(&self, time: DateTime) -> bool {
        let number = |time: DateTime| match self.seconds_of_a_period() {
            Some(seconds) => time
                .duration_since(DateTime::ZERO)
                .as_secs()
                .div_euclid(seconds),
            None => self.period_of(time.date()),
        };
        (number(time) - number(self.start)) % self.interval() == 0
    }

    fn allows_day(&self, day: Date) -> bool {
        let rule = &self.rule;
        let names_no_day = rule.byweekno.is_empty()
            && rule.byyearday.is_empty()
            && rule.bymonthday.is_empty()
            && rule.byday.is_empty();
        let is_like_the_start = match rule.freq {
            Frequency::Yearly => {
                day.day() == self.start.day()
                    && (!rule.bymonth.is_empty() || day.month() == self.start.month())
            }
            Frequency::Monthly => day.day() == self.start.day(),
            Frequency::Weekly => day.weekday() == self.start.weekday(),
            _ => true,
        };
        (is_like_the_start || !names_no_day)
            && allows(&rule.bymonth, |month| {
                month.month() == day.month().unsigned_abs()
            })
            && allows(&rule.bymonthday, |nth| {
                is_nth(*nth, day.day(), day.days_in_month())
            })
            && allows(&rule.byyearday, |nth| {
                is_nth(*nth, day.day_of_year(), day.days_in_year())
            })
            && allows(&rule.byweekno, |nth| self.is_in_week(day, *nth))
            && allows(&rule.byday, |weekday| self.is_weekday(day, weekday))
    }

    /// A week belongs to the year of its fourth day.
    fn is_in_week(&self, day: Date, nth: i8) -> bool {
        let fourth = day.saturating_add(DAY * (3 - self.days_into_week(day)) as i32);
        is_nth_weekday(nth.into(), fourth.day_of_year(), fourth.days_in_year())
    }

    fn is_weekday(&self, day: Date, wanted: &ICalendarDay) -> bool {
        if day.weekday().to_sunday_zero_offset() != wanted.weekday as i8 {
            return false;
        }
        match (wanted.ordwk, self.rule.freq) {
            (Some(nth), Frequency::Yearly) if self.rule.bymonth.is_empty() => {
                is_nth_weekday(nth, day.day_of_year(), day.days_in_year())
            }
            (Some(nth), Frequency::Yearly | Frequency::Monthly) => {
                is_nth_weekday(nth, day.day().into(), day.days_in_month().into())
            }
            _ => true,
        }
    }

    /// The times of day, in order. A part that the rule does not name is the start's, unless the
    /// rule repeats at least that often.
    fn times(&self) -> Vec<Time> {
        let values = |named: &[u8], of_start: i8, count: i8, seconds: i64| {
            let is_free = self
                .seconds_of_a_period()
                .is_some_and(|period| period <= seconds);
            Vec::from_iter((0..count).filter(|value| match named {
                [] => is_free || *value == of_start,
                _ => named.contains(&value.unsigned_abs()),
            }))
        };
        let minutes = values(&self.rule.byminute, self.start.minute(), 60, 60);
        let seconds = values(&self.rule.bysecond, self.start.second(), 60, 1);
        let mut times = Vec::new();
        for hour in values(&self.rule.byhour, self.start.hour(), 24, 3600) {
            for minute in &minutes {
                times.extend(
                    seconds
                        .iter()
                        .flat_map(|second| Time::new(hour, *minute, *second, 0)),
                );
            }
        }
        times
    }

    /// Each time on each of a period's days, or those of them that BYSETPOS picks.
    fn occurrences(&self, days: Vec<Date>, times: &[Time]) -> impl Iterator<Item = DateTime> {
        let count = days.len() * times.len();
        let is_picked = move |place: &usize| {
            allows(&self.rule.bysetpos, |nth| {
                is_nth(*nth, *place as i64 + 1, count as i64)
            })
        };
        (0..count)
            .filter(is_picked)
            .map(move |place| days[place / times.len()].to_datetime(times[place % times.len()]))
    }
}

fn day_number(day: Date) -> i64 {
    day.duration_since(Date::ZERO).as_hours() / 24
}

/// A `BY…` part that is absent allows everything.
fn allows<T>(part: &[T], fits: impl Fn(&T) -> bool) -> bool {
    part.is_empty() || part.iter().any(fits)
}

/// Whether `place`, of `count` places from 1 on, is the `nth`. A negative one counts from the end.
fn is_nth(nth: impl Into<i64>, place: impl Into<i64>, count: impl Into<i64>) -> bool {
    let (nth, place) = (nth.into(), place.into());
    nth == place || nth == place - count.into() - 1
}

/// Whether a day of a month or a year is the `nth` of its weekday there.
fn is_nth_weekday(nth: i16, day: i16, days: i16) -> bool {
    let place = (day - 1) / 7 + 1;
    is_nth(nth, place, place + (days - day) / 7)
}

#[cfg(test)]
mod tests {
    use super::*;
    use calcard::icalendar::{ICalendar, ICalendarValue};

    /// The series starts on Friday, 1 January 2027, at nine. The expected times are dateutil's.
    #[test]
    fn each_part_of_a_rule_picks_its_times() {
        for (rule, expected) in [
            ("YEARLY", "270101.0900 280101.0900 290101.0900"),
            (
                "YEARLY;BYMONTH=2;BYMONTHDAY=29",
                "280229.0900 320229.0900 360229.0900",
            ),
            ("YEARLY;BYDAY=-1MO", "271227.0900 281225.0900 291231.0900"),
            (
                "YEARLY;BYMONTH=3;BYDAY=2SU",
                "270314.0900 280312.0900 290311.0900",
            ),
            (
                "YEARLY;BYWEEKNO=1,-1;BYDAY=MO",
                "270104.0900 271227.0900 280103.0900",
            ),
            (
                "YEARLY;BYYEARDAY=60,-1",
                "270301.0900 271231.0900 280229.0900",
            ),
            ("MONTHLY;INTERVAL=5", "270101.0900 270601.0900 271101.0900"),
            (
                "MONTHLY;BYMONTHDAY=31",
                "270131.0900 270331.0900 270531.0900",
            ),
            (
                "MONTHLY;BYDAY=MO,FR;BYSETPOS=-1",
                "270129.0900 270226.0900 270329.0900",
            ),
            (
                "WEEKLY;INTERVAL=2;BYDAY=SU",
                "270103.0900 270117.0900 270131.0900",
            ),
            (
                "WEEKLY;INTERVAL=2;BYDAY=SU;WKST=SU",
                "270110.0900 270124.0900 270207.0900",
            ),
            (
                "DAILY;BYHOUR=8,20;BYMINUTE=15",
                "270101.2015 270102.0815 270102.2015",
            ),
            ("HOURLY;INTERVAL=10", "270101.0900 270101.1900 270102.0500"),
            (
                "MINUTELY;INTERVAL=25;BYHOUR=10",
                "270101.1015 270101.1040 270102.1000",
            ),
        ] {
            let text = format!("BEGIN:VCALENDAR\nRRULE:FREQ={rule};COUNT=3\nEND:VCALENDAR\n");
            let calendar = ICalendar::parse(&text).unwrap();
            let ICalendarValue::RecurrenceRule(parsed) =
                &calendar.components[0].entries[0].values[0]
            else {
                panic!("{rule}");
            };
            let start = jiff::civil::date(2027, 1, 1).at(9, 0, 0, 0);
            let times = expand(parsed, start, start, start.saturating_add(DAY * 5000)).unwrap();
            let shown = times
                .iter()
                .map(|time| time.strftime("%y%m%d.%H%M").to_string());
            assert_eq!(Vec::from_iter(shown).join(" "), expected, "{rule}");
        }
    }
}
