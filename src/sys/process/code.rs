//! Collects the code that a command may run, as far as its text shows: its command line, the
//! scripts that it names, and the scripts that those name. This is a guess, so use it only to be
//! more cautious.

use super::{Launch, which};
use crate::text::shell;
use std::collections::{HashSet, VecDeque};
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_SCRIPTS: usize = 200;
const MAX_SCRIPT: u64 = 4 << 20;
/// Files with these extensions are data. They may mention a variable, but cannot read it.
const DATA: &[&str] = &[
    "md", "txt", "rst", "json", "jsonl", "csv", "html", "xml", "log", "yaml", "yml",
];

/// Pairs of a label for messages and a source text.
#[derive(Default)]
pub struct Code(Vec<(String, String)>);

impl Code {
    /// Returns the label of the first text that mentions `variable`: "its command", or a script's
    /// path.
    pub fn place_of(&self, variable: &str) -> Option<&str> {
        let goes_on = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        let mentions = |text: &str| {
            text.match_indices(variable)
                .any(|(at, _)| !goes_on(&text[at + variable.len()..]))
        };
        self.0
            .iter()
            .find(|(_, text)| mentions(text))
            .map(|(place, _)| &**place)
    }
}

impl Launch {
    pub fn code_of(&self, lines: &[String]) -> Code {
        let mut code = Code(
            lines
                .iter()
                .map(|line| ("its command".into(), line.clone()))
                .collect(),
        );
        let mut waiting: VecDeque<_> = lines
            .iter()
            .flat_map(|line| self.files_named_in(line))
            .collect();
        let mut seen = HashSet::new();
        while let Some(path) = waiting.pop_front()
            && code.0.len() < MAX_SCRIPTS
        {
            let Some(text) = seen
                .insert(path.clone())
                .then(|| script_text(&path))
                .flatten()
            else {
                continue;
            };
            let beside = path.parent().unwrap_or(&self.cwd);
            // Also look beside the script, for paths like `"$(dirname "$0")/helper.sh"`.
            let neighbours = shell::scripts(&text)
                .into_iter()
                .filter_map(|named| Some(beside.join(named.file_name()?)));
            waiting.extend(self.files_named_in(&text).into_iter().chain(neighbours));
            let name = path.strip_prefix(&self.cwd).unwrap_or(&path);
            code.0.push((name.display().to_string(), text));
        }
        code
    }

    fn files_named_in(&self, text: &str) -> Vec<PathBuf> {
        let path = self.path();
        let mut named = shell::scripts(text);
        for words in shell::simple_commands(text) {
            named.extend(which(&words[0], &path, &self.cwd));
            named.extend(
                words
                    .iter()
                    .map(PathBuf::from)
                    .filter(|word| !is_data(word)),
            );
        }
        named
            .into_iter()
            .map(|named| self.cwd.join(named))
            .filter(|file| file.is_file())
            .collect()
    }
}

fn is_data(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| DATA.iter().any(|data| end.eq_ignore_ascii_case(data)))
}

/// Reads a script. Returns `None` if the file is unreadable or binary.
fn script_text(path: &Path) -> Option<String> {
    path.is_file().then_some(())?;
    let mut file = std::fs::File::open(path).ok()?;
    let mut bytes = Vec::new();
    file.by_ref().take(1024).read_to_end(&mut bytes).ok()?;
    if bytes.contains(&0) {
        return None;
    }
    file.take(MAX_SCRIPT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
