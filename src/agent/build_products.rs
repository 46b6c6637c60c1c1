//! The names that compilers and package managers give to what they make.

use std::path::Path;

const BUILT_FOLDERS: &[&str] = &[
    "node_modules",
    "target",
    ".venv",
    "venv",
    "__pycache__",
    ".tox",
    ".mypy_cache",
    ".pytest_cache",
    ".gradle",
];
/// These names are also given to folders of sources.
const OFTEN_BUILT_FOLDERS: &[&str] = &["vendor", "build", "dist"];
const BUILT_EXTENSIONS: &[&str] = &["o", "a", "so", "d", "pyc", "class"];

/// Whether the name is one that only tools give, to folders that are too large to search.
pub fn is_clutter(path: &Path) -> bool {
    BUILT_FOLDERS.iter().any(|name| path.ends_with(name))
}

/// Whether the name is one that compilers and package managers give to what they make.
pub fn is_built(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    is_clutter(path)
        || OFTEN_BUILT_FOLDERS.iter().any(|name| path.ends_with(name))
        || BUILT_EXTENSIONS.iter().any(|built| extension == *built)
}
