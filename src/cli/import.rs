//! `apx import`: plans an import, applies it unless it is a dry run, and prints the plan.

use super::{Code, Context};
use crate::error::{At, Error, Result, invalid};
use crate::import::crontab::{Import, UserField};
use crate::import::{Fate, Plan};
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::sys::files;
use crate::sys::term::{Tint, say};
use crate::text::mask::Mask;
use crate::{import, text};
use std::io::Read;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// From a Node.js APX home: projects, routines, models, keys, Telegram channels and memory
    Apx {
        /// [default: ~/.apx]
        dir: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// From a crontab, into the personal project unless --project names another
    #[command(after_help = "Example:\n  apx import crontab --dry-run")]
    Crontab {
        /// A file, or - for stdin [default: what `crontab -l` prints]
        file: Option<PathBuf>,
        /// Whether each job names a user, as in /etc/crontab [default: by the file's place and its
        /// lines]
        #[arg(long, value_name = "yes|no")]
        user_field: Option<UserField>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// Show what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Bring routines in enabled. Stop the old scheduler first, or both will fire them
    #[arg(long)]
    enable: bool,
}

fn user_field_by_place(file: Option<&std::path::Path>) -> Option<UserField> {
    let Some(file) = file else {
        return Some(UserField::No);
    };
    let file = file.canonicalize().ok()?;
    (file.ends_with("etc/crontab") || file.parent()?.ends_with("cron.d")).then_some(UserField::Yes)
}

fn read_crontab(file: Option<PathBuf>) -> Result<String> {
    let mut bytes = Vec::new();
    match file {
        Some(path) if path.as_os_str() != "-" => return files::read_text(&path),
        Some(_) => drop(
            std::io::stdin()
                .take(files::MAX_TEXT + 1)
                .read_to_end(&mut bytes)
                .at("read", "stdin")?,
        ),
        None => {
            let listed = std::process::Command::new("crontab")
                .arg("-l")
                .output()
                .map_err(|error| {
                    crate::error::failed!("cannot run `crontab -l` ({error}); name a file instead")
                })?;
            if !listed.status.success() {
                return Err(invalid!(
                    "`crontab -l` failed ({}); name a file instead",
                    text::excerpt(&String::from_utf8_lossy(&listed.stderr), 200)
                ));
            }
            bytes = listed.stdout;
        }
    }
    if bytes.len() as u64 > files::MAX_TEXT {
        return Err(invalid!(
            "the crontab is larger than the limit of {}",
            text::size(files::MAX_TEXT)
        ));
    }
    files::decode(bytes).map_err(|problem| Error::Invalid(format!("crontab:{problem}")))
}

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    let home = &context.home;
    let (mut plan, options): (Plan, _) = match command {
        Command::Apx { .. } if context.choice.is_some() => {
            return Err(invalid!(
                "each routine goes to its own project's folder; leave out --project"
            ));
        }
        Command::Apx { dir, options } => {
            let dir = dir.map_or_else(
                || crate::settings::home::user_home().map(|home| home.join(".apx")),
                Ok,
            )?;
            (import::node::plan(&dir, home, options.enable)?, options)
        }
        Command::Crontab {
            file,
            user_field,
            options,
        } => {
            let project = if context.choice.is_some() {
                context.project()?
            } else {
                Project::personal(home)?
            };
            let settings = context.settings()?;
            let import = Import {
                project: &project,
                secrets: &settings.secrets,
                alerts: &settings.config.alerts,
                enable: options.enable,
                user_field: user_field.or(user_field_by_place(file.as_deref())),
            };
            (import.plan(&read_crontab(file)?), options)
        }
    };
    plan.survey(home)?;
    if !options.dry_run {
        crate::ops::import::apply(&plan, home, context.store()?).await?;
    }
    let mask = Mask::new(
        plan.secrets
            .iter()
            .filter(|(name, _)| !crate::settings::secrets::is_setting(name))
            .cloned(),
    );
    let mut projects = if options.dry_run {
        Vec::new()
    } else {
        context.store()?.read().registered_projects(home)?
    };
    projects.retain(|project| {
        plan.items.iter().any(|item| {
            item.is_routine
                && item
                    .path
                    .parent()
                    .and_then(|folder| folder.canonicalize().ok())
                    .is_some_and(|folder| {
                        project
                            .routines()
                            .canonicalize()
                            .is_ok_and(|own| own == folder)
                    })
        })
    });
    let mut value = plan.json(&mask);
    value["dry_run"] = options.dry_run.into();
    context.report(value, || {
        print_plan(&plan, &options, &mask, home, &projects);
    })?;
    let mut routines = plan.items.iter().filter(|item| item.is_routine).peekable();
    Ok(
        (routines.peek().is_some() && routines.all(|item| matches!(item.fate, Fate::Left(_))))
            .into(),
    )
}

/// Prints what was or would be imported. `projects` are the projects that received routines.
fn print_plan(plan: &Plan, options: &Options, mask: &Mask, home: &Home, projects: &[Project]) {
    let wrote = if options.dry_run {
        "would write"
    } else {
        "wrote"
    };
    for item in &plan.items {
        match &item.fate {
            Fate::New => say!("{} {}", Tint::Good.on(wrote), item.path.display()),
            Fate::Present => say!("{} {}", Tint::Dim.on("already there:"), item.path.display()),
            Fate::Left(why) => say!(
                "{} {}: {}",
                Tint::Warn.on("not imported:"),
                text::printable(&item.name),
                text::printable(&mask.text(why))
            ),
        }
        if options.dry_run && item.fate == Fate::New && item.is_routine {
            for line in mask.text(&String::from_utf8_lossy(&item.bytes)).lines() {
                say!("    {}", Tint::Dim.on(&text::printable(line)));
            }
        }
        for note in item.notes.iter() {
            say!("  note: {}", text::printable(&mask.text(note)));
        }
    }
    if !plan.secrets.is_empty() {
        say!(
            "{} {} to {}",
            Tint::Good.on(wrote),
            plan.secrets
                .iter()
                .map(|(name, _)| &**name)
                .collect::<Vec<_>>()
                .join(", "),
            home.secrets_file().display()
        );
    }
    for note in plan.notes.iter() {
        say!("note: {}", text::printable(&mask.text(note)));
    }
    let count = plan
        .items
        .iter()
        .filter(|item| item.is_routine && item.fate == Fate::New)
        .count();
    say!(
        "\n{} {}",
        text::count(count, "routine"),
        if options.dry_run {
            "would be imported"
        } else {
            "imported"
        }
    );
    let may_be_disabled = plan.items.iter().any(|item| {
        item.is_routine
            && (item.fate == Fate::Present || (item.fate == Fate::New && !options.enable))
    });
    if may_be_disabled && !options.dry_run {
        if count > 0 && !options.enable {
            say!("they are disabled until you have stopped the old scheduler:")
        } else {
            say!("those that were already there stay enabled or disabled as they were:")
        }
        for project in projects {
            say!(
                "  apx routine list --project {0}, then apx routine enable NAME --project \
                     {0}, or --all for NAME",
                text::shell_quote(&project.name)
            );
        }
    }
}
