//! The file tools. Every file is opened through a directory handle on the project or on a folder of
//! `read_paths`, so that no `..` or symlink can escape.

use super::build_products;
use super::ignored::Ignored;
use super::{AgentContext, Guard, MAX_RESULT, ToolError, ToolOutput};
use crate::error::Result;
use crate::settings::sources;
use crate::sys::{files, task, tree};
use crate::text::mask::Mask;
use crate::text::{self, glob};
use cap_std::fs::Dir;
use serde_json::Value;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_FILE: u64 = 8 << 20;
const MAX_LISTED: usize = 500;
const MAX_SEARCHED: usize = 50_000;

pub fn is_one(tool: &str) -> bool {
    writes(tool) || matches!(tool, "read_file" | "list_files" | "search_files")
}

fn writes(tool: &str) -> bool {
    matches!(tool, "write_file" | "edit_file")
}

/// The files that an agent's tools may use.
pub struct Files {
    guard: Guard,
    /// What git ignores, if the agent works in the user's own folder. A workspace contains none of
    /// the user's ignored files, so there this is `None`.
    ignored: Option<Ignored>,
}

/// A path that a tool may use.
struct Place {
    /// The project's root, or a folder of `read_paths`.
    folder: PathBuf,
    dir: Dir,
    /// The path relative to `folder`, with symlinks resolved.
    path: PathBuf,
}

impl Files {
    pub async fn open(guard: Guard) -> Result<Arc<Self>> {
        task::off_thread(move || {
            let is_in_place =
                !guard.is_in_a_workspace() && !crate::settings::home::is_home_or_above(&guard.root);
            let ignored = is_in_place
                .then(|| Ignored::under(&guard.root))
                .transpose()?;
            Ok(Arc::new(Self { guard, ignored }))
        })
        .await
    }

    /// Checks a call's path in advance, so that a refused call is not counted as one that ran.
    pub fn admit(&self, tool: &str, arguments: &Value) -> Result<(), String> {
        self.resolve(arguments["path"].as_str().unwrap_or_default(), writes(tool))
            .map(drop)
    }

    pub(super) async fn run(
        self: Arc<Self>,
        context: &AgentContext<'_>,
        tool: &str,
        arguments: &Value,
    ) -> ToolOutput {
        let given = arguments["path"].as_str().unwrap_or_default();
        let place = self
            .resolve(given, writes(tool))
            .map_err(ToolError::Refused)?;
        let path = place.path.clone();
        let (mask, name, arguments) = (context.mask.clone(), tool.to_owned(), arguments.clone());
        let work = move || {
            let field = |name: &str| arguments[name].as_str().unwrap_or_default();
            let Place { dir, path, .. } = &place;
            match name.as_str() {
                "read_file" => page(
                    &mask.text(&read(dir, path)?),
                    arguments["offset"].as_u64().unwrap_or(0) as usize,
                ),
                "list_files" => self.list(&place, arguments["recursive"] == true),
                "search_files" => Ok(self.search(&place, field("query"), &mask)),
                "write_file" => write(
                    dir,
                    path,
                    &with_line_ends_of(&read(dir, path).unwrap_or_default(), field("content")),
                ),
                _ => edit(dir, path, field("search"), field("replace")),
            }
        };
        let done = tokio::task::spawn_blocking(work)
            .await
            .map_err(io::Error::other)
            .flatten();
        if done.is_ok() && writes(tool) {
            context.written.borrow_mut().insert(path);
        }
        done.map_err(|error| ToolError::Failed(format!("{given}: {error}")))
    }

    fn resolve(&self, given: &str, to_write: bool) -> Result<Place, String> {
        let guard = &self.guard;
        let spelt = sources::with_home(&guard.root, given);
        let target = files::real(&spelt);
        let readable = guard.readable_around(&target);
        let (folder, typed) = match &readable {
            Some(readable) if !to_write && !target.starts_with(&guard.root) => {
                let folder = if readable.is_dir() {
                    readable
                } else {
                    readable.parent().unwrap_or(readable)
                };
                (folder, target.strip_prefix(folder).ok())
            }
            // A prompt may name a path in the user's own folder, which maps to the workspace.
            _ => (
                &*guard.root,
                spelt
                    .strip_prefix(&guard.root)
                    .or(spelt.strip_prefix(&guard.source))
                    .ok(),
            ),
        };
        let outside = || {
            format!(
                "{given} is outside the project{}",
                if to_write { "" } else { " and `read_paths`" }
            )
        };
        let typed = typed.and_then(glob::normal).ok_or_else(outside)?;
        let dir = Dir::open_ambient_dir(folder, cap_std::ambient_authority())
            .map_err(|error| format!("the project cannot be opened: {error}"))?;
        let existing = typed
            .ancestors()
            .find(|part| dir.symlink_metadata(part).is_ok())
            .unwrap_or(Path::new(""));
        let mut real = dir
            .canonicalize(Path::new(".").join(existing))
            .ok()
            .and_then(|path| glob::normal(&path))
            .ok_or_else(outside)?;
        real.extend(typed.strip_prefix(existing).unwrap_or(&typed));
        // The rules apply both to the path as typed and to the path with symlinks resolved.
        for path in [&typed, &real] {
            if guard.is_private_under(folder, path) {
                return Err(format!("{given} may hold secrets, so no tool opens it"));
            } else if to_write && guard.is_protected(path) {
                return Err(format!("{given} is protected"));
            } else if to_write && !guard.is_in_write_paths(path) {
                return Err(format!(
                    "{given} is outside write_paths ({})",
                    guard.write_paths.join(", ")
                ));
            } else if self.is_ignored(folder, path)
                || (to_write
                    && !guard.is_named_for_writing(path)
                    && self
                        .ignored
                        .as_ref()
                        .is_some_and(|ignored| ignored.would_contain(path)))
            {
                let key = if to_write {
                    "write_paths"
                } else {
                    "read_paths"
                };
                return Err(format!("git ignores {given}, and `{key}` does not name it"));
            }
        }
        Ok(Place {
            folder: folder.into(),
            dir,
            path: real,
        })
    }

