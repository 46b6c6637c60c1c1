//! A daemon's part in a cluster: it offers slots, does tasks, and reports its copies of runs.

mod duplicates;
mod duties;
mod offers;
mod problems;
mod reports;

use super::config::TemporalTarget;
use super::{Assignment, Link, WorkerKind, queue_name};
use crate::cluster::protocol::{Queue, RoutineName, TaskEnd};
use crate::error::Error;
use crate::pipeline::{Run, RunId};
use crate::runner::{FileState, Runner};
use crate::settings::cluster::ClusterConfig;
use crate::store::Reader;
use crate::sys::clock;
use crate::text::time::{MINUTE, SECOND};
use jiff::Timestamp;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_local;
use tracing::{info, warn};

/// The limit for watch tasks. They do not count towards `max_concurrent_runs`, since the watched
/// run already does.
const MAX_WATCHES: usize = 4096;

/// What a cluster node needs from its daemon.
pub trait Machine {
    fn runner(&self) -> &Runner;
    /// Returns the state of a routine's file, or `None` while it is being saved or its folder is
    /// missing.
    fn routine(&self, name: &RoutineName) -> Option<FileState>;
    /// Reserves a place among `max_concurrent_runs`, if one is free.
    fn reserve(self: Rc<Self>) -> Option<Box<dyn RunPlace>>;
    /// Wakes the daemon, since a run or a notice may be ready to start.
    fn wake(&self);
}

/// A place for one run. Dropping it gives the place back.
pub trait RunPlace {
    fn launch(self: Box<Self>, run: Run);
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Lifecycle {
    Serving,
    /// The node begins no more runs, and still serves those that it has.
    Draining,
    Stopped,
}

pub struct ClusterNode {
    machine: Rc<dyn Machine>,
    link: Rc<Link>,
    target: TemporalTarget,
    /// The daemon's `max_concurrent_runs` when the node was made.
    capacity: usize,
    stage: watch::Sender<Lifecycle>,
    inbox: mpsc::UnboundedSender<Assignment>,
    queues: RefCell<HashSet<String>>,
    offers: offers::Offers,
    list: duplicates::StateList,
    /// `awake_at` is when the node last noted that it was running. `back_at` is when it last came
    /// back from a sleep or a lost connection.
    awake_at: Cell<Timestamp>,
    back_at: Cell<Timestamp>,
    /// The runs whose reports are on their way.
    reporting: RefCell<HashSet<RunId>>,
    /// Notified when a run ends or begins to rest.
    changed: Notify,
    /// Since when Temporal has not answered, and why.
    cut_off: RefCell<Option<(Timestamp, String)>>,
}

impl ClusterNode {
    /// Starts the node and its background tasks. Returns `None` if the settings name no usable
    /// cluster.
    pub fn start(machine: Rc<dyn Machine>, link: Rc<Link>) -> Option<Rc<Self>> {
        let settings = machine.runner().settings();
        let (inbox, assignments) = mpsc::unbounded_channel();
        let node = Rc::new(Self {
            target: TemporalTarget::of(&machine.runner().home, &settings).ok()?,
            capacity: settings.config.max_concurrent_runs,
            machine,
            link,
            stage: watch::Sender::new(Lifecycle::Serving),
            inbox,
            queues: RefCell::default(),
            offers: offers::Offers::default(),
            list: duplicates::StateList::default(),
            awake_at: Cell::new(clock::now()),
            back_at: Cell::new(clock::now()),
            reporting: RefCell::default(),
            changed: Notify::new(),
            cut_off: RefCell::default(),
        });
        let ClusterConfig {
            node: name,
            temporal,
            ..
        } = node.config();
        info!("sharing routines as {name}, through Temporal at {temporal}");
        spawn_local(
            node.clone()
                .keep_working(WorkerKind::SharedStates, Lifecycle::Stopped),
        );
        node.serve("", &Queue::Node(name.clone()));
        node.spawn(node.clone().do_tasks(assignments));
        node.spawn(node.clone().keep_reporting());
        node.spawn(node.clone().keep_following_states());
        node.spawn(node.clone().withdraw_removed());
        Some(node)
    }

