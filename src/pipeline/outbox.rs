//! What is known of each part of each message that a run sends, and what may be done with it.

use super::{Change, End, Intent, Journal, Role, Seq};
use crate::text::words;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

words!(PartStatus {
    /// The request may be on its way. If it stays so, nobody knows whether it arrived.
    Unknown = "unknown",
    Sent = "sent",
    /// It has not been tried, or provably did not arrive, so it may be sent.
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
    /// The attempt that sent it, or that is to.
    pub attempt: Seq,
    /// The chat, room or address, for people.
    pub destination: String,
    pub status: PartStatus,
    pub detail: PartDetail,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartDetail {
    /// The channel's name.
    pub channel: String,
    /// The name of the file that it is.
    pub file: Option<String>,
    /// A digest of the part as it was rendered. Store format 1 kept none.
    pub content: Option<String>,
    /// Its refusal does not fail the run.
    pub is_optional: bool,
    /// The attempts that need it to arrive.
    pub needed_by: Vec<Seq>,
    /// Its step had already sent another form of the message there. It goes only on a person's
    /// word.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follows_another_form: bool,
    /// The first of the tries whose answers were lost.
    pub first_try: Option<Try>,
    /// The service's id for what arrived.
    pub receipt: Option<String>,
    pub error: Option<String>,
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Try {
    pub at: Timestamp,
    /// See `Remedy::SameKey`.
    pub login: Option<String>,
}

/// How a service lets a lost answer be settled.
#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    None,
    /// It takes a request with the same key only once, within this time and for one login. `login`
    /// is a digest.
    SameKey {
        within: SignedDuration,
        login: String,
    },
    /// What has arrived can be looked up. Not finding it proves nothing.
    ReadBack,
}

/// What a sender does with a part.
#[derive(Debug, PartialEq)]
pub enum PartPlan {
    Send,
    ReadBack,
    AlreadySent,
    /// Only a person can say whether it arrived.
    InDoubt,
}

/// What a sender has done with a part.
#[derive(Clone, Debug)]
pub enum Progress {
    /// Its request is about to go out, on a plan that was made when it had the status `from`.
    Begins { from: PartStatus, first_try: Try },
    Arrived {
        receipt: Option<String>,
        destination: String,
        note: Option<String>,
    },
    /// No request that has ever gone out for it was accepted.
    DidNotArrive(String),
    /// A try failed in a way that leaves its status as it is.
    Failed(String),
}

impl Remedy {
    pub fn login(&self) -> Option<String> {
        match self {
            Self::SameKey { login, .. } => Some(login.clone()),
            Self::None | Self::ReadBack => None,
        }
    }
}

impl Part {
    pub fn plan(&self, remedy: &Remedy, now: Timestamp) -> PartPlan {
        match (self.status, remedy, &self.detail.first_try) {
            (PartStatus::NotSent, ..) => PartPlan::Send,
            (PartStatus::Sent, ..) => PartPlan::AlreadySent,
            _ if self.awaits_a_persons_word() => PartPlan::InDoubt,
            (PartStatus::Unknown, Remedy::ReadBack, _) => PartPlan::ReadBack,
            (PartStatus::Unknown, Remedy::SameKey { within, .. }, Some(first))
                if first.login == remedy.login()
                    && (SignedDuration::ZERO..*within).contains(&now.duration_since(first.at)) =>
            {
                PartPlan::Send
            }
            (PartStatus::Unknown, ..) => PartPlan::InDoubt,
        }
    }

    /// Changes nothing and says false if another sender has got there first.
    pub fn advance(&mut self, progress: Progress) -> bool {
        match progress {
            _ if self.status == PartStatus::Sent => return false,
            Progress::Begins { from, .. } if from != self.status => return false,
            Progress::Begins { from, first_try } => {
                self.status = PartStatus::Unknown;
                if from == PartStatus::NotSent {
                    self.detail.first_try = Some(first_try);
                }
            }
            Progress::Arrived {
                receipt,
                destination,
                note,
            } => {
                self.status = PartStatus::Sent;
                self.destination = destination;
                self.detail.receipt = receipt;
                self.detail.note = note;
                self.detail.error = None;
            }
            Progress::DidNotArrive(cause) => {
                self.status = PartStatus::NotSent;
                self.detail.error = Some(cause);
            }
            Progress::Failed(cause) => self.detail.error = Some(cause),
        }
        true
    }

    /// Holds back a part whose destination has another form of its message. Whether that form
    /// counts as this one is a person's to say, as whether a part whose answer was lost has
    /// arrived.
    pub fn hold_for_a_person(&mut self) {
        self.status = PartStatus::Unknown;
        self.detail.follows_another_form = true;
    }

    pub fn awaits_a_persons_word(&self) -> bool {
        self.status == PartStatus::Unknown
            && self.detail.follows_another_form
            && self.detail.first_try.is_none()
    }

    /// Follows the id of its step.
    pub fn why_it_waits(&self) -> String {
        format!(
            "has a changed message for {}, which already got an earlier form of it, so that was \
             not sent",
            self.detail.channel
        )
    }

    /// Takes the word of a person or a `confirm`.
    pub fn settle(&mut self, arrived: bool) {
        if arrived && self.awaits_a_persons_word() {
            self.detail.note = Some("this form was not sent; the earlier one counts for it".into());
        }
        self.status = if arrived {
            PartStatus::Sent
        } else {
            PartStatus::NotSent
        };
    }

    pub fn may_have_arrived(&self) -> bool {
        self.status != PartStatus::NotSent
    }

    /// As in "part 2 of 3 of a message to team".
    pub fn in_words(&self) -> String {
        let channel = &self.detail.channel;
        match (&self.detail.file, self.total) {
            (Some(file), _) => format!("the file {file} to {channel}"),
            (None, 1) => format!("a message to {channel}"),
            (None, total) => format!("part {} of {total} of a message to {channel}", self.number),
        }
    }
}

/// A message's parts, given the run's `earlier` ones. `None` if some have gone and were cut or
/// rendered in another way, so that the rest would not fit them.
pub fn take_up(earlier: &[Part], fresh: Vec<Part>) -> Option<Vec<Part>> {
    let is_of_it = |old: &&Part| fresh.first().is_some_and(|new| new.message == old.message);
    let gone: Vec<&Part> = earlier
        .iter()
        .filter(is_of_it)
        .filter(|old| old.may_have_arrived())
        .collect();
    if gone
        .iter()
        .all(|old| old.status == PartStatus::Sent && old.total as usize == gone.len())
        && !gone.is_empty()
    {
        return Some(gone.into_iter().cloned().collect());
    }
    let fits = |old: &&Part| {
        fresh.get(old.number as usize - 1).is_some_and(|new| {
            new.total == old.total
                && (old.detail.content.is_none() || old.detail.content == new.detail.content)
        })
    };
    let merge = |new: &Part| {
        let Some(old) = earlier
            .iter()
            .filter(is_of_it)
            .find(|old| old.number == new.number)
        else {
            return new.clone();
        };
        let mut part = match old.status {
            PartStatus::Sent => return old.clone(),
            PartStatus::Unknown => Part {
                attempt: new.attempt,
                ..old.clone()
            },
            PartStatus::NotSent => new.clone(),
        };
        part.detail.needed_by = [&old.detail.needed_by[..], &new.detail.needed_by].concat();
        part.detail.needed_by.dedup();
        part.detail.follows_another_form |= old.detail.follows_another_form;
        part
    };
    gone.iter()
        .all(fits)
        .then(|| fresh.iter().map(merge).collect())
}

/// The parts by which the bare send that is now `attempt` has already sent another message than
/// `digest`. A script may send several messages, so nothing can be said of its.
pub fn other_forms<'a>(
    journal: &Journal,
    parts: &'a [Part],
    attempt: Seq,
    digest: &str,
) -> Vec<&'a Part> {
    let Some(own) = journal.attempt(attempt).map(|own| &own.data.intent) else {
        return Vec::new();
    };
    let delivers = matches!(own.role, Role::Post(_) | Role::Handler) && !own.is_resend;
    let is_under_way = |part: &Part| {
        part.message == digest && (part.may_have_arrived() || part.detail.follows_another_form)
    };
    if !own.only_sends || !delivers || parts.iter().any(is_under_way) {
        return Vec::new();
    }
    let is_from_this_step = |part: &Part| {
        journal.attempt(part.attempt).is_some_and(|earlier| {
            earlier.data.intent.id == own.id && !journal.is_to_be_redone(earlier)
        })
    };
    parts
        .iter()
        .filter(|part| part.may_have_arrived() && is_from_this_step(part))
        .collect()
}

