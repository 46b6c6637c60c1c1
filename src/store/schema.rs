//! The tables, as the scripts that make each format from the one before.

use super::db::fault;
use crate::error::Result;
use rusqlite::Connection;
use std::path::Path;

/// The migrations, in order. Never change a released script: add another.
pub const SCRIPTS: [&str; 3] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
];
pub const FORMAT: usize = SCRIPTS.len();

/// Makes the tables of a new database.
pub fn build(connection: &Connection, path: &Path) -> Result<()> {
    let all = format!(
        "BEGIN; {} PRAGMA user_version = {FORMAT}; COMMIT",
        SCRIPTS.concat()
    );
    connection
        .execute_batch(&all)
        .map_err(|error| fault(path, &error).into())
}
