//! A model's answer: from one call, from apx's tool loop, or from a coding agent.

pub mod attachment_paths;
mod attachments;
mod prompt;

use super::dry::{Preview, Replies};
use super::outputs::OutputVariables;
use super::placeholders::Placeholders;
use super::{RunningStep, StepNotes};
use crate::agent::seen_links::SeenLinks;
use crate::agent::{self, AgentContext, Guard};
use crate::model::answer::{self, Reading};
use crate::model::meter::Meter;
use crate::model::{self, Caller, ModelAnswer, Turn};
use crate::pipeline::{Cause, CauseKind, RawResult};
use crate::routine::{AgentSpec, ModelSpec, Routine};
use crate::settings::project::Project;
use crate::settings::sources::Sources;
use crate::store::StoredOutput;
use crate::sys::process::Launch;
use crate::sys::task;
use crate::text::links;
use crate::text::mask::Mask;
use jiff::Timestamp;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

pub struct ModelRequest {
    pub spec: ModelSpec,
    pub routine: Rc<Routine>,
    pub project: Project,
    pub placeholders: Arc<Placeholders>,
    pub folders: attachment_paths::Folders,
    /// When the routine's previous run started.
    pub last_started_at: Option<Timestamp>,
    pub failed_draft: Option<FailedDraft>,
    pub meter: Meter,
    /// No person waits at a terminal.
    pub is_unattended: bool,
    /// How to start a model that is a command.
    pub launch: Launch,
    pub workplace: Option<Workplace>,
    /// What replaces the model's reply in a dry run.
    pub stand_in: Option<Rc<Replies>>,
    /// No model is asked, and the pre commands that may make an attachment did not run.
    pub may_lack_attachments: bool,
    /// The run's earlier model replies. `check_links` does not accept them as the source of a link.
    pub earlier_replies: Vec<StoredOutput>,
}

/// The last draft that failed a check or was sent back, for the model to correct.
#[derive(Clone)]
pub struct FailedDraft {
    pub draft: StoredOutput,
    pub complaint: String,
    /// The check's stdout and stderr.
    pub said: Vec<StoredOutput>,
}

/// What an agent's tools work with.
pub struct Workplace {
    pub guard: Guard,
    /// The project's own root, which has the MCP settings wherever the agent works.
    pub project_root: PathBuf,
    /// How the agent's commands start, with a minimal environment.
    pub launch: Launch,
    pub outputs: OutputVariables,
}

impl ModelRequest {
    pub(super) async fn perform(
        &self,
        step: &RunningStep,
        findings: &mut StepNotes,
    ) -> Result<RawResult, Cause> {
        Ok(self.answer(step, findings).await?.0)
    }

