//! Which items a run takes, and what becomes of their keys.

use super::entry::Verdict;
pub use super::entry::{Claim, ClaimDetail};
use super::listing::Item;
use super::{
    Attempt, CauseKind, Effect, End, Ending, Entry, Event, Part, Record, Refusal, Role, RunId,
};
use crate::routine::ItemGrouping;
use crate::routine::items::Items;
use crate::text::blob::Blob;
use crate::text::mask::Mask;
use crate::text::string_enum;

/// A key that has failed this often is set aside.
pub const MAX_FAILURES: u32 = 3;
/// The rough limit, in bytes, of the items that one listing hands out. The rest wait.
pub const MAX_SHARE: usize = 8 << 20;

string_enum!(ItemStatus {
    /// The next run takes the item.
    New = "new",
    Claimed = "held",
    Done = "done",
    SetAside = "set_aside",
});

/// What a run's state means for its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Claimed,
    Done,
    Free,
    /// The keys are freed, and each counts one more failure.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyState {
    pub status: ItemStatus,
    pub failures: u32,
    /// The last run that claimed the key.
    pub run: Option<RunId>,
}

impl Claim {
    pub fn of(items: &[Item], kind: &Items, mask: &Mask) -> Self {
        let lines: String = items
            .iter()
            .map(|item| format!("{}\n", item.body))
            .collect();
        let key = match kind.sharing() {
            ItemGrouping::Each => items.first().map(|item| item.key.clone()),
            ItemGrouping::Together => None,
        };
        Self {
            lines: Blob::masked(lines.as_bytes(), mask),
            detail: ClaimDetail {
                count: items.len(),
                key,
                is_remembered: kind.source().is_some(),
                was_chosen: false,
            },
        }
    }

    /// Refuses to continue a run unless it still has all of its keys. `still_its` is how many of
    /// them no later run has claimed.
    pub fn require_whole(&self, run: RunId, still_its: usize) -> Result<(), Refusal> {
        if self.detail.is_remembered && still_its < self.detail.count {
            Err(Refusal::ItemsTaken { run })
        } else {
            Ok(())
        }
    }
}

/// Splits items into one share per run. The first share always exists, and is the listing run's.
pub fn shares(items: &[Item], sharing: ItemGrouping) -> Vec<&[Item]> {
    match sharing {
        ItemGrouping::Each if !items.is_empty() => items.chunks(1).collect(),
        ItemGrouping::Each | ItemGrouping::Together => vec![items],
    }
}

impl KeyState {
    pub const NEW: Self = Self {
        status: ItemStatus::New,
        failures: 0,
        run: None,
    };

    pub fn after(self, fate: Fate) -> Self {
        let failures =
            self.failures + u32::from(fate == Fate::Failed && self.status == ItemStatus::Claimed);
        let status = match fate {
            _ if self.status == ItemStatus::Done => ItemStatus::Done,
            Fate::Done => ItemStatus::Done,
            Fate::Claimed => ItemStatus::Claimed,
            Fate::Free | Fate::Failed if failures >= MAX_FAILURES => ItemStatus::SetAside,
            Fate::Free | Fate::Failed => ItemStatus::New,
        };
        Self {
            status,
            failures,
            ..self
        }
    }
}

/// Decides what a run's state means for its keys. The order of the arms matters: keys are freed
/// only after any effect on their items has been ruled out.
pub fn fate(record: &Record) -> Fate {
    match record.run.ending() {
        None | Some(Ending::Unknown { .. }) => Fate::Claimed,
        Some(Ending::Skipped { .. }) if was_skipped_for_a_failure(record) => Fate::Failed,
        Some(Ending::Skipped { .. } | Ending::Missed { .. }) if !record.run.has_begun() => {
            Fate::Free
        }
        Some(Ending::Ok | Ending::Skipped { .. } | Ending::Rejected { .. }) => Fate::Done,
        Some(Ending::Failed(_) | Ending::Expired { .. })
            if may_have_had_an_effect(record, works_on_items) =>
        {
            Fate::Claimed
        }
        Some(Ending::Failed(cause)) if can_be_the_items_fault(record, cause.kind) => Fate::Failed,
        Some(Ending::Failed(_) | Ending::Expired { .. }) => Fate::Free,
        // The orphan may still send, so the keys stay claimed until it has ended.
        Some(Ending::Cancelled { .. }) if record.run.orphaned_step.is_some() => Fate::Claimed,
        Some(Ending::Cancelled { .. }) if may_have_had_an_effect(record, works_on_items) => {
            Fate::Done
        }
        Some(Ending::Cancelled { .. } | Ending::Missed { .. }) => Fate::Free,
    }
}

