//! Asks a list of models in turn, each with bounded retries and within the budget.

use super::answer::{self, NoAnswer};
use super::budget::Billing;
use super::form::Form;
use super::meter::{self, Meter, Spent};
use super::provider::{Model, Needs, Route};
use super::search::{MAX_SEARCHES, TOKENS_A_SEARCH};
use super::{
    CUT_OFF, ChatRequest, FailureKind, Flaw, ModelFailure, Reply, Tokens, Turn, anthropic,
    transport,
};
use crate::pipeline::{Cause, CauseKind};
use crate::settings::Settings;
use crate::sys::process::{Launch, ProcessScope};
use crate::sys::{clock, http};
use crate::text;
use crate::text::time::{self, MINUTE};
use jiff::SignedDuration;
use std::collections::BTreeSet;
use tokio::time::Instant;

const TRIES: u32 = 3;
/// The backoff grows to a minute, so this many tries take about a quarter of an hour.
const TRIES_IN_OVERLOAD: u32 = 20;
/// If a server asks for a longer wait, apx gives up on it, provided that a person is waiting or
/// there is a fallback.
const MAX_RETRY_AFTER: SignedDuration = MINUTE;
/// How often one turn may be paused. Each pause allows more searches.
const MAX_PAUSES: u32 = 5;
/// How many of a step's sources its record lists.
const MAX_NOTED_SOURCES: usize = 100;
const CORRECTION: &str = "That reply was a tool call written as text, or announced one and had \
                          none. Nothing was run. Make the call properly if you have such a tool, \
                          or else give your final answer.";

pub struct Caller<'a> {
    pub settings: &'a Settings,
    pub meter: &'a Meter,
    pub scope: &'a ProcessScope,
    /// How to start a model that is a command.
    pub launch: Launch,
    pub deadline: Instant,
    /// No person waits at a terminal.
    pub is_unattended: bool,
    /// The models that are left to try, starting with the current one. One that has failed is not
    /// asked again in this step.
    pub models: Vec<String>,
    /// The request form that the current model has accepted.
    pub form: Option<Form>,
    /// Notes for the step's record on how a request was changed and sent again.
    pub notes: &'a mut Vec<String>,
    pub searched: SearchesSoFar,
}

/// What the current model's searches have given in this step.
#[derive(Default)]
pub struct SearchesSoFar {
    pub sources: BTreeSet<String>,
    has_worked: bool,
}

enum Stop {
    /// The model failed on this input, and might succeed on another.
    Model(String),
    /// The model could not be asked, whatever the input.
    Outage(String),
    /// The budget could not be reserved, so a fallback would not help.
    Meter(Cause),
}

pub struct ModelAnswer {
    pub text: String,
    pub model: String,
}

/// One request as it was sent, and its result.
struct Exchange {
    sent: ChatRequest,
    result: Result<Reply, ModelFailure>,
}

