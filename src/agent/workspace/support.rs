//! Checks that git and the user's repository can support a workspace. `routine check` does this
//! too, before any run.

use crate::error::{Result, failed};
use crate::sys::git::{self, Git};
use std::path::{Path, PathBuf};

/// The oldest git that can do a three-way merge of a patch in the index alone.
const LEAST_GIT: (u32, u32) = (2, 32);

/// The filters of git-crypt and transcrypt. A workspace gets neither them nor their keys.
const ENCRYPTING_FILTERS: &[&str] = &["git-crypt", "crypt"];

/// Fails, with advice on how to fix it, if the project at `root` cannot have a workspace.
pub fn require(root: &Path) -> Result<()> {
    let version = Git::within(Path::new("/")).line(&["version"])?;
    if version_in(&version).is_some_and(|found| found < LEAST_GIT) {
        let (major, minor) = LEAST_GIT;
        return Err(failed!(
            "its workspace needs git {major}.{minor} or later, and this is {version}; install a \
             later one"
        ));
    }
    let Some(top) = git::top_of(root) else {
        return Ok(());
    };
    let project = Git::within(top);
    // Fail here if git refuses to read the repository, or it would look like one with no commits.
    project.run(&["rev-parse", "--git-dir"])?;
    let is_on = |pattern: &str| {
        project
            .run(&["config", "--get-regexp", pattern, "true"])
            .is_ok()
    };
    if is_on(r"^remote\..*\.promisor$") && is_on(r"^core\.sparsecheckout$") {
        return Err(failed!(
            "its workspace needs every file of {}, which is a sparse clone; fetch them with `git \
             sparse-checkout disable`, or name a whole clone with `cwd`",
            top.display()
        ));
    }
    Ok(())
}

fn version_in(words: &str) -> Option<(u32, u32)> {
    let mut numbers = words.split(' ').nth(2)?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Whether a git setting belongs to an encrypting filter.
pub(super) fn is_of_encryption(key: &str) -> bool {
    key.split('.').any(is_encrypting) || key.starts_with("transcrypt.")
}

/// Whether `filter` encrypts. For an additional key, git-crypt appends `-KEYNAME` to its name.
fn is_encrypting(filter: &str) -> bool {
    ENCRYPTING_FILTERS
        .iter()
        .any(|name| filter == *name || filter.starts_with(&format!("{name}-")))
}

/// Returns those `paths` that the repository keeps encrypted.
pub(super) fn encrypted(git: &Git, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let listed = git.feed(
        &["check-attr", "-z", "--stdin", "filter"],
        &git::path_list(paths),
    )?;
    let fields: Vec<_> = listed
        .split(|byte| *byte == 0)
        .map(String::from_utf8_lossy)
        .collect();
    let encrypted = fields
        .as_chunks()
        .0
        .iter()
        .filter(|[_, _, filter]| is_encrypting(filter));
    Ok(encrypted.map(|[path, ..]| PathBuf::from(&**path)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_from_any_makers_words() {
        for (words, version) in [
            ("git version 2.39.5", Some((2, 39))),
            ("git version 2.30.1 (Apple Git-130)", Some((2, 30))),
            ("git version 3.0.0.rc1", Some((3, 0))),
            ("hub", None),
        ] {
            assert_eq!(version_in(words), version);
        }
    }
}
