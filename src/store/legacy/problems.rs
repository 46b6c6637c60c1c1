//! Store formats 1 and 2 had no record of problems: what needed a person was worked out from each
//! routine's last run and a few flags. The upgrade reads those once, here, and opens their
//! problems.

use crate::error::Result;
use crate::pipeline::admit::SLOT_WAS_MISSED;
use crate::pipeline::health::Recovery;
use crate::pipeline::items::ItemStatus;
use crate::pipeline::problem::{
    Fact, ItemFact, MACHINE, ProblemKind, Problems, RunFact, Subject, decide,
};
use crate::pipeline::{Notice, NoticeKind, RoutineState, RunId, Status};
use crate::settings::project::PERSONAL;
use crate::store::Tx;
use crate::store::row::Row;
use crate::store::{Filter, Reader};
use crate::sys::clock;
use crate::text;
use serde::Deserialize;
use std::collections::BTreeSet;

/// The key in `meta` for the time of the upgrade.
const UPGRADED_AT: &str = "upgraded_at";

/// The parts of a routine's `health` that problems have replaced.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OldHealth {
    missed_at: Option<String>,
    /// The kinds of lasting problem whose single alert had been sent.
    raised: Vec<NoticeKind>,
    /// The pending notices, which had not yet become runs.
    owed: Vec<Notice>,
    failed_notice: Option<OldFailedNotice>,
    watch_problem: Option<String>,
    failed_events: Vec<RunId>,
}

#[derive(Deserialize)]
struct OldFailedNotice {
    run: RunId,
    commands: Vec<String>,
    cause: String,
}

/// Opens the problems that an old store implies. Only those whose alert was still pending get an
/// alert.
pub fn open_problems(db: &Tx) -> Result<()> {
    let read = |row: &Row| Ok((row.get("project")?, row.get("name")?, row.json("health")?));
    let routines: Vec<(String, String, OldHealth)> =
        db.all("SELECT project, name, health FROM routines", [], read)?;
    for (project, name, old) in routines {
        open_those_of_routine(db, &project, &name, &old)?;
    }
    if let Some(cause) = db.meta("trouble.ping")? {
        let cause = format!("its ping keeps failing: {cause}");
        let fact = Fact::found(ProblemKind::Ping, Subject::Ping, cause);
        save(db, PERSONAL, MACHINE, &[fact], &[])?;
    }
    db.execute("DELETE FROM meta WHERE key LIKE 'trouble.%'", [])?;
    db.set_meta(UPGRADED_AT, &clock::now().to_string())
}

impl Reader {
    /// Returns when the store was upgraded, or `None` if it was created in the current format.
    pub fn upgraded_at(&self) -> Result<Option<jiff::Timestamp>> {
        Ok(self.meta(UPGRADED_AT)?.and_then(|at| at.parse().ok()))
    }
}

fn open_those_of_routine(db: &Tx, project: &str, name: &str, old: &OldHealth) -> Result<()> {
    let state = db.routine(project, name)?;
    let mut facts = Vec::new();
    for id in listed_runs(db, project, name, &state, old)? {
        facts.extend(fact_of_run(db, id)?);
    }
    facts.extend(conditions(&state, old));
    let hold = super::holds::cause(db.folder(), project, name);
    if let Some(cause) = hold.or_else(|| cause_of_pause(&state)) {
        facts.push(db.update_routine(project, name, |state| state.stop(cause, clock::now()))?);
    }
    save(db, project, name, &facts, &old.owed)?;
    let has_faults = db.a_fault(project, name)?.is_some();
    let recovery = old
        .owed
        .iter()
        .find(|owed| owed.kind == NoticeKind::Recovery);
    let sql = "UPDATE routines SET owes_notices = 0 WHERE project = ? AND name = ?";
    db.execute(sql, [project, name])?;
    db.update_routine(project, name, |state| {
        let health = &mut state.health;
        health.recovery = recovery.map(|notice| Recovery { run: notice.about });
        // A shared routine tracked recoveries in its shared state and never cleared this flag, so
        // it may be stale.
        health.has_alerted &= has_faults || !health.was_shared;
        health.has_alerted |= recovery.is_some();
    })
}

