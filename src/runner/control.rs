//! What a person can do to a run: start, retry, resolve, cancel. Each decision is one transaction.

use super::finish::with_settling_commands;
use crate::error::{Error, Result, failed};
use crate::pipeline::{Decider, Phase, Status, Step, StepStatus};
use crate::routine::Routine;
use crate::store::{Db, Event, Filter, Run, RunId, Send, SendStatus, Store, Subject, Trigger};
use crate::sys::clock;
use crate::sys::process::Trace;
use crate::text::blob::Blob;
use crate::text::mask::Mask;

/// Starts a manual run, unless the routine is running.
pub fn start(db: &Db, subject: &Subject, event: Option<Event>, owner: &str) -> Result<Run> {
    let now = clock::now();
    let (mut interrupted, mut busy) = (Vec::new(), None);
    for other in db.in_progress(&subject.project, &subject.name)? {
        let awaits_daemon = other.status == Status::Queued
            && other.stray.is_none()
            && other.wake_at.is_some_and(|at| at <= now);
        match other.started_at {
            Some(_) if awaits_daemon && other.crashes > 0 => interrupted.push(other.id),
            Some(_) => busy = busy.or(Some(other)),
            None => {}
        }
    }
    if let Some(other) = busy {
        return Err(in_the_way(&other));
    }
    let run = db.add_run(
        Run::new(&subject.project, &subject.name, Trigger::Manual, now)?,
        subject,
        event,
    )?;
    // Resumed later by a daemon, a run that was cut off would deliver the same thing again. It is left to a person.
    for id in interrupted {
        db.update_run(id, |old| {
            old.end(Status::Error, now);
            (old.error, old.reason) = (
                Some(format!(
                    "apx stopped during this run, and run {} was started in its place",
                    run.id
                )),
                None,
            );
        })?;
    }
    let filter = Filter {
        project: Some(&run.project),
        routine: Some(&run.routine),
        status: Some(Status::Unknown),
        before: None,
    };
    for doubtful in db.runs(filter, usize::MAX)? {
        db.update_run(doubtful.id, |old| old.wake_at = None)?;
    }
    db.take(run.id, owner, now)
}

fn in_the_way(other: &Run) -> Error {
    failed!(
        "{} is busy: {}; wait for it, or end it with `apx run cancel {}`",
        other.routine,
        other.in_the_way(),
        other.id
    )
}

pub fn take_if_free(db: &Db, id: RunId, owner: &str) -> Result<Run> {
    let run = db.run(id)?;
    if run.status == Status::Queued && db.obstacle(&run)?.is_none() {
        db.take(id, owner, clock::now())
    } else {
        Ok(run)
    }
}

fn require_idle(db: &Db, run: &Run) -> Result<()> {
    let is_busy = run.status == Status::Running || run.stray.is_some();
    db.obstacle(run)?
        .or(is_busy.then(|| run.clone()))
        .map_or(Ok(()), |other| Err(in_the_way(&other)))
}

/// Goes on with a run that did not end well, on today's definition if one is given. One that did comes back as it is.
pub fn retry(
    db: &Db,
    id: RunId,
    current: Option<(&Routine, &str)>,
    mask: &Mask,
    owner: &str,
) -> Result<Run> {
    let (run, steps) = (db.run(id)?, db.steps(id)?);
    let doubtful = steps.iter().find(|step| Some(step.seq) == run.unsettled);
    let has_confirm = |routine: Routine| {
        routine
            .post_commands
            .iter()
            .any(|post| post.confirm.is_some() && doubtful.is_some_and(|step| step.id == post.id))
    };
    let can_confirm = super::job::definition(db, &run, mask).is_ok_and(has_confirm);
    match run.status {
        _ if run.definition.is_none() => {
            return Err(failed!(
                "run {id} never began; start the routine with `apx routine run {}`",
                run.routine
            ));
        }
        Status::Ok | Status::Skipped => return Ok(run),
        Status::Waiting => {
            return Err(Error::Unsettled(format!(
                "run {id} is waiting; use `apx run approve {id}` or `apx run reject {id}`"
            )));
        }
        // Cut off with no daemon at hand, it has not yet had its `confirm` asked.
        _ if run.unsettled.is_some() && !(can_confirm && run.wake_at.is_some()) => {
            return Err(Error::Unsettled(with_settling_commands(
                id,
                &format!("run {id} has a step that may or may not have had its effect"),
            )));
        }
        _ => require_idle(db, &run)?,
    }
    if let Some((routine, _)) = current {
        require_same_steps(&steps, routine, mask)?;
        set_aside_changed(db, id, &steps, routine, mask)?;
    }
    let definition = current
        .map(|(_, sealed)| db.save_definition(sealed))
        .transpose()?;
    db.update_run(id, |run| {
        run.epoch += u32::from(run.wake_at.is_none());
        run.crashes = 0;
        run.definition = definition.or(run.definition.take());
    })?;
    db.take(id, owner, clock::now())
}

/// A post command is known by its id, or else by its place. If one that ran has moved, it could run again.
fn require_same_steps(steps: &[Step], routine: &Routine, mask: &Mask) -> Result<()> {
    for step in steps.iter().filter(|step| step.phase == Phase::Post) {
        let ran = step.status != StepStatus::Error
            || steps
                .iter()
                .any(|later| later.basis == step.seq && later.status == StepStatus::Ok);
        let same = routine.post_commands.iter().find(|post| post.id == step.id);
        if ran
            && !same
                .is_some_and(|post| post.named || step.detail.command == Some(mask.text(&post.run)))
        {
            return Err(failed!(
                "{} has already run, and today's file no longer has it in that place, so it could run twice; put it back, or retry without --current",
                step.id
            ));
        }
    }
    Ok(())
}

