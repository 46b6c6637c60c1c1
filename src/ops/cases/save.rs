//! Turns a past run into a case, for `routine test --save`.

use crate::error::{At, Result, invalid};
use crate::model::answer::SKIP_MARKERS;
use crate::pipeline::{Phase, Run, RunId, Status, StepStatus};
use crate::report::{RunDetail, StepView};
use crate::routine::{Kind, Routine, SkipOn, case};
use crate::runner::context::earlier_runs;
use crate::settings::project::Project;
use crate::settings::{Settings, routine_files};
use crate::store::{Filter, Reader, Stream};
use crate::sys::files;
use crate::text::{time, yaml};
use serde_json::{Map, Value, json};
use std::collections::HashSet;
use std::path::PathBuf;

pub struct Saved {
    pub routine: String,
    pub path: PathBuf,
    /// How many cases were added at the file's end.
    pub count: usize,
    earlier_text: Option<String>,
}

impl Saved {
    pub fn undo(&self) -> Result<()> {
        match &self.earlier_text {
            Some(text) => files::write_atomic(&self.path, text.as_bytes(), 0o644),
            None => std::fs::remove_file(&self.path).at("remove", &self.path),
        }
    }
}

/// Adds a run to its routine's cases, with its secrets masked.
pub fn save(
    db: &Reader,
    project: &Project,
    name: Option<&str>,
    id: RunId,
    settings: &Settings,
) -> Result<Saved> {
    let past = RunDetail::load(db, db.run(id)?)?;
    let run = &past.run;
    if run.project != project.name
        || run.is_notice()
        || name.is_some_and(|name| name != run.routine)
    {
        return Err(invalid!(
            "run {id} is of {}/{}; `apx run list` shows this project's runs",
            run.project,
            run.routine
        ));
    }
    if !run.has_begun() || !matches!(run.status(), Status::Ok | Status::Skipped | Status::Error) {
        return Err(invalid!(
            "run {id} is {}; only one that has worked, and ended ok, skipped or error, makes a \
             case",
            run.status()
        ));
    }
    let routine = routine_files::load(&project.routines(), &run.routine)?.routine;
    let mut case = inputs(db, &past, &routine, settings)?;
    case["expect"] = expectation(&past, &routine)?;
    let mut cases = Vec::new();
    if let Some(earlier) = run_compared_with(db, run, &routine)? {
        let mut before = inputs(db, &earlier, &routine, settings)?;
        // A draft that waits or was rejected is `ok` to a test, which takes approvals as given.
        let status = match earlier.run.status() {
            status @ (Status::Skipped | Status::Error) => status,
            _ => Status::Ok,
        };
        before["expect"] = json!({ "status": status });
        cases.push(before);
        case["continues"] = true.into();
    }
    cases.push(case);
    for keys in cases.iter_mut().filter_map(Value::as_object_mut) {
        keys.retain(|_, value| !value.is_null());
    }

    let path = routine_files::cases_file(&project.routines(), &run.routine);
    let earlier_text = files::read_optional(&path)?;
    let mut source = earlier_text.clone().unwrap_or_default();
    let count = cases.len();
    if !source.is_empty() && !source.ends_with('\n') {
        source.push('\n');
    }
    source += &yaml::to_yaml(&cases.into());
    if source.len() as u64 > files::MAX_TEXT {
        return Err(invalid!(
            "with run {id}, {} would be too large; choose a smaller run",
            path.display()
        ));
    }
    case::parse(&source, &routine)
        .map_err(|problem| invalid!("nothing was saved: {}", problem.in_file(&path)))?;
    files::write_atomic(&path, source.as_bytes(), 0o644)?;
    Ok(Saved {
        routine: run.routine.clone(),
        path,
        count,
        earlier_text,
    })
}

/// Returns the run that `skip_prompt_on: unchanged` compared this one with.
fn run_compared_with(db: &Reader, run: &Run, routine: &Routine) -> Result<Option<RunDetail>> {
    if routine.skip_prompt_on != SkipOn::Unchanged {
        return Ok(None);
    }
    let filter = Filter {
        before: Some(run.id),
        ..earlier_runs(routine, run)
    };
    let earlier = db.last_to_deal_with_input(filter)?;
    earlier
        .map(|earlier| RunDetail::load(db, earlier))
        .transpose()
}

