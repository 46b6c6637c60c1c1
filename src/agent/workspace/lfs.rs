//! Git LFS support. A patch contains only a pointer to each LFS file, so the files themselves are
//! kept in the run's folder. From there they reach a later workspace, a push, and the user's
//! folder.

use super::{LFS, Workspace};
use crate::error::{At, Result};
use crate::sys::{files, tree};
use crate::text::shell_quote;
use std::path::{Path, PathBuf};

/// The setting that names the folder in which Git LFS keeps its files.
pub const STORAGE: &str = "lfs.storage";

impl Workspace {
    /// The LFS storage for all of the workspace's repositories, except the one that an agent sees.
    pub(super) fn lfs_storage(&self) -> PathBuf {
        self.folder.join(LFS)
    }

    /// Installs a pre-push hook that uploads LFS files, since the user's own hooks never run in a
    /// workspace.
    pub(super) fn write_push_hook(&self) -> Result<()> {
        let objects = self.lfs_storage().join("objects");
        let script = format!(
            "#!/bin/sh\n[ -d {} ] || exit 0\nexec git lfs pre-push \"$@\"\n",
            shell_quote(&objects.to_string_lossy())
        );
        files::write_atomic(&self.hooks().join("pre-push"), script.as_bytes(), 0o700)
    }

    /// Saves the LFS files that `patch` points to in the run's folder, and returns their paths
    /// there.
    pub(super) fn keep_lfs_files(&self, patch: &[u8]) -> Result<Vec<PathBuf>> {
        let mut kept = Vec::new();
        for line in patch.split(|byte| *byte == b'\n') {
            let id = line
                .strip_prefix(b"+oid sha256:")
                .and_then(|id| str::from_utf8(id).ok());
            let Some(id) =
                id.filter(|id| id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
            else {
                continue;
            };
            let name = Path::new("objects").join(&id[..2]).join(&id[2..4]).join(id);
            let (from, to) = (
                self.lfs_storage().join(&name),
                self.run_folder.join(LFS).join(name),
            );
            if from.exists() {
                link_or_copy(&from, &to)?;
                kept.push(to);
            }
        }
        Ok(kept)
    }
}

/// Links or copies a run's saved LFS files into `storage`.
pub fn share(run_folder: &Path, storage: &Path) -> Result<()> {
    let kept = run_folder.join(LFS);
    let mut names = Vec::new();
    tree::walk(&kept, Path::new("objects"), &mut |name, metadata| {
        if metadata.is_file() {
            names.push(name.to_owned());
        }
        true
    });
    names
        .iter()
        .try_for_each(|name| link_or_copy(&kept.join(name), &storage.join(name)))
}

fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    files::private_dir(to.parent().unwrap_or(to))?;
    if to.exists() || std::fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    std::fs::copy(from, to).map(drop).at("write", to)
}
