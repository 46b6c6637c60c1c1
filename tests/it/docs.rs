//! The docs, held against the product; and the code, held against its architecture page.

use crate::support::*;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn files(folder: &Path, ending: &str) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| {
        if path.is_dir() {
            files(&path, ending)
        } else {
            Vec::from_iter(
                path.to_str()
                    .unwrap()
                    .ends_with(ending)
                    .then(|| (path.clone(), fs::read_to_string(&path).unwrap())),
            )
        }
    };
    fs::read_dir(folder)
        .unwrap()
        .flat_map(|entry| read(entry.unwrap().path()))
        .collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let changelog = (
        repository("CHANGELOG.md"),
        fs::read_to_string(repository("CHANGELOG.md")).unwrap(),
    );
    let readme = (
        repository("README.md"),
        fs::read_to_string(repository("README.md")).unwrap(),
    );
    [
        files(&repository("docs"), ".md"),
        files(&repository("examples"), "README.md"),
        vec![readme, changelog],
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
        files(&repository("examples"), ".yaml"),
        files(&repository("routines"), ".yaml"),
    ]
    .concat();
    assert!(all.len() > 12);
    for (path, yaml) in all {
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

#[test]
fn every_command_flag_key_and_variable_is_documented() {
    let (world, text) = (
        World::new(),
        pages()
            .into_iter()
            .map(|(_, page)| page)
            .collect::<String>(),
    );
    let (mut wanted, mut commands) = (BTreeSet::new(), vec!["apx".to_owned()]);
    while let Some(command) = commands.pop() {
        let help = world.sh(&format!("{command} --help")).stdout;
        let section = |title: &str| {
            help.split(title)
                .nth(1)
                .unwrap_or_default()
                .split("\n\n")
                .next()
                .unwrap()
                .lines()
        };
        let names = section("Commands:\n")
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next());
        commands.extend(
            names
                .filter(|name| *name != "help")
                .map(|name| format!("{command} {name}")),
        );
        wanted.extend(
            words(&help)
                .into_iter()
                .filter(|word| word.starts_with("--") && *word != "--version")
                .map(str::to_owned),
        );
        contains(&text, &command);
    }
    let schema = world.json("schema");
    for place in [
        "",
        "/properties/spec",
        "/properties/budget",
        "/properties/approval",
        "/definitions/command",
        "/definitions/tool",
        "/definitions/trigger",
    ] {
        wanted.extend(
            schema.pointer(place).unwrap()["properties"]
                .as_object()
                .unwrap()
                .keys()
                .cloned(),
        );
    }
    for unknown in [
        "zzzz: 1",
        "telegram: {zzzz: 1}",
        "providers: {a: {zzzz: 1}}",
    ] {
        let refusal = world.config(unknown).apx("routine list").stderr;
        wanted.extend(
            refusal
                .trim()
                .split_once("use one of: ")
                .unwrap()
                .1
                .split(", ")
                .map(str::to_owned),
        );
    }
    for (_, source) in files(&repository("src"), ".rs") {
        let quoted = source.split('"').filter(|part| {
            part.starts_with("APX_") && !part.ends_with('_') && words(part).len() == 1
        });
        wanted.extend(
            quoted
                .filter(|name| !name.starts_with("APX_INTERNAL") && !name.starts_with("APX_TEST"))
                .map(str::to_owned),
        );
    }
    let known = words(&text);
    assert_eq!(
        wanted
            .iter()
            .filter(|word| !known.contains(word.as_str()))
            .collect::<Vec<_>>(),
        [""; 0]
    );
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
fn imports_point_one_way() {
    let page = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let layers: Vec<&str> = page
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split('|').nth(1).unwrap())
        .collect();
    let mut imports = std::collections::HashSet::new();
    let layer = |module: &str| {
        layers
            .iter()
            .position(|names| names.contains(&format!("`{module}`")))
            .unwrap_or(layers.len())
    };
    for (path, source) in files(&repository("src"), ".rs") {
        let module = path
            .strip_prefix(repository("src"))
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        for rest in source.split("crate::").skip(1) {
            let named = if rest.starts_with('{') {
                rest.split('}').next()
            } else {
                rest.split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
            };
            assert!(
                words(named.unwrap())
                    .iter()
                    .all(|used| layer(used) >= layer(module)),
                "{} imports {named:?}",
                path.display()
            );
            for used in words(named.unwrap())
                .into_iter()
                .filter(|used| *used != module)
            {
                imports.insert((module.to_owned(), used.to_string()));
            }
        }
        assert!(
            module == "store" || !source.contains("rusqlite"),
            "{}",
            path.display()
        );
        let is_pure = ["pipeline", "schedule", "routine"].contains(&module);
        assert!(
            !is_pure
                || ["tokio", "std::fs", "crate::sys"]
                    .iter()
                    .all(|name| !source.contains(name)),
            "{}",
            path.display()
        );
    }
    // Modules that import nothing are taken away in turn, and only a circle leaves any.
    while !imports.is_empty() {
        let before = imports.clone();
        imports.retain(|(_, used)| before.iter().any(|(importer, _)| importer == used));
        assert_ne!(imports, before, "these imports hold a circle");
    }
}
