//! The occurrences of the events that share one UID: a series, and the changes to it.

use super::event::{self, Event, Length};
use super::when::When;
use super::{Window, rule};
use crate::text::time::{self, DAY, HOUR};
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, HashSet};

/// No zone's clock is further from UTC than this.
const MAX_OFFSET: SignedDuration = SignedDuration::from_hours(14);

#[derive(serde::Serialize)]
pub struct Occurrence {
    pub id: String,
    title: String,
    start: String,
    end: String,
    all_day: bool,
    location: String,
    description: String,
    #[serde(skip)]
    pub starts_at: Timestamp,
}

/// How RECURRENCE-ID and EXDATE name an occurrence.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Slot {
    Day(Date),
    Instant(Timestamp),
}

impl Slot {
    /// Exchange names a day of an all-day series by its midnight in some zone.
    fn of(when: &When, is_all_day: bool) -> Self {
        if when.is_date || is_all_day {
            Self::Day(when.civil.date())
        } else {
            Self::Instant(when.instant())
        }
    }
}

pub fn occurrences(events: &[Event], window: &Window) -> Result<Vec<Occurrence>, String> {
    let mut series: Vec<&Event> = events
        .iter()
        .filter(|event| event.replaces.is_none())
        .collect();
    let latest = series.iter().map(|event| event.sequence).max();
    series.retain(|event| Some(event.sequence) == latest);
    let is_all_day = series.first().is_some_and(|event| event.start.is_date);
    let changes = latest_changes(events, is_all_day);

    // Keyed by id, so that an occurrence which two rules give comes once.
    let mut found = BTreeMap::new();
    let mut add = |event: &Event, original: &When, start: &When, length: Length| {
        let occurrence = occurrence(event, original, start, length, window);
        found.extend(occurrence.map(|occurrence| (occurrence.id.clone(), occurrence)));
    };
    let lasting: Vec<&Event> = changes
        .values()
        .copied()
        .filter(|change| change.changes_later_ones)
        .collect();
    let mut removed = HashSet::new();
    for event in &series {
        removed.extend(event.removed.iter().map(|when| Slot::of(when, is_all_day)));
        let reach = lasting
            .iter()
            .map(|change| shift(change).abs() + change.length.roughly())
            .max();
        let starts = starts(event, window, reach.unwrap_or_default());
        for (start, length) in starts.map_err(|problem| event::about(&event.title, &problem))? {
            let slots = [Slot::of(&start, is_all_day), Slot::Day(start.civil.date())];
            if slots
                .iter()
                .any(|slot| removed.contains(slot) || changes.contains_key(slot))
            {
                continue;
            }
            let is_earlier = |change: &&&Event| original_of(change).instant() <= start.instant();
            match lasting.iter().rfind(is_earlier) {
                Some(change) => {
                    let moved = start.at(start.civil.saturating_add(shift(change)));
                    add(change, &start, &moved, change.length);
                }
                None => add(event, &start, &start, length),
            }
        }
    }
    let is_all_cancelled = !series.is_empty() && series.iter().all(|event| event.is_cancelled);
    for (slot, change) in &changes {
        if !removed.contains(slot) && !is_all_cancelled {
            add(change, original_of(change), &change.start, change.length);
        }
    }
    // A doubt matters only near the window, so an event of years ago leaves a calendar readable.
    match events
        .iter()
        .find_map(|event| Some((&event.title, event.doubt.as_ref()?)))
    {
        Some((title, doubt)) if !found.is_empty() => Err(event::about(title, doubt)),
        _ => Ok(found.into_values().collect()),
    }
}

/// Returns the change with the highest SEQUENCE for each occurrence that has one.
fn latest_changes(events: &[Event], is_all_day: bool) -> BTreeMap<Slot, &Event> {
    let mut changes: Vec<&Event> = events
        .iter()
        .filter(|event| event.replaces.is_some())
        .collect();
    changes.sort_by_key(|change| change.sequence);
    changes
        .into_iter()
        .map(|change| (Slot::of(original_of(change), is_all_day), change))
        .collect()
}

fn original_of(change: &Event) -> &When {
    change.replaces.as_ref().unwrap_or(&change.start)
}

/// How far a change moves its occurrence on the clock.
fn shift(change: &Event) -> SignedDuration {
    let zone = &change.start.zone;
    change
        .start
        .civil
        .duration_since(zone.to_datetime(original_of(change).instant()))
}

/// Returns the event's starts that may matter to the window, or would if they moved by `reach`.
fn starts(
    event: &Event,
    window: &Window,
    reach: SignedDuration,
) -> Result<Vec<(When, Length)>, String> {
    let first = &event.start;
    // The hours allow for a change of clocks.
    let margin = reach + uncertainty(first) + HOUR * 2;
    let on_its_clock = |at| first.zone.to_datetime(at);
    let from = on_its_clock(window.from).saturating_sub(margin + event.length.roughly());
    let to = on_its_clock(window.to).saturating_add(margin);
    let mut starts = vec![(first.clone(), event.length)];
    for event::Rule { pattern, until } in &event.rules {
        let end = until
            .as_ref()
            .map_or(to, |until| to.min(until.civil.saturating_add(DAY * 2)));
        let is_in_time = |start: &When| match until {
            Some(until) if until.is_date => start.civil.date() <= until.civil.date(),
            Some(until) => start.instant() <= until.instant(),
            None => true,
        };
        let times = rule::expand(pattern, first.civil, from, end)?;
        // A series that is deleted from its first day on ends before it begins.
        if !is_in_time(first) {
            return Ok(Vec::new());
        }
        let whens = times
            .into_iter()
            .map(|civil| first.at(civil))
            .filter(is_in_time);
        starts.extend(whens.map(|start| (start, event.length)));
    }
    for (added, length) in &event.added {
        // A day that is added to a series of times has the series' time.
        let start = if added.is_date {
            first.at(added.civil.date().to_datetime(first.civil.time()))
        } else {
            added.clone()
        };
        starts.push((start, *length));
    }
    Ok(starts)
}

fn uncertainty(when: &When) -> SignedDuration {
    if when.unknown_zone.is_some() {
        MAX_OFFSET
    } else {
        SignedDuration::ZERO
    }
}

/// Returns the occurrence if it lies in the window, or in an unknown zone may do so.
fn occurrence(
    event: &Event,
    original: &When,
    start: &When,
    length: Length,
    window: &Window,
) -> Option<Occurrence> {
    let (starts_at, ends_at) = (start.instant(), length.end_after(start));
    let slack = uncertainty(start);
    let is_over = window.from.duration_since(ends_at) >= slack
        && window.from.duration_since(starts_at) > slack;
    if event.is_cancelled || is_over || starts_at.duration_since(window.to) >= slack {
        return None;
    }
    let mark = |when: &When| {
        if start.is_date {
            when.civil.date().to_string()
        } else {
            when.instant().to_string()
        }
    };
    // A moved occurrence gets a new id, so that a routine tells of it on its new day too.
    let mut id = format!("{}/{}", event.uid, mark(original));
    if mark(start) != mark(original) {
        id += &format!("/{}", mark(start));
    }
    Some(Occurrence {
        id,
        title: event.title.clone(),
        start: time::rfc_3339(starts_at, &window.zone),
        end: time::rfc_3339(ends_at, &window.zone),
        all_day: start.is_date,
        location: event.location.clone(),
        description: event.description.clone(),
        starts_at,
    })
}
