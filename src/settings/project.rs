//! Projects: finding the one that a command means, and naming it in the store.

use crate::error::Result;
use crate::settings::home::{self, Home};
use std::path::{Path, PathBuf};

pub const PERSONAL: &str = "personal";

#[derive(Clone, Debug, PartialEq)]
pub struct Project {
    pub name: String,
    /// Where its commands run.
    pub root: PathBuf,
    /// The folder that holds `routines/`: the root, except for the personal project.
    pub base: PathBuf,
    pub registered: bool,
}

impl Project {
    pub fn personal(home: &Home) -> Result<Self> {
        Ok(Self {
            name: PERSONAL.into(),
            root: home::user_home()?,
            base: home.config.clone(),
            registered: true,
        })
    }

    /// A project that is not the personal one.
    pub fn in_folder(name: String, root: PathBuf) -> Self {
        Self {
            name,
            base: root.clone(),
            root,
            registered: false,
        }
    }

    pub fn is_personal(&self) -> bool {
        self.name == PERSONAL
    }

    pub fn routines(&self) -> PathBuf {
        self.base.join("routines")
    }

    pub fn around(place: &Path) -> Option<&Path> {
        place
            .ancestors()
            .find(|folder| folder.join("routines").is_dir() || folder.join(".apc").is_dir())
    }
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
