//! The faults that a routine has on any machine, for `routine check --ci`.

use super::Findings;
use crate::routine::ItemGrouping;
use crate::routine::Kind;
use crate::routine::{Routine, TriggerSpec};
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::settings::sources::{self, Sources};
use crate::text::{self, shell};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

const VALUES: &str = "ROUTINE PROJECT RUN_ID TRIGGER SCHEDULED_FOR DRY_RUN RUN_DIR \
                      IDEMPOTENCY_KEY PRE_EXIT STATUS SKIPPED ERROR TRIGGER_EVENT NOTICE HOME \
                      MODEL AGENT";
/// The variables that hold an output, without `APX_`. Each also has a `_FILE` variant.
const OUTPUTS: &str = "PRE_OUTPUT LLM_OUTPUT TRIGGER_PAYLOAD";

pub fn check(project: &Project, routine: &Routine) -> Findings {
    let mut errors = Vec::new();
    errors.extend(
        routine
            .handler_models()
            .filter_map(|spec| Sources::load(project, routine, spec).err())
            .map(|error| error.to_string()),
    );
    for leader in routine.triggers.iter().filter_map(TriggerSpec::leader) {
        errors.extend(
            routine_files::require(&project.routines(), leader)
                .err()
                .map(|error| format!("after: {error}")),
        );
    }
    errors.extend(
        sources::require_agent_folder(project, routine)
            .err()
            .map(|error| error.to_string()),
    );
    let cwd = sources::cwd(project, routine);
    let is_inside = cwd.starts_with(&project.root);
    if is_inside && !cwd.is_dir() {
        errors.push(format!("its folder {} does not exist", cwd.display()));
    }
    let variables = variables(routine);
    for line in routine.shell_lines() {
        errors.extend(syntax_error(
            routine.shell.as_deref().unwrap_or("bash"),
            line,
        ));
        errors.extend(unknown_variables(line, &variables));
        errors.extend(super::channels::refused_options(line));
        if is_inside {
            errors.extend(missing_scripts(line, &cwd));
        }
    }
    errors.dedup();
    let warnings = [
        Vec::from_iter(super::delivery::warning(project, routine)),
        routine.timing.schedule.surprises(),
    ]
    .concat();
    Findings {
        errors,
        warnings,
        ..Findings::default()
    }
}

fn variables(routine: &Routine) -> Vec<String> {
    let (item_outputs, item_values) = match routine.items.as_ref().map(|items| items.sharing()) {
        None => ("", ""),
        Some(ItemGrouping::Together) => ("ITEMS", ""),
        Some(ItemGrouping::Each) => ("ITEMS ITEM", "ITEM_KEY"),
    };
    let named = |names: [&'static str; 2]| {
        names
            .into_iter()
            .flat_map(str::split_whitespace)
            .map(|name| format!("APX_{name}"))
    };
    let steps = routine.named_steps().map(|id| id.variable());
    let of_shell = if routine.kind == Kind::Shell {
        "PRINTED"
    } else {
        ""
    };
    let of_workspace = routine
        .workspace
        .as_ref()
        .map_or("", |_| "DIFF CHANGED_FILES");
    let outputs = named([OUTPUTS, item_outputs])
        .chain(named([of_workspace, of_shell]))
        .chain(steps)
        .flat_map(|name| [format!("{name}_FILE"), name]);
    outputs
        .chain(named([VALUES, item_values]))
        .chain(routine.secret_names().map(Into::into))
        .collect()
}

fn unknown_variables(line: &str, known: &[String]) -> Vec<String> {
    let known: Vec<&str> = known.iter().map(String::as_str).collect();
    let names = line.split('$').skip(1).filter_map(|rest| {
        rest.trim_start_matches('{')
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .next()
    });
    let is_unknown = |name: &&str| {
        name.starts_with("APX_")
            && !name.starts_with("APX_ARG_")
            && !known.contains(name)
            && !line.contains(&format!("{name}="))
    };
    names
        .filter(is_unknown)
        .map(|name| {
            format!(
                "apx gives this routine no ${name}; {}",
                text::suggest(name, &known)
            )
        })
        .collect()
}

fn missing_scripts(line: &str, cwd: &Path) -> Vec<String> {
    let programs = shell::programs(line);
    let problem = |script: std::path::PathBuf| {
        let name = script
            .to_str()
            .filter(|name| script.is_relative() && !name.contains(['$', '*', '~']))
            // Skip a path that was only inferred: `python3 -m NAME` need not mean a local file.
            .filter(|name| line.contains(name))?;
        let is_program = programs.iter().any(|program| Path::new(program) == script);
        match cwd.join(&script).metadata() {
            // After a `cd`, a relative path may start anywhere, so a missing file proves nothing.
            Err(_) if !line.contains("cd ") => {
                Some(format!("`{name}` does not exist in {}", cwd.display()))
            }
            Ok(file) if is_program && file.permissions().mode() & 0o100 == 0 => {
                Some(format!("`{name}` is not executable; run `chmod +x {name}`"))
            }
            _ => None,
        }
    };
    shell::scripts(line)
        .into_iter()
        .filter_map(problem)
        .collect()
}

/// Checks a line's syntax with `SHELL -n`. Only shells whose `-n` is known to run nothing are used.
fn syntax_error(shell: &str, line: &str) -> Option<String> {
    let program = shell.split_whitespace().next()?.rsplit('/').next()?;
    if !["sh", "dash", "bash", "zsh", "ksh"].contains(&program) {
        return None;
    }
    let read = Command::new(program)
        .args(["-n", "-c", line])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let said = text::excerpt(&String::from_utf8_lossy(&read.stderr), 200);
    (!read.status.success())
        .then(|| format!("`{}` is not valid shell: {said}", text::excerpt(line, 60)))
}
