//! What a decision reads, and what it asks to have written.

use super::{ApprovalAnswer, Ending, Event, Journal, Outcome, Part, Results, Run, Seq, Transition};

/// All that is stored about one run.
#[derive(Clone, Debug)]
pub struct Record {
    pub run: Run,
    pub journal: Journal,
    pub parts: Vec<Part>,
}

/// A decision is a list of these, written in one transaction.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Append(Event),
    Complete {
        attempt: Seq,
        outcome: Outcome,
    },
    /// Says what became of the parts whose answers this attempt lost: of one message, or of all.
    ResolveParts {
        attempt: Seq,
        message: Option<String>,
        arrived: bool,
    },
    /// The parts that one attempt has not seen arrive become another's.
    PassParts {
        from: Seq,
        to: Seq,
    },
    SetOrphanedStep(Option<Seq>),
    Transition(Transition),
}

impl Journal {
    /// Closes the approval that is open, if there is one.
    pub fn withdraw_question(&self, cause: &str) -> Option<Change> {
        let approval = self.open_question()?.seq;
        let answer = ApprovalAnswer::Withdrawn {
            cause: cause.into(),
        };
        Some(Change::Append(Event::ApprovalClosed { approval, answer }))
    }

    /// Ends the run, and leaves no approval open for a button to find.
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
