//! Finds and reads the files that `attachments` names.

use crate::error::{At, Result, failed};
use crate::model::Attachment;
use crate::routine::template;
use crate::steps::placeholders::Placeholders;
use crate::sys::{files, tree};
use crate::text::{self, glob};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 100;
/// The limit of all files together. In base64 they are a third larger, and Anthropic takes 32 MB.
const MAX_BYTES: u64 = 20 << 20;

/// Where a routine's attachments lie.
#[derive(Clone)]
pub struct Folders {
    /// The folder that relative paths start from.
    pub cwd: PathBuf,
    /// `$APX_RUN_DIR`.
    pub of_run: PathBuf,
    /// The project, and its checkout if the run has one.
    pub of_project: Vec<PathBuf>,
}

pub struct Attached {
    pub attachment: Attachment,
    /// Its name, type, size and digest, for the record.
    pub description: String,
}

pub fn load(
    patterns: &[String],
    placeholders: &Placeholders,
    folders: &Folders,
) -> Result<Vec<Attached>> {
    let mut paths = Vec::new();
    for pattern in patterns {
        paths.extend(folders.find(pattern, placeholders)?);
    }
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(files::real(path)));
    let size_of = |path: &PathBuf| Ok(path.metadata().at("read", path)?.len());
    let size: u64 = paths.iter().map(size_of).sum::<Result<_>>()?;
    if paths.len() > MAX_FILES || size > MAX_BYTES {
        return Err(failed!(
            "`attachments` gives {} of {}, and the limits are {MAX_FILES} and {}",
            text::count(paths.len(), "file"),
            text::size(size),
            text::size(MAX_BYTES)
        ));
    }
    paths.iter().map(|path| folders.read(path)).collect()
}

impl Folders {
    fn find(&self, pattern: &str, placeholders: &Placeholders) -> Result<Vec<PathBuf>> {
        let (start, rest) = self.split_start(pattern)?;
        let has_placeholders = template::names(rest).next().is_some();
        let written = template::fill(rest, |_| Ok::<_, crate::error::Error>(String::new()))?;
        let mut paths = Vec::new();
        if written.contains(['*', '?', '[', '{']) {
            // A placeholder's value is a name, even if it has a `*` in it.
            let filled = template::fill(rest, |name| {
                placeholders
                    .value(name)
                    .map(|value| globset::escape(&value))
            })?;
            paths = matching(&start, &filled)?;
        } else {
            let filled = template::fill(rest, |name| placeholders.value(name))?;
            // An empty list says that there is nothing to attach. An empty text may be a mistake.
            let listed = serde_json::from_str::<Vec<String>>(&filled);
            if listed.as_ref().is_ok_and(Vec::is_empty)
                || (filled.is_empty() && rest == "{{items}}")
            {
                return Ok(paths);
            }
            let names = listed.unwrap_or_else(|_| filled.lines().map(Into::into).collect());
            paths.extend(
                names
                    .iter()
                    .filter(|name| !name.trim().is_empty())
                    .map(|name| start.join(name)),
            );
        }
        if paths.is_empty() {
            return Err(failed!("the attachment `{pattern}` matches no file"));
        }
        for path in &paths {
            // A link that a glob has matched may be an agent's work.
            if has_placeholders || (path.is_symlink() && *path != start.join(rest)) {
                self.require_inside(path)?;
            }
        }
        Ok(paths)
    }

    /// Splits a pattern into the folder that it starts from, and the rest.
    fn split_start<'a>(&self, pattern: &'a str) -> Result<(PathBuf, &'a str)> {
        Ok(match pattern.split_once('/') {
            Some(("$APX_RUN_DIR" | "${APX_RUN_DIR}", rest)) => (self.of_run.clone(), rest),
            Some(("~", rest)) => (crate::settings::home::user_home()?, rest),
            _ => (self.cwd.clone(), pattern),
        })
    }

    fn require_inside(&self, path: &Path) -> Result<()> {
        let real = path.canonicalize().at("attach", path)?;
        let mut folders = self.of_project.iter().chain([&self.of_run]);
        if folders.any(|folder| real.starts_with(files::real(folder))) {
            return Ok(());
        }
        Err(failed!(
            "the attachment {} lies outside the project and $APX_RUN_DIR; copy it there first",
            self.name_of(path)
        ))
    }

    fn name_of(&self, path: &Path) -> String {
        let relative = path
            .strip_prefix(&self.of_run)
            .or(path.strip_prefix(&self.cwd));
        text::excerpt(&relative.unwrap_or(path).to_string_lossy(), 200)
    }

    fn read(&self, path: &Path) -> Result<Attached> {
        let bytes = files::read_whole(path)?;
        let name = self.name_of(path);
        // The provider is told the file's name, and not the folders of this machine.
        let file_name = name.rsplit('/').next().unwrap_or(&name);
        let attachment = Attachment::new(file_name.into(), &bytes).ok_or_else(|| {
            failed!(
                "the attachment {name} is no PNG, JPEG, GIF, WebP or PDF; convert it, or print a \
                 text with a pre command"
            )
        })?;
        let description = format!(
            "{name} ({}, {}, sha256 {})",
            attachment.media_type,
            text::size(bytes.len() as u64),
            text::sha256(&bytes)
        );
        Ok(Attached {
            attachment,
            description,
        })
    }
}

/// Returns the files that a glob matches, by name. As in a shell, it passes over hidden ones.
fn matching(start: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let fixed = glob::fixed_part(pattern);
    let rest = Path::new(pattern.trim_start_matches("./")).strip_prefix(&fixed);
    let rest = rest.unwrap_or(Path::new(pattern));
    let matcher = glob::compile(&rest.to_string_lossy()).map_err(|why| failed!("{why}"))?;
    let folder = start.join(&fixed);
    let mut found = Vec::new();
    tree::walk(&folder, Path::new(""), &mut |path, metadata| {
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if !is_hidden && !metadata.is_dir() && matcher.is_match(path) {
            found.push(folder.join(path));
        }
        !is_hidden && (pattern.contains("**") || path.iter().count() < rest.iter().count())
    });
    Ok(found)
}
