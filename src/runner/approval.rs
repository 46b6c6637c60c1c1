//! Opening and deciding approvals. Each function is one transaction's work, so one of two racing deciders wins.

use crate::error::{Result, failed};
use crate::pipeline::{Decider, Phase, Status, Step, StepStatus};
use crate::store::{Db, Filter, Run, RunId};
use crate::sys::clock;
use crate::sys::clock::Millis;
use crate::text::blob::Blob;

pub enum Decision {
    Approve,
    /// Approves this text instead, if it passes the checks.
    Edit(Vec<u8>),
    Reject(Option<String>),
}

pub fn open(db: &Db, id: RunId) -> Result<Option<Step>> {
    Ok(db
        .steps(id)?
        .into_iter()
        .rfind(|step| step.status == StepStatus::Waiting))
}

pub fn close_open(db: &Db, id: RunId, why: &str) -> Result<()> {
    let Some(step) = open(db, id)? else {
        return Ok(());
    };
    db.save_step(
        id,
        &Step {
            status: StepStatus::Cancelled,
            error: Some(why.into()),
            finished_at: Some(clock::now()),
            ..step
        },
    )
}

/// Opens an approval. Its draft supersedes those of older runs that are still waiting.
pub fn ask(db: &Db, id: RunId, digest: &str, draft: u32, expires: Millis) -> Result<Step> {
    let (run, now) = (db.run(id)?, clock::now());
    let filter = Filter {
        project: Some(&run.project),
        routine: Some(&run.routine),
        status: Some(Status::Waiting),
        before: Some(id),
    };
    for older in db.runs(filter, usize::MAX)? {
        let why = format!("was superseded by run {id}");
        close_open(db, older.id, &why)?;
        db.update_run(older.id, |older| {
            older.end(Status::Cancelled, now);
            (older.error, older.reason) = (Some(format!("its draft {why}")), None);
        })?;
    }
    close_open(db, id, "was asked again, since its commands changed")?;
    let mut step = Step::new("approval", Phase::Approval, StepStatus::Waiting, now);
    (step.basis, step.detail.digest, step.detail.deadline) =
        (draft, Some(digest.into()), Some(now + expires));
    db.add_step(id, step)
}

/// Lets the run rest as `waiting`. `None` if someone has decided while its notices were going out.
pub fn rest(
    db: &Db,
    id: RunId,
    seq: u32,
    until: Millis,
    verified: Option<bool>,
) -> Result<Option<Run>> {
    let Some(asked) = open(db, id)?.filter(|step| step.seq == seq) else {
        return Ok(None);
    };
    let is_failed_notice = |step: &Step| {
        step.phase == Phase::Notify && step.basis == seq && step.status != StepStatus::Ok
    };
    let notice = db
        .steps(id)?
        .into_iter()
        .rfind(is_failed_notice)
        .map(|step| format!("a notice did not go out: {}", step.cause()));
    let run = db.update_run(id, |run| {
        run.rest(Status::Waiting, until, notice);
        (run.draft, run.verified) = (Some(asked.basis), verified);
    })?;
    Ok(Some(if run.cancel {
        super::control::cancel_resting(db, id)?
    } else {
        run
    }))
}

/// The pipeline's own change to a row. It gives way to a decision that has come in since.
pub fn amend(db: &Db, id: RunId, step: &Step) -> Result<()> {
    if step.phase == Phase::Approval && open(db, id)?.is_none_or(|open| open.seq != step.seq) {
        return Ok(());
    }
    db.save_step(id, step)
}

/// `seq` is the approval that the person saw. The run is left queued, for whoever takes it up.
pub fn decide(db: &Db, id: RunId, seq: u32, decision: Decision, who: Decider) -> Result<Run> {
    let (run, now) = (db.run(id)?, clock::now());
    let mut asked = open(db, id)?
        .filter(|step| step.seq == seq)
        .ok_or_else(|| not_waiting(&run))?;
    // An edit in progress would otherwise take this approval for its own.
    let is_edit = |step: &Step| {
        step.seq > seq && step.phase == Phase::Handler && step.status == StepStatus::Ok
    };
    if db.steps(id)?.iter().any(is_edit)
        || (matches!(decision, Decision::Edit(_)) && run.status != Status::Waiting)
    {
        return Err(failed!(
            "run {id} is busy with its notices or with an edited draft; try again in a moment"
        ));
    }
    asked.finished_at = Some(now);
    match decision {
        _ if now >= asked.detail.deadline.unwrap_or(0) => {
            (asked.status, asked.error) = (
                StepStatus::Expired,
                Some("expired before anyone decided".into()),
            );
            db.save_step(id, &asked)?;
        }
        Decision::Edit(text) => {
            let mut edit = Step {
                output: Some(Blob::inline(text)),
                ..Step::new("handler", Phase::Handler, StepStatus::Ok, now)
            };
            (edit.detail.decided, edit.detail.notes) = (Some(who), vec!["edited by hand".into()]);
            db.add_step(id, edit)?;
        }
        Decision::Approve => {
            (asked.status, asked.detail.decided) = (StepStatus::Ok, Some(who));
            db.save_step(id, &asked)?;
        }
        Decision::Reject(reason) => {
            asked.error = Some(format!(
                "was refused by {}{}",
                who.by,
                reason.map_or(String::new(), |reason| format!(": {reason}"))
            ));
            (asked.status, asked.detail.decided) = (StepStatus::Rejected, Some(who));
            db.save_step(id, &asked)?;
        }
    }
    db.update_run(id, |run| {
        if run.status == Status::Waiting {
            run.rest(Status::Queued, now, None);
        }
    })
}

pub fn not_waiting(run: &Run) -> crate::error::Error {
    let why = run
        .error
        .as_ref()
        .map_or(String::new(), |error| format!(" ({error})"));
    failed!(
        "run {} is not waiting for an approval: it is {}{why}",
        run.id,
        run.status
    )
}
