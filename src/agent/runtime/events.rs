//! Reads a coding agent's result, usage and tool calls from its event stream.

use crate::agent::{AgentContext, Writes};
use crate::model::{self, MAX_RESPONSE, Tokens};
use crate::pipeline::Cause;
use crate::routine::Runtime;
use crate::store::{CallStatus, ToolCall};
use crate::sys::{clock, task};
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Instant;

use jiff::SignedDuration;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::logs::{SessionLogs, codex_tokens};
use crate::model::meter::{Meter, Overrun, Reservation};

/// How often sub-agents' logs are read while the stream is silent.
const LOG_POLL: SignedDuration = SignedDuration::from_millis(200);

#[derive(Default)]
pub(super) struct Events {
    /// The answer of each finished turn. Claude Code starts another turn when a background task
    /// ends.
    answers: Vec<String>,
    /// What the agent has said since its last tool call.
    said: String,
    /// The last reply hit the token limit, so the next one continues its text.
    was_cut_off: bool,
    /// The outcome that the stream reported. `None` until the work has ended.
    pub ended: Option<Result<(), String>>,
    total: Option<Tokens>,
    pub dollars: Option<f64>,
    /// The usage of each message, by id. It is summed while there is no total yet.
    running: HashMap<String, Tokens>,
    open: HashMap<String, ToolCall>,
    /// The calls that failed. The final result may reveal that some of them were denied.
    failed: HashMap<String, ToolCall>,
    /// The tools that Claude Code would not let its model use.
    pub denied: BTreeSet<String>,

    /// The id of the message that the stream's partial events belong to.
    streaming: String,
    /// Where the client writes its session logs.
    log_folder: PathBuf,
    logs: Option<SessionLogs>,
}

impl Events {
    pub fn new(log_folder: PathBuf) -> Self {
        Self {
            log_folder,
            ..Self::default()
        }
    }

    /// Returns the answers of all finished turns. Text from an unfinished turn goes to the log.
    pub fn answer(&mut self, context: &AgentContext) -> Option<String> {
        context.note_words(&std::mem::take(&mut self.said));
        (!self.answers.is_empty()).then(|| self.answers.join("\n\n"))
    }

    fn hear(&mut self, text: &str) {
        if !self.said.is_empty() && !std::mem::take(&mut self.was_cut_off) {
            self.said += "\n\n";
        }
        self.said += text;
    }

    pub fn has_total(&self) -> bool {
        self.total.is_some()
    }

    /// Records a message's usage. A message is reported several times, so the largest counts win.
    fn count(&mut self, message: String, tokens: Tokens) {
        let known = self.running.entry(message).or_default();
        let output = known.output.max(tokens.output);
        if tokens.input > known.input {
            *known = tokens;
        }
        known.output = output;
    }

    /// Returns the usage so far: the reported total or the sum of the replies, whichever is larger.
    /// Codex's total omits its sub-agents.
    pub fn so_far(&self) -> Option<Tokens> {
        let of_replies = self.running.values().copied().reduce(Tokens::plus);
        of_replies
            .into_iter()
            .chain(self.total)
            .max_by_key(|tokens| tokens.input + tokens.output)
    }

