//! Checks that this machine has what a routine's agent needs. `routine check` and `doctor` use
//! this, and so does a run before it pays for any model call.

use super::runtime::{NoAccount, missing_account};
use super::{Guard, sandbox, workspace};
use crate::error::{Result, failed};
use crate::routine::Routine;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::{Settings, sources};
use crate::sys::files;
use crate::text::glob;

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

    /// Fails if a need is not met. This blocks, because it starts git and a sandbox.
    pub fn require(self) -> Result<()> {
        let guard = self.guard.complete()?;
        if self.has_workspace {
            workspace::support::require(&guard.source)?;
            require_no_link_to_write_through(&guard)?;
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

/// Fails if `write_paths` names a symlink out of the project. A workspace contains only the link,
/// not its target.
fn require_no_link_to_write_through(guard: &Guard) -> Result<()> {
    for pattern in &guard.write_paths {
        let place = guard.source.join(glob::fixed_part(pattern));
        if !files::real(&place).starts_with(&guard.source) {
            return Err(failed!(
                "`write_paths` names {pattern}, which is a link out of the project; have a post \
                 command copy the files there"
            ));
        }
    }
    Ok(())
}
