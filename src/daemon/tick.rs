//! One round of the daemon: look for changes, claim what is due, start what can start.

use super::housekeeping::Housekeeping;
use super::triggers::Triggers;
use super::{Daemon, log};
use crate::error::Result;
use crate::runner::recover;
use crate::runner::recover::Cause;
use crate::settings::Settings;
use crate::settings::project::Project;
use crate::store::{Db, Run};
use crate::sys::clock;
use crate::sys::clock::{MINUTE, Millis, SECOND};
use crate::sys::files::Stamp;
use jiff::tz::TimeZone;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Instant;
use tracing::{error, info, warn};

const POLL: Millis = 5 * SECOND;
/// Claims share a transaction in batches of this size, so that the first runs start before the last are claimed.
const BATCH: usize = 256;

pub struct Ticker {
    daemon: Rc<Daemon>,
    pub triggers: Triggers,
    housekeeping: Housekeeping,
    zone: TimeZone,
    polled: Option<Instant>,
    last_time: Millis,
    /// When the daemon last started or woke.
    back_at: Millis,
    generation: Option<Option<String>>,
    settings_stamps: [Option<Stamp>; 2],
    /// The store's last failure, so that it is logged once.
    trouble: Option<String>,
}

fn settings_stamps(daemon: &Daemon) -> [Option<Stamp>; 2] {
    [
        daemon.runner.home.config_file(),
        daemon.runner.home.secrets_file(),
    ]
    .map(|path| Stamp::of(&path))
}

impl Ticker {
    pub fn new(daemon: Rc<Daemon>) -> Self {
        Self {
            triggers: Triggers::new(daemon.clone()),
            housekeeping: Housekeeping::default(),
            zone: daemon.runner.settings().zone(),
            polled: None,
            last_time: clock::now(),
            back_at: clock::now(),
            generation: None,
            settings_stamps: settings_stamps(&daemon),
            trouble: None,
            daemon,
        }
    }

    pub fn poll_now(&mut self) {
        self.polled = None;
    }

    pub fn reload(&mut self) {
        info!("reloading settings and routines");
        (self.polled, self.generation, self.settings_stamps) = (
            None,
            None,
            [Some(Stamp {
                inode: 0,
                len: 0,
                changed: 0,
            }); 2],
        );
        self.daemon.catalog.borrow_mut().forget_files();
    }

    /// Gives the time until the next round.
    pub async fn tick(&mut self) -> Millis {
        match self.round().await {
            Ok(rest) => {
                self.trouble
                    .take()
                    .inspect(|_| info!("the store works again"));
                rest
            }
            Err(error) => {
                if self.trouble.replace(error.to_string()).is_none() {
                    error!("nothing is started until this is mended: {error}");
                }
                SECOND
            }
        }
    }

    async fn round(&mut self) -> Result<Millis> {
        let (daemon, now) = (self.daemon.clone(), clock::now());
        if self.last_time - now > MINUTE {
            warn!(
                "the clock was set back by {}; no slot that has run will run again",
                clock::span(self.last_time - now)
            );
            daemon.catalog.borrow_mut().reconsider_all();
        } else if now - self.last_time > MINUTE + POLL {
            info!(
                "{} passed in sleep, or the clock was set ahead",
                clock::span(now - self.last_time)
            );
            self.back_at = now;
            daemon.catalog.borrow_mut().reconsider_all();
        }
        self.last_time = now;
        let since_poll =
            |polled: Option<Instant>| polled.map_or(POLL, |at| at.elapsed().as_millis() as Millis);
        if since_poll(self.polled) >= POLL {
            self.poll().await?;
            self.polled = Some(Instant::now());
        }
        let mut next_due = daemon.catalog.borrow().next_due();
        if next_due.is_some_and(|at| at <= clock::now()) {
            self.claim().await?;
            next_due = daemon.catalog.borrow().next_due();
        }
        self.start().await?;
        let now = clock::now();
        let due = [
            next_due,
            daemon.runner.store.read().next_wake(self.last_time)?,
        ];
        Ok(due
            .into_iter()
            .flatten()
            .map(|at| at - now)
            .fold(POLL - since_poll(self.polled), Millis::min))
    }

