//! Creating and recognising the database. One that is damaged or newer is never written to.

use super::db::fault;
use super::row::only_column;
use super::{Reader, legacy, schema};
use crate::error::{At, Result, StoreError};
use crate::sys::files::Stamp;
use rusqlite::config::DbConfig::{SQLITE_DBCONFIG_ENABLE_QPSG, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE};
use rusqlite::{Connection, OpenFlags};
use std::fs;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

/// Marks a SQLite file as apx's. The bytes spell "apx!".
const APPLICATION_ID: i64 = 0x6170_7821;
/// `synchronous` is FULL because an intent must survive a power cut, and on macOS only `fullfsync`
/// reaches the disk. SQLite's cache is small because the OS caches the file anyway.
const PRAGMAS: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA journal_size_limit = 4194304; PRAGMA cache_size = -300; PRAGMA temp_store = MEMORY";

impl Reader {
    /// Opens `apx.db` in `folder`, and creates or upgrades it as needed.
    pub fn open(folder: &Path) -> Result<Self> {
        let db = Self::open_as_it_is(folder)?;
        if db.format()? == schema::FORMAT {
            return Ok(db);
        }
        drop(db);
        legacy::upgrade::upgrade(folder)?;
        Self::open_as_it_is(folder)
    }

    /// Opens the database without upgrading it. The caller may read only what exists in every
    /// format.
    pub(super) fn open_as_it_is(folder: &Path) -> Result<Self> {
        let path = folder.join("apx.db");
        if !path.try_exists().at("find", &path)? {
            create(folder, &path)?;
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let failed = |error| fault(&path, &error);
        let db = Self {
            inode: path.metadata().at("find", &path)?.ino(),
            connection: Connection::open_with_flags(&path, flags).map_err(failed)?,
            folder: folder.to_owned(),
            columns: Default::default(),
        };
        // Closing a connection checkpoints into the file. Turn that off until the file is known to
        // be ours.
        let leave_untouched = |on| {
            db.connection
                .set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, on)
        };
        leave_untouched(true).map_err(failed)?;
        db.connection
            .busy_timeout(Duration::from_secs(20))
            .map_err(failed)?;
        db.recognise()?;
        db.connection.execute_batch(PRAGMAS).map_err(failed)?;
        leave_untouched(false).map_err(failed)?;
        db.connection.set_prepared_statement_cache_capacity(128);
        // Without the query planner stability guarantee, SQLite recompiles many cached statements
        // whenever a new value is bound.
        db.connection
            .set_db_config(SQLITE_DBCONFIG_ENABLE_QPSG, true)
            .map_err(failed)?;
        Ok(db)
    }

    pub(super) fn format(&self) -> Result<usize> {
        let format: Option<u32> = self.one("PRAGMA user_version", [], only_column)?;
        Ok(format.unwrap_or(0) as usize)
    }

    fn recognise(&self) -> Result<()> {
        let format = self.format()?;
        if format > schema::FORMAT {
            return Err(StoreError::Newer {
                path: self.path(),
                format,
                known: schema::FORMAT,
            }
            .into());
        }
        match self.one("PRAGMA application_id", [], only_column)? {
            Some(APPLICATION_ID) => Ok(()),
            _ => Err(self.damaged("it is empty, or not apx's".into())),
        }
    }

    /// Checks the database for corruption. This reads every page, so it is too slow for every
    /// command.
    pub fn check_integrity(&self) -> Result<()> {
        let answer = self.one("PRAGMA quick_check(1)", [], only_column::<String>)?;
        // The compiled check is large, and is not needed again.
        self.connection.flush_prepared_statement_cache();
        match answer {
            Some(answer) if answer != "ok" => Err(self.damaged(crate::text::excerpt(&answer, 100))),
            _ => Ok(()),
        }
    }

    fn damaged(&self, how: String) -> crate::error::Error {
        StoreError::Damaged {
            path: self.path(),
            how,
        }
        .into()
    }

    /// Returns false once the file has been removed or replaced. No other process would see later
    /// writes.
    pub fn is_in_place(&self) -> bool {
        Stamp::is_same_file(&self.path(), self.inode)
    }
}

/// Builds the database under another name, so that an `apx.db` without its tables can only be a
/// damaged one.
fn create(folder: &Path, path: &Path) -> Result<()> {
    crate::sys::files::private_dir(folder)?;
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).at("protect", folder)?;
    let lock = fs::File::open(folder).at("open", folder)?;
    lock.lock().at("lock", folder)?;
    if path.exists() {
        return Ok(());
    }
    let draft = folder.join("apx.db.new");
    // A log left by a database that was moved away must not be replayed into this one.
    let log = folder.join("apx.db-wal");
    if log.exists() {
        fs::rename(&log, folder.join("apx.db-wal.old")).at("move", &log)?;
    }
    fs::OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)
        .at("create", &draft)?;
    let failed = |error| fault(path, &error);
    let connection = Connection::open(&draft).map_err(failed)?;
    let unsynced = format!(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; PRAGMA application_id = \
         {APPLICATION_ID}"
    );
    connection.execute_batch(&unsynced).map_err(failed)?;
    schema::build(&connection, path)?;
    connection
        .pragma_update(None, "journal_mode", "WAL")
        .map_err(failed)?;
    connection.close().map_err(|(_, error)| failed(error))?;
    fs::File::open(&draft)
        .and_then(|file| file.sync_all())
        .at("write", &draft)?;
    fs::rename(&draft, path)
        .and_then(|()| lock.sync_all())
        .at("create", path)
}
