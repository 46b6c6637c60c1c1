//! Lists, finds and loads the files in a `routines/` folder.

mod chains;

use crate::error::{At, Error, Result, invalid};
use crate::routine::{Routine, check_name};
use crate::sys::files;
use crate::text;
pub use chains::Chains;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The folder within `routines/` that has the cases of `routine test`.
pub const CASES_FOLDER: &str = "tests";

#[derive(Clone, Debug)]
pub struct Loaded {
    pub name: String,
    pub path: PathBuf,
    pub source: String,
    pub routine: Routine,
}

/// Returns the routine name for a file name. Returns `None` for any other file, such as an editor's
/// swap, lock or backup file.
pub fn name_of(file: &str) -> Option<&str> {
    let name = file
        .strip_suffix(".yaml")
        .or_else(|| file.strip_suffix(".yml"))?;
    (!name.is_empty() && !name.starts_with(['.', '#', '~'])).then_some(name)
}

pub fn names(folder: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    each_file(folder, |name, _| {
        names.insert(name.to_owned());
    })?;
    Ok(names)
}

/// Maps each routine's name to its file, or to `None` if both a `.yaml` and a `.yml` have the name.
fn listing(folder: &Path) -> Result<BTreeMap<String, Option<PathBuf>>> {
    let mut found = BTreeMap::new();
    each_file(folder, |name, file| {
        found
            .entry(name.to_owned())
            .and_modify(|path| *path = None)
            .or_insert_with(|| Some(file.path()));
    })?;
    Ok(found)
}

fn each_file(folder: &Path, mut visit: impl FnMut(&str, &std::fs::DirEntry)) -> Result<()> {
    let entries = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        entries => entries.at("list", folder)?,
    };
    for entry in entries {
        let entry = entry.at("list", folder)?;
        if let Some(name) = name_of(&entry.file_name().to_string_lossy()) {
            visit(name, &entry);
        }
    }
    Ok(())
}

/// Returns a warning for each file that looks like a routine but is not loaded, because of its
/// extension or because it is in a subfolder.
pub fn passed_over(folder: &Path) -> Vec<String> {
    let mut warnings = Vec::new();
    crate::sys::tree::walk(folder, Path::new(""), &mut |path, _| {
        if path == Path::new(CASES_FOLDER) {
            return false;
        }
        let name = path.to_string_lossy();
        let lower = path.to_string_lossy().to_lowercase();
        if name_of(lower.trim_end_matches(".txt")).is_some()
            && (name_of(&name).is_none() || name.contains('/'))
        {
            warnings.push(format!(
                "{} is not read; a routine stands directly in routines/, and ends in .yaml",
                folder.join(path).display()
            ));
        }
        !name.contains('/')
    });
    warnings
}

pub fn candidates(folder: &Path, name: &str) -> [PathBuf; 2] {
    ["yaml", "yml"].map(|extension| folder.join(format!("{name}.{extension}")))
}

/// Returns the file of a routine's cases, which may not exist.
pub fn cases_file(folder: &Path, name: &str) -> PathBuf {
    let [yaml, yml] = candidates(&folder.join(CASES_FOLDER), name);
    if yml.exists() && !yaml.exists() {
        yml
    } else {
        yaml
    }
}

pub fn exists(folder: &Path, name: &str) -> bool {
    candidates(folder, name)
        .iter()
        .any(|path| path.symlink_metadata().is_ok())
}

/// Guesses the `after` triggers of an invalid file from its raw text, so that the routine is not
/// silently skipped when a leader finishes.
pub fn leaders_in_text(folder: &Path, name: &str) -> Vec<String> {
    let leader = |rest: &str| {
        let rest = rest.trim_start_matches([' ', '"', '\'']);
        rest.split([' ', '"', '\'', ',', '}', ']', '\r', '\n'])
            .next()
            .map(str::to_owned)
    };
    let texts = candidates(folder, name)
        .into_iter()
        .filter_map(|path| files::read_text(&path).ok());
    let lines: Vec<String> = texts.collect();
    let code = lines
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| !line.trim_start().starts_with('#'));
    code.flat_map(|line| line.split("after:").skip(1))
        .filter_map(leader)
        .collect()
}

