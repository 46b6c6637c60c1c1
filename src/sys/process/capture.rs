//! Captures a process's output. It is masked and hashed, and moves to disk once it is large or
//! slow, so that memory use stays small.

use super::strict::Explanation;
use crate::error::is_shortage;
use crate::text::blob::Blob;
use crate::text::mask::{Marker, Mask, MaskStream, Masked, Masking};
use sha2::{Digest, Sha256};
use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Notify;

pub const MAX_OUTPUT: u64 = 64 << 20;
/// An output up to this size is stored in the database instead of a file.
const INLINE: usize = 16 << 10;
const TAIL: usize = 4 << 10;
/// The most secrets that may be masked in one output, since the position of each is stored.
const MAX_MARKERS: usize = 100_000;

pub struct Sink {
    path: PathBuf,
    mask: Rc<Mask>,
    state: RefCell<State>,
    broke: Notify,
}

#[derive(Default)]
struct State {
    masking: MaskStream,
    hasher: Sha256,
    len: u64,
    head: Vec<u8>,
    tail: Vec<u8>,
    file: Option<File>,
    /// The bytes that have not been written to the file yet.
    unwritten: Vec<u8>,
    markers: Vec<Marker>,
    /// Hashes the unmasked bytes. It is cloned from `hasher` at the first secret, since the two
    /// agree until then.
    exact_hasher: Option<Sha256>,
    /// apx's own explanation of why the process failed.
    explanation: Option<Explanation>,
    fault: Option<String>,
    closed: bool,
    echoes: bool,
}

impl State {
    fn write_to(&mut self, path: &Path) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                // The path may be a link to another run's output, which must not be overwritten.
                let _ = std::fs::remove_file(path);
                none.insert(File::create(path)?)
            }
        };
        while !self.unwritten.is_empty() {
            let written = file.write(&self.unwritten)?;
            self.unwritten.drain(..written);
        }
        Ok(())
    }
}

impl Sink {
    pub fn new(path: PathBuf, mask: Rc<Mask>) -> Rc<Self> {
        Rc::new(Self {
            path,
            mask,
            state: RefCell::default(),
            broke: Notify::new(),
        })
    }

    pub fn write(&self, chunk: &[u8]) {
        let masked = self.state.borrow_mut().masking.push(&self.mask, chunk);
        self.keep(masked);
    }

    fn keep(&self, masked: Masked) {
        let bytes = &masked.bytes[..];
        let state = &mut *self.state.borrow_mut();
        if state.closed || state.fault.is_some() || bytes.is_empty() {
            return;
        }
        if state.len + bytes.len() as u64 > MAX_OUTPUT {
            return self.fail(
                state,
                format!("printed more than the limit of {} MiB", MAX_OUTPUT >> 20),
            );
        }
        if state.markers.len() + masked.markers.len() > MAX_MARKERS {
            let fault = format!(
                "printed the values of secrets more than {MAX_MARKERS} times; write such an \
                 output to a file"
            );
            return self.fail(state, fault);
        }
        if !masked.markers.is_empty() {
            let hasher = state
                .exact_hasher
                .get_or_insert_with(|| state.hasher.clone());
            hasher.update(&masked.exact);
            state.markers.extend(masked.markers);
        } else if let Some(hasher) = &mut state.exact_hasher {
            hasher.update(bytes);
        }
        state.len += bytes.len() as u64;
        state.unwritten.extend_from_slice(bytes);
        if state.len as usize > INLINE || state.file.is_some() {
            self.write_out(state);
        }
        if state.echoes {
            let _ = io::stderr()
                .write_all(crate::text::printable(&String::from_utf8_lossy(bytes)).as_bytes());
        }
        state.hasher.update(bytes);
        if state.len as usize <= INLINE {
            state.head.extend_from_slice(bytes);
        }
        state.tail.extend_from_slice(bytes);
        state.tail.drain(..state.tail.len().saturating_sub(TAIL));
    }

