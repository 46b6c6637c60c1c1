//! What a change in a routine's problems means for its notices, and the other way round.

use crate::error::Result;
use crate::pipeline::problem::alert::QUIET;
use crate::pipeline::problem::{Fact, Subject};
use crate::pipeline::{
    Attempt, Change, DEFAULT_ALERT, DEFAULT_RECOVERY, End, Ending, Entry, NoticeKind, Run, Status,
    Transition, facts_of_notice, notices_of,
};
use crate::runner::write;
use crate::store::{Reader, Tx};
use crate::sys::clock;

/// The routine's notices that are under way.
pub fn pending(db: &Reader, project: &str, routine: &str) -> Result<Vec<Run>> {
    let mut runs = db.unfinished(project, &notices_of(routine))?;
    runs.retain(|run| run.ending().is_none());
    Ok(runs)
}

/// Ends the quiet hour for drafts. A person who has just answered one is at hand, so the drafts
/// that have had no alert get one at once.
pub fn end_quiet_for_drafts(db: &Tx, project: &str, routine: &str) -> Result<()> {
    db.update_routine(project, routine, |state| state.health.asked_at = None)?;
    db.make_unalerted_drafts_due(project, routine)
}

/// Cancels a recovery that has not gone out yet, since a new fault has made it untrue.
pub fn withdraw_recovery(db: &Tx, project: &str, routine: &str) -> Result<()> {
    let was_queued = withdraw(db, project, routine, NoticeKind::Recovery)?;
    db.update_routine(project, routine, |state| {
        state.health.recovery = None;
        state.health.has_alerted |= was_queued;
    })
}

/// Cancels the unsent notices about waiting drafts, once no draft waits any more.
pub fn cancel_draft_notices(db: &Tx, project: &str, routine: &str) -> Result<()> {
    withdraw(db, project, routine, NoticeKind::Waiting).map(drop)
}

/// Cancels the resting notices of this kind, and returns whether there were any.
fn withdraw(db: &Tx, project: &str, routine: &str, kind: NoticeKind) -> Result<bool> {
    let mut has_cancelled = false;
    for run in pending(db, project, routine)? {
        if run.lease().is_none() && kind_of(db, &run)? == Some(kind) {
            cancel(db, run, "later news took its place")?;
            has_cancelled = true;
        }
    }
    Ok(has_cancelled)
}

pub fn kind_of(db: &Reader, run: &Run) -> Result<Option<NoticeKind>> {
    Ok(db.journal(run.id)?.notice().map(|notice| notice.kind))
}

pub fn cancel(db: &Tx, run: Run, cause: &str) -> Result<()> {
    let ending = Ending::Cancelled {
        cause: cause.into(),
        doubt: None,
    };
    let run = write::change(db, run, Change::Transition(Transition::end(ending)))?;
    follow_notice(db, &run)
}

/// Updates the routine's problems and reminders after a notice's state has changed.
pub fn follow_notice(db: &Tx, run: &Run) -> Result<()> {
    if run.lease().is_some() || !run.has_begun() {
        return Ok(());
    }
    let journal = db.journal(run.id)?;
    let kind = journal.notice().map(|notice| notice.kind);
    // If an alert may not have arrived, its reminder comes after the quiet hour and not after a
    // day.
    let is_lost = |attempt: Entry<&Attempt>| matches!(attempt.data.end(), Some(End::Unknown(_)));
    if run.status() == Status::Error
        && kind != Some(NoticeKind::Recovery)
        && journal.attempts().any(is_lost)
    {
        let of_drafts = kind == Some(NoticeKind::Waiting);
        db.align_reminders(&run.project, run.subject(), of_drafts, clock::now() + QUIET)?;
    }
    let mut facts = facts_of_notice(run, &journal);
    // The default alert and the default recovery use one channel, so either shows that it works.
    if run.status() == Status::Ok
        && journal
            .notice()
            .is_some_and(|notice| notice.channel.is_some())
    {
        let lapsed = |id: &str| Fact::Lapsed(Subject::AlertCommand(id.into()));
        facts.extend([DEFAULT_ALERT, DEFAULT_RECOVERY].map(lapsed));
    }
    super::note(db, &run.project, run.subject(), facts)
}
