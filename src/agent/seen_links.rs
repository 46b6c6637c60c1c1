//! The addresses that a run's models were given, for `check_links`. The record keeps only the start
//! of a tool's result, so they are noted here as they come.

use crate::error::{At, Result};
use crate::text::links;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

/// In a run's folder, with one address a line.
pub const FILE: &str = "links";

pub struct SeenLinks(PathBuf);

impl SeenLinks {
    pub fn of_run(folder: &Path) -> Self {
        Self(folder.join(FILE))
    }

    pub fn note(&self, addresses: &BTreeSet<String>) -> Result<()> {
        let lines: String = addresses
            .iter()
            .flat_map(|address| [address, "\n"])
            .collect();
        let file = std::fs::File::options()
            .append(true)
            .create(true)
            .open(&self.0);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .at("write", &self.0)
    }

    /// The draft's addresses that no source had.
    pub fn unknown_in(&self, draft: &str) -> Result<BTreeSet<String>> {
        let seen = match std::fs::read_to_string(&self.0) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
            read => read.at("read", &self.0)?,
        };
        let seen: BTreeSet<&str> = seen.lines().collect();
        let is_unknown = |address: &String| !seen.contains(&*links::comparable(address));
        Ok(links::in_draft(draft)
            .into_iter()
            .filter(is_unknown)
            .collect())
    }
}
