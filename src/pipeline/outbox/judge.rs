//! What an attempt's parts prove about how it ended.

use super::{Part, PartStatus};
use crate::pipeline::{Attempt, Cause, CauseKind, End, Entry, Observation, RawResult, Seq};

/// An attempt's end, once the outbox has been taken into account.
pub struct JudgedEnd {
    pub end: End,
    /// A message that the attempt had to send is still unsent.
    pub left_messages: bool,
    pub note: Option<String>,
}

/// Corrects the `end` that follows from the exit code by what the outbox shows, since `|| true` can
/// hide a failed send.
pub fn correct_end(
    attempt: Entry<&Attempt>,
    parts: &[Part],
    observed: &Observation,
    end: End,
) -> JudgedEnd {
    let only_sends = attempt.data.intent.only_sends;
    // The outbox shows all that a bare send did, unless a process of it is still alive.
    let is_accounted_for = only_sends && !observed.left_processes;
    // A bare send's exit code is reliable. Only a script can succeed with a message unsent.
    let unsent = if only_sends && end == End::Ok {
        None
    } else {
        unsent_part(parts, attempt.seq)
    };
    let mut note = None;
    let end = match (lost_parts(parts, attempt.seq).next(), unsent, end) {
        (Some(_), _, End::Unknown(cause)) if cause.kind == CauseKind::CutOff => End::Unknown(cause),
        (Some(part), ..) if part.needs_resolution() => End::Unknown(part.why_it_waits().into()),
        (Some(part), ..) => {
            End::Unknown(format!("sent {}, and the answer was lost", part.in_words()).into())
        }
        (None, Some(part), End::Ok) => {
            let cause = part
                .detail
                .error
                .as_deref()
                .unwrap_or("it was still to go when the step ended");
            End::Failed(Cause::new(
                CauseKind::Unsent,
                format!("did not send {}: {cause}", part.in_words()),
            ))
        }
        (None, _, End::Unknown(cause)) if is_accounted_for => match observed.seen {
            RawResult::Halted(_) => End::Interrupted(cause),
            _ => End::Failed(cause),
        },
        (None, _, End::Failed(cause))
            if is_accounted_for && only_optional_failed(parts, attempt.seq) =>
        {
            note = Some(format!("it was optional, and {}", cause.text));
            End::Ok
        }
        (None, _, end) => end,
    };
    JudgedEnd {
        end,
        left_messages: unsent.is_some(),
        note,
    }
}

/// The parts whose answers this attempt lost.
pub fn lost_parts(parts: &[Part], attempt: Seq) -> impl Iterator<Item = &Part> {
    parts
        .iter()
        .filter(move |part| part.attempt == attempt && part.status == PartStatus::Unknown)
}

/// Returns a required part that this attempt has not sent.
pub fn unsent_part(parts: &[Part], attempt: Seq) -> Option<&Part> {
    parts.iter().find(|part| {
        part.attempt == attempt && !part.may_have_arrived() && !part.detail.is_optional
    })
}

/// Whether all that this attempt failed to send was optional.
fn only_optional_failed(parts: &[Part], attempt: Seq) -> bool {
    let mut failed = parts
        .iter()
        .filter(|part| part.attempt == attempt && !part.may_have_arrived())
        .peekable();
    failed.peek().is_some() && failed.all(|part| part.detail.is_optional)
}

/// Returns a text such as "2 of the 3 parts", if only that much of this attempt's messages has or
/// may have arrived.
pub fn half_sent(parts: &[Part], attempt: Seq) -> Option<String> {
    let own = parts.iter().filter(|part| {
        part.attempt == attempt && (!part.detail.is_optional || part.may_have_arrived())
    });
    let totals: std::collections::HashMap<&str, u32> =
        own.map(|part| (&*part.message, part.total)).collect();
    let total: u32 = totals.values().sum();
    let gone = parts
        .iter()
        .filter(|part| part.may_have_arrived() && totals.contains_key(&*part.message))
        .count();
    (gone < total as usize).then(|| format!("{gone} of the {total} parts"))
}
