//! Validates JSON against a schema at a bounded cost.
//!
//! A recursive schema can take time and memory that grow exponentially with a value's depth, and
//! the value comes from a model. So only a small value under a schema without references is checked
//! in this process. Any other is checked in a child process, which can be killed.

use super::{Exit, ProcessScope};
use crate::error::{At, Result, invalid};
use crate::sys::clock;
use crate::text::json_schema::{self, Validator};
use crate::text::time;
use jiff::SignedDuration;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;
use std::io::{BufRead, Read};
use std::path::Path;
use std::process::Command;

const MAX_TIME: SignedDuration = SignedDuration::from_secs(5);
const MAX_MEMORY: u64 = 2 << 30;

pub enum Json<'a> {
    Text(&'a str),
    File(&'a Path),
}

/// Returns the value's violations of the schema, one per line, or `None` if it matches.
pub async fn mismatch(
    schema: &Value,
    json: Json<'_>,
    apx: &Path,
    scope: &ProcessScope,
) -> Result<Option<String>> {
    let mut command = Command::new(apx);
    command
        .arg("check-schema")
        .env_clear()
        .env("APX_HOME", "/nonexistent");
    let mut input = format!("{schema}\n");
    match json {
        Json::Text(text)
            if text.len() <= json_schema::SMALL && !json_schema::has_references(schema) =>
        {
            return check(schema, text);
        }
        Json::Text(text) => input += text,
        Json::File(path) => drop(command.arg(path)),
    }
    let output = scope.scratch_sink();
    let child = scope
        .try_spawn(
            command,
            scope.input(input.as_bytes())?,
            &scope.scratch_sink(),
        )
        .at("run", apx)?;
    let exit = clock::timeout(MAX_TIME, child.wait(&output)).await;
    let (said, _) = output.take(16 << 10);
    Ok(match exit {
        Some(Exit::Code(0)) => None,
        Some(Exit::Code(1)) if !said.is_empty() => Some(said.trim_end().into()),
        _ => Some(format!(
            "could not be checked within {} and 2 GiB; the value is too large or too deeply nested",
            time::span(MAX_TIME)
        )),
    })
}

fn check(schema: &Value, text: &str) -> Result<Option<String>> {
    let validator = Validator::new(schema).map_err(|problem| invalid!("{problem}"))?;
    Ok(match serde_json::from_str(text) {
        Ok(value) => validator.mismatch(&value, text.len()),
        Err(error) => Some(format!("the draft is not JSON: {error}")),
    })
}

/// The child process's side of `mismatch`. The schema is the first line of stdin. The value is in
/// `file`, or else it is the rest of stdin.
pub fn check_in_this_process(file: Option<&Path>) -> Result<Option<String>> {
    let seconds = MAX_TIME.as_secs() as u64 + 1;
    for (resource, limit) in [
        (Resource::As, MAX_MEMORY),
        (Resource::Cpu, seconds),
        (Resource::Core, 0),
    ] {
        let _ = setrlimit(
            resource,
            Rlimit {
                current: Some(limit),
                maximum: Some(limit),
            },
        );
    }
    let mut stdin = std::io::stdin().lock();
    let mut schema = String::new();
    stdin.read_line(&mut schema).at("read", "stdin")?;
    let schema = serde_json::from_str(&schema).map_err(|error| invalid!("{error}"))?;
    let mut bytes = Vec::new();
    match file {
        Some(file) => bytes = std::fs::read(file).at("read", file)?,
        None => drop(stdin.read_to_end(&mut bytes).at("read", "stdin")?),
    }
    check(&schema, &String::from_utf8_lossy(&bytes))
}
