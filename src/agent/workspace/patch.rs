//! Splits a patch from git's `--full-index` into one change per file.

use crate::error::Result;
use crate::sys::git::{self, Git};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct FileChange<'a> {
    pub path: PathBuf,
    /// This file's part of the patch.
    pub text: &'a [u8],
    /// The object id before the change. `None` if the file is new, or if only its mode changes.
    pub before: Option<&'a str>,
    /// The object id after the change. `None` if the file is deleted, or if only its mode changes.
    pub after: Option<&'a str>,
}

/// Splits `patch` by file. The paths come from git, because a patch quotes some names.
pub fn files<'a>(git: &Git, patch: &'a [u8]) -> Result<Vec<FileChange<'a>>> {
    if patch.is_empty() {
        return Ok(Vec::new());
    }
    let listed = git.feed(&["apply", "--numstat", "-z"], patch)?;
    let paths =
        git::fields(&listed).filter_map(|line| line.splitn(3, |byte| *byte == b'\t').nth(2));
    let change = |(path, text): (&[u8], &'a [u8])| {
        let (before, after) = ids(text).unwrap_or_default();
        let is_a_file = |id: &&str| id.contains(|digit| digit != '0');
        FileChange {
            path: OsStr::from_bytes(path).into(),
            text,
            before: Some(before).filter(is_a_file),
            after: Some(after).filter(is_a_file),
        }
    };
    Ok(paths.zip(parts(patch)).map(change).collect())
}

fn parts(patch: &[u8]) -> Vec<&[u8]> {
    let mut starts = Vec::new();
    let mut offset = 0;
    for line in patch.split_inclusive(|byte| *byte == b'\n') {
        if line.starts_with(b"diff --git ") {
            starts.push(offset);
        }
        offset += line.len();
    }
    starts.push(patch.len());
    starts
        .windows(2)
        .map(|pair| &patch[pair[0]..pair[1]])
        .collect()
}

fn ids(part: &[u8]) -> Option<(&str, &str)> {
    let line = part
        .split(|byte| *byte == b'\n')
        .find_map(|line| line.strip_prefix(b"index "))?;
    str::from_utf8(line)
        .ok()?
        .split(' ')
        .next()?
        .split_once("..")
}

impl FileChange<'_> {
    pub fn deletes(&self) -> bool {
        self.before.is_some() && self.after.is_none()
    }

    /// Returns the added lines if `sign` is `+`, or the removed lines if it is `-`.
    pub fn lines(&self, sign: char) -> Vec<String> {
        let text = String::from_utf8_lossy(self.text);
        let body = text.lines().skip_while(|line| !line.starts_with("@@"));
        body.filter_map(|line| line.strip_prefix(sign))
            .map(Into::into)
            .collect()
    }
}
