//! The handler of a `telegram` routine.

use super::RunningStep;
use super::dry::Preview;
use super::placeholders::Template;
use crate::delivery::{self, Message, Target};
use crate::error::Error;
use crate::pipeline::{Cause, CauseKind, RawResult};

pub struct SendRequest {
    pub text: Template,
    pub target: Target,
}

impl SendRequest {
    pub(super) async fn perform(&self, step: &RunningStep) -> Result<RawResult, Cause> {
        let context = &step.context;
        let text = self.text.fill().await?;
        step.refuse_secrets(&text, "the text")?;
        if step.is_previewed() {
            step.scope.output.write(text.as_bytes());

            let parts = delivery::preview(&context.settings, &self.target, &Message::plain(&text));
            step.preview(Preview::Message { text });
            if step.is_a_test() {
                return Ok(RawResult::Previewed);
            }
            let parts = parts.map_err(|why| format!("its send would fail: {why}"))?;
            if parts.len() > 1 {
                step.preview(Preview::Parts {
                    channel: self.target.name.clone(),
                    parts,
                });
            }
            return Ok(RawResult::Previewed);
        }
        self.target
            .open(&context.settings)
            .map_err(|why| Cause::new(CauseKind::Blocked, why))?;
        let outbox = context.recorder.outbox()?;
        let message = outbox
            .begun_message()?
            .unwrap_or_else(|| Message::plain(&text));
        if let Err(error) =
            delivery::send_one(&outbox, &context.settings, &self.target, &message).await
        {
            return Ok(failure(&error, ""));
        }
        step.scope.output.write(message.text.as_bytes());
        Ok(RawResult::Done)
    }
}

pub(super) fn failure(error: &Error, prefix: &str) -> RawResult {
    let text = format!("{prefix}{error}");
    match error {
        Error::NeedsPerson(_) => RawResult::AnswerLost(text),
        _ => RawResult::Failed(text.into()),
    }
}
