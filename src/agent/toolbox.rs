//! The tools offered to the model, and the checks that every call must pass.

use super::offered_schema::offered_schema;
use super::{AgentContext, MAX_RESULT, ToolError, ToolOutput, Writes, built_in, mcp};
use crate::model::{ToolOffer, ToolResult, ToolUse};
use crate::pipeline::Cause;
use crate::routine::Tool;
use crate::store::CallStatus;

use super::file_tools::Files;
use crate::routine::AgentSpec;
use crate::settings::home;
use crate::sys::process::Exit;
use crate::sys::process::validate::{self, Json};
use crate::text;
use crate::text::json_schema::Validator;
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::process::Command;
use std::sync::Arc;

const MAX_ARGUMENT_VARIABLE: usize = 64 << 10;
/// The most bytes of cached results that are sent again. Repeated reads do not count as calls, so
/// only this limits how much of the prompt they fill.
const MAX_REPEATED: usize = 64 << 10;

pub struct Toolbox<'a> {
    context: &'a AgentContext<'a>,
    entries: Vec<ToolEntry<'a>>,
    servers: Vec<mcp::Connection>,
    /// How many calls of each tool have run. Earlier attempts count too, so that a redraft gets no
    /// new allowance.
    counts: HashMap<String, u32>,
    /// The cached results of reads since the last write.
    remembered: HashMap<String, String>,
    repeated_bytes: usize,
    /// A digest of each call and its result, to detect an agent that repeats itself.
    seen: HashSet<String>,
    /// The file tools' view of the project. It is rebuilt after each write.
    files: Option<Arc<Files>>,
}

struct ToolEntry<'a> {
    offer: ToolOffer,
    /// The original schema, against which arguments are validated.
    schema: Value,

    writes: bool,
    source: ToolSource<'a>,
}

impl ToolEntry<'_> {
    fn reach(&self, context: &AgentContext) -> Writes {
        let changes_only_files = match &*self.offer.name {
            "write_file" | "edit_file" => true,
            "run_shell" => context.spec.is_confined(),
            _ => false,
        };
        if !self.writes {
            Writes::Nothing
        } else if changes_only_files {
            Writes::Files
        } else {
            Writes::Anything
        }
    }
}

enum ToolSource<'a> {
    BuiltIn,
    Own(&'a Tool),
    Mcp { server: usize, tool: String },
}

impl<'a> Toolbox<'a> {
    pub async fn open(context: &'a AgentContext<'a>) -> Result<Self, Cause> {
        let has_files = !home::is_home_or_above(&context.guard.source);
        let built_in = context
            .spec
            .allowed
            .iter()
            .filter(|name| has_files || !AgentSpec::is_a_file_tool(name))
            .filter_map(|name| built_in::offer(name, context.spec));
        let mut tools: Vec<_> = built_in
            .map(|(offer, writes)| (offer, writes, ToolSource::BuiltIn))
            .collect();
        for tool in &context.spec.own {
            let offer = ToolOffer {
                name: tool.name.clone(),
                description: tool.description.clone(),
                parameters: tool.parameters.clone(),
            };
            tools.push((offer, tool.writes, ToolSource::Own(tool)));
        }
        let mut servers = Vec::new();
        for server in mcp::servers(
            &context.project_root,
            &context.project_root,
            context.spec,
            &context.settings.secrets,
        )? {
            let (connection, listed) = mcp::connect(context, server).await?;
            tools.extend(listed.into_iter().map(|tool| {
                (
                    tool.offer,
                    tool.writes,
                    ToolSource::Mcp {
                        server: servers.len(),
                        tool: tool.name,
                    },
                )
            }));
            servers.push(connection);
        }
        let mut entries: Vec<ToolEntry> = Vec::new();
        for (mut offer, writes, source) in tools {
            let mut schema = offer.parameters.clone();
            if let Err(problem) = Validator::new(&schema) {
                let note = format!(
                    "the arguments of {} are left to its server to check: {problem}\n",
                    offer.name
                );
                context.scope.log.write(note.as_bytes());
                schema = true.into();
            }
            // Two names may collide after being shortened to the length that providers accept.
            if entries.iter().any(|entry| entry.offer.name == offer.name) {
                offer.name = format!("{:.58}_{}", offer.name, entries.len());
            }
            offer.parameters = offered_schema(&offer.parameters);
            entries.push(ToolEntry {
                offer,
                schema,
                writes,
                source,
            });
        }

        let counts = context.recorder.call_counts()?;
        Ok(Self {
            context,
            entries,
            servers,
            counts,
            remembered: HashMap::new(),
            repeated_bytes: 0,
            seen: HashSet::new(),
            files: None,
        })
    }

