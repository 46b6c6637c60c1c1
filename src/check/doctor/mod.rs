//! The checks of `apx doctor`, which finds out why nothing ran. Routines are checked in the
//! service's environment, not in this shell's.

mod project;
mod shell;

use crate::error::Result;
use crate::report::remote::SharedView;
use crate::settings::cluster::NOT_BUILT;
use crate::text::{string_enum, time};
use project::{Runs, examine_project};
pub use shell::only_in_this_shell;
use std::path::PathBuf;

use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::Reader;
use crate::store::presence::Presence;
use crate::sys::clock;
use crate::text;
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

string_enum!(Level { Ok = "ok", Warning = "warning", Problem = "problem" });

#[derive(serde::Serialize)]
pub struct Finding {
    pub level: Level,
    pub subject: String,
    /// What was found. For a warning or a problem, it includes the fix.
    pub message: String,
}

#[derive(Default)]
struct Diagnosis(Vec<Finding>);

impl Diagnosis {
    fn add(&mut self, level: Level, subject: &str, message: impl ToString) {
        self.0.push(Finding {
            level,
            subject: subject.into(),
            message: message.to_string(),
        });
    }

    fn unless_failed<T>(&mut self, subject: &str, result: Result<T>) -> Option<T> {
        result
            .inspect_err(|error| self.add(Level::Problem, subject, error))
            .ok()
    }
}

/// What the service manager knows.
pub struct ServiceFacts {
    /// The service's unit file, or `None` if the service is not installed.
    pub file: Option<PathBuf>,
    pub is_active: bool,
    pub is_launchd: bool,
    /// A warning if the service would stop when the user logs out.
    pub linger_warning: Option<&'static str>,
    /// The environment that the service has, or would have if it were installed now.
    pub environment: BTreeMap<String, String>,
}

pub fn examine(
    home: &Home,
    only: Option<Project>,
    shared: &SharedView,
    service: impl FnOnce(&Settings) -> ServiceFacts,
) -> Vec<Finding> {
    let mut found = Diagnosis::default();
    let settings = found.unless_failed("settings", Settings::load(home));
    let db = found.unless_failed(
        "store",
        Reader::open(&home.state).and_then(|db| db.check_integrity().map(|()| db)),
    );
    if let Some(db) = &db {
        found.add(Level::Ok, "store", db.path().display());
    }
    if rustix::fs::statvfs(&home.state)
        .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < 50 << 20)
    {
        found.add(
            Level::Problem,
            "store",
            "its disk has under 50 MiB free, and nothing runs that cannot be recorded; make room",
        );
    }
    for (path, mode) in [(home.secrets_file(), "600"), (home.state.clone(), "700")] {
        if path
            .metadata()
            .is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0)
        {
            found.add(
                Level::Problem,
                "permissions",
                format!(
                    "others can open {}; run `chmod {mode} {}`",
                    path.display(),
                    text::shell_quote(&path.to_string_lossy())
                ),
            );
        }
    }
    if let (Some(settings), Some(db)) = (settings, db) {
        let service = service(&settings);
        let checked = examine_rest(&mut found, home, &db, settings, service, only, shared);
        found.unless_failed("store", checked);
    }
    found.0
}

fn examine_rest(
    found: &mut Diagnosis,
    home: &Home,
    db: &Reader,
    mut settings: Settings,
    service: ServiceFacts,
    only: Option<Project>,
    shared: &SharedView,
) -> Result<()> {
    examine_zone(found, &settings);
    let daemon = Presence::find(db)?;
    examine_daemon(found, daemon.as_ref());
    examine_cluster(found, &settings, shared);
    examine_service(found, &service);
    if service.is_launchd {
        for warning in super::launchd::warnings(home, db, &settings)? {
            found.add(Level::Warning, "macOS", warning);
        }
    }
    for warning in [
        settings.secrets.warnings(),
        only_in_this_shell(home, db, &settings)?,
    ]
    .concat()
    {
        found.add(Level::Warning, "keys", warning);
    }
    let environment = service.environment;
    let of_daemon = match &daemon {
        Some(daemon) if service.file.is_none() => daemon.path.clone(),
        _ => None,
    };
    let path = of_daemon.or(environment.get("PATH").cloned());
    settings.secrets.environment = Some(environment);
    examine_channels(found, &settings);
    let mut projects = db.registered_projects(home)?;
    let here = std::env::current_dir().unwrap_or_default();
    if let Some(folder) = Project::around(&here).filter(|folder| {
        projects
            .iter()
            .all(|project| project.base.canonicalize().ok().as_deref() != Some(*folder))
    }) {
        found.add(
            Level::Warning,
            "project",
            format!(
                "{} is not registered, so its routines do not run; run `apx project add` there",
                folder.display()
            ),
        );
    }
    projects.extend(db.projects(home)?.into_iter().filter(|project| {
        !project.registered && daemon.as_ref().is_some_and(|daemon| daemon.serves(project))
    }));
    for project in only.map_or(projects, |project| vec![project]) {
        let is_watched = daemon
            .as_ref()
            .is_some_and(|daemon| daemon.serves(&project));
        let examined = examine_project(
            found,
            home,
            db,
            &project,
            &settings,
            Runs {
                path: path.as_deref(),
                is_watched,
                shared,
            },
        );
        found.unless_failed(&project.name, examined);
    }
    Ok(())
}

