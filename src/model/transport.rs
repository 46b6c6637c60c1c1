//! Sends one request to one model, and classifies its failure.

use super::anthropic::stream;
use super::form::Form;
use super::provider::Endpoint;
use super::{ChatRequest, FailureKind, Flaw, ModelFailure, Reply, TOO_LONG, Turn};
use crate::settings::config::Api;
use crate::sys::http::FailedStage;
use crate::sys::process::{Launch, ProcessScope};
use crate::sys::trust;
use crate::sys::{http, task};
use crate::text::excerpt;
use crate::text::mask::Mask;
use jiff::SignedDuration;
use serde_json::Value;

pub const MAX_RESPONSE: usize = 16 << 20;

/// An error with one of these says that the account has no money left, or has reached a cap for the
/// month. Waiting for minutes does not help, even if its status is 429.
const QUOTA_IS_SPENT: &[&str] = &[
    "insufficient_quota",
    "credit balance",
    "spend_limit",
    "spending cap",
    "spend cap",
    "api usage limits",
    "billing_hard_limit",
    "key limit exceeded",
];

fn fatal(message: String, maybe_paid: bool) -> ModelFailure {
    ModelFailure {
        message,
        kind: FailureKind::Final { maybe_paid },
    }
}

fn too_large() -> ModelFailure {
    fatal(
        format!(
            "the response is larger than the limit of {} MiB",
            MAX_RESPONSE >> 20
        ),
        true,
    )
}

fn lost(cause: String) -> ModelFailure {
    ModelFailure {
        message: format!("the answer broke off: {cause}"),
        kind: FailureKind::Lost,
    }
}

fn unanswered(endpoint: &Endpoint, error: reqwest::Error) -> ModelFailure {
    let place = endpoint.base_url.rsplit('@').next().unwrap_or_default();
    let stage = http::failed_stage(&error);
    let cause = http::describe(error);
    match stage {
        FailedStage::Building => fatal(
            format!("cannot ask {place}: {cause}; check its address, key and headers"),
            false,
        ),
        FailedStage::Trusting => fatal(
            format!("cannot trust {place}: {}", trust::explain(&cause)),
            false,
        ),
        FailedStage::Connecting => ModelFailure {
            message: format!("cannot reach {place}: {cause}"),
            kind: FailureKind::Unreachable,
        },
        FailedStage::Exchanging => lost(cause),
    }
}

pub async fn over_http(
    endpoint: &Endpoint,
    model: &str,
    request: &ChatRequest,
    form: &Form,
    mask: &Mask,
) -> Result<Reply, ModelFailure> {
    let protocol = super::provider::protocol(form.api);
    let (path, mut body) = protocol.request(model, request, form);
    if let Some(extra) = &endpoint.extra_fields {
        merge(&mut body, extra);
    }
    let mut post = http::client()
        .map_err(|message| fatal(message, false))?
        .post(format!("{}{path}{}", endpoint.base_url, endpoint.query))
        .json(&body);
    for (name, value) in &endpoint.headers {
        post = post.header(name, value);
    }

    let response = post
        .send()
        .await
        .map_err(|error| unanswered(endpoint, error))?;
    let status = response.status().as_u16();
    let retry_after = http::retry_after(response.headers());
    let (bytes, whole) = http::body(response, MAX_RESPONSE).await.map_err(lost)?;
    if !whole {
        return Err(too_large());
    }
    let size = bytes.len() as u64;
    let is_streamed = form.api == Api::Anthropic && stream::is_stream(&bytes);
    let parse = move || {
        let body = if is_streamed {
            stream::join(&String::from_utf8_lossy(&bytes))
        } else {
            Some(serde_json::from_slice::<Value>(&bytes).unwrap_or_default())
        };
        Ok((body, bytes))
    };
    let parsed = task::off_thread_if_large(size, parse).await;
    let (body, bytes) = parsed.map_err(|error| fatal(error.to_string(), true))?;
    let body = body.ok_or_else(|| lost("its stream ended early".into()))?;
    if is_streamed && body["type"] == "error" {
        return Err(broken_stream(&body, mask));
    }
    // Gateways may return an error with HTTP 200, beside the choices or inside one.
    let error = [
        &body["error"],
        &body[0]["error"],
        &body["choices"][0]["error"],
    ]
    .into_iter()
    .find(|error| !error.is_null());
    if status / 100 == 2 && error.is_none() {
        let unreadable = || {
            fatal(
                format!(
                    "the response is no reply of the protocol {}: {}",
                    form.api,
                    excerpt(&mask.text(&String::from_utf8_lossy(&bytes)), 120)
                ),
                true,
            )
        };
        let mut reply = protocol.reply(&body).ok_or_else(unreadable)?;
        // llama.cpp calls a response `completed` even when it has run into the limit.
        let limits = reply.tokens.zip(request.max_tokens);
        if form.api == Api::Responses
            && limits.is_some_and(|(used, limit)| used.output as u64 >= limit)
        {
            reply.flaw.get_or_insert(Flaw::CutOff);
        }
        return Ok(reply);
    }
    Err(refused(
        status,
        error.unwrap_or(&body),
        &bytes,
        retry_after,
        mask,
    ))
}

/// An error in a stream has no status of its own. Once the message has begun, it may be billed.
fn broken_stream(event: &Value, mask: &Mask) -> ModelFailure {
    let error = &event["error"];
    let mut failure = lost(excerpt(&mask.text(super::text(&error["message"])), 400));
    if error["type"] == "overloaded_error" && event["has_begun"] != true {
        failure.kind = FailureKind::Overloaded { retry_after: None };
    }
    failure
}

