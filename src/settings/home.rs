//! Where apx keeps its settings and its state.

use crate::error::{At, Result, failed};
use crate::sys::files::real;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The variable that passes the config and state folders to an `apx` inside a step, which may run
/// with another `HOME`.
const INHERITED: &str = "APX_INTERNAL_DIRS";

#[derive(Clone, Debug)]
pub struct Home {
    pub config: PathBuf,
    pub state: PathBuf,
    /// Whether `APX_HOME` chose the folders.
    pub explicit: bool,
}

impl Home {
    /// The home that `APX_HOME` names.
    pub fn within(folder: PathBuf) -> Self {
        Self {
            state: folder.join("state"),
            config: folder,
            explicit: true,
        }
    }

    pub fn from_env() -> Result<Self> {
        if let Some(home) = env::var_os("APX_HOME").filter(|home| !home.is_empty()) {
            return Ok(Self::within(
                std::path::absolute(&home).at("resolve", &home)?,
            ));
        }
        if let Some((config, state)) = env::var(INHERITED)
            .ok()
            .as_deref()
            .and_then(|dirs| dirs.split_once('\n'))
        {
            return Ok(Self {
                config: config.into(),
                state: state.into(),
                explicit: false,
            });
        }
        let dirs = directories::ProjectDirs::from("", "", "apx").ok_or_else(no_home)?;
        Ok(Self {
            config: dirs.config_dir().into(),
            state: dirs.data_local_dir().into(),
            explicit: false,
        })
    }

    /// The variable that makes another `apx` process use this home.
    pub fn variable(&self) -> (&'static str, OsString) {
        if self.explicit {
            ("APX_HOME", self.config.clone().into())
        } else {
            (
                INHERITED,
                format!("{}\n{}", self.config.display(), self.state.display()).into(),
            )
        }
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.yaml")
    }

    pub fn last_valid_config_file(&self) -> PathBuf {
        self.state.join("last-valid-config.yaml")
    }

    pub fn secrets_file(&self) -> PathBuf {
        self.config.join("secrets.env")
    }

    pub fn log_file(&self) -> PathBuf {
        self.state.join("daemon.log")
    }

    /// The folder that Codex uses in a sandbox. Its login is separate from the user's own.
    pub fn codex_login(&self) -> PathBuf {
        self.state.join("codex-login")
    }

    /// The session logs of the coding agents that ran in a sandbox, in a folder for each client.
    pub fn session_logs(&self) -> PathBuf {
        self.state.join("sessions")
    }

    pub fn memory_file(&self, project: &str, routine: &str) -> PathBuf {
        memory_file(&self.state, project, routine)
    }
}

pub fn memory_file(state: &Path, project: &str, routine: &str) -> PathBuf {
    state
        .join("memory")
        .join(project)
        .join(format!("{routine}.md"))
}

pub fn user_home() -> Result<PathBuf> {
    env::home_dir().ok_or_else(no_home)
}

pub fn is_home_or_above(folder: &Path) -> bool {
    let folder = real(folder);
    folder.parent().is_none() || user_home().is_ok_and(|home| real(&home).starts_with(&folder))
}

fn no_home() -> crate::error::Error {
    failed!("cannot find your home folder; set HOME")
}
