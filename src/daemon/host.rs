//! The daemon's implementation of the runner's `Host` trait.

use super::catalog::{self, Catalog};
use crate::error::{Result, failed};
use crate::pipeline::{End, Entry, Halt, Record, Role, Run};
use crate::runner::followers::Leader;
use crate::runner::{EventTarget, Host};
use crate::store::Store;
use crate::sys::process::lock::DaemonLock;
use futures_util::future::LocalBoxFuture;
use std::cell::RefCell;
use std::rc::Rc;
use tracing::warn;

/// What makes this process the home's one daemon.
pub struct DaemonLocks {
    pub lock: DaemonLock,
    pub store: Rc<Store>,
}

impl DaemonLocks {
    /// Fails if the database or the lock file was removed or replaced. Another daemon could then
    /// start, and both would fire every slot.
    pub fn check(&self) -> Result<()> {
        let db = self.store.read();
        let gone = match (db.is_in_place(), self.lock.is_in_place()) {
            (true, true) => return Ok(()),
            (false, _) => "database",
            (true, false) => "lock",
        };
        let folder = db.folder().display();
        Err(failed!(
            "the daemon's {gone} in {folder} was removed or replaced, so it has stopped; start it \
             again"
        ))
    }
}

pub struct DaemonHost {
    pub catalog: Rc<RefCell<Catalog>>,
    pub locks: Rc<DaemonLocks>,
}

impl Host for DaemonHost {
    fn is_daemon(&self) -> bool {
        true
    }

    fn may_continue<'a>(&'a self, _: &'a Run) -> LocalBoxFuture<'a, Result<(), Halt>> {
        Box::pin(async { self.locks.check().map_err(|_| Halt::Shutdown) })
    }

    fn followers<'a>(&'a self, leader: Leader<'a>) -> LocalBoxFuture<'a, Vec<EventTarget>> {
        let is_served = self.catalog.borrow().serves(leader.project);
        Box::pin(async move {
            if is_served {
                catalog::followers(&self.catalog, &leader).await
            } else {
                leader.followers_in_files()
            }
        })
    }

    fn progress(&self, record: &Record, entry: &Entry) {
        let Some(attempt) = entry.attempt().map(|attempt| attempt.data) else {
            return;
        };
        let is_notice = matches!(
            attempt.intent.role,
            Role::Notify { .. } | Role::Alert { .. }
        );
        if is_notice && matches!(attempt.end(), Some(End::Failed(_) | End::Unknown(_))) {
            let Run {
                project,
                routine,
                id,
                ..
            } = &record.run;
            let cause = attempt.failure().text;
            warn!(
                project,
                routine,
                run = id,
                "a notice did not go out: {cause}"
            );
        }
    }

    fn waiting(&self, run: &Run, why: &str) {
        let Run {
            project,
            routine,
            id,
            ..
        } = run;
        warn!(project, routine, run = id, "waits: {why}");
    }
}
