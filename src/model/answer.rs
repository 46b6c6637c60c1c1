//! Decides whether a model's text is an answer. Every reply is checked here, whatever produced it.
//!
//! A skip marker counts only if it is the whole reply. Any other text may be a finding, so such a
//! reply is delivered.

use super::ToolOffer;
use serde_json::Value;

pub const SKIP_MARKERS: [&str; 2] = ["APX_SKIP", "NO_MESSAGE"];

/// A model writes this marker, followed by a reason, if it could not do its work.
pub const FAIL_MARKER: &str = "APX_FAIL";

const REASONING_TAGS: &[(&str, &str)] = &[
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
];
/// The markup that starts a tool call in various chat templates. A server that does not know the
/// template passes it on as text.
const CALL_OPENERS: &[&str] = &[
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁calls▁begin｜>",
];

#[derive(Debug, PartialEq)]
pub enum Reading<'a> {
    Answer(&'a str),
    /// The model says that there is nothing to deliver. This holds its exact reply.
    Skip(&'a str),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoAnswer {
    #[error("the reply is empty")]
    Empty,
    #[error("the reply was cut off inside its reasoning")]
    OnlyReasoning,
    #[error("the reply is a tool call written as text, and no answer; try another model")]
    CallAsText,
}

/// Strips the reasoning from a reply and classifies the rest. `tools` are those that the model was
/// offered.
pub fn read<'a>(text: &'a str, tools: &[ToolOffer]) -> Result<Reading<'a>, NoAnswer> {
    let text = without_reasoning(text.trim())?;
    if text.chars().all(|c| c == '\0' || c.is_whitespace()) {
        Err(NoAnswer::Empty)
    } else if has_call_markup(text) || is_bare_call(text, tools) {
        Err(NoAnswer::CallAsText)
    } else if is_skip(text) {
        Ok(Reading::Skip(text))
    } else {
        Ok(Reading::Answer(text))
    }
}

fn without_reasoning(mut text: &str) -> Result<&str, NoAnswer> {
    if text.starts_with("<|channel|>") || text.starts_with("<|start|>") {
        return final_channel(text);
    }
    let whole = text.len();
    while let Some((_, close)) = REASONING_TAGS
        .iter()
        .find(|(open, _)| text.starts_with(open))
    {
        // The reasoning may mention its own closing tag, between spaces or backticks.
        let is_spoken_of = |at: &usize| {
            text[..*at].ends_with([' ', '`']) && text[at + close.len()..].starts_with([' ', '`'])
        };
        let ends = || text.match_indices(close).map(|(at, _)| at);
        let end = ends()
            .find(|at| !is_spoken_of(at))
            .or(ends().next())
            .ok_or(NoAnswer::OnlyReasoning)?;
        text = text[end + close.len()..].trim_start();
    }
    Ok(if text.len() == whole {
        after_unopened_reasoning(text).unwrap_or(text)
    } else {
        text
    })
}

/// Extracts the `final` channel. OpenAI's open models write in several channels, and only that one
/// is for the reader.
fn final_channel(text: &str) -> Result<&str, NoAnswer> {
    match text.split_once("<|channel|>final<|message|>") {
        Some((_, rest)) => Ok(rest
            .trim_end_matches("<|return|>")
            .trim_end_matches("<|end|>")
            .trim()),
        None if text.contains("to=functions.") => Err(NoAnswer::CallAsText),
        None => Err(NoAnswer::OnlyReasoning),
    }
}

/// Returns the text after a `</think>` with no opening tag, since some templates put `<think>` in
/// the prompt. The tag counts only at the start or end of a line, and only if it is not quoted.
fn after_unopened_reasoning(text: &str) -> Option<&str> {
    let (before, after) = text.split_once("</think>")?;
    let is_quoted = before.contains("<think>")
        || before.ends_with([' ', '\t', '`'])
        || before.trim_end().ends_with(':')
        || before.matches("```").count() % 2 == 1;
    let ends_its_line = after.is_empty() || after.starts_with(['\n', '\r']);
    ((ends_its_line || (before.ends_with('\n') && !after.starts_with(' '))) && !is_quoted)
        .then(|| after.trim_start())
}

