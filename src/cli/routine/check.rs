//! `routine check`: reports what would make routines fail, without running them.

use crate::check::{Findings, preflight};
use crate::cli::{Code, Context};
use crate::error::{Error, Result};
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::sys::term::{Tint, say};
use crate::text;
use serde_json::json;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

struct Checked {
    name: String,
    /// Whether the file loads.
    is_valid: bool,
    found: Findings,
}

/// Returns the project that a routine file would belong to, without recording it in the store.
fn around(file: &Path, current: &Project) -> Project {
    let folder = file
        .canonicalize()
        .ok()
        .and_then(|file| Some(file.parent()?.to_owned()))
        .unwrap_or_default();
    match folder
        .parent()
        .filter(|base| folder.ends_with("routines") && *base != current.base)
    {
        Some(base) => Project {
            root: base.into(),
            base: base.into(),
            ..current.clone()
        },
        None => current.clone(),
    }
}

fn is_a_path(name: &str) -> bool {
    routine_files::name_of(name).is_some() || name.contains('/')
}

/// Returns all the errors of a routine whose loading gave `first`.
fn errors_of(name: &str, project: &Project, first: Error) -> Vec<String> {
    let path = if is_a_path(name) {
        name.into()
    } else {
        routine_files::require(&project.routines(), name).unwrap_or_default()
    };
    let errors = routine_files::all_errors(&path, first);
    errors.iter().map(ToString::to_string).collect()
}

pub async fn run(context: &Context, names: Vec<String>, ci: bool) -> Result<Code> {
    let project = context.project()?;
    let settings = context.settings()?;
    let home = &context.home;
    let runs_by_itself = AtomicBool::new(false);
    let check = |name: &str, project: &Project, loaded: Result<routine_files::Loaded>| {
        let is_scheduled = loaded
            .as_ref()
            .is_ok_and(|loaded| loaded.routine.runs_by_itself());
        runs_by_itself.fetch_or(is_scheduled, Ordering::Relaxed);
        let is_valid = loaded.is_ok();
        let mut found = match loaded {
            Ok(loaded) if ci => crate::check::repository::check(project, &loaded.routine),
            Ok(loaded) => {
                preflight::check(home, project, &loaded, &settings, std::env::var_os("PATH"))
            }
            Err(error) => Findings {
                errors: errors_of(name, project, error),
                ..Findings::default()
            },
        };
        found.warnings.splice(0..0, found.missing.drain(..));
        for line in found.errors.iter_mut().chain(&mut found.warnings) {
            *line = text::printable(&settings.mask.text(line));
        }
        Checked {
            name: name.into(),
            is_valid,
            found,
        }
    };
    let check_named = |name: &String| {
        if is_a_path(name) {
            check(
                name,
                &around(Path::new(name), &project),
                routine_files::load_file(Path::new(name)),
            )
        } else {
            check(
                name,
                &project,
                routine_files::load(&project.routines(), name),
            )
        }
    };
    let results = if names.is_empty() {
        routine_files::load_all(&project.routines(), |name, loaded| {
            check(name, &project, loaded)
        })?
    } else {
        names.iter().map(check_named).collect()
    };
    let value = results.iter().map(|Checked { name, found, .. }| {
        json!({
            "name": name,
            "ok": found.errors.is_empty(),
            "errors": found.errors,
            "warnings": found.warnings,
        })
    });
    context.report(value.collect(), || {
        print(&results);
        if results.is_empty() {
            say!("no routines in {}", project.routines().display());
        }
    })?;
    crate::cli::daemon::warn_if_unregistered(
        context,
        &project,
        runs_by_itself.into_inner() && !ci,
    )?;
    if !ci {
        for warning in settings.secrets.warnings() {
            crate::sys::term::hint!("warning: {warning}");
        }
    }
    if names.is_empty() {
        for warning in routine_files::passed_over(&project.routines()) {
            crate::sys::term::hint!("warning: {}", text::printable(&warning));
        }
    }
    Ok(if results.iter().all(|one| one.found.errors.is_empty()) {
        0
    } else {
        2
    })
}

fn print(results: &[Checked]) {
    for Checked {
        name,
        is_valid,
        found,
    } in results
    {
        say!(
            "{}: {}",
            text::printable(name),
            match (found.errors.len(), found.warnings.len()) {
                (0, 0) => Tint::Good.on("ok"),
                (0, _) => Tint::Warn.on("valid, with warnings"),
                _ if *is_valid => Tint::Bad.on("would fail"),
                _ => Tint::Bad.on("invalid"),
            }
        );
        for error in found.errors.iter() {
            say!("  {} {error}", Tint::Bad.on("error:"));
        }
        for warning in found.warnings.iter() {
            say!("  {} {warning}", Tint::Warn.on("warning:"));
        }
    }
}
