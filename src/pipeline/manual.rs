//! What `retry` and `cancel` mean for a run.

use super::PermitRefusal;
use super::admit::require_idle;
use super::endings::{cancel_resting, cannot_go_on};
use super::entry::Verdict;
use super::outbox::has_sent_any;
use super::resolve::agent_to_resolve;
use super::{
    Attempt, CauseKind, Change, DefinitionRef, Doubt, Effect, End, Ending, Entry, Event, Journal,
    Lease, Record, Refusal, Results, Role, Run, RunId, RunState, Transition, Trigger,
};
use crate::routine::{Routine, Step, StepId};
use crate::text::mask::Mask;
use jiff::Timestamp;

pub struct Retry<'a> {
    /// The definition that the run has used so far, unless it can no longer be read.
    pub stored: Option<&'a Routine>,
    /// For `--current`, the routine's file as it is now, and the digest under which it is stored.
    pub current: Option<(&'a Routine, DefinitionRef)>,
    /// Needed to compare commands, since the journal holds them with their secrets masked.
    pub mask: &'a Mask,
    /// A later run that did the same work and ended `ok`. `None` with `--force`.
    pub later_success: Option<RunId>,
    /// When this home was restored from a backup, unless `--force` sets that aside.
    pub restored_at: Option<Timestamp>,
    pub lease: Lease,
}

/// Continues a run that did not end well, and returns no changes for one that did. `unfinished` is
/// its routine's runs that are in progress.
pub fn retry(record: &Record, unfinished: &[Run], request: Retry) -> Result<Vec<Change>, Refusal> {
    let Record { run, journal, .. } = record;
    if run.definition.is_none() && !run.is_notice() {
        let refusal = lacks_definition(run, journal);
        let is_fixed = request.current.is_some() && matches!(refusal, Refusal::NeedsCurrent { .. });
        if !is_fixed {
            return Err(refusal);
        }
    }
    match &run.state {
        RunState::Ended {
            ending: Ending::Ok | Ending::Skipped { .. },
            ..
        } => return Ok(Vec::new()),
        RunState::AwaitingApproval { .. } => return Err(Refusal::AwaitsApproval { run: run.id }),
        // No daemon has resumed the run, so the step's `confirm` or the outbox may yet resolve it.
        RunState::InterruptedInEffect { doubt, .. }
            if may_resolve_itself(journal, *doubt, request.stored) => {}
        _ if run.doubt().is_some() => return Err(Refusal::InDoubt { run: run.id }),
        _ if agent_to_resolve(record).is_some() => {
            return Err(Refusal::AgentHasWritten { run: run.id });
        }
        _ => {}
    }
    // A shared run asks the cluster before it goes on, so it cannot deliver twice.
    let ended_before_restore = run
        .finished_at()
        .zip(request.restored_at)
        .is_some_and(|(end, restore)| end <= restore);
    if ended_before_restore && run.cluster_run.is_none() {
        return Err(Refusal::FromABackup { run: run.id });
    }
    if let Some(later) = request.later_success {
        return Err(Refusal::WorkIsDone { run: run.id, later });
    }
    require_idle(run, unfinished)?;
    let mut changes = Vec::new();
    if let Some((today, _)) = &request.current {
        let has_draft = journal
            .handler_attempts()
            .any(|attempt| attempt.data.end() == Some(&End::Ok));
        if has_draft
            && request
                .stored
                .is_some_and(|stored| !works_alike(stored, today))
        {
            return Err(Refusal::KindChanged { run: run.id });
        }
        if request
            .stored
            .is_some_and(|stored| was_judged_by_other_limits(journal, stored, today))
        {
            return Err(Refusal::LimitsChanged { run: run.id });
        }
        require_posts_in_place(record, today, request.mask)?;
        changes = set_aside_changed(journal, request.stored, today, request.mask);
    }
    let definition = request.current.map(|(_, digest)| digest);
    changes.push(Change::Transition(Transition::Retry {
        lease: request.lease,
        definition,
    }));
    Ok(changes)
}

