//! A coding agent in place of the built-in loop. Its result, usage and activity are read from its
//! event stream.

use super::AgentContext;
use crate::model::meter::{DEFAULT_OUTPUT, Left, Meter, Spent};
use crate::model::{Answer, MAX_RESPONSE, Price, Request, Tokens, meter};
use crate::pipeline::Cause;
use crate::routine::Runtime;
use crate::settings::Settings;
use crate::store::{CallStatus, ToolCall};
use crate::sys::clock;
use crate::text::time::SECOND;
use crate::{model, text};
use serde_json::Value;
use std::collections::HashMap;
use std::process::Command;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

/// What a coding agent needs to reach its maker, beside its maker's own variables.
const NETWORK: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
];

#[derive(Default)]
struct Events {
    reply: Option<String>,
    /// Whether the stream said that the work is over, and well.
    ended: Option<Result<(), String>>,
    total: Option<Tokens>,
    dollars: Option<f64>,
    /// Usage by message, until the total comes.
    running: HashMap<String, Tokens>,
    open: HashMap<String, ToolCall>,
}

fn label(runtime: &Runtime, model: Option<&str>) -> String {
    let name = if matches!(runtime, Runtime::ClaudeCode) {
        "claude-code"
    } else {
        runtime.program().unwrap_or("command")
    };
    model.map_or(name.into(), |model| format!("{name}:{model}"))
}

/// Claude Code reports its cost. The others need a price under their label if there is a dollar
/// budget.
pub fn price(
    runtime: &Runtime,
    model: Option<&str>,
    settings: &Settings,
    in_dollars: bool,
) -> Result<Option<Price>, String> {
    let label = label(runtime, model);
    match Price::of(&label, &settings.config) {
        None if in_dollars && !matches!(runtime, Runtime::ClaudeCode) => {
            Err(model::no_price(&label))
        }
        price => Ok(price),
    }
}

pub async fn run(
    context: &AgentContext<'_>,
    meter: &Meter,
    runtime: &Runtime,
    model: Option<&str>,
    secrets: &[String],
    request: &Request,
) -> Result<Answer, Cause> {
    let label = label(runtime, model);
    let prompt = model::as_one_text(request);
    let price = price(
        runtime,
        model,
        context.settings,
        meter.account.has_dollars(),
    )?;
    let input = meter::estimate(prompt.len());
    let hold = meter
        .reserve(Tokens::new(input, DEFAULT_OUTPUT), price)
        .await?;
    let left = hold.left;
    let start = || {
        let stdin = context
            .scope
            .input(prompt.as_bytes())
            .map_err(|error| error.to_string())?;
        context.scope.spawn(
            command(context, runtime, model, secrets, left)?,
            stdin,
            &context.scope.log,
        )
    };
    let mut child = match start() {
        Ok(child) => child,
        Err(cause) => {
            meter.settle(hold, Spent::Nothing).await;
            return Err(format!("{label} could not start: {cause}").into());
        }
    };
    let mut events = Events::default();
    let output = context.scope.scratch_sink();
    let stream = child.stdout.take_if(|_| runtime.program().is_some());
    let mut exited = std::pin::pin!(child.wait(&output));
    let (exit, read) = {
        let mut reading = std::pin::pin!(events.read(context, runtime, stream, left, price));
        tokio::select! {
            read = &mut reading => (if read.is_ok() { Some(exited.await) } else { None }, read),
            // Something that it left in the background may hold the stream open.
            exit = &mut exited => {
                (Some(exit), clock::timeout(SECOND * 2, reading).await.unwrap_or(Ok(())))
            }
        }
    };
    let (printed, length) = output.take(MAX_RESPONSE);
    let spent = match (events.total, events.so_far()) {
        (Some(tokens), _) => Spent::Seen(tokens, events.dollars),
        (None, Some(tokens)) => Spent::Guessed(tokens),
        (None, None) if runtime.program().is_none() => {
            Spent::Guessed(Tokens::new(input, meter::estimate(printed.len())))
        }
        (None, None) => Spent::Unknown,
    };
    meter.settle(hold, spent).await;
    read?;
    let failure = exit.and_then(|exit| exit.failure(&context.scope.log));
    let reply = match (events.ended, failure) {
        (Some(Err(cause)), _) => Err(format!(
            "failed: {}",
            text::excerpt(&context.mask.text(&cause), 300)
        )),
        (_, Some(failure)) => Err(failure),
        _ if length > MAX_RESPONSE as u64 => Err(format!(
            "printed more than {}",
            text::size(MAX_RESPONSE as u64)
        )),
        (None, _) if runtime.program().is_some() => {
            Err("ended without saying that it had finished".into())
        }
        _ => output
            .taint()
            .map_or(Ok(events.reply.unwrap_or(printed)), |taint| {
                Err(format!("answered, but {taint}"))
            }),
    };
    reply
        .map(|text| Answer {
            text,
            model: label.clone(),
        })
        .map_err(|cause| format!("{label} {cause}").into())
}

