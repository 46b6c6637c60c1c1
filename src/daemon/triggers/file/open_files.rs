//! Finds the files that are still open for writing, such as a stalled upload.
//!
//! Linux shows a user the open files of their own processes, and shows root all of them. Other
//! systems have no /proc, so nothing is found there.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The /proc links to files that are open for writing, keyed by file name.
pub struct OpenFiles(HashMap<OsString, Vec<PathBuf>>);

impl OpenFiles {
    pub fn find() -> Self {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let mut links: HashMap<OsString, Vec<PathBuf>> = HashMap::new();
        for process in entries("/proc".into()) {
            for link in entries(process.path().join("fd")) {
                // The link's own mode says how its file was opened.
                let is_for_writing = link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
                if is_for_writing
                    && let Ok(target) = fs::read_link(link.path())
                    && let Some(name) = target.file_name()
                {
                    links.entry(name.into()).or_default().push(link.path());
                }
            }
        }
        Self(links)
    }

    /// Whether some process has `path` open for writing. Inodes are compared, since a process in a
    /// container knows the file by another path. Only links with the same file name are followed,
    /// since one into a dead network disk would hang.
    pub fn is_being_written(&self, path: &Path) -> bool {
        let Some(links) = path.file_name().and_then(|name| self.0.get(name)) else {
            return false;
        };
        let inode = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let own = inode(path);
        own.is_some() && links.iter().any(|link| inode(link) == own)
    }
}
