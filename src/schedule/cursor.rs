//! What is due, given how far a routine has come. One policy for start, wake and tick.

use super::{Rule, Schedule};
use crate::sys::clock;
use crate::sys::clock::{HOUR, MINUTE, Millis, SECOND};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

pub const MISSED_AFTER: Millis = MINUTE;
/// Cron slots are counted one by one, so the count of a long absence stops here.
const MAX_COUNTED: u64 = 50_000;
const MAX_SPANS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CatchUp {
    #[default]
    Always,
    Within(Millis),
    Never,
}

impl CatchUp {
    /// Whether a slot of this age is still run.
    pub fn allows(self, age: Millis) -> bool {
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
    pub anchor: Millis,
    /// Every slot up to here is accounted for.
    at: Millis,
    pub next: Option<Millis>,
    /// Spans of time in which slots were claimed. They outlive edits and pruning, and they let the cursor follow a
    /// clock that comes back from the far future without opening a claimed slot again.
    spent: Vec<(Millis, Millis)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub run: Option<Millis>,
    pub missed: Option<Missed>,
    /// How far the clock is behind the cursor.
    pub set_back: Option<Millis>,
}

#[derive(Debug, PartialEq)]
pub struct Missed {
    pub count: u64,
    pub at_least: bool,
    pub first: Millis,
}

impl Cursor {
    pub fn rest(&mut self) {
        (self.schedule, self.next) = (None, None);
    }

    /// Takes up a schedule that is new to it. It passes no slot: that is left to a claim, which writes the rows.
    pub fn start(&mut self, schedule: &Schedule, zone: &TimeZone, now: Millis) {
        let mut moved = self.clone();
        if self.schedule != Some(schedule.identity())
            && moved.advance(schedule, zone, CatchUp::Never, now) == Decision::default()
        {
            *self = moved;
        }
    }

    /// The next slot, without moving. It lies in the past when one is due.
    pub fn peek(&self, schedule: &Schedule, zone: &TimeZone, now: Millis) -> Option<Millis> {
        if self.schedule == Some(schedule.identity())
            && self.zone == clock::zone_name(zone)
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

    /// Accounts for every slot up to `now`. The caller stores the cursor and the decision in one transaction.
    pub fn advance(
        &mut self,
        schedule: &Schedule,
        zone: &TimeZone,
        mut catch_up: CatchUp,
        now: Millis,
    ) -> Decision {
        let mut decision = Decision::default();
        let mut owed = None;
        // A `once:` fires once, whatever becomes of the clock or the zone.
        if self.schedule == Some(schedule.identity())
            && matches!(schedule.rule, Rule::Once(_))
            && self.next.is_none()
        {
            return decision;
        }
        if self.schedule != Some(schedule.identity()) {
            (self.schedule, self.anchor, self.at) = (Some(schedule.identity()), now, now);
            // A `once:` that was over before anyone saw it may well have run on another machine.
            (owed, catch_up) = (schedule.once(zone), CatchUp::Never);
        } else if self.zone != clock::zone_name(zone) && !matches!(schedule.rule, Rule::Every(_)) {
            // The past keeps the old zone's slots: reading it in the new zone would invent some.
            owed = self
                .next
                .filter(|slot| *slot <= now)
                .or_else(|| schedule.once(zone));
            self.at = now;
        } else if self.at - now > MISSED_AFTER {
            decision.set_back = Some(self.at - now);
            self.at = now;
        }
        clock::zone_name(zone).clone_into(&mut self.zone);

        let (first, mut count, latest) =
            match owed.filter(|slot| *slot <= now && !self.is_spent(*slot)) {
                Some(slot) => (slot, 1, slot),
                None => self.due(schedule, zone, now).unwrap_or((0, 0, 0)),
            };
        let at_least = count >= MAX_COUNTED && matches!(schedule.rule, Rule::Cron(_));
        if count > 0 && catch_up.allows(now - latest) && !self.is_spent(latest) {
            self.spend(latest, schedule, zone);
            decision.run = Some(latest);
            count -= 1;
        }
        decision.missed = (count > 0).then_some(Missed {
            count,
            at_least,
            first,
        });
        self.at = self.at.max(now);
        let is_over = matches!(schedule.rule, Rule::Once(_))
            && decision
                != Decision {
                    set_back: decision.set_back,
                    ..Decision::default()
                };
        self.next = self.next_open(schedule, zone, self.at).filter(|_| !is_over);
        decision
    }

    /// The first open slot up to `now`, the number of open ones, and the schedule's latest slot, open or not.
    fn due(
        &self,
        schedule: &Schedule,
        zone: &TimeZone,
        now: Millis,
    ) -> Option<(Millis, u64, Millis)> {
        let open_after = |after| {
            self.next_open(schedule, zone, after)
                .filter(|slot| *slot <= now)
        };
        let first = open_after(self.at)?;
        let (mut count, mut slot) = (0, Some(first));
        while let Some(mut at) = slot {
            count += 1;
            if let Rule::Every(interval) = schedule.rule {
                let end = self
                    .spent
                    .iter()
                    .map(|(start, _)| start - 1)
                    .filter(|end| *end >= at)
                    .fold(now, Millis::min);
                count += ((end - at) / interval) as u64;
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
            .take_while(|window| now - window > first)
            .find_map(|window| next(now - window));
        let latest = std::iter::successors(recent.or(Some(first)), |slot| next(*slot)).last()?;
        Some((first, count, latest))
    }

    fn next_open(&self, schedule: &Schedule, zone: &TimeZone, mut after: Millis) -> Option<Millis> {
        loop {
            let slot = schedule.next(after, self.anchor, zone)?;
            match self
                .spent
                .iter()
                .find(|(start, end)| (*start..=*end).contains(&slot))
            {
                Some((_, end)) => after = *end,
                None => return Some(slot),
            }
        }
    }

    fn is_spent(&self, slot: Millis) -> bool {
        self.spent
            .iter()
            .any(|(start, end)| (*start..=*end).contains(&slot))
    }

    fn spend(&mut self, slot: Millis, schedule: &Schedule, zone: &TimeZone) {
        let place = self.spent.partition_point(|(start, _)| *start < slot);
        let follows =
            |end: Millis| slot - end <= HOUR || schedule.next(end, self.anchor, zone) == Some(slot);
        match place.checked_sub(1) {
            Some(before) if follows(self.spent[before].1) => self.spent[before].1 = slot,
            _ => self.spent.insert(place, (slot, slot)),
        }
        if self.spent.len() > MAX_SPANS
            && let Some(closest) =
                (1..self.spent.len()).min_by_key(|i| self.spent[*i].0 - self.spent[i - 1].1)
        {
            self.spent[closest - 1].1 = self.spent.remove(closest).1;
        }
    }
}
