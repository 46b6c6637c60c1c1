//! One run, with its steps.

use super::{SentMessage, StepView, json_time, usage_json};
use crate::error::Result;
use crate::pipeline::DEFAULT_ALERT;
use crate::pipeline::{Advice, Part, Phase, Run, Status, StepStatus};
use crate::routine::StepId;
use crate::routine::{Command, Routine};
use crate::runner::problems::advice;
use crate::store::{Reader, StoredOutput, Stream, ToolCall};
use crate::text::{self, time};
use jiff::Timestamp;
use serde_json::{Value, json};

/// A longer output is not put in JSON; `output_file` names it.
const MAX_IN_JSON: u64 = 4 << 20;

pub struct RunDetail {
    pub run: Run,
    pub steps: Vec<StepView>,
    pub calls: Vec<ToolCall>,
    pub parts: Vec<Part>,
    /// The routine as it was stored with the run, with its secrets redacted.
    pub routine: Option<Routine>,
    /// The handler's output. It is also `None` if a dry run only previewed the handler.
    pub draft: Option<StoredOutput>,
    /// What `approval.show` made of the draft.
    pub shown: Option<StoredOutput>,
    pub diff: Option<super::RunDiff>,
    pub advice: Advice,
    pub sent: Vec<SentMessage>,
    /// The notice that alerted a person to this run.
    pub alert: Option<Box<RunDetail>>,
}

/// Returns a run as JSON without its steps, for embedding in other output.
pub fn brief(run: &Run) -> Value {
    json!({
        "id": run.name(),
        "project": run.project,
        "routine": run.routine,
        "status": run.status(),
        "node": run.cluster_run.as_ref().map(|cluster_run| &cluster_run.node),
        "verified": run.results.verified,
        "trigger": run.trigger,
        "item": run.item,
        "scheduled_for": json_time(run.scheduled_for),
        "started_at": json_time(run.started_at),
        "finished_at": json_time(run.finished_at()),
        "error": run.error(),
        "reason": run.reason(),
    })
}

/// Returns the run's status, plus whether its checks verified it.
pub fn label(run: &Run) -> String {
    match (run.status(), run.results.verified) {
        (status, Some(true)) => format!("{status}, verified"),
        (status @ (Status::Ok | Status::Error), Some(false)) => format!("{status}, not verified"),
        (status, _) => status.to_string(),
    }
}

/// Returns one line about a run: its error, its reason, or the start of its output.
pub fn headline(db: &Reader, run: &Run) -> String {
    let output = || db.draft(run).ok()??.text(1024).ok();
    let said = run.error().or(run.reason().map(Into::into)).or_else(output);
    let item = run.item.as_ref().map_or(String::new(), |key| {
        format!("[{}] ", text::excerpt(key, 40))
    });
    item + &text::excerpt(&said.unwrap_or_default(), 240)
}

impl RunDetail {
    pub fn load(db: &Reader, run: Run) -> Result<Self> {
        let journal = db.journal(run.id)?;
        let steps = StepView::all(&journal);
        let is_held = |seq| {
            steps
                .iter()
                .any(|step| step.seq == seq && step.status == StepStatus::Previewed)
        };
        let draft = run.results.draft.and_then(|seq| journal.output(seq));
        let draft = draft.filter(|draft| draft.blob.len > 0 || !is_held(draft.seq));
        Ok(Self {
            shown: run
                .results
                .draft
                .and_then(|draft| journal.shown(draft))
                .map(|shown| db.stored_output(run.id, &shown)),
            draft: draft.map(|draft| db.stored_output(run.id, &draft)),
            steps,
            diff: super::RunDiff::of(db, run.id, &journal),
            calls: db.tool_calls(run.id)?,
            parts: db.parts(run.id)?,
            routine: db.redacted_routine(run.definition.as_ref())?,
            advice: advice(db, &run)?,
            sent: db
                .sent_by(run.id)?
                .into_iter()
                .map(|sent| SentMessage::new(&run, sent))
                .collect(),
            alert: db
                .alert_of(run.id)?
                .map(|notice| Self::load(db, notice).map(Box::new))
                .transpose()?,
            run,
        })
    }

    pub fn stream(&self, db: &Reader, step: &StepView, stream: Stream) -> Option<StoredOutput> {
        Some(db.stored(self.run.id, step.seq, stream, step.stream(stream)?))
    }

