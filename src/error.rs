//! The errors that end a command. A step that fails is no error in this sense: it is an outcome in the record.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Bad usage or an invalid file.
    #[error("{0}")]
    Invalid(String),
    /// A sound request that could not be carried out.
    #[error("{0}")]
    Failed(String),
    /// An effect may or may not have happened, and only a person can say which.
    #[error("{0}")]
    Unsettled(String),
    #[error("cannot {action} {}: {source}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    /// The database could not be read or written. It may pass, as a full disk does.
    #[error("{0}")]
    Store(String),
}

impl Error {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Invalid(_) => 2,
            Self::Unsettled(_) => 3,
            Self::Failed(_) | Self::Io { .. } | Self::Store(_) => 1,
        }
    }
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
