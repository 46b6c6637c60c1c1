//! A user's crontab, as Debian's cron and cronie read it.

use super::{Fate, Item, Plan};
use crate::settings::project::{PERSONAL, Project};
use crate::settings::routine_files;
use crate::text;
use serde_json::{Map, Value, json};

/// Cron has no time-out, and a backup must not be cut short by the default of ten minutes.
const TIMEOUT: &str = "24h";

pub fn plan(crontab: &str, project: &Project, enable: bool) -> Plan {
    let mut plan = Plan {
        projects: vec![project.base.clone()],
        ..Plan::default()
    };
    plan.projects.retain(|_| project.name != PERSONAL);
    let mut variables = Map::<String, Value>::new();
    let mut comment = Vec::new();
    for (line, number) in crontab.lines().map(str::trim).zip(1..) {
        if let Some(words) = line
            .strip_prefix('#')
            .map(|words| words.trim_start_matches('#').trim())
        {
            let is_legend = words.split_whitespace().take(3).eq(["m", "h", "dom"]);
            let is_old_job = split_schedule(words)
                .is_some_and(|(schedule, _)| crate::schedule::Schedule::parse(&schedule).is_ok());
            if words.is_empty() || is_legend || is_old_job {
                comment.clear()
            } else {
                comment.push(words)
            }
            continue;
        }
        let description =
            Some(std::mem::take(&mut comment).join(" ")).filter(|words| !words.is_empty());
        if let Some((name, value)) = assignment(line) {
            if name == "MAILTO" && !value.is_empty() {
                plan.notes.push(
                    "MAILTO has no equivalent: output goes to the history, and `on_failure` can \
                     tell you of failures"
                        .into(),
                );
            }
            if ["TOKEN", "KEY", "SECRET", "PASS"]
                .iter()
                .any(|word| name.contains(word))
            {
                plan.notes.push(format!(
                    "{name} stands under `env`, where it is not masked; move it with `apx secret \
                     set {name}`, and list it under `secrets`"
                ));
            }
            variables.insert(name.into(), value.into());
        } else if let Some((schedule, command)) = split_schedule(line) {
            let mut env = variables.clone();
            let zone = env.shift_remove("CRON_TZ").filter(|zone| zone != "");
            let shell = env.shift_remove("SHELL");
            env.retain(|name, _| !["MAILTO", "MAILFROM"].contains(&name.as_str()));
            let cwd = env
                .get("HOME")
                .cloned()
                .or((project.name != PERSONAL).then(|| "~".into()));
            let routine = json!({
                "description": description,
                "kind": "shell",
                "schedule": schedule,
                "timezone": zone,
                "enabled": (!enable).then_some(false),
                // Cron does not run what it slept through.
                "catch_up": "never",
                "timeout": TIMEOUT,
                "shell": shell.filter(|shell| shell != "/bin/sh"),
                "cwd": cwd,
                "env": env,
                "spec": { "command": with_input(command) },
            });
            let mut item = free_name(&plan, project, &stem(command), &routine);
            // As private as the crontab was.
            item.mode = 0o600;
            if matches!(item.fate, Fate::Left(_)) {
                item.name = format!("line {number} ({})", text::excerpt(line, 60));
            }
            item.notes.extend(command.starts_with("root ").then(|| {
                "its command starts with `root`, as in a system crontab; if that is a user's name, \
                 remove it"
                    .into()
            }));
            plan.items.push(item);
        } else if !line.is_empty() {
            let why = if line.contains('\u{a0}') {
                "it holds no-break spaces; type ordinary ones"
            } else {
                "it is neither NAME=value nor a schedule and a command"
            };
            plan.items.push(Item::left(
                &format!("line {number} ({})", text::excerpt(line, 60)),
                why,
            ));
        }
    }
    plan
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line
        .split_once('=')
        .map(|(name, value)| (name.trim(), value.trim()))
        .filter(|(name, _)| text::is_variable_name(name))?;
    Some((
        name,
        ['"', '\'']
            .into_iter()
            .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
            .unwrap_or(value),
    ))
}

fn split_schedule(line: &str) -> Option<(String, &str)> {
    let mut fields = Vec::new();
    let mut rest = line;
    for _ in 0..if line.starts_with('@') { 1 } else { 5 } {
        let (field, after) = rest.split_once([' ', '\t'])?;
        fields.push(field);
        rest = after.trim_start();
    }
    line.starts_with(|c: char| c == '@' || c == '*' || c.is_ascii_digit())
        .then(|| (fields.join(" "), rest))
}

/// After the first `%` comes the command's standard input, in which each `%` is a line break. `\%`
/// is a `%`.
fn with_input(command: &str) -> String {
    let mut parts = vec![String::new()];
    let mut chars = command.chars();
    while let Some(c) = chars.next() {
        let Some(part) = parts.last_mut() else { break };
        match (c, if c == '\\' { chars.next() } else { None }) {
            ('%', _) => parts.push(String::new()),
            (_, Some('%')) => part.push('%'),
            (_, escaped) => part.extend([c].into_iter().chain(escaped)),
        }
    }
    let command = parts.remove(0);
    let input = parts.join("\n");
    match input.strip_suffix('\n').unwrap_or(&input) {
        _ if input.is_empty() => command,
        input => format!(
            "printf '%s\\n' {} | {{\n{}\n}}",
            text::shell_quote(input),
            command.trim_end()
        ),
    }
}

/// A name from the script or the program that the line runs.
fn stem(command: &str) -> String {
    let command = command.replace("\\%", "");
    let command = command.split('%').next().unwrap_or_default();
    let script = crate::text::shell::scripts(command)
        .into_iter()
        .next()
        .or_else(|| {
            crate::text::shell::programs(command)
                .first()
                .map(Into::into)
        });
    let stem = script
        .as_deref()
        .and_then(std::path::Path::file_stem)
        .map(|stem| stem.to_string_lossy().to_lowercase())
        .unwrap_or_default();
    let stem: String = stem
        .chars()
        .take(40)
        .map(|c| if c.is_alphanumeric() { c } else { '-' })
        .collect();
    Some(stem.trim_matches('-'))
        .filter(|stem| !stem.is_empty())
        .unwrap_or("job")
        .into()
}

/// Takes the next free name. A job that an earlier import wrote keeps its name, so it never comes
/// in twice.
fn free_name(plan: &Plan, project: &Project, stem: &str, routine: &Value) -> Item {
    let folder = project.routines();
    let is_this_job = |name: &str| {
        let job = routine_files::load(&folder, name)
            .ok()
            .and_then(|loaded| crate::text::yaml::parse(&loaded.source).ok())
            .map(|root| root.to_json());
        job.is_some_and(|job| {
            job["spec"] == routine["spec"] && job["schedule"] == routine["schedule"]
        })
    };
    let is_free = |name: &String| {
        plan.items.iter().all(|item| item.name != *name)
            && (matches!(routine_files::find(&folder, name), Ok(None)) || is_this_job(name))
    };
    let name = std::iter::once(stem.to_owned())
        .chain((2..).map(|number| format!("{stem}-{number}")))
        .find(is_free)
        .unwrap_or_default();
    Item::routine(&name, &folder, routine.clone())
}
