//! A project that git does not hold, as one commit in a repository of the run's own.

use std::path::{Path, PathBuf};

use crate::agent::Guard;
use crate::error::{At, Result, failed};
use crate::settings::home;
use crate::sys::git::{self, Git};
use crate::sys::{files, tree};
use crate::text;

const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;

/// Takes the files under the guard's root that are neither ignored nor private, and puts them
/// under `prefix`.
pub fn commit(guard: &Guard, prefix: &Path, repository: &Path) -> Result<()> {
    let root = &guard.root;
    if home::user_home().is_ok_and(|home| files::real(&home) == *root) {
        return Err(failed!(
            "it would be a copy of your home folder; name a project's folder with `cwd`"
        ));
    }
    let git = plain_repository(repository, root)?;
    let mut paths = git.paths(&["ls-files", "-z", "--others", "--exclude-standard"])?;
    // A folder in that list is a repository of its own.
    paths.retain(|path| {
        !guard.is_private(path)
            && root
                .join(path)
                .symlink_metadata()
                .is_ok_and(|metadata| !metadata.is_dir())
    });
    require_within_limits(root, &paths, MAX_FILES)?;
    git.feed(
        &["update-index", "--add", "-z", "--stdin"],
        &git::path_list(&paths),
    )?;
    let mut tree = git.line(&["write-tree"])?;
    if prefix != Path::new("") {
        git.run(&["read-tree", "--empty"])?;
        git.run(&[
            "read-tree",
            &format!("--prefix={}/", prefix.display()),
            &tree,
        ])?;
        tree = git.line(&["write-tree"])?;
    }
    let names = [
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
    ];
    let git = names
        .into_iter()
        .fold(git, |git, name| git.with(name, "apx"));
    let commit = git.line(&[
        "commit-tree",
        "--no-gpg-sign",
        "-m",
        "The project as the run found it",
        &tree,
    ])?;
    git.run(&["update-ref", "HEAD", &commit]).map(drop)
}

/// A new repository for `files`, which takes and gives them byte for byte.
pub fn plain_repository(repository: &Path, files: &Path) -> Result<Git> {
    tree::remove(repository).at("remove", repository)?;
    files::private_dir(&repository.join("info"))?;
    Git::within(repository).run(&[
        "init",
        "--quiet",
        "--bare",
        "--template=",
        "--initial-branch=main",
    ])?;
    let attributes = repository.join("info/attributes");
    std::fs::write(
        &attributes,
        "* -text -filter -ident -working-tree-encoding\n",
    )
    .at("write", &attributes)?;
    Ok(Git::apart(repository, files))
}

/// Refuses before git has read any of them.
pub fn require_within_limits(root: &Path, paths: &[PathBuf], max_files: usize) -> Result<()> {
    let size = |path: &PathBuf| {
        root.join(path)
            .symlink_metadata()
            .map_or(0, |metadata| metadata.len())
    };
    if paths.len() <= max_files && paths.iter().map(size).sum::<u64>() <= MAX_BYTES {
        return Ok(());
    }
    Err(failed!(
        "{}, such as {}, pass the limit of {max_files} files and {}; name what is built or \
         installed in .gitignore",
        text::count(paths.len(), "file"),
        paths[paths.len() / 2].display(),
        text::size(MAX_BYTES)
    ))
}
