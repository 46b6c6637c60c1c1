//! Walking a tree of files.

use crate::text::glob::{Paths, fixed_part};
use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Visits everything under `root/from` in name order, with paths relative to `root`. Links are not
/// followed. A folder is entered if `visit` returns true.
pub fn walk(root: &Path, from: &Path, visit: &mut impl FnMut(&Path, &Metadata) -> bool) {
    let Ok(entries) = std::fs::read_dir(root.join(from)) else {
        return;
    };
    let mut entries: Vec<_> = entries
        .flatten()
        .filter_map(|entry| Some((entry.file_name(), entry.metadata().ok()?)))
        .collect();
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    for (name, metadata) in entries {
        let path = from.join(name);
        if visit(&path, &metadata) && metadata.is_dir() {
            walk(root, &path, visit);
        }
    }
}

/// Like `walk`, but follows symlinks. Each folder is entered once, however many links lead to it.
pub fn walk_through_links(root: &Path, visit: &mut impl FnMut(&Path, &Metadata)) {
    let mut entered = HashSet::new();
    let mut starts = vec![PathBuf::new()];
    while let Some(start) = starts.pop() {
        walk(root, &start, &mut |path, metadata| {
            let is_link = metadata.is_symlink();
            let target = if is_link {
                root.join(path).metadata().ok()
            } else {
                None
            };
            let metadata = target.as_ref().unwrap_or(metadata);
            visit(path, metadata);
            let is_new = metadata.is_dir() && entered.insert((metadata.dev(), metadata.ino()));
            if is_new && is_link {
                starts.push(path.into());
            }
            is_new
        });
    }
}

/// Whether any of these globs matches under `root`. Also returns true if the tree is too large to
/// search.
pub fn matches_any(root: &Path, paths: &Paths) -> bool {
    let mut found = false;
    let mut visited = 0;
    walk(root, Path::new(""), &mut |path, _| {
        visited += 1;
        found |= paths.covers(path) || visited > 100_000;
        !found
    });
    found
}

/// Expands an absolute path or glob. A matching folder is returned without its contents.
pub fn matches(pattern: &str) -> Vec<PathBuf> {
    if Path::new(pattern).exists() {
        return vec![plain(Path::new(pattern))];
    }
    let start = fixed_part(pattern);
    let Ok(rest) = Path::new(pattern).strip_prefix(&start) else {
        return Vec::new();
    };
    let folder = plain(&start);
    let paths = Paths::new([&*rest.to_string_lossy()]);
    let depth = if pattern.contains("**") {
        usize::MAX
    } else {
        rest.iter().count()
    };
    let mut found = Vec::new();
    walk(&folder, Path::new(""), &mut |path, metadata| {
        // Skip symlinks, since an agent may have created one that matches.
        let is_match = paths.covers(path) && !metadata.is_symlink();
        if is_match {
            found.push(folder.join(path));
        }
        !is_match && path.iter().count() < depth
    });
    found
}

/// The same path with no `.` or `..` in it.
fn plain(path: &Path) -> PathBuf {
    if path.iter().any(|part| part == "..") {
        super::files::real(path)
    } else {
        path.components().collect()
    }
}

/// Copies a file, a link or a folder, with its files' times. `to` must not exist.
pub fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_dir() {
        std::fs::create_dir(to)?;
        for entry in std::fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(name))?;
        }
    } else if metadata.is_symlink() {
        std::os::unix::fs::symlink(std::fs::read_link(from)?, to)?;
    } else if metadata.is_file() {
        std::fs::copy(from, to)?;
        std::fs::File::open(to)?.set_modified(metadata.modified()?)?;
    }
    Ok(())
}

/// Removes whatever is at `path`, if anything is, and follows no link.
pub fn remove(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(metadata) if !metadata.is_dir() => std::fs::remove_file(path),
        Ok(_) => std::fs::remove_dir_all(path).or_else(|_| {
            // Some tools, such as Go's, leave folders that cannot be written.
            walk(path, Path::new(""), &mut |inner, metadata| {
                let open = std::os::unix::fs::PermissionsExt::from_mode(0o700);
                metadata.is_dir() && std::fs::set_permissions(path.join(inner), open).is_ok()
            });
            std::fs::remove_dir_all(path)
        }),
    }
}
