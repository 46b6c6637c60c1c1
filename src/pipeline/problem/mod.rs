//! What needs a person.
//!
//! A [`Problem`] is a row in the store. Each transaction that may cause or cure one states a
//! [`Fact`], and [`decide`] alone says which problems that opens and closes. Views, pings and
//! alerts only read the rows.
//!
//! `runner::problems` reads the rows in a fact's scope and writes the difference.
//! `daemon::watchdog` states the facts that no run's transaction does, such as an invalid file.
//! `report::needs` adds what cannot be recorded, such as a dead daemon.
//!
//! A shared routine's state becomes facts for the same function, so that one machine's success
//! closes another's failure. Where a problem is no machine's own, the shared state picks one to
//! alert.

pub mod alert;
mod decide;
mod fact;
pub mod wording;

use super::RunId;
use crate::text::string_enum;
pub use decide::{Problems, decide};
pub use fact::{Dismissal, Fact, FactScope, ItemFact, RunFact, Standing, work_of_event};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The routine name under which the machine's own problems are stored. No file can have it.
pub const MACHINE: &str = "(apx)";

string_enum!(
    /// The kinds are ordered with the most urgent first.
    #[derive(PartialOrd, Ord)]
    ProblemKind {
        Store = "store",
        Unknown = "unknown",
        Waiting = "waiting",
        Daemon = "daemon",
        Cluster = "cluster",
        Stuck = "stuck",
        Budget = "budget",
        Paused = "paused",
        Failed = "failed",
        Items = "items",
        Invalid = "invalid",
        Overdue = "overdue",
        Late = "late",
        Missed = "missed",
        Source = "source",
        Unserved = "unserved",
        Trigger = "trigger",
        Channel = "channel",
Alert = "alert",
        Ping = "ping",
    }
);

/// What a problem is about. A routine has at most one problem for each subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// A run that is in doubt, waits for an approval, or is late.
    Run(RunId),
    /// Work that failed before it had a draft: a plain slot, an event, or a value of `for_each`.
    Work(String),
    /// Work that failed with a draft. A later skipped run does not close this problem.
    Draft(String),
    /// A listed item, by its position among the routine's items.
    Item(i64),
    /// A webhook that was refused, identified by the work that it asked for.
    RefusedEvent(String),
    /// One feed or page of several.
    Source(String),
    /// An `on_failure` or `on_recovery` command, by its id.
    AlertCommand(String),
    /// A shared routine's problems of one kind, for which this machine has agreed to alert.
    Shared(ProblemKind),
    /// The routine's file, or config.yaml for a problem of the machine.
    File,
    /// The routine's file disappeared without `routine remove`.
    MissingFile,
    /// The project's `routines/` folder is gone.
    MissingFolder,
    /// `pause_after` or a file trigger has stopped the routine.
    Stopped,
    MissedSlot,
    /// The deadline that `expect_ok_within` sets.
    Deadline,
    /// A long run makes slot after slot skip.
    Overlap,
    /// Items beyond `limit` are waiting, and no slot will come for them.
    Backlog,
    /// Watched files that changed between a backup and its restore.
    RestoredFiles,

    Ping,
    FileWatch,
    /// A webhook, a Telegram command or an `after` that can never arrive.
    Listener,
    /// A channel that has an open question, and cannot be read.
    Channel(String),
    /// The machine's link to Temporal.
    Cluster,
}

string_enum!(Awareness {
    /// Nobody knows of the problem yet.
    New = "new",
    /// A person saw it happen in a terminal, so it gets an alert only through `on_failure`.
    Seen = "seen",
    Alerted = "alerted",
});

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub kind: ProblemKind,
    pub subject: Subject,
    pub cause: String,
    /// The run that a person should continue or cancel. Retention does not delete it.
    pub run: Option<RunId>,
    /// For a shared run, the machine on which it has that id.
    pub node: Option<String>,
    /// The key of the affected item, or the value of `for_each`.
    pub item: Option<String>,
    pub opened_at: Timestamp,
    /// When the same work last failed.
    pub updated_at: Timestamp,
    pub awareness: Awareness,
    /// When the problem is next due for an alert or a reminder.
    pub alert_at: Option<Timestamp>,
}

impl Subject {
    /// The subjects about a routine's file. A routine has at most one, and none once the file is
    /// read.
    pub const OF_THE_FILE: [Self; 3] = [Self::File, Self::MissingFile, Self::MissingFolder];
}

impl ProblemKind {
    /// The kinds that do not mean that the routine's work went wrong. They neither prevent a
    /// recovery nor make a ping report a failure.
    pub const NO_FAULT: [Self; 3] = [Self::Waiting, Self::Alert, Self::Ping];

    pub fn is_a_fault(self) -> bool {
        !Self::NO_FAULT.contains(&self)
    }

    pub fn is_a_failed_run(self) -> bool {
        matches!(self, Self::Failed | Self::Budget)
    }
}

/// Whether one new run would do pending work without repeating any. `is_under_way` means that a run
/// is queued or running, and `has_slots` that the routine can run with no event.
pub fn needs_a_new_run(open: &[Problem], is_under_way: bool, has_slots: bool) -> bool {
    // The new run might do the very work that is in doubt.
    let is_in_doubt =
        |problem: &Problem| problem.kind == ProblemKind::Unknown && problem.run.is_none();
    if open.iter().any(is_in_doubt) {
        return false;
    }
    // A new run is safe for items, since their keys keep them from being done twice.
    if open
        .iter()
        .any(|problem| problem.kind == ProblemKind::Items)
    {
        return true;
    }
    let has_a_slot_to_run =
        |problem: &Problem| matches!(problem.subject, Subject::MissedSlot | Subject::Deadline);
    let has_the_work =
        |problem: &Problem| problem.run.is_some() && problem.kind != ProblemKind::Alert;
    has_slots
        && !is_under_way
        && open.iter().any(has_a_slot_to_run)
        && !open.iter().any(has_the_work)
}

impl Problem {
    /// Creates a problem that is due for an alert at once.
    pub fn new(kind: ProblemKind, subject: Subject, cause: String, now: Timestamp) -> Self {
        Self {
            kind,
            subject,
            cause,
            run: None,
            node: None,
            item: None,
            opened_at: now,
            updated_at: now,
            awareness: Awareness::New,
            alert_at: Some(alert::AT_ONCE),
        }
    }

    /// Turns off alerts for a problem that a person knows of by other means.
    pub fn silence(&mut self) {
        self.awareness = Awareness::Alerted;
        self.alert_at = None;
    }

    /// The run's id for display: `12`, or `laptop-12` for a shared run.
    pub fn run_name(&self) -> Option<String> {
        let id = self.run?;
        Some(match &self.node {
            Some(node) => format!("{node}-{id}"),
            None => id.to_string(),
        })
    }
}
