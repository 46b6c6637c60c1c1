//! The repository's own files and the binary's help, for the tests that check one against another.

use super::World;
use std::fs;
use std::path::{Path, PathBuf};

/// Each file below `folder` whose name has this ending, with its text.
pub fn files_ending(folder: &Path, ending: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files_ending(&path, ending));
        } else if path.to_str().unwrap().ends_with(ending) {
            let text = fs::read_to_string(&path).unwrap();
            found.push((path, text));
        }
    }
    found
}

/// Each command, such as `apx run show`, with its `--help`. A command comes before its subcommands.
pub fn all_help(world: &World) -> Vec<(String, String)> {
    let mut all = Vec::new();
    let mut waiting = vec!["apx".to_owned()];
    while let Some(command) = waiting.pop() {
        let help = world.sh(&format!("{command} --help")).stdout;
        let section = help.split("Commands:\n").nth(1).unwrap_or_default();
        let lines = section.split("\n\n").next().unwrap().lines();
        let names = lines
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next());
        let names = names.filter(|name| *name != "help").rev();
        waiting.extend(names.map(|name| format!("{command} {name}")));
        all.push((command, help));
    }
    all
}
