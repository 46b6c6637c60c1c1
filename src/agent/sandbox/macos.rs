//! The same policy as a profile for `sandbox-exec`. A later rule wins over an earlier one.

use super::Policy;
use std::error::Error;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

pub fn available() -> Result<(), String> {
    match Path::new(SANDBOX_EXEC).exists() {
        true => Ok(()),
        false => Err(
            "run_shell cannot be confined on this system; remove it, or accept that with \
             `sandbox: off`"
                .into(),
        ),
    }
}

pub fn exec(policy: &Policy, program: &str, arguments: &[String]) -> Box<dyn Error> {
    let under = |paths: &[PathBuf]| {
        let quoted = paths.iter().map(|path| {
            path.to_string_lossy()
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
        });
        quoted
            .map(|path| format!(" (subpath \"{path}\")"))
            .collect::<String>()
    };
    let system = [
        "/System",
        "/Library",
        "/Applications/Xcode.app",
        "/private/var/db",
        "/dev",
    ]
    .map(PathBuf::from);
    // What shells and interpreters need of the system: the user's name, their own descriptors and
    // processes, and the semaphores of Python's multiprocessing.
    let basics = "(allow mach-lookup (global-name \
                  \"com.apple.system.opendirectoryd.libinfo\"))(allow file-read* file-write-data \
                  (subpath \"/dev/fd\"))(allow ipc-posix-sem)(allow process-info* (target \
                  same-sandbox))";
    let profile = format!(
        "(version 1)(deny default)(allow process-fork process-exec sysctl-read \
         file-read-metadata)(allow signal (target same-sandbox))(allow file-read-data (literal \
         \"/\") (vnode-type DIRECTORY))(allow file-read*{}{})(allow file-read* \
         file-write*{}){basics}",
        under(&system),
        under(&policy.read),
        under(&policy.write),
    );
    std::process::Command::new(SANDBOX_EXEC)
        .args(["-p", &profile, program])
        .args(arguments)
        .exec()
        .into()
}
