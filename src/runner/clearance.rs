//! Checks that a step may start: no orphan of an earlier attempt is still running, and this machine
//! has what the agent needs, so that no model is paid for an agent that could not work.

use super::context::RunContext;
use crate::agent::readiness::Needs;
use crate::error::Result;
use crate::pipeline::{
    Cause, CauseKind, Change, Effect, Halt, RawResult, Record, Role, Task, Work,
};
use crate::sys::process::ProcessFiles;
use crate::sys::{clock, task};
use crate::text::time::MILLISECOND;

#[derive(Default)]
pub struct Clearance {
    /// The check that this machine has what the run's agent needs has passed.
    is_ready: bool,
}

#[derive(Default)]
pub struct Cleared {
    /// Changes to write with the step's intent.
    pub changes: Vec<Change>,
    /// Why the step must not start after all.
    pub refusal: Option<RawResult>,
}

impl Clearance {
    /// Waits out any orphan, and checks that the agent can work. Returns `Ok(Err(Cancel))` if a
    /// cancel is already requested.
    pub async fn obtain(
        &mut self,
        context: &RunContext<'_>,
        record: &Record,
        work: &Work<'_>,
    ) -> Result<Result<Cleared, Halt>> {
        if record.run.is_cancel_requested() {
            return Ok(Err(Halt::Cancel));
        }
        // An alert must go out even while an earlier step's process lives.
        let mut cleared = match work.role {
            Role::Alert { .. } => Cleared::default(),
            _ => outlast_orphans(context, record).await,
        };
        if cleared.refusal.is_none()
            && let Err(why) = self.require_readiness(context, work).await
        {
            let subject = if work.role == Role::Handler {
                "the agent "
            } else {
                ""
            };
            let cause = Cause::new(
                CauseKind::Blocked,
                format!("{subject}could not start: {why}"),
            );
            cleared.refusal = Some(RawResult::Failed(cause));
        }
        Ok(Ok(cleared))
    }

    async fn require_readiness(&mut self, context: &RunContext<'_>, work: &Work<'_>) -> Result<()> {
        let routine = &context.routine;
        let leads_to_the_agent = match work.task {
            Task::Checkout | Task::Model(_) => true,
            Task::ModelStep(_) => work.role == Role::Pre,
            _ => false,
        };
        if self.is_ready || !leads_to_the_agent || routine.agents().next().is_none() {
            return Ok(());
        }
        if routine.workspace.is_none() && routine.agents().any(|agent| agent.runs_commands()) {
            return Err(crate::error::failed!(
                "an earlier release began this run in your own folder, where such an agent no \
                 longer works; start a new run"
            ));
        }
        let needs = Needs::of(
            &context.project,
            routine,
            &context.settings,
            &context.runner.home,
        )?;
        // A dry run starts no coding agent.
        if context.dry.is_none() {
            crate::agent::readiness::require_accounts(
                routine,
                &context.settings,
                &context.runner.home,
            )?;
        }
        task::off_thread(move || needs.require()).await?;
        self.is_ready = true;
        Ok(())
    }
}

async fn outlast_orphans(context: &RunContext<'_>, record: &Record) -> Cleared {
    let Record { run, journal, .. } = record;
    let Some(attempt) = run.orphaned_step.and_then(|seq| journal.attempt(seq)) else {
        return Cleared::default();
    };
    let intent = &attempt.data.intent;
    let trace = ProcessFiles::new(&context.folder, attempt.seq);
    let has_effects = journal.effect_of(attempt) != Effect::None;
    // An orphan with effects may run until its deadline, since it may be about to finish them.
    let may_go_on = || has_effects && clock::now() < intent.deadline && trace.is_alive();
    if may_go_on() {
        let why = format!("a process of {} is still running", intent.id);
        context.runner.host.waiting(run, &why);
    }
    while may_go_on() {
        clock::sleep(MILLISECOND * 50).await;
    }
    if !trace.end().await && has_effects {
        let why = "was not started, because a process of an earlier try is still running and \
                   cannot be ended";
        return Cleared {
            changes: Vec::new(),
            refusal: Some(RawResult::AnswerLost(why.into())),
        };
    }
    trace.remove();
    Cleared {
        changes: vec![Change::SetOrphanedStep(None)],
        refusal: None,
    }
}
