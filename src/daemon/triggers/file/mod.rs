//! `file` triggers. What was last seen is in the store, so a change made while the daemon was down
//! still counts. All work that grows with the number of files is done off the daemon's thread.

mod changes;
mod memory;
mod open_files;
mod rules;
mod scan;

use crate::daemon::Daemon;
use crate::daemon::catalog::Listener;
use crate::error::{Result, failed};
use crate::pipeline::admit::MAX_QUEUED;
use crate::pipeline::problem::{Fact, ProblemKind, Subject};
use crate::pipeline::{self, Attempt, Entry};
use crate::routine::TriggerSpec;
use crate::runner::{EventTarget, FileState, intake, problems, rename};
use crate::store::Tx;
use crate::store::{Filter, Reader, seen_files_key};
use crate::sys::{clock, task};
use crate::text::{self, time::MILLISECOND};
use changes::Changes;
use jiff::{SignedDuration, Timestamp};
use memory::{Memory, Sorted};
use rules::Rules;
use scan::{Files, Scan};
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;
use tracing::warn;

const STARTS_ITSELF: &str = "stopped, since its files changed during run after run; list its own \
                             writes under `ignore`, and enable it again";

/// A change counts once two scans this far apart agree.
const DEBOUNCE: SignedDuration = SignedDuration::from_millis(500);

/// How many of the files that changed since a backup are named in the problem.
const MAX_NAMED: usize = 20;

struct Watch {
    daemon: Rc<Daemon>,
    listener: Rc<Listener>,
    /// The changed files from the last scan that have not settled yet.
    unsettled: Files,
    changes: Changes,
    /// The last problem that was logged, so that it is not logged again.
    logged: Option<String>,
}

/// The result of comparing one scan with the memory.
struct FileSurvey {
    memory: Memory,
    /// The memory differs from the stored one, though there may be no event.
    is_dirty: bool,
    settled: Files,
    unsettled: Files,
    /// The files that changed since a backup. The original home may already have run for them.
    in_doubt: Vec<String>,
    problem: Option<String>,
}

pub async fn watch(daemon: Rc<Daemon>, listener: Rc<Listener>) {
    let mut watch = Watch {
        daemon,
        listener,
        unsettled: Files::new(),
        changes: Changes::default(),
        logged: None,
    };
    loop {
        while watch.must_wait().unwrap_or(false) {
            clock::sleep(DEBOUNCE).await;
        }
        let began = Instant::now();
        let problem = watch
            .look()
            .await
            .unwrap_or_else(|error| Some(error.to_string()));
        watch.report(problem).await;
        let took = clock::signed(began.elapsed());
        clock::sleep(DEBOUNCE.max(took * 4)).await;
        if watch.unsettled.is_empty() {
            watch.changes.wait(took).await;
        }
    }
}

impl Watch {
    fn db(&self) -> &Reader {
        self.daemon.runner.store.read()
    }

    /// Whether scanning must wait. Changes made during a run can be judged only after it ends.
    /// Changes also wait while `pause_after` has stopped the routine.
    fn must_wait(&self) -> Result<bool> {
        let Listener { project, name, .. } = &*self.listener;
        let is_at_work = self
            .db()
            .unfinished(&project.name, name)?
            .iter()
            .any(|run| !run.awaits_window());
        Ok(is_at_work || self.db().routine(&project.name, name)?.paused)
    }