/// Classifies an error response. The arms that inspect the body come before those that go by status
/// alone, since a 400 or a 429 can mean several things.
fn refused(
    status: u16,
    error: &Value,
    bytes: &[u8],
    retry_after: Option<SignedDuration>,
    mask: &Mask,
) -> ModelFailure {
    let raw = String::from_utf8_lossy(&bytes[..bytes.len().min(8192)]);
    let said = error["message"].as_str().or(error.as_str()).unwrap_or(&raw);
    // OpenRouter's own message says only that its provider failed.
    let said = match error["metadata"]["raw"].as_str() {
        Some(cause) => format!("{said}: {cause}"),
        None => said.into(),
    };
    // Mask before shortening, because a truncated key would not be recognised.
    let mut said = excerpt(&mask.text(&said), 400);
    if let Some(parameter) = error["param"].as_str().filter(|name| !said.contains(name)) {
        said += &format!(" (about `{}`)", excerpt(&mask.text(parameter), 60));
    }
    let retry_after = retry_after.or_else(|| retry_delay(error));
    let status = error["code"]
        .as_u64()
        .filter(|code| status / 100 == 2 && (400..600).contains(code))
        .map_or(status, |code| code as u16);
    let mentions = |words: &[&str]| words.iter().any(|word| raw.to_lowercase().contains(word));
    let too_long = [
        "context_length",
        "context length",
        "context size",
        "context window",
        "prompt is too long",
        "exceeds the maximum number of tokens",
    ];
    let message = format!("HTTP {status}: {said}");
    match status {
        413 | 429 if mentions(&["request too large"]) => ModelFailure {
            message: format!(
                "the request is larger than the account's limit for a minute; lower `max_tokens`, \
                 or shorten the prompt ({message})"
            ),
            kind: FailureKind::TooLarge,
        },
        _ if status == 413 || (status != 429 && mentions(&too_long)) => ModelFailure {
            message: format!("{TOO_LONG} ({message})"),
            kind: FailureKind::TooLarge,
        },
        // Groq uses this code when its model wrote a malformed tool call.
        400 if error["code"] == "tool_use_failed" => ModelFailure {
            message,
            kind: FailureKind::Transient { retry_after },
        },
        _ if status == 402 || mentions(QUOTA_IS_SPENT) => {
            fatal(format!("the quota is spent ({message})"), false)
        }
        403 if error["metadata"]["reasons"].is_array()
            || mentions(&["flagged", "moderation", "guardrail"]) =>
        {
            ModelFailure {
                message: format!("the provider's filter refused the prompt ({message})"),
                kind: FailureKind::Flagged,
            }
        }
        401 | 403 => fatal(
            format!("the key was refused ({message}); store another with `apx secret set`"),
            false,
        ),
        400 | 422 => ModelFailure {
            message,
            kind: FailureKind::BadRequest,
        },
        429 | 503 | 529 => ModelFailure {
            message,
            kind: FailureKind::Overloaded { retry_after },
        },
        408 | 409 | 500.. => ModelFailure {
            message,
            kind: FailureKind::Transient { retry_after },
        },
        _ => fatal(message, false),
    }
}

/// Merges a provider's `body` setting into the request, recursively. A null removes a field.
fn merge(body: &mut Value, extra: &Value) {
    match (body, extra) {
        (Value::Object(own), Value::Object(extra)) => {
            for (key, value) in extra {
                merge(own.entry(key).or_insert(Value::Null), value);
            }
            own.retain(|_, value| !value.is_null());
        }
        (own, extra) => *own = extra.clone(),
    }
}

/// Reads the wait that Gemini puts in its error, as in `"retryDelay": "12s"`.
fn retry_delay(error: &Value) -> Option<SignedDuration> {
    let delay = super::list(&error["details"])
        .iter()
        .find_map(|detail| detail["retryDelay"].as_str())?;
    crate::text::time::parse_duration(delay).ok()
}

/// Asks a model that is a command. The conversation goes to stdin, and the reply is its stdout.
pub async fn over_command(
    line: &str,
    model: &str,
    request: &ChatRequest,
    scope: &ProcessScope,
    launch: &Launch,
) -> Result<Reply, ModelFailure> {
    if !request.tools.is_empty() {
        return Err(fatal(
            "a command provider has no tool calls; choose another model, or use `runtime`".into(),
            false,
        ));
    }
    let prompt = as_one_text(request);
    let mut launch = launch.clone();
    launch.set("APX_MODEL_NAME", model);
    let output = scope.scratch_sink();
    let start = || {
        scope.spawn(
            launch.shell(line)?,
            scope
                .input(prompt.as_bytes())
                .map_err(|error| error.to_string())?,
            &scope.log,
        )
    };
    let child =
        start().map_err(|cause| fatal(format!("its command could not start: {cause}"), false))?;
    let exit = child.wait(&output).await;
    match (output.take(MAX_RESPONSE), exit.failure(&scope.log)) {
        (_, Some(failure)) => Err(fatal(format!("its command {failure}"), true)),
        ((_, length), None) if length > MAX_RESPONSE as u64 => Err(too_large()),
        ((text, _), None) => Ok(Reply {
            text,
            flaw: output.taint().map(Flaw::Final),
            ..Reply::default()
        }),
    }
}

/// Flattens a request into one text, for a program that takes only a prompt.
pub fn as_one_text(request: &ChatRequest) -> String {
    let turn = |turn: &Turn| match turn {
        Turn::User(text) => text.clone(),
        Turn::Assistant(reply) => format!("Your earlier draft:\n{}", reply.text),
        Turn::Results(_) => String::new(),
    };
    std::iter::once(request.system.clone())
        .chain(request.turns.iter().map(turn))
        .collect::<Vec<_>>()
        .join("\n\n")
}
