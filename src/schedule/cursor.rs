//! Decides which slots are due, given a routine's cursor. The same policy applies at startup, after
//! a sleep and on each tick.

use super::{Rule, Schedule};
use crate::text::time::{self, HOUR, MILLISECOND, MINUTE, SECOND};
use jiff::civil::DateTime;
use jiff::fmt::serde::timestamp::millisecond;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub const MISSED_AFTER: SignedDuration = MINUTE;
/// Cron slots are counted one by one, so the count of a long absence stops here.
const MAX_COUNTED: u64 = 50_000;
const MAX_SPANS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CatchUp {
    /// Like `Always`, but a missed slot is skipped if it would run just before the next one.
    #[default]
    UnlessNextIsNear,
    Always,
    Within(SignedDuration),
    Never,
}

impl CatchUp {
    /// Whether a slot of this age is still run.
    pub fn allows(self, age: SignedDuration) -> bool {
        match self {
            Self::Always | Self::UnlessNextIsNear => true,
            Self::Within(limit) => age < limit.max(MISSED_AFTER),
            Self::Never => age < MISSED_AFTER,
        }
    }

    /// Whether a missed slot is skipped in favour of the next, which is so in the last tenth of the
    /// gap between the two.
    pub fn gives_way(
        self,
        schedule: &Schedule,
        zone: &TimeZone,
        slot: Timestamp,
        now: Timestamp,
    ) -> bool {
        if self != Self::UnlessNextIsNear || now.duration_since(slot) < MISSED_AFTER {
            return false;
        }
        let next = schedule.next(slot, slot, zone).filter(|next| *next > now);
        next.is_some_and(|next| next.duration_since(now) < next.duration_since(slot) / 10)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The identity of the schedule. It is `None` while the routine is not scheduled, so that no
    /// slot from that time is caught up.
    schedule: Option<String>,
    zone: String,
    #[serde(with = "millisecond::required")]
    pub anchor: Timestamp,
    /// Every slot up to here is accounted for.
    #[serde(with = "millisecond::required")]
    at: Timestamp,
    #[serde(with = "millisecond::optional")]
    pub next: Option<Timestamp>,
    /// The local date and time of `next`, for a schedule with fixed times of day. The routine
    /// continues from this local time if the zone changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next_local: Option<DateTime>,
    /// After a move west, the slots before this have already run in the old zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    resumes_at: Option<Timestamp>,
    /// Spans of time in which slots were claimed. They outlive edits and pruning, and they let the
    /// cursor follow a clock that comes back from the far future without opening a claimed slot
    /// again.
    spent: Vec<Spent>,
}

/// A span from one claimed slot to another, inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i64, i64)", into = "(i64, i64)")]
struct Spent {
    first: Timestamp,
    last: Timestamp,
}

impl From<(i64, i64)> for Spent {
    fn from((first, last): (i64, i64)) -> Self {
        Self {
            first: time::from_millis(first),
            last: time::from_millis(last),
        }
    }
}

impl From<Spent> for (i64, i64) {
    fn from(spent: Spent) -> Self {
        (spent.first.as_millisecond(), spent.last.as_millisecond())
    }
}

/// The slots that have passed and that no `Spent` span covers.
struct Due {
    first: Timestamp,
    count: u64,
    /// The schedule's latest slot, whether or not a span covers it.
    latest: Timestamp,
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub run: Option<Timestamp>,
    pub missed: Option<Missed>,
    /// How far the clock is behind the cursor.
    pub set_back: Option<SignedDuration>,
}

#[derive(Debug, PartialEq)]
pub struct Missed {
    pub count: u64,
    pub at_least: bool,
    pub first: Timestamp,
}

impl Cursor {
    /// Returns a cursor at `mark` for a shared routine. An `every:` grid is anchored at the Unix
    /// epoch, so that all machines compute the same slots.
    pub fn shared(schedule: &Schedule, zone: &TimeZone, mark: Timestamp) -> Self {
        Self {
            schedule: Some(schedule.identity()),
            zone: time::zone_identity(zone),
            anchor: Timestamp::UNIX_EPOCH,
            at: mark,
            next: schedule.next(mark, Timestamp::UNIX_EPOCH, zone),
            next_local: None,
            resumes_at: None,
            spent: Vec::new(),
        }
    }

