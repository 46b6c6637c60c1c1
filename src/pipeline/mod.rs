//! Every decision about a run, with no I/O and no clock of its own.
//!
//! A run is a [`Run`] and its [`Journal`]. The functions here read those and answer with an
//! [`Action`] or with [`Change`]s, which the runner writes and the simulation plays.

#![cfg_attr(
    not(test),
    deny(
        clippy::disallowed_macros,
        clippy::disallowed_methods,
        clippy::disallowed_types
    )
)]

pub mod admit;
mod advice;
pub mod approval;
mod attempt;
mod change;
mod classify;
pub mod endings;
mod entry;
mod heading;
pub mod health;
mod inputs;
pub mod items;
mod journal;
pub mod listing;
pub mod manual;
mod notice;
pub mod outbox;
mod pause;
mod plan;
pub mod problem;
pub mod recover;
mod refusal;
pub mod resolve;
pub mod retention;
mod routine_state;
mod run;
mod sharing;
#[cfg(test)]
pub mod tests;
mod transition;
pub mod unchanged;
mod usage;
mod work;
pub mod workspace;

pub use advice::{Advice, NextCommand};
pub use attempt::{Attempt, Cause, CauseKind, Effect, End, Intent, Outcome, PostInputs, Role};
pub use change::{Change, Record};
pub use classify::{Halt, Observation, RawResult, classify};
pub use entry::{
    ApprovalAnswer, Decider, Edit, Entry, Event, Output, Question, Resolution, Ruling, Seq, Verdict,
};
pub use heading::{Heading, Phase, StepStatus};
pub use inputs::Inputs;
pub use journal::Journal;
pub use notice::{
    DEFAULT_ALERT, DEFAULT_RECOVERY, Notice, NoticeKind, facts_of_notice, notices_of, subject_of,
};
pub use outbox::{Part, PartDetail, PartPlan, PartProgress, PartStatus, Remedy, Try};
pub use pause::{Pause, PauseOrder};
pub use plan::{Action, PlanInput, SoFar, next};
pub use refusal::Refusal;
pub use routine_state::{KnownFile, RoutineState, STARTS_ITSELF};
pub use run::{
    DefinitionRef, Doubt, Ending, Lease, Origin, Results, Run, RunId, RunState, Status, Trigger,
};
pub use sharing::{ClusterRun, Occasion, PermitRefusal, RoutineName};
pub use transition::{Transition, Transitioned, transition};
pub use usage::Usage;
pub use work::{Task, Work};