    pub fn offers(&self) -> Vec<ToolOffer> {
        self.entries
            .iter()
            .map(|entry| entry.offer.clone())
            .collect()
    }

    /// Returns the number of distinct calls and results so far. It grows while the agent makes
    /// progress.
    pub fn known(&self) -> usize {
        self.seen.len()
    }

    pub fn is_spent(&self) -> bool {
        self.counts.values().sum::<u32>() >= self.context.spec.max_tool_calls
    }

    /// Checks, runs and records one tool call. A failed tool is an `Ok` result for the model. `Err`
    /// means that apx itself failed, as in recording the call, and ends the step.
    pub async fn call(&mut self, call: &ToolUse, is_last_step: bool) -> Result<ToolResult, Cause> {
        let context = self.context;
        let mut row = context.new_call(&call.name, &call.arguments);
        if self.files.is_none() && super::file_tools::is_one(&call.name) {
            self.files = Some(Files::open(context.guard.clone()).await?);
        }
        let mut arguments = call.arguments.clone();
        arguments.sort_all_objects();
        let key = format!("{} {arguments}", call.name);
        let (status, said) = match (
            self.remembered.get(&key),
            self.admit(call, is_last_step).await,
        ) {
            (Some(result), _)
                if !is_last_step && self.repeated_bytes + result.len() <= MAX_REPEATED =>
            {
                (CallStatus::Cached, result.clone())
            }
            (Some(_), _) if !is_last_step => (
                CallStatus::Refused,
                "this call was made before, and its result stands above".into(),
            ),
            (_, Err(why)) => (CallStatus::Refused, why),
            (_, Ok(entry)) if entry.writes && context.dry => (
                CallStatus::Held,
                "This is a dry run, so the call was not carried out. Go on as if it had worked."
                    .into(),
            ),
            (_, Ok(entry)) => {
                context.begin(&mut row, entry.reach(context)).await?;
                let writes = entry.writes;
                let (status, said) = match self.run(entry, &call.arguments).await {
                    Ok(said) | Err(ToolError::Failed(said)) if text::is_binary(&said) => {
                        (CallStatus::Error, "It gave bytes that are no text.".into())
                    }
                    Ok(said) => (CallStatus::Ok, said),
                    Err(ToolError::Failed(said)) => (CallStatus::Error, said),
                    Err(ToolError::Refused(said)) => (CallStatus::Refused, said),
                };
                let said =
                    text::bounded(&context.mask.text(&said), MAX_RESULT + 256).replace('\0', "");
                let said = if said.trim().is_empty() {
                    "(no output)".into()
                } else {
                    said
                };
                if writes {
                    self.remembered.clear();
                    self.files = None;
                } else if status == CallStatus::Ok {
                    self.remembered.insert(key.clone(), said.clone());
                }
                (status, said)
            }
        };
        if status == CallStatus::Cached {
            self.repeated_bytes += said.len();
        }
        if matches!(
            status,
            CallStatus::Ok | CallStatus::Error | CallStatus::Held
        ) {
            *self.counts.entry(call.name.clone()).or_default() += 1;
        }
        self.seen
            .extend((status != CallStatus::Refused).then(|| text::sha256(format!("{key} {said}"))));
        context.end(row, status, &said).await?;
        let is_error = matches!(status, CallStatus::Error | CallStatus::Refused);
        Ok(ToolResult {
            id: call.id.clone(),
            name: call.name.clone(),
            text: if is_error {
                format!("{status}: {said}")
            } else {
                said
            },
            is_error,
        })
    }

