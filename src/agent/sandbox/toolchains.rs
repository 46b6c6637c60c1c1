//! Finds the user's compilers, interpreters and package caches. A folder that also holds
//! credentials, such as `~/.cargo`, is never included whole.

use crate::settings::home;
use crate::sys::files::real;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The variables that override the location of a toolchain's folder.
pub const FOLDER_VARIABLES: &[&str] = &[
    "CARGO_HOME",
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "NVM_DIR",
    "JAVA_HOME",
];

/// Version managers put only shims on PATH. The real programs are at these paths in the home.
const IN_THE_HOME: &[&str] = &[
    ".rustup",
    ".pyenv",
    ".nvm",
    ".rbenv",
    ".asdf",
    ".tool-versions",
    ".volta",
    ".sdkman/candidates",
    ".local/share/mise",
    ".local/share/uv/python",
];

const CACHES_IN_THE_HOME: &[&str] = &[".npm/_cacache", ".cache/pip", ".cache/uv", "go/pkg/mod"];

/// The siblings of a `bin` folder that its programs may load.
const BESIDE_BIN: &[&str] = &["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Returns the paths that the programs on this PATH need. Some of them may not exist.
pub fn folders(user_home: &Path, path: &OsStr) -> BTreeSet<PathBuf> {
    let mut found: BTreeSet<PathBuf> = IN_THE_HOME
        .iter()
        .map(|name| user_home.join(name))
        .collect();
    let moved = FOLDER_VARIABLES
        .iter()
        .filter(|name| **name != "CARGO_HOME");
    found.extend(moved.filter_map(std::env::var_os).map(PathBuf::from));
    for folder in std::env::split_paths(path).filter(|folder| folder.is_absolute()) {
        if real(&folder).starts_with("/usr") || home::is_home_or_above(&folder) {
            continue;
        }
        found.extend(installation_of(&folder));
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                found.extend(needs_of_program(&real(&entry.path())));
            }
        }
    }
    found
}

/// Returns a folder of programs, plus its sibling folders if it is a `bin`.
fn installation_of(folder: &Path) -> Vec<PathBuf> {
    let mut found = vec![folder.to_owned()];
    if folder.ends_with("bin")
        && let Some(prefix) = folder.parent()
    {
        // In `~` and `~/.local`, `share` holds the user's own data.
        let is_the_users = home::is_home_or_above(prefix) || prefix.ends_with(".local");
        let beside = BESIDE_BIN
            .iter()
            .filter(|name| !(is_the_users && **name == "share"));
        found.extend(beside.map(|name| prefix.join(name)));
    }
    found
}

/// Returns the paths that a program needs, if it is the target of a symlink on PATH.
fn needs_of_program(program: &Path) -> Vec<PathBuf> {
    if !program.is_file() {
        return Vec::new();
    }
    let packages = program
        .ancestors()
        .filter(|folder| folder.ends_with("node_modules"));
    match (packages.last(), program.parent()) {
        (Some(packages), _) => vec![packages.into()],
        (None, Some(folder)) if folder.ends_with("bin") => installation_of(folder),
        (None, _) => vec![program.into()],
    }
}

/// The package caches that exist.
pub fn caches(user_home: &Path) -> Vec<PathBuf> {
    let cargo =
        std::env::var_os("CARGO_HOME").map_or_else(|| user_home.join(".cargo"), PathBuf::from);
    let of_cargo = ["registry", "git"].map(|name| cargo.join(name));
    let others = CACHES_IN_THE_HOME.iter().map(|name| user_home.join(name));
    others
        .chain(of_cargo)
        .filter(|cache| cache.is_absolute() && cache.is_dir())
        .collect()
}
