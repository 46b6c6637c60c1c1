//! The message that shows a draft with Approve and Reject buttons.

use super::outputs::Joined;
use super::{RunningStep, send};
use crate::delivery::telegram::card;
use crate::pipeline::{Cause, RawResult, Seq};
use crate::sys::task;

pub struct CardRequest {
    pub approval: Seq,
    pub draft: Joined,
    /// The text that is shown below the draft.
    pub question: String,
}

impl CardRequest {
    pub(super) async fn perform(&self, step: &RunningStep) -> Result<RawResult, Cause> {
        let context = &step.context;
        let draft = self.draft.clone();
        let read = move || draft.require_intact().and_then(|()| draft.value());
        let draft = task::off_thread_if_large(self.draft.size(), read).await?;
        let draft = crate::text::with_nothing_hidden(&String::from_utf8_lossy(&draft));
        let text = format!("{draft}\n\n{}", self.question);
        let shown = card::show(
            &context.recorder.outbox()?,
            &context.settings,
            context.recorder.run(),
            self.approval,
            &text,
        )
        .await;
        Ok(shown.map_or_else(
            |error| send::failure(&error, "failed: "),
            |()| RawResult::Done,
        ))
    }
}
