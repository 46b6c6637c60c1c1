//! One run, with its steps.

use super::{time, usage_json};
use crate::error::Result;
use crate::pipeline::{Phase, State, Status, Step, StepStatus};
use crate::routine::Routine;
use crate::store::{Db, Run, Send, Stream, ToolCall};
use crate::sys::clock;
use crate::sys::clock::Millis;
use crate::text;
use serde_json::{Value, json};

/// A longer output is not put in JSON; `output_file` names it.
const MAX_IN_JSON: u64 = 4 << 20;

pub struct RunDetail {
    pub run: Run,
    pub steps: Vec<Step>,
    pub calls: Vec<ToolCall>,
    pub sends: Vec<Send>,
    /// With any secret in it masked.
    pub routine: Option<Routine>,
}

/// A run without its steps, for lists of other things.
pub fn brief(run: &Run) -> Value {
    json!({
        "id": run.id.to_string(),
        "project": run.project,
        "routine": run.routine,
        "status": run.status,
        "verified": run.verified,
        "trigger": run.trigger,
        "scheduled_for": time(run.scheduled_for),
        "started_at": time(run.started_at),
        "finished_at": time(run.finished_at),
        "error": run.error,
        "reason": run.reason,
    })
}

/// The status, with what its checks found.
pub fn label(run: &Run) -> String {
    match (run.status, run.verified) {
        (status, Some(true)) => format!("{status}, verified"),
        (status @ (Status::Ok | Status::Error), Some(false)) => format!("{status}, not verified"),
        (status, _) => status.to_string(),
    }
}

/// One line about a run: its error, its reason, or the start of its output.
pub fn headline(db: &Db, run: &Run) -> String {
    let output = || {
        db.blob_text(
            run.id,
            &db.step(run.id, run.draft?).ok()??,
            Stream::Output,
            1024,
        )
        .ok()
    };
    text::excerpt(
        &run.error
            .clone()
            .or(run.reason.clone())
            .or_else(output)
            .unwrap_or_default(),
        240,
    )
}

impl RunDetail {
    pub fn load(db: &Db, run: Run) -> Result<Self> {
        let parse = |sealed: String| Routine::parse(&crate::text::mask::Mask::veil(&sealed)).ok();
        Ok(Self {
            steps: db.steps(run.id)?,
            calls: db.tool_calls(run.id)?,
            sends: db.sends(run.id)?,
            routine: db.definition(&run)?.and_then(parse),
            run,
        })
    }

    pub fn draft(&self) -> Option<&Step> {
        self.steps
            .iter()
            .find(|step| Some(step.seq) == self.run.draft)
    }

    pub fn open_approval(&self) -> Option<&Step> {
        self.steps
            .iter()
            .rfind(|step| step.status == StepStatus::Waiting)
    }

    /// The post commands that have not been started, by id.
    pub fn not_run(&self) -> Vec<(&str, &str)> {
        let posts = self
            .routine
            .iter()
            .flat_map(|routine| &routine.post_commands);
        posts
            .filter(|post| self.steps.iter().all(|step| step.id != post.id))
            .map(|post| (&*post.id, &*post.run))
            .collect()
    }

    /// Where a running run is. An agent's loop has no plan, so it shows its time and its last tool instead.
    pub fn progress(&self, now: Millis) -> Option<String> {
        let (routine, step) = (
            self.routine.as_ref()?,
            self.steps
                .last()
                .filter(|_| self.run.status == Status::Running)?,
        );
        let elapsed = clock::span((now - step.started_at).max(1000) / 1000 * 1000);
        if step.phase == Phase::Handler && routine.agent().is_some() {
            let tool = self
                .calls
                .iter()
                .rfind(|call| call.step == step.seq)
                .map_or("no tool yet".into(), |call| {
                    format!("last tool {}", call.name)
                });
            return Some(format!("agent at work for {elapsed}, {tool}"));
        }
        let state = State {
            routine,
            steps: &self.steps,
            now,
            epoch: 0,
            crashes: 0,
            dry: false,
            previous_pre: None,
            on_failure: &[],
            may_alert: false,
        };
        let (begun, planned) = state.progress();
        Some(format!(
            "step {} of {planned} ({}), for {elapsed}",
            begun.max(1),
            step.id
        ))
    }

    pub fn json(&self, db: &Db) -> Value {
        let run = &self.run;
        let draft = self.draft().filter(|draft| {
            draft.status != StepStatus::Held
                || draft.output.as_ref().is_some_and(|blob| blob.len > 0)
        });
        let blob = draft.and_then(|draft| draft.output.as_ref());
        let fits = draft.filter(|_| blob.is_some_and(|blob| blob.len <= MAX_IN_JSON));
        let file = draft
            .filter(|_| blob.is_some_and(|blob| blob.inline.is_none()))
            .map(|draft| db.blob_path(run.id, draft.seq, Stream::Output));
        let mut value = brief(run);
        for (key, field) in [
            (
                "output",
                fits.and_then(|draft| {
                    db.blob_text(run.id, draft, Stream::Output, MAX_IN_JSON)
                        .ok()
                })
                .into(),
            ),
            ("output_bytes", blob.map(|blob| blob.len).into()),
            ("output_file", json!(file)),
            ("missed", run.missed.into()),
            (
                "model",
                self.steps
                    .iter()
                    .rev()
                    .find_map(|step| step.detail.model.clone())
                    .into(),
            ),
            ("usage", usage_json(&run.usage)),
            (
                "steps",
                self.steps.iter().map(|step| self.step_json(step)).collect(),
            ),
            (
                "not_run",
                self.not_run()
                    .iter()
                    .map(|(id, command)| json!({ "id": id, "command": command }))
                    .collect(),
            ),
            ("next_commands", crate::runner::advice(run).into()),
        ] {
            value[key] = field;
        }
        value
    }

    fn step_json(&self, step: &Step) -> Value {
        let call = |call: &ToolCall| {
            let arguments = serde_json::from_str(&call.arguments)
                .unwrap_or_else(|_| Value::from(call.arguments.as_str()));
            json!({
                "name": call.name,
                "arguments": arguments,
                "status": call.status,
                "result": call.result,
                "started_at": time(Some(call.started_at)),
                "finished_at": time(call.finished_at),
            })
        };
        let send = |send: &Send| json!({ "chat": send.chat, "part": send.part, "parts": send.parts, "status": send.status, "message_id": send.message_id });
        json!({
            "id": step.id,
            "phase": step.phase,
            "status": step.status,
            "exit_code": step.exit_code,
            "started_at": time(Some(step.started_at)),
            "finished_at": time(step.finished_at),
            "command": step.detail.command,
            "error": step.error,
            "output_bytes": step.output.as_ref().map(|blob| blob.len),
            "output_sha256": step.output.as_ref().map(|blob| &blob.sha256),
            "model": step.detail.model,
            "expires_at": time(step.detail.deadline.filter(|_| step.phase == Phase::Approval)),
            "decided": step.detail.decided,
            "notes": step.detail.notes,
            "changed_files": step.detail.changed,
            "tool_calls": self.calls.iter().filter(|call| call.step == step.seq).map(call).collect::<Vec<_>>(),
            "messages": self.sends.iter().filter(|send| send.step == step.seq).map(send).collect::<Vec<_>>(),
        })
    }
}
