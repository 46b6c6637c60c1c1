//! A project's name and folders, and this machine's host name.

use crate::error::Result;
use crate::settings::home::{self, Home};
use crate::sys::process::exclusively;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub const PERSONAL: &str = "personal";

#[derive(Clone, Debug, PartialEq)]
pub struct Project {
    pub name: String,
    /// The folder in which the project's commands run.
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

    /// Makes an unregistered project that is not the personal one.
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
    // On macOS the kernel's host name changes with the network, so prefer the configured name.
    if cfg!(target_os = "macos") {
        static CHOSEN: OnceLock<Option<String>> = OnceLock::new();
        if let Some(name) = CHOSEN.get_or_init(name_in_macos_settings) {
            return name.clone();
        }
    }
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

fn name_in_macos_settings() -> Option<String> {
    let setting = |key: &str| {
        let mut scutil = Command::new("/usr/sbin/scutil");
        let output = exclusively(|| scutil.args(["--get", key]).output()).ok()?;
        output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    setting("HostName").or_else(|| Some(setting("LocalHostName")? + ".local"))
}
