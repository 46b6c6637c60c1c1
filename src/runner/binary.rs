//! Makes `apx` in a command mean the running binary, even after an upgrade has replaced the file.

use crate::error::{At, Result};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Binary {
    pub folder: PathBuf,
    /// A shared lock that each runner of this version holds, so that no other removes the folder.
    _lock: File,
}

impl Binary {
    /// Links or copies the running binary into a folder for its version, which steps get on their
    /// `PATH`. Removes the folders of versions that no runner uses.
    pub fn pin(state: &Path) -> Result<Self> {
        let named = std::env::current_exe().at("find", "the apx binary")?;
        // macOS gives the path that was typed, and Homebrew's is a link that an upgrade moves.
        let named = named.canonicalize().unwrap_or(named);
        let exe = Some(PathBuf::from("/proc/self/exe"))
            .filter(|link| !named.exists() && link.exists())
            .unwrap_or(named);
        let metadata = fs::metadata(&exe).at("read", &exe)?;
        let versions = state.join("bin");
        let own = exe
            .parent()
            .filter(|folder| folder.parent() == Some(&versions))
            .map(Path::to_owned);
        let folder = own.unwrap_or_else(|| {
            versions.join(format!(
                "{:x}-{:x}-{:x}",
                metadata.len(),
                metadata.mtime(),
                metadata.mtime_nsec()
            ))
        });
        crate::sys::files::private_dir(&versions)?;
        let turn = File::open(&versions)
            .and_then(|file| file.lock().map(|()| file))
            .at("lock", &versions)?;
        crate::sys::files::private_dir(&folder)?;
        let lock = File::open(&folder)
            .and_then(|file| file.lock_shared().map(|()| file))
            .at("lock", &folder)?;
        let draft = folder.join("apx.new");
        let link = folder.join("apx");
        if !link.exists() && fs::hard_link(&exe, &link).is_err() {
            let copied = fs::copy(&exe, &draft).and_then(|_| File::open(&draft)?.sync_all());
            copied
                .and_then(|()| fs::rename(&draft, &link))
                .at("write", &link)?;
        }
        for other in fs::read_dir(&versions)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            if other != folder && File::open(&other).is_ok_and(|file| file.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(other);
            }
        }
        drop(turn);
        Ok(Self {
            folder,
            _lock: lock,
        })
    }
}