fn examine_cluster(found: &mut Diagnosis, settings: &Settings, shared: &SharedView) {
    let Some(config) = &settings.config.cluster else {
        return;
    };
    match shared {
        SharedView::Seen(cluster) => {
            let up = text::count(cluster.machines_up(clock::now()), "machine");
            found.add(
                Level::Ok,
                "cluster",
                format!("{} answers, with {up} up", config.temporal),
            );
        }
        SharedView::OutOfReach(cause) => found.add(Level::Problem, "cluster", cause),
        SharedView::Alone => found.add(Level::Problem, "cluster", NOT_BUILT),
    }
}

fn examine_zone(found: &mut Diagnosis, settings: &Settings) {
    let zone = settings.zone();
    if zone.is_unknown() {
        found.add(
            Level::Warning,
            "zone",
            "the system's time zone cannot be read, so UTC is used; set `timezone` in config.yaml",
        )
    } else {
        found.add(
            Level::Ok,
            "zone",
            format!(
                "{}, where it is {}",
                time::zone_name(&zone),
                time::local(clock::now(), &zone)
            ),
        )
    }
}

fn examine_daemon(found: &mut Diagnosis, daemon: Option<&Presence>) {
    match daemon {
        None => found.add(
            Level::Problem,
            "daemon",
            "it is not running; start it with `apx daemon start`",
        ),
        Some(Presence {
            only: Some(only), ..
        }) => found.add(
            Level::Warning,
            "daemon",
            format!("it serves only `{only}`; stop it, and start it without --project"),
        ),
        Some(Presence { version, .. })
            if !version.is_empty() && version != env!("CARGO_PKG_VERSION") =>
        {
            found.add(
                Level::Warning,
                "daemon",
                format!("it still runs version {version}; run `apx daemon restart`"),
            );
        }
        Some(_) => found.add(Level::Ok, "daemon", "it is running"),
    }
}

fn examine_service(found: &mut Diagnosis, service: &ServiceFacts) {
    match &service.file {
        None => found.add(
            Level::Warning,
            "service",
            "it is not installed, so nothing runs after a reboot; run `apx daemon install-service`",
        ),
        Some(_) if !service.is_active => found.add(
            Level::Problem,
            "service",
            "it is installed but not running; see `apx log`, then run `apx daemon restart`",
        ),
        Some(file) => found.add(Level::Ok, "service", file.display()),
    }
    if let Some(warning) = service.linger_warning {
        found.add(Level::Warning, "linger", warning);
    }
}

/// Checks the channels, and the `on_failure` and `on_recovery` commands in config.yaml.
fn examine_channels(found: &mut Diagnosis, settings: &Settings) {
    let audience = super::alerts::Audience::of(settings, None);
    let level = if audience.is_misconfigured {
        Level::Warning
    } else {
        Level::Ok
    };
    found.add(level, "alerts", audience.words);
    for target in crate::delivery::Target::all(settings)
        .iter()
        .filter(|target| !target.is_implicit())
    {
        let subject = format!("channel {}", target.name);
        match target.open(settings) {
            Ok(opened) => found.add(
                Level::Ok,
                &subject,
                format!("{}, to {}", opened.kind, opened.channel.place()),
            ),
            Err(problem) => found.add(Level::Problem, &subject, settings.mask.text(&problem)),
        }
    }
    for command in settings.config.notice_commands() {
        for problem in super::channels::refused_options(&command.run) {
            found.add(
                Level::Problem,
                &format!("config.yaml's {}", command.id),
                problem,
            );
        }
        for target in super::channels::targets(&command.run, settings) {
            let is_named = |target: &crate::delivery::Target| !target.name.contains('$');
            if target.as_ref().map_or(true, is_named)
                && let Err(problem) = target.and_then(|target| target.open(settings))
            {
                found.add(
                    Level::Problem,
                    &format!("config.yaml's {}", command.id),
                    settings.mask.text(&problem),
                );
            }
        }
    }
}
