//! Runs a step that is a shell command.

use super::dry::{self, Preview};
use super::outputs::OutputVariables;
use super::{RunningStep, StepNotes};
use crate::error::{At, Error, Result};
use crate::pipeline::{Cause, CauseKind, RawResult};
use crate::store::StoredOutput;
use crate::sys::process::{Exit, Launch};
use crate::sys::task;
use std::fs::File;
use std::io::Seek;

/// How many bytes of a command's standard input a dry run shows.
const MAX_PREVIEW: u64 = 1 << 20;

pub struct ShellRequest {
    pub step: String,
    pub line: String,
    pub launch: Launch,
    pub outputs: OutputVariables,
    pub stdin: Option<StoredOutput>,
    /// A bare send is started even in a dry run, since it then only shows its parts.
    pub is_bare_send: bool,
    /// A `confirm` follows, which must not run while a background child may still deliver.
    pub awaits_children: bool,
}

pub fn could_not_start(why: Error) -> Cause {
    let kind = if why.is_shortage() {
        CauseKind::Shortage
    } else {
        CauseKind::Blocked
    };
    Cause::new(kind, format!("could not start: {why}"))
}

impl ShellRequest {
    pub(super) async fn perform(
        &self,
        step: &RunningStep,
        findings: &mut StepNotes,
    ) -> Result<RawResult, Cause> {
        let mut launch = self.launch.clone();
        let size_notes = self.outputs.add_to(&mut launch, &[&self.line]).await;
        findings.notes.extend(size_notes.map_err(could_not_start)?);
        if step.is_previewed() {
            step.preview(self.preview(step, &launch)?);
            if !self.is_bare_send {
                return Ok(RawResult::Previewed);
            }
        }
        let dry_run_calls = step
            .context
            .dry
            .as_ref()
            .map(|_| dry::DryRunCalls::collect(step, &mut launch));
        let stdin = step.scope.main_input().map_err(could_not_start)?;
        let stdin = self.write_stdin(stdin).await.map_err(could_not_start)?;
        let command = launch
            .shell(&self.line)
            .map_err(Error::Failed)
            .map_err(could_not_start)?;
        let command = match step.sandbox(&launch).await.map_err(could_not_start)? {
            Some(sandbox) => sandbox.wrap(&command).map_err(could_not_start)?,
            None => command,
        };
        let child = step
            .scope
            .try_spawn(command, stdin.into(), &step.scope.log)
            .at("run", launch.shell.as_deref().unwrap_or("bash"));
        let exit = child
            .map_err(could_not_start)?
            .wait(&step.scope.output)
            .await;
        let said = step.scope.log.last_lines();
        let seen = match exit {
            Exit::Code(code) => RawResult::Exited { code, said },
            Exit::Signal(signal) => RawResult::Killed { signal, said },
            Exit::OutputLost(fault) => RawResult::OutputLost(fault),
        };
        Ok(match dry_run_calls {
            Some(calls) => calls.account_for(step, seen, findings),
            None => seen,
        })
    }

    async fn write_stdin(&self, mut file: File) -> Result<File> {
        let Some(draft) = self.stdin.clone() else {
            return Ok(file);
        };
        let unmask_with = self.outputs.unmask_with.clone();
        task::off_thread_if_large(draft.blob.len, move || {
            let draft = match &unmask_with {
                Some(mask) => draft.unmasked(mask)?,
                None => draft,
            };
            // Rewind first, since an earlier try may have run out of disk space halfway.
            let mut bytes = draft.open()?;
            let copied = file
                .rewind()
                .and_then(|()| std::io::copy(&mut bytes, &mut file));
            copied
                .and_then(|_| file.rewind())
                .at("write", "its standard input")?;
            Ok(file)
        })
        .await
    }

    fn preview(&self, step: &RunningStep, launch: &Launch) -> Result<Preview> {
        let mask = &step.context.mask;
        let is_shown = |name: &str| {
            let is_plumbing = name.starts_with("APX_INTERNAL") || name.ends_with("_FILE");
            name.starts_with("APX_") && !is_plumbing && name != "APX_HOME"
        };
        let shown = launch.env.iter().filter(|(name, _)| is_shown(name));
        Ok(Preview::Command {
            step: self.step.clone(),
            command: mask.text(&self.line),
            stdin: self
                .stdin
                .as_ref()
                .map(|draft| draft.text(MAX_PREVIEW))
                .transpose()?,
            env: shown
                .map(|(name, value)| (name.clone(), mask.text(&value.to_string_lossy())))
                .collect(),
        })
    }
}