    /// Gets the model's answer. Returns the result, and the text written to the step's output.
    pub(super) async fn answer(
        &self,
        step: &RunningStep,
        findings: &mut StepNotes,
    ) -> Result<(RawResult, String), Cause> {
        let sources = Sources::load(&self.project, &self.routine, &self.spec)?;
        let mut question = prompt::compose(self, &sources, &step.context.mask).await?;
        let attached = self.attach(step, &mut question).await?;
        findings
            .notes
            .extend(attached.iter().map(|file| format!("attached {file}")));
        if let (Some(_), Some(Turn::User(prompt))) = (&step.context.dry, question.turns.last()) {
            step.preview(Preview::Prompt {
                system: question.system.clone(),
                prompt: prompt.clone(),
                attachments: attached,
                web_search: question.web_search,
            });
        }
        if self.routine.checks_links() {
            self.note_links(step, &question)?;
        }
        if step.is_previewed() {
            return Ok((RawResult::Previewed, String::new()));
        }
        let reply = match &self.stand_in {
            Some(replies) => self.stand_in_reply(step, replies, findings)?,
            None => {
                let answer = self.ask(step, &sources, question, findings).await?;
                findings.model = Some(answer.model);
                answer.text
            }
        };
        let reading = answer::read(&reply, &[]).map_err(|why| why.to_string())?;
        let (Reading::Answer(text) | Reading::Skip(text)) = reading;
        step.refuse_secrets(text, "the reply")?;
        if let Some(reason) = answer::failure_in(text) {
            step.scope.log.write(format!("{text}\n").as_bytes());
            let reason = if reason.is_empty() {
                "it gave no reason"
            } else {
                &reason
            };
            return Err(format!(
                "the model replied {}: {}",
                answer::FAIL_MARKER,
                crate::text::excerpt(reason, 500)
            )
            .into());
        }
        if let Some(reasoning) = reply
            .rfind(text)
            .map(|at| reply[..at].trim())
            .filter(|before| !before.is_empty())
        {
            step.scope.log.write(format!("{reasoning}\n").as_bytes());
            findings.notes.push(
                "the reply began with reasoning, which was left out; `apx run logs` has it".into(),
            );
        }
        if let Reading::Skip(words) = reading {
            findings.notes.insert(
                0,
                format!("the model replied {}", crate::text::excerpt(words, 300)),
            );
            return Ok((RawResult::NothingToDeliver, String::new()));
        }
        let text = if sources.schema.is_some() {
            answer::without_fence(text)
        } else {
            text
        };
        step.scope.output.write(text.as_bytes());
        Ok((RawResult::Done, text.into()))
    }

    fn stand_in_reply(
        &self,
        step: &RunningStep,
        replies: &Replies,
        findings: &mut StepNotes,
    ) -> Result<String, Cause> {
        let lacking = || Cause::new(CauseKind::Blocked, "no reply stands in for it");
        let reply = replies.next().ok_or_else(lacking)?;
        // The planner asks for a new draft only if the step names a model, so a test names one.
        findings.model = step.is_a_test().then(|| "a stand-in".into());
        // The reply stands in for the model's searches and tools too, which may find any link.
        if self.routine.checks_links() && (self.spec.web_search || self.spec.tools.is_some()) {
            SeenLinks::of_run(&step.context.folder).note(&links::in_source(&reply))?;
        }
        Ok(reply)
    }

    /// Adds the routine's attachments to the question, and returns a description of each.
    async fn attach(
        &self,
        step: &RunningStep,
        question: &mut model::ChatRequest,
    ) -> Result<Vec<String>, Cause> {
        let patterns = self.spec.attachments.clone();
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let (placeholders, folders) = (self.placeholders.clone(), self.folders.clone());
        let mask = Mask::clone(&step.context.mask);
        let load = move || attachments::load(&patterns, &placeholders, &folders, &mask);
        let files = match task::off_thread(load).await {
            Ok(files) if files.is_empty() => {
                return Ok(vec!["nothing, since its list is empty".into()]);
            }
            Ok(files) => files,
            // A dry run may have left out the pre command that makes the file.
            Err(error) if step.is_previewed() || self.may_lack_attachments => {
                return Ok(vec![format!("nothing yet: {error}")]);
            }
            // A file that cannot be attached counts against the item that names it.
            Err(error) => return Err(error.to_string().into()),
        };
        let mut descriptions = Vec::new();
        for file in files {
            descriptions.push(file.description);
            question.attachments.push(file.attachment);
        }
        prompt::name_attachments(question);
        Ok(descriptions)
    }

    /// Lets a draft link to what the model's searches found.
    fn note_sources(&self, step: &RunningStep, caller: &mut Caller) -> crate::error::Result<()> {
        if self.spec.web_search && caller.searched.sources.is_empty() {
            caller
                .notes
                .push("the reply has no source from the web".into());
        }
        if !self.routine.checks_links() {
            return Ok(());
        }
        let found = caller
            .searched
            .sources
            .iter()
            .flat_map(|address| links::in_source(address));
        SeenLinks::of_run(&step.context.folder).note(&found.collect())
    }

