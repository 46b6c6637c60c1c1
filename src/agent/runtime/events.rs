//! What a coding agent's event stream says of its result, its usage and its tools.

use crate::agent::{AgentContext, Writes};
use crate::model::{self, MAX_RESPONSE, Tokens};
use crate::pipeline::Cause;
use crate::routine::Runtime;
use crate::store::{CallStatus, ToolCall};
use crate::sys::{clock, task};
use crate::text;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Instant;

use jiff::SignedDuration;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::sub_agents::SubAgentLogs;
use crate::model::meter::{Meter, Overrun, Reservation};

/// How often sub-agents' logs are read while the stream is silent.
const LOG_POLL: SignedDuration = SignedDuration::from_millis(200);

#[derive(Default)]
pub(super) struct Events {
    pub reply: Option<String>,
    /// Whether the stream said that the work is over, and well.
    pub ended: Option<Result<(), String>>,
    pub total: Option<Tokens>,
    pub dollars: Option<f64>,
    /// Usage by message, until the total comes.
    running: HashMap<String, Tokens>,
    open: HashMap<String, ToolCall>,
    /// Calls that have ended, in case the result says that one of them was denied.
    failed: HashMap<String, ToolCall>,
    /// The tools that Claude Code would not let its model use.
    pub denied: BTreeSet<String>,
    /// What Claude Code says that it pays with.
    pub key_source: Option<String>,
    /// The message that the stream's partial events are about.
    streaming: String,
    /// Claude Code's own folder.
    client_home: PathBuf,
    sub_agents: Option<SubAgentLogs>,
}

impl Events {
    pub fn new(client_home: PathBuf) -> Self {
        Self {
            client_home,
            ..Self::default()
        }
    }

    /// A message is told of several times, and its counts only grow.
    fn count(&mut self, message: String, tokens: Tokens) {
        let known = self.running.entry(message).or_default();
        let output = known.output.max(tokens.output);
        if tokens.input > known.input {
            *known = tokens;
        }
        known.output = output;
    }

    pub fn so_far(&self) -> Option<Tokens> {
        self.total
            .or(self.running.values().copied().reduce(Tokens::plus))
    }

    /// Stops, and so ends the agent, once it has spent what the budgets had left.
    pub async fn read(
        &mut self,
        context: &AgentContext<'_>,
        runtime: &Runtime,
        stream: Option<tokio::process::ChildStdout>,
        meter: &Meter,
        reservation: &mut Reservation,
    ) -> Result<(), Cause> {
        let Some(stream) = stream else { return Ok(()) };
        let mut stream = BufReader::new(stream);
        let mut line = Vec::new();
        let mut last_look = Instant::now();
        loop {
            let mut bounded =
                (&mut stream).take(MAX_RESPONSE.saturating_sub(line.len()).max(1) as u64);
            // What was read of a line before the time is up stays in `line`.
            if let Some(read) = clock::timeout(LOG_POLL, bounded.read_until(b'\n', &mut line)).await
            {
                if read.map_err(|error| error.to_string())? == 0 && line.is_empty() {
                    return Ok(());
                }
                let event: Value =
                    serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default();
                match runtime {
                    Runtime::Codex => self.codex(context, &event).await?,
                    _ => self.claude(context, &event).await?,
                }
            }
            if clock::signed(last_look.elapsed()) >= LOG_POLL {
                self.count_sub_agents().await?;
                last_look = Instant::now();
            }
            let Some(tokens) = self.so_far() else {
                continue;
            };
            match meter.keep_up(reservation, tokens, self.dollars).await {
                // Failing finished work for what others have spent would save nothing.
                Some(Overrun::Machine) if self.ended.is_some() => {}
                Some(overrun) => return Err(overrun.cause()),
                None => {}
            }
        }
    }

    async fn count_sub_agents(&mut self) -> Result<(), Cause> {
        if let Some(mut logs) = self.sub_agents.clone() {
            let (found, logs) = task::off_thread(move || Ok((logs.read_on(), logs))).await?;
            self.sub_agents = Some(logs);
            for (message, tokens) in found {
                self.count(message, tokens);
            }
        }
        Ok(())
    }

    async fn claude_result(
        &mut self,
        context: &AgentContext<'_>,
        event: &Value,
    ) -> Result<(), Cause> {
        self.reply = event["result"].as_str().map(Into::into);
        // `usage` leaves out sub-agents, and older versions give nothing else.
        let of_model = |usage: &Value| {
            let input = [
                "inputTokens",
                "cacheReadInputTokens",
                "cacheCreationInputTokens",
            ];
            Some(
                Tokens::read(usage, &input, &["outputTokens"])?
                    .with_cache(&usage[input[1]], &usage[input[2]]),
            )
        };
        let by_model = event["modelUsage"]
            .as_object()
            .into_iter()
            .flat_map(|models| models.values());
        self.total = by_model
            .filter_map(of_model)
            .reduce(Tokens::plus)
            .or(model::anthropic_tokens(&event["usage"]));
        self.dollars = event["total_cost_usd"].as_f64().filter(|cost| *cost >= 0.0);
        let failed = event["is_error"] == true
            || event["subtype"]
                .as_str()
                .is_some_and(|kind| kind != "success");
        self.ended = Some(match failed {
            true => Err(self
                .reply
                .clone()
                .unwrap_or_else(|| event["subtype"].to_string())),
            false => Ok(()),
        });
        for denial in event["permission_denials"].as_array().into_iter().flatten() {
            let id = denial["tool_use_id"].to_string();
            let name = denial["tool_name"].as_str().unwrap_or("tool");
            let call = self.failed.remove(&id).or(self.open.remove(&id));
            let call = call.unwrap_or_else(|| context.new_call(name, &denial["tool_input"]));
            self.denied.insert(call.name.clone());
            context
                .end(
                    call,
                    CallStatus::Denied,
                    "Claude Code's permissions do not allow it",
                )
                .await?;
        }
        Ok(())
    }