pub fn find(folder: &Path, name: &str) -> Result<Option<PathBuf>> {
    check_name(name).map_err(|problem| invalid!("{problem}"))?;
    let mut present = candidates(folder, name)
        .into_iter()
        .filter(|path| path.symlink_metadata().is_ok());
    match (present.next(), present.next()) {
        (Some(path), Some(_)) => Err(invalid!(
            "{}: {name}.yml stands beside it, with the same name; keep one",
            path.display()
        )),
        (path, _) => Ok(path),
    }
}

pub fn require(folder: &Path, name: &str) -> Result<PathBuf> {
    find(folder, name)?.ok_or_else(|| {
        let names = names(folder).unwrap_or_default();
        let hint = match text::nearest(name, names.iter().map(String::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "see `apx routine list`, or choose a project with --project".into(),
        };
        invalid!("no routine `{name}` in {}; {hint}", folder.display())
    })
}

pub fn load(folder: &Path, name: &str) -> Result<Loaded> {
    load_file(&require(folder, name)?)
}

/// Reloads a file that was already found valid, without checking its `after` chain for cycles.
pub fn load_again(folder: &Path, name: &str) -> Result<Loaded> {
    let path = require(folder, name)?;
    let source = files::read_text(&path)?;
    Ok(Loaded {
        name: name.into(),
        routine: Routine::parse(&source).map_err(|problem| problem.in_file(&path))?,
        path,
        source,
    })
}

pub fn load_file(path: &Path) -> Result<Loaded> {
    load_among(path, &Chains::default())
}

/// Loads one of many files in a folder. They share `chains`, so that each chain is followed once.
pub fn load_among(path: &Path, chains: &Chains) -> Result<Loaded> {
    let name = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    check_name(&name).map_err(|problem| invalid!("{}: {problem}", path.display()))?;
    parse(name, path, files::read_text(path)?, chains)
}

/// Returns all the errors of a file that does not load. `first` is the one that loading gave.
pub fn all_errors(path: &Path, first: Error) -> Vec<Error> {
    let problems = files::read_text(path).map(|source| crate::routine::all_problems(&source));
    match problems {
        Ok(problems) if !problems.is_empty() => problems
            .into_iter()
            .map(|problem| problem.in_file(path))
            .collect(),
        _ => vec![first],
    }
}

pub fn from_source(name: String, path: &Path, source: String) -> Result<Loaded> {
    parse(name, path, source, &Chains::default())
}

fn parse(name: String, path: &Path, source: String, chains: &Chains) -> Result<Loaded> {
    let routine = Routine::parse(&source).map_err(|problem| problem.in_file(path))?;
    let folder = path.parent().unwrap_or(Path::new("."));
    if let Some(cycle) = chains.cycle(folder, &name, &routine) {
        let line = source
            .lines()
            .position(|line| line.contains("after:"))
            .unwrap_or(0)
            + 1;
        return Err(Error::Cycle {
            path: path.to_owned(),
            line,
            names: cycle,
        });
    }
    Ok(Loaded {
        name,
        path: path.to_owned(),
        source,
        routine,
    })
}

/// Loads every routine, in name order, and keeps only what `digest` returns for each, so that a
/// large project is never in memory at once. A large project is read on several threads.
pub fn load_all<T: Send>(
    folder: &Path,
    digest: impl Fn(&str, Result<Loaded>) -> T + Sync,
) -> Result<Vec<T>> {
    let listed = Vec::from_iter(listing(folder)?);
    let chains = Chains::default();
    let work = |share: &[(String, Option<PathBuf>)]| {
        let one = |(name, path): &(String, Option<PathBuf>)| {
            digest(
                name,
                path.as_deref()
                    .map_or_else(|| load(folder, name), |path| load_among(path, &chains)),
            )
        };
        share.iter().map(one).collect::<Vec<T>>()
    };
    if listed.len() < 200 {
        return Ok(work(&listed));
    }
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
    std::thread::scope(|scope| {
        let shares: Vec<_> = listed
            .chunks(listed.len().div_ceil(threads))
            .map(|share| scope.spawn(|| work(share)))
            .collect();
        let shares = shares.into_iter().map(|share| {
            share
                .join()
                .map_err(|_| crate::error::failed!("cannot read {}", folder.display()))
        });
        Ok(shares
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect())
    })
}
