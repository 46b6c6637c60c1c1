//! `run diff` and `run apply`.

use std::io::IsTerminal;

use serde_json::json;

use crate::cli::{Code, Context, foreground};
use crate::error::{Result, failed};
use crate::ops;
use crate::pipeline::RunId;
use crate::report::RunDiff;
use crate::steps::workspace::read_patch;
use crate::sys::term::{self, hint, say};
use crate::text;

pub fn diff(context: &Context, id: RunId) -> Result<Code> {
    let db = context.store()?.read();
    let diff = RunDiff::of(db, id, &db.record(id)?.journal).ok_or_else(|| {
        failed!("run {id} has no diff; one is recorded when an agent has worked in a workspace")
    })?;
    let patch = read_patch(&diff.patch)?;
    if context.json {
        let mut value = diff.json();
        value["diff"] = String::from_utf8_lossy(&patch).into();
        term::json(&value);
    } else if patch.is_empty() {
        hint!("run {id} changed nothing");
    } else if std::io::stdout().is_terminal() {
        foreground::print_stream(diff.patch.open()?);
    } else {
        term::write(&patch);
    }
    Ok(0)
}

pub fn apply(context: &Context, id: RunId) -> Result<Code> {
    let applied = ops::apply::apply(
        &context.home,
        context.store()?.read(),
        &context.settings()?,
        id,
    )?;
    let value =
        json!({ "id": id.to_string(), "applied": !applied.was_there, "files": applied.files });
    context.report(value, || match applied.files.len() {
        0 => say!("run {id} changed nothing"),
        _ if applied.was_there => say!("the project already has the change of run {id}"),
        count => say!(
            "changed {} in the project; nothing is staged or committed",
            text::count(count, "file")
        ),
    })
}
