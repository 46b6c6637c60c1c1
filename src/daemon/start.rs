//! Which resting runs the daemon takes up, and seeing each to its end.

use super::{Daemon, log};
use crate::error::Result;
use crate::pipeline::Run;
use crate::pipeline::recover::Departure;
use crate::runner::{FileState, Leases, RoutineSnapshot, intake, recover};
use crate::store::Db;
use crate::sys::clock;
use crate::text::time::{self, MINUTE, SECOND};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use tracing::{error, info, warn};

/// Which runs are this daemon's to carry.
pub struct DaemonScope {
    projects: HashSet<String>,
    /// Without `--project`, it also finishes a run that a person began in a project that it does
    /// not serve.
    finishes_any: bool,
}

impl DaemonScope {
    pub fn covers(&self, run: &Run) -> bool {
        if self.projects.contains(&run.project) {
            // A folder that is away may be a disk that is not mounted yet. `status` names it.
            return run.is_notice() || run.root.as_ref().is_none_or(|root| root.is_dir());
        }
        self.finishes_any && (run.has_begun() || run.is_notice())
    }
}

/// Takes up as many due runs as there is room for. It is made on the daemon's thread and used in a
/// transaction.
pub struct Taker {
    scope: DaemonScope,
    room: usize,
    leases: Leases,
    /// The files that were just read, by project and name. A run begins only with such a file.
    files: HashMap<(String, String), Arc<RoutineSnapshot>>,
}

impl Taker {
    pub fn allow(&mut self, routine: Arc<RoutineSnapshot>) {
        self.files.insert(
            (routine.project.name.clone(), routine.name.clone()),
            routine,
        );
    }

    fn file_of(&self, run: &Run) -> Option<&Arc<RoutineSnapshot>> {
        self.files.get(&(run.project.clone(), run.routine.clone()))
    }

    fn wants(&self, db: &Db, run: &Run) -> Result<bool> {
        if run.has_begun() || run.is_notice() {
            return Ok(self.scope.covers(run));
        }
        let Some(file) = self.file_of(run).filter(|_| self.scope.covers(run)) else {
            return Ok(false);
        };
        let is_paused = db
            .pause_of(&run.project, &run.routine, clock::now())?
            .is_active();
        let is_local = file.timing.runs_on.is_none();
        Ok(is_local && !is_paused && file.is_active(&db.routine(&run.project, &run.routine)?))
    }

    pub fn take(&self, db: &Db) -> Result<Vec<Run>> {
        let take = |run: Run| match self.file_of(&run).filter(|_| !run.has_begun()) {
            Some(file) => intake::begin(db, run, file, self.leases.issue()),
            None => intake::take(db, run, self.leases.issue()),
        };
        intake::due(db, self.room, |run| self.wants(db, run))?
            .into_iter()
            .map(take)
            .collect()
    }
}

impl Daemon {
    pub(super) fn scope(&self) -> DaemonScope {
        DaemonScope {
            projects: self.catalog.borrow().projects(),
            finishes_any: self.only.is_none(),
        }
    }

    pub(super) fn taker(&self) -> Taker {
        let most = self.runner.settings().config.max_concurrent_runs;
        Taker {
            scope: self.scope(),
            room: (most + self.runner.awaiting_leave.get()).saturating_sub(self.running.get()),
            leases: self.runner.leases.clone(),
            files: HashMap::new(),
        }
    }

    /// A run whose routine's file is invalid or missing waits for it.
    pub(super) async fn take_due(&self) -> Result<Vec<Run>> {
        let db = self.runner.store.read();
        let settings = self.runner.settings();
        let mut taker = self.taker();
        let due = intake::due(db, taker.room, |run| {
            let file = || {
                self.catalog
                    .borrow_mut()
                    .current(&run.project, &run.routine, &settings)
            };
            if !run.has_begun()
                && let Some(FileState::Valid(routine)) = file()
            {
                taker.allow(routine);
            }
            taker.wants(db, run)
        })?;
        if due.is_empty() {
            return Ok(due);
        }
        self.take_in(move |db| taker.take(db)).await
    }

    /// Writes a change that takes up runs, which the caller launches before it next waits.
    pub(super) async fn take_in<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.is_taking.set(true);
        let taken = self.runner.store.write(change).await;
        self.is_taking.set(false);
        taken
    }

    pub(super) fn launch(self: &Rc<Self>, run: Run) {
        self.running.update(|running| running + 1);
        tokio::task::spawn_local(carry(self.clone(), run));
    }
}

async fn carry(daemon: Rc<Daemon>, run: Run) {
    log_lateness(&run);
    // A task of its own, so that even after a panic the run is recovered.
    let driver = daemon.clone();
    let taken = run.clone();
    match tokio::task::spawn_local(async move { driver.runner.drive(taken).await }).await {
        Ok(Ok(run)) => log_result(daemon.runner.store.read(), &run),
        Ok(Err(error)) => give_up(&daemon, &run, &error.to_string()).await,
        Err(panic) => give_up(&daemon, &run, &panic.to_string()).await,
    }
    daemon.running.update(|running| running - 1);
    daemon.wake.notify_one();
    if let Some(node) = daemon.node() {
        node.note_run_ended();
    }
}

fn log_lateness(run: &Run) {
    let Run {
        project,
        routine,
        id,
        ..
    } = run;
    let Some((slot, start)) = run.scheduled_for.zip(run.started_at) else {
        return;
    };
    let late = start.duration_since(slot);
    if late >= MINUTE && run.crashes == 0 {
        info!(
            project,
            routine,
            run = id,
            "starting {} after its slot",
            time::span(late)
        );
    }
}

fn log_result(db: &Db, run: &Run) {
    let Run {
        project, routine, ..
    } = run;
    let denied = db.denied_tools(run.id).unwrap_or_default();
    let denied = (!denied.is_empty()).then(|| format!("[denied: {}] ", denied.join(", ")));
    let output = db
        .draft(run)
        .ok()
        .flatten()
        .and_then(|draft| draft.text(1024).ok());
    log::run(run, Some(denied.into_iter().chain(output).collect()));
    if run.status().is_failure() && db.routine(project, routine).is_ok_and(|state| state.paused) {
        warn!(
            project,
            routine, "paused by pause_after; `apx routine enable {routine}` resumes it"
        );
    }
}

/// Counts as a crash of this run, so that one that fails again and again is ended.
async fn give_up(daemon: &Daemon, run: &Run, cause: &str) {
    let Run {
        project,
        routine,
        id,
        ..
    } = run;
    error!(project, routine, run = id, "cannot go on: {cause}");
    while recover::release(&daemon.runner.store, run, Departure::Crash)
        .await
        .is_err()
        && daemon.runner.store.can_write()
    {
        clock::sleep(SECOND).await;
    }
    clock::sleep(SECOND).await;
}
