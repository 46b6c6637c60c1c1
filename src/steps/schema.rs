//! The check of a draft against `output_schema`.

use super::RunningStep;
use super::command::could_not_start;
use crate::pipeline::{Cause, RawResult};
use crate::store::StoredOutput;
use crate::sys::process::validate::{self, Json};
use serde_json::Value;

pub struct SchemaRequest {
    pub schema: Value,
    pub draft: StoredOutput,
}

impl SchemaRequest {
    pub(super) async fn perform(&self, step: &RunningStep) -> Result<RawResult, Cause> {
        if step.is_previewed() {
            return Ok(RawResult::Previewed);
        }
        let inline = self
            .draft
            .blob
            .inline
            .as_deref()
            .map(String::from_utf8_lossy);
        let json = inline
            .as_deref()
            .map_or(Json::File(&self.draft.path), Json::Text);
        let found = validate::mismatch(&self.schema, json, &step.context.apx, &step.scope).await;
        let Some(problems) = found.map_err(could_not_start)? else {
            return Ok(RawResult::Done);
        };
        step.scope.log.write(format!("{problems}\n").as_bytes());
        let first = problems.lines().next().unwrap_or_default();
        Err(format!("does not match the draft: {first}").into())
    }
}
