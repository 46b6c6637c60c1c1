//! What to write in place of a key that routines do not have.

use super::{Kind, keys};
use crate::text::yaml::{Key, YamlProblem, YamlProblemKind};

/// Keys that people expect, often from other schedulers, and the lines that do that here.
const MEANT: &[(&[&str], &[&str])] = &[
    (
        &[
            "feeds", "feed", "rss", "source", "sources", "dedupe", "only_new",
        ],
        &["items: { from: \"apx feed https://example.org/feed.xml\", key: id }"],
    ),
    (
        &["steps", "jobs", "tasks", "commands", "pipeline"],
        &[
            "pre_commands: [./gather.sh]",
            "spec: { command: ./work.sh }",
            "post_commands: [apx send]",
        ],
    ),
    (
        &["run", "script", "exec"],
        &["kind: shell", "spec: { command: ./work.sh }"],
    ),
    (
        &["matrix", "strategy", "loop", "with_items", "each"],
        &["for_each: [acme, globex]"],
    ),
    (
        &["watch", "on_file", "file", "files", "glob"],
        &["triggers: [{ file: \"inbox/*.md\" }]"],
    ),
    (
        &["webhook", "on_webhook"],
        &["triggers: [{ webhook: { secret: HOOK_SECRET } }]"],
    ),
    (
        &["after", "needs", "depends_on"],
        &["triggers: [{ after: other-routine }]"],
    ),
    (
        &["worktree", "checkout", "branch", "isolation"],
        &[
            "kind: super_agent",
            "spec: { prompt: Mend the tests., workspace: true }",
        ],
    ),
    (
        &[
            "only_if_changed",
            "if_changed",
            "on_change",
            "skip_if_unchanged",
        ],
        &["pre_commands: [./gather.sh]", "skip_prompt_on: unchanged"],
    ),
    (
        &["if", "when", "condition", "only_if", "skip_if"],
        &["pre_commands: [\"test -s inbox.txt || echo APX_SKIP\"]"],
    ),
    (
        &["url", "page", "fetch"],
        &["pre_commands: [apx page https://example.org]"],
    ),
    (
        &["cron", "every", "interval", "at", "on", "time"],
        &["schedule: weekdays at 9am"],
    ),
    (
        &[
            "send",
            "notify",
            "deliver",
            "deliver_to",
            "to",
            "channel",
            "output",
            "email",
        ],
        &["post_commands: [apx send --to CHANNEL]"],
    ),
    (
        &["retry", "retries"],
        &["pre_commands: [{ run: ./gather.sh, retries: 3 }]"],
    ),
    (
        &["between", "quiet_hours"],
        &["post_commands: [{ run: apx send, between: \"08:00-22:00\" }]"],
    ),
    (
        &["on_error", "alert", "alerts"],
        &["on_failure: [apx send --to CHANNEL]"],
    ),
    (&["confirm", "review", "draft"], &["approval: true"]),
    (&["check", "checks", "validate"], &["verify: [./check.sh]"]),
    (&["type"], &["kind: shell"]),
    (&["tz", "zone"], &["timezone: Europe/Madrid"]),
    (&["dir", "workdir", "working_directory"], &["cwd: ~/notes"]),
];

const KINDS: [Kind; 5] = [
    Kind::Shell,
    Kind::ExecAgent,
    Kind::SuperAgent,
    Kind::Heartbeat,
    Kind::Telegram,
];

fn has(tables: &[&[Key]], name: &str) -> bool {
    tables.iter().copied().flatten().any(|key| key.name == name)
}

/// Returns the kind whose `spec` has the most of these keys.
pub(super) fn likeliest_kind(names: &[&str]) -> Kind {
    let unknown = |kind: &Kind| {
        let is_unknown = |name: &&&str| !has(keys::of_spec(*kind), name);
        names.iter().filter(is_unknown).count()
    };
    KINDS.into_iter().min_by_key(unknown).unwrap_or(Kind::Shell)
}

/// Rewords the problem of an unknown key at the top of a routine or in its `spec`.
pub(super) fn explain(mut problem: YamlProblem) -> YamlProblem {
    let YamlProblemKind::UnknownKey { meant } = problem.kind else {
        return problem;
    };
    let (prefix, key, advice) = match &problem.path[..] {
        [key] => ("", key, at_the_top(key)),
        [spec, key] if spec == "spec" => ("spec: ", key, in_spec(key)),
        _ => return problem,
    };
    let advice = match advice.or_else(|| lines_meant_by(key)) {
        Some(advice) => advice,
        None if meant.is_some() || key.contains('\u{a0}') => return problem,
        None => "`apx guide` shows the keys".into(),
    };
    let key = crate::text::excerpt(key, 60);
    problem.message = format!("{prefix}unknown key `{key}`; {advice}");
    problem.kind = YamlProblemKind::UnknownKey { meant: None };
    problem
}

fn at_the_top(key: &str) -> Option<String> {
    if key == "name" {
        Some("a routine is named by its file, so remove it".into())
    } else if key != "channel" && has(keys::of_spec(likeliest_kind(&[key])), key) {
        Some("it belongs under `spec:`, indented".into())
    } else {
        None
    }
}

fn in_spec(key: &str) -> Option<String> {
    let kind = likeliest_kind(&[key]);
    if has(&[keys::ROUTINE], key) {
        Some("it belongs at the top of the file, not indented".into())
    } else if key != "channel" && has(keys::of_spec(kind), key) {
        Some(format!("it needs `kind: {kind}`"))
    } else {
        None
    }
}

fn lines_meant_by(key: &str) -> Option<String> {
    let key = key.to_lowercase().replace('-', "_");
    let (_, lines) = MEANT.iter().find(|(keys, _)| keys.contains(&&*key))?;
    Some(format!("write `{}`", lines.join("` and `")))
}

#[cfg(test)]
mod tests {
    use super::MEANT;
    use crate::routine::Routine;

    #[test]
    fn every_suggestion_loads() {
        for (keys, lines) in MEANT {
            let mut source = lines.join("\n");
            for line in ["kind: shell", "schedule: manual", "spec: { command: x }"] {
                let key = line.split(' ').next().unwrap();
                if !lines.iter().any(|own| own.starts_with(key)) {
                    source += &format!("\n{line}");
                }
            }
            assert!(Routine::parse(&source).is_ok(), "{source}");
            for key in *keys {
                let problem = Routine::parse(&format!("kind: heartbeat\n{key}: x")).unwrap_err();
                assert!(problem.message.contains(lines[0]), "{}", problem.message);
            }
        }
    }

    #[test]
    fn a_key_in_the_wrong_place_is_told_its_own() {
        for (yaml, advice) in [
            ("workspace: true", "it belongs under `spec:`"),
            ("spec: { timeout: 1m }", "it belongs at the top"),
            ("spec: { prompt: x }", "it needs `kind: exec_agent`"),
            ("spec: { runtime: codex }", "it needs `kind: super_agent`"),
            ("spec: { worktree: true }", "workspace: true"),
            ("post_comands: x", "did you mean `post_commands`?"),
            ("zzz: x", "`apx guide` shows the keys"),
        ] {
            let source = format!("kind: heartbeat\nschedule: manual\n{yaml}");
            let message = Routine::parse(&source).unwrap_err().message;
            assert!(message.contains(advice), "{yaml}: {message}");
        }
    }
}
