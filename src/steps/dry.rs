//! What a step shows in a dry run, in place of doing it.

use super::{RunningStep, StepNotes};
use crate::pipeline::RawResult;
use crate::sys::process::Launch;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc::Sender;

/// The variable that names the file in which an `apx` inside a step reports the calls it skipped.
const DRY_RUN_CALLS: &str = "APX_INTERNAL_HELD";

pub struct DryRunStep {
    /// The step is only previewed, and not done.
    pub is_preview: bool,
    pub previews: Sender<Preview>,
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
    Message {
        text: String,
    },
    /// A message, as one channel would get it.
    Parts {
        channel: String,
        parts: Vec<String>,
    },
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
            RawResult::Exited { code: 1.., said } if step.is_previewed() => {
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