    async fn poll(&mut self) -> Result<()> {
        let daemon = self.daemon.clone();
        let (home, store) = (&daemon.runner.home, &daemon.runner.store);
        self.refresh_settings();
        let settings = daemon.runner.settings();
        let zone = settings.zone();
        if clock::zone_name(&zone) != clock::zone_name(&self.zone) {
            info!("the time zone is now {}", clock::zone_name(&zone));
            daemon.catalog.borrow_mut().reconsider_all();
        }
        self.zone = zone;
        let generation = Some(store.read().generation()?);
        if generation != self.generation {
            let projects = daemon.only.clone().map_or_else(
                || Project::registered(home, store.read()),
                |only| Ok(vec![only]),
            )?;
            daemon.catalog.borrow_mut().serve(projects, store.read())?;
            self.generation = generation;
        }
        let gone = daemon.catalog.borrow_mut().refresh(&settings);
        for (project, name) in gone {
            store
                .write(move |db| db.stand_down(&project, &name, "removed", clock::now()))
                .await?;
        }
        self.recover().await?;
        self.triggers.adjust().await?;
        self.housekeeping.consider(&daemon);
        Ok(())
    }

    fn refresh_settings(&mut self) {
        let stamps = settings_stamps(&self.daemon);
        if std::mem::replace(&mut self.settings_stamps, stamps) == stamps {
            return;
        }
        match Settings::load(&self.daemon.runner.home) {
            Ok(settings) => {
                log::set_mask(settings.mask.clone());
                self.daemon.runner.settings.replace(Rc::new(settings));
                // A new secret must be masked in the definitions too.
                self.daemon.catalog.borrow_mut().forget_files();
            }
            Err(error) => error!("the earlier settings stay in force: {error}"),
        }
    }