    async fn claude(&mut self, context: &AgentContext<'_>, event: &Value) -> Result<(), Cause> {
        let message = &event["message"];
        let partial = &event["event"];
        match (
            event["type"].as_str(),
            event["subtype"].as_str().or(partial["type"].as_str()),
        ) {
            (Some("result"), _) => self.claude_result(context, event).await?,
            (Some("system"), Some("init")) => {
                self.key_source = event["apiKeySource"]
                    .as_str()
                    .map(|source| text::excerpt(source, 60))
            }
            (Some("system"), Some("task_started")) if self.sub_agents.is_none() => {
                self.sub_agents = event["session_id"]
                    .as_str()
                    .map(|session| SubAgentLogs::new(&self.client_home, session));
            }
            (Some("stream_event"), Some("message_start")) => {
                self.streaming = partial["message"]["id"].as_str().unwrap_or_default().into();
            }
            // Only here does a message's output stand. Its other events hold a placeholder.
            (Some("stream_event"), Some("message_delta")) => {
                let id = event["api_message_id"]
                    .as_str()
                    .unwrap_or(&self.streaming)
                    .into();
                self.count(
                    id,
                    model::anthropic_tokens(&partial["usage"]).unwrap_or_default(),
                );
            }
            _ => {}
        }
        if let Some(tokens) = model::anthropic_tokens(&message["usage"]) {
            self.count(message["id"].as_str().unwrap_or_default().into(), tokens);
        }
        for block in message["content"].as_array().into_iter().flatten() {
            if block["type"] == "tool_use" {
                self.began(
                    context,
                    &block["id"],
                    block["name"].as_str().unwrap_or("tool"),
                    &block["input"],
                )
                .await?;
            } else if block["type"] == "tool_result" {
                self.finished(
                    context,
                    &block["tool_use_id"],
                    block["is_error"] == true,
                    &block["content"],
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn codex(&mut self, context: &AgentContext<'_>, event: &Value) -> Result<(), Cause> {
        let item = &event["item"];
        match (
            event["type"].as_str().unwrap_or_default(),
            item["type"].as_str().unwrap_or_default(),
        ) {
            ("turn.completed", _) => {
                let usage = &event["usage"];
                let cached = &usage["cached_input_tokens"];
                self.total = Tokens::read(usage, &["input_tokens"], &["output_tokens"])
                    .map(|tokens| tokens.with_cache(cached, &usage["cache_write_input_tokens"]));
                self.ended = Some(Ok(()));
            }
            ("turn.failed", _) => {
                self.ended = Some(Err(event["error"]["message"]
                    .as_str()
                    .unwrap_or("its turn failed")
                    .into()))
            }
            // It may be no more than a notice that the agent is reconnecting.
            ("error", _) => context
                .scope
                .log
                .write(format!("{}\n", event["message"].as_str().unwrap_or_default()).as_bytes()),
            ("item.completed", "agent_message") => {
                self.reply = item["text"].as_str().map(Into::into)
            }
            (
                stage,
                kind @ ("command_execution" | "file_change" | "mcp_tool_call" | "web_search"),
            ) => {
                let what = ["command", "changes", "arguments", "query"]
                    .into_iter()
                    .filter_map(|key| Some((key, item.get(key)?.clone())))
                    .collect();
                self.began(
                    context,
                    &item["id"],
                    item["tool"].as_str().unwrap_or(kind),
                    &what,
                )
                .await?;
                if stage == "item.completed" {
                    self.finished(
                        context,
                        &item["id"],
                        item["status"] == "failed" || item["status"] == "declined",
                        &item["aggregated_output"],
                    )
                    .await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn began(
        &mut self,
        context: &AgentContext<'_>,
        id: &Value,
        name: &str,
        arguments: &Value,
    ) -> Result<(), Cause> {
        if let std::collections::hash_map::Entry::Vacant(place) = self.open.entry(id.to_string()) {
            context
                .begin(
                    place.insert(context.new_call(name, arguments)),
                    reach_of(name),
                )
                .await?;
        }
        Ok(())
    }

    async fn finished(
        &mut self,
        context: &AgentContext<'_>,
        id: &Value,
        failed: bool,
        result: &Value,
    ) -> Result<(), Cause> {
        let Some(call) = self.open.remove(&id.to_string()) else {
            return Ok(());
        };
        if failed {
            self.failed.insert(id.to_string(), call.clone());
        }
        let said = result
            .as_str()
            .or(result[0]["text"].as_str())
            .unwrap_or_default();
        context
            .end(
                call,
                if failed {
                    CallStatus::Error
                } else {
                    CallStatus::Ok
                },
                said,
            )
            .await
    }
}

/// By the names that Claude Code and Codex give their tools. One that apx does not know may do
/// anything.
fn reach_of(tool: &str) -> Writes {
    match tool {
        "Read" | "Grep" | "Glob" | "LS" | "WebFetch" | "WebSearch" | "TodoWrite" | "Task"
        | "Agent" | "web_search" | "todo_list" => Writes::Nothing,
        "Edit" | "MultiEdit" | "Write" | "NotebookEdit" | "file_change" => Writes::Files,
        _ => Writes::Anything,
    }
}
