//! Reads text in the encodings that editors save, and writes files atomically.

use crate::error::{At, Error, Result, invalid};
use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The size limit for routines, settings, prompts and schemas.
pub const MAX_TEXT: u64 = 1 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, MAX_TEXT)
}

pub fn read_text_within(path: &Path, limit: u64) -> Result<String> {
    // Without O_NONBLOCK, opening a named pipe would hang.
    let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .at("read", path)?;
    let metadata = file.metadata().at("read", path)?;
    if !metadata.is_file() {
        return Err(invalid!("{}: this is not a regular file", path.display()));
    }
    if metadata.len() > limit {
        return Err(invalid!(
            "{}: the file is larger than the limit of {}",
            path.display(),
            crate::text::size(limit)
        ));
    }
    // Reading exactly the file's size saves one system call for each of thousands of files.
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(metadata.len())
        .read_to_end(&mut bytes)
        .at("read", path)?;
    decode(bytes).map_err(|problem| invalid!("{}:{problem}", path.display()))
}

/// Reads one of apx's own JSON files. Returns `None` only if it does not exist; an unreadable file
/// is an error.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        read => read.at("read", path)?,
    };
    let json = serde_json::from_slice(&bytes);
    json.map_err(|error| crate::error::failed!("{} is damaged: {error}", path.display()))
}

/// Reads a regular file's bytes, with no size limit or decoding.
pub fn read_whole(path: &Path) -> Result<Vec<u8>> {
    if !fs::metadata(path).at("read", path)?.is_file() {
        return Err(invalid!("{}: this is not a regular file", path.display()));
    }
    fs::read(path).at("read", path)
}

pub fn read_optional(path: &Path) -> Result<Option<String>> {
    match read_text(path) {
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, and converts line endings to LF. An error
/// message starts with a line number.
pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let line_of = |c: char| text.find(c).map(|at| text[..at].split('\n').count());
    if is_damaged {
        let line = line_of(char::REPLACEMENT_CHARACTER).unwrap_or(1);
        return Err(format!(
            "{line}: this is not {}; save the file as UTF-8",
            encoding.name()
        ));
    }
    if let Some(line) = line_of('\0') {
        return Err(format!(
            "{line}: a NUL byte stands here; remove it, or save the file as UTF-8"
        ));
    }
    let text = text.trim_start_matches('\u{feff}');
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into()
    })
}

pub fn write_atomic(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    // Replace a symlink's target, not the link, so that a file linked from a dotfiles repository
    // stays linked.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder).at("create", folder)?;
    let draft = folder.join(format!(".apx-{}.tmp", crate::sys::random::token()?));
    let write = || {
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(folder)?.sync_all()
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .at("write", path)
}

/// Appends to a file, creating it if necessary.
pub fn append(path: &Path, text: &str) -> Result<()> {
    let file = fs::File::options().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .at("write", path)
}

pub fn private_dir(path: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .at("create", path)
}

/// Enough of a file's metadata to notice that it changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub len: u64,
    /// The inode's change time in nanoseconds. Unlike the modification time, a program cannot set
    /// it back.
    pub changed: i64,
}

impl Stamp {
    /// Whether `path` still names the file with this inode. Any error but `NotFound` counts as yes,
    /// since it may be transient.
    pub fn is_same_file(path: &Path, inode: u64) -> bool {
        match fs::metadata(path) {
            Ok(metadata) => metadata.ino() == inode,
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }

    pub fn changed_at(self) -> jiff::Timestamp {
        crate::text::time::from_millis(self.changed / 1_000_000)
    }

    pub fn of(path: &Path) -> Option<Self> {
        fs::metadata(path)
            .ok()
            .map(|metadata| Self::from(&metadata))
    }
}

impl From<&fs::Metadata> for Stamp {
    fn from(metadata: &fs::Metadata) -> Self {
        let changed = metadata
            .ctime()
            .saturating_mul(1_000_000_000)
            .saturating_add(metadata.ctime_nsec());
        Self {
            inode: metadata.ino(),
            len: metadata.len(),
            changed,
        }
    }
}

/// SHA-256 of a stream of any length.
pub fn digest(mut reader: impl Read) -> std::io::Result<String> {
    use sha2::Digest;
    let mut hasher = sha2::Sha256::new();
    let mut buffer = [0; 16 << 10];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// Returns an id for a file that survives renaming. Inodes are reused, so it includes the creation
/// time. Returns `None` if the file system does not record that.
pub fn identity(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    let made = metadata
        .created()
        .ok()?
        .duration_since(std::time::UNIX_EPOCH)
        .ok()?;
    Some(format!("{}-{}", metadata.ino(), made.as_nanos()))
}

/// A private temporary folder that is removed on drop.
pub struct ScratchFolder(PathBuf);

impl ScratchFolder {
    /// Creates a scratch folder in `parent`, which must exist.
    pub fn within(parent: &Path) -> Result<Self> {
        let path = parent.join(format!(".apx-{}", crate::sys::random::token()?));
        fs::DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .at("write in", parent)?;
        Ok(Self(path))
    }
}

impl std::ops::Deref for ScratchFolder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// The path with its links resolved, or as it is if it does not exist.
pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