    /// Writes the pending bytes to the file. An error is ignored for a small stream, which needs no
    /// file. If the disk is full, a large stream waits for space.
    fn write_out(&self, state: &mut State) {
        if state.closed {
            return;
        }
        if let Err(error) = state.write_to(&self.path)
            && state.len as usize > INLINE
            && !is_shortage(&error)
        {
            self.fail(state, self.unwritable(&error));
        }
    }

    /// Whether some bytes are waiting for disk space.
    pub fn is_blocked(&self) -> bool {
        let state = self.state.borrow();
        state.len as usize > INLINE
            && !state.unwritten.is_empty()
            && state.fault.is_none()
            && !state.closed
    }

    pub async fn await_room(&self) {
        while self.is_blocked() {
            tokio::time::sleep(Duration::from_millis(250)).await;
            self.write_out(&mut self.state.borrow_mut());
        }
    }

    fn unwritable(&self, error: &io::Error) -> String {
        format!(
            "printed what could not be kept in {}: {error}",
            self.path.display()
        )
    }

    fn fail(&self, state: &mut State, fault: String) {
        state.fault.get_or_insert(fault);
        self.broke.notify_one();
    }

    /// Copies the stream to stderr from now on.
    pub fn echo(&self) {
        self.state.borrow_mut().echoes = true;
    }

    /// The name of the first secret that was masked in the stream.
    pub fn masked_secret(&self) -> Option<String> {
        self.state.borrow().masking.found.clone()
    }

    pub fn fault(&self) -> Option<String> {
        self.state.borrow().fault.clone()
    }

    /// Resolves when the stream can no longer be kept.
    pub async fn broken(&self) -> String {
        loop {
            match self.fault() {
                Some(fault) => return fault,
                None => self.broke.notified().await,
            }
        }
    }

    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    /// Sets an explanation that `last_lines` appends. It is not part of the stream.
    pub fn explain(&self, explanation: Explanation) {
        self.state.borrow_mut().explanation = Some(explanation);
    }

    pub fn explanation(&self) -> Option<Explanation> {
        self.state.borrow().explanation.clone()
    }

    /// Returns why the stream must not be delivered, if it contained a secret.
    pub fn taint(&self) -> Option<String> {
        self.masked_secret()
            .map(|name| crate::text::mask::not_delivered("the reply", &name))
    }

    /// Returns the last few lines, joined into one. The cause of a failure is often not on the very
    /// last line.
    pub fn last_lines(&self) -> Option<String> {
        let state = self.state.borrow();
        let text = String::from_utf8_lossy(&state.tail);
        let shorten = |line: &str| crate::text::excerpt(line.trim_start_matches("error: "), 300);
        let mut lines: Vec<String> = text
            .lines()
            .rev()
            .map(shorten)
            .filter(|line| !line.is_empty())
            .take(3)
            .collect();
        lines.reverse();
        lines.extend(state.explanation.as_ref().map(|why| why.text.clone()));
        (!lines.is_empty()).then(|| lines.join(" / "))
    }

    /// Reads `pipe` to its end, which may never come if a background child keeps it open. Anything
    /// that arrives after `close` is dropped.
    pub async fn pump(self: Rc<Self>, mut pipe: impl AsyncRead + Unpin) {
        let mut buffer = Vec::with_capacity(4 << 10);
        let mut show_at = None;
        loop {
            buffer.clear();
            let read = match show_at {
                Some(at) => tokio::time::timeout_at(at, pipe.read_buf(&mut buffer)).await,
                None => Ok(pipe.read_buf(&mut buffer).await),
            };
            match read {
                Ok(Ok(0) | Err(_)) => return,
                Ok(Ok(length)) => {
                    self.write(&buffer);
                    // While this waits for disk space, the process blocks on its full pipe.
                    self.await_room().await;
                    if length > 16 << 10 {
                        // A process that prints quickly must not starve the thread's other tasks.
                        tokio::task::yield_now().await;
                    }
                    if length == buffer.capacity() && length < 64 << 10 {
                        buffer = Vec::with_capacity(64 << 10);
                    }
                    if self.state.borrow().file.is_none() {
                        show_at.get_or_insert_with(|| {
                            tokio::time::Instant::now() + Duration::from_millis(300)
                        });
                    }
                }
                // The step is slow, so write its output to disk for `apx run logs -f`.
                Err(_) => {
                    self.write_out(&mut self.state.borrow_mut());
                    show_at = None;
                }
            }
        }
    }

