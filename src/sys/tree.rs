//! Walking a tree of files.

use crate::text::glob::{Paths, fixed_part};
use std::fs::Metadata;
use std::path::Path;

/// Visits everything under `root/from` in name order, with paths relative to `root`. Links are not
/// followed. `visit` says whether to enter a folder.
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

pub fn matches_any(root: &Path, pattern: &str) -> bool {
    let paths = Paths::new([pattern]);
    let start = fixed_part(pattern);
    let mut found = paths.covers(&start) && root.join(&start).exists();
    let mut visited = 0;
    walk(root, &start, &mut |path, _| {
        visited += 1;
        // In a tree too large to search, there may well be one.
        found |= paths.covers(path) || visited > 100_000;
        !found
    });
    found
}
