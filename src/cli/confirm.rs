//! Asks before a command that may repeat an effect.

use super::Context;
use crate::error::{At, Result, failed};
use crate::sys::term::hint;
use std::io::IsTerminal;

/// Asks for confirmation, and fails unless the answer is yes. With `--json` or without a terminal,
/// it succeeds without asking.
pub fn ask_to_go_on(context: &Context, id: &str) -> Result<()> {
    if context.json || !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return Ok(());
    }
    hint!("Go on all the same? [y/N]");
    let mut answer = String::new();
    std::io::stdin()
        .read_line(&mut answer)
        .at("read", "stdin")?;
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err(failed!("run {id} was left as it is")),
    }
}
