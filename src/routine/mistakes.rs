//! Refuses likely mistakes: things that apx could run, but that the author probably did not mean.
//!
//! These checks apply when a file is loaded. They skip the routine that is stored with a run, so
//! that a run in flight can finish even if a later release refuses more.

use super::template;
use crate::text::yaml::{Node, Parsed, Value};
use crate::text::{self, shell};

/// The keys whose value is a line of shell, a list of them, or a map around one.
const COMMAND_KEYS: &[&str] = &[
    "command",
    "confirm",
    "from",
    "notify",
    "on_failure",
    "on_recovery",
    "post_commands",
    "pre_commands",
    "run",
    "setup",
    "show",
    "verify",
];
/// The keys under which users choose the names, so that a key `run` there is not a command.
const DATA_KEYS: &[&str] = &["env", "for_each", "output_schema", "parameters"];

/// Keywords of Go templates, as in `gh --template` and `docker --format`. In braces, they look like
/// placeholders but are not.
const GO_WORDS: &[&str] = &["end", "else", "break", "continue"];

pub(super) fn refuse_in_routine(root: &Node, has_default_shell: bool) -> Parsed<()> {
    for entry in root.entries()? {
        if entry.key == "for_each" {
            refuse_glob(&entry.node).map_err(|problem| problem.under("for_each"))?;
        }
    }
    refuse_in_commands(root, false, has_default_shell)
}

