//! `NAME=value` lines as dotenv readers take them, with no escapes and no expansion.

/// One assignment, which a quoted value may spread over several lines.
pub struct DotenvEntry<'a> {
    pub line: usize,
    /// The entry's text as it is in the file, with its line break.
    pub source: &'a str,
    /// The variable's name. It is empty for a comment or a blank line, and the first word of a bad
    /// line.
    pub name: &'a str,
    /// The value, without its quotes. For a bad line, it is whatever follows the name.
    pub value: &'a str,
    /// What is wrong with the line. The message never quotes the line, which may hold a secret.
    pub problem: Option<&'static str>,
}

pub fn entries(mut text: &str) -> Vec<DotenvEntry<'_>> {
    let mut entries = Vec::new();
    let mut line = 1;
    while !text.is_empty() {
        let entry = DotenvEntry {
            line,
            ..first_entry(text)
        };
        line += entry.source.matches('\n').count();
        text = &text[entry.source.len()..];
        entries.push(entry);
    }
    entries
}

/// Formats an assignment that `entries` reads back as this value. Returns `None` if no quoting
/// works.
pub fn assignment(name: &str, value: &str) -> Option<String> {
    let is_plain = !value.contains(|c: char| c.is_whitespace() || "\"'#$".contains(c));
    let quotes = if is_plain { ["", "'"] } else { ["'", "\""] };
    let reads_back = |source: &String| match &entries(source)[..] {
        [only] => only.value == value && only.problem.is_none(),
        _ => false,
    };
    quotes
        .iter()
        .map(|quote| format!("{name}={quote}{value}{quote}\n"))
        .find(reads_back)
}

fn first_line(text: &str) -> &str {
    text.split_inclusive('\n').next().unwrap_or_default()
}

fn first_entry(text: &str) -> DotenvEntry<'_> {
    let mut entry = DotenvEntry {
        line: 0,
        source: first_line(text),
        name: "",
        value: "",
        problem: None,
    };
    let line = entry.source.trim_start();
    if line.is_empty() || line.starts_with('#') {
        return entry;
    }
    let line = line
        .strip_prefix("export")
        .filter(|rest| rest.starts_with([' ', '\t']))
        .unwrap_or(line)
        .trim_start();
    let (name, rest) = line.split_at(
        line.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(line.len()),
    );
    entry.name = name;
    entry.value = rest.trim_matches(|c: char| c.is_whitespace() || "=:\"'".contains(c));
    let value = if super::is_variable_name(name) {
        rest.trim_start().strip_prefix('=')
    } else {
        None
    };
    let Some(value) = value else {
        entry.problem = Some(if line.contains('=') {
            "a name is letters, digits and `_`; write NAME=value"
        } else {
            "this line has no `=`; write NAME=value"
        });
        return entry;
    };
    let Some(quote) = value
        .trim_start()
        .chars()
        .next()
        .filter(|c| matches!(c, '"' | '\''))
    else {
        let comment = [" #", "\t#"]
            .iter()
            .filter_map(|mark| value.find(mark))
            .min();
        entry.value = value[..comment.unwrap_or(value.len())].trim();
        return entry;
    };
    let inner = &value.trim_start()[1..];
    let start = entry.source.len() - inner.len();
    if let Some(value) = closed_on_its_line(inner.trim_end(), quote) {
        entry.value = value;
    } else if let Some((value, after)) = text[start..].split_once(quote)
        && is_only_comment(first_line(after))
    {
        entry.value = value;
        entry.source = &text[..text.len() - after.len() + first_line(after).len()];
    } else {
        entry.problem = Some("its quote is not closed, or text follows it");
    }
    entry
}

fn is_only_comment(rest: &str) -> bool {
    rest.trim().is_empty() || rest.trim_start().starts_with('#')
}

/// Returns a quoted value if its quote closes on the same line. A value may contain its own quote,
/// as in `'it's'`, and so may a comment, as in `"a" # the "b"`.
fn closed_on_its_line(inner: &str, quote: char) -> Option<&str> {
    let commented = inner
        .split_once(quote)
        .filter(|(_, rest)| is_only_comment(rest));
    let is_surely_comment = |(_, rest): &(&str, &str)| {
        rest.starts_with([' ', '\t'])
            && (rest.trim_start().starts_with("# ") || rest.matches(quote).count() % 2 == 0)
    };
    let before_comment = |(value, _)| value;
    commented
        .filter(is_surely_comment)
        .map(before_comment)
        .or(inner.strip_suffix(quote))
        .or(commented.map(before_comment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_their_authors_meant() {
        for (source, value) in [
            ("A=b", "b"),
            ("export A = b c  # note", "b c"),
            ("A=b\t# one # two", "b"),
            ("A=b#c", "b#c"),
            ("A= # unset", ""),
            ("A=\"b\" # the \"old\"", "b"),
            ("A='b'# note", "b"),
            ("A='it's'", "it's"),
            ("A='b'#c'", "b'#c"),
            ("A=\"$B\\n\"", "$B\\n"),
            ("A=\"one\nB=two\n\" # note", "one\nB=two\n"),
        ] {
            let text = format!("{source}\nZ=z\n");
            let read: Vec<_> = entries(&text)
                .iter()
                .map(|entry| (entry.name, entry.value, entry.problem))
                .collect();
            assert_eq!(read, [("A", value, None), ("Z", "z", None)], "{source}");
        }
    }

    #[test]
    fn a_bad_line_spoils_no_other() {
        for source in ["A=\"b", "A: b", "A b", "A-B=c", "A=\"b\" c"] {
            let text = format!("{source}\nZ=\"z\"");
            let [bad, good] = &entries(&text)[..] else {
                panic!("{source}")
            };
            assert_eq!(
                (bad.name, bad.problem.is_some(), good.value, good.line),
                ("A", true, "z", 2)
            );
        }
    }
}
