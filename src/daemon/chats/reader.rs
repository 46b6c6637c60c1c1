//! Reads one inbox, for as long as anything is expected from it.

use super::respond;
use super::wanted::{InboxWatch, Wanted};
use crate::daemon::Daemon;
use crate::daemon::triggers::telegram;
use crate::delivery::telegram::Chat;
use crate::delivery::{Failure, Incoming};
use crate::error::Result;
use crate::pipeline::problem::{Fact, ProblemKind, Subject};
use crate::runner::problems;
use crate::settings::Settings;
use crate::sys::clock;
use crate::text::time::{self, HOUR, SECOND};
use jiff::SignedDuration;
use std::rc::Rc;
use std::time::Instant;
use tracing::warn;

/// A service that is out of reach is a problem only after this many tries, which take about a
/// minute. A brief outage, as after waking, needs no person.
const PATIENCE: u32 = 6;

struct Reader {
    daemon: Rc<Daemon>,
    id: String,
    watch: InboxWatch,
    /// The settings that the inbox was opened with.
    settings: Rc<Settings>,
    /// Where to read on, unless the store keeps that.
    position: Option<String>,
    /// Replies that have been read, and could not be recorded yet.
    backlog: Vec<Incoming>,
    failures: u32,
}

pub async fn read(daemon: Rc<Daemon>, id: String, watch: InboxWatch) {
    let mut reader = Reader {
        settings: daemon.runner.settings(),
        daemon,
        id,
        watch,
        position: None,
        backlog: Vec::new(),
        failures: 0,
    };
    loop {
        let began = Instant::now();
        let rest = match reader.round().await {
            Ok(rest) => rest,
            Err(error) => reader.note_failure(&Failure::Lost(error.to_string())).await,
        };
        let newest = reader.watch.questions.iter().map(|it| it.asked_at).max();
        let pause = reader
            .watch
            .inbox
            .pause(newest.map(clock::since).unwrap_or_default());
        tokio::select! {
            () = clock::sleep(rest.max(pause - clock::signed(began.elapsed()))) => {}
            // New settings may have mended what failed.
            () = new_settings(&reader.daemon, &reader.settings) => {}
        }
        if !reader.follow_changes() {
            return;
        }
    }
}

/// Opens or closes the problem of a channel that has an open question.
pub async fn note_result(daemon: &Daemon, channel: &str, failure: Option<&str>) -> Result<()> {
    let cause = failure.map(|why| {
        let why = daemon.runner.settings().mask.text(why);
        format!("a question waits on {channel}, where apx cannot read answers: {why}")
    });
    let fact = Fact::found_or_fixed(
        ProblemKind::Channel,
        Subject::Channel(channel.into()),
        cause,
    );
    problems::note_for_the_machine(&daemon.runner.store, fact).await
}

fn watch_now(daemon: &Daemon, id: &str) -> Option<InboxWatch> {
    let unfinished = daemon.runner.store.read().unfinished_questions().ok()?;
    Wanted::new(daemon, &unfinished).inboxes.remove(id)
}

async fn new_settings(daemon: &Daemon, settings: &Rc<Settings>) {
    while Rc::ptr_eq(settings, &daemon.runner.settings()) {
        clock::sleep(SECOND * 2).await;
    }
}

/// Resolves once an inbox has nothing left to wait for.
async fn no_longer_wanted(daemon: &Daemon, id: &str) {
    loop {
        clock::sleep(SECOND * 5).await;
        if watch_now(daemon, id).is_none() {
            return;
        }
    }
}

