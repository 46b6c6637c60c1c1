//! Rewrites the dates that feed-rs cannot read.

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

/// The zone names that RFC 2822 lacks and that mean one thing. `IST` is missing, since it is used
/// in India, Ireland and Israel.
const ZONES: &[(&str, &str)] = &[
    ("WET", "+0000"),
    ("WEST", "+0100"),
    ("BST", "+0100"),
    ("CET", "+0100"),
    ("MEZ", "+0100"),
    ("CEST", "+0200"),
    ("MESZ", "+0200"),
    ("EET", "+0200"),
    ("SAST", "+0200"),
    ("EEST", "+0300"),
    ("MSK", "+0300"),
    ("HKT", "+0800"),
    ("SGT", "+0800"),
    ("AWST", "+0800"),
    ("JST", "+0900"),
    ("KST", "+0900"),
    ("ACST", "+0930"),
    ("AEST", "+1000"),
    ("ACDT", "+1030"),
    ("AEDT", "+1100"),
    ("NZST", "+1200"),
    ("NZDT", "+1300"),
    ("BRT", "-0300"),
    ("AKDT", "-0800"),
    ("AKST", "-0900"),
    ("HST", "-1000"),
];

pub fn in_a_common_form(date: &str) -> String {
    let date = date.trim();
    if let Some((time, name)) = date.rsplit_once(' ')
        && let Some((_, offset)) = ZONES.iter().find(|(zone, _)| *zone == name)
    {
        return format!("{time} {offset}");
    }
    // ISO 8601 may leave out the seconds, or the zone, which is then taken for UTC.
    let in_utc = || {
        TimeZone::UTC
            .to_timestamp(date.parse::<civil::DateTime>().ok()?)
            .ok()
    };
    // The offset may stand apart, as Ruby and SQL write it.
    let joined = date.replace(" +", "+").replace(" -", "-");
    match joined.parse::<Timestamp>().ok().or_else(in_utc) {
        Some(at) => at.to_string(),
        None => date.into(),
    }
}
