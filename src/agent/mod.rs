//! `super_agent`: a bounded tool loop, or a coding agent in its place. Every limit here stands in
//! code.

pub mod bounds;
mod build_products;
mod built_in;

mod fetch;
mod file_tools;
mod guard;
mod hosts;
mod ignored;
pub mod mcp;
mod offered_schema;

pub mod readiness;
pub mod recorder;
pub mod runtime;
pub mod sandbox;
pub mod seen_links;
mod toolbox;
pub mod workspace;

use crate::model::{Caller, ChatRequest, Turn};
use crate::pipeline::Cause;
use crate::routine::AgentSpec;
use crate::routine::MEMORY_TOOL;
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::store::{CallStatus, ToolCall};
use crate::sys::clock;
use crate::sys::process::{Launch, ProcessScope};
use crate::text;
use crate::text::mask::Mask;
pub use guard::Guard;
use recorder::{Reach, StepRecorder};
use sandbox::Sandbox;
use seen_links::SeenLinks;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use tokio::time::Instant;
use toolbox::Toolbox;

/// The most of a tool's result that a model gets.
const MAX_RESULT: usize = 32 << 10;
/// The most of a call's arguments or result that the record keeps.
const MAX_RECORDED: usize = 4 << 10;
const MAX_CALLS_IN_A_REPLY: usize = 200;
/// This many steps in a row that bring nothing new are going in circles.
const MAX_IDLE_STEPS: u32 = 5;
/// apx's own, and Claude Code's. A page that one could fetch is a source for its own address.
const FETCHING_TOOLS: &[&str] = &["http_get", "WebFetch"];
/// They keep notes or hand work on, so their success shows nothing done or found.
const BOOKKEEPING_TOOLS: &[&str] = &[
    MEMORY_TOOL,
    "Agent",
    "Skill",
    "Task",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskUpdate",
    "TodoWrite",
    "ToolSearch",
];

/// What the runner lends an agent for one step.
pub struct AgentContext<'a> {
    pub spec: &'a AgentSpec,
    pub guard: Guard,
    pub project_root: PathBuf,
    /// With a minimal environment.
    pub launch: Launch,
    pub scope: &'a ProcessScope,
    /// Where `run_shell` or the coding agent runs, unless the routine does without.
    pub sandbox: Option<&'a Sandbox>,
    /// For a routine with `check_links`.
    pub seen_links: Option<SeenLinks>,
    /// The files that its file tools have written.
    pub written: &'a RefCell<BTreeSet<PathBuf>>,
    pub home: &'a Home,
    pub settings: &'a Settings,
    pub mask: &'a Mask,
    pub recorder: &'a StepRecorder,
    pub memory: PathBuf,
    pub apx: PathBuf,
    pub dry: bool,
}

/// What a tool call may change.
#[derive(Clone, Copy, PartialEq)]
enum Writes {
    Nothing,
    /// Only the files of the folder that the agent works in.
    Files,
    Anything,
}

/// Why a tool gave no result. Either way the model is told, and goes on.
enum ToolError {
    /// A limit stood in the way.
    Refused(String),
    Failed(String),
}

type ToolOutput = Result<String, ToolError>;

