//! What a routine remembers between runs, as one JSON value in the store. Most of it serves to
//! detect problems, such as the time of the last success and the counts of consecutive failures.

use super::problem::{Fact, ProblemKind, Subject};
use super::{Pause, Run, RunId};
use crate::routine::Timing;
use crate::text::time;
use jiff::fmt::serde::timestamp::millisecond;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How many pings must fail in a row to open a problem. A single lost ping proves nothing.
const FAILED_PINGS: u32 = 2;
/// How many runs in a row must fail to read a feed to open a problem. A brief outage needs nobody.
const FAILED_LISTINGS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// When a run last ended `ok`, or found nothing to do.
    #[serde(with = "millisecond::optional", skip_serializing_if = "is_default")]
    pub last_ok_at: Option<Timestamp>,
    /// When the routine was first seen to be active, or a person dismissed its missed deadline.
    #[serde(skip_serializing_if = "is_default")]
    pub first_seen: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_off: bool,
    /// When the routine last went from disabled to enabled.
    #[serde(skip_serializing_if = "is_default")]
    pub switched_on_at: Option<Timestamp>,
    /// How many slots in a row were skipped for overlap.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "skipped_slots")]
    pub overlap_skips: u32,
    /// Why apx stopped the routine, while it is stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub stop_cause: Option<String>,
    /// An alert has been queued for the routine, and no recovery since.
    #[serde(skip_serializing_if = "is_default")]
    pub has_alerted: bool,
    /// A pending recovery: the routine's last fault has closed, and no notice is queued for that
    /// yet.
    #[serde(skip_serializing_if = "is_default")]
    pub recovery: Option<Recovery>,
    /// When a person was last alerted to a waiting draft. Cleared when they answer one.
    #[serde(skip_serializing_if = "is_default")]
    pub asked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub ping: PingRecord,
    #[serde(skip_serializing_if = "is_default")]
    pub failing_sources: Vec<FailingSource>,
    /// The routine's file last had `runs_on`, so another machine may have run any slot up to now.
    #[serde(skip_serializing_if = "is_default")]
    pub was_shared: bool,
    /// The routine's name before a rename, while the shared state under that name still has its
    /// enabled switch and its pause.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "former_book")]
    pub former_shared_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    /// The run that went well, if one did.
    pub run: Option<RunId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PingRecord {
    /// The number of consecutive failures, capped at `FAILED_PINGS`.
    failures: u32,
    cause: String,
}

/// A feed that could not be read, while others of the same step could.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailingSource {
    pub name: String,
    /// The last run and step that could not read the feed.
    pub reader: SourceReader,
    /// How many runs in a row could not read the feed.
    failures: u32,
}

/// A step that reads feeds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceReader {
    pub run: RunId,
    pub step: String,
    /// The run's value of `for_each`, since each value may have its own feeds.
    pub value: Option<String>,
}

/// Lets serde skip default fields. Most are, and `Health` is read and written for every run.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl PingRecord {
    pub fn after(&self, result: Result<(), String>) -> Self {
        match result {
            Ok(()) => Self::default(),
            Err(cause) => Self {
                failures: FAILED_PINGS.min(self.failures + 1),
                cause,
            },
        }
    }

    /// Returns the fact for the ping's problem. `None` after a single failure, which proves
    /// nothing.
    pub fn fact(&self) -> Option<Fact> {
        match self.failures {
            0 => Some(Fact::Fixed(Subject::Ping)),
            FAILED_PINGS.. => {
                let cause = format!("its ping keeps failing: {}", self.cause);
                Some(Fact::found(ProblemKind::Ping, Subject::Ping, cause))
            }
            _ => None,
        }
    }
}

impl Health {
    pub fn note_activity(&mut self, is_active: bool, now: Timestamp) {
        if is_active {
            self.first_seen.get_or_insert(now);
        }
        if is_active && self.is_off {
            self.switched_on_at = Some(now);
        }
        self.is_off = !is_active;
    }

    /// When `expect_ok_within` runs out. The count restarts after a pause or after being disabled.
    pub fn deadline(&self, timing: &Timing, pause: Pause) -> Option<Timestamp> {
        let starts = [
            self.last_ok_at,
            self.first_seen,
            self.switched_on_at,
            pause.end(),
        ];
        if pause.is_active() || self.is_off {
            return None;
        }
        let start = starts.into_iter().flatten().max()?;
        start.checked_add(timing.expect_ok_within?).ok()
    }

    /// Returns a fact if the routine is overdue. The deadline may have passed while the machine
    /// slept, so a run that was queued after it gets to finish first.
    pub fn overdue(
        &self,
        timing: &Timing,
        pause: Pause,
        unfinished: &[Run],
        now: Timestamp,
    ) -> Option<Fact> {
        let deadline = self.deadline(timing, pause)?;
        let catches_up = |run: &Run| run.created_at >= deadline && run.status().is_active();
        if now < deadline || unfinished.iter().any(catches_up) {
            return None;
        }
        let cause = self.overdue_words(timing.expect_ok_within?);
        Some(Fact::found(ProblemKind::Overdue, Subject::Deadline, cause))
    }

    fn overdue_words(&self, limit: SignedDuration) -> String {
        let last = match self.last_ok_at {
            Some(at) => format!("the last did at {}", at.strftime("%Y-%m-%d %H:%M UTC")),
            None => "none has yet".into(),
        };
        format!(
            "no run has gone well within {} (expect_ok_within); {last}",
            time::span(limit)
        )
    }

    /// Records whether a feed could be read, and returns any resulting fact. `failure` is the
    /// error.
    pub fn note_source(
        &mut self,
        name: &str,
        reader: &SourceReader,
        failure: Option<&str>,
    ) -> Option<Fact> {
        let subject = Subject::Source(name.into());
        let sources = &mut self.failing_sources;
        let place = sources.iter().position(|source| source.name == name);
        let earlier = place.map(|place| sources.remove(place));
        let Some(failure) = failure else {
            return earlier.map(|_| Fact::Fixed(subject));
        };
        let failures = match earlier {
            Some(earlier) if earlier.reader.run == reader.run => earlier.failures,
            Some(earlier) => earlier.failures + 1,
            None => 1,
        };
        sources.push(FailingSource {
            name: name.into(),
            reader: reader.clone(),
            failures,
        });
        let cause = format!("{name} could not be read {failures} times in a row: {failure}");
        (failures >= FAILED_LISTINGS).then(|| Fact::found(ProblemKind::Source, subject, cause))
    }

    /// Forgets the feeds that this step failed on earlier and did not try in this run. The step has
    /// just succeeded, so it no longer uses them.
    pub fn forget_dropped_sources(&mut self, reader: &SourceReader) -> Vec<Fact> {
        let is_dropped = |source: &mut FailingSource| {
            let last = &source.reader;
            last.run != reader.run && last.step == reader.step && last.value == reader.value
        };
        self.failing_sources
            .extract_if(.., is_dropped)
            .map(|source| Fact::Lapsed(Subject::Source(source.name)))
            .collect()
    }
}