impl Caller<'_> {
    /// Asks each model in turn until one returns a complete reply: an answer, or tool calls.
    pub async fn ask(&mut self, request: &mut ChatRequest) -> Result<Reply, Cause> {
        let mut failures = String::new();
        let mut kind = CauseKind::Blocked;
        while let Some(label) = self.models.first().cloned() {
            let failure = match self.ask_within_share(&label, request).await {
                Ok(reply) => return Ok(reply),
                Err(Stop::Model(cause)) => {
                    kind = CauseKind::Step;
                    format!("{label}: {cause}")
                }
                Err(Stop::Outage(cause)) => format!("{label}: {cause}"),
                Err(Stop::Meter(cause)) => return Err(cause.after(&failures)),
            };
            self.models.remove(0);
            self.form = None;
            self.searched = SearchesSoFar::default();
            failures += &failure;
            if let Some(next) = self.models.first() {
                self.log(&format!("{failure}; falling back to {next}"));
                failures += "; then ";
            }
            for turn in &mut request.turns {
                if let Turn::Assistant(reply) = turn {
                    reply.raw = None;
                }
            }
        }
        Err(Cause::new(kind, failures))
    }

    /// Labels `text` with the current model.
    pub fn answer(&self, text: String) -> ModelAnswer {
        ModelAnswer {
            text,
            model: self.models.first().cloned().unwrap_or_default(),
        }
    }

    fn log(&self, line: &str) {
        self.scope.log.write(format!("{line}\n").as_bytes());
    }

    /// Asks one model within its share of the remaining time, so that a hang leaves time for the
    /// fallbacks.
    async fn ask_within_share(
        &mut self,
        label: &str,
        request: &mut ChatRequest,
    ) -> Result<Reply, Stop> {
        let model = Model::resolve(label, self.settings).map_err(Stop::Outage)?;
        if model.price.is_none() && self.meter.account.has_dollars() {
            return Err(Stop::Outage(super::no_price(label)));
        }
        let needs = Needs {
            pictures: request.attachments.iter().any(|file| !file.is_pdf()),
            pdfs: request.attachments.iter().any(|file| file.is_pdf()),
            web_search: request.web_search,
        };
        if let Some(lack) = model.lacks(needs) {
            let cause = format!("it {lack}");
            // A PDF may be one item among pictures.
            return Err(if needs.pdfs {
                Stop::Model(cause)
            } else {
                Stop::Outage(cause)
            });
        }
        if self.models.len() == 1 {
            return self.ask_and_correct(&model, request).await;
        }
        let left = self.deadline.saturating_duration_since(Instant::now());
        let share = clock::signed(left / self.models.len() as u32);
        let asked = clock::timeout(share, self.ask_and_correct(&model, request)).await;
        asked.unwrap_or_else(|| {
            Err(Stop::Outage(format!(
                "no answer within {}",
                time::span(share)
            )))
        })
    }

    /// Asks a model. If it writes a tool call as text, it is corrected and asked once more.
    async fn ask_and_correct(
        &mut self,
        model: &Model,
        request: &mut ChatRequest,
    ) -> Result<Reply, Stop> {
        let mut reply = self.ask_for_whole_turn(model, request).await?;
        if why_no_answer(&reply, request) == Some(NoAnswer::CallAsText) {
            self.notes.push(format!(
                "{} wrote a tool call as text, and was asked again",
                model.label
            ));
            let text = if reply.text.trim().is_empty() {
                "(no text)".into()
            } else {
                reply.text
            };
            request.turns.push(Turn::Assistant(Box::new(Reply {
                text,
                ..Reply::default()
            })));
            request.turns.push(Turn::User(CORRECTION.into()));
            reply = self.ask_for_whole_turn(model, request).await?;
        }
        match why_no_answer(&reply, request) {
            Some(why) => Err(Stop::Model(why.to_string())),
            None => Ok(reply),
        }
    }

    /// Asks until the turn is over, and joins its parts into one reply.
    async fn ask_for_whole_turn(
        &mut self,
        model: &Model,
        request: &ChatRequest,
    ) -> Result<Reply, Stop> {
        let mut reply = self.ask_with_retries(model, request).await?;
        let mut pauses = 0;
        while matches!(reply.flaw, Some(Flaw::Paused)) {
            pauses += 1;
            if pauses > MAX_PAUSES {
                return Err(Stop::Model(format!(
                    "its turn was not over after {MAX_PAUSES} pauses"
                )));
            }
            let mut going_on = request.clone();
            going_on.turns.push(Turn::Assistant(reply.clone().into()));
            reply = anthropic::joined(&reply, self.ask_with_retries(model, &going_on).await?);
        }
        self.note_asides(&mut reply);
        match &reply.searched.failure {
            Some(why) if !self.searched.has_worked => Err(Stop::Outage(format!(
                "none of its searches of the web worked ({}), so its reply does not count",
                text::excerpt(why, 60)
            ))),
            _ => Ok(reply),
        }
    }

    /// Puts what the model said between its searches in the log. A failure that it reported there
    /// takes the place of its answer.
    fn note_asides(&mut self, reply: &mut Reply) {
        for aside in &reply.searched.asides {
            self.log(aside);
            if answer::failure_in(aside.trim()).is_some() {
                reply.text.clone_from(aside);
                reply.calls.clear();
            }
        }
        if !reply.searched.asides.is_empty() {
            self.notes.push(
                "what it said between its searches was left out; `apx run logs` has it".into(),
            );
        }
    }

    fn note_searches(&mut self, label: &str, reply: &Reply) {
        self.searched.has_worked |= reply.searched.has_worked;
        if let Some(searches @ 1..) = reply.tokens.map(|tokens| tokens.searches) {
            self.notes.push(format!(
                "{label} searched the web {}",
                text::count(searches, "time")
            ));
        }
        for source in &reply.searched.sources {
            let source = self.scope.mask().text(source);
            let sources = &mut self.searched.sources;
            if sources.insert(source.clone()) && sources.len() <= MAX_NOTED_SOURCES {
                self.notes
                    .push(format!("found {}", text::excerpt(&source, 1000)));
            }
        }
    }

    async fn ask_with_retries(
        &mut self,
        model: &Model,
        request: &ChatRequest,
    ) -> Result<Reply, Stop> {
        let mut form = self
            .form
            .take()
            .unwrap_or_else(|| model.first_form(request));
        let mut failures = 0;
        loop {
            let Exchange { sent, result } = self.try_once(model, request, &form).await?;
            if let Ok(reply) = &result {
                self.note_searches(&model.label, reply);
            }
            let failure = match result.and_then(require_whole) {
                Ok(reply) => {
                    self.form = Some(form);
                    return Ok(reply);
                }
                Err(failure) => failure,
            };
            let label = &model.label;
            if let Some(change) = form.adapt(&failure, request, &sent) {
                self.log(&format!("{label}: {}", failure.message));
                self.notes.push(format!("{label} was asked again {change}"));
                continue;
            }
            failures += 1;
            let Some(wait) = self.wait_after(&failure, failures, model) else {
                let tries = if failures > 1 {
                    format!(" (tried {failures} times)")
                } else {
                    String::new()
                };
                let message = failure.message + &tries;
                return Err(if failure.kind.is_an_outage() {
                    Stop::Outage(message)
                } else {
                    Stop::Model(message)
                });
            };
            self.log(&format!(
                "{label}: {}; asking again in {}",
                failure.message,
                time::span(wait)
            ));
            clock::sleep(wait).await;
        }
    }

    /// Returns how long to wait before the next try, or `None` to give up on this model.
    fn wait_after(
        &self,
        failure: &ModelFailure,
        failures: u32,
        model: &Model,
    ) -> Option<SignedDuration> {
        let may_retry = self.is_unattended && self.models.len() == 1;
        let (tries, told) = match (&failure.kind, &model.route) {
            (FailureKind::Unreachable, Route::Http(endpoint)) => {
                (http::connect_tries(&endpoint.base_url), None)
            }
            (FailureKind::Overloaded { retry_after }, _) if may_retry => {
                (TRIES_IN_OVERLOAD, *retry_after)
            }
            (
                FailureKind::Overloaded { retry_after } | FailureKind::Transient { retry_after },
                _,
            ) => (TRIES, *retry_after),
            (FailureKind::Lost, _) => (TRIES, None),
            _ => return None,
        };
        // A server that keeps sending `Retry-After: 0` must not use up all tries at once.
        let least = time::backoff(failures);
        let wait = told.map_or(least, |told| {
            if failures < TRIES {
                told
            } else {
                told.max(least)
            }
        });
        let is_too_long = told.is_some_and(|told| told > MAX_RETRY_AFTER) && !may_retry;
        let left = clock::signed(self.deadline.saturating_duration_since(Instant::now()));
        (failures < tries && !is_too_long && wait < left).then_some(wait)
    }

    async fn try_once(
        &self,
        model: &Model,
        request: &ChatRequest,
        form: &Form,
    ) -> Result<Exchange, Stop> {
        let searches = if request.web_search { MAX_SEARCHES } else { 0 };
        let input = meter::prompt_tokens(request) + searches * TOKENS_A_SEARCH;
        let output = request.max_tokens.unwrap_or(form.own_limit) as i64;
        let wanted = Tokens::new(input, output).with_searches(searches);
        let mut reservation = self
            .meter
            .reserve(wanted, model.price, Billing::ByPrice)
            .await
            .map_err(Stop::Meter)?;
        let sent = form.apply(request, reservation.cap);
        let result = match &model.route {
            Route::Http(endpoint) => {
                transport::over_http(endpoint, &model.name, &sent, form, self.scope.mask()).await
            }
            Route::Command(line) => {
                transport::over_command(line, &model.name, &sent, self.scope, &self.launch).await
            }
        };
        if let Ok(Reply {
            tier: Some(tier), ..
        }) = &result
        {
            reservation.price = model.price.map(|price| price.in_tier(&model.label, tier));
        }
        let spent = match &result {
            // A non-empty reply cannot be zero tokens, so this server counted only the prompt.
            Ok(Reply {
                tokens: Some(tokens),
                dollars: None,
                text,
                ..
            }) if tokens.output == 0 && !text.is_empty() => Spent::Guessed(Tokens {
                output: meter::estimate(text.len()),
                ..*tokens
            }),
            Ok(Reply {
                tokens: Some(tokens),
                dollars,
                ..
            }) => Spent::Reported(*tokens, *dollars),
            Ok(reply) => Spent::Guessed(Tokens {
                output: meter::estimate(reply.text.len()),
                ..wanted
            }),
            Err(failure) => match failure.kind {
                FailureKind::Lost | FailureKind::Final { maybe_paid: true } => Spent::Unknown,
                _ => Spent::Nothing,
            },
        };
        self.meter.finalize(reservation, spent).await;
        Ok(Exchange { sent, result })
    }
}

fn require_whole(reply: Reply) -> Result<Reply, ModelFailure> {
    let (message, kind) = match reply.flaw {
        None | Some(Flaw::MissingCall | Flaw::Paused) => return Ok(reply),
        Some(Flaw::CutOff) => (CUT_OFF.into(), FailureKind::CutOff),
        Some(Flaw::Transient(message)) => (message, FailureKind::Transient { retry_after: None }),
        Some(Flaw::Final(message)) => (message, FailureKind::Final { maybe_paid: true }),
    };
    Err(ModelFailure { message, kind })
}

fn why_no_answer(reply: &Reply, request: &ChatRequest) -> Option<NoAnswer> {
    match reply.flaw {
        Some(Flaw::MissingCall) => Some(NoAnswer::CallAsText),
        _ if reply.calls.is_empty() => answer::read(&reply.text, &request.tools).err(),
        _ => None,
    }
}
