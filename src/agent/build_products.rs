//! Recognizes build output and installed packages by their names.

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
/// These folders are usually build output, but some projects keep sources in them.
const OFTEN_BUILT_FOLDERS: &[&str] = &["vendor", "build", "dist"];
const BUILT_EXTENSIONS: &[&str] = &["o", "a", "so", "d", "pyc", "class"];

/// Whether `path` is a folder that only tools create. Such folders are too large to search.
pub fn is_tool_folder(path: &Path) -> bool {
    BUILT_FOLDERS.iter().any(|name| path.ends_with(name))
}

/// Whether `path` is named like the output of a compiler or a package manager.
pub fn is_built(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    is_tool_folder(path)
        || OFTEN_BUILT_FOLDERS.iter().any(|name| path.ends_with(name))
        || BUILT_EXTENSIONS.iter().any(|built| extension == *built)
}
