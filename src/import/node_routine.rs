//! Converts one routine of the Node.js APX to an apx routine.

use super::{Fate, Item, Plan};
use crate::routine::{Kind, default_tools};
use crate::{routine, text};
use serde_json::{Map, Value, json};
use std::path::Path;

pub struct Origin<'a> {
    pub store: &'a Path,
    /// The folder that gets `routines/`.
    pub base: &'a Path,
    pub is_personal: bool,
    pub fallback: &'a [String],
    pub enable: bool,
}

fn words(value: &Value) -> Vec<String> {
    let in_text = value
        .as_str()
        .into_iter()
        .flat_map(|text| text.split(','))
        .map(|word| word.trim().to_owned());
    list(value)
        .iter()
        .filter_map(word)
        .chain(in_text)
        .filter(|word| !word.is_empty())
        .collect()
}

pub fn convert(old: &Value, origin: &Origin, plan: &mut Plan) {
    let name = word(&old["name"]).unwrap_or_default();
    let Ok(kind) = old["kind"].as_str().unwrap_or_default().parse::<Kind>() else {
        return plan.items.push(Item::left(
            &name,
            format!(
                "the kind {} has no equivalent; an exec_agent with `skip_prompt_on: unchanged` \
                 may serve",
                old["kind"]
            ),
        ));
    };
    let mut notes = Vec::new();
    let mut scripts = Vec::new();
    let (mut spec, had_tools) = convert_spec(old, kind, origin, &mut notes);
    let mut command = |value: &Value| convert_command(value, origin, &mut scripts, &mut notes);
    let pre: Vec<String> = list(&old["pre_commands"])
        .iter()
        .filter_map(&mut command)
        .collect();
    let mut post: Vec<String> = list(&old["post_commands"])
        .iter()
        .filter_map(&mut command)
        .collect();
    for key in ["command", "cmd"] {
        if let Some(line) = spec.get_mut(key) {
            *line = command(line).into();
        }
    }

    let mut tools = words(&old["allowed_tools"]);
    let mut channels = words(&old["deliver_to"]);
    let delivers = tools.iter().any(|tool| tool == "send_telegram")
        || channels
            .iter()
            .any(|channel| channel.eq_ignore_ascii_case("telegram"));
    if delivers
        && kind != Kind::Telegram
        && !post.iter().any(|line| line.contains("apx telegram send"))
    {
        post.push("apx send --to telegram".into());
    }
    channels.retain(|channel| !["telegram", "none"].contains(&channel.to_lowercase().as_str()));
    notes.extend((!channels.is_empty()).then(|| {
        format!(
            "deliver_to {} has no equivalent; add a post command",
            channels.join(", ")
        )
    }));
    tools.retain(|tool| tool != "send_telegram");
    let kept = convert_tools(old, kind, &tools, had_tools, &mut notes);
    let routine = json!({
        "kind": kind,
        "schedule": old["schedule"],
        // The Node.js APX runs commands in `sh`.
        "shell": "sh",
        "enabled": (!origin.enable || old["enabled"] == false).then_some(false),
        "pre_commands": pre,
        "skip_prompt_on": word(&old["skip_prompt_on"]).filter(|mode| mode != "signal"),
        "spec": spec,
        "allowed_tools": (kind == Kind::SuperAgent && !tools.is_empty()).then_some(kept),
        "permission_mode": if kind == Kind::SuperAgent { word(&old["permission_mode"]) } else { None },
        "post_commands": post,
    });
    let mut item = Item::routine(
        &name.replace(['/', '\\'], "-"),
        &origin.base.join("routines"),
        routine,
    );
    let id = word(&old["id"]).filter(|id| crate::routine::check_name(id).is_ok());
    item.memory = id
        .and_then(|id| {
            crate::settings::memory::read(&origin.store.join("routines").join(id).join("memory.md"))
                .ok()
        })
        .filter(|notes| !notes.is_empty())
        .map(|notes| (origin.base.to_owned(), notes));
    item.notes = notes;
    if item.fate == Fate::New {
        scripts.retain(|script| plan.items.iter().all(|earlier| earlier.path != script.path));
        plan.items.extend(scripts);
    }
    plan.items.push(item);
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn word(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::to_owned)
        .or(value.as_i64().map(|number| number.to_string()))
        .filter(|text| !text.trim().is_empty())
}