fn has_call_markup(text: &str) -> bool {
    let opens_a_call = |line: &str| {
        let rest = CALL_OPENERS
            .iter()
            .find_map(|opener| line.strip_prefix(opener));
        rest.is_some_and(|rest| !rest.starts_with(' ') || rest.trim_start().starts_with(['{', '[']))
    };
    let mut previous = "";
    for line in text
        .split("```")
        .step_by(2)
        .flat_map(str::lines)
        .filter(|line| !line.is_empty())
    {
        // If prose follows the markup, the reply is describing a call, not making one.
        if opens_a_call(line) && (previous.is_empty() || text.ends_with(['>', '}', ']'])) {
            return true;
        }
        previous = line;
    }
    text.strip_suffix("</tool_call>")
        .is_some_and(|call| call.trim_end().ends_with('}'))
        && !text.contains(['`', '“'])
}

/// Whether `text` is just a call of an offered tool, in JSON or Python. It may be in a code fence
/// after one line of introduction.
fn is_bare_call(text: &str, tools: &[ToolOffer]) -> bool {
    if tools.is_empty() {
        return false;
    }
    let fenced = text
        .split_once('\n')
        .map(|(_, rest)| rest.trim())
        .filter(|rest| rest.starts_with("```") && !text.starts_with("```"));
    let code = without_fence(fenced.unwrap_or(text))
        .trim_start_matches("_code")
        .trim();
    let json: Value = serde_json::Deserializer::from_str(code)
        .into_iter()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    let call = json.get(0).unwrap_or(&json);
    let call = call.get("function").unwrap_or(call);
    let has_arguments = call.get("arguments").or(call.get("parameters")).is_some();
    let python = code
        .trim_start_matches('[')
        .trim_start_matches("print(")
        .trim_start_matches("default_api.");
    let is_called = |name: &str| {
        (has_arguments && call["name"] == name) || python.starts_with(&format!("{name}("))
    };
    code.ends_with(['}', ']', ')']) && tools.iter().any(|tool| is_called(&tool.name))
}

/// Returns the reason if an answer reports failure, by starting its first or last line with the
/// marker. A model that must follow a schema can put the marker only in a JSON string.
pub fn failure_in(answer: &str) -> Option<String> {
    let text = without_fence(answer);
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
        return failure_in_json(&json);
    }
    if let Some(reason) = after_fail_marker(text) {
        return Some(reason);
    }
    let last_line = text.lines().next_back()?;
    if let Some((_, reason)) = last_line.split_once(&format!(". {FAIL_MARKER}:")) {
        return Some(reason.trim().into());
    }
    let before = text.strip_suffix(last_line)?;
    let reason = after_fail_marker(last_line)?;
    Some(if reason.is_empty() {
        before.trim().into()
    } else {
        reason
    })
}

fn failure_in_json(json: &Value) -> Option<String> {
    match json {
        Value::String(text) => after_fail_marker(text),
        Value::Array(items) => items.iter().find_map(failure_in_json),
        Value::Object(fields) => fields.values().find_map(failure_in_json),
        _ => None,
    }
}

fn after_fail_marker(text: &str) -> Option<String> {
    // A list item or a quotation only mentions the marker.
    if text.starts_with("- ") || text.starts_with("* ") || text.starts_with('>') {
        return None;
    }
    let text = text
        .trim_start_matches(|c: char| !c.is_alphanumeric())
        .replacen("\\_", "_", 1);
    let rest = text.strip_prefix(FAIL_MARKER)?;
    let is_a_longer_word = rest
        .trim_start_matches('_')
        .starts_with(char::is_alphanumeric);
    (!is_a_longer_word).then(|| {
        rest.trim_start_matches(|c: char| !c.is_alphanumeric())
            .into()
    })
}

/// Whether `text` is a skip marker, ignoring punctuation, emphasis and a code fence around it.
fn is_skip(text: &str) -> bool {
    let is_marker = |text: &str| {
        let bare = text.trim_matches(|c: char| !c.is_alphanumeric());
        SKIP_MARKERS.contains(&&*bare.replace("\\_", "_"))
    };
    is_marker(text) || is_marker(without_fence(text))
}

