//! Every decision about a routine that several machines share.
//!
//! One [`SharedState`] for each routine says which slots are taken and which machine carries each
//! run. Machines change it with [`ClusterMessage`]s, and it gives them [`ClusterTask`]s. The rule
//! that it keeps is that a run may move to another machine until its first effect, and never after.
//!
//! Temporal stores these types and replays these decisions, so a released field keeps its meaning.
//! None of them may hold a secret, an output or the text of an error.

#![cfg_attr(
    not(test),
    deny(
        clippy::disallowed_macros,
        clippy::disallowed_methods,
        clippy::disallowed_types
    )
)]

mod health;
mod message;
mod offer;
mod orders;
mod permit;
mod problems;
mod run;
mod state;
mod tasks;
#[cfg(test)]
mod tests;

pub use crate::pipeline::{ClusterRun, Occasion, RoutineName};
pub use health::{Alert, AlertCause};
pub use message::{
    Calendar, ClusterAnswer, ClusterMessage, CopyId, CopyProgress, CopyReport, Denial, DueSlots,
    LastAlert, LocalPast, Offer, Order, Passed, StartGrant, Terms, origin,
};
pub use offer::{due_since, find_duplicate};
pub use problems::SharedProblem;
pub use run::{Carrier, Closure, SharedPhase, SharedRun};
pub use state::{Fit, Member, SharedState};
pub use tasks::REISSUE_AFTER;
pub use tasks::{ClusterTask, Duty, Queue, TaskEnd, TaskId};

/// The label that every machine has.
pub const ANY: &str = "any";