    fn end(&self) -> (Blob, Option<File>) {
        let rest = self.state.borrow_mut().masking.finish(&self.mask);
        self.keep(rest);
        let state = &mut *self.state.borrow_mut();
        state.closed = true;
        if state.len as usize > INLINE && !state.unwritten.is_empty() {
            // The store must not point to an incomplete file, so only the start is kept.
            self.fail(state, self.unwritable(&io::ErrorKind::StorageFull.into()));
            return (Blob::inline(&state.head), state.file.take());
        }
        let inline = (state.len as usize <= INLINE).then(|| std::mem::take(&mut state.head).into());
        let masking = state.exact_hasher.take().map(|hasher| Masking {
            sha256: hex::encode(hasher.finalize()),
            markers: std::mem::take(&mut state.markers),
        });
        (
            Blob {
                len: state.len,
                sha256: hex::encode(state.hasher.clone().finalize()),
                inline,
                masking: masking.map(Into::into),
            },
            state.file.take(),
        )
    }

    /// Ends the stream. A large one is synced to disk before the store may point to it.
    pub async fn close(&self) -> Blob {
        let (blob, file) = self.end();
        match file {
            Some(_) if blob.inline.is_some() => drop(std::fs::remove_file(&self.path)),
            Some(file) => {
                let folders: Vec<PathBuf> = self
                    .path
                    .ancestors()
                    .skip(1)
                    .take(2)
                    .map(Into::into)
                    .collect();
                let sync = move || {
                    file.sync_all().and_then(|()| {
                        folders
                            .iter()
                            .try_for_each(|folder| File::open(folder)?.sync_all())
                    })
                };
                if let Err(error) = tokio::task::spawn_blocking(sync)
                    .await
                    .map_err(io::Error::other)
                    .flatten()
                {
                    self.fail(&mut self.state.borrow_mut(), self.unwritable(&error));
                }
            }
            None => {}
        }
        blob
    }

    /// Ends a stream that will not be stored. Returns up to `limit` bytes of it, and its full
    /// length.
    pub fn take(&self, limit: usize) -> (String, u64) {
        let (blob, file) = self.end();
        let mut bytes = blob.inline.as_deref().unwrap_or_default().to_vec();
        if file.is_some() {
            if bytes.is_empty() {
                let _ = File::open(&self.path).and_then(|file| {
                    io::Read::read_to_end(&mut io::Read::take(file, limit as u64), &mut bytes)
                });
            }
            let _ = std::fs::remove_file(&self.path);
        }
        bytes.truncate(limit);
        (String::from_utf8_lossy(&bytes).into_owned(), blob.len)
    }
}

/// Recovers the output that a dead runner had written to disk. A large one is replaced by a copy,
/// in case the runner was only presumed dead and is still writing.
pub fn salvage(path: &Path) -> Option<Blob> {
    let mut file = File::open(path).ok()?;
    if file.metadata().ok()?.len() <= INLINE as u64 {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut file, &mut bytes).ok()?;
        return Some(Blob::inline(bytes));
    }
    let draft = path.with_extension(format!("{}.tmp", std::process::id()));
    let mut copy = File::create(&draft).ok()?;
    let kept = io::copy(&mut file, &mut copy).and_then(|len| {
        copy.sync_all()?;
        let sha256 = crate::sys::files::digest(File::open(&draft)?)?;
        std::fs::rename(&draft, path)?;
        Ok(Blob {
            len,
            sha256,
            inline: None,
            masking: None,
        })
    });
    let _ = std::fs::remove_file(draft);
    kept.ok()
}
