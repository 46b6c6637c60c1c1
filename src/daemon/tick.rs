//! One round of the daemon: look for changes, claim what is due, start what can start.

use super::chats::Chats;
use super::housekeeping::Housekeeping;
use super::ping::DaemonPing;
use super::triggers::Triggers;
use super::watchdog::{self, Watchdog};
use super::{Daemon, keep_as_last_valid, log};
use crate::error::Result;
use crate::pipeline::problem::MACHINE;

use crate::pipeline::{Run, RunId, RunState};
use crate::runner::intake::{self, AdmittedSlots};
use crate::runner::{RoutineSnapshot, notices, recover};
use crate::settings::Settings;
use crate::store::Tx;
use crate::sys::clock;
use crate::sys::files::Stamp;
use crate::text::time::{self, MINUTE, SECOND};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Instant;
use tracing::{error, info, warn};

const POLL: SignedDuration = SignedDuration::from_secs(5);
/// Claims share a transaction in batches of this size, so that the first runs start before the last
/// are claimed.
const BATCH: usize = 256;

pub struct Ticker {
    daemon: Rc<Daemon>,
    pub triggers: Triggers,
    chats: Chats,
    housekeeping: Housekeeping,
    ping: DaemonPing,
    watchdog: Watchdog,
    zone: TimeZone,
    polled: Option<Instant>,
    /// When the daemon last started or woke.
    back_at: Timestamp,
    /// The store's generation when the projects were read. `None` forces a reload.
    generation: Option<Option<String>>,
    /// The stamps of config.yaml and secrets.env when they were read. `None` forces a reload.
    settings_stamps: Option<[Option<Stamp>; 2]>,
    /// The last round failed, and that was logged.
    is_in_trouble: bool,
}

fn settings_stamps(daemon: &Daemon) -> Option<[Option<Stamp>; 2]> {
    let home = &daemon.runner.home;
    Some([home.config_file(), home.secrets_file()].map(|path| Stamp::of(&path)))
}

impl Ticker {
    pub fn new(daemon: Rc<Daemon>) -> Self {
        let mut watchdog = Watchdog::default();
        watchdog.note_settings(&daemon, daemon.runner.settings().fault.clone());
        Self {
            watchdog,
            triggers: Triggers::new(daemon.clone()),
            chats: Chats::new(daemon.clone()),
            housekeeping: Housekeeping::default(),
            ping: DaemonPing::default(),
            zone: daemon.runner.settings().zone(),
            polled: None,
            back_at: clock::now(),
            generation: None,
            settings_stamps: settings_stamps(&daemon),
            is_in_trouble: false,
            daemon,
        }
    }

    pub fn poll_now(&mut self) {
        self.polled = None;
    }

    pub fn reload(&mut self) {
        info!("reloading settings and routines");
        self.polled = None;
        self.generation = None;
        self.settings_stamps = None;
        self.daemon.catalog.borrow_mut().forget_files();
    }

    /// Runs one round, and returns the time until the next.
    pub async fn tick(&mut self) -> SignedDuration {
        let round = self.round().await;
        match (&round, self.is_in_trouble) {
            (Ok(_), true) => info!("the store works again"),
            (Err(error), false) => error!("nothing is started until this is fixed: {error}"),
            _ => {}
        }
        self.is_in_trouble = round.is_err();
        if self.is_in_trouble {
            self.ping.consider(&self.daemon);
        }
        round.unwrap_or(SECOND)
    }

    fn until_poll(&self) -> SignedDuration {
        self.polled.map_or(SignedDuration::ZERO, |at| {
            POLL - clock::signed(at.elapsed())
        })
    }