    pub fn rest(&mut self) {
        self.schedule = None;
        self.next = None;
    }

    pub fn is_running(&self) -> bool {
        self.schedule.is_some()
    }

    /// Skips the slots up to `until` without running them, and returns the first one skipped.
    pub fn pass(
        &mut self,
        schedule: &Schedule,
        zone: &TimeZone,
        until: Timestamp,
    ) -> Option<Timestamp> {
        let decision = self.advance(schedule, zone, CatchUp::Never, until);
        decision.missed.map(|missed| missed.first).or(decision.run)
    }

    /// Whether the cursor follows this schedule, and has not yet reached `time`.
    pub fn is_before(&self, schedule: &Schedule, time: Timestamp) -> bool {
        self.schedule == Some(schedule.identity()) && self.at < time
    }

    /// Starts following a new schedule. It does nothing if that would run or miss a slot, since
    /// only a claim writes the runs for those.
    pub fn start(&mut self, schedule: &Schedule, zone: &TimeZone, now: Timestamp) {
        let mut moved = self.clone();
        if self.schedule != Some(schedule.identity())
            && moved.advance(schedule, zone, CatchUp::Never, now) == Decision::default()
        {
            *self = moved;
        }
    }

    /// Returns the next slot without moving the cursor. The result is in the past if a slot is due.
    pub fn peek(&self, schedule: &Schedule, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        if self.schedule == Some(schedule.identity())
            && self.zone == time::zone_identity(zone)
            && self.at <= now
        {
            return self.next;
        }
        let mut moved = self.clone();
        moved
            .advance(schedule, zone, CatchUp::Always, now)
            .run
            .or(moved.next)
    }

    /// Accounts for every slot up to `now`. The caller stores the cursor and the decision in one
    /// transaction.
    pub fn advance(
        &mut self,
        schedule: &Schedule,
        zone: &TimeZone,
        mut catch_up: CatchUp,
        now: Timestamp,
    ) -> Decision {
        let mut decision = Decision::default();
        let mut owed = None;
        // The slots that are still due after a change of zone.
        let mut left_over = None;
        let mut is_moved = false;
        // A `once:` fires once, whatever becomes of the clock or the zone.
        if self.schedule == Some(schedule.identity())
            && matches!(schedule.rule, Rule::Once(_))
            && self.next.is_none()
        {
            return decision;
        }
        if self.schedule != Some(schedule.identity()) {
            self.schedule = Some(schedule.identity());
            self.anchor = now;
            self.at = now;
            self.resumes_at = None;
            // A `once:` whose time passed before it was first seen may have run on another machine,
            // so it is not caught up.
            owed = schedule.once(zone);
            catch_up = CatchUp::Never;
        } else if let Some(next) = self.next_in_new_zone(schedule, zone) {
            // The routine goes on from the same local time, so each day has its slots once. A slot
            // that now lies before the routine was first seen is not due.
            let from_there = Self {
                at: (next - MILLISECOND).max(self.anchor),
                anchor: self.anchor,
                ..Self::default()
            };
            left_over = from_there.due(schedule, zone, now);
            is_moved = true;
            self.resumes_at = Some(next);
            self.at = now;
        } else if self.zone != time::zone_identity(zone) && !matches!(schedule.rule, Rule::Every(_))
        {
            // Past slots are computed in the old zone, since using the new zone would invent some.
            owed = self
                .next
                .filter(|slot| *slot <= now)
                .or_else(|| schedule.once(zone));
            if let (Rule::Cron(_), Ok(old)) = (&schedule.rule, TimeZone::get(&self.zone)) {
                left_over = self.due(schedule, &old, now);
            }
            self.at = now;
        } else if self.at.duration_since(now) > MISSED_AFTER {
            decision.set_back = Some(self.at.duration_since(now));
            self.resumes_at = None;
            self.at = now;
        }
        self.zone = time::zone_identity(zone);

        let due = match owed.filter(|slot| *slot <= now && !self.is_spent(*slot)) {
            _ if is_moved => left_over,
            Some(_) if left_over.is_some() => left_over,
            Some(slot) => Some(Due {
                first: slot,
                count: 1,
                latest: slot,
            }),
            None => self.due(schedule, zone, now),
        };
        if let Some(Due {
            first,
            mut count,
            latest,
        }) = due
        {
            let at_least = count >= MAX_COUNTED && matches!(schedule.rule, Rule::Cron(_));
            if catch_up.allows(now.duration_since(latest)) && !self.is_spent(latest) {
                self.spend(latest, schedule, zone);
                decision.run = Some(latest);
                count -= 1;
            }
            decision.missed = (count > 0).then_some(Missed {
                count,
                at_least,
                first,
            });
        }
        self.at = self.at.max(now);
        let is_over = matches!(schedule.rule, Rule::Once(_))
            && (decision.run.is_some() || decision.missed.is_some());
        self.next = if !is_over {
            self.next_open(schedule, zone, self.at)
        } else {
            None
        };
        self.next_local = None;
        if schedule.has_fixed_times() {
            self.next_local = self.next.map(|next| zone.to_datetime(next));
        }
        self.resumes_at.take_if(|at| *at <= now);
        decision
    }

