//! The check of a draft against `output_schema`.

use super::Step;
use crate::error::Error;
use crate::pipeline::{Cause, Seen};
use crate::store::StoredOutput;
use crate::sys::task;
use crate::text::json_schema::Validator;
use serde_json::Value;

pub struct Request {
    pub schema: Value,
    pub draft: StoredOutput,
}

enum Mismatch {
    NotJson(serde_json::Error),
    Problems(String),
}

impl Request {
    pub(super) async fn perform(&self, step: &Step) -> Result<Seen, Cause> {
        if step.is_held() {
            return Ok(Seen::Held);
        }
        let schema = self.schema.clone();
        let draft = self.draft.clone();
        let check = move || mismatch(&schema, &draft);
        match task::off_thread_if_large(self.draft.blob.len, check).await? {
            None => Ok(Seen::Done),
            Some(Mismatch::NotJson(error)) => {
                Err(format!("found that the draft is not JSON: {error}").into())
            }
            Some(Mismatch::Problems(problems)) => {
                step.scope.log.write(format!("{problems}\n").as_bytes());
                let first = problems.lines().next().unwrap_or_default();
                Err(format!("does not match the draft: {first}").into())
            }
        }
    }
}

fn mismatch(schema: &Value, draft: &StoredOutput) -> Result<Option<Mismatch>, Error> {
    let validator = Validator::new(schema).map_err(Error::Invalid)?;
    Ok(match serde_json::from_str(&draft.text(u64::MAX)?) {
        Ok(value) => validator.check(&value).err().map(Mismatch::Problems),
        Err(error) => Some(Mismatch::NotJson(error)),
    })
}
