//! Makes notices of the problems that are due for an alert, and of recoveries. `pipeline::problem`
//! decides when, and in which words.
//!
//! Each problem has the time at which it is due. One notice covers all of a routine's due problems,
//! and is made in the transaction that marks them as alerted. A notice is a run, with an outbox of
//! its own. Its first entry has its text, and names its channel unless it runs `on_failure` or
//! `on_recovery`.

mod definition;
mod text;

use super::commit;
use super::problems::notices::{cancel, kind_of, pending};
use super::snapshot::new_run;
use crate::error::Result;
use crate::pipeline::health::Recovery;
use crate::pipeline::problem::alert::{self, AT_ONCE, Circumstances, REMIND_AFTER, Route};
use crate::pipeline::problem::wording::{self, Owner};
use crate::pipeline::problem::{Awareness, Problem, ProblemKind, Subject};
use crate::pipeline::{
    Change, Event, Notice, NoticeKind, Run, RunId, Transition, Trigger, notices_of,
};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::Tx;
use crate::store::{Reader, Store};
use crate::sys::clock;
pub use definition::commands;
#[cfg(feature = "cluster")]
pub use definition::route;
use definition::{Delivery, Policy};
use jiff::Timestamp;

/// How many routines' notices share a transaction. The rest wait for the daemon's next round.
const BATCH: usize = 256;
/// Queues one routine's notices, within a transaction.
struct NoticeWriter<'a> {
    db: &'a Tx,
    policy: &'a Policy,
    project: &'a Project,
    routine: &'a str,
}

/// Queues the notices that are due for the routines that `wanted` accepts.
pub async fn queue_due(
    home: &Home,
    store: &Store,
    settings: &Settings,
    wanted: impl Fn(&str, &str) -> bool,
) -> Result<Vec<Run>> {
    let db = store.read();
    let mut due = Vec::new();
    for (project, routine) in db.routines_due_for_notices(clock::now())? {
        if due.len() < BATCH && wanted(&project, &routine) && has_work(db, &project, &routine)? {
            due.extend(
                db.project(home, &project)
                    .ok()
                    .map(|project| (project, routine)),
            );
        }
    }
    if due.is_empty() {
        return Ok(Vec::new());
    }
    let policy = Policy::new(settings);
    let queue_all = move |db: &Tx| {
        let mut runs = Vec::new();
        for (project, routine) in &due {
            let turn = NoticeWriter {
                db,
                policy: &policy,
                project,
                routine,
            };
            runs.extend(turn.queue_due()?);
        }
        Ok(runs)
    };
    store.write(queue_all).await
}

/// Whether a routine needs a transaction. It does not if it has only a recovery, and that must wait
/// for alerts that are still being tried.
fn has_work(db: &Reader, project: &str, routine: &str) -> Result<bool> {
    Ok(pending(db, project, routine)?.is_empty()
        || !db.due_problems(project, routine, clock::now())?.is_empty())
}

