//! Suggests the right command after a common wrong guess, such as `apx list`.

use crate::text::{printable, shell_quote};
use clap::error::{ContextKind, ErrorKind};
use std::ffi::OsString;

const ROUTINE_VERBS: &[&str] = &[
    "add", "new", "list", "ls", "check", "edit", "enable", "disable", "history", "next", "remove",
];

pub fn tip(error: &clap::Error, arguments: &[OsString]) -> Option<String> {
    let word = match error.kind() {
        ErrorKind::InvalidSubcommand => error.get(ContextKind::InvalidSubcommand)?,
        ErrorKind::ValueValidation => error.get(ContextKind::InvalidValue)?,
        _ => return None,
    }
    .to_string();
    let before: Vec<_> = arguments
        .iter()
        .skip(1)
        .map_while(|argument| argument.to_str().filter(|argument| *argument != word))
        .collect();
    let word = shell_quote(&printable(&word));
    Some(match before[..] {
        [] if ROUTINE_VERBS.contains(&&*word) => format!("for routines, use `apx routine {word}`"),
        [] if ["start", "stop", "restart"].contains(&&*word) => format!("use `apx daemon {word}`"),
        ["run"] => format!("to run a routine now, use `apx routine run {word}`"),
        ["run", "retry" | "resolve" | "cancel" | "approve" | "reject"] => {
            format!("this takes a run's number, which `apx routine history {word}` shows")
        }
        _ => return None,
    })
}