/// Renames the rows of checks and pre commands that today's file has changed or moved, so that no command inherits
/// another's success. Pre commands stand once the handler has used their output.
fn set_aside_changed(
    db: &Db,
    id: RunId,
    steps: &[Step],
    routine: &Routine,
    mask: &Mask,
) -> Result<()> {
    let is_handled = steps.iter().any(|step| step.phase == Phase::Handler);
    for step in steps
        .iter()
        .filter(|step| step.phase == Phase::Verify || (step.phase == Phase::Pre && !is_handled))
    {
        let today = routine.commands().find(|command| command.id == step.id);
        if today.is_some_and(|command| step.detail.command != Some(mask.text(&command.run))) {
            db.save_step(
                id,
                &Step {
                    id: format!("{}.old", step.id),
                    ..step.clone()
                },
            )?;
        }
    }
    Ok(())
}

/// Takes a person's word on the step in doubt, and goes on.
pub fn resolve(
    db: &Db,
    id: RunId,
    done: bool,
    output: Option<Vec<u8>>,
    who: Decider,
    owner: &str,
) -> Result<Run> {
    let (run, now) = (db.run(id)?, clock::now());
    let doubtful = run
        .unsettled
        .map(|seq| db.step(id, seq))
        .transpose()?
        .flatten();
    let step = doubtful.ok_or_else(|| {
        failed!(
            "run {id} is {}, with no step in doubt, so there is nothing to resolve",
            run.status
        )
    })?;
    require_idle(db, &run)?;
    let is_answer = |row: &Step| row.phase == Phase::Resolve && row.basis == step.seq;
    let half_sent = half_sent(&db.sends(id)?, step.seq).filter(|_| done);
    let (status, note) = match half_sent {
        // Its ledger skips what has gone.
        Some(parts)
            if step
                .detail
                .command
                .as_deref()
                .is_none_or(crate::routine::only_sends) =>
        {
            (
                StepStatus::Error,
                format!("{parts} had arrived, and the rest is still to send"),
            )
        }
        // The word was about the part in doubt. Running a script again for the rest takes a word of its own.
        Some(parts) if !db.steps(id)?.iter().any(is_answer) => (
            StepStatus::Unknown,
            format!(
                "{} sent only {parts} of a Telegram message; running it again would repeat whatever else it \
                 does, and send the rest, or all of the message if its text has changed",
                step.id
            ),
        ),
        Some(parts) => (
            StepStatus::Ok,
            format!("it counts as done, with only {parts} sent"),
        ),
        None if done => (StepStatus::Ok, "it had happened".into()),
        None => (StepStatus::Error, "it had not happened".into()),
    };
    let mut verdict = Step::new(format!("{}.resolve", step.id), Phase::Resolve, status, now);
    let printed = step.output.filter(|blob| done && blob.inline.is_some());
    (verdict.basis, verdict.output, verdict.detail.decided) =
        (step.seq, output.map(Blob::inline).or(printed), Some(who));
    verdict.detail.notes.push(note);
    db.add_step(id, verdict)?;
    db.settle_sends(id, step.seq, done)?;
    db.update_run(id, |run| run.crashes = 0)?;
    db.take(id, owner, now)
}

/// How much of a message has or may have gone, if this step began one and did not get to its end.
fn half_sent(sends: &[Send], step: u32) -> Option<String> {
    sends
        .iter()
        .filter(|send| send.step == step)
        .find_map(|send| {
            let gone = sends
                .iter()
                .filter(|part| part.message == send.message && part.status != SendStatus::NotSent);
            let gone = gone.count() as u32;
            (1..send.parts)
                .contains(&gone)
                .then(|| format!("{gone} of the {} parts", send.parts))
        })
}

/// Asks a running run's runner to stop it, or ends a resting one and whatever it left running.
pub async fn cancel(store: &Store, id: RunId) -> Result<Run> {
    let decide = move |db: &Db| match db.run(id)? {
        Run {
            status: Status::Running,
            ..
        } => db.update_run(id, |run| run.cancel = true),
        Run {
            status: Status::Queued | Status::Waiting | Status::Unknown,
            ..
        } => cancel_resting(db, id),
        run @ Run { stray: Some(_), .. } => Ok(run),
        run => Err(failed!("run {id} has already ended as {}", run.status)),
    };
    let run = store.write(decide).await?;
    let Some(seq) = run.stray.filter(|_| run.status != Status::Running) else {
        return Ok(run);
    };
    Trace::new(&store.read().run_dir(id), seq).end().await;
    store
        .write(move |db| db.update_run(id, |run| run.stray = None))
        .await
}

pub fn cancel_resting(db: &Db, id: RunId) -> Result<Run> {
    super::approval::close_open(db, id, "was cancelled")?;
    let unsettled = crate::pipeline::in_doubt(&db.steps(id)?).map(|step| step.seq);
    db.update_run(id, |run| {
        run.end(Status::Cancelled, clock::now());
        run.unsettled = run.unsettled.or(unsettled);
        (run.error, run.reason) = (
            Some(
                run.error
                    .take()
                    .map_or("cancelled".into(), |cause| format!("cancelled; {cause}")),
            ),
            None,
        );
    })
}
