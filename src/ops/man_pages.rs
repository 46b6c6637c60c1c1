//! Writing the manual pages.

use crate::error::{At, Result};
use std::path::Path;

/// Writes one page for each subcommand into `dir`.
pub fn write_pages(command: clap::Command, dir: &Path) -> Result<()> {
    std::fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(command, dir))
        .at("write into", dir)
}
