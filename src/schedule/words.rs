//! Schedules in plain words, such as `weekdays at 9am`. Anything ambiguous is rejected.

use crate::text::time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

pub(super) const DAYS: [&str; 7] = [
    "sunday",
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
];
const FILLERS: [&str; 6] = ["every", "each", "on", "at", "and", "the"];

/// One time that is counted from now, such as `in 20 minutes` or `tomorrow 9am`.
#[derive(Debug, PartialEq)]
pub enum Reminder {
    After(SignedDuration),
    At {
        is_tomorrow: bool,
        hour: u8,
        minute: u8,
    },
}

impl Reminder {
    pub fn parse(text: &str) -> Option<Self> {
        let words = words_of(text);
        let (day, time) = match &words[..] {
            [first, rest @ ..] if first == "in" => {
                let amount = |word: &String| {
                    if word == "a" || word == "an" {
                        "1".into()
                    } else {
                        word.clone()
                    }
                };
                let length = Vec::from_iter(rest.iter().map(amount)).join(" ");
                return time::parse_duration(&length).ok().map(Self::After);
            }
            [day, time] | [time, day] if day == "today" || day == "tomorrow" => (day, time),
            _ => return None,
        };
        let (hour, minute) = time_of_day(time)?;
        Some(Self::At {
            is_tomorrow: day == "tomorrow",
            hour,
            minute,
        })
    }

    /// Returns the `once:` schedule that this means at `now`.
    pub fn to_schedule(&self, now: Timestamp, zone: &TimeZone) -> Option<String> {
        let at = match *self {
            Self::After(wait) => now.checked_add(wait).ok()?,
            Self::At {
                is_tomorrow,
                hour,
                minute,
            } => {
                let today = time::zoned(now, zone).date();
                let day = if is_tomorrow {
                    today.tomorrow().ok()?
                } else {
                    today
                };
                zone.to_timestamp(day.at(hour.try_into().ok()?, minute.try_into().ok()?, 0, 0))
                    .ok()?
            }
        };
        Some(format!("once:{}", time::rfc_3339(at, zone)))
    }
}

/// Says what to write, if a text that is no schedule was meant as plain words.
pub(super) fn advice(text: &str) -> Option<String> {
    let lower = text.to_lowercase();
    let signs = [
        "day", " at ", "morning", "night", "evening", "month", "tomorrow",
    ];
    let is_only_words = lower.chars().all(|c| c.is_alphabetic() || c == ' ') && lower.contains(' ');
    if Reminder::parse(text).is_some() {
        return Some(format!(
            "`{text}` would mean another time whenever it is read; write it as \
             once:2027-01-31T09:00, or give it to `apx routine add`"
        ));
    }
    for time in ["9am", "11pm"] {
        if to_cron(&format!("{text} at {time}")).is_some()
            && !text.contains(|c: char| c.is_ascii_digit())
        {
            return Some(format!(
                "`{text}` needs a time of day; write `{text} at {time}`"
            ));
        }
    }
    let is_words =
        is_only_words || lower == "weekly" || signs.iter().any(|sign| lower.contains(sign));
    (is_words && !text.contains('*')).then(|| {
        format!(
            "`{text}` is not a schedule that is beyond doubt; write it as `weekdays at 9am`, `mon, \
         thu at 18:30`, `last friday of the month at 4pm` or `every 2 hours`, or as cron fields \
         such as \"0 9-18/3 * * 1-5\", for every third hour from 9 to 18 on weekdays"
        )
    })
}

/// Puts a text in lower case, and makes one word of `9 am`.
fn joined_halves(text: &str) -> String {
    text.to_lowercase()
        .replace(" am", "am")
        .replace(" pm", "pm")
}

/// Splits a text into words, without the fillers.
fn words_of(text: &str) -> Vec<String> {
    let text = joined_halves(text);
    let words = text.split([' ', '\t', ',']);
    words
        .filter(|word| !word.is_empty() && !FILLERS.contains(word))
        .map(Into::into)
        .collect()
}

