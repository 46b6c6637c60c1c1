//! A daemon's membership of a cluster. It does nothing unless the settings name a cluster.

use super::node::ClusterNode;
use super::{Link, Machine};
use crate::pipeline::RoutineName;
use crate::runner::RoutineSnapshot;
use crate::store::Store;
use crate::sys::clock;
use crate::text::time::SECOND;
use std::cell::RefCell;
use std::rc::Rc;

pub struct Membership {
    link: Rc<Link>,
    node: RefCell<Option<Rc<ClusterNode>>>,
}

impl Membership {
    pub fn new(link: Rc<Link>) -> Self {
        Self {
            link,
            node: RefCell::default(),
        }
    }

    fn node(&self) -> Option<Rc<ClusterNode>> {
        self.node.borrow().clone()
    }

    /// Joins, leaves or changes the cluster, as the settings now ask.
    pub fn adjust(&self, machine: Rc<dyn Machine>) {
        if self.node().is_some_and(|node| node.is_current()) {
            return;
        }
        self.link
            .follow(&machine.runner().home, &machine.runner().settings());
        // Temporal allows a connection only one worker for each queue.
        self.link.disconnect();
        let new = ClusterNode::start(machine, self.link.clone());
        if let Some(old) = self.node.replace(new) {
            old.stop();
        }
    }

    /// Offers a shared routine to the cluster, or withdraws one that is now local. Call it when a
    /// slot has come or the file was reloaded.
    pub fn note_routine(&self, routine: &RoutineSnapshot) {
        let Some(node) = self.node() else {
            return;
        };
        let name = RoutineName::new(&routine.project.name, &routine.name);
        if routine.timing.runs_on.is_some() {
            node.offer(name);
        } else {
            node.withdraw(name);
        }
    }

    pub fn note_routine_gone(&self, project: &str, routine: &str) {
        if let Some(node) = self.node() {
            node.withdraw(RoutineName::new(project, routine));
        }
    }

    pub fn note_run_ended(&self) {
        if let Some(node) = self.node() {
            node.note_run_ended();
        }
    }

    /// Stops beginning new shared runs.
    pub fn drain(&self) {
        if let Some(node) = self.node() {
            node.drain();
        }
    }

    /// Reports this machine's runs one last time, so that one that was cut off before any effect
    /// can move at once.
    pub async fn finish(&self, store: &Store) {
        if self.node().is_some() {
            clock::timeout(SECOND * 4, self.link.report_all(store)).await;
        }
    }
}
