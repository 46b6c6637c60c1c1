//! What changed is observed, not reported: the project's files before and after a step.

use super::Guard;
use crate::error::Result;
use crate::sys::task;

use crate::sys::files::Stamp;
use crate::sys::{files, tree};
use crate::text;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 200_000;
/// Files are compared by content up to these sizes, and by size and change time beyond. Protected
/// ones always are.
const MAX_HASHED_FILE: u64 = 1 << 20;
const MAX_HASHED: u64 = 128 << 20;
const MAX_LISTED: usize = 200;

/// What to compare, and by which rules.
pub struct Watch {
    pub guard: Guard,
    /// The file in which the run keeps its first view of the protected files.
    pub baseline: PathBuf,
    /// A check may leave new files, as a build does.
    pub is_check: bool,
    /// A coding agent is held to `write_paths` only here. The built-in tools keep to them by
    /// themselves, and the user's own tools are not bound by them.
    pub has_runtime: bool,
}

#[derive(Default)]
pub struct Changes {
    pub paths: Vec<String>,
    pub notes: Vec<String>,
    /// What was changed that was not allowed to be.
    pub offence: Option<String>,
}

pub struct Snapshot {
    watch: Watch,
    /// As they were before the run's first agent step, so that a retry does not accept what the
    /// first try changed.
    protected: BTreeMap<String, String>,
    others: BTreeMap<PathBuf, (Stamp, Option<String>)>,
}

fn fingerprint(path: &Path, metadata: &Metadata) -> String {
    let content = match std::fs::read_link(path) {
        Ok(target) => target.display().to_string(),
        Err(_) if metadata.is_file() => std::fs::File::open(path)
            .and_then(files::digest)
            .unwrap_or_default(),
        Err(_) => String::new(),
    };
    format!("{:o} {content}", metadata.mode())
}

/// What merely reading a repository, or running Python, may write among protected files.
fn is_byproduct(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let in_git = path.starts_with(".git") && !path.starts_with(".git/hooks");
    name == "__pycache__"
        || (in_git
            && (["objects", "lfs", "logs", "index", "FETCH_HEAD"].contains(&&*name)
                || name.ends_with(".lock")))
}

fn protected_files(guard: &Guard) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    let mut visit = |path: &Path, metadata: &Metadata| {
        if !metadata.is_dir() && guard.is_protected(path) && !is_byproduct(path) {
            found.insert(
                path.display().to_string(),
                fingerprint(&guard.root.join(path), metadata),
            );
        }
        !is_byproduct(path) && !guard.is_own(path)
    };
    for start in guard.named.iter().cloned().chain(
        guard
            .protect
            .iter()
            .map(|pattern| crate::text::glob::fixed_part(pattern)),
    ) {
        if guard
            .root
            .join(&start)
            .symlink_metadata()
            .is_ok_and(|metadata| visit(&start, &metadata) && metadata.is_dir())
        {
            tree::walk(&guard.root, &start, &mut visit);
        }
    }
    found
}

fn other_files(guard: &Guard) -> BTreeMap<PathBuf, Metadata> {
    let mut found = BTreeMap::new();
    tree::walk(&guard.root, Path::new(""), &mut |path, metadata| {
        let wanted = found.len() < MAX_FILES
            && !guard.is_own(path)
            && !guard.is_protected(path)
            && !is_byproduct(path);
        if wanted && !metadata.is_dir() {
            found.insert(path.to_owned(), metadata.clone());
        }
        wanted
    });
    found
}

impl Snapshot {
    pub async fn take(watch: Watch) -> Result<Self> {
        task::off_thread(move || {
            let Watch {
                guard, baseline, ..
            } = &watch;
            let kept = std::fs::read(baseline)
                .ok()
                .and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let is_first = kept.is_none();
            let protected: BTreeMap<String, String> =
                kept.unwrap_or_else(|| protected_files(guard));
            if is_first {
                files::write_atomic(
                    baseline,
                    serde_json::json!(protected).to_string().as_bytes(),
                    0o600,
                )?;
            }
            let mut hashed = 0;
            let entry = |(path, metadata): (PathBuf, Metadata)| {
                let by_content = metadata.len() <= MAX_HASHED_FILE && hashed < MAX_HASHED;
                hashed += if by_content {
                    metadata.len().max(4096)
                } else {
                    0
                };
                let print = by_content.then(|| fingerprint(&guard.root.join(&path), &metadata));
                (path, (Stamp::from(&metadata), print))
            };
            let others = other_files(guard).into_iter().map(entry).collect();
            Ok(Self {
                watch,
                protected,
                others,
            })
        })
        .await
    }

