//! The form in which one server takes a request, and how that changes when it refuses a parameter.
//!
//! No rule removes the reply's limit, since a budget may depend on it.

use super::meter::{self, DEFAULT_OUTPUT};

use super::{ChatRequest, FailureKind, ModelFailure, Turn};
use crate::routine::Effort;
use crate::settings::config::Api;

/// apx lowers a limit of its own choice no further than this.
const LEAST_OWN_LIMIT: u64 = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    pub api: Api,
    /// Chat completions have two names for the reply's limit.
    pub says_max_completion_tokens: bool,
    /// Gemini's older models take a number of tokens where the newer take a level.
    pub effort_as_tokens: bool,
    pub asks_for_reasoning: bool,
    /// The reply's limit where the routine gives none, and a budget or the protocol needs one.
    pub own_limit: u64,
    /// The least context that Ollama is asked for.
    pub least_context: u64,
    has_renamed_limit: bool,
    effort: Option<Effort>,
    has_schema: bool,
    has_temperature: bool,
    has_system_role: bool,
}

struct Rule {
    /// The refusal holds one of these, in lower case.
    words: &'static [&'static str],
    /// Whether there is anything to change.
    applies: fn(&Form, &ChatRequest) -> bool,
    change: fn(&mut Form),
    /// For the record, after "asked again".
    note: &'static str,
}

const ABOUT_EFFORT: &[&str] = &["reasoning", "think", "effort"];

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
    // Providers take only part of JSON Schema. The draft is validated here in any case.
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
    /// The form to try first. `is_openai` says that the server is OpenAI's own.
    pub fn first(api: Api, is_openai: bool, request: &ChatRequest) -> Self {
        // Thinking counts against the limit.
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
            own_limit: DEFAULT_OUTPUT as u64 * room,
            least_context: 4096,
            has_renamed_limit: false,
            effort: request.effort,
            // Most servers cannot hold a reply to a schema and let it call tools too. The system
            // prompt has the schema.
            has_schema: request.schema.is_some() && request.tools.is_empty(),
            has_temperature: request.temperature.is_some(),
            has_system_role: true,
        }
    }

    fn rename_limit(&mut self) {
        self.says_max_completion_tokens = !self.says_max_completion_tokens;
        self.has_renamed_limit = true;
    }

    /// The request as it is sent. `cap` is what the budgets allow, if there are any.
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

    /// Ollama's context, if a token is this many bytes. Powers of two spare it most reloads.
    fn context_at(request: &ChatRequest, bytes_a_token: u64) -> u64 {
        let reply = if request.effort == Some(Effort::None) {
            2048
        } else {
            4096
        };
        let prompt = meter::request_bytes(request) as u64 / bytes_a_token;
        (prompt + request.max_tokens.unwrap_or(reply)).next_power_of_two()
    }

    pub fn context(&self, sent: &ChatRequest) -> u64 {
        Self::context_at(sent, 3).max(self.least_context)
    }

    /// Changes what the server has refused in `sent`, and says what that was. `None` if no change
    /// would help.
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

    /// Digits and code can take a token for every byte, and no text takes more.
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
