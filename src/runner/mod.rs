//! Carries runs: scheduled, manual, triggered, resumed and dry ones alike.
//!
//! # How it works
//!
//! The runner decides nothing. It asks `pipeline`, does what that answers, and writes the result.
//!
//! 1. `intake` stores a new run, or takes a resting one, and gives it a lease. Only the holder of
//!    the lease may write the run's steps.
//! 2. `job` loops until the run ends or rests. It asks the planner for the next action. For a step,
//!    `clearance` waits out any process of an earlier attempt, and `request` gathers what the
//!    executor needs. A shared run also gets a `permit` if the step has effects.
//! 3. The job writes the step's intent, calls `steps::execute`, and writes the outcome. The intent
//!    is on disk first, so after a crash `recover` knows which step was under way.
//! 4. Each write goes through `commit`. In the same transaction, that updates all that follows from
//!    the run's new state: its routine's health, its `item_keys` and its `problems`.
//! 5. `notices` later turns the problems that are due into alerts, which are runs too.
//!
//! # What a step can reach
//!
//! A [`Runner`] lives as long as the process. A `RunContext` holds what is fixed while one run is
//! carried, such as its routine and its mask. A `steps::StepRequest` owns all that one step needs,
//! and has no way back to either. A [`Host`] is what differs between the daemon and a terminal.
//!
//! A function here that takes a `Tx` is part of its caller's transaction.

mod binary;
mod clearance;
pub mod commit;
pub mod context;
mod dry;
mod environment;
pub mod feed_reports;
pub mod followers;
mod foreground;
pub mod intake;
pub mod item_history;
pub mod item_keys;
pub mod items;
mod job;
pub mod notices;
pub mod permit;
pub mod ping;
pub mod problems;
pub mod recover;
pub mod rename;
mod request;
pub mod snapshot;
pub mod workspace;
mod write;

use crate::error::{Error, Result};
use crate::pipeline::{Entry, Halt, Lease, Record, Run};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::store::Store;
use crate::sys::process::lock::RunnerLock;
pub use dry::{Dry, StandIns};
pub use environment::{ROUTINE_ZONE, is_within_a_step, this_step};
use followers::Leader;
use jiff::SignedDuration;
pub use snapshot::{EventTarget, FileState, RoutineSnapshot};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tokio::sync::watch;

/// How much later a daemon may wake a run that rests in a terminal. This lets the terminal resume
/// it first, since the daemon's environment may differ.
const HEAD_START: SignedDuration = SignedDuration::from_secs(2);
/// How often a terminal tries a write that the store cannot take. A daemon goes on trying.
const WRITE_TRIES: u32 = 5;

use futures_util::future::LocalBoxFuture;

/// What differs between the daemon and a command in a terminal.
pub trait Host {
    fn is_daemon(&self) -> bool;
    /// Whether what steps print also goes to stderr.
    fn shows_output(&self) -> bool {
        false
    }

    /// Asked before each step that has effects. A refusal stops the run before that step's intent.
    fn may_continue<'a>(&'a self, run: &'a Run) -> LocalBoxFuture<'a, Result<(), Halt>>;
    /// The routines that are to get an event for a run that ends `ok`.
    fn followers<'a>(&'a self, leader: Leader<'a>) -> LocalBoxFuture<'a, Vec<EventTarget>>;
    /// An entry was added to the run's journal, or an attempt has ended.
    fn progress(&self, record: &Record, entry: &Entry);
    /// Reports why the run has to wait.
    fn waiting(&self, run: &Run, why: &str);
}

pub struct Runner {
    pub home: Home,
    pub store: Rc<Store>,
    pub owner: RunnerLock,
    pub leases: Leases,
    pub settings: RefCell<Rc<Settings>>,
    pub pings: ping::Pings,
    pub permits: Rc<dyn permit::Permits>,
    host: Rc<dyn Host>,
    binary: binary::Binary,
    halt: watch::Sender<Option<Halt>>,
}

/// Issues one runner's leases, from any thread.
#[derive(Clone)]
pub struct Leases {
    runner: String,
    issued: Arc<AtomicU64>,
}

impl Leases {
    pub fn issue(&self) -> Lease {
        Lease {
            runner: self.runner.clone(),
            number: self.issued.fetch_add(1, Ordering::Relaxed) + 1,
        }
    }
}

impl Runner {
    pub fn new(
        home: Home,
        store: Rc<Store>,
        settings: Settings,
        host: Box<dyn Host>,
        permits: Rc<dyn permit::Permits>,
    ) -> Result<Self> {
        let owner = RunnerLock::acquire(&home.state)?;
        Ok(Self {
            leases: Leases {
                runner: owner.token.clone(),
                issued: Arc::default(),
            },
            owner,
            binary: binary::Binary::pin(&home.state)?,
            settings: RefCell::new(Rc::new(settings)),
            halt: watch::Sender::new(None),
            home,
            store,
            pings: ping::Pings::default(),
            permits,
            host: host.into(),
        })
    }

    pub fn settings(&self) -> Rc<Settings> {
        self.settings.borrow().clone()
    }

    /// Returns what a shared run needs to ask for permits. `None` for a local run, which needs
    /// none.
    fn permit_seeker(&self, run: &Run) -> Option<permit::PermitSeeker> {
        run.cluster_run.as_ref()?;
        let host = self.host.clone();
        let waiting = run.clone();
        Some(permit::PermitSeeker {
            store: self.store.clone(),
            permits: self.permits.clone(),
            run: run.id,

            say_waiting: Box::new(move |why| host.waiting(&waiting, why)),
        })
    }

    /// Cuts short every step that is running, now or later.
    pub fn halt(&self, how: Halt) {
        self.halt.send_replace(Some(how));
    }

    pub fn is_halted(&self) -> bool {
        self.halt.borrow().is_some()
    }

    async fn halted(&self) -> Halt {
        let mut receiver = self.halt.subscribe();
        let halt = receiver.wait_for(Option::is_some).await;
        halt.ok().and_then(|halt| *halt).unwrap_or(Halt::Shutdown)
    }

    /// Carries a run that this runner has taken until it ends or rests.
    pub async fn drive(&self, run: Run) -> Result<Run> {
        job::drive(self, run, None).await
    }

    /// Queues the notices that are due for a run's routine.
    pub async fn queue_notices(&self, run: &Run) -> Result<Vec<Run>> {
        let is_own =
            |project: &str, routine: &str| project == run.project && routine == run.subject();
        notices::queue_due(&self.home, &self.store, &self.settings(), is_own).await
    }

    /// Decides whether a run's write is tried again. An outcome that was seen must not be lost to a
    /// full disk, so a daemon goes on trying until it is stopped.
    fn retry_policy<'a>(&'a self, run: &'a Run) -> impl FnMut(&Error) -> bool + 'a {
        let mut failures = 0;
        move |error| {
            let is_transient = matches!(error, Error::Store(_)) || error.is_shortage();
            let has_tries_left = self.host.is_daemon() || failures < WRITE_TRIES;
            if !is_transient || !has_tries_left || self.is_halted() {
                return false;
            }
            if failures == 0 {
                self.host.waiting(run, &error.to_string());
            }
            failures += 1;
            true
        }
    }
}
