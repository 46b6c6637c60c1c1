//! Bringing a database up to this release's format, all at once or not at all.

use crate::error::{At, Error, Result, StoreError};
use crate::store::Reader;
use crate::store::Tx;
use crate::store::db::fault;
use crate::store::schema::{FORMAT, SCRIPTS};
use crate::store::writer::crash_point;

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

/// How long to wait for other connections to close. A read-only command finishes within it.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(2);

pub fn upgrade(folder: &Path) -> Result<()> {
    // Lock the folder, so that two processes of this release never upgrade at once and mistake each
    // other for an older apx.
    let turn = File::open(folder).at("open", folder)?;
    turn.lock().at("lock", folder)?;
    let db = Tx(Reader::open_as_it_is(folder)?);
    let format = db.format()?;
    if format == FORMAT {
        return Ok(());
    }
    shut_others_out(&db)?;
    keep_copy(&db, &folder.join(format!("apx.db.format-{format}")))?;
    // After an error, closing the connection rolls the transaction back.
    let run = |sql: &str| {
        db.connection
            .execute_batch(sql)
            .map_err(|error| db.fault(&error))
    };
    run("BEGIN")?;
    for script in &SCRIPTS[format..] {
        run(script)?;
        crash_point();
    }
    super::problems::open_problems(&db)?;
    crash_point();
    run(&format!("PRAGMA user_version = {FORMAT}; COMMIT"))?;
    crash_point();
    Ok(())
}

/// Takes an exclusive lock on the database until the connection closes. Every open connection holds
/// a shared lock, so success proves that no older apx is left to use tables that it does not know.
fn shut_others_out(db: &Reader) -> Result<()> {
    let lock = "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT";
    let locked = db
        .connection
        .busy_timeout(WAIT_FOR_OTHERS)
        .and_then(|()| db.connection.execute_batch(lock));
    locked.map_err(|error| match fault(&db.path(), &error) {
        StoreError::Locked { path, .. } => StoreError::OlderInUse { path }.into(),
        other => Error::Store(other),
    })
}

fn keep_copy(db: &Reader, copy: &Path) -> Result<()> {
    let draft = db.folder().join("apx.db.copying");
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    let file = options.open(&draft).at("create", &draft)?;
    // SQLite would roll a journal left by a killed upgrade back into the new copy.
    let _ = fs::remove_file(db.folder().join("apx.db.copying-journal"));
    crash_point();
    if let Err(error) = db.copy_to(&draft) {
        let _ = fs::remove_file(&draft);
        return Err(error);
    }
    crash_point();
    file.sync_all().at("write", &draft)?;
    fs::rename(&draft, copy)
        .and_then(|()| File::open(db.folder())?.sync_all())
        .at("create", copy)?;
    crash_point();
    Ok(())
}
