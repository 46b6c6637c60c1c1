//! Runs a `super_agent` handler: a bounded tool loop, or an external coding agent. Every limit is
//! enforced by code, not by the prompt.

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

/// The most bytes of a tool's result that are passed to the model.
const MAX_RESULT: usize = 32 << 10;
/// The most bytes of a call's arguments or result that are stored.
const MAX_RECORDED: usize = 4 << 10;
const MAX_CALLS_IN_A_REPLY: usize = 200;
/// The agent is stopped as stuck after this many steps in a row with no new result.
const MAX_IDLE_STEPS: u32 = 5;
/// The tools of apx and Claude Code that fetch a URL. `check_links` accepts a URL that one of them
/// fetched successfully.
const FETCHING_TOOLS: &[&str] = &["http_get", "WebFetch"];
/// These tools only keep notes or delegate, so their success does not show that any work was done.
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
    /// How the agent's processes start. Their environment is minimal.
    pub launch: Launch,
    pub scope: &'a ProcessScope,
    /// The sandbox for `run_shell` or the coding agent. `None` if the step has none.
    pub sandbox: Option<&'a Sandbox>,
    /// Collects the URLs that the agent sees, if the routine has `check_links`.
    pub seen_links: Option<SeenLinks>,
    /// The files that the agent's file tools have written.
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

/// Why a tool returned no result. In both cases the model gets the message and continues.
enum ToolError {
    /// One of the routine's limits forbids the call.
    Refused(String),
    Failed(String),
}

type ToolOutput = Result<String, ToolError>;

impl AgentContext<'_> {
    /// Wraps `command` in the sandbox, if there is one.
    fn confine(&self, command: Command) -> crate::error::Result<Command> {
        match self.sandbox {
            Some(sandbox) => sandbox.wrap(&command),
            None => Ok(command),
        }
    }

    /// Logs what the agent said between tool calls, for `apx run logs`.
    fn note_words(&self, words: &str) {
        if !words.trim().is_empty() {
            self.scope
                .log
                .write(format!("{}\n", words.trim()).as_bytes());
        }
    }

    /// Fails if the agent called tools and every call failed. Such an agent has done no work and
    /// seen no source, whatever its reply claims.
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

    /// Records in the journal that a confined coding agent has started. It can change only its
    /// workspace, so its intent declares no effect, but its work must still not be repeated
    /// unasked.
    async fn begin_confined_work(&self) -> Result<(), Cause> {
        self.recorder.require_permit().await?;
        self.record(None, Writes::Files).await.map(drop)
    }

    /// Saves a tool call before it runs. If the tool writes, the journal records that in the same
    /// transaction.
    async fn begin(&self, call: &mut ToolCall, writes: Writes) -> Result<(), Cause> {
        // A coding agent already got its permit before it started.
        if writes != Writes::Nothing && self.spec.runtime.is_none() {
            self.recorder.require_permit().await?;
        }
        call.id = self.record(Some(call.clone()), writes).await?;
        Ok(())
    }

    /// Saves `call` and returns its id, or 0 if `call` is `None`.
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
            sandbox.note_denials(result);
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

/// Checks the settings of the agent's MCP servers, without starting them.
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
            .extend([Turn::Assistant(reply.into()), Turn::Results(results)]);
    }
    Err(
        format!("the agent ran out of steps (max_steps is {max_steps}) before it gave an answer")
            .into(),
    )
}
