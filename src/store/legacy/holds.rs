//! Store format 2 blocked a routine until the protected files that its agent had changed were
//! restored, and called that a hold. The upgrade stops each such routine, so that no changed script
//! runs, and opens a problem for it.

use crate::pipeline::RunId;
use crate::sys::files;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
struct Hold {
    run: RunId,
    root: PathBuf,
    /// Each file's fingerprint from before the agent ran, or `None` if the file did not exist.
    files: BTreeMap<String, Option<String>>,
    /// The agent was cut off, and nobody has looked at what it changed.
    #[serde(default)]
    lists_all: bool,
}

/// Why the routine must stay stopped. `None` if it has no hold, or its files are as they were.
pub fn cause(state: &Path, project: &str, routine: &str) -> Option<String> {
    let path = state
        .join("holds")
        .join(project)
        .join(format!("{routine}.json"));
    let what = match files::read_json::<Hold>(&path) {
        Ok(None) => return None,
        Err(_) => "its agent may have changed protected files".into(),
        Ok(Some(hold)) => {
            let differs = |(name, before): &(&String, &Option<String>)| {
                fingerprint(&hold.root.join(name)) != **before
            };
            let changed: Vec<&str> = hold
                .files
                .iter()
                .filter(differs)
                .map(|(name, _)| &**name)
                .collect();
            match (&changed[..], hold.lists_all) {
                ([], false) => return None,
                ([], true) => format!(
                    "the agent of run {} was cut off, and may have added protected files",
                    hold.run
                ),
                (changed, _) => format!(
                    "the agent of run {} changed protected files: {}",
                    hold.run,
                    crate::text::excerpt(&changed.join(", "), 300)
                ),
            }
        }
    };
    Some(format!(
        "stopped, since {what}; look at them before you enable it"
    ))
}

fn fingerprint(path: &Path) -> Option<String> {
    let metadata = path.symlink_metadata().ok()?;
    let content = match std::fs::read_link(path) {
        Ok(target) => target.display().to_string(),
        Err(_) if metadata.is_file() => std::fs::File::open(path)
            .and_then(files::digest)
            .unwrap_or_default(),
        Err(_) => String::new(),
    };
    Some(format!("{:o} {content}", metadata.mode()))
}
