//! Keeps a run's outputs from being parsed as options of `apx send`.

use crate::delivery::send_options;
use crate::runner;
use crate::store::legacy;
use std::ffi::OsString;

/// Within a run, rewrites a send that `send_options` refuses into `apx send --refuse WHY`, which
/// only fails. This must precede parsing, or clap would already have obeyed an option such as
/// `--help`.
pub fn guard(arguments: Vec<OsString>) -> Vec<OsString> {
    if !runner::is_within_a_step() || legacy::is_within_an_old_run() {
        return arguments;
    }
    let words = arguments.iter().skip(1);
    let words: Vec<String> = words.map(|word| word.to_string_lossy().into()).collect();
    // A variable holds a run's output if a variable of the same name plus `_FILE` exists.
    let is_output = |name: &str| std::env::var_os(format!("{name}_FILE")).is_some();
    let texts: Vec<String> = std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(is_output))
        .filter_map(|(_, text)| text.into_string().ok())
        .collect();
    match send_options::refusal(&words, &texts) {
        Some(why) => ["apx", "send", "--refuse", &why].map(Into::into).into(),
        None => arguments,
    }
}
