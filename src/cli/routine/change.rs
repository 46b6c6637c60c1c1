//! `edit`, `remove`, `enable` and `disable`.

use crate::cli::{Code, Context, editor};
use crate::error::{At, Result, invalid};
use crate::report;
use crate::schedule::Cursor;
use crate::settings::project::Project;
use crate::settings::routine_files::Loaded;
use crate::settings::{Settings, routine_files};
use crate::store::presence;
use crate::sys::clock;
use crate::sys::term::say;
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

/// Starts a new schedule's grid now, so that the times that are printed hold whenever a daemon starts.
pub async fn start_schedule(
    context: &Context,
    project: &Project,
    loaded: &Loaded,
    settings: &Settings,
) -> Result<Cursor> {
    let (subject, zone) = (project.subject(loaded, &settings.mask), settings.zone());
    let start = move |db: &crate::store::Db| {
        db.update_routine(&subject.project, &subject.name, |state| {
            if subject.is_active(state) {
                state.cursor.start(
                    &subject.timing.schedule,
                    subject.timing.zone(&zone),
                    clock::now(),
                );
            }
            state.cursor.clone()
        })
    };
    context.store()?.write(start).await
}

pub async fn edit(context: &Context, name: &str) -> Result<Code> {
    let (project, settings) = (context.project().await?, context.settings()?);
    let path = routine_files::require(&project.routines(), name)?;
    let before = std::fs::read(&path).at("read", &path)?;
    let (source, copy) = editor::edit(&context.home, &format!("{name}.yaml"), &before)?;
    let kept = |problem: String| {
        invalid!(
            "{problem}\nnothing was changed; your text is in {}",
            copy.display()
        )
    };
    let loaded = routine_files::from_source(name.into(), &path, source)
        .map_err(|error| kept(error.to_string()))?;
    if std::fs::read(&path).at("read", &path)? != before {
        return Err(kept(format!(
            "{} changed while you were editing",
            path.display()
        )));
    }
    let changed = loaded.source.as_bytes() != before;
    if changed {
        crate::sys::files::write_atomic(
            &path,
            loaded.source.as_bytes(),
            path.metadata().at("read", &path)?.permissions().mode(),
        )?;
    }
    let _ = std::fs::remove_file(copy);
    presence::nudge(&context.home);
    let row = report::row_of(context.store()?.read(), &project, &settings, name)?;
    let next = row.next_in_words(clock::now(), &settings.zone());
    context.report(row.json(), || {
        say!(
            "{} {}; next: {next}",
            if changed { "saved" } else { "no change to" },
            path.display()
        )
    })
}

pub async fn remove(context: &Context, name: &str) -> Result<Code> {
    let project = context.project().await?;
    let path = routine_files::require(&project.routines(), name)?;
    let copy = context
        .home
        .state
        .join("removed")
        .join(&project.name)
        .join(format!("{name}.yaml"));
    crate::sys::files::write_atomic(&copy, &std::fs::read(&path).unwrap_or_default(), 0o600)?;
    std::fs::remove_file(&path).at("remove", &path)?;
    let routine = name.to_owned();
    let forget = move |db: &crate::store::Db| {
        db.update_routine(&project.name, &routine, |state| {
            (state.enabled, state.paused, state.failures) = (None, false, 0)
        })?;
        db.stand_down(&project.name, &routine, "removed", clock::now())
    };
    context.store()?.write(forget).await?;
    presence::nudge(&context.home);
    let value = json!({ "name": name, "removed": path, "copy": copy });
    context.report(value, || {
        say!(
            "removed {}; its history stays, and a copy is in {}",
            path.display(),
            copy.display()
        )
    })
}

pub async fn switch(context: &Context, name: &str, on: bool) -> Result<Code> {
    let (store, project, settings) = (
        context.store()?,
        context.project().await?,
        context.settings()?,
    );
    routine_files::require(&project.routines(), name)?;
    let loaded = on
        .then(|| routine_files::load(&project.routines(), name))
        .transpose()?;
    let (owner, routine) = (project.name.clone(), name.to_owned());
    store
        .write(move |db| {
            db.update_routine(&owner, &routine, |state| {
                (state.enabled, state.paused, state.failures) = (Some(on), false, 0)
            })?;
            if on {
                Ok(())
            } else {
                db.stand_down(&owner, &routine, "disabled", clock::now())
            }
        })
        .await?;
    if let Some(loaded) = &loaded {
        start_schedule(context, &project, loaded, &settings).await?;
    }
    presence::nudge(&context.home);
    let row = report::row_of(store.read(), &project, &settings, name)?;
    let daemon = crate::cli::daemon::absence(store.read(), &project)?;
    context.report(row.json(), || {
        if on {
            say!(
                "{name} is enabled on this machine; next: {}",
                row.next_in_words(clock::now(), &settings.zone())
            );
            daemon.inspect(|note| say!("{note}"));
        } else {
            say!("{name} is disabled on this machine");
        }
    })
}