/// The cron line that the words mean.
pub fn to_cron(text: &str) -> Option<String> {
    let words = words_of(text);
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let (times, days): (Vec<&str>, Vec<&str>) = words.iter().partition(|word| is_a_time(word));
    let is_after_every = text.to_lowercase().starts_with("every");
    match days[..] {
        ["hourly"] | ["once", "an", "hour"] if times.is_empty() => return Some("0 * * * *".into()),
        ["half", "hour"] | ["half", "an", "hour"] if times.is_empty() && is_after_every => {
            return Some("0,30 * * * *".into());
        }
        _ => {}
    }
    // On one weekday, midnight may be its start or its end.
    if times == ["midnight"] && matches!(days[..], ["day" | "daily" | "night" | "nightly"]) {
        return Some("0 0 * * *".into());
    }
    let first = *times.first()?;
    // In `every 2 days` and `every 2 mondays`, the number is a count and not an hour.
    if words[0] == first && first.parse::<u8>().is_ok() && !text.to_lowercase().starts_with("at ") {
        return None;
    }
    if !has_a_plain_list_of_times(text) {
        return None;
    }
    let times: Vec<(u8, u8)> = times.into_iter().map(time_of_day).collect::<Option<_>>()?;
    let (earliest, minute) = *times.first()?;
    let (latest, _) = *times.last()?;
    // In `at 9 and 5`, the second is in the afternoon. And one cron line has the same minutes in
    // each of its hours.
    if !times.is_sorted_by(|one, next| one < next) || times.iter().any(|time| time.1 != minute) {
        return None;
    }
    let hours = Vec::from_iter(times.iter().map(|time| time.0.to_string())).join(",");
    if let Some(days) = monthly(&text.to_lowercase(), &days, times.len()) {
        return Some(format!("{minute} {hours} {days}"));
    }
    let is_surely_night = times.iter().all(|time| !(6..=12).contains(&time.0));
    let weekdays = match days[..] {
        [] => return None,
        ["day" | "daily"] => "*".into(),
        ["morning"] if latest < 12 => "*".into(),
        ["evening"] if earliest > 12 => "*".into(),
        ["night" | "nightly"] if is_surely_night => "*".into(),
        ["weekday" | "weekdays"] => "1-5".into(),
        ["weekend" | "weekends"] => "0,6".into(),
        // Cron's ranges end with 7 for Sunday.
        [from, "to" | "through", to] if from != to => {
            format!("{}-{}", weekday(from)?, weekday(to)?.replace('0', "7"))
        }
        _ => days
            .iter()
            .map(|day| weekday(day))
            .collect::<Option<Vec<_>>>()?
            .join(","),
    };
    Some(format!("{minute} {hours} * * {weekdays}"))
}

/// Whether only commas and `and` stand between the times, as they do not in `at 9 15` or in
/// `mondays at 8 and fridays at 9`. Either all have `am` or `pm`, or none: `8 and 9pm` is unclear.
fn has_a_plain_list_of_times(text: &str) -> bool {
    let text = joined_halves(text).replace(',', " and ");
    let words = Vec::from_iter(text.split_whitespace());
    let places = Vec::from_iter((0..words.len()).filter(|place| is_a_time(words[*place])));
    let are_listed = |pair: &[usize]| {
        let between = &words[pair[0] + 1..pair[1]];
        between.first() == Some(&"and") && between.iter().all(|word| ["and", "at"].contains(word))
    };
    let mut times = places
        .iter()
        .map(|place| words[*place])
        .filter(|time| *time != "noon");
    let have_halves = times.clone().all(|time| time.ends_with('m'));
    // In `monthly on the 15`, the number is a day.
    let is_a_date = |place: &usize| *place > 0 && ["on", "the"].contains(&words[place - 1]);
    !places.iter().any(is_a_date)
        && places.windows(2).all(are_listed)
        && (have_halves || times.all(|time| !time.ends_with('m')))
}

fn is_a_time(word: &str) -> bool {
    word == "noon"
        || word == "midnight"
        || (word.starts_with(|c: char| c.is_ascii_digit()) && ordinal(word).is_none())
}

/// Reads `first` or `1st`. A day that some months lack is refused.
fn ordinal(word: &str) -> Option<usize> {
    let in_words = ["first", "second", "third", "fourth"]
        .iter()
        .position(|one| *one == word);
    if let Some(place) = in_words {
        return Some(place + 1);
    }
    let digits = ["st", "nd", "rd", "th"]
        .iter()
        .find_map(|ending| word.strip_suffix(ending))?;
    digits
        .parse()
        .ok()
        .filter(|number| (1..=28).contains(number))
}

/// Returns the last three cron fields of a schedule that goes by months, and has so many `times`.
fn monthly(text: &str, days: &[&str], times: usize) -> Option<String> {
    // In `the 1st and every monday`, those are two days.
    let lists_days = text.replace(',', " and ").matches(" and ").count() >= times;
    match days {
        // That may be one day in three.
        ["second" | "third" | "fourth", "day", ..] if text.starts_with("every") => None,
        [day @ .., "of", "month"] if !lists_days => day_of_month(day),
        // In `monthly 15`, the number may be a day.
        ["month" | "monthly"] if text.contains("at ") => Some("1 * *".into()),
        ["quarter" | "quarterly"] if text.contains("at ") => Some("1 1,4,7,10 *".into()),
        _ => None,
    }
}

/// Returns the last three cron fields for words such as `15th`, `last day` or `first monday`.
fn day_of_month(words: &[&str]) -> Option<String> {
    match words {
        ["last"] | ["last", "day"] => Some("L * *".into()),
        [number] | [number, "day"] => Some(format!("{} * *", ordinal(number)?)),
        ["last", day] => Some(format!("* * {}L", weekday(day)?)),
        [number, day] => {
            let week = ordinal(number).filter(|week| *week <= 4)?;
            Some(format!("* * {}#{week}", weekday(day)?))
        }
        _ => None,
    }
}

fn weekday(word: &str) -> Option<String> {
    let is_it = |day: &&str| word.len() >= 3 && format!("{day}s").starts_with(word);
    DAYS.iter().position(is_it).map(|number| number.to_string())
}

