//! Reads iCalendar files into the occurrences that `apx calendar` prints.
//!
//! calcard parses, and knows Windows' names for zones. Its expansion of a calendar repeats moved
//! events and misplaces times at a change of clocks, so the occurrences are worked out here.

mod event;
mod own_zone;
mod rule;
mod series;
mod when;

use super::fetch::{self, Fetched};
use calcard::icalendar::{ICalendar, ICalendarComponent, ICalendarComponentType};
use calcard::{Entry, Parser};
use event::Event;
use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use series::Occurrence;
use std::collections::{BTreeMap, HashSet};
use when::Zones;

const ACCEPT: &str = "text/calendar, */*;q=0.5";
/// The limit both of a calendar's events, and of the occurrences that it gives.
const MAX_EVENTS: usize = 100_000;

/// The time that is asked about. An occurrence counts if any of it lies in here.
#[derive(Clone)]
pub struct Window {
    pub from: Timestamp,
    pub to: Timestamp,
    /// The zone of the output, of all-day events and of times that name no zone.
    pub zone: TimeZone,
}

/// Returns one calendar's occurrences within the window. `source` is a URL or a file.
pub async fn read(source: &str, window: &Window) -> Result<Vec<Occurrence>, String> {
    let source = match source.split_once("://") {
        Some(("webcal" | "webcals", rest)) => format!("https://{rest}"),
        _ => source.into(),
    };
    let fetched = fetch::url_or_file(&source, ACCEPT).await?;
    let window = window.clone();
    fetch::parse_in_time(move || occurrences(fetched, &window)).await
}

/// Merges several calendars' occurrences by start. An invitation that two of them have comes once.
pub fn merge(calendars: Vec<Vec<Occurrence>>) -> Vec<Occurrence> {
    let mut all: Vec<Occurrence> = calendars.into_iter().flatten().collect();
    let mut ids = HashSet::new();
    all.retain(|occurrence| ids.insert(occurrence.id.clone()));
    all.sort_by_key(|occurrence| occurrence.starts_at);
    all
}

fn occurrences(fetched: Fetched, window: &Window) -> Result<Vec<Occurrence>, String> {
    let mut found = Vec::new();
    for calendar in parse(&unfolded(fetched).text(None)?)? {
        let zones = Zones::of(&calendar, &window.zone);
        let mut by_uid: BTreeMap<String, Vec<Event>> = BTreeMap::new();
        for component in &calendar.components {
            if component.component_type == ICalendarComponentType::VEvent
                && !event::is_a_stub(component)
            {
                let event = Event::read(component, &zones)?;
                by_uid.entry(event.uid.clone()).or_default().push(event);
            }
        }
        let is_busy_times = |component: &ICalendarComponent| {
            component.component_type == ICalendarComponentType::VFreebusy
        };
        if by_uid.is_empty() && calendar.components.iter().any(is_busy_times) {
            return Err("it has only free and busy times; share its events".into());
        }
        for events in by_uid.values() {
            found.extend(series::occurrences(events, window)?);
            if found.len() > MAX_EVENTS {
                return Err(format!(
                    "it has more than {MAX_EVENTS} occurrences in that time; ask for fewer days"
                ));
            }
        }
    }
    Ok(found)
}

/// Joins folded lines. This comes before decoding, since a fold may split a character's bytes.
fn unfolded(mut fetched: Fetched) -> Fetched {
    let mut bytes = Vec::with_capacity(fetched.bytes.len());
    let mut rest = &*fetched.bytes;
    loop {
        rest = match rest {
            [b'\r', b'\n', b' ' | b'\t', after @ ..]
            | [b'\r' | b'\n', b' ' | b'\t', after @ ..] => after,
            [byte, after @ ..] => {
                bytes.push(*byte);
                after
            }
            [] => break,
        };
    }
    // In UTF-16 these bytes mean something else, and the parser unfolds the decoded text.
    if !fetched.bytes.contains(&0) {
        fetched.bytes = bytes;
    }
    fetched
}

fn parse(text: &str) -> Result<Vec<ICalendar>, String> {
    let text: String = text
        .lines()
        .flat_map(|line| [trimmed(line), "\n"])
        .collect();
    require_whole(&text)?;
    let mut parser = Parser::new(&text);
    let mut calendars = Vec::new();
    loop {
        match parser.entry() {
            Entry::ICalendar(calendar) => calendars.push(calendar),
            Entry::Eof if !calendars.is_empty() => return Ok(calendars),
            Entry::InvalidLine(_) => {}
            _ => return Err("it is not an iCalendar file".into()),
        }
    }
}

/// Drops the spaces after a line whose value is no text, since the parser would keep them in it.
fn trimmed(line: &str) -> &str {
    let has_text = ["SUMMARY", "DESCRIPTION", "LOCATION", " ", "\t"]
        .iter()
        .any(|name| line.starts_with(name));
    if has_text { line } else { line.trim_end() }
}

/// Fails unless all that begins also ends. The parser would take a cut-off file for a whole one.
fn require_whole(text: &str) -> Result<(), String> {
    let mut open: Vec<String> = Vec::new();
    let mut has_calendar = false;
    let mut events = 0;
    for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
        if name.eq_ignore_ascii_case("BEGIN") {
            let value = value.to_uppercase();
            has_calendar |= value == "VCALENDAR";
            events += usize::from(value == "VEVENT");
            open.push(value);
        } else if name.eq_ignore_ascii_case("END") {
            let innermost = open.pop().unwrap_or("VCALENDAR".into());
            if !innermost.eq_ignore_ascii_case(value) {
                return Err(format!("END:{value} stands where END:{innermost} is due"));
            }
        }
    }
    match open.last() {
        _ if !has_calendar => Err("it is not an iCalendar file: it has no BEGIN:VCALENDAR".into()),
        Some(innermost) => Err(format!("it is cut off: END:{innermost} is missing")),
        None if events > MAX_EVENTS => Err(format!("it has more than {MAX_EVENTS} events")),
        None => Ok(()),
    }
}
