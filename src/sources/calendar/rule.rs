//! Expands one recurrence rule on the wall clock, with no zone.

use super::MAX_EVENTS;
use crate::text::time::{DAY, HOUR, MINUTE, SECOND};
use calcard::common::timezone::Tz;
use calcard::common::{CalendarScale, PartialDateTime};
use calcard::icalendar::dates::CalendarErrorType;
use calcard::icalendar::{
    ICalendar, ICalendarComponent, ICalendarComponentType, ICalendarEntry, ICalendarFrequency,
    ICalendarProperty, ICalendarRecurrenceRule, ICalendarValue,
};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Returns the times from `from` to `to` at which a rule that begins at `start` occurs. The rule's
/// own UNTIL is left to the caller, since it has a zone.
pub fn expand(
    rule: &ICalendarRecurrenceRule,
    start: DateTime,
    from: DateTime,
    to: DateTime,
) -> Result<Vec<DateTime>, String> {
    if to < start || to < from {
        return Ok(Vec::new());
    }
    if rule
        .rscale
        .as_ref()
        .is_some_and(|scale| *scale != CalendarScale::Gregorian)
    {
        return Err(
            "repeats by another calendar than the Gregorian, which apx cannot work out".into(),
        );
    }
    let bounded = ICalendarRecurrenceRule {
        until: Some(partial(to)),
        ..rule.clone()
    };
    let entry = |name, value| ICalendarEntry {
        name,
        params: Vec::new(),
        values: vec![value],
    };
    let start = partial(late_start(rule, start, from));
    let event = ICalendarComponent {
        component_type: ICalendarComponentType::VEvent,
        entries: vec![
            entry(
                ICalendarProperty::Dtstart,
                ICalendarValue::PartialDateTime(start.into()),
            ),
            entry(
                ICalendarProperty::Rrule,
                ICalendarValue::RecurrenceRule(bounded.into()),
            ),
        ],
        component_ids: Vec::new(),
    };
    let calendar = ICalendar {
        components: vec![event],
    };
    let expanded = calendar.expand_dates(Tz::Floating, MAX_EVENTS + 1);
    match expanded.errors.first().map(|error| &error.error) {
        Some(CalendarErrorType::RRule(error)) => {
            return Err(format!("has an invalid RRULE: {error}"));
        }
        Some(_) => return Err("has an invalid RRULE".into()),
        None if expanded.events.len() > MAX_EVENTS => {
            return Err(format!("repeats more than {MAX_EVENTS} times"));
        }
        None => {}
    }
    let times = expanded.events.iter().filter_map(|event| {
        let seconds = event.start.naive_local().and_utc().timestamp();
        Some(Offset::UTC.to_datetime(Timestamp::from_second(seconds).ok()?))
    });
    Ok(times.filter(|time| *time >= from).collect())
}

/// Moves the start on by whole periods, to just before `from`, so that an old series costs no more
/// than a new one. That is not possible if the rule counts, or if its periods differ in length.
fn late_start(rule: &ICalendarRecurrenceRule, start: DateTime, from: DateTime) -> DateTime {
    let unit = match rule.freq {
        _ if rule.count.is_some() => return start,
        ICalendarFrequency::Yearly | ICalendarFrequency::Monthly => return start,
        ICalendarFrequency::Weekly => DAY * 7,
        ICalendarFrequency::Daily => DAY,
        ICalendarFrequency::Hourly => HOUR,
        ICalendarFrequency::Minutely => MINUTE,
        ICalendarFrequency::Secondly => SECOND,
    };
    let period = unit.as_secs() * i64::from(rule.interval.unwrap_or(1).max(1));
    let periods = (from.duration_since(start).as_secs() / period - 1).max(0);
    start.saturating_add(jiff::SignedDuration::from_secs(periods * period))
}

fn partial(time: DateTime) -> PartialDateTime {
    PartialDateTime {
        year: Some(time.year().unsigned_abs()),
        month: Some(time.month().unsigned_abs()),
        day: Some(time.day().unsigned_abs()),
        hour: Some(time.hour().unsigned_abs()),
        minute: Some(time.minute().unsigned_abs()),
        second: Some(time.second().unsigned_abs()),
        ..PartialDateTime::default()
    }
}