    /// Scans once, and queues runs for the files that have settled. Returns a message if the scan
    /// was incomplete.
    async fn look(&mut self) -> Result<Option<String>> {
        let listener = self.listener.clone();
        let Listener {
            project,
            name,
            triggers,
        } = &*listener;

        let Some(target) = self.daemon.target(&project.name, name).await else {
            return Ok(None);
        };
        let is_current = match &target.file {
            FileState::Valid(routine) => triggers.iter().all(|own| routine.triggers.contains(own)),
            FileState::Invalid => true,
            FileState::Missing => false,
        };
        if !is_current {
            // Another watch is about to take this one's place.
            return Ok(None);
        }
        let stored = self.stored_memory(&target).await?;
        let rules = std::sync::Arc::new(Rules::new(triggers.iter().filter_map(TriggerSpec::file))?);
        let globs = rules.globs();
        let for_survey = rules.clone();
        let root = project.root.clone();
        let earlier = std::mem::take(&mut self.unsettled);
        let mut changes = std::mem::take(&mut self.changes);
        let look = move || {
            changes.follow(&root, &globs);
            let scan = scan::scan(&root, &globs);
            changes.note_size(scan.as_ref().map_or(usize::MAX, |scan| scan.visited));
            Ok((
                scan.and_then(|scan| survey(stored, &for_survey, scan, &earlier, &root)),
                changes,
            ))
        };
        let (survey, changes) = task::off_thread(look).await?;
        self.changes = changes;
        let mut survey = survey?;
        self.unsettled = std::mem::take(&mut survey.unsettled);
        let problem = survey.problem.take();
        if self.must_wait()? {
            self.unsettled.append(&mut survey.settled);
        } else if survey.is_dirty || !survey.settled.is_empty() {
            self.record(target, rules, survey).await?;
            return Ok(problem);
        }
        // Even dropping many thousands of paths is too slow for the daemon's thread.
        let size = survey.memory.len() as u64 * 100;
        task::off_thread_if_large(size, move || {
            drop(survey);
            Ok(())
        })
        .await?;
        Ok(problem)
    }

    /// Loads the stored memory. If there is none, it checks for a rename, which brings the old
    /// name's memory along.
    async fn stored_memory(&self, target: &EventTarget) -> Result<Option<String>> {
        let key = seen_files_key(&target.project.name, &target.name);
        match (self.db().meta(&key)?, target.file.clone()) {
            (None, FileState::Valid(routine)) => {
                let recognise =
                    move |db: &Tx| rename::recognise(db, &routine).and_then(|_| db.meta(&key));
                self.daemon.runner.store.write(recognise).await
            }
            (stored, _) => Ok(stored),
        }
    }

    /// Stores the memory, and in the same transaction the run for what has changed.
    async fn record(
        &self,
        target: EventTarget,
        rules: std::sync::Arc<Rules>,
        survey: FileSurvey,
    ) -> Result<()> {
        let daemon = &self.daemon;
        let runs = if survey
            .settled
            .keys()
            .take(MAX_QUEUED)
            .any(|path| rules.runs_alone(path))
        {
            MAX_QUEUED
        } else {
            10
        };
        let working = working_times(self.db(), &target, runs)?;

        let doubt = doubt_about(&survey.in_doubt);
        let sort = move || {
            let FileSurvey {
                mut memory,
                settled,
                ..
            } = survey;
            let sorted = memory.record_changes(settled, &rules, &working);
            let json = serde_json::to_string(&memory).map_err(|error| failed!("{error}"))?;
            Ok((sorted, json))
        };
        let (sorted, json) = task::off_thread(sort).await?;
        let keeps_starting_itself = matches!(sorted, Sorted::KeepsStartingItself);
        let payloads = match sorted {
            Sorted::Payloads(payloads) => payloads,
            Sorted::KeepsStartingItself => Vec::new(),
        };
        let trigger = pipeline::Trigger::File;
        let events: Vec<_> = payloads
            .iter()
            .map(|payload| daemon.event(trigger, payload.as_bytes(), None, &[]))
            .collect();
        let routine = target.clone();
        let write = move |db: &Tx| {
            let EventTarget { project, name, .. } = &routine;
            db.set_meta(&seen_files_key(&project.name, name), &json)?;
            problems::note(db, &project.name, name, doubt)?;
            if keeps_starting_itself {
                let stopped = db.update_routine(&project.name, name, |state| {
                    state.stop(STARTS_ITSELF.into(), clock::now())
                })?;
                problems::note(db, &project.name, name, [stopped])?;
            }
            let enqueued = events
                .into_iter()
                .map(|event| intake::enqueue(db, &routine, event));
            enqueued.collect::<Result<Vec<_>>>()
        };
        let enqueued = daemon.runner.store.write(write).await?;
        for event in &enqueued {
            daemon.announce(&target, trigger, event);
        }
        Ok(())
    }