    async fn round(&mut self) -> Result<SignedDuration> {
        let daemon = self.daemon.clone();
        self.notice_clock_jump().await?;
        let is_a_poll = !self.until_poll().is_positive();
        if is_a_poll {
            self.poll().await?;
        }
        if daemon.has_chat_news.take() || is_a_poll {
            self.chats.adjust().await?;
        }
        let next_due = daemon.catalog.borrow().next_due();
        if next_due.is_some_and(|at| at <= clock::now()) {
            self.claim().await?;
        }
        let mut next_wake = None;
        if !daemon.runner.store.read().is_at_rest(clock::now())? {
            if is_a_poll {
                self.recover().await?;
            }
            next_wake = self.take_up_runs().await?;
            if is_a_poll {
                watchdog::runs_without_a_place(&daemon, self.back_at).await?;
            }
        }
        if is_a_poll {
            self.polled = Some(Instant::now());
        }
        let next_due = daemon.catalog.borrow().next_due();
        // Ping only once overdue slots are claimed, so that a machine that has just woken is not
        // reported as overdue.
        if next_due.is_none_or(|at| clock::since(at) < MINUTE) {
            self.ping.consider(&daemon);
        }
        let waits = next_due
            .into_iter()
            .chain(next_wake)
            .map(|at| -clock::since(at));
        Ok(waits.fold(self.until_poll(), SignedDuration::min))
    }

    /// Queues due notices and launches due runs. Returns when the next resting run is due.
    async fn take_up_runs(&mut self) -> Result<Option<Timestamp>> {
        let daemon = self.daemon.clone();
        let runner = &daemon.runner;
        let is_wanted = |project: &str, routine: &str| {
            routine == MACHINE || daemon.only.as_ref().is_none_or(|only| only.name == project)
        };
        // A notice that was in the middle of a try when `alerts` changed has not been redirected
        // yet.
        notices::redirect(&runner.store, &runner.settings(), clock::now()).await?;
        notices::queue_due(&runner.home, &runner.store, &runner.settings(), is_wanted).await?;
        self.launch(daemon.take_due().await?);
        runner.store.read().next_wake(daemon.clock_seen_at.get())
    }

