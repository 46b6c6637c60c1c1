//! Tells a monitor once a minute whether anything needs a person. Its silence shows a dead daemon.

use super::Daemon;
use crate::error::Result;
use crate::pipeline::health::PingRecord;
use crate::pipeline::problem::ProblemKind;
use crate::report::remote::SharedView;
use crate::report::{Need, Overview, needs};
use crate::runner::ping::{self, Signal};
use crate::runner::problems;
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::store::Reader;

use crate::sys::task;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tracing::warn;

/// How many lines of `apx status` a failure's ping carries.
const MAX_NAMED: usize = 10;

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

/// Decides whether to ping success or failure. A problem with this ping itself is left out, since
/// it is over if the monitor gets the ping.
fn signal(home: &Home, shared: &SharedView) -> Result<Signal> {
    let db = Reader::open(&home.state)?;
    let mut lines = Overview::gather(home, &db, &Settings::for_viewing(home)?, None, shared)?.needs;
    lines.retain(|line| line.kind() != ProblemKind::Ping || line.routine().is_some());
    if lines.is_empty() {
        return Ok(Signal::Success);
    }
    let in_words = |need: Need| {
        format!(
            "{}: {}\n",
            need.subject().unwrap_or("apx".into()),
            need.message
        )
    };
    let first = needs::in_words(&db, lines.iter().take(MAX_NAMED))?;
    Ok(Signal::Failure(first.into_iter().map(in_words).collect()))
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
    let shared = daemon
        .link
        .survey(daemon.runner.store.read(), &settings, &projects)
        .await;
    let signal = task::off_thread(move || signal(&home, &shared)).await;
    let signal =
        signal.unwrap_or_else(|error| Signal::Failure(settings.mask.text(&error.to_string())));
    let result = match ping::PingRequest::new(ping, signal, &settings.secrets) {
        Ok(request) => request.send().await,
        Err(why) => Err(why),
    };
    let now = record.borrow().after(result.clone());
    if let (true, Err(cause)) = (record.replace(now.clone()) != now, result) {
        warn!("the daemon's ping failed: {cause}");
    }
    if let Some(fact) = now.fact() {
        // Ignore the error: a store that cannot be written is reported separately.
        let _ = problems::note_for_the_machine(&daemon.runner.store, fact).await;
    }
}
