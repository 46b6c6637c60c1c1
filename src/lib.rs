//! The code behind the `apx` binary. **This is not a stable API**: the product is the binary.
//!
//! # Threads and locks
//!
//! One thread runs everything on tokio, and masks, hashes and writes what steps print, a chunk at a
//! time. A second writes to the database. Work on an output of more than 64 KiB, and walks of a
//! project's files, go to tokio's blocking pool. One more thread prints the log to a terminal, and
//! a command that reads a large project parses on up to eight. A panic on any thread ends the
//! process, in every build, and is recovered like a kill.
//!
//! The daemon holds a lock on its home, and stops if that lock or the database is removed. Each
//! runner holds a lock on a file that its leases name. Each step's processes inherit one, as their
//! stdin and as descriptor 100. Commands tell the daemon of changes with SIGUSR1, and it polls in
//! any case.

mod agent;
mod board;
mod check;
mod cli;
#[cfg_attr(not(feature = "cluster"), path = "cluster/absent.rs")]
mod cluster;
mod daemon;
mod delivery;
mod error;
mod import;
mod model;
mod ops;
mod pipeline;
mod report;
mod routine;
mod runner;
mod schedule;
mod service;
mod sessions;
mod settings;
mod sources;
mod steps;
mod store;
mod sys;
mod text;

#[doc(hidden)]
pub use cli::main;
