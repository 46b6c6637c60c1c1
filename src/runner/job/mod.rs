//! The loop for one run: asks the pipeline what is next, and does it.

mod pings;
mod write;

use super::clearance::Clearance;
use super::context::RunContext;
use super::followers::{self, Leader};
use super::items::{self, ListedItems};
use super::ping::Signal;
use super::{Dry, HEAD_START, Runner, commit, problems, recover};
use crate::error::Result;
use crate::pipeline::Occasion;
use crate::pipeline::recover::{Departure, Remains};
use crate::pipeline::{
    self, Action, Attempt, Change, Effect, Ending, Event, Halt, Intent, Lease, PlanInput, Question,
    RawResult, Record, Refusal, Results, Role, Run, RunId, Status, Transition, admit, approval,
    manual,
};
use crate::routine::StepId;
use crate::steps::{self, Executor};
use crate::store::Tx;
use crate::store::{Filter, Reader};
use crate::sys::clock;
use crate::sys::process::ProcessFiles;
use crate::text::time;
use jiff::{SignedDuration, Timestamp};
use write::run_under_lease;

/// How often a running step looks for a cancel from another process.
const CANCEL_POLL: SignedDuration = SignedDuration::from_millis(400);

struct Job<'a> {
    context: &'a RunContext<'a>,
    lease: Lease,
    record: Record,
    clearance: Clearance,
    /// The earlier input digest that `skip_prompt_on: unchanged` compares with.
    previous_input_digest: Option<String>,
}

/// What is written before a step starts.
struct StepStart {
    intent: Intent,
    at: Timestamp,
    /// Other changes to write with the intent.
    changes: Vec<Change>,
}

/// Carries a run that the runner has taken until it ends or rests.
pub async fn drive(runner: &Runner, run: Run, dry: Option<&Dry>) -> Result<Run> {
    let store = dry.map_or(&runner.store, |dry| &dry.store);
    let id = run.id;
    let lease = run.lease().cloned().ok_or(Refusal::LeaseLost { run: id })?;
    let record = Record {
        journal: store.read().journal(id)?,
        parts: Vec::new(),
        run,
    };
    let context = match RunContext::new(runner, store, &record, dry) {
        Ok(context) => context,
        Err(error) => {
            let changes = pipeline::endings::cannot_go_on(&record.journal, error.into());
            let end = move |db: &Tx| {
                commit::apply_to(db, run_under_lease(db, id, &lease)?, changes.clone())
            };
            return store
                .write_with_retry(end, runner.retry_policy(&record.run))
                .await;
        }
    };

    let is_new = record.journal.attempts().next().is_none();
    if is_new {
        context.ping(&record.run, Signal::Start);
    }
    let mut job = Job {
        context: &context,
        lease,
        previous_input_digest: context.previous_input_digest(&record.run)?,
        record,
        clearance: Clearance::default(),
    };
    let carried = tokio::select! {
        carried = job.carry(is_new) => carried,
        never = give_signs_of_life(runner) => match never {},
    };
    context.output_files.tidy().await;
    if job.record.run.ending() == Some(&Ending::Ok) {
        let _ = std::fs::remove_dir_all(store.read().outbox_dir(id));
    }
    if context.workspace.is_some() {
        // Ignore errors, since the daemon's housekeeping removes whatever is left.
        let _ = super::workspace::sweep(store.read()).await;
    }
    if let Err(error) = carried {
        job.record.run = store.read().run(id)?;
        if job.has_the_run() {
            return Err(error);
        }
        runner.host.waiting(&job.record.run, &error.to_string());
    }
    context.ping_end(&job.record.run);
    Ok(Run {
        usage: context.usage.get(),
        ..job.record.run
    })
}

/// Returns the older runs whose waiting drafts this run's draft may supersede.
fn older_drafts(db: &Reader, run: &Run) -> Result<Vec<Run>> {
    if approval::has_work_of_its_own(&db.journal(run.id)?) {
        return Ok(Vec::new());
    }
    let waiting = Filter {
        before: Some(run.id),
        ..Filter::routine(&run.project, &run.routine).with_status(Status::Waiting)
    };
    db.runs(waiting, usize::MAX)
}

