//! One VEVENT, with its times read.

use super::when::{When, Zones};
use crate::text;
use calcard::icalendar::{
    ICalendarComponent, ICalendarDuration, ICalendarEntry, ICalendarParameterName, ICalendarPeriod,
    ICalendarProperty as Property, ICalendarRecurrenceRule, ICalendarStatus,
    ICalendarValue as Value,
};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// The length limit of each text, in bytes.
const MAX_TEXT: usize = 16 << 10;

pub struct Event {
    pub uid: String,
    pub title: String,
    pub location: String,
    pub description: String,
    pub sequence: i64,
    pub is_cancelled: bool,
    pub start: When,
    pub length: Length,
    pub rules: Vec<Rule>,
    /// The occurrences from RDATE, each with its length.
    pub added: Vec<(When, Length)>,
    /// The occurrences from EXDATE.
    pub removed: Vec<When>,
    /// The occurrence of a series that this event replaces, from RECURRENCE-ID.
    pub replaces: Option<When>,
    /// Whether it also changes all occurrences after that one.
    pub changes_later_ones: bool,
    /// What apx cannot work out about it, in words that follow its name.
    pub doubt: Option<String>,
}

pub struct Rule {
    pub pattern: ICalendarRecurrenceRule,
    pub until: Option<When>,
}

/// Whole days follow the clock, so that an all-day event ends at midnight even on a day of 23
/// hours.
#[derive(Clone, Copy, Default)]
pub struct Length {
    days: i64,
    time: SignedDuration,
}

impl Length {
    fn between(start: &When, end: &When) -> Self {
        if start.is_date {
            let days = end.civil.duration_since(start.civil).as_hours() / 24;
            return Self {
                days: days.max(1),
                ..Self::default()
            };
        }
        Self {
            days: 0,
            time: end
                .instant()
                .duration_since(start.instant())
                .max(SignedDuration::ZERO),
        }
    }

    fn of(duration: &ICalendarDuration) -> Self {
        if duration.neg {
            return Self::default();
        }
        let days = i64::from(duration.weeks) * 7 + i64::from(duration.days);
        let minutes = i64::from(duration.hours) * 60 + i64::from(duration.minutes);
        Self {
            days,
            time: SignedDuration::from_secs(minutes * 60 + i64::from(duration.seconds)),
        }
    }

    pub fn roughly(self) -> SignedDuration {
        self.whole_days() + self.time
    }

    fn whole_days(self) -> SignedDuration {
        SignedDuration::from_hours(self.days * 24)
    }

    pub fn end_after(self, start: &When) -> Timestamp {
        let last_day = start.at(start.civil.saturating_add(self.whole_days()));
        last_day
            .instant()
            .checked_add(self.time)
            .unwrap_or(Timestamp::MAX)
    }
}

/// Reads the times of one event, and names the property that cannot be read.
struct Times<'a> {
    component: &'a ICalendarComponent,
    zones: &'a Zones<'a>,
    /// The zone of a time that names none.
    zone: TimeZone,
}

