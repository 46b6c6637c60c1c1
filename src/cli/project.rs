use super::{Code, Context};
use crate::error::{Result, invalid};
use crate::settings::project::{PERSONAL, Project};
use crate::settings::routine_files;
use crate::sys::term::say;
use crate::sys::{clock, term};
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
    json!({ "name": project.name, "path": project.base, "routines": count(project), "registered": project.registered })
}

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    let (home, store) = (&context.home, context.store()?);
    match command {
        Command::Add { dir, name } => {
            let dir = dir
                .or(context.choice.clone().map(Into::into))
                .unwrap_or_else(|| ".".into());
            let project = Project::at(home, store, &dir, name.as_deref())
                .await?
                .register(store)
                .await?;
            crate::store::presence::nudge(home);
            let daemon = super::daemon::absence(store.read(), &project)?;
            context.report(json(&project), || {
                say!(
                    "registered `{}`, with {} in {}",
                    project.name,
                    text::count(count(&project), "routine"),
                    project.routines().display()
                );
                daemon.inspect(|note| say!("{note}"));
            })
        }
        Command::List => {
            let projects = Project::registered(home, store.read())?;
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
            let project = Project::select(home, store, Some(&which)).await?;
            if project.name == PERSONAL || !project.registered {
                return Err(invalid!(
                    "`{}` is not a project that was added; see `apx project list`",
                    project.name
                ));
            }
            let Project { name, root, .. } = project.clone();
            store
                .write(move |db| {
                    db.routines(&name)?.keys().try_for_each(|routine| {
                        db.stand_down(&name, routine, "removed", clock::now())
                    })?;
                    db.save_project(&name, &root, false)
                })
                .await?;
            crate::store::presence::nudge(home);
            let project = Project {
                registered: false,
                ..project
            };
            context.report(json(&project), || {
                say!(
                    "`{}` is no longer served; its files and its history stay",
                    project.name
                )
            })
        }
    }
}
