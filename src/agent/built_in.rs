//! The built-in tools. Files are opened through a handle on the project, which no `..` or link can
//! leave.

use super::{AgentContext, Guard, MAX_RESULT, ToolError, ToolOutput};
use crate::model::ToolOffer;
use crate::routine::AgentSpec;
use crate::settings::memory;
use crate::sys::{clock, tree};
use crate::text::{self, time};
use cap_std::fs::Dir;
use serde_json::{Value, json};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

const MAX_FILE: u64 = 8 << 20;
const MAX_LISTED: usize = 500;
const MAX_SEARCHED: usize = 50_000;

/// A tool's description, and whether it writes.
pub fn offer(name: &str, spec: &AgentSpec) -> Option<(ToolOffer, bool)> {
    let string = json!({ "type": "string" });
    let writable = spec.write_paths.join(", ");
    let (description, required, optional, writes): (String, &[&str], _, _) = match name {
        "read_file" => (
            "Read a text file of the project. `offset` is in bytes.".into(),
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
            format!("Fetch a web address on one of: {}.", spec.hosts.join(", ")),
            &["url"],
            json!({}),
            false,
        ),
        "run_shell" if spec.sandbox => (
            format!(
                "Run a shell command in the project. It has no network, and writes only to \
                 $TMPDIR and: {writable}."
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

/// Refuses a path before the call counts as one that ran.
pub fn admit(guard: &Guard, name: &str, arguments: &Value) -> Result<(), String> {
    match arguments["path"].as_str() {
        Some(path) => resolve(guard, path, matches!(name, "write_file" | "edit_file")).map(drop),
        None => Ok(()),
    }
}

/// The project's handle, and the path with its links worked out. The rules hold for both spellings.
fn resolve(guard: &Guard, given: &str, to_write: bool) -> Result<(Dir, PathBuf), String> {
    let outside = || format!("{given} is outside the project");
    let dir = Dir::open_ambient_dir(&guard.root, cap_std::ambient_authority())
        .map_err(|error| format!("the project cannot be opened: {error}"))?;
    let typed = crate::text::glob::normal(
        Path::new(given)
            .strip_prefix(&guard.root)
            .unwrap_or(Path::new(given)),
    )
    .ok_or_else(outside)?;
    let existing = typed
        .ancestors()
        .find(|part| dir.symlink_metadata(part).is_ok())
        .unwrap_or(Path::new(""));
    let mut real = dir
        .canonicalize(Path::new(".").join(existing))
        .ok()
        .and_then(|path| crate::text::glob::normal(&path))
        .ok_or_else(outside)?;
    real.extend(typed.strip_prefix(existing).unwrap_or(&typed));
    for path in [&typed, &real] {
        if guard.is_private(path) {
            return Err(format!("{given} may hold secrets, so no tool opens it"));
        } else if to_write && (guard.is_protected(path) || path.iter().any(|part| part == ".git")) {
            return Err(format!("{given} is protected"));
        } else if to_write && !guard.is_in_write_paths(path) {
            return Err(format!(
                "{given} is outside write_paths ({})",
                guard.write_paths.join(", ")
            ));
        }
    }
    Ok((dir, real))
}

pub async fn run(context: &AgentContext<'_>, name: &str, arguments: &Value) -> ToolOutput {
    let field = |name: &str| arguments[name].as_str().unwrap_or_default();
    match name {
        "http_get" => super::fetch::get(field("url"), &context.spec.hosts).await,
        "remember_routine" => {
            let added = memory::add(
                &context.memory,
                &time::day(clock::now(), &context.settings.zone()),
                field("note"),
            );
            added
                .map(|()| "Noted.".into())
                .map_err(|error| ToolError::Failed(error.to_string()))
        }
        _ => {
            let (dir, path) = resolve(
                &context.guard,
                field("path"),
                matches!(name, "write_file" | "edit_file"),
            )
            .map_err(ToolError::Refused)?;
            let guard = context.guard.clone();
            let mask = context.mask.clone();
            let name = name.to_owned();
            let arguments = arguments.clone();
            let on_files = move || {
                let field = |name: &str| arguments[name].as_str().unwrap_or_default();
                match name.as_str() {
                    "read_file" => page(
                        &mask.text(&read(&dir, &path)?),
                        arguments["offset"].as_u64().unwrap_or(0) as usize,
                    ),
                    "list_files" => list(&guard, &dir, &path, arguments["recursive"] == true),
                    "search_files" => Ok(search(&guard, &dir, &path, field("query"), &mask)),
                    "write_file" => write(&dir, &path, field("content")),
                    _ => edit(&dir, &path, field("search"), field("replace")),
                }
            };
            let done = tokio::task::spawn_blocking(on_files)
                .await
                .map_err(io::Error::other)
                .flatten();
            done.map_err(|error| ToolError::Failed(format!("{}: {error}", field("path"))))
        }
    }
}

fn read(dir: &Dir, path: &Path) -> io::Result<String> {
    let metadata = dir.metadata(Path::new(".").join(path))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE {
        return Err(io::Error::other(format!(
            "this is not a regular file of up to {}",
            text::size(MAX_FILE)
        )));
    }
    let mut bytes = Vec::new();
    dir.open(path)?.take(MAX_FILE).read_to_end(&mut bytes)?;
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| io::Error::other("this is not UTF-8 text"))
}

/// The text is masked before it is cut, so that no offset can split a secret.
fn page(text: &str, offset: usize) -> io::Result<String> {
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + MAX_RESULT);
    let rest = if end < text.len() {
        format!(
            "\n[cut by apx: {} more bytes; go on with offset {end}]",
            text.len() - end
        )
    } else {
        String::new()
    };
    Ok(format!("{}{rest}", &text[start..end]))
}

fn is_clutter(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        [".git", "node_modules", "target", ".venv", "__pycache__"]
            .iter()
            .any(|known| name == *known)
    })
}

