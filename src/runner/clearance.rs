//! Waits until nothing is running that a step could collide with.

use super::setup::Setup;
use crate::agent::hold::{self, Hold};
use crate::error::{At, Result};
use crate::pipeline::{
    Cause, CauseKind, Change, Effect, Halt, Record, Role, Run, Seen, Task, Work,
};
use crate::store::Db;
use crate::sys::process::Trace;
use crate::sys::{clock, files, task};
use crate::text::time::MILLISECOND;
use std::fs::File;

#[derive(Default)]
pub struct Clearance {
    /// The project's one place for a writing agent, once this run has it.
    agent_turn: Option<File>,
}

#[derive(Default)]
pub struct Cleared {
    /// To be written with the step's intent.
    pub changes: Vec<Change>,
    /// Why the step must not start after all.
    pub refusal: Option<Seen>,
}

impl Clearance {
    /// The inner error is a cancel that was asked for before.
    pub async fn obtain(
        &mut self,
        setup: &Setup<'_>,
        record: &Record,
        work: &Work<'_>,
    ) -> Result<Result<Cleared, Halt>> {
        if record.run.is_cancel_requested() {
            return Ok(Err(Halt::Cancel));
        }
        // An alert must go out even while an earlier step's process lives.
        let mut cleared = match work.role {
            Role::Alert { .. } => Cleared::default(),
            _ => outlast_orphans(setup, record).await,
        };
        let writes = setup.routine.has_writing_agent() && setup.workspace.is_none();
        if writes && setup.watches_files(work) && self.agent_turn.is_none() {
            self.agent_turn = Some(take_agent_turn(setup, &record.run).await?);
        }
        if cleared.refusal.is_none() {
            cleared.refusal = held_back(setup, &record.run, work).await?;
        }
        Ok(Ok(cleared))
    }
}

async fn outlast_orphans(setup: &Setup<'_>, record: &Record) -> Cleared {
    let Record { run, journal, .. } = record;
    let Some(attempt) = run.orphaned_step.and_then(|seq| journal.attempt(seq)) else {
        return Cleared::default();
    };
    let intent = &attempt.data.intent;
    let trace = Trace::new(&setup.folder, attempt.seq);
    let has_effects = journal.effect_of(attempt) != Effect::None;
    // A step with effects gets the rest of its time, since it may be about to finish them.
    let may_go_on = || has_effects && clock::now() < intent.deadline && trace.is_alive();
    if may_go_on() {
        let why = format!("a process of {} is still running", intent.id);
        setup.runner.host.waiting(run, &why);
    }
    while may_go_on() {
        clock::sleep(MILLISECOND * 50).await;
    }
    if !trace.end().await && has_effects {
        let why = "was not started, because a process of an earlier try is still running and \
                   cannot be ended";
        return Cleared {
            changes: Vec::new(),
            refusal: Some(Seen::AnswerLost(why.into())),
        };
    }
    trace.remove();
    Cleared {
        changes: vec![Change::SetOrphanedStep(None)],
        refusal: None,
    }
}

async fn take_agent_turn(setup: &Setup<'_>, run: &Run) -> Result<File> {
    let runner = setup.runner;
    let folder = runner.home.state.join("locks");
    files::private_dir(&folder)?;
    let path = folder.join(format!("{}.agent", run.project));
    let file = File::create(&path).at("create", &path)?;
    let mut has_said = false;
    while has_orphaned_agent(runner.store.read(), &run.project)? || file.try_lock().is_err() {
        if !has_said {
            runner
                .host
                .waiting(run, "another agent is writing in this project");
            has_said = true;
        }
        clock::sleep(MILLISECOND * 100).await;
    }
    Ok(file)
}

fn has_orphaned_agent(db: &Db, project: &str) -> Result<bool> {
    for run in db
        .with_orphans()?
        .iter()
        .filter(|run| run.project == project)
    {
        let journal = db.journal(run.id)?;
        let Some(attempt) = run.orphaned_step.and_then(|seq| journal.attempt(seq)) else {
            continue;
        };
        let is_agent = attempt.data.intent.is_built_in_handler();
        if is_agent && Trace::new(&db.run_dir(run.id), attempt.seq).is_alive() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Refuses a step while a protected file is as an earlier agent left it. An alert goes out all the
/// same, unless it would run such a file.
async fn held_back(setup: &Setup<'_>, run: &Run, work: &Work<'_>) -> Result<Option<Seen>> {
    if setup.routine.agents().next().is_none() {
        return Ok(None);
    }
    let path = setup.runner.home.hold_file(&run.project, run.subject());
    let hold = match Hold::read(&path) {
        Ok(Some(hold)) => hold,
        Ok(None) => return Ok(None),
        Err(_) if matches!(work.role, Role::Alert { .. }) => return Ok(None),
        Err(error) => {
            let words = format!(
                "was not started: {error}; check the files that its agent may not change, and \
                 accept them with `apx routine enable {}`",
                run.subject()
            );
            return Ok(Some(Seen::Failed(Cause::new(CauseKind::Blocked, words))));
        }
    };
    // A run's own comparison guards it, unless a crash came first and this step makes none.
    let is_own = hold.baseline == setup.protected_baseline(run);
    if is_own && (!hold.lists_all || setup.watches_files(work)) {
        return Ok(None);
    }
    let guard = setup.guard(Role::Handler, setup.routine.agents().next());
    let compare = move || Ok((hold.still_changed(&guard), hold));
    let (mut changed, hold) = task::off_thread(compare).await?;
    let agents_run = setup.store.read().find_run(hold.run)?;
    let agent_is_gone = agents_run.is_none_or(|run| run.ending().is_some())
        || (is_own && !matches!(work.role, Role::Alert { .. }));
    if changed.is_empty() && agent_is_gone && setup.dry.is_none() {
        hold::lift(&path)?;
    }
    if let (Role::Alert { .. }, Task::Shell { line, .. }) = (work.role, work.task) {
        let scripts = setup.scripts_of(line, work.role);
        changed.retain(|file| scripts.contains(&files::real(&hold.root.join(file))));
    }
    let mut words = hold.in_words(&changed, run.subject());
    if work.role == Role::Handler {
        words.insert_str(0, "the agent ");
    }
    Ok((!changed.is_empty()).then(|| Seen::Failed(Cause::new(CauseKind::Blocked, words))))
}
