//! The files that a trigger's globs name, as they are now.

use crate::error::{Result, failed};
use crate::settings::home;
use crate::sys::files::Stamp;
use crate::text::{self, glob, time};
use globset::GlobMatcher;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const MAX_VISITED: usize = 50_000;
/// The suffixes that browsers and other downloaders give a file until it is complete.
const PARTIAL: &[&str] = &[
    ".part",
    ".partial",
    ".crdownload",
    ".download",
    ".opdownload",
    ".filepart",
];

pub type Files = BTreeMap<String, Mark>;

/// Enough of a file's metadata to notice that its content has changed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    inode: u64,
    len: u64,
    /// The inode's change time, in nanoseconds. A `chmod` moves it too.
    changed: i64,
    /// The modification time, in nanoseconds. Store format 1 did not keep it.
    modified: Option<i64>,
}

impl Mark {
    fn of(metadata: &Metadata) -> Self {
        let Stamp {
            inode,
            len,
            changed,
        } = metadata.into();
        let modified = metadata
            .mtime()
            .saturating_mul(1_000_000_000)
            .saturating_add(metadata.mtime_nsec());
        Self {
            inode,
            len,
            changed,
            modified: Some(modified),
        }
    }

    pub fn is_same_content(&self, now: &Self) -> bool {
        // A mark from format 1 has no modification time. The file then counts as unwritten if it
        // was last modified no later than the mark's change time.
        let is_unwritten = self
            .modified
            .map_or(now.modified <= Some(self.changed), |_| {
                self.modified == now.modified
            });
        (self.inode, self.len) == (now.inode, now.len)
            && (self.changed == now.changed || is_unwritten)
    }

    pub fn changed_at(&self) -> Timestamp {
        time::from_millis(self.changed / 1_000_000)
    }
}

/// One of a trigger's globs.
pub struct Pattern {
    matcher: GlobMatcher,
    /// The part before any wildcard.
    pub start: PathBuf,
    /// The glob has no wildcard, so it names one file, or a folder and everything in it.
    is_plain: bool,
    /// The most components that a matching path can have.
    depth: usize,
    wants_partial: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let text = match (text.strip_prefix("~/"), home::user_home()) {
            (Some(rest), Ok(home)) => format!("{}/{rest}", home.display()),
            _ => text.to_owned(),
        };
        let matcher = glob::compile(&text).map_err(|problem| failed!("{problem}"))?;
        let start = glob::fixed_part(&text);
        let is_plain = matcher.is_match(&start) && !text.contains('*');
        let depth = if is_plain || text.contains("**") {
            usize::MAX
        } else {
            Path::new(&text).components().count()
        };
        Ok(Self {
            matcher,
            start,
            is_plain,
            depth,
            wants_partial: is_partial(&text),
        })
    }

    pub fn covers(&self, path: &Path) -> bool {
        if self.is_plain {
            path.starts_with(&self.start)
        } else {
            self.matcher.is_match(path)
        }
    }

    pub fn goes_deep(&self) -> bool {
        self.depth > self.start.components().count() + 1
    }
}

fn is_partial(name: &str) -> bool {
    PARTIAL.iter().any(|ending| name.ends_with(ending))
}

#[derive(Default)]
pub struct Scan {
    pub files: Files,
    /// The folders that were read completely. Nothing is known about the files in any other folder.
    pub listed: HashSet<PathBuf>,
    /// For each glob, the device id of its start folder, or `None` if there is no such folder.
    pub devices: Vec<Option<u64>>,
    pub visited: usize,
    pub problem: Option<String>,
}

pub fn scan(root: &Path, globs: &[String]) -> Result<Scan> {
    let mut scan = Scan::default();
    for text in globs {
        let pattern = Pattern::new(text)?;
        let start = root.join(&pattern.start).metadata();
        scan.devices.push(
            start
                .as_ref()
                .ok()
                .filter(|start| start.is_dir())
                .map(Metadata::dev),
        );
        match start {
            Ok(metadata) if !metadata.is_dir() => scan.add(&pattern, &pattern.start, &metadata),
            Err(error) if error.kind() == ErrorKind::NotFound && !pattern.is_plain => {
                scan.problem = Some(format!("the folder of `{text}` is not there"));
            }
            _ => scan.walk(root, &pattern)?,
        }
    }
    Ok(scan)
}

impl Scan {
    fn walk(&mut self, root: &Path, pattern: &Pattern) -> Result<()> {
        let mut folders = vec![pattern.start.clone()];
        while let Some(folder) = folders.pop() {
            let entries = match self.list(&root.join(&folder)) {
                Ok(entries) => entries,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => {
                    self.problem = Some(format!(
                        "cannot read {}: {error}",
                        root.join(folder).display()
                    ));
                    continue;
                }
            };
            if self.visited > MAX_VISITED {
                return Err(failed!(
                    "its globs span more than {MAX_VISITED} files; narrow them"
                ));
            }
            // Firefox makes an empty file of the final name beside the one that it is writing.
            let arriving: HashSet<&str> = entries
                .iter()
                .filter_map(|(name, _)| name.strip_suffix(".part"))
                .collect();
            for (name, metadata) in &entries {
                let is_scratch = name.starts_with(['.', '#']) || name.ends_with('~');
                let is_arriving =
                    is_partial(name) || (metadata.len() == 0 && arriving.contains(&**name));
                let path = folder.join(name);
                if is_scratch || (is_arriving && !pattern.wants_partial) {
                    continue;
                } else if !metadata.is_dir() {
                    self.add(pattern, &path, metadata);
                } else if path.components().count() < pattern.depth {
                    folders.push(path);
                }
            }
            self.listed.insert(folder);
        }
        Ok(())
    }

    fn list(&mut self, folder: &Path) -> std::io::Result<Vec<(String, Metadata)>> {
        let mut entries = Vec::new();
        for entry in std::fs::read_dir(folder)?.take(MAX_VISITED + 1 - self.visited) {
            let entry = entry?;
            self.visited += 1;
            match entry.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                metadata => {
                    entries.push((entry.file_name().to_string_lossy().into_owned(), metadata?))
                }
            }
        }
        Ok(entries)
    }

    fn add(&mut self, pattern: &Pattern, path: &Path, metadata: &Metadata) {
        let name = path.to_string_lossy();
        if !pattern.covers(path) {
            return;
        }
        // The payload has one path on each line, so a name with a line break would read as two
        // files.
        if name.contains(['\n', '\r']) {
            let shown = text::excerpt(&name.escape_debug().to_string(), 100);
            self.problem = Some(format!(
                "`{shown}` has a line break in its name, so it starts nothing; rename it"
            ));
            return;
        }
        self.files.insert(name.into_owned(), Mark::of(metadata));
    }
}
