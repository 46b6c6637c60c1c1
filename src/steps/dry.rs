//! What a step shows in a dry run, in place of doing it.

use super::{RunningStep, StepNotes};
use crate::pipeline::RawResult;
use crate::sys::process::Launch;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc::Sender;

/// The variable that names the file in which an `apx` inside a step reports the calls it skipped.
const DRY_RUN_CALLS: &str = "APX_INTERNAL_HELD";

const TEST_MARK: &str = "APX_INTERNAL_TEST";

pub struct DryRunStep {
    /// The step is only previewed, and not done.
    pub is_preview: bool,
    /// The run is a case of `routine test`, which has no channels.
    pub is_a_test: bool,
    pub previews: Sender<Preview>,
}

/// What stands in for the models.
pub enum Replies {
    /// The handler's reply, from `--reply`. The other model steps are only previewed.
    Handler(String),
    /// A case's replies, one for each call, and how many calls have been made.
    InTurn(Vec<String>, Cell<usize>),
}

impl Replies {
    pub fn in_turn(replies: &[String]) -> Self {
        Self::InTurn(replies.into(), Cell::new(0))
    }

    pub(super) fn next(&self) -> Option<String> {
        match self {
            Self::Handler(reply) => Some(reply.clone()),
            Self::InTurn(replies, calls) => replies.get(calls.replace(calls.get() + 1)).cloned(),
        }
    }

    pub fn have_run_out(&self) -> bool {
        matches!(self, Self::InTurn(replies, calls) if calls.get() > replies.len())
    }

    pub fn left(&self) -> usize {
        match self {
            Self::Handler(_) => 0,
            Self::InTurn(replies, calls) => replies.len().saturating_sub(calls.get()),
        }
    }
}

/// Whether this process was started by a step of `routine test`.
pub fn is_within_a_test() -> bool {
    std::env::var_os(TEST_MARK).is_some()
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Preview {
    Prompt {
        system: String,
        prompt: String,
        /// Each with its type, size and digest.
        attachments: Vec<String>,
        web_search: bool,
    },
    Command {
        step: String,
        command: String,
        stdin: Option<String>,
        env: BTreeMap<String, String>,
    },
    /// A message as a whole, from a `telegram` handler, or from any send in a test.
    Message { text: String },
    /// A message, as one channel would get it.
    Parts { channel: String, parts: Vec<String> },
}

/// An `apx` command that a step of a dry run called, and that was not carried out.
#[derive(Default, Serialize, Deserialize)]
pub struct DryRunCall {
    /// Such as `apx routine run`.
    pub command: String,
    /// The call would have printed a run's output, which the step now lacks.
    pub gives_output: bool,
    pub previews: Vec<Preview>,
    /// Why the call would have failed.
    pub problem: Option<String>,
}

impl DryRunCall {
    /// Reports this call to the step that this process runs in.
    pub fn report(&self) {
        let open = |path| {
            std::fs::File::options()
                .append(true)
                .create(true)
                .open(path)
        };
        if let Some(Ok(mut file)) = std::env::var_os(DRY_RUN_CALLS).map(open) {
            let _ = file.write_all(format!("{}\n", serde_json::json!(self)).as_bytes());
        }
    }
}

pub(super) struct DryRunCalls(PathBuf);

impl DryRunCalls {
    pub(super) fn collect(step: &RunningStep, launch: &mut Launch) -> Self {
        let path = step
            .context
            .folder
            .join(format!("{}.held", step.context.recorder.attempt()));
        launch.set(DRY_RUN_CALLS, &path);
        if step.is_a_test() {
            launch.set(TEST_MARK, "1");
        }
        Self(path)
    }

    /// Adjusts a step's result for the `apx` calls that it skipped. A step that lacked the output
    /// of such a call has not really been tried, so it counts as previewed.
    pub(super) fn account_for(
        self,
        step: &RunningStep,
        seen: RawResult,
        findings: &mut StepNotes,
    ) -> RawResult {
        let lines = std::fs::read_to_string(&self.0).unwrap_or_default();
        let mut lacks_output = false;
        let mut failure = None;
        for call in lines
            .lines()
            .filter_map(|line| serde_json::from_str::<DryRunCall>(line).ok())
        {
            lacks_output |= call.gives_output;
            if let Some(problem) = call.problem {
                failure.get_or_insert(format!("would fail: {problem}"));
            }
            if !step.is_previewed() {
                findings.notes.push(format!(
                    "`{}` was left out, as this is a dry run",
                    call.command
                ));
            }
            for preview in call.previews {
                step.preview(preview);
            }
        }
        findings.notes.dedup();
        if let Some(failure) = failure {
            return RawResult::Failed(failure.into());
        }
        match seen {
            // What a bare send needs may be missing only because an earlier step was previewed.
            // A test must not pass without that send.
            RawResult::Exited { code: 1.., said } if step.is_previewed() && !step.is_a_test() => {
                findings.notes.extend(said);
                RawResult::Previewed
            }
            RawResult::Exited { code: 0, .. } if lacks_output || step.is_previewed() => {
                RawResult::Previewed
            }
            seen => seen,
        }
    }
}
