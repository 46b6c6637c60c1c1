//! The problems that only a daemon can find, since no run's transaction causes them. It looks for
//! them at each poll, and writes only what has changed.

use super::Daemon;
use super::catalog::{Listener, Unusable};
use crate::error::Result;
use crate::pipeline::admit::LATE_FOR_A_PLACE;
use crate::pipeline::problem::{Fact, ProblemKind, Subject};
use crate::routine::TriggerSpec;
use crate::runner::{FileState, commit, notices, problems};
use crate::settings::routine_files;
use crate::store::Reader;
use crate::store::Tx;
use crate::sys::clock;
use crate::sys::files::Stamp;
use jiff::Timestamp;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Watchdog {
    /// The routines whose triggers could not receive events at the last check. It is `None` before
    /// the first check.
    deaf: Option<BTreeSet<(String, String)>>,
    /// Facts about the settings that have not been stored yet.
    settings_facts: Vec<Fact>,
    /// The settings were reloaded, so pending alerts may need to go to another channel.
    are_settings_new: bool,
}

impl Watchdog {
    /// Notes that the settings were read. `fault` is why they could not be used.
    pub fn note_settings(&mut self, daemon: &Daemon, fault: Option<String>) {
        let settings = daemon.runner.settings();
        let in_words = |fault: String| {
            format!(
                "the last valid settings stay in force: {}",
                settings.mask.text(&fault)
            )
        };
        let of_file =
            Fact::found_or_fixed(ProblemKind::Invalid, Subject::File, fault.map(in_words));
        self.settings_facts = vec![of_file];
        self.are_settings_new = true;
        if settings.config.ping.is_none() {
            self.settings_facts.push(Fact::Lapsed(Subject::Ping));
        }
        if settings.cluster().is_err() {
            self.settings_facts.push(Fact::Lapsed(Subject::Cluster));
        }
    }

    /// Runs all checks. `is_listening` is true if the address for webhooks is bound.
    pub async fn look(&mut self, daemon: &Daemon, is_listening: bool) -> Result<()> {
        while let Some(fact) = self.settings_facts.last() {
            problems::note_for_the_machine(&daemon.runner.store, fact.clone()).await?;
            self.settings_facts.pop();
        }
        if std::mem::take(&mut self.are_settings_new) {
            notices::redirect(
                &daemon.runner.store,
                &daemon.runner.settings(),
                Timestamp::MAX,
            )
            .await?;
        }
        unusable_files(daemon).await?;
        self.deaf_triggers(daemon, is_listening).await
    }

    async fn deaf_triggers(&mut self, daemon: &Daemon, is_listening: bool) -> Result<()> {
        let store = &daemon.runner.store;
        let before = match self.deaf.clone() {
            Some(deaf) => deaf,
            None => BTreeSet::from_iter(store.read().routines_with_problem(&Subject::Listener)?),
        };
        let mut deaf = BTreeSet::new();
        let listeners = daemon
            .catalog
            .borrow()
            .listeners(|trigger| trigger.file().is_none());
        for listener in listeners {
            let Listener {
                project,
                name,
                triggers,
            } = &listener;
            let why = triggers
                .iter()
                .find_map(|trigger| why_deaf(daemon, &listener, trigger, is_listening));
            let Some(why) = why else {
                continue;
            };
            let key = (project.name.clone(), name.clone());
            let file =
                daemon
                    .catalog
                    .borrow_mut()
                    .current(&project.name, name, &daemon.runner.settings());
            let Some(FileState::Valid(routine)) = file else {
                // The file cannot be read just now, so keep the previous result.
                deaf.extend(before.get(&key).cloned());
                continue;
            };
            if routine.is_enabled(&store.read().routine(&project.name, name)?) {
                let fact = Fact::found(ProblemKind::Trigger, Subject::Listener, why);
                problems::note_if_news(store, &project.name, name, fact).await?;
                deaf.insert(key);
            }
        }
        for (project, name) in before.difference(&deaf) {
            problems::note_if_news(store, project, name, Fact::Fixed(Subject::Listener)).await?;
        }
        self.deaf = Some(deaf);
        Ok(())
    }
}