impl NoticeWriter<'_> {
    fn queue_due(&self) -> Result<Vec<Run>> {
        let due = self
            .db
            .due_problems(&self.project.name, self.routine, clock::now())?;
        let (mut drafts, mut failed_alerts, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for problem in due {
            match problem.kind {
                ProblemKind::Waiting => drafts.push(problem),
                ProblemKind::Alert => failed_alerts.push(problem),
                _ => others.push(problem),
            }
        }
        let alert = self.alert(others, false)?;
        let repeated = self.repeat_failed_commands(failed_alerts, alert.is_some())?;
        let notices = [alert, repeated, self.alert(drafts, true)?, self.recovery()?];
        Ok(notices.into_iter().flatten().collect())
    }

    fn owner(&self) -> Owner<'_> {
        Owner {
            project: &self.project.name,
            routine: self.routine,
        }
    }

    /// Queues one alert for the due problems, unless it must wait. Waiting drafts have a quiet hour
    /// of their own, and never go to `on_failure`.
    fn alert(&self, mut due: Vec<Problem>, are_drafts: bool) -> Result<Option<Run>> {
        if due.is_empty() {
            return Ok(None);
        }
        let Owner { project, routine } = self.owner();
        let state = self.db.routine(project, routine)?;
        let (delivery, last_alert) = if are_drafts {
            (self.policy.default_delivery(), state.health.asked_at)
        } else {
            (self.delivery(NoticeKind::Failure, &due)?, state.alerted_at)
        };
        let now = clock::now();
        let circumstances = Circumstances {
            route: delivery.route,
            last_alert,
            is_one_pending: !pending(self.db, project, routine)?.is_empty(),
            now,
        };
        let covered = alert::plan(&mut due, &circumstances);
        for problem in &due {
            self.db.save_problem(project, routine, problem)?;
        }
        if covered.is_empty() {
            return Ok(None);
        }
        self.db
            .align_reminders(project, routine, are_drafts, now + REMIND_AFTER)?;
        self.db.update_routine(project, routine, |state| {
            if are_drafts {
                state.health.asked_at = Some(now);
            } else {
                state.alerted_at = Some(now);
                state.health.has_alerted = true;
            }
        })?;
        let notice = self.queue(&delivery, self.compose(&covered, delivery.route)?)?;
        for problem in covered
            .iter()
            .filter(|problem| problem.awareness != Awareness::Alerted)
        {
            if let Some(run) = problem.run {
                self.db.set_alert(run, notice.id)?;
            }
        }
        Ok(Some(notice))
    }

    /// Queues a notice that repeats only the alert commands that failed, if a fault is still open.
    fn repeat_failed_commands(
        &self,
        due: Vec<Problem>,
        has_just_alerted: bool,
    ) -> Result<Option<Run>> {
        let Owner { project, routine } = self.owner();
        let mut commands = Vec::new();
        for mut problem in due {
            problem.silence();
            self.db.save_problem(project, routine, &problem)?;
            if let Subject::AlertCommand(command) = problem.subject {
                commands.push(command.into());
            }
        }
        if commands.is_empty() || has_just_alerted {
            return Ok(None);
        }
        let mut faults = self.db.problems(project, routine)?;
        faults.retain(|problem| problem.kind.is_a_fault());
        faults.reverse();
        for fault in &mut faults {
            fault.awareness = Awareness::New;
        }
        let delivery = self.delivery(NoticeKind::Failure, &[])?;
        if faults.is_empty() || delivery.route != Route::Own {
            return Ok(None);
        }
        let notice = Notice {
            only: Some(commands),
            ..self.compose(&faults, Route::Own)?
        };
        self.queue(&delivery, notice).map(Some)
    }

    /// Queues a pending recovery. It waits for alerts that are still being tried, so that it never
    /// arrives before them.
    fn recovery(&self) -> Result<Option<Run>> {
        let Owner { project, routine } = self.owner();
        if !pending(self.db, project, routine)?.is_empty() {
            return Ok(None);
        }
        let pending_recovery = self.db.update_routine(project, routine, |state| {
            let pending_recovery = state.health.recovery.take();
            state.health.has_alerted &= pending_recovery.is_none();
            pending_recovery
        })?;
        let Some(recovery) = pending_recovery else {
            return Ok(None);
        };
        let delivery = self.delivery(NoticeKind::Recovery, &[])?;
        if delivery.route == Route::Nobody {
            return Ok(None);
        }
        let notice = Notice {
            kind: NoticeKind::Recovery,
            cause: String::new(),
            text: Some(wording::recovery(self.owner(), recovery.run.is_some())),
            about: recovery.run,
            only: None,
            channel: None,
            ask: None,
        };
        self.queue(&delivery, notice).map(Some)
    }

    fn queue(&self, delivery: &Delivery, mut notice: Notice) -> Result<Run> {
        notice.channel.clone_from(&delivery.channel);
        let run = Run {
            definition: delivery.definition.clone(),
            ..new_run(self.project, &notices_of(self.routine), Trigger::Notice)?
        };
        let queued = Transition::Queue {
            due: run.created_at,
            reason: None,
        };
        let run = commit::create(self.db, run, queued)?;
        commit::apply_to(self.db, run, [Change::Append(Event::Notice(notice))])
    }
}

/// Ends a routine's quiet hour, and makes each failure or doubt due that `is_wanted` accepts.
/// Problems whose alerts are turned off stay so.
pub fn ask_now(
    db: &Tx,
    project: &str,
    routine: &str,
    is_wanted: impl Fn(&Problem, RunId) -> Result<bool>,
) -> Result<()> {
    db.update_routine(project, routine, |state| state.alerted_at = None)?;
    for mut problem in db.problems(project, routine)? {
        let can_be_asked = problem.kind.is_a_failed_run() || problem.kind == ProblemKind::Unknown;
        if let Some(run) = problem.run
            && can_be_asked
            && problem.alert_at.is_some()
            && is_wanted(&problem, run)?
        {
            if problem.awareness == Awareness::Alerted {
                problem.awareness = Awareness::New;
            }
            problem.alert_at = Some(AT_ONCE);
            db.save_problem(project, routine, &problem)?;
        }
    }
    Ok(())
}

/// Handles a change of the alert channel. A notice that has provably not reached the old channel is
/// cancelled, and becomes due again for the new one. Only notices that wake by `due_by` are
/// looked at.
pub async fn redirect(store: &Store, settings: &Settings, due_by: Timestamp) -> Result<()> {
    for run in store.read().resting_notices(due_by)? {
        if Policy::new(settings).is_for_another_channel(store.read(), &run)? {
            store
                .write(move |db| alert_again(db, db.run(run.id)?))
                .await?;
        }
    }
    Ok(())
}

fn alert_again(db: &Tx, notice: Run) -> Result<()> {
    if notice.wake_at().is_none() {
        return Ok(());
    }
    let (project, routine) = (&notice.project.clone(), &notice.subject().to_owned());
    let kind = kind_of(db, &notice)?;
    cancel(db, notice, "the channel for alerts has changed")?;
    let are_drafts = kind == Some(NoticeKind::Waiting);
    db.update_routine(project, routine, |state| match kind {
        Some(NoticeKind::Recovery) => state.health.recovery = Some(Recovery { run: None }),
        Some(NoticeKind::Waiting) => state.health.asked_at = None,
        _ => state.alerted_at = None,
    })?;
    for mut problem in db.problems(project, routine)? {
        let was_covered = (problem.kind == ProblemKind::Waiting) == are_drafts;
        if was_covered && problem.alert_at.is_some() && kind != Some(NoticeKind::Recovery) {
            problem.awareness = Awareness::New;
            problem.alert_at = Some(AT_ONCE);
            db.save_problem(project, routine, &problem)?;
        }
    }
    Ok(())
}
