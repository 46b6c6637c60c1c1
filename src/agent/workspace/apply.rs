//! Merges a recorded change into the user's files. git computes the result in a scratch folder, and
//! only then are the files replaced.

use super::copy::{self, is_a_file};
use super::patch::{self, FileChange};
use super::{COPY, lfs, uncommitted};
use crate::agent::bounds;
use crate::error::{At, Error, Result, failed};
use crate::sys::files;
use crate::sys::git::{self, Git};
use crate::sys::tree;
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The scratch folder. It is inside the project, so that files can be renamed into and out of it.
const SCRATCH: &str = ".apx-apply";

pub struct PatchToApply<'a> {
    /// The folder that the patch's paths are relative to.
    pub top: &'a Path,
    /// The agent's folder.
    pub root: &'a Path,
    /// The commit that the patch is based on.
    pub commit: &'a str,
    pub patch: &'a [u8],
    pub run_folder: &'a Path,
    /// apx's state folder.
    pub state: &'a Path,
}

/// Applies the change, and returns whether any file changed. Each file is replaced atomically, so a
/// crash leaves every file whole, and calling this again finishes the rest.
pub fn apply(change: &PatchToApply) -> Result<bool> {
    let top = change.top;
    let turn = fs::File::open(top).at("open", top)?;
    turn.lock().at("lock", top)?;
    let scratch = change.root.join(SCRATCH);
    tree::remove(&scratch).at("remove", &scratch)?;
    files::private_dir(&scratch.join("objects"))?;
    // If a crash leaves the scratch folder behind, it must not be taken for the user's files.
    fs::write(scratch.join(".gitignore"), "*\n").at("write in", &scratch)?;
    let mut exchange = Exchange {
        top,
        scratch: &scratch,
        done: Vec::new(),
    };
    let result =
        merge(change, &scratch).and_then(|paths| exchange.of(&paths).map(|()| !paths.is_empty()));
    if result.is_err()
        && let Err(error) = exchange.undo()
    {
        let kept = scratch.with_extension(crate::sys::random::token()?);
        let place = fs::rename(&scratch, &kept).map_or(&scratch, |()| &kept);
        return Err(failed!(
            "it failed halfway ({error}); your earlier files are in {}",
            place.display()
        ));
    }
    let _ = tree::remove(&scratch);
    result.map_err(|error| failed!("nothing was changed: {error}"))
}

/// Returns a git that can read the change's base commit and writes only in `scratch`, and whether
/// it uses the user's repository. It does so, with the user's settings, only if the workspace was
/// made from that repository.
fn scratch_git(change: &PatchToApply, scratch: &Path) -> Result<(Git, bool)> {
    let project = Git::within(change.top);
    let copy = change.run_folder.join(COPY).join("objects");
    let is_in_git = copy.join("info/alternates").exists()
        || project.run(&["cat-file", "-e", change.commit]).is_ok();
    let mut borrowed = Vec::from_iter(copy.exists().then_some(copy));
    let git = if is_in_git {
        borrowed.push(project.path_of("objects")?);
        project
    } else {
        copy::plain_repository(&scratch.join("git"), change.top)?
    };
    let lines: String = borrowed
        .iter()
        .map(|folder| format!("{}\n", folder.display()))
        .collect();
    files::write_atomic(
        &scratch.join("objects/info/alternates"),
        lines.as_bytes(),
        0o600,
    )?;
    lfs::share(change.run_folder, &scratch.join("lfs"))?;
    let git = git
        .with("GIT_INDEX_FILE", scratch.join("index"))
        .with("GIT_OBJECT_DIRECTORY", scratch.join("objects"))
        .with_setting(lfs::STORAGE, &scratch.join("lfs"));
    Ok((git, is_in_git))
}

