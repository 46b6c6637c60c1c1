//! Backs up a home as one tar file: a snapshot of the database, the files that it refers to, and
//! the settings.
//!
//! The first entry marks the file as an apx backup, and the last holds a digest of all the others.

use super::manifest::{DIGEST, Hashing, MANIFEST, Manifest, manifest};
use crate::agent::{seen_links, workspace};
use crate::error::{At, Error, Result, failed, invalid};
use crate::settings::home::Home;
use crate::store::Reader;
use crate::sys::files::ScratchFolder;
use crate::sys::{clock, tree};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A backup is retried, since retention may prune a run after the database is copied and before its
/// files are.
const TRIES: u32 = 3;

/// What a backup does with a symbolic link to a file.
#[derive(Clone, Copy, PartialEq)]
enum Links {
    /// Takes the file, because the user keeps their settings there.
    Follow,
    /// Leaves it out, because a step or an agent may have pointed it at a secret.
    Skip,
}

struct Archive {
    tar: tar::Builder<io::BufWriter<File>>,
    digest: Sha256,
}

impl Archive {
    fn add(&mut self, name: &Path, size: u64, mode: u32, bytes: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(mode & 0o777);
        header.set_mtime(clock::now().as_second() as u64);
        self.digest.update(name.as_os_str().as_encoded_bytes());
        // A running run may change a file while it is read, so pad or cut it to the size in the
        // header.
        let exact = bytes.chain(io::repeat(0)).take(size);
        self.tar
            .append_data(&mut header, name, Hashing(exact, &mut self.digest))
    }

    fn add_text(&mut self, name: &str, text: &str) -> io::Result<()> {
        self.add(Path::new(name), text.len() as u64, 0o600, text.as_bytes())
    }

    fn add_file(&mut self, name: &Path, path: &Path) -> Result<()> {
        let file = File::open(path).at("read", path)?;
        let metadata = file.metadata().at("read", path)?;
        self.add(name, metadata.len(), metadata.mode(), file)
            .at("back up", path)
    }

    /// Adds the regular files at or under `root/path`, if any, with the prefix `part` in the
    /// archive.
    fn add_tree(&mut self, part: &str, root: &Path, path: &Path, links: Links) -> Result<()> {
        if links == Links::Skip && root.join(path).is_symlink() {
            return Ok(());
        }
        let mut found = vec![path.to_owned()];
        tree::walk(root, path, &mut |inner, _| {
            found.push(inner.to_owned());
            true
        });
        let is_wanted = |file: &&PathBuf| match links {
            Links::Follow => root.join(file).is_file(),
            Links::Skip => root
                .join(file)
                .symlink_metadata()
                .is_ok_and(|file| file.is_file()),
        };
        for file in found.iter().filter(is_wanted) {
            match self.add_file(&Path::new(part).join(file), &root.join(file)) {
                Err(error) if is_missing(&error) => {}
                result => result?,
            }
        }
        Ok(())
    }
}

fn is_missing(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == ErrorKind::NotFound)
}

/// Writes a backup to `path`. An existing file is replaced only if it is a backup too, and only
/// once the new one is complete.
pub fn take(home: &Home, db: &Reader, path: &Path, with_secrets: bool) -> Result<Manifest> {
    if path.symlink_metadata().is_ok() && manifest(path).is_err() {
        return Err(invalid!(
            "{} exists and is no backup of apx; choose another name",
            path.display()
        ));
    }
    let path = std::path::absolute(path).at("find", path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut tries = 1;
    loop {
        let scratch = ScratchFolder::within(folder)?;
        let manifest = Manifest {
            taken_at: clock::now(),
            version: env!("CARGO_PKG_VERSION").into(),
            has_secrets: with_secrets,
        };
        match write(home, db, &manifest, &scratch) {
            Err(error) if is_missing(&error) && tries < TRIES => tries += 1,
            Err(error) if is_missing(&error) => {
                return Err(failed!(
                    "{error}; the record names that file, so see `apx audit verify`"
                ));
            }
            written => {
                std::fs::rename(written?, &path)
                    .and_then(|()| File::open(folder)?.sync_all())
                    .at("write", &path)?;
                return Ok(manifest);
            }
        }
    }
}

fn write(home: &Home, db: &Reader, manifest: &Manifest, scratch: &Path) -> Result<PathBuf> {
    let database = scratch.join("apx.db");
    db.copy_to(&database)?;
    let copy = Reader::open(scratch)?;
    let outputs = copy.output_files()?;
    let resumable = copy.resumable_runs()?;
    drop(copy);

    let path = scratch.join("backup.tar");
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)
        .at("create", &path)?;
    let mut archive = Archive {
        tar: tar::Builder::new(io::BufWriter::new(file)),
        digest: Sha256::new(),
    };
    archive
        .add_text(MANIFEST, &serde_json::json!(manifest).to_string())
        .at("write", &path)?;
    archive.add_file(Path::new("state/apx.db"), &database)?;
    for output in outputs {
        archive.add_file(&Path::new("state").join(&output), &home.state.join(&output))?;
    }
    for run in resumable {
        for folder in [
            "work",
            "outbox",
            workspace::COPY,
            workspace::LFS,
            seen_links::FILE,
        ] {
            archive.add_tree(
                "state",
                &home.state,
                Path::new(&format!("runs/{run}/{folder}")),
                Links::Skip,
            )?;
        }
    }
    archive.add_tree("state", &home.state, Path::new("memory"), Links::Follow)?;
    let secrets = manifest.has_secrets.then_some("secrets.env");
    for name in ["config.yaml", "routines"].into_iter().chain(secrets) {
        archive.add_tree("config", &home.config, Path::new(name), Links::Follow)?;
    }
    let digest = hex::encode(archive.digest.clone().finalize());
    archive.add_text(DIGEST, &digest).at("write", &path)?;
    let file = archive
        .tar
        .into_inner()
        .and_then(|writer| Ok(writer.into_inner()?));
    file.and_then(|file| file.sync_all()).at("write", &path)?;
    Ok(path)
}