    /// Returns the next slot's local date and time as an instant in `zone`. Returns `None` unless
    /// the zone has changed and the schedule has fixed times of day. A schedule such as `*/5` just
    /// follows the clock.
    fn next_in_new_zone(&self, schedule: &Schedule, zone: &TimeZone) -> Option<Timestamp> {
        if self.zone == time::zone_identity(zone) || !schedule.has_fixed_times() {
            return None;
        }
        // Store format 2 kept only the instant.
        let from_instant = || Some(TimeZone::get(&self.zone).ok()?.to_datetime(self.next?));
        let local = self.next_local.or_else(from_instant)?;
        zone.to_ambiguous_timestamp(local).earlier().ok()
    }

    fn due(&self, schedule: &Schedule, zone: &TimeZone, now: Timestamp) -> Option<Due> {
        let open_after = |after| {
            self.next_open(schedule, zone, after)
                .filter(|slot| *slot <= now)
        };
        let first = open_after(self.at)?;
        let mut count = 0;
        let mut slot = Some(first);
        while let Some(mut at) = slot {
            count += 1;
            if let Rule::Every(interval) = schedule.rule {
                let end = self
                    .spent
                    .iter()
                    .map(|spent| spent.first - MILLISECOND)
                    .filter(|end| *end >= at)
                    .fold(now, Timestamp::min);
                count += (end.duration_since(at).as_millis() / interval.as_millis()) as u64;
                at = end;
            } else if count == MAX_COUNTED {
                break;
            }
            slot = open_after(at);
        }
        // Find the latest slot by looking back over a doubling window, since schedules can only
        // search forward.
        let next = |after| {
            schedule
                .next(after, self.anchor, zone)
                .filter(|slot| *slot <= now)
        };
        let windows = std::iter::successors(Some(SECOND), |window| window.checked_mul(2));
        let recent = windows
            .take_while(|window| *window < now.duration_since(first))
            .find_map(|window| next(now - window));
        let latest = std::iter::successors(recent.or(Some(first)), |slot| next(*slot)).last()?;
        Some(Due {
            first,
            count,
            latest,
        })
    }

    fn next_open(
        &self,
        schedule: &Schedule,
        zone: &TimeZone,
        mut after: Timestamp,
    ) -> Option<Timestamp> {
        if let Some(resumes_at) = self.resumes_at {
            after = after.max(resumes_at - MILLISECOND);
        }
        loop {
            let slot = schedule.next(after, self.anchor, zone)?;
            match self.span_of(slot) {
                Some(spent) => after = spent.last,
                None => return Some(slot),
            }
        }
    }

    fn span_of(&self, slot: Timestamp) -> Option<&Spent> {
        self.spent
            .iter()
            .find(|spent| (spent.first..=spent.last).contains(&slot))
    }

    fn is_spent(&self, slot: Timestamp) -> bool {
        self.span_of(slot).is_some()
    }

