//! Checks the source against the rules in docs/architecture.md.

use crate::support::*;
use regex_lite::Regex;
use std::collections::BTreeSet;

/// A module's path below the crate, such as `["runner", "job"]`.
type ModulePath = Vec<String>;

const PURE: [&str; 4] = ["pipeline", "schedule", "routine", "cluster/protocol"];

struct Module {
    path: ModulePath,
    /// Its source without comments and unit tests.
    code: String,
}

impl Module {
    fn name(&self) -> String {
        self.path.join("/")
    }

    fn is_in(&self, folder: &str) -> bool {
        format!("{}/", self.name()).starts_with(&format!("{folder}/"))
    }

    /// Every path of this crate that it names, in a `use` or in its code.
    fn references(&self) -> Vec<ModulePath> {
        let statement = Regex::new(r"\buse ((?:crate|super)::[^;]+);").unwrap();
        let inline = Regex::new(r"\b(?:crate|super)(?:::\w+)+").unwrap();
        let mut written: Vec<String> = inline
            .find_iter(&self.code)
            .map(|path| path.as_str().into())
            .collect();
        for found in statement.captures_iter(&self.code) {
            written.extend(expand(&found[1].replace([' ', '\n'], "")));
        }
        written.iter().map(|path| self.resolve(path)).collect()
    }

    fn resolve(&self, written: &str) -> ModulePath {
        let mut path = self.path.clone();
        for segment in written.split("::") {
            match segment {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                name => path.push(name.into()),
            }
        }
        path
    }
}

/// Turns `a::{b,c::{d}}` into `a::b` and `a::c::d`.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.split_once('{') else {
        return vec![tree.into()];
    };
    let mut depth = 0;
    let branches = rest[..rest.len() - 1].split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    branches
        .flat_map(expand)
        .map(|branch| format!("{prefix}{branch}"))
        .collect()
}

fn modules() -> Vec<Module> {
    let root = repository("src");
    let mut modules = Vec::new();
    for (file, source) in files_ending(&root, ".rs") {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let mut path: ModulePath = relative
            .iter()
            .map(|part| part.to_str().unwrap().into())
            .collect();
        path.retain(|part| part != "mod");
        let is_test_code = path
            .iter()
            .any(|part| part == "tests" || part == "simulation");
        let lines = source
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        let code: Vec<&str> = lines
            .filter(|line| !line.trim().starts_with("//"))
            .collect();
        if !is_test_code {
            modules.push(Module {
                path,
                code: code.join("\n"),
            });
        }
    }
    assert!(modules.len() > 300);
    modules
}

/// Fails if a module that `applies` to has one of these patterns in its code.
#[track_caller]
fn assert_absent(pattern: &str, applies: impl Fn(&Module) -> bool) {
    let pattern = Regex::new(pattern).unwrap();
    for module in modules().iter().filter(|module| applies(module)) {
        if let Some(found) = pattern.find(&module.code) {
            panic!("src/{} has `{}`", module.name(), found.as_str());
        }
    }
}

#[test]
fn imports_point_down_the_table_of_modules() {
    let page = std::fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let table = page
        .split("| Modules |")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    let layers: Vec<&str> = table
        .lines()
        .filter_map(|row| row.split('|').nth(1))
        .collect();
    let layer = |module: &str| {
        let found = layers
            .iter()
            .position(|names| names.contains(&format!("`{module}`")));
        found.unwrap_or_else(|| panic!("docs/architecture.md does not list `{module}`"))
    };
    for module in modules()
        .iter()
        .filter(|module| !["lib", "main"].contains(&&*module.name()))
    {
        for used in module.references().iter().filter(|used| !used.is_empty()) {
            assert!(
                layer(&used[0]) >= layer(&module.path[0]),
                "src/{} imports {}",
                module.name(),
                used.join("::")
            );
        }
    }
}

/// A folder's files may use their parent, and it may use them. Only siblings must form no circle.
#[test]
fn no_modules_in_one_folder_import_each_other_in_a_circle() {
    let modules = modules();
    let exists = |path: &[String]| modules.iter().any(|module| module.path == path);
    let mut imports = BTreeSet::new();
    for module in &modules {
        for used in module.references() {
            let shared = module
                .path
                .iter()
                .zip(&used)
                .take_while(|(a, b)| a == b)
                .count();
            if let (Some(from), Some(to)) = (module.path.get(..=shared), used.get(..=shared))
                && exists(to)
            {
                imports.insert((from.join("/"), to.join("/")));
            }
        }
    }
    // An import of a module that imports nothing, or by one that nothing imports, is in no circle.
    while !imports.is_empty() {
        let before = imports.clone();
        imports.retain(|(from, to)| {
            before.iter().any(|other| other.0 == *to) && before.iter().any(|other| other.1 == *from)
        });
        assert_ne!(imports, before, "these imports form a circle");
    }
}

/// Clippy keeps the standard library's I/O out of them, by the lists in clippy.toml.
#[test]
fn the_pure_modules_use_nothing_that_does_io() {
    let is_pure = |module: &Module| PURE.iter().any(|folder| module.is_in(folder));
    assert_absent(
        r"\b(tokio|rustix|tracing|temporalio\w*)::|reqwest::Client",
        is_pure,
    );
    for module in modules().iter().filter(|module| is_pure(module)) {
        for used in module.references().iter().filter(|used| !used.is_empty()) {
            let name = used.join("/");
            let is_allowed = PURE
                .iter()
                .chain(&["text", "error"])
                .any(|folder| name.starts_with(folder));
            assert!(is_allowed, "src/{} imports {name}", module.name());
        }
        if PURE.contains(&&*module.name()) {
            contains(&module.code, "clippy::disallowed_methods");
        }
    }
}

#[test]
fn only_the_store_has_sql() {
    assert_absent("rusqlite", |module| !module.is_in("store"));
}

#[test]
fn the_front_ends_and_the_views_write_nothing() {
    let writes = [
        r"\bTx\b",
        r"\.write(_with_retry)?\((move )?\|",
        r"fs::(write|copy|rename|remove_|create_dir|set_permissions)",
        r"File::(create|options)|OpenOptions",
        r"write_atomic|private_dir|secrets::store|memory::add",
    ];
    let folders = ["cli", "board", "report", "import", "sessions"];
    assert_absent(&writes.join("|"), |module| {
        folders.iter().any(|folder| module.is_in(folder))
    });
}

#[test]
fn the_planner_knows_no_older_format() {
    assert_absent(r"(?i)legacy|format_?[12]", |module| {
        PURE.iter().any(|folder| module.is_in(folder))
    });
}
