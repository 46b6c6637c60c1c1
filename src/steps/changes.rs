//! `{{changes}}`: how the pre output differs from the one that `unchanged` compared it with.

use super::outputs::{Joined, MAX_INSERT};
use crate::error::{Result, failed};
use crate::sys::files;
use crate::text::{self, mask::Mask};
use imara_diff::{Algorithm, BasicLineDiffPrinter, Diff, InternedInput, UnifiedDiffConfig};
use std::path::PathBuf;

/// The file in a run's folder that keeps the difference.
pub const FILE: &str = "changes.txt";
/// How many unchanged lines stand around a change. In Markdown every other line is empty.
const CONTEXT_LINES: u32 = 2;

pub struct Changes {
    /// Empty in a routine's first run, where every line is therefore new.
    pub before: Joined,
    pub after: Joined,
    /// The earlier output may hold a secret that was stored only since.
    pub mask: Mask,
    /// Keeps the difference, so that a retry gets the same text whatever has run since. The outbox
    /// knows a message by its text.
    pub file: PathBuf,
}

impl Changes {
    pub fn size(&self) -> u64 {
        self.before.size() + self.after.size()
    }

    pub fn text(&self) -> Result<String> {
        if let Ok(kept) = std::fs::read_to_string(&self.file) {
            return Ok(kept);
        }
        if self.after.size() > MAX_INSERT {
            return Err(failed!(
                "{{{{changes}}}} can compare {}, and the pre output is {}; shorten it",
                text::size(MAX_INSERT),
                text::size(self.after.size())
            ));
        }
        self.after.require_text()?;
        // Earlier bytes that are no text, or are gone, count as nothing. Otherwise no run could
        // ever replace them.
        let before = self
            .before
            .require_text()
            .and_then(|()| self.before.value());
        let before = self
            .mask
            .text(&with_odd_bytes_shown(&before.unwrap_or_default()));
        let difference = difference(&before, &with_odd_bytes_shown(&self.after.value()?));
        files::write_atomic(&self.file, difference.as_bytes(), 0o600)?;
        Ok(difference)
    }
}

/// Writes each byte that is no UTF-8 as `\xa3`, so that a change to it still shows.
fn with_odd_bytes_shown(bytes: &[u8]) -> String {
    let shown =
        |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    bytes.utf8_chunks().map(shown).collect()
}

/// Returns a unified diff, with an empty line in place of each part's line numbers.
fn difference(before: &str, after: &str) -> String {
    let with_line_end = |text: &str| {
        text.lines()
            .flat_map(|line| [line, "\n"])
            .collect::<String>()
    };
    let (before, after) = (with_line_end(before), with_line_end(after));
    let input = InternedInput::new(&*before, &*after);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let mut config = UnifiedDiffConfig::default();
    config.context_len(CONTEXT_LINES);
    let unified = diff
        .unified_diff(&BasicLineDiffPrinter(&input.interner), config, &input)
        .to_string();
    let lines = unified
        .lines()
        .skip(1)
        .map(|line| if line.starts_with("@@") { "" } else { line });
    Vec::from_iter(lines).join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_difference_has_the_changed_lines_and_their_neighbours() {
        for (before, after, expected) in [
            ("", "a\nb", "+a\n+b"),
            ("a\nb", "a\nb\n", ""),
            ("a", "", "-a"),
            (
                "1\n2\n3\n4\n5\n6\n7\n8",
                "0\n2\n3\n4\n5\n6\n7\n@@",
                "-1\n+0\n 2\n 3\n\n 6\n 7\n-8\n+@@",
            ),
        ] {
            assert_eq!(super::difference(before, after), expected);
        }
    }
}