/// Parses an hour and a minute. Without `am` or `pm`, the clock has 24 hours. `12am` is rejected,
/// since people disagree on its meaning.
fn time_of_day(word: &str) -> Option<(u8, u8)> {
    if word == "noon" {
        return Some((12, 0));
    }
    let digits = word
        .strip_suffix("am")
        .or(word.strip_suffix("pm"))
        .unwrap_or(word);
    let (hour, minute) = digits.split_once(':').unwrap_or((digits, "00"));
    let minute = minute
        .parse()
        .ok()
        .filter(|number| *number < 60 && minute.len() == 2)?;
    match (hour.parse().ok()?, &word[digits.len()..]) {
        (hour @ 0..24, "") | (hour @ 1..12, "am") | (hour @ 12, "pm") => Some((hour, minute)),
        (hour @ 1..12, "pm") => Some((hour + 12, minute)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{Reminder, to_cron};

    #[test]
    fn a_reminder_is_counted_from_now_in_its_zone() {
        // The clocks of Madrid go forward in the night after this evening.
        let now = "2027-03-27T22:30:00Z".parse().unwrap();
        let zone = jiff::tz::TimeZone::get("Europe/Madrid").unwrap();
        for (words, once) in [
            ("in 20 minutes", Some("2027-03-27T23:50:00+01:00")),
            ("In an hour and 5 min", Some("2027-03-28T00:35:00+01:00")),
            ("in 4h", Some("2027-03-28T04:30:00+02:00")),
            ("tomorrow 9am", Some("2027-03-28T09:00:00+02:00")),
            ("at 9:15 PM tomorrow", Some("2027-03-28T21:15:00+02:00")),
            ("today at noon", Some("2027-03-27T12:00:00+01:00")),
            ("tomorrow", None),
            ("in 20", None),
            ("in 1 5 minutes", None),
            ("tomorrow 12am", None),
        ] {
            let found = Reminder::parse(words).and_then(|time| time.to_schedule(now, &zone));
            assert_eq!(found, once.map(|at| format!("once:{at}")), "{words}");
        }
    }

    #[test]
    fn words_that_are_refused_get_what_to_write() {
        for (words, advice) in [
            ("every wednesday", "write `every wednesday at 9am`"),
            ("nightly", "write `nightly at 11pm`"),
            ("every quarter", "write `every quarter at 9am`"),
            ("once a week", "write it as `weekdays at 9am`"),
            ("every:5x", "a number and a unit"),
            ("once:soon", "is not a time"),
        ] {
            let problem = crate::schedule::Schedule::parse(words).unwrap_err();
            assert!(problem.contains(advice), "{problem}");
        }
    }

    #[test]
    fn only_plain_words_are_read() {
        for (words, cron) in [
            ("every day at 8:30", "30 8 * * *"),
            ("Every day at 8", "0 8 * * *"),
            ("weekdays at 9am", "0 9 * * 1-5"),
            ("mondays 09:00", "0 9 * * 1"),
            ("6:15 PM on tue, thurs and sunday", "15 18 * * 2,4,0"),
            ("every morning at 7", "0 7 * * *"),
            ("every day at 8:00 and 18:00", "0 8,18 * * *"),
            ("Monday to Friday at 5:30pm", "30 17 * * 1-5"),
            ("every night at 2am", "0 2 * * *"),
            ("daily at midnight", "0 0 * * *"),
            ("last friday of the month at 16:00", "0 16 * * 5L"),
            ("the second tuesday of each month at 9", "0 9 * * 2#2"),
            ("1st of every month at 02:00", "0 2 1 * *"),
            ("at 6pm on the last day of the month", "0 18 L * *"),
            ("every half hour", "0,30 * * * *"),
            ("every quarter at 9am", "0 9 1 1,4,7,10 *"),
            ("fri to sun at 9am, noon and 5 pm", "0 9,12,17 * * 5-7"),
            ("weekends at noon", "0 12 * * 0,6"),
        ] {
            assert_eq!(to_cron(words).as_deref(), Some(cron));
        }
        for words in [
            "every morning",
            "every evening at 7",
            "mondays",
            "at 9",
            "every 2 mondays",
            "every 2 day",
            "every other day at 8",
            "daily at 12am",
            "daily at 13pm",
            "daily at 8:5",
            "daily at 24:00",
            "daily at 8 and 9pm",
            "daily at 8 and 8",
            "monthly on the 15",
            "monthly 15",
            "friday the 13",
            "half an hour",
            "the 1st and every monday of the month at 9am",
            "every third day of the month at 9am",
            "every day at 9 15",
            "weekdays at 9 and 5",
            "every day at noon and 6",
            "every evening at 12",
            "monday 5 at 9",
            "every night at 11",
            "mondays at midnight",
            "31st of the month at 9",
            "daily at 8:00 and 18:30",
            "mondays at 8 and fridays at 9",
            "first monday at 9",
            "weekdays at 9 utc",
        ] {
            assert_eq!(to_cron(words), None, "{words}");
        }
    }
}