    fn note_links(
        &self,
        step: &RunningStep,
        question: &model::ChatRequest,
    ) -> crate::error::Result<()> {
        let mut given = links::in_source(&model::as_one_text(question));
        for reply in &self.earlier_replies {
            let replied = links::in_source(&reply.text(reply.blob.len)?);
            given.retain(|address| !replied.contains(address));
        }
        SeenLinks::of_run(&step.context.folder).note(&given)
    }

    async fn ask(
        &self,
        step: &RunningStep,
        sources: &Sources,
        mut question: model::ChatRequest,
        findings: &mut StepNotes,
    ) -> Result<ModelAnswer, Cause> {
        let Some((spec, workplace)) = self.spec.tools.as_ref().zip(self.workplace.as_ref()) else {
            let mut caller = self.caller(step, sources, findings)?;
            let reply = caller.ask(&mut question).await?;
            if !reply.calls.is_empty() {
                return Err("the model asked for a tool, and an exec_agent has none".into());
            }
            self.note_sources(step, &mut caller)?;
            return Ok(caller.answer(reply.text));
        };
        let context = self.agent_context(step, spec, workplace, findings).await?;
        let answer = if let Some(runtime) = &spec.runtime {
            let model = self.spec.model.as_deref();
            agent::runtime::run(
                &context,
                &self.meter,
                runtime,
                model,
                &self.routine,
                &question,
                &mut findings.notes,
            )
            .await?
        } else {
            let mut caller = self.caller(step, sources, findings)?;
            let text = agent::work(&context, &mut caller, question).await?;
            self.note_sources(step, &mut caller)?;
            caller.answer(text)
        };
        // If the agent reported a failure itself, its reason is more useful than this check's.
        if answer::failure_in(&answer.text).is_none()
            && let Err(cause) = context.require_a_result()
        {
            step.scope
                .log
                .write(format!("{}\n", answer.text).as_bytes());
            return Err(cause);
        }
        Ok(answer)
    }

    fn caller<'a>(
        &'a self,
        step: &'a RunningStep,
        sources: &Sources,
        findings: &'a mut StepNotes,
    ) -> Result<Caller<'a>, Cause> {
        findings.notes.extend(sources.agent.warning(&self.spec));
        let settings = &*step.context.settings;
        let mut launch = self.launch.clone();
        for name in &self.routine.secrets {
            launch.set(name, settings.secrets.require(name)?);
        }
        Ok(Caller {
            settings,
            meter: &self.meter,
            scope: &step.scope,
            launch,
            deadline: step.deadline,
            is_unattended: self.is_unattended,
            form: None,
            notes: &mut findings.notes,
            searched: Default::default(),
            models: model::choose(&self.spec, sources.agent.model.clone(), settings)?,
        })
    }

    async fn agent_context<'a>(
        &self,
        step: &'a RunningStep,
        spec: &'a AgentSpec,
        workplace: &Workplace,
        findings: &mut StepNotes,
    ) -> Result<AgentContext<'a>, Cause> {
        let mut launch = workplace.launch.clone();
        let lines = spec.shell_lines();
        let size_notes = workplace.outputs.add_to(&mut launch, &lines).await?;
        if !lines.is_empty() {
            findings.notes.extend(size_notes);
        }
        let context = &step.context;
        let mut guard = workplace.guard.clone();
        let has_tools_that_write = spec.runtime.is_none() && spec.may_write();
        let guard = task::off_thread(move || {
            if has_tools_that_write {
                guard.protect_all_routines();
            }
            guard.complete()
        });
        Ok(AgentContext {
            spec,
            guard: guard.await?,
            sandbox: step.sandbox(&launch).await?,
            seen_links: self
                .routine
                .checks_links()
                .then(|| SeenLinks::of_run(&context.folder)),
            written: &step.written,
            home: &context.home,
            project_root: workplace.project_root.clone(),
            launch,
            scope: &step.scope,
            settings: &context.settings,
            mask: &context.mask,
            recorder: &context.recorder,
            memory: self.placeholders.memory_file.clone(),
            apx: context.apx.clone(),
            dry: context.dry.is_some(),
        })
    }
}
