//! What marks a tar file as a backup of apx: its first entry, and the digest in its last.

use crate::error::{At, Result, invalid};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(super) const MANIFEST: &str = "apx-backup.json";

pub(super) const DIGEST: &str = "sha256";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub taken_at: Timestamp,
    pub version: String,
    pub has_secrets: bool,
}

/// Hashes what is read through it.
pub(super) struct Hashing<'a, R>(pub R, pub &'a mut Sha256);

impl<R: Read> Read for Hashing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(&buffer[..length]);
        Ok(length)
    }
}

pub(super) fn manifest(backup: &Path) -> Result<Manifest> {
    let file = File::open(backup).at("read", backup)?;
    let mut archive = tar::Archive::new(file);
    let first = archive
        .entries()
        .ok()
        .and_then(|mut entries| entries.next()?.ok());
    let first = first.filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let manifest = first.and_then(|entry| serde_json::from_reader(entry.take(64 << 10)).ok());
    manifest.ok_or_else(|| {
        invalid!(
            "{} is not a backup of apx; nothing was changed",
            backup.display()
        )
    })
}