    fn is_ignored_by_git(&self, path: &Path) -> bool {
        self.ignored
            .as_ref()
            .is_some_and(|ignored| ignored.contains(path))
    }

    /// Whether git ignores `path` and neither `read_paths` nor `write_paths` names it.
    fn is_ignored(&self, folder: &Path, path: &Path) -> bool {
        folder == self.guard.root
            && self.is_ignored_by_git(path)
            && !self.guard.names_part_of(&folder.join(path))
    }

    fn is_hidden(&self, place: &Place, path: &Path) -> bool {
        self.guard.is_private_under(&place.folder, path) || self.is_ignored(&place.folder, path)
    }

    /// Formats a path so that the model can pass it back to a tool.
    fn name_of(&self, place: &Place, path: &Path) -> String {
        let full = place.folder.join(path);
        full.strip_prefix(&self.guard.root)
            .unwrap_or(&full)
            .display()
            .to_string()
    }

    fn list(&self, place: &Place, recursive: bool) -> io::Result<String> {
        place.dir.read_dir(Path::new(".").join(&place.path))?;
        let mut lines = Vec::new();
        tree::walk(&place.folder, &place.path, &mut |path, metadata| {
            let is_shown = lines.len() <= MAX_LISTED && !self.is_hidden(place, path);
            if is_shown {
                lines.push(self.name_of(place, path) + if metadata.is_dir() { "/" } else { "" });
            }
            is_shown && recursive && !build_products::is_tool_folder(path)
        });
        Ok(capped(lines, "(the folder is empty)"))
    }

    fn search(&self, place: &Place, query: &str, mask: &Mask) -> String {
        let query = query.to_lowercase();
        let mut lines = Vec::new();
        let mut visited = 0;
        let look = |path: &Path, lines: &mut Vec<String>| {
            let content = mask.text(&read(&place.dir, path).unwrap_or_default());
            let hits = content
                .lines()
                .enumerate()
                .filter(|(_, line)| line.to_lowercase().contains(&query));
            let name = self.name_of(place, path);
            lines.extend(hits.take(MAX_LISTED + 1).map(|(index, line)| {
                format!("{name}:{}: {}", index + 1, text::excerpt(line, 300))
            }));
        };
        look(&place.path, &mut lines);
        tree::walk(&place.folder, &place.path, &mut |path, metadata| {
            visited += 1;
            let wanted = lines.len() <= MAX_LISTED
                && visited <= MAX_SEARCHED
                && !build_products::is_tool_folder(path)
                && !self.is_hidden(place, path);
            if wanted && metadata.is_file() {
                look(path, &mut lines);
            }
            wanted
        });
        if visited > MAX_SEARCHED {
            lines.push(format!(
                "[cut by apx: only {MAX_SEARCHED} files were searched; give a path]"
            ));
        }
        capped(lines, "(no match)")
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

/// Returns one page of `text`, from `offset`. The caller masks the whole text first, so that no
/// offset can split a secret.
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

/// Replaces the file instead of overwriting it, so that a protected file cannot be changed through
/// a hard link.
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
    let (search, replace) = (
        with_line_ends_of(&content, search),
        with_line_ends_of(&content, replace),
    );
    match content.matches(&search).count() {
        1 => write(dir, path, &content.replacen(&search, &replace, 1)),
        count => Err(io::Error::other(format!(
            "`search` stands there {count} times; it must stand there once"
        ))),
    }
}

/// Converts `text` to CRLF if `file` uses CRLF throughout. Models always write LF.
fn with_line_ends_of(file: &str, text: &str) -> String {
    let has_crlf =
        file.contains("\r\n") && file.matches('\n').count() == file.matches("\r\n").count();
    if has_crlf {
        text.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        text.into()
    }
}
