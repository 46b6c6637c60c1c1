//! Decides which commands an agent or a step of a dry run may call. A command that is not listed as
//! read-only is refused to an agent. In a dry run it is only previewed.

use super::{Code, Context};
use crate::error::{Result, failed};
use crate::steps::dry::DryRunCall;
use crate::sys::process::AGENT_MARK;
use crate::sys::term::hint;
use clap::ArgMatches;
use serde_json::json;

const READ_ONLY_COMMANDS: &[&str] = &[
    "audit head",
    "audit verify",
    "calendar",
    "channel list",
    "check-schema",
    "cluster status",
    "completions",
    "daemon logs",
    "daemon service-status",
    "daemon status",
    "doctor",
    "feed",
    "guide",
    "log",
    "mail",
    "man",
    "page",
    "project list",
    "routine check",
    "routine get",
    "routine history",
    "routine list",
    "routine memory path",
    "routine memory show",
    "routine next",
    "run diff",
    "run list",
    "run logs",
    "run show",
    "schema",
    "sent",
    "sessions",
    "status",
    "usage",
];
/// Commands that show the record. They work even with a broken config.yaml, since a person needs
/// them most when something is wrong.
const VIEWS: &[&str] = &[
    "board",
    "routine history",
    "run list",
    "run show",
    "sent",
    "status",
];
/// Commands that handle a dry run themselves: they check their text, and then only preview it.
const KNOW_DRY_RUNS: &[&str] = &["send", "telegram send"];
/// Commands that print a run's output, which the step that called them may need.
const GIVE_OUTPUT: &[&str] = &[
    "routine run",
    "run approve",
    "run release",
    "run resolve",
    "run retry",
];

#[derive(PartialEq)]
pub enum Access {
    Allowed,
    Previewed,
}

/// Returns the command's canonical name, such as `routine run`, whichever aliases were typed.
pub fn name_of(matches: &ArgMatches) -> String {
    let levels = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    levels.map(|(word, _)| word).collect::<Vec<_>>().join(" ")
}

pub fn is_a_view(command: &str) -> bool {
    VIEWS.contains(&command)
}

/// Whether a step of a dry run has started this process.
pub fn in_dry_run() -> bool {
    std::env::var_os("APX_DRY_RUN").is_some_and(|dry| dry == "1")
}

pub fn decide(command: &str) -> Result<Access> {
    if READ_ONLY_COMMANDS.contains(&command) {
        Ok(Access::Allowed)
    } else if std::env::var_os(AGENT_MARK).is_some() {
        Err(failed!(
            "refused: an agent's step cannot send, approve, or change routines or runs; deliver \
             with a post command"
        ))
    } else if in_dry_run() && !KNOW_DRY_RUNS.contains(&command) {
        Ok(Access::Previewed)
    } else {
        Ok(Access::Allowed)
    }
}

pub fn preview(context: &Context, command: &str) -> Result<Code> {
    DryRunCall {
        command: format!("apx {command}"),
        gives_output: GIVE_OUTPUT.contains(&command),
        ..DryRunCall::default()
    }
    .report();
    let why = "this is a dry run";
    context.report(json!({ "held": true, "reason": why }), || {
        hint!("nothing was done: {why}")
    })
}