/// Returns why a trigger cannot receive events, if it cannot. Only the daemon can know, since a
/// secret may come from its environment.
fn why_deaf(
    daemon: &Daemon,
    listener: &Listener,
    trigger: &TriggerSpec,
    is_listening: bool,
) -> Option<String> {
    match trigger {
        TriggerSpec::Webhook { .. } if !is_listening => {
            Some("no webhook can reach it; set `listen` in config.yaml to a free address".into())
        }
        TriggerSpec::Webhook { .. } => {
            let name = trigger.webhook_secret()?;
            let is_unset = daemon.runner.settings().secrets.get(name).is_none();
            is_unset.then(|| {
                format!("its webhook turns every sender away; run `apx secret set {name}`")
            })
        }
        TriggerSpec::Telegram(_) => {
            let cause = daemon.telegram_fault.borrow().clone()?;
            Some(format!("its Telegram command cannot be read: {cause}"))
        }
        TriggerSpec::After(leader)
            if !daemon
                .catalog
                .borrow()
                .knows(&listener.project.name, leader) =>
        {
            Some(format!(
                "it runs after `{leader}`, and there is no such routine"
            ))
        }
        _ => None,
    }
}

async fn unusable_files(daemon: &Daemon) -> Result<()> {
    let Daemon {
        runner, catalog, ..
    } = daemon;
    let unusable = catalog.borrow().unusable();
    for routine in unusable {
        if is_wanted_to_run(runner.store.read(), &routine)? {
            let cause = runner.settings().mask.text(&routine.cause);
            let cause = format!("it is not run until this is fixed: {cause}");
            let is_away = catalog.borrow().is_away(&routine.project.name);
            let subject = if is_away {
                Subject::MissingFolder
            } else {
                Subject::File
            };
            let found = Fact::found(ProblemKind::Invalid, subject, cause);
            let (project, name) = (routine.project.name.clone(), routine.name.clone());
            runner
                .store
                .write(move |db| note_file(db, &project, &name, found))
                .await?;
        }
        catalog.borrow_mut().reported(&routine);
    }
    Ok(())
}

/// Records a problem with a routine's file, and closes any other problem about that file.
fn note_file(db: &Tx, project: &str, name: &str, found: Fact) -> Result<()> {
    let own = found.scope().subjects;
    let others = Subject::OF_THE_FILE
        .into_iter()
        .filter(|other| !own.contains(other));
    problems::note(
        db,
        project,
        name,
        [found].into_iter().chain(others.map(Fact::Lapsed)),
    )
}

/// Whether an unusable file deserves a problem. A file that was never valid is assumed to be meant
/// to run, unless it predates the store's upgrade: the earlier release had already listed it.
fn is_wanted_to_run(db: &Reader, routine: &Unusable) -> Result<bool> {
    let state = db.routine(&routine.project.name, &routine.name)?;
    if state.file.digest.is_some() || state.cursor.is_running() {
        return Ok(state.is_expected_to_run());
    }
    let files = routine_files::candidates(&routine.project.routines(), &routine.name);
    let changed_at = files
        .iter()
        .filter_map(|path| Stamp::of(path))
        .map(Stamp::changed_at)
        .max();
    Ok(state.is_enabled_while_unreadable() && changed_at > db.upgraded_at()?)
}

/// Handles a file that has been gone for longer than a save or a checkout takes. If the routine was
/// meant to run, it keeps its slots and its events until the file is back or a person removes it.
pub fn note_file_is_gone(db: &Tx, project: &str, name: &str) -> Result<()> {
    if let Some(missing) = db.routine(project, name)?.without_its_file() {
        return note_file(db, project, name, missing);
    }
    db.update_routine(project, name, |state| {
        state.file.follows.clear();
        state.file.runs_by_itself = false;
    })?;
    commit::cancel_pending(db, project, name, "removed")
}

/// Opens a problem for each run that has long been blocked only by `max_concurrent_runs`. Waiting
/// counts from `back_at`, when the daemon last started or woke.
pub async fn runs_without_a_place(daemon: &Daemon, back_at: Timestamp) -> Result<()> {
    if daemon.has_room() || clock::since(back_at) < LATE_FOR_A_PLACE {
        return Ok(());
    }
    let most = daemon.runner.settings().config.max_concurrent_runs;
    for run in daemon.runs_ready_since(clock::now() - LATE_FOR_A_PLACE)? {
        let late = Fact::Found {
            kind: ProblemKind::Late,
            subject: Subject::Run(run.id),
            cause: format!(
                "it has waited over five minutes for a place; max_concurrent_runs is {most}"
            ),
            run: Some(run.id),
        };
        // Check again inside the transaction. If the run has started meanwhile, nothing would close
        // this problem.
        let note = move |db: &Tx| {
            if db.run(run.id)?.state != run.state {
                return Ok(());
            }
            problems::note(db, &run.project, &run.routine, [late])
        };
        daemon.runner.store.write(note).await?;
    }
    Ok(())
}
