//! Finding the project that a command means, and having the daemon serve one.
//!
//! Looking a project up changes nothing. Only `apx project add` moves a name to another folder.

use crate::error::{At, Result, invalid};
use crate::routine::check_name;
use crate::runner::commit;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::store::{Reader, Store, presence};
use crate::sys::files;
use std::path::{Path, PathBuf};

/// Returns the project that `--project` names, else the nearest enclosing folder that looks like a
/// project, else the personal project.
pub fn select(home: &Home, db: &Reader, choice: Option<&str>) -> Result<Project> {
    if let Some(choice) = choice {
        return match db.project(home, choice) {
            Err(_) if Path::new(choice).is_dir() => in_folder(home, db, Path::new(choice)),
            named => named,
        };
    }
    let here = std::env::current_dir().at("find", ".")?;
    match Project::around(&here) {
        Some(folder) => in_folder(home, db, folder),
        None => Project::personal(home),
    }
}

/// Returns the project in `folder`. An unknown folder gets an unused name, which is provisional
/// until `remember` stores it.
pub fn in_folder(home: &Home, db: &Reader, folder: &Path) -> Result<Project> {
    let root = real_folder(folder)?;
    let projects = db.projects(home)?;
    if let Some(known) = known_at(&projects, &root) {
        return Ok(known.clone());
    }
    let stem = usual_name(&root);
    let mut names =
        std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
    let name = names.find(|name| projects.iter().all(|project| project.name != *name));
    Ok(Project::in_folder(name.unwrap_or(stem), root))
}

fn real_folder(folder: &Path) -> Result<PathBuf> {
    let root = folder.canonicalize().at("open", folder)?;
    if root.is_dir() && root.to_str().is_some() {
        return Ok(root);
    }
    Err(invalid!(
        "{} cannot be a project; give a folder whose path is UTF-8",
        root.display()
    ))
}

fn known_at<'a>(projects: &'a [Project], root: &Path) -> Option<&'a Project> {
    let is_there = |project: &&Project| {
        if project.is_personal() {
            project.base.canonicalize().is_ok_and(|base| base == root)
        } else {
            project.root == root
        }
    };
    projects.iter().find(is_there)
}

fn usual_name(root: &Path) -> String {
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_start_matches('.');
    if check_name(name).is_ok() {
        name.into()
    } else {
        "project".into()
    }
}

/// Stores the project, which reserves its name. Call this before storing anything under that name.
pub async fn remember(home: &Home, store: &Store, project: Project) -> Result<Project> {
    if store.read().projects(home)?.contains(&project) {
        return Ok(project);
    }
    let home = home.clone();
    store
        .write(move |db| {
            let project = in_folder(&home, db, &project.root)?;
            db.save_project(&project).map(|()| project)
        })
        .await
}

/// Makes the daemon serve a project, under its current name.
pub async fn register(home: &Home, store: &Store, project: Project) -> Result<Project> {
    if project.registered {
        return Ok(project);
    }
    add_as(home, store, project.root, Naming::Keep).await
}

/// Like `register`, but the folder may take over the name and history of a project whose folder is
/// gone. Unfinished runs move to the new folder only if `name` is given.
pub async fn add(
    home: &Home,
    store: &Store,
    folder: &Path,
    name: Option<String>,
) -> Result<Project> {
    add_as(
        home,
        store,
        real_folder(folder)?,
        name.map_or(Naming::Usual, Naming::Given),
    )
    .await
}

enum Naming {
    Keep,
    Usual,
    Given(String),
}

async fn add_as(home: &Home, store: &Store, root: PathBuf, naming: Naming) -> Result<Project> {
    let own_home = home.clone();
    let added = store.write(move |db| {
        let mut project = in_folder(&own_home, db, &root)?;
        if project.is_personal() {
            return Ok(project);
        }
        let projects = db.projects(&own_home)?;
        match naming {
            Naming::Keep => {}
            Naming::Usual if projects.contains(&project) => {}
            Naming::Usual => {
                project.name = vacated(&projects, &usual_name(&root)).unwrap_or(project.name)
            }
            Naming::Given(name) => {
                require_available(&projects, &project, &name)?;
                db.set_root(&name, None, &root)?;
                project.name = name;
            }
        }
        project.registered = true;
        db.save_project(&project).map(|()| project)
    });
    let added = added.await?;
    presence::nudge(home);
    Ok(added)
}

/// Returns `name` if it belongs to a project whose folder is gone.
fn vacated(projects: &[Project], name: &str) -> Option<String> {
    let holder = projects.iter().find(|project| project.name == name)?;
    (!holder.is_personal() && !holder.root.exists()).then(|| name.into())
}

fn require_available(projects: &[Project], project: &Project, name: &str) -> Result<()> {
    check_name(name).map_err(|problem| invalid!("{problem}"))?;
    // A moved folder may have got a name of its own, by a manual run, before it was added again.
    let has_moved_here = !project.registered && vacated(projects, name).is_some();
    if project.name == name || has_moved_here {
        Ok(())
    } else if projects.contains(project) {
        Err(invalid!(
            "{} already has its history under the name `{}`; leave out --name",
            project.root.display(),
            project.name
        ))
    } else if projects.iter().any(|other| other.name == name) {
        Err(invalid!(
            "another project is named `{name}`; choose another name"
        ))
    } else {
        Ok(())
    }
}

/// Stops serving a project. Its files and its history stay.
pub async fn remove(home: &Home, store: &Store, mut project: Project) -> Result<Project> {
    if project.is_personal() || !project.registered {
        return Err(invalid!(
            "`{}` is not a project that was added; see `apx project list`",
            project.name
        ));
    }
    project.registered = false;
    let removed = store.write(move |db| {
        for routine in db.routines(&project.name)?.keys() {
            commit::cancel_pending(db, &project.name, routine, "removed")?;
        }
        db.save_project(&project).map(|()| project)
    });
    let removed = removed.await?;
    presence::nudge(home);
    Ok(removed)
}

/// The repository's own routines. There two fire every few seconds, as a demonstration, so each
/// comes with the schedule that a user's copy gets.
const STARTERS: &[(&str, &str, &str)] = &[
    (
        "alive.yaml",
        include_str!("../../routines/alive.yaml"),
        "every:1h",
    ),
    (
        "disk-report.yaml",
        include_str!("../../routines/disk-report.yaml"),
        "every day at 9am",
    ),
    (
        "weekly-digest.yaml",
        include_str!("../../routines/weekly-digest.yaml"),
        "mondays at 9am",
    ),
];

fn with_schedule(source: &str, schedule: &str) -> String {
    let line = |line: &str| {
        if line.starts_with("schedule:") {
            format!("schedule: {schedule}\n")
        } else {
            format!("{line}\n")
        }
    };
    source.lines().map(line).collect()
}

/// Makes a folder a registered project. One with no routines gets the starters, whose paths are
/// returned.
pub async fn init(home: &Home, store: &Store, dir: &Path) -> Result<(Project, Vec<PathBuf>)> {
    std::fs::create_dir_all(dir.join("routines")).at("create", dir.join("routines"))?;
    let project = in_folder(home, store.read(), dir)?;
    let mut written = Vec::new();
    if routine_files::names(&project.routines())?.is_empty() {
        for (name, source, schedule) in STARTERS {
            let path = project.routines().join(name);
            files::write_atomic(&path, with_schedule(source, schedule).as_bytes(), 0o644)?;
            written.push(path);
        }
    }
    Ok((register(home, store, project).await?, written))
}
