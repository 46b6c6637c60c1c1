//! One part of one message: what is known of its arrival, and whether it may be sent.

use crate::pipeline::Seq;
use crate::text::string_enum;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

string_enum!(PartStatus {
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
    /// A digest of the part as it was rendered, if that is known.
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
pub enum PartProgress {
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

impl PartProgress {
    /// What a request that failed proves about a part that had the status `from` before it. Only a
    /// clear refusal of a first request shows that the part has not arrived.
    pub fn after_failure(from: PartStatus, is_answer_lost: bool, cause: String) -> Self {
        if from == PartStatus::Unknown || is_answer_lost {
            Self::Failed(cause)
        } else {
            Self::DidNotArrive(cause)
        }
    }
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
    pub fn advance(&mut self, progress: PartProgress) -> bool {
        match progress {
            _ if self.status == PartStatus::Sent => return false,
            PartProgress::Begins { from, .. } if from != self.status => return false,
            PartProgress::Begins { from, first_try } => {
                self.status = PartStatus::Unknown;
                if from == PartStatus::NotSent {
                    self.detail.first_try = Some(first_try);
                }
            }
            PartProgress::Arrived {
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
            PartProgress::DidNotArrive(cause) => {
                self.status = PartStatus::NotSent;
                self.detail.error = Some(cause);
            }
            PartProgress::Failed(cause) => self.detail.error = Some(cause),
        }
        true
    }

    /// Holds back a part whose destination has another form of its message. Whether that form
    /// counts as this one is a person's to say, as whether a part whose answer was lost has
    /// arrived.
    pub fn await_a_person(&mut self) {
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
    pub fn resolve(&mut self, arrived: bool) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::outbox::take_up;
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
            assert!(lost.advance(PartProgress::Begins {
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
