//! The folders that apx knows by name. A folder that only had manual runs is known but not registered.

use super::Db;
use crate::error::Result;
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
