//! The handler of a `telegram` routine.

use super::Step;
use super::dry::Preview;
use super::placeholders::Template;
use crate::delivery::telegram::{self, Format, Ledger, Message, Target};
use crate::error::Error;
use crate::pipeline::{Cause, CauseKind, Seen};

pub struct Request {
    pub text: Template,
    pub channel: Option<String>,
    pub chat: Option<String>,
}

impl Request {
    pub(super) async fn perform(&self, step: &Step) -> Result<Seen, Cause> {
        let context = &step.context;
        let text = self.text.fill().await?;
        if step.is_held() {
            step.scope.output.write(text.as_bytes());
            step.preview(Preview::Message {
                text: context.mask.text(&text),
            });
            return Ok(Seen::Held);
        }
        step.refuse_secrets(&text, "the text")?;
        let target = Target::resolve(
            &context.settings,
            self.channel.as_deref(),
            self.chat.as_deref(),
            None,
        )
        .map_err(|why| Cause::new(CauseKind::Blocked, why))?;
        let message = Message {
            text: &text,
            format: Format::Plain,
            silent: false,
            buttons: None,
        };
        if let Err(error) =
            telegram::send(&context.store, &target, Some(ledger(step)), &message).await
        {
            return Ok(failure(&error, ""));
        }
        step.scope.output.write(text.as_bytes());
        Ok(Seen::Done)
    }
}

pub(super) fn ledger(step: &Step) -> Ledger {
    Ledger {
        run: step.context.run,
        step: step.context.attempt,
    }
}

pub(super) fn failure(error: &Error, prefix: &str) -> Seen {
    let text = format!("{prefix}{error}");
    match error {
        Error::Unsettled(_) => Seen::AnswerLost(text),
        _ => Seen::Failed(text.into()),
    }
}