    pub async fn compare(self) -> Changes {
        let compared = task::off_thread(move || Ok(self.changes())).await;
        compared.unwrap_or_else(|error| Changes {
            offence: Some(format!("left files that cannot be compared: {error}")),
            ..Changes::default()
        })
    }

    fn changes(&self) -> Changes {
        let Watch {
            guard,
            is_check,
            has_runtime,
            ..
        } = &self.watch;
        let is_check = *is_check;
        let bounded = *has_runtime && !guard.write_paths.is_empty();
        let mut notes = Vec::new();
        let now = protected_files(guard);
        let names: BTreeSet<&String> = now.keys().chain(self.protected.keys()).collect();
        let touched: Vec<String> = names
            .into_iter()
            .filter(|name| now.get(*name) != self.protected.get(*name))
            .cloned()
            .collect();

        let after = other_files(guard);
        let differs = |path: &&PathBuf| match (self.others.get(*path), after.get(*path)) {
            (Some((_, Some(print))), Some(metadata)) => {
                *print != fingerprint(&guard.root.join(path), metadata)
            }
            (Some((stamp, None)), Some(metadata)) => *stamp != Stamp::from(metadata),
            (before, _) => before.is_some() || !is_check,
        };
        let paths: BTreeSet<&PathBuf> = after.keys().chain(self.others.keys()).collect();
        let mut changed: Vec<String> = paths
            .into_iter()
            .filter(differs)
            .map(|path| path.display().to_string())
            .collect();
        if after.len().max(self.others.len()) >= MAX_FILES {
            notes.push(format!(
                "the project has over {MAX_FILES} files, so the list of changed ones is not \
                 complete"
            ));
        }
        // git is asked only while its own settings are as they were.
        let ignored = if touched.is_empty() {
            ignored(&guard.root, &changed)
        } else {
            BTreeSet::new()
        };
        changed.sort_by_key(|path| ignored.contains(path));
        changed.retain(|path| !is_check || !ignored.contains(path));

        let some = |paths: &[String]| text::excerpt(&paths.join(", "), 300);
        let is_astray = |path: &&String| {
            bounded && !ignored.contains(*path) && !guard.is_in_write_paths(Path::new(path))
        };
        let astray: Vec<String> = changed.iter().filter(is_astray).cloned().collect();
        let offence = match (touched.is_empty(), astray.is_empty()) {
            (false, _) => Some(format!("changed protected files: {}", some(&touched))),
            (_, false) => Some(format!(
                "changed files outside write_paths: {}",
                some(&astray)
            )),
            _ => None,
        };
        if is_check && !changed.is_empty() {
            notes.push(format!(
                "warning: this check changed tracked files: {}",
                some(&changed)
            ));
        }
        let mut all = [touched, changed].concat();
        if all.len() > MAX_LISTED {
            notes.push(format!(
                "{} more files changed",
                all.split_off(MAX_LISTED).len()
            ));
        }
        Changes {
            paths: all,
            notes,
            offence,
        }
    }
}

/// The paths that git ignores. Outside a repository there are none.
fn ignored(root: &Path, paths: &[String]) -> BTreeSet<String> {
    if paths.is_empty() || !root.ancestors().any(|folder| folder.join(".git").exists()) {
        return BTreeSet::new();
    }
    let ask = |paths: &[String]| {
        let mut git = std::process::Command::new("git");
        git.current_dir(root)
            .args([
                "-c",
                "core.fsmonitor=false",
                "-c",
                "core.quotePath=false",
                "check-ignore",
                "--",
            ])
            .args(paths);
        let output = crate::sys::process::exclusively(|| {
            git.stdin(std::process::Stdio::null())
                .stdout(std::process::Stdio::piped())
                .stderr(std::process::Stdio::null())
                .spawn()
        });
        let listed = output
            .and_then(std::process::Child::wait_with_output)
            .map(|output| output.stdout)
            .unwrap_or_default();
        String::from_utf8_lossy(&listed)
            .lines()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    paths.chunks(500).flat_map(ask).collect()
}
