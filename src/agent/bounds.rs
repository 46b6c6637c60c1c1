//! Checks that an agent changed only the files that it was allowed to change.

use std::path::{Path, PathBuf};

use super::Guard;
use crate::text::{self, glob};

pub fn list_paths(paths: &[impl AsRef<Path>]) -> String {
    let names: Vec<_> = paths
        .iter()
        .take(100)
        .map(|path| path.as_ref().to_string_lossy())
        .collect();
    text::excerpt(&names.join(", "), 300)
}

impl Guard {
    /// With no `write_paths`, a coding agent may change anything in the project that is not
    /// protected.
    fn is_writable(&self, path: &Path) -> bool {
        let is_unbounded = self.write_paths.is_empty() && !self.reads_only;
        is_unbounded || self.is_in_write_paths(path)
    }

    /// Returns a message if changing these paths was not allowed. The paths are relative to the
    /// root.
    pub fn violation(&self, changed: &[PathBuf]) -> Option<String> {
        let named = |words: &str, offends: &dyn Fn(&Path) -> bool| {
            let paths: Vec<&PathBuf> = changed.iter().filter(|path| offends(path)).collect();
            (!paths.is_empty()).then(|| format!("{words}: {}", list_paths(&paths)))
        };
        named("changed protected files", &|path| self.is_protected(path))
            .or_else(|| {
                named("changed files outside the project", &|path| {
                    path.starts_with("..")
                })
            })
            .or_else(|| {
                named("changed files outside write_paths", &|path| {
                    !self.is_writable(path)
                })
            })
            .or_else(|| {
                named("made a link that leads out of write_paths", &|path| {
                    self.is_link_out(path)
                })
            })
    }

    /// Whether `path` is a symlink that points outside what the agent may write. A later command
    /// would follow such a link, and read or write what the agent could not.
    fn is_link_out(&self, path: &Path) -> bool {
        let link = self.root.join(path);
        let Ok(target) = std::fs::read_link(&link) else {
            return false;
        };
        let target = link.parent().unwrap_or(&self.root).join(target);
        // A dangling link is judged by where writing through it would create a file.
        let real = target.ancestors().find_map(|known| {
            Some(
                known
                    .canonicalize()
                    .ok()?
                    .join(target.strip_prefix(known).ok()?),
            )
        });
        let inner = real.and_then(|real| glob::normal(real.strip_prefix(&self.root).ok()?));
        inner.is_none_or(|inner| {
            inner == Path::new("")
                || self.leads_to_read_paths(path)
                || self.is_private(&inner)
                || self.is_protected(&inner)
                || !self.is_writable(&inner)
        })
    }
}
