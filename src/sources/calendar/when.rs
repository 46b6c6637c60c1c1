//! A date or a time in a calendar, and its zone.

use super::own_zone;
use calcard::common::PartialDateTime;
use calcard::icalendar::timezone::TzResolver;
use calcard::icalendar::{ICalendar, ICalendarProperty};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use std::collections::HashMap;

#[derive(Clone)]
pub struct When {
    pub civil: DateTime,
    pub zone: TimeZone,
    pub is_date: bool,
    /// The zone's name, if apx does not know it. `zone` is then UTC, and may be a day off.
    pub unknown_zone: Option<String>,
}

pub struct Zones<'a> {
    resolver: TzResolver<&'a str>,
    /// The zones that the calendar defines by their rules.
    own: HashMap<&'a str, TimeZone>,
    local: TimeZone,
    /// The zone of a time that names none: the calendar's own, or else the local one.
    pub floating: TimeZone,
}

impl When {
    /// The same zone at another time of its clock.
    pub fn at(&self, civil: DateTime) -> Self {
        Self {
            civil,
            ..self.clone()
        }
    }

    /// A time that a change of clocks skips is moved on, and a repeated one is its first instance,
    /// as RFC 5545 asks.
    pub fn instant(&self) -> Timestamp {
        self.zone.to_timestamp(self.civil).unwrap_or(Timestamp::MAX)
    }
}

impl<'a> Zones<'a> {
    pub fn of(calendar: &'a ICalendar, local: &TimeZone) -> Self {
        let mut zones = Self {
            resolver: calendar.build_tz_resolver(),
            own: calendar
                .timezones()
                .filter_map(|zone| own_zone::read(calendar, zone))
                .collect(),
            local: local.clone(),
            floating: local.clone(),
        };
        let property = ICalendarProperty::Other("X-WR-TIMEZONE".into());
        let own = calendar
            .components
            .first()
            .and_then(|root| root.property(&property));
        if let Some(zone) = own.and_then(|own| zones.named(own.values.first()?.as_text()?)) {
            zones.floating = zone;
        }
        zones
    }

    fn named(&self, name: &str) -> Option<TimeZone> {
        // A name such as Europe/Madrid has the zone's history, while EST may stand for summer too.
        // This machine's list of names may be newer than calcard's.
        match (TimeZone::get(name), self.own.get(name)) {
            (Ok(zone), _) if name.contains('/') => return Some(zone),
            (_, Some(zone)) => return Some(zone.clone()),
            (Ok(zone), None) => return Some(zone),
            (Err(_), None) => {}
        }
        let known_as = self.resolver.resolve(name)?.name()?;
        // calcard takes `(UTC+01:00) Anywhere` for a fixed offset, which is wrong all summer.
        if name.starts_with('(') && known_as.starts_with("Etc/GMT") {
            return None;
        }
        TimeZone::get(&known_as).ok()
    }

    /// Reads a value whose TZID is `name`. With none, a time is in `otherwise`.
    pub fn when(
        &self,
        value: &PartialDateTime,
        name: Option<&str>,
        otherwise: &TimeZone,
    ) -> Option<When> {
        let number = |part: Option<u8>| i8::try_from(part.unwrap_or(0)).ok();
        let civil = DateTime::new(
            value.year?.try_into().ok()?,
            number(value.month)?,
            number(value.day)?,
            number(value.hour)?,
            number(value.minute)?,
            number(value.second)?.min(59),
            0,
        );
        let mut when = When {
            civil: civil.ok()?,
            zone: otherwise.clone(),
            is_date: value.hour.is_none(),
            unknown_zone: None,
        };
        if when.is_date {
            when.zone = self.local.clone();
        } else if let Some(hours) = value.tz_hour {
            let minutes = i32::from(hours) * 60 + i32::from(value.tz_minute.unwrap_or(0));
            let seconds = if value.tz_minus {
                -minutes * 60
            } else {
                minutes * 60
            };
            when.zone = TimeZone::fixed(Offset::from_seconds(seconds).ok()?);
        } else if let Some(name) = name {
            let zone = self.named(name);
            when.unknown_zone = zone.is_none().then(|| name.into());
            when.zone = zone.unwrap_or(TimeZone::UTC);
        }
        Some(when)
    }
}
