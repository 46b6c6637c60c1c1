//! Decides whether a send with an empty text is skipped or fails.

const SKIP_MARKER: &str = "APX_SKIP";

/// What a send knows about its text and its run.
#[derive(Clone, Copy, Default)]
pub struct SendInputs<'a> {
    /// The text to send, trimmed.
    pub text: &'a str,
    pub has_files: bool,
    /// The text is all that the run's handler printed.
    pub is_the_draft: bool,
    pub is_in_a_notice: bool,
    pub was_handler_skipped: bool,
    pub has_run_failed: bool,
    pub is_dry: bool,
}

#[derive(Debug, PartialEq)]
pub enum EmptyText {
    /// There is something to send.
    Send,
    /// Nothing is sent, for this reason, and that is no failure.
    Skip(&'static str),
    /// A script has probably lost its text, so the send fails.
    Refuse,
}

pub fn judge_empty_text(send: SendInputs) -> EmptyText {
    match send.text {
        "" if send.has_files && send.is_in_a_notice => EmptyText::Send,
        "" if send.was_handler_skipped => {
            EmptyText::Skip("the text is empty, since the handler was skipped")
        }
        "" if send.has_run_failed => EmptyText::Skip("the text is empty, since the run has failed"),
        "" if send.has_files => EmptyText::Send,
        "" | SKIP_MARKER if send.is_the_draft => EmptyText::Skip("the handler had nothing to say"),
        // In a dry run, a step that was left out might have printed the text.
        "" if !send.is_dry => EmptyText::Refuse,
        _ => EmptyText::Send,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_text_fails_unless_the_run_explains_it() {
        let empty = SendInputs::default();
        for (inputs, expected) in [
            (empty, "refuse"),
            (
                SendInputs {
                    is_dry: true,
                    ..empty
                },
                "send",
            ),
            (
                SendInputs {
                    has_files: true,
                    ..empty
                },
                "send",
            ),
            (
                SendInputs {
                    is_the_draft: true,
                    ..empty
                },
                "skip",
            ),
            (
                SendInputs {
                    was_handler_skipped: true,
                    ..empty
                },
                "skip",
            ),
            (
                SendInputs {
                    has_run_failed: true,
                    has_files: true,
                    ..empty
                },
                "skip",
            ),
            (
                SendInputs {
                    has_run_failed: true,
                    has_files: true,
                    is_in_a_notice: true,
                    ..empty
                },
                "send",
            ),
            (
                SendInputs {
                    text: SKIP_MARKER,
                    ..empty
                },
                "send",
            ),
            (
                SendInputs {
                    text: SKIP_MARKER,
                    is_the_draft: true,
                    ..empty
                },
                "skip",
            ),
        ] {
            let judged = match judge_empty_text(inputs) {
                EmptyText::Send => "send",
                EmptyText::Skip(_) => "skip",
                EmptyText::Refuse => "refuse",
            };
            assert_eq!(judged, expected, "{:?}", inputs.text);
        }
    }
}
