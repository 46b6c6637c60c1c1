//! The guide, completions, manual pages and the schema.

use super::{Cli, Code, Context};
use crate::error::{At, Result};
use crate::sys::term;
use clap::CommandFactory;
use std::path::Path;

const GUIDE: &str = include_str!("../../docs/guide.md");

pub fn guide(context: &Context) -> Result<Code> {
    context.report(serde_json::json!({ "text": GUIDE }), || {
        term::write(GUIDE.as_bytes());
    })
}

pub fn completions(shell: clap_complete::Shell) -> Result<Code> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "apx", &mut script);
    term::write(&script);
    Ok(0)
}

pub fn man(dir: Option<&Path>) -> Result<Code> {
    let command = Cli::command().disable_help_subcommand(true);
    if let Some(dir) = dir {
        crate::ops::man_pages::write_pages(command, dir)?;
        return Ok(0);
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(command)
        .render(&mut page)
        .at("write", "the manual page")?;
    term::write(&page);
    Ok(0)
}

pub fn schema() -> Result<Code> {
    term::json(&crate::routine::schema());
    Ok(0)
}

/// Runs the hidden `check-schema` command. apx starts it as a child process, so that a costly JSON
/// Schema check can be killed. On a mismatch, it prints what is wrong and exits 1.
pub fn check_schema(file: Option<&Path>) -> Result<Code> {
    let mismatch = crate::sys::process::validate::check_in_this_process(file)?;
    term::write(mismatch.as_deref().unwrap_or_default().as_bytes());
    Ok(mismatch.is_some().into())
}