    async fn report(&mut self, problem: Option<String>) {
        let Listener { project, name, .. } = &*self.listener;
        if problem != self.logged
            && let Some(problem) = &problem
        {
            warn!(
                project = project.name,
                routine = name,
                "cannot watch its files: {problem}"
            );
        }
        self.logged.clone_from(&problem);
        let Ok(state) = self.db().routine(&project.name, name) else {
            return;
        };
        let fact = if state.file.runs_by_itself && state.is_enabled(state.file.enabled) {
            let cause = problem.map(|cause| format!("its file trigger cannot watch: {cause}"));
            Fact::found_or_fixed(ProblemKind::Trigger, Subject::FileWatch, cause)
        } else {
            Fact::Lapsed(Subject::FileWatch)
        };
        let _ = problems::note_if_news(&self.daemon.runner.store, &project.name, name, fact).await;
    }
}

fn survey(
    stored: Option<String>,
    rules: &Rules,
    scan: Scan,
    earlier: &Files,
    root: &Path,
) -> Result<FileSurvey> {
    let mut memory = Memory::read(stored.as_deref())?;
    let mut is_dirty = memory.adopt_globs(rules.globs(), &scan)?;
    let problem = scan
        .problem
        .clone()
        .or_else(|| memory.missing_folder(&scan));
    is_dirty |= memory.forget_what_went(&scan);
    let mut unsettled = memory.changes_in(scan.files);
    // An ignored file is remembered, so that removing it from `ignore` later does not start a run.
    let ignored: Files = unsettled
        .extract_if(.., |path, _| rules.of(path).is_none())
        .collect();
    is_dirty |= !ignored.is_empty();
    memory.remember(ignored);
    let mut in_doubt = Vec::new();
    if memory.is_restored {
        let changed = std::mem::take(&mut unsettled);
        // Wait for a complete scan, since a missing folder may hold more changed files.
        if problem.is_none() {
            in_doubt = changed.keys().cloned().collect();
            // In a folder that was copied, every file has changed. The new ones are named first.
            in_doubt.sort_by_key(|path| memory.knows(path));
            memory.remember(changed);
            memory.is_restored = false;
            is_dirty = true;
        }
    }
    let is_still = unsettled == *earlier;
    // A file that never stops changing must not block the others, so they wait for it only for
    // `DEBOUNCE * 20`.
    let mut room = MAX_QUEUED - 1;
    let open_files = std::cell::LazyCell::new(open_files::OpenFiles::find);
    let mut has_settled = |(path, mark): &(String, scan::Mark)| {
        let age = clock::since(mark.changed_at());
        let is_ripe = earlier.get(path) == Some(mark)
            && (is_still || age > DEBOUNCE * 20)
            && rules
                .of(path)
                .is_some_and(|trigger| age.abs() >= trigger.settle)
            && !open_files.is_being_written(&root.join(path));
        if !is_ripe || !rules.runs_alone(path) {
            return is_ripe;
        }
        // Files for which the queue has no room wait for the next scan.
        room.checked_sub(1).map(|left| room = left).is_some()
    };
    let (settled, unsettled) = unsettled.into_iter().partition(&mut has_settled);
    Ok(FileSurvey {
        memory,
        is_dirty,
        settled,
        unsettled,
        in_doubt,
        problem,
    })
}

fn doubt_about(paths: &[String]) -> Option<Fact> {
    if paths.is_empty() {
        return None;
    }
    let mut names = paths[..paths.len().min(MAX_NAMED)].join(", ");
    if paths.len() > MAX_NAMED {
        names += &format!(" and {} more", paths.len() - MAX_NAMED);
    }
    let cause = format!(
        "{} changed since the backup, and the home that it came from may have done that work: \
         {names}; `touch` each that is still to do, and then dismiss this",
        text::count(paths.len(), "file")
    );
    Some(Fact::found(
        ProblemKind::Unknown,
        Subject::RestoredFiles,
        cause,
    ))
}

/// Returns the time spans in which the routine's recent steps ran. Waiting for an approval is left
/// out, since the run writes nothing then.
fn working_times(
    db: &Reader,
    target: &EventTarget,
    runs: usize,
) -> Result<Vec<RangeInclusive<Timestamp>>> {
    let mut spans = Vec::new();
    for run in db.runs(Filter::routine(&target.project.name, &target.name), runs)? {
        // A file's time may lag by a few milliseconds.
        let span = |attempt: Entry<&Attempt>| {
            Some(attempt.at - MILLISECOND * 10..=attempt.data.outcome.as_ref()?.finished_at)
        };
        spans.extend(db.journal(run.id)?.attempts().filter_map(span));
    }
    Ok(spans)
}
