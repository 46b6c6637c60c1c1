//! Intent, execute, outcome: the one path for scheduled, manual, triggered, resumed and dry runs.

pub mod approval;
mod binary;
pub mod control;
mod dry;
mod environment;
mod execute;
mod finish;
mod handler;
mod job;

mod prompt;
pub mod recover;

use crate::error::{Error, Result};
use crate::pipeline::{Status, Step};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::{Db, Run, Store, Subject};
use crate::sys::clock;
use crate::sys::clock::{Millis, SECOND};
use crate::sys::process::lock::Owner;
pub use dry::{Dry, Preview};
pub use environment::ledger_of_this_step;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::watch;

pub struct Runner {
    pub home: Home,
    pub store: Rc<Store>,
    pub owner: Owner,
    pub settings: RefCell<Rc<Settings>>,
    host: Box<dyn Host>,
    binary: binary::Binary,
    halt: watch::Sender<Option<Halt>>,
}

/// What differs between the daemon and a command in a terminal.
pub trait Host {
    fn is_daemon(&self) -> bool;
    /// The routines with an `after` trigger on this one.
    fn followers(&self, project: &Project, routine: &str, settings: &Settings)
    -> Vec<Arc<Subject>>;
    /// A step has begun or ended.
    fn step(&self, run: &Run, step: &Step);
    /// The run is held up, and why.
    fn waiting(&self, run: &Run, why: &str);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Halt {
    Cancel,
    Shutdown,
}

/// How long a run that rests in a terminal is kept from the daemon, whose environment may differ.
const HEAD_START: Millis = 2 * SECOND;

impl Runner {
    pub fn new(
        home: Home,
        store: Rc<Store>,
        settings: Settings,
        host: Box<dyn Host>,
    ) -> Result<Self> {
        Ok(Self {
            owner: Owner::acquire(&home.state)?,
            binary: binary::Binary::pin(&home.state)?,
            settings: RefCell::new(Rc::new(settings)),
            halt: watch::Sender::new(None),
            home,
            store,
            host,
        })
    }

    pub fn settings(&self) -> Rc<Settings> {
        self.settings.borrow().clone()
    }

    /// Cuts short every step that is running, now or later.
    pub fn halt(&self, how: Halt) {
        self.halt.send_replace(Some(how));
    }

    async fn halted(&self) -> Halt {
        self.halt
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|halt| *halt)
            .unwrap_or(Halt::Shutdown)
    }

    /// Carries a run that this runner has taken until it ends or rests.
    pub async fn drive(&self, run: Run) -> Result<Run> {
        job::drive(self, &self.store, run, None).await
    }

    /// Carries a run in the foreground: through its delays, and past whatever holds it up.
    pub async fn see_through(&self, mut run: Run) -> Result<Run> {
        let mut said = None;
        loop {
            if run.owner.as_ref() == Some(&self.owner.token) {
                run = self.drive(run).await?;
                continue;
            }
            if !run.status.is_active() {
                return Ok(run);
            }
            if *self.halt.borrow() == Some(Halt::Shutdown) {
                return Err(crate::error::failed!(
                    "stopped by a signal; a daemon will resume run {0}, or use `apx run retry {0}`",
                    run.id
                ));
            }
            let (id, token) = (run.id, self.owner.token.clone());
            let obstacle = self.store.read().obstacle(&run)?;
            let why = obstacle
                .as_ref()
                .map(Run::in_the_way)
                .or(run.reason.clone());
            if why != said {
                why.iter().for_each(|why| self.host.waiting(&run, why));
                said = why;
            }
            let left = run
                .wake_at
                .map_or(SECOND, |at| at - HEAD_START - clock::now());
            if left <= 0 && obstacle.is_none() {
                run = self
                    .store
                    .write(move |db| control::take_if_free(db, id, &token))
                    .await?;
                continue;
            }
            tokio::select! {
                () = clock::sleep(if left > 0 { left.min(250) } else { 250 }) => recover::sweep(&self.store).await.map(drop)?,
                halt = self.halted() => {
                    if halt == Halt::Cancel {
                        return control::cancel(&self.store, id).await;
                    }
                }
            }
            run = self.store.read().run(id)?;
        }
    }

    /// Writes, and keeps trying while the store is unwell: an outcome that was seen must not be lost to a full disk.
    async fn record<T: Send + 'static>(
        &self,
        journal: &Store,
        run: &Run,
        change: impl Fn(&Db) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let change = Arc::new(change);
        let mut failures = 0;
        loop {
            let change = change.clone();
            match journal.write(move |db| change(db)).await {
                Err(Error::Store(cause))
                    if self.halt.borrow().is_none() && (self.host.is_daemon() || failures < 5) =>
                {
                    if failures == 0 {
                        self.host.waiting(run, &cause);
                    }
                    failures += 1;
                    clock::sleep(SECOND).await;
                }
                result => return result,
            }
        }
    }
}

/// What to type next about a run that has not ended well.
pub fn advice(run: &Run) -> Vec<String> {
    let id = run.id;
    match run.status {
        _ if run.unsettled.is_some() => {
            vec![
                format!("apx run resolve {id} --done"),
                format!("apx run resolve {id} --not-done"),
            ]
        }
        Status::Waiting => vec![
            format!("apx run approve {id}"),
            format!("apx run reject {id}"),
        ],
        Status::Error => vec![
            format!("apx run retry {id}"),
            format!("apx run retry {id} --current"),
        ],
        Status::Expired => vec![format!("apx run retry {id}")],
        Status::Queued if run.started_at.is_some() && run.crashes > 0 => {
            vec![format!("apx run retry {id}")]
        }
        _ => Vec::new(),
    }
}
