//! Checks that a routine's agent has what it needs: its sandbox, its account and its files.

use super::Findings;
use crate::agent::readiness::Needs;
use crate::agent::runtime::{NoAccount, missing_account};
use crate::error::Error;
use crate::routine::Routine;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::{Settings, sources};
use crate::sys::git::{self, Git};
use crate::sys::{files, tree};
use crate::text::glob::Paths;
use crate::text::shell;
use std::path::Path;

pub fn check(
    home: &Home,
    project: &Project,
    routine: &Routine,
    settings: &Settings,
    found: &mut Findings,
) {
    let Some(first) = routine.agents().next() else {
        return;
    };
    let ready = Needs::of(project, routine, settings, home).and_then(Needs::require);
    found
        .errors
        .extend(ready.err().as_ref().map(Error::to_string));
    for agent in routine.agents() {
        found
            .errors
            .extend(crate::agent::check(&project.root, agent, settings).err());
        match missing_account(agent, routine, settings, home) {
            Some(NoAccount::Refused(why)) => found.errors.push(why),
            Some(NoAccount::NoneFound(why)) => found.warnings.push(why),
            None => {}
        }
    }
    let root = sources::agent_root(project, routine);
    for pattern in &first.protect {
        if !tree::matches_any(
            &root,
            &Paths::with_names_at_any_depth(std::slice::from_ref(pattern)),
        ) {
            found.warnings.push(format!(
                "`protect: {pattern}` matches no file now; a glob with a \
                                         `/` starts at the project's root"
            ));
        }
    }
    for pattern in &first.read_paths {
        if tree::matches(&sources::with_home(&root, pattern).to_string_lossy()).is_empty() {
            found
                .warnings
                .push(format!("`read_paths: {pattern}` matches no file now"));
        }
    }
    if routine.workspace.is_some() && !routine.applies_its_change() && git::top_of(&root).is_some()
    {
        found.warnings.extend(uncommitted_scripts(
            &files::real(&sources::cwd(project, routine)),
            routine,
        ));
    }
}

fn uncommitted_scripts(cwd: &Path, routine: &Routine) -> Vec<String> {
    let git = Git::within(cwd);
    let is_committed = |path: &str| {
        git.run(&["rev-parse", "--verify", &format!("HEAD:./{path}")])
            .is_ok()
    };
    // A folder that is not in git is copied whole, so no script would be missing.
    if !is_committed("") {
        return Vec::new();
    }
    let scripts = routine.shell_lines().into_iter().flat_map(shell::scripts);
    let missing = scripts.filter(|script| {
        script.is_relative()
            && cwd.join(script).is_file()
            && !is_committed(&script.to_string_lossy())
    });
    missing
        .map(|script| {
            format!(
                "{} is not committed, so its workspace will not have it",
                script.display()
            )
        })
        .collect()
}
