//! The steps that apx does itself: the handlers other than `shell`, the schema check and the approval card.

use super::execute::{Doing, Fail};
use crate::agent::Bench;
use crate::delivery::telegram;
use crate::delivery::telegram::{Format, Ledger, Message, Target};
use crate::error::Error;
use crate::model::meter::{Account, Meter};
use crate::model::{Caller, Request};
use crate::pipeline::StepStatus;
use crate::routine::{Handler, ModelSpec};
use crate::settings::sources::{self, Sources};
use crate::store::Stream;
use crate::sys::clock;
use crate::text::json_schema::Validator;
use crate::{agent, model};

impl Doing<'_> {
    pub async fn handle(&self) -> Result<StepStatus, Fail> {
        let text = match &self.job.routine.handler {
            Handler::Heartbeat { message } => self.fill(message)?,
            Handler::Telegram {
                text,
                channel,
                chat_id,
            } => {
                self.send_text(text, channel.as_deref(), chat_id.as_deref())
                    .await?
            }
            Handler::Model(spec) => self.ask_model(spec).await?,
            Handler::Shell(_) => return Err(Fail::Blocked("a shell handler is a command".into())),
        };
        if self.job.routine.model().is_some() && model::is_skip(&text) {
            self.step
                .borrow_mut()
                .detail
                .notes
                .push(format!("the model replied {text}"));
            return Ok(StepStatus::Skipped);
        }
        self.scope.output.write(text.as_bytes());
        Ok(StepStatus::Ok)
    }

    fn ledger(&self) -> Ledger {
        Ledger {
            run: self.job.id,
            step: self.step.borrow().seq,
        }
    }

    fn without_secrets(&self, text: String, what: &str) -> Result<String, Fail> {
        match self.job.mask.found_in(&text) {
            Some(name) => Err(Fail::Error(crate::text::mask::not_delivered(what, name))),
            None => Ok(text),
        }
    }

    async fn send_text(
        &self,
        template: &str,
        channel: Option<&str>,
        chat: Option<&str>,
    ) -> Result<String, Fail> {
        let text = self.without_secrets(self.fill(template)?, "the text")?;
        let target =
            Target::resolve(&self.job.settings, channel, chat, None).map_err(Fail::Blocked)?;
        let message = Message {
            text: &text,
            format: Format::Plain,
            silent: false,
            buttons: None,
        };
        telegram::send(self.job.journal, &target, Some(self.ledger()), &message)
            .await
            .map_err(|error| send_failure(&error, ""))?;
        Ok(text)
    }

    pub async fn send_buttons(&self) -> Result<StepStatus, Fail> {
        let (job, run) = (self.job, self.job.run.borrow().clone());
        let draft = job.value(self.draft().as_slice())?;
        let until = self
            .state
            .steps
            .iter()
            .find(|step| step.seq == self.work.basis)
            .and_then(|step| step.detail.deadline);
        let text = format!(
            "{}\n\n— {}/{}, run {}. Deliver this? The question expires {}.",
            String::from_utf8_lossy(&draft),
            run.project,
            run.routine,
            run.id,
            clock::local(until.unwrap_or_default(), &self.zone())
        );
        let shown = telegram::card::show(
            job.journal,
            &job.settings,
            self.ledger(),
            self.work.basis,
            &text,
        )
        .await;
        shown
            .map(|()| StepStatus::Ok)
            .map_err(|error| send_failure(&error, "failed: "))
    }

    async fn ask_model(&self, spec: &ModelSpec) -> Result<String, Fail> {
        let job = self.job;
        let sources = Sources::load(&job.project, &job.routine, spec)?;
        let request = self.request(spec, &sources)?;
        self.preview_prompt(&request);
        let (text, model) = match job.dry.and_then(|dry| dry.reply.as_deref()) {
            Some(reply) => (reply.to_owned(), None),
            None => self
                .converse(spec, &sources, request)
                .await
                .map(|(text, model)| (text, Some(model)))
                .map_err(Fail::Error)?,
        };
        self.step.borrow_mut().detail.model = model;
        let text = model::without_thinking(&text).map_err(Fail::Error)?;
        let text = if sources.schema.is_some() {
            model::without_fence(&text).to_owned()
        } else {
            text
        };
        self.without_secrets(text, "the reply")
    }

    /// The last reply, and who gave it.
    async fn converse(
        &self,
        spec: &ModelSpec,
        sources: &Sources,
        mut request: Request,
    ) -> Result<(String, String), String> {
        let (job, settings) = (self.job, &*self.job.settings);
        let account = Account {
            project: job.project.name.clone(),
            routine: job.run.borrow().routine.clone(),
            run: job.dry.is_none().then_some(job.id),
            own: job.routine.budget,
            machine: settings.config.budget,
        };
        let meter = Meter {
            store: &job.runner.store,
            account,
            zone: settings.zone(),
            used: &job.usage,
            nearly_spent: false.into(),
        };
        // A model behind a command is the user's own program, but it may well be an agent with a shell.
        let mut launch = self.launch(true);
        launch.set(crate::sys::process::AGENT_MARK, "1");
        self.add_secrets(&mut launch, &job.routine.secrets)?;
        let mut caller = Caller {
            settings,
            meter,
            scope: &self.scope,
            launch,
            deadline: self.deadline,
            models: Vec::new(),
        };
        let models = || model::choose(spec, sources.agent.model.clone(), settings);
        let Some(tools) = &spec.tools else {
            caller.models = models()?;
            let reply = caller.ask(&mut request).await?;
            if !reply.calls.is_empty() {
                return Err("the model asked for a tool, and an exec_agent has none".into());
            }
            return Ok((reply.text, caller.models.swap_remove(0)));
        };
        let mut launch = self.launch(false);
        self.add_outputs(&mut launch, "")?;
        let bench = Bench {
            spec: tools,
            guard: job.guard(),
            launch,
            scope: &self.scope,
            settings,
            mask: &job.mask,
            journal: job.journal,
            run: job.id,
            step: &self.step,
            memory: self.memory_file(),
            apx: job.runner.binary.folder.join("apx"),
            dry: job.dry.is_some(),
        };
        if let Some(runtime) = &tools.runtime {
            return agent::runtime::run(
                &bench,
                &caller.meter,
                runtime,
                spec.model.as_deref(),
                &job.routine.secrets,
                &request,
            )
            .await;
        }
        caller.models = models()?;
        let text = agent::work(&bench, &mut caller, request).await?;
        Ok((text, caller.models.swap_remove(0)))
    }

    pub fn check_schema(&self) -> Result<StepStatus, Fail> {
        let (job, Some(draft)) = (self.job, self.draft()) else {
            return Err(Fail::Blocked("has no draft to check".into()));
        };
        let schema = job
            .routine
            .model()
            .map(|spec| sources::schema(&job.project, spec))
            .transpose()?
            .flatten();
        let validator = Validator::new(&schema.unwrap_or(true.into())).map_err(Fail::Blocked)?;
        let text = job
            .journal
            .read()
            .blob_text(job.id, draft, Stream::Output, u64::MAX)?;
        let value = serde_json::from_str(&text)
            .map_err(|error| Fail::Error(format!("found that the draft is not JSON: {error}")))?;
        validator
            .check(&value)
            .map(|()| StepStatus::Ok)
            .map_err(|problems| {
                self.scope.log.write(format!("{problems}\n").as_bytes());
                Fail::Error(format!(
                    "does not match the draft: {}",
                    problems.lines().next().unwrap_or_default()
                ))
            })
    }
}

fn send_failure(error: &Error, prefix: &str) -> Fail {
    let fail = if matches!(error, Error::Unsettled(_)) {
        Fail::Cut
    } else {
        Fail::Error
    };
    fail(format!("{prefix}{error}"))
}