impl AgentContext<'_> {
    /// The same command in the sandbox, if there is one.
    fn confine(&self, command: Command) -> crate::error::Result<Command> {
        match self.sandbox {
            Some(sandbox) => sandbox.wrap(&command),
            None => Ok(command),
        }
    }

    /// Keeps what the agent said between its calls, for `apx run logs`.
    fn note_words(&self, words: &str) {
        if !words.trim().is_empty() {
            self.scope
                .log
                .write(format!("{}\n", words.trim()).as_bytes());
        }
    }

    /// An agent that tried its tools and got nothing from any has done no work and seen no source,
    /// whatever it replies.
    pub fn require_a_result(&self) -> Result<(), Cause> {
        let mut calls = self.recorder.calls()?;
        calls.retain(|call| !BOOKKEEPING_TOOLS.contains(&&*call.name));
        let has_failed = |call: &&ToolCall| {
            matches!(
                call.status,
                CallStatus::Error | CallStatus::Refused | CallStatus::Denied
            )
        };
        match calls.last() {
        Some(last) if calls.iter().all(|call| has_failed(&call)) => Err(format!(
            "none of the agent's tool calls worked, so its reply does not count; the last, of {}, \
             ended `{}`: {}",
            last.name, last.status, text::excerpt(&last.result, 200)
        ).into()),
        _ => Ok(()),
    }
    }

    fn new_call(&self, name: &str, arguments: &serde_json::Value) -> ToolCall {
        if let Some(seen) = &self.seen_links {
            seen.note_arguments(&arguments.to_string());
        }
        ToolCall {
            id: 0,
            step: self.recorder.attempt(),
            name: text::excerpt(&self.mask.text(name), 100),
            arguments: text::bounded(&self.mask.text(&arguments.to_string()), MAX_RECORDED),
            status: CallStatus::Running,
            result: String::new(),
            started_at: clock::now(),
            finished_at: None,
        }
    }

    /// A coding agent that can change only its workspace has no effect in its intent. Its work is
    /// still not to be repeated unasked, so the journal says that it has begun.
    async fn begin_confined_work(&self) -> Result<(), Cause> {
        self.recorder.require_permit().await?;
        self.record(None, Writes::Files).await.map(drop)
    }

    /// If the tool writes, the journal says so in the same transaction, before the tool runs.
    async fn begin(&self, call: &mut ToolCall, writes: Writes) -> Result<(), Cause> {
        // A coding agent has had its leave before it started.
        if writes != Writes::Nothing && self.spec.runtime.is_none() {
            self.recorder.require_permit().await?;
        }
        call.id = self.record(Some(call.clone()), writes).await?;
        Ok(())
    }

    /// Gives the call's id, or 0 if there is none.
    async fn record(&self, call: Option<ToolCall>, writes: Writes) -> Result<i64, Cause> {
        let reach = match writes {
            Writes::Nothing => Reach::Nothing,
            Writes::Files if self.guard.is_in_a_workspace() => Reach::Workspace,
            Writes::Files | Writes::Anything => Reach::Anywhere,
        };
        Ok(self.recorder.record(call, reach).await?)
    }

    async fn end(&self, mut call: ToolCall, status: CallStatus, result: &str) -> Result<(), Cause> {
        if let Some(sandbox) = self.sandbox {
            sandbox.read_errors(result);
        }
        if let Some(seen) = &self.seen_links
            && status == CallStatus::Ok
        {
            if FETCHING_TOOLS.contains(&&*call.name) {
                seen.note(&text::links::in_source(&call.arguments))?;
            }
            seen.note_result(&self.mask.text(result))?;
        }
        call.status = status;
        call.finished_at = Some(clock::now());
        call.result = text::bounded(&self.mask.text(result), MAX_RECORDED);
        self.begin(&mut call, Writes::Nothing).await
    }
}

/// What would stop the agent's MCP servers from starting.
pub fn check(root: &Path, spec: &AgentSpec, settings: &Settings) -> Result<(), String> {
    mcp::servers(root, root, spec, &settings.secrets).map(drop)
}

/// Runs the loop until the model answers with no tool call.
pub async fn work(
    context: &AgentContext<'_>,
    caller: &mut Caller<'_>,
    mut request: ChatRequest,
) -> Result<String, Cause> {
    let mut toolbox = Toolbox::open(context).await?;
    request.tools = toolbox.offers();
    let late = caller.deadline - caller.deadline.saturating_duration_since(Instant::now()) / 5;
    let max_steps = context.spec.max_steps;
    let mut idle = 0;
    for step in 1..=max_steps {
        let reply = caller.ask(&mut request).await?;
        if reply.calls.is_empty() {
            return Ok(reply.text);
        }
        if reply.calls.len() > MAX_CALLS_IN_A_REPLY {
            return Err(format!(
                "the model asked for {} tool calls at once, and the limit is \
                 {MAX_CALLS_IN_A_REPLY}",
                reply.calls.len()
            )
            .into());
        }
        context.note_words(&reply.text);
        let mut results = Vec::new();
        let known = toolbox.known();
        for call in &reply.calls {
            results.push(toolbox.call(call, step == max_steps).await?);
        }
        idle = if toolbox.known() > known { 0 } else { idle + 1 };
        if idle == MAX_IDLE_STEPS && step < max_steps {
            return Err(format!(
                "the agent was going in circles: {MAX_IDLE_STEPS} steps in a row only repeated \
                 calls or were refused"
            )
            .into());
        }
        let warnings = [
            (step + 1 == max_steps, "Your next reply is the last"),
            (step + 2 == max_steps, "Two replies are left"),
            (toolbox.is_spent(), "No tool calls are left"),
            (
                caller.meter.nearly_spent.get(),
                "The budget is nearly spent",
            ),
            (Instant::now() > late, "Time is nearly up"),
            (idle >= 2, "You are repeating yourself"),
        ];
        if let (Some((_, warning)), Some(last)) = (
            warnings.iter().find(|(applies, _)| *applies),
            results.last_mut(),
        ) {
            last.text += &format!("\n\n[apx: {warning}. Wrap up and give your final answer.]");
        }
        request
            .turns
            .extend([Turn::Assistant(reply), Turn::Results(results)]);
    }
    Err(
        format!("the agent ran out of steps (max_steps is {max_steps}) before it gave an answer")
            .into(),
    )
}
