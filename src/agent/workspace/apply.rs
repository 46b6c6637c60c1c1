//! Merging a recorded change into the user's files. git works out the result apart from them, and
//! only then are they exchanged.

use super::copy;
use crate::error::Result;
use crate::error::{At, failed};
use crate::sys::files;
use crate::sys::git::{self, Git};
use crate::sys::random;
use crate::sys::tree;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::path::PathBuf;

/// Says whether any file had to change. `top` is where the patch's paths start.
pub fn apply(top: &Path, commit: &str, patch: &[u8]) -> Result<bool> {
    // Beside the files, so that they can be moved in and out of it.
    let scratch = top.join(format!(".apx-apply-{:.8}", random::token()?));
    files::private_dir(&scratch.join("objects"))?;
    let mut exchange = Exchange {
        top,
        scratch: &scratch,
        moves: Vec::new(),
    };
    let result = merge(top, &scratch, commit, patch)
        .and_then(|paths| exchange.of(&paths).map(|()| !paths.is_empty()));
    if result.is_err() {
        exchange.undo().map_err(|error| {
            failed!(
                "it failed halfway ({error}); your earlier files are in {}",
                scratch.display()
            )
        })?;
    }
    let _ = tree::remove(&scratch);
    result.map_err(|error| failed!("nothing was changed: {error}"))
}

/// A git that can read the user's history, if the commit is in it, and writes only in `scratch`.
fn scratch_git(top: &Path, scratch: &Path, commit: &str) -> Result<Git> {
    let project = Git::within(top);
    if project.run(&["cat-file", "-e", commit]).is_err() {
        return copy::plain_repository(&scratch.join("git"), top);
    }
    let objects = project.line(&[
        "rev-parse",
        "--path-format=absolute",
        "--git-path",
        "objects",
    ])?;
    files::write_atomic(
        &scratch.join("objects/info/alternates"),
        objects.as_bytes(),
        0o600,
    )?;
    Ok(project
        .with("GIT_INDEX_FILE", scratch.join("index"))
        .with("GIT_OBJECT_DIRECTORY", scratch.join("objects")))
}

/// Writes the merged files into `scratch/new`, and gives every path that differs from the user's.
fn merge(top: &Path, scratch: &Path, commit: &str, patch: &[u8]) -> Result<Vec<PathBuf>> {
    let git = scratch_git(top, scratch, commit)?;
    let listed = git.feed(&["apply", "--numstat", "-z"], patch)?;
    let path_of =
        |line: &[u8]| Some(OsStr::from_bytes(line.splitn(3, |byte| *byte == b'\t').nth(2)?).into());
    let mut paths: Vec<PathBuf> = git::fields(&listed).filter_map(path_of).collect();
    paths.retain(|path| is_a_file(&top.join(path)));
    git.feed(
        &["update-index", "--add", "-z", "--stdin"],
        &git::path_list(&paths),
    )?;
    let before = git.line(&["write-tree"])?;
    let three_way = [
        "apply",
        "--cached",
        "--3way",
        "--whitespace=nowarn",
        "--no-ignore-whitespace",
    ];
    if let Err(conflict) = require_originals(&git, patch).and_then(|()| git.feed(&three_way, patch))
    {
        git.run(&["read-tree", &before])?;
        let is_there = git
            .feed(&["apply", "--cached", "--reverse", "--check"], patch)
            .is_ok()
            && has_objects(&git, ids(patch).map(|(_, after)| after))?;
        return if is_there {
            Ok(Vec::new())
        } else {
            Err(failed!(
                "your files have changed in the same places: {conflict}"
            ))
        };
    }
    git.run(&[
        "checkout-index",
        "--all",
        &format!("--prefix={}/", scratch.join("new").display()),
    ])?;
    git.paths(&["diff-index", "--cached", "-z", "--name-only", &before])
}

fn is_a_file(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| !metadata.is_dir())
}

/// The object ids of each file, before and after. A file that is not there has only zeros.
fn ids(patch: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    let lines = patch
        .split(|byte| *byte == b'\n')
        .filter_map(|line| str::from_utf8(line).ok());
    lines.filter_map(|line| {
        line.strip_prefix("index ")?
            .split(' ')
            .next()?
            .split_once("..")
    })
}

fn has_objects<'a>(git: &Git, ids: impl Iterator<Item = &'a str>) -> Result<bool> {
    let list: String = ids
        .filter(|id| id.contains(|digit| digit != '0'))
        .flat_map(|id| [id, "\n"])
        .collect();
    let found = git.feed(&["cat-file", "--batch-check"], list.as_bytes())?;
    Ok(!String::from_utf8_lossy(&found).contains("missing"))
}

/// Without a file's original, git would look for any place that reads alike.
fn require_originals(git: &Git, patch: &[u8]) -> Result<()> {
    match has_objects(git, ids(patch).map(|(before, _)| before))? {
        true => Ok(()),
        false => Err(failed!("git has no original of one to merge with")),
    }
}

/// Moves files out of the project and into it, in a way that can be undone.
struct Exchange<'a> {
    top: &'a Path,
    scratch: &'a Path,
    moves: Vec<(PathBuf, PathBuf)>,
}

impl Exchange<'_> {
    /// All leave first, since a file may come where a folder was.
    fn of(&mut self, paths: &[PathBuf]) -> Result<()> {
        for path in paths.iter().filter(|path| is_a_file(&self.top.join(path))) {
            let old = self.top.join(path);
            keep_permissions(&old, &self.scratch.join("new").join(path)).at("write", &old)?;
            self.rename(old.clone(), self.scratch.join("old").join(path))
                .at("replace", &old)?;
        }
        let (coming, gone): (Vec<_>, Vec<_>) = paths
            .iter()
            .partition(|path| is_a_file(&self.scratch.join("new").join(path)));
        for folder in gone.iter().flat_map(|path| path.ancestors().skip(1)) {
            // It fails unless the folder is now empty.
            let _ = fs::remove_dir(self.top.join(folder));
        }
        for path in coming {
            let is_in_the_way = |inner: &&Path| is_a_file(&self.top.join(inner));
            if let Some(taken) = path.ancestors().find(is_in_the_way) {
                return Err(failed!("your {} is in the way", taken.display()));
            }
            self.rename(self.scratch.join("new").join(path), self.top.join(path))
                .at("write", path)?;
        }
        Ok(())
    }

    fn rename(&mut self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        move_file(&from, &to)?;
        self.moves.push((from, to));
        Ok(())
    }

    fn undo(&mut self) -> io::Result<()> {
        for (from, to) in self.moves.iter().rev() {
            move_file(to, from)?;
            for folder in to
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != self.top)
            {
                let _ = fs::remove_dir(folder);
            }
        }
        Ok(())
    }
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::rename(from, to)
}

/// git knows only whether a file may be run. Who may read it stays as the user had it.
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
