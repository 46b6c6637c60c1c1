//! The tasks that Temporal gives this machine.

use super::{ClusterNode, Lifecycle, RunPlace};
use crate::cluster::protocol::StartGrant;
use crate::cluster::protocol::{
    ClusterAnswer, ClusterMessage, ClusterRun, ClusterTask, Denial, Duty, RoutineName, TaskEnd,
    TaskId, origin,
};
use crate::cluster::view::alert_in_words;
use crate::error::Error;
use crate::error::Result;
use crate::pipeline::problem::alert::Route;
use crate::pipeline::problem::{Fact, Subject};
use crate::pipeline::{Lease, Transition};
use crate::pipeline::{NoticeKind, Run, RunId};
use crate::runner::snapshot::new_run;
use crate::runner::{FileState, RoutineSnapshot, intake, notices, problems};
use crate::runner::{commit, rename};
use crate::settings::routine_files;
use crate::store::Tx;
use crate::sys::{clock, random};
use crate::text::time::{MILLISECOND, SECOND};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;
use tracing::warn;

/// How long a task waits for free capacity here, before it is handed back for another machine.
const WAIT_FOR_ROOM: SignedDuration = SignedDuration::from_secs(3);

impl ClusterNode {
    pub(super) async fn do_task(&self, name: &RoutineName, task: ClusterTask) -> TaskEnd {
        let done = match task.duty {
            Duty::Carry { slot, ready_at } => self.carry(name, task.id, slot, ready_at).await,
            Duty::Watch { nonce } => self.watch(&nonce).await,
            Duty::Alert(kind) => self.alert(name, task.id, kind).await,
        };
        done.unwrap_or_else(|error| {
            warn!(
                project = name.project,
                routine = name.routine,
                "a task is handed back: {error}"
            );
            TaskEnd::HandedBack
        })
    }

    fn runnable(&self, name: &RoutineName) -> Option<Arc<RoutineSnapshot>> {
        let FileState::Valid(routine) = self.machine.routine(name)? else {
            return None;
        };
        let label = routine.timing.runs_on.as_ref()?;
        self.config().has_label(label).then_some(routine)
    }

    async fn carry(
        &self,
        name: &RoutineName,
        task: TaskId,
        slot: Option<Timestamp>,
        ready_at: Option<Timestamp>,
    ) -> Result<TaskEnd> {
        let Some(place) = self.await_room(name).await? else {
            return Ok(TaskEnd::HandedBack);
        };
        let Some(routine) = self.runnable(name) else {
            return Ok(TaskEnd::HandedBack);
        };
        // The shared state gives out a slot once, so this matters only if Temporal has lost its
        // data.
        if let Some(slot) = slot
            && self.db().has_slot(&name.project, &name.routine, slot)?
        {
            return Ok(TaskEnd::AlreadyRun);
        }
        if ready_at.is_some_and(|at| !routine.timing.catch_up.allows(clock::since(at))) {
            return Ok(TaskEnd::TooLate);
        }
        let timing = &routine.timing;
        let zone = timing.zone(&jiff::tz::TimeZone::UTC).clone();
        let gives_way = |slot| {
            timing
                .catch_up
                .gives_way(&timing.schedule, &zone, slot, clock::now())
        };
        if ready_at.is_some() && slot.is_some_and(gives_way) {
            return Ok(TaskEnd::NextIsNear);
        }
        let node = self.config().node.clone();
        let nonce = random::token()?;
        let begin = ClusterMessage::Begin {
            task,
            node: node.clone(),
            nonce: nonce.clone(),
            digest: routine.digest(),
        };
        let grant = match self.link.tell(name, &begin).await? {
            ClusterAnswer::StartGrant(grant) => grant,
            ClusterAnswer::Denied(Denial::Moved) => return Ok(TaskEnd::Done),
            _ => return Ok(TaskEnd::HandedBack),
        };
        let cluster_run = ClusterRun {
            shared_state: name.clone(),
            key: grant.key.clone(),
            origin: origin(&self.config().shared_name(name), &grant.key),
            node,
            is_holder: false,
            follows_an_alert: grant.last_alert.alerted_at.is_some(),
            previous_input_digest: grant.previous_input_digest.clone(),
        };
        let runner = self.machine.runner();
        let lease = runner.leases.issue();
        let start = move |db: &Tx| start_shared(db, &routine, &grant, cluster_run, nonce, lease);
        let run = runner.store.write(start).await?;
        let id = run.id;
        place.launch(run);
        self.attend(id).await
    }

