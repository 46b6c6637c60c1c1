//! `apx project`: registers, lists and removes the projects that the daemon serves.

use super::{Code, Context};
use crate::error::Result;
use crate::ops::projects;
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::sys::term::{self, say};
use crate::text;
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have the daemon serve a folder. This is the decision to trust the commands in its routines
    Add {
        /// [default: this folder]
        dir: Option<PathBuf>,
        /// [default: the folder's name]
        #[arg(long)]
        name: Option<String>,
    },
    /// List the projects that the daemon serves
    #[command(visible_alias = "ls")]
    List,
    /// Stop serving a project. Its files and its history stay
    #[command(visible_alias = "rm")]
    Remove {
        #[arg(value_name = "PATH|NAME")]
        which: String,
    },
}

fn count(project: &Project) -> usize {
    routine_files::names(&project.routines()).map_or(0, |names| names.len())
}

fn json(project: &Project) -> Value {
    json!({
        "name": project.name,
        "path": project.base,
        "routines": count(project),
        "registered": project.registered,
    })
}

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    let home = &context.home;
    let store = context.store()?;
    match command {
        Command::Add { dir, name } => {
            let dir = dir
                .or(context.choice.clone().map(Into::into))
                .unwrap_or_else(|| ".".into());
            let project = projects::add(home, store, &dir, name).await?;
            let daemon = super::daemon::why_unserved(store.read(), &project)?;
            context.report(json(&project), || {
                say!(
                    "registered `{}`, with {} in {}",
                    project.name,
                    text::count(count(&project), "routine"),
                    project.routines().display()
                );
                if let Some(note) = daemon {
                    say!("{note}");
                }
            })
        }
        Command::List => {
            let projects = store.read().registered_projects(home)?;
            let place = |project: &Project| {
                format!(
                    "{}{}",
                    project.base.display(),
                    if project.root.is_dir() {
                        ""
                    } else {
                        " (missing)"
                    }
                )
            };
            context.report(projects.iter().map(json).collect(), || {
                let rows = projects.iter().map(|project| {
                    [
                        (&project.name).into(),
                        count(project).to_string().into(),
                        place(project).into(),
                    ]
                });
                term::table(Some(["NAME", "ROUTINES", "FOLDER"]), rows);
            })
        }
        Command::Remove { which } => {
            let project = projects::select(home, store.read(), Some(&which))?;
            let project = projects::remove(home, store, project).await?;
            context.report(json(&project), || {
                say!(
                    "`{}` is no longer served; its files and its history stay",
                    project.name
                )
            })
        }
    }
}
