//! Bytes that a step printed, known by their length and digest.

/// A step's stdout or stderr. A small one stands in the database; a large one is a file in the run's folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Blob {
    pub len: u64,
    pub sha256: String,
    pub inline: Option<Vec<u8>>,
}

impl Blob {
    pub fn inline(bytes: Vec<u8>) -> Self {
        Self {
            len: bytes.len() as u64,
            sha256: crate::text::sha256(&bytes),
            inline: Some(bytes),
        }
    }
}