/// Sends the runner's heartbeat, since `apx run cancel` takes a run by force from a silent runner.
/// It continues for as long as the run is carried, even while a cancelled step is slow to end.
async fn give_signs_of_life(runner: &Runner) -> std::convert::Infallible {
    loop {
        clock::sleep(CANCEL_POLL).await;
        runner.owner.keep_alive();
    }
}

/// Resolves when the runner is halted, or another process asks to cancel the run.
async fn interruption(context: &RunContext<'_>, id: RunId) -> Halt {
    let cancelled = async {
        loop {
            clock::sleep(CANCEL_POLL).await;

            if context
                .store
                .read()
                .run(id)
                .is_ok_and(|run| run.is_cancel_requested())
            {
                return Halt::Cancel;
            }
        }
    };
    tokio::select! {
        halt = context.runner.halted() => halt,
        halt = cancelled => halt,
    }
}

impl Job<'_> {
    fn has_the_run(&self) -> bool {
        self.record.run.lease() == Some(&self.lease)
    }

    async fn carry(&mut self, is_new: bool) -> Result<()> {
        let run = &self.record.run;
        if !is_new || run.crashes > 0 || run.manual_retries > 0 {
            self.acquire_permit(Occasion::Resume).await?;
        }
        while self.has_the_run() {
            self.advance().await?;
        }
        Ok(())
    }

    /// Asks the cluster whether this copy of a shared run may continue. Returns true for a local
    /// run. If it returns false, the copy has already been stopped.
    async fn acquire_permit(&mut self, occasion: Occasion) -> Result<bool> {
        let run = &self.record.run;
        let Some(seeker) = self.context.runner.permit_seeker(run) else {
            return Ok(true);
        };
        let answer = tokio::select! {
            biased;
            halt = interruption(self.context, run.id) => Err(halt),
            answer = seeker.ask(occasion) => Ok(answer?),
        };
        match answer {
            Ok(Ok(())) => return Ok(true),
            Ok(Err(denial)) => {
                self.end_orphans().await;
                self.write(move |db, run| {
                    let changes = manual::permit_refused(&db.journal(run.id)?, denial.clone());
                    commit::apply_to(db, run, changes)
                })
                .await?
            }
            Err(halt) => self.stop(halt, None, None).await?,
        }
        Ok(false)
    }

    async fn end_orphans(&self) {
        if let Some(attempt) = self.record.run.orphaned_step {
            ProcessFiles::new(&self.context.folder, attempt).end().await;
        }
    }

    async fn advance(&mut self) -> Result<()> {
        let context = self.context;
        let run = &self.record.run;
        let plan_input = context.plan_input(&self.record, self.previous_input_digest.as_deref());
        match pipeline::next(plan_input) {
            Action::Finish(ending, results) => self.finish(ending, results).await,
            Action::Run(work) => {
                let results = work.so_far.results.clone();
                let cleared = tokio::select! {
                    biased;
                    halt = interruption(context, run.id) => Err(halt),
                    cleared = self.clearance.obtain(context, &self.record, &work) => cleared?,
                };
                let cleared = match cleared {
                    Ok(cleared) => cleared,
                    Err(halt) => return self.stop(halt, None, Some(results)).await,
                };
                // The step's texts and its entry must name the same time.
                let now = clock::now();
                let plan_input = PlanInput { now, ..plan_input };
                let intent = work.intent(&context.routine, &context.mask, now);
                let mut request = context.request(plan_input, &work, run, &self.lease);
                if let Some(refusal) = cleared.refusal {
                    request.executor = Executor::Refused(refusal);
                }
                let mut changes = cleared.changes;
                changes.extend(pipeline::outbox::inherit_parts(
                    &self.record.journal,
                    &intent,
                ));
                let start = StepStart {
                    intent,
                    at: now,
                    changes,
                };
                self.run_step(start, request, results).await
            }
            _ if run.is_cancel_requested() => self.stop(Halt::Cancel, None, None).await,
            Action::Append(event) => self.write_plan(vec![Change::Append(event)]).await,
            Action::ShareOut(values) => {
                let given = context.dry.and_then(|dry| dry.stand_ins.items.as_deref());
                let values = given
                    .unwrap_or(values)
                    .iter()
                    .map(|value| pipeline::listing::Item::plain(value))
                    .collect();
                self.share_out(values).await
            }
            Action::Ask(question) => self.ask(question).await,
            Action::Await {
                expires,
                failed_notification,
                results,
            } => {
                let waits = Transition::AwaitApproval {
                    expires,
                    failed_notification,
                    results,
                };
                self.rest(waits).await
            }
            Action::Sleep(until) => {
                let (until, reason) = self.rest_until(until);
                self.rest(Transition::Delay { until, reason }).await
            }
            Action::AwaitWindow {
                since,
                until,
                results,
            } => self.await_window(since, until, results).await,
        }
    }

    /// Rests the run until its `between` window opens. A draft that has waited for a day is late,
    /// so the run also wakes then, to report that.
    async fn await_window(
        &mut self,
        since: Timestamp,
        opens: Timestamp,
        results: Results,
    ) -> Result<()> {
        if !self.acquire_permit(Occasion::RestOrEnd).await? {
            return Ok(());
        }
        let (until, reason) = self.rest_until(opens);
        let (until, late) = admit::wait_for_window(self.record.run.id, since, until, clock::now());
        let rest = Change::Transition(Transition::AwaitWindow {
            until,
            reason,
            results,
        });
        self.write_if_current(move |db, run| {
            let run = commit::apply_to(db, run, [rest.clone()])?;
            problems::note(db, &run.project, &run.routine, late.clone()).map(|()| run)
        })
        .await
    }

    /// Writes the step's intent, executes the step, and writes its outcome.
    async fn run_step(
        &mut self,
        mut start: StepStart,
        request: steps::StepRequest,
        results: Results,
    ) -> Result<()> {
        let context = self.context;
        let step = start.intent.id.clone();
        let role = start.intent.role;
        if start.intent.effect != Effect::None {
            if !self
                .acquire_permit(Occasion::Effect(step.to_string()))
                .await?
            {
                return Ok(());
            }
            if let Err(halt) = context.runner.host.may_continue(&self.record.run).await {
                return self.stop(halt, None, Some(results)).await;
            }
            // The wait for the permit does not count towards the step's time-out.
            start.intent.deadline += clock::since(start.at).max(SignedDuration::ZERO);
        }
        if !self.write_intent(start).await? {
            return Ok(());
        }
        let attempt = request.context.recorder.attempt();
        let trace = ProcessFiles::new(&context.folder, attempt);
        let mut observed = steps::execute(request, interruption(context, self.record.run.id)).await;
        let listing = if role == Role::Items {
            self.read_listing(&mut observed, attempt).await?
        } else {
            None
        };
        let seen = observed.seen.clone();
        let left_processes = observed.left_processes;
        self.write(move |db, run| {
            let record = db.record_of_running_attempt(run)?;
            let changes = pipeline::classify(&record, observed.clone(), clock::now());
            let run = commit::apply_to(db, record.run, changes)?;
            match &listing {
                Some(listing) => listing.claim(db, &run),
                None => Ok(run),
            }
        })
        .await?;
        if !left_processes {
            trace.remove();
        }
        match seen {
            RawResult::Halted(halt) | RawResult::HaltedBeforeStart(halt) => {
                self.stop(halt, Some(step), Some(results)).await
            }
            _ => Ok(()),
        }
    }

    async fn read_listing(
        &self,
        observed: &mut pipeline::Observation,
        attempt: pipeline::Seq,
    ) -> Result<Option<ListedItems>> {
        let context = self.context;
        let (Some(source), Some(blob)) = (context.routine.source(), &observed.output) else {
            return Ok(None);
        };
        let printed = context.store.read().stored(
            self.record.run.id,
            attempt,
            crate::store::Stream::Output,
            blob,
        );
        let feeds_file = super::feed_reports::path(&context.folder, attempt);
        match items::read(
            observed,
            printed,
            feeds_file,
            source,
            (*context.mask).clone(),
        )
        .await
        {
            Some(listed) => ListedItems::new(context, &self.record.run, listed).map(Some),
            None => Ok(None),
        }
    }

    async fn share_out(&mut self, values: Vec<pipeline::listing::Item>) -> Result<()> {
        let values = super::item_history::Listing::without_feeds(values);
        let listing = ListedItems::new(self.context, &self.record.run, values)?;
        self.write_if_current(move |db, run| listing.claim(db, &run))
            .await?;
        self.previous_input_digest = self.context.previous_input_digest(&self.record.run)?;
        Ok(())
    }

    /// Returns whether the intent was written. It is not if the plan has become outdated.
    async fn write_intent(&mut self, start: StepStart) -> Result<bool> {
        self.write_if_current(move |db, run| {
            let attempt = Attempt {
                intent: start.intent.clone(),
                outcome: None,
            };
            db.append(&run, Event::Attempt(Box::new(attempt)), start.at)?;
            commit::apply_to(db, run, start.changes.clone())
        })
        .await?;
        Ok(self.record.journal.running().is_some())
    }

    /// Opens an approval. Its draft supersedes those of older runs that still wait.
    async fn ask(&mut self, question: Question) -> Result<()> {
        if !self.acquire_permit(Occasion::RestOrEnd).await? {
            return Ok(());
        }
        let changes = approval::ask(&self.record.journal, question);
        let older = older_drafts(self.context.store.read(), &self.record.run)?;
        self.write_if_current(move |db, run| {
            let own = db.journal(run.id)?;
            for older in older_drafts(db, &run)? {
                let superseded = approval::supersede(&db.journal(older.id)?, &own, run.id);
                commit::apply_to(db, older, superseded)?;
            }
            commit::apply_to(db, run, changes.clone())
        })
        .await?;
        // No runner has the superseded runs, so their end pings must be sent from here.
        for run in older {
            self.context
                .ping_end(&self.context.store.read().run(run.id)?);
        }
        Ok(())
    }

    /// Returns when a daemon may resume the run, and the reason to show meanwhile.
    fn rest_until(&self, due: Timestamp) -> (Timestamp, String) {
        let context = self.context;
        let reason = format!(
            "its next step is due at {}",
            time::local(due, &context.settings.zone())
        );
        (
            if context.runner.host.is_daemon() {
                due
            } else {
                due + HEAD_START
            },
            reason,
        )
    }

    async fn finish(&mut self, ending: Ending, results: Results) -> Result<()> {
        if !self.acquire_permit(Occasion::RestOrEnd).await? {
            return Ok(());
        }
        let context = self.context;
        let mut targets = Vec::new();
        if ending == Ending::Ok && context.dry.is_none() && !self.record.run.is_notice() {
            let Run {
                project, routine, ..
            } = &self.record.run;
            let known_followers = context.store.read().known_followers(project, routine)?;
            let leader = Leader {
                project: &context.project,
                name: routine,
                known_followers,
                settings: &context.settings,
            };
            targets = context.runner.host.followers(leader).await;
        }
        let changes = self.record.journal.end_run(ending, Some(results));
        self.write_if_current(move |db, run| {
            let run = commit::apply_to(db, run, changes.clone())?;
            followers::enqueue(db, &run, &targets).map(|()| run)
        })
        .await
    }

    async fn stop(
        &mut self,
        halt: Halt,
        during: Option<StepId>,
        results: Option<Results>,
    ) -> Result<()> {
        if halt == Halt::Shutdown {
            return self
                .write(|db, run| {
                    recover::abandon(db, run.id, Departure::Shutdown, Remains::default())
                })
                .await;
        }
        self.end_orphans().await;
        self.write(move |db, run| {
            let changes = manual::cancelled(&db.journal(run.id)?, during.as_ref(), results.clone());
            commit::apply_to(db, run, changes)
        })
        .await
    }

    async fn rest(&mut self, rest: Transition) -> Result<()> {
        if self.acquire_permit(Occasion::RestOrEnd).await? {
            self.write_plan(vec![Change::Transition(rest)]).await?;
        }
        Ok(())
    }
}
