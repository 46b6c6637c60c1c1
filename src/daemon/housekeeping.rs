//! When to prune the record.

use super::Daemon;
use crate::error::Result;
use crate::store::Db;
use crate::sys::{clock, task};
use crate::text::time::HOUR;
use std::rc::Rc;
use std::time::Instant;
use tokio::task::JoinHandle;
use tracing::{info, warn};

/// Pruning reads the whole chain, so it waits for this many runs, or for an hour.
const RUNS_BETWEEN: usize = 1000;

#[derive(Default)]
pub struct Housekeeping {
    last: Option<Instant>,
    runs_since: usize,
    task: Option<JoinHandle<()>>,
}

impl Housekeeping {
    pub fn count(&mut self, runs: usize) {
        self.runs_since += runs;
    }

    pub fn consider(&mut self, daemon: &Rc<Daemon>) {
        let enough = RUNS_BETWEEN.min(daemon.runner.settings().config.retention.runs as usize);
        let is_time = self
            .last
            .is_none_or(|at| clock::signed(at.elapsed()) >= HOUR)
            || self.runs_since >= enough;
        if is_time && self.task.as_ref().is_none_or(JoinHandle::is_finished) {
            self.last = Some(Instant::now());
            self.runs_since = 0;
            let daemon = daemon.clone();
            self.task = Some(tokio::task::spawn_local(async move {
                match prune(&daemon).await {
                    Ok(0) => {}
                    Ok(count) => info!("pruned {}", crate::text::count(count, "old run")),
                    Err(error) => warn!("cannot prune old runs: {error}"),
                }
            }));
        }
    }
}

async fn prune(daemon: &Daemon) -> Result<usize> {
    let store = &daemon.runner.store;
    let mut count = 0;
    loop {
        let state = daemon.runner.home.state.clone();
        let retention = daemon.runner.settings().config.retention;
        let Some(plan) =
            task::off_thread(move || Db::open(&state)?.plan_pruning(retention, clock::now()))
                .await?
        else {
            return Ok(count);
        };
        let (folders, more): (Vec<_>, _) = (
            plan.runs
                .iter()
                .map(|run| store.read().run_dir(*run))
                .collect(),
            plan.is_partial(),
        );
        if !store.write(move |db| db.prune(&plan)).await? {
            return Ok(count);
        }
        count += folders.len();
        task::off_thread(move || {
            for folder in folders {
                let _ = std::fs::remove_dir_all(folder);
            }
            Ok(())
        })
        .await?;
        if !more {
            return Ok(count);
        }
    }
}
