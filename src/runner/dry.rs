//! A dry run: the same runner on a scratch record, with every effect held back and described.

use super::execute::{Doing, Fail};
use super::{Runner, job};
use crate::error::Result;
use crate::model::{Request, Turn};
use crate::pipeline::{Phase, StepStatus, Task};
use crate::routine::Handler;
use crate::store::{Event, Run, Store, Stream, Subject, Trigger};
use crate::sys::clock;
use serde::Serialize;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

pub struct Dry {
    /// Stands in for the model.
    pub reply: Option<String>,
    /// Stands in for the pre commands.
    pub pre_output: Option<String>,
    pub previews: RefCell<Vec<Preview>>,
    pub journal: Store,
    // After `journal`, so that the database is closed first.
    _folder: Scratch,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Preview {
    Prompt {
        system: String,
        prompt: String,
    },
    Command {
        step: String,
        command: String,
        stdin: Option<String>,
        env: BTreeMap<String, String>,
    },
    Message {
        text: String,
    },
}

struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

impl Dry {
    pub fn new(runner: &Runner, reply: Option<String>, pre_output: Option<String>) -> Result<Self> {
        let folder = Scratch(runner.home.state.join("dry").join(&runner.owner.token));
        Ok(Self {
            reply,
            pre_output,
            previews: RefCell::default(),
            journal: Store::open(&folder.0)?,
            _folder: folder,
        })
    }

    pub async fn run(
        &self,
        runner: &Runner,
        subject: Subject,
        event: Option<Event>,
    ) -> Result<Run> {
        let token = runner.owner.token.clone();
        let begun = self.journal.write(move |db| {
            let run = Run::new(
                &subject.project,
                &subject.name,
                Trigger::Manual,
                clock::now(),
            )?;
            db.take(db.add_run(run, &subject, event)?.id, &token, clock::now())
        });
        job::drive(runner, &self.journal, begun.await?, Some(self)).await
    }
}

impl Doing<'_> {
    /// How this step ends in a dry run, if it is not to be done.
    pub fn rehearse(&self) -> Result<Option<StepStatus>, Fail> {
        let (job, work) = (self.job, self.work);
        let Some(dry) = job.dry else { return Ok(None) };
        if let (Phase::Pre, Some(text)) = (work.phase, &dry.pre_output) {
            if job
                .routine
                .pre_commands
                .last()
                .is_some_and(|last| last.id == work.id)
            {
                self.scope.output.write(text.as_bytes());
            }
            self.step
                .borrow_mut()
                .detail
                .notes
                .push("--pre-output stood in for it".into());
            return Ok(Some(StepStatus::Held));
        }
        let nothing_to_check = work.phase == Phase::Verify
            && self
                .draft()
                .is_some_and(|draft| draft.status == StepStatus::Held);
        let stands_in = work.phase == Phase::Handler && dry.reply.is_some();
        if stands_in || !(self.step.borrow().effects || nothing_to_check) {
            return Ok(None);
        }
        match (job.command(work.task), &job.routine.handler, work.task) {
            (Some((command, line)), ..) => {
                let input = self
                    .input(command, line)
                    .map_err(|cause| Fail::Blocked(format!("could not start: {cause}")))?;
                let is_shown = |name: &str| {
                    name.starts_with("APX_")
                        && !name.starts_with("APX_INTERNAL")
                        && !name.ends_with("_FILE")
                        && name != "APX_HOME"
                };
                let env = input.launch.env.iter().filter(|(name, _)| is_shown(name));
                let stdin = input
                    .stdin
                    .map(|draft| {
                        job.journal
                            .read()
                            .blob_text(job.id, draft, Stream::Output, 1 << 20)
                    })
                    .transpose()?;
                dry.previews.borrow_mut().push(Preview::Command {
                    step: work.id.clone(),
                    command: job.mask.text(line),
                    stdin,
                    env: env
                        .map(|(name, value)| {
                            (name.clone(), job.mask.text(&value.to_string_lossy()))
                        })
                        .collect(),
                });
            }
            (None, Handler::Telegram { text, .. }, _) => {
                let text = job.mask.text(&self.fill(text)?);
                self.scope.output.write(text.as_bytes());
                dry.previews.borrow_mut().push(Preview::Message { text });
            }
            (None, Handler::Model(spec), Task::Handler) => {
                self.preview_prompt(&self.request(
                    spec,
                    &crate::settings::sources::Sources::load(&job.project, &job.routine, spec)?,
                )?);
            }
            _ => {}
        }
        Ok(Some(StepStatus::Held))
    }

    pub fn preview_prompt(&self, request: &Request) {
        if let (Some(dry), Some(Turn::User(prompt))) = (self.job.dry, request.turns.last()) {
            dry.previews.borrow_mut().push(Preview::Prompt {
                system: request.system.clone(),
                prompt: prompt.clone(),
            });
        }
    }
}
