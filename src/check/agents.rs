//! What an agent could spoil, or would lack, where it is to work.

use std::path::Path;

use crate::agent::runtime::account::{Account, Source};
use crate::agent::{Guard, changes};
use crate::routine::{AgentSpec, Routine};
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::routine_files::Loaded;
use crate::settings::{Settings, sources};
use crate::sys::files;
use crate::sys::git::{self, Git};
use crate::text::shell;

pub fn warnings(
    home: &Home,
    project: &Project,
    loaded: &Loaded,
    settings: &Settings,
) -> Vec<String> {
    let Loaded { name, routine, .. } = loaded;
    let mut warnings = Vec::new();
    if !routine.has_writing_agent() {
        return warnings;
    }
    let root = sources::agent_root(project, routine);
    let cwd = files::real(&sources::cwd(project, routine));
    let scripts = sources::scripts_of_others(project, name);
    for agent in routine.agents() {
        let guard = Guard::new(&root, &cwd, routine, Some(agent), &settings.config, home);
        if routine.workspace.is_none() {
            warnings.extend(changes::uncommitted_work(&guard));
        }
        let is_exposed = |script: &Path| {
            root == files::real(&project.root)
                && guard.is_in_write_paths(script)
                && !guard.is_protected(script)
        };
        for (script, other) in scripts.iter().filter(|(script, _)| is_exposed(script)) {
            warnings.push(format!(
                "its agent may write {}, which the routine {other} runs; add it to `protect`",
                script.display()
            ));
        }
        warnings.extend(missing_account(agent, routine, settings));
    }
    if routine.workspace.is_some() && git::top_of(&root).is_some() {
        warnings.extend(uncommitted_scripts(&cwd, routine));
    }
    warnings.sort();
    warnings.dedup();
    warnings
}

fn missing_account(agent: &AgentSpec, routine: &Routine, settings: &Settings) -> Option<String> {
    let runtime = agent.runtime.as_ref()?;
    let account = Account::of(runtime, routine, &settings.secrets)
        .filter(|account| account.source == Source::NoneFound)?;
    Some(format!(
        "`{}` has no login and no key; unless its own settings name a provider, log in, or run \
         `apx secret set {}`",
        runtime.program()?,
        account.keys[0]
    ))
}

fn uncommitted_scripts(cwd: &Path, routine: &Routine) -> Vec<String> {
    let git = Git::within(cwd);
    let is_committed = |path: &str| {
        git.run(&["rev-parse", "--verify", &format!("HEAD:./{path}")])
            .is_ok()
    };
    // A folder that git does not hold is copied whole.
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
