//! Events that start runs. Each source runs only while some routine needs it. `after` is part of a run's ending.

mod file;
mod telegram;
mod webhook;

use super::{Daemon, log};
use crate::error::{Result, failed};
use crate::store::{Enqueued, Event, Subject, Trigger};
use crate::sys::clock;
use crate::text::blob::Blob;
use std::net::SocketAddr;
use std::rc::Rc;
use tokio::task::{JoinHandle, spawn_local};
use tracing::{error, info};

pub struct Triggers {
    daemon: Rc<Daemon>,
    /// The address in the settings, and the one that it came to.
    listen: (Option<SocketAddr>, Option<SocketAddr>),
    webhooks: Task,
    files: Task,
    telegram: Task,
}

/// Ends with its handle.
#[derive(Default)]
struct Task(Option<JoinHandle<()>>);

impl Task {
    fn is_idle(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.take().inspect(|task| task.abort());
    }
}

impl Triggers {
    pub fn new(daemon: Rc<Daemon>) -> Self {
        Self {
            daemon,
            listen: (None, None),
            webhooks: Task::default(),
            files: Task::default(),
            telegram: Task::default(),
        }
    }

    pub fn address(&self) -> Option<String> {
        self.listen.1.map(|address| address.to_string())
    }

    pub async fn listen(&mut self) -> Result<()> {
        let wanted = self.daemon.runner.settings().config.listen;
        if wanted == self.listen.0 {
            return Ok(());
        }
        (self.listen, self.webhooks) = ((wanted, None), Task::default());
        let Some(address) = wanted else { return Ok(()) };
        let bound = tokio::net::TcpListener::bind(address).await;
        let listener = bound.map_err(|error| {
            failed!("cannot listen on {address}: {error}; change `listen` in config.yaml")
        })?;
        self.listen.1 = listener.local_addr().ok();
        info!(
            "listening for webhooks on {}",
            self.listen.1.unwrap_or(address)
        );
        self.webhooks = Task(Some(spawn_local(webhook::serve(
            self.daemon.clone(),
            listener,
        ))));
        Ok(())
    }

    pub async fn adjust(&mut self) -> Result<()> {
        if let Err(error) = self.listen().await {
            error!("{error}");
        }
        if self.files.is_idle() && !file::listeners(&self.daemon).is_empty() {
            self.files = Task(Some(spawn_local(file::watch(self.daemon.clone()))));
        }
        if self.telegram.is_idle() && telegram::is_needed(&self.daemon)? {
            self.telegram = Task(Some(spawn_local(telegram::poll(self.daemon.clone()))));
        }
        Ok(())
    }
}

impl Daemon {
    fn event(
        &self,
        trigger: Trigger,
        payload: &[u8],
        key: Option<String>,
        secrets: &[&str],
    ) -> Event {
        let masked = self
            .runner
            .settings()
            .mask_with(secrets.iter().copied())
            .bytes(payload);
        Event {
            trigger,
            payload: Blob::inline(masked),
            file: None,
            key,
        }
    }

    async fn enqueue(&self, subject: &std::sync::Arc<Subject>, event: Event) -> Result<Enqueued> {
        let (target, trigger) = (subject.clone(), event.trigger);
        let enqueued = self
            .runner
            .store
            .write(move |db| db.enqueue(&target, event, clock::now()))
            .await?;
        self.announce(subject, trigger, &enqueued);
        Ok(enqueued)
    }

    fn announce(&self, subject: &Subject, trigger: Trigger, enqueued: &Enqueued) {
        let (project, routine) = (&subject.project, &subject.name);
        match enqueued {
            Enqueued::Started(_) => self.wake.notify_one(),
            Enqueued::Repeated(run) => info!(
                project,
                routine, run, "a repeated {trigger} event starts nothing new"
            ),
            Enqueued::Inactive => info!(
                project,
                routine,
                "a {trigger} event starts nothing: the routine is disabled, paused or for another host"
            ),
            Enqueued::Refused(Some(run)) => log::run(run, None),
            Enqueued::Refused(None) => info!(
                project,
                routine, "a {trigger} event was refused: too many are waiting"
            ),
        }
    }
}
