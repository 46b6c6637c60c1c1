//! What a decision reads, and what it asks to have written.

use super::{ApprovalAnswer, Ending, Event, Journal, Outcome, Part, Results, Run, Seq, Transition};

/// All that is stored about one run.
#[derive(Clone, Debug)]
pub struct Record {
    pub run: Run,
    pub journal: Journal,
    pub parts: Vec<Part>,
}

/// One write to a run's record. A decision is a list of these, written in one transaction.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Append(Event),
    Complete {
        attempt: Seq,
        outcome: Outcome,
    },
    /// Records whether the parts whose answers this attempt lost have arrived. With `message`, only
    /// that message's parts are resolved.
    ResolveParts {
        attempt: Seq,
        message: Option<String>,
        arrived: bool,
    },
    /// Reassigns the parts of the attempt `from` that are not known to be sent to the attempt `to`.
    PassParts {
        from: Seq,
        to: Seq,
    },
    SetOrphanedStep(Option<Seq>),
    Transition(Transition),
}

impl Journal {
    /// Returns the change that closes the open approval, if there is one.
    pub fn withdraw_question(&self, cause: &str) -> Option<Change> {
        let approval = self.open_question()?.seq;
        let answer = ApprovalAnswer::Withdrawn {
            cause: cause.into(),
        };
        Some(Change::Append(Event::ApprovalClosed { approval, answer }))
    }

    /// Returns the changes that end the run. They also withdraw any open approval, so that its
    /// buttons no longer work.
    pub fn end_run(&self, mut ending: Ending, results: Option<Results>) -> Vec<Change> {
        if let Ending::Cancelled { cause, .. } = &mut ending
            && self.was_cut_off_while_applying()
        {
            *cause += "; its change may be partly applied, and `apx run apply` finishes it";
        }
        let ended = Change::Transition(Transition::End { ending, results });
        self.withdraw_question("was cancelled")
            .into_iter()
            .chain([ended])
            .collect()
    }
}