fn inputs(db: &Reader, past: &RunDetail, routine: &Routine, settings: &Settings) -> Result<Value> {
    let run = &past.run;
    let journal = db.journal(run.id)?;
    let text_of = |output| db.stored_output(run.id, &output).text(u64::MAX);
    let printed = |step: &StepView| match past.stream(db, step, Stream::Output) {
        Some(output) => output.text(u64::MAX),
        None => Ok(String::new()),
    };
    let mut pre_outputs = Map::new();
    let mut replies = Vec::new();
    let mut output = None;
    let mut pre_exit: Option<(String, i32)> = None;
    let mut exit = None;
    for step in &past.steps {
        let is_a_pre_command = routine.shell_pre_commands().any(|pre| pre.id == *step.id);
        if step.model.is_some() && step.status == StepStatus::Skipped {
            replies.push(SKIP_MARKERS[0].to_owned());
        } else if step.model.is_some() && step.error.is_some() && printed(step)?.is_empty() {
            // A reply that gave up is in the step's log.
            let log = past
                .stream(db, step, Stream::Log)
                .map(|log| log.text(u64::MAX));
            replies.push(log.transpose()?.unwrap_or_default());
        } else if step.model.is_some() {
            replies.push(printed(step)?);
        } else if is_a_pre_command {
            // A retry's success takes back the failure.
            pre_exit.take_if(|(id, _)| *id == step.id);
            if let Some(code) = failed_with(step) {
                pre_exit.get_or_insert((step.id.clone(), code));
            }
            pre_outputs.insert(step.id.clone(), printed(step)?.into());
        } else if step.phase == Phase::Handler && routine.kind == Kind::Shell {
            output = Some(printed(step)?);
            exit = failed_with(step);
        }
    }
    if let Some((id, _)) = &pre_exit
        && pre_outputs.keys().next_back() != Some(id)
    {
        return Err(invalid!(
            "run {} went on after {id} had failed, and a case can fail only its last pre command",
            run.id
        ));
    }
    let pre_output = match (pre_outputs.len(), routine.shell_pre_commands().count()) {
        (0, _) => None,
        (_, 1) => pre_outputs.values().next().cloned(),
        _ => Some(pre_outputs.into()),
    };
    let items = journal
        .items()
        .map(text_of)
        .transpose()?
        .unwrap_or_default();
    let handler = journal.handler_attempts().next().map(|handler| handler.at);
    let at = run.as_of.or(handler).or(run.started_at);
    let zone = routine.timing.zone(&settings.zone()).clone();
    Ok(json!({
        "name": format!("run {}", run.id),
        "continues": null,
        // The time has no offset, so that the case has the same date in every zone.
        "at": at.map(|at| time::zoned(at, &zone).strftime("%Y-%m-%dT%H:%M:%S").to_string()),
        "payload": journal.payload().map(text_of).transpose()?,
        "items": routine.items.is_some().then(|| Vec::from_iter(items.lines())),
        "pre_output": pre_output,
        "pre_exit": pre_exit.map(|(_, code)| code),
        "output": output,
        "exit": exit,
        "replies": (!replies.is_empty()).then_some(replies),
    }))
}

fn failed_with(step: &StepView) -> Option<i32> {
    step.error
        .as_ref()
        .map(|_| step.exit_code.unwrap_or(1).max(1))
}

fn expectation(past: &RunDetail, routine: &Routine) -> Result<Value> {
    let mut expect = json!({ "status": past.run.status() });
    if let Some(error) = past.run.error() {
        // What a command said on stderr follows the colon, and no stand-in says it.
        expect["error_has"] = json!([error.split(':').next()]);
    }
    if case::why_sends_are_unseen(routine).is_none() {
        // One message that went to several channels is one send.
        let mut seen = HashSet::new();
        let messages = past.sent.iter().filter(|sent| seen.insert(&sent.digest));
        expect["sends"] = messages.filter_map(|sent| sent.text()).collect();
    } else if let Some(draft) = &past.draft {
        expect["output"] = draft.text(u64::MAX)?.into();
    }
    Ok(expect)
}
