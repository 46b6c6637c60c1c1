//! Every decision about a run. Nothing here does I/O or reads a clock.
//!
//! # How it works
//!
//! A run is a [`Record`]: a [`Run`], which says where it stands, a [`Journal`], which lists what
//! has happened in it, and the parts in its outbox. Each function here reads a record and returns
//! what should happen. The runner does that and writes it down. The tests play the same functions
//! in memory.
//!
//! [`next`] is the planner. It keeps no position. Each call walks the routine from its first step,
//! passes over what the journal shows as done, and returns the first [`Action`] that is not. So to
//! resume, retry, resolve or approve a run is only to add an entry and ask again.
//!
//! # A step, from file to report
//!
//! | Type | What it is |
//! |---|---|
//! | `routine::Step`, `Command`, `Stage` | what the file says, under a `StepId` |
//! | [`Work`] | the planner wants it done: a [`Task`] (what) in a [`Role`] (where in the run) |
//! | [`Intent`] | what is written to the journal before it starts |
//! | [`Observation`] | what its executor saw, with no judgement: a [`RawResult`] and the outputs |
//! | [`Outcome`] | what [`classify`] makes of that: an [`End`] such as failed or unknown |
//! | [`Attempt`] | the journal's entry, which is the intent and later its outcome |
//! | `report::StepView` | that entry as a person sees it |
//!
//! A step has an `End`, and a whole run has an [`Ending`]. Users see those as a [`StepStatus`] and
//! a [`Status`].
//!
//! # Where things are decided
//!
//! | Question | Module |
//! |---|---|
//! | Does a slot or an event become a run? | `admit` |
//! | What does the run do next? May a command run again? | `plan` |
//! | May a message be sent again? | `outbox` |
//! | Which changes of state are allowed? | `transition` |
//! | What do `retry`, `cancel`, `resolve` and `approve` mean? | `manual`, `resolve`, `approval` |
//! | What becomes of a run whose runner has died? | `recover` |
//! | What needs a person, and when are they alerted? | `problem` |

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
mod answer;
pub mod approval;
mod attempt;
mod change;
pub mod chat;
mod classify;
pub mod endings;
mod entry;
pub mod feeds;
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
pub use answer::{Answer, Verb};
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
pub use routine_state::{KnownFile, RoutineState};
pub use run::{
    DefinitionRef, Doubt, Ending, Lease, Origin, Results, Run, RunId, RunState, Status, Trigger,
};
pub use sharing::{ClusterRun, Occasion, PermitRefusal, RoutineName};
pub use transition::{Transition, Transitioned, transition};
pub use usage::Usage;
pub use work::{Task, Work};
