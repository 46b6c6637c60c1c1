//! The daemon. Its loop claims due slots, starts runs, recovers those that were cut off, and serves
//! triggers.
//!
//! # From a file to a run
//!
//! 1. `catalog` notices a file and parses it. It keeps only a fingerprint and the next slot.
//! 2. At that slot, `tick` reads the file again and calls `runner::intake`, where `pipeline::admit`
//!    moves the cursor and queues the run.
//! 3. In the same transaction, `start` gives the run a lease and the file's source. A run that must
//!    wait is taken in a later round, with the file as it is then. From there on it is the
//!    runner's.

mod catalog;
mod chats;
mod echo;
mod host;
mod housekeeping;
pub mod log;
#[cfg(feature = "cluster")]
mod machine;
mod ping;
mod start;
mod task;
mod tick;
mod triggers;
mod watchdog;

use crate::cluster::{Link, Membership};
use crate::error::{Result, failed};
use crate::ops::projects;
use crate::pipeline::Halt;
use crate::runner::{Runner, recover};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::presence::Presence;
use crate::store::{Store, presence};
use crate::sys::clock;
use crate::sys::process::GRACE;
use crate::sys::process::lock::DaemonLock;
use crate::text::time::{self, MILLISECOND, SECOND};
use catalog::Catalog;
use host::{DaemonHost, DaemonLocks};
use jiff::{SignedDuration, Timestamp};
use sd_notify::NotifyState;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tracing::{error, info, warn};

/// The state that the main loop shares with runs and triggers.
pub struct Daemon {
    runner: Runner,
    catalog: Rc<RefCell<Catalog>>,
    /// The one project that it serves, if it was started with `--project`.
    only: Option<Project>,
    running: Cell<usize>,
    /// The number of running notices. They have their own limit, so `running` does not count them.
    notifying: Cell<usize>,
    /// Why Telegram's updates cannot be read.
    telegram_fault: RefCell<Option<String>>,
    /// A question may have been asked or closed since `chats` last looked.
    has_chat_news: Cell<bool>,
    /// Set while a transaction is leasing runs, which `running` does not count yet.
    is_leasing: Cell<bool>,
    /// When the clock was last checked for a jump.
    clock_seen_at: Cell<Timestamp>,
    link: Rc<Link>,
    membership: Membership,
    started_at: Timestamp,
    /// Wakes the main loop when a run may be ready to start.
    wake: Notify,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    reload: Signal,
    nudge: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        // Past a file size limit, writes should fail as on a full disk rather than kill the
        // process.
        let _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            reload: signal(SignalKind::hangup())?,
            nudge: signal(SignalKind::user_defined1())?,
        })
    }
}

async fn stop_requested(terminate: &mut Signal, interrupt: &mut Signal) {
    tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
}

pub async fn run(home: Home, project: Option<&str>, style: log::Style) -> Result<()> {
    // Install the handlers before taking the lock, since any process that sees the lock may send a
    // signal.
    let signals =
        Signals::listen().map_err(|error| failed!("cannot listen for signals: {error}"))?;
    let lock = DaemonLock::acquire(&home.state)?;
    log::start(&home, style);
    let served = serve(home, project, lock, signals).await;
    if let Err(error) = &served {
        log::last_words(&error.to_string());
    }
    log::finish();
    served
}