/// Returns the keys of `spec` that carry over, and whether an `exec_agent` had tools.
fn convert_spec(
    old: &Value,
    kind: Kind,
    origin: &Origin,
    notes: &mut Vec<String>,
) -> (Map<String, Value>, bool) {
    let mut spec: Map<String, Value> = old["spec"].as_object().cloned().unwrap_or_default();
    let had_tools = kind == Kind::ExecAgent && spec.shift_remove("no_tools") != Some(true.into());
    let tables = routine::keys::of_spec(kind).iter().copied();
    let known: Vec<&str> = tables.flatten().map(|key| key.name).collect();
    let dropped: Vec<String> = spec
        .keys()
        .filter(|key| !known.contains(&key.as_str()))
        .cloned()
        .collect();
    spec.retain(|key, value| known.contains(&key.as_str()) && !value.is_null() && value != "");
    notes.extend((!dropped.is_empty()).then(|| {
        format!(
            "these keys of `spec` have no equivalent: {}",
            dropped.join(", ")
        )
    }));
    if matches!(kind, Kind::ExecAgent | Kind::SuperAgent) && !origin.fallback.is_empty() {
        spec.entry("fallback").or_insert(origin.fallback.into());
    }

    (spec, had_tools)
}

/// Converts a command to a shell line. A script that `artifact:` names is added to `scripts`.
fn convert_command(
    value: &Value,
    origin: &Origin,
    scripts: &mut Vec<Item>,
    notes: &mut Vec<String>,
) -> Option<String> {
    let line = word(value)?;
    let Some(reference) = line.strip_prefix("artifact:").map(str::trim) else {
        return Some(line);
    };
    let is_one_name = origin.store.join("artifacts").join(reference).exists();
    let (script, arguments) = match reference.find(' ') {
        Some(space) if !is_one_name => reference.split_at(space),
        _ => (reference, ""),
    };
    let path = origin.base.join("artifacts").join(script);
    match crate::routine::check_name(script)
        .ok()
        .and_then(|()| std::fs::read(origin.store.join("artifacts").join(script)).ok())
    {
        Some(bytes) => scripts.push(Item::file(path.clone(), bytes, 0o755)),
        None => notes.push(format!(
            "the artifact `{script}` was not found; put it at {}",
            path.display()
        )),
    }
    Some(
        text::shell_quote(&if origin.is_personal {
            path.to_string_lossy().into()
        } else {
            format!("./artifacts/{script}")
        }) + arguments,
    )
}

/// Returns the tools that carry over, and adds a note about the others.
fn convert_tools(
    old: &Value,
    kind: Kind,
    tools: &[String],
    had_tools: bool,
    notes: &mut Vec<String>,
) -> Vec<String> {
    // Only default tools carry over. The others need `write_paths` or `hosts`, which the user must
    // choose.
    let is_total = old["permission_mode"] == "total" && kind == Kind::SuperAgent;
    let carries_over = |tool: &String| {
        kind == Kind::SuperAgent && default_tools(is_total).contains(&tool.as_str())
    };
    let (kept, lost): (Vec<String>, Vec<String>) = tools.iter().cloned().partition(carries_over);
    match kind {
        Kind::SuperAgent if !lost.is_empty() => notes.push(format!(
            "these tools have no equivalent, or need limits that you must set: {}",
            lost.join(", ")
        )),
        Kind::ExecAgent if had_tools || !lost.is_empty() => {
            let which = if lost.is_empty() {
                String::new()
            } else {
                format!(" ({})", lost.join(", "))
            };
            notes.push(format!(
                "an exec_agent has no tools here{which}; if it used any, make it a super_agent"
            ));
        }
        _ => {}
    }
    kept
}
