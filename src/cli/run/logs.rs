use crate::cli::{Code, Context, foreground};
use crate::error::{At, Result};
use crate::pipeline::StepStatus;
use crate::store::{RunId, Stream};
use crate::sys::term::{Tint, say};
use crate::sys::{clock, term};
use crate::text;
use serde_json::json;
use std::io::Read;

/// With `--json`, of each stream.
const MAX_IN_JSON: u64 = 4 << 20;

pub async fn run(context: &Context, id: RunId, follow: bool) -> Result<Code> {
    // The step being printed, whether its heading is out, and how much of each of its streams is.
    let (mut index, mut headed, mut shown) = (0, false, [0, 0]);
    loop {
        let db = context.swept_store().await?.read();
        let (goes_on, steps) = (
            follow && db.run(id)?.status.is_active(),
            db.run(id).and_then(|_| db.steps(id))?,
        );
        if context.json && !goes_on {
            let step = |step: &crate::pipeline::Step| {
                let [stdout, stderr] = [Stream::Output, Stream::Log]
                    .map(|stream| db.blob_text(id, step, stream, MAX_IN_JSON));
                let cut = [&step.output, &step.log]
                    .into_iter()
                    .flatten()
                    .any(|blob| blob.len > MAX_IN_JSON);
                Ok(
                    json!({ "id": step.id, "phase": step.phase, "status": step.status, "stdout": stdout?, "stderr": stderr?, "truncated": cut }),
                )
            };
            term::json(&steps.iter().map(step).collect::<Result<Vec<_>>>()?);
        }
        for step in steps.iter().skip(index).filter(|_| !context.json) {
            if !std::mem::replace(&mut headed, true) {
                say!(
                    "{}",
                    Tint::Bold.on(format!(
                        "── {} {}",
                        step.id,
                        text::excerpt(step.detail.command.as_deref().unwrap_or_default(), 100)
                    )
                    .trim_end())
                );
            }
            for (stream, shown) in [Stream::Output, Stream::Log].into_iter().zip(&mut shown) {
                // A step that is running, or was cut off, has only what had reached its file.
                let path = db.blob_path(id, step.seq, stream);
                let mut reader = match (stream.of(step), std::fs::File::open(&path)) {
                    (None, Ok(file)) => Box::new(file),
                    _ => db.open_blob(id, step, stream)?,
                };
                std::io::copy(&mut reader.by_ref().take(*shown), &mut std::io::sink())
                    .at("read", path)?;
                *shown += foreground::print_stream(reader);
            }
            if step.status == StepStatus::Running {
                break;
            }
            step.error.as_ref().inspect(|_| {
                say!(
                    "{}",
                    Tint::Bad.on(&format!(
                        "{}: {}",
                        step.status,
                        text::printable(&step.cause())
                    ))
                )
            });
            (index, headed, shown) = (index + 1, false, [0, 0]);
        }
        if !goes_on || !term::is_read() {
            return Ok(0);
        }
        clock::sleep(200).await;
    }
}
