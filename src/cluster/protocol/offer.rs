//! Slots. Every machine computes and offers them, and the shared state takes each only once.

use super::{
    AlertCause, Closure, ClusterAnswer, Denial, DueSlots, Fit, Member, Offer, Passed, RoutineName,
    SharedPhase, SharedState, Terms,
};
use crate::pipeline::{Pause, Trigger};
use crate::routine::{Overlap, Timing};
use crate::schedule::{self, Cursor, MISSED_AFTER};
use crate::text::time::MINUTE;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;

/// An offer further in the future than this is refused. Otherwise one wrong clock would move the
/// mark past slots that have not come.
const MAX_AHEAD: SignedDuration = MINUTE;
const MAX_MEMBERS: usize = 64;

/// Returns the slots to offer, given `SharedState::mark`, or `None` if no slot has passed since.
pub fn due_since(
    name: &RoutineName,
    timing: &Timing,
    mark: Timestamp,
    now: Timestamp,
) -> Option<DueSlots> {
    if now <= mark {
        return None;
    }
    let zone = timing.zone(&TimeZone::UTC).clone();
    let mut cursor = Cursor::shared(&timing.schedule, &zone, mark);
    let decision = cursor.advance(&timing.schedule, &zone, timing.catch_up, now);
    let passed = decision.missed.map(|missed| Passed {
        first: missed.first,
        count: missed.count,
    });
    let jitter = |slot| schedule::jitter(&name.project, &name.routine, slot, timing.jitter);
    (decision.run.is_some() || passed.is_some()).then(|| DueSlots {
        after: mark,
        until: decision.run.unwrap_or(now),
        passed,
        slot: decision.run,
        jitter: decision.run.map(jitter).unwrap_or_default(),
    })
}

/// Finds another name under which another machine shares the same file, as when two checkouts are
/// in folders with different names. Both would run every slot. A name for which `is_here` is true
/// is this machine's own routine too, and so is no duplicate.
pub fn find_duplicate<'a>(
    shared_states: &'a BTreeMap<RoutineName, SharedState>,
    name: &RoutineName,
    digest: &str,
    is_another_that_is_up: impl Fn(&str) -> bool,
    is_here: impl Fn(&RoutineName) -> bool,
) -> Option<&'a RoutineName> {
    let has_the_file = |shared_state: &SharedState| {
        let mut members = shared_state.members.iter();
        members.any(|(node, member)| member.digest == digest && is_another_that_is_up(node))
    };
    let is_alike =
        |other: &RoutineName| (other.project == name.project) != (other.routine == name.routine);
    let mut duplicates = shared_states
        .iter()
        .filter(|(other, shared_state)| is_alike(other) && has_the_file(shared_state));
    duplicates
        .find(|(other, _)| !is_here(other))
        .map(|(other, _)| other)
}

impl SharedState {
    /// Returns the answer to an offer if the offer would change nothing. For each slot, all
    /// machines but the first get such an answer, which is not stored in Temporal's history.
    pub fn answer_if_idle(&self, offer: &Offer) -> Option<ClusterAnswer> {
        let member = self.members.get(&offer.node)?;
        if member.digest != offer.terms.digest || member.has_label != offer.has_label {
            return None;
        }
        let is_news = offer.due.as_ref().is_some_and(|due| due.after == self.mark)
            || offer.past.last_slot > Some(self.mark);
        match (member.fit, self.follows(&offer.terms)) {
            (Fit::OtherCalendar, false) => Some(ClusterAnswer::Denied(Denial::OtherCalendar)),
            (Fit::Good, true) if !is_news => Some(ClusterAnswer::Mark(self.mark)),
            _ => None,
        }
    }

    fn follows(&self, terms: &Terms) -> bool {
        self.terms
            .as_ref()
            .is_none_or(|own| own.calendar == terms.calendar)
    }

    pub(super) fn offer(&mut self, offer: Offer, now: Timestamp) -> Result<ClusterAnswer, Denial> {
        let Offer {
            node,
            has_label,
            terms,
            past,
            due,
        } = offer;
        // The first member starts afresh: slots from the time with no members are not caught up,
        // and the old calendar no longer applies.
        if self.members.is_empty() {
            self.mark = self.mark.max(now);
            self.adopt(terms.clone(), now);
            self.health.count_from(now);
        }
        self.mark = self.mark.max(past.last_slot.unwrap_or_default().min(now));
        if !self.members.contains_key(&node) && past.paused_until > self.pause(now).end() {
            self.paused_at = Some(now);
            self.paused_until = past.paused_until.filter(|until| *until < Timestamp::MAX);
        }
        let fit = match &due {
            // Only one calendar is accepted, or the slots of both would fire.
            _ if !self.follows(&terms) => Fit::OtherCalendar,
            Some(due) if due.until > now + MAX_AHEAD => Fit::ClockAhead,
            _ => Fit::Good,
        };
        let member = Member {
            digest: terms.digest.clone(),
            has_label,
            fit,
            switch: past.switch,
        };
        let has_new_file = self.enrol(node, member, now);
        match fit {
            Fit::OtherCalendar => return Err(Denial::OtherCalendar),
            Fit::ClockAhead => return Err(Denial::ClockAhead),
            Fit::Good => {}
        }
        let due = due.filter(|due| due.after == self.mark && due.until > self.mark);
        // A machine without the label sets the terms only if no machine has the label. Its file
        // could otherwise lock out the machines that can run the routine.
        let has_a_say = has_label || self.members.values().all(|member| !member.has_label);
        if has_a_say && (has_new_file || due.is_some()) {
            self.set_terms(terms, now);
        }
        if let Some(due) = due {
            self.take(&due, now);
        }
        Ok(ClusterAnswer::Mark(self.mark))
    }