impl Times<'_> {
    fn when(&self, entry: &ICalendarEntry, value: &Value) -> Result<When, String> {
        let time = value.as_partial_date_time();
        time.and_then(|time| self.zones.when(time, entry.tz_id(), &self.zone))
            .ok_or_else(|| unreadable(entry))
    }

    /// Returns each value of a property, with the line that it stands in.
    fn values<'p>(
        &'p self,
        property: &'p Property,
    ) -> impl Iterator<Item = (&'p ICalendarEntry, &'p Value)> {
        let entries = self
            .component
            .entries
            .iter()
            .filter(move |entry| entry.name == *property);
        entries
            .flat_map(|entry| entry.values.iter().map(move |value| (entry, value)))
            .filter(|(_, value)| value.as_text() != Some(""))
    }

    fn all(&self, property: &Property) -> Result<Vec<When>, String> {
        self.values(property)
            .map(|(entry, value)| self.when(entry, value))
            .collect()
    }

    fn length(&self, start: &When) -> Result<Length, String> {
        if let Some(end) = self.all(&Property::Dtend)?.first() {
            return Ok(Length::between(start, end));
        }
        match self.values(&Property::Duration).next() {
            Some((_, Value::Duration(duration))) => Ok(Length::of(duration)),
            Some((entry, _)) => Err(unreadable(entry)),
            None => Ok(Length::between(start, start)),
        }
    }

    fn rules(&self) -> Result<Vec<Rule>, String> {
        let rule = |(entry, value): (&ICalendarEntry, &Value)| {
            let Value::RecurrenceRule(pattern) = value else {
                return Err(unreadable(entry));
            };
            let until = |time| {
                self.zones
                    .when(time, None, &self.zone)
                    .ok_or_else(|| unreadable(entry))
            };
            Ok(Rule {
                until: pattern.until.as_ref().map(until).transpose()?,
                pattern: (**pattern).clone(),
            })
        };
        self.values(&Property::Rrule).map(rule).collect()
    }

    fn doubt(&self) -> Result<Option<String>, String> {
        let mut whens = Vec::from_iter(
            self.added(Length::default())?
                .into_iter()
                .map(|(when, _)| when),
        );
        for property in [
            Property::Dtstart,
            Property::Dtend,
            Property::Exdate,
            Property::RecurrenceId,
        ] {
            whens.extend(self.all(&property)?);
        }
        Ok(
            if let Some(name) = whens.into_iter().find_map(|when| when.unknown_zone) {
                Some(format!("is in the unknown time zone `{name}`"))
            } else if self.component.has_property(&Property::Exrule) {
                Some("has an EXRULE, which apx cannot apply".into())
            } else {
                None
            },
        )
    }

    fn added(&self, usual: Length) -> Result<Vec<(When, Length)>, String> {
        let occurrence = |(entry, value): (&ICalendarEntry, &Value)| {
            let when = |time| {
                self.zones
                    .when(time, entry.tz_id(), &self.zone)
                    .ok_or_else(|| unreadable(entry))
            };
            match value {
                Value::Period(ICalendarPeriod::Range { start, end }) => {
                    Ok((when(start)?, Length::between(&when(start)?, &when(end)?)))
                }
                Value::Period(ICalendarPeriod::Duration { start, duration }) => {
                    Ok((when(start)?, Length::of(duration)))
                }
                _ => Ok((self.when(entry, value)?, usual)),
            }
        };
        self.values(&Property::Rdate).map(occurrence).collect()
    }
}

fn unreadable(entry: &ICalendarEntry) -> String {
    format!("has a {} that cannot be read", entry.name.as_str())
}

/// Whether the event is cancelled and has no time, as some programs leave a deleted one.
pub fn is_a_stub(component: &ICalendarComponent) -> bool {
    component.status() == Some(&ICalendarStatus::Cancelled)
        && !component.has_property(&Property::Dtstart)
        && !component.has_property(&Property::RecurrenceId)
}

/// Puts the event's title before a problem, which starts with a verb.
pub fn about(title: &str, problem: &str) -> String {
    format!("the event \"{}\" {problem}", text::excerpt(title, 60))
}

impl Event {
    pub fn read(component: &ICalendarComponent, zones: &Zones) -> Result<Self, String> {
        Self::read_fields(component, zones)
            .map_err(|problem| about(&text_of(component, &Property::Summary), &problem))
    }

    fn read_fields(component: &ICalendarComponent, zones: &Zones) -> Result<Self, String> {
        let mut times = Times {
            component,
            zones,
            zone: zones.floating.clone(),
        };
        let start = times.all(&Property::Dtstart)?.pop();
        let start = start
            .or(times.all(&Property::RecurrenceId)?.pop())
            .ok_or("has no DTSTART")?;
        times.zone = start.zone.clone();
        let length = times.length(&start)?;
        let title = text_of(component, &Property::Summary);
        let mut uid = text_of(component, &Property::Uid);
        if uid.is_empty() {
            uid = text::sha256(format!("{title} {}", start.civil))[..16].into();
        }
        let first_value = |property| component.property(&property)?.values.first();
        Ok(Self {
            uid,
            title,
            location: text_of(component, &Property::Location),
            description: text_of(component, &Property::Description),
            sequence: first_value(Property::Sequence)
                .and_then(Value::as_integer)
                .unwrap_or(0),
            is_cancelled: component.status() == Some(&ICalendarStatus::Cancelled),
            doubt: times.doubt()?,
            rules: times.rules()?,
            added: times.added(length)?,
            removed: times.all(&Property::Exdate)?,
            replaces: times.all(&Property::RecurrenceId)?.pop(),
            changes_later_ones: component
                .property(&Property::RecurrenceId)
                .is_some_and(|entry| entry.has_parameter(&ICalendarParameterName::Range)),
            start,
            length,
        })
    }
}

fn text_of(component: &ICalendarComponent, property: &Property) -> String {
    let value = component
        .property(property)
        .and_then(|entry| entry.values.first()?.as_text());
    text::bounded(value.unwrap_or_default().trim(), MAX_TEXT)
}
