//! Reads the files that `attachments` names.

use super::attachment_paths::Folders;
use crate::error::{At, Result, failed};
use crate::model::Attachment;
use crate::steps::placeholders::Placeholders;
use crate::sys::files;
use crate::text::{self, mask::Mask};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 100;
/// The limit of all files together. In base64 they are a third larger, and Anthropic takes 32 MB.
const MAX_BYTES: u64 = 20 << 20;

pub struct Attached {
    pub attachment: Attachment,
    /// Its name, type, size and digest, for the record.
    pub description: String,
}

pub fn load(
    entries: &[String],
    placeholders: &Placeholders,
    folders: &Folders,
    mask: &Mask,
) -> Result<Vec<Attached>> {
    let mut paths = Vec::new();
    for entry in entries {
        paths.extend(folders.find(entry, placeholders)?);
    }
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(files::real(path)));
    let size_of = |path: &PathBuf| Ok(path.metadata().at("read", path)?.len());
    let size: u64 = paths.iter().map(size_of).sum::<Result<_>>()?;
    if paths.len() > MAX_FILES || size > MAX_BYTES {
        return Err(failed!(
            "`attachments` gives {} of {}, and the limits are {MAX_FILES} and {}; for items, set \
             `run: each` or a lower `limit`",
            text::count(paths.len(), "file"),
            text::size(size),
            text::size(MAX_BYTES)
        ));
    }
    paths
        .iter()
        .map(|path| read(path, &mask.text(&folders.name_of(path)), mask))
        .collect()
}

fn read(path: &Path, name: &str, mask: &Mask) -> Result<Attached> {
    let bytes = files::read_whole(path)?;
    if let Some(secret) = mask.found_in(&bytes) {
        return Err(failed!(
            "the attachment {name} holds the value of the secret {secret}"
        ));
    }
    // The provider is told the file's name, and not the folders of this machine.
    let file_name = name.rsplit('/').next().unwrap_or(name);
    let attachment = Attachment::new(file_name.into(), &bytes).ok_or_else(|| {
        failed!(
            "the attachment {name} is no PNG, JPEG, GIF, WebP or PDF; convert it, or print a text \
             with a pre command"
        )
    })?;
    let description = format!(
        "{name} ({}, {}, sha256 {})",
        attachment.media_type,
        text::size(bytes.len() as u64),
        text::sha256(&bytes)
    );
    Ok(Attached {
        attachment,
        description,
    })
}
