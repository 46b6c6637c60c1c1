//! Where apx keeps its settings and its state.

use crate::error::{At, Result, failed};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Carries both folders to an `apx` inside a step, which may run with another `HOME`.
const INHERITED: &str = "APX_INTERNAL_DIRS";

#[derive(Clone, Debug)]
pub struct Home {
    pub config: PathBuf,
    pub state: PathBuf,
    /// Whether `APX_HOME` chose the folders.
    pub explicit: bool,
}

impl Home {
    pub fn from_env() -> Result<Self> {
        if let Some(home) = env::var_os("APX_HOME").filter(|home| !home.is_empty()) {
            let config = std::path::absolute(&home).at("resolve", &home)?;
            return Ok(Self {
                state: config.join("state"),
                config,
                explicit: true,
            });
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

    pub fn hold_file(&self, project: &str, routine: &str) -> PathBuf {
        hold_file(&self.state, project, routine)
    }

    pub fn memory_file(&self, project: &str, routine: &str) -> PathBuf {
        memory_file(&self.state, project, routine)
    }
}

pub fn hold_file(state: &Path, project: &str, routine: &str) -> PathBuf {
    state
        .join("holds")
        .join(project)
        .join(format!("{routine}.json"))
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

fn no_home() -> crate::error::Error {
    failed!("cannot find your home folder; set HOME")
}
