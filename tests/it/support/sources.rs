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
        // The top page has its commands in groups, and the others have one list.
        let sections = help.split("\n\nOptions:").next().unwrap().split("\n\n");
        let lists = sections.filter(|section| command == "apx" || section.starts_with("Commands:"));
        let lines = lists
            .flat_map(str::lines)
            .filter(|line| line.starts_with("  "));
        let names = lines
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next());
        let names = Vec::from_iter(names.filter(|name| *name != "help"));
        waiting.extend(names.iter().rev().map(|name| format!("{command} {name}")));
        all.push((command, help));
    }
    all
}
