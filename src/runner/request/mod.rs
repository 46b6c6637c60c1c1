//! Builds an executor's request from the step that the planner wants.

mod models;
mod workspace;

use super::context::RunContext;
use super::environment::Trust;
use crate::agent::recorder::{BeforeEffect, StepRecorder};
use crate::delivery::StepRef;

use crate::error::{Error, Result};

use crate::pipeline::{
    Attempt, Cause, CauseKind, End, Entry, Inputs, Lease, Output, PlanInput, RawResult, Role, Run,
    Seq, Task, Work, listing,
};
use crate::routine::{Command, Handler, SkipOn};
use crate::settings::{secrets, sources};
use crate::steps::changes::{self, Changes};
use crate::steps::command::could_not_start;
use crate::steps::outputs::{Joined, OutputVariables, StepOutput};
use crate::steps::placeholders::{Placeholders, Template};
use crate::steps::{self, Executor, StepContext, command, links, question, schema, send};
use crate::store::{Reader, StoredOutput, Stream};
use std::path::PathBuf;

use crate::sys::process::Launch;
use crate::text::mask::Mask;
use crate::text::time;
use std::collections::HashMap;

use std::rc::Rc;
use std::sync::Arc;

/// All that one request is made from.
struct RequestBuilder<'a> {
    context: &'a RunContext<'a>,
    plan_input: PlanInput<'a>,
    work: &'a Work<'a>,
    run: &'a Run,
    /// The run whose outputs the step gets: its own, or the one that a notice is about.
    source: &'a Run,
    attempt: Seq,
    inputs: Inputs,
}

impl RunContext<'_> {
    pub fn request(
        &self,
        plan_input: PlanInput,
        work: &Work,
        run: &Run,
        lease: &Lease,
    ) -> steps::StepRequest {
        let attempt = plan_input.journal.last_seq() + 1;
        let source = self.about.as_ref();
        let journal = source.map_or(plan_input.journal, |about| &about.journal);
        let source = source.map_or(run, |about| &about.run);
        let mut inputs = PlanInput {
            journal,
            ..plan_input
        }
        .inputs(work, source.id);
        if let Some(notice) = plan_input.journal.notice() {
            inputs.values.push(("APX_NOTICE", notice.kind.to_string()));
        }
        let host = self.runner.host.clone();
        let waiting = run.clone();
        let builder = RequestBuilder {
            context: self,
            plan_input,
            work,
            run,
            source,
            attempt,
            inputs,
        };
        let context = StepContext {
            recorder: StepRecorder::new(
                self.store.clone(),
                StepRef {
                    run: run.id,
                    attempt,
                },
                lease.clone(),
                self.before_effect(run, work),
            ),
            folder: self.folder.clone(),
            settings: self.settings.clone(),
            mask: self.mask.clone(),
            timeout: work.timeout(&self.routine),
            home: self.runner.home.clone(),
            sandbox: self.sandbox_limits(work, run),
            workspace: self.preparation(plan_input.journal, work, run),
            dry: self.dry.map(|dry| dry.dry_run_step(plan_input, work)),
            apx: self.runner.binary.folder.join("apx"),
            shows_output: self.runner.host.shows_output(),

            say_waiting: Box::new(move |why| host.waiting(&waiting, why)),
        };
        let executor = builder
            .executor()
            .unwrap_or_else(|cause| Executor::Refused(RawResult::Failed(cause)));
        steps::StepRequest { context, executor }
    }

    fn before_effect(&self, run: &Run, work: &Work) -> Option<BeforeEffect> {
        let seeker = Rc::new(self.runner.permit_seeker(run)?);
        let step = work.id.to_string();
        Some(Box::new(move || {
            let (seeker, step) = (seeker.clone(), step.clone());
            Box::pin(async move { seeker.require(&step).await })
        }))
    }
}

