//! Bytes that a step printed, known by their length and digest.

use super::mask::{Mask, Masking};
use std::sync::Arc;

/// A step's stdout or stderr. A small one is stored in the database; a large one is a file in the
/// run's folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Blob {
    pub len: u64,
    pub sha256: String,
    pub inline: Option<Arc<[u8]>>,
    /// The secrets that were masked in these bytes, if any were.
    pub masking: Option<Arc<Masking>>,
}

impl Default for Blob {
    fn default() -> Self {
        Self::inline("")
    }
}

impl Blob {
    pub fn inline(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self {
            len: bytes.len() as u64,
            sha256: crate::text::sha256(bytes),
            inline: Some(bytes.into()),
            masking: None,
        }
    }

    /// Makes a blob from the bytes with their secrets masked, in a way that can be undone.
    pub fn masked(bytes: &[u8], mask: &Mask) -> Self {
        let (masked, masking) = mask.reversibly(bytes);
        Self {
            masking: masking.map(Arc::new),
            ..Self::inline(masked)
        }
    }

    /// The digest of the bytes as they were before any masking.
    pub fn exact_sha256(&self) -> &str {
        self.masking
            .as_ref()
            .map_or(&self.sha256, |masking| &masking.sha256)
    }
}