    async fn admit(&self, call: &ToolUse, is_last_step: bool) -> Result<&ToolEntry<'a>, String> {
        let spec = self.context.spec;
        let name = &call.name;
        let Some(entry) = self.entries.iter().find(|entry| entry.offer.name == *name) else {
            let offered: Vec<&str> = self
                .entries
                .iter()
                .map(|entry| entry.offer.name.as_str())
                .collect();
            return Err(format!(
                "`{}` is not one of this routine's tools, which are: {}",
                text::excerpt(name, 64),
                offered.join(", ")
            ));
        };
        let limit = if let ToolSource::Own(tool) = entry.source {
            tool.max_calls
        } else {
            None
        };
        if is_last_step {
            Err(format!(
                "max_steps is {}, and no step is left to use a result",
                spec.max_steps
            ))
        } else if self.is_spent() {
            Err(format!(
                "max_tool_calls is {}, and all are used",
                spec.max_tool_calls
            ))
        } else if let Some(limit) =
            limit.filter(|limit| self.counts.get(name).unwrap_or(&0) >= limit)
        {
            Err(format!("max_calls of {name} is {limit}, and all are used"))
        } else if !call.arguments.is_object() {
            Err("the arguments are not a JSON object".into())
        } else if let Some(secret) = self.context.mask.found_in(call.arguments.to_string()) {
            Err(format!(
                "the arguments hold the value of the secret {secret}"
            ))
        } else {
            let AgentContext { apx, scope, .. } = self.context;
            let json = call.arguments.to_string();
            let found = validate::mismatch(&entry.schema, Json::Text(&json), apx, scope).await;
            if let Some(problems) = found.map_err(|error| error.to_string())? {
                return Err(format!(
                    "the arguments do not match the tool's schema: {problems}"
                ));
            }
            if let Some(files) = &self.files
                && super::file_tools::is_one(name)
            {
                files.admit(name, &call.arguments)?;
            }
            Ok(entry)
        }
    }

    async fn run(&self, entry: &ToolEntry<'_>, arguments: &Value) -> ToolOutput {
        let context = self.context;
        match &entry.source {
            ToolSource::Mcp { server, tool } => self.servers[*server].call(tool, arguments).await,
            ToolSource::Own(tool) => {
                run_process(
                    context,
                    own_command(context, tool, arguments),
                    arguments.to_string().as_bytes(),
                    false,
                )
                .await
            }
            ToolSource::BuiltIn if entry.offer.name == "run_shell" => {
                let mut launch = context.launch.clone();
                // Use plain `sh`. The strict default shell is for unattended scripts, but a model
                // writes for `sh` and reads each result.
                launch.shell.get_or_insert_with(|| "sh".into());
                let command = launch.shell(arguments["command"].as_str().unwrap_or_default());
                let command = command.and_then(|command| {
                    context.confine(command).map_err(|error| error.to_string())
                });
                run_process(context, command, b"", true).await
            }
            ToolSource::BuiltIn => match &self.files {
                Some(files) if super::file_tools::is_one(&entry.offer.name) => {
                    files
                        .clone()
                        .run(context, &entry.offer.name, arguments)
                        .await
                }
                _ => built_in::run(context, &entry.offer.name, arguments).await,
            },
        }
    }
}

fn own_command(context: &AgentContext, tool: &Tool, arguments: &Value) -> Result<Command, String> {
    let mut launch = context.launch.clone();
    for name in &tool.secrets {
        launch.set(name, context.settings.secrets.require(name)?);
    }
    for (name, value) in arguments.as_object().into_iter().flatten() {
        let name = format!("APX_ARG_{}", name.to_uppercase().replace('-', "_"));
        let value = value
            .as_str()
            .map_or_else(|| value.to_string(), |text| text.replace('\0', ""));
        if value.len() <= MAX_ARGUMENT_VARIABLE {
            if text::is_variable_name(&name) {
                launch.set(name, value);
            }
        } else if launch
            .code_of(std::slice::from_ref(&tool.run))
            .place_of(&name)
            .is_some()
        {
            return Err(format!(
                "${name} is too big for the environment; give a shorter value"
            ));
        } else {
            let note = format!(
                "${name} is too big for the environment, so the tool has it only on stdin\n"
            );
            context.scope.log.write(note.as_bytes());
        }
    }
    launch.shell(&tool.run)
}

async fn run_process(
    context: &AgentContext<'_>,
    command: Result<Command, String>,
    stdin: &[u8],
    with_stderr: bool,
) -> ToolOutput {
    let output = context.scope.scratch_sink();
    let log = context.scope.scratch_sink();
    let start = || {
        context.scope.spawn(
            command?,
            context
                .scope
                .input(stdin)
                .map_err(|error| error.to_string())?,
            &log,
        )
    };
    let exit = start()
        .map_err(|cause| ToolError::Failed(format!("the tool could not start: {cause}")))?
        .wait(&output)
        .await;
    let failure = exit.failure(&log);
    let (stderr, _) = log.take(MAX_RESULT / 4);
    let shown = if with_stderr || exit != Exit::Code(0) {
        stderr.as_str()
    } else {
        ""
    };
    let (mut said, length) = output.take(MAX_RESULT - shown.len().min(MAX_RESULT / 2));
    if let rest @ 1.. = length.saturating_sub(said.len() as u64) {
        said += &format!("\n[cut by apx: {rest} more bytes]\n");
    }
    context.scope.log.write(stderr.as_bytes());
    said += shown;
    if let Some(explanation) = log.explanation() {
        context
            .scope
            .log
            .write(format!("{}\n", explanation.text).as_bytes());
    }
    match (exit, failure) {
        (Exit::Code(code @ 1..), _) => Err(ToolError::Failed(format!(
            "the tool exited with {code}\n{said}"
        ))),
        (_, Some(failure)) => Err(ToolError::Failed(format!("the tool {failure}\n{said}"))),
        (_, None) => Ok(said),
    }
}
