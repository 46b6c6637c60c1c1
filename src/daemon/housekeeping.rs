//! When to prune the record.

use super::Daemon;
use crate::error::Result;
use crate::settings::config::Retention;
use crate::store::Reader;
use crate::store::Tx;
use crate::sys::{clock, task};
use crate::text;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::task::JoinHandle;
use tracing::{info, warn};

/// Pruning reads the whole audit chain, so it waits for this many runs, or for an hour.
const RUNS_BETWEEN: usize = 1000;

#[derive(Default)]
pub struct Housekeeping {
    /// When pruning last began, and with which settings.
    last: Option<(Instant, Retention)>,
    runs_since: usize,
    /// The last audit entry when pruning last began, which shows whether anything has been written
    /// since.
    seen_until: Option<i64>,
    task: Option<JoinHandle<()>>,
}

impl Housekeeping {
    pub fn count(&mut self, runs: usize) {
        self.runs_since += runs;
    }

    /// Starts pruning in the background if it is due. `is_in_trouble` means that the store could
    /// not be written, and shortens the interval.
    pub fn consider(&mut self, daemon: &Rc<Daemon>, is_in_trouble: bool) {
        let retention = daemon.runner.settings().config.retention;
        let interval = Duration::from_secs(if is_in_trouble { 30 } else { 3600 });
        let is_time = self
            .last
            .is_none_or(|(at, rules)| rules != retention || at.elapsed() >= interval);
        let has_many_runs = self.runs_since >= RUNS_BETWEEN.min(retention.runs as usize);
        let head = || Some(daemon.runner.store.read().audit_head().ok()??.seq);
        let seen_until = retention.size.and_then(|_| head());
        let may_have_grown = seen_until != self.seen_until;
        if (is_time || has_many_runs || may_have_grown)
            && self.task.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.last = Some((Instant::now(), retention));
            self.runs_since = 0;
            self.seen_until = seen_until;
            self.task = Some(tokio::task::spawn_local(prune_and_log(
                daemon.clone(),
                retention,
            )));
        }
    }
}

async fn prune_and_log(daemon: Rc<Daemon>, retention: Retention) {
    if let Err(error) = crate::runner::workspace::sweep(daemon.runner.store.read()).await {
        warn!("cannot remove old workspaces: {error}");
    }
    let began = Instant::now();
    match prune(&daemon, retention).await {
        Ok(0) => {}
        Ok(count) => info!("pruned {}", text::count(count, "old run")),
        Err(error) => warn!("cannot prune old runs: {error}"),
    }
    // With a `size` limit, every poll may ask for another pass. Sleep, so that pruning takes a
    // small share of the time.
    if retention.size.is_some() {
        tokio::time::sleep(began.elapsed() * 10).await;
    }
}

async fn prune(daemon: &Daemon, retention: Retention) -> Result<usize> {
    let store = &daemon.runner.store;
    let mut count = 0;
    loop {
        let state = daemon.runner.home.state.clone();
        let plan = move || Reader::open(&state)?.plan_pruning(retention, clock::now());
        let Some(plan) = task::off_thread(plan).await? else {
            return Ok(count);
        };
        let folders: Vec<_> = plan
            .runs
            .iter()
            .map(|run| store.read().run_dir(*run))
            .collect();
        let is_partial = plan.is_partial();
        let delete = move |db: &Tx| db.prune(&plan);
        let mut pruned = store.write(delete.clone()).await;
        // Deleting rows takes room too, so on a full disk the files must go first.
        if pruned.as_ref().is_err_and(|error| error.is_shortage()) {
            remove(folders.clone()).await?;
            pruned = store.write(delete).await;
        }
        if !pruned? {
            return Ok(count);
        }
        count += folders.len();
        remove(folders).await?;
        if !is_partial {
            return Ok(count);
        }
    }
}

async fn remove(folders: Vec<PathBuf>) -> Result<()> {
    task::off_thread(move || {
        for folder in folders {
            let _ = std::fs::remove_dir_all(folder);
        }
        Ok(())
    })
    .await
}
