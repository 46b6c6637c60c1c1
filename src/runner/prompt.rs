//! Fills placeholders, and puts together what a model is asked.

use super::environment::length;
use super::execute::Doing;
use crate::error::{Result, failed};
use crate::model::{Reply, Request, Turn};
use crate::pipeline::{Phase, Step, StepStatus};
use crate::routine::{ModelSpec, template};
use crate::settings::memory;
use crate::settings::sources::Sources;
use crate::store::{Filter, Stream};
use crate::sys::clock;
use crate::text;

/// The most that one placeholder may hold.
const MAX_INSERT: u64 = 16 << 20;
/// How much of a failed check's words goes back to the model.
const MAX_FEEDBACK: usize = 8 << 10;

impl Doing<'_> {
    pub fn zone(&self) -> jiff::tz::TimeZone {
        self.job
            .routine
            .timing
            .zone
            .clone()
            .unwrap_or_else(|| self.job.settings.zone())
    }

    pub fn memory_file(&self) -> std::path::PathBuf {
        self.job
            .runner
            .home
            .memory_file(&self.job.project.name, &self.job.run.borrow().routine)
    }

    pub fn fill(&self, text: &str) -> Result<String> {
        let (job, history) = (self.job, self.job.runner.store.read());
        // The ledger knows a message by its text, so a later try must write the same time in it.
        let first_try = self
            .state
            .steps
            .iter()
            .find(|step| step.phase == Phase::Handler && job.routine.model().is_none());
        let now = first_try.map_or(self.step.borrow().started_at, |step| step.started_at);
        let routine = job.run.borrow().routine.clone();
        template::fill(text, |name| {
            let within_limit = |steps: &[&Step]| match length(steps) {
                ..=MAX_INSERT => Ok(()),
                size => Err(failed!(
                    "{{{{{name}}}}} is {}, and the limit is {}; shorten it in a pre command",
                    text::size(size),
                    text::size(MAX_INSERT)
                )),
            };
            let output = |steps: Vec<&Step>| {
                within_limit(&steps)
                    .and_then(|()| Ok(String::from_utf8_lossy(&job.value(&steps)?).into_owned()))
            };
            match name {
                "pre_output" => output(self.state.pre_rows().collect()),
                "trigger.payload" => output(self.payload()),
                "routine" => Ok(routine.clone()),
                "date" => Ok(clock::day(now, &self.zone())),
                "now" => Ok(clock::zoned(now, &self.zone())
                    .strftime("%Y-%m-%dT%H:%M:%S%:z")
                    .to_string()),
                "memory" => Ok(memory::for_prompt(&memory::read(&self.memory_file())?)),
                "previous_output" => {
                    let Some(run) = history.last_ok(&job.project.name, &routine)? else {
                        return Ok(String::new());
                    };
                    let Some(draft) = history.step(run.id, run.draft.unwrap_or(0))? else {
                        return Ok(String::new());
                    };
                    within_limit(&[&draft])?;
                    Ok(history
                        .blob_text(run.id, &draft, Stream::Output, MAX_INSERT)?
                        .replace('\0', "")
                        .trim_end_matches('\n')
                        .into())
                }
                step => output(
                    self.state
                        .output_of(step.trim_start_matches("steps."))
                        .into_iter()
                        .collect(),
                ),
            }
        })
    }

    pub fn request(&self, spec: &ModelSpec, sources: &Sources) -> Result<Request> {
        let (job, run, zone) = (self.job, self.job.run.borrow(), self.zone());
        let filter = Filter {
            project: Some(&run.project),
            routine: Some(&run.routine),
            status: None,
            before: job.dry.is_none().then_some(run.id),
        };
        let last = job
            .runner
            .store
            .read()
            .runs(filter, 100)?
            .into_iter()
            .find_map(|run| run.started_at);
        let opening = format!(
            "You are running the routine \"{}\". The local time is {} ({}). {}",
            run.routine,
            clock::local(clock::now(), &zone),
            clock::zone_name(&zone),
            last.map_or("This is its first run.".into(), |at| format!(
                "Its last run was {}.",
                clock::local(at, &zone)
            )),
        );
        let mut system = vec![
            opening,
            sources.agent.system.clone(),
            self.fill(spec.system.as_deref().unwrap_or_default())?,
        ];
        let shows_memory = [&sources.prompt, spec.system.as_deref().unwrap_or_default()]
            .iter()
            .any(|text| template::names(text).any(|name| name == "memory"));
        if !shows_memory
            && spec
                .tools
                .as_ref()
                .is_some_and(|agent| agent.allows("remember_routine"))
        {
            system.extend(
                Some(self.fill("{{memory}}")?)
                    .filter(|notes| !notes.is_empty())
                    .map(|notes| format!("Your notes from earlier runs:\n{notes}")),
            );
        }
        system.extend(sources.schema.as_ref().map(|schema| {
            format!("Reply with only JSON that matches this JSON Schema:\n{schema}")
        }));
        system.retain(|part| !part.is_empty());

        let prompt = job.mask.text(&self.fill(&sources.prompt)?);
        if prompt.trim().is_empty() {
            return Err(failed!(
                "the prompt is empty once its placeholders are filled; print APX_SKIP when there is nothing to do"
            ));
        }
        Ok(Request {
            system: job.mask.text(&system.join("\n\n")),
            turns: std::iter::once(Turn::User(prompt))
                .chain(self.feedback()?)
                .collect(),
            tools: Vec::new(),
            schema: sources.schema.clone(),
            max_tokens: spec.max_tokens,
            temperature: spec.temperature,
        })
    }

    /// The last draft that failed a check, and the check's words.
    fn feedback(&self) -> Result<Vec<Turn>> {
        let (db, id, steps) = (self.job.journal.read(), self.job.id, self.state.steps);
        let check = steps
            .iter()
            .rfind(|step| step.phase == Phase::Verify && step.status == StepStatus::Error);
        let Some((check, draft)) = check
            .and_then(|check| Some((check, steps.iter().find(|step| step.seq == check.basis)?)))
        else {
            return Ok(Vec::new());
        };
        let mut words = format!("That failed a check: {}", check.cause());
        for stream in [Stream::Output, Stream::Log] {
            let said = db
                .blob_text(id, check, stream, MAX_INSERT)?
                .replace('\0', "");
            // Test runners put their verdict last.
            let tail =
                said[said.floor_char_boundary(said.len().saturating_sub(MAX_FEEDBACK))..].trim();
            if !words.contains(tail) {
                words += &format!("\n\n{tail}");
            }
        }
        let text = db.blob_text(id, draft, Stream::Output, MAX_INSERT)?;
        Ok(vec![
            Turn::Assistant(Reply {
                text,
                ..Reply::default()
            }),
            Turn::User(words + "\n\nCorrect it, and give the whole reply again."),
        ])
    }
}