    /// Whether the node still matches the settings. If not, it must be replaced.
    pub fn is_current(&self) -> bool {
        let runner = self.machine.runner();
        let settings = runner.settings();
        TemporalTarget::of(&runner.home, &settings).as_ref() == Ok(&self.target)
            && settings.config.max_concurrent_runs == self.capacity
    }

    pub fn note_run_ended(&self) {
        self.changed.notify_waiters();
    }

    pub fn drain(&self) {
        self.stage.send_replace(Lifecycle::Draining);
    }

    pub fn stop(&self) {
        self.stage.send_replace(Lifecycle::Stopped);
    }

    fn config(&self) -> &ClusterConfig {
        &self.target.config
    }

    fn db(&self) -> &Reader {
        self.machine.runner().store.read()
    }

    /// Returns when the node last came back from a sleep or a lost connection. What it learned
    /// about other machines before then may be stale. Over a minute between two calls counts as a
    /// sleep.
    fn back_at(&self) -> Timestamp {
        if clock::since(self.awake_at.replace(clock::now())) > MINUTE {
            self.back_at.set(clock::now());
        }
        self.back_at.get()
    }

    async fn reaches(&self, stage: Lifecycle) {
        let _ = self.stage.subscribe().wait_for(|now| *now >= stage).await;
    }

    /// Runs `work` until it ends or the node stops.
    fn spawn(self: &Rc<Self>, work: impl Future<Output = ()> + 'static) {
        let node = self.clone();
        spawn_local(async move {
            tokio::select! { () = work => {}, () = node.reaches(Lifecycle::Stopped) => {} }
        });
    }

    /// Starts a worker for a task queue, unless there is one already.
    fn serve(self: &Rc<Self>, project: &str, queue: &Queue) {
        let name = queue_name(self.config().shared_project(project), queue);
        if !self.queues.borrow_mut().insert(name.clone()) {
            return;
        }
        let (at_once, until) = match queue {
            Queue::Label(_) => (self.capacity, Lifecycle::Draining),
            Queue::Node(_) => (MAX_WATCHES, Lifecycle::Stopped),
        };
        let work = WorkerKind::Tasks {
            queue: name,
            at_once,
            inbox: self.inbox.clone(),
        };
        spawn_local(self.clone().keep_working(work, until));
    }

    async fn keep_working(self: Rc<Self>, work: WorkerKind, until: Lifecycle) {
        while *self.stage.borrow() < until {
            let worked = match self.link.engine().await {
                Ok(engine) => engine.work(work.clone(), self.reaches(until)).await,
                Err(error) => Err(error),
            };
            if let Err(error) = worked {
                self.note_failure(&error);
                clock::sleep(SECOND).await;
            }
        }
    }

    async fn do_tasks(self: Rc<Self>, mut assignments: mpsc::UnboundedReceiver<Assignment>) {
        while let Some(Assignment {
            shared_state,
            task,
            done,
        }) = assignments.recv().await
        {
            let node = self.clone();
            // This task must outlive the node, so it avoids `self.spawn`. If its heartbeats
            // stopped, Temporal would treat the run's machine as lost.
            spawn_local(async move {
                done.send(match node.config().own_name(&shared_state) {
                    Some(name) => node.do_task(&name, task).await,
                    None => TaskEnd::HandedBack,
                })
            });
        }
    }

    /// Retries `ask` each second until it succeeds.
    async fn retry_until_ok<T>(&self, mut ask: impl AsyncFnMut() -> Result<T, Error>) -> T {
        loop {
            match ask().await {
                Ok(answer) => {
                    if self.cut_off.take().is_some() {
                        info!("Temporal answers again");
                    }
                    return answer;
                }
                Err(error) => self.note_failure(&error),
            }
            clock::sleep(SECOND).await;
        }
    }

    fn note_failure(&self, error: &Error) {
        self.back_at.set(clock::now());
        if self.cut_off.borrow().is_none() {
            self.cut_off
                .replace(Some((clock::now(), error.to_string())));
            warn!("shared routines wait, and local ones go on: {error}");
        }
    }
}
