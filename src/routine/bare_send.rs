//! Recognises a bare send, the only command that apx may repeat on the evidence of its text alone.
//!
//! A bare send has no effect but its messages, and the outbox keeps those from going twice. It is
//! recognised by an allowlist of syntax. Anything else makes the line an ordinary command, which
//! only a person may decide to repeat.

const SENDERS: &[&[&str]] = &[&["apx", "send"], &["apx", "telegram", "send"]];
/// The characters, besides letters and digits, that no shell treats specially outside quotes.
const PLAIN: &str = "-_./:,@+=";

pub fn is_bare_send(line: &str) -> bool {
    let Some(arguments) = arguments(line) else {
        return false;
    };
    match arguments.iter().position(|word| *word == "<") {
        None => true,
        Some(at) => arguments.get(at + 1).is_some() && !arguments[at + 1..].contains(&"<"),
    }
}

/// Returns the words after `apx send` or `apx telegram send`, if the line uses only allowed syntax.
fn arguments(line: &str) -> Option<Vec<&str>> {
    let line = Some(line.trim()).filter(|line| line.starts_with("apx"))?;
    let mut words = words(line)?;
    let sender = SENDERS.iter().find(|sender| words.starts_with(sender))?;
    Some(words.split_off(sender.len()))
}

/// Splits the line into words as they are typed, with `<` as a word of its own. Returns `None` if
/// the line holds anything but plain characters, quoted text and plain variables.
fn words(mut line: &str) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    while !line.is_empty() {
        let rest = line.strip_prefix('<').or_else(|| after_word(line))?;
        words.push(&line[..line.len() - rest.len()]);
        line = rest.trim_start_matches([' ', '\t']);
    }
    Some(words)
}

fn after_word(mut text: &str) -> Option<&str> {
    while !text.is_empty() && !text.starts_with([' ', '\t', '<']) {
        let mut chars = text.chars();
        text = match chars.next()? {
            '\'' => chars.as_str().split_once('\'')?.1,
            '"' => after_double_quotes(chars.as_str())?,
            '$' => after_variable(chars.as_str())?,
            c if c.is_alphanumeric() || PLAIN.contains(c) => chars.as_str(),
            _ => return None,
        };
    }
    Some(text)
}

fn after_double_quotes(mut text: &str) -> Option<&str> {
    loop {
        let (special, rest) = text[text.find(['"', '$', '`', '\\'])?..].split_at(1);
        text = match special {
            "\"" => return Some(rest),
            "$" => after_variable(rest)?,
            _ => return None,
        };
    }
}

/// Skips the `NAME` or `{NAME}` after a `$`. Refuses a variable that the shell generates, such as
/// `RANDOM`, since each attempt would then send a different message.
fn after_variable(text: &str) -> Option<&str> {
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}')?,
        None => text.split_at(
            text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .unwrap_or(text.len()),
        ),
    };
    let is_made_up = ["RANDOM", "SRANDOM", "SECONDS", "PPID", "BASHPID"].contains(&name)
        || name.starts_with("EPOCH");
    // zsh reads `$NAME[…]` as a subscript, which may run code.
    (crate::text::is_variable_name(name) && !is_made_up && !rest.starts_with('[')).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::is_bare_send;

    #[test]
    fn a_line_that_only_sends_is_bare() {
        for line in [
            "apx telegram send -",
            "apx telegram send \"$APX_LLM_OUTPUT\"\n",
            "apx  telegram send --chat -100 \"New: ${APX_STEP_PUBLISH}; (see it) 🙂\"",
            "apx telegram send 'it costs $(5) `or` so'",
            "apx telegram send --format markdown - < \"$APX_RUN_DIR/report.md\"",
            "apx telegram send - <report.md",
        ] {
            assert!(is_bare_send(line), "{line}");
        }
    }

    #[test]
    fn a_line_that_could_do_anything_else_is_not() {
        for line in [
            "apx telegram send - < <(sh publish.sh)",
            "apx telegram send =(sh publish.sh)",
            "apx telegram send \"$(sh publish.sh)\"",
            "apx telegram send \"`sh publish.sh`\"",
            "apx telegram send \"${x:=$(sh publish.sh)}\"",
            "apx telegram send \"${x@P}\"",
            "apx telegram send \"$RANDOM\"",
            "apx telegram send - << END\nhi\nEND",
            "apx telegram send - <> log",
            "apx telegram send hi >> log",
            "apx telegram send hi; sh publish.sh",
            "apx telegram send hi\nsh publish.sh",
            "apx telegram send hi & sh publish.sh",
            "apx telegram send *(e:publish:)",
            "apx telegram send \"open",
            "sh publish.sh | apx telegram send -",
            "PATH=. apx telegram send hi",
            "./apx telegram send hi",
            "apx telegram sendall",
        ] {
            assert!(!is_bare_send(line), "{line}");
        }
    }
}
