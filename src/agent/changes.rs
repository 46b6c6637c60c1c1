//! What changed is observed, not reported: the project's files before and after a step.

use super::Guard;
use super::bounds::{self, Bounds};
use super::hold::{Hold, can_hold};
use super::protected::{fingerprint, is_byproduct, protected_files};
use crate::error::Result;
use crate::error::failed;
use crate::pipeline::RunId;
use crate::settings::project::Project;
use crate::settings::sources;
use crate::sys::files::Stamp;
use crate::sys::git::{self, Git};
use crate::sys::task;
use crate::sys::{files, tree};
use crate::text::glob;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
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
    /// Where the run keeps its view of the protected files, until a step has left them alone.
    pub baseline: PathBuf,
    /// A check may leave new files, as a build does.
    pub is_check: bool,
    /// Where the routine's hold is kept. A workspace or a dry run has none.
    pub hold: Option<PathBuf>,
    pub run: RunId,
    pub project: Project,
    pub routine: String,
    /// A coding agent is held to `write_paths` only here. The built-in tools keep to them by
    /// themselves, and the user's own tools are not bound by them.
    pub has_runtime: bool,
    pub has_shell: bool,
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
    /// As they were before the first step that was not seen to leave them alone, so that a retry
    /// does not accept what an earlier try changed.
    protected: BTreeMap<String, String>,
    others: BTreeMap<PathBuf, (Stamp, Option<String>)>,
    /// What git ignored before the step, outside `write_paths`. It is not compared.
    passed_over: BTreeSet<PathBuf>,
    notes: Vec<String>,
}

