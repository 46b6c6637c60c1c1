//! What becomes of a run whose runner has gone away.

use super::classify::cut_off;
use super::endings::cancel_resting;
use super::outbox::{lost_parts, unsent_part};
use super::resolve::agent_to_resolve;
use super::{Change, Doubt, Effect, Ending, Event, Outcome, Record, RunState, Transition};
use crate::text::blob::Blob;
use crate::text::time::MINUTE;
use jiff::{SignedDuration, Timestamp};

/// After this many crashes a run is ended here, since even the planner's giving up keeps failing.
const MAX_CRASHES: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Departure {
    /// The runner was told to stop.
    Shutdown,
    /// The runner died, and whoever noticed that resumes the run at once.
    CrashThenResumed,
    /// The runner died, and there may be no daemon to resume the run.
    Crash,
}

/// What the attempt that was running has left behind.
#[derive(Clone, Debug, Default)]
pub struct Remains {
    pub has_processes: bool,
    /// As much of the step's stdout as had reached the disk.
    pub output: Option<Blob>,
}

/// Closes the attempt that was running, and leaves the run for a daemon to resume.
pub fn abandon(
    record: &Record,
    departure: Departure,
    remains: Remains,
    now: Timestamp,
) -> Vec<Change> {
    let run = &record.run;
    let mut journal = record.journal.clone();
    let mut changes = Vec::new();
    if let Some(attempt) = record.journal.running() {
        // The outbox shows whether a bare send had a request under way.
        let is_accounted_for = attempt.data.intent.only_sends
            && !remains.has_processes
            && lost_parts(&record.parts, attempt.seq).next().is_none();
        let effect = if is_accounted_for {
            Effect::None
        } else {
            record.journal.effect_of(attempt)
        };
        let outcome = Outcome {
            output: remains.output,
            left_messages: unsent_part(&record.parts, attempt.seq).is_some(),
            ..Outcome::new(cut_off(effect), now)
        };
        journal.complete(attempt.seq, outcome.clone());
        changes.push(Change::Complete {
            attempt: attempt.seq,
            outcome,
        });
        if remains.has_processes {
            changes.push(Change::SetOrphanedStep(Some(attempt.seq)));
        }
    }
    // A send is resumed however often it is cut off, so only its first crash is counted.
    let is_in_a_send = record
        .journal
        .running()
        .is_some_and(|attempt| attempt.data.intent.only_sends);
    let crashed = departure != Departure::Shutdown && !(is_in_a_send && run.crashes > 0);
    let in_effect = journal
        .in_doubt()
        .map(|attempt| (Doubt::about(attempt), attempt.data.failure().text));
    if run.is_cancel_requested() {
        let cause = in_effect.as_ref().map(|(_, cause)| &**cause);
        changes.extend(cancel_resting(&journal, cause, None));
    } else if crashed && run.crashes >= MAX_CRASHES {
        let ending = match in_effect {
            Some((doubt, cause)) => Ending::Unknown { cause, doubt },
            None => Ending::Failed(
                String::from("apx could not carry this run to its end; see `apx log`").into(),
            ),
        };
        changes.extend(journal.end_run(ending, None));
    } else {
        let in_effect = if departure != Departure::CrashThenResumed {
            in_effect
        } else {
            None
        };
        changes.push(Change::Transition(Transition::Interrupt {
            crashed,
            in_effect,
        }));
    }
    changes
}

/// Ends a run that was unfinished in a restored backup: as `unknown`, or as cancelled for a notice.
/// The home that the backup came from may have continued it.
pub fn restored(record: &Record, now: Timestamp) -> Vec<Change> {
    let Record { run, journal, .. } = record;
    let mut changes = vec![Change::SetOrphanedStep(None)];
    if let Some(attempt) = journal.running() {
        let outcome = Outcome::new(cut_off(journal.effect_of(attempt)), now);
        changes.push(Change::Complete {
            attempt: attempt.seq,
            outcome,
        });
    }
    let cause = String::from(
        "it was not finished when the backup was taken, and may have been finished since",
    );
    let ending = if run.is_notice() {
        Ending::Cancelled { cause, doubt: None }
    } else {
        Ending::Unknown {
            cause,
            doubt: Doubt {
                attempt: journal.last_seq() + 1,
                given: None,
            },
        }
    };
    changes.push(Change::Append(Event::Restored));
    changes.extend(journal.withdraw_question("was open when the backup was taken"));
    changes.push(Change::Transition(Transition::end(ending)));
    changes
}

/// Puts in doubt a run that a restored backup holds as failed or `unknown`, with its problem open.
/// The original home may have continued it, so continuing it here could deliver twice.
pub fn restored_failure(record: &Record) -> Vec<Change> {
    let Record { run, journal, .. } = record;
    let is_asked_already = run
        .doubt()
        .is_some_and(|doubt| Some(doubt.attempt) == journal.last_restore());
    // A shared run needs no such doubt, since it asks the cluster for a permit before it continues.
    let is_left_alone = is_asked_already || run.is_notice() || run.cluster_run.is_some();
    if is_left_alone || run.ending().is_none() || !run.status().is_failure() {
        return Vec::new();
    }
    let restore = Transition::Restore {
        cause: format!(
            "it had stopped when the backup was taken ({}), and may have been finished since",
            run.cause().unwrap_or_default()
        ),
        doubt: Doubt {
            attempt: journal.last_seq() + 1,
            given: None,
        },
        // A step in doubt, or an agent that wrote, must be resolved separately before any retry.
        then_retry: run.doubt().is_none() && agent_to_resolve(record).is_none(),
    };
    vec![Change::Append(Event::Restored), Change::Transition(restore)]
}

/// Moves the end of a delay back with the clock, which has just gone from `before` to `now`.
pub fn follow_the_clock_back(record: &Record, before: Timestamp, now: Timestamp) -> Vec<Change> {
    let RunState::Delayed { until, .. } = &record.run.state else {
        return Vec::new();
    };
    // A delay that began after the jump already uses the new clock.
    let began = record.journal.last_activity().unwrap_or(before);
    if now.duration_since(began).abs() < MINUTE / 4 {
        return Vec::new();
    }
    let until = now + until.duration_since(before).max(SignedDuration::ZERO);
    let reason = "the clock was set back, so it rests for what was left of its delay".into();
    vec![
        Change::Append(Event::RestsUntil(until)),
        Change::Transition(Transition::Delay { until, reason }),
    ]
}
