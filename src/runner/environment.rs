//! What a command receives: variables, their `_FILE` twins, and standard input.

use super::execute::Doing;
use super::job::Job;
use crate::delivery::telegram::Ledger;
use crate::error::{At, Result, failed};
use crate::pipeline::{Phase, Status, Step, StepStatus};
use crate::routine::Command;
use crate::store::{Db, Stream};
use crate::sys::clock;
use crate::sys::process::{AGENT_MARK, Launch};
use crate::text;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// Linux takes 128 KiB for one variable with its name, and macOS 1 MiB for all of them with the arguments.
const MAX_VARIABLE: u64 = (128 << 10) - 128;
const MAX_VARIABLES: u64 = 512 << 10;
const STEP_REFERENCE: &str = "APX_INTERNAL_STEP";

pub struct Input<'a> {
    pub launch: Launch,
    pub stdin: Option<&'a Step>,
}

/// The step that this process runs in, if it runs in one of this store's.
pub fn ledger_of_this_step(db: &Db) -> Result<Option<Ledger>> {
    let reference = std::env::var(STEP_REFERENCE).unwrap_or_default();
    let [run, step, nonce] = reference.split(':').collect::<Vec<_>>()[..] else {
        return Ok(None);
    };
    let (Ok(run), Ok(step)) = (run.parse(), step.parse()) else {
        return Ok(None);
    };
    Ok(db
        .find_run(run)?
        .filter(|found| found.nonce == nonce)
        .map(|_| Ledger { run, step }))
}

impl Job<'_> {
    pub fn cwd(&self) -> PathBuf {
        crate::settings::sources::cwd(&self.project, &self.routine)
    }

    /// Hands `visit` the outputs of `steps` in order, with a line break between two where the first lacks one.
    pub fn join(&self, steps: &[&Step], mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (mut buffer, mut last) = ([0; 16 << 10], b'\n');
        for step in steps
            .iter()
            .filter(|step| step.output.as_ref().is_some_and(|blob| blob.len > 0))
        {
            if last != b'\n' {
                visit(b"\n")?;
            }
            let mut reader = self
                .journal
                .read()
                .open_blob(self.id, step, Stream::Output)?;
            while let length @ 1.. = reader.read(&mut buffer).at("read", &self.folder)? {
                visit(&buffer[..length])?;
                last = buffer[length - 1];
            }
        }
        Ok(())
    }

    /// The outputs as a variable or a placeholder holds them: without NULs and trailing line breaks.
    pub fn value(&self, steps: &[&Step]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.join(steps, |chunk| {
            bytes.extend(chunk.iter().filter(|byte| **byte != 0));
            Ok(())
        })?;
        bytes.truncate(
            bytes
                .iter()
                .rposition(|byte| *byte != b'\n')
                .map_or(0, |last| last + 1),
        );
        Ok(bytes)
    }

    /// A copy, so that a command may move or change it and the record, and the next command, still have the original.
    fn twin(&self, steps: &[&Step]) -> Result<PathBuf> {
        let name = steps
            .iter()
            .map(|step| format!("{}.", step.seq))
            .collect::<String>();
        let path = self.folder.join(if steps.is_empty() {
            "empty.txt".into()
        } else {
            name + "txt"
        });
        let stamp = crate::sys::files::Stamp::of(&path);
        if stamp.is_none() || self.twins.borrow().get(&path) != stamp.as_ref() {
            let db = self.journal.read();
            // What was checked and approved is what is delivered.
            if let Some(step) = steps
                .iter()
                .find(|step| !db.blob_is_intact(self.id, step, Stream::Output))
            {
                return Err(failed!(
                    "the output of {} is no longer what was recorded; start a new run",
                    step.id
                ));
            }
            if stamp.is_some() {
                std::fs::remove_file(&path).at("replace", &path)?;
            }
            let mut file = File::create(&path).at("write", &path)?;
            self.join(steps, |chunk| file.write_all(chunk).at("write", &path))?;
            self.twins
                .borrow_mut()
                .insert(path.clone(), (&file.metadata().at("read", &path)?).into());
        }
        Ok(path)
    }

    /// Large copies are not worth their room once the run rests.
    pub fn drop_large_twins(&self) {
        for (path, _) in self
            .twins
            .take()
            .into_iter()
            .filter(|(_, stamp)| stamp.len > 1 << 20)
        {
            let _ = std::fs::remove_file(path);
        }
    }
}

pub fn length(steps: &[&Step]) -> u64 {
    steps
        .iter()
        .filter_map(|step| step.output.as_ref())
        .map(|blob| blob.len)
        .sum()
}

impl<'a> Doing<'a> {
    /// What every process of this step gets. `trusted` is false for whatever a model directs or wrote.
    pub fn launch(&self, trusted: bool) -> Launch {
        let (job, run) = (self.job, self.job.run.borrow());
        let mut launch = Launch {
            shell: job.routine.shell.clone(),
            cwd: job.cwd(),
            inherit: trusted,
            env: Vec::new(),
        };
        for (name, value) in &job.routine.env {
            launch.set(name, value);
        }
        let mut path = OsString::from(&job.runner.binary.folder);
        path.push(":");
        path.push(crate::settings::sources::path_of(
            &job.routine,
            std::env::var_os("PATH"),
        ));
        launch.set("PATH", path);
        let (name, home) = job.runner.home.variable();
        launch.set(name, home);
        // A `confirm` looks for what its step did, so it gets that step's key.
        let step = self
            .work
            .id
            .strip_suffix(".confirm")
            .unwrap_or(&self.work.id);
        for (name, value) in [
            ("APX_ROUTINE", run.routine.clone()),
            ("APX_RUN_ID", run.id.to_string()),
            ("APX_PROJECT", run.project.clone()),
            ("APX_TRIGGER", run.trigger.to_string()),
            (
                "APX_SCHEDULED_FOR",
                run.scheduled_for.map(clock::rfc3339).unwrap_or_default(),
            ),
            ("APX_DRY_RUN", u8::from(job.dry.is_some()).to_string()),
            (
                "APX_IDEMPOTENCY_KEY",
                text::sha256(format!("{}/{step}", run.nonce))[..32].into(),
            ),
            (
                STEP_REFERENCE,
                format!("{}:{}:{}", run.id, self.step.borrow().seq, run.nonce),
            ),
        ] {
            launch.set(name, value);
        }
        launch.set("APX_RUN_DIR", job.folder.join("work"));
        if !trusted {
            launch.set(AGENT_MARK, "1");
        }
        launch
    }

