//! Model calls: one interface over each provider's protocol, with retries, fallbacks and budgets
//! around it.

pub mod answer;
mod anthropic;
mod attachment;
pub mod budget;
mod call;
mod form;
mod gemini;
pub mod meter;
mod ollama;
mod openai;
pub mod prices;
mod provider;
mod responses;
mod search;
mod transport;

use crate::routine::Effort;
pub use anthropic::anthropic_tokens;
pub use attachment::Attachment;
pub use call::{Caller, ModelAnswer};
use jiff::SignedDuration;
pub use prices::{Price, no_price};
pub use provider::{Model, NO_MODEL, Needs, choose, is_built_in, lacks_provider};
use search::Searched;
use serde_json::Value;
pub use transport::{MAX_RESPONSE, as_one_text};

#[derive(Clone, Default)]
pub struct ChatRequest {
    pub system: String,
    pub turns: Vec<Turn>,
    /// These go with the first turn.
    pub attachments: Vec<Attachment>,
    pub web_search: bool,
    pub tools: Vec<ToolOffer>,
    pub schema: Option<Value>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub effort: Option<Effort>,
}

impl ChatRequest {
    /// Returns the system prompt, or `None` if it is empty or was moved into the first message.
    fn system(&self) -> Option<&str> {
        Some(&*self.system).filter(|system| !system.is_empty())
    }

    /// Returns the content of the user's turn at `place`. It is the bare text, unless that turn has
    /// the attachments: then it is a list of parts, with the text last.
    fn content(
        &self,
        place: usize,
        text: &str,
        text_type: &str,
        part: fn(&Attachment) -> Value,
    ) -> Value {
        let attachments = self.attachments_of(place);
        if attachments.is_empty() {
            return text.into();
        }
        let text = serde_json::json!({ "type": text_type, "text": text });
        attachments.iter().map(part).chain([text]).collect()
    }

    fn attachments_of(&self, place: usize) -> &[Attachment] {
        if place == 0 { &self.attachments } else { &[] }
    }
}

#[derive(Clone)]
pub enum Turn {
    User(String),
    Assistant(Box<Reply>),
    Results(Vec<ToolResult>),
}

#[derive(Clone)]
pub struct ToolOffer {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

#[derive(Clone)]
pub struct ToolUse {
    pub id: String,
    pub name: String,
    /// If the model's arguments were not valid JSON, this is a string with what it wrote.
    pub arguments: Value,
}

#[derive(Clone)]
pub struct ToolResult {
    pub id: String,
    pub name: String,
    pub text: String,
    pub is_error: bool,
}

#[derive(Clone, Default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolUse>,
    /// The turn as the provider sent it. Some providers need it back unchanged, with its
    /// signatures.
    pub raw: Option<Value>,
    pub tokens: Option<Tokens>,
    /// The cost as reported by the provider.
    pub dollars: Option<f64>,
    /// The service tier that the provider says it used, which may change the price.
    pub tier: Option<String>,
    pub searched: Searched,
    pub flaw: Option<Flaw>,
}

/// Why a reply is incomplete. Its tokens were spent all the same.
#[derive(Clone)]
pub enum Flaw {
    CutOff,
    /// The reply announces a tool call but contains none.
    MissingCall,
    /// The provider paused a long turn, and goes on if it gets the turn back.
    Paused,
    /// A transient fault: the same request may succeed next time.
    Transient(String),
    Final(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    pub input: i64,
    pub output: i64,
    /// The parts of `input` that were read from the provider's cache, and written to it.
    pub cached: i64,
    pub cache_written: i64,
    /// The part of `cache_written` that is kept for an hour, which costs more.
    pub cache_written_for_an_hour: i64,
    /// The searches of the web, which are paid for one by one.
    pub searches: i64,
}

impl Tokens {
    pub fn new(input: i64, output: i64) -> Self {
        Self {
            input,
            output,
            ..Self::default()
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            output: self.output + other.output,
            cached: self.cached + other.cached,
            cache_written: self.cache_written + other.cache_written,
            cache_written_for_an_hour: self.cache_written_for_an_hour
                + other.cache_written_for_an_hour,
            searches: self.searches + other.searches,
        }
    }

