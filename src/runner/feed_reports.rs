//! The file in which `apx feed` reports to the step that lists a routine's items.

use crate::error::{At, Result, failed};
use crate::pipeline::Seq;
use crate::pipeline::feeds::FeedReport;
use crate::steps::outputs::UNMASKED;
use crate::sys::files;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

/// The variable that names the file. Only the step `from` has it.
pub(super) const VARIABLE: &str = "APX_INTERNAL_FEEDS";

/// A report may hold secrets, so it lies in the folder that is removed when the run rests.
pub(super) fn path(run_folder: &Path, attempt: Seq) -> PathBuf {
    run_folder
        .join(UNMASKED)
        .join(format!("feeds-{attempt}.json"))
}

/// Returns the file, if this process is part of a step that lists items.
pub fn wanted_file() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).map(Into::into)
}

pub fn add(path: &Path, report: &FeedReport) -> Result<()> {
    files::private_dir(path.parent().unwrap_or(path))?;
    let options = std::fs::File::options()
        .append(true)
        .create(true)
        .open(path);
    let mut file = options.at("write", path)?;
    // Several `apx feed` may run at once.
    file.lock().at("lock", path)?;
    file.write_all(serde_json::json!(report).to_string().as_bytes())
        .at("write", path)
}

pub(super) fn read(path: &Path) -> Result<Vec<FeedReport>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.at("read", path)?,
    };
    let reports = serde_json::Deserializer::from_slice(&bytes).into_iter();
    reports
        .collect::<Result<_, _>>()
        .map_err(|error| failed!("the report of `apx feed` is damaged: {error}"))
}
