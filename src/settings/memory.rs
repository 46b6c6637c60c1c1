//! A routine's notes to its later runs: a Markdown file, oldest first.

use crate::error::{At, Result, invalid};
use std::io::Write;
use std::path::Path;

/// The most bytes of notes that a prompt gets.
pub const IN_PROMPT: usize = 16 << 10;
const MAX_NOTE: usize = 2000;

pub fn read(path: &Path) -> Result<String> {
    if path.exists() {
        crate::sys::files::read_text_within(path, 64 << 20)
    } else {
        Ok(String::new())
    }
}

pub fn add(path: &Path, day: &str, note: &str) -> Result<()> {
    let note = crate::text::printable(note)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    if note.is_empty() || note.chars().count() > MAX_NOTE {
        return Err(invalid!("a note has 1 to {MAX_NOTE} characters"));
    }
    crate::sys::files::private_dir(path.parent().unwrap_or(path))?;
    let gap = if read(path)?
        .chars()
        .next_back()
        .is_some_and(|last| last != '\n')
    {
        "\n"
    } else {
        ""
    };
    let mut file = std::fs::File::options()
        .append(true)
        .create(true)
        .open(path)
        .at("write", path)?;
    file.write_all(format!("{gap}- {day} {note}\n").as_bytes())
        .and_then(|()| file.sync_all())
        .at("write", path)
}

/// Returns all the notes if they fit in a prompt. Otherwise returns the newest, newest first, and a
/// line that says how many were left out.
pub fn for_prompt(notes: &str) -> String {
    if notes.len() <= IN_PROMPT {
        return notes.trim_end().to_owned();
    }
    let mut length = 0;
    let fits = |line: &&str| {
        length += line.len() + 1;
        length <= IN_PROMPT
    };
    let kept: Vec<&str> = notes
        .lines()
        .rev()
        .map(|line| &line[..line.floor_char_boundary(IN_PROMPT / 2)])
        .take_while(fits)
        .collect();
    format!(
        "{}\n[newest first; {} older lines are left out]",
        kept.join("\n"),
        notes.lines().count() - kept.len()
    )
}
