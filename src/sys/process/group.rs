//! The files that track a step's processes. Any process can use them to see whether the step is
//! still running, and to end it.

use crate::sys::clock;
use crate::text::time::{MILLISECOND, SECOND};
use jiff::SignedDuration;
use rustix::process::{Pid, Signal, kill_process_group};
use std::path::{Path, PathBuf};

/// The wait between TERM and KILL.
pub const GRACE: SignedDuration = SignedDuration::from_secs(5);

pub struct ProcessFiles {
    /// Every process of the step inherits a lock on this file.
    pub(super) lock: PathBuf,
    /// The file that lists the step's process groups, one per line. They are signalled only while
    /// the lock is held, since ids are reused.
    pub(super) groups: PathBuf,
}

impl ProcessFiles {
    pub fn new(run_dir: &Path, seq: u32) -> Self {
        Self {
            lock: run_dir.join(format!("{seq}.lock")),
            groups: run_dir.join(format!("{seq}.groups")),
        }
    }

    pub fn is_alive(&self) -> bool {
        super::lock::is_held(&self.lock)
    }

    fn stored_groups(&self) -> Vec<Pid> {
        let text = std::fs::read_to_string(&self.groups).unwrap_or_default();
        text.lines()
            .filter_map(|line| Pid::from_raw(line.parse().ok().filter(|id| *id > 1)?))
            .collect()
    }

    pub fn signal(&self, signal: Signal) {
        if self.is_alive() {
            send(&self.stored_groups(), signal);
        }
    }

    /// Ends processes that outlived their runner. Returns whether all are gone, which is false if
    /// one has left its process group.
    pub async fn end(&self) -> bool {
        !self.is_alive() || self.end_groups(&self.stored_groups(), GRACE).await
    }

    pub(super) async fn end_groups(&self, groups: &[Pid], grace: SignedDuration) -> bool {
        send(groups, Signal::TERM);
        // A stopped process handles TERM only after it is continued.
        send(groups, Signal::CONT);
        self.outlast(grace).await;
        send(groups, Signal::KILL);
        self.outlast(SECOND).await
    }

    async fn outlast(&self, limit: SignedDuration) -> bool {
        let gone = async {
            while self.is_alive() {
                clock::sleep(MILLISECOND * 10).await;
            }
        };
        clock::timeout(limit, gone).await.is_some()
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.lock);
        let _ = std::fs::remove_file(&self.groups);
    }
}

/// Signals each group. Errors are ignored, since a group may already be gone (macOS returns EPERM
/// for zombies).
pub(super) fn send(groups: &[Pid], signal: Signal) {
    for group in groups {
        let _ = kill_process_group(*group, signal);
    }
}
