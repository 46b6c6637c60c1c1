//! Checks what a run needs besides its routine's file, such as programs, secrets and models.
//! `routine add`, `routine check` and `doctor` share these checks.

use super::Findings;
use crate::model::Model;
use crate::routine::{ModelSpec, Routine, Runtime, TriggerSpec};
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::routine_files::Loaded;
use crate::settings::sources::{Sources, cwd, path_of};
use crate::settings::{Settings, agent_file};
use crate::sys::clock;
use crate::sys::process::{default_shell, which};
use crate::text::shell;
use crate::{agent, model};
use jiff::Timestamp;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Checks a routine against this machine. `path` is the PATH of the process that will run it.
pub fn check(
    home: &Home,
    project: &Project,
    loaded: &Loaded,
    settings: &Settings,
    path: Option<OsString>,
) -> Findings {
    let routine = &loaded.routine;
    let mut found = Findings::default();
    let cwd = cwd(project, routine);
    let path = path_of(routine, path);
    found.errors.extend(
        routine
            .secret_names()
            .filter_map(|name| settings.secrets.require(name).err()),
    );
    if let (Some(_), Err(why)) = (&routine.timing.runs_on, settings.cluster()) {
        found
            .errors
            .push(format!("it has `runs_on` and is not run: {why}"));
    }
    if !cwd.is_dir() {
        found.errors.push(format!(
            "its folder {} does not exist; create it, or change `cwd`",
            cwd.display()
        ));
    }
    let mut programs: Vec<String> = routine
        .shell_lines()
        .into_iter()
        .flat_map(shell::programs)
        .collect();
    if routine
        .workspace
        .as_ref()
        .is_some_and(|workspace| workspace.setup.is_some())
    {
        // Skip relative paths that do not exist yet: `setup` may create them, like
        // `.venv/bin/pytest`.
        programs
            .retain(|name| !name.contains('/') || cwd.join(name).exists() || name.starts_with('/'));
    }
    found.errors.extend(missing_shell(routine, &path, &cwd));
    if path.to_string_lossy().contains("$PATH") {
        found
            .warnings
            .push("`env` expands nothing, so `$PATH` stays as typed; write the folders out".into());
    }
    // A step without a model uses the handler's, which is checked below, unless the handler is a
    // coding agent.
    let has_own_model = |spec: &&ModelSpec| {
        spec.model.is_some()
            || routine
                .model()
                .is_none_or(|handler| handler.runtime().is_some())
    };
    for spec in routine
        .model_steps()
        .map(|step| &step.spec)
        .filter(has_own_model)
    {
        check_model(project, routine, spec, settings, &mut found);
    }

    for spec in routine.handler_models() {
        check_model(project, routine, spec, settings, &mut found);
        programs.extend(spec.runtime().and_then(Runtime::program).map(Into::into));
    }
    for name in programs
        .iter()
        .filter(|name| which(name, &path, &cwd).is_none())
    {
        let advice = if !name.contains('/') {
            format!(
                "`{name}` is not on PATH; install it, give its full path, or install the service \
                 again from a shell that finds it"
            )
        } else if cwd.join(name).is_file() {
            format!("`{name}` is not executable; run `chmod +x {name}`")
        } else {
            format!(
                "`{name}` does not exist in {}; create it, or correct the path",
                cwd.display()
            )
        };
        found.missing.push(advice);
    }
    found
        .warnings
        .extend(super::delivery::warning(project, routine));
    super::agents::check(home, project, routine, settings, &mut found);
    super::channels::check(routine, settings, &mut found);
    check_timing(project, routine, settings, &mut found);
    for list in [&mut found.errors, &mut found.missing, &mut found.warnings] {
        let mut seen = std::collections::HashSet::new();
        list.retain(|finding| seen.insert(finding.clone()));
    }
    found
}

fn missing_shell(routine: &Routine, path: &OsStr, cwd: &Path) -> Option<String> {
    let Some(shell) = &routine.shell else {
        routine.shell_lines().first()?;
        return default_shell(path, cwd).err();
    };
    let program = shell.split_whitespace().next()?;
    (program != "sh" && which(program, path, cwd).is_none())
        .then(|| format!("its shell `{program}` was not found; install it, or change `shell`"))
}

