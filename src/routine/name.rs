//! The names of routines, projects and agents.

use crate::text;

/// Validates a name. Names become file names, so none may escape its folder, or look like a flag or
/// a hidden file.
pub fn check_name(name: &str) -> Result<(), String> {
    let sound = name.len() <= 200
        && name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && !name.ends_with(' ')
        && !name.contains("..")
        && !name.contains(|c: char| c.is_control() || c == '/' || c == '\\');
    if sound {
        Ok(())
    } else {
        Err(format!(
            "`{}` cannot be a name; start with a letter or digit, and use no `/`, `\\` or `..`",
            text::excerpt(name, 60)
        ))
    }
}
