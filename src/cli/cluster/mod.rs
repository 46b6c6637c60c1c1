//! The commands that need a cluster. A build without that feature parses them, and refuses.

#[cfg(not(feature = "cluster"))]
mod absent;
#[cfg(feature = "cluster")]
mod runs;
#[cfg(feature = "cluster")]
mod status;

#[cfg(not(feature = "cluster"))]
pub use absent::{release, run, start};
#[cfg(feature = "cluster")]
pub use {runs::release, runs::start, status::run};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the machines, the shared routines, and where they disagree
    Status,
    /// Put this checkout's schedule and zone in force on every machine
    Adopt { name: String },
}
