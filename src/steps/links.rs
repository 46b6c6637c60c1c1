//! `check_links`: every link in the draft must have appeared in a prompt or in a tool's result.

use super::RunningStep;
use super::outputs::MAX_INSERT;
use crate::agent::seen_links::SeenLinks;
use crate::pipeline::{Cause, RawResult};
use crate::store::StoredOutput;
use crate::sys::task;
use crate::text;

pub struct LinksRequest {
    pub draft: StoredOutput,
}

impl LinksRequest {
    pub(super) async fn perform(&self, step: &RunningStep) -> Result<RawResult, Cause> {
        let (seen, draft) = (SeenLinks::of_run(&step.context.folder), self.draft.clone());
        let unknown =
            task::off_thread(move || seen.unknown_in(&draft.text(MAX_INSERT.max(draft.blob.len))?))
                .await?;
        if unknown.is_empty() {
            return Ok(RawResult::Done);
        }
        // The links go in the output and not the error, since a made-up link must not reach an
        // alert.
        let lines = Vec::from_iter(unknown.iter().cloned()).join("\n");
        step.scope.output.write(
            format!("Use only addresses that you were given. These stood in no source:\n{lines}\n")
                .as_bytes(),
        );
        Err(format!(
            "found {} in the draft that no source had",
            text::count(unknown.len(), "link")
        )
        .into())
    }
}
