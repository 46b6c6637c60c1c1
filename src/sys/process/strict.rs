//! The default shell. `strict.bash` stops a script when a command or a pipe fails, and writes a
//! report. This module turns the report into an exit code and a message.

use crate::text::{self, mask::Mask};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The variable that carries the script. If it were an argument, a `pgrep -f` in the script would
/// match its own shell.
const SCRIPT: &str = "APX_INTERNAL_SCRIPT";

/// The variable that names the report file. A sandbox sets it to a path that its commands can
/// write.
pub const REPORT_VARIABLE: &str = "APX_INTERNAL_REPORT";

/// The size limit of a report, in bytes.
const MAX_REPORT: u64 = 64 << 10;

/// The exit code by which a `confirm` says that the effect did not happen. A failed look-up must
/// never produce it.
const NOT_THERE: i32 = 100;

/// The argument of `bash -c`. It is one line, so that bash numbers the script's lines from 1. A
/// pipe is checked just before the next command, so the `exit` gets the script's last pipe checked,
/// and keeps its status.
const START: &str = concat!(
    r#"eval "$APX_INTERNAL_PRELUDE"; _apx_first_line=$LINENO; "#,
    r#"trap '{ _apx_before_command "$LINENO" "${PIPESTATUS[@]}" "$_"; } 2>/dev/null "#,
    r#"|| _apx_stop' DEBUG; eval "{ { trap - EXIT; $_apx_script""#,
    r#"$'\n\n}; exit; }\n_apx_after_bad_expansion'"#,
);

/// Makes `bash` run this script.
pub(super) fn add_script(bash: &mut Command, script: &str) {
    bash.args(["--norc", "-c", START])
        .env("APX_INTERNAL_PRELUDE", include_str!("strict.bash"))
        .env(SCRIPT, script);
}

/// The file in which the default shell reports why it stopped. Most scripts never create it.
pub(super) struct StopReport {
    path: PathBuf,
    script: String,
}

pub(super) struct Stop {
    pub code: i32,
    /// `None` if the exit code says it all.
    pub explanation: Option<Explanation>,
}

#[derive(Clone)]
pub struct Explanation {
    pub text: String,
    /// Whether a plain shell would have continued, so that the exit code is not the script's own.
    pub is_early: bool,
}

impl StopReport {
    /// Tells `command` where to write its report. Returns `None` if it is not the default shell.
    pub fn ask_of(command: &mut Command, path: impl FnOnce() -> PathBuf) -> Option<Self> {
        let variable = |wanted: &str| command.get_envs().find(|(name, _)| *name == wanted)?.1;
        let report = Self {
            script: variable(SCRIPT)?.to_string_lossy().into_owned(),
            path: variable(REPORT_VARIABLE).map_or_else(path, PathBuf::from),
        };
        command.env(REPORT_VARIABLE, &report.path);
        Some(report)
    }

    /// Reads and deletes the report. `exit_code` is the shell's own, which a trap or a signal may
    /// have changed.
    pub fn take(&self, exit_code: Option<i32>, mask: &Mask) -> Option<Stop> {
        let report = take_file(&self.path);
        let dropped = take_file(&self.path.with_added_extension("dropped"));
        let script = || mask.text(&self.script);
        if let Some(report) = report {
            return Some(read(&report, &script(), exit_code));
        }
        if exit_code == Some(NOT_THERE) {
            return Some(failed_look_up(&dropped?, &script()));
        }
        None
    }
}

/// Reads and deletes a small regular file. An agent's command may have put a link, a pipe or a huge
/// file there instead.
fn take_file(path: &Path) -> Option<String> {
    let metadata = path.symlink_metadata().ok()?;
    let is_a_report = metadata.is_file() && metadata.len() <= MAX_REPORT;
    let text = is_a_report.then(|| std::fs::read_to_string(path));
    let _ = std::fs::remove_file(path);
    text?.ok()
}

struct Line<'a> {
    number: usize,
    text: &'a str,
    is_last: bool,
}

impl<'a> Line<'a> {
    /// Finds the line that a report refers to. Within a loop's redirection, bash reports a number
    /// past the script's end, and the line is then found by searching for `command`.
    fn of(script: &'a str, number: &str, command: &str) -> Self {
        let lines: Vec<&str> = script.trim_end().lines().collect();
        let mut number = number.trim().parse().unwrap_or(1).max(1);
        if number > lines.len() {
            let found = lines.iter().position(|line| line.contains(command));
            number = found.map_or(lines.len().max(1), |place| place + 1);
        }
        Self {
            number,
            text: lines.get(number - 1).unwrap_or(&""),
            is_last: number == lines.len(),
        }
    }

    fn in_words(&self) -> String {
        format!("line {}, `{}`", self.number, text::excerpt(self.text, 100))
    }
}

fn failed_look_up(line_number: &str, script: &str) -> Stop {
    let line = Line::of(script, line_number, "$(").in_words();
    let text = format!(
        "a command failed within `$(…)` on {line}, so its exit code 100 does not count; to allow \
         that, write `$(COMMAND || true)`"
    );
    Stop {
        code: 1,
        explanation: Some(Explanation {
            text,
            is_early: true,
        }),
    }
}

fn read(report: &str, script: &str, exit_code: Option<i32>) -> Stop {
    let mut words = report.split_whitespace();
    let mut code = words.next().and_then(|code| code.parse().ok()).unwrap_or(1);
    let cause = words.next().unwrap_or_default();
    let number = words.next().unwrap_or_default();
    let command_start = Vec::from_iter(words.take(2)).join(" ");
    let line = Line::of(script, number, &command_start);
    let place = line.in_words();
    let allow = "to allow that, write `COMMAND || true`, or set `shell: sh`";
    let text = match cause {
        "pipe" => format!(
            "a command failed before a `|` on {place}, and the rest of that pipe has run; to allow \
             that, write `{{ COMMAND || true; }} | …`, or set `shell: sh`"
        ),
        "expansion" => format!("bash could not work out a value on {place}"),
        "trap" => format!("a command failed in its trap on EXIT; {allow}"),
        _ => format!("a command failed on {place}; {allow}"),
    };
    if cause == "pipe" && code == NOT_THERE {
        code = 1;
    }
    let is_last_command = line.is_last
        && (cause == "last-command" || (cause == "command" && !line.text.contains(';')));
    let is_early = !is_last_command || exit_code != Some(code);
    let needs_words = is_early || line.number > 1;
    Stop {
        code,
        explanation: needs_words.then_some(Explanation { text, is_early }),
    }
}
