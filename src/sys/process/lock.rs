//! Locks that the kernel drops with their process. No stored pid or lease decides who is alive.

use crate::error::{At, Result, failed};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

/// Whether some process holds the lock on this file. In doubt it does, since the dead get their work taken over.
pub fn is_held(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => matches!(
            file.try_lock_shared(),
            Err(TryLockError::WouldBlock | TryLockError::Error(_))
        ),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

/// Held by a runner for as long as it lives. Its runs carry the token.
pub struct Owner {
    pub token: String,
    path: PathBuf,
    _file: File,
}

impl Owner {
    pub fn acquire(state: &Path) -> Result<Self> {
        let folder = state.join("locks");
        crate::sys::files::private_dir(&folder)?;
        let token = crate::sys::random::token()?;
        // Locked before it has its name, so that nobody takes it for a dead runner's.
        let (draft, path) = (
            folder.join(format!("{token}.new")),
            folder.join(format!("{token}.owner")),
        );
        let file = File::create(&draft).at("create", &draft)?;
        file.lock()
            .and_then(|()| fs::rename(&draft, &path))
            .at("lock", &path)?;
        Ok(Self {
            token,
            path,
            _file: file,
        })
    }

    pub fn is_alive(state: &Path, token: &str) -> bool {
        is_held(&state.join("locks").join(format!("{token}.owner")))
    }

    pub fn remove_dead(state: &Path) {
        let paths = fs::read_dir(state.join("locks"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for path in paths
            .filter(|path| path.extension().is_some_and(|end| end == "owner") && !is_held(path))
        {
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// One daemon for each home. A POSIX lock, because the kernel will say who holds it without anyone taking it.
/// Closing any handle to the file drops such a lock, so the daemon itself must never call `holder`.
pub struct DaemonLock {
    _file: File,
}

impl DaemonLock {
    pub fn acquire(state: &Path) -> Result<Self> {
        crate::sys::files::private_dir(state)?;
        let path = state.join("daemon.lock");
        let file = File::options()
            .append(true)
            .create(true)
            .open(&path)
            .at("create", &path)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Self { _file: file }),
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::ACCESS) => {
                let pid = Self::holder(state).flatten().map_or(String::new(), |pid| {
                    format!(" (pid {})", pid.as_raw_nonzero())
                });
                Err(failed!(
                    "a daemon is already running on {}{pid}; stop it with `apx daemon stop`",
                    state.display()
                ))
            }
            Err(error) => Err(error).at("lock", &path),
        }
    }

    /// `Some(None)` is a daemon whose pid cannot be seen from here, as in another container.
    pub fn holder(state: &Path) -> Option<Option<Pid>> {
        let file = File::open(state.join("daemon.lock")).ok()?;
        Some(
            fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))
                .ok()??
                .pid,
        )
    }
}
