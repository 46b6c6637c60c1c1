//! What is due, given how far a routine has come. One policy for start, wake and tick.

use super::{Rule, Schedule};
use crate::text::time::{self, HOUR, MILLISECOND, MINUTE, SECOND};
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
    #[default]
    Always,
    Within(SignedDuration),
    Never,
}

impl CatchUp {
    /// Whether a slot of this age is still run.
    pub fn allows(self, age: SignedDuration) -> bool {
        match self {
            Self::Always => true,
            Self::Within(limit) => age < limit.max(MISSED_AFTER),
            Self::Never => age < MISSED_AFTER,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// `None` while the routine is not scheduled, so that it owes nothing for that time.
    schedule: Option<String>,
    zone: String,
    #[serde(with = "millisecond::required")]
    pub anchor: Timestamp,
    /// Every slot up to here is accounted for.
    #[serde(with = "millisecond::required")]
    at: Timestamp,
    #[serde(with = "millisecond::optional")]
    pub next: Option<Timestamp>,
    /// Spans of time in which slots were claimed. They outlive edits and pruning, and they let the
    /// cursor follow a clock that comes back from the far future without opening a claimed slot
    /// again.
    spent: Vec<Spent>,
}

/// From one claimed slot to another, with both ends.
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

/// The slots that have passed and that no span covers.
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
    /// One that has come to `mark`, and is the same on every machine: an `every:` grid passes
    /// through the Unix epoch.
    pub fn shared(schedule: &Schedule, zone: &TimeZone, mark: Timestamp) -> Self {
        Self {
            schedule: Some(schedule.identity()),
            zone: time::zone_identity(zone),
            anchor: Timestamp::UNIX_EPOCH,
            at: mark,
            next: schedule.next(mark, Timestamp::UNIX_EPOCH, zone),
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

    /// Passes the slots up to `until` as if the schedule had none. Gives the first of them.
    pub fn pass(
        &mut self,
        schedule: &Schedule,
        zone: &TimeZone,
        until: Timestamp,
    ) -> Option<Timestamp> {
        let decision = self.advance(schedule, zone, CatchUp::Never, until);
        decision.missed.map(|missed| missed.first).or(decision.run)
    }

    /// Whether it follows this schedule, and has not yet come to `time`.
    pub fn is_before(&self, schedule: &Schedule, time: Timestamp) -> bool {
        self.schedule == Some(schedule.identity()) && self.at < time
    }

    /// Takes up a schedule that is new to it. It passes no slot: that is left to a claim, which
    /// writes the rows.
    pub fn start(&mut self, schedule: &Schedule, zone: &TimeZone, now: Timestamp) {
        let mut moved = self.clone();
        if self.schedule != Some(schedule.identity())
            && moved.advance(schedule, zone, CatchUp::Never, now) == Decision::default()
        {
            *self = moved;
        }
    }

    /// The next slot, without moving. It lies in the past when one is due.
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
        let mut in_old_zone = None;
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
            // A `once:` that was over before anyone saw it may well have run on another machine.
            owed = schedule.once(zone);
            catch_up = CatchUp::Never;
        } else if self.zone != time::zone_identity(zone) && !matches!(schedule.rule, Rule::Every(_))
        {
            // The past keeps the old zone's slots: reading it in the new zone would invent some.
            owed = self
                .next
                .filter(|slot| *slot <= now)
                .or_else(|| schedule.once(zone));
            if let (Rule::Cron(_), Ok(old)) = (&schedule.rule, TimeZone::get(&self.zone)) {
                in_old_zone = self.due(schedule, &old, now);
            }
            self.at = now;
        } else if self.at.duration_since(now) > MISSED_AFTER {
            decision.set_back = Some(self.at.duration_since(now));
            self.at = now;
        }
        self.zone = time::zone_identity(zone);

        let due = match owed.filter(|slot| *slot <= now && !self.is_spent(*slot)) {
            Some(_) if in_old_zone.is_some() => in_old_zone,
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
        self.next = self.next_open(schedule, zone, self.at).filter(|_| !is_over);
        decision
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
        // Looks back over a growing window, as schedules only search forward.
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
