//! Asks a list of models in turn, each with bounded retries and within the budget.

use super::meter::{self, DEFAULT_OUTPUT, Meter, Spent};
use super::provider::Route;
use super::{Failure, FailureKind, Model, Quirks, Reply, Request, Tokens, Turn, transport};
use crate::pipeline::Cause;
use crate::settings::Settings;
use crate::sys::process::{Launch, Scope};
use crate::sys::{clock, http};
use crate::text::time::{self, MINUTE};
use jiff::SignedDuration;
use tokio::time::Instant;

const TRIES: u32 = 3;
/// A server that asks for a longer wait than this is given up for the next model.
const MAX_RETRY_AFTER: SignedDuration = MINUTE;

pub struct Caller<'a> {
    pub settings: &'a Settings,
    pub meter: &'a Meter,
    pub scope: &'a Scope,
    /// For models that are commands.
    pub launch: Launch,
    pub deadline: Instant,
    /// The first is the one in use. One that has failed is not asked again in this step.
    pub models: Vec<String>,
}

enum Stop {
    Model(String),
    /// No other model would fare better.
    Meter(Cause),
}

pub struct Answer {
    pub text: String,
    pub model: String,
}

impl Caller<'_> {
    /// A whole reply: some text, or tool calls.
    pub async fn ask(&mut self, request: &mut Request) -> Result<Reply, Cause> {
        let mut failures = Vec::new();
        while let Some(label) = self.models.first() {
            let attempt = async {
                let model = Model::resolve(label, self.settings).map_err(Stop::Model)?;
                if self.models.len() == 1 {
                    return self.ask_one(&model, request).await;
                }
                // A model that hangs must leave time for those after it.
                let share = self.deadline.saturating_duration_since(Instant::now())
                    / self.models.len() as u32;
                let late = |_| {
                    Stop::Model(format!(
                        "no answer within {}",
                        time::span(clock::signed(share))
                    ))
                };
                tokio::time::timeout(share, self.ask_one(&model, request))
                    .await
                    .map_err(late)?
            };
            match attempt.await {
                Ok(reply) => return Ok(reply),
                Err(Stop::Model(cause)) => failures.push(format!("{label}: {cause}")),
                Err(Stop::Meter(cause)) => {
                    let earlier: String = failures
                        .iter()
                        .map(|failure| format!("{failure}; then "))
                        .collect();
                    return Err(cause.after(&earlier));
                }
            }
            self.models.remove(0);
            if let Some(next) = self.models.first() {
                self.log(&format!(
                    "{}; falling back to {next}",
                    failures[failures.len() - 1]
                ));
            }
            for turn in &mut request.turns {
                if let Turn::Assistant(reply) = turn {
                    reply.raw = None;
                }
            }
        }
        Err(failures.join("; then ").into())
    }

    /// A text, as given by the model that is in use.
    pub fn answer(&self, text: String) -> Answer {
        Answer {
            text,
            model: self.models.first().cloned().unwrap_or_default(),
        }
    }

    fn log(&self, line: &str) {
        self.scope.log.write(format!("{line}\n").as_bytes());
    }

    async fn ask_one(&self, model: &Model, request: &Request) -> Result<Reply, Stop> {
        if model.price.is_none() && self.meter.account.has_dollars() {
            return Err(Stop::Model(super::no_price(&model.label)));
        }
        let official = matches!(&model.route, Route::Http(endpoint) if endpoint.base_url.starts_with("https://api.openai.com"));
        // Most servers cannot hold a reply to a schema and let it call tools too. The system prompt
        // has the schema.
        let mut quirks = Quirks {
            max_completion_tokens: official,
            no_native_schema: !request.tools.is_empty(),
        };
        let mut failures = 0;
        let mut renamed = false;
        loop {
            let failure = match self.try_once(model, request, quirks).await? {
                Ok(reply) => return judge(reply).map_err(Stop::Model),
                Err(failure) => failure,
            };
            failures += 1;
            let mentions = |words: &[&str]| {
                words
                    .iter()
                    .any(|word| failure.message.to_lowercase().contains(word))
            };
            let wait = match (&failure.kind, &model.route) {
                (FailureKind::BadRequest, _)
                    if !renamed && mentions(&["max_completion_tokens"]) =>
                {
                    quirks.max_completion_tokens = !quirks.max_completion_tokens;
                    renamed = true;
                    Some(SignedDuration::ZERO)
                }
                // Providers take only part of JSON Schema. The draft is validated here in any case.
                (FailureKind::BadRequest, _)
                    if request.schema.is_some()
                        && !quirks.no_native_schema
                        && mentions(&["schema", "format", "grammar"]) =>
                {
                    quirks.no_native_schema = true;
                    Some(SignedDuration::ZERO)
                }
                (FailureKind::Unreachable, Route::Http(endpoint))
                    if failures < http::connect_tries(&endpoint.base_url) =>
                {
                    Some(time::backoff(failures))
                }
                (
                    FailureKind::Passing {
                        retry_after: Some(wait),
                    },
                    _,
                ) if failures < TRIES => Some(*wait).filter(|wait| *wait <= MAX_RETRY_AFTER),
                (FailureKind::Passing { .. } | FailureKind::Lost, _) if failures < TRIES => {
                    Some(time::backoff(failures))
                }
                _ => None,
            };
            let Some(wait) = wait.filter(|wait| Instant::now() + clock::std(*wait) < self.deadline)
            else {
                let tries = if failures > 1 {
                    format!(" (tried {failures} times)")
                } else {
                    String::new()
                };
                return Err(Stop::Model(failure.message + &tries));
            };
            self.log(&format!(
                "{}: {}; asking again in {}",
                model.label,
                failure.message,
                time::span(wait)
            ));
            clock::sleep(wait).await;
        }
    }

    async fn try_once(
        &self,
        model: &Model,
        request: &Request,
        quirks: Quirks,
    ) -> Result<Result<Reply, Failure>, Stop> {
        let input = meter::estimate(meter::request_bytes(request));
        let wanted = Tokens {
            input,
            output: request
                .max_tokens
                .map_or(DEFAULT_OUTPUT, |most| most as i64),
        };
        let hold = self
            .meter
            .reserve(wanted, model.price)
            .await
            .map_err(Stop::Meter)?;
        let schema = request.schema.clone().filter(|_| !quirks.no_native_schema);
        let request = Request {
            max_tokens: hold.cap.or(request.max_tokens),
            schema,
            ..request.clone()
        };
        let result = match &model.route {
            Route::Http(endpoint) => {
                transport::over_http(endpoint, &model.name, &request, quirks, self.scope.mask())
                    .await
            }
            Route::Command(line) => {
                transport::over_command(line, &model.name, &request, self.scope, &self.launch).await
            }
        };
        let spent = match &result {
            Ok(Reply {
                tokens: Some(tokens),
                ..
            }) => Spent::Seen(*tokens, None),
            Ok(reply) => Spent::Guessed(Tokens {
                input,
                output: meter::estimate(reply.text.len()),
            }),
            Err(Failure {
                kind: FailureKind::Lost | FailureKind::Final { maybe_paid: true },
                ..
            }) => Spent::Unknown,
            Err(_) => Spent::Nothing,
        };
        self.meter.settle(hold, spent).await;
        Ok(result)
    }
}

fn judge(reply: Reply) -> Result<Reply, String> {
    match reply.flaw {
        Some(flaw) => Err(flaw),
        None if reply.calls.is_empty() => Ok(Reply {
            text: without_thinking(&reply.text)?,
            ..reply
        }),
        None => Ok(reply),
    }
}

/// The answer in a model's text. No answer is an error.
pub fn without_thinking(text: &str) -> Result<String, String> {
    let mut text = text.trim();
    if text.starts_with("<think>") {
        text = text
            .split_once("</think>")
            .ok_or("the reply was cut off inside its <think> block")?
            .1
            .trim();
    }
    if text.chars().all(|c| c == '\0' || c.is_whitespace()) {
        Err("the reply is empty".into())
    } else {
        Ok(text.into())
    }
}

pub fn is_skip(reply: &str) -> bool {
    matches!(reply, "APX_SKIP" | "NO_MESSAGE")
}

/// What is inside a code fence that wraps the whole text.
pub fn without_fence(text: &str) -> &str {
    let inner = text
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    inner.map_or(text, |inner| {
        inner
            .trim_start_matches(|c: char| c.is_ascii_alphabetic())
            .trim()
    })
}
