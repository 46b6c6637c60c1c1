//! Opening an approval, and a person's answer to it.

use super::{
    ApprovalAnswer, Change, Decider, Edit, Ending, Event, Journal, Question, Record, Refusal, Run,
    RunId, RunState, Seq, Transition,
};
use crate::text::blob::Blob;
use jiff::Timestamp;

#[derive(Clone, Debug)]
pub enum Decision {
    Approve,
    /// Approves this text in place of the draft, if it passes the checks.
    Edit(Blob),
    Reject(Option<String>),
    /// Asks the model for another draft, with this feedback.
    Redraft(String),
}

/// Opens an approval, and withdraws any that is still open.
pub fn ask(journal: &Journal, question: Question) -> Vec<Change> {
    let withdrawn = journal.withdraw_question("was asked again, since its commands changed");
    withdrawn
        .into_iter()
        .chain([Change::Append(Event::ApprovalAsked(question))])
        .collect()
}

pub fn has_work_of_its_own(journal: &Journal) -> bool {
    journal.payload_digest().is_some()
        || journal.has_seen_changes()
        || journal
            .claim()
            .is_some_and(|claim| claim.data.detail.count > 0)
}

/// Cancels an older run that still waits for approval, once the run `newer` asks about its own
/// draft. A run with a payload, items or changes has work of its own, so it neither replaces nor is
/// replaced.
pub fn supersede(older: &Journal, newer: &Journal, newer_id: RunId) -> Vec<Change> {
    if has_work_of_its_own(older) || has_work_of_its_own(newer) {
        return Vec::new();
    }
    let why = format!("was superseded by run {newer_id}");
    let ending = Ending::Cancelled {
        cause: format!("its draft {why}"),
        doubt: None,
    };
    older
        .withdraw_question(&why)
        .into_iter()
        .chain([Change::Transition(Transition::end(ending))])
        .collect()
}

/// Records a person's decision. `approval` is the entry of the question that they saw. The run is
/// not continued here, but left for a runner.
pub fn decide(
    record: &Record,
    approval: Seq,
    decision: Decision,
    decider: Decider,
    now: Timestamp,
) -> Result<Vec<Change>, Refusal> {
    let Record { run, journal, .. } = record;
    let asked = journal
        .open_question()
        .filter(|asked| asked.seq == approval)
        .ok_or_else(|| not_waiting(run))?;
    let rests = matches!(run.state, RunState::AwaitingApproval { .. });
    let is_edit = matches!(decision, Decision::Edit(_) | Decision::Redraft(_));
    let draft = asked.data.draft;
    // Refuse while an edit is being checked, or this answer would count as the answer to the edit.
    let has_pending_edit = journal.handler_entries().any(|draft| draft.seq > approval);
    if has_pending_edit || (is_edit && !rests) {
        return Err(Refusal::ApprovalBusy { run: run.id });
    }
    if is_edit && journal.has_released_a_draft() {
        return Err(Refusal::DraftAlreadyReleased { run: run.id });
    }
    let close = |answer| Event::ApprovalClosed { approval, answer };
    let mut changes = Vec::new();
    let event = match decision {
        _ if now >= asked.data.expires => close(ApprovalAnswer::Expired),
        Decision::Redraft(_) if !journal.is_by_a_model(draft) => {
            return Err(Refusal::NoWriter { run: run.id });
        }
        Decision::Redraft(wish) => {
            let cause = format!("was sent back by {}: {wish}", decider.by);
            changes.push(Change::Append(Event::SentBack { draft, wish }));
            close(ApprovalAnswer::Rejected { decider, cause })
        }
        Decision::Edit(text) => Event::DraftEdited(Edit { text, decider }),
        Decision::Approve => close(ApprovalAnswer::Approved {
            decider,
            digest: asked.data.digest.clone(),
        }),
        Decision::Reject(reason) => {
            let reason = reason.map_or(String::new(), |reason| format!(": {reason}"));
            let cause = format!("was refused by {}{reason}", decider.by);
            close(ApprovalAnswer::Rejected { decider, cause })
        }
    };
    changes.push(Change::Append(event));
    // A run that is still sending its notifications needs no transition: it reads its journal.
    changes.extend(rests.then_some(Change::Transition(Transition::Decide)));
    Ok(changes)
}

pub fn not_waiting(run: &Run) -> Refusal {
    Refusal::NotWaiting {
        run: run.id,
        status: run.status(),
        cause: run.error(),
    }
}
