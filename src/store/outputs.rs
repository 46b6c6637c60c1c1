//! Reading the outputs and logs that journal entries refer to.

use super::Reader;
use super::entry_row::blobs_of;
use crate::error::{At, Result, failed};
use crate::pipeline::Event;
use crate::pipeline::{Output, Run, RunId, Seq};
use crate::sys::files;
use crate::text::blob::Blob;
use crate::text::mask::Mask;
use crate::text::string_enum;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

string_enum!(Stream { Output = "out", Log = "err" });

/// A step's stdout or stderr. It needs no connection, so any thread can read it.
#[derive(Clone, Debug)]
pub struct StoredOutput {
    pub blob: Blob,
    /// The file that holds the bytes, unless they are inline.
    pub path: PathBuf,
}

impl StoredOutput {
    pub fn inline(bytes: impl AsRef<[u8]>) -> Self {
        Self {
            blob: Blob::inline(bytes),
            path: PathBuf::new(),
        }
    }

    /// Masks `bytes` and wraps them. This is for a trigger's payload, which no step has printed or
    /// masked.
    pub fn masked(bytes: &[u8], mask: &Mask) -> Self {
        Self {
            blob: Blob::masked(bytes, mask),
            path: PathBuf::new(),
        }
    }

    /// Returns the bytes as they were printed, with their secrets restored. The result exists only
    /// in memory.
    pub fn unmasked(&self, mask: &Mask) -> Result<Self> {
        let Some(masking) = &self.blob.masking else {
            return Ok(self.clone());
        };
        let mut masked = Vec::new();
        self.open()?
            .read_to_end(&mut masked)
            .at("read", &self.path)?;
        let exact = mask.unmask(&masked, masking).ok_or_else(|| {
            let name = masking.markers.first().map_or("", |marker| &marker.name);
            failed!(
                "an earlier output held the secret {name}, and a secret in it has since changed; \
             start a new run"
            )
        })?;
        Ok(Self::inline(exact))
    }

    pub fn open(&self) -> Result<Box<dyn Read + '_>> {
        Ok(match &self.blob.inline {
            Some(bytes) => Box::new(&bytes[..]),
            None => Box::new(std::fs::File::open(&self.path).at("read", &self.path)?),
        })
    }

    /// Up to `limit` bytes from the start, as text.
    pub fn text(&self, limit: u64) -> Result<String> {
        let mut bytes = Vec::new();
        self.open()?
            .take(limit)
            .read_to_end(&mut bytes)
            .at("read", &self.path)?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// Returns the output as text. If it exceeds `limit` bytes, a marker replaces the middle, and
    /// no character is split.
    pub fn both_ends(&self, limit: u64) -> Result<String> {
        if self.blob.len <= limit {
            return self.text(limit);
        }
        let skipped = self.blob.len - limit / 2;
        let mut tail = vec![0; (limit / 2) as usize];
        match &self.blob.inline {
            Some(bytes) => tail = bytes.get(skipped as usize..).unwrap_or_default().into(),
            None => std::fs::File::open(&self.path)
                .and_then(|file| file.read_exact_at(&mut tail, skipped))
                .at("read", &self.path)?,
        }
        let head = self.text(limit / 2)?;
        Ok(format!(
            "{}\n[… {} left out …]\n{}",
            head.trim_end_matches(char::REPLACEMENT_CHARACTER),
            crate::text::size(self.blob.len - limit),
            String::from_utf8_lossy(&tail).trim_start_matches(char::REPLACEMENT_CHARACTER)
        ))
    }

    /// Whether the bytes still match their recorded digest.
    pub fn is_intact(&self) -> Result<bool> {
        if self.is_gone() {
            return Ok(false);
        }
        Ok(files::digest(self.open()?).at("read", &self.path)? == self.blob.sha256)
    }

    pub fn is_gone(&self) -> bool {
        self.blob.inline.is_none() && !self.path.exists()
    }
}

impl Reader {
    pub fn blob_path(&self, run: RunId, seq: Seq, stream: Stream) -> PathBuf {
        self.run_dir(run).join(format!("{seq}.{stream}"))
    }

    pub fn stored(&self, run: RunId, seq: Seq, stream: Stream, blob: &Blob) -> StoredOutput {
        StoredOutput {
            blob: blob.clone(),
            path: self.blob_path(run, seq, stream),
        }
    }

    /// Returns what an unfinished step has printed so far. The blob has no digest yet.
    pub fn so_far(&self, run: RunId, seq: Seq, stream: Stream) -> Option<StoredOutput> {
        let path = self.blob_path(run, seq, stream);
        let blob = Blob {
            len: path.metadata().ok()?.len(),
            sha256: String::new(),
            inline: None,
            masking: None,
        };
        Some(StoredOutput { blob, path })
    }

    pub fn stored_output(&self, run: RunId, output: &Output) -> StoredOutput {
        self.stored(run, output.seq, Stream::Output, &output.blob)
    }

    /// The run's output, without reading its whole journal.
    pub fn draft(&self, run: &Run) -> Result<Option<StoredOutput>> {
        let mut entry = self.entry(run.id, run.results.draft.unwrap_or(0))?;
        if let Some(Event::Resolved(resolution)) = entry.as_ref().map(|entry| &entry.data)
            && resolution.output.is_none()
        {
            entry = self.entry(run.id, resolution.attempt)?;
        }
        let Some(entry) = entry else {
            return Ok(None);
        };
        let (output, _) = blobs_of(&entry.data);
        Ok(output.map(|blob| self.stored(run.id, entry.seq, Stream::Output, blob)))
    }

    /// Hard-links a large output into the folder of `run`, so that it survives when the run that
    /// printed it is pruned.
    pub fn link_output(&self, output: &StoredOutput, run: RunId, seq: Seq) -> Result<()> {
        if output.blob.inline.is_some() {
            return Ok(());
        }
        let folder = self.run_dir(run);
        let link = self.blob_path(run, seq, Stream::Output);
        files::private_dir(&folder)?;
        std::fs::hard_link(&output.path, &link)
            .and_then(|()| std::fs::File::open(&folder)?.sync_all())
            .at("link", &link)
    }
}
