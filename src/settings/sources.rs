//! The files and folders that a routine names, found from its project.

use super::agent_file::{self, AgentFile};
use super::project::Project;
use crate::error::{Result, invalid};
use crate::routine::{ModelSpec, Prompt, Routine, template};
use crate::sys::files;
use crate::text::json_schema::Validator;
use serde_json::Value;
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
                let scope = template::Scope::after(routine.items.as_ref(), &routine.pre_commands);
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
fn locate(project: &Project, name: &str) -> PathBuf {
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
