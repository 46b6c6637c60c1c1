//! The descriptions and schemas of the built-in tools, as they are offered to a model.

use super::{AgentContext, ToolError, ToolOutput};
use crate::model::ToolOffer;
use crate::routine::AgentSpec;
use crate::settings::memory;
use crate::sys::clock;
use crate::text::time;
use serde_json::{Value, json};

/// Returns a built-in tool's description and whether it writes, or `None` for an unknown name.
pub fn offer(name: &str, spec: &AgentSpec) -> Option<(ToolOffer, bool)> {
    let string = json!({ "type": "string" });
    let writable = spec.write_paths.join(", ");
    let listed = |words: &str, list: &[String]| {
        if list.is_empty() {
            String::new()
        } else {
            format!(" {words}: {}.", list.join(", "))
        }
    };
    let readable = listed("It can also read", &spec.read_paths);
    let (description, required, optional, writes): (String, &[&str], _, _) = match name {
        "read_file" => (
            format!("Read a text file of the project. `offset` is in bytes.{readable}"),
            &["path"],
            json!({ "offset": { "type": "integer", "minimum": 0 } }),
            false,
        ),
        "list_files" => (
            "List a folder of the project; the root if no path is given.".into(),
            &[],
            json!({ "path": string, "recursive": { "type": "boolean" } }),
            false,
        ),
        "search_files" => (
            "Find the lines in the project's files that hold a text, in any letter case.".into(),
            &["query"],
            json!({ "path": string }),
            false,
        ),
        "remember_routine" => (
            "Keep a short note for later runs of this routine.".into(),
            &["note"],
            json!({}),
            true,
        ),
        "write_file" => (
            format!("Create or replace a file, within: {writable}."),
            &["path", "content"],
            json!({}),
            true,
        ),
        "edit_file" => (
            format!("Replace the one place where `search` stands in a file, within: {writable}."),
            &["path", "search", "replace"],
            json!({}),
            true,
        ),
        "http_get" => (
            format!(
                "Fetch a web address, and get a page's text as Markdown. The hosts are: {}.",
                spec.hosts.join(", ")
            ),
            &["url"],
            json!({}),
            false,
        ),
        "run_shell" if spec.sandbox => (
            format!(
                "Run a shell command in the project, in a sandbox with no network. Its processes \
                 end with it.{}{}{readable}",
                listed("It does reach", &spec.hosts),
                listed("It may change only", &spec.write_paths)
            ),
            &["command"],
            json!({}),
            true,
        ),
        "run_shell" => (
            "Run a shell command in the project.".into(),
            &["command"],
            json!({}),
            true,
        ),
        _ => return None,
    };
    let mut properties: serde_json::Map<_, _> = required
        .iter()
        .map(|name| ((*name).into(), string.clone()))
        .collect();
    properties.extend(optional.as_object().cloned().unwrap_or_default());
    let parameters = json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    });
    Some((
        ToolOffer {
            name: name.into(),
            description,
            parameters,
        },
        writes,
    ))
}

/// Runs a built-in tool that is neither a file tool nor a shell: `http_get` or `remember_routine`.
pub async fn run(context: &AgentContext<'_>, name: &str, arguments: &Value) -> ToolOutput {
    let field = |name: &str| arguments[name].as_str().unwrap_or_default();
    if name == "http_get" {
        return super::fetch::get(field("url"), &context.spec.hosts).await;
    }
    let day = time::day(clock::now(), &context.settings.zone());
    let added = memory::add(&context.memory, &day, field("note"));
    added
        .map(|()| "Noted.".into())
        .map_err(|error| ToolError::Failed(error.to_string()))
}