    async fn notice_clock_jump(&mut self) -> Result<()> {
        let now = clock::now();
        let before = self.daemon.clock_seen_at.replace(now);
        let passed = now.duration_since(before);
        if passed > MINUTE + POLL {
            info!(
                "{} passed in sleep, or the clock was set ahead",
                time::span(passed)
            );
            self.back_at = now;
            self.daemon.catalog.borrow_mut().reconsider_all();
        } else if passed < -MINUTE {
            let distance = time::span(-passed);
            warn!("the clock was set back by {distance}; no slot that has run will run again");
            self.daemon.catalog.borrow_mut().reconsider_all();
            let follow = move |db: &Tx| recover::follow_the_clock_back(db, before, now);
            self.daemon.runner.store.write(follow).await?;
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<()> {
        let daemon = self.daemon.clone();
        daemon.runner.owner.keep_alive();
        self.refresh_settings();
        self.refresh_zone();
        self.refresh_projects()?;
        daemon
            .catalog
            .borrow_mut()
            .refresh(&daemon.runner.settings());
        let gone = daemon.catalog.borrow_mut().take_gone();
        for (project, name) in gone {
            daemon.membership.note_routine_gone(&project, &name);
            daemon
                .runner
                .store
                .write(move |db| watchdog::note_file_is_gone(db, &project, &name))
                .await?;
        }
        // Start pruning first, since on a full disk it may free the space that the writes below
        // need.
        self.housekeeping.consider(&daemon, self.is_in_trouble);
        self.triggers.adjust().await;
        self.watchdog
            .look(&daemon, self.triggers.address().is_some())
            .await
    }

    fn refresh_settings(&mut self) {
        let stamps = settings_stamps(&self.daemon);
        let are_the_same = std::mem::replace(&mut self.settings_stamps, stamps) == stamps;
        let settings = self.daemon.runner.settings();

        if are_the_same && !settings.secrets.files.have_changed() {
            return;
        }
        match Settings::load(&self.daemon.runner.home) {
            Ok(settings) => {
                log::set_mask(settings.mask.clone());
                keep_as_last_valid(&settings, &self.daemon.runner.home);
                self.daemon.runner.settings.replace(Rc::new(settings));
                self.watchdog.note_settings(&self.daemon, None);
                self.daemon.membership.adjust(self.daemon.clone());
                // Reload the routines, so that a new secret is tokenized in their definitions too.
                self.daemon.catalog.borrow_mut().forget_files();
            }
            Err(error) => {
                settings.secrets.files.note_as_current();
                error!("the earlier settings stay in force: {error}");
                self.watchdog
                    .note_settings(&self.daemon, Some(error.to_string()));
            }
        }
    }

    fn refresh_zone(&mut self) {
        let zone = self.daemon.runner.settings().zone();
        if time::zone_identity(&zone) != time::zone_identity(&self.zone) {
            info!("the time zone is now {}", time::zone_name(&zone));
            self.daemon.catalog.borrow_mut().reconsider_all();
        }
        self.zone = zone;
    }

    fn refresh_projects(&mut self) -> Result<()> {
        let Daemon {
            runner,
            catalog,
            only,
            ..
        } = &*self.daemon;
        let db = runner.store.read();
        let generation = Some(db.generation()?);
        if generation != self.generation {
            let projects = match only {
                Some(only) => vec![only.clone()],
                None => db.registered_projects(&runner.home)?,
            };
            catalog.borrow_mut().serve(projects, db)?;
            self.generation = generation;
        }
        Ok(())
    }

    async fn recover(&self) -> Result<()> {
        let runner = &self.daemon.runner;
        let scope = self.daemon.scope();
        let found = recover::sweep_for(&runner.store, Some(&runner.owner.token), |run| {
            scope.covers(run)
        });
        for Run {
            project,
            routine,
            id,
            ..
        } in found.await?
        {
            warn!(
                project,
                routine,
                run = id,
                "found cut off: its runner is gone"
            );
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<()> {
        let daemon = self.daemon.clone();
        // Refresh first, so that neither an outdated secret nor a run whose process has just died
        // affects this slot.
        self.refresh_settings();
        self.recover().await?;
        let due = daemon
            .catalog
            .borrow_mut()
            .due(BATCH, &daemon.runner.settings());
        if due.is_empty() {
            return Ok(());
        }
        let mut claimer = daemon.claimer();
        for routine in &due {
            claimer.allow(routine.clone());
        }
        let routines = due.clone();
        let zone = self.zone.clone();
        let back_at = self.back_at;
        let claim_and_take = move |db: &Tx| {
            let claims = routines
                .iter()
                .map(|routine| intake::admit_slots(db, routine, &zone, back_at));
            Ok((claims.collect::<Result<Vec<_>>>()?, claimer.take(db)?))
        };
        let (claims, taken) = daemon.lease_runs(claim_and_take).await?;
        let started = taken.iter().map(|run| run.id).collect();
        self.launch(taken);
        for (routine, claimed) in due.iter().zip(claims) {
            daemon.catalog.borrow_mut().note_claim(routine, &claimed);
            daemon.membership.note_routine(routine);
            self.log_claim(routine, claimed, &started);
        }
        Ok(())
    }

    fn log_claim(
        &self,
        routine: &RoutineSnapshot,
        claimed: AdmittedSlots,
        started: &HashSet<RunId>,
    ) {
        if routine.timing.runs_on.is_some()
            && let Err(why) = self.daemon.runner.settings().cluster()
        {
            error!(
                project = routine.project.name,
                routine = routine.name,
                "it has `runs_on` and is not run: {why}"
            );
        }
        if let Some(distance) = claimed.set_back.map(time::span) {
            let next = claimed
                .next
                .map_or("none".into(), |at| time::local(at, &self.zone));
            warn!(
                project = routine.project.name,
                routine = routine.name,
                "the clock is {distance} behind this routine's last slot; the next is {next}"
            );
        }
        for run in claimed.runs.iter().filter(|run| !started.contains(&run.id)) {
            let most = self.daemon.runner.settings().config.max_concurrent_runs;
            let waits_for_room = matches!(run.state, RunState::Queued { reason: None, .. });
            log::run(
                run,
                waits_for_room.then(|| format!("max_concurrent_runs ({most}) are running")),
            );
        }
    }

    fn launch(&mut self, runs: Vec<Run>) {
        self.housekeeping.count(runs.len());
        for run in runs {
            self.daemon.launch(run);
        }
    }
}