/// Returns why a run with no definition cannot continue. An event that arrived while the file was
/// unreadable has no definition either, but does have work to do, so it needs `--current`.
pub fn lacks_definition(run: &Run, journal: &Journal) -> Refusal {
    if journal.payload().is_some() && run.trigger != Trigger::Manual {
        return Refusal::NeedsCurrent { run: run.id };
    }
    Refusal::NeverBegan {
        run: run.id,
        routine: run.routine.clone(),
    }
}

/// Whether a draft that was made under `stored` is still valid under `today`.
fn works_alike(stored: &Routine, today: &Routine) -> bool {
    let stages = |routine: &Routine| {
        routine
            .stages
            .iter()
            .map(|stage| stage.id.clone())
            .collect::<Vec<_>>()
    };
    let has_its_files = match (&stored.workspace, &today.workspace) {
        (Some(stored), Some(today)) => stored.applies == today.applies,
        (Some(_), None) => false,
        // Without a workspace the work was done in the project, like an applied change.
        (None, today) => today.as_ref().is_none_or(|today| today.applies),
    };
    stored.kind == today.kind && has_its_files && stages(stored) == stages(today)
}

/// Whether an agent's change was accepted under limits, such as `protect` or `write_paths`, that
/// have since changed.
fn was_judged_by_other_limits(journal: &Journal, stored: &Routine, today: &Routine) -> bool {
    let limits = |routine: &Routine, step: &StepId| {
        let agent = routine.model_of(step)?.tools.as_ref()?;
        Some((
            agent.protect.clone(),
            agent.write_paths.clone(),
            agent.reads_only,
        ))
    };
    let mut accepted = journal
        .handler_attempts()
        .filter(|work| journal.diff_of(work.seq).is_some());
    accepted.any(|work| limits(stored, &work.data.intent.id) != limits(today, &work.data.intent.id))
}

fn may_resolve_itself(journal: &Journal, doubt: Doubt, routine: Option<&Routine>) -> bool {
    let (Some(attempt), Some(routine)) = (journal.attempt(doubt.attempt), routine) else {
        return false;
    };
    attempt.data.is_cut_off_send()
        || routine
            .post_commands
            .iter()
            .any(|post| post.id == attempt.data.intent.id && post.confirm.is_some())
}

/// Refuses `--current` if a post command that ran has moved. A post command is identified by its
/// id, or else by its position, so a moved one could run again under another id.
fn require_posts_in_place(record: &Record, today: &Routine, mask: &Mask) -> Result<(), Refusal> {
    let journal = &record.journal;
    for attempt in journal
        .attempts()
        .filter(|attempt| matches!(attempt.data.intent.role, Role::Post(_)))
    {
        let intent = &attempt.data.intent;
        let has_failed = matches!(attempt.data.end(), Some(End::Failed(_)));
        let may_have_acted = match journal.verdict(attempt.seq).and_then(Verdict::happened) {
            Some(happened) if has_failed => happened,
            _ => {
                !has_failed
                    || intent.has_confirm
                    || attempt.data.cause_kind() == Some(CauseKind::Unsent)
            }
        };
        let in_its_place = today.post_commands.iter().find(|post| post.id == intent.id);
        let is_same = in_its_place
            .is_some_and(|post| post.named || intent.command == Some(mask.text(&post.run)));
        // The outbox detects a changed form of a message only if the same step sends it.
        let has_sent_some = has_sent_any(attempt, &record.parts);
        let is_still_a_send = in_its_place.is_some_and(|post| post.is_bare_send);
        if (may_have_acted && !is_same) || (has_sent_some && !is_still_a_send) {
            return Err(Refusal::PostCommandMoved {
                step: intent.id.clone(),
            });
        }
    }
    Ok(())
}

