//! The daemon, as its node in a cluster sees it.

use super::Daemon;
use crate::cluster::{Machine, Node, Reservation};
use crate::pipeline::Run;
use crate::pipeline::shared::BookName;
use crate::runner::{FileState, RoutineSnapshot, Runner};
use std::rc::Rc;
use tracing::error;

impl Machine for Daemon {
    fn runner(&self) -> &Runner {
        &self.runner
    }

    fn routine(&self, name: &BookName) -> Option<FileState> {
        let mut catalog = self.catalog.borrow_mut();
        if !catalog.projects().contains(&name.project) {
            return Some(FileState::Missing);
        }
        // A folder that is away may be a disk that is not mounted yet.
        let file = catalog.current(&name.project, &name.routine, &self.runner.settings())?;
        (!catalog.is_away(&name.project)).then_some(file)
    }

    fn reserve(self: Rc<Self>) -> Option<Box<dyn Reservation>> {
        let most = self.runner.settings().config.max_concurrent_runs;
        if self.running.get() >= most || self.is_taking.get() {
            return None;
        }
        self.running.update(|running| running + 1);
        Some(Box::new(Place(self)))
    }

    fn wake(&self) {
        self.wake.notify_one();
    }
}

struct Place(Rc<Daemon>);

impl Reservation for Place {
    fn launch(self: Box<Self>, run: Run) {
        self.0.launch(run);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.running.update(|running| running - 1);
        self.0.wake.notify_one();
    }
}

impl Daemon {
    pub(super) fn node(&self) -> Option<Rc<Node>> {
        self.node.borrow().clone()
    }

    /// Starts, replaces or ends the node, as the settings now ask.
    pub(super) fn adjust_node(self: &Rc<Self>) {
        if self.node().is_some_and(|node| node.is_current()) {
            return;
        }
        self.link.follow(&self.runner.home, &self.runner.settings());
        // Temporal allows a connection only one worker for each queue.
        self.link.disconnect();
        let new = Node::start(self.clone(), self.link.clone());
        if let Some(old) = self.node.replace(new) {
            old.stop();
        }
    }

    /// A routine's slot has come, or its file was read anew.
    pub(super) fn tell_node(&self, routine: &RoutineSnapshot) {
        let name = || BookName::new(&routine.project.name, &routine.name);
        match (self.node(), &routine.timing.runs_on) {
            (Some(node), Some(_)) => node.offer(name()),
            (Some(node), None) => node.withdraw(name()),
            (None, Some(_)) => error!(
                project = routine.project.name,
                routine = routine.name,
                "it has `runs_on` and is not run: {}",
                self.runner.books.refusal().unwrap_or_default()
            ),
            (None, None) => {}
        }
    }
}
