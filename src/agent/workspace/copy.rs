//! Snapshots a project that git does not track, as one commit in the run's own repository.

use std::path::{Path, PathBuf};

use super::Workspace;
use crate::agent::Guard;
use crate::error::{At, Result, failed};
use crate::sys::git::Git;
use crate::sys::{files, tree};
use crate::text;

pub const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;

/// Commits the project's files that are neither ignored nor private.
pub fn commit(workspace: &Workspace, guard: &Guard) -> Result<()> {
    let (root, prefix) = (&guard.source, &workspace.prefix);
    let git = plain_repository(&workspace.copy(), root)?;
    let mut paths = git.paths(&["ls-files", "-z", "--others", "--exclude-standard"])?;
    paths.extend(workspace.named_ignored_files(&git)?);
    // If git lists a folder here, it is a nested repository, which is skipped.
    paths.retain(|path| !guard.is_private(path) && is_a_file(&root.join(path)));
    require_within_limits(root, &paths, MAX_FILES)?;
    git.stage(&paths, &[])?;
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
    commit_tree(&git, &tree, None)
}

/// Commits `tree` and points HEAD at the new commit.
pub fn commit_tree(git: &Git, tree: &str, parent: Option<&str>) -> Result<()> {
    let names = [
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
    ];
    let git = names
        .into_iter()
        .fold(git.clone(), |git, name| git.with(name, "apx"));
    let mut arguments = vec![
        "commit-tree",
        "--no-gpg-sign",
        "-m",
        "The project as the run found it",
        tree,
    ];
    arguments.extend(parent.into_iter().flat_map(|parent| ["-p", parent]));
    let commit = git.line(&arguments)?;
    git.run(&["update-ref", "HEAD", &commit]).map(drop)
}

/// Whether `path` exists and is not a folder. A symlink counts as a file.
pub fn is_a_file(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| !metadata.is_dir())
}

/// Creates an empty bare repository. `format` is its object format, such as `sha1`.
pub fn empty_repository(repository: &Path, format: &str) -> Result<Git> {
    tree::remove(repository).at("remove", repository)?;
    files::private_dir(&repository.join("info"))?;
    let format = format!("--object-format={format}");
    Git::within(repository).run(&[
        "init",
        "--quiet",
        "--bare",
        "--template=",
        "--initial-branch=main",
        &format,
    ])?;
    Ok(Git::within(repository).with("GIT_DIR", repository))
}

/// Creates a repository with `files` as its work tree, and with all of git's conversions off.
pub fn plain_repository(repository: &Path, files: &Path) -> Result<Git> {
    empty_repository(repository, "sha1")?;
    let attributes = repository.join("info/attributes");
    std::fs::write(
        &attributes,
        "* -text -filter -ident -working-tree-encoding\n",
    )
    .at("write", &attributes)?;
    Ok(Git::apart(repository, files))
}

/// Fails if the files are too many or too large. Call this before git reads any of them.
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
