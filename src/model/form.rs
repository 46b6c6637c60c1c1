//! The form of request that one server accepts, and the rules for adapting it when the server
//! rejects a parameter.
//!
//! No rule removes the output token limit, since a budget may depend on it. None removes an
//! attachment or the search, since the reply would then be made up.

use super::meter::{self, DEFAULT_OUTPUT};

use super::{ChatRequest, FailureKind, ModelFailure, Turn};
use crate::routine::Effort;
use crate::settings::config::Api;

/// apx never lowers its own output token limit below this.
const LEAST_OWN_LIMIT: u64 = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    pub api: Api,
    /// Whether to send the output limit as `max_completion_tokens` instead of `max_tokens`.
    pub says_max_completion_tokens: bool,
    /// Whether to send `effort` as a token count. Gemini's older models take that instead of a
    /// level.
    pub effort_as_tokens: bool,
    pub asks_for_reasoning: bool,
    pub asks_for_caching: bool,
    /// The output token limit to use if the routine sets none and a budget or the protocol needs
    /// one.
    pub own_limit: u64,
    /// The smallest context size to request from Ollama.
    pub least_context: u64,
    has_renamed_limit: bool,
    effort: Option<Effort>,
    has_schema: bool,
    has_temperature: bool,
    has_system_role: bool,
}

struct Rule {
    /// The rule matches if the lower-cased error message contains one of these.
    words: &'static [&'static str],
    /// Whether the form still has what this rule changes.
    applies: fn(&Form, &ChatRequest) -> bool,
    change: fn(&mut Form),
    /// Completes the sentence "... was asked again" in the step's record.
    note: &'static str,
}

const ABOUT_EFFORT: &[&str] = &["reasoning", "think", "effort"];

/// The first rule that matches and applies is used, so milder changes come first.
const RULES: &[Rule] = &[
    Rule {
        words: &["/responses"],
        applies: |form, _| form.api == Api::OpenAi,
        change: |form| form.api = Api::Responses,
        note: "in the Responses protocol",
    },
    Rule {
        words: &["max_completion_tokens"],
        applies: |form, _| form.api == Api::OpenAi && !form.has_renamed_limit,
        change: Form::rename_limit,
        note: "with the other name for `max_tokens`",
    },
    Rule {
        words: &["temperature"],
        applies: |form, _| form.has_temperature,
        change: |form| form.has_temperature = false,
        note: "without `temperature`",
    },
    Rule {
        words: &["cache_control"],
        applies: |form, _| form.api == Api::Anthropic && form.asks_for_caching,
        change: |form| form.asks_for_caching = false,
        note: "without asking for caching",
    },
    Rule {
        words: &["encrypted"],
        applies: |form, _| form.api == Api::Responses && form.asks_for_reasoning,
        change: |form| form.asks_for_reasoning = false,
        note: "without asking for its reasoning",
    },
    Rule {
        words: ABOUT_EFFORT,
        applies: |form, _| {
            form.api == Api::Gemini && form.effort.is_some() && !form.effort_as_tokens
        },
        change: |form| form.effort_as_tokens = true,
        note: "with `effort` as a number of tokens",
    },
    Rule {
        words: ABOUT_EFFORT,
        applies: |form, _| form.effort == Some(Effort::None),
        change: |form| form.effort = Some(Effort::Low),
        note: "with `effort: low` in place of `none`",
    },
    Rule {
        words: ABOUT_EFFORT,
        applies: |form, _| form.effort.is_some(),
        change: |form| form.effort = None,
        note: "without `effort`",
    },
    // Providers support only part of JSON Schema. apx validates the draft itself anyway.
    Rule {
        words: &["schema", "format", "grammar"],
        applies: |form, _| form.has_schema,
        change: |form| form.has_schema = false,
        note: "with the schema only in the system prompt",
    },
    Rule {
        words: &["system", "developer instruction", "roles must alternate"],
        applies: |form, request| form.has_system_role && !request.system.is_empty(),
        change: |form| form.has_system_role = false,
        note: "with the system prompt in the first message",
    },
];

