//! Lists all that is wrong with a routine's file, for `routine check`.

use super::{Kind, Routine, wrong_keys};
use crate::text;
use crate::text::yaml::{self, Node, Value, YamlProblem};

/// Keys, each with the start of the placeholders that it gives.
const GIVE_PLACEHOLDERS: [(&str, &str); 6] = [
    ("items", "{{item"),
    ("for_each", "{{item"),
    ("skip_prompt_on", "{{changes"),
    ("pre_commands", "{{steps."),
    ("stages", "{{steps."),
    ("workspace", "{{diff"),
];

/// Returns the problems of a routine's source, by line. A syntax error hides all others.
pub fn all_problems(source: &str) -> Vec<YamlProblem> {
    let mut root = match yaml::parse(source) {
        Ok(root) => root,
        Err(problem) => return vec![problem],
    };
    let mut problems = Vec::from_iter(replace_a_bad_kind(&mut root));
    problems.extend(yaml::all_problems(root, |root| {
        Routine::from_file(root).map(drop)
    }));
    for (key, placeholder) in GIVE_PLACEHOLDERS {
        // A faulty key is left out of later readings, and so its placeholder is unknown to them.
        let is_in_key = |problem: &YamlProblem| problem.path.iter().any(|name| name == key);
        if problems.iter().any(is_in_key) {
            problems.retain(|problem| is_in_key(problem) || !problem.message.contains(placeholder));
        }
    }
    problems.sort_by_key(|problem| problem.line);
    problems
}

fn value_of<'a>(map: &'a Node, key: &str) -> Option<&'a Node> {
    let entry = map.entries().ok()?.iter().find(|entry| entry.key == key)?;
    Some(&entry.node)
}

/// Replaces a wrong or missing `kind` with the one that it or `spec` suggests, so that the keys of
/// `spec` can still be judged. Returns what was wrong with it.
fn replace_a_bad_kind(root: &mut Node) -> Option<YamlProblem> {
    let spec = value_of(root, "spec").and_then(|spec| spec.entries().ok());
    let in_spec = Vec::from_iter(spec.unwrap_or_default().iter().map(|entry| &*entry.key));
    let typed = value_of(root, "kind").and_then(|kind| kind.str().ok());
    let misspelt = typed.and_then(|typed| {
        text::nearest(typed, Kind::WORDS.iter().copied())?
            .parse()
            .ok()
    });
    let likely = misspelt.unwrap_or_else(|| wrong_keys::likeliest_kind(&in_spec));
    let problem = match value_of(root, "kind") {
        Some(kind) => kind.word::<Kind>().err()?.under("kind"),
        None => root.problem(format!("`kind` is missing; add `kind: {likely}`")),
    };
    let Value::Map(entries) = &mut root.value else {
        return None;
    };
    yaml::set(entries, "kind", likely.as_str());
    Some(problem)
}

#[cfg(test)]
mod tests {
    fn assert_problems(source: &str, expected: &[(usize, &str)]) {
        let found = super::all_problems(source);
        let fits = |((line, words), found): (&(usize, &str), &super::YamlProblem)| {
            found.line == *line && found.message.contains(words)
        };
        assert!(
            found.len() == expected.len() && expected.iter().zip(&found).all(fits),
            "{found:#?}"
        );
    }

    #[test]
    fn every_fault_is_listed_once() {
        assert_problems(
            "kind: llm\nschedule: sometimes\nfeeds: [a]\nspec:\n  prompt: '{{nope}}'\n  model: \
             gpt\npost_comands:\n  - echo {{date}}\n  - { run: a, when: maybe, delay: 5 }\n  - { \
             run: b, retrys: 1 }\ntimeout: 5",
            &[
                (1, "kind: "),
                (2, "schedule: "),
                (3, "apx feed"),
                (5, "{{nope}}"),
                (6, "provider:name"),
                (7, "did you mean `post_commands`?"),
                (8, "{{date}} is not filled"),
                (9, "when: "),
                (9, "delay: "),
                (10, "did you mean `retries`?"),
                (11, "timeout: "),
            ],
        );
    }

    #[test]
    fn an_agents_fault_brings_no_others_with_it() {
        let start = "kind: super_agent\nschedule: manual\n";
        for (rest, line, words) in [
            (
                "spec:\n  runtime: claude\n  prompt: x\n  hosts: [a.example]",
                4,
                "claude",
            ),
            (
                "allowed_tools: [writ_file]\nspec: { prompt: x, write_paths: [a] }",
                4,
                "writ_file",
            ),
            (
                "spec: { prompt: x }\ntriggers:\n- after: 5x/..\n- file: x",
                5,
                "after",
            ),
        ] {
            assert_problems(&format!("{start}{rest}"), &[(line, words)]);
        }
    }

    #[test]
    fn a_handlers_command_with_options_is_told_their_places() {
        let source = "kind: shell\nschedule: manual\nspec: { command: { run: x, retries: 2 } }";
        assert_problems(source, &[(3, "make it a pre or post command")]);
    }

    #[test]
    fn a_fault_at_the_top_hides_none_below_and_a_misspelt_kind_adds_none() {
        assert_problems(
            "kind: super-agnt\nschedule: sometimes\nallowed_tools: [read_file]\nspec: { prompt: \
             a }\n\
             verify: { run: a, when: ok }",
            &[
                (1, "super_agent"),
                (2, "sometimes"),
                (5, "only in post_commands"),
            ],
        );
    }

    #[test]
    fn two_missing_ids_do_not_clash() {
        assert_problems(
            "kind: super_agent\nschedule: manual\nspec:\n  stages:\n  - prompt: a\n  - prompt: b",
            &[(5, "`id` is missing"), (6, "`id` is missing")],
        );
    }

    #[test]
    fn a_fault_brings_no_others_with_it() {
        let start = "kind: exec_agent\nschedule: manual\n";
        for (rest, line, words) in [
            ("spec: { promt: x }", 3, "`prompt`?"),
            ("spec: [x]", 3, "expected `key: value`"),
            ("timeout: 1m", 1, "`prompt` is missing"),
            (
                "spec: { prompt: '{{items}}' }\nitems: { from: ls, limit: 0 }",
                4,
                "limit",
            ),
            (
                "spec: { prompt: '{{items}}' }\nitems: { key: id }",
                4,
                "`from`",
            ),
            (
                "spec: { prompt: '{{item}}' }\nitems: { from: ls, run: eech }",
                4,
                "each",
            ),
            (
                "spec: { prompt: '{{items}}' }\nitems: apx feed x",
                4,
                "items: ",
            ),
            (
                "spec: { prompt: '{{changes}}' }\nskip_prompt_on: same",
                4,
                "same",
            ),
            ("spec: { prompt: x }\nfor_each: [[a]]", 4, "for_each"),
        ] {
            assert_problems(&format!("{start}{rest}"), &[(line, words)]);
        }
    }
}
