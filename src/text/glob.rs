//! Globs and relative paths.

use globset::{GlobBuilder, GlobMatcher};
use std::path::{Component, Path, PathBuf};

pub fn compile(pattern: &str) -> Result<GlobMatcher, String> {
    let built = GlobBuilder::new(pattern.trim_start_matches("./").trim_end_matches('/'))
        .literal_separator(true)
        .build();
    built
        .map(|glob| glob.compile_matcher())
        .map_err(|error| format!("`{pattern}` is not a glob: {}", error.kind()))
}

/// Accepts a glob that cannot leave the project.
pub fn inside_glob(pattern: &str) -> Result<String, String> {
    if pattern.is_empty()
        || pattern.starts_with('~')
        || normal(Path::new(pattern)).is_none()
        || pattern.contains("..")
    {
        return Err(format!(
            "`{pattern}` is not inside the project; write a path relative to its root"
        ));
    }
    compile(pattern).map(|_| pattern.to_owned())
}

/// Resolves `.` and `..` in a relative path. Returns `None` if the path is absolute or leaves its
/// root.
pub fn normal(path: &Path) -> Option<PathBuf> {
    let mut out = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => out.push(part),
            Component::CurDir => {}
            Component::ParentDir if out.pop() => {}
            _ => return None,
        }
    }
    Some(out)
}

/// The leading part of a glob that holds no wildcard.
pub fn fixed_part(pattern: &str) -> PathBuf {
    let is_fixed = |part: &Component| {
        !part
            .as_os_str()
            .to_string_lossy()
            .contains(['*', '?', '[', '{'])
    };
    Path::new(pattern)
        .components()
        .filter(|part| *part != Component::CurDir)
        .take_while(is_fixed)
        .collect()
}

/// Whether a glob stands for the whole project.
pub fn is_everything(pattern: &str) -> bool {
    pattern.chars().all(|c| "./*".contains(c))
}

/// Globs that also cover whatever lies in a folder that they match.
#[derive(Clone)]
pub struct Paths(Vec<GlobMatcher>);

impl Paths {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        Self(
            patterns
                .into_iter()
                .filter_map(|pattern| {
                    compile(if matches!(pattern, "." | "./") {
                        "**"
                    } else {
                        pattern
                    })
                    .ok()
                })
                .collect(),
        )
    }

    /// Like `new`, but a glob with no `/` matches that name in any folder.
    pub fn with_names_at_any_depth(patterns: &[String]) -> Self {
        let widen = |pattern: &String| {
            if pattern.contains('/') || pattern == "." {
                pattern.clone()
            } else {
                format!("**/{pattern}")
            }
        };
        let patterns: Vec<String> = patterns.iter().map(widen).collect();
        Self::new(patterns.iter().map(String::as_str))
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|part| self.0.iter().any(|glob| glob.is_match(part)))
    }
}
