//! The sandbox on macOS, which turns the mounts into a profile for `sandbox-exec`. Unlike
//! bubblewrap, it cannot show a folder at another path or discard writes, and it has no private
//! loopback.

use super::mounts::{Access, Mounts};
use super::proxy::Proxy;
use crate::error::{At, Result, failed};
use crate::settings::home;
use crate::sys::files;
use std::path::Path;
use std::process::Command;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// `sandbox-exec` rejects a larger profile with an unhelpful error.
const MAX_PROFILE: usize = 60_000;

/// The base profile, with what shells and interpreters need. The sysctls are listed by name,
/// because `kern.procargs2` would expose the environment of any of the user's processes.
const BASICS: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec file-read-metadata ipc-posix-sem pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name "kern.version" "kern.hostname" "kern.argmax"
  "kern.maxfilesperproc" "kern.maxproc" "kern.usrstack64" "kern.secure_kernel" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.trustd.agent"))
(allow file-read* (literal "/") (subpath "/System") (subpath "/Library/Developer")
  (subpath "/Library/Frameworks") (subpath "/Library/Java") (subpath "/Library/Apple")
  (subpath "/Applications/Xcode.app") (subpath "/private/var/db/timezone")
  (subpath "/private/var/select") (literal "/dev/random" "/dev/urandom" "/dev/zero"))
(deny file-read-data (subpath "/System/Volumes/Data"))
(allow file-read* file-write-data file-ioctl (subpath "/dev/fd") (literal "/dev/null" "/dev/ptmx"))
"#;

pub fn require_available() -> Result<()> {
    if Path::new(SANDBOX_EXEC).exists() {
        return Ok(());
    }
    Err(failed!(
        "this system has no sandbox that apx can use; do without one with `sandbox: off` under \
         `spec`"
    ))
}

/// Symlinks the toolchains' folders into the fresh home. Toolchains look for them under `$HOME`,
/// which on macOS is a different path inside the sandbox.
pub fn link_toolchains(mounts: &Mounts, fresh_home: &Path) -> Result<()> {
    let user_home = home::user_home()?;
    for (place, mount) in mounts.needed() {
        let is_shown = matches!(mount.access, Access::Read | Access::Overlay);
        let Ok(inner) = place.strip_prefix(&user_home) else {
            continue;
        };
        let link = fresh_home.join(inner);
        let is_behind_a_link = link.ancestors().any(Path::is_symlink);
        if is_shown && !is_behind_a_link && !link.exists() {
            files::private_dir(link.parent().unwrap_or(fresh_home))?;
            std::os::unix::fs::symlink(&mount.source, &link).at("create", &link)?;
        }
    }
    Ok(())
}

/// Builds the `sandbox-exec` command. The caller appends the program and its arguments. The profile
/// is written to `folder`.
pub fn command(mounts: &Mounts, proxy: &Proxy, folder: &Path) -> Result<Command> {
    let mut ports: Vec<String> = proxy.forwarded_ports().iter().map(u16::to_string).collect();
    ports.push(proxy.port().to_string());
    if proxy.allows_all_of_loopback() {
        ports.push("*".into());
    }
    let file = folder.join("profile.sb");
    std::fs::write(&file, profile(mounts, &ports)?).at("write", &file)?;
    let mut command = Command::new(SANDBOX_EXEC);
    command.arg("-f").arg(file);
    Ok(command)
}

/// Builds the profile. A later rule overrides an earlier one, just as an inner mount does.
fn profile(mounts: &Mounts, ports: &[String]) -> Result<String> {
    let mut profile = BASICS.to_owned();
    for (_, mount) in mounts.needed() {
        let rule = match mount.access {
            Access::Read | Access::Overlay => "allow file-read*",
            Access::Write => "allow file-read* file-write*",
            Access::Hide | Access::Block => "deny file-read-data file-write*",
        };
        let path = files::real(&mount.source);
        let quoted = path
            .to_string_lossy()
            .replace('\\', "\\\\")
            .replace('"', "\\\"");
        profile += &format!("({rule} (subpath \"{quoted}\"))\n");
    }
    for port in ports {
        profile += &format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
        if port == "*" {
            profile += "(allow network-bind network-inbound (local ip \"localhost:*\"))\n";
        }
    }
    if profile.len() > MAX_PROFILE {
        return Err(failed!(
            "the sandbox would have to show or hide too many paths one by one; name their folder \
             in `read_paths`, or set `workspace: {{ apply: true }}`"
        ));
    }
    Ok(profile)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(paths: impl IntoIterator<Item = (Access, String)>) -> Mounts {
        let mut mounts = Mounts::default();
        for (access, path) in paths {
            mounts.add(access, Path::new(&path), Path::new(&path));
        }
        mounts
    }

    #[test]
    fn the_profile_allows_the_mounts_and_the_proxy() {
        let mounts = with([
            (Access::Hide, "/p/.env".into()),
            (Access::Overlay, "/p".into()),
            (Access::Write, "/w \"1\"".into()),
        ]);
        let profile = profile(&mounts, &["8080".into()]).unwrap();
        let rules: Vec<&str> = profile[BASICS.len()..].lines().collect();
        assert_eq!(
            rules,
            [
                r#"(allow file-read* (subpath "/p"))"#,
                r#"(deny file-read-data file-write* (subpath "/p/.env"))"#,
                r#"(allow file-read* file-write* (subpath "/w \"1\""))"#,
                r#"(allow network-outbound (remote ip "localhost:8080"))"#,
            ]
        );
    }

    #[test]
    fn a_profile_that_is_too_large_is_refused_with_its_fix() {
        let mounts = with((0..400).map(|number| (Access::Read, format!("/{number:0>200}"))));
        assert!(
            profile(&mounts, &[])
                .unwrap_err()
                .to_string()
                .contains("read_paths")
        );
    }
}