/// A bare send that goes on after a crash answers for what its last attempt left, even if it never
/// gets as far as the outbox.
pub fn inherit_parts(journal: &Journal, intent: &Intent) -> Option<Change> {
    let last = journal
        .attempts_of(&intent.id)
        .next_back()
        .filter(|_| intent.only_sends)?;
    let was_cut_short = matches!(last.data.end(), Some(End::Unknown(_) | End::Interrupted(_)));
    (was_cut_short && last.data.intent.role == intent.role).then(|| Change::PassParts {
        from: last.seq,
        to: journal.last_seq() + 1,
    })
}

/// The parts whose answers this attempt lost.
pub(super) fn lost_parts(parts: &[Part], attempt: Seq) -> impl Iterator<Item = &Part> {
    parts
        .iter()
        .filter(move |part| part.attempt == attempt && part.status == PartStatus::Unknown)
}

/// A part that this attempt was to send, and has not.
pub(super) fn unsent_part(parts: &[Part], attempt: Seq) -> Option<&Part> {
    parts.iter().find(|part| {
        part.attempt == attempt && !part.may_have_arrived() && !part.detail.is_optional
    })
}

/// Whether all that this attempt failed to send was optional.
pub(super) fn only_optional_failed(parts: &[Part], attempt: Seq) -> bool {
    let mut failed = parts
        .iter()
        .filter(|part| part.attempt == attempt && !part.may_have_arrived())
        .peekable();
    failed.peek().is_some() && failed.all(|part| part.detail.is_optional)
}

