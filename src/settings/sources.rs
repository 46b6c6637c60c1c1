//! The files and folders that a routine names, found from its project.

use super::agent_file::{self, AgentFile};
use super::project::Project;
use crate::error::{Result, invalid};
use crate::routine::{ModelSpec, Prompt, Routine, template};
use crate::settings::routine_files;
use crate::settings::routine_files::Loaded;
use crate::sys::files;
use crate::text::json_schema::Validator;
use crate::text::{glob, shell};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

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
                let mut scope = template::Scope::after(
                    &routine.timing,
                    routine.items.as_ref(),
                    &routine.pre_commands,
                );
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

/// A file that a routine names: from the project's root, or else from beside the routine.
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
    let Some(cwd) = &routine.cwd else {
        return project.root.clone();
    };
    match (
        std::path::Path::new(cwd).strip_prefix("~"),
        crate::settings::home::user_home(),
    ) {
        (Ok(rest), Ok(home)) => home.join(rest),
        _ => project.root.join(cwd),
    }
}

pub fn path_of(routine: &Routine, inherited: Option<OsString>) -> OsString {
    let own = crate::settings::config::named(&routine.env, "PATH").map(Into::into);
    own.or(inherited)
        .unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

/// The scripts that the project's other routines run, from the project's root, each with the name
/// of such a routine.
pub fn scripts_of_others(project: &Project, own_name: &str) -> BTreeMap<PathBuf, String> {
    let scripts = |name: &str, loaded: Result<Loaded>| {
        let routine = loaded.ok().filter(|_| name != own_name)?.routine;
        let cwd = cwd(project, &routine);
        let named = routine.shell_lines().into_iter().flat_map(shell::scripts);
        let inside = named
            .filter_map(|script| glob::normal(cwd.join(script).strip_prefix(&project.root).ok()?));
        Some(
            inside
                .map(|path| (path, name.to_owned()))
                .collect::<Vec<_>>(),
        )
    };
    let all = routine_files::load_all(&project.routines(), scripts).unwrap_or_default();
    all.into_iter().flatten().flatten().collect()
}

/// The folder from which an agent's `write_paths` and `protect` start: the project's root, unless
/// it works elsewhere.
pub fn agent_root(project: &Project, routine: &Routine) -> PathBuf {
    let root = files::real(&project.root);
    let cwd = files::real(&cwd(project, routine));
    // The personal project's root is the user's home, which is no thing to check out.
    let is_a_checkout = project.is_personal() && routine.workspace.is_some();
    if cwd.starts_with(&root) && !is_a_checkout {
        root
    } else {
        cwd
    }
}