impl Form {
    /// Returns the form to try first. `is_openai` is true if the server is OpenAI's own.
    pub fn first(api: Api, is_openai: bool, request: &ChatRequest) -> Self {
        // Reasoning tokens count against the output limit.
        let room = match request.effort {
            Some(Effort::High) => 4,
            Some(Effort::Medium) => 2,
            Some(Effort::Low | Effort::None) | None => 1,
        };
        Self {
            api,
            says_max_completion_tokens: is_openai,
            effort_as_tokens: false,
            asks_for_reasoning: true,
            asks_for_caching: true,
            own_limit: DEFAULT_OUTPUT as u64 * room,
            least_context: 4096,
            has_renamed_limit: false,
            effort: request.effort,
            // Most servers cannot enforce a schema and allow tool calls at once. The schema is also
            // in the system prompt.
            has_schema: request.schema.is_some() && request.tools.is_empty() && !request.web_search,
            has_temperature: request.temperature.is_some(),
            has_system_role: true,
        }
    }

    fn rename_limit(&mut self) {
        self.says_max_completion_tokens = !self.says_max_completion_tokens;
        self.has_renamed_limit = true;
    }

    /// Returns the request to send. `cap` is the output limit that the budgets allow, if any.
    pub fn apply(&self, request: &ChatRequest, cap: Option<u64>) -> ChatRequest {
        let mut sent = request.clone();
        let required = (self.api == Api::Anthropic).then_some(self.own_limit);
        sent.max_tokens = cap.or(request.max_tokens).or(required);
        sent.schema = if self.has_schema { sent.schema } else { None };
        sent.temperature = if self.has_temperature {
            sent.temperature
        } else {
            None
        };
        sent.effort = self.effort;
        if let (false, Some(Turn::User(first))) = (self.has_system_role, sent.turns.first_mut()) {
            *first = format!("{}\n\n{first}", std::mem::take(&mut sent.system));
        }
        sent
    }

    /// Returns the context size for Ollama, assuming `bytes_a_token` bytes per token. Ollama
    /// reloads the model whenever the size changes, so it is rounded up to a power of two.
    fn context_at(request: &ChatRequest, bytes_a_token: u64) -> u64 {
        let reply = if request.effort == Some(Effort::None) {
            2048
        } else {
            4096
        };
        let prompt = meter::request_bytes(request) as u64 / bytes_a_token
            + meter::attached_tokens(request) as u64;
        (prompt + request.max_tokens.unwrap_or(reply)).next_power_of_two()
    }

    pub fn context(&self, sent: &ChatRequest) -> u64 {
        Self::context_at(sent, 3).max(self.least_context)
    }

    /// Adapts the form after the server rejected `sent`. Returns a description of the change, or
    /// `None` if no change would help.
    pub(super) fn adapt(
        &mut self,
        failure: &ModelFailure,
        asked: &ChatRequest,
        sent: &ChatRequest,
    ) -> Option<String> {
        let said = failure.message.to_lowercase();
        let is_named = |rule: &&Rule| rule.words.iter().any(|word| said.contains(word));
        if matches!(failure.kind, FailureKind::BadRequest)
            && let Some(rule) = RULES
                .iter()
                .filter(is_named)
                .find(|rule| (rule.applies)(self, asked))
        {
            (rule.change)(self);
            return Some(rule.note.into());
        }
        match failure.kind {
            FailureKind::TooLarge | FailureKind::CutOff if self.api == Api::Ollama => {
                self.grow_context(sent)
            }
            FailureKind::TooLarge => self.lower_own_limit(asked, sent),
            FailureKind::BadRequest if said.contains("_tokens") => {
                self.lower_own_limit(asked, sent)
            }
            _ => None,
        }
    }

    /// Doubles the context, unless it already allows one token per byte. That is the worst case,
    /// which digits and code can reach.
    fn grow_context(&mut self, sent: &ChatRequest) -> Option<String> {
        let now = self.context(sent);
        if now >= Self::context_at(sent, 1) {
            return None;
        }
        self.least_context = now * 2;
        Some(format!("with a context of {} tokens", self.least_context))
    }

    fn lower_own_limit(&mut self, asked: &ChatRequest, sent: &ChatRequest) -> Option<String> {
        if asked.max_tokens.is_some() {
            return None;
        }
        let own = sent.max_tokens?;
        self.own_limit = Some((own / 2).max(LEAST_OWN_LIMIT)).filter(|lower| *lower < own)?;
        Some(format!(
            "with the reply limited to {} tokens",
            self.own_limit
        ))
    }
}