fn listed_runs(
    db: &Reader,
    project: &str,
    name: &str,
    state: &RoutineState,
    old: &OldHealth,
) -> Result<BTreeSet<RunId>> {
    let mut listed = BTreeSet::from_iter(db.runs_with_claimed_items(project, name)?);
    let all = Filter::routine(project, name);
    for status in [Status::Unknown, Status::Waiting] {
        let runs = db.runs(all.with_status(status), usize::MAX)?;
        listed.extend(runs.iter().map(|run| run.id));
    }
    if let Some(source) = db.item_source(project, name)? {
        let set_aside = db.open_items(source.id, ItemStatus::SetAside)?;
        listed.extend(set_aside.iter().filter_map(|item| item.state.run));
    }
    // Earlier releases did not list the failed last run of a disabled or removed routine.
    let is_off = !state.is_enabled_while_unreadable() || (state.health.is_off && !state.paused);
    let last_run = if !is_off || state.health.was_shared {
        state.last_run
    } else {
        None
    };
    for id in old.failed_events.iter().copied().chain(last_run) {
        let Some(run) = db.find_run(id)? else {
            continue;
        };
        let same_item = Filter {
            item: run.item.as_deref(),
            ..all
        };
        let is_left_to_a_later_run =
            run.item.is_some() && db.runs(same_item, 1)?.iter().any(|latest| latest.id > id);
        if run.status().is_known_failure()
            && !is_left_to_a_later_run
            && db.later_success(&run)?.is_none()
        {
            listed.insert(id);
        }
    }
    Ok(listed)
}

fn fact_of_run(db: &Reader, id: RunId) -> Result<Option<Fact>> {
    let items: Vec<ItemFact> = db
        .items_of_run(id)?
        .iter()
        .map(|item| item.fact())
        .collect();
    let Some(run) = db.find_run(id)? else {
        return Ok(Some(Fact::Items(items)));
    };
    if run.ending().is_some() && !run.status().is_failure() {
        return Ok(Some(Fact::Items(items)));
    }
    let routine = db.redacted_routine(run.definition.as_ref())?;
    let record = db.record(id)?;
    let mut fact = RunFact::of(&record, routine.as_ref(), db.event_key(id)?, items);
    // The upgrade replays only some runs, so this fact must not close other runs' problems.
    fact.listed_for = None;
    fact.is_alerted |= super::has_alerted_by_itself(&record);
    Ok(Some(Fact::Run(fact.into())))
}

/// Older formats kept no cause for a pause. With no failures counted, either a file trigger stopped
/// the routine or a later run reset the count.
fn cause_of_pause(state: &RoutineState) -> Option<String> {
    if !state.paused {
        return None;
    }
    Some(match state.failures {
        0 => "stopped by pause_after, or since its files changed during run after run".into(),
        failures => format!("paused after {} in a row", text::count(failures, "failure")),
    })
}

/// Returns facts for the problems that are not about a run. The causes for an invalid file and a
/// deadline are placeholders, which the daemon replaces when it next checks them.
fn conditions(state: &RoutineState, old: &OldHealth) -> Vec<Fact> {
    let mut facts = Vec::from_iter(state.health.ping.fact());
    let mut found = |kind, subject, cause: &str| facts.push(Fact::found(kind, subject, cause));

    if old.missed_at.is_some() {
        found(ProblemKind::Missed, Subject::MissedSlot, SLOT_WAS_MISSED);
    }
    if old.raised.contains(&NoticeKind::Invalid) && state.is_expected_to_run() {
        found(
            ProblemKind::Invalid,
            Subject::File,
            "its file cannot be used",
        );
    }
    if old.raised.contains(&NoticeKind::Overdue) {
        let cause = "no run has gone well within expect_ok_within";
        found(ProblemKind::Overdue, Subject::Deadline, cause);
    }
    if !state.health.is_off
        && let Some(cause) = &old.watch_problem
    {
        let cause = format!("its file trigger cannot watch: {cause}");
        found(ProblemKind::Trigger, Subject::FileWatch, &cause);
    }
    if let Some(failed) = &old.failed_notice {
        facts.extend(failed.commands.iter().map(|command| Fact::AlertFailed {
            command: command.clone(),
            notice: failed.run,
            cause: failed.cause.clone(),
            may_run_again: false,
        }));
    }
    facts
}

fn save(db: &Tx, project: &str, name: &str, facts: &[Fact], owed: &[Notice]) -> Result<()> {
    let mut open = Problems::new();
    for fact in facts {
        decide(&mut open, fact, clock::now());
    }
    for problem in open.values_mut() {
        // A notice with `only` retries an alert that was partly sent, so it does not count as
        // pending.
        let is_pending =
            |notice: &Notice| notice.kind == problem.notice_kind() && notice.only.is_none();
        if problem.kind == ProblemKind::Alert || !owed.iter().any(is_pending) {
            problem.silence();
        }
        db.save_problem(project, name, problem)?;
    }
    Ok(())
}
