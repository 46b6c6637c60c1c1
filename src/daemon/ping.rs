//! Tells a monitor once a minute whether anything needs a person. Its silence shows a dead daemon.

use super::Daemon;
use crate::error::Result;
use crate::pipeline::health::PingRecord;
use crate::report::shared::SharedView;
use crate::report::{NeedKind, Overview};
use crate::runner::ping::{self, Signal};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::store::Db;
use crate::store::Trouble;
use crate::sys::task;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tracing::warn;

#[derive(Default)]
pub struct DaemonPing {
    last: Option<Instant>,
    record: Rc<RefCell<PingRecord>>,
}

impl DaemonPing {
    pub fn consider(&mut self, daemon: &Rc<Daemon>) {
        let is_time = self
            .last
            .is_none_or(|at| at.elapsed() >= Duration::from_secs(60));
        if is_time && daemon.runner.settings().config.ping.is_some() {
            self.last = Some(Instant::now());
            tokio::task::spawn_local(send(daemon.clone(), self.record.clone()));
        }
    }
}

/// That this very ping has been failing is no news to a monitor that it reaches.
fn is_all_well(home: &Home, shared: &SharedView) -> Result<bool> {
    let overview = Overview::gather(
        home,
        &Db::open(&home.state)?,
        &Settings::load(home)?,
        None,
        shared,
    )?;
    Ok(overview
        .needs
        .iter()
        .all(|need| need.kind == NeedKind::Ping && need.routine.is_none()))
}

async fn send(daemon: Rc<Daemon>, record: Rc<RefCell<PingRecord>>) {
    let settings = daemon.runner.settings();
    let Some(ping) = &settings.config.ping else {
        return;
    };
    let home = daemon.runner.home.clone();
    let projects = daemon
        .runner
        .store
        .read()
        .projects(&home)
        .unwrap_or_default();
    let shared = crate::cluster::survey(
        &daemon.link,
        daemon.runner.store.read(),
        &settings,
        &projects,
    )
    .await;
    let signal = match task::off_thread(move || is_all_well(&home, &shared)).await {
        Ok(true) => Signal::Success,
        Ok(false) | Err(_) => Signal::Failure,
    };
    let result = match ping::address(ping, signal, &settings.secrets) {
        Ok(url) => ping::send(&url).await,
        Err(why) => Err(why),
    };
    let now = record.borrow().after(result.clone());
    if let (true, Err(cause)) = (record.replace(now.clone()) != now, result) {
        warn!("the daemon's ping failed: {cause}");
    }
    Trouble::Ping
        .report(&daemon.runner.store, now.problem().map(Into::into))
        .await;
}