    /// Waits until no run of this routine is running here and the daemon has capacity, and reserves
    /// it. An outdated copy that still runs here ends by itself when it is refused a permit.
    async fn await_room(&self, name: &RoutineName) -> Result<Option<Box<dyn RunPlace>>> {
        let is_at_work = |run: &Run| run.lease().is_some() || run.orphaned_step.is_some();
        let until = tokio::time::Instant::now() + clock::std(WAIT_FOR_ROOM);
        while tokio::time::Instant::now() < until && *self.stage.borrow() == Lifecycle::Serving {
            if !self
                .db()
                .unfinished(&name.project, &name.routine)?
                .iter()
                .any(is_at_work)
                && let Some(place) = self.machine.clone().reserve()
            {
                return Ok(Some(place));
            }
            clock::timeout(MILLISECOND * 50, self.changed.notified()).await;
        }
        Ok(None)
    }

    async fn watch(&self, nonce: &str) -> Result<TaskEnd> {
        match self.db().shared_run_with_nonce(nonce)? {
            Some(id) => self.attend(id).await,
            None => Ok(TaskEnd::Lost),
        }
    }

    /// Waits while the copy is running or about to run, and then reports it. The task's heartbeats
    /// last that long.
    async fn attend(&self, id: RunId) -> Result<TaskEnd> {
        let is_at_work = |run: &Run| {
            let is_due = run.wake_at().is_some_and(|at| at <= clock::now());
            run.lease().is_some() || (is_due && !run.lacks_permit())
        };
        while is_at_work(&self.db().run(id)?) {
            clock::timeout(SECOND, self.changed.notified()).await;
        }
        self.report(id).await;
        Ok(TaskEnd::Done)
    }

    /// Whether this machine has a way to send the routine's alerts. The only channel may be in one
    /// machine's config.yaml, and then no other machine must take the alert.
    pub(super) fn can_alert(&self, name: &RoutineName) -> bool {
        let Some(FileState::Valid(file)) = self.machine.routine(name) else {
            return false;
        };
        let settings = self.machine.runner().settings();
        routine_files::load_again(&file.project.routines(), &file.name)
            .is_ok_and(|loaded| notices::route(&loaded.routine, &settings) != Route::Nobody)
    }

    /// Takes an alert that the shared state has raised, such as for a lost holder, and opens a
    /// local problem so that this machine sends it.
    async fn alert(&self, name: &RoutineName, task: TaskId, kind: NoticeKind) -> Result<TaskEnd> {
        if kind != NoticeKind::Recovery && !self.can_alert(name) {
            return Ok(TaskEnd::HandedBack);
        }
        let take = ClusterMessage::TakeAlert {
            task,
            token: random::token()?,
        };
        let ClusterAnswer::Alert(alert) = self
            .retry_until_ok(async || self.link.tell(name, &take).await)
            .await
        else {
            return Ok(TaskEnd::Done);
        };
        // A recovery needs no action here. The machine that alerted sends the recovery notice when
        // its own last problem closes.
        if let Some(kind) = alert.cause.problem_kind() {
            let subject = Subject::Shared(kind);
            let found = Fact::found(kind, subject.clone(), alert_in_words(name, &alert));
            let RoutineName { project, routine } = name.clone();
            let open = move |db: &Tx| {
                problems::note(db, &project, &routine, [Fact::Lapsed(subject), found])
            };
            self.machine
                .runner()
                .store
                .write_with_retry(open, Error::is_shortage)
                .await?;
            self.machine.wake();
        }
        Ok(TaskEnd::Done)
    }
}

/// Starts this machine's copy of a shared run.
fn start_shared(
    db: &Tx,
    routine: &RoutineSnapshot,
    grant: &StartGrant,
    cluster_run: ClusterRun,
    nonce: String,
    lease: Lease,
) -> Result<Run> {
    rename::recognise(db, routine)?;
    db.update_routine(&routine.project.name, &routine.name, |state| {
        state.alerted_at = state.alerted_at.max(grant.last_alert.alerted_at)
    })?;
    let run = Run {
        nonce,
        scheduled_for: grant.slot,
        cluster_run: Some(Box::new(cluster_run)),
        ..new_run(&routine.project, &routine.name, grant.trigger)?
    };
    let queued = Transition::Queue {
        due: run.created_at,
        reason: None,
    };
    intake::begin(db, commit::create(db, run, queued)?, routine, lease)
}
