//! Compares what a case's runs did with what it expects.

use super::{Case, CaseStatus};
use crate::text;

/// What a case's runs did. With a run for each item, they are several.
pub struct Found {
    /// The worst status.
    pub status: CaseStatus,
    pub errors: Vec<String>,
    /// Each with its system prompt.
    pub prompts: Vec<String>,
    pub outputs: Vec<String>,
    pub sends: Vec<String>,
    pub unused_replies: usize,
}

#[derive(Debug, serde::Serialize)]
pub struct Difference {
    pub what: String,
    pub expected: String,
    pub found: String,
}

const NOTHING: &str = "(nothing)";

impl Difference {
    fn new(what: impl Into<String>, expected: Option<&str>, found: Option<&str>) -> Self {
        Self {
            what: what.into(),
            expected: expected.unwrap_or(NOTHING).into(),
            found: found.unwrap_or(NOTHING).into(),
        }
    }
}

fn joined(texts: &[String]) -> Option<String> {
    let trimmed = Vec::from_iter(texts.iter().map(|text| text.trim_end()));
    (!texts.is_empty()).then(|| trimmed.join("\n"))
}

/// Whether two texts are equal but for white space at their end, or are the same JSON.
fn are_equal(expected: Option<&str>, found: Option<&str>) -> bool {
    let Some((expected, found)) = expected.zip(found) else {
        return false;
    };
    let json = |text: &str| {
        let value = serde_json::from_str::<serde_json::Value>(text).ok()?;
        (value.is_object() || value.is_array()).then_some(value)
    };
    expected.trim_end() == found.trim_end()
        || json(expected).is_some_and(|one| Some(one) == json(found))
}

impl Case {
    pub fn compare(&self, found: &Found) -> Vec<Difference> {
        let expect = &self.expect;
        let mut differences = Vec::from_iter(self.compare_status(found));
        for (what, wanted, texts) in [
            ("prompt_has", &expect.prompt_has, &found.prompts),
            ("output_has", &expect.output_has, &found.outputs),
            ("error_has", &expect.error_has, &found.errors),
        ] {
            for words in wanted {
                if !texts
                    .iter()
                    .any(|text| text.contains(words.trim_end_matches('\n')))
                {
                    differences.push(Difference::new(what, Some(words), joined(texts).as_deref()));
                }
            }
        }
        let output = joined(&found.outputs);
        if expect.output.is_some() && !are_equal(expect.output.as_deref(), output.as_deref()) {
            differences.push(Difference::new(
                "output",
                expect.output.as_deref(),
                output.as_deref(),
            ));
        }
        if let Some(sends) = &expect.sends {
            for place in 0..sends.len().max(found.sends.len()) {
                let expected = sends.get(place).map(String::as_str);
                let sent = found.sends.get(place).map(String::as_str);
                if !are_equal(expected, sent) {
                    differences.push(Difference::new(
                        format!("send {}", place + 1),
                        expected,
                        sent,
                    ));
                }
            }
        }
        if found.unused_replies > 0 {
            let calls = |count| text::count(count, "model call");
            let made = calls(self.replies.len() - found.unused_replies);
            differences.push(Difference::new(
                "replies",
                Some(&calls(self.replies.len())),
                Some(&made),
            ));
        }
        differences
    }

    /// A case that names no status still differs from a failure that it does not expect.
    fn compare_status(&self, found: &Found) -> Option<Difference> {
        let is_unexpected = found.status == CaseStatus::Error && self.expect.error_has.is_empty();
        let expected = match self.expect.status {
            Some(status) if status != found.status => status,
            None if is_unexpected => CaseStatus::Ok,
            _ => return None,
        };
        let mut words = vec![found.status.to_string()];
        words.extend(found.errors.iter().cloned());
        Some(Difference::new(
            "status",
            Some(expected.as_str()),
            Some(&words.join("\n")),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routine::Routine;

    #[test]
    fn only_what_happened_passes() {
        let routine =
            "kind: exec_agent\nschedule: manual\nspec: { prompt: x }\npost_commands: apx send";
        let routine = Routine::parse(routine).unwrap();
        let found = |status, sent: &[&str]| Found {
            status,
            errors: Vec::from_iter((status == CaseStatus::Error).then(|| "it broke".into())),
            prompts: Vec::new(),
            outputs: Vec::from_iter(sent.iter().map(|text| text.to_string())),
            sends: Vec::from_iter(sent.iter().map(|text| text.to_string())),
            unused_replies: 0,
        };
        use CaseStatus::*;
        for (expect, found, differs) in [
            ("sends: [a]", found(Ok, &["a\n"]), ""),
            ("sends: [a]", found(Ok, &["a", "a"]), "send 2"),
            ("sends: [a, b]", found(Ok, &["b", "a"]), "send 1,send 2"),
            ("sends: ['']", found(Ok, &[]), "send 1"),
            ("sends: []", found(Skipped, &[]), ""),
            ("sends: []", found(Error, &[]), "status"),
            ("error_has: broke", found(Error, &[]), ""),
            ("error_has: broke", found(Ok, &[]), "error_has"),
            ("status: ok", found(Skipped, &[]), "status"),
            ("prompt_has: a", found(Ok, &["a"]), "prompt_has"),
            ("output: ''", found(Skipped, &[]), "output"),
            (
                "output: { a: 1, b: 2 }",
                found(Ok, &["{\"b\": 2, \"a\": 1}"]),
                "",
            ),
            ("output: '1.0'", found(Ok, &["1.00"]), "output"),
            ("output_has: [a, c]", found(Ok, &["ab"]), "output_has"),
        ] {
            let source = format!("expect: {{ {expect} }}");
            let cases = crate::routine::case::parse(&source, &routine).unwrap();
            let all = cases[0].compare(&found).into_iter().map(|one| one.what);
            assert_eq!(Vec::from_iter(all).join(","), differs, "{expect}");
        }
    }
}
