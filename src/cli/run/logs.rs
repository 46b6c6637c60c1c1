//! `run logs`: what each step printed.

use crate::cli::{Code, Context, foreground};
use crate::error::{At, Result};
use crate::pipeline::{RunId, StepStatus};
use crate::report::StepView;
use crate::store::{Reader, Stream};
use crate::sys::term::{Tint, say};
use crate::sys::{clock, term};
use crate::text::time::MILLISECOND;
use crate::text::{self};
use serde_json::{Value, json};
use std::io::Read;

/// The most bytes of each stream that `--json` includes.
const MAX_IN_JSON: u64 = 4 << 20;
const STREAMS: [Stream; 2] = [Stream::Output, Stream::Log];

/// How much has been printed so far, so that `--follow` repeats nothing.
#[derive(Default)]
struct Printed {
    /// The number of steps that are fully printed.
    steps: usize,
    /// The bytes printed of each stream of the current step. `None` until its heading is printed.
    bytes: Option<[u64; 2]>,
}

pub async fn run(context: &Context, id: RunId, follow: bool) -> Result<Code> {
    let mut printed = Printed::default();
    loop {
        let db = context.swept_store().await?.read();
        let goes_on = db.run(id)?.status().is_active() && follow;
        let steps = StepView::all(&db.journal(id)?);
        if !context.json {
            printed.go_on(db, id, &steps)?;
        } else if !goes_on {
            let steps = steps.iter().map(|step| step_json(db, id, step));
            term::json(&steps.collect::<Result<Vec<_>>>()?);
        }
        if !goes_on || !term::is_read() {
            return Ok(0);
        }
        clock::sleep(MILLISECOND * 200).await;
    }
}

fn step_json(db: &Reader, run: RunId, step: &StepView) -> Result<Value> {
    let text = |stream| match step.stream(stream) {
        Some(blob) => db.stored(run, step.seq, stream, blob).text(MAX_IN_JSON),
        None => Ok(String::new()),
    };
    let mut blobs = step.output.iter().chain(&step.log);
    Ok(json!({
        "id": step.id,
        "phase": step.phase,
        "status": step.status,
        "stdout": text(Stream::Output)?,
        "stderr": text(Stream::Log)?,
        "truncated": blobs.any(|blob| blob.len > MAX_IN_JSON),
    }))
}

impl Printed {
    fn go_on(&mut self, db: &Reader, run: RunId, steps: &[StepView]) -> Result<()> {
        for step in steps.iter().skip(self.steps) {
            let bytes = self.bytes.get_or_insert_with(|| {
                print_heading(step);
                [0; 2]
            });
            for (stream, shown) in STREAMS.into_iter().zip(bytes) {
                *shown += print_rest(db, run, step, stream, *shown)?;
            }
            if step.status == StepStatus::Running {
                break;
            }
            if let Some(failure) = &step.failure {
                let line = format!("{}: {}", step.status, text::printable(failure));
                say!("{}", Tint::Bad.on(&line));
            }
            self.steps += 1;
            self.bytes = None;
        }
        Ok(())
    }
}

fn print_heading(step: &StepView) {
    let command = text::excerpt(step.command.as_deref().unwrap_or_default(), 100);
    let heading = format!("── {} {command}", step.id);
    say!("{}", Tint::Bold.on(heading.trim_end()));
}

/// Prints a stream from byte `from` on, and returns the number of bytes printed.
fn print_rest(db: &Reader, run: RunId, step: &StepView, stream: Stream, from: u64) -> Result<u64> {
    let path = db.blob_path(run, step.seq, stream);
    let stored = step
        .stream(stream)
        .map(|blob| db.stored(run, step.seq, stream, blob));
    // A step that is running or was cut off has no recorded output, so its file is read directly.
    let mut reader = match (&stored, std::fs::File::open(&path)) {
        (Some(stored), _) => stored.open()?,
        (None, Ok(file)) => Box::new(file),
        (None, Err(_)) => return Ok(0),
    };
    std::io::copy(&mut reader.by_ref().take(from), &mut std::io::sink()).at("read", path)?;
    Ok(foreground::print_stream(reader))
}