    pub fn calls_of<'a>(
        &'a self,
        step: &'a StepView,
    ) -> impl DoubleEndedIterator<Item = &'a ToolCall> {
        self.calls.iter().filter(|call| call.step == step.seq)
    }

    pub fn parts_of<'a>(&'a self, step: &'a StepView) -> impl Iterator<Item = &'a Part> {
        self.parts.iter().filter(|part| part.attempt == step.seq)
    }

    /// Returns the run's steps, with the `on_failure` commands of its alert inserted in time order.
    /// Each step comes with the run that owns it. The default alert is left out, since the routine
    /// did not declare it.
    pub fn steps_with_alert(&self) -> Vec<(&RunDetail, &StepView)> {
        let mut steps: Vec<_> = self.steps.iter().map(|step| (self, step)).collect();
        if let Some(alert) = self.alert.as_deref() {
            let is_own = |step: &&StepView| step.command.is_some() && step.id != DEFAULT_ALERT;
            let is_earlier = |(_, step): &(_, &StepView)| step.started_at <= alert.run.created_at;
            let place = steps
                .iter()
                .rposition(is_earlier)
                .map_or(0, |last| last + 1);
            let commands = alert.steps.iter().filter(is_own).map(|step| (alert, step));
            steps.splice(place..place, commands);
        }
        steps
    }

    pub fn sent_with_alert(&self) -> impl Iterator<Item = &SentMessage> {
        self.sent
            .iter()
            .chain(self.alert.iter().flat_map(|alert| &alert.sent))
    }

    /// Returns when the open approval expires, if there is one.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.steps
            .iter()
            .rfind(|step| step.status == StepStatus::Waiting)?
            .expires_at
    }

    /// Returns the post commands that have not been started.
    pub fn not_run(&self) -> Vec<&Command> {
        if self.run.is_notice() {
            return Vec::new();
        }
        let posts = self
            .routine
            .iter()
            .flat_map(|routine| &routine.post_commands);
        posts
            .filter(|post| self.steps.iter().all(|step| post.id != *step.id))
            .collect()
    }

    /// Like `not_run`, but a run that has not ended leaves out the commands that success would not
    /// run.
    pub fn still_to_run(&self) -> Vec<&Command> {
        let has_ended = self.run.ending().is_some();
        self.not_run()
            .into_iter()
            .filter(|post| has_ended || post.runs_if_all_goes_well())
            .collect()
    }

    /// Describes how far a running run has come. An agent has no fixed list of steps, so its last
    /// tool call is shown instead.
    pub fn progress(&self, now: Timestamp) -> Option<String> {
        if self.run.status() != Status::Running {
            return None;
        }
        let step = self.steps.last()?;
        let elapsed = time::rough_span(now.duration_since(step.started_at));
        if self.run.is_notice() {
            return Some(format!("{}, for {elapsed}", step.id));
        }
        let routine = self.routine.as_ref()?;
        let stage = self.stage_in_progress(step);
        if let Some(stage) = stage.as_ref()
            && step.phase != Phase::Handler
        {
            return Some(format!("{stage}: {}, for {elapsed}", step.id));
        }
        if step.phase == Phase::Handler && routine.kind == crate::routine::Kind::SuperAgent {
            let tool = match self.calls_of(step).next_back() {
                Some(call) => format!("last tool {}", call.name),
                None => "no tool yet".into(),
            };
            let stage = stage.map_or(String::new(), |stage| stage + ": ");
            return Some(format!("{stage}agent at work for {elapsed}, {tool}"));
        }
        let planned = planned_steps(routine);
        let begun = planned
            .iter()
            .filter(|id| self.steps.iter().any(|step| step.id == **id))
            .count();
        Some(format!(
            "step {} of {} ({}), for {elapsed}",
            begun.max(1),
            planned.len(),
            step.id
        ))
    }

    /// Returns a text such as "stage 2 of 4 (implement)", if the step belongs to a stage.
    fn stage_in_progress(&self, step: &StepView) -> Option<String> {
        let stages = &self.routine.as_ref()?.stages;
        let is_in_a_stage = matches!(step.phase, Phase::Handler | Phase::Diff | Phase::Verify);
        if !is_in_a_stage {
            return None;
        }
        let agent = self
            .steps
            .iter()
            .rfind(|step| step.phase == Phase::Handler)?;
        let owner = stages
            .iter()
            .position(|stage| stage.verify.iter().any(|check| *check.id() == *step.id));
        let place = owner.or_else(|| stages.iter().position(|stage| stage.id == *agent.id))?;
        Some(format!(
            "stage {} of {} ({})",
            place + 1,
            stages.len(),
            stages[place].id
        ))
    }

    pub fn json(&self) -> Value {
        let draft = self.draft.as_ref();
        let fits = draft.filter(|draft| draft.blob.len <= MAX_IN_JSON);
        let in_file = draft.filter(|draft| draft.blob.inline.is_none());
        let not_run = |post: &Command| {
            let conditions = conditions(post);
            json!({ "id": post.id, "command": post.run, "conditions": conditions })
        };
        let mut value = brief(&self.run);
        value["output"] = fits.and_then(|draft| draft.text(MAX_IN_JSON).ok()).into();
        value["output_bytes"] = draft.map(|draft| draft.blob.len).into();
        value["output_file"] = in_file.map(|draft| draft.path.to_string_lossy()).into();
        value["missed"] = self.run.missed_slots().into();
        value["model"] = self
            .steps
            .iter()
            .rev()
            .filter(|step| step.phase == Phase::Handler)
            .find_map(|step| step.model.clone())
            .into();
        value["shown"] = self
            .shown
            .as_ref()
            .and_then(|shown| shown.text(MAX_IN_JSON).ok())
            .into();
        value["diff"] = self.diff.as_ref().map(super::RunDiff::json).into();
        value["usage"] = usage_json(&self.run.usage);
        let steps = self.steps_with_alert().into_iter();
        value["steps"] = steps.map(|(owner, step)| owner.step_json(step)).collect();
        value["alert"] = self.alert.as_ref().map(|alert| alert.run.name()).into();
        value["sent"] = self.sent_with_alert().map(SentMessage::json).collect();
        value["not_run"] = self.not_run().into_iter().map(not_run).collect();
        value["next_commands"] = self.advice.lines().into();
        value["later_success"] = self.advice.later_success.map(|id| id.to_string()).into();
        value
    }

    fn part_json(&self, part: &Part) -> Value {
        let mut value = part_json(part);
        let whole = self.sent.iter().find(|sent| sent.digest == part.message);
        value["text"] = whole.and_then(SentMessage::text).into();
        value
    }

    fn step_json(&self, step: &StepView) -> Value {
        json!({
            "id": step.id,
            "phase": step.phase,
            "status": step.status,
            "exit_code": step.exit_code,
            "started_at": json_time(Some(step.started_at)),
            "finished_at": json_time(step.finished_at),
            "command": step.command,
            "error": step.error,
            "output_bytes": step.output.as_ref().map(|blob| blob.len),
            "output_sha256": step.output.as_ref().map(|blob| &blob.sha256),
            "model": step.model,
            "expires_at": json_time(step.expires_at),
            "decided": step.decided,
            "notes": step.notes,
            "changed_files": step.changed,
            "tool_calls": self.calls_of(step).map(call_json).collect::<Value>(),
            "messages": self.parts_of(step).map(|part| self.part_json(part)).collect::<Value>(),
        })
    }
}

