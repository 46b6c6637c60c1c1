//! How instants and durations are read from people and written for them.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil};

pub const MILLISECOND: SignedDuration = SignedDuration::from_millis(1);
pub const SECOND: SignedDuration = SignedDuration::from_secs(1);
pub const MINUTE: SignedDuration = SignedDuration::from_mins(1);
pub const HOUR: SignedDuration = SignedDuration::from_hours(1);
pub const DAY: SignedDuration = SignedDuration::from_hours(24);

pub const UNNAMED_ZONE: &str = "local";

/// The wait after the given number of failures: 1 s, 2 s, 4 s and so on, up to about a minute.
pub fn backoff(failures: u32) -> SignedDuration {
    SignedDuration::from_secs(1 << failures.saturating_sub(1).min(6))
}

/// Converts to whole milliseconds, the precision that the store keeps.
pub fn millis(duration: SignedDuration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// Converts milliseconds since the epoch to an instant, clamping a value that is out of range.
pub fn from_millis(since_epoch: i64) -> Timestamp {
    let nearest = if since_epoch < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    };
    Timestamp::from_millisecond(since_epoch).unwrap_or(nearest)
}

pub fn zoned(at: Timestamp, zone: &TimeZone) -> ZonedDateTime {
    at.to_zoned_datetime(zone.clone())
}

pub fn local(at: Timestamp, zone: &TimeZone) -> String {
    zoned(at, zone)
        .strftime("%a %Y-%m-%d %H:%M:%S %Z")
        .to_string()
}

/// Formats a local time with only as much of the date as a reader at `now` needs.
pub fn short(at: Timestamp, now: Timestamp, zone: &TimeZone) -> String {
    let then = zoned(at, zone);
    let format = if then.date() == zoned(now, zone).date() {
        "%H:%M:%S"
    } else if at.duration_since(now).abs() < DAY * 300 {
        "%a %-d %b %H:%M"
    } else {
        "%-d %b %Y %H:%M"
    };
    then.strftime(format).to_string()
}

pub fn short_with_zone(at: Timestamp, now: Timestamp, zone: &TimeZone) -> String {
    format!(
        "{} {}",
        short(at, now, zone),
        zoned(at, zone).strftime("%Z")
    )
}

pub fn rfc_3339(at: Timestamp, zone: &TimeZone) -> String {
    zoned(at, zone).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
}

pub fn day(at: Timestamp, zone: &TimeZone) -> String {
    zoned(at, zone).date().to_string()
}

pub fn start_of_day(at: Timestamp, zone: &TimeZone) -> Timestamp {
    zoned(at, zone)
        .start_of_day()
        .map_or(at, |start| start.timestamp())
}

pub fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or(UNNAMED_ZONE)
}

/// Returns a string that identifies a zone. A zone with no name, as when /etc/localtime is a copy,
/// is identified by its winter and summer offsets.
pub fn zone_identity(zone: &TimeZone) -> String {
    // These instants are in January and July of 2027.
    let offsets = [1_800_000_000_000, 1_815_000_000_000].map(|at| zone.to_offset(from_millis(at)));
    match zone_name(zone) {
        UNNAMED_ZONE => format!("{UNNAMED_ZONE} {} {}", offsets[0], offsets[1]),
        name => name.into(),
    }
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
        // Suggest only `Region/City` names, since the nearest name to `UTC+2` would be hours off.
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

/// An ISO 8601 time. One without an offset is `Civil`, and needs a zone to become an instant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Exact(Timestamp),
    Civil(civil::DateTime),
}

impl Moment {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let exact = text.parse().map(Self::Exact);
        exact
            .or_else(|_| text.parse().map(Self::Civil))
            .map_err(|_| {
                format!(
                    "`{text}` is not a time; write it as 2027-01-31T09:00, with Z or +01:00 if \
                     you wish"
                )
            })
    }

    pub fn in_zone(self, zone: &TimeZone) -> Result<Timestamp, String> {
        let at = match self {
            Self::Exact(at) => at,
            Self::Civil(time) => zone
                .to_timestamp(time)
                .map_err(|_| format!("`{time}` is out of range"))?,
        };
        Ok(from_millis(at.as_millisecond()))
    }
}

/// Reads `90s`, `1h30m`, `1.5h` or `5 minutes`. A bare number is refused, since tools disagree on
/// its unit.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let wrong = || {
        format!("`{text}` is not a duration; write a number and a unit, as in 30s, 5m, 1h30m or 7d")
    };
    let lower = text.to_lowercase();
    let mut rest = lower.trim();
    let mut total = 0.0;
    loop {
        let digits = rest
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .ok_or_else(wrong)?;
        let (number, after) = rest.split_at(digits);
        let after = after.trim_start();
        let letters = after
            .find(|c: char| !c.is_alphabetic())
            .unwrap_or(after.len());
        let (unit, after) = after.split_at(letters);
        let unit = unit_length(unit).ok_or_else(wrong)?;
        total += number.parse::<f64>().map_err(|_| wrong())? * millis(unit) as f64;
        rest = after.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    if total > millis(DAY * 365 * 100) as f64 {
        return Err(format!(
            "`{text}` is longer than 100 years; write a shorter duration"
        ));
    }
    Ok(SignedDuration::from_millis(total.round() as i64))
}

pub fn unit_length(unit: &str) -> Option<SignedDuration> {
    Some(match unit {
        "ms" => MILLISECOND,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
        "d" | "day" | "days" => DAY,
        "w" | "week" | "weeks" => DAY * 7,
        _ => return None,
    })
}

/// A duration for people, in its two largest units.
pub fn span(duration: SignedDuration) -> String {
    let pair = |big: i64, big_unit: &str, small: i64, small_unit: &str| match small {
        0 => format!("{big}{big_unit}"),
        _ => format!("{big}{big_unit}{small}{small_unit}"),
    };
    let seconds = duration.as_secs();
    let tenths = duration.subsec_millis() / 100;
    match seconds {
        ..1 => format!("{}ms", duration.as_millis().max(0)),
        1..10 if tenths > 0 => format!("{seconds}.{tenths}s"),
        1..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        3600..86_400 => pair(seconds / 3600, "h", seconds / 60 % 60, "m"),
        _ => pair(seconds / 86_400, "d", seconds / 3600 % 24, "h"),
    }
}

/// Like `span`, but in whole seconds and never less than one.
pub fn rough_span(duration: SignedDuration) -> String {
    span(SignedDuration::from_secs(duration.as_secs().max(1)))
}

pub fn relative(at: Timestamp, now: Timestamp) -> String {
    let distance = rough_span(at.duration_since(now).abs());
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