/// How much of this attempt's messages has or may have gone, if that is not all.
pub(super) fn half_sent(parts: &[Part], attempt: Seq) -> Option<String> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::time::{HOUR, MINUTE};

    fn part(number: u32, total: u32, status: PartStatus) -> Part {
        Part {
            message: "m".into(),
            number,
            total,
            attempt: 1,
            destination: String::new(),
            status,
            detail: PartDetail::default(),
        }
    }

    #[test]
    fn a_part_in_doubt_goes_again_only_where_its_key_still_holds() {
        let start = Timestamp::UNIX_EPOCH + HOUR;
        let same_key = |login: &str| Remedy::SameKey {
            within: HOUR,
            login: login.into(),
        };
        let mut lost = part(1, 1, PartStatus::NotSent);
        for (from, at) in [
            (PartStatus::NotSent, start),
            (PartStatus::Unknown, start + MINUTE * 30),
        ] {
            assert!(lost.advance(Progress::Begins {
                from,
                first_try: Try {
                    at,
                    login: Some("a".into())
                }
            }));
        }
        for (remedy, after, plan) in [
            (same_key("a"), MINUTE * 59, PartPlan::Send),
            (same_key("a"), HOUR, PartPlan::InDoubt),
            (same_key("a"), -MINUTE, PartPlan::InDoubt),
            (same_key("another login"), MINUTE, PartPlan::InDoubt),
            (Remedy::ReadBack, HOUR * 99, PartPlan::ReadBack),
            (Remedy::None, MINUTE, PartPlan::InDoubt),
        ] {
            assert_eq!(
                lost.plan(&remedy, start + after),
                plan,
                "{remedy:?} {after}"
            );
        }
    }

    #[test]
    fn a_message_that_is_now_cut_in_another_way_goes_on_only_if_none_or_all_of_it_has_gone() {
        use PartStatus::{NotSent, Sent};
        let fresh = || {
            (1..=3)
                .map(|number| part(number, 3, NotSent))
                .collect::<Vec<_>>()
        };
        let whole = vec![part(1, 2, Sent), part(2, 2, Sent)];
        assert_eq!(take_up(&[part(1, 2, NotSent)], fresh()), Some(fresh()));
        assert_eq!(take_up(&whole, fresh()), Some(whole.clone()));
        assert_eq!(take_up(&whole[..1], fresh()), None);
    }
}
