//! The docs, checked against the product.

use crate::support::*;
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

fn pages() -> Vec<(PathBuf, String)> {
    let changelog = (
        repository("CHANGELOG.md"),
        fs::read_to_string(repository("CHANGELOG.md")).unwrap(),
    );
    let guide = (
        repository("CONTRIBUTING.md"),
        fs::read_to_string(repository("CONTRIBUTING.md")).unwrap(),
    );
    let readme = (
        repository("README.md"),
        fs::read_to_string(repository("README.md")).unwrap(),
    );
    [
        files_ending(&repository("docs"), ".md"),
        files_ending(&repository("examples"), "README.md"),
        vec![readme, changelog, guide],
    ]
    .concat()
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-')
        .collect()
}

#[test]
fn every_yaml_block_loads_and_every_routine_fits_the_schema() {
    let world = World::new();
    let schema = jsonschema::validator_for(&world.json("schema")).unwrap();
    let blocks = |(path, page): (PathBuf, String)| {
        page.split("```yaml\n")
            .skip(1)
            .map(|rest| (path.clone(), rest.split("```").next().unwrap().to_owned()))
            .collect::<Vec<_>>()
    };
    let all = [
        pages().into_iter().flat_map(blocks).collect(),
        files_ending(&repository("examples"), ".yaml"),
        files_ending(&repository("routines"), ".yaml"),
    ]
    .concat();
    assert!(all.len() > 12);
    for (path, yaml) in all {
        // The tests of the guide and of the examples run the cases.
        if yaml.starts_with("# routines/tests/") || path.parent().unwrap().ends_with("tests") {
            continue;
        }
        if yaml.starts_with("# config.yaml") {
            World::new().config(&yaml).apx("routine list").code(0);
        } else {
            let routine = world
                .file("routines/job.yaml", &yaml)
                .apx("routine get job --json")
                .code(0)
                .json();
            schema
                .validate(&routine["definition"])
                .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        }
    }
}

/// The pages that tell users how things work today.
fn manual() -> Vec<String> {
    let is_for_developers = |path: &PathBuf| {
        [
            "architecture.md",
            "extending.md",
            "testing.md",
            "performance.md",
        ]
        .iter()
        .any(|name| path.ends_with(name))
    };
    let pages = files_ending(&repository("docs"), ".md").into_iter();
    pages
        .filter(|(path, _)| !is_for_developers(path))
        .map(|(_, page)| page)
        .collect()
}

/// The words that a page sets as code. A word in its prose documents nothing.
fn code_words(page: &str) -> BTreeSet<&str> {
    let in_backticks = page.split('`').skip(1).step_by(2);
    let indented = page.lines().filter(|line| line.starts_with("    "));
    in_backticks.chain(indented).flat_map(words).collect()
}

#[test]
fn every_flag_is_on_a_page_that_names_its_command() {
    let manual = manual();
    let mut missing = Vec::new();
    for (command, help) in all_help(&World::new()) {
        let pages: Vec<&String> = manual
            .iter()
            .filter(|page| page.contains(&command))
            .collect();
        if pages.is_empty() {
            missing.push(command.clone());
        }
        let known: BTreeSet<&str> = pages.iter().flat_map(|page| code_words(page)).collect();
        let options = help
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with('-'));
        for flag in
            options.filter_map(|line| line.split([' ', ',']).find(|word| word.starts_with("--")))
        {
            if !["--help", "--version", "--json", "--project"].contains(&flag)
                && !known.contains(flag)
            {
                missing.push(format!("{command} {flag}"));
            }
        }
    }
    assert_eq!(missing, [""; 0], "these are not in docs/");
}

/// A table is a `const` list of `Key`s anywhere in the source. One page must have all of a small
/// table's keys, so that a common word such as `run` does not count for another table.
#[test]
fn every_key_is_on_a_page_with_the_other_keys_of_its_table() {
    /// Larger tables are spread over the pages of their topics.
    const SMALL: usize = 7;
    let manual = manual();
    let pages: Vec<BTreeSet<&str>> = manual.iter().map(|page| code_words(page)).collect();
    let mut missing = Vec::new();
    let mut count = 0;
    for (path, source) in files_ending(&repository("src"), ".rs") {
        for constant in source.split("const ").skip(1) {
            let definition = constant.split(";\n").next().unwrap();
            let keys: Vec<&str> = definition
                .split("Key::new(")
                .skip(1)
                .filter_map(|rest| rest.split('"').nth(1))
                .collect();
            count += keys.len();
            for group in keys.chunks(if keys.len() > SMALL { 1 } else { SMALL }) {
                if !pages
                    .iter()
                    .any(|page| group.iter().all(|key| page.contains(key)))
                {
                    missing.push(format!("{group:?} in {}", path.display()));
                }
            }
        }
    }
    assert!(count > 150, "only {count} keys were found");
    assert_eq!(missing, [""; 0], "no page in docs/ has these");
}

#[test]
fn every_variable_is_documented() {
    let manual = manual();
    let known: BTreeSet<&str> = manual.iter().flat_map(|page| code_words(page)).collect();
    let is_public = |text: &&str| {
        text.starts_with("APX_")
            && !text.ends_with('_')
            && words(text).len() == 1
            && !text.starts_with("APX_INTERNAL")
            && !text.starts_with("APX_TEST")
    };
    let sources = files_ending(&repository("src"), ".rs");
    let quoted = sources.iter().flat_map(|(_, source)| source.split('"'));
    let missing: BTreeSet<&str> = quoted
        .filter(is_public)
        .filter(|name| !known.contains(name))
        .collect();
    assert!(missing.is_empty(), "these are not in docs/: {missing:?}");
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    for (path, page) in pages() {
        for link in page
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = fs::read(if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            })
            .unwrap_or_else(|_| panic!("{link} in {}", path.display()));
            let is_anchor = |line: &str| {
                line.starts_with('#')
                    && line
                        .trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace(' ', "-")
                        .replace(['\'', '.'], "")
                        == anchor
            };
            assert!(
                anchor.is_empty() || String::from_utf8_lossy(&target).lines().any(is_anchor),
                "{link} in {}",
                path.display()
            );
        }
    }
}

#[test]
fn every_page_begins_with_an_example() {
    for (path, page) in files_ending(&repository("docs"), ".md") {
        let after_the_title = page.split_once("# ").unwrap().1;
        let before = after_the_title.split("```").next().unwrap();
        assert!(
            before.split_whitespace().count() < 45 && !before.contains("\n## "),
            "{}",
            path.display()
        );
    }
}