    pub fn add_secrets<'n>(
        &self,
        launch: &mut Launch,
        names: impl IntoIterator<Item = &'n String>,
    ) -> Result<(), String> {
        names.into_iter().try_for_each(|name| {
            self.job
                .settings
                .secrets
                .require(name)
                .map(|value| launch.set(name, value))
        })
    }

    pub fn draft(&self) -> Option<&'a Step> {
        let seq = match self.work.phase {
            Phase::Verify | Phase::Notify => self.work.so_far.draft,
            Phase::Post | Phase::Confirm => self.work.so_far.released,
            _ => None,
        };
        self.state.steps.iter().find(|step| Some(step.seq) == seq)
    }

    pub fn payload(&self) -> Vec<&'a Step> {
        self.state
            .steps
            .iter()
            .filter(|step| step.id == "payload")
            .collect()
    }

    pub fn input(&self, command: &Command, line: &str) -> Result<Input<'a>, String> {
        let (job, phase, so_far) = (self.job, self.work.phase, &self.work.so_far);
        let trusted =
            phase != Phase::Verify || !job.routine.agent().is_some_and(|agent| agent.may_write());
        if let Some(trespass) = self.state.trespass().filter(|_| phase != Phase::Verify) {
            let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
            let scripts: Vec<_> = crate::text::shell::scripts(line)
                .iter()
                .map(|script| real(job.cwd().join(script)))
                .collect();
            if let Some(changed) = trespass
                .detail
                .changed
                .iter()
                .find(|path| scripts.contains(&real(job.project.root.join(path))))
            {
                return Err(format!("the agent has changed {changed}"));
            }
        }
        let mut launch = self.launch(trusted);
        // An alert must go out even when a missing secret is what failed the run.
        let is_needed = |name: &&String| {
            trusted && (phase != Phase::OnFailure || job.settings.secrets.get(name).is_some())
        };
        self.add_secrets(
            &mut launch,
            job.routine
                .secrets
                .iter()
                .filter(is_needed)
                .chain(&command.secrets),
        )?;
        if matches!(phase, Phase::Post | Phase::Confirm | Phase::OnFailure) {
            launch.set(
                "APX_STATUS",
                if matches!(so_far.status, Status::Ok | Status::Skipped) {
                    "ok"
                } else {
                    "error"
                },
            );
            launch.set(
                "APX_SKIPPED",
                u8::from(so_far.skipped.is_some()).to_string(),
            );
            let error = super::finish::explain(job.id, so_far)
                .unwrap_or_default()
                .replace('\0', "");
            launch.set("APX_ERROR", text::bounded(&error, 3000));
        }
        self.add_outputs(&mut launch, line)?;
        Ok(Input {
            launch,
            stdin: self.draft(),
        })
    }

    pub fn add_outputs(&self, launch: &mut Launch, line: &str) -> Result<(), String> {
        let (job, phase) = (self.job, self.work.phase);
        let mut outputs: Vec<(String, Vec<&Step>)> = Vec::new();
        if matches!(
            phase,
            Phase::Verify | Phase::Notify | Phase::Post | Phase::Confirm
        ) {
            outputs.push(("APX_LLM_OUTPUT".into(), self.draft().into_iter().collect()));
        }
        if phase != Phase::Pre {
            let failed = self
                .state
                .pre_rows()
                .find(|step| step.status == StepStatus::Error);
            launch.set(
                "APX_PRE_EXIT",
                failed
                    .map_or(0, |step| step.exit_code.unwrap_or(1))
                    .to_string(),
            );
            outputs.push(("APX_PRE_OUTPUT".into(), self.state.pre_rows().collect()));
        }
        if !self.payload().is_empty() || !job.routine.triggers.is_empty() {
            outputs.push(("APX_TRIGGER_PAYLOAD".into(), self.payload()));
        }
        let named = job.routine.commands().filter(|command| command.named);
        outputs.extend(named.filter_map(|command| {
            Some((command.variable(), vec![self.state.output_of(&command.id)?]))
        }));

        let is_named = |name: &str| {
            line.match_indices(name).any(|(at, _)| {
                !line[at + name.len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_')
            })
        };
        outputs.sort_by_key(|(name, _)| !is_named(name));
        let mut room = MAX_VARIABLES;
        for (name, steps) in outputs {
            let file = job.twin(&steps).map_err(|error| error.to_string())?;
            let size = length(&steps) + steps.len() as u64;
            if size <= MAX_VARIABLE.min(room) {
                room -= size;
                launch.set(
                    &name,
                    OsString::from_vec(job.value(&steps).map_err(|error| error.to_string())?),
                );
            } else if is_named(&name) {
                return Err(format!(
                    "${name} is {}, too big for the environment; read the file ${name}_FILE instead ({})",
                    text::size(size),
                    file.display()
                ));
            }
            launch.set(format!("{name}_FILE"), file);
        }
        Ok(())
    }
}
