//! What a person can do next about a run. Each front end renders it in its own way.

use super::{Doubt, Ending, Run, RunId, RunState};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextCommand {
    ResolveDone,
    ResolveNotDone,
    Approve,
    Reject,
    Retry,
    RetryCurrent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    run: RunId,
    /// Alternatives: the run needs only one of these commands.
    pub choices: &'static [NextCommand],
    /// A later run that did the same work and ended `ok`. Continuing this run may deliver it again.
    pub later_success: Option<RunId>,
}

impl NextCommand {
    pub fn line(self, run: RunId) -> String {
        match self {
            Self::ResolveDone => format!("apx run resolve {run} --done"),
            Self::ResolveNotDone => format!("apx run resolve {run} --not-done"),
            Self::Approve => format!("apx run approve {run}"),
            Self::Reject => format!("apx run reject {run}"),
            Self::Retry => format!("apx run retry {run}"),
            Self::RetryCurrent => format!("apx run retry {run} --current"),
        }
    }
}

impl Advice {
    pub fn new(run: &Run, later_success: Option<RunId>) -> Self {
        use NextCommand::*;
        let choices: &[NextCommand] = match (&run.state, run.ending()) {
            _ if run.doubt().is_some() => &[ResolveDone, ResolveNotDone],
            (RunState::AwaitingApproval { .. }, _) => &[Approve, Reject],
            (RunState::Interrupted { .. }, _) | (_, Some(Ending::Expired { .. })) => &[Retry],
            (_, Some(Ending::Failed(_))) if run.is_notice() => &[Retry],
            (_, Some(Ending::Failed(_))) if run.definition.is_none() => &[RetryCurrent],
            (_, Some(Ending::Failed(_))) => &[Retry, RetryCurrent],
            _ => &[],
        };
        Self {
            run: run.id,
            choices,
            later_success,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |choice: &NextCommand| {
            let is_retry = matches!(choice, NextCommand::Retry | NextCommand::RetryCurrent);
            let force = if is_retry && self.later_success.is_some() {
                " --force"
            } else {
                ""
            };
            choice.line(self.run) + force
        };
        self.choices.iter().map(line).collect()
    }

    pub fn warning(&self) -> Option<String> {
        let later = self.later_success?;
        Some(format!(
            "a later run, {later}, has succeeded, so going on with run {} may deliver the same \
             thing again",
            self.run
        ))
    }
}

pub fn how_to_resolve(run: RunId) -> String {
    format!(
        "If its work is done, run `{}`; if not, `{}`",
        NextCommand::ResolveDone.line(run),
        NextCommand::ResolveNotDone.line(run)
    )
}

/// Formats the cause of a bad ending. For a doubt, adds the two commands that resolve it.
pub(super) fn explain(run: RunId, cause: &str, doubt: Option<Doubt>) -> String {
    match doubt {
        Some(_) => format!("{cause}. {}", how_to_resolve(run)),
        None => cause.into(),
    }
}