/// In a workspace there are none, since git compares those.
fn other_files(guard: &Guard, passed_over: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, Metadata> {
    let mut found = BTreeMap::new();
    tree::walk(&guard.root, Path::new(""), &mut |path, metadata| {
        let wanted = guard.checkout.is_none()
            && found.len() < MAX_FILES
            && !passed_over.contains(path)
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

/// The folders that git ignores, such as `node_modules`, unless `write_paths` names a place in one.
fn ignored_folders(guard: &Guard) -> BTreeSet<PathBuf> {
    if guard.checkout.is_some() || git::top_of(&guard.root).is_none() {
        return BTreeSet::new();
    }
    let named: Vec<PathBuf> = guard
        .write_paths
        .iter()
        .map(|pattern| glob::fixed_part(pattern))
        .collect();
    let is_passed_over = |path: &PathBuf| {
        guard.root.join(path).is_dir() && !named.iter().any(|named| named.starts_with(path))
    };
    let ignored = Git::within(&guard.root).ignored().unwrap_or_default();
    // git also lists a folder that merely holds nothing but ignored files.
    let folders: Vec<PathBuf> = ignored.into_iter().filter(is_passed_over).collect();
    self::ignored(&guard.root, &folders)
}

/// A warning of uncommitted work that an agent could overwrite.
pub fn uncommitted_work(guard: &Guard) -> Option<String> {
    git::top_of(&guard.root).filter(|_| guard.checkout.is_none() && !guard.reads_only)?;
    let git = Git::within(&guard.root);
    let mut paths = git.paths(&["ls-files", "-z", "--modified"]).ok()?;
    paths.extend(
        git.paths(&[
            "diff-index",
            "-z",
            "--cached",
            "--name-only",
            "--relative",
            "HEAD",
        ])
        .unwrap_or_default(),
    );
    paths.retain(|path| {
        !guard.is_protected(path)
            && (Bounds::of(guard) == Bounds::Project || guard.is_in_write_paths(path))
    });
    paths.sort();
    paths.dedup();
    (!paths.is_empty()).then(|| {
        format!(
            "its agent can overwrite uncommitted work in {}; commit it, or set `workspace: true`",
            bounds::some_of(&paths)
        )
    })
}

impl Watch {
    fn bounds(&self) -> Bounds {
        if self.has_runtime {
            Bounds::of(&self.guard)
        } else {
            Bounds::Project
        }
    }

    /// Whether a limit rests on seeing every file. If not, a list that is cut short only says so.
    fn needs_every_file(&self) -> bool {
        self.bounds() == Bounds::WritePaths || self.has_shell
    }

    fn hold(&self, files: BTreeMap<String, Option<String>>) -> Hold {
        Hold {
            run: self.run,
            baseline: self.baseline.clone(),
            root: self.guard.root.clone(),
            files,
            lists_all: false,
        }
    }

    fn write_hold(&self, hold: &Hold) -> Result<()> {
        self.hold.as_ref().map_or(Ok(()), |path| hold.write(path))
    }
}

fn too_many_files() -> String {
    format!("the project has over {MAX_FILES} files that git does not ignore")
}

impl Snapshot {
    pub async fn take(watch: Watch) -> Result<Self> {
        task::off_thread(move || Self::of(watch)).await
    }

    fn of(watch: Watch) -> Result<Self> {
        let Watch {
            guard, baseline, ..
        } = &watch;
        let kept = std::fs::read(baseline)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut notes = Vec::new();
        if !baseline.exists() {
            notes.extend(uncommitted_work(guard).map(|words| format!("warning: {words}")));
        }
        let protected: BTreeMap<String, String> = match kept {
            Some(kept) => kept,
            None => {
                let now = protected_files(guard);
                files::write_atomic(
                    baseline,
                    serde_json::json!(now).to_string().as_bytes(),
                    0o600,
                )?;
                now
            }
        };
        let passed_over = ignored_folders(guard);
        let others = other_files(guard, &passed_over);
        if others.len() >= MAX_FILES && watch.needs_every_file() {
            return Err(failed!(
                "{}, so a change out of bounds could be missed; use .gitignore, or a smaller \
                 folder",
                too_many_files()
            ));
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
        let others = others.into_iter().map(entry).collect();
        let held = protected.iter().filter(|(path, _)| can_hold(path));
        let held = held.map(|(path, print)| (path.clone(), Some(print.clone())));
        watch.write_hold(&Hold {
            lists_all: true,
            ..watch.hold(held.collect())
        })?;
        Ok(Self {
            watch,
            protected,
            others,
            passed_over,
            notes,
        })
    }

    pub async fn compare(self) -> Changes {
        let compared = task::off_thread(move || self.changes()).await;
        compared.unwrap_or_else(|error| Changes {
            offence: Some(format!("left files that cannot be compared: {error}")),
            ..Changes::default()
        })
    }

    fn changed_protected_files(&self) -> Result<Vec<PathBuf>> {
        let now = protected_files(&self.watch.guard);
        let mut names: BTreeSet<&String> = now.keys().chain(self.protected.keys()).collect();
        names.retain(|name| now.get(*name) != self.protected.get(*name));
        let held = names.iter().filter(|name| can_hold(name));
        let held = held.map(|name| ((*name).clone(), self.protected.get(*name).cloned()));
        self.watch.write_hold(&self.watch.hold(held.collect()))?;
        if names.is_empty() {
            // What changes before the next step, such as a commit before a retry, is not this agent's.
            let _ = std::fs::write(&self.watch.baseline, "");
        }
        Ok(names.into_iter().map(Into::into).collect())
    }

    fn changed_other_files(&self, notes: &mut Vec<String>) -> Result<Vec<PathBuf>> {
        let Watch {
            guard, is_check, ..
        } = &self.watch;
        let after = other_files(guard, &self.passed_over);
        if after.len().max(self.others.len()) >= MAX_FILES {
            if self.watch.needs_every_file() {
                return Err(failed!("{}", too_many_files()));
            }
            notes.push(format!(
                "{}, so the list of changed ones is not complete",
                too_many_files()
            ));
        }
        let differs = |path: &&PathBuf| match (self.others.get(*path), after.get(*path)) {
            (Some((_, Some(print))), Some(metadata)) => {
                *print != fingerprint(&guard.root.join(path), metadata)
            }
            (Some((stamp, None)), Some(metadata)) => *stamp != Stamp::from(metadata),
            (before, _) => before.is_some() || !is_check,
        };
        let paths: BTreeSet<&PathBuf> = after.keys().chain(self.others.keys()).collect();
        Ok(paths.into_iter().filter(differs).cloned().collect())
    }

    fn changes(&self) -> Result<Changes> {
        let Watch {
            guard,
            is_check,
            project,
            routine,
            ..
        } = &self.watch;
        let mut notes = self.notes.clone();
        let touched = self.changed_protected_files()?;
        let mut changed = self.changed_other_files(&mut notes)?;
        // git is asked only while its own settings are as they were.
        let ignored = if touched.is_empty() {
            ignored(&guard.root, &changed)
        } else {
            BTreeSet::new()
        };
        changed.sort_by_key(|path| ignored.contains(path));
        changed.retain(|path| !is_check || !ignored.contains(path));
        if *is_check && !changed.is_empty() {
            notes.push(format!(
                "warning: this check changed tracked files: {}",
                bounds::some_of(&changed)
            ));
        }
        if !changed.is_empty() && guard.root == files::real(&project.root) {
            notes.extend(bounds::shared_scripts(
                &changed,
                &sources::scripts_of_others(project, routine),
            ));
        }

        let mut all = [touched, changed].concat();
        // A build's ignored files are free to be anywhere, and to be links. A draft is not.
        let is_named = |path: &Path| {
            guard.is_in_write_paths(path)
                && guard
                    .write_paths
                    .iter()
                    .map(|pattern| glob::fixed_part(pattern))
                    .any(|named| named != Path::new("") && path.starts_with(named))
        };
        let judged: Vec<PathBuf> = all
            .iter()
            .filter(|path| !ignored.contains(*path) || is_named(path))
            .cloned()
            .collect();
        let fate = if guard.checkout.is_some() {
            ""
        } else {
            "; apx has not undone it"
        };
        let offence = guard
            .offence(&judged, self.watch.bounds())
            .map(|offence| offence + fate);
        if all.len() > MAX_LISTED {
            notes.push(format!(
                "{} more files changed",
                all.split_off(MAX_LISTED).len()
            ));
        }
        Ok(Changes {
            paths: all.iter().map(|path| path.display().to_string()).collect(),
            notes,
            offence,
        })
    }
}

/// The paths that git ignores. Outside a repository there are none.
fn ignored(root: &Path, paths: &[PathBuf]) -> BTreeSet<PathBuf> {
    if paths.is_empty() || git::top_of(root).is_none() {
        return BTreeSet::new();
    }
    // It fails if it ignores none.
    let listed = Git::within(root)
        .feed(&["check-ignore", "-z", "--stdin"], &git::path_list(paths))
        .unwrap_or_default();
    git::fields(&listed)
        .map(|path| String::from_utf8_lossy(path).into_owned().into())
        .collect()
}