    async fn recover(&self) -> Result<()> {
        for run in
            recover::sweep_for(&self.daemon.runner.store, |run| self.daemon.wants(run)).await?
        {
            warn!(
                project = run.project,
                routine = run.routine,
                run = run.id,
                "found cut off: its runner is gone"
            );
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<()> {
        let daemon = self.daemon.clone();
        // Neither an old secret nor a process that has just ended should decide about this slot.
        self.refresh_settings();
        self.recover().await?;
        let due = daemon
            .catalog
            .borrow_mut()
            .due(clock::now(), BATCH, &daemon.runner.settings());
        if due.is_empty() {
            return Ok(());
        }
        let (subjects, zone, back_at, take) =
            (due.clone(), self.zone.clone(), self.back_at, daemon.taker());
        let (claims, taken) = (daemon.runner.store)
            .write(move |db| {
                let claims = subjects
                    .iter()
                    .map(|subject| db.claim(subject, &zone, back_at, clock::now()))
                    .collect::<Result<Vec<_>>>()?;
                Ok((claims, take(db)?))
            })
            .await?;
        let started: HashSet<_> = taken.iter().map(|run| run.id).collect();
        self.launch(taken);
        for (subject, claimed) in due.iter().zip(claims) {
            daemon.catalog.borrow_mut().set_next(subject, claimed.next);
            if let Some(distance) = claimed.set_back {
                let next = claimed
                    .next
                    .map_or("none".into(), |at| clock::local(at, &self.zone));
                warn!(
                    project = subject.project,
                    routine = subject.name,
                    "the clock is {} behind this routine's last slot; the next is {next}",
                    clock::span(distance)
                );
            }
            for run in claimed.rows.iter().filter(|run| !started.contains(&run.id)) {
                let full = format!(
                    "max_concurrent_runs ({}) are running",
                    daemon.runner.settings().config.max_concurrent_runs
                );
                log::run(
                    &Run {
                        reason: run.reason.clone().or(Some(full)),
                        ..run.clone()
                    },
                    None,
                );
            }
        }
        Ok(())
    }

    async fn start(&mut self) -> Result<()> {
        let daemon = &self.daemon;
        if !daemon
            .runner
            .store
            .read()
            .due(clock::now(), daemon.room().min(1), |run| daemon.wants(run))?
            .is_empty()
        {
            let taken = daemon.runner.store.write(daemon.taker()).await?;
            self.launch(taken);
        }
        Ok(())
    }

    fn launch(&mut self, runs: Vec<Run>) {
        self.housekeeping.count(runs.len());
        for run in runs {
            self.daemon.running.update(|running| running + 1);
            tokio::task::spawn_local(carry(self.daemon.clone(), run));
        }
    }
}

/// Which resting runs a daemon takes up.
#[derive(Clone)]
struct Remit {
    projects: HashSet<String>,
    /// A run that a person began in a project that is not served is still finished, unless `--project` was given.
    begun_anywhere: bool,
}

impl Remit {
    fn covers(&self, run: &Run) -> bool {
        self.projects.contains(&run.project) || (self.begun_anywhere && run.started_at.is_some())
    }
}

impl Daemon {
    fn remit(&self) -> Remit {
        Remit {
            projects: self.catalog.borrow().projects(),
            begun_anywhere: self.only.is_none(),
        }
    }

    fn wants(&self, run: &Run) -> bool {
        self.remit().covers(run)
    }

    fn room(&self) -> usize {
        self.runner
            .settings()
            .config
            .max_concurrent_runs
            .saturating_sub(self.running.get())
    }

    /// The part of a transaction that takes up as many due runs as there is room for.
    fn taker(&self) -> impl FnOnce(&Db) -> Result<Vec<Run>> + Send + 'static {
        let (remit, room, owner) = (self.remit(), self.room(), self.runner.owner.token.clone());
        move |db| {
            db.due(clock::now(), room, |run| remit.covers(run))?
                .iter()
                .map(|run| db.take(run.id, &owner, clock::now()))
                .collect()
        }
    }
}

async fn carry(daemon: Rc<Daemon>, run: Run) {
    let (id, store) = (run.id, &daemon.runner.store);
    if let Some(late) = run
        .scheduled_for
        .zip(run.started_at)
        .map(|(slot, start)| start - slot)
        .filter(|late| *late >= MINUTE && run.crashes == 0)
    {
        info!(
            project = run.project,
            routine = run.routine,
            run = id,
            "starting {} after its slot",
            clock::span(late)
        );
    }
    // A task of its own, so that even a panic leaves a run that is recovered and not one that is "running" for ever.
    let (driver, taken) = (daemon.clone(), run.clone());
    let driven = tokio::task::spawn_local(async move { driver.runner.drive(taken).await }).await;
    match driven
        .map_err(|panic| panic.to_string())
        .and_then(|result| result.map_err(|error| error.to_string()))
    {
        Ok(run) => {
            let draft = run.draft.and_then(|seq| store.read().step(id, seq).ok()?);
            log::run(
                &run,
                draft.and_then(|step| {
                    store
                        .read()
                        .blob_text(id, &step, crate::store::Stream::Output, 1024)
                        .ok()
                }),
            );
            if run.status.is_failure()
                && store
                    .read()
                    .routine(&run.project, &run.routine)
                    .is_ok_and(|state| state.paused)
            {
                warn!(
                    project = run.project,
                    routine = run.routine,
                    "paused by pause_after; `apx routine enable {}` resumes it",
                    run.routine
                );
            }
        }
        Err(cause) => {
            error!(
                project = run.project,
                routine = run.routine,
                run = id,
                "cannot go on: {cause}"
            );
            while store
                .write(move |db| recover::abandon(db, id, Cause::Crash { resuming: false }))
                .await
                .is_err()
            {
                clock::sleep(SECOND).await;
            }
            clock::sleep(SECOND).await;
        }
    }
    daemon.running.update(|running| running - 1);
    daemon.wake.notify_one();
}