    pub fn with_cache(self, read: &Value, written: &Value) -> Self {
        let part = |count: &Value, most: i64| count.as_i64().unwrap_or(0).clamp(0, most);
        let cached = part(read, self.input);
        Self {
            cached,
            cache_written: part(written, self.input - cached),
            ..self
        }
    }

    fn with_searches(self, searches: impl TryInto<u16>) -> Self {
        Self {
            searches: searches.try_into().unwrap_or(0).into(),
            ..self
        }
    }

    /// Sums the counts under the given keys of `usage`. Returns `None` unless the first `input` key
    /// or the first `output` key is present.
    pub fn read(usage: &Value, input: &[&str], output: &[&str]) -> Option<Self> {
        let count = |key: &&str| usage[key].as_u64().map(|count| count.min(1 << 40) as i64);
        count(input.first()?).or(count(output.first()?))?;
        let tokens = Self::new(
            input.iter().filter_map(count).sum(),
            output.iter().filter_map(count).sum(),
        );
        // Every call uses some tokens, so all zeros mean that the server does not count them.
        Some(tokens).filter(|tokens| *tokens != Self::default())
    }
}

struct ModelFailure {
    message: String,
    kind: FailureKind,
}

enum FailureKind {
    /// No request left this machine.
    Unreachable,
    /// A transient error.
    Transient {
        retry_after: Option<SignedDuration>,
    },
    /// A transient error from overload or a rate limit, which can last for minutes.
    Overloaded {
        retry_after: Option<SignedDuration>,
    },
    /// The prompt plus the output limit is more than the server accepts.
    TooLarge,
    CutOff,
    /// The response broke off. It may still have been billed.
    Lost,
    /// The server rejected the request's parameters.
    BadRequest,
    /// A content filter refused the prompt before any model saw it.
    Flagged,
    Final {
        maybe_paid: bool,
    },
}

impl FailureKind {
    /// Whether the failure is unrelated to the request's content. A final failure that cannot have
    /// been billed comes from the address, the key or the quota.
    fn is_an_outage(&self) -> bool {
        match self {
            Self::Unreachable | Self::Transient { .. } | Self::Overloaded { .. } | Self::Lost => {
                true
            }
            Self::Final { maybe_paid } => !maybe_paid,
            Self::TooLarge | Self::CutOff | Self::BadRequest | Self::Flagged => false,
        }
    }
}

const CUT_OFF: &str = "the reply was cut off at its token limit; raise `max_tokens` or the \
                       budget, lower `effort`, or ask for less";
const TOO_LONG: &str =
    "the prompt is too long for this model; shorten the pre output, or use a larger model";

fn refusal(detail: &str) -> Flaw {
    Flaw::Final(format!(
        "the model refused: {}",
        crate::text::bounded(detail, 2000)
    ))
}

/// Returns the cost that `usage` reports. If the user brings their own key, OpenRouter's `cost` is
/// only its fee, so the upstream cost is added.
fn dollars(usage: &Value) -> Option<f64> {
    let figure = |figure: &Value| figure.as_f64().filter(|dollars| *dollars >= 0.0);
    let upstream = if usage["is_byok"] == true {
        figure(&usage["cost_details"]["upstream_inference_cost"])?
    } else {
        0.0
    };
    Some(figure(&usage["cost"])? + upstream)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns a call's arguments for sending back to a provider, which accepts only an object.
fn object(arguments: &Value) -> Value {
    if arguments.is_object() {
        arguments.clone()
    } else {
        Value::Object(Default::default())
    }
}

/// Drops the keys whose values are null or empty lists, which providers refuse.
fn compact(mut body: Value) -> Value {
    if let Value::Object(map) = &mut body {
        map.retain(|_, value| {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        });
    }
    body
}

/// One provider's request and response format.
trait Protocol {
    /// Returns the request's path, relative to the base address, and its body.
    fn request(&self, model: &str, request: &ChatRequest, form: &form::Form) -> (String, Value);
    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)>;
    /// Parses a response. Returns `None` if the body is not a reply in this protocol.
    fn reply(&self, body: &Value) -> Option<Reply>;
}

fn bearer(key: Option<&str>) -> Vec<(&'static str, String)> {
    key.map(|key| ("authorization", format!("Bearer {key}")))
        .into_iter()
        .collect()
}
