//! The folder, shell and environment that a process starts with.

use super::strict;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// This variable is set for every process that a model directs. `apx` then refuses to send, approve
/// or change anything.
pub const AGENT_MARK: &str = "APX_AGENT";

/// The variables that a minimal environment keeps.
const HARMLESS: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR",
];

#[derive(Clone, Debug)]
pub struct Launch {
    /// The shell and its flags. `None` means the default shell, which `strict.bash` describes.
    pub shell: Option<String>,
    pub cwd: PathBuf,
    /// Whether the process inherits apx's whole environment, instead of a minimal one.
    pub inherit: bool,
    /// Extra variables. Later entries win.
    pub env: Vec<(String, OsString)>,
}

impl Launch {
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    pub fn shell(&self, line: &str) -> Result<Command, String> {
        let Some(shell) = &self.shell else {
            self.require_folder()?;
            let mut command = self.command(&default_shell(&self.path(), &self.cwd)?, "bash");
            strict::add_script(&mut command, line);
            return Ok(command);
        };
        let mut words = shell.split_whitespace();
        let mut command = self.program(words.next().unwrap_or("sh"))?;
        command.args(words).args(["-c", line]);
        Ok(command)
    }

    pub fn path(&self) -> OsString {
        let own = self.env.iter().rfind(|(key, _)| key == "PATH");
        let own = own.map(|(_, path)| path.clone());
        own.or_else(|| std::env::var_os("PATH")).unwrap_or_default()
    }

    pub fn program(&self, name: &str) -> Result<Command, String> {
        self.require_folder()?;
        // With a full path, the standard library can use the much cheaper posix_spawn.
        let found = which(name, &self.path(), &self.cwd)
            .or_else(|| (name == "sh").then(|| "/bin/sh".into()));
        let missing = || format!("`{name}` was not found; install it, or add its folder to PATH");
        Ok(self.command(&found.ok_or_else(missing)?, name))
    }

    fn require_folder(&self) -> Result<(), String> {
        if self.cwd.is_dir() {
            return Ok(());
        }
        Err(format!(
            "its folder {} does not exist; create it, or change `cwd`",
            self.cwd.display()
        ))
    }

    fn command(&self, program: &Path, name: &str) -> Command {
        let mut command = Command::new(program);
        std::os::unix::process::CommandExt::arg0(&mut command, name);
        command.current_dir(&self.cwd).env_clear();
        // If git is confined to a folder, no inherited variable may point it at another repository.
        let is_fenced = self
            .env
            .iter()
            .any(|(name, _)| name == "GIT_CEILING_DIRECTORIES");
        let kept = |name: &str| {
            if self.inherit {
                !(is_ours(name) || (is_fenced && names_a_repository(name)))
            } else {
                HARMLESS.contains(&name)
            }
        };
        command.envs(std::env::vars_os().filter(|(name, _)| kept(&name.to_string_lossy())));
        command.envs(self.env.iter().map(|(name, value)| (name, value)));
        command
    }
}

/// Whether a variable belongs to an outer run or to the service manager, so that a step must not
/// inherit it.
fn is_ours(name: &str) -> bool {
    let of_a_run = [
        "APX_PRE_",
        "APX_LLM_",
        "APX_STEP_",
        "APX_TRIGGER",
        "APX_INTERNAL_",
        "APX_ARG_",
        "APX_ITEM",
        "APX_DIFF",
        "APX_CHANGED_FILES",
        "APX_TEST_CRASH",
    ];
    of_a_run.iter().any(|prefix| name.starts_with(prefix))
        || [
            "APX_STATUS",
            "APX_SKIPPED",
            "APX_ERROR",
            "APX_NOTICE",
            "NOTIFY_SOCKET",
            "WATCHDOG_USEC",
            "WATCHDOG_PID",
        ]
        .contains(&name)
}

/// Finds bash, even where a routine's own PATH leaves out the system's folders.
pub fn default_shell(path: &OsStr, cwd: &Path) -> Result<PathBuf, String> {
    let bash = which("bash", path, cwd).or_else(|| which("/bin/bash", path, cwd));
    bash.ok_or_else(|| {
        "the default shell, bash, was not found; install it, or set `shell: sh` in the routine"
            .into()
    })
}

pub fn which(name: &str, path: &OsStr, cwd: &Path) -> Option<PathBuf> {
    let runs = |file: &PathBuf| {
        file.metadata()
            .is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    };
    if name.contains('/') {
        return Some(cwd.join(name)).filter(runs);
    }
    std::env::split_paths(path)
        .map(|folder| cwd.join(folder).join(name))
        .find(runs)
}

/// Whether a variable tells git which repository to use.
pub fn names_a_repository(variable: &str) -> bool {
    [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_COMMON_DIR",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
    ]
    .contains(&variable)
}
