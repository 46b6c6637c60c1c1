//! Instants and durations as whole milliseconds, and how they are read and written.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime, civil};
use std::time::Duration;

/// A duration, or an instant counted from the Unix epoch.
pub type Millis = i64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

pub fn std(duration: Millis) -> Duration {
    Duration::from_millis(duration.max(0) as u64)
}

pub async fn sleep(duration: Millis) {
    tokio::time::sleep(std(duration)).await;
}

pub fn zoned(at: Millis, zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_millisecond(at)
        .unwrap_or(Timestamp::MAX)
        .to_zoned_datetime(zone.clone())
}

pub fn rfc3339(at: Millis) -> String {
    Timestamp::from_millisecond(at)
        .unwrap_or(Timestamp::MAX)
        .to_string()
}

pub fn local(at: Millis, zone: &TimeZone) -> String {
    zoned(at, zone)
        .strftime("%a %Y-%m-%d %H:%M:%S %Z")
        .to_string()
}

/// A local time with no more of its date than someone reading at `now` needs.
pub fn short(at: Millis, now: Millis, zone: &TimeZone) -> String {
    let (then, today) = (zoned(at, zone), zoned(now, zone).date());
    let format = match then.date() {
        date if date == today => "%H:%M:%S",
        _ if (at - now).abs() < 300 * DAY => "%a %-d %b %H:%M",
        _ => "%-d %b %Y %H:%M",
    };
    then.strftime(format).to_string()
}

pub fn day(at: Millis, zone: &TimeZone) -> String {
    zoned(at, zone).date().to_string()
}

pub fn start_of_day(at: Millis, zone: &TimeZone) -> Millis {
    zoned(at, zone)
        .start_of_day()
        .map_or(at, |start| start.timestamp().as_millisecond())
}

/// The system's zone, read afresh: jiff caches it for minutes, and a laptop changes zones while the daemon runs.
pub fn system_zone() -> TimeZone {
    let linked = || {
        let target = std::fs::read_link("/etc/localtime").ok()?;
        TimeZone::get(target.to_str()?.split_once("zoneinfo/")?.1).ok()
    };
    std::env::var_os("TZ")
        .is_none()
        .then(linked)
        .flatten()
        .unwrap_or_else(TimeZone::system)
}

pub fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("local")
}

pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name.trim()).map_err(|_| {
        let known: Vec<String> = jiff::tz::db()
            .available()
            .map(|name| name.to_string())
            .collect();
        let city = format!("/{}", name.to_lowercase().replace(' ', "_"));
        let by_city = known
            .iter()
            .map(String::as_str)
            .find(|zone| zone.to_lowercase().ends_with(&city));
        // The nearest name to `UTC+2` would be hours off.
        let example = by_city.or_else(|| {
            crate::text::nearest(name, known.iter().map(String::as_str))
                .filter(|near| near.contains('/'))
        });
        format!(
            "unknown time zone `{name}`; use an IANA name such as `{}`",
            example.unwrap_or("Europe/Madrid")
        )
    })
}

/// An ISO 8601 time, which without an offset waits for a zone to give it meaning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Exact(Millis),
    Civil(civil::DateTime),
}

impl Moment {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let exact = text
            .parse::<Timestamp>()
            .map(|at| Self::Exact(at.as_millisecond()));
        exact
            .or_else(|_| text.parse().map(Self::Civil))
            .map_err(|_| format!("`{text}` is not a time; write it as 2027-01-31T09:00, with Z or +01:00 if you wish"))
    }

    pub fn in_zone(self, zone: &TimeZone) -> Option<Millis> {
        match self {
            Self::Exact(at) => Some(at),
            Self::Civil(time) => zone.to_timestamp(time).ok().map(|at| at.as_millisecond()),
        }
    }
}

/// Reads `90s`, `1h30m`, `1.5h` or `5 minutes`. A bare number is refused, since tools disagree on its unit.
pub fn parse_duration(text: &str) -> Result<Millis, String> {
    let wrong = || {
        format!("`{text}` is not a duration; write a number and a unit, as in 30s, 5m, 1h30m or 7d")
    };
    let lower = text.to_lowercase();
    let mut rest = lower.trim();
    let mut total = 0.0;
    loop {
        let (number, after) = rest.split_at(
            rest.find(|c: char| !c.is_ascii_digit() && c != '.')
                .ok_or_else(wrong)?,
        );
        let after = after.trim_start();
        let (unit, after) = after.split_at(
            after
                .find(|c: char| !c.is_alphabetic())
                .unwrap_or(after.len()),
        );
        total += number.parse::<f64>().map_err(|_| wrong())?
            * unit_length(unit).ok_or_else(wrong)? as f64;
        rest = after.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    if total > (100 * 365 * DAY) as f64 {
        return Err(format!(
            "`{text}` is longer than 100 years; write a shorter duration"
        ));
    }
    Ok(total.round() as Millis)
}

pub fn unit_length(unit: &str) -> Option<Millis> {
    Some(match unit {
        "ms" => 1,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
        "d" | "day" | "days" => DAY,
        "w" | "week" | "weeks" => 7 * DAY,
        _ => return None,
    })
}

/// A duration for people, in its two largest units.
pub fn span(duration: Millis) -> String {
    let pair = |big: Millis, big_unit: &str, small: Millis, small_unit: &str| match duration % big
        / small
    {
        0 => format!("{}{big_unit}", duration / big),
        rest => format!("{}{big_unit}{rest}{small_unit}", duration / big),
    };
    match duration {
        ..SECOND => format!("{}ms", duration.max(0)),
        SECOND..MINUTE if duration % SECOND < 100 || duration >= 10 * SECOND => {
            format!("{}s", duration / SECOND)
        }
        SECOND..MINUTE => format!("{}.{}s", duration / SECOND, duration % SECOND / 100),
        MINUTE..HOUR => pair(MINUTE, "m", SECOND, "s"),
        HOUR..DAY => pair(HOUR, "h", MINUTE, "m"),
        _ => pair(DAY, "d", HOUR, "h"),
    }
}

pub fn relative(at: Millis, now: Millis) -> String {
    let distance = span(((at - now).abs() / SECOND).max(1) * SECOND);
    if at > now {
        format!("in {distance}")
    } else {
        format!("{distance} ago")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, expected) in [
            ("1h30m", 90 * MINUTE),
            ("5 Minutes", 5 * MINUTE),
            ("1.5h", 90 * MINUTE),
            ("2d", 2 * DAY),
        ] {
            assert_eq!(parse_duration(text), Ok(expected), "{text}");
        }
        for text in [
            "",
            "30",
            "m",
            "-5m",
            "5 months",
            "1h30",
            "é",
            "99999999999999999999d",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