    /// Reads the stream to its end. Fails early if the agent exceeds a budget, which ends the
    /// agent.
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
            let mut is_over = false;
            // On a timeout, the partly read line stays in `line` for the next round.
            if let Some(read) = clock::timeout(LOG_POLL, bounded.read_until(b'\n', &mut line)).await
            {
                is_over = read.map_err(|error| error.to_string())? == 0 && line.is_empty();
                let event: Value =
                    serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default();
                match runtime {
                    Runtime::Codex => self.codex(context, &event).await?,
                    _ => self.claude(context, &event).await?,
                }
            }
            if is_over || clock::signed(last_look.elapsed()) >= LOG_POLL {
                self.count_logged_replies().await?;
                last_look = Instant::now();
            }
            if let Some(tokens) = self.so_far() {
                match meter.charge_so_far(reservation, tokens, self.dollars).await {
                    // The work is done, so failing it for other runs' spending would save nothing.
                    Some(Overrun::Machine) if self.ended.is_some() => {}
                    Some(overrun) => return Err(overrun.cause()),
                    None => {}
                }
            }
            if is_over {
                return Ok(());
            }
        }
    }

    async fn count_logged_replies(&mut self) -> Result<(), Cause> {
        if let Some(mut logs) = self.logs.clone() {
            let (found, logs) = task::off_thread(move || Ok((logs.read_on(), logs))).await?;
            self.logs = Some(logs);
            for (message, tokens) in found {
                self.count(message, tokens);
            }
        }
        Ok(())
    }

    /// Handles a `result` event. Its text is only the last message, or a notice from the client, so
    /// the text collected in `said` is preferred.
    fn end_claudes_turn(&mut self, result: &Value) {
        let text = result["result"].as_str().unwrap_or_default();
        let said = std::mem::take(&mut self.said);
        let has_failed = result["is_error"] == true
            || result["subtype"]
                .as_str()
                .is_some_and(|kind| kind != "success");
        let was_never_asked = result["num_turns"] == 0 && said.is_empty();
        if has_failed {
            let errors = result["errors"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            let causes: Vec<&str> = errors
                .chain([text])
                .filter(|cause| !cause.is_empty())
                .collect();
            let cause = if causes.is_empty() {
                result["subtype"].to_string()
            } else {
                causes.join("; ")
            };
            self.ended = Some(Err(cause));
        } else if was_never_asked && self.answers.is_empty() {
            let notice = text.lines().next().unwrap_or_default();
            self.ended = Some(Err(format!("its model was never asked: {notice}")));
        } else if !was_never_asked {
            self.answers
                .push(if said.is_empty() { text.into() } else { said });
            self.ended.get_or_insert(Ok(()));
        }
    }

    async fn claude_result(
        &mut self,
        context: &AgentContext<'_>,
        event: &Value,
    ) -> Result<(), Cause> {
        self.end_claudes_turn(event);
        // Prefer `modelUsage`. `usage` omits sub-agents, but it is all that older versions report.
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
        let is_the_leads = event["parent_tool_use_id"].is_null();
        match (
            event["type"].as_str(),
            event["subtype"].as_str().or(partial["type"].as_str()),
        ) {
            (Some("result"), _) => self.claude_result(context, event).await?,
            (Some("system"), Some("task_started")) if self.logs.is_none() => {
                self.logs = event["session_id"]
                    .as_str()
                    .map(|id| SessionLogs::of_claude(&self.log_folder, id));
            }
            (Some("stream_event"), Some("message_start")) => {
                self.streaming = partial["message"]["id"].as_str().unwrap_or_default().into();
            }
            // Only this event has a message's real output count. The others hold a placeholder.
            (Some("stream_event"), Some("message_delta")) => {
                if is_the_leads {
                    self.was_cut_off = partial["delta"]["stop_reason"] == "max_tokens";
                }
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
            if block["type"] == "text" && event["type"] == "assistant" && is_the_leads {
                // The client labels its own notices with the model name `<synthetic>`.
                if message["model"] != "<synthetic>" {
                    self.hear(block["text"].as_str().unwrap_or_default());
                }
            } else if block["type"] == "tool_use" {
                if is_the_leads {
                    context.note_words(&std::mem::take(&mut self.said));
                }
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
            ("thread.started", _) => {
                self.logs = event["thread_id"]
                    .as_str()
                    .map(|id| SessionLogs::of_codex(&self.log_folder, id));
            }
            ("turn.completed", _) => {
                self.total = codex_tokens(&event["usage"]);
                self.answers.push(std::mem::take(&mut self.said));
                self.ended = Some(Ok(()));
            }
            ("turn.failed", _) => {
                self.ended = Some(Err(event["error"]["message"]
                    .as_str()
                    .unwrap_or("its turn failed")
                    .into()))
            }
            // An `error` event is only logged, since it may just mean that Codex is reconnecting.
            ("error", _) => context
                .scope
                .log
                .write(format!("{}\n", event["message"].as_str().unwrap_or_default()).as_bytes()),
            ("item.completed", "agent_message") => {
                // Only the last message is the answer, so the previous one goes to the log.
                let text = item["text"].as_str().unwrap_or_default();
                context.note_words(&std::mem::replace(&mut self.said, text.into()));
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
                        item.get("aggregated_output")
                            .unwrap_or(&item["result"]["content"]),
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
                    reach_of(name, context.spec.is_confined()),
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
        let blocks = result.as_array().into_iter().flatten();
        let texts: Vec<&str> = result
            .as_str()
            .into_iter()
            .chain(blocks.filter_map(|block| block["text"].as_str()))
            .collect();
        let said = &texts.join("\n");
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

/// Returns what a tool of Claude Code or Codex may change, by its name. An unknown tool is assumed
/// to do anything that the sandbox allows.
fn reach_of(tool: &str, is_confined: bool) -> Writes {
    match tool {
        "Read" | "Grep" | "Glob" | "LS" | "WebFetch" | "WebSearch" | "TodoWrite" | "Task"
        | "Agent" | "web_search" | "todo_list" => Writes::Nothing,
        "Edit" | "MultiEdit" | "Write" | "NotebookEdit" | "file_change" => Writes::Files,
        _ if is_confined => Writes::Files,
        _ => Writes::Anything,
    }
}
