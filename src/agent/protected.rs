//! The files that an agent must not change, each with a fingerprint of its content and mode.

use super::Guard;
use crate::sys::{files, tree};
use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub(super) fn fingerprint(path: &Path, metadata: &Metadata) -> String {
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
pub(super) fn is_byproduct(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let in_git = path.starts_with(".git") && !path.starts_with(".git/hooks");
    name == "__pycache__"
        || (in_git
            && (["objects", "lfs", "logs", "index", "FETCH_HEAD"].contains(&&*name)
                || name.ends_with(".lock")))
}

pub(super) fn protected_files(guard: &Guard) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    let mut visit = |path: &Path, metadata: &Metadata| {
        // A workspace's own .git is the agent's to use, and is put back afterwards.
        if guard.checkout.is_some() && path.starts_with(".git") {
            return false;
        }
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
    for start in &guard.outside {
        let mut visit = |path: &Path, metadata: &Metadata| {
            if !metadata.is_dir() && !is_byproduct(path) {
                found.insert(path.display().to_string(), fingerprint(path, metadata));
            }
            true
        };
        if start
            .symlink_metadata()
            .is_ok_and(|metadata| visit(start, &metadata) && metadata.is_dir())
        {
            tree::walk(&guard.root, start, &mut visit);
        }
    }
    found
}