/// Sets aside the attempts of checks and pre commands that have changed, so that a new command does
/// not inherit the old one's success. Pre commands are kept once the handler has used their output.
fn set_aside_changed(
    journal: &Journal,
    stored: Option<&Routine>,
    today: &Routine,
    mask: &Mask,
) -> Vec<Change> {
    let mut outdated: Vec<Entry<&Attempt>> = Vec::new();
    let pre_steps = if journal.has_reached_handler() {
        &[]
    } else {
        &today.pre_commands[..]
    };
    for step in pre_steps.iter().chain(today.checks()) {
        let line = Some(mask.text(step.text()));
        let gathers_or_checks =
            |attempt: &Attempt| matches!(attempt.intent.role, Role::Pre | Role::Check { .. });
        let tries = journal
            .attempts_of(step.id())
            .filter(|attempt| gathers_or_checks(attempt.data));
        let mut earlier = stored
            .iter()
            .flat_map(|stored| stored.pre_commands.iter().chain(stored.checks()));
        let asks_another = earlier.any(|old| old.id() == step.id() && asked(old) != asked(step));
        outdated
            .extend(tries.filter(|attempt| asks_another || attempt.data.intent.command != line));
    }
    for step in today
        .stages
        .iter()
        .map(|stage| &stage.id)
        .chain([&StepId::Handler])
    {
        let schema_of = |routine: &Routine| {
            routine
                .model_of(step)
                .and_then(|spec| spec.output_schema.clone())
        };
        if stored.and_then(schema_of) != schema_of(today) {
            outdated.extend(journal.attempts_of(&step.schema()));
        }
    }
    let set_aside = |attempt: Entry<&Attempt>| {
        Change::Append(Event::SetAside {
            attempt: attempt.seq,
        })
    };
    outdated.into_iter().map(set_aside).collect()
}

/// A model step's `model` and `system`.
fn asked(step: &Step) -> Option<[&Option<String>; 2]> {
    step.model()
        .map(|step| [&step.spec.model, &step.spec.system])
}

/// Asks the runner to stop a running run, or ends a resting or `unknown` one.
pub fn cancel(record: &Record) -> Result<Vec<Change>, Refusal> {
    let Record { run, journal, .. } = record;
    match (&run.state, run.ending()) {
        (RunState::Running { .. }, _) => Ok(vec![Change::Transition(Transition::RequestCancel)]),
        (_, None | Some(Ending::Unknown { .. })) => {
            Ok(cancel_resting(journal, run.cause(), run.doubt()))
        }
        // The run has ended, and the caller only has to end its orphan.
        _ if run.orphaned_step.is_some() => Ok(Vec::new()),
        _ => Err(Refusal::AlreadyEnded {
            run: run.id,
            status: run.status(),
        }),
    }
}

/// Ends this machine's copy of a shared run after the cluster has refused it a permit.
pub fn permit_refused(journal: &Journal, denial: PermitRefusal) -> Vec<Change> {
    // No other machine has taken over, so the work is not done and the run must fail.
    if denial == PermitRefusal::NoCluster {
        return cannot_go_on(journal, denial.to_string().into());
    }
    let ending = Ending::Cancelled {
        cause: denial.to_string(),
        doubt: journal.in_doubt().map(Doubt::about),
    };
    journal.end_run(ending, None)
}

/// Ends a run that its runner has stopped for a cancel. `during` is the interrupted step, if any.
pub fn cancelled(
    journal: &Journal,
    during: Option<&StepId>,
    results: Option<Results>,
) -> Vec<Change> {
    let in_doubt = journal.in_doubt();
    let cause = match in_doubt.map(|attempt| &attempt.data.intent.id).or(during) {
        Some(step) => format!("cancelled during {step}"),
        None => "cancelled between steps".into(),
    };
    let ending = match in_doubt {
        // The person asked to stop the work, but a delivery may have gone out all the same.
        Some(attempt) if attempt.data.intent.effect == Effect::Delivery => Ending::Unknown {
            cause,
            doubt: Doubt::about(attempt),
        },
        _ => Ending::Cancelled {
            cause,
            doubt: in_doubt.map(Doubt::about),
        },
    };
    journal.end_run(ending, results)
}