fn command(
    context: &AgentContext,
    runtime: &Runtime,
    model: Option<&str>,
    secrets: &[String],
    left: Left,
) -> Result<Command, String> {
    let mut launch = context.launch.clone();
    let (prefixes, arguments): (&[&str], &[&str]) = match runtime {
        Runtime::ClaudeCode => (
            &["ANTHROPIC_", "CLAUDE_"],
            &[
                "-p",
                "--output-format",
                "stream-json",
                "--verbose",
                "--permission-mode",
                "acceptEdits",
            ],
        ),
        Runtime::Codex => (
            &["OPENAI_", "CODEX_"],
            &[
                "exec",
                "--json",
                "--sandbox",
                "workspace-write",
                "--skip-git-repo-check",
            ],
        ),
        Runtime::Command(_) => (&[], &[]),
    };
    let known = std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .chain(context.settings.secrets.stored().keys().cloned());
    let is_its_own = |name: &String| {
        NETWORK.contains(&name.as_str()) || prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    launch.env.splice(
        0..0,
        known
            .filter(is_its_own)
            .filter_map(|name| Some((name.clone(), context.settings.secrets.get(&name)?.into()))),
    );
    for name in secrets {
        launch.set(name, context.settings.secrets.require(name)?);
    }
    let mut command = match runtime {
        Runtime::Command(line) => return launch.shell(line),
        named => launch.program(named.program().unwrap_or_default())?,
    };
    command
        .args(arguments)
        .args(model.iter().flat_map(|model| ["--model", model]));
    if matches!(runtime, Runtime::Codex) {
        command.arg("-");
    } else {
        command.args(
            left.dollars
                .iter()
                .flat_map(|dollars| ["--max-budget-usd".into(), format!("{dollars:.6}")]),
        );
        command.args(
            context
                .spec
                .allows("run_shell")
                .then_some(["--allowedTools", "Bash"])
                .into_iter()
                .flatten(),
        );
    }
    Ok(command)
}

impl Events {
    fn so_far(&self) -> Option<Tokens> {
        self.total
            .or(self.running.values().copied().reduce(Tokens::plus))
    }

    /// Stops, and so ends the agent, once it has spent what the budgets had left.
    async fn read(
        &mut self,
        context: &AgentContext<'_>,
        runtime: &Runtime,
        stream: Option<tokio::process::ChildStdout>,
        left: Left,
        price: Option<Price>,
    ) -> Result<(), Cause> {
        let Some(stream) = stream else { return Ok(()) };
        let mut stream = BufReader::new(stream);
        let mut line = Vec::new();
        while (&mut stream)
            .take(MAX_RESPONSE as u64)
            .read_until(b'\n', &mut line)
            .await
            .map_err(|error| error.to_string())?
            > 0
        {
            let event: Value =
                serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default();
            match runtime {
                Runtime::Codex => self.codex(context, &event).await?,
                _ => self.claude(context, &event).await?,
            }
            let Some(tokens) = self.so_far() else {
                continue;
            };
            let over_tokens = left
                .tokens
                .is_some_and(|left| tokens.input + tokens.output > left);
            if over_tokens
                || left
                    .dollars
                    .zip(self.dollars.or(meter::cost(tokens, price)))
                    .is_some_and(|(left, cost)| cost > left)
            {
                return Err(meter::budget_spent(&format!(
                    "the coding agent used {} tokens, which is more than was left",
                    tokens.input + tokens.output
                )));
            }
        }
        Ok(())
    }

    async fn claude(&mut self, context: &AgentContext<'_>, event: &Value) -> Result<(), Cause> {
        let message = &event["message"];
        if event["type"] == "result" {
            self.reply = event["result"].as_str().map(Into::into);
            self.total = model::anthropic_tokens(&event["usage"]);
            self.dollars = event["total_cost_usd"].as_f64().filter(|cost| *cost >= 0.0);
            let failed = event["is_error"] == true
                || event["subtype"]
                    .as_str()
                    .is_some_and(|kind| kind != "success");
            self.ended = Some(if failed {
                Err(self
                    .reply
                    .clone()
                    .unwrap_or_else(|| event["subtype"].to_string()))
            } else {
                Ok(())
            });
        }
        self.running.extend(
            model::anthropic_tokens(&message["usage"])
                .map(|tokens| (message["id"].to_string(), tokens)),
        );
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
                self.total = Tokens::read(&event["usage"], &["input_tokens"], &["output_tokens"]);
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
                .begin(place.insert(context.new_call(name, arguments)), false)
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
