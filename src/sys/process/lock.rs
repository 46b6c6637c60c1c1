//! File locks that the kernel releases when their process exits. They alone decide who is alive,
//! never a stored pid or lease.

use crate::error::{At, Result, failed};
use crate::sys::files::Stamp;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};
use std::cell::{Cell, RefCell};
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// Whether some process holds the lock on this file. An error counts as held, since a wrong "no"
/// would let another runner take over live work.
pub fn is_held(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => matches!(
            file.try_lock_shared(),
            Err(TryLockError::WouldBlock | TryLockError::Error(_))
        ),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

/// The lock that a runner holds for as long as it lives. Its runs are marked with `token`.
pub struct RunnerLock {
    pub token: String,
    path: PathBuf,
    file: RefCell<File>,
    touched: Cell<Instant>,
}

/// Locks the file before renaming it into place, so that it never looks like a dead runner's.
fn lock_new(path: &Path) -> Result<File> {
    crate::sys::files::private_dir(path.parent().unwrap_or(path))?;
    let draft = path.with_extension("new");
    let file = File::create(&draft).at("create", &draft)?;
    file.lock()
        .and_then(|()| fs::rename(&draft, path))
        .at("lock", path)?;
    Ok(file)
}

impl RunnerLock {
    pub fn acquire(state: &Path) -> Result<Self> {
        let token = crate::sys::random::token()?;
        let path = state.join("locks").join(format!("{token}.owner"));
        Ok(Self {
            token,
            file: RefCell::new(lock_new(&path)?),
            touched: Cell::new(Instant::now()),
            path,
        })
    }

    /// Returns the time since a runner's last heartbeat. A suspended runner, as after Ctrl-Z, still
    /// holds its lock but has no heartbeat.
    pub fn silence(state: &Path, token: &str) -> Duration {
        let touched = state
            .join("locks")
            .join(format!("{token}.owner"))
            .metadata()
            .and_then(|file| file.modified());
        touched
            .ok()
            .and_then(|at| at.elapsed().ok())
            .unwrap_or_default()
    }

    /// Touches the lock file as a heartbeat, and recreates it if someone has removed it.
    pub fn keep_alive(&self) {
        if self.touched.get().elapsed() < Duration::from_millis(350) {
            return;
        }
        self.touched.set(Instant::now());
        let _ = self.file.borrow().set_modified(SystemTime::now());
        let state_is_there = self.path.ancestors().nth(2).is_some_and(Path::exists);
        if !self.path.exists()
            && state_is_there
            && let Ok(file) = lock_new(&self.path)
        {
            self.file.replace(file);
        }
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

impl Drop for RunnerLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Ensures that each home has only one daemon. It is a POSIX lock, because the kernel can report
/// who holds one without the caller taking it.
pub struct DaemonLock {
    file: File,
    path: PathBuf,
}

/// Whether this process holds the daemon lock. Closing any handle to the file releases a POSIX
/// lock, so the holder must not open it again.
static HELD_HERE: AtomicBool = AtomicBool::new(false);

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
            Ok(()) => {
                HELD_HERE.store(true, Ordering::Relaxed);
                Ok(Self { file, path })
            }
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

    /// Returns false once the file has been removed or replaced, after which a second daemon could
    /// start.
    pub fn is_in_place(&self) -> bool {
        self.file
            .metadata()
            .is_ok_and(|held| Stamp::is_same_file(&self.path, held.ino()))
    }

    /// Returns the pid of the running daemon, if there is one. `Some(None)` means that its pid is
    /// not visible from here, as in another container.
    pub fn holder(state: &Path) -> Option<Option<Pid>> {
        if HELD_HERE.load(Ordering::Relaxed) {
            return Some(Some(rustix::process::getpid()));
        }
        let file = File::open(state.join("daemon.lock")).ok()?;
        Some(
            fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))
                .ok()??
                .pid,
        )
    }
}
