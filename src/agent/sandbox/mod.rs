//! Confines `run_shell`: no network, reads in the project and the system's folders, writes in
//! `write_paths`.

#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod platform;
#[cfg(not(target_os = "linux"))]
#[path = "macos.rs"]
mod platform;

use super::{AgentContext, Guard};
use crate::error::{Error, failed};
use crate::sys::tree;
pub use platform::available;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Not all of `/proc`: other processes' environments and arguments hold secrets.
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/sys",
    "/sys",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
];
/// Where version managers keep interpreters, under the user's home.
const TOOLCHAINS: &[&str] = &[
    ".rustup",
    ".pyenv",
    ".nvm",
    ".rbenv",
    ".asdf",
    ".local/share/mise",
];

/// Each path stands for all that is under it.
#[derive(Default, Serialize, Deserialize)]
pub struct Policy {
    read: Vec<PathBuf>,
    /// Names only.
    list: Vec<PathBuf>,
    write: Vec<PathBuf>,
}

pub async fn command(
    context: &AgentContext<'_>,
    line: &str,
    scratch: &Path,
) -> Result<Command, String> {
    let mut launch = context.launch.clone();
    // The default shell is for scripts that nobody watches. A model reads each result, and writes
    // for sh.
    launch.shell.get_or_insert_with(|| "sh".into());
    if !context.spec.sandbox {
        return launch.shell(line);
    }
    launch.set("TMPDIR", scratch);
    let search_path = launch
        .env
        .iter()
        .rfind(|(name, _)| name == "PATH")
        .map(|(_, path)| path.clone())
        .unwrap_or_default();
    let guard = context.guard.clone();
    let temp = scratch.to_owned();
    let apx = context.apx.clone();
    let plan = move || {
        let mut policy = policy(
            &guard,
            std::env::split_paths(&search_path).filter(|folder| folder.is_absolute()),
        );
        policy.read.push(apx);
        policy.write.extend([temp.clone(), "/dev/null".into()]);
        let file = temp.join("policy.json");
        std::fs::write(&file, serde_json::to_vec(&policy)?).map(|()| file)
    };
    let file = tokio::task::spawn_blocking(plan)
        .await
        .map_err(std::io::Error::other)
        .flatten()
        .map_err(|error| error.to_string())?;
    // apx confines itself and then becomes the shell, which needs no unsafe code between fork and
    // exec.
    let inner = launch.shell(line)?;
    let mut command = launch.program(&context.apx.to_string_lossy())?;
    command
        .arg("confine")
        .arg(file)
        .arg("--")
        .arg(inner.get_program())
        .args(inner.get_args());
    Ok(command)
}

/// The hidden `apx confine`. It returns only if it failed, and then nothing has run.
pub fn confine(policy_file: &Path, argv: &[String]) -> Error {
    let policy = std::fs::read(policy_file)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok());
    match (policy, argv.split_first()) {
        (Some(policy), Some((program, arguments))) => {
            failed!(
                "cannot confine the command: {}",
                platform::exec(&policy, program, arguments)
            )
        }
        _ => failed!("cannot read the sandbox's policy"),
    }
}

fn policy(guard: &Guard, search_path: impl Iterator<Item = PathBuf>) -> Policy {
    let mut policy = Policy::default();
    let mut private = guard.own.clone();
    match &guard.checkout {
        Some(checkout) => grant_workspace(guard, checkout, &mut policy),
        None => grant_project(guard, &mut private, &mut policy),
    }
    let toolchains = TOOLCHAINS
        .iter()
        .filter_map(|name| Some(crate::settings::home::user_home().ok()?.join(name)));
    let outside = SYSTEM
        .iter()
        .map(PathBuf::from)
        .chain(toolchains)
        .chain(search_path);
    for path in outside.filter_map(|path| path.canonicalize().ok()) {
        grant_around(&path, &private, &mut policy.read);
    }
    policy
}

/// All of it may be written, since the kernel cannot allow a file that does not exist yet. The diff
/// holds the agent to `write_paths`.
fn grant_workspace(guard: &Guard, checkout: &Path, policy: &mut Policy) {
    // The agent can rewrite the checkout's own list of the objects that it borrows.
    let borrowed =
        std::fs::read_to_string(checkout.with_file_name("baseline.git/objects/info/alternates"));
    policy
        .read
        .extend(borrowed.unwrap_or_default().lines().map(PathBuf::from));
    policy.read.push(checkout.into());
    if !guard.write_paths.is_empty() {
        policy.write.push(checkout.into());
    }
}

/// Adds the private files that it finds to `private`.
fn grant_project(guard: &Guard, private: &mut Vec<PathBuf>, policy: &mut Policy) {
    let mut protected = Vec::new();
    let mut writable = Vec::new();
    for pattern in &guard.write_paths {
        let fixed = crate::text::glob::fixed_part(pattern);
        // `drafts` is taken for a folder, and `report.md` or `CHANGELOG` for a file.
        let is_plain = fixed.file_name().is_some_and(|name| {
            !name
                .to_string_lossy()
                .contains(|c: char| c == '.' || c.is_uppercase())
        });
        let is_folder = is_plain
            || pattern.ends_with('/')
            || fixed != Path::new(pattern.trim_start_matches("./"));
        if is_folder && !guard.is_protected(&fixed) && !guard.is_private(&fixed) {
            let _ = cap_std::fs::Dir::open_ambient_dir(&guard.root, cap_std::ambient_authority())
                .and_then(|dir| dir.create_dir_all(&fixed));
        }
    }
    // A folder is writable if whatever were put in it would be.
    let is_writable = |path: &Path, is_dir: bool| {
        guard.is_in_write_paths(&if is_dir {
            path.join("any").join("file")
        } else {
            path.into()
        })
    };
    writable.extend(is_writable(Path::new(""), true).then(|| guard.root.clone()));
    tree::walk(&guard.root, Path::new(""), &mut |path, metadata| {
        let full = guard.root.join(path);
        if guard.is_private(path) {
            private.push(full);
            return false;
        }
        if guard.is_protected(path) {
            protected.push(full);
        } else if !metadata.is_symlink()
            && is_writable(path, metadata.is_dir())
            && !writable.iter().any(|folder| full.starts_with(folder))
        {
            writable.push(full);
        }
        true
    });
    protected.extend(
        guard
            .named
            .iter()
            .map(|path| guard.root.join(path))
            .chain(private.iter().cloned()),
    );

    grant_around(&guard.root, private, &mut policy.read);
    grant_around(&guard.root, &guard.own, &mut policy.list);
    for path in writable {
        grant_around(&path, &protected, &mut policy.write);
    }
}

/// Landlock only grants. To leave something out of a folder, its other entries are granted one by
/// one.
fn grant_around(path: &Path, left_out: &[PathBuf], grants: &mut Vec<PathBuf>) {
    if left_out.iter().any(|excluded| path.starts_with(excluded)) {
        return;
    }
    if !left_out.iter().any(|excluded| excluded.starts_with(path)) {
        return grants.extend(path.to_str().map(Into::into));
    }
    for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            grant_around(&entry.path(), left_out, grants);
        }
    }
}