/// Writes the merged files into `scratch/new`, and returns the paths that differ from the user's.
fn merge(change: &PatchToApply, scratch: &Path) -> Result<Vec<PathBuf>> {
    let (git, is_in_git) = scratch_git(change, scratch)?;
    let mut changes = patch::files(&git, change.patch)?;
    if is_in_git {
        // git leaves a file's line endings alone only if the index already has them that way.
        git.run(&["read-tree", change.commit])
            .or_else(|_| git.run(&["read-tree", "HEAD"]))?;
        uncommitted::remember_applied(change.state, &Git::within(change.top), &changes)?;
    }
    let paths = changes.iter().map(|file| file.path.clone());
    let (present, gone): (Vec<PathBuf>, Vec<PathBuf>) =
        paths.partition(|path| is_a_file(&change.top.join(path)));
    git.stage(&present, &gone)?;
    let before = git.line(&["write-tree"])?;
    leave_out_what_is_there(&git, &mut changes)?;
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    // Without a file's original blob, git would apply a hunk wherever the context matches.
    let missing = git.missing(changes.iter().filter_map(|file| file.before))?;
    if !missing.is_empty() {
        let lacks_original =
            |file: &&FileChange| file.before.is_some_and(|id| missing.contains(id));
        return Err(conflict(
            changes
                .iter()
                .filter(lacks_original)
                .map(|file| file.path.clone())
                .collect(),
        ));
    }
    let changing: BTreeSet<&PathBuf> = changes.iter().map(|file| &file.path).collect();
    let replaced: Vec<PathBuf> = present
        .into_iter()
        .filter(|path| changing.contains(path))
        .collect();
    check_out(&git, &replaced, &scratch.join("same"))?;
    let rest: Vec<u8> = changes.iter().flat_map(|file| file.text).copied().collect();
    let three_way = [
        "apply",
        "--cached",
        "--3way",
        "--whitespace=nowarn",
        "--no-ignore-whitespace",
    ];
    if git.feed(&three_way, &rest).is_err() {
        let mut paths = git.paths(&[
            "diff-index",
            "--cached",
            "-z",
            "--name-only",
            "--diff-filter=U",
            &before,
        ])?;
        if paths.is_empty() {
            paths.extend(changing.into_iter().cloned());
        }
        return Err(conflict(paths));
    }
    let differing = |filter| {
        git.paths(&[
            "diff-index",
            "--cached",
            "-z",
            "--name-only",
            filter,
            &before,
        ])
    };
    check_out(&git, &differing("--diff-filter=d")?, &scratch.join("new"))?;
    for path in replaced {
        keep_own_form(change.top, scratch, &path)?;
    }
    differing("--diff-filter=ADMT")
}

fn conflict(paths: Vec<PathBuf>) -> Error {
    failed!(
        "your files have changed in the same places since the agent began: {}; undo that, or have \
         the agent start again",
        bounds::list_paths(&paths)
    )
}

fn check_out(git: &Git, paths: &[PathBuf], folder: &Path) -> Result<()> {
    let prefix = format!("--prefix={}/", folder.display());
    git.feed(
        &["checkout-index", &prefix, "-z", "--stdin"],
        &git::path_list(paths),
    )
    .map(drop)
}

/// Undoes the effect of git's conversions on the new version of a file. `scratch/same` holds the
/// user's file after a round trip through git. If that changed only its line endings, the new file
/// gets the user's. If it lost more, as with a filter that strips a notebook's outputs, this fails,
/// because the new file would lose that too.
fn keep_own_form(top: &Path, scratch: &Path, path: &Path) -> Result<()> {
    let [own, same, new] =
        [top, &scratch.join("same"), &scratch.join("new")].map(|folder| folder.join(path));
    let digest = |file: &Path| {
        fs::File::open(file)
            .and_then(files::digest)
            .at("read", file)
    };
    if own.is_symlink() || digest(&own)? == digest(&same)? {
        return Ok(());
    }
    let own_text = fs::read(&own).at("read", &own)?;
    if with_line_ends(&own_text, b"\n")
        != with_line_ends(&fs::read(&same).at("read", &same)?, b"\n")
    {
        return Err(failed!(
            "a filter of git's keeps a part of your {} out of the repository, and the change \
             would lose it; add that file to `protect`, or check it out anew",
            path.display()
        ));
    }
    if new.is_file() && !new.is_symlink() {
        let has_crlf = own_text.windows(2).any(|pair| pair == b"\r\n");
        let text = with_line_ends(
            &fs::read(&new).at("read", &new)?,
            if has_crlf { b"\r\n" } else { b"\n" },
        );
        fs::write(&new, text).at("write", &new)?;
    }
    Ok(())
}

fn with_line_ends(text: &[u8], end: &[u8]) -> Vec<u8> {
    let mut converted = Vec::new();
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        match line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")) {
            Some(words) => converted.extend(words.iter().chain(end)),
            None => converted.extend(line),
        }
    }
    converted
}

