//! Every decision about a routine that several machines share.
//!
//! One [`Book`] for each routine says which slots are taken and which machine carries each run.
//! Machines change it with [`Message`]s, and it gives them [`Task`]s. The rule that it keeps is
//! that a run may move to another machine until its first effect, and never after.
//!
//! Temporal stores these types and replays these decisions, so a released field keeps its meaning.
//! None of them may hold a secret, an output or the text of an error.

// Without the feature only the simulation decides anything.
#![cfg_attr(not(feature = "cluster"), allow(dead_code))]

mod book;
mod gate;
mod health;
mod message;
mod offer;
mod orders;
mod problems;
mod run;
mod tasks;

pub use book::{Book, BookName, Fit, Member};
pub use health::{Alert, AlertCause};
pub use message::{
    Answer, Claim, Denial, Due, Go, LastAlert, LocalPast, Message, Occasion, Offer, Order, Passed,
    Progress, Report, Terms, Ticket, origin,
};
pub use offer::{due_since, find_duplicate};
pub use problems::BookProblem;
pub use run::{Carrier, Closure, Phase, SharedRun};
#[cfg(any(test, feature = "cluster"))]
pub use tasks::REISSUE_AFTER;
pub use tasks::{Duty, Queue, Task, TaskEnd, TaskId};

/// The label that every machine has.
pub const ANY: &str = "any";
