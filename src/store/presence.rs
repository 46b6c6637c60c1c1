//! Whether a daemon is running, what it serves, and how to signal it.

use super::row::only_column;
use crate::error::{Result, failed};
use crate::pipeline::{Lease, RunId};
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::Reader;
use crate::sys::process::lock::{DaemonLock, RunnerLock};
use jiff::Timestamp;
use rustix::process::{Signal, kill_process};
use serde::{Deserialize, Serialize};

pub const KEY: &str = "daemon";

/// What a daemon writes about itself once it is ready. This outlives the daemon, so only
/// `DaemonLock` shows whether it still runs.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    pub pid: Option<i32>,
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::optional")]
    pub started_at: Option<Timestamp>,
    /// The runner token in the daemon's leases.
    pub runner: Option<String>,
    pub version: String,
    /// The one project that it serves, if it was started with `--project`.
    pub only: Option<String>,
    pub listen: Option<String>,
    pub path: Option<String>,
}

impl Presence {
    /// Like `find`, but never upgrades the store, so it works with a daemon of any release.
    pub fn of_home(home: &Home) -> Result<Option<Self>> {
        match DaemonLock::holder(&home.state) {
            Some(_) => Self::find(&Reader::open_as_it_is(&home.state)?),
            None => Ok(None),
        }
    }

    pub fn find(db: &Reader) -> Result<Option<Self>> {
        let Some(holder) = DaemonLock::holder(db.folder()) else {
            return Ok(None);
        };
        let pid = holder.map(|pid| pid.as_raw_nonzero().get());
        let written = db
            .meta(KEY)?
            .and_then(|json| serde_json::from_str::<Self>(&json).ok());
        Ok(Some(
            written
                .filter(|written| pid.is_none() || written.pid == pid)
                .unwrap_or(Self {
                    pid,
                    ..Self::default()
                }),
        ))
    }

    /// Returns the runs that the daemon is running. It works on a store of any format.
    pub fn running(home: &Home) -> Result<Vec<RunId>> {
        let Some(daemon) = Self::of_home(home)? else {
            return Ok(Vec::new());
        };
        let sql = "SELECT id FROM runs WHERE status = 'running' AND owner LIKE ? || '%'";
        Reader::open_as_it_is(&home.state)?.all(
            sql,
            [daemon.runner.unwrap_or_default()],
            only_column,
        )
    }

    pub fn serves(&self, project: &Project) -> bool {
        self.only
            .as_ref()
            .map_or(project.registered, |only| *only == project.name)
    }
}

/// Sends `signal` to the daemon. Returns false if no daemon is running.
pub fn signal(home: &Home, signal: Signal) -> Result<bool> {
    let Some(holder) = DaemonLock::holder(&home.state) else {
        return Ok(false);
    };
    let pid = holder.ok_or_else(|| {
        failed!("the daemon runs where this command cannot signal it, such as in another container")
    })?;
    kill_process(pid, signal)
        .map(|()| true)
        .map_err(|error| failed!("cannot signal the daemon: {error}"))
}

/// Makes the daemon poll now, without waiting for its timer.
pub fn nudge(home: &Home) {
    let _ = signal(home, Signal::USR1);
}

/// Whether the runner that holds `lease` is alive. The daemon's lock is checked too, in case the
/// daemon's file in `locks/` was removed.
pub fn is_alive(db: &Reader, lease: &Lease) -> bool {
    let is_the_daemon = || {
        let daemon = Presence::find(db).ok().flatten();
        daemon.and_then(|daemon| daemon.runner).as_ref() == Some(&lease.runner)
    };
    RunnerLock::is_alive(db.folder(), &lease.runner) || is_the_daemon()
}