    /// Adds or updates a member. Returns true if it is new, its file has changed, or its calendar
    /// was refused before.
    fn enrol(&mut self, node: String, member: Member, now: Timestamp) -> bool {
        if self.members.len() >= MAX_MEMBERS && !self.members.contains_key(&node) {
            self.members.pop_first();
        }
        let is_known = self
            .members
            .values()
            .any(|other| other.digest == member.digest);
        if member.fit == Fit::OtherCalendar && !is_known {
            self.queue_alert(AlertCause::NewCalendar, None, now);
        }
        let digest = member.digest.clone();
        let before = self.members.insert(node, member);
        before.is_none_or(|before| before.digest != digest || before.fit == Fit::OtherCalendar)
    }

    pub(super) fn withdraw(&mut self, node: &str) -> ClusterAnswer {
        let was_active = self.is_active();
        self.members.remove(node);
        if self.members.is_empty() {
            self.close_queued(Closure::Removed);
        }
        ClusterAnswer::Withdrawn { was_active }
    }

    /// Replaces the terms. Queued runs switch to the new file, as runs that have not begun do on a
    /// single machine.
    fn set_terms(&mut self, terms: Terms, now: Timestamp) {
        let was_active = self.is_active();
        let before = self.terms.replace(terms.clone());
        let is_new_calendar = before
            .as_ref()
            .is_none_or(|before| before.calendar != terms.calendar);
        // A `once:` whose time passed before it was shared may have run on some machine, so it is
        // recorded as missed and not run.
        if let Some(first) = terms
            .once
            .filter(|slot| is_new_calendar && *slot <= self.mark)
        {
            self.add_passed(Passed { first, count: 1 }, now);
            self.health.missed_at = Some(now);
        }
        let has_moved = before.is_some_and(|before| before.label != terms.label);
        for index in 0..self.runs.len() {
            if self.runs[index].phase == SharedPhase::Queued {
                self.runs[index].digest.clone_from(&terms.digest);
                if has_moved {
                    self.runs[index].task = self.new_task();
                }
            }
        }
        if was_active && !self.is_active() {
            self.close_queued(Closure::Disabled);
        }
        if !was_active {
            self.health.count_from(now);
        }
    }

    /// Puts these terms in force. A new calendar applies only from now on, since applying it to the
    /// past would invent slots.
    pub(super) fn adopt(&mut self, terms: Terms, now: Timestamp) {
        if !self.follows(&terms) {
            self.mark = self.mark.max(now);
            for member in self.members.values_mut() {
                let has_it = member.digest == terms.digest;
                member.fit = if has_it {
                    Fit::Good
                } else {
                    Fit::OtherCalendar
                };
            }
        }
        self.set_terms(terms, now);
    }

    /// Moves the mark past the time in which the routine was paused or off. Those slots are not
    /// caught up, and get no run.
    pub(super) fn pass_idle_slots(&mut self, now: Timestamp) {
        let until = match self.pause(now) {
            _ if !self.is_active() => now,
            Pause::Active { .. } => now,
            Pause::Over { at, .. } => at,
            Pause::Never => return,
        };
        self.mark = self.mark.max(until);
    }

    fn take(&mut self, due: &DueSlots, now: Timestamp) {
        self.mark = due.until;
        if !self.is_active() || self.pause(now).is_active() {
            return;
        }
        if let Some(passed) = due.passed {
            self.add_passed(passed, now);
        }
        let Some(slot) = due.slot else {
            self.health.missed_at = Some(now);
            return;
        };
        self.drop_untaken(now);
        let queues = self
            .terms
            .as_ref()
            .is_some_and(|terms| terms.overlap == Overlap::Queue);
        let is_skipped = self
            .runs
            .iter()
            .any(|run| run.phase == SharedPhase::Queued || (run.blocks_later_runs() && !queues));
        let run = self.add_run(slot_key(slot), Some(slot), now);
        run.due = slot + due.jitter;
        run.ready_at = run.due.max(now);
        if is_skipped {
            run.phase = SharedPhase::Closed(Closure::Overlap);
        }
    }

    fn add_passed(&mut self, passed: Passed, now: Timestamp) {
        let key = format!("passed-{}", slot_key(passed.first));
        let run = self.add_run(key, Some(passed.first), now);
        run.phase = SharedPhase::Closed(Closure::Passed {
            slots: passed.count,
        });
    }

    /// Closes the queued slots that no machine took in time, so that the new slot replaces them.
    /// Likewise, a single machine runs only the latest slot after a sleep.
    fn drop_untaken(&mut self, now: Timestamp) {
        for run in &mut self.runs {
            let is_slot = run.phase == SharedPhase::Queued && run.trigger == Trigger::Schedule;
            if is_slot && now.duration_since(run.ready_at) >= MISSED_AFTER {
                run.phase = SharedPhase::Closed(Closure::NotTaken);
                self.health.missed_at = Some(now);
            }
        }
    }
}

fn slot_key(slot: Timestamp) -> String {
    slot.as_millisecond().to_string()
}
