//! `edit`, `rename`, `remove`, `enable` and `disable`.

use crate::cli::{Code, Context};
use crate::error::Result;
use crate::ops::routine_files::Edited;
use crate::ops::routines::{Removed, Renamed, Routines};
use crate::pipeline::{Run, Trigger};
use crate::report;
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::sys::clock;
use crate::sys::term::{hint, say};
use serde_json::json;

pub async fn edit(context: &Context, name: &str) -> Result<Code> {
    let project = context.project()?;
    let settings = context.settings()?;
    let Edited { path, has_changed } = routines(context, &project)?.edit(name)?;
    let row = report::row_of(
        context.store()?.read(),
        &project,
        &settings,
        name,
        &context.shared_view_or_warn().await?,
    )?;
    let next = row.next_in_words(clock::now(), &settings.zone());
    context.report(row.json(), || {
        say!(
            "{} {}; next: {next}",
            if has_changed { "saved" } else { "no change to" },
            path.display()
        )
    })
}

pub fn routines<'a>(context: &'a Context, project: &'a Project) -> Result<Routines<'a>> {
    Ok(Routines {
        home: &context.home,
        store: context.store()?,
        project,
    })
}

pub async fn rename(context: &Context, from: &str, to: &str) -> Result<Code> {
    let project = context.project_to_change().await?;
    let Renamed { path, followers } = routines(context, &project)?.rename(from, to).await?;
    let warning =
        |follower| format!("{follower} runs `after: {from}`; change that to `after: {to}`");
    let mut warnings: Vec<String> = followers.iter().map(warning).collect();
    let triggers = routine_files::load_file(&path).map(|loaded| loaded.routine.triggers);
    if triggers
        .iter()
        .flatten()
        .any(|trigger| trigger.webhook_secret().is_some())
    {
        warnings.push(format!("its webhook is now /hooks/{}/{to}", project.name));
    }
    let value = json!({ "name": to, "from": from, "path": path, "warnings": warnings });
    context.report(value, || {
        say!("{from} is now {to}, with its history and its state")
    })?;
    for warning in warnings {
        hint!("warning: {warning}");
    }
    Ok(0)
}

pub async fn remove(context: &Context, name: &str) -> Result<Code> {
    let project = context.project_to_change().await?;
    let Some(Removed { path, copy }) = routines(context, &project)?.remove(name).await? else {
        let value = json!({ "name": name, "removed": null, "copy": null });
        return context.report(value, || {
            say!("removed {name}, whose file was gone; its history stays")
        });
    };
    let value = json!({ "name": name, "removed": path, "copy": copy });
    context.report(value, || {
        say!(
            "removed {}; its history stays, and a copy is in {}",
            path.display(),
            copy.display()
        )
    })
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Every routine of the project
    #[arg(long)]
    all: bool,
}

pub async fn switch(context: &Context, which: Which, on: bool) -> Result<Code> {
    let db = context.store()?.read();
    let project = context.project_to_change().await?;
    let settings = context.settings()?;
    let names = if which.all {
        Vec::from_iter(routine_files::names(&project.routines())?)
    } else {
        which.names
    };
    // Check every name first, so that a misspelt name or an invalid file changes no routine.
    if names.len() > 1 {
        for name in &names {
            if on {
                drop(routine_files::load(&project.routines(), name)?)
            } else {
                drop(routine_files::require(&project.routines(), name)?)
            }
        }
    }
    let routines = routines(context, &project)?;
    let switches = &**context.link()?;
    for name in &names {
        if on {
            routines.enable(name, &settings, switches).await?
        } else {
            let is_accepted = |run: &Run| !run.has_begun() && run.trigger != Trigger::Schedule;
            let waiting = db
                .unfinished(&project.name, name)?
                .into_iter()
                .filter(is_accepted)
                .count();
            routines.disable(name, &settings, switches).await?;
            if waiting > 0 {
                hint!(
                    "{name} had {} for events or items waiting; those are cancelled",
                    crate::text::count(waiting, "run")
                );
            }
        }
    }
    let shared = context.shared_view().await?;
    let row = |name: &String| report::row_of(db, &project, &settings, name, &shared);
    let rows = names.iter().map(row).collect::<Result<Vec<_>>>()?;
    let daemon = crate::cli::daemon::why_unserved(db, &project)?;
    let value = match &rows[..] {
        [only] if !which.all => only.json(),
        all => all.iter().map(report::RoutineRow::json).collect(),
    };
    context.report(value, || {
        for row in &rows {
            let next = row.next_in_words(clock::now(), &settings.zone());
            let place = if row.is_shared() {
                "every machine"
            } else {
                "this machine"
            };
            if on {
                say!("{} is enabled on {place}; next: {next}", row.name)
            } else {
                say!("{} is disabled on {place}", row.name)
            }
        }
        if rows.is_empty() {
            say!("no routines in {}", project.routines().display());
        }
        if let Some(note) = daemon
            && on
        {
            say!("{note}");
        }
    })
}
