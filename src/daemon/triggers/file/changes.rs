//! Decides when to scan again. A small folder is simply scanned twice a second, which works on any
//! disk. A large one uses OS notifications, with a slow poll for the changes that they miss.

use super::scan::Pattern;
use crate::sys::clock;
use crate::sys::files::Stamp;
use crate::text::time::MINUTE;
use jiff::SignedDuration;
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use std::path::Path;
use std::sync::Arc;
use tokio::sync::Notify;

/// A scan that visits at most this many files and folders counts as small.
const SMALL: usize = 200;

#[derive(Default)]
pub struct Changes {
    is_large: bool,
    /// The OS watcher, and the inodes of the folders that it watches.
    watcher: Option<(RecommendedWatcher, Vec<Option<u64>>)>,
    reported: Arc<Notify>,
}

impl Changes {
    pub fn note_size(&mut self, visited: usize) {
        self.is_large = visited > SMALL;
    }

    /// Starts, replaces or stops the OS watcher as needed. Call this before a scan, so that no
    /// change falls between the two.
    pub fn follow(&mut self, root: &Path, globs: &[String]) {
        let patterns: Vec<Pattern> = globs
            .iter()
            .filter_map(|glob| Pattern::new(glob).ok())
            .collect();
        let inodes: Vec<_> = patterns
            .iter()
            .map(|pattern| Some(Stamp::of(&root.join(&pattern.start))?.inode))
            .collect();
        self.watcher
            .take_if(|(_, followed)| !self.is_large || *followed != inodes);
        if self.is_large && self.watcher.is_none() {
            self.watcher = self
                .start(root, &patterns)
                .ok()
                .map(|watcher| (watcher, inodes));
        }
    }

    fn start(&self, root: &Path, patterns: &[Pattern]) -> notify::Result<RecommendedWatcher> {
        let reported = self.reported.clone();
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                // Ignore access events, or each scan would trigger the next by opening folders.
                if !event.is_ok_and(|event| event.kind.is_access()) {
                    reported.notify_one();
                }
            })?;
        for pattern in patterns {
            let mode = if pattern.goes_deep() {
                RecursiveMode::Recursive
            } else {
                RecursiveMode::NonRecursive
            };
            watcher.watch(&root.join(&pattern.start), mode)?;
        }
        Ok(watcher)
    }

    /// Waits until a large folder should be scanned again. The wait is a multiple of `took`, the
    /// duration of the last scan.
    pub async fn wait(&self, took: SignedDuration) {
        if self.watcher.is_some() {
            clock::timeout((took * 500).min(MINUTE * 5), self.reported.notified()).await;
        } else if self.is_large {
            clock::sleep(took * 10).await;
        }
    }
}
