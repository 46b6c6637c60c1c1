//! What is known of each part of each message that a run sends.

use super::Seq;
use crate::text::words;

words!(PartStatus {
    /// The request may be on its way. If it stays so, nobody knows whether it arrived.
    Unknown = "unknown",
    Sent = "sent",
    /// It provably did not arrive, so it may be sent again.
    NotSent = "not_sent",
});

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// A digest of the message's destination and content.
    pub message: String,
    /// From 1.
    pub number: u32,
    /// How many parts the message has.
    pub total: u32,
    /// The attempt that last tried to send it.
    pub attempt: Seq,
    pub destination: String,
    pub status: PartStatus,
    /// The service's id for what arrived.
    pub receipt: Option<i64>,
}

/// What a sender does with a part.
#[derive(Debug, PartialEq)]
pub enum PartPlan {
    Send,
    AlreadySent {
        receipt: Option<i64>,
    },
    /// An earlier try lost its answer. The doubt passes to this attempt, and nothing is sent.
    InDoubt,
}

pub fn plan_part(earlier: &[Part], part: &Part) -> PartPlan {
    let same = earlier
        .iter()
        .find(|old| old.message == part.message && old.number == part.number);
    match same.map(|old| (old.status, old.receipt)) {
        None | Some((PartStatus::NotSent, _)) => PartPlan::Send,
        Some((PartStatus::Sent, receipt)) => PartPlan::AlreadySent { receipt },
        Some((PartStatus::Unknown, _)) => PartPlan::InDoubt,
    }
}

/// The part whose answer this attempt lost.
pub(super) fn lost_part(parts: &[Part], attempt: Seq) -> Option<&Part> {
    parts
        .iter()
        .find(|part| part.attempt == attempt && part.status == PartStatus::Unknown)
}

/// How much of a message has or may have gone, if this attempt began one and did not reach its end.
pub(super) fn half_sent(parts: &[Part], attempt: Seq) -> Option<String> {
    parts
        .iter()
        .filter(|part| part.attempt == attempt)
        .find_map(|begun| {
            let has_gone =
                |part: &&Part| part.message == begun.message && part.status != PartStatus::NotSent;
            let gone = parts.iter().filter(has_gone).count() as u32;
            (1..begun.total)
                .contains(&gone)
                .then(|| format!("{gone} of the {} parts", begun.total))
        })
}
