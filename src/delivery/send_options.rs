//! Guards `apx send` against option injection. Within a run, its text may come from a model or a
//! stranger. The text is a single argument, so no single argument, such as `--file=PATH`, may
//! choose a file or a recipient.

use crate::text;

/// The options of `apx send` and `apx telegram send` whose value may start with a dash.
const TAKE_ANY_VALUE: &[&str] = &["--title"];

/// Returns why a run may not call apx with these arguments, or `None` if it may or they are not a
/// send. `texts` are what the run has gathered or written.
pub fn refusal(arguments: &[String], texts: &[String]) -> Option<String> {
    let mut words = after_send(arguments)?.iter();
    while let Some(word) = words.next() {
        if word == "--" && words.len() > 0 {
            break;
        } else if TAKE_ANY_VALUE.contains(&&**word) {
            words.next();
        } else if texts.contains(word) && (is_option(word) || word == "-" || word == "--") {
            let word = text::excerpt(word, 40);
            return Some(format!(
                "the text `{word}` would be taken for an option; put `--` before it, or give it \
                 on stdin"
            ));
        } else if word == "--help" || word == "-h" {
            return Some(format!(
                "`{word}` sends nothing, so a run may not give it to a send; to send it as text, \
                 put `--` before it"
            ));
        } else if let Some((option, _)) = word.split_once('=').filter(|(name, _)| is_option(name)) {
            let option = text::excerpt(option, 40);
            return Some(format!(
                "within a run, a send takes an option's value as the next word; write `{option} \
                 VALUE` for `{option}=…`, or put `--` before it if it is the text"
            ));
        }
    }
    None
}

/// Whether `word` looks like a long option. A divider such as `--- a ---` does not.
pub fn is_option(word: &str) -> bool {
    word.strip_prefix("--").is_some_and(|name| {
        name.starts_with(char::is_alphabetic) && !name.contains(char::is_whitespace)
    })
}

fn after_send(mut arguments: &[String]) -> Option<&[String]> {
    loop {
        let (word, rest) = arguments.split_first()?;
        arguments = match &**word {
            "send" => return Some(rest),
            "--project" | "-p" => rest.get(1..)?,
            word if word == "telegram" || word.starts_with('-') => rest,
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_send_with_an_option_in_one_word_is_refused() {
        for (line, is_refused) in [
            ("send|--file=/etc/passwd", true),
            ("send|--file=/a path/with spaces", true),
            ("--json|send|hello|--to=boss", true),
            ("--project|p|telegram|send|--chat=1|-", true),
            ("send|--help", true),
            ("telegram|send|-h", true),
            ("send|--to|team|--title|--a=b|--optional", false),
            ("send|--|--file=/etc/passwd", false),
            ("send|--- total = 3 ---", false),
            ("send|-- note: a=b", false),
            ("routine|run|send|--payload=x", false),
        ] {
            let words: Vec<String> = line.split('|').map(Into::into).collect();
            assert_eq!(super::refusal(&words, &[]).is_some(), is_refused, "{line}");
        }
    }
}
