//! The sandbox on Linux: bubblewrap gives a command its own files, processes and network.

use super::mounts::{Access, Mounts, TOP_LEVEL};
use crate::error::{At, Result, failed};
use crate::sys::process::{exclusively, which};
use crate::sys::tree;
use crate::text;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const OR_DO_WITHOUT: &str = "or do without a sandbox with `sandbox: off` under `spec`";

const ISOLATION: &[&str] = &[
    "--unshare-all",
    // Without the next two options, root would keep its capabilities.
    "--unshare-user",
    "--cap-drop",
    "ALL",
    // "Parent" means the thread that started bubblewrap, so that must be the main thread.
    "--die-with-parent",
    "--new-session",
    // When PID 1 exits, the kernel kills every process in the sandbox before bubblewrap returns.
    "--as-pid-1",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
];

fn program() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    which("bwrap", &path, Path::new("/")).ok_or_else(|| {
        failed!(
            "its sandbox needs bubblewrap, which is not on PATH; install it, as with `sudo \
                 apt install bubblewrap`, {OR_DO_WITHOUT}"
        )
    })
}

/// Builds the `bwrap` command. The caller appends the program and its arguments.
pub fn command(mounts: &Mounts, cwd: &Path) -> Result<Command> {
    let mut command = Command::new(program()?);
    command.args(ISOLATION);
    if rustix::process::geteuid().is_root() {
        // Root needs no capability to change some of the kernel's settings.
        for path in ["/proc/sys", "/proc/sysrq-trigger"] {
            command.args(["--ro-bind-try", path, path]);
        }
    }
    for top in TOP_LEVEL {
        if let Ok(target) = std::fs::read_link(top) {
            command.arg("--symlink").arg(target).arg(top);
        }
    }
    let mut read_only = vec![Path::new("/")];
    for (place, mount) in mounts.needed() {
        remove_planted_links(mounts, place)?;
        let source = &mount.source;
        match (mount.access, source.is_dir()) {
            (Access::Read, _) => command.arg("--ro-bind").arg(source),
            (Access::Write, _) => command.arg("--bind").arg(source),
            (Access::Overlay, _) => command
                .arg("--overlay-src")
                .arg(source)
                .arg("--tmp-overlay"),
            (Access::Hide, true) => command.arg("--tmpfs"),
            (Access::Hide, false) => command.args(["--ro-bind", "/dev/null"]),
            (Access::Block, true) => {
                read_only.push(place);
                command.arg("--tmpfs")
            }
            (Access::Block, false) => command.args(["--dev-bind", "/dev/null"]),
        };
        command.arg(place);
    }
    for place in read_only {
        command.arg("--remount-ro").arg(place);
    }
    command.arg("--chdir").arg(cwd).arg("--");
    Ok(command)
}

/// Removes a symlink on the way to the mount point `place`. An earlier command of the step may have
/// planted one, and bubblewrap before 0.12 would follow it out of the sandbox. This is not a race,
/// since no earlier command is still running.
fn remove_planted_links(mounts: &Mounts, place: &Path) -> Result<()> {
    let Some((outer_place, outer)) = place.parent().and_then(|parent| mounts.around(parent)) else {
        return Ok(());
    };
    if outer.access != Access::Write {
        return Ok(());
    }
    let mut path = outer.source.clone();
    for part in place.strip_prefix(outer_place).unwrap_or(place) {
        path.push(part);
        if path.is_symlink() {
            return tree::remove(&path).at("remove", &path);
        }
    }
    Ok(())
}

pub fn require_available() -> Result<()> {
    start_empty(&Mounts::system())
}

/// Starts the sandbox once with a no-op, so that its failure is never mistaken for a command's. If
/// that fails, overlays become read-only, since they need bubblewrap 0.11 and a file system that
/// supports them.
pub fn try_out(mounts: &mut Mounts) -> Result<()> {
    if start_empty(mounts).is_ok() {
        return Ok(());
    }
    mounts.make_overlays_read_only();
    start_empty(mounts)
}

fn start_empty(mounts: &Mounts) -> Result<()> {
    let mut command = command(mounts, Path::new("/"))?;
    command
        .args(["/bin/sh", "-c", ":"])
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let child = exclusively(|| command.spawn()).at("run", "bwrap")?;
    let output = child.wait_with_output().at("run", "bwrap")?;
    if output.status.success() {
        return Ok(());
    }
    let said = text::excerpt(&String::from_utf8_lossy(&output.stderr), 200);
    let setting =
        |name: &str| std::fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
    Err(failed!(
        "its sandbox cannot start ({said}); {}, {OR_DO_WITHOUT}",
        remedy(&said, setting)
    ))
}

/// Suggests a fix for bubblewrap's error message `said`. `setting` reads a file under `/proc/sys`.
fn remedy(said: &str, setting: impl Fn(&str) -> String) -> &'static str {
    let is = |name: &str, value: &str| setting(name).trim() == value;
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "let AppArmor allow it with `sudo apt install apparmor-profiles && sudo cp \
         /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo \
         apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
    } else if is("user/max_user_namespaces", "0") {
        "allow user namespaces with `sudo sysctl user.max_user_namespaces=10000`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "allow user namespaces with `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if said.contains("namespace") || said.contains("proc") {
        "in a container, allow user namespaces and a new /proc, as with `--security-opt \
         seccomp=unconfined --security-opt systempaths=unconfined`"
    } else {
        "fix what bubblewrap names"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_restriction_has_its_own_remedy() {
        for (said, name, value, expected) in [
            (
                "uid map: Permission denied",
                "kernel/apparmor_restrict_unprivileged_userns",
                "1\n",
                "bwrap-userns-restrict",
            ),
            (
                "Creating new namespace failed",
                "user/max_user_namespaces",
                "0\n",
                "user.max_user_namespaces",
            ),
            (
                "No permissions to create a new namespace",
                "kernel/unprivileged_userns_clone",
                "0\n",
                "userns_clone=1",
            ),
            (
                "Can't mount proc on /newroot/proc",
                "",
                "",
                "in a container",
            ),
        ] {
            let setting = |asked: &str| {
                if asked == name {
                    value.into()
                } else {
                    String::new()
                }
            };
            assert!(remedy(said, setting).contains(expected), "{said}");
        }
    }
}
