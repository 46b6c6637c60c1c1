//! The folders that apx knows by name. A folder that only had manual runs is known but not registered.

use super::{Db, Store, Subject};
use crate::error::{At, Result, invalid};
use crate::settings::home::Home;
use crate::settings::project::{PERSONAL, Project, host_name};
use crate::settings::routine_files::Loaded;
use crate::text::mask::Mask;
use rusqlite::params;
use std::path::{Path, PathBuf};

pub struct Known {
    pub name: String,
    pub path: PathBuf,
    pub registered: bool,
}

impl Db {
    pub fn projects(&self) -> Result<Vec<Known>> {
        self.all(
            "SELECT name, path, registered FROM projects ORDER BY name",
            [],
            |row| {
                Ok(Known {
                    name: row.get(0)?,
                    path: row.get::<_, String>(1)?.into(),
                    registered: row.get(2)?,
                })
            },
        )
    }

    pub fn save_project(&self, name: &str, path: &Path, registered: bool) -> Result<()> {
        self.execute(
            "INSERT OR REPLACE INTO projects VALUES (?, ?, ?)",
            params![name, path.to_string_lossy(), registered],
        )?;
        self.new_generation()
    }
}

impl Project {
    pub fn known(home: &Home, db: &Db) -> Result<Vec<Self>> {
        let stored = db.projects()?.into_iter();
        let stored = stored.map(|row| Self {
            name: row.name,
            root: row.path.clone(),
            base: row.path,
            registered: row.registered,
        });
        Ok(std::iter::once(Self::personal(home)?)
            .chain(stored)
            .collect())
    }

    pub fn registered(home: &Home, db: &Db) -> Result<Vec<Self>> {
        Ok(Self::known(home, db)?
            .into_iter()
            .filter(|project| project.registered)
            .collect())
    }

    pub fn named(home: &Home, db: &Db, name: &str) -> Result<Self> {
        let mut known = Self::known(home, db)?;
        let Some(found) = known.iter().position(|project| project.name == name) else {
            let names: Vec<&str> = known.iter().map(|project| project.name.as_str()).collect();
            return Err(invalid!(
                "`{name}` is neither a folder nor a project; {}",
                crate::text::suggest(name, &names)
            ));
        };
        Ok(known.swap_remove(found))
    }

    /// `--project`, else the nearest folder upward that looks like a project, else the personal one.
    pub async fn select(home: &Home, store: &Store, choice: Option<&str>) -> Result<Self> {
        if let Some(choice) = choice {
            return match Self::named(home, store.read(), choice) {
                Err(_) if Path::new(choice).is_dir() => {
                    Self::at(home, store, Path::new(choice), None).await
                }
                named => named,
            };
        }
        let here = std::env::current_dir().at("find", ".")?;
        match Self::around(&here) {
            Some(folder) => Self::at(home, store, folder, None).await,
            None => Self::personal(home),
        }
    }

    /// The project in `folder`. Seen for the first time, it gets `name`, or else the folder's name if that is free.
    pub async fn at(home: &Home, store: &Store, folder: &Path, name: Option<&str>) -> Result<Self> {
        let root = folder.canonicalize().at("open", folder)?;
        if !root.is_dir() || root.to_str().is_none() {
            return Err(invalid!(
                "{} cannot be a project; give a folder whose path is UTF-8",
                root.display()
            ));
        }
        if home
            .config
            .canonicalize()
            .is_ok_and(|config| config == root)
        {
            return Self::personal(home);
        }
        if let Some(known) = Self::known(home, store.read())?
            .into_iter()
            .find(|project| project.base == root)
        {
            return match name {
                Some(name) if name != known.name => Err(invalid!(
                    "{} already has its history under the name `{}`; leave out --name",
                    root.display(),
                    known.name
                )),
                _ => Ok(known),
            };
        }
        let (home, wanted) = (home.clone(), name.map(str::to_owned));
        store
            .write(move |db| Self::named(&home, db, &introduce(db, &root, wanted)?))
            .await
    }

    pub async fn register(mut self, store: &Store) -> Result<Self> {
        if !self.registered {
            let project = self.clone();
            store
                .write(move |db| db.save_project(&project.name, &project.root, true))
                .await?;
            self.registered = true;
        }
        Ok(self)
    }

    pub fn subject(&self, loaded: &Loaded, mask: &Mask) -> Subject {
        let timing = loaded.routine.timing.clone();
        let here = timing.hosts.is_empty() || timing.runs_on(&host_name());
        Subject {
            project: self.name.clone(),
            name: loaded.name.clone(),
            timing,
            here,
            is_broken: false,
            sealed_source: mask.seal(&loaded.source),
        }
    }
}

fn introduce(db: &Db, root: &Path, wanted: Option<String>) -> Result<String> {
    let known = db.projects()?;
    if let Some(raced) = known.iter().find(|project| project.path == root) {
        return Ok(raced.name.clone());
    }
    let holder = |name: &str| known.iter().find(|project| project.name == name);
    // A name whose folder is gone passes, with its history, to the folder that it has moved to.
    let is_free = |name: &String| {
        name != PERSONAL && holder(name).is_none_or(|project| !project.path.exists())
    };
    let name = match wanted {
        Some(name) => {
            crate::routine::check_name(&name).map_err(|problem| invalid!("{problem}"))?;
            Some(name.clone())
                .filter(is_free)
                .ok_or_else(|| invalid!("another project is named `{name}`; choose another name"))?
        }
        None => {
            let stem = root.file_name().unwrap_or_default().to_string_lossy();
            let stem = Some(stem.trim_start_matches('.'))
                .filter(|stem| crate::routine::check_name(stem).is_ok())
                .unwrap_or("project");
            let mut names = std::iter::once(stem.to_owned())
                .chain((2..).map(|number| format!("{stem}-{number}")));
            names.find(is_free).unwrap_or_default()
        }
    };
    // Trust does not move with a name.
    db.save_project(&name, root, false)?;
    Ok(name)
}
