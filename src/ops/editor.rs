//! Lets a person edit a text in their editor.

use crate::error::{At, Result, failed};
use crate::settings::home::Home;
use crate::sys::files;
use std::path::PathBuf;

/// The file that a person has edited. It stays until it is discarded, so that a refused edit is not
/// lost.
pub struct WorkingCopy {
    pub path: PathBuf,
}

impl WorkingCopy {
    pub fn discard(self) {
        let _ = std::fs::remove_file(self.path);
    }
}

/// Opens `text` in `$VISUAL` or `$EDITOR`, and returns what was saved.
pub fn edit(home: &Home, file_name: &str, text: &[u8]) -> Result<(String, WorkingCopy)> {
    let path = home.state.join("edits").join(format!(
        "{}-{file_name}",
        &crate::sys::random::token()?[..6]
    ));
    files::write_atomic(&path, text, 0o600)?;
    let editor = ["VISUAL", "EDITOR"].iter().find_map(|name| {
        std::env::var(name)
            .ok()
            .filter(|editor| !editor.trim().is_empty())
    });
    let editor = editor.unwrap_or_else(|| "vi".into());
    let status = std::process::Command::new("sh")
        .arg("-c")
        .arg(format!("{editor} \"$1\""))
        .arg("sh")
        .arg(&path)
        .status()
        .at("run", &editor)?;
    if !status.success() {
        return Err(failed!(
            "the editor `{editor}` failed ({status}), so nothing was changed; its file is {}",
            path.display()
        ));
    }
    Ok((
        files::read_text_within(&path, 16 << 20)?,
        WorkingCopy { path },
    ))
}