fn check_model(
    project: &Project,
    routine: &Routine,
    spec: &ModelSpec,
    settings: &Settings,
    found: &mut Findings,
) {
    let of_agent = match Sources::load(project, routine, spec) {
        Ok(sources) => {
            found.warnings.extend(sources.agent.warning(spec));
            sources.agent.model
        }
        Err(error) => return found.errors.push(error.to_string()),
    };
    let in_dollars = routine.budget.has_dollars()
        || settings
            .config
            .budget
            .is_some_and(|budget| budget.has_dollars());
    if let Some(runtime) = spec.runtime() {
        found.errors.extend(
            agent::runtime::price(runtime, spec.model.as_deref(), settings, in_dollars).err(),
        );
    } else {
        let labels = model::choose(spec, of_agent, settings).unwrap_or_else(|missing| {
            found.missing.push(missing);
            Vec::new()
        });
        let needs = model::Needs {
            pictures: !spec.attachments.is_empty(),
            pdfs: spec.attachments.iter().any(|name| name.ends_with(".pdf")),
            web_search: spec.web_search,
        };
        for label in labels {
            found.errors.extend(match Model::resolve(&label, settings) {
                Ok(model) if model.is_command() && spec.tools.is_some() => Some(format!(
                    "{label} is a command, which has no tool calls; use `runtime`"
                )),
                Ok(model) if in_dollars && model.price.is_none() => Some(model::no_price(&label)),
                Ok(model) => model.lacks(needs).map(|lack| format!("{label} {lack}")),
                Err(problem) => Some(format!("{label}: {problem}")),
            });
        }
    }
    if spec.attempts > 1 && !routine.has_checks() {
        found.warnings.push(
            "`attempts` only repeats a draft that failed a check; add `output_schema` or `verify`"
                .into(),
        );
    }
}

fn check_timing(project: &Project, routine: &Routine, settings: &Settings, found: &mut Findings) {
    let schedule = &routine.timing.schedule;
    found.warnings.extend(schedule.surprises());
    if schedule.is_manual()
        && (routine.timing.jitter.is_positive() || routine.timing.catch_up != Default::default())
    {
        found.warnings.push(
            "`jitter` and `catch_up` have no effect on a manual schedule; remove them".into(),
        );
    }
    let zone = routine.timing.zone(&settings.zone()).clone();
    let next = |after: &Timestamp| schedule.next(*after, Timestamp::UNIX_EPOCH, &zone);
    let slots = std::iter::successors(next(&clock::now()), next).take(
        if routine.timing.jitter.is_positive() {
            8
        } else {
            0
        },
    );
    if Vec::from_iter(slots)
        .windows(2)
        .any(|pair| pair[1].duration_since(pair[0]) < routine.timing.jitter)
    {
        found.warnings.push(
            "`jitter` is longer than the time between slots, so some would be skipped; shorten it"
                .into(),
        );
    }
    if schedule.once(&zone).is_some_and(|at| at < clock::now()) {
        found.warnings.push(format!(
            "`{}` is in the past; give a later time, or remove the routine",
            schedule.text
        ));
    }
    for trigger in &routine.triggers {
        match trigger {
            TriggerSpec::Webhook { .. } if settings.config.listen.is_none() => {
                found.warnings.push(
                    "its webhook cannot be reached; set `listen: 127.0.0.1:7431` in config.yaml"
                        .into(),
                );
            }
            TriggerSpec::After(leader) => found.errors.extend(
                crate::settings::routine_files::require(&project.routines(), leader)
                    .err()
                    .map(|error| format!("after: {error}")),
            ),
            _ => {}
        }
    }
}

pub fn lacks_model(project: &Project, routine: &Routine, settings: &Settings) -> bool {
    let of_agent = |spec: &ModelSpec| {
        agent_file::load(&project.root, spec.agent.as_ref()?)
            .ok()?
            .model
    };
    routine.handler_models().any(|spec| {
        spec.runtime().is_none() && model::choose(spec, of_agent(spec), settings).is_err()
    })
}