async fn serve(
    home: Home,
    project: Option<&str>,
    lock: DaemonLock,
    mut signals: Signals,
) -> Result<()> {
    // Invalid settings fall back to the last valid ones. After a reboot nobody would read an error,
    // so the daemon starts anyway and alerts.
    let settings = Settings::in_force(&home)?;
    log::set_mask(settings.mask.clone());
    match &settings.fault {
        Some(fault) => error!("the earlier settings stay in force: {fault}"),
        None => keep_as_last_valid(&settings, &home),
    }
    let store = Rc::new(Store::open(&home.state)?);
    store.read().check_integrity()?;
    let mut only = None;
    if project.is_some() {
        let chosen = projects::select(&home, store.read(), project)?;
        only = Some(projects::remember(&home, &store, chosen).await?);
    }
    raise_file_limit();
    recover::tidy(&home.state);
    let catalog = Rc::new(RefCell::new(Catalog::new()));
    let locks = Rc::new(DaemonLocks {
        lock,
        store: store.clone(),
    });
    let host = DaemonHost {
        catalog: catalog.clone(),
        locks: locks.clone(),
    };
    let link = Rc::new(Link::new(&home, &settings));
    let runner = Runner::new(home, store, settings, Box::new(host), link.clone())?;
    let daemon = Rc::new(Daemon {
        runner,
        catalog,
        only,
        running: Cell::new(0),
        notifying: Cell::new(0),
        telegram_fault: RefCell::default(),
        has_chat_news: Cell::new(false),
        is_leasing: Cell::new(false),
        clock_seen_at: Cell::new(clock::now()),
        membership: Membership::new(link.clone()),
        link,
        started_at: clock::now(),
        wake: Notify::new(),
    });
    daemon.membership.adjust(daemon.clone());
    let mut ticker = tick::Ticker::new(daemon.clone());
    ticker.triggers.listen().await?;
    ticker.tick().await;
    let mut address = ticker.triggers.address();
    announce(&daemon, address.clone()).await;

    while locks.check().is_ok() {
        let rest = ticker.tick().await;
        if address != ticker.triggers.address() {
            address = ticker.triggers.address();
            publish(&daemon, address.clone()).await;
        }
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        tokio::select! {
            biased;
            () = stop_requested(&mut signals.terminate, &mut signals.interrupt) => break,
            _ = signals.reload.recv() => ticker.reload(),
            _ = signals.nudge.recv() => ticker.poll_now(),
            () = daemon.wake.notified() => {}
            () = clock::sleep(rest) => {}
        }
    }
    drop(ticker);
    let verdict = locks.check();
    drain(&daemon, &mut signals).await;
    verdict
}

fn keep_as_last_valid(settings: &Settings, home: &Home) {
    if let Err(error) = settings.keep_as_last_valid(home) {
        warn!("no copy of the settings is kept: {error}");
    }
}

async fn publish(daemon: &Daemon, listen: Option<String>) {
    let presence = Presence {
        pid: Some(std::process::id() as i32),
        started_at: Some(daemon.started_at),
        runner: Some(daemon.runner.owner.token.clone()),
        version: env!("CARGO_PKG_VERSION").into(),
        only: daemon.only.as_ref().map(|project| project.name.clone()),
        listen,
        path: std::env::var("PATH").ok(),
    };
    // Ignore a failed write, so that the daemon starts on a full disk and works once there is room.
    let _ = daemon
        .runner
        .store
        .write(move |db| db.set_meta(presence::KEY, &serde_json::json!(presence).to_string()))
        .await;
}

async fn announce(daemon: &Daemon, listen: Option<String>) {
    publish(daemon, listen).await;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    info!(
        pid = std::process::id(),
        "apx {} is ready: {}",
        env!("CARGO_PKG_VERSION"),
        daemon.catalog.borrow().summary()
    );
}

async fn drain(daemon: &Daemon, signals: &mut Signals) {
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    daemon.membership.drain();
    let idle = async |limit: SignedDuration| {
        let until = tokio::time::Instant::now() + clock::std(limit);
        while daemon.at_work() > 0 && tokio::time::Instant::now() < until {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            clock::sleep(MILLISECOND * 20).await;
        }
    };
    let limit = daemon.runner.settings().config.drain_timeout;
    if daemon.at_work() > 0 {
        let runs = crate::text::count(daemon.at_work(), "run");
        info!(
            "stopping: waiting up to {} for {runs}; signal again to cut that short",
            time::span(limit)
        );
        tokio::select! {
            () = idle(limit) => {}
            () = stop_requested(&mut signals.terminate, &mut signals.interrupt) => {}
        }
    }
    daemon.runner.halt(Halt::Shutdown);
    idle(GRACE + SECOND * 5).await;
    daemon.membership.finish(&daemon.runner.store).await;
    daemon.runner.pings.finish(SECOND * 2).await;
    info!("stopped");
}

/// launchd allows 256 open files, which 32 runs and a few webhooks would use up.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < 4096) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(limit.maximum.unwrap_or(4096).min(4096)),
                ..limit
            },
        );
    }
}
