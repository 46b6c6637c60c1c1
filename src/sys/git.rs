//! Runs git. Every call blocks, so the daemon makes them off its main thread.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::process::names_a_repository;
use crate::error::{Result, failed};
use crate::sys::process;
use crate::text;

/// The most bytes that one call may print, which also limits the size of a diff.
pub const MAX_PRINTED: u64 = 32 << 20;

/// Settings for every call. They keep git from running a repository's hooks or monitor, from
/// writing extra files beside the index, and from assuming that a file is unchanged.
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.sparseCheckout=false",
    "core.ignoreStat=false",
    "core.trustctime=true",
    "core.checkStat=default",
    "core.safecrlf=false",
    "core.quotePath=false",
    "submodule.recurse=false",
    "init.defaultRefFormat=files",
];

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    env: Vec<(&'static str, OsString)>,
    /// Extra `-c` settings, each as `name=value`.
    settings: Vec<String>,
}

/// The nearest folder, at or above this one, that has a `.git`.
pub fn top_of(folder: &Path) -> Option<&Path> {
    folder
        .ancestors()
        .find(|folder| folder.join(".git").exists())
}

/// Like `top_of`, but returns `None` if that repository ignores the whole folder, as a dotfiles
/// repository may.
pub fn tracking_repository(folder: &Path) -> Option<&Path> {
    let top = top_of(folder)?;
    let is_ignored = top != folder
        && Git::within(folder)
            .run(&["check-ignore", "--quiet", "."])
            .is_ok();
    (!is_ignored).then_some(top)
}

/// Splits the output of a command that was run with `-z`.
pub fn fields(printed: &[u8]) -> impl Iterator<Item = &[u8]> {
    printed
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty())
}

/// Formats paths as input for `-z --stdin`.
pub fn path_list<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths
        .into_iter()
        .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"])
        .flatten()
        .copied()
        .collect()
}

impl Git {
    pub fn within(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            env: Vec::new(),
            settings: Vec::new(),
        }
    }

    /// Returns a git whose repository and work tree (`files`) are in separate folders.
    pub fn apart(repository: &Path, files: &Path) -> Self {
        Self::within(files)
            .with("GIT_DIR", repository)
            .with("GIT_WORK_TREE", files)
    }

    pub fn with(&self, variable: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.env.push((variable, value.into()));
        git
    }

    pub fn in_folder(self, folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            ..self
        }
    }

    pub fn with_setting(&self, name: &str, value: &Path) -> Self {
        let mut git = self.clone();
        git.settings.push(format!("{name}={}", value.display()));
        git
    }

    /// The absolute path of something in the repository's `.git`.
    pub fn path_of(&self, name: &str) -> Result<PathBuf> {
        self.line(&["rev-parse", "--path-format=absolute", "--git-path", name])
            .map(PathBuf::from)
    }

    /// Returns those `ids` whose objects are not in the repository.
    pub fn missing<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>> {
        let list: String = ids.into_iter().flat_map(|id| [id, "\n"]).collect();
        // Otherwise a partial clone would fetch the missing objects.
        let found = self
            .with("GIT_NO_LAZY_FETCH", "1")
            .feed(&["cat-file", "--batch-check"], list.as_bytes())?;
        let found = String::from_utf8_lossy(&found);
        Ok(found
            .lines()
            .filter_map(|line| line.strip_suffix(" missing"))
            .map(Into::into)
            .collect())
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.feed(arguments, b"")
    }

    /// Runs a command that prints one line, and returns that line.
    pub fn line(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments)?)
            .trim_end_matches('\n')
            .into())
    }

    /// Runs a command that prints paths with `-z`, and returns them.
    pub fn paths(&self, arguments: &[&str]) -> Result<Vec<PathBuf>> {
        Ok(fields(&self.run(arguments)?)
            .map(|path| OsStr::from_bytes(path).into())
            .collect())
    }

    /// Stages the files in `present` and the removal of those in `gone`. Removals come first, since
    /// a file or a link may have replaced their folder.
    pub fn stage(&self, present: &[PathBuf], gone: &[PathBuf]) -> Result<()> {
        for (flags, paths) in [
            (&["--force-remove"][..], gone),
            (&["--add", "--replace"], present),
        ] {
            if !paths.is_empty() {
                self.feed(
                    &[&["update-index"], flags, &["-z", "--stdin"]].concat(),
                    &path_list(paths),
                )?;
            }
        }
        Ok(())
    }

    /// Lists the files that git ignores. A wholly ignored folder is listed without its contents.
    pub fn ignored(&self) -> Result<Vec<PathBuf>> {
        self.paths(&[
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ])
    }

    pub fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let verb = arguments.first().unwrap_or(&"");
        let mut command = self.command(arguments);
        let mut child = process::exclusively(|| command.spawn())
            .map_err(|error| failed!("cannot run git: {error}; is it installed?"))?;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(failed!("cannot talk to git"));
        };
        let mut printed = Vec::new();
        let mut said = Vec::new();
        let read = std::thread::scope(|threads| {
            // A write error is ignored, since git's exit code shows whether it got enough input.
            threads.spawn(move || stdin.write_all(input));
            threads.spawn(|| stderr.take(MAX_PRINTED).read_to_end(&mut said));
            stdout.take(MAX_PRINTED + 1).read_to_end(&mut printed)
        });
        let status = child
            .wait()
            .and_then(|status| read.map(|_| status))
            .map_err(|error| failed!("git {verb}: {error}"))?;
        if printed.len() as u64 > MAX_PRINTED {
            return Err(failed!(
                "git {verb} gives more than the limit of {}",
                text::size(MAX_PRINTED)
            ));
        }
        if !status.success() {
            return Err(failed!(
                "git {verb} failed: {}",
                text::excerpt(&String::from_utf8_lossy(&said), 600)
            ));
        }
        Ok(printed)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        // If apx runs inside a git hook, these variables would point every call at its repository.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| names_a_repository(&name.to_string_lossy()))
        {
            command.env_remove(name);
        }
        command
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .args(self.settings.iter().flat_map(|setting| ["-c", setting]))
            .args(arguments)
            .current_dir(&self.folder)
            // git must find the same repository as `top_of`.
            .env_remove("GIT_CEILING_DIRECTORIES")
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_TERMINAL_PROMPT", "0")
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }
}
