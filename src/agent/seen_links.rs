//! Collects the URLs that a run's models have seen, for `check_links`. The store keeps only the
//! start of a tool's result, so URLs are collected as results arrive.

use crate::error::{At, Result};
use crate::text::links;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The file in a run's folder that lists the URLs, one per line.
pub const FILE: &str = "links";

pub struct SeenLinks {
    file: PathBuf,
    /// The URLs that the agent passed to its tools. They do not count in a result, since a tool may
    /// just echo them.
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

    /// Returns the URLs in `draft` that appeared in no source.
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
