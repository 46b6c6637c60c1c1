//! The addresses that a run's models were given, for `check_links`. The record keeps only the start
//! of a tool's result, so they are noted here as they come.

use crate::error::{At, Result};
use crate::text::links;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// In a run's folder, with one address a line.
pub const FILE: &str = "links";

pub struct SeenLinks {
    file: PathBuf,
    /// The addresses that the agent has given to its tools, which may simply give them back.
    typed: RefCell<BTreeSet<String>>,
}

impl SeenLinks {
    pub fn of_run(folder: &Path) -> Self {
        Self {
            file: folder.join(FILE),
            typed: RefCell::default(),
        }
    }

    pub fn note_arguments(&self, arguments: &str) {
        self.typed.borrow_mut().extend(links::in_source(arguments));
    }

    pub fn note_result(&self, result: &str) -> Result<()> {
        self.note(&(&links::in_source(result) - &*self.typed.borrow()))
    }

    pub fn note(&self, addresses: &BTreeSet<String>) -> Result<()> {
        let lines: String = addresses
            .iter()
            .flat_map(|address| [address, "\n"])
            .collect();
        crate::sys::files::append(&self.file, &lines)
    }

    /// The draft's addresses that no source had.
    pub fn unknown_in(&self, draft: &str) -> Result<BTreeSet<String>> {
        let seen = match std::fs::read_to_string(&self.file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
            read => read.at("read", &self.file)?,
        };
        let seen: BTreeSet<&str> = seen.lines().collect();
        let is_unknown = |address: &String| !seen.contains(&*links::comparable(address));
        Ok(links::in_draft(draft)
            .into_iter()
            .filter(is_unknown)
            .collect())
    }
}
