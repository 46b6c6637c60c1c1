//! The folders that apx knows by name. One that only had manual runs is known but not registered.

use super::Reader;
use super::Tx;
use super::row::Row;
use crate::error::{Result, invalid};
use crate::settings::home::Home;
use crate::settings::project::Project;
use std::path::PathBuf;

fn read(row: &Row) -> rusqlite::Result<Project> {
    let root = PathBuf::from(row.get::<String>("path")?);
    Ok(Project {
        name: row.get("name")?,
        base: root.clone(),
        root,
        registered: row.get("registered")?,
    })
}

impl Reader {
    /// Returns all known projects, with the personal project first.
    pub fn projects(&self, home: &Home) -> Result<Vec<Project>> {
        let mut projects = vec![Project::personal(home)?];
        projects.extend(self.all("SELECT * FROM projects ORDER BY name", [], read)?);
        Ok(projects)
    }

    pub fn registered_projects(&self, home: &Home) -> Result<Vec<Project>> {
        let mut projects = self.projects(home)?;
        projects.retain(|project| project.registered);
        Ok(projects)
    }

    pub fn project(&self, home: &Home, name: &str) -> Result<Project> {
        let mut known = self.projects(home)?;
        let Some(found) = known.iter().position(|project| project.name == name) else {
            let names: Vec<&str> = known.iter().map(|project| project.name.as_str()).collect();
            let suggestion = crate::text::suggest(name, &names);
            return Err(invalid!(
                "`{name}` is neither a folder nor a project; {suggestion}"
            ));
        };
        Ok(known.swap_remove(found))
    }
}

impl Tx {
    /// Replaces any project with the same name or folder.
    pub fn save_project(&self, project: &Project) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO projects (name, path, registered) VALUES (?, ?, ?)";
        self.execute(
            sql,
            (
                &project.name,
                project.root.to_string_lossy(),
                project.registered,
            ),
        )?;
        self.new_generation()
    }
}
