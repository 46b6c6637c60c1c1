//! What a step is given: the draft, earlier outputs, and the run's status so far.

use super::advice::explain;
use super::{Attempt, End, Entry, Event, Output, PlanInput, Role, RunId, Work};
use crate::routine::StepId;
use crate::text;

/// The limit of `APX_ERROR`, in bytes.
const MAX_ERROR: usize = 3000;

#[derive(Debug, Default)]
pub struct Inputs {
    /// A command's standard input.
    pub draft: Option<Output>,
    /// Variables with short values.
    pub values: Vec<(&'static str, String)>,
    /// Variables that each hold some outputs, concatenated. Each also has a `_FILE` variable.
    pub outputs: Vec<(String, Vec<Output>)>,
}

impl<'a> PlanInput<'a> {
    pub fn inputs(self, work: &Work, run: RunId) -> Inputs {
        let so_far = &work.so_far;
        let mut inputs = Inputs::default();
        let draft = match work.role {
            Role::Check { .. } | Role::Show { .. } | Role::Notify { .. } => {
                Some(so_far.results.draft)
            }
            Role::Post(_) | Role::Confirm { .. } => Some(so_far.released),
            Role::Items
            | Role::Workspace
            | Role::Pre
            | Role::Handler
            | Role::Diff { .. }
            | Role::Alert { .. } => None,
        };
        if let Some(draft) = draft {
            inputs.draft = draft.and_then(|seq| self.journal.output(seq));
            inputs.outputs.push((
                "APX_LLM_OUTPUT".into(),
                Vec::from_iter(inputs.draft.clone()),
            ));
        }
        if matches!(
            work.role,
            Role::Post(_) | Role::Confirm { .. } | Role::Alert { .. }
        ) {
            let status = if so_far.has_failed() { "error" } else { "ok" };
            let skipped = u8::from(so_far.results.skip_reason.is_some());
            let error = so_far
                .ending
                .cause()
                .map(|cause| explain(run, cause, so_far.ending.doubt()));
            let error = error.unwrap_or_default().replace('\0', "");
            inputs.values.extend([
                ("APX_STATUS", status.into()),
                ("APX_SKIPPED", skipped.to_string()),
                ("APX_ERROR", text::bounded(&error, MAX_ERROR)),
            ]);
        }
        if let (Role::Notify { .. }, Some(draft)) = (work.role, so_far.results.draft) {
            inputs.draft = self.journal.shown(draft).or(inputs.draft);
        }
        if let Some(claim) = self.journal.claim() {
            let lines = Vec::from_iter(self.journal.items());
            if let Some(key) = &claim.data.detail.key {
                inputs.values.push(("APX_ITEM_KEY", key.clone()));
                inputs.outputs.push(("APX_ITEM".into(), lines.clone()));
            }
            inputs.outputs.push(("APX_ITEMS".into(), lines));
        }
        if !matches!(work.role, Role::Items | Role::Workspace | Role::Pre) {
            inputs
                .values
                .push(("APX_PRE_EXIT", self.pre_exit().to_string()));
            inputs
                .outputs
                .push(("APX_PRE_OUTPUT".into(), self.pre_outputs()));
        }
        let payload = self.journal.payload();
        if payload.is_some() || !self.routine.triggers.is_empty() {
            let event = self.journal.event_name().unwrap_or_default();
            inputs.values.push(("APX_TRIGGER_EVENT", event.into()));
            inputs
                .outputs
                .push(("APX_TRIGGER_PAYLOAD".into(), Vec::from_iter(payload)));
        }
        // While the draft is withheld, so are the stages' replies and the output of `show`.
        let is_withheld =
            matches!(work.role, Role::Post(_) | Role::Confirm { .. }) && so_far.released.is_none();
        for id in self.routine.named_steps() {
            let Some(attempt) = self.journal.attempts_of(id).next() else {
                continue;
            };
            let mut output = Vec::from_iter(self.output_of(id));
            let is_stage = self.routine.stage(id).is_some();
            if is_stage && output.is_empty() {
                continue;
            }
            if is_withheld && (is_stage || matches!(attempt.data.intent.role, Role::Show { .. })) {
                output.clear();
            }
            inputs.outputs.push((id.variable(), output));
        }
        if self.routine.workspace.is_some() {
            let diff = so_far.diff.and_then(|seq| self.journal.output(seq));
            inputs.outputs.push((
                "APX_CHANGED_FILES".into(),
                Vec::from_iter(diff.as_ref().map(|diff| self.files_in(diff))),
            ));
            inputs
                .outputs
                .push(("APX_DIFF".into(), Vec::from_iter(diff)));
        }
        inputs
    }

    /// Returns the paths that a diff changes, one per line.
    fn files_in(self, diff: &Output) -> Output {
        let outcome = self
            .journal
            .attempt(diff.seq)
            .and_then(|attempt| attempt.data.outcome.as_ref());
        let lines: String = outcome
            .iter()
            .flat_map(|outcome| &outcome.changed)
            .map(|path| format!("{path}\n"))
            .collect();
        Output {
            blob: text::blob::Blob::inline(lines),
            ..diff.clone()
        }
    }

    pub fn pre_outputs(self) -> Vec<Output> {
        self.journal.pre_outputs(self.routine)
    }

    /// The exit code of the first pre command that failed, or 0.
    fn pre_exit(self) -> i32 {
        let mut outcomes = self
            .pre_attempts()
            .filter_map(|attempt| attempt.data.outcome.as_ref());
        let failed = outcomes.find(|outcome| matches!(outcome.end, End::Failed(_)));
        failed.map_or(0, |outcome| outcome.exit_code.unwrap_or(1))
    }

    /// Returns a named step's output. If the step did not succeed, but its `confirm` or a person
    /// said that it had its effect, the output comes from that verdict.
    pub fn output_of(self, id: &StepId) -> Option<Output> {
        let attempt = self.journal.last_own_attempt(id)?;
        let stand_in = self.journal.verdict(attempt.seq).filter(|verdict| {
            verdict.happened() == Some(true) && attempt.data.end() != Some(&End::Ok)
        });
        self.journal
            .output(stand_in.map_or(attempt.seq, |verdict| verdict.seq()))
    }

    /// Returns the last draft that failed a check, with that check, or that a person sent back. A
    /// stage gets only its own drafts, and none that failed a check before the last retry.
    pub fn failed_draft(self, work: &Work) -> Option<(Output, Option<Entry<&'a Attempt>>)> {
        let (draft, check) = self.last_refused_draft()?;
        let is_its_own = work.id == *draft.source
            && check.is_none_or(|check| check.manual_retries == self.manual_retries);
        (is_its_own || self.routine.stages.is_empty()).then_some((draft, check))
    }

    fn last_refused_draft(self) -> Option<(Output, Option<Entry<&'a Attempt>>)> {
        self.journal.entries().iter().rev().find_map(|entry| {
            if let Event::SentBack { draft, .. } = entry.data {
                return Some((self.journal.output(draft)?, None));
            }
            let check = entry.attempt()?;
            match (check.data.intent.role, check.data.end()) {
                (Role::Check { draft }, Some(End::Failed(_))) => {
                    Some((self.journal.output(draft)?, Some(check)))
                }
                _ => None,
            }
        })
    }
}
