//! The requests of the steps that ask a model.

use super::RequestBuilder;
use crate::error::Result;
use crate::model::budget::Account;
use crate::model::meter::Meter;
use crate::pipeline::{Attempt, Entry, Role, Trigger};
use crate::routine::ModelSpec;
use crate::runner::environment::Trust;
use crate::settings::sources;
use crate::steps::model::attachment_paths::Folders;
use crate::steps::{model, model_step};
use crate::store::{Filter, StoredOutput, Stream};
use crate::sys::process::AGENT_MARK;

impl RequestBuilder<'_> {
    pub(super) fn handler(&self, spec: &ModelSpec) -> Result<model::ModelRequest> {
        Ok(model::ModelRequest {
            failed_draft: self.failed_draft(),
            ..self.model(&self.with_trial_model(spec.clone()))?
        })
    }

    /// Builds a model step's request. A step that names no model uses the handler's.
    pub(super) fn model_step(&self, spec: &ModelSpec) -> Result<model_step::ModelStepRequest> {
        let mut spec = spec.clone();
        if spec.model.is_none() {
            if let Some(handler) = self
                .context
                .routine
                .model()
                .filter(|handler| handler.runtime().is_none())
            {
                let of_agent =
                    sources::Sources::load(&self.context.project, &self.context.routine, handler)?
                        .agent
                        .model;
                spec.model = handler.model.clone().or(of_agent);
                spec.fallback.clone_from(&handler.fallback);
            }
            spec = self.with_trial_model(spec);
        }
        let request = self.model(&spec)?;
        Ok(if self.work.role == Role::Pre {
            model_step::ModelStepRequest::Reply(request)
        } else {
            model_step::ModelStepRequest::review(request)
        })
    }

    fn with_trial_model(&self, spec: ModelSpec) -> ModelSpec {
        match self.context.dry.and_then(|dry| dry.stand_ins.model.clone()) {
            Some(model) => ModelSpec {
                model: Some(model),
                fallback: Vec::new(),
                ..spec
            },
            None => spec,
        }
    }

    fn model(&self, spec: &ModelSpec) -> Result<model::ModelRequest> {
        let Self { context, run, .. } = self;
        // A model behind a command is the user's own program, but it may be an agent with a shell.
        let mut launch = self.launch(Trust::User);
        launch.set(AGENT_MARK, "1");
        let stored_id = context.dry.is_none().then_some(run.id);
        let earlier = Filter {
            before: context.is_in_its_history().then_some(run.id),
            ..context.earlier_runs(run)
        };
        let account = Account {
            project: run.project.clone(),
            routine: run.routine.clone(),
            run: stored_id,
            own: context.routine.budget,
            machine: context.settings.config.budget.unwrap_or_default(),
            has_default_ceiling: context.settings.config.budget.is_none(),
        };
        Ok(model::ModelRequest {
            spec: spec.clone(),
            routine: context.routine.clone(),
            project: context.project.clone(),
            placeholders: self.placeholders(Trust::Model)?,
            folders: self.attachment_folders(),
            last_started_at: context
                .history()
                .runs(earlier, 100)?
                .iter()
                .find_map(|run| run.started_at),
            failed_draft: None,
            is_unattended: context.runner.host.is_daemon(),
            meter: Meter::new(
                context.runner.store.clone(),
                account,
                context.settings.zone(),
                context.usage.clone(),
            ),
            launch,
            workplace: spec.tools.as_ref().map(|agent| model::Workplace {
                guard: context.guard(Some(agent)),
                project_root: context.project.root.clone(),
                launch: self.launch(Trust::Model),
                outputs: self.output_variables(Trust::Model),
            }),
            stand_in: context.dry.and_then(|dry| dry.stand_ins.replies.clone()),
            may_lack_attachments: context
                .dry
                .is_some_and(|dry| dry.stand_ins.may_lack_attachments()),
            earlier_replies: self.earlier_replies(),
        })
    }

    fn attachment_folders(&self) -> Folders {
        let Self {
            context, work, run, ..
        } = self;
        let root = sources::agent_root(&context.project, &context.routine);
        let checkout = context
            .workspace_of(work.role)
            .map(|workspace| workspace.counterpart(&root));
        let is_for_a_file = run.trigger == Trigger::File;
        Folders {
            cwd: context.cwd(work.role),
            of_run: self.folder_of_inputs().join("work"),
            of_project: checkout.unwrap_or(root),
            of_trigger: is_for_a_file.then(|| context.project.root.clone()),
        }
    }

    fn earlier_replies(&self) -> Vec<StoredOutput> {
        let journal = self.plan_input.journal;
        let is_a_reply = |attempt: &Entry<&Attempt>| {
            attempt
                .data
                .outcome
                .as_ref()
                .is_some_and(|outcome| outcome.model.is_some())
        };
        let replies = journal
            .attempts()
            .filter(is_a_reply)
            .filter_map(|attempt| journal.output(attempt.seq));
        replies
            .map(|reply| self.db().stored_output(self.run.id, &reply))
            .collect()
    }

    fn failed_draft(&self) -> Option<model::FailedDraft> {
        let (draft, check) = self.plan_input.failed_draft(self.work)?;
        let wishes = self
            .plan_input
            .journal
            .sent_back()
            .map(|(_, wish)| format!("A person read a draft, and asks: {wish}"));
        let mut complaints: Vec<String> = wishes.collect();
        let mut said = Vec::new();
        if let Some(check) = check {
            complaints.push(format!(
                "That failed a check: {}",
                check.data.failure().text
            ));
            let outcome = check.data.outcome.as_ref()?;
            // Skip a model review's output, since its reason is already in its failure's text.
            for (stream, blob) in [
                (Stream::Output, &outcome.output),
                (Stream::Log, &outcome.log),
            ] {
                if let Some(blob) = blob
                    && outcome.model.is_none()
                {
                    said.push(self.db().stored(self.run.id, check.seq, stream, blob));
                }
            }
        }
        Some(model::FailedDraft {
            draft: self.db().stored_output(self.run.id, &draft),
            complaint: complaints.join("\n\n"),
            said,
        })
    }
}