impl Reader {
    /// Reads once, and deals with what came. Returns how long to rest after a failure.
    async fn round(&mut self) -> Result<SignedDuration> {
        let daemon = self.daemon.clone();
        let store = &daemon.runner.store;
        let key = self.watch.inbox.position_key();
        let stored = key
            .as_ref()
            .map(|key| store.read().meta(key))
            .transpose()?
            .flatten();
        if self.backlog.is_empty() {
            let mut position = if key.is_some() {
                stored.clone()
            } else {
                self.position.clone()
            };
            let InboxWatch {
                inbox, questions, ..
            } = &mut self.watch;
            // A service may hold the request open for long.
            let read = tokio::select! {
                read = inbox.read(questions, &mut position) => read,
                () = no_longer_wanted(&daemon, &self.id) => return Ok(SignedDuration::ZERO),
                () = new_settings(&daemon, &self.settings) => return Ok(SignedDuration::ZERO),
            };
            match read {
                Ok(incoming) => self.backlog = incoming,
                Err(failure) => return Ok(self.note_failure(&failure).await),
            }
            self.position = position;
        }
        while let Some(incoming) = self.backlog.first() {
            self.deal_with(incoming, stored.is_none()).await?;
            self.backlog.remove(0);
        }
        // All of that is safe to repeat, so a kill before the position is stored does no harm.
        if let Some((key, position)) = key.zip(self.position.clone())
            && stored.as_ref() != Some(&position)
        {
            store.write(move |db| db.set_meta(&key, &position)).await?;
        }
        self.failures = 0;
        self.report(None).await?;
        Ok(SignedDuration::ZERO)
    }

    async fn deal_with(&self, incoming: &Incoming, is_first_read: bool) -> Result<()> {
        let daemon = &self.daemon;
        match incoming {
            Incoming::Reply(reply) => {
                respond::to(daemon, &self.id, &*self.watch.inbox, reply).await
            }
            Incoming::Command(update) => match Chat::default_one(&self.settings, None) {
                Ok(chat) if chat.updates().position_key().as_ref() == Some(&self.id) => {
                    telegram::command(daemon, &chat, update, is_first_read).await
                }
                _ => Ok(()),
            },
        }
    }

    /// Returns how long to wait before the next read.
    async fn note_failure(&mut self, failure: &Failure) -> SignedDuration {
        self.failures += 1;
        let cause = self.settings.mask.text(failure.cause());
        let cause = crate::text::excerpt(&cause, 400);
        if self.failures == 1 {
            warn!("cannot read {}: {cause}", self.name());
        }
        // One refusal may pass, as Telegram's does just after a restart.
        let is_lasting = matches!(failure, Failure::Refused(_)) && self.failures > 1;
        if is_lasting || self.failures >= PATIENCE {
            // If the store cannot take this now, the next failure reports it.
            let _ = self.report(Some(&cause)).await;
        }
        let wait = time::backoff(self.failures + 1);
        match failure {
            Failure::Busy(_, Some(told)) => wait.max(*told).min(HOUR),
            _ => wait,
        }
    }

    fn name(&self) -> String {
        match self.watch.questions.first() {
            Some(question) => format!("the answers on {}", question.channel),
            None => "Telegram's updates".into(),
        }
    }

    async fn report(&self, failure: Option<&str>) -> Result<()> {
        if self.watch.takes_commands {
            self.daemon.telegram_fault.replace(failure.map(Into::into));
        }
        for channel in self.watch.channels() {
            let elsewhere = self.watch.why_out_of_reach(channel);
            note_result(&self.daemon, channel, failure.or(elsewhere.as_deref())).await?;
        }
        Ok(())
    }

    /// Takes up new questions and settings. Returns false if nothing is expected any more.
    fn follow_changes(&mut self) -> bool {
        let Some(mut watch) = watch_now(&self.daemon, &self.id) else {
            return false;
        };
        let settings = self.daemon.runner.settings();
        let are_settings_new = !Rc::ptr_eq(&settings, &self.settings);
        // A reply to a new question may have been read before its message's id was known.
        let is_new = |question| !self.watch.questions.contains(question);
        let starts_over = are_settings_new || watch.questions.iter().any(is_new);
        if starts_over && watch.inbox.position_key().is_none() {
            self.position = None;
        }
        if !are_settings_new {
            std::mem::swap(&mut watch.inbox, &mut self.watch.inbox);
        }
        self.watch = watch;
        self.settings = settings;
        true
    }
}