/// Drops each change that is already present in the user's file, as staged in the index.
fn leave_out_what_is_there(git: &Git, changes: &mut Vec<FileChange>) -> Result<()> {
    let listed = git.run(&["ls-files", "-z", "--stage"])?;
    let listed: Vec<_> = git::fields(&listed).map(String::from_utf8_lossy).collect();
    let mut ids = HashMap::new();
    for (details, path) in listed.iter().filter_map(|entry| entry.split_once('\t')) {
        ids.insert(Path::new(path), details.split(' ').nth(1));
    }
    // A file that becomes a symlink appears twice in the patch: deleted, then created.
    let results: HashMap<PathBuf, Option<&str>> = changes
        .iter()
        .filter(|file| file.after.is_some() || file.deletes())
        .map(|file| (file.path.clone(), file.after))
        .collect();
    changes
        .retain(|file| results.get(&file.path) != Some(&ids.get(&*file.path).copied().flatten()));
    Ok(())
}

/// Replaces the project's files, in a way that can be undone.
struct Exchange<'a> {
    top: &'a Path,
    scratch: &'a Path,
    /// The paths that have been changed.
    done: Vec<PathBuf>,
}

impl Exchange<'_> {
    /// Moves the new versions of `paths` into place. Deletions come first, since a file may replace
    /// a folder.
    fn of(&mut self, paths: &[PathBuf]) -> Result<()> {
        let (coming, gone): (Vec<_>, Vec<_>) = paths
            .iter()
            .partition(|path| is_a_file(&self.scratch.join("new").join(path)));
        for path in gone {
            move_file(&self.top.join(path), &self.scratch.join("old").join(path))
                .at("remove", path)?;
            self.done.push(path.clone());
            self.remove_empty_folders(path);
        }
        for path in coming {
            let is_in_the_way = |above: &&Path| is_a_file(&self.top.join(above));
            if let Some(taken) = path.ancestors().skip(1).find(is_in_the_way) {
                return Err(failed!("your {} is in the way", taken.display()));
            }
            let place = self.top.join(path);
            if !place.is_symlink() && place.is_dir() && fs::remove_dir(&place).is_err() {
                return Err(failed!(
                    "your folder {} is in the way, with files that are no part of the change",
                    path.display()
                ));
            }
            self.replace(path).at("write", path)?;
        }
        Ok(())
    }

    fn replace(&mut self, path: &Path) -> io::Result<()> {
        let (current, new) = (self.top.join(path), self.scratch.join("new").join(path));
        if is_a_file(&current) {
            keep_permissions(&current, &new)?;
            let old = self.scratch.join("old").join(path);
            old.parent().map_or(Ok(()), fs::create_dir_all)?;
            tree::copy(&current, &old)?;
        }
        move_file(&new, &current)?;
        self.done.push(path.into());
        Ok(())
    }

    fn remove_empty_folders(&self, path: &Path) {
        for folder in path
            .ancestors()
            .skip(1)
            .filter(|folder| folder.parent().is_some())
        {
            let _ = fs::remove_dir(self.top.join(folder));
        }
    }

    fn undo(&self) -> io::Result<()> {
        for path in self.done.iter().rev() {
            let old = self.scratch.join("old").join(path);
            if is_a_file(&old) {
                move_file(&old, &self.top.join(path))?;
            } else {
                fs::remove_file(self.top.join(path))?;
                self.remove_empty_folders(path);
            }
        }
        Ok(())
    }
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::rename(from, to)
}

/// Gives the new file the old one's permissions, except for a change to the executable bit, which
/// is the only permission that git tracks.
fn keep_permissions(old: &Path, new: &Path) -> io::Result<()> {
    let mode = |path: &Path| {
        path.symlink_metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.permissions().mode())
    };
    let (Some(had), Some(wanted)) = (mode(old), mode(new)) else {
        return Ok(());
    };
    let run_bits = if wanted & 0o100 == 0 {
        0
    } else {
        (had & 0o444) >> 2
    };
    let mode = if (had ^ wanted) & 0o100 == 0 {
        had
    } else {
        (had & 0o666) | run_bits
    };
    fs::set_permissions(new, fs::Permissions::from_mode(mode))
}
