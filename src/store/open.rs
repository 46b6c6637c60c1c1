//! Creating, recognising and migrating the database. One that is damaged or newer is never written to.

use super::Db;
use crate::error::{At, Error, Result};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};
use std::fs;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

const MIGRATIONS: &[M] = &[M::up(include_str!("schema.sql"))];
/// "apx!"
const APPLICATION_ID: i64 = 0x6170_7821;

impl Db {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("apx.db");
        if !path.try_exists().at("find", &path)? {
            create(folder, &path)?;
        }
        let failed = |error| fault(&path, &error);
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(&path, flags).map_err(failed)?;
        connection
            .set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .map_err(failed)?;
        connection
            .busy_timeout(Duration::from_secs(20))
            .map_err(failed)?;
        let number = |name| {
            connection
                .pragma_query_value(None, name, |row| row.get::<_, i64>(0))
                .map_err(failed)
        };
        let (version, known) = (number("user_version")?, MIGRATIONS.len() as i64);
        if version > known {
            return Err(Error::Store(format!(
                "{} was written by a newer apx (format {version}; this one knows up to {known}) and was left untouched; upgrade apx",
                path.display()
            )));
        }
        if number("application_id")? != APPLICATION_ID {
            return Err(damaged(&path, "it is empty, or not apx's"));
        }
        // FULL, because an intent must survive a power cut. On macOS only `fullfsync` reaches the disk.
        let pragmas = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 4194304; \
                       PRAGMA cache_size = -1000; PRAGMA temp_store = MEMORY";
        connection.execute_batch(pragmas).map_err(failed)?;
        if version < known {
            migrate(&mut connection, &path)?;
        }
        connection
            .set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)
            .map_err(failed)?;
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self {
            connection,
            folder: folder.to_owned(),
        })
    }

    /// Reads every page, which is too slow to do for each command.
    pub fn check_integrity(&self) -> Result<()> {
        match self.one("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            Some(answer) if answer != "ok" => {
                Err(damaged(&self.path(), &crate::text::excerpt(&answer, 100)))
            }
            _ => Ok(()),
        }
    }
}

/// Builds the database under another name, so that an `apx.db` without its tables can only be a damaged one.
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
    let mut connection = Connection::open(&draft).map_err(failed)?;
    let unsynced = format!(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; PRAGMA application_id = {APPLICATION_ID}"
    );
    connection.execute_batch(&unsynced).map_err(failed)?;
    migrate(&mut connection, path)?;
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

fn migrate(connection: &mut Connection, path: &Path) -> Result<()> {
    let migrated = Migrations::from_slice(MIGRATIONS).to_latest(connection);
    migrated.map_err(|error| {
        Error::Store(format!(
            "cannot bring {} up to date: {error}",
            path.display()
        ))
    })
}

pub fn fault(path: &Path, error: &rusqlite::Error) -> Error {
    let advice = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            return damaged(path, &error.to_string());
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => "; check that its disk has room",
        Some(ErrorCode::DatabaseBusy) => "; another program has kept it locked",
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            "; check its owner and mode"
        }
        _ => "",
    };
    Error::Store(format!("cannot use {}: {error}{advice}", path.display()))
}

fn damaged(path: &Path, how: &str) -> Error {
    Error::Store(format!(
        "{} is damaged ({how}) and was left untouched; restore it from a backup, or move it away to start a new history",
        path.display()
    ))
}
