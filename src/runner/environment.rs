//! The environment that a step's processes start with.

use super::context::RunContext;
use super::feed_reports;
use crate::delivery::StepRef;
use crate::error::Result;
use crate::pipeline::{Role, Run, Seq, Work};
use crate::routine::Command;
use crate::settings::{secrets, sources};
use crate::store::{Reader, legacy};
use crate::sys::process::{AGENT_MARK, Launch};
use crate::text;
use std::ffi::OsString;

const STEP_REFERENCE: &str = "APX_INTERNAL_STEP";

/// The variable with the routine's own `timezone`, by which `apx calendar` knows what today is.
pub const ROUTINE_ZONE: &str = "APX_INTERNAL_ZONE";

pub fn is_within_a_step() -> bool {
    std::env::var_os(STEP_REFERENCE).is_some()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// The user's own command. It gets apx's environment.
    User,
    /// A process that a model directs, or code that it wrote. It gets a minimal environment.
    Model,
}

/// The step that this process runs in, if that step belongs to a run in this store.
pub fn this_step(db: &Reader) -> Result<Option<StepRef>> {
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
        .map(|_| StepRef { run, attempt: step }))
}

impl RunContext<'_> {
    /// Returns the shell, folder and environment that every process of an attempt gets.
    pub fn launch(&self, run: &Run, work: &Work, attempt: Seq, trust: Trust) -> Launch {
        let mut launch = Launch {
            shell: self.routine.shell.clone(),
            cwd: self.cwd(work.role),
            inherit: trust == Trust::User,
            env: Vec::new(),
        };
        for (name, value) in &self.routine.env {
            launch.set(name, value);
        }
        if let Some(workspace) = self.workspace_of(work.role) {
            // If a step removes the checkout's .git, git must not find the user's further up.
            launch.set("GIT_CEILING_DIRECTORIES", workspace.folder());
        }
        let mut path = OsString::from(&self.runner.binary.folder);
        path.push(":");
        path.push(sources::path_of(&self.routine, std::env::var_os("PATH")));
        launch.set("PATH", path);
        let (name, home) = self.home().variable();
        launch.set(name, home);
        if legacy::has_old_defaults(run) {
            launch.set(legacy::STEP_MARK, "1");
        }
        if let Some(zone) = &self.routine.timing.zone {
            launch.set(ROUTINE_ZONE, text::time::zone_name(zone));
        }
        if work.role == Role::Items {
            launch.set(
                feed_reports::VARIABLE,
                feed_reports::path(&self.folder, attempt),
            );
        }
        // A `confirm` looks for what its step did, so it gets that step's key.
        let step = work.id.without_confirm();
        let key = text::sha256(format!("{}/{step}", run.key_seed()));
        let reference = format!("{}:{attempt}:{}", run.id, run.nonce);
        let run = self.about.as_ref().map_or(run, |about| &about.run);
        let slot = run.scheduled_for.map(|slot| slot.to_string());
        launch.set("APX_ROUTINE", run.subject());
        launch.set("APX_RUN_ID", run.name());
        launch.set("APX_PROJECT", &run.project);
        launch.set("APX_TRIGGER", run.trigger.as_str());
        launch.set("APX_SCHEDULED_FOR", slot.unwrap_or_default());
        // One machine does not know when a shared routine last went well on another.
        if self.routine.timing.runs_on.is_none() {
            let at = self.last_ok_at.map(|at| format!("{at:.0}"));
            launch.set("APX_LAST_OK_AT", at.unwrap_or_default());
        }
        launch.set("APX_DRY_RUN", if self.dry.is_some() { "1" } else { "0" });
        launch.set("APX_IDEMPOTENCY_KEY", &key[..32]);
        launch.set(
            "APX_RUN_DIR",
            self.store.read().run_dir(run.id).join("work"),
        );
        launch.set(STEP_REFERENCE, reference);
        let listed = Vec::from_iter(self.routine.secret_names()).join(" ");
        launch.set(secrets::LISTED, listed);
        if trust == Trust::Model {
            launch.set(AGENT_MARK, "1");
        }
        launch
    }

    /// Returns the trust for a step. A check may run code that an agent wrote, so it may get less.
    pub fn trust(&self, role: Role) -> Trust {
        let agent_writes = self.routine.has_writing_agent();
        if agent_writes && matches!(role, Role::Check { .. }) {
            Trust::Model
        } else {
            Trust::User
        }
    }

    pub fn add_secrets(
        &self,
        launch: &mut Launch,
        command: &Command,
        role: Role,
    ) -> Result<(), String> {
        let secrets = &self.settings.secrets;
        // An alert must go out even when a missing secret is what failed the run.
        let is_needed =
            |name: &&String| !matches!(role, Role::Alert { .. }) || secrets.get(name).is_some();
        let of_routine = match self.trust(role) {
            Trust::User => &self.routine.secrets[..],
            Trust::Model => &[],
        };
        for name in of_routine.iter().filter(is_needed).chain(&command.secrets) {
            launch.set(name, secrets.require(name)?);
        }
        Ok(())
    }
}