    fn spend(&mut self, slot: Timestamp, schedule: &Schedule, zone: &TimeZone) {
        let place = self.spent.partition_point(|spent| spent.first < slot);
        let follows = |last| {
            slot.duration_since(last) <= HOUR
                || schedule.next(last, self.anchor, zone) == Some(slot)
        };
        match place.checked_sub(1) {
            Some(before) if follows(self.spent[before].last) => self.spent[before].last = slot,
            _ => self.spent.insert(
                place,
                Spent {
                    first: slot,
                    last: slot,
                },
            ),
        }
        let gap_before = |place: &usize| {
            self.spent[*place]
                .first
                .duration_since(self.spent[place - 1].last)
        };
        if self.spent.len() > MAX_SPANS
            && let Some(closest) = (1..self.spent.len()).min_by_key(gap_before)
        {
            self.spent[closest - 1].last = self.spent.remove(closest).last;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Advances a cursor to each time in its zone. Returns the slots that ran, and how many were
    /// missed.
    fn travel(schedule: &str, stops: &[(&str, &str)]) -> (Vec<String>, u64) {
        let schedule = Schedule::parse(schedule).unwrap();
        let mut cursor = Cursor::default();
        let mut ran = Vec::new();
        let mut missed = 0;
        for (zone, time) in stops {
            let zone = TimeZone::get(zone).unwrap();
            let now = format!("2027-01-{time}:00Z").parse().unwrap();
            let decision = cursor.advance(&schedule, &zone, CatchUp::Always, now);
            ran.extend(
                decision
                    .run
                    .map(|slot| slot.strftime("%dT%H:%M").to_string()),
            );
            missed += decision.missed.map_or(0, |missed| missed.count);
        }
        (ran, missed)
    }

    #[test]
    fn a_day_has_its_slot_once_whichever_way_the_zone_moves() {
        const EAST: &str = "Europe/Madrid";
        const WEST: &str = "America/New_York";
        for (schedule, stops, ran, missed) in [
            (
                "0 9 * * *",
                &[
                    (EAST, "11T07:00"),
                    (EAST, "11T08:00"),
                    (WEST, "11T13:00"),
                    (WEST, "11T14:00"),
                    (WEST, "12T14:00"),
                ][..],
                &["11T08:00", "12T14:00"][..],
                0,
            ),
            // The machine travels west, and sleeps through the old zone's slot.
            (
                "0 9 * * *",
                &[(EAST, "11T07:00"), (WEST, "11T13:00"), (WEST, "11T14:00")],
                &["11T14:00"],
                0,
            ),
            (
                "0 9 * * *",
                &[(WEST, "11T02:00"), (EAST, "11T10:00"), (EAST, "12T08:00")],
                &["11T08:00", "12T08:00"],
                0,
            ),
            (
                "0 9 * * *",
                &[
                    (EAST, "11T07:00"),
                    (EAST, "11T08:00"),
                    (WEST, "11T13:00"),
                    (EAST, "11T20:00"),
                    (EAST, "12T08:00"),
                ],
                &["11T08:00", "12T08:00"],
                0,
            ),
            // Noon in the east is earlier than the slot that has just run, and runs all the same.
            (
                "0 9,12 * * *",
                &[(WEST, "11T10:00"), (WEST, "11T14:00"), (EAST, "11T15:00")],
                &["11T14:00", "11T11:00"],
                0,
            ),
            // A schedule with no fixed time of day follows the clock.
            (
                "0 * * * *",
                &[
                    (EAST, "11T07:30"),
                    (EAST, "11T08:00"),
                    (WEST, "11T08:30"),
                    (WEST, "11T09:00"),
                ],
                &["11T08:00", "11T09:00"],
                0,
            ),
        ] {
            let found = travel(schedule, stops);
            assert!(
                found.0 == ran && found.1 == missed,
                "{schedule} {stops:?}: {found:?}"
            );
        }
    }

    #[test]
    fn by_default_a_missed_slot_gives_way_in_the_last_tenth_of_its_gap() {
        let slot = Timestamp::UNIX_EPOCH;
        for (schedule, catch_up, minutes_late, gives_way) in [
            ("every:100m", CatchUp::default(), 90, false),
            ("every:100m", CatchUp::default(), 91, true),
            ("every:100m", CatchUp::Always, 99, false),
            ("@daily", CatchUp::default(), 23 * 60, true),
            ("once:1970-01-01T00:00Z", CatchUp::default(), 99, false),
        ] {
            let schedule = Schedule::parse(schedule).unwrap();
            let now = slot + MINUTE * minutes_late;
            assert_eq!(
                catch_up.gives_way(&schedule, &TimeZone::UTC, slot, now),
                gives_way,
                "{} {minutes_late}",
                schedule.text
            );
        }
    }
}
