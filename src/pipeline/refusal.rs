//! Why a run cannot do what was asked of it.

use super::admit::Obstacle;
use super::advice::how_to_resolve;
use super::{RunId, Status};
use crate::error::Error;
use crate::routine::StepId;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("run {run} never began; start the routine with `apx routine run {routine}`")]
    NeverBegan { run: RunId, routine: String },
    #[error("run {run} never had a valid file; use `apx run retry {run} --current`")]
    NeedsCurrent { run: RunId },
    #[error("run {run} is waiting; use `apx run approve {run}` or `apx run reject {run}`")]
    AwaitsApproval { run: RunId },
    #[error("run {run} has a step that may or may not have had its effect. {}", how_to_resolve(*run))]
    InDoubt { run: RunId },
    #[error("the agent of run {run} has used a tool that writes, and a retry could repeat that; \
         `apx run show {run}` lists its calls. {}", how_to_resolve(*run))]
    AgentHasWritten { run: RunId },
    #[error(
        "the workspace of run {run} is gone, so its agent's work cannot count as done; use `apx \
         run resolve {run} --not-done`, or start a new run"
    )]
    WorkspaceIsGone { run: RunId },
    #[error(
        "run {later} has since done the same work, so going on with run {run} could deliver it \
         again; if that is wanted, use `apx run retry {run} --force`"
    )]
    WorkIsDone { run: RunId, later: RunId },
    #[error(
        "run {run} is from a backup, and the old home may have finished it since, so going on could \
         deliver it again; if that is wanted, use `apx run retry {run} --force`"
    )]
    FromABackup { run: RunId },
    #[error("{routine} is busy: {obstacle}; wait for it, or end it with `apx run cancel {}`", obstacle.run)]
    Busy { routine: String, obstacle: Obstacle },
    #[error(
        "{step} has already run, and today's file no longer has it in that place, so it could run \
         twice; put it back, or retry without --current"
    )]
    PostCommandMoved { step: StepId },
    #[error(
        "the handler of run {run} has run, and today's file has another kind, workspace or \
         stages; start a new run"
    )]
    KindChanged { run: RunId },
    #[error(
        "the change of run {run} was judged by another `protect` or `write_paths`; start a new run"
    )]
    LimitsChanged { run: RunId },
    #[error("run {run} is {status}, with no step in doubt, so there is nothing to resolve")]
    NothingToResolve { run: RunId, status: Status },
    #[error("run {run} has already ended as {status}")]
    AlreadyEnded { run: RunId, status: Status },
    #[error(
        "run {run} is not waiting for an approval: it is {status}{}",
        in_brackets(cause)
    )]
    NotWaiting {
        run: RunId,
        status: Status,
        cause: Option<String>,
    },
    #[error("run {run} is busy with its notices or with an edited draft; try again in a moment")]
    ApprovalBusy { run: RunId },
    #[error(
        "a post command of run {run} has already had its draft, so an edit would deliver two \
         different texts; approve the draft as it is, or reject it and start a new run"
    )]
    DraftAlreadyReleased { run: RunId },
    #[error("run {run} is {status} now, which does not allow that; see `apx run show {run}`")]
    WrongState { run: RunId, status: Status },
    #[error(
        "the items of run {run} have since gone to a later run or been forgotten, so it cannot go \
         on"
    )]
    ItemsTaken { run: RunId },
    #[error("no model wrote the draft of run {run}; change it with `apx run approve {run} --edit`")]
    NoWriter { run: RunId },
    #[error("another runner has taken over run {run}")]
    LeaseLost { run: RunId },
}

fn in_brackets(text: &Option<String>) -> String {
    text.as_ref()
        .map_or(String::new(), |text| format!(" ({text})"))
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::AwaitsApproval { .. }
            | Refusal::InDoubt { .. }
            | Refusal::AgentHasWritten { .. } => Self::NeedsPerson(refusal.to_string()),
            Refusal::Busy { .. } | Refusal::ApprovalBusy { .. } => Self::Busy(refusal.to_string()),
            _ => Self::Failed(refusal.to_string()),
        }
    }
}
