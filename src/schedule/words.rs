//! Schedules in plain words, such as `weekdays at 9am`. Anything ambiguous is rejected.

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

/// The cron line that the words mean.
pub fn to_cron(text: &str) -> Option<String> {
    let text = text
        .to_lowercase()
        .replace(" am", "am")
        .replace(" pm", "pm");
    let words: Vec<&str> = text
        .split([' ', '\t', ','])
        .filter(|word| !word.is_empty() && !FILLERS.contains(word))
        .collect();
    let (times, days): (Vec<&str>, Vec<&str>) = words
        .iter()
        .partition(|word| **word == "noon" || word.starts_with(|c: char| c.is_ascii_digit()));
    let [time] = times[..] else { return None };
    // In `every 2 days` and `every 2 mondays`, the number is a count and not an hour.
    if words.first() == Some(&time) && time.parse::<u8>().is_ok() && !text.starts_with("at ") {
        return None;
    }
    let (hour, minute) = time_of_day(time)?;
    let weekdays = match days[..] {
        [] => return None,
        ["day" | "daily"] => "*".into(),
        ["weekday" | "weekdays"] => "1-5".into(),
        ["weekend" | "weekends"] => "0,6".into(),
        _ => days
            .iter()
            .map(|day| weekday(day))
            .collect::<Option<Vec<_>>>()?
            .join(","),
    };
    Some(format!("{minute} {hour} * * {weekdays}"))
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
    use super::to_cron;

    #[test]
    fn only_plain_words_are_read() {
        for (words, cron) in [
            ("every day at 8:30", "30 8 * * *"),
            ("Every day at 8", "0 8 * * *"),
            ("weekdays at 9am", "0 9 * * 1-5"),
            ("mondays 09:00", "0 9 * * 1"),
            ("6:15 PM on tue, thurs and sunday", "15 18 * * 2,4,0"),
            ("weekends at noon", "0 12 * * 0,6"),
        ] {
            assert_eq!(to_cron(words).as_deref(), Some(cron));
        }
        for words in [
            "every morning",
            "mondays",
            "at 9",
            "every 2 mondays",
            "every 2 day",
            "every other day at 8",
            "daily at 12am",
            "daily at 13pm",
            "daily at 8:5",
            "daily at 24:00",
            "daily at 8 and 9",
            "first monday at 9",
            "weekdays at 9 utc",
        ] {
            assert_eq!(to_cron(words), None, "{words}");
        }
    }
}