impl RequestBuilder<'_> {
    fn executor(&self) -> Result<Executor, Cause> {
        if let Some(dry) = self.context.dry
            && let Some(output) = dry.stand_in(&self.context.routine, self.work)
        {
            let code = dry.exit_code_of(&self.context.routine, &self.work.id);
            return Ok(Executor::StandIn { output, code });
        }
        Ok(match self.work.task {
            Task::Shell { command, line } => Executor::Command(
                self.command(command, line)
                    .map_err(Error::Failed)
                    .map_err(could_not_start)?,
            ),
            Task::Resend(command) => Executor::Command(
                self.resend(command)
                    .map_err(Error::Failed)
                    .map_err(could_not_start)?,
            ),
            Task::Text(text) => Executor::Text(self.template(text)?),
            Task::Model(spec) => Executor::Model(Box::new(self.handler(spec)?)),
            Task::ModelStep(step) => Executor::ModelStep(Box::new(self.model_step(&step.spec)?)),
            Task::Send {
                text,
                channel,
                chat,
            } => Executor::Send(send::SendRequest {
                text: self.template(text)?,
                target: crate::delivery::Target::named(channel).at(chat, None),
            }),
            Task::Schema(spec) => Executor::Schema(schema::SchemaRequest {
                schema: sources::schema(&self.context.project, spec)?.unwrap_or(true.into()),
                draft: self.draft().unwrap_or_else(|| StoredOutput::inline("")),
            }),
            Task::Links => Executor::Links(links::LinksRequest {
                draft: self.draft().unwrap_or_else(|| StoredOutput::inline("")),
            }),
            Task::Apply => {
                let root = sources::agent_root(&self.context.project, &self.context.routine);
                let application = self.work.so_far.diff.and_then(|diff| {
                    super::workspace::application(
                        self.db(),
                        self.plan_input.journal,
                        self.run.id,
                        diff,
                        root,
                    )
                });
                Executor::Apply(Box::new(application.ok_or("has no change to apply")?))
            }
            Task::Question(channel) => Executor::Question(Box::new(self.question(channel)?)),
            Task::Checkout | Task::Baseline | Task::Diff(_) => {
                let request =
                    self.context
                        .workspace_request(self.plan_input.journal, self.work, self.run);
                Executor::Workspace(Box::new(request.ok_or("has no workspace")?))
            }
        })
    }

    fn db(&self) -> &Reader {
        self.context.store.read()
    }

    /// A command's standard input.
    fn stdin(&self) -> Option<StoredOutput> {
        match self.plan_input.journal.notice() {
            Some(notice) => Some(StoredOutput::inline(notice.text())),
            None => self.draft(),
        }
    }

    fn draft(&self) -> Option<StoredOutput> {
        Some(
            self.db()
                .stored_output(self.run.id, self.inputs.draft.as_ref()?),
        )
    }

    fn diff(&self) -> Option<Output> {
        self.plan_input.journal.output(self.work.so_far.diff?)
    }

    fn joined(&self, outputs: impl IntoIterator<Item = Output>) -> Joined {
        let stored = |output: Output| StepOutput {
            stored: self.db().stored_output(self.source.id, &output),
            step: output.source,
            seq: output.seq,
        };
        Joined(outputs.into_iter().map(stored).collect())
    }

    fn launch(&self, trust: Trust) -> Launch {
        let mut launch = self
            .context
            .launch(self.run, self.work, self.attempt, trust);
        for (name, value) in &self.inputs.values {
            launch.set(*name, value);
        }
        launch
    }

    /// Returns the mask that restores secrets in earlier outputs, if this step may see them.
    /// Processes that a model directs may not, nor may messages to a person, which `apx send` would
    /// refuse.
    fn unmask_with(&self, trust: Trust) -> Option<Mask> {
        let tells_a_person = matches!(self.work.role, Role::Alert { .. } | Role::Notify { .. });
        (trust == Trust::User && !tells_a_person).then(|| Mask::clone(&self.context.mask))
    }

    /// Returns `APX_PRINTED`: a `shell` handler's stdout and then its stderr, as cron would mail
    /// them. It is empty if the handler's draft is withheld.
    fn printed(&self) -> Option<(String, Joined)> {
        let is_shell = matches!(self.context.routine.handler, Handler::Shell(_));
        if !is_shell || !matches!(self.work.role, Role::Post(_)) {
            return None;
        }
        let journal = self.plan_input.journal;
        let has_failed =
            |handler: &Entry<&Attempt>| matches!(handler.data.end(), Some(End::Failed(_)));
        let failed = journal.handler_attempts().next_back().filter(has_failed);
        let seq = self
            .work
            .so_far
            .released
            .or(failed.map(|handler| handler.seq));
        let mut printed = self.joined(seq.and_then(|seq| journal.output(seq)));
        if let Some(handler) = seq.and_then(|seq| journal.attempt(seq))
            && let Some(log) = handler
                .data
                .outcome
                .as_ref()
                .and_then(|outcome| outcome.log.as_ref())
        {
            printed.0.push(StepOutput {
                step: handler.data.intent.id.to_string(),
                seq: handler.seq,
                stored: self.db().stored(self.run.id, handler.seq, Stream::Log, log),
            });
        }
        Some(("APX_PRINTED".into(), printed))
    }

    fn output_variables(&self, trust: Trust) -> OutputVariables {
        let variables = self
            .inputs
            .outputs
            .iter()
            .map(|(name, outputs)| (name.clone(), self.joined(outputs.clone())));
        OutputVariables {
            files: self.context.output_files.clone(),
            variables: variables.chain(self.printed()).collect(),
            unmask_with: self.unmask_with(trust),
        }
    }

    fn command(&self, command: &Command, line: &str) -> Result<command::ShellRequest, String> {
        let role = self.work.role;

        let trust = self.context.trust(role);
        let mut launch = self.launch(trust);
        if let Some(key) = self.unmasked_item_key(trust) {
            launch.set("APX_ITEM_KEY", key);
        }
        self.context.add_secrets(&mut launch, command, role)?;
        if let Some(mask) = self.unmask_with(trust) {
            for name in self.plan_input.journal.masked_secrets() {
                if let Some(value) = mask.value(name) {
                    launch.set(format!("{}{name}", secrets::IN_INPUTS), value);
                }
            }
        }
        Ok(command::ShellRequest {
            step: self.work.id.to_string(),
            line: line.into(),
            launch,
            outputs: self.output_variables(trust),
            stdin: self.stdin(),
            is_bare_send: self.work.only_sends(),
            awaits_children: matches!(role, Role::Post(_)) && command.confirm.is_some(),
        })
    }

    /// Recovers a key that holds a secret from the item's line, since only its digest is stored.
    fn unmasked_item_key(&self, trust: Trust) -> Option<String> {
        let claim = self.plan_input.journal.claim()?.data;
        if claim.lines.masking.is_none() || claim.detail.key.is_none() {
            return None;
        }
        let source = self.context.routine.source()?;
        let item = self.joined(self.plan_input.journal.items());
        let line = item
            .unmasked(&self.unmask_with(trust)?)
            .ok()?
            .value()
            .ok()?;
        listing::key_of(&String::from_utf8_lossy(&line), source.key.as_deref()).ok()
    }

    /// Builds a resend. It gets the command's variables and secrets, which its channels may need.
    fn resend(&self, command: &Command) -> Result<command::ShellRequest, String> {
        let mut request = self.command(command, "apx send-outbox")?;
        request.launch.shell = Some("sh".into());
        Ok(request)
    }

    fn template(&self, text: &str) -> Result<Template> {
        Ok(Template {
            text: text.into(),
            placeholders: self.placeholders(Trust::User)?,
        })
    }

    fn placeholders(&self, trust: Trust) -> Result<Arc<Placeholders>> {
        let Self {
            context,
            plan_input,
            run,
            ..
        } = self;
        let mut outputs = HashMap::from([
            ("pre_output".into(), self.joined(plan_input.pre_outputs())),
            (
                "trigger.payload".into(),
                self.joined(plan_input.journal.payload()),
            ),
            ("previous_output".into(), self.previous_output()?),
        ]);
        for name in ["items", "item"] {
            outputs.insert(name.into(), self.joined(plan_input.journal.items()));
        }
        outputs.insert("output".into(), self.joined(self.inputs.draft.clone()));
        for id in context.routine.named_steps() {
            outputs.insert(format!("steps.{id}"), self.joined(plan_input.output_of(id)));
        }
        outputs.insert("diff".into(), self.joined(self.diff()));
        // The outbox identifies a message by its text, so a later try must fill in the same time.
        let first_try = plan_input.journal.attempts_of(&self.work.id).next();
        let first_try = if matches!(self.work.task, Task::Send { .. }) {
            first_try
        } else {
            None
        };
        Ok(Arc::new(Placeholders {
            routine: run.routine.clone(),
            now: run
                .as_of
                .or(first_try.map(|attempt| attempt.at))
                .unwrap_or(plan_input.now),
            zone: context.zone(),
            memory_file: context.home().memory_file(&run.project, &run.routine),
            outputs,
            changes: self.changes()?,
            unmask_with: self.unmask_with(trust),
        }))
    }

    /// The folder with what the run's pre commands left. In a replay, that is the earlier run's.
    fn folder_of_inputs(&self) -> PathBuf {
        match self.context.dry.and_then(|dry| dry.stand_ins.replayed_run) {
            Some(earlier) => self.context.history().run_dir(earlier),
            None => self.context.folder.clone(),
        }
    }

    fn changes(&self) -> Result<Option<Changes>> {
        let context = self.context;
        if context.routine.skip_prompt_on != SkipOn::Unchanged {
            return Ok(None);
        }
        let db = self.context.history();
        let mut before = Joined::default();
        if let Some(earlier) = self.run_to_compare_with()?
            && let Some(routine) = db.redacted_routine(earlier.definition.as_ref())?
        {
            for output in db.journal(earlier.id)?.pre_outputs(&routine) {
                before.0.push(StepOutput {
                    stored: db.stored_output(earlier.id, &output),
                    step: output.source,
                    seq: output.seq,
                });
            }
        }
        let kept = self.folder_of_inputs().join(changes::FILE);
        Ok(Some(Changes {
            before,
            after: self.joined(self.plan_input.pre_outputs()),
            mask: Mask::clone(&context.mask),
            file: if kept.exists() {
                kept
            } else {
                context.folder.join(changes::FILE)
            },
        }))
    }

    /// Returns the last other run that dealt with its input. In a replay it is one before that run.
    fn run_to_compare_with(&self) -> Result<Option<Run>> {
        let db = self.context.history();
        let mut filter = self.context.earlier_runs(self.run);
        filter.before = self.context.dry.and_then(|dry| dry.stand_ins.replayed_run);
        match db.last_to_deal_with_input(filter)? {
            Some(itself) if itself.nonce == self.run.nonce => {
                filter.before = Some(itself.id);
                db.last_to_deal_with_input(filter)
            }
            other => Ok(other),
        }
    }

    fn previous_output(&self) -> Result<Joined> {
        let Some(run) = self.context.last_ok(self.run)? else {
            return Ok(Joined::default());
        };
        let output = |mut stored: StoredOutput| {
            // Leave the output masked. Unmasking would fail once the secret changed, and then no
            // run could ever succeed and replace this output.
            stored.blob.masking = None;
            StepOutput {
                step: format!("run {}", run.id),
                seq: 0,
                stored,
            }
        };
        Ok(Joined(Vec::from_iter(
            self.context.history().draft(&run)?.map(output),
        )))
    }

    fn question(&self, channel: &str) -> Result<question::QuestionRequest, Cause> {
        let journal = self.plan_input.journal;
        let no_question = || Cause::new(CauseKind::Blocked, "has no approval to ask for");
        let asked = journal.last_question().ok_or_else(no_question)?;
        let Run {
            project,
            routine,
            id,
            ..
        } = self.run;
        Ok(question::QuestionRequest {
            target: crate::delivery::Target::named(channel),
            approval: asked.seq,
            draft: self.joined(self.inputs.draft.clone()),
            diff: self.diff().map(|diff| self.db().stored_output(*id, &diff)),
            can_redraft: journal.is_by_a_model(asked.data.draft),
            subject: format!("{project}/{routine}, run {id}"),
            expires: time::local(asked.data.expires, &self.context.zone()),
        })
    }
}
