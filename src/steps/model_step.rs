//! A step that has `prompt` in place of `run`.

use super::{RunningStep, StepNotes, model};
use crate::pipeline::{Cause, CauseKind, RawResult};
use crate::routine::{Prompt, template};
use crate::text;
use serde_json::json;

pub enum ModelStepRequest {
    /// A pre step, whose reply is its output.
    Reply(model::ModelRequest),
    /// A check, in which the model passes or fails the draft.
    Review(model::ModelRequest),
}

#[derive(serde::Deserialize)]
struct Review {
    pass: bool,
    reason: String,
}

impl ModelStepRequest {
    /// Builds a review. The draft is added to the prompt unless a template already includes it.
    pub fn review(mut request: model::ModelRequest) -> Self {
        let spec = &mut request.spec;
        let shows_draft = |text: &str| template::names(text).any(|name| name == "output");
        if let Prompt::Text(prompt) = &mut spec.prompt
            && !shows_draft(prompt)
            && !spec.system.as_deref().is_some_and(shows_draft)
        {
            *prompt += "\n\nThe draft:\n{{output}}";
        }
        let properties = json!({ "reason": { "type": "string" }, "pass": { "type": "boolean" } });
        spec.output_schema = Some(json!({
            "type": "object",
            "properties": properties,
            "required": ["reason", "pass"],
            "additionalProperties": false,
        }));
        Self::Review(request)
    }

    pub(super) async fn perform(
        &self,
        step: &RunningStep,
        findings: &mut StepNotes,
    ) -> Result<RawResult, Cause> {
        let (Self::Reply(request) | Self::Review(request)) = self;
        // A failed model call is no judgement of the draft or the input, so it counts as `Blocked`.
        let blocked = |cause: Cause| {
            match cause.kind {
                CauseKind::Step => Cause::new(CauseKind::Blocked, cause.text),
                _ => cause,
            }
            .after("failed: ")
        };
        let (seen, reply) = request.answer(step, findings).await.map_err(blocked)?;
        if matches!(self, Self::Reply(_)) || seen == RawResult::Previewed {
            return Ok(seen);
        }
        // serde would also read a struct from an array.
        let review = if reply.starts_with('{') {
            serde_json::from_str(&reply).ok()
        } else {
            None
        };
        match review {
            Some(Review { pass: true, reason }) => {
                findings.notes.push(text::excerpt(&reason, 500));
                Ok(RawResult::Done)
            }
            Some(Review {
                pass: false,
                reason,
            }) => Err(format!("did not pass the draft: {}", text::excerpt(&reason, 2000)).into()),
            None => Err(blocked(
                format!(
                    "its reply has no `pass` and `reason`: {}",
                    text::excerpt(&reply, 200)
                )
                .into(),
            )),
        }
    }
}
