//! What a routine's agent needs of this machine. `routine check` and `doctor` ask it, and so does a
//! run before any model is paid.

use super::runtime::{NoAccount, missing_account};
use super::{Guard, sandbox, workspace};
use crate::error::{Result, failed};
use crate::routine::Routine;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::{Settings, sources};

pub struct Needs {
    guard: Guard,
    has_workspace: bool,
    has_sandbox: bool,
}

impl Needs {
    pub fn of(
        project: &Project,
        routine: &Routine,
        settings: &Settings,
        home: &Home,
    ) -> Result<Self> {
        sources::require_agent_folder(project, routine)?;
        Ok(Self {
            guard: Guard::new(
                project,
                routine,
                routine.agents().last(),
                &settings.config,
                home,
            ),
            has_workspace: routine.workspace.is_some(),
            has_sandbox: routine.has_sandbox(),
        })
    }

    /// This starts git and a sandbox, so it blocks.
    pub fn require(self) -> Result<()> {
        let guard = self.guard.complete()?;
        if self.has_workspace {
            workspace::support::require(&guard.source)?;
        }
        if self.has_sandbox {
            sandbox::require_available(&guard, self.has_workspace)?;
        }
        Ok(())
    }
}

pub fn require_accounts(routine: &Routine, settings: &Settings, home: &Home) -> Result<()> {
    for agent in routine.agents() {
        if let Some(NoAccount::Refused(why)) = missing_account(agent, routine, settings, home) {
            return Err(failed!("{why}"));
        }
    }
    Ok(())
}