/// Whether a failure counts against the run's items. An outage, a spent budget or a channel that
/// refuses would have failed any other item too. `kind` is that of the run's first failure.
fn can_be_the_items_fault(record: &Record, kind: CauseKind) -> bool {
    let Record {
        run,
        journal,
        parts,
    } = record;
    let last_failure = journal.attempts().rfind(|attempt| {
        attempt.manual_retries == run.manual_retries
            && matches!(attempt.data.end(), Some(End::Failed(_)))
            && attempt.data.cause_kind() == Some(kind)
    });
    // If no step failed, apx itself crashed repeatedly, which an item can cause.
    let Some(attempt) = last_failure else {
        return kind == CauseKind::Step;
    };
    let was_refused = |part: &Part| part.attempt == attempt.seq && !part.may_have_arrived();
    if attempt.data.intent.only_sends || parts.iter().any(was_refused) {
        return false;
    }
    match kind {
        CauseKind::Step | CauseKind::ProtectedChange => true,
        // An exit code shows that the command did start, and the shell stopped it at a failure.
        CauseKind::Blocked => attempt.data.exit_code().is_some(),
        CauseKind::Shortage | CauseKind::CutOff | CauseKind::Budget | CauseKind::Unsent => false,
    }
}

fn was_skipped_for_a_failure(record: &Record) -> bool {
    let journal = &record.journal;
    let last_pre = journal
        .attempts()
        .rfind(|attempt| attempt.data.intent.role == Role::Pre);
    last_pre.is_some_and(|pre| matches!(pre.data.end(), Some(End::Failed(_))))
        && journal
            .handler_entries()
            .any(|entry| matches!(entry.data, Event::HandlerSkipped { .. }))
}

/// Whether a step in this role can act on the items. Notifications and alerts cannot.
fn works_on_items(role: Role) -> bool {
    !matches!(role, Role::Notify { .. } | Role::Alert { .. })
}

/// Whether any step whose role is accepted by `counts` may have had an effect.
pub(super) fn may_have_had_an_effect(record: &Record, counts: impl Fn(Role) -> bool) -> bool {
    let Record { journal, parts, .. } = record;
    let is_work = |attempt: &Entry<&Attempt>| counts(attempt.data.intent.role);
    let may_have_acted = |attempt: Entry<&Attempt>| match journal.verdict(attempt.seq) {
        // A service's listing may lag, so a `confirm`'s "no" does not outweigh a step's exit 0.
        Some(Verdict::Confirm(_)) if attempt.data.end() == Some(&End::Ok) => true,
        verdict => match verdict.and_then(Verdict::happened) {
            Some(happened) => happened,
            // The outbox records all that a bare send did, unless its process is still alive.
            None if attempt.data.intent.only_sends => record.run.orphaned_step == Some(attempt.seq),
            None => {
                journal.reaches_beyond_its_workspace(attempt)
                    && !attempt.data.is_interrupted()
                    && !never_started(attempt.data)
            }
        },
    };
    let mut sent = parts
        .iter()
        .filter(|part| part.may_have_arrived())
        .filter_map(|part| journal.attempt(part.attempt));
    // A restored run may have gone on in the home that the backup came from.
    let was_restored = journal
        .last_restore()
        .is_some_and(|restore| journal.verdict(restore).and_then(Verdict::happened) != Some(false));
    was_restored
        || journal.attempts().filter(is_work).any(may_have_acted)
        || sent.any(|attempt| is_work(&attempt))
}

fn never_started(attempt: &Attempt) -> bool {
    attempt.cause_kind() == Some(CauseKind::Blocked) && attempt.intent.effect == Effect::Delivery
}
