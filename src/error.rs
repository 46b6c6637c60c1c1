//! The errors that end a command. A failed step is not such an error: it is an outcome in the
//! record.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Bad usage or an invalid file.
    #[error("{0}")]
    Invalid(String),
    /// A valid request that could not be carried out.
    #[error("{0}")]
    Failed(String),
    /// A run is in progress, so the same request may succeed later.
    #[error("{0}")]
    Busy(String),
    /// An effect may or may not have happened, and only a person can say which.
    #[error("{0}")]
    NeedsPerson(String),
    #[error("cannot {action} {}: {source}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    /// The database could not be read or written. The cause may be temporary, such as a full disk.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Routines whose `after` triggers form a cycle. A change to any of their files may fix it.
    #[error("{}:{line}: `after` goes in a cycle ({names}); remove one of these triggers", path.display())]
    Cycle {
        path: PathBuf,
        line: usize,
        names: String,
    },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}; check that its disk has room", path.display())]
    NoRoom { path: PathBuf, cause: String },
    #[error("cannot use {}: {cause}; another program has kept it locked", path.display())]
    Locked { path: PathBuf, cause: String },
    #[error("cannot use {}: {cause}; check its owner and mode", path.display())]
    Forbidden { path: PathBuf, cause: String },
    #[error("cannot use {}: {cause}", path.display())]
    Other { path: PathBuf, cause: String },
    #[error(
        "{} is damaged ({how}) and was left untouched; restore it from a backup, or move it away \
         to start a new history",
        path.display()
    )]
    Damaged { path: PathBuf, how: String },
    #[error(
        "{} was written by a newer apx (format {format}; this one knows up to {known}) and was \
         left untouched; upgrade apx",
        path.display()
    )]
    Newer {
        path: PathBuf,
        format: usize,
        known: usize,
    },
    #[error(
        "{} must be upgraded, and an older apx still has it open; run `apx daemon restart`, and \
         end any `apx board` or manual run that the older apx started",
        path.display()
    )]
    OlderInUse { path: PathBuf },
    #[error("the store's writer has stopped")]
    WriterStopped,
}

impl Error {
    /// Whether the machine is out of disk space, descriptors, memory or processes, which may be
    /// temporary.
    pub fn is_shortage(&self) -> bool {
        match self {
            Self::Io { source, .. } => is_shortage(source),
            Self::Store(error) => matches!(error, StoreError::NoRoom { .. }),
            _ => false,
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Invalid(_) | Self::Cycle { .. } => 2,
            Self::NeedsPerson(_) => 3,
            Self::Failed(_) | Self::Busy(_) | Self::Io { .. } | Self::Store(_) => 1,
        }
    }
}

pub fn is_shortage(error: &io::Error) -> bool {
    use rustix::io::Errno;
    let shortages = [
        Errno::NOSPC,
        Errno::DQUOT,
        Errno::MFILE,
        Errno::NFILE,
        Errno::AGAIN,
        Errno::NOMEM,
    ];
    Errno::from_io_error(error).is_some_and(|errno| shortages.contains(&errno))
}

/// Names the action and the path in an I/O error.
pub trait At<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io {
            action,
            path: path.as_ref().to_owned(),
            source: source.into(),
        })
    }
}

macro_rules! invalid {
    ($($arg:tt)*) => { $crate::error::Error::Invalid(format!($($arg)*)) };
}

macro_rules! failed {
    ($($arg:tt)*) => { $crate::error::Error::Failed(format!($($arg)*)) };
}

pub(crate) use failed;
pub(crate) use invalid;
