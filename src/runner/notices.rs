//! Turns the notices that routines owe into runs, and takes note of how those went.

use super::commit;
use super::snapshot::new_run;
use crate::error::Result;
use crate::pipeline::{
    self, Change, Ending, Event, Notice, NoticeKind, Part, Run, Told, Transition, Trigger,
    notices_of,
};
use crate::routine::{Command, Defaults, Routine};
use crate::settings::Settings;
use crate::settings::config::Config;
use crate::settings::home::Home;
use crate::store::{Db, Filter, Store};
use crate::sys::clock;
use crate::text::mask::Mask;

/// Stands in for a routine of which no valid file is kept. It has config.yaml's commands.
const NO_DEFINITION: &str = "kind: heartbeat\nschedule: manual\n";

pub fn commands<'a>(routine: &'a Routine, config: &'a Config, kind: NoticeKind) -> &'a [Command] {
    match kind {
        NoticeKind::Recovery => routine.on_recovery.as_ref().unwrap_or(&config.on_recovery),
        _ => routine.on_failure.as_ref().unwrap_or(&config.on_failure),
    }
}

/// Queues a run for each notice that is owed by a routine that `wanted` accepts, and that has
/// commands to tell it with.
pub async fn queue_owed(
    home: &Home,
    store: &Store,
    settings: &Settings,
    wanted: impl Fn(&str, &str) -> bool,
) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for (project, routine) in store.read().owing_notices()? {
        if !wanted(&project, &routine) {
            continue;
        }
        let source = last_definition(store.read(), &project, &routine, &settings.mask)?;
        let parsed = Routine::parse_stored(&Mask::veil(&source), Defaults::Current).ok();
        let can_tell = |kind| {
            parsed
                .as_ref()
                .is_some_and(|routine| !commands(routine, &settings.config, kind).is_empty())
        };
        let can_alert = can_tell(NoticeKind::Failure);
        let can_recover = can_tell(NoticeKind::Recovery);
        let known = store.read().project(home, &project).ok();
        let queue_all = move |db: &Db| {
            let mut owed = db.update_routine(&project, &routine, |state| {
                std::mem::take(&mut state.health.owed)
            })?;
            owed.retain(|notice| {
                if notice.kind == NoticeKind::Recovery {
                    can_recover
                } else {
                    can_alert
                }
            });
            let mut runs = Vec::new();
            for (notice, project) in owed.into_iter().zip(known.iter().cycle()) {
                let run = new_run(project, &notices_of(&routine), Trigger::Notice)?;
                runs.extend(queue(db, run, notice, &source)?);
            }
            Ok(runs)
        };
        runs.extend(store.write(queue_all).await?);
    }
    Ok(runs)
}

/// The routine's file as it last was valid, if that is kept and can still be read.
fn last_definition(db: &Db, project: &str, routine: &str, mask: &Mask) -> Result<String> {
    let mut digest = db.routine(project, routine)?.file.digest;
    if digest.is_none() {
        let recent = db.runs(Filter::routine(project, routine), 20)?;
        digest = recent.into_iter().find_map(|run| run.definition);
    }
    let kept = db.definition_by_digest(digest.as_deref())?;
    Ok(kept
        .filter(|sealed| mask.unseal(sealed).is_ok())
        .unwrap_or_else(|| NO_DEFINITION.into()))
}

/// Queues nothing while a notice of the same kind is still being tried.
fn queue(db: &Db, mut run: Run, notice: Notice, source: &str) -> Result<Option<Run>> {
    drop_outdated(db, &run, |other| other.is_outdated_by(notice.kind))?;
    if notice.kind != NoticeKind::Recovery {
        db.update_routine(&run.project, run.subject(), |state| {
            state.health.has_alerted = true
        })?;
    }
    if unfinished(db, &run)?
        .iter()
        .any(|(_, other)| other.kind == notice.kind)
    {
        return Ok(None);
    }
    // What a failed run's own alert has already sent does not go again.
    let resends = notice.about.filter(|_| notice.kind == NoticeKind::Failure);
    let earlier_parts = resends
        .map(|id| db.parts(id))
        .transpose()?
        .unwrap_or_default();
    run.definition = Some(db.save_definition(source)?);
    let queued = Transition::Queue {
        due: run.created_at,
        reason: None,
    };
    let run = commit::create(db, run, queued)?;
    for part in earlier_parts
        .into_iter()
        .filter(|part| part.status == pipeline::PartStatus::Sent)
    {
        db.save_part(run.id, &Part { attempt: 0, ..part })?;
    }
    commit::apply_to(db, run, [Change::Append(Event::Notice(notice))]).map(Some)
}

/// The notices that are under way for the routine of `run`.
fn unfinished(db: &Db, run: &Run) -> Result<Vec<(Run, Notice)>> {
    let mut notices = Vec::new();
    for other in db.unfinished(&run.project, &notices_of(run.subject()))? {
        let notice = db.journal(other.id)?.notice().cloned();
        notices.extend(
            notice
                .filter(|_| other.ending().is_none())
                .map(|notice| (other, notice)),
        );
    }
    Ok(notices)
}

/// The ids of the alert commands that a failed run is to run now. One that an earlier alert is still
/// being resent with is left to that, if anything will take it up.
pub(super) fn alerts_due(
    db: &Db,
    run: &Run,
    commands: &[Command],
    is_daemon: bool,
) -> Result<Vec<String>> {
    let state = db.routine(&run.project, &run.routine)?;
    let mut due: Vec<String> = match state.alerts_due(clock::now()) {
        Some(due) => due.to_vec(),
        None => commands.iter().map(|command| command.id.clone()).collect(),
    };
    for (other, notice) in unfinished(db, run)? {
        if notice.kind == NoticeKind::Failure && (is_daemon || other.lease().is_some()) {
            due.retain(|command| !notice.includes(command));
        }
    }
    Ok(due)
}

pub(super) fn drop_outdated_by_failure(db: &Db, failed: &Run, told: &[Told]) -> Result<()> {
    drop_outdated(db, failed, |notice| notice.is_outdated_by_failure(told))
}

/// Gives up resting notices, since later news has taken their place.
fn drop_outdated(db: &Db, later: &Run, is_outdated: impl Fn(&Notice) -> bool) -> Result<()> {
    for (run, notice) in unfinished(db, later)? {
        if run.lease().is_none() && is_outdated(&notice) {
            let ending = Ending::Cancelled {
                cause: "later news took its place".into(),
                doubt: None,
            };
            commit::apply_to(db, run, [Change::Transition(Transition::end(ending))])?;
        }
    }
    Ok(())
}

/// What a notice's new state means for its routine.
pub(super) fn follow_up(db: &Db, run: &Run) -> Result<()> {
    if run.lease().is_some() || !run.has_begun() {
        return Ok(());
    }
    let journal = db.journal(run.id)?;
    let Some(notice) = journal.notice() else {
        return Ok(());
    };
    let told = journal.told(run.manual_retries);
    db.update_routine(&run.project, run.subject(), |state| match run.ending() {
        Some(Ending::Cancelled { .. }) => drop(
            state
                .health
                .failed_notice
                .take_if(|failed| failed.run == run.id),
        ),
        _ => state.note_told(run.id, notice.kind, &told, clock::now()),
    })
}