/// Checks every shell line under `node`. `is_command` is true if text at this node is a shell line.
pub(super) fn refuse_in_commands(
    node: &Node,
    is_command: bool,
    has_default_shell: bool,
) -> Parsed<()> {
    match &node.value {
        Value::Scalar {
            text, is_folded, ..
        } if is_command => match mistake_in(text, *is_folded, has_default_shell) {
            Some(mistake) => Err(node.problem(mistake)),
            None => Ok(()),
        },
        Value::List(items) => items
            .iter()
            .try_for_each(|item| refuse_in_commands(item, is_command, has_default_shell)),
        Value::Map(entries) => {
            for entry in entries
                .iter()
                .filter(|entry| !DATA_KEYS.contains(&&*entry.key))
            {
                let is_command = COMMAND_KEYS.contains(&&*entry.key);
                refuse_in_commands(&entry.node, is_command, has_default_shell)
                    .map_err(|problem| problem.under(&entry.key))?;
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn mistake_in(line: &str, is_folded: bool, has_default_shell: bool) -> Option<String> {
    if is_folded {
        return Some(
            "YAML joins these lines into one command; write `|` before them if they are several, \
             or `>` if they are one"
                .into(),
        );
    }
    if line.contains(['\x07', '\x08', '\x0b', '\x0c']) {
        return Some(
            "YAML reads `\\a`, `\\b`, `\\f` and `\\v` within double quotes as control characters; \
             put \
             this command in single quotes"
                .into(),
        );
    }
    if let Some(name) = template::names(line).find(|name| !GO_WORDS.contains(name)) {
        let instead = match template::variable_for(name) {
            None if name == "date" || name == "now" => {
                "use \"$(date +%F)\", or \"$APX_SCHEDULED_FOR\" for the slot's time".into()
            }

            Some(variable) => format!("use \"${variable}\""),
            None => {
                format!("use a variable, or for the braces themselves write '{{''{{{name}}}}}'")
            }
        };
        return Some(format!(
            "{{{{{name}}}}} is not filled in commands, where text would run as code; {instead}"
        ));
    }
    if has_default_shell && let Some(escape) = escape_in_echo(line) {
        return Some(format!(
            "`echo` prints `{escape}` as it is typed in bash, the default shell, and not in every \
             sh; write `echo -e` for what it stands for, or `echo -E` to keep it"
        ));
    }
    None
}

/// Finds a backslash escape in the arguments of an `echo` that has neither `-e` nor `-E`.
fn escape_in_echo(line: &str) -> Option<&'static str> {
    // Bash itself expands the escapes in $'…', so `echo` never sees them.
    if !line.contains('\\') || line.contains("$'") {
        return None;
    }
    for words in shell::calls_of("echo", line) {
        let is_flag =
            |word: &&String| word.starts_with('-') && word[1..].chars().all(|c| "neE".contains(c));
        if words
            .iter()
            .take_while(is_flag)
            .any(|flag| flag.contains(['e', 'E']))
        {
            continue;
        }
        for escape in ["\\n", "\\t", "\\r", "\\c", "\\0"] {
            let has_it = |word: &String| word.contains(escape) || reads_one(word, escape, line);
            if words.iter().any(has_it) {
                return Some(escape);
            }
        }
    }
    None
}

/// Whether the word reads a variable that the script sets to a text with this escape.
fn reads_one(word: &str, escape: &str, script: &str) -> bool {
    script.split(['\n', ';']).any(|statement| {
        let Some((before, value)) = statement.split_once('=') else {
            return false;
        };
        let name = before.split_whitespace().next_back().unwrap_or_default();
        let is_typed_text = value.contains(escape) && !value.contains("$(") && !value.contains('`');
        is_typed_text && !name.is_empty() && shell::reads_variable(word, name)
    })
}

/// Refuses a `for_each` value that looks like a glob, since values are not expanded. A user who
/// means the literal text can put it in a map.
fn refuse_glob(values: &Node) -> Parsed<()> {
    for node in values.items() {
        if let Value::Scalar { text, .. } = &node.value
            && text.contains('*')
            && !text.contains(char::is_whitespace)
            && !text.contains("://")
        {
            let glob = text::excerpt(text, 60);
            return Err(node.problem(format!(
                "`{glob}` would be one value, and not the files that it matches; write `items: {{ \
                 from: \"ls -d {glob}\", run: each }}`, or for the text itself `{{ value: \
                 \"{glob}\" }}`"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::routine::Routine;

    fn problem(yaml: &str) -> Option<(usize, String)> {
        let problem =
            Routine::parse(&format!("kind: heartbeat\nschedule: manual\n{yaml}")).err()?;
        Some((problem.line, problem.message))
    }

    #[test]
    fn a_mistake_is_refused_with_its_line_and_what_to_write() {
        for (yaml, line, advice) in [
            (
                "post_commands:\n- rm -f old.log\n  cat report",
                4,
                "write `|`",
            ),
            (
                "post_commands:\n- 'rm -f old.log\n  cat report'",
                4,
                "write `|`",
            ),
            ("approval:\n  show: cat\n    draft", 4, "or `>`"),
            ("items:\n  from: ls\n    inbox", 4, "write `|`"),
            (
                "post_commands:\n- run: x\n  confirm: a\n    b",
                5,
                "write `|`",
            ),
            (
                "for_each: [a]\npost_commands: echo {{item}}",
                4,
                "\"$APX_ITEM\"",
            ),
            (
                "on_failure: echo {{ pre_output }}",
                3,
                "\"$APX_PRE_OUTPUT\"",
            ),
            ("verify: echo {{output}}", 3, "\"$APX_LLM_OUTPUT\""),
            ("post_commands: sed s/{{title}}/x/", 3, "'{''{title}}'"),
            ("post_commands: echo \"a\\nb\"", 3, "`echo -e`"),
            (
                "post_commands: \"grep -v '\\bdraft' list\"",
                3,
                "single quotes",
            ),
            ("post_commands: m=\"a\\nb\"; echo \"$m\"", 3, "`echo -e`"),
            (
                "post_commands:\n- curl -s \\\n  https://example.org",
                4,
                "write `|`",
            ),
            ("for_each: inbox/*.txt", 3, "ls -d inbox/*.txt"),
            ("for_each:\n- a\n- '*.md'", 5, "run: each"),
        ] {
            let (at, message) = problem(yaml).unwrap_or_else(|| panic!("{yaml} is accepted"));
            assert!(
                at == line && message.contains(advice),
                "{yaml}: {at}: {message}"
            );
        }
    }

    #[test]
    fn what_only_looks_like_a_mistake_is_accepted() {
        for yaml in [
            "post_commands:\n- >\n  curl -s\n  https://example.org",
            "post_commands:\n- |\n  rm -f old.log\n  cat report",
            "post_commands:\n- \"curl -s \\\n  https://example.org\"",
            "post_commands: gh pr list --template '{{range .}}{{.title}}{{end}}'",
            "post_commands: sed 's/{''{title}}/x/'",
            "post_commands: echo -e \"a\\nb\"; echo -nE 'c\\n'; printf 'd\\n'",
            "post_commands: m=$(printf 'a\\nb'); f='%s\\n'; echo \"$m\"",
            "shell: sh\npost_commands: echo \"a\\nb\"",
            "description: two\n  lines\nenv: { run: '{{x}}' }",
            "for_each: ['2 * 3', { run: '*.md' }]",
        ] {
            assert_eq!(problem(yaml), None, "{yaml}");
        }
    }
}
