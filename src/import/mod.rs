//! Importers, which turn another scheduler's files into a [`Plan`]. Applying a plan never changes
//! the source and never replaces a file.

pub mod crontab;
pub mod node;
mod node_routine;

use crate::error::Result;
use crate::routine::{Routine, write};
use crate::settings::home::Home;
use crate::settings::secrets::Secrets;
use crate::text::mask::Mask;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Plan {
    pub items: Vec<Item>,
    pub secrets: Vec<(String, String)>,
    /// Folders to register.
    pub projects: Vec<PathBuf>,
    pub notes: Vec<String>,
}

/// A file to write, or something that cannot be imported.
pub struct Item {
    pub name: String,
    pub is_routine: bool,
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub mode: u32,
    /// The routine's project folder, and the routine's notes from its earlier runs.
    pub memory: Option<(PathBuf, String)>,
    pub fate: Fate,
    pub notes: Vec<String>,
}

#[derive(PartialEq)]
pub enum Fate {
    New,
    /// An earlier import already wrote the file.
    Present,
    Left(String),
}

impl Item {
    fn file(path: PathBuf, bytes: Vec<u8>, mode: u32) -> Self {
        Self {
            name: path.display().to_string(),
            is_routine: false,
            path,
            bytes,
            mode,
            memory: None,
            fate: Fate::New,
            notes: Vec::new(),
        }
    }

    fn left(name: &str, why: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            is_routine: true,
            fate: Fate::Left(why.into()),
            ..Self::file(PathBuf::new(), Vec::new(), 0)
        }
    }

    /// Makes the item for a routine. It is parsed like any other, and left out if it is invalid.
    fn routine(name: &str, folder: &Path, routine: Value) -> Self {
        let source = write::to_source(routine);
        match crate::routine::check_name(name)
            .and_then(|()| Routine::parse(&source).map_err(|problem| problem.message))
        {
            Ok(_) => Self {
                name: name.into(),
                is_routine: true,
                ..Self::file(
                    folder.join(format!("{name}.yaml")),
                    source.into_bytes(),
                    0o644,
                )
            },
            Err(problem) => Self::left(name, problem),
        }
    }
}

/// Whether two files are equal apart from `enabled: false`, which depends on `--enable`.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    let [a, b] = [a, b].map(|bytes| String::from_utf8_lossy(bytes).replace("\nenabled: false", ""));
    a == b
}

impl Plan {
    /// Marks the files that already exist, and drops the secrets that are already stored, so that
    /// applying the plan replaces nothing.
    pub fn survey(&mut self, home: &Home) -> Result<()> {
        let mut planned = std::collections::HashSet::new();
        for item in self.items.iter_mut().filter(|item| item.fate == Fate::New) {
            let taken = item.path.symlink_metadata().is_ok()
                || (item.is_routine && item.path.with_extension("yml").exists());
            if std::fs::read(&item.path).is_ok_and(|bytes| is_same(&bytes, &item.bytes)) {
                item.fate = Fate::Present;
            } else if taken || !planned.insert(item.path.clone()) {
                item.fate = Fate::Left(format!(
                    "{} exists and was left as it is",
                    item.path.display()
                ));
                if item.path == home.config_file() {
                    item.notes.push(format!(
                        "add these settings by hand:\n{}",
                        String::from_utf8_lossy(&item.bytes).trim_end()
                    ));
                }
            }
        }
        let stored = Secrets::load(&home.secrets_file())?;
        for (name, _) in self
            .secrets
            .iter()
            .filter(|(name, value)| stored.stored().get(name).is_some_and(|old| old != value))
        {
            self.notes.push(format!(
                "{name} is already in secrets.env with another value, which was kept"
            ));
        }
        self.secrets
            .retain(|(name, _)| !stored.stored().contains_key(name));
        Ok(())
    }

    pub fn json(&self, mask: &Mask) -> Value {
        let masked =
            |lines: &[String]| lines.iter().map(|line| mask.text(line)).collect::<Vec<_>>();
        let item = |item: &Item| {
            let (status, reason) = match &item.fate {
                Fate::New => ("imported", None),
                Fate::Present => ("present", None),
                Fate::Left(why) => ("left", Some(mask.text(why))),
            };
            let source = (item.is_routine && reason.is_none())
                .then(|| mask.text(&String::from_utf8_lossy(&item.bytes)));
            let path = item.path.to_str().filter(|path| !path.is_empty());
            json!({
                "name": item.name,
                "status": status,
                "path": path,
                "reason": reason,
                "notes": masked(&item.notes),
                "source": source,
            })
        };
        let of_kind = |is_routine| {
            self.items
                .iter()
                .filter(|item| item.is_routine == is_routine)
                .map(item)
                .collect::<Vec<_>>()
        };
        let secrets: Vec<_> = self.secrets.iter().map(|(name, _)| name).collect();
        json!({
            "routines": of_kind(true),
            "files": of_kind(false),
            "secrets": secrets,
            "projects": self.projects,
            "notes": masked(&self.notes),
        })
    }
}
