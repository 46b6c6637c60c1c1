//! Resolves the files and folders that a routine names, relative to its project.

use super::agent_file::{self, AgentFile};
use super::project::Project;
use crate::error::{Result, invalid};
use crate::routine::{ModelSpec, Prompt, Routine, template};
use crate::settings::home;
use crate::sys::files;
use crate::text::json_schema::Validator;
use crate::text::shell;
use serde_json::Value;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The files that a model's request is made from.
pub struct Sources {
    pub prompt: String,
    pub agent: AgentFile,
    pub schema: Option<Value>,
}

impl Sources {
    pub fn load(project: &Project, routine: &Routine, spec: &ModelSpec) -> Result<Self> {
        let prompt = match &spec.prompt {
            Prompt::Text(text) => text.clone(),
            Prompt::File(name) => {
                let path = locate(project, name);
                let text = files::read_text(&path)?;
                let mut scope = template::PlaceholderScope::after(
                    &routine.timing,
                    routine.items.as_ref().map(|items| items.sharing()),
                    &routine.pre_commands,
                )
                .when_skipping_on(routine.skip_prompt_on);
                if routine.workspace.is_some() {
                    scope = scope.with("diff");
                }
                for (index, line) in text.lines().enumerate() {
                    scope.check(line).map_err(|problem| {
                        invalid!("{}:{}: {problem}", path.display(), index + 1)
                    })?;
                }
                text
            }
        };
        let agent = spec
            .agent
            .as_ref()
            .map(|name| agent_file::load(&project.root, name))
            .transpose()?
            .unwrap_or_default();
        Ok(Self {
            prompt,
            agent,
            schema: schema(project, spec)?,
        })
    }
}

/// Resolves a file name in a routine. Tries the project's root, its base and then `routines/`.
pub fn locate(project: &Project, name: &str) -> PathBuf {
    let places = [
        project.root.join(name),
        project.base.join(name),
        project.routines().join(name),
    ];
    places
        .iter()
        .find(|path| path.exists())
        .unwrap_or(&places[0])
        .clone()
}

pub fn schema(project: &Project, spec: &ModelSpec) -> Result<Option<Value>> {
    let (place, schema) = match &spec.output_schema {
        None => return Ok(None),
        Some(Value::String(name)) => {
            let path = locate(project, name);
            let broken = |error: serde_json::Error| {
                invalid!(
                    "{}:{}: the schema is not JSON: {error}",
                    path.display(),
                    error.line()
                )
            };
            (
                path.display().to_string(),
                serde_json::from_str(&files::read_text(&path)?).map_err(broken)?,
            )
        }
        Some(inline) => ("output_schema".into(), inline.clone()),
    };
    Validator::new(&schema).map_err(|problem| invalid!("{place}: {problem}"))?;
    Ok(Some(schema))
}

pub fn cwd(project: &Project, routine: &Routine) -> PathBuf {
    match &routine.cwd {
        Some(cwd) => with_home(&project.root, cwd),
        None => project.root.clone(),
    }
}

/// Resolves a path that starts with `~`, is absolute, or is relative to `folder`.
pub fn with_home(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), home::user_home()) {
        (Ok(rest), Ok(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

pub fn path_of(routine: &Routine, inherited: Option<OsString>) -> OsString {
    let own = crate::settings::config::named(&routine.env, "PATH").map(Into::into);
    own.or(inherited)
        .unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

/// Returns the paths of a routine's scripts, prompt files and schemas. They need not exist.
pub fn files_named_by(project: &Project, routine: &Routine) -> Vec<PathBuf> {
    let cwd = cwd(project, routine);
    let lines = routine.shell_lines().into_iter();
    let mut named: Vec<PathBuf> = lines
        .flat_map(shell::scripts)
        .map(|script| cwd.join(script))
        .collect();
    for spec in routine.handler_models() {
        if let Prompt::File(name) = &spec.prompt {
            named.push(locate(project, name));
        }
        if let Some(Value::String(name)) = &spec.output_schema {
            named.push(locate(project, name));
        }
    }
    named
}

/// Returns the folder that an agent's `write_paths` and `protect` are relative to. That is the
/// project's root, unless the routine's `cwd` is outside it or the root contains the user's whole
/// home folder. Then it is the `cwd`.
pub fn agent_root(project: &Project, routine: &Routine) -> PathBuf {
    let root = files::real(&project.root);
    let cwd = files::real(&cwd(project, routine));
    if cwd.starts_with(&root) && !home::is_home_or_above(&root) {
        root
    } else {
        cwd
    }
}

/// Fails if an agent would work in the user's home folder or above, where all keys and logins are.
pub fn require_agent_folder(project: &Project, routine: &Routine) -> Result<()> {
    let root = agent_root(project, routine);
    let needs_a_folder =
        routine.workspace.is_some() || routine.agents().any(|agent| agent.asks_for_files);
    if needs_a_folder && home::is_home_or_above(&root) {
        return Err(invalid!(
            "its agent would work in {}, which holds all of your home folder; name a folder for \
             it, as with `cwd: ~/notes`",
            root.display()
        ));
    }
    Ok(())
}