fn list(guard: &Guard, dir: &Dir, folder: &Path, recursive: bool) -> io::Result<String> {
    dir.read_dir(Path::new(".").join(folder))?;
    let mut lines = Vec::new();
    tree::walk(&guard.root, folder, &mut |path, metadata| {
        let shown = !guard.is_private(path) && lines.len() <= MAX_LISTED;
        lines.extend(shown.then(|| {
            format!(
                "{}{}",
                path.display(),
                if metadata.is_dir() { "/" } else { "" }
            )
        }));
        shown && recursive && !is_clutter(path)
    });
    Ok(capped(lines, "(the folder is empty)"))
}

fn search(
    guard: &Guard,
    dir: &Dir,
    from: &Path,
    query: &str,
    mask: &crate::text::mask::Mask,
) -> String {
    let query = query.to_lowercase();
    let mut lines = Vec::new();
    let mut visited = 0;
    let look = |path: &Path, lines: &mut Vec<String>| {
        let content = mask.text(&read(dir, path).unwrap_or_default());
        let hits = content
            .lines()
            .enumerate()
            .filter(|(_, line)| line.to_lowercase().contains(&query));
        lines.extend(hits.take(MAX_LISTED + 1).map(|(index, line)| {
            format!(
                "{}:{}: {}",
                path.display(),
                index + 1,
                text::excerpt(line, 300)
            )
        }));
    };
    look(from, &mut lines);
    tree::walk(&guard.root, from, &mut |path, metadata| {
        visited += 1;
        let wanted = !guard.is_private(path)
            && !is_clutter(path)
            && lines.len() <= MAX_LISTED
            && visited <= MAX_SEARCHED;
        if wanted && metadata.is_file() {
            look(path, &mut lines);
        }
        wanted
    });
    lines
        .extend((visited > MAX_SEARCHED).then(|| {
            format!("[cut by apx: only {MAX_SEARCHED} files were searched; give a path]")
        }));
    capped(lines, "(no match)")
}

fn capped(mut lines: Vec<String>, if_none: &str) -> String {
    if lines.len() > MAX_LISTED {
        lines.truncate(MAX_LISTED);
        lines.push(format!(
            "[cut by apx: there are more than {MAX_LISTED}; narrow it down]"
        ));
    }
    if lines.is_empty() {
        if_none.into()
    } else {
        lines.join("\n")
    }
}

/// Replaces the file rather than its bytes, so that a hard link to a protected file is no way in.
fn write(dir: &Dir, path: &Path, content: &str) -> io::Result<String> {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    dir.create_dir_all(&folder)?;
    let draft = folder.join(format!(
        ".apx-{}.tmp",
        crate::sys::random::token().map_err(io::Error::other)?
    ));
    let replace = || {
        let mut file = dir.create(&draft)?;
        file.write_all(content.as_bytes())?;
        dir.metadata(path)
            .map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        dir.rename(&draft, dir, path)
    };
    replace().inspect_err(|_| drop(dir.remove_file(&draft)))?;
    Ok(format!(
        "Wrote {} to {}.",
        text::count(content.len(), "byte"),
        path.display()
    ))
}

fn edit(dir: &Dir, path: &Path, search: &str, replace: &str) -> io::Result<String> {
    let content = read(dir, path)?;
    match content.matches(search).count() {
        1 => write(dir, path, &content.replacen(search, replace, 1)),
        count => Err(io::Error::other(format!(
            "`search` stands there {count} times; it must stand there once"
        ))),
    }
}
