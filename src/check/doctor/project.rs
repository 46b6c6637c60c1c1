//! Finds what keeps one project's routines from running.

use super::{Diagnosis, Level};
use crate::check::preflight;
use crate::error::Result;
use crate::report::Activity;
use crate::report::remote::SharedView;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::{Settings, routine_files};
use crate::store::Reader;
use crate::sys::clock;
use crate::{report, schedule, text};
use std::path::Path;

/// The conditions under which a project's routines run.
pub(super) struct Runs<'a> {
    /// The PATH of the daemon or service that runs the routines.
    pub path: Option<&'a str>,
    /// Whether a daemon serves the project now.
    pub is_watched: bool,
    pub shared: &'a SharedView,
}

pub(super) fn examine_project(
    found: &mut Diagnosis,
    home: &Home,
    db: &Reader,
    project: &Project,
    settings: &Settings,
    runs: Runs,
) -> Result<()> {
    let Runs {
        path,
        is_watched,
        shared,
    } = runs;
    if !Path::new(&project.root).is_dir() {
        found.add(
            Level::Problem,
            &project.name,
            format!(
                "{} is missing; if it has moved, run `apx project add DIR --name {1}`, and if \
                 not, `apx project remove {1}`",
                project.root.display(),
                project.name
            ),
        );
    }
    let rows = report::rows(db, project, settings, shared)?;
    let before = found.0.len();
    for warning in routine_files::passed_over(&project.routines()).iter() {
        found.add(Level::Warning, &project.name, warning);
    }
    for row in &rows {
        let subject = format!("{}/{}", row.project, row.name);
        examine_activity(found, &subject, row, is_watched);
        if let Some(cluster) = shared.cluster() {
            for need in cluster.disagreements(row, clock::now()) {
                found.add(Level::Problem, &subject, need.message);
            }
        }
        if let (Activity::Active | Activity::Refused, Ok(loaded)) = (
            row.activity,
            routine_files::load(&project.routines(), &row.name),
        ) {
            let checked = preflight::check(
                home,
                project,
                &loaded,
                settings,
                Some(path.unwrap_or("/usr/bin:/bin").into()),
            );
            for error in checked.errors.iter().chain(&checked.missing) {
                found.add(Level::Problem, &subject, settings.mask.text(error));
            }
            for warning in checked.warnings.iter() {
                found.add(Level::Warning, &subject, settings.mask.text(warning));
            }
        }
    }
    if found.0.len() == before && !rows.is_empty() {
        found.add(
            Level::Ok,
            &project.name,
            format!(
                "{}, with all that they need",
                text::count(rows.len(), "routine")
            ),
        );
    }
    Ok(())
}

/// Adds a finding if the routine is invalid, paused, disabled, for another host or overdue.
fn examine_activity(
    found: &mut Diagnosis,
    subject: &str,
    row: &report::RoutineRow,
    is_watched: bool,
) {
    let enable = format!(
        "run `apx routine enable {} --project {}`",
        text::shell_quote(&row.name),
        text::shell_quote(&row.project)
    );
    match row.activity {
        Activity::Invalid => found.add(
            Level::Problem,
            subject,
            row.error.as_deref().unwrap_or_default(),
        ),
        Activity::Paused if !row.state.paused => found.add(
            Level::Warning,
            subject,
            "it is paused; `apx resume` ends that",
        ),
        Activity::Paused => found.add(
            Level::Problem,
            subject,
            format!(
                "it is {}; fix the cause, then {enable}",
                row.state.why_stopped()
            ),
        ),
        Activity::Disabled => found.add(
            Level::Warning,
            subject,
            format!("it is disabled; to schedule it, {enable}"),
        ),
        Activity::OtherHost => found.add(
            Level::Warning,
            subject,
            format!(
                "its `hosts` does not name this machine; add {} to run it here",
                crate::settings::project::host_name()
            ),
        ),
        Activity::Active
            if is_watched
                && row
                    .next
                    .is_some_and(|at| clock::since(at) > schedule::MISSED_AFTER) =>
        {
            found.add(
                Level::Problem,
                subject,
                "it is overdue though the daemon runs; see `apx log`, then run `apx daemon \
                     restart`",
            );
        }
        Activity::Active | Activity::Done | Activity::Refused => {}
    }
}
