//! The default shell. `strict.bash` stops a script at a command or a pipe that fails, and writes a
//! report, which this module turns into an exit code and words.

use crate::text::{self, mask::Mask};
use std::path::PathBuf;
use std::process::Command;

/// The script travels in a variable. As an argument, `pgrep -f` would find it in its own shell.
const SCRIPT: &str = "APX_INTERNAL_SCRIPT";

/// One line, so that bash counts the script's lines from 1. The `exit` gives the script's last
/// pipe a command to be checked before, and keeps its status.
const START: &str = concat!(
    r#"eval "$APX_INTERNAL_PRELUDE"; _apx_first_line=$LINENO; "#,
    r#"trap '{ _apx_before_command "$LINENO" "${PIPESTATUS[@]}" "$_"; } 2>/dev/null "#,
    r#"|| _apx_stop' DEBUG; eval "$_apx_script"$'\n\nexit'"#,
);

/// Makes `bash` run this script.
pub(super) fn add_script(bash: &mut Command, script: &str) {
    bash.args(["--norc", "-c", START])
        .env("APX_INTERNAL_PRELUDE", include_str!("strict.bash"))
        .env(SCRIPT, script);
}

/// The file in which the default shell says why it stopped. Most scripts never make it.
pub(super) struct StopReport {
    path: PathBuf,
    script: String,
}

pub(super) struct Stop {
    pub code: i32,
    /// `None` if the exit code says it all.
    pub explanation: Option<String>,
}

impl StopReport {
    /// `None` if the command is not the default shell.
    pub fn ask_of(command: &mut Command, path: impl FnOnce() -> PathBuf) -> Option<Self> {
        let (_, script) = command.get_envs().find(|(name, _)| *name == SCRIPT)?;
        let report = Self {
            script: script?.to_string_lossy().into_owned(),
            path: path(),
        };
        command.env("APX_INTERNAL_REPORT", &report.path);
        Some(report)
    }

    /// `exit_code` is the shell's own, which a trap or a signal may have changed.
    pub fn take(&self, exit_code: Option<i32>, mask: &Mask) -> Option<Stop> {
        let report = std::fs::read_to_string(&self.path).ok()?;
        let _ = std::fs::remove_file(&self.path);
        Some(read(&report, &mask.text(&self.script), exit_code))
    }
}

fn read(report: &str, script: &str, exit_code: Option<i32>) -> Stop {
    let mut words = report.split_whitespace();
    let code = words.next().and_then(|code| code.parse().ok()).unwrap_or(1);
    let cause = words.next().unwrap_or_default();
    let lines: Vec<&str> = script.trim_end().lines().collect();
    let number = words.next().and_then(|number| number.parse().ok());
    let number: usize = number.unwrap_or(1).min(lines.len()).max(1);
    let line = text::excerpt(lines.get(number - 1).unwrap_or(&""), 100);
    if cause == "pipe" {
        return Stop {
            // 100 is a `confirm`'s "not there", which a look-up that failed must never say.
            code: if code == 100 { 1 } else { code },
            explanation: Some(format!(
                "a command failed before a `|` on line {number}, `{line}`; to allow that, write \
                 `{{ COMMAND || true; }} | …`, or set `shell: sh`"
            )),
        };
    }
    let would_fail_in_any_shell =
        cause == "last-command" && lines.len() == 1 && exit_code == Some(code);
    let explanation = format!(
        "a command failed on line {number}, `{line}`; to allow that, write `COMMAND || true`, or \
         set `shell: sh`"
    );
    Stop {
        code,
        explanation: (!would_fail_in_any_shell).then_some(explanation),
    }
}