/// Strips a code fence that wraps the whole text.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn tools() -> [ToolOffer; 1] {
        [ToolOffer {
            name: "read_file".into(),
            description: String::new(),
            parameters: Value::Null,
        }]
    }

    #[test]
    fn reasoning_is_no_part_of_the_answer() {
        for text in [
            "<think>a</think>\nHi",
            "Let me plan.</think>\nHi",
            "Plan.\n</think>\n\nHi",
            "<thought>a</thought>Hi",
            "<think>On the </think> tag.\n</think>\nHi",
            "Plan.\n</think>Hi",
            "<thinking>a</thinking> <think>b</think> Hi",
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>Hi<|return|>",
        ] {
            assert_eq!(read(text, &[]), Ok(Reading::Answer("Hi")), "{text}");
        }
    }

    #[test]
    fn a_decorated_marker_skips() {
        for text in [
            "NO_MESSAGE.",
            "**NO\\_MESSAGE**",
            "`APX_SKIP`",
            "```\nAPX_SKIP\n```",
            "```text\nNO_MESSAGE\n```",
        ] {
            assert_eq!(read(text, &[]), Ok(Reading::Skip(text)));
        }
    }

    #[test]
    fn a_reply_fails_only_where_it_begins_or_ends_with_the_marker() {
        for (text, reason) in [
            ("APX_FAIL", Some("")),
            (
                "APX_FAIL: the calendar is down",
                Some("the calendar is down"),
            ),
            ("**APX\\_FAIL** — no access", Some("no access")),
            ("```\nAPX_FAIL\nno access\n```", Some("no access")),
            ("I tried twice.\n\nAPX_FAIL: no access", Some("no access")),
            ("I have no access.\nAPX_FAIL", Some("I have no access.")),
            (
                r#"{"posts": [{"text": "APX_FAIL: no notes"}]}"#,
                Some("no notes"),
            ),
            ("I cannot. APX_FAIL: no data", Some("no data")),
            ("The job printed APX_FAIL twice.", None),
            ("APX_FAILURES is 3", None),
            ("Markers:\n- APX_FAIL", None),
            ("The log has\nAPX_FAIL: disk\nand nothing else.", None),
        ] {
            assert_eq!(failure_in(text).as_deref(), reason, "{text}");
        }
    }

    #[test]
    fn what_is_no_answer_says_why() {
        for (text, why) in [
            (" \0", NoAnswer::Empty),
            ("[read_file(path='a')]", NoAnswer::CallAsText),
            (
                "I will look.\n```json\n{\"function\":{\"name\":\"read_file\",\"arguments\":{}}}\n```",
                NoAnswer::CallAsText,
            ),
            ("Only a plan.</think>", NoAnswer::Empty),
            ("<thinking>a", NoAnswer::OnlyReasoning),
            ("<|channel|>analysis<|message|>a", NoAnswer::OnlyReasoning),
            (
                "<tool_call>{\"name\":\"x\"}</tool_call>",
                NoAnswer::CallAsText,
            ),
            (
                "I will look.\n<tool_call>\n{}\n</tool_call>",
                NoAnswer::CallAsText,
            ),
            (
                "I will look. <tool_call>{}</tool_call>",
                NoAnswer::CallAsText,
            ),
            ("<function=read_file>{\"path\": \"a", NoAnswer::CallAsText),
            (
                "```json\n{\"name\":\"read_file\",\"arguments\":{}}\n```",
                NoAnswer::CallAsText,
            ),
        ] {
            assert_eq!(read(text, &tools()), Err(why), "{text}");
        }
    }

    #[test]
    fn a_report_that_quotes_a_marker_is_whole() {
        for text in [
            "The job printed NO_MESSAGE twice.",
            "NO_MESSAGE: 312 customers got no confirmation",
            "db1: the disk is full\nNO_MESSAGE",
            "- Backup failed\n- APX_SKIP",
            "read_file(path) is what I used.",
            "To skip, reply:\nNO_MESSAGE",
            "Two jobs ran.\nOne failed.\nAPX_SKIP",
            "Qwen ends its reasoning with </think>\nand then answers.",
            "It wrote <think>a</think>\nand stopped.",
            "The log had\n```\nplan</think>\n<tool_call>{}</tool_call>\n```",
            "<tool_call> is the tag that Hermes uses.",
            "The log had\n<tool_call>{}</tool_call>\nwhich is a bug.",
            "{\"name\": \"Ada\", \"arguments\": []}",
        ] {
            assert_eq!(read(text, &tools()), Ok(Reading::Answer(text)));
        }
    }
}
