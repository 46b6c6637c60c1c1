//! Finds the files of an entry of `attachments`. A placeholder may hold a stranger's text, and a
//! link may be an agent's work, so neither can lead out of the folder that the entry is in.

use crate::error::{Error, Result, failed};
use crate::routine::template;
use crate::settings::{home, sources};
use crate::steps::placeholders::Placeholders;
use crate::sys::{files, tree};
use crate::text::{self, glob};
use std::path::{Path, PathBuf};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// The limit of the paths that an entry's placeholders give together.
const MAX_NAMES: usize = 1000;

#[derive(Clone)]
pub struct Folders {
    /// The folder that relative paths start from.
    pub cwd: PathBuf,
    /// `$APX_RUN_DIR`.
    pub of_run: PathBuf,
    /// The project, or its checkout if the step works in one.
    pub of_project: PathBuf,
    /// The project's root, if a `file` trigger started the run. Its payload's paths start there.
    pub of_trigger: Option<PathBuf>,
}

impl Folders {
    pub fn find(&self, entry: &str, placeholders: &Placeholders) -> Result<Vec<PathBuf>> {
        let names = Vec::from_iter(template::names(entry));
        let is_bare = names.len() == 1 && entry.starts_with("{{") && entry.ends_with("}}");
        let trigger_root = if is_bare && names == ["trigger.payload"] {
            self.of_trigger.as_ref()
        } else {
            None
        };
        let (start, rest) = match (entry.split_once('/'), trigger_root) {
            (_, Some(root)) => (root, entry),
            (Some(("$APX_RUN_DIR" | "${APX_RUN_DIR}", rest)), _) => (&self.of_run, rest),
            _ => (&self.cwd, entry),
        };
        let is_glob = template::fill(rest, |_| Ok::<_, Error>(String::new()))?.contains(WILDCARDS);
        let mut paths = Vec::new();
        for pattern in filled(rest, &names, is_glob, placeholders)? {
            let found = if is_glob {
                matching(start, &pattern)?
            } else {
                vec![sources::with_home(start, &pattern)]
            };
            if !found.iter().any(|path| path.exists()) {
                return Err(failed!(
                    "the attachment `{}` matches no file",
                    text::excerpt(&pattern, 200)
                ));
            }
            paths.extend(found);
        }
        // The folder that is written before the first placeholder or wildcard.
        let fixed = rest.split(WILDCARDS).next().unwrap_or_default();
        let written = fixed
            .rfind('/')
            .map(|end| sources::with_home(start, &fixed[..=end]));
        for path in &paths {
            match trigger_root {
                Some(root) => {
                    self.require_within(path, root)?;
                    self.require_within(path, path.parent().unwrap_or(root))?;
                }
                None if names.is_empty() => self.check_written(path)?,
                None => self.check_filled(path, written.as_deref())?,
            }
        }
        Ok(paths)
    }

    /// The routine's author may name any file. But one in the project or the run's folder must
    /// really lie there.
    fn check_written(&self, path: &Path) -> Result<()> {
        let is_its_area = |area: &&PathBuf| {
            let real_area = files::real(area);
            path.ancestors().any(|folder| {
                let stays_below = path
                    .strip_prefix(folder)
                    .ok()
                    .and_then(glob::normal)
                    .is_some();
                stays_below && files::real(folder) == real_area
            })
        };
        match [&self.of_run, &self.of_project]
            .into_iter()
            .find(is_its_area)
        {
            Some(area) => self.require_within(path, area),
            None => Ok(()),
        }
    }

    fn check_filled(&self, path: &Path, written: Option<&Path>) -> Result<()> {
        if let Some(folder) = written {
            self.require_within(path, folder)?;
        }
        if self.require_within(path, &self.of_run).is_ok() {
            return Ok(());
        }
        if home::is_home_or_above(&files::real(written.unwrap_or(&self.of_project))) {
            return Err(failed!(
                "a placeholder may not attach just any file of your home folder; set `cwd`, or \
                 write a folder before it"
            ));
        }
        self.require_within(path, &self.of_project)
    }

    fn require_within(&self, path: &Path, folder: &Path) -> Result<()> {
        if files::real(path).starts_with(files::real(folder)) {
            return Ok(());
        }
        Err(failed!(
            "the attachment {} leads out of {}; copy it there first",
            self.name_of(path),
            folder.display()
        ))
    }

    pub fn name_of(&self, path: &Path) -> String {
        let relative = path
            .strip_prefix(&self.of_run)
            .or(path.strip_prefix(&self.cwd));
        text::excerpt(&relative.unwrap_or(path).to_string_lossy(), 200)
    }
}

/// Fills an entry once for each name that its placeholders list. A name is never a glob.
fn filled(
    entry: &str,
    names: &[&str],
    is_glob: bool,
    placeholders: &Placeholders,
) -> Result<Vec<String>> {
    let mut choices = vec![Vec::new()];
    for name in names.iter().filter(|name| !name.starts_with("literal.")) {
        let values = listed_in(name, placeholders)?;
        if choices.len() * values.len() > MAX_NAMES {
            return Err(failed!(
                "{{{{{name}}}}} names more than {MAX_NAMES} attachments"
            ));
        }
        let extended = |so_far: &Vec<String>| {
            let with_value = |value: &String| [&so_far[..], std::slice::from_ref(value)].concat();
            Vec::from_iter(values.iter().map(with_value))
        };
        choices = choices.iter().flat_map(extended).collect();
    }
    let fill = |values: Vec<String>| {
        let mut values = values.into_iter();
        template::fill(entry, |_| {
            let value = values.next().unwrap_or_default();
            Ok(if is_glob {
                globset::escape(&value)
            } else {
                value
            })
        })
    };
    choices.into_iter().map(fill).collect()
}

/// An empty list says that there is nothing to attach. An empty text may be a mistake.
fn listed_in(name: &str, placeholders: &Placeholders) -> Result<Vec<String>> {
    let value = placeholders.value(name)?;
    let listed: Vec<String> = serde_json::from_str(&value).unwrap_or_else(|_| {
        let lines = value.lines().filter(|line| !line.trim().is_empty());
        lines.map(Into::into).collect()
    });
    if (value.trim().is_empty() && name != "items") || listed.iter().any(String::is_empty) {
        return Err(failed!(
            "{{{{{name}}}}} is empty, so it names no attachment"
        ));
    }
    Ok(listed)
}

/// Returns the files that a glob matches, by name. As in a shell, it passes over hidden ones.
fn matching(start: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let fixed = glob::fixed_part(pattern);
    let rest = Path::new(pattern.trim_start_matches("./")).strip_prefix(&fixed);
    let rest = rest.unwrap_or(Path::new(pattern));
    let matcher = glob::compile(&rest.to_string_lossy()).map_err(|why| failed!("{why}"))?;
    let folder = sources::with_home(start, &fixed);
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
