//! The daemon's implementation of the cluster's `Machine` trait.

use super::Daemon;
use crate::cluster::{Machine, RunPlace};
use crate::pipeline::RoutineName;
use crate::pipeline::Run;
use crate::runner::{FileState, Runner};
use std::rc::Rc;

impl Machine for Daemon {
    fn runner(&self) -> &Runner {
        &self.runner
    }

    fn routine(&self, name: &RoutineName) -> Option<FileState> {
        let mut catalog = self.catalog.borrow_mut();
        if !catalog.projects().contains(&name.project) {
            return Some(FileState::Missing);
        }
        // A missing folder may be a disk that is not mounted yet, so do not report its routines as
        // removed.
        let file = catalog.current(&name.project, &name.routine, &self.runner.settings())?;
        (!catalog.is_away(&name.project)).then_some(file)
    }

    fn reserve(self: Rc<Self>) -> Option<Box<dyn RunPlace>> {
        let most = self.runner.settings().config.max_concurrent_runs;
        if self.running.get() >= most || self.is_leasing.get() {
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

impl RunPlace for Place {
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