/// Lists the options that decide when a post command runs, such as `when` and `delay`.
pub fn conditions(post: &Command) -> Vec<String> {
    let conditions = [
        post.when.map(|when| format!("when: {when}")),
        post.delay
            .is_positive()
            .then(|| format!("delay: {}", time::span(post.delay))),
        post.between.map(|window| format!("between: {window}")),
        (post.retries > 0).then(|| format!("retries: {}", post.retries)),
        post.confirm
            .as_ref()
            .map(|line| format!("confirm: {}", line.trim_end())),
    ];
    conditions.into_iter().flatten().collect()
}

/// Returns the ids of the steps that a run has if all goes well.
fn planned_steps(routine: &Routine) -> Vec<String> {
    let steps = routine.pre_commands.iter().chain(routine.checks());
    let mut ids: Vec<StepId> = steps.map(|step| step.id().clone()).collect();
    let shows = routine.approval.iter().flat_map(|approval| &approval.show);
    let posts = routine
        .post_commands
        .iter()
        .filter(|post| post.runs_if_all_goes_well());
    ids.extend(shows.chain(posts).map(|command| command.id.clone()));
    ids.extend(routine.stages.iter().map(|stage| stage.id.clone()));
    if routine.stages.is_empty() {
        ids.push(StepId::Handler);
        if routine.has_schema() {
            ids.push(StepId::Handler.schema());
        }
    }
    let mut shown: Vec<String> = ids.into_iter().map(Into::into).collect();
    if routine.approval.is_some() {
        shown.push("approval".into());
    }
    shown
}

fn call_json(call: &ToolCall) -> Value {
    // Arguments that were truncated for storage are no longer valid JSON, and are shown as a
    // string.
    let arguments = serde_json::from_str(&call.arguments);
    json!({
        "name": call.name,
        "arguments": arguments.unwrap_or_else(|_| Value::from(&*call.arguments)),
        "status": call.status,
        "result": call.result,
        "started_at": json_time(Some(call.started_at)),
        "finished_at": json_time(call.finished_at),
    })
}

fn part_json(part: &Part) -> Value {
    let detail = &part.detail;
    json!({
        "channel": detail.channel,
        "chat": part.destination,
        "part": part.number,
        "parts": part.total,
        "file": detail.file,
        "status": part.status,
        "message_id": detail.receipt.as_ref().and_then(|id| id.parse::<i64>().ok()),
        "receipt": detail.receipt,
        "error": detail.error,
        "note": detail.note,
    })
}

/// Describes a message part: its number, its destination, and its receipt or its error.
pub fn part_in_words(part: &Part) -> String {
    let detail = &part.detail;
    let file = detail
        .file
        .as_ref()
        .map_or(String::new(), |file| format!(" ({file})"));
    let mut words = vec![format!(
        "part {} of {}{file} to {}",
        part.number, part.total, part.destination
    )];
    match &detail.receipt {
        // A plain web server gives no id, so `delivery::http` makes its status the receipt.
        Some(status) if status.starts_with("HTTP ") => words.push(format!("answered {status}")),
        Some(id) => words.push(format!("message {id}")),
        None => {}
    }
    words.extend(detail.error.iter().chain(&detail.note).cloned());
    words.join(", ")
}
